"""Upper confidence bounds on a risk, one for each function in `pvalues`. All functions broadcast.

Each is the least `alpha` whose p-value is at most `delta`, so the true risk exceeds it with a
chance of at most `delta`. It is 1 if no `alpha` passes, as with no sequences. It is 0 if every
positive `alpha` passes, which shows that the gains make up for the losses; it is never negative.

`least_alpha` bounds the risk of a whole rule, from traces.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array, Number
from etcstat._base.checks import check_flag, make_rng
from etcstat.pvalues._betting import MIXTURE_BETS
from etcstat.pvalues._significance import (
    AdaptiveTest,
    BettingTest,
    BinomialTest,
    HoeffdingBentkusTest,
    MixtureTest,
    TrinomialTest,
    UnconditionalTest,
)
from etcstat.pvalues._sums import (
    as_shares,
    shuffled_samples,
    signed_sums,
    sums_of_losses,
    sums_with_squares,
    unsigned_sums,
)
from etcstat.pvalues._wsr import wsr_bounds

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

__all__ = [
    "adaptive",
    "betting",
    "binomial",
    "hoeffding_bentkus",
    "mixture",
    "trinomial",
    "unconditional",
    "wsr",
]


@overload
def binomial(loss_sum: Number, n: Number, delta: Number) -> float: ...
@overload
def binomial(loss_sum: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array: ...
def binomial(loss_sum: ArrayLike, n: ArrayLike, delta: ArrayLike) -> float | Array:
    """The exact bound of Clopper and Pearson, for losses that are 0 or 1.

    Parameters
    ----------
    loss_sum : array_like of int
        The number of losses.
    n : array_like of int
        The number of sequences.
    delta : array_like of float
        The tolerated chance that the true risk exceeds the bound.

    Examples
    --------
    >>> from etcstat import bounds
    >>> bounds.binomial([0, 7], 100, 0.01).round(3)
    array([0.045, 0.153])
    """
    delta = as_shares(delta, "delta")
    sums = unsigned_sums(loss_sum, n, integer_valued=True, delta=delta)
    return BinomialTest().upper_bound(sums, delta)[()]


@overload
def hoeffding_bentkus(loss_sum: Number, n: Number, delta: Number) -> float: ...
@overload
def hoeffding_bentkus(loss_sum: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array: ...
def hoeffding_bentkus(loss_sum: ArrayLike, n: ArrayLike, delta: ArrayLike) -> float | Array:
    """A bound for losses anywhere in [0, 1], from their sum alone.

    The parameters are those of `binomial`, but `loss_sum` may be fractional.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.hoeffding_bentkus(40, 500, 0.01).round(3))
    0.118
    """
    delta = as_shares(delta, "delta")
    sums = unsigned_sums(loss_sum, n, integer_valued=False, delta=delta)
    return HoeffdingBentkusTest().upper_bound(sums, delta)[()]


def mixture(
    losses: ArrayLike, delta: ArrayLike, *, signed: bool = False, axis: int | None = -1
) -> np.float64 | Array:
    """A bound for fractional losses, from the losses themselves in any order.

    The parameters are those of `pvalues.mixture`, with `delta` for `alpha`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.mixture([0.05, 0.11] * 250, 0.01).round(3))
    0.093
    """
    delta, signed = as_shares(delta, "delta"), check_flag(signed, "signed")
    sums = sums_of_losses(losses, MIXTURE_BETS, signed=signed, axis=axis, delta=delta)
    return MixtureTest(signed=signed).upper_bound(sums, delta)[()]


def wsr(
    losses: ArrayLike, delta: ArrayLike, seed: Seed = None, *, axis: int | None = -1
) -> np.float64 | Array:
    """The bound of Waudby-Smith and Ramdas, for losses in [0, 1]. Its shuffle makes it random.

    The parameters are those of `pvalues.wsr`, without `alpha`. With the same seed, this is the
    least `alpha` at which that p-value is at most `delta`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.wsr([0.05, 0.11] * 250, 0.01, seed=0).round(2))
    0.09
    """
    delta = as_shares(delta, "delta")
    samples = shuffled_samples(losses, axis, make_rng(seed), delta=delta)
    return wsr_bounds(samples, delta)[()]


@overload
def adaptive(
    loss_sum: Number, square_sum: Number, n: Number, delta: Number, *, gain_sum: Number | None = ...
) -> float: ...
@overload
def adaptive(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    *,
    gain_sum: ArrayLike | None = ...,
) -> Array: ...
def adaptive(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    *,
    gain_sum: ArrayLike | None = None,
) -> float | Array:
    """A bound for losses in [0, 1] or [-1, 1], which is tighter when they vary less.

    The parameters are those of `pvalues.adaptive`, with `delta` for `alpha`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.adaptive(40, 3.65, 500, 0.01).round(3))
    0.097
    """
    delta = as_shares(delta, "delta")
    sums = sums_with_squares(loss_sum, square_sum, n, gain_sum, delta=delta)
    return AdaptiveTest(signed=gain_sum is not None).upper_bound(sums, delta)[()]


@overload
def unconditional(losses: Number, gains: Number, n: Number, delta: Number) -> float: ...
@overload
def unconditional(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array: ...
def unconditional(
    losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> float | Array:
    """The sharpest bound here for losses in {-1, 0, 1}.

    Parameters
    ----------
    losses, gains : array_like of int
        How many of the `n` sequences had a loss of 1, and of -1.
    n, delta : array_like
        As for `binomial`. The p-value that this inverts takes the same `delta`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> bounds.unconditional(35, [20, 80], 300, 0.01).round(3)
    array([0.109, 0.   ])
    """
    delta = as_shares(delta, "delta")
    sums = signed_sums(losses, gains, n, delta=delta)
    return UnconditionalTest().upper_bound(sums, delta)[()]


@overload
def trinomial(losses: Number, gains: Number, n: Number, delta: Number) -> float: ...
@overload
def trinomial(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array: ...
def trinomial(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike) -> float | Array:
    """The bound from `pvalues.trinomial`. The parameters are those of `unconditional`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.trinomial(35, 20, 300, 0.01).round(3))
    0.119
    """
    delta = as_shares(delta, "delta")
    sums = signed_sums(losses, gains, n, delta=delta)
    return TrinomialTest().upper_bound(sums, delta)[()]


@overload
def betting(losses: Number, gains: Number, n: Number, delta: Number) -> float: ...
@overload
def betting(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array: ...
def betting(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, delta: ArrayLike) -> float | Array:
    """The bound from `pvalues.betting`. The parameters are those of `unconditional`.

    Examples
    --------
    >>> from etcstat import bounds
    >>> print(bounds.betting(35, 20, 300, 0.01).round(3))
    0.14
    """
    delta = as_shares(delta, "delta")
    sums = signed_sums(losses, gains, n, delta=delta)
    return BettingTest().upper_bound(sums, delta)[()]
