"""The binomial and Hoeffding-Bentkus tails, on arrays that need no checking."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from etcstat._base.arrays import Array

_UNKNOWN = -2
_FILLED_AT_ONCE = 8192


def binomial_cdf(k: Any, n: Any, p: Array | float) -> Array:
    # special.bdtr and stats.binom.cdf lose accuracy at large n and far into the tail.
    return np.where(k < n, special.betaincc(k + 1, np.maximum(n - k, 1), p), 1.0)


def hoeffding_pvalues(loss_sum: Array, n: Array, alpha: Array | float) -> Array:
    mean = np.minimum(loss_sum / np.maximum(n, 1), alpha)
    rest = special.xlog1py(1 - mean, (alpha - mean) / (1 - alpha))
    with np.errstate(under="ignore"):
        return np.exp(-n * np.maximum(special.rel_entr(mean, alpha) + rest, 0))


def hoeffding_bentkus_pvalues(loss_sum: Array, n: Array, alpha: Array | float) -> Array:
    with np.errstate(under="ignore"):
        bentkus = np.e * binomial_cdf(np.ceil(loss_sum), n, alpha)
    return np.minimum(hoeffding_pvalues(loss_sum, n, alpha), bentkus)


def critical_counts(n: Array, alpha: Array | float, delta: Array | float) -> Array:
    """The most losses whose binomial tail is at most delta; -1 if none is."""
    n, alpha, delta = np.broadcast_arrays(np.asarray(n, float), alpha, delta)
    z = special.ndtri(delta)
    skew = (1 - 2 * alpha) * (z**2 - 1) / 6
    guess = np.floor(n * alpha + z * np.sqrt(n * alpha * (1 - alpha)) + skew - 0.5)

    # Bisection on exact p-values. The normal approximation only chooses the first probes.
    passing, failing, probes = np.full(n.shape, -1.0), n.copy(), 0
    while (unsettled := failing - passing > 1).any():
        aim = guess if probes < 3 else (passing + failing) // 2
        probe = np.clip(aim, passing + 1, failing - 1)
        passes = np.zeros(n.shape, bool)
        pvalue = binomial_cdf(probe[unsettled], n[unsettled], alpha[unsettled])
        passes[unsettled] = pvalue <= delta[unsettled]
        passing = np.where(passes, probe, passing)
        failing = np.where(unsettled & ~passes, probe, failing)
        probes += 1
    return passing.astype(np.int64)


def cached_critical_counts(n: Array, alpha: float, delta: float) -> Array:
    """The same, remembered: a study asks for the same ones again and again."""
    n = np.asarray(n).astype(np.int64)
    table = _critical_table(alpha, delta, 1 << int(n.max(initial=0)).bit_length())
    sums = table[n]
    if (sums == _UNKNOWN).any():  # Threads that race here write equal values.
        missing = np.unique(n[sums == _UNKNOWN])
        table[missing] = critical_counts(missing, alpha, delta)
        sums = table[n]
    return sums


@lru_cache(maxsize=64)
def _critical_table(alpha: float, delta: float, size: int) -> Array:
    if size <= _FILLED_AT_ONCE:
        return critical_counts(np.arange(size), alpha, delta)
    return np.full(size, _UNKNOWN, np.int32)
