"""P-values for the hypothesis that a risk exceeds `alpha`. All functions broadcast.

Where losses can be negative, `alpha` may be 0. To pass then shows that the gains make up for them.

`etcstat.bounds` turns each into an upper confidence bound, and `halts_needed` compares their power.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array, Number
from etcstat._base.checks import check_flag, make_rng
from etcstat.pvalues._betting import MIXTURE_BETS, betting_pvalues
from etcstat.pvalues._binomial import binomial_cdf, critical_counts, hoeffding_bentkus_pvalues
from etcstat.pvalues._significance import AdaptiveTest, MixtureTest, UnconditionalTest
from etcstat.pvalues._sums import (
    Sums,
    as_alphas,
    as_amounts,
    as_shares,
    broadcast,
    shuffled_samples,
    signed_sums,
    sums_of_losses,
    sums_with_squares,
    unsigned_sums,
)
from etcstat.pvalues._trinomial import trinomial_pvalues
from etcstat.pvalues._wsr import wsr_pvalues

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

__all__ = [
    "Sums",
    "adaptive",
    "betting",
    "binomial",
    "critical_count",
    "hoeffding_bentkus",
    "mixture",
    "trinomial",
    "unconditional",
    "wsr",
]


@overload
def binomial(loss_sum: Number, n: Number, alpha: Number) -> float: ...
@overload
def binomial(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Array: ...
def binomial(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> float | Array:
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
    alpha = as_alphas(alpha, signed=False)
    sums = unsigned_sums(loss_sum, n, integer_valued=True, alpha=alpha)
    return binomial_cdf(sums.loss_sum, sums.n, alpha)[()]


@overload
def hoeffding_bentkus(loss_sum: Number, n: Number, alpha: Number) -> float: ...
@overload
def hoeffding_bentkus(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Array: ...
def hoeffding_bentkus(loss_sum: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> float | Array:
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
    alpha = as_alphas(alpha, signed=False)
    sums = unsigned_sums(loss_sum, n, integer_valued=False, alpha=alpha)
    return hoeffding_bentkus_pvalues(sums.loss_sum, sums.n, alpha)[()]


def mixture(
    losses: ArrayLike, alpha: ArrayLike, *, signed: bool = False, axis: int | None = -1
) -> np.float64 | Array:
    """Calibration's p-value for fractional losses, from a mixture of fixed bets.

    It reads the losses themselves, in any order, and rounds each up to a multiple of 2**-24.
    Unless `signed`, it is at most 1.5 times that of `hoeffding_bentkus` on the rounded losses.

    Parameters
    ----------
    losses : array_like of float
        The loss of each sequence, along `axis`. Any other axes hold separate samples.
    alpha : array_like of float
        The tolerated risk, which may be 0 if `signed`. It broadcasts with the samples.
    signed : bool, default False
        Whether the losses lie in [-1, 1], and not in [0, 1]. Pass True whenever a loss could be
        negative, even if none in the sample is.
    axis : int or None, default -1
        The axis along which each sample lies. With None, all the losses are one sample.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.mixture([0.05, 0.11] * 150, 0.1).round(3))
    0.015
    """
    signed = check_flag(signed, "signed")
    alpha = as_alphas(alpha, signed=signed)
    sums = sums_of_losses(losses, MIXTURE_BETS, signed=signed, axis=axis, alpha=alpha)
    return MixtureTest(signed=signed).pvalues(sums, alpha, 1)[()]


def wsr(
    losses: ArrayLike,
    alpha: ArrayLike,
    delta: ArrayLike,
    seed: Seed = None,
    *,
    axis: int | None = -1,
) -> np.float64 | Array:
    """The p-value of Waudby-Smith and Ramdas, for losses in [0, 1].

    Its bets follow the running variance, so it shuffles each sample first, and its result is
    random. Calibration does not take it as `pvalue`.

    Parameters
    ----------
    losses : array_like of float
        The loss of each sequence, along `axis`. Any other axes hold separate samples.
    alpha : array_like of float
        The tolerated risk. It broadcasts with the samples.
    delta : array_like of float
        The level that you will compare the p-value with, chosen beforehand. The p-value is valid
        at every level, but its bets are sized for this one.
    seed : int or numpy.random.Generator, optional
        For the shuffle, which is fresh by default. Keep the first result: the best of several
        shuffles is not valid. In a simulation, pass one Generator to all the calls.
    axis : int or None, default -1
        The axis along which each sample lies. With None, all the losses are one sample.

    References
    ----------
    Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting",
    arXiv:2010.09686.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.wsr([0.05, 0.11] * 150, 0.1, 0.01, seed=0).round(3))
    0.003
    """
    alpha = as_alphas(alpha, signed=False)
    delta = as_shares(delta, "delta")
    samples = shuffled_samples(losses, axis, make_rng(seed), alpha=alpha, delta=delta)
    return wsr_pvalues(samples, alpha, delta)[()]


@overload
def adaptive(
    loss_sum: Number, square_sum: Number, n: Number, alpha: Number, *, gain_sum: Number | None = ...
) -> float: ...
@overload
def adaptive(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    alpha: ArrayLike,
    *,
    gain_sum: ArrayLike | None = ...,
) -> Array: ...
def adaptive(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    alpha: ArrayLike,
    *,
    gain_sum: ArrayLike | None = None,
) -> float | Array:
    """A p-value for losses in [0, 1] or [-1, 1], which is smaller when they vary less.

    It needs only sums, so it must allow for the worst losses that have them. `mixture` need not.
    Without `gain_sum` it is at most 1.18 times that of `hoeffding_bentkus`.

    Parameters
    ----------
    loss_sum : array_like of float
        The sum of the positive losses.
    square_sum : array_like of float
        The sum of the squares of all the losses, or an upper bound on it.
    n, alpha : array_like
        As for `binomial`. With `gain_sum`, `alpha` may be 0.
    gain_sum : array_like of float, optional
        The sum of the negative losses, as a positive number. Pass it whenever a loss could be
        negative, even if none in the sample is.

    Examples
    --------
    These 500 losses have a mean of 0.08 and a standard deviation of 0.03.

    >>> from etcstat import pvalues
    >>> print(pvalues.adaptive(40, 3.65, 500, 0.1).round(3))
    0.002
    """
    signed = gain_sum is not None
    alpha = as_alphas(alpha, signed=signed)
    sums = sums_with_squares(loss_sum, square_sum, n, gain_sum, alpha=alpha)
    return AdaptiveTest(signed=signed).pvalues(sums, alpha, 1)[()]


@overload
def unconditional(
    losses: Number, gains: Number, n: Number, alpha: Number, *, delta: Number = ...
) -> float: ...
@overload
def unconditional(
    losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike, *, delta: ArrayLike = ...
) -> Array: ...
def unconditional(
    losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike, *, delta: ArrayLike = 0.01
) -> float | Array:
    """The sharpest p-value here for losses in {-1, 0, 1}, from exact sums over both counts.

    Parameters
    ----------
    losses, gains : array_like of int
        How many of the `n` sequences had a loss of 1, and of -1.
    n, alpha : array_like
        As for `binomial`, but `alpha` may be 0. Beyond 20,000 sequences, the p-value is that of
        `trinomial`.
    delta : array_like of float, default 0.01
        The level that you will compare the p-value with, chosen beforehand. The p-value is valid
        at every level, but sharpest at this one, and never below `delta` / 200.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.unconditional(35, 20, 300, 0.1, delta=0.05).round(3))
    0.029
    """
    alpha = as_alphas(alpha, signed=True)
    delta = as_shares(delta, "delta")
    sums = signed_sums(losses, gains, n, alpha=alpha, delta=delta)
    return UnconditionalTest().pvalues(sums, alpha, delta)[()]


@overload
def trinomial(losses: Number, gains: Number, n: Number, alpha: Number) -> float: ...
@overload
def trinomial(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Array: ...
def trinomial(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> float | Array:
    """A p-value for losses in {-1, 0, 1}, from exact binomial tails of the gains and the losses.

    The parameters are those of `unconditional`, without `delta`. That p-value is nearly always
    smaller.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.trinomial(35, 20, 300, 0.1).round(3))
    0.055
    """
    alpha = as_alphas(alpha, signed=True)
    sums = signed_sums(losses, gains, n, alpha=alpha)
    return trinomial_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha)[()]


@overload
def betting(losses: Number, gains: Number, n: Number, alpha: Number) -> float: ...
@overload
def betting(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> Array: ...
def betting(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, alpha: ArrayLike) -> float | Array:
    """A p-value for losses in {-1, 0, 1}: the reciprocal of the mean wealth of fixed bets.

    The parameters are those of `trinomial`. That test is slower, but needs fewer sequences
    unless few of their losses are 0.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> print(pvalues.betting(35, 20, 300, 0.1).round(3))
    0.432
    """
    alpha = as_alphas(alpha, signed=True)
    sums = signed_sums(losses, gains, n, alpha=alpha)
    return betting_pvalues(sums.loss_sum, sums.gain_sum, sums.n, alpha)[()]


@overload
def critical_count(n: Number, alpha: Number, delta: Number) -> int: ...
@overload
def critical_count(n: ArrayLike, alpha: ArrayLike, delta: ArrayLike) -> Array: ...
def critical_count(n: ArrayLike, alpha: ArrayLike, delta: ArrayLike) -> int | Array:
    """The most losses among `n` whose `binomial` p-value is at most `delta`; -1 if none is.

    Examples
    --------
    >>> from etcstat import pvalues
    >>> pvalues.critical_count([43, 44, 374], 0.1, 0.01)
    array([-1,  0, 24])
    """
    alpha = as_alphas(alpha, signed=False)
    delta = as_shares(delta, "delta")
    (n,) = broadcast({"alpha": alpha, "delta": delta}, n=as_amounts(n, "n"))
    counts = critical_counts(n, alpha, delta)
    return int(counts) if counts.ndim == 0 else counts
