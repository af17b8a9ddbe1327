"""Tests by bets against the hypothesis. docs/pvalues.md has the proofs.

Bets win fast when the losses vary little. Hoeffding-Bentkus is better when they are nearly all 0 or
1. The adaptive test, the default for fractional losses, gives each a fixed share of delta.
"""

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat.pvalues._binomial import hoeffding_bentkus_pvalues
from etcstat.pvalues._sums import Sums

# Shares of the largest bet that cannot go bankrupt, 1 / (1 - alpha).
_BETS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])

N_BETS = 8
BOLDEST_ODDS = 12.0


def betting_pvalues(losses: Array, gains: Array, n: Array, alpha: Array | float) -> Array:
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


def bets_share(signed: bool) -> float:
    """The share of delta for the bets. Only they can set gains against losses."""
    return 0.9 if signed else 0.15


@np.errstate(under="ignore")
def adaptive_pvalues(sums: Sums, alpha: Array | float, *, signed: bool) -> Array:
    share = bets_share(signed)
    by_tail = _tail_pvalues(sums.loss_sum, sums.n, alpha) / (1 - share)
    return np.minimum(np.minimum(by_tail, _adaptive_bets(sums, alpha) / share), 1)


@np.errstate(under="ignore")
def adaptive_passes(
    sums: Sums, alpha: Array | float, delta: Array | float, *, signed: bool
) -> Array:
    """Where the p-value is at most delta. The slow binomial tail is taken only where it decides."""
    share = bets_share(signed)
    by_bets = _adaptive_bets(sums, alpha) / share <= delta
    by_bets, losses, n, alpha, delta = np.broadcast_arrays(
        by_bets, sums.loss_sum, sums.n, alpha, delta
    )
    passes, rest = by_bets.copy(), ~by_bets & (losses < n * alpha)
    passes[rest] = _tail_pvalues(losses[rest], n[rest], alpha[rest]) / (1 - share) <= delta[rest]
    return passes


def _tail_pvalues(losses: Array, n: Array, alpha: Array | float) -> Array:
    """The mean of the positive parts is at least the mean loss, so testing it is valid too."""
    pvalues = hoeffding_bentkus_pvalues(losses, n, np.maximum(alpha, 1e-300))
    return np.where(losses < n * alpha, pvalues, 1.0)


def _adaptive_bets(sums: Sums, alpha: Array | float) -> Array:
    """One over the least mean wealth that the sums allow. A bet b pays (1 - bL) / (1 - b alpha)."""
    n, losses, gains, squares, alpha = np.broadcast_arrays(*sums, alpha)
    bets = bets_for(n)
    at_one = np.log1p(-bets)

    # Of all samples with these sums, one that holds only 1 and some lower value pays least.
    room = np.maximum(n - losses + gains, 0)  # The sum of 1 - L.
    room_squared = n - 2 * (losses - gains) + squares
    distance = np.maximum(room_squared / np.maximum(room, 1e-9), room / np.maximum(n, 1))
    distance = np.maximum(distance, 1e-9)  # From the lower value to 1.
    n_low = room / distance
    by_moments = (n - n_low) * at_one + n_low * np.log1p(bets * (distance - 1))
    by_chords = losses * at_one + gains * np.log1p(bets)

    return of_wealth(np.maximum(by_moments, by_chords) - n * np.log1p(-bets * alpha))


def bets_for(n: Array) -> Array:
    """(N_BETS, *n.shape) bets, even in log-odds, from one that suits a variance of about 1/3."""
    timid = np.log(np.minimum(5 / np.sqrt(np.maximum(n, 1)), 1))
    places = np.linspace(0, 1, N_BETS).reshape(-1, *[1] * n.ndim)
    return special.expit(timid + places * (np.log(BOLDEST_ODDS) - timid))
