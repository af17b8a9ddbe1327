"""The screening rows as the default proposer sees them: ranks, savings and likely losses."""

import math
from dataclasses import dataclass

import numpy as np

from etcstat._base import spacing
from etcstat._base.arrays import Array, row_chunks
from etcstat._data.record import Record, lengths_of, select_rows, whole_cost
from etcstat._guarantee.losses import losses_of
from etcstat._guarantee.risks import Hypothesis
from etcstat._guarantee.screening import Screening
from etcstat._propose import kernels
from etcstat._propose.kernels import PlannedTest

NEVER = 128  # The number of cuts at each step that stop some row, and so the cut that stops none.

# Each loss is pulled towards the loss rate of nearby cells: halfway with this many rows, and less
# with more, when the bias would outweigh the noise.
SMOOTHING_ROWS = 3000
# The reach of "nearby", as shares of all bins and of the steps read so far.
BIN_WIDTH, STEP_WIDTH = 0.08, 0.12
# Seeing no loss does not show that there is none. So each step gets about one imagined loss, spread
# over its bins like this: mostly on the least sure answers.
IMAGINED_LOSS = 6 * (1 - np.arange(NEVER + 1) / NEVER) ** 4
GAINS_HALF_TRUSTED = 8  # A few gains at a step may be luck, so they count for less.
# With less `plenty` than this, a few unlucky losses fail even a rule that hardly stops.
SAFE_PLENTY = 4


def plenty(hypothesis: Hypothesis, n: float, level: float) -> float:
    """How many times over n rows would suffice to certify a rule without a loss or a gain."""
    return n * math.log1p(-hypothesis.alpha) / math.log(level)


def needs_gains(hypothesis: Hypothesis, n: float, level: float) -> bool:
    """Whether only a rule that gains can pass on n rows."""
    return hypothesis.risk.signed and plenty(hypothesis, n, level) < 1


def favours_gains(hypothesis: Hypothesis, n: float, level: float) -> bool:
    """Whether a rule that gains may be far likelier to pass than one that hardly stops."""
    return hypothesis.risk.signed and plenty(hypothesis, n, level) < SAFE_PLENTY


@dataclass(frozen=True)
class RankBins:
    """The steps before the longest row's last, in the terms of `kernels`."""

    bins: Array  # (steps, rows)
    savings: Array  # (steps, rows). A mean row costs 1 to read whole.
    prices: Array | None  # The same for the probes before a row's last step, if they have one.
    n_scores: Array  # (steps,): the rows that could be cut short.
    lower: Array  # (steps, NEVER + 1): the score just below each cut, or NaN if there is none.
    upper: Array  # The same for the score just above.
    ranks: Array  # The same for the number of scores below.
    grid: Array | None

    @classmethod
    def of(cls, record: Record, grid: Array | None) -> "RankBins":
        lengths = lengths_of(record)
        n_steps = int(lengths.max()) - 1
        bins, n_scores = np.zeros((n_steps, len(record)), np.uint8), np.empty(n_steps, np.int64)
        lower, upper = np.full((2, n_steps, NEVER + 1), np.nan)
        ranks = np.empty(lower.shape, np.int64)
        for steps in row_chunks(bins):
            scores = record.confidence[:, :n_steps][:, steps].T.copy()
            if record.lengths is not None:
                scores[np.arange(1, n_steps + 1)[steps, None] >= lengths] = np.nan
            if grid is not None:  # Each score counts as the highest value that it reaches.
                n_reached = np.where(np.isnan(scores), 0, np.searchsorted(grid, scores, "right"))
                scores = np.append(np.nan, grid)[n_reached]
            n_scores[steps] = len(record) - np.isnan(scores).sum(axis=1)
            sides = _cut_at_quantiles(scores, n_scores[steps], bins[steps], exact=grid is not None)
            lower[steps, :NEVER], upper[steps, :NEVER], ranks[steps, :NEVER] = sides
        ranks[:, NEVER] = n_scores
        return cls(bins, *_savings_and_prices(record, n_steps), n_scores, lower, upper, ranks, grid)

    def thresholds(self, cuts: Array) -> Array:
        """For each row of cuts, a threshold for every step, and inf for the last."""
        lower, upper = (side[np.arange(cuts.shape[1]), cuts] for side in (self.lower, self.upper))
        if self.grid is None:
            values = np.where(np.isnan(lower), -np.inf, spacing.clear_of_unseen(lower, upper))
        else:
            values = np.where(np.isnan(lower), self.grid[0], upper)
        thresholds = np.full((len(cuts), cuts.shape[1] + 1), np.inf)
        np.copyto(thresholds[:, :-1], values, where=~np.isnan(upper))
        return thresholds

    def snapped(self, cuts: Array) -> Array:
        """Among ties, many cuts stop the same rows. Take the one whose quantile says how many."""
        steps = np.arange(cuts.shape[1])
        ranks = self.ranks[steps, cuts]
        nearest = np.rint(ranks * NEVER / np.maximum(self.n_scores, 1)).astype(np.uint8)
        return np.where(self.ranks[steps, nearest] == ranks, nearest, cuts)

    def flat_cuts(self, count: int) -> Array:
        """Cuts that stand for one threshold at all steps, at `count` quantiles of all scores."""
        order = np.argsort(self.upper, axis=None)
        weights = (self.n_scores[:, None] * ~np.isnan(self.upper)).ravel()[order].cumsum()
        places = np.searchsorted(weights, np.arange(count) / count * weights[-1])
        values = self.upper.ravel()[order[places]]
        return self.snapped(np.array([(self.upper < v).sum(axis=1) for v in values], np.uint8))


def _cut_at_quantiles(
    scores: Array, n_scores: Array, bins: Array, *, exact: bool
) -> tuple[Array, Array, Array]:
    """Fill `bins`, and return the scores on either side of each cut, and its rank."""
    order, steps = np.argsort(scores, axis=1), np.arange(len(scores))[:, None]
    padded = np.full((len(scores), scores.shape[1] + 1), np.nan, scores.dtype)
    ordered = padded[:, :-1] = np.sort(scores, axis=1)
    separable = ordered[:, :-1] < ordered[:, 1:] if exact else spacing.separable(ordered)
    first_above = np.empty((len(scores), NEVER), np.int64)
    kernels.bin_by_rank(order, separable, n_scores, bins, first_above)
    return padded[steps, first_above - 1], padded[steps, first_above], first_above


def _savings_and_prices(record: Record, n_steps: int) -> tuple[Array, Array | None]:
    lengths, steps = lengths_of(record), np.arange(1, n_steps + 1)[:, None]
    if record.cost is None:
        return 1 - steps.astype(np.float32) / lengths.astype(np.float32), None
    whole = whole_cost(record, np.arange(len(record)))

    def by_cell(values: Array) -> Array:
        return np.broadcast_to(values, record.confidence.shape)[:, :n_steps].T

    def as_shares(amounts: Array) -> Array:
        shares = np.where(steps < lengths, amounts, 0) / (whole.mean() or 1)
        return np.ascontiguousarray(shares, np.float32)

    prices = None if record.probe_cost is None else as_shares(by_cell(record.probe_cost))
    return as_shares(whole - by_cell(record.cost)), prices


@dataclass(frozen=True)
class RiskForecast:
    """One claim on the rows that it covers. The arrays are (steps, rows), as `kernels` has them."""

    rows: Array | slice
    bins: Array
    losses: Array
    squares: Array
    savings: Array
    planned: PlannedTest
    conditional: bool
    needs_gains: bool
    favours_gains: bool

    @classmethod
    def of(
        cls, screening: Screening, binned: RankBins, hypothesis: Hypothesis, smoothing: float = 1.0
    ) -> "RiskForecast":
        record, sigmas = screening.record, hypothesis.test.sigmas(screening.level)
        planned = PlannedTest(hypothesis.alpha, sigmas, screening.n_test / len(record))
        # The rows of a group may all lose together, so a whole group is imagined to.
        n_imagined = screening.rows_per_group
        rows: Array | slice = slice(None)
        if (members := hypothesis.members(record)) is not None:
            rows = np.flatnonzero(members)
            record = select_rows(record, rows)
        bins, savings = (np.ascontiguousarray(a[:, rows]) for a in (binned.bins, binned.savings))
        seen = np.ascontiguousarray(
            losses_of(record, hypothesis.risk.name)[:, : len(bins)].T, np.float32
        )

        # Losses and gains fall with the confidence in different ways, so they are smoothed apart.
        integer_valued, size = hypothesis.risk.integer_valued, abs(seen).sum(dtype=np.float64)
        typical = 1.0  # The size of a loss, where there is one.
        if size > 0 and not integer_valued:
            typical = float(np.square(seen).sum(dtype=np.float64) / size)
        losses = squares = _smoothed(np.maximum(seen, 0), bins, smoothing, typical, n_imagined)
        if (seen < 0).any():
            gains = np.maximum(-seen, 0)
            n_gains = gains.sum(axis=1, keepdims=True) / typical
            gains = _smoothed(gains, bins, smoothing, typical, 0)
            gains *= n_gains / (n_gains + GAINS_HALF_TRUSTED)
            losses, squares = losses - gains, losses + gains
        if not integer_valued and hypothesis.test.uses_squares:
            squares = _smoothed(np.square(seen), bins, smoothing, typical**2, n_imagined)
        n_test = planned.ratio * len(record)
        return cls(
            rows,
            bins,
            losses,
            squares,
            savings,
            planned,
            conditional=hypothesis.control == "conditional",
            needs_gains=needs_gains(hypothesis, n_test, screening.level),
            favours_gains=favours_gains(hypothesis, n_test, screening.level),
        )

    def score(self, vectors: Array, suffixes: Array) -> Array:
        """For each suffix: its least z-score by step, its overall z-score, and its cost."""
        arrays = self.bins, self.losses, self.squares
        return kernels.score_suffixes(*arrays, self.planned, self.savings, vectors, suffixes).T

    def raise_until_safe(self, vectors: Array, least_z_scores: Array) -> None:
        arrays = self.bins, self.losses, self.squares
        kernels.raise_until_safe(*arrays, self.planned, least_z_scores, NEVER, vectors)


def _smoothed(amounts: Array, bins: Array, smoothing: float, unit: float, n_imagined: int) -> Array:
    """`amounts`, pulled in place towards their rate nearby. One of them is about `unit` in size."""
    counts, sums = np.zeros((2, len(bins), NEVER + 1))
    kernels.add_by_bin(bins, amounts, counts, sums)
    # Steps lend each other only the shape over ranks. Their levels can fall steeply.
    n_rows = counts.sum(axis=1, keepdims=True) + 1
    levels = (sums.sum(axis=1, keepdims=True) + unit) / n_rows
    rates = levels * _blurred(sums) / np.maximum(_blurred(counts * levels), np.finfo(float).tiny)
    # The few rows that reach a late step are the hard ones, so such a step imagines more losses.
    rates += n_imagined * unit / n_rows * np.sqrt((bins.shape[1] + 1) / n_rows) * IMAGINED_LOSS

    pull = smoothing * SMOOTHING_ROWS / (SMOOTHING_ROWS + bins.shape[1])
    rates = (pull * np.minimum(rates, 1)).astype(np.float32)
    amounts *= 1 - pull
    for steps in row_chunks(amounts):
        starts = np.arange(len(bins))[steps, None] * (NEVER + 1)
        amounts[steps] += rates.take(starts + bins[steps])
    return amounts


def _blurred(table: Array) -> Array:
    steps = np.arange(1, len(table))
    kernels.blur(table, (steps / (steps + 1)) ** (1 / STEP_WIDTH))
    table = table.T.copy()
    kernels.blur(table, np.full(NEVER, np.exp(-1 / (BIN_WIDTH * NEVER))))
    return table.T
