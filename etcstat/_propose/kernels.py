"""The kernels of the default proposer. They read (steps, rows) arrays.

A cell's *bin* grows with its confidence, and is 0 where the row cannot be cut short. A *cut* stops
the rows whose bin is larger, so `never`, the largest bin, stops none. `losses` and `squares` hold
what a stop in each cell is expected to lose, and the square of that; `savings` what it saves,
and `prices` what the probe there costs. Every step whose cut is below `never` is probed.
"""

from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel


class PlannedTest(NamedTuple):
    """What `z_score` must know of the test to come."""

    alpha: float
    sigmas: float  # How many standard errors below alpha the test wants the risk.
    ratio: float  # Test rows for each screening row.


@kernel
def z_score(halts: float, losses: float, squares: float, planned: PlannedTest) -> float:
    """A z-score for passing on the test rows, given these sums on the screening rows.

    Square roots steady the variance of a count, which keeps this fair when losses are few.
    """
    alpha, sigmas, ratio = planned
    allowed = np.sqrt(ratio * max(alpha * halts - losses + squares, 0.0))
    expected = np.sqrt(ratio * max(squares, 0.0) + 1)
    return (2 * (allowed - expected) / np.sqrt(1 - alpha) - sigmas) / np.sqrt(1 + ratio)


@kernel
def bin_by_rank(
    order: Array, separable: Array, n_scores: Array, bins: Array, first_above: Array
) -> None:
    """Cut each step's scores into parts of about equal size.

    `order` sorts the rows, and its first `n_scores[step]` have a score. `separable`, (steps,
    rows - 1), says where a cut may go; one that would fall among ties moves to their nearer end.
    Fills those rows' `bins`, and `first_above`, (steps, never), with the first rank that each cut
    stops.
    """
    n_cuts = first_above.shape[1]
    for step in range(len(order)):
        cut, first, size = 0, 0, n_scores[step]
        for past in range(1, size + 1):
            if past < size and not separable[step, past - 1]:
                continue
            while cut < n_cuts and 2 * cut * size <= (first + past) * n_cuts:
                first_above[step, cut] = first
                cut += 1
            for rank in range(first, past):
                bins[step, order[step, rank]] = cut
            first = past
        for rest in range(cut, n_cuts):
            first_above[step, rest] = size


@kernel
def add_by_bin(bins: Array, amounts: Array, counts: Array, sums: Array) -> None:
    """Add each cell that can stop to two (steps, never + 1) tables."""
    for step in range(len(bins)):
        for row in range(bins.shape[1]):
            if bins[step, row] > 0:
                counts[step, bins[step, row]] += 1.0
                sums[step, bins[step, row]] += amounts[step, row]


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
    bins: Array,
    penalties: Array,
    savings: Array,
    prices: Array,
    reach: Array,
    factor: float,
    never: int,
    cuts: Array,
) -> None:
    """Fill `cuts`, (steps,), to gain the most: the savings, less `factor` times the penalties.

    Backward induction: each step weighs stopping a row against what the later cuts do with it.
    Of cuts that gain equally, the highest is taken. Unless `prices` is empty, a step must also earn
    its probes, among the rows that get there: `reach`, (rows,), has the last step that each does.
    """
    n_steps, n_rows = bins.shape
    gain, later_gain = np.zeros(n_rows, np.float32), np.zeros(n_rows, np.float32)
    for step in range(n_steps - 1, -1, -1):
        bin_of, penalty, saving = bins[step], penalties[step], savings[step]
        for row in range(n_rows):
            gain[row] = saving[row] - np.float32(factor) * penalty[row] - later_gain[row]
        by_bin = np.zeros(never + 1)
        for row in range(n_rows):
            by_bin[bin_of[row]] += gain[row]

        cuts[step], best, total = never, 0.0, 0.0
        for cut in range(never - 1, -1, -1):
            total += by_bin[cut + 1]
            if total > best:
                cuts[step], best = cut, total

        chosen = cuts[step]
        if len(prices) > 0:
            price, earned = prices[step], 0.0
            for row in range(n_rows):
                earned += (reach[row] >= step) * ((bin_of[row] > chosen) * gain[row] - price[row])
            if earned <= 0:
                cuts[step] = never
                continue
            for row in range(n_rows):
                later_gain[row] -= price[row]
        for row in range(n_rows):  # A product, not a branch, so that it vectorises.
            later_gain[row] += np.float32(bin_of[row] > chosen) * gain[row]


@kernel
def probes_paid(bins: Array, prices: Array, vectors: Array, suffixes: Array, never: int) -> Array:
    """What a mean row pays for probes under each suffix. They are given as to `score_suffixes`."""
    n_steps, n_rows = bins.shape
    paid, onwards, applied = np.zeros(len(suffixes)), np.zeros(n_rows, np.float32), n_steps
    for index in range(len(suffixes)):
        vector, start = suffixes[index, 0], suffixes[index, 1]
        if index > 0 and vector != suffixes[index - 1, 0]:
            applied = n_steps
            for row in range(n_rows):
                onwards[row] = 0
        for step in range(applied - 1, start - 1, -1):
            bin_of, price, cut = bins[step], prices[step], vectors[vector, step]
            for row in range(n_rows if cut < never else 0):
                onwards[row] = price[row] + np.float32(bin_of[row] <= cut) * onwards[row]
        applied = start
        for row in range(n_rows):
            paid[index] += onwards[row] / n_rows
    return paid


@kernel
def raise_until_safe(
    bins: Array,
    losses: Array,
    squares: Array,
    planned: PlannedTest,
    least_z_scores: Array,
    never: int,
    vectors: Array,
) -> None:
    """Step by step, raise each of `vectors`, (k, steps), until its halts have its least z-score."""
    n_rows = bins.shape[1]
    running, above = np.zeros(n_rows, np.uint32), np.zeros(n_rows, np.uint32)
    for index in range(len(vectors)):
        if least_z_scores[index] == -np.inf:
            continue
        for row in range(n_rows):
            running[row] = row
        n_running, halts, lost, squared = n_rows, 0.0, 0.0, 0.0
        for step in range(len(bins)):
            bin_of, cut = bins[step], int(vectors[index, step])
            n_above, n_kept = 0, 0
            for i in range(n_running):  # Written to both lists and kept in one, to avoid a branch.
                row = running[i]
                above[np.uint64(n_above)] = running[np.uint64(n_kept)] = row
                n_above += 1 if bin_of[row] > cut else 0
                n_kept = i + 1 - n_above
            for i in range(n_above):
                halts += 1.0
                lost += float(losses[step, above[i]])
                squared += float(squares[step, above[i]])

            if z_score(halts, lost, squared, planned) < least_z_scores[index]:
                by_bin = np.zeros((never + 1, 3))
                for i in range(n_above):
                    by_bin[bin_of[above[i]], 0] += 1.0
                    by_bin[bin_of[above[i]], 1] += losses[step, above[i]]
                    by_bin[bin_of[above[i]], 2] += squares[step, above[i]]
                while cut < never:
                    cut += 1
                    if by_bin[cut, 0] > 0:
                        halts -= by_bin[cut, 0]
                        lost, squared = lost - by_bin[cut, 1], squared - by_bin[cut, 2]
                        if z_score(halts, lost, squared, planned) >= least_z_scores[index]:
                            break
                for i in range(n_above):
                    running[np.uint64(n_kept)] = above[i]
                    n_kept += 1 if bin_of[above[i]] <= cut else 0
            vectors[index, step], n_running = cut, n_kept


@kernel
def score_suffixes(
    bins: Array,
    losses: Array,
    squares: Array,
    planned: PlannedTest,
    savings: Array,
    vectors: Array,
    suffixes: Array,
) -> Array:
    """For each suffix: its least z-score by step, its z-score over all rows, and the share spent.

    A row of `suffixes` holds the index of one of `vectors`, and the step from which that applies.
    Those of one vector follow each other, from the latest start to the earliest.
    """
    n_steps, n_rows = bins.shape
    scores, tally, applied = np.zeros((len(suffixes), 3)), np.zeros((n_steps, 3)), n_steps
    steps_left = np.zeros(n_rows, np.uint32)  # At each row's halt. 0 is "not cut short".
    for index in range(len(suffixes)):
        vector, start = suffixes[index, 0], suffixes[index, 1]
        if index > 0 and vector != suffixes[index - 1, 0]:
            applied = n_steps
            for row in range(n_rows):
                steps_left[row] = 0
        for step in range(applied - 1, start - 1, -1):
            bin_of, cut, left = bins[step], vectors[vector, step], np.uint32(n_steps - step)
            for row in range(n_rows):
                steps_left[row] = max(steps_left[row], left if bin_of[row] > cut else np.uint32(0))
        applied, saved = start, 0.0

        for row in range(n_rows):
            if steps_left[row] > 0:
                halt = np.uint64(n_steps - steps_left[row])
                tally[halt, 0] += 1.0
                tally[halt, 1] += losses[halt, row]
                tally[halt, 2] += squares[halt, row]
                saved += float(savings[halt, row])
        least, halts, lost, squared = np.inf, 0.0, 0.0, 0.0
        for step in range(start, n_steps):
            halts += tally[step, 0]
            lost += tally[step, 1]
            squared += tally[step, 2]
            tally[step, 0] = tally[step, 1] = tally[step, 2] = 0.0
            least = min(least, z_score(halts, lost, squared, planned))
        scores[index, 0] = least
        scores[index, 1] = z_score(float(n_rows), lost, squared, planned)
        scores[index, 2] = 1 - saved / max(n_rows, 1)
    return scores
