"""Where a threshold goes between two scores."""

import numpy as np
from numpy.typing import ArrayLike

from etcstat._arrays import Array

LARGEST = np.finfo(np.float64).max
# Between scores of 0.3 and 0.5 there may be unseen ones of exactly 0.4.
OFF_CENTRE = 0.4871


def between(lower: ArrayLike, upper: ArrayLike, share: float = 0.5) -> Array:
    """A finite threshold that `upper` reaches and `lower` does not, `share` of the way up.

    Keeping clear of both matters: float32 scores that were saved as text come back a hair off, and
    a threshold on a score would let a whole block of ties change sides.
    """
    low, high = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        threshold = low * (1 - share) + high * share
        threshold = np.where(high == np.inf, low + np.maximum(1, abs(low)), threshold)
        threshold = np.where(low == -np.inf, high - np.maximum(1, abs(high)), threshold)
        threshold = np.where(np.isinf(low) & np.isinf(high), 0.0, threshold)
        return np.clip(threshold, np.nextafter(low, np.inf), np.minimum(high, LARGEST))


def quantile_grid(scores: Array, size: int, allowed: Array | None) -> Array:
    """At most `size` rising thresholds that cut `scores` into parts of about equal size.

    They are -inf and values clear of the scores, or else taken from the `allowed` ones.
    """
    ordered = np.sort(scores)
    ranks = np.arange(size) * len(ordered) // size
    if allowed is not None:
        below = np.searchsorted(allowed, ordered[ranks], side="right") - 1
        return allowed[np.unique(np.maximum(below, 0))]
    # A rank within a block of ties moves to the nearer end of the block.
    first = np.searchsorted(ordered, ordered[ranks], side="left")
    past = np.searchsorted(ordered, ordered[ranks], side="right")
    ends = np.unique(np.where(ranks - first <= past - ranks, first, past))
    ends = ends[(ends > 0) & (ends < len(ordered))]
    return np.append(-np.inf, between(ordered[ends - 1], ordered[ends], OFF_CENTRE))
