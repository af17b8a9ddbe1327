"""Tests by bets against the hypothesis. docs/pvalues.md has the proofs.

A bet b on a loss L pays (1 - bL) / (1 - b alpha). Bets win fast when the losses vary little.
Hoeffding-Bentkus is better when they are nearly all 0 or 1, so the tests for fractional losses give
each a fixed share of delta.
"""

import numpy as np
from scipy import special

from etcstat._base.arrays import Array, read_only
from etcstat.pvalues._binomial import hoeffding_bentkus_pvalues
from etcstat.pvalues._sums import BetSums, Sums

# Shares of the largest bet that cannot go bankrupt, 1 / (1 - alpha).
_BETS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])

N_BETS = 8  # These two are the adaptive test's.
BOLDEST_ODDS = 12.0

MIXTURE_ODDS = 32 / 2.5 ** np.arange(10)  # The last suits a million losses that vary much.
MIXTURE_BETS = read_only(MIXTURE_ODDS / (1 + MIXTURE_ODDS))


def betting_pvalues(losses: Array, gains: Array, n: Array, alpha: Array | float) -> Array:
    bets = _BETS.reshape(-1, *[1] * n.ndim) / (1 - alpha)
    log_wealth = (
        losses * np.log1p(bets * (alpha - 1))
        + gains * np.log1p(bets * (alpha + 1))
        + (n - losses - gains) * np.log1p(bets * alpha)
    )
    return of_wealth(log_wealth)


def of_wealth(log_wealth: Array, n_bets: Array | None = None) -> Array:
    """Markov's bound: one over the mean wealth of the bets along the first axis, at most 1.

    Where only `n_bets` of them are placed, the others have a log wealth of -inf.
    """
    best, n_placed = log_wealth.max(axis=0), len(log_wealth) if n_bets is None else n_bets
    with np.errstate(under="ignore"):
        # NumPy's own sum would round differently for different shapes.
        log_mean = best + np.log(sum(np.exp(log_wealth - best)) / n_placed)
        return np.exp(-np.maximum(log_mean, 0))


@np.errstate(under="ignore")
def combined_pvalues(by_bets: Array, share: float, sums: Sums, alpha: Array | float) -> Array:
    """The p-values of some bets, with this share of delta, beside Hoeffding-Bentkus."""
    by_tail = _tail_pvalues(sums.loss_sum, sums.n, alpha)
    return np.minimum(np.minimum(by_tail / (1 - share), by_bets / share), 1)


@np.errstate(under="ignore")
def combined_passes(
    by_bets: Array, share: float, sums: Sums, alpha: Array | float, delta: Array | float
) -> Array:
    """Where that is at most delta. The slow binomial tail is taken only where it decides."""
    won, losses, n, alpha, delta = np.broadcast_arrays(
        by_bets / share <= delta, sums.loss_sum, sums.n, alpha, delta
    )
    passes, rest = won.copy(), ~won & (losses < n * alpha)
    passes[rest] = _tail_pvalues(losses[rest], n[rest], alpha[rest]) / (1 - share) <= delta[rest]
    return passes


def _tail_pvalues(losses: Array, n: Array, alpha: Array | float) -> Array:
    """The mean of the positive parts is at least the mean loss, so testing it is valid too."""
    pvalues = hoeffding_bentkus_pvalues(losses, n, np.maximum(alpha, 1e-300))
    return np.where(losses < n * alpha, pvalues, 1.0)


def mixture_bets(sums: BetSums, alpha: Array | float) -> Array:
    """One over the mean wealth of the bets that n losses are enough for. `alpha` fits the sums."""
    odds, bets = (values.reshape(-1, *[1] * sums.n.ndim) for values in (MIXTURE_ODDS, MIXTURE_BETS))
    # A timid bet wins too slowly for few losses, and would only dilute the others.
    is_placed = odds >= np.minimum(3 / np.sqrt(np.maximum(sums.n, 1)), 1)
    log_wealth = sums.log_sums - sums.n * np.log1p(-bets * alpha)
    return of_wealth(np.where(is_placed, log_wealth, -np.inf), is_placed.sum(axis=0))


def adaptive_bets(sums: Sums, alpha: Array | float) -> Array:
    """One over the least mean wealth that the four sums allow."""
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
