"""Confidence bounds as roots of a forward tail. Library inverses can be far off without warning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat.pvalues._binomial import binomial_cdf

SMALLEST, LARGEST = 1e-200, float(np.nextafter(1, 0))
GUESS_ERROR = 1e-11


def least_passing(
    passes: Callable[..., Array], *arguments: Any, guess: Any = None, tolerance: float = 0.0
) -> Array:
    """The least alpha at which `passes(alpha, *arguments)` holds, for each entry of the arguments.

    It is 0 if every alpha in (0, 1) passes and 1 if none does. Any other result passes, and the
    float before it, or one within the relative `tolerance`, does not. A `guess` only saves time.
    """
    shape = np.broadcast_shapes(*map(np.shape, arguments))
    columns = np.array([np.broadcast_to(part, shape).ravel() for part in arguments], float)
    failing, passing = np.zeros(columns.shape[1]), np.ones(columns.shape[1])

    def probe(alpha: Any) -> None:
        alpha = np.broadcast_to(alpha, failing.shape)
        is_open = passing - failing > tolerance * passing
        entries = np.flatnonzero(is_open & (failing < alpha) & (alpha < passing))
        if len(entries) > 0:
            passed = passes(alpha[entries], *columns[:, entries])
            passing[entries[passed]] = alpha[entries[passed]]
            failing[entries[~passed]] = alpha[entries[~passed]]

    if guess is not None:
        probe(np.ravel(guess) * (1 + GUESS_ERROR))
        probe(np.ravel(guess) * (1 - GUESS_ERROR))
    probe(LARGEST)
    probe(SMALLEST)
    passing[passing == SMALLEST] = 0
    # Positive floats are ordered as their bits are, so this takes at most 62 rounds.
    low, high = failing.view(np.int64), passing.view(np.int64)
    while ((high - low > 1) & (passing - failing > tolerance * passing)).any():
        probe((low + (high - low) // 2).view(np.float64))
    return passing.reshape(shape)


def binomial_bound(k: Any, n: Any, delta: Any, tolerance: float = 0.0) -> Array:
    """The least rate at which k or fewer successes in n have a chance of at most delta."""
    return least_passing(
        lambda rate, k, n, delta: binomial_cdf(k, n, rate) <= delta,
        k,
        n,
        delta,
        guess=special.betainccinv(np.add(k, 1), np.subtract(n, k), delta),
        tolerance=tolerance,
    )
