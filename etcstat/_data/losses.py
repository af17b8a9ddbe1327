"""Losses and quality that the user supplies: booleans if declared binary, and floats otherwise."""

import numpy as np

from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import check_flag
from etcstat._data.convert import as_floats, as_scalar, refuse_cells


def as_custom_losses(values: Array, lengths: Array | None, binary: bool | None) -> Array:
    scaling = (
        "Count improvements as 0, then divide the losses and alpha by the largest loss that is "
        "possible (not the largest that you saw): losses / 100 for percentages."
    )
    losses = _as_shares(values, "losses", lengths, binary, scaling)
    not_zero = (
        "losses is {value} at the last step of {place}, but reading everything must lose nothing. "
        "Pass max(0, loss - loss at the last step)."
    )
    refuse_cells(at_last_step(losses, lengths), lambda chunk: chunk != 0, None, not_zero)
    return losses


def as_quality(values: Array, lengths: Array | None, binary: bool | None) -> Array:
    scaling = (
        "Scale it by the worst and best that are possible, not those that you saw: quality / 100 "
        "for percentages, or 1 - np.minimum(abs(error) / cap, 1) for errors, with a cap chosen "
        "beforehand."
    )
    return _as_shares(values, "quality", lengths, binary, scaling)


def _as_shares(
    values: Array, name: str, lengths: Array | None, binary: bool | None, scaling: str
) -> Array:
    """Only the type or `binary` makes them binary: a sample of zeros and ones proves nothing."""
    if values.dtype.kind == "O":
        is_boolean = all(isinstance(as_scalar(value), bool | None) for value in values.flat)
    else:
        is_boolean = values.dtype.kind == "b"
    binary = is_boolean if binary is None else check_flag(binary, "binary")
    if binary and values.dtype.kind == "b":
        return values

    shares = as_floats(values, name)
    missing = (
        " is NaN at {place}. Give every step a value, which may be the worst one where the model "
        "gave no answer, or pass lengths= for padding."
    )
    refuse_cells(shares, np.isnan, lengths, name + missing)
    outside = " is {value:g} at {place}, outside [0, 1]. "
    refuse_cells(shares, lambda chunk: (chunk < 0) | (chunk > 1), lengths, name + outside + scaling)
    if not binary:
        return shares
    fraction = " is {value:g} at {place}, but binary=True allows only 0 and 1. Leave it out."
    refuse_cells(shares, lambda chunk: (chunk != 0) & (chunk != 1), lengths, name + fraction)
    return shares.astype(bool)
