"""Some rows of traces, in the form that the kernels read."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from etcstat._base.arrays import Array, read_only, row_chunks, unreachable_as_nan
from etcstat._base.record import Record
from etcstat._guarantee import kernels

Result = TypeVar("Result")

CELLS_WORTH_A_THREAD = 500_000
LOSS_RESOLUTION = 2.0**-24


@dataclass(frozen=True)
class Sample:
    """The arrays are whole, and `rows` says which rows count, so nothing large is copied."""

    confidence: Array
    losses: Array
    lengths: Array
    cost: Array | None
    rows: Array
    workers: int = 1

    @classmethod
    def of(cls, traces: Record, losses: Array, workers: int = 1) -> "Sample":
        n = len(traces)
        lengths = np.full(n, traces.n_steps) if traces.lengths is None else traces.lengths
        cost = None if traces.cost is None else np.broadcast_to(traces.cost, losses.shape)
        # Numba compiles anew for each mix of writable and read-only arguments.
        confidence, losses, lengths = map(read_only, (traces.confidence, losses, lengths))
        return cls(confidence, losses, lengths, cost, np.arange(n), workers)

    def __len__(self) -> int:
        return len(self.rows)

    def in_parts(self, work: Callable[[slice], Result]) -> list[Result]:
        """Call `work` on slices that cover `rows`, each in a thread if that is worth it."""
        cells = len(self) * self.confidence.shape[1]
        n_parts = min(self.workers, cells // CELLS_WORTH_A_THREAD)
        if n_parts <= 1:
            return [work(slice(None))]
        size = -(-len(self) // n_parts)
        with ThreadPoolExecutor(n_parts) as pool:  # Not kept: a forked child would inherit it dead.
            return list(pool.map(work, [slice(i, i + size) for i in range(0, len(self), size)]))

    def halt_times(self, thresholds: Array) -> Array:
        bars = unreachable_as_nan(thresholds)
        parts = self.in_parts(
            lambda part: kernels.halt_times(self.confidence, self.lengths, self.rows[part], bars)
        )
        return np.concatenate(parts)

    def time_and_cost(self, times: Array, weights: Array | None = None) -> tuple[float, float]:
        """The mean share of its steps that a row reads, and the share of the total cost spent."""
        ends = self.lengths[self.rows]
        time_used = float(np.average(times / ends, weights=weights))
        if self.cost is not None:
            times, ends = self.cost[self.rows, times - 1], self.cost[self.rows, ends - 1]
        spent, whole = (np.average(part.astype(float), weights=weights) for part in (times, ends))
        return time_used, float(spent / whole) if whole > 0 else 1.0


def exactly_summable(losses: Array) -> Array:
    """Round fractional losses up to a multiple of 2**-24.

    Sums of them are then exact in any order, so no shortcut or number of workers changes a count,
    and rounding never favours a candidate.
    """
    if losses.dtype.kind != "f":
        return losses
    rounded = np.empty(losses.shape, np.float32)
    for rows in row_chunks(losses):
        rounded[rows] = np.ceil(losses[rows] / LOSS_RESOLUTION) * LOSS_RESOLUTION
    return rounded
