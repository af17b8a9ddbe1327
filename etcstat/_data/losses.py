"""Losses that the user supplies, checked."""

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import check_flag
from etcstat._data.convert import as_floats, refuse_cells


def as_custom_losses(values: Array, lengths: Array | None, binary: bool | None) -> Array:
    """The user's own losses: booleans if they are declared binary, and floats otherwise."""
    if values.dtype.kind == "O":  # Nested lists of booleans with None for padding.
        is_boolean = all(isinstance(value, bool | np.bool_ | None) for value in values.flat)
    else:
        is_boolean = values.dtype.kind == "b"
    binary = is_boolean if binary is None else check_flag(binary, "binary")
    losses = values if binary and values.dtype.kind == "b" else as_floats(values, "losses")

    missing = "losses is NaN at {place}. Give every step a loss, or pass lengths= for padding."
    refuse_cells(losses, np.isnan, lengths, missing)
    outside = (
        "losses is {value:g} at {place}, outside [0, 1]. Count improvements as 0, then divide the "
        "losses and alpha by the largest loss that is possible (not the largest that you saw)."
    )
    refuse_cells(losses, lambda chunk: (chunk < 0) | (chunk > 1), lengths, outside)
    not_zero = (
        "losses is {value} at the last step of {place}, but reading everything must lose nothing. "
        "Pass max(0, loss - loss at the last step)."
    )
    refuse_cells(at_last_step(losses, lengths), lambda chunk: chunk != 0, None, not_zero)
    if not binary:
        return losses
    fraction = "losses is {value:g} at {place}, but binary=True allows only 0 and 1. Leave it out."
    refuse_cells(losses, lambda chunk: (chunk != 0) & (chunk != 1), lengths, fraction)
    return losses.astype(bool, copy=False)
