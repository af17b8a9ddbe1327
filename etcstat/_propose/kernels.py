"""The kernels of the default proposer. `screening` explains their bins and cuts."""

from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel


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
def bin_by_rank(scores: Array, order: Array, bins: Array, lower: Array, upper: Array) -> None:
    """Cut each step's scores into parts of about equal size; `order` sorts them, with NaN last.

    Fills the `bins` of the scores that are not NaN, and for each cut the scores on either side of
    it, where there are any. A cut within a block of ties moves to the nearer end of the block.
    """
    n_cuts = lower.shape[1]
    for step in range(len(scores)):
        values, rows = scores[step], order[step]
        n_scores = len(rows)
        while n_scores > 0 and np.isnan(values[rows[n_scores - 1]]):
            n_scores -= 1
        cut, first, previous = 0, 0, np.nan
        for past in range(1, n_scores + 1):
            value = values[rows[past - 1]]
            if past < n_scores and values[rows[past]] == value:
                continue
            while cut < n_cuts and 2 * cut * n_scores <= (first + past) * n_cuts:
                lower[step, cut], upper[step, cut] = previous, value
                cut += 1
            for rank in range(first, past):
                bins[step, rows[rank]] = cut
            first, previous = past, value


@kernel
def add_by_bin(bins: Array, losses: Array, counts: Array, sums: Array) -> None:
    """Add each cell that can stop to two (step, bin) tables."""
    for step in range(len(bins)):
        for row in range(bins.shape[1]):
            if bins[step, row] > 0:
                counts[step, bins[step, row]] += 1.0
                sums[step, bins[step, row]] += losses[step, row]


@kernel
def blur(table: Array, decays: Array) -> None:
    """Replace each row by a sum of all rows, weighted by the product of the decays between them."""
    for i in range(len(table) - 1):
        for column in range(table.shape[1]):
            table[i + 1, column] += decays[i] * table[i, column]
    for i in range(len(table) - 2, -1, -1):
        for column in range(table.shape[1]):
            table[i, column] += decays[i] * (table[i + 1, column] - decays[i] * table[i, column])


@kernel
def cheapest_cuts(
    bins: Array, losses: Array, savings: Array, price: float, never: int, cuts: Array
) -> float:
    """Fill `cuts` to gain the most when a loss has this price, and return the total loss.

    Backward induction: each step weighs stopping a row against what the later cuts do with it.
    """
    n_steps, n_rows = bins.shape
    gain, later_gain, later_loss = np.zeros((3, n_rows), np.float32)
    by_bin = np.zeros(never + 1)
    for step in range(n_steps - 1, -1, -1):
        bin_of, loss, saving = bins[step], losses[step], savings[step]
        for row in range(n_rows):
            gain[row] = saving[row] - np.float32(price) * loss[row] - later_gain[row]
        by_bin[:] = 0.0
        for row in range(n_rows):
            by_bin[bin_of[row]] += gain[row]

        chosen, best, total = never, 0.0, 0.0
        for cut in range(never - 1, -1, -1):
            total += by_bin[cut + 1]
            if total >= best:
                chosen, best = cut, total
        cuts[step] = chosen

        for row in range(n_rows):  # Products, not branches, so that it vectorises.
            stops = np.float32(bin_of[row] > cuts[step])
            later_gain[row] += stops * gain[row]
            later_loss[row] += stops * (loss[row] - later_loss[row])
    lost = 0.0
    for row in range(n_rows):
        lost += float(later_loss[row])
    return lost


@kernel
def raise_until_safe(
    bins: Array, losses: Array, least_safety: float, forecast: Forecast, never: int, cuts: Array
) -> None:
    """At each step in turn, raise the cut until the rows stopped so far are safe enough."""
    n_running = bins.shape[1]
    running, above = np.zeros((2, n_running), np.uint32)
    for row in range(n_running):
        running[row] = row
    halts, lost, by_bin = 0.0, 0.0, np.zeros((never + 1, 2))
    for step in range(len(bins)):
        bin_of, loss, cut = bins[step], losses[step], int(cuts[step])
        n_above, n_kept = 0, 0
        for i in range(n_running):  # Written to both lists and kept in one, to avoid a branch.
            row = running[i]
            above[np.uint64(n_above)] = running[np.uint64(n_kept)] = row
            n_above += 1 if bin_of[row] > cut else 0
            n_kept = i + 1 - n_above

        by_bin[:] = 0.0
        for row in above[:n_above]:
            by_bin[bin_of[row], 0] += 1.0
            by_bin[bin_of[row], 1] += loss[row]
            halts, lost = halts + 1, lost + float(loss[row])
        while cut < never and safety(halts, lost, forecast) < least_safety:
            cut += 1
            halts, lost = halts - by_bin[cut, 0], lost - by_bin[cut, 1]

        if cut > cuts[step]:
            for row in above[:n_above]:
                running[np.uint64(n_kept)] = row
                n_kept += 1 if bin_of[row] <= cut else 0
        cuts[step], n_running = cut, n_kept


@kernel
def score_suffixes(
    bins: Array, losses: Array, savings: Array, cuts: Array, starts: Array, forecast: Forecast
) -> Array:
    """For the cuts from each of the falling `starts` on, the least safety and the share spent."""
    n_steps, n_rows = bins.shape
    scores, applied = np.zeros((len(starts), 2)), n_steps
    halts = np.zeros(n_rows, np.uint32)  # Counted back from the end, so 0 is "not cut short".
    for index, start in enumerate(starts):
        for step in range(applied - 1, start - 1, -1):
            bin_of, cut, back = bins[step], cuts[step], np.uint32(n_steps - step)
            for row in range(n_rows):
                halts[row] = max(halts[row], back if bin_of[row] > cut else np.uint32(0))
        applied = start

        tally, saved = np.zeros((n_steps, 2)), 0.0
        for row in range(n_rows):
            if halts[row] > 0:
                halt = np.uint64(n_steps - halts[row])
                tally[halt, 0] += 1.0
                tally[halt, 1] += losses[halt, row]
                saved += float(savings[halt, row])
        least, halted, lost = np.inf, 0.0, 0.0
        for step in range(start, n_steps):
            halted, lost = halted + tally[step, 0], lost + tally[step, 1]
            least = min(least, safety(halted, lost, forecast))
        scores[index, 0], scores[index, 1] = least, 1 - saved / n_rows
    return scores
