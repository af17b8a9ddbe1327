"""A test for losses in {-1, 0, 1}. docs/pvalues.md has the proof.

At a given true rate of gains, the gains and then the losses each have an exact binomial tail. The
p-value combines the two, at the rate that makes it largest.
"""

import numpy as np
from scipy import special

from etcstat._base.arrays import Array

BISECTIONS = 32
FLOOR = 1e-100  # A tail that underflows hides no more than this.


def trinomial_pvalues(
    losses: Array, gains: Array, n: Array, alpha: Array | float, delta: Array | float | None = None
) -> Array:
    """The p-values. With `delta`, quicker upper bounds on them that are on the same side of it."""
    losses, gains, n, alpha, levels = np.broadcast_arrays(
        losses, gains, n, alpha, 0.0 if delta is None else delta
    )
    below = losses - gains < alpha * n
    counts, levels = np.array([part[below] for part in (losses, gains, n, alpha)]), levels[below]

    # The worst rate lies in [low, high]. One tail rises with the rate and the other falls, so
    # taking each at its larger end gives an upper bound wherever the search stops.
    low, high = np.zeros(counts.shape[1]), (1 - counts[3]) / 2
    gains_at_high, losses_at_low = _tails(high, *counts)[0], _tails(low, *counts)[1]
    active = np.arange(len(low))
    for _ in range(BISECTIONS):
        if len(active) == 0:
            break
        rate = (low[active] + high[active]) / 2
        of_gains, of_losses, rising = _tails(rate, *counts[:, active])
        low[active[rising]], losses_at_low[active[rising]] = rate[rising], of_losses[rising]
        high[active[~rising]], gains_at_high[active[~rising]] = rate[~rising], of_gains[~rising]
        if delta is not None:
            at_most = _combined(gains_at_high[active], losses_at_low[active])
            at_least = _combined(of_gains, of_losses)
            active = active[(at_least <= levels[active]) & (levels[active] < at_most)]

    pvalues = np.ones(below.shape)
    pvalues[below] = _combined(gains_at_high, losses_at_low)
    return pvalues


def _combined(of_gains: Array, of_losses: Array) -> Array:
    """P(sqrt(U) * V <= x) for independent uniform U and V, at the x that the two tails give."""
    x = np.maximum(np.sqrt(np.maximum(of_gains, FLOOR**2)) * np.maximum(of_losses, FLOOR), FLOOR)
    return x * (2 - x)


def _tails(
    rate: Array, losses: Array, gains: Array, n: Array, alpha: Array
) -> tuple[Array, Array, Array]:
    """P(so many gains or more), P(so few losses or fewer), and whether their combination rises."""
    zeros, loss_rate = n - gains - losses, np.minimum((alpha + rate) / (1 - rate), 1)
    of_gains, gains_slope = _beta_cdf(gains, n - gains + 1, rate)
    of_losses, losses_slope = _beta_cdf(zeros, losses + 1, 1 - loss_rate)
    with np.errstate(under="ignore"):
        return of_gains, of_losses, gains_slope * (1 - rate) ** 2 / (2 + 2 * alpha) > losses_slope


def _beta_cdf(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    """P(Binomial(a + b - 1, x) >= a), and the slope of its logarithm in x."""
    is_sure, a = a == 0, np.maximum(a, 1)
    cdf = np.where(is_sure, 1.0, special.betainc(a, b, x))
    log_density = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
    with np.errstate(all="ignore"):
        slope = np.where(cdf < FLOOR**2, FLOOR**-2, np.exp(log_density) / cdf)
    return cdf, np.where(is_sure, 0.0, slope)
