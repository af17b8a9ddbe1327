"""Two-sided confidence intervals for a mean loss, from counts. NaN where n is 0."""

from typing import Any, NamedTuple

import numpy as np

from etcstat._base.arrays import Array
from etcstat.pvalues._betting import adaptive_passes
from etcstat.pvalues._inversion import GUESS_ERROR, binomial_bound, least_passing
from etcstat.pvalues._sums import Sums

TOLERANCE = 3 * GUESS_ERROR  # A good guess then needs no search.


class Interval(NamedTuple):
    """The ends of a confidence interval: two numbers, or two arrays with one for each step."""

    low: Any
    high: Any


def clopper_pearson(k: Any, n: Any, level: float) -> Interval:
    """The exact interval for a share: the binomial bounds on it and on the rest."""
    k, n = np.broadcast_arrays(k, n)
    rest, high = binomial_bound(np.array([np.maximum(n - k, 0), k]), n, (1 - level) / 2, TOLERANCE)
    return _where_defined(1 - rest, high, n)


def of_binary_losses(counts: Sums, level: float) -> Interval:
    return clopper_pearson(counts.loss_sum, counts.n, level)


def of_losses_and_gains(counts: Sums, level: float) -> Interval:
    """For losses of -1, 0 or 1: each share's exact interval may miss half as often."""
    lost = clopper_pearson(counts.loss_sum, counts.n, (1 + level) / 2)
    gained = clopper_pearson(counts.gain_sum, counts.n, (1 + level) / 2)
    return Interval(lost.low - gained.high, lost.high - gained.low)


def of_bounded_losses(counts: Sums, level: float, *, signed: bool = False) -> Interval:
    """For losses L in [0, 1], or in [-1, 1] if `signed`: adaptive bounds on L and its mirror."""
    n, losses, gains, squares = counts
    if signed:
        mirror, lowest, centre = Sums(n, gains, losses, squares), -1.0, 0.0
    else:
        rest = np.maximum(n - losses, 0)
        mirror, lowest, centre = Sums(n, rest, gains, rest - losses + squares), 0.0, 0.5

    def passes(place: Array, *sums: Array) -> Array:
        alpha = lowest + place * (1 - lowest)
        return adaptive_passes(Sums(*sums), alpha, (1 - level) / 2, signed=signed)

    both = np.stack([np.broadcast_arrays(*mirror), np.broadcast_arrays(*counts)], axis=1)
    of_mirror, high = lowest + least_passing(passes, *both, tolerance=1e-7) * (1 - lowest)
    return _where_defined(2 * centre - of_mirror, high, n)


def _where_defined(low: Array, high: Array, n: Any) -> Interval:
    return Interval(np.where(n > 0, low, np.nan)[()], np.where(n > 0, high, np.nan)[()])
