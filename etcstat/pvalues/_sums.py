"""The sums that every test reads, and how the arguments of `pvalues` and `bounds` become them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array, as_floats
from etcstat._base.checks import check_count

UNITS = 2.0**24  # Every term of a sum is a whole number of 1 / UNITS, so any order is exact.
ROUNDING = 1e-6  # Sums may break their limits by this share, as float32 sums do.
UNDERFLOW = 1e-290  # The squares of tiny losses vanish.


class Sums(NamedTuple):
    """What a test reads: arrays of one shape. Each entry sums over some independent sequences.

    Attributes
    ----------
    n : ndarray
        How many there are.
    loss_sum : ndarray
        The sum of their positive losses.
    gain_sum : ndarray
        The sum of their negative losses, as a positive number.
    square_sum : ndarray
        The sum of their squared losses, rounded up.
    """

    n: Array
    loss_sum: Array
    gain_sum: Array
    square_sum: Array

    @classmethod
    def of_integer_losses(cls, n: Array, losses: Array, gains: Array) -> "Sums":
        """For losses of -1, 0 or 1."""
        return cls(n, losses, gains, losses + gains)

    def at(self, index: Any) -> "Sums":
        return Sums._make([field[index] for field in self])


class BetSums(Sums):
    """The four sums, and for each bet b of a mixture the sum of log(1 - bL), rounded down."""

    log_sums: Array  # (bets, *shape)

    def at(self, index: Any) -> Sums:
        return sums_from([field[index] for field in fields_of(self)])


def fields_of(sums: Sums) -> list[Array]:
    """The four sums, and then those of any bets."""
    return [*sums, *sums.log_sums] if isinstance(sums, BetSums) else [*sums]


def sums_from(fields: Sequence[Array] | Array) -> Sums:
    """The inverse of `fields_of`."""
    if len(fields) == (plain := len(Sums._fields)):
        return Sums(*fields)
    sums = BetSums(*fields[:plain])
    sums.log_sums = np.asarray(fields[plain:])
    return sums


def as_samples(losses: ArrayLike, axis: int | None, *, signed: bool, if_negative: str) -> Array:
    """Losses in [0, 1], or in [-1, 1], with each sample along the last axis.

    `if_negative` is the cure for a loss that only the wider range allows.
    """
    values = as_floats(losses, "losses").astype(np.float64)
    if values.ndim == 0:
        raise ValueError(f"losses must hold the loss of each sequence, not the one sum {values:g}.")
    lowest = -1 if signed else 0
    outside = np.argwhere(~((values >= lowest) & (values <= 1)))
    if len(outside) > 0:
        place = outside[0].tolist()
        value = values[tuple(place)]
        cure = "Scale them by bounds that you know beforehand."
        if np.isnan(value):
            cure = "Count a missing loss as 1."
        elif -1 <= value < 0:
            cure = if_negative
        raise ValueError(f"losses{place} is {value:g}, but must lie in [{lowest}, 1]. {cure}")

    if axis is None:
        return values.ravel()
    if check_count(axis, "axis", least=-values.ndim) >= values.ndim:
        raise ValueError(
            f"axis is {axis}, but losses has the shape {values.shape}. Pass the axis along which "
            "a sample lies, or None if all the losses are one sample."
        )
    return np.moveaxis(values, axis, -1)


def shuffled_samples(
    losses: ArrayLike, axis: int | None, rng: np.random.Generator, **levels: Array
) -> Array:
    """Losses in [0, 1], with each sample along the last axis in a random order of its own."""
    cure = "For losses in [-1, 1], pass (losses + 1) / 2, whose risk is (risk + 1) / 2."
    values = as_samples(losses, axis, signed=False, if_negative=cure)
    broadcast(levels, **{"the samples in losses": np.empty(values.shape[:-1])})
    return rng.permuted(values, axis=-1)


def sums_of_losses(
    losses: ArrayLike, bets: Array, *, signed: bool, axis: int | None = -1, **levels: Array
) -> Sums:
    """For losses in [0, 1], or in [-1, 1], rounded as calibration does."""
    cure = "Pass signed=True if a loss can be negative."
    values = as_samples(losses, axis, signed=signed, if_negative=cure)
    values = np.ceil(values * UNITS) / UNITS
    fields = [
        np.full(values.shape[:-1], float(values.shape[-1])),
        np.maximum(values, 0).sum(axis=-1),
        np.maximum(-values, 0).sum(axis=-1),
        np.ceil(values**2 * UNITS).sum(axis=-1) / UNITS,
        *(np.floor(np.log(1 - bet * values) * UNITS).sum(axis=-1) / UNITS for bet in bets),
    ]
    shape = broadcast(levels, **{"the samples in losses": fields[0]})[0].shape
    return sums_from([np.broadcast_to(field, shape) for field in fields])


def unsigned_sums(
    loss_sum: ArrayLike, n: ArrayLike, *, integer_valued: bool, **levels: Array
) -> Sums:
    """For losses in [0, 1], or of only 0 and 1. The counts take the shape of `levels`."""
    losses, n = broadcast(
        levels,
        loss_sum=as_amounts(loss_sum, "loss_sum", integer_valued=integer_valued),
        n=as_amounts(n, "n"),
    )
    _check_at_most_n(losses, n, "loss_sum")
    return Sums(n, losses, np.zeros(n.shape), losses)


def signed_sums(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, **levels: Array) -> Sums:
    """For losses of -1, 0 or 1."""
    losses, gains, n = broadcast(
        levels,
        losses=as_amounts(losses, "losses"),
        gains=as_amounts(gains, "gains"),
        n=as_amounts(n, "n"),
    )
    _check_at_most_n(losses + gains, n, "losses + gains")
    return Sums.of_integer_losses(n, losses, gains)


def sums_with_squares(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    gain_sum: ArrayLike | None,
    **levels: Array,
) -> Sums:
    """For losses in [0, 1], or with `gain_sum`, in [-1, 1]."""
    sums = {"loss_sum": loss_sum, "square_sum": square_sum, "gain_sum": gain_sum}
    checked = {
        name: as_amounts(x, name, integer_valued=False) for name, x in sums.items() if x is not None
    }
    n, losses, squares, *given = broadcast(levels, n=as_amounts(n, "n"), **checked)
    gains = given[0] if given else np.zeros(n.shape)
    _check_at_most_n(losses + gains, n, "loss_sum + gain_sum" if given else "loss_sum")
    _check_at_most_n(squares, n, "square_sum")
    least = (losses + gains) ** 2 / np.maximum(n, 1)
    if (below := squares < least * (1 - ROUNDING) - UNDERFLOW).any():
        raise ValueError(
            f"square_sum is {squares[below][0]:g}, but losses with these sums have at least "
            f"{least[below][0]:g}. Pass the sum of the squared losses, not their variance."
        )
    return Sums(n, losses, gains, squares)


def as_amounts(values: ArrayLike, name: str, *, integer_valued: bool = True) -> Array:
    array = as_floats(values, name).astype(np.float64)
    if (bad := array[~((array >= 0) & (array < np.inf))]).size:
        raise ValueError(f"{name} must be a finite number that is not negative, not {bad[0]:g}.")
    if (bad := array[array > 2**53]).size:
        raise ValueError(
            f"{name} is {bad[0]:g}, but must be at most 2**53, about 9e15, since floats cannot "
            "count exactly beyond that. Pass the sums over fewer sequences."
        )
    if integer_valued and (bad := array[array != np.floor(array)]).size:
        hint = "" if name == "n" else " For fractional losses, use mixture or hoeffding_bentkus."
        raise ValueError(f"{name} must be a whole number, not {bad[0]}.{hint}")
    return array


def as_shares(values: ArrayLike, name: str) -> Array:
    array = as_floats(values, name).astype(np.float64)
    if (bad := array[~((array > 0) & (array < 1))]).size:
        raise ValueError(f"{name} must be strictly between 0 and 1, not {bad[0]:g}.")
    return array


def as_alphas(values: ArrayLike, *, signed: bool) -> Array:
    """Tolerated risks. They may be 0 only where gains can make up for the losses."""
    array = as_floats(values, "alpha").astype(np.float64)
    if not signed:
        if (array == 0).any():
            raise ValueError(
                "alpha must be strictly between 0 and 1, not 0. No sample can show a risk of 0 "
                "unless losses can be negative, so pass a positive alpha."
            )
        return as_shares(array, "alpha")
    bad = array[~((array >= 0) & (array < 1))]
    if bad.size > 0:
        raise ValueError(f"alpha must be at least 0 and below 1, not {bad[0]:g}.")
    return array


def broadcast(levels: dict[str, Array], **arrays: Array) -> list[Array]:
    """The `arrays` in the shape that they have together with the `levels`."""
    shapes = {name: np.shape(array) for name, array in (arrays | levels).items()}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"These shapes do not broadcast together: {listed}.") from None
    return [np.broadcast_to(array, shape) for array in arrays.values()]


def _check_at_most_n(total: Array, n: Array, name: str) -> None:
    if (above := total > n).any():
        raise ValueError(
            f"{name} is {total[above][0]:g} where n is {n[above][0]:g}, but cannot exceed n. "
            "Are the arguments in the right order?"
        )
