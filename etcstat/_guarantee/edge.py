"""The least alpha at which a fixed candidate passes: an upper confidence bound on its risk."""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.claims import Check
from etcstat._guarantee.columns import promised_columns
from etcstat.pvalues._inversion import SMALLEST
from etcstat.pvalues._sums import Sums


def least_alphas(check: Check, thresholds: Array, counts: Sums) -> Array:
    """For each candidate, the largest bound over the columns that the claim promises.

    It is 1 where no alpha passes. A bound takes dozens of tests, so only the likeliest worst
    column is bounded, and the others are tested at that bound until none fails.
    """
    test, alphas = check.test, np.zeros(len(thresholds))
    failing = promised_columns(thresholds, check.claim.control, counts.n.shape[1])
    guesses = rough_bounds(counts, test.sigmas)
    while len(rows := np.flatnonzero(failing.any(axis=1))) > 0:
        worst = np.where(failing[rows], guesses[rows], -np.inf).argmax(axis=1)
        bounds = test.upper_bound(Sums(*(field[rows, worst] for field in counts)))
        alphas[rows] = np.maximum(alphas[rows], bounds)
        failing[rows, worst] = failing[alphas == 1] = False
        cells = np.nonzero(failing)
        sums, at = Sums(*(field[cells] for field in counts)), alphas[cells[0]]
        failing[cells] = ~test.passes_at(sums, np.maximum(at, SMALLEST), test.delta)
    return alphas


def rough_bounds(counts: Sums, sigmas: float) -> Array:
    """A quick likeness of the upper bounds, after Wilson's. No promise rests on it."""
    n = np.maximum(counts.n, 1)
    net = counts.loss_sum - counts.gain_sum
    spread = np.maximum(counts.square_sum - net**2 / n, 0)
    bounds = (net + sigmas**2 / 2 + sigmas * np.sqrt(spread + sigmas**2 / 4)) / (n + sigmas**2)
    return np.where(counts.n > 0, bounds, 1.0)
