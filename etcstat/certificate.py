"""The result of a calibration: the rule, its promise and the evidence, in data and in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.options import Control, RiskName
from etcstat._guarantee.counts import Counts
from etcstat._guarantee.promise import Promise
from etcstat._guarantee.risks import Risk
from etcstat._guarantee.significance import RiskTest
from etcstat._guarantee.walk import Counted, tested_steps
from etcstat._text.layout import jsonable, plural, public_fields, report
from etcstat.rule import StoppingRule


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one candidate did on the test rows.

    Attributes
    ----------
    thresholds : ndarray
        The candidate.
    steps : ndarray
        The steps at which it was tested. The other arrays have an entry for each.
    halts : ndarray
        The sequences cut short by that step. The last entry counts all sequences.
    losses, gains : ndarray
        The sum of their losses, and the number that only the early answer got right (which is 0
        unless the risk is "net").
    """

    thresholds: Array
    steps: Array
    halts: Array
    losses: Array
    gains: Array
    _test: RiskTest = field(repr=False)

    @classmethod
    def _of(cls, candidate: Counted, test: RiskTest, control: Control) -> "Evidence":
        tested = tested_steps(candidate, control)[0]
        thresholds = candidate.thresholds[0].copy()
        steps = np.flatnonzero(tested) + 1 + len(thresholds) - len(tested)
        halts, losses, gains = (counts[0, tested] for counts in candidate[1:])
        arrays = thresholds, steps, halts.astype(np.int64), losses, gains.astype(np.int64)
        thresholds, steps, halts, losses, gains = map(read_only, arrays)
        return cls(thresholds, steps, halts, losses, gains, test)

    @property
    def pvalues(self) -> Array:
        """The p-value at each tested step."""
        return read_only(
            self._test.pvalues(Counts.of_whole_losses(self.halts, self.losses, self.gains))
        )

    @property
    def pvalue(self) -> float:
        """The largest of `pvalues`. The candidate passes if this is at most delta."""
        return float(self.pvalues.max())

    def to_dict(self) -> dict[str, Any]:
        """The evidence, ready for `json.dumps`."""
        return public_fields(self) | {"pvalues": jsonable(self.pvalues)}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Certificate:
    """A calibrated rule and the grounds for trusting it. Print it for an account in words.

    Attributes
    ----------
    rule : StoppingRule
        The last candidate that passed. If none did, the rule that never stops early.
    method : str
        "auto", "paper", or "given" for the candidates of `certify`.
    n_sequences, n_screening, n_test : int
        The sequences supplied, those that proposed candidates, and those that tested them.
    n_passed : int
        How many candidates passed.
    last_passed, first_failed : Evidence or None
        The counts and p-values on either side of the point at which testing stopped.
    time_used, cost_used : float
        As in `Evaluation`, but on the test rows, which chose the rule: slightly optimistic.
    """

    rule: StoppingRule
    method: str
    n_sequences: int
    n_screening: int
    n_test: int
    n_passed: int
    last_passed: Evidence | None
    first_failed: Evidence | None
    time_used: float
    cost_used: float
    _has_cost: bool
    _risk: Risk
    _test: RiskTest

    @property
    def stops_early(self) -> bool:
        """Whether the rule can cut any sequence short."""
        return self.rule.first_step is not None

    @property
    def promise(self) -> Promise:
        """What is guaranteed. Its `alpha`, `delta`, `control` and `risk` are also attributes."""
        assert self.rule.promise is not None
        return self.rule.promise

    @property
    def alpha(self) -> float:
        return self.promise.alpha

    @property
    def delta(self) -> float:
        return self.promise.delta

    @property
    def control(self) -> Control:
        return self.promise.control

    @property
    def risk(self) -> RiskName:
        return self.promise.risk

    @property
    def test(self) -> str:
        """The name of the p-value that was used."""
        return self._test.name

    def to_dict(self) -> dict[str, Any]:
        """The certificate, ready for `json.dumps`."""
        summary = {"test": self.test, "stops_early": self.stops_early}
        return self.promise.to_dict() | summary | public_fields(self)

    def __repr__(self) -> str:
        length = "any length" if self.rule.open_ended else plural(self.rule.n_steps, "step")
        lines = {
            "Promise": self._promise(),
            "Holds": self._holds(),
            "Assumes": self._assumes(),
            "Data": self._data(),
            "Score": self.rule.score and f"etcstat.scores.{self.rule.score}; use the same live.",
            "Steps": self._steps(),
            "Stops": self._stops(),
            "Limit": self._limit(),
            "Advice": None if self.time_used < 1 else self._advice(),
        }
        return report(f"Stopping rule for sequences of {length}", lines)

    def _promise(self) -> str:
        claim = self._risk.claim.format(
            alpha=f"{self.alpha:.10g}", percent=f"{100 * self.alpha:.10g}"
        )
        if self.control == "marginal":
            return f"Among all sequences, {claim}. Those that stop first may fare worse."
        stopped = "cut short" if self.rule.open_ended else "stopped"
        return f"Among the sequences {stopped} by any step, {claim}."

    def _holds(self) -> str:
        chance = f"{100 * (1 - self.delta):.12g}%" if self.delta > 1e-9 else f"1 - {self.delta:g}"
        future = "a random sequence of a new group" if self.promise.grouped else "future sequences"
        return f"with probability {chance} over the calibration data, for {future} drawn like them."

    def _assumes(self) -> str | None:
        if not self._risk.declared_by_user:
            return None
        return (
            f"that your loss is always {self._risk.range.description}, and 0 at a sequence's last "
            "step, also for sequences not seen."
        )

    def _data(self) -> str:
        supplied = plural(self.n_sequences, "sequence")
        if self.promise.grouped:
            supplied += (
                f", of which one from each of {plural(self.n_screening + self.n_test, 'group')}"
            )
        if self.n_screening == 0:
            return f"{supplied}: all to test rules ({self.test} test)."
        return (
            f"{supplied}: {self.n_screening:,} to propose rules, {self.n_test:,} to test them "
            f"({self.test} test)."
        )

    def _steps(self) -> str | None:
        if self.rule.step_names is None:
            return None
        pairs = [f"{step} = {name}" for step, name in enumerate(self.rule.step_names, start=1)]
        shown = pairs if len(pairs) <= 12 else [*pairs[:6], "...", pairs[-1]]
        return f"are positions; the data names them {', '.join(shown)}."

    def _stops(self) -> str:
        if not self.stops_early:
            return "never early: no rule that does could be certified. Reading everything is safe."
        start = f"from step {self.rule.first_step} on"
        if self.time_used == 1:
            return f"{start}, but at thresholds that no test sequence reached."
        cost = f" ({self.cost_used:.0%} of the cost)" if self._has_cost else ""
        return f"{start}, and reads {self.time_used:.0%} of the input on average{cost}."

    def _limit(self) -> str:
        failed = self.first_failed
        if failed is None:
            return "Every candidate passed." if self.n_passed else "There was no candidate to test."
        worst = failed.pvalues.argmax()
        halts, losses, gains = (
            int(failed.halts[worst]),
            failed.losses[worst],
            int(failed.gains[worst]),
        )
        is_overall = worst == len(failed.steps) - 1
        place = "over all sequences" if is_overall else f"at step {failed.steps[worst]}"
        among = plural(halts, "sequence" if is_overall else "halt")
        opening = f"The {'next' if self.n_passed else 'first'} candidate failed {place}"

        allowed = self._test.most_losses(halts, gains)
        if allowed < 0:
            needed = self._test.fewest_halts()
            return f"{opening}: only {among}, where {needed:,} are needed even without a loss."
        lost = plural(losses, "loss") if losses.is_integer() else f"a total loss of {losses:,.2f}"
        gained = f" and {plural(gains, 'gain')}" if gains else ""
        return f"{opening}: {lost}{gained} in {among}, where {allowed:,} would have passed."

    def _advice(self) -> str | None:
        if self.rule.n_steps == 1 and not self.rule.open_ended:
            return "Record more steps: with one, there is nowhere to stop early."
        needed = self._test.fewest_halts()
        if self.n_test < needed:
            return (
                f"Record more sequences: at this alpha and delta a rule needs at least {needed:,} "
                f"to test it, and had {self.n_test:,}. A larger alpha or delta needs fewer."
            )
        other = {"paper": ', method="auto"', "given": ", safer candidates first"}.get(
            self.method, ""
        )
        return (
            f"More sequences{other}, a larger alpha, or a confidence that better tells safe stops "
            "from unsafe ones would help. After a change, calibrate on fresh sequences."
        )
