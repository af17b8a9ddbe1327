"""The tail bounds behind the p-values, on arrays that need no checking."""

from typing import Any

import numpy as np
from scipy import special

from etcstat._base.arrays import Array

# Shares of the largest bet that cannot go bankrupt, 1 / (1 - alpha).
_BETS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])


def binomial_cdf(k: Any, n: Any, p: Array | float) -> Array:
    # special.bdtr and stats.binom.cdf lose accuracy at large n and far into the tail.
    return np.where(k < n, special.betaincc(k + 1, np.maximum(n - k, 1), p), 1.0)


def hoeffding(loss_sum: Array, n: Array, alpha: Array | float) -> Array:
    mean = np.minimum(loss_sum / np.maximum(n, 1), alpha)
    rest = special.xlog1py(1 - mean, (alpha - mean) / (1 - alpha))
    with np.errstate(under="ignore"):
        return np.exp(-n * np.maximum(special.rel_entr(mean, alpha) + rest, 0))


def hoeffding_bentkus(loss_sum: Array, n: Array, alpha: Array | float) -> Array:
    with np.errstate(under="ignore"):
        bentkus = np.e * binomial_cdf(np.ceil(loss_sum), n, alpha)
    return np.minimum(hoeffding(loss_sum, n, alpha), bentkus)


def betting(losses: Array, gains: Array, n: Array, alpha: Array | float) -> Array:
    bets = _BETS.reshape(-1, *[1] * n.ndim) / (1 - alpha)
    log_wealth = (
        losses * np.log1p(bets * (alpha - 1))
        + gains * np.log1p(bets * (alpha + 1))
        + (n - losses - gains) * np.log1p(bets * alpha)
    )
    return of_wealth(log_wealth)


def of_wealth(log_wealth: Array) -> Array:
    """Markov's bound: one over the mean wealth of the bets along the first axis, at most 1."""
    best = log_wealth.max(axis=0)
    with np.errstate(under="ignore"):
        # NumPy's own sum would round differently for different shapes.
        log_mean = best + np.log(sum(np.exp(log_wealth - best)) / len(log_wealth))
        return np.exp(-np.maximum(log_mean, 0))


def critical_count(n: Array, alpha: Array | float, delta: Array | float) -> Array:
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
