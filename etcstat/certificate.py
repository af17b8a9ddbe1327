"""The result of a calibration: the rule, its promise and the evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import Control, RiskName
from etcstat._guarantee.claims import Check
from etcstat._guarantee.columns import promised_columns
from etcstat._guarantee.counting import Counted
from etcstat._guarantee.promise import Claim, Promise
from etcstat._text.certificate import Notes, describe
from etcstat._text.layout import jsonable, public_fields
from etcstat.pvalues._sums import Sums
from etcstat.rule import StoppingRule

__all__ = ["Certificate", "Evidence"]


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
    losses, gains, squares : ndarray
        The sums of their losses, of their gains, and of the squares of both. A gain is where the
        early answer is the better one, and counts only if the risk is "net".
    also : tuple of Evidence
        The same for each further claim, on the sequences that it covers.

    See Also
    --------
    Certificate : Holds the evidence as `last_passed` and `first_failed`.
    """

    thresholds: Array
    steps: Array
    halts: Array
    losses: Array
    gains: Array
    squares: Array
    check: Check = field(repr=False)
    also: tuple[Evidence, ...] = ()

    @property
    def claim(self) -> Claim:
        """What was tested."""
        return self.check.claim

    @property
    def level(self) -> float:
        """The largest p-value that passes: delta, or the part of it that this list had."""
        return self.check.test.delta

    @property
    def pvalues(self) -> Array:
        """The p-value at each tested step."""
        counts = Sums(*np.array([self.halts, self.losses, self.gains, self.squares], float))
        return read_only(self.check.test.pvalues(counts))

    @property
    def pvalue(self) -> float:
        """The largest p-value, here or in `also`. The candidate passes if it is at most `level`."""
        return max([float(self.pvalues.max()), *(other.pvalue for other in self.also)])

    def to_dict(self) -> dict[str, Any]:
        """The evidence, ready for `json.dumps`."""
        derived = {name: jsonable(getattr(self, name)) for name in ("claim", "level", "pvalues")}
        return public_fields(self, without=("check",)) | derived


def evidence_of(candidate: Counted | None, checks: Sequence[Check]) -> Evidence | None:
    if candidate is None:
        return None
    thresholds = read_only(candidate.thresholds[0].copy())

    def for_claim(check: Check, counts: Sums) -> Evidence:
        width = counts.n.shape[1]
        tested = promised_columns(thresholds, check.claim.control, width)
        steps = np.flatnonzero(tested) + 1 + max(len(thresholds) - width, 0)
        halts, losses, gains, squares = (sums[0, tested] for sums in counts)
        gains = gains.astype(np.int64) if check.risk.range.whole else gains
        arrays = map(read_only, (steps, halts.astype(np.int64), losses, gains, squares))
        steps, halts, losses, gains, squares = arrays
        return Evidence(thresholds, steps, halts, losses, gains, squares, check)

    main, *others = map(for_claim, checks, candidate.counts)
    return replace(main, also=tuple(others))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Certificate:
    """A calibrated rule and the grounds for trusting it. Print it for an account in words.

    Calibration proposes ordered lists of candidate rules on the screening rows. It tests each list
    on the test rows, in order, until a candidate fails.

    Attributes
    ----------
    rule : StoppingRule
        Of the last candidate that passed in each list, the cheapest. If none passed, the rule that
        never stops early.
    method : str
        As passed to `calibrate`, or "given" for the candidates of `certify`.
    seed : int or None
        The seed that repeats the calibration, also one drawn for ``seed=None``. None for a
        generator.
    n_sequences, n_screening, n_test : int
        The sequences supplied, those that proposed the rule's list, and those that tested it.
    n_unlabelled : int
        The sequences whose label is missing. Each counts as the worst that it could be.
    n_classes : int or None
        The classes among the labels and the full-input answers.
    full_accuracy : float or None
        The accuracy, or the mean quality, of the full input. If it surprises you, the data was
        misread.
    n_lists, n_passed : int
        How many lists of candidates shared delta, and how many candidates passed in all.
    last_passed, first_failed : Evidence or None
        The counts and p-values on either side of the point at which testing stopped.
    time_used, cost_used, mean_cost : float
        As in `Evaluation`, but on the test rows, which chose the rule: slightly optimistic.

    See Also
    --------
    calibrate, certify, frontier : Return certificates.
    evaluate : Measures the rule on other sequences.
    """

    rule: StoppingRule
    method: str
    seed: int | None
    n_sequences: int
    n_screening: int
    n_test: int
    n_unlabelled: int
    n_classes: int | None
    full_accuracy: float | None
    n_lists: int
    n_passed: int
    last_passed: Evidence | None
    first_failed: Evidence | None
    time_used: float
    cost_used: float
    mean_cost: float | None
    notes: Notes  # What only the printed account needs.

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
        return self.notes.checks[0].test.name

    def to_dict(self) -> dict[str, Any]:
        """The certificate, ready for `json.dumps`."""
        summary = {"test": self.test, "stops_early": self.stops_early}
        return self.promise.to_dict() | summary | public_fields(self, without=("notes",))

    def __repr__(self) -> str:
        return describe(self)
