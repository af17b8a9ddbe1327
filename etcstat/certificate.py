"""The result of a calibration: the rule, its promise and the evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.checks import Control, DataWarning, RiskName, warn
from etcstat._base.version import VERSION
from etcstat._data.hashes import digest, row_digests
from etcstat._data.labels import n_unjudged
from etcstat._data.record import evenly_spaced, sample_rows
from etcstat._guarantee.counting import Counted
from etcstat._guarantee.procedure import Calibration, Procedure, Wanted
from etcstat._guarantee.promise import Claim, Promise
from etcstat._guarantee.risks import Hypothesis
from etcstat._guarantee.screening import Suffixes
from etcstat._measure.diagnosis import (
    CertificateNotes,
    ClaimSums,
    claims_tested,
    confidence_range,
    limit_of,
    notes_on,
    rivals_of,
    summarise_answers,
    suspicion_of,
)
from etcstat._text import calibrations as words
from etcstat._text.layout import jsonable, public_fields, report
from etcstat._text.promises import costs_in_words
from etcstat.pvalues._significance import RiskTest
from etcstat.pvalues._sums import Sums
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

__all__ = ["Certificate", "Evidence"]

ROWS_THAT_SHOW_A_LOSS = 100  # Fewer may have none by chance, and get only a line in the account.
ROWS_DIGESTED = 3  # By which a study knows whether a rule is on the score of its sample.


@dataclass(frozen=True, repr=False, eq=False)
class Evidence:
    """What one candidate did on the test rows. It prints as a table.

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
    claim : Claim
        What was tested.
    level : float
        The largest p-value that passes: delta, or the part of it that this list had.

    See Also
    --------
    Certificate : Holds the evidence as `last_passed`, `first_failed` and `candidates`.
    """

    thresholds: Array
    steps: Array
    halts: Array
    losses: Array
    gains: Array
    squares: Array
    also: tuple[Evidence, ...] = ()
    _: KW_ONLY
    claim: Claim
    level: float
    _test: RiskTest
    _sums: Sums

    @property
    def pvalues(self) -> Array:
        """The p-value at each tested step."""
        return read_only(self._test.pvalues(self._sums, self.claim.alpha, self.level))

    @property
    def pvalue(self) -> float:
        """The largest p-value, here or in `also`. The candidate passes if it is at most `level`."""
        return max([float(self.pvalues.max()), *(other.pvalue for other in self.also)])

    def to_dict(self) -> dict[str, Any]:
        """The evidence, ready for `json.dumps`."""
        return public_fields(self) | {"pvalues": jsonable(self.pvalues)}

    def __repr__(self) -> str:
        own = words.evidence(self.claim, self.level, self.steps, self._sums, self.pvalues)
        return "\n\n".join([own, *map(repr, self.also)])


@dataclass(frozen=True)
class _TestedList:
    """The counts of the rule's list. It holds the test rows only where they take less room."""

    batches: Callable[[], Iterator[Counted]]
    n_tested: int
    screened: Array | None
    repeats: int = 1  # A threshold for all steps is held once, or pickling would spell it out.

    @classmethod
    def of(cls, calibration: Calibration) -> _TestedList:
        result, proposal = calibration.chosen, calibration.chosen.proposal
        n_tested = result.n_passed + (result.first_failed is not None)
        screened = read_only(proposal.thresholds) if isinstance(proposal, Suffixes) else None
        if proposal is not None and n_tested and not result.counted:
            count = partial(
                proposal.counted, result.tested, result.hypotheses, calibration.open_ended
            )
            return cls(count, n_tested, screened)
        # A point of a frontier is a list of one.
        kept = result.counted or tuple(filter(None, [result.last_passed, result.first_failed]))
        repeats = 1
        if kept and kept[0].thresholds.strides[1] == 0:
            repeats = kept[0].thresholds.shape[1]
            kept = tuple(batch._replace(thresholds=batch.thresholds[:, :1]) for batch in kept)
        return cls(partial(iter, kept), n_tested, screened, repeats)

    def __iter__(self) -> Iterator[Counted]:
        each = (
            batch.select(slice(index, index + 1))
            for batch in self.batches()
            for index in range(len(batch.thresholds))
        )
        for thresholds, sums in islice(each, self.n_tested):
            yield Counted(thresholds.repeat(self.repeats, axis=1), sums)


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
        With groups, the last two count groups.
    n_unlabelled : int
        The sequences that lack their label, or a grade. Each counts as the worst that it could be.
    n_classes : int or None
        The classes among the labels and the full-input answers.
    full_accuracy : float or None
        The accuracy, or the mean quality, of the full input. If it surprises you, the data was
        misread. None if the known labels are plainly no random sample.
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
    plot.testing : Draws the p-values of the `candidates`.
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
    _notes: CertificateNotes
    _list: _TestedList

    @cached_property
    def candidates(self) -> tuple[Evidence, ...]:
        """The evidence on each candidate of the rule's list, in order, up to the first failure.

        Where the list is every threshold from infinity down, it has those at which a sum changes.
        """
        hypotheses, level, last = self._notes.hypotheses, self._notes.level, self.last_passed
        found = [_evidence(one, claims_tested(hypotheses, level, one)) for one in self._list]
        if last and not any(np.array_equal(one.thresholds, last.thresholds) for one in found):
            found[-2 if self.first_failed else -1] = last  # It was moved clear of the scores.
        return tuple(found)

    @property
    def screened(self) -> Array | None:
        """For conditional control by "paper", the thresholds that screening chose. Else None.

        The candidates are its suffixes. No promise covers the whole vector unless it passed.
        """
        return self._list.screened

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
        return main_hypothesis(self).test.name

    def to_dict(self) -> dict[str, Any]:
        """The certificate, ready for `json.dumps`."""
        summary = {"test": self.test, "stops_early": self.stops_early}
        return self.promise.to_dict() | summary | public_fields(self)

    def __repr__(self) -> str:
        rule, promise, notes = self.rule, self.promise, self._notes
        origin = rule.origin or {}
        is_random = self.n_screening > 0 or self.n_lists > 1 or promise.grouped
        sizes = self.n_sequences, self.n_screening, self.n_test
        limit, asks_for_rows = self._limit(notes)
        has_probes = notes.costs is not None and notes.costs.last_step is None
        wants_advice = notes.wants_advice and not notes.labels_wanted  # Labels come first.
        has_more_to_try = wants_advice and (rule.n_steps > 1 or rule.open_ended)
        lines = {
            **words.promised(notes.hypotheses, open_ended=rule.open_ended),
            "Holds": words.holds(promise),
            "Frontier": words.one_of_several(promise),
            "Assumes": words.assumes(notes.hypotheses[0]),
            "Data": words.data(promise, *sizes, self.test, self.seed if is_random else None),
            "Failures": words.failures(origin.get("n_failed", 0), origin.get("n_retried", 0)),
            "Read": words.read(self.n_classes, self.full_accuracy, notes),
            "Labels": words.labels(self.n_unlabelled, self.full_accuracy is not None, notes),
            "Score": rule.score and f"etcstat.scores.{rule.score}; use the same live.",
            "Steps": words.steps(rule.step_names),
            "Stops": words.stops(rule.first_step, self.time_used, self.cost_used, notes),
            "Probes": self._probes() if has_probes else None,
            "Votes": words.EVERY_VOTE if has_probes and rule.score == "vote_lead" else None,
            "Cost": costs_in_words(notes.costs) if notes.costs else None,
            "Uses": words.uses(rule.scorer, self.method, notes),
            "Neglects": words.neglects(notes),
            "Limit": limit,
            "Warning": words.SUSPICIONS.get(notes.suspicion),
            "Advice": self._advice(notes) if wants_advice else None,
            "Again": words.second_look(promise) if asks_for_rows or has_more_to_try else None,
        }
        return report(words.title(rule.n_steps, open_ended=rule.open_ended), lines)

    def _limit(self, notes: CertificateNotes) -> tuple[str, bool]:
        """What kept the rule from stopping earlier, and whether that asks for more rows."""
        if notes.failed:
            limit = limit_of(notes.failed)
            text = words.failure(limit, self.promise, notes)
            if not self.promise.also or (more := notes.rows_wanted(limit.number)) is None:
                return text, False
            return f"{text} {words.rows_wanted(more, limit.claim, self.promise)}", more < np.inf
        if not notes.passed:
            had_none = notes.cost_set_aside is None
            return words.no_candidate(notes) if had_none else words.all_passed(None), False
        if notes.alpha_is_found:
            return words.edge(limit_of(notes.passed[:1])), False
        return words.all_passed(limit_of(notes.passed) if self.promise.also else None), False

    def _probes(self) -> str:
        rule = self.rule
        steps = [step for step in range(1, rule.n_steps + rule.open_ended) if rule.probes(step)]
        if ends := [step for step in steps if rule.thresholds[step - 1] == -np.inf]:
            return words.probes(steps[: steps.index(ends[0]) + 1], goes_on=False)
        return words.probes(steps, goes_on=rule.open_ended and rule.probes(rule.n_steps))

    def _advice(self, notes: CertificateNotes) -> str:
        if self.rule.n_steps == 1 and not self.rule.open_ended:
            return "Record more steps: with one, there is nowhere to stop early."
        return words.advice(notes.shortfall(self.method), self.promise, self.method, notes)


def main_hypothesis(certificate: Certificate) -> Hypothesis:
    return certificate._notes.hypotheses[0]


def rules_of(
    calibrations: Sequence[Calibration], procedure: Procedure, traces: Traces
) -> list[StoppingRule]:
    """The rule of each of the calibrations that a procedure returned together."""
    return [
        StoppingRule(
            calibration.thresholds,
            open_ended=calibration.open_ended,
            promise=procedure.promise(calibration.chosen.alpha, one_of=len(calibrations)),
            score=traces.score,
            step_names=traces.step_names,
            scorer=calibration.chosen.scorer,
        )
        for calibration in calibrations
    ]


def certificates_of(
    calibrations: Sequence[Calibration],
    procedure: Procedure,
    traces: Traces,
    seed: int | None,
    wanted: Wanted | None = None,
) -> Iterator[Certificate]:
    n_classes, full_accuracy = summarise_answers(traces)
    suspicion = suspicion_of(traces, procedure.hypotheses[0].risk.name)
    if suspicion == "no losses" and len(traces) >= ROWS_THAT_SHOW_A_LOSS:
        warn(words.SUSPICIONS[suspicion], DataWarning)  # The others cost only earliness.
    digests = row_digests(traces, evenly_spaced(len(traces), ROWS_DIGESTED))
    origin = {
        "version": VERSION,
        "method": procedure.method.name,
        "test": procedure.hypotheses[0].test.name,
        "seed": seed,
        "digest": f"{digest(sample_rows(traces)):016x}",
        "row_digests": [f"{value:016x}" for value in digests.tolist()],
        "confidence_range": confidence_range(traces),
    }
    steps_from_1 = traces._table_steps is not None and traces.step_names is None
    facts: dict[str, Any] = {
        "model": traces.model,
        "n_failed": traces.n_failed,
        "n_retried": 0 if traces._retried is None else int(traces._retried.sum()),
        "steps_from_1": steps_from_1,
    }
    facts["mean_length"] = None if traces.lengths is None else float(traces.lengths.mean())
    if facts["n_failed"] or facts["n_retried"]:
        facts["promise_for"] = "runs that finish"
    origin |= {name: fact for name, fact in facts.items() if fact}
    rules = rules_of(calibrations, procedure, traces)
    for calibration, rule in zip(calibrations, rules, strict=True):
        result = calibration.chosen
        apart = procedure.screening_rows if calibration.n_screening else None
        n_independent = len(result.tested) + (calibration.n_screening if apart is None else 0)
        notes = notes_on(
            calibration, n_independent, suspicion=suspicion, on_frontier=len(calibrations) > 1
        )
        if wanted is not None:
            notes = replace(
                notes, labels_wanted=len(wanted.rows), screening_is_open=wanted.are_screening
            )
        time_used, cost_used = result.time_and_cost
        n_sequences = len(traces) + (0 if apart is None else len(apart))
        expected = {"n_sequences": n_sequences, "time_used": time_used, "cost_used": cost_used}
        yield Certificate(
            rule=replace(rule, origin=origin | expected),
            method=procedure.method.name,
            seed=seed,
            n_sequences=n_sequences,
            n_screening=calibration.n_screening,
            n_test=len(result.tested),
            n_unlabelled=n_unjudged(traces),
            n_classes=n_classes,
            full_accuracy=full_accuracy,
            n_lists=1 + len(calibration.others),
            n_passed=sum(one.n_passed for one in (result, *rivals_of(calibration))),
            last_passed=result.last_passed and _evidence(result.last_passed, notes.passed),
            first_failed=result.first_failed and _evidence(result.first_failed, notes.failed),
            time_used=time_used,
            cost_used=cost_used,
            mean_cost=None if notes.costs is None else notes.costs.spent,
            _notes=notes,
            _list=_TestedList.of(calibration),
        )


def _evidence(candidate: Counted, claims: Sequence[ClaimSums]) -> Evidence:
    thresholds = read_only(candidate.thresholds[0].copy())
    main, *others = (
        Evidence(
            thresholds,
            steps=read_only(steps),
            halts=read_only(sums.n.astype(np.int64)),
            losses=read_only(sums.loss_sum),
            gains=read_only(
                sums.gain_sum.astype(np.int64 if hypothesis.risk.integer_valued else float)
            ),
            squares=read_only(sums.square_sum),
            claim=hypothesis.claim,
            level=level,
            _test=hypothesis.test,
            _sums=sums,
        )
        for hypothesis, level, steps, sums in claims
    )
    return replace(main, also=tuple(others))
