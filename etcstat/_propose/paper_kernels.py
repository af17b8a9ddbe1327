"""The kernels of the paper's screening stage.

Screening reads (step, row) arrays. A cell's *bin* is the number of grid values that its confidence
reaches, or 0 where the row cannot be cut short. A *cut* is an index into the grid. It stops the
rows whose bin is larger, so `never`, the size of the grid, stops none.
"""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel

BUCKETS_PER_VALUE = 32
HUGE = 1e290  # Keeps the buckets' scale finite and positive.


@kernel
def fill_by_step(
    confidence: Array,
    losses: Array,
    lengths: Array,
    grid: Array,
    first_step: int,
    first_row: int,
    bins: Array,
    losses_by_step: Array,
) -> None:
    """Copy an (n, T) block into two (steps, rows) arrays of zeros, from that step and row on.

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

    for row in range(len(lengths)):
        column = np.uint64(first_row + row)
        stop = min(lengths[row] - 1, first_step + len(bins))
        scores, lost = confidence[row, first_step:stop], losses[row, first_step:stop]
        for step in range(len(scores)):
            score = float(scores[step])
            count = np.uint64(reached_below[bucket_of(score)])
            while count < len(grid) and grid[count] <= score:
                count += np.uint64(1)
            bins[step, column], losses_by_step[step, column] = count, lost[step]


@kernel
def screen(
    bins: Array, losses: Array, alpha: float, never: int, totals: Array, cuts: Array
) -> Array:
    """Fill `cuts` with the lowest that keeps the accumulated risk within alpha, step by step.

    `bins` and `losses` are (steps, rows), and `cuts` is (steps,).
    `totals` holds the halts and losses so far, and is kept up to date. Returns the rows left.
    """
    n_running = bins.shape[1]
    running = np.empty(n_running, np.uint32)  # Unsigned indices need no check for wrapping around.
    for row in range(n_running):
        running[row] = row
    for step in range(len(bins)):
        histogram = np.zeros((never + 1, 2))
        for i in range(n_running):
            bin_, loss = bins[step, running[i]], float(losses[step, running[i]])
            histogram[bin_, 0] += 1.0
            histogram[bin_, 1] += loss

        chosen, halts, lost = never, totals[0], totals[1]
        for cut in range(never - 1, -1, -1):
            halts, lost = halts + histogram[cut + 1, 0], lost + histogram[cut + 1, 1]
            if halts > 0 and lost / halts <= alpha:
                chosen, totals[0], totals[1] = cut, halts, lost
        cuts[step] = chosen

        kept = 0
        for i in range(n_running):
            running[np.uint64(kept)] = row = running[i]
            kept += 1 if bins[step, row] <= chosen else 0
        n_running = kept
    return running[:n_running]
