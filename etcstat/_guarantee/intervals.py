"""Two-sided confidence intervals for a mean loss, from counts. NaN where n is 0."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._guarantee import tails


class Interval(NamedTuple):
    """The ends of a confidence interval: two numbers, or two arrays with one for each step."""

    low: Any
    high: Any


def clopper_pearson(k: Any, n: Any, level: float) -> Interval:
    """The exact interval for a share."""
    tail = (1 - level) / 2
    rest = np.maximum(np.subtract(n, k), 0)
    low = np.where(k > 0, special.betaincinv(np.maximum(k, 1e-9), rest + 1, tail), 0.0)
    high = np.where(rest > 0, special.betaincinv(k + 1, np.maximum(rest, 1e-9), 1 - tail), 1.0)
    return _where_defined(low, high, n)


def difference_of_shares(losses: Array, gains: Array, n: Array, level: float) -> Interval:
    """For (losses - gains) / n: each share's exact interval may miss half as often."""
    stricter = (1 + level) / 2
    lost, gained = clopper_pearson(losses, n, stricter), clopper_pearson(gains, n, stricter)
    return Interval(lost.low - gained.high, lost.high - gained.low)


def hoeffding(loss_sum: Array, n: Array, level: float) -> Interval:
    """For losses in [0, 1]: the means that Hoeffding's bound rejects on neither side."""

    def upper_end(total: Array) -> Array:
        kept, rejected = np.zeros(np.shape(total)), np.ones(np.shape(total))
        for _ in range(40):
            middle = (kept + rejected) / 2
            rejects = tails.hoeffding(total, n, middle) <= (1 - level) / 2
            kept, rejected = np.where(rejects, kept, middle), np.where(rejects, middle, rejected)
        return rejected

    return _where_defined(1 - upper_end(np.maximum(n - loss_sum, 0)), upper_end(loss_sum), n)


def _where_defined(low: Array, high: Array, n: Any) -> Interval:
    return Interval(np.where(n > 0, low, np.nan)[()], np.where(n > 0, high, np.nan)[()])
