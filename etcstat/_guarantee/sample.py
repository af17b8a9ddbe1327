"""Some rows of a record: where a rule stops them, and blocks of them for the kernels."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from etcstat._base.arrays import CHUNK_CELLS, Array, read_only, unreachable_as_nan
from etcstat._base.checks import RiskName
from etcstat._base.jit import kernel
from etcstat._data.record import (
    COSTS,
    FIELDS,
    Record,
    cost_at,
    lengths_of,
    replaced,
    select_rows,
    whole_cost,
)
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypothesis
from etcstat._learned.replay import scores_of
from etcstat._learned.scorer import Scorer, probed_steps
from etcstat.pvalues._sums import UNITS

Result = TypeVar("Result")

CELLS_WORTH_A_THREAD = 500_000

# The large fields that no loss depends on.
_NO_LOSSES = ["confidence", *COSTS]
_NO_LOSSES += [name for name, field in FIELDS.items() if field.type in ("name", "id")]


class Block(NamedTuple):
    """A few rows, whose losses are small enough to stay in the processor's cache."""

    confidence: Array  # (any number, T), contiguous
    rows: Array  # (rows,): their places in `confidence`
    losses: Array  # (rows, T), exactly summable
    lengths: Array  # (rows,)


class Costs(NamedTuple):
    """What a mean row costs, in the user's own unit."""

    spent: float
    whole: float  # Of reading everything, and answering once.
    last_step: float | None  # Its own cost, without the steps before it. None if probes are priced.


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
        scored = replaced(self.record, confidence=scores_of(scorer, self.record))
        return replace(self, record=scored, scorer=scorer)

    def blocks(self, risk: RiskName) -> Iterator[Block]:
        confidence, size = self.record.confidence, max(1, CHUNK_CELLS // self.record.n_steps)
        for start in range(0, len(self), size):
            rows = self.rows[start : start + size]
            losses = losses_of(select_rows(self.record, rows, without=_NO_LOSSES), risk)
            scores, places = confidence, rows
            if not confidence.flags.c_contiguous:
                scores, places = read_only(confidence[rows].copy("C")), np.arange(len(rows))
            losses = np.ascontiguousarray(exactly_summable(losses))
            yield Block(scores, places, losses, lengths_of(self.record, rows))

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

    def time_and_cost(
        self, thresholds: Array, times: Array, weights: Array | None = None
    ) -> tuple[float, float]:
        """The mean share of its steps that a row reads, and the share of the whole cost spent."""
        time_used = _mean(times / lengths_of(self.record, self.rows), weights)
        spent, whole, _ = self.costs(thresholds, times, weights)
        return time_used, spent / whole if whole > 0 else 1.0

    def costs(self, thresholds: Array, times: Array, weights: Array | None = None) -> Costs:
        """Of a rule that stops the rows at these `times`."""
        record, rows, lengths = self.record, self.rows, lengths_of(self.record, self.rows)
        spent = _mean(self.bills(thresholds, times), weights)
        whole = _mean(whole_cost(record, rows), weights)
        if record.probe_cost is not None:
            return Costs(spent, whole, None)
        before = np.where(lengths > 1, cost_at(record, rows, lengths - 1), 0)
        return Costs(spent, whole, whole - _mean(before, weights))

    def bills(self, thresholds: Array, times: Array) -> Array:
        """What each row pays, for reading and for its probes."""
        record, rows = self.record, self.rows
        spent = cost_at(record, rows, times)
        if record.probe_cost is None:
            return spent
        spent += cost_at(record, rows, times, "probe_cost")  # Any halt needs its answer.
        prices = np.broadcast_to(record.probe_cost, record.confidence.shape)
        probed = spread_over(probed_steps(thresholds, self.scorer), record.n_steps)
        going_on = np.arange(len(rows))
        for column in np.flatnonzero(probed):
            going_on = going_on[times[going_on] > column + 1]
            spent[going_on] += prices[rows[going_on], column]
        return spent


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
    if thresholds.shape[-1] == width:
        return thresholds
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
