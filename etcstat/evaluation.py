"""Measure a rule on recorded traces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step, read_only
from etcstat._base.checks import GuaranteeWarning, RiskName, check_share, check_type, warn
from etcstat._checks.fit import check_can_audit, check_rule_fits
from etcstat._checks.halts import halt_times_of
from etcstat._data.labels import are_selected, n_unjudged, representative
from etcstat._data.record import whole_cost
from etcstat._guarantee.promise import Claim, classes_of
from etcstat._guarantee.risks import risk_of
from etcstat._guarantee.sample import Costs
from etcstat._measure.estimates import (
    NO_ESTIMATE,
    Breakdown,
    Estimate,
    Interval,
    Outcomes,
    Totals,
    mean_loss,
    percentile,
    totals_of,
    why_unmeasured,
)
from etcstat._monitor.audits import audits_of, awaiting_labels, once_each
from etcstat._monitor.capital import Verdict
from etcstat._text import measurements as words
from etcstat._text.layout import jsonable, percent, public_fields, report
from etcstat.rule import StoppingRule, as_rule
from etcstat.traces import Traces

REPORTED_SHARES = (0.2, 0.5)


@dataclass(frozen=True, kw_only=True)
class _EvaluationNotes:
    """What an evaluation's sentences and breakdowns need beside its public fields."""

    rule: StoppingRule  # For a function, one that probes each step and promises nothing.
    totals: Totals
    claims: tuple[Totals | str, ...]  # For each claim, or why it could not be measured.
    breakdowns: Mapping[str, Breakdown]  # By "label" and by "cohort", where the traces have them.
    costs: Costs | None
    tails: tuple[list[float], ...] | None  # Percentiles of the bills, with the rule and without.
    graded: bool  # Whether answers have a fractional quality.
    unequal_lengths: bool
    n_groups: int | None
    best_case_risk: float | None  # If missing labels leave the risk open.
    breach: tuple[Claim, int | None] | None  # The claim that is refuted, and the step.


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation:
    """What a rule did on some traces. With groups, each group counts as one sequence.

    Attributes
    ----------
    rule : StoppingRule or None
        None for a function.
    time_used : float
        The mean share of its own steps that a sequence reads.
    cost_used : float
        The total cost spent, over that of reading everything and answering once. Without `cost`
        or `probe_cost`, a step costs 1.
    mean_cost : float or None
        The mean cost spent on a sequence, in the unit of the traces' `cost`. None without one.
    costs : ndarray, shape (n,), or None
        What each sequence would pay, in that unit.
    risk_name : str
        The kind of risk that the next two fields measure.
    risk : float
        The mean loss over all sequences.
    accumulated_risk : ndarray, shape (T,)
        The mean loss among the sequences cut short by each step; NaN before the first halt. The
        last entry covers all sequences.
    accumulated_halts : ndarray, shape (T,)
        The number of those sequences.
    gap, accumulated_gap, full_accuracy, early_accuracy
        The same two for the gap, whatever the kind of risk, and the accuracy of the full input and
        of the early answers. None without labels or a quality. With a fractional quality, the
        accuracies are mean qualities.
    risk_interval, accumulated_risk_interval, gap_interval : Interval
        `low` and `high` ends, each step on its own, at the confidence `level`. They are exact for
        0/1 losses, conservative for others, and approximate with groups.
    n_unlabelled : int
        The sequences that lack their label, or a grade. Risks and gaps count each as the worst that
        it could be, and the low ends of intervals as the best. Accuracies and the figures for a
        class leave them out, and are not given if the known labels are plainly no random sample.
    refuted : bool
        Whether these sequences show that the rule breaks its promise, at any step or in any claim.
        For a rule that keeps it, the chance of that is at most 1 - `level`. A missing label counts
        as the best that it could be.
    checked : bool
        False if the promise is not refuted, but the missing labels could refute it. Then `evaluate`
        warns.
    halt_times, predictions : ndarray, shape (n,)
        Where each sequence stopped, and the answer there (None if the traces have no predictions).

    See Also
    --------
    evaluate : Returns one.
    plot.accumulated_risk, plot.claims, plot.halt_times : Draw it.
    """

    rule: StoppingRule | None
    time_used: float
    cost_used: float
    mean_cost: float | None
    costs: Array | None
    risk_name: RiskName
    risk: float
    accumulated_risk: Array
    accumulated_halts: Array
    level: float
    risk_interval: Interval[float]
    accumulated_risk_interval: Interval[Array]
    gap: float | None = None
    gap_interval: Interval[float] | None = None
    accumulated_gap: Array | None = None
    full_accuracy: float | None = None
    early_accuracy: float | None = None
    n_unlabelled: int
    refuted: bool
    checked: bool
    halt_times: Array
    predictions: Array | None
    _notes: _EvaluationNotes

    @cached_property
    def by_claim(self) -> tuple[Estimate, ...]:
        """For each of `rule.promise.claims`, the largest risk that it covers.

        Each has `risk`, `interval`, `n_sequences` and `step`. The risk is NaN if the traces
        cannot measure the claim, and the printed evaluation then says why.
        """
        return tuple(
            NO_ESTIMATE
            if isinstance(totals, str)
            else (totals.overall if claim.control == "marginal" else totals.largest)(self.level)
            for claim, totals in zip(_claims_of(self._notes.rule), self._notes.claims, strict=True)
        )

    @cached_property
    def by_class(self) -> dict[Any, Estimate]:
        """The risk over the sequences of each label, or without labels each full-input answer."""
        return self._by("label")

    @cached_property
    def by_cohort(self) -> dict[Any, Estimate]:
        """The risk over the sequences of each cohort. Empty without cohorts."""
        return self._by("cohort")

    def _by(self, field: str) -> dict[Any, Estimate]:
        breakdown = self._notes.breakdowns.get(field)
        return {} if breakdown is None else breakdown.estimates()

    def risk_on_earliest(self, share: float) -> float:
        """The mean loss on that share of the sequences which stop first.

        Those cut short come first, so a short sequence that is read to its end is not among them.
        Sequences that stop at the cut-off step all count in part, so row order does not matter.
        """
        return self._on_earliest(self.accumulated_risk, share)

    def gap_on_earliest(self, share: float) -> float | None:
        """The same for the gap. None without labels."""
        gaps = self.accumulated_gap
        return None if gaps is None else self._on_earliest(gaps, share)

    def _on_earliest(self, means: Array, share: float) -> float:
        halts = self.accumulated_halts
        wanted = halts[-1] * (1 if share == 1 else check_share(share, "share"))
        totals = np.nan_to_num(means) * halts
        return float(np.interp(wanted, np.append(0, halts), np.append(0, totals)) / wanted)

    def to_dict(self) -> dict[str, Any]:
        """All but the rule and the results for each row, ready for `json.dumps`."""
        return public_fields(self, without=("rule", "halt_times", "predictions", "costs")) | {
            "by_claim": jsonable(self.by_claim),
            "n_sequences": len(self.halt_times),
            "risk_on_earliest": {str(s): self.risk_on_earliest(s) for s in REPORTED_SHARES},
            "gap_on_earliest": {str(s): self.gap_on_earliest(s) for s in REPORTED_SHARES},
            "by_class": {str(name): jsonable(one) for name, one in self.by_class.items()},
            "by_cohort": {str(name): jsonable(one) for name, one in self.by_cohort.items()},
        }

    def __repr__(self) -> str:
        notes, level = self._notes, self.level
        earliest = {share: self.risk_on_earliest(share) for share in REPORTED_SHARES}
        lines = {
            **words.spending(self.time_used, self.cost_used, notes.costs),
            "Tail": None if notes.tails is None else words.tails(*notes.tails),
            **words.accuracy(self.early_accuracy, self.full_accuracy, graded=notes.graded),
            **words.overall_risk(self.risk_name, notes.totals.overall(level), level),
            "Earliest": words.earliest(earliest, unequal_lengths=notes.unequal_lengths),
            "Worst step": words.worst_step(notes.totals.largest(level), level),
            **{f"Claim {number}": self._claim(number) for number in range(1, len(notes.claims))},
            "Worst class": self._worst("label"),
            "Worst cohort": self._worst("cohort"),
            "Labels": words.unlabelled(
                self.n_unlabelled, self.risk_name, notes.best_case_risk, self.risk
            ),
            "Promise": self._verdict(),
        }
        return report(words.evaluation_title(len(self.halt_times), notes.n_groups), lines)

    def _verdict(self) -> str | None:
        if all(isinstance(totals, str) for totals in self._notes.claims):
            return "Not measured by these traces." if self._notes.rule.promise else None
        if not self.checked:
            return words.UNCHECKED_EVALUATION
        claim, step = self._notes.breach or (None, None)
        return words.verdict(claim, step, self.level, open_ended=self._notes.rule.open_ended)

    def _claim(self, number: int) -> str:
        if isinstance(reason := self._notes.claims[number], str):
            return f"Not measured. {reason}"
        claim = _claims_of(self._notes.rule)[number]
        return words.measured_claim(claim, self.by_claim[number], self.level)

    def _worst(self, field: str) -> str | None:
        """The class or cohort that is furthest above alpha, of those without a claim."""
        promise, breakdown = self._notes.rule.promise, self._notes.breakdowns.get(field)
        if promise is None or promise.risk != self.risk_name or breakdown is None:
            return None
        alone = [claim for claim in promise.also if None in (claim.label, claim.cohort)]
        claimed = {getattr(claim, field) for claim in alone if claim.risk == promise.risk}
        excess = breakdown.excess(promise.alpha, without=claimed)
        return words.worst_member(excess, field, promise.alpha, self.level)


def evaluate(
    rule: StoppingRule | Callable[[Traces], Any] | Sequence[float] | Array,
    traces: Traces,
    *,
    risk: RiskName | None = None,
    level: float = 0.95,
) -> Evaluation:
    """Apply a rule to traces, and measure what it saves and what it loses.

    Parameters
    ----------
    rule : StoppingRule, array_like or callable
        A rule, its thresholds, or a function from traces to their halt times, counted from 1. A
        function sees whole rows, so it must not look ahead. It pays for a probe at each step.
    traces : Traces
        For unbiased figures, sequences that played no part in the calibration. Each must have run
        to its end. If the rule was calibrated with groups, these need groups too.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        By default, the risk that the rule promises, or else the default for the traces.
    level : float, default 0.95
        The confidence level of the intervals, and of the verdict on the promise. It is not a
        chance of error, as the `level` of a `Monitor` is.

    See Also
    --------
    Monitor : Watches a rule over many batches, where repeated evaluations would raise false alarms.
    least_alpha : Bounds the risk of a rule at all its steps at once.
    plot.claims : Draws the risk of each class and cohort against its promise.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.Traces([[0.9, 1.0], [0.2, 0.8]], [[0, 1], [0, 1]], [1, 1])
    >>> result = etcstat.evaluate(etcstat.StoppingRule([0.5, 0.5]), traces)
    >>> result.time_used, result.gap
    (0.75, 0.5)
    """
    function = rule if callable(rule) else None
    check_type(traces, "traces", Traces)
    if not isinstance(rule, StoppingRule):
        rule = as_rule(rule if function is None else np.zeros(traces.n_steps), traces, "rule")
    thresholds, level = check_rule_fits(rule, traces), check_share(level, "level")
    if level < 0.5:
        raise ValueError(
            f"level is the confidence, such as 0.95, and {level:g} would refute nearly any rule. "
            f"For a {percent(level)} chance of error, pass level={1 - level:g}."
        )
    if risk != "disagreement":
        traces = awaiting_labels(traces, _claims_of(rule), rule.promise)
    kind = risk_of(traces, rule.promise.risk if risk is None and rule.promise else risk)
    times = None if function is None else halt_times_of(function, traces, "rule")
    outcomes = Outcomes.of(traces, thresholds, rule.scorer, times)
    totals = outcomes.totals(kind)
    risks = read_only(mean_loss(totals.sums))
    gaps = totals if kind.name == "gap" else _gaps(outcomes)
    accumulated_gap = None if gaps is None else read_only(mean_loss(gaps.sums))
    sample = outcomes.sample
    halting = rule.thresholds, outcomes.halt_times, outcomes.weights
    time_used, cost_used = sample.time_and_cost(*halting)
    costs = None if traces.cost is None else sample.costs(*halting)
    bills = None if traces.cost is None else read_only(sample.bills(*halting[:2]))
    n_unlabelled = n_unjudged(traces)
    by_claim = tuple(
        totals if index == 0 and claim.risk == kind.name else totals_of(outcomes, claim)
        for index, claim in enumerate(_claims_of(rule))
    )
    measured = [claim for claim in _claims_of(rule) if why_unmeasured(traces, claim) is None]
    breach, checked = None, True
    if measured:
        verdict = _verdict(rule, outcomes, measured, level)
        checked = verdict.checked
        if verdict.alarm is not None:
            breach = measured[verdict.alarm.claim], verdict.alarm.step
    if not checked and kind.name != "disagreement":
        warn(words.UNCHECKED_EVALUATION, GuaranteeWarning)
    cases = outcomes.both_cases(kind.name)
    classes = None if traces.labels is not None and are_selected(traces) else classes_of(traces)
    notes = _EvaluationNotes(
        rule=rule,
        totals=totals,
        claims=by_claim,
        breach=breach,
        breakdowns={
            field: Breakdown(names, cases, outcomes.weights, kind, level)
            for field, names in {"label": classes, "cohort": traces.cohorts}.items()
            if names is not None
        },
        costs=costs,
        tails=None if bills is None else _tails(bills, outcomes),
        graded=traces.quality is not None and not traces.binary,
        unequal_lengths=traces.lengths is not None,
        n_groups=None if outcomes.weights is None else round(outcomes.weights.sum()),
        best_case_risk=None if cases[0] is cases[1] else outcomes.mean(cases[0]),
    )
    early = None if traces.predictions is None else _at_halts(traces.predictions, outcomes)
    by_step = Interval(*map(read_only, totals.intervals(level)))
    overall = Interval(*(float(ends[-1]) for ends in by_step))
    return Evaluation(
        rule=rule if function is None else None,
        time_used=time_used,
        cost_used=cost_used,
        mean_cost=None if costs is None else costs.spent,
        costs=bills,
        risk_name=kind.name,
        risk=float(risks[-1]),
        accumulated_risk=risks,
        accumulated_halts=read_only(totals.sums.n),
        level=level,
        risk_interval=overall,
        accumulated_risk_interval=by_step,
        gap_interval=overall if gaps is totals else _overall_interval(gaps, level),
        gap=None if accumulated_gap is None else float(accumulated_gap[-1]),
        accumulated_gap=accumulated_gap,
        n_unlabelled=n_unlabelled,
        refuted=breach is not None,
        checked=checked,
        halt_times=read_only(outcomes.halt_times),
        predictions=early,
        _notes=notes,
        **_accuracies(outcomes, early),
    )


def _claims_of(rule: StoppingRule) -> tuple[Claim, ...]:
    return () if rule.promise is None else rule.promise.claims


def _verdict(
    rule: StoppingRule, outcomes: Outcomes, claims: Sequence[Claim], level: float
) -> Verdict:
    """That of a new monitor, with these sequences as its one update."""
    check_can_audit(rule, claims, outcomes.sample.record, outcomes.halt_times)
    audits = audits_of(outcomes, claims)
    is_first = once_each(audits, outcomes.record)
    return Verdict.opened(claims, rule).after(audits[is_first], claims, 1 - level)


def _tails(bills: Array, outcomes: Outcomes) -> tuple[list[float], ...]:
    whole = whole_cost(outcomes.record, np.arange(len(bills)))
    return tuple([percentile(c, outcomes.weights, s) for s in (0.5, 0.95)] for c in (bills, whole))


def _at_halts(values: Array, outcomes: Outcomes) -> Array:
    return read_only(values[np.arange(len(values)), outcomes.halt_times - 1])


def _gaps(outcomes: Outcomes) -> Totals | None:
    record = outcomes.record
    if record.labels is None and record.quality is None:
        return None
    return outcomes.totals(risk_of(record, "gap"))


def _overall_interval(totals: Totals | None, level: float) -> Interval[float] | None:
    return None if totals is None else totals.overall(level).interval


def _accuracies(outcomes: Outcomes, answers: Array | None) -> dict[str, Any]:
    record = outcomes.record
    if (known := representative(record)) is None:
        return {}
    if record.quality is not None:
        full = at_last_step(record.quality, record.lengths)
        early = _at_halts(record.quality, outcomes)
    else:
        assert record.predictions is not None
        full = at_last_step(record.predictions, record.lengths) == record.labels
        early = np.asarray(record.labels == answers)
    return {
        "full_accuracy": outcomes.mean(full, known),
        "early_accuracy": outcomes.mean(early, known),
    }
