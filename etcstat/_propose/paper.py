"""The proposer of Ringel et al.: one vector of thresholds, and its suffixes from the shortest.

A cell's *bin* is the number of grid values that its confidence reaches, or 0 where the row cannot
be cut short. A *cut* is an index into the grid. It stops the rows whose bin is larger, so `never`,
the size of the grid, stops none.
"""

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.jit import kernel
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.sample import Block
from etcstat._guarantee.screening import Method, Screening, Suffixes
from etcstat._guarantee.split import PaperSplitter

GRID = read_only(np.arange(101) / 100)  # arange(0, 1, 0.01) drifts off these values.

BUCKETS_PER_VALUE = 32
HUGE = 1e290  # Keeps the buckets' scale finite and positive.


def half(n: int, hypotheses: Hypotheses, delta: float) -> int:
    return n // 2


def binned(grid: Array, block: Block) -> Block:
    """The rows with a bin in place of each confidence. On the usual grid, that is one byte."""
    bins = np.zeros(block.confidence.shape, np.min_scalar_type(len(grid)))
    fill_bins(block.confidence, block.lengths, grid, bins)
    return block._replace(confidence=bins)


def propose(screening: Screening) -> list[Suffixes]:
    if (rows := screening.condensed) is None or screening.grid is None:
        return []
    thresholds = screened_thresholds(rows, screening.hypotheses[0].alpha, screening.grid)

    # With equal lengths this is step T - 1. With unequal ones, a shorter suffix could cut short
    # only the few longest sequences, and would end the walk for want of halts.
    middle = len(rows.lengths) // 2
    first = int(np.partition(rows.lengths, middle)[middle]) - 2
    # As in the authors' code, a step without a threshold ends the walk.
    blocked = np.flatnonzero(thresholds[: first + 1] == np.inf)
    return [Suffixes(thresholds, first, int(blocked.max(initial=-1)) + 1)]


PAPER = Method(
    name="paper",
    propose=propose,
    n_screening=half,
    condense=binned,
    splitter=PaperSplitter(),
    grid=GRID,
    pvalues=("binomial", "trinomial", "hoeffding-bentkus"),
)


def screened_thresholds(rows: Block, alpha: float, grid: Array) -> Array:
    """Step by step, the lowest threshold that keeps the accumulated risk within alpha."""
    bins, losses = (np.ascontiguousarray(cells.T[:-1]) for cells in (rows.confidence, rows.losses))
    cuts = np.full(len(bins) + 1, len(grid))
    screen(bins, losses, alpha, len(grid), cuts)
    return np.append(grid, np.inf)[cuts]


@kernel
def fill_bins(confidence: Array, lengths: Array, grid: Array, bins: Array) -> None:
    """Fill `bins`, which is all zeros and (n, T) like `confidence`.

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
        scores, bins_of_row = confidence[row, : lengths[row] - 1], bins[row]
        for step in range(len(scores)):
            score = float(scores[step])
            count = np.uint64(reached_below[bucket_of(score)])
            while count < len(grid) and grid[count] <= score:
                count += np.uint64(1)
            bins_of_row[step] = count


@kernel
def screen(bins: Array, losses: Array, alpha: float, never: int, cuts: Array) -> None:
    """Fill `cuts` with the lowest that keeps the accumulated risk within alpha, step by step.

    `bins` and `losses` are (steps, rows), and `cuts` has an entry for each step.
    """
    n_running, all_halts, all_lost = bins.shape[1], 0.0, 0.0
    running = np.empty(n_running, np.uint32)  # Unsigned indices need no check for wrapping around.
    for row in range(n_running):
        running[row] = row
    for step in range(len(bins)):
        histogram = np.zeros((never + 1, 2))
        for i in range(n_running):
            bin_, loss = bins[step, running[i]], float(losses[step, running[i]])
            histogram[bin_, 0] += 1.0
            histogram[bin_, 1] += loss

        chosen, halts, lost = never, all_halts, all_lost
        for cut in range(never - 1, -1, -1):
            halts, lost = halts + histogram[cut + 1, 0], lost + histogram[cut + 1, 1]
            if halts > 0 and lost / halts <= alpha:
                chosen, all_halts, all_lost = cut, halts, lost
        cuts[step] = chosen

        kept = 0
        for i in range(n_running):
            running[np.uint64(kept)] = row = running[i]
            kept += 1 if bins[step, row] <= chosen else 0
        n_running = kept
