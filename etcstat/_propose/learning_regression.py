"""Ridge logistic regression whose coefficients change smoothly from stage to stage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from etcstat._base.arrays import Array

MOST_ITERATIONS, LONGEST_MOVE, TOLERANCE = 25, 1.5, 0.02


class Fold(NamedTuple):
    """One cell for each stage and row."""

    terms: Array  # (stages, rows, terms)
    safe: Array  # (stages, rows): the weight of the cell as a safe stop,
    unsafe: Array  # and as an unsafe one.


def fit_folds(
    folds: Sequence[Fold], offsets: Array, curves: Array, centre: Array, penalty: Array
) -> Array:
    """The (stages, terms) coefficients of the log odds of safety: on all folds, then without each.

    They are ``curves @ weights``, for (stages, curves) curves. The (curves, terms) weights are
    pulled towards `centre` by `penalty`. A stage's log odds also get its entry of `offsets`.
    """
    weights, ridge = centre.ravel() / 2, np.diag(penalty.ravel())
    for _ in range(MOST_ITERATIONS):
        coefficients = curves @ weights.reshape(centre.shape)
        parts = [_derivatives(fold, offsets, curves, coefficients) for fold in folds]
        gradient = sum(part[0] for part in parts) + ridge @ (weights - centre.ravel())
        hessian = sum(part[1] for part in parts) + ridge
        move, start = np.linalg.solve(hessian, gradient), weights
        weights = weights - move / max(1, abs(move).max() / LONGEST_MOVE)
        if abs(move).max() < TOLERANCE:
            break
    # Leaving a fold out moves the optimum so little that one more Newton step finds it.
    without = [start - np.linalg.solve(hessian - h, gradient - g) for g, h in parts]
    return curves @ np.reshape([weights, *without], (-1, *centre.shape))


def _derivatives(
    fold: Fold, offsets: Array, curves: Array, coefficients: Array
) -> tuple[Array, Array]:
    """The gradient and the Hessian of the fold's log loss, in the flattened weights."""
    log_odds = (fold.terms @ coefficients[..., None])[..., 0] + offsets[:, None]
    chance, weight = (1 + np.tanh(log_odds / 2)) / 2, fold.safe + fold.unsafe
    gradient = curves.T @ ((weight * chance - fold.safe)[:, None] @ fold.terms)[:, 0]
    by_stage = (fold.terms * (weight * chance * (1 - chance))[..., None]).swapaxes(
        1, 2
    ) @ fold.terms
    hessian = np.tensordot(curves[:, :, None] * curves[:, None], by_stage, axes=(0, 0))
    return gradient.ravel(), hessian.swapaxes(1, 2).reshape(gradient.size, gradient.size)
