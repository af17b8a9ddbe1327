"""P-values for the hypothesis that a risk exceeds `alpha`. All functions broadcast."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array
from etcstat._data.convert import as_floats
from etcstat._guarantee import tails
from etcstat._guarantee.trinomial import trinomial_pvalues

__all__ = ["betting", "binomial", "critical_count", "hoeffding_bentkus", "trinomial"]


def binomial(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Any:
    """The exact p-value for losses that are 0 or 1: P(Binomial(n, alpha) <= loss_sum).

    Parameters
    ----------
    loss_sum : array_like of int
        The number of losses. Pass the count itself: one rebuilt from a mean can be off by one.
    n : array_like of int
        The number of sequences. With none, the p-value is 1.
    alpha : array_like of float
        The tolerated risk.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> pvalues.binomial(0, [43, 44], 0.1).round(4)
    array([0.0108, 0.0097])
    """
    loss_sum, n, alpha = _broadcast(
        loss_sum=_amount(loss_sum, "loss_sum"), n=_amount(n, "n"), alpha=_share(alpha, "alpha")
    )
    _check_at_most_n(loss_sum, n, "loss_sum")
    return tails.binomial_cdf(loss_sum, n, alpha)[()]


def hoeffding_bentkus(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Any:
    """A p-value for losses anywhere in [0, 1], the smaller of Hoeffding's and Bentkus's bounds.

    The parameters are those of `binomial`, but `loss_sum` may be fractional.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, "Learn then Test", arXiv:2110.01052.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.hoeffding_bentkus(7, 100, 0.1).round(4))
    0.5601
    """
    loss_sum, n, alpha = _broadcast(
        loss_sum=_amount(loss_sum, "loss_sum", whole=False),
        n=_amount(n, "n"),
        alpha=_share(alpha, "alpha"),
    )
    _check_at_most_n(loss_sum, n, "loss_sum")
    return tails.hoeffding_bentkus(loss_sum, n, alpha)[()]


def trinomial(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Any:
    """A p-value for losses in {-1, 0, 1}, from exact binomial tails of the gains and the losses.

    Parameters
    ----------
    losses, gains : array_like of int
        How many of the `n` sequences had a loss of 1, and of -1.
    n, alpha : array_like
        As for `binomial`.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.trinomial(35, 20, 300, 0.1).round(3))
    0.055
    """
    return trinomial_pvalues(*_signed_counts(losses, gains, n, alpha))[()]


def betting(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Any:
    """A p-value for losses in {-1, 0, 1}: the reciprocal of the mean wealth of fixed bets.

    The parameters are those of `trinomial`, which is slower and nearly always smaller.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.betting(35, 20, 300, 0.1).round(3))
    0.432
    """
    return tails.betting(*_signed_counts(losses, gains, n, alpha))[()]


def critical_count(n: ArrayLike, alpha: ArrayLike, delta: ArrayLike) -> Any:
    """The most losses among `n` whose `binomial` p-value is at most `delta`; -1 if none is.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> pvalues.critical_count([43, 44, 374], 0.1, 0.01)
    array([-1,  0, 24])
    """
    n, alpha, delta = _broadcast(
        n=_amount(n, "n"), alpha=_share(alpha, "alpha"), delta=_share(delta, "delta")
    )
    return tails.critical_count(n, alpha, delta)[()]


def _signed_counts(
    losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    losses, gains, n, alpha = _broadcast(
        losses=_amount(losses, "losses"),
        gains=_amount(gains, "gains"),
        n=_amount(n, "n"),
        alpha=_share(alpha, "alpha"),
    )
    _check_at_most_n(losses + gains, n, "losses + gains")
    return losses, gains, n, alpha


def _amount(values: ArrayLike, name: str, *, whole: bool = True) -> Array:
    array = as_floats(values, name).astype(np.float64)
    for value in array[~((array >= 0) & (array <= 2**53))][:1]:
        raise ValueError(f"{name} must be a finite number that is not negative, not {value:g}.")
    for value in array[whole & (array != np.floor(array))][:1]:
        hint = " For fractional losses, use hoeffding_bentkus." if name == "loss_sum" else ""
        raise ValueError(f"{name} must be a whole number, not {value}.{hint}")
    return array


def _share(values: ArrayLike, name: str) -> Array:
    array = as_floats(values, name).astype(np.float64)
    for value in array[~((array > 0) & (array < 1))][:1]:
        raise ValueError(f"{name} must be strictly between 0 and 1, not {value:g}.")
    return array


def _broadcast(**arrays: Array) -> tuple[Array, ...]:
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"These shapes do not broadcast together: {shapes}.") from None


def _check_at_most_n(total: Array, n: Array, name: str) -> None:
    if (above := total > n).any():
        raise ValueError(
            f"{name} is {total[above][0]:g} where n is {n[above][0]:g}, but cannot exceed n. "
            "Are the arguments in the right order?"
        )
