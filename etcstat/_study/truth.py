"""A rule's true risks: exact on a finite population, or estimated on a reference sample."""

import math
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat._checks.halts import HaltFunction, halt_times_of
from etcstat._data.record import Groups, Record, lengths_of
from etcstat._guarantee.counting import promised_columns, share_read
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.procedure import Candidate
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.sample import Sample, spread_over


class Measured(NamedTuple):
    """What one rule does to some rows."""

    sums: Array  # (claims, 3, T), as `add_halts` leaves them.
    time_used: float
    cost_used: float  # NaN if the population has no costs.

    def with_sums_of(self, other: "Measured") -> "Measured":
        """Only the risks need the rows of a further piece, whose longest row may differ."""
        width = max(self.sums.shape[-1], other.sums.shape[-1])
        return self._replace(sums=_widened(self.sums, width) + _widened(other.sums, width))


class Truth:
    """Holds all that no rule can change, so that each further rule takes one pass over the rows."""

    def __init__(self, record: Record, hypotheses: Hypotheses) -> None:
        self._sample, self._lengths = Sample.of(record), lengths_of(record)
        self._by_step = np.ascontiguousarray(record.confidence.T[:-1])
        groups = record.groups
        self._weights = np.ones(len(record)) if groups is None else Groups(groups).weights()

        risks = [hypothesis.risk.name for hypothesis in hypotheses]
        losses = {risk: np.ascontiguousarray(losses_of(record, risk)) for risk in set(risks)}
        masks = [hypothesis.members(record) for hypothesis in hypotheses]
        self._claims = [
            (losses[risk], self._weights if mask is None else self._weights * mask)
            for risk, mask in zip(risks, masks, strict=True)
        ]

    def of(self, rule: Candidate | HaltFunction) -> Measured:
        sample, record = self._sample, self._sample.record
        if callable(rule):
            thresholds = np.zeros(record.n_steps)  # Those of a rule that probes each step.
            times = halt_times_of(rule, record, "The function that calibrator returned")
        elif rule.scorer is None:
            thresholds, times = rule.thresholds, self._lengths.copy()
            shorten_by_step(self._by_step, spread_over(thresholds, record.n_steps), times)
        else:
            thresholds, sample = rule.thresholds, sample.scored_by(rule.scorer)
            times = sample.halt_times(thresholds)

        sums = np.zeros((len(self._claims), 3, record.n_steps))
        for (losses, weights), own in zip(self._claims, sums, strict=True):
            add_halts(times, self._lengths, losses, weights, own)

        share = share_read(record, sums[0, 0].cumsum())
        if share is not None:
            time_used, cost_used = float(share), math.nan
        else:
            time_used, cost_used = sample.time_and_cost(thresholds, times, self._weights)
        cost_used = math.nan if record.cost is None else cost_used
        return Measured(sums, time_used, cost_used)


def risks_and_errors(
    sums: Array, hypotheses: Hypotheses, level: float | None
) -> tuple[Array, Array]:
    """The accumulated risks of some rules, NaN where none is promised, and how far each may be off.

    `sums` is (rules, claims, 3, T), and both results are (rules, claims, T). With a `level`, the
    rows are only independent draws. It is then the chance that any risk overstates the true one by
    more than its error, and also the chance that any understates it so.
    """
    n_rules, n_claims, _, width = sums.shape
    is_promised = [promised_columns(np.zeros(width), one.control, width) for one in hypotheses]
    halts, lost, squares = np.moveaxis(sums.cumsum(axis=-1), 2, 0)
    n = np.where(np.array(is_promised) & (halts > 0), halts, np.nan)
    risks = lost / n
    if level is None:
        return risks, np.zeros(risks.shape)
    # The overall risk ranks first. No share depends on the width, which the longest row may set.
    rank = np.roll(np.arange(1.0, width + 1), -1)
    levels = level / (n_rules * n_claims * rank * (rank + 1))
    spans = np.array([[1 - one.risk.lowest] for one in hypotheses])
    return risks, bernstein_error(n, squares / n - risks**2, spans, levels)


def bernstein_error(n: Array, variance: Array, span: Array | float, level: Array | float) -> Array:
    """A mean of n independent values exceeds its expectation by more with a chance of `level`.

    The values lie in a range of width `span`, and `variance` is their mean squared deviation. This
    is the empirical Bernstein bound of Maurer and Pontil (2009).
    """
    rate = np.log(2 / level) / np.maximum(n - 1, 1)
    return np.minimum(np.sqrt(2 * np.maximum(variance, 0) * rate) + 7 / 3 * span * rate, span)


def _widened(sums: Array, width: int) -> Array:
    """With empty columns before the last, which is for the rows that are read to their ends."""
    empty = np.zeros((*sums.shape[:-1], width - sums.shape[-1]))
    return np.concatenate([sums[..., :-1], empty, sums[..., -1:]], axis=-1)


@kernel
def shorten_by_step(confidence: Array, thresholds: Array, times: Array) -> None:
    """Lower `times`, which holds the lengths, to the halt times. `confidence` is (T - 1, n)."""
    for step in range(len(confidence)):
        scores, threshold = confidence[step], thresholds[step]
        for row in range(len(times) if threshold < np.inf else 0):
            times[row] = min(times[row], step + 1 if scores[row] >= threshold else times[row])


@kernel
def add_halts(times: Array, lengths: Array, losses: Array, weights: Array, sums: Array) -> None:
    """Add each row's weight, weighted loss and square to the first column that covers it.

    `losses` is (n, T), `sums` is (3, T), and the others are (n,).
    """
    for row in range(len(times)):
        step = times[row] - 1
        column = np.uint64(step if times[row] < lengths[row] else sums.shape[1] - 1)
        loss = np.float64(losses[row, np.uint64(step)])
        sums[0, column] += weights[row]
        sums[1, column] += weights[row] * loss
        sums[2, column] += weights[row] * loss * loss
