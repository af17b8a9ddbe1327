"""The kernel of the paper's screening stage."""

import numpy as np

from etcstat._arrays import Array
from etcstat._kernels.jit import kernel


@kernel
def count_reached(grid: Array, score: float) -> int:
    """How many values of the sorted grid the score reaches, by a search without branches."""
    low, size = 0, len(grid)
    while size > 1:
        half = size >> 1
        low += half if grid[low + half] <= score else 0
        size -= half
    return low + (1 if grid[low] <= score else 0)


@kernel
def screen(
    confidence: Array, losses: Array, lengths: Array, rows: Array, grid: Array, alpha: float
) -> Array:
    """At each step in turn, the lowest grid value that keeps the accumulated risk within alpha."""
    thresholds = np.full(confidence.shape[1], np.inf)
    running, n_running = rows.copy(), len(rows)
    bins = np.empty(len(rows), np.int32)
    halted, lost = 0.0, 0.0
    for step in range(len(thresholds) - 1):
        histogram = np.zeros((len(grid) + 1, 2))
        for i in range(n_running):
            row = running[i]
            bins[i] = 0
            if step < lengths[row] - 1:
                bins[i] = count_reached(grid, float(confidence[row, step]))
                histogram[bins[i], 0] += 1.0
                histogram[bins[i], 1] += float(losses[row, step])

        chosen, halts, loss_sum = len(grid), halted, lost
        for index in range(len(grid) - 1, -1, -1):
            halts += histogram[index + 1, 0]
            loss_sum += histogram[index + 1, 1]
            if halts > 0 and loss_sum / halts <= alpha:
                chosen, halted, lost = index, halts, loss_sum
                thresholds[step] = grid[index]

        kept = 0
        for i in range(n_running):
            running[kept] = running[i]
            kept += 1 if bins[i] <= chosen else 0
        n_running = kept
    return thresholds
