"""The kernels of the default proposer.

They read (step, row) arrays over all steps but the last. A cell's *bin* is the number of grid
values that its confidence reaches, or 0 where the row cannot be cut short. A *cut* is an index into
the grid. It stops the rows whose bin is larger, so `never`, the size of the grid, stops none.
"""

from typing import NamedTuple

import numpy as np

from etcstat._arrays import Array
from etcstat._kernels.jit import kernel
from etcstat._kernels.screening import count_reached

# A suffix is scored only if it is this much cheaper than the last, which bounds the work for long
# sequences.
LEAST_SCORED_GAIN = 0.002


class Forecast(NamedTuple):
    """What `safety` must know of the test to come."""

    alpha: float
    sigmas: float  # How many standard errors below alpha the test wants the risk.
    ratio: float  # Test rows for each screening row.
    spread: float  # The variance that gains add, for each row.


@kernel
def safety(halts: float, losses: float, forecast: Forecast) -> float:
    """A z-score for passing on the test rows, given these counts on the screening rows.

    Square roots steady the variance of a count, which keeps this fair when losses are few.
    """
    alpha, sigmas, ratio, spread = forecast
    allowed = np.sqrt(ratio * (alpha + spread) * halts)
    expected = np.sqrt(ratio * max(losses + spread * halts, 0.0) + 1)
    return (2 * (allowed - expected) / np.sqrt(1 - alpha) - sigmas) / np.sqrt(1 + ratio)


@kernel
def bin_scores(confidence: Array, lengths: Array, rows: Array, grid: Array, bins: Array) -> None:
    """Fill `bins`, which starts as zeros."""
    for i, row in enumerate(rows):
        for step in range(lengths[row] - 1):
            bins[step, i] = count_reached(grid, float(confidence[row, step]))


@kernel
def add_by_bin(bins: Array, losses: Array, counts: Array, sums: Array) -> None:
    """Add each cell that can stop to two (step, bin) tables."""
    for step in range(len(bins)):
        for row in range(bins.shape[1]):
            if bins[step, row] > 0:
                counts[step, bins[step, row]] += 1.0
                sums[step, bins[step, row]] += losses[step, row]


@kernel
def blur(table: Array, decay: float) -> None:
    """Replace each entry by a sum over its column, with weights decay ** distance."""
    for column in range(table.shape[1]):
        for i in range(1, len(table)):
            table[i, column] += decay * table[i - 1, column]
        for i in range(len(table) - 2, -1, -1):
            table[i, column] = (1 - decay**2) * table[i, column] + decay * table[i + 1, column]


@kernel
def cheapest_cuts(
    bins: Array, losses: Array, savings: Array, price: float, never: int, cuts: Array
) -> float:
    """Fill `cuts` to gain the most when a loss has this price, and return the total loss.

    Backward induction: each step weighs stopping a row against what the later cuts do with it.
    """
    n_steps, n_rows = bins.shape
    later_gain, later_loss = np.zeros(n_rows), np.zeros(n_rows)
    for step in range(n_steps - 1, -1, -1):
        by_bin = np.zeros(never + 1)
        for row in range(n_rows):
            gain = savings[step, row] - price * losses[step, row]
            by_bin[bins[step, row]] += gain - later_gain[row]

        chosen, best, total = never, 0.0, 0.0
        for cut in range(never - 1, -1, -1):
            total += by_bin[cut + 1]
            if total >= best:
                chosen, best = cut, total
        cuts[step] = chosen

        for row in range(n_rows):
            stops, gain = bins[step, row] > chosen, savings[step, row] - price * losses[step, row]
            later_gain[row] = gain if stops else later_gain[row]
            later_loss[row] = losses[step, row] if stops else later_loss[row]
    return later_loss.sum()


@kernel
def raise_until_safe(
    bins: Array, losses: Array, least_safety: float, forecast: Forecast, never: int, cuts: Array
) -> None:
    """At each step in turn, raise the cut until the rows stopped so far are safe enough."""
    n_running = bins.shape[1]
    running = np.arange(n_running)
    halts, lost = 0.0, 0.0
    for step in range(len(bins)):
        halts_by_bin, losses_by_bin = np.zeros(never + 1), np.zeros(never + 1)
        for i in range(n_running):
            row = np.uint64(running[i])  # An unsigned index needs no check for wrapping around.
            halts_by_bin[bins[step, row]] += 1.0
            losses_by_bin[bins[step, row]] += losses[step, row]

        cut = int(cuts[step])
        for index in range(cut + 1, never + 1):
            halts, lost = halts + halts_by_bin[index], lost + losses_by_bin[index]
        while cut < never and safety(halts, lost, forecast) < least_safety:
            cut += 1
            halts, lost = halts - halts_by_bin[cut], lost - losses_by_bin[cut]
        cuts[step] = cut

        kept = 0
        for i in range(n_running):
            running[np.uint64(kept)] = running[i]
            kept += 1 if bins[step, np.uint64(running[i])] <= cut else 0
        n_running = kept


@kernel
def score_suffixes(
    bins: Array, losses: Array, savings: Array, cuts: Array, forecast: Forecast, scores: Array
) -> None:
    """Fill row s of `scores` with the least safety and the share spent, using cuts from s on."""
    n_steps, n_rows = bins.shape
    halts, stopped = np.full(n_rows, n_steps), np.arange(n_rows)
    row_losses, row_savings = np.zeros(n_rows), np.zeros(n_rows)
    halts_by_step, losses_by_step = np.zeros(n_steps + 1), np.zeros(n_steps + 1)
    spent, last_scored = float(n_rows), float(n_rows)
    for start in range(n_steps - 1, -1, -1):
        count, cut = 0, cuts[start]
        for row in range(n_rows):
            stopped[np.uint64(count)] = row
            count += 1 if bins[start, row] > cut else 0

        lost = 0.0
        for i in range(count):
            moved = np.uint64(stopped[i])
            halts_by_step[halts[moved]] -= 1.0
            losses_by_step[halts[moved]] -= row_losses[moved]
            spent -= savings[start, moved] - row_savings[moved]
            halts[moved] = start
            row_losses[moved], row_savings[moved] = losses[start, moved], savings[start, moved]
            lost += losses[start, moved]
        halts_by_step[start], losses_by_step[start] = count, lost

        if spent < last_scored * (1 - LEAST_SCORED_GAIN):
            least, halted, lost = np.inf, 0.0, 0.0
            for step in range(start, n_steps):
                if halts_by_step[step] > 0:
                    halted, lost = halted + halts_by_step[step], lost + losses_by_step[step]
                    least = min(least, safety(halted, lost, forecast))
            scores[start, 0], scores[start, 1], last_scored = least, spent / n_rows, spent
