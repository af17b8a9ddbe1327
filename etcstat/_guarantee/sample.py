"""Some rows of a record: where a rule stops them, and blocks of them for the kernels."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from etcstat._base.arrays import CHUNK_CELLS, Array, unreachable_as_nan
from etcstat._base.checks import RiskName
from etcstat._base.jit import kernel
from etcstat._data.record import Record, lengths_of, replaced, select_rows
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypothesis
from etcstat._learned.scorer import Scorer

Result = TypeVar("Result")

CELLS_WORTH_A_THREAD = 500_000

UNITS = 2.0**24  # Every sum of losses is a whole number of 1 / UNITS, and so exact.


class Block(NamedTuple):
    """Copies of a few rows, small enough to stay in the processor's cache."""

    confidence: Array  # (rows, T)
    losses: Array  # (rows, T), exactly summable
    lengths: Array  # (rows,)


class Costs(NamedTuple):
    """What a mean row costs, in the user's own unit."""

    spent: float
    whole: float
    last_step: float  # Its own cost, without the steps before it.


@dataclass(frozen=True)
class Sample:
    """The record is whole, and `rows` says which rows count, so nothing large is copied."""

    record: Record
    rows: Array
    workers: int = 1
    scorer: Scorer | None = None  # If its scores have taken the place of the confidence.

    @classmethod
    def of(cls, record: Record, workers: int = 1) -> "Sample":
        return cls(record, np.arange(len(record)), workers)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: Array | slice) -> "Sample":
        return Sample(self.record, self.rows[chosen], self.workers, self.scorer)

    def covered_by(self, hypothesis: Hypothesis) -> "Sample":
        members = hypothesis.members(self.record)
        return self if members is None else self.part(members[self.rows])

    def scored_by(self, scorer: Scorer | None) -> "Sample":
        """The same rows, with the score that a rule's thresholds apply to as their confidence."""
        if scorer is None:
            return self
        scored = replaced(self.record, confidence=scorer.scores(self.record))
        return replace(self, record=scored, scorer=scorer)

    def blocks(self, risk: RiskName) -> Iterator[Block]:
        size = max(1, CHUNK_CELLS // self.record.n_steps)
        lean = replaced(self.record, groups=None, cohorts=None, cost=None)
        for start in range(0, len(self), size):
            rows = select_rows(lean, self.rows[start : start + size])
            losses = np.ascontiguousarray(exactly_summable(losses_of(rows, risk)))
            yield Block(np.ascontiguousarray(rows.confidence), losses, lengths_of(rows))

    def in_parts(self, work: Callable[[slice], Result]) -> list[Result]:
        """Call `work` on slices that cover `rows`, each in a thread if that is worth it."""
        n_parts = min(self.workers, len(self) * self.record.n_steps // CELLS_WORTH_A_THREAD)
        if n_parts <= 1:
            return [work(slice(0, len(self)))]
        size = -(-len(self) // n_parts)
        parts = [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]
        with ThreadPoolExecutor(n_parts) as pool:  # Not kept: a forked child would inherit it dead.
            return list(pool.map(work, parts))

    def halt_times(self, thresholds: Array) -> Array:
        """The step, from 1, at which each row stops."""
        record, times = self.record, lengths_of(self.record, self.rows)
        reachable = unreachable_as_nan(spread_over(thresholds, record.n_steps))
        self.in_parts(
            lambda part: shorten(record.confidence, self.rows[part], reachable, times[part])
        )
        return times

    def time_and_cost(self, times: Array, weights: Array | None = None) -> tuple[float, float]:
        """The mean share of its steps that a row reads, and the share of the total cost spent."""
        lengths = lengths_of(self.record, self.rows)
        time_used = _mean(times / lengths, weights)
        spent, whole = (self._mean_cost(steps, weights) for steps in (times, lengths))
        return time_used, spent / whole if whole > 0 else 1.0

    def costs(self, times: Array, weights: Array | None = None) -> Costs:
        lengths = lengths_of(self.record, self.rows)
        spent, whole, before = (
            self._mean_cost(at, weights) for at in (times, lengths, lengths - 1)
        )
        return Costs(spent, whole, whole - before)

    def _mean_cost(self, steps: Array, weights: Array | None) -> float:
        """Of reading so many steps of each row. Without costs, a step costs 1."""
        if self.record.cost is None:
            return _mean(steps, weights)
        cost = np.broadcast_to(self.record.cost, self.record.confidence.shape)
        return _mean(np.where(steps > 0, cost[self.rows, steps - 1], 0), weights)


def _mean(values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(values.sum(dtype=np.float64)) / len(values)
    return float(np.average(values.astype(np.float64), weights=weights))


def exactly_summable(losses: Array) -> Array:
    """Round fractional losses up to a multiple of 2**-24.

    Sums of them are then exact in any order, so no shortcut or number of workers changes a count,
    and rounding never favours a candidate.
    """
    if losses.dtype.kind != "f":
        return losses
    return (np.ceil(losses * UNITS) / UNITS).astype(np.float32)


def spread_over(thresholds: Array, width: int) -> Array:
    """A threshold for each of `width` steps. The last one serves for all later steps."""
    return thresholds[..., np.minimum(np.arange(width), thresholds.shape[-1] - 1)]


@kernel
def shorten(confidence: Array, rows: Array, thresholds: Array, times: Array) -> None:
    """Lower `times`, which holds the lengths of these `rows`, to their halt times from 1.

    `confidence` is (n, T). `thresholds`, (T,), has NaN for infinity, since nothing reaches NaN.
    """
    for i, row in enumerate(rows):
        length = time = times[i]
        for step in range(length - 1):  # No early exit, so it vectorises.
            time = min(time, step + 1 if confidence[row, step] >= thresholds[step] else length)
        times[i] = time
