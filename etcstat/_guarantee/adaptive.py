"""The default test for fractional losses, signed or not. docs/pvalues.md has the proof.

Bets against the hypothesis win fast when the losses vary little. Hoeffding-Bentkus is better when
they are nearly all 0 or 1. Each gets a fixed share of delta.
"""

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._guarantee import tails
from etcstat._guarantee.counts import Counts

N_BETS = 8
BOLDEST_ODDS = 12.0


def bets_share(signed: bool) -> float:
    """The share of delta for the bets. Only they can set gains against losses."""
    return 0.9 if signed else 0.15


@np.errstate(under="ignore")
def adaptive_pvalues(counts: Counts, alpha: Array | float, *, signed: bool) -> Array:
    share = bets_share(signed)
    by_tail = _tail_pvalues(counts.losses, counts.halts, alpha) / (1 - share)
    return np.minimum(np.minimum(by_tail, _betting_pvalues(counts, alpha) / share), 1)


@np.errstate(under="ignore")
def adaptive_passes(
    counts: Counts, alpha: Array | float, delta: Array | float, *, signed: bool
) -> Array:
    """Where the p-value is at most delta. The slow binomial tail is taken only where it decides."""
    share = bets_share(signed)
    by_bets = _betting_pvalues(counts, alpha) / share <= delta
    by_bets, losses, n, alpha, delta = np.broadcast_arrays(
        by_bets, counts.losses, counts.halts, alpha, delta
    )
    passes, rest = by_bets.copy(), ~by_bets & (losses < n * alpha)
    passes[rest] = _tail_pvalues(losses[rest], n[rest], alpha[rest]) / (1 - share) <= delta[rest]
    return passes


def _tail_pvalues(losses: Array, n: Array, alpha: Array | float) -> Array:
    """The mean of the positive parts is at least the mean loss, so testing it is valid too."""
    pvalues = tails.hoeffding_bentkus(losses, n, np.maximum(alpha, 1e-300))
    return np.where(losses < n * alpha, pvalues, 1.0)


def _betting_pvalues(counts: Counts, alpha: Array | float) -> Array:
    """One over the least mean wealth that the sums allow. A bet b pays (1 - bL) / (1 - b alpha)."""
    n, losses, gains, squares, alpha = np.broadcast_arrays(*counts, alpha)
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

    return tails.of_wealth(np.maximum(by_moments, by_chords) - n * np.log1p(-bets * alpha))


def bets_for(n: Array) -> Array:
    """(N_BETS, *n.shape) bets, even in log-odds, from one that suits a variance of about 1/3."""
    timid = np.log(np.minimum(5 / np.sqrt(np.maximum(n, 1)), 1))
    places = np.linspace(0, 1, N_BETS).reshape(-1, *[1] * n.ndim)
    return special.expit(timid + places * (np.log(BOLDEST_ODDS) - timid))
