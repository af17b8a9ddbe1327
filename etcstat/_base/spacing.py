"""Where a threshold goes between two scores."""

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array

LARGEST = np.finfo(np.float64).max
ROUNDING = 2.0**-21  # A few float32 roundings of a number near 1.
LONGEST_TIE = 16
OFF_CENTRE = 0.4871  # Between scores of 0.3 and 0.5 there may be unseen ones of exactly 0.4.


def separable(scores: Array) -> Array:
    """For scores sorted along the last axis, whether a threshold may go between each two.

    Scores that differ only by float32 rounding count as tied, since another way to compute them
    would sort them otherwise. A long run of such neighbours is no tie, but a dense, fine score.
    """
    low, high = scores[..., :-1], scores[..., 1:]
    with np.errstate(all="ignore"):
        # A small score, such as a lead in votes, often inherits the rounding of larger shares.
        size = np.maximum(abs(high), np.minimum(32 * abs(high), 1))
        distinct = low < high
        close = distinct & (high - low < ROUNDING * size)
    if not close.any():
        return distinct
    starts_run = distinct & ~close
    starts_run[..., 0] = True
    run = starts_run.cumsum().reshape(close.shape)
    return distinct & (
        ~close | (np.bincount(run[close], minlength=run.max() + 1) >= LONGEST_TIE)[run]
    )


def clear_above(scores: Array) -> float:
    """A threshold just above the first of these sorted scores and its ties; inf if that is all."""
    gaps = np.flatnonzero(separable(scores))
    return float(between(*scores[gaps[0] : gaps[0] + 2])) if len(gaps) else np.inf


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


def clear_of_unseen(lower: Array, upper: Array) -> Array:
    """As `between`, where other scores may lie between the two.

    The threshold goes on the border between two float32 values, if there is room. Any float32 and
    the text that reads back as it are then on the same side.
    """
    threshold = between(lower, upper, OFF_CENTRE)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        nearest = threshold.astype(np.float32)
        for direction in np.array([-np.inf, np.inf], np.float32):
            border = (nearest.astype(np.float64) + np.nextafter(nearest, direction)) / 2
            threshold = np.where((lower < border) & (border < upper), border, threshold)
    return threshold
