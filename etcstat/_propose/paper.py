"""The proposer of Ringel et al.: one vector of thresholds, and its suffixes from the shortest.

A *cut* is an index into the grid. It stops the rows whose bin is larger, so `never`, the size of
the grid, stops none.
"""

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._base.jit import kernel
from etcstat._guarantee.bins import GridBins
from etcstat._guarantee.risks import Hypotheses
from etcstat._guarantee.screening import Method, Screening, Suffixes

GRID = read_only(np.arange(101) / 100)  # arange(0, 1, 0.01) drifts off these values.


def half(n: int, hypotheses: Hypotheses, delta: float) -> int:
    return n // 2


def propose(screening: Screening) -> list[Suffixes]:
    if (rows := screening.bins) is None or screening.grid is None:
        return []
    thresholds = screened_thresholds(rows, screening.hypotheses[0].alpha, screening.grid)

    # With equal lengths this is step T - 1. With unequal ones, a shorter suffix could cut short
    # only the few longest sequences, and would end the test for want of halts.
    first = len(rows.bins) - 1
    if screening.open_ended:
        middle = len(rows.lengths) // 2
        first = int(np.partition(rows.lengths, middle)[middle]) - 2
    # As in the authors' code, a step without a threshold ends the test.
    (blocked,) = (thresholds[: first + 1] == np.inf).nonzero()
    return [Suffixes(thresholds, first, int(blocked[-1]) + 1 if len(blocked) else 0)]


PAPER = Method(
    name="paper",
    propose=propose,
    n_screening=half,
    reads_bins=True,
    grid=GRID,
    pvalues=("binomial", "trinomial", "hoeffding-bentkus", "adaptive"),
)


def screened_thresholds(rows: GridBins, alpha: float, grid: Array) -> Array:
    """Step by step, the lowest threshold that keeps the accumulated risk within alpha."""
    cuts = np.full(len(rows.bins) + 1, len(grid))
    screen(rows.bins, rows.losses, alpha, len(grid), cuts)
    return np.concatenate([grid, [np.inf]])[cuts]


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
        bin_of, loss_of = bins[step], losses[step]
        histogram = np.zeros((never + 1, 2))
        for i in range(n_running):
            bin_, loss = bin_of[running[i]], float(loss_of[running[i]])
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
            kept += 1 if bin_of[row] <= chosen else 0
        n_running = kept
