"""The screening rows as the default proposer sees them: ranks, smoothed losses and savings."""

from dataclasses import dataclass

import numpy as np

from etcstat._base.arrays import Array, row_chunks
from etcstat._base.record import Record, lengths_of
from etcstat._base.spacing import clear_of_unseen
from etcstat._propose import kernels

NEVER = 128  # The size of each step's grid, and so the cut that stops no row.

# Each loss is pulled towards the loss rate of nearby cells: halfway with this many rows, and less
# with more, when the bias would outweigh the noise.
SMOOTHING_ROWS = 3000
# The reach of "nearby", as shares of all bins and of the steps read so far.
BIN_WIDTH, STEP_WIDTH = 0.08, 0.2


@dataclass(frozen=True)
class Binned:
    """Arrays of shape (T - 1, n), in the terms of `_kernels.screening`."""

    grids: Array  # For each step, the threshold at each cut.
    bins: Array
    losses: Array
    savings: Array  # What stopping there saves, where a mean row costs 1 to read whole.
    gain_rate: float

    @classmethod
    def of(cls, sample: Record, losses: Array, allowed: Array | None) -> "Binned":
        lengths = lengths_of(sample)
        n_steps = int(lengths.max()) - 1
        bins = np.zeros((n_steps, len(sample)), np.uint8)
        grids = np.full((n_steps, NEVER + 1), np.inf)
        for steps in row_chunks(bins):
            scores = sample.confidence[:, :n_steps][:, steps].T.copy()
            scores[np.arange(1, n_steps + 1)[steps, None] >= lengths] = np.nan
            grids[steps, :NEVER] = _cut_at_quantiles(scores, allowed, bins[steps])

        losses = np.ascontiguousarray(losses[:, :n_steps].T, np.float32)
        gain_rate = np.count_nonzero(losses < 0) / np.sum(lengths - 1)
        _smooth(losses, bins)
        return cls(grids, bins, losses, _savings(sample, n_steps), float(gain_rate))

    def thresholds(self, cuts: Array) -> Array:
        """For each row of cuts, a threshold for every step, the last included."""
        thresholds = np.full((len(cuts), cuts.shape[1] + 1), np.inf)
        thresholds[:, :-1] = self.grids[np.arange(cuts.shape[1]), cuts]
        return thresholds


def _cut_at_quantiles(scores: Array, allowed: Array | None, bins: Array) -> Array:
    """Fill `bins`, and return each step's grid: clear of the scores, or of `allowed` values."""
    if allowed is not None:
        n_reached = np.where(np.isnan(scores), 0, np.searchsorted(allowed, scores, side="right"))
        scores = np.append(np.nan, allowed)[n_reached]
    lower, upper = np.full((2, len(scores), NEVER), np.nan)
    kernels.bin_by_rank(scores, np.argsort(scores, axis=1), bins, lower, upper)
    if allowed is None:
        grids = np.where(np.isnan(lower), -np.inf, clear_of_unseen(lower, upper))
    else:
        grids = np.where(np.isnan(lower), allowed[0], upper)
    return np.where(np.isnan(upper), np.inf, grids)


def _smooth(losses: Array, bins: Array) -> None:
    counts, sums = np.zeros((2, len(bins), NEVER + 1))
    kernels.add_by_bin(bins, losses, counts, sums)
    # Steps lend each other only the shape over ranks. Their levels can fall steeply.
    levels = ((abs(losses).sum(axis=1) + 1) / (counts.sum(axis=1) + 1))[:, None]
    rates = levels * _blurred(sums) / np.maximum(_blurred(counts * levels), np.finfo(float).tiny)
    pull = SMOOTHING_ROWS / (SMOOTHING_ROWS + bins.shape[1])
    rates = (pull * rates).astype(np.float32)
    losses *= 1 - pull
    for steps in row_chunks(losses):
        losses[steps] += np.take_along_axis(rates[steps], bins[steps], axis=1)


def _blurred(table: Array) -> Array:
    steps = np.arange(1, len(table))
    kernels.blur(table, (steps / (steps + 1)) ** (1 / STEP_WIDTH))
    table = table.T.copy()
    kernels.blur(table, np.full(NEVER, np.exp(-1 / (BIN_WIDTH * NEVER))))
    return table.T


def _savings(sample: Record, n_steps: int) -> Array:
    lengths = lengths_of(sample)
    if sample.cost is None:
        return 1 - np.arange(1, n_steps + 1, dtype=np.float32)[:, None] / lengths.astype(np.float32)
    cost = np.broadcast_to(sample.cost, sample.confidence.shape)
    whole = cost[np.arange(len(sample)), lengths - 1].astype(np.float64)
    spent = np.where(np.arange(n_steps)[:, None] < lengths, cost[:, :n_steps].T, whole)
    return np.ascontiguousarray((whole - spent) / (whole.mean() or 1), np.float32)
