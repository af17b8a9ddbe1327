"""Measure a rule on recorded traces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step, read_only
from etcstat._base.checks import check_share
from etcstat._base.options import RiskName
from etcstat._guarantee.intervals import Interval, clopper_pearson
from etcstat._guarantee.outcomes import Outcomes, group_weights, mean_loss, ratio
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.risks import RISKS, risk_of
from etcstat._guarantee.sample import Sample
from etcstat._jobs.compatibility import check_rule_fits
from etcstat._text.layout import plural, public_fields, report
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

REPORTED_SHARES = (0.2, 0.5)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation:
    """What a rule did on some traces. With groups, each group counts as one sequence.

    Attributes
    ----------
    rule : StoppingRule
    time_used : float
        The mean share of its own steps that a sequence reads.
    cost_used : float
        The total cost spent, over that of reading everything. Without `cost`, a step costs 1.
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
        The paper's measures, whatever the kind of risk. None without labels.
    risk_interval, accumulated_risk_interval, gap_interval : Interval
        `low` and `high` ends, each step on its own, at the confidence `level`. They are exact for
        0/1 losses, conservative for others, and approximate with groups.
    halt_times, predictions : ndarray, shape (n,)
        Where each sequence stopped, and the answer there (None for custom losses).
    """

    rule: StoppingRule
    time_used: float
    cost_used: float
    risk_name: RiskName
    risk: float
    accumulated_risk: Array
    accumulated_halts: Array
    level: float
    risk_interval: Interval
    accumulated_risk_interval: Interval
    gap: float | None = None
    gap_interval: Interval | None = None
    accumulated_gap: Array | None = None
    full_accuracy: float | None = None
    early_accuracy: float | None = None
    halt_times: Array
    predictions: Array | None

    def risk_on_earliest(self, share: float) -> float:
        """The mean loss on that share of the sequences which stop first.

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
        return public_fields(self, without=("rule", "halt_times", "predictions")) | {
            "n_sequences": len(self.halt_times),
            "risk_on_earliest": {str(s): self.risk_on_earliest(s) for s in REPORTED_SHARES},
            "gap_on_earliest": {str(s): self.gap_on_earliest(s) for s in REPORTED_SHARES},
        }

    def __repr__(self) -> str:
        def estimate(index: Any) -> str:
            low, high = (end[index] for end in self.accumulated_risk_interval)
            interval = f"{100 * self.level:g}% interval {low:.3f} to {high:.3f}"
            return f"{self.accumulated_risk[index]:.3f} ({interval})"

        label, worst = RISKS[self.risk_name].label, np.nanargmax(self.accumulated_risk)
        differs = not np.isclose(self.cost_used, self.time_used)
        earliest = (f"{self.risk_on_earliest(s):.3f} on the first {s:.0%}" for s in REPORTED_SHARES)
        halts = plural(self.accumulated_halts[worst], "halt")
        lines = {
            "Time used": f"{self.time_used:.1%} of the input.",
            "Cost used": f"{self.cost_used:.1%} of the total." if differs else None,
            "Accuracy": None
            if self.gap is None
            else f"{self.early_accuracy:.1%} stopping early, {self.full_accuracy:.1%} reading all.",
            label.capitalize(): f"{estimate(-1)} over all sequences.",
            "Earliest": f"{' and '.join(earliest)} to stop.",
            "Worst step": f"{estimate(worst)} among the {halts} by step {worst + 1}.",
        }
        return report(f"Evaluation on {plural(len(self.halt_times), 'sequence')}", lines)


def evaluate(
    rule: StoppingRule, traces: Traces, *, risk: RiskName | None = None, level: float = 0.95
) -> Evaluation:
    """Apply a rule to traces, and measure what it saves and what it loses.

    Parameters
    ----------
    rule : StoppingRule
    traces : Traces
        For unbiased figures, sequences that played no part in the calibration.
    risk : {"gap", "net", "disagreement", "custom"}, optional
        By default, the risk that the rule promises, or else the default for the traces.
    level : float, default 0.95
        The confidence level of the intervals.

    Examples
    --------
    >>> import etcstat
    >>> traces = etcstat.Traces([[0.9, 1.0], [0.2, 0.8]], [[0, 1], [0, 1]], [1, 1])
    >>> result = etcstat.evaluate(etcstat.StoppingRule([0.5, 0.5]), traces)
    >>> result.time_used, result.gap
    (0.75, 0.5)
    """
    thresholds, level = check_rule_fits(rule, traces), check_share(level, "level")
    kind = risk_of(traces, rule.promise.risk if risk is None and rule.promise else risk)
    outcomes = Outcomes.of(traces, thresholds, rule.scorer, group_weights(traces))
    counts = outcomes.counts(Claim(0.5, risk=kind.name))
    halts, risks = counts.halts, mean_loss(counts)
    low, high = kind.range.interval(counts, level)
    time_used, cost_used = Sample.of(traces).time_and_cost(outcomes.halt_times, outcomes.weights)
    return Evaluation(
        rule=rule,
        time_used=time_used,
        cost_used=cost_used,
        risk_name=kind.name,
        risk=float(risks[-1]),
        accumulated_risk=read_only(risks),
        accumulated_halts=read_only(halts),
        level=level,
        risk_interval=Interval(float(low[-1]), float(high[-1])),
        accumulated_risk_interval=Interval(read_only(low), read_only(high)),
        halt_times=read_only(outcomes.halt_times),
        **_answers(traces, outcomes, level),
    )


def _answers(traces: Traces, outcomes: Outcomes, level: float) -> dict[str, Any]:
    """The fields that need predictions, and those that need labels too."""
    if traces.predictions is None:
        return {"predictions": None}
    early = read_only(traces.predictions[np.arange(len(traces)), outcomes.halt_times - 1])
    if traces.labels is None:
        return {"predictions": early}
    early_right = early == traces.labels
    full_right = at_last_step(traces.predictions, traces.lengths) == traces.labels
    halts, lost = outcomes.accumulate(), outcomes.accumulate(full_right & ~early_right)
    return {
        "predictions": early,
        "gap": float(lost[-1] / halts[-1]),
        "gap_interval": Interval(*map(float, clopper_pearson(lost[-1], halts[-1], level))),
        "accumulated_gap": read_only(ratio(lost, halts)),
        "full_accuracy": outcomes.mean(full_right),
        "early_accuracy": outcomes.mean(early_right),
    }
