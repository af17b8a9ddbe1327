"""The arguments of `pvalues` and `bounds`: checked, broadcast together and gathered as `Counts`."""

import numpy as np
from numpy.typing import ArrayLike

from etcstat._base.arrays import Array, as_floats
from etcstat._guarantee.counts import Counts

ROUNDING = 1e-6  # Sums may break their limits by this share, as float32 sums do.
UNDERFLOW = 1e-290  # The squares of tiny losses vanish.


def unsigned(loss_sum: ArrayLike, n: ArrayLike, *, whole: bool, **levels: Array) -> Counts:
    """For losses of 0 or 1, or if not `whole`, in [0, 1]. The counts take the shape of `levels`."""
    losses, n = broadcast(
        levels, loss_sum=amount(loss_sum, "loss_sum", whole=whole), n=amount(n, "n")
    )
    _check_at_most_n(losses, n, "loss_sum")
    return Counts(n, losses, np.zeros(n.shape), losses)


def signed(losses: ArrayLike, gains: ArrayLike, n: ArrayLike, **levels: Array) -> Counts:
    """For losses of -1, 0 or 1."""
    losses, gains, n = broadcast(
        levels, losses=amount(losses, "losses"), gains=amount(gains, "gains"), n=amount(n, "n")
    )
    _check_at_most_n(losses + gains, n, "losses + gains")
    return Counts.of_whole_losses(n, losses, gains)


def with_squares(
    loss_sum: ArrayLike,
    square_sum: ArrayLike,
    n: ArrayLike,
    gain_sum: ArrayLike | None,
    **levels: Array,
) -> Counts:
    """For losses in [0, 1], or with `gain_sum`, in [-1, 1]."""
    sums = {"loss_sum": loss_sum, "square_sum": square_sum, "gain_sum": gain_sum}
    checked = {name: amount(x, name, whole=False) for name, x in sums.items() if x is not None}
    n, losses, squares, *given = broadcast(levels, n=amount(n, "n"), **checked)
    gains = given[0] if given else np.zeros(n.shape)
    _check_at_most_n(losses + gains, n, "loss_sum + gain_sum" if given else "loss_sum")
    _check_at_most_n(squares, n, "square_sum")
    least = (losses + gains) ** 2 / np.maximum(n, 1)
    if (below := squares < least * (1 - ROUNDING) - UNDERFLOW).any():
        raise ValueError(
            f"square_sum is {squares[below][0]:g}, but losses with these sums have at least "
            f"{least[below][0]:g}. Pass the sum of the squared losses, not their variance."
        )
    return Counts(n, losses, gains, squares)


def amount(values: ArrayLike, name: str, *, whole: bool = True) -> Array:
    array = as_floats(values, name).astype(np.float64)
    if (bad := array[~((array >= 0) & (array <= 2**53))]).size:
        raise ValueError(f"{name} must be a finite number that is not negative, not {bad[0]:g}.")
    if whole and (bad := array[array != np.floor(array)]).size:
        hint = " For fractional losses, use adaptive or hoeffding_bentkus." * (name != "n")
        raise ValueError(f"{name} must be a whole number, not {bad[0]}.{hint}")
    return array


def share(values: ArrayLike, name: str) -> Array:
    array = as_floats(values, name).astype(np.float64)
    if (bad := array[~((array > 0) & (array < 1))]).size:
        raise ValueError(f"{name} must be strictly between 0 and 1, not {bad[0]:g}.")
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
