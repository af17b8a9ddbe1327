"""Screening rows made small, for a proposer that reads every one of them but only on a grid."""

from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat._data.record import lengths_of
from etcstat._guarantee.risks import Risk
from etcstat._guarantee.sample import Sample

BUCKETS_PER_VALUE = 32
HUGE = 1e290  # Keeps the buckets' scale finite and positive.


class GridBins(NamedTuple):
    """A cell's bin is the number of grid values that it reaches, or 0 where it cannot stop."""

    bins: Array  # (T - 1, rows). On the usual grid, each is one byte.
    losses: Array  # The same.
    lengths: Array  # (rows,)


def binned(sample: Sample, risk: Risk, grid: Array) -> GridBins:
    """Block by block, so that a full copy of the rows never exists."""
    shape = sample.record.n_steps - 1, len(sample)
    bins = np.zeros(shape, np.min_scalar_type(len(grid)))
    losses = np.zeros(shape, np.int8 if risk.integer_valued else np.float32)

    def fill(part: slice) -> None:
        start = part.start
        for block in sample.part(part).blocks(risk.name):
            fill_bins(*block, grid, start, bins, losses)
            start += len(block.rows)

    sample.in_parts(fill)
    return GridBins(bins, losses, lengths_of(sample.record, sample.rows))


@kernel
def fill_bins(
    confidence: Array,
    rows: Array,
    losses: Array,
    lengths: Array,
    grid: Array,
    start: int,
    bins: Array,
    losses_by_step: Array,
) -> None:
    """Write a block to the columns from `start` on of the last two, which are as in `GridBins`.

    Bisection mispredicts at every cell, so the search starts from a table over evenly spaced
    buckets, and is mostly over at once.
    """
    last = float(BUCKETS_PER_VALUE * len(grid))
    lowest = max(float(grid[min(1, len(grid) - 1)]), -HUGE)  # The first value may be -inf.
    scale = last / min(max(float(grid[-1]) - lowest, 1 / HUGE), HUGE)

    def bucket_of(value: float) -> np.uint32:
        return np.uint32(min(max((value - lowest) * scale, 0.0), last))

    reached_below = np.zeros(int(last) + 2, np.uint32)
    for value in grid:
        reached_below[bucket_of(float(value)) + 1] += 1
    for bucket in range(1, len(reached_below)):
        reached_below[bucket] += reached_below[bucket - 1]

    buckets = np.zeros(len(bins), np.uint32)
    for i, row in enumerate(rows):
        scores, column = confidence[row, : lengths[i] - 1], np.uint64(start + i)
        for step in range(len(scores)):  # A loop of its own, so that it vectorises.
            buckets[step] = bucket_of(float(scores[step]))
        for step in range(len(scores)):
            count = np.uint64(reached_below[buckets[step]])
            while count < len(grid) and grid[count] <= float(scores[step]):
                count += np.uint64(1)
            bins[step, column], losses_by_step[step, column] = count, losses[i, step]
