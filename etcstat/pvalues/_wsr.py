"""The test of Waudby-Smith and Ramdas, whose bets follow the running variance.

docs/pvalues.md has the proof. It needs the losses, along the last axis, in a random order.
"""

import math

import numpy as np

from etcstat._base.arrays import Array
from etcstat.pvalues._inversion import least_passing

PRIOR_MEAN, PRIOR_VARIANCE = 1 / 2, 1 / 4  # Each counts as one loss before the first.


def wsr_pvalues(losses: Array, alpha: Array, delta: Array) -> Array:
    return _of_peak_wealth(losses, _bets(losses, delta), alpha)


def wsr_bounds(losses: Array, delta: Array) -> Array:
    """The least alpha that passes. Every alpha is tried on the same order and the same bets."""
    bets = _bets(losses, delta)
    losses = np.broadcast_to(losses, bets.shape)
    numbers = np.arange(math.prod(bets.shape[:-1])).reshape(bets.shape[:-1])
    bets = bets.reshape(numbers.size, bets.shape[-1])
    losses = losses.reshape(bets.shape)

    def passes(alpha: Array, number: Array, delta: Array) -> Array:
        samples = number.astype(np.intp)
        return _of_peak_wealth(losses[samples], bets[samples], alpha) <= delta

    return least_passing(passes, numbers, delta)


@np.errstate(under="ignore")
def _bets(losses: Array, delta: Array) -> Array:
    """The bet on each loss, which reads only the losses before it."""
    n = losses.shape[-1]
    counts = np.arange(1, n + 1)
    means = (PRIOR_MEAN + losses.cumsum(axis=-1)) / (counts + 1)
    squares = np.zeros(losses.shape)
    squares[..., 1:] = (losses - means)[..., :-1] ** 2
    variances = (PRIOR_VARIANCE + squares.cumsum(axis=-1)) / counts
    return np.minimum(np.sqrt(-2 * np.log(delta)[..., None] / (n * variances)), 1)


@np.errstate(under="ignore")
def _of_peak_wealth(losses: Array, bets: Array, alpha: Array) -> Array:
    """Ville's bound: one over the most that the gambler ever has, from a start of 1."""
    factors = (1 - bets * losses) + bets * alpha[..., None]  # So a tiny alpha is not rounded away.
    log_wealth = np.log(factors).cumsum(axis=-1)
    return np.exp(-log_wealth.max(axis=-1, initial=0))
