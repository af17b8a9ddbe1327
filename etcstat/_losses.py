"""What it costs to stop each sequence at each step."""

import numpy as np

from etcstat._arrays import Array, as_floats, refuse_cells
from etcstat._checks import check_flag


def at_last_step(values: Array, lengths: Array | None) -> Array:
    if lengths is None:
        return values[:, -1].copy()
    return values[np.arange(len(values)), lengths - 1]


def disagreement(predictions: Array, final: Array, labels: Array | None) -> Array:
    """1 where the early answer is not the full input's."""
    return (predictions != final[:, None]).view(np.int8)


def gap(predictions: Array, final: Array, labels: Array | None) -> Array:
    """1 where the full input's answer is right and the early one is wrong."""
    losses = disagreement(predictions, final, labels)
    losses[np.flatnonzero(final != labels)] = 0
    return losses


def net(predictions: Array, final: Array, labels: Array | None) -> Array:
    """The gap, and -1 where only the early answer is right."""
    assert labels is not None
    losses = (predictions != labels[:, None]).view(np.int8)
    losses -= (final != labels)[:, None]
    return losses


FROM_PREDICTIONS = {"gap": gap, "net": net, "disagreement": disagreement}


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
