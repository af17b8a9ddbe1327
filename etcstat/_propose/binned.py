"""The screening rows as the default proposer sees them: ranks within each step, and savings."""

from dataclasses import dataclass

import numpy as np

from etcstat._base import spacing
from etcstat._base.arrays import Array, row_chunks
from etcstat._data.record import Record, lengths_of
from etcstat._propose import kernels

NEVER = 128  # The number of cuts at each step that stop some row, and so the cut that stops none.


@dataclass(frozen=True)
class Binned:
    """The steps before the longest row's last, in the terms of `kernels`."""

    bins: Array  # (steps, rows)
    savings: Array  # (steps, rows). A mean row costs 1 to read whole.
    n_scores: Array  # (steps,): the rows that could be cut short.
    lower: Array  # (steps, NEVER + 1): the score just below each cut, or NaN if there is none.
    upper: Array  # The same for the score just above.
    ranks: Array  # The same for the number of scores below.
    grid: Array | None

    @classmethod
    def of(cls, record: Record, grid: Array | None) -> "Binned":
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
        return cls(bins, _savings(record, n_steps), n_scores, lower, upper, ranks, grid)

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


def _savings(record: Record, n_steps: int) -> Array:
    lengths = lengths_of(record)
    if record.cost is None:
        return 1 - np.arange(1, n_steps + 1, dtype=np.float32)[:, None] / lengths.astype(np.float32)
    cost = np.broadcast_to(record.cost, record.confidence.shape)
    whole = cost[np.arange(len(record)), lengths - 1].astype(np.float64)
    spent = np.where(np.arange(n_steps)[:, None] < lengths, cost[:, :n_steps].T, whole)
    return np.ascontiguousarray((whole - spent) / (whole.mean() or 1), np.float32)
