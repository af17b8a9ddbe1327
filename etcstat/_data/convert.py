"""From the containers that users have to plain NumPy arrays, without needless copies."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._base.limits import check_size


def describe_place(index: Any) -> str:
    return f"row {index[0]}" + (f", step {index[1] + 1}" if len(index) > 1 else "")


def refuse_cells(values: Array, is_bad: Any, lengths: Array | None, message: str) -> None:
    """Raise `message`, with `place` and `value` filled in, for the first bad cell of data."""
    for rows in row_chunks(values):
        bad = is_bad(values[rows])
        if lengths is not None:
            bad = bad & within(lengths[rows], values.shape[1])
        if bad.any():
            index = np.argwhere(bad)[0]
            index[0] += rows.start
            value = values[tuple(index)]
            raise ValueError(message.format(place=describe_place(index), value=value))


def as_array(values: Any, name: str) -> Array:
    """Lists, arrays, data-frame columns and CPU tensors, as an array."""
    if hasattr(values, "detach"):
        values = values.detach()
        if "bfloat16" in str(values.dtype):  # NumPy has no such type.
            values = values.float()
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        # np.asarray would drop the mask and expose whatever lies under it.
        missing = np.ma.getmaskarray(values)
        return np.where(missing, np.nan if values.dtype.kind == "f" else np.array(None), values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(values, list | tuple) and all(hasattr(item, "detach") for item in values):
            return as_array([as_array(item, name) for item in values], name)
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # NumPy would turn 3 and NaN into "3" and "nan".
    return array


def as_floats(values: Any, name: str) -> Array:
    """Real numbers as float32 or float64, whichever holds them exactly. None becomes NaN."""
    array = as_array(values, name)
    if array.dtype.kind == "O" and not any(isinstance(item, str) for item in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} must hold only real numbers: {error}.") from None
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "OSUT" else array.dtype
        raise TypeError(f"{name} must hold real numbers, not {found}. Convert it to floats.")
    narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.require(array, np.float32 if narrow else np.float64, "A")


def as_integers(values: Any, name: str) -> Array:
    array = as_array(values, name)
    if array.dtype.kind not in "iu":
        if array.dtype.kind == "b":
            raise TypeError(f"{name} must hold whole numbers, not booleans.")
        array = as_floats(array, name)
        broken = ~(np.abs(array) < 2**62) | (array != np.floor(array))
        if broken.any():
            raise ValueError(f"{name} must hold whole numbers, not {array[broken][0]}.")
    return array.astype(np.int64)


def as_sequences(values: Any, name: str) -> tuple[Array, Array | None]:
    """An array with a row for each sequence, and the rows' lengths if they had to be padded."""
    if not isinstance(values, list | tuple):
        values = as_array(values, name)
        if values.dtype.kind != "O" or values.ndim != 1:
            return values, None
    if not len(values) or not all(map(_is_sequence, values)):
        return as_array(values, name), None

    lengths = np.array([len(row) for row in values])
    if not lengths.all():
        raise ValueError(f"{name} has no steps in row {lengths.argmin()}. Drop that sequence.")
    check_size(len(lengths), lengths.max(), name, filled=lengths.sum())
    rows = [as_array(row, f"row {index} of {name}") for index, row in enumerate(values)]
    if len({row.shape[1:] for row in rows}) > 1:
        raise ValueError(f"{name} must have entries of one shape at every step of every row.")
    only_numbers = all(row.dtype.kind in "biuf" for row in rows)
    cells = np.concatenate(rows, dtype=None if only_numbers else object)
    shape = (len(rows), lengths.max(), *cells.shape[1:])
    padded = np.full(shape, np.nan if cells.dtype.kind in "fO" else 0, cells.dtype)
    padded[within(lengths, shape[1])] = cells
    return padded, lengths if lengths.min() < lengths.max() else None


def _is_sequence(row: Any) -> bool:
    is_scalar = isinstance(row, str | bytes) or getattr(row, "ndim", None) == 0
    return isinstance(row, Sized) and not is_scalar


def as_lengths(lengths: Any, found: Array | None, shape: tuple[int, ...]) -> Array | None:
    """Reconcile the `lengths` that were stated with those `found` in ragged lists."""
    if lengths is None:
        return found
    stated = as_integers(lengths, "lengths")
    if stated.shape != shape[:1]:
        raise ValueError(
            f"lengths must have shape ({shape[0]},), one for each sequence, not {stated.shape}."
        )
    available = np.broadcast_to(shape[1] if found is None else found, stated.shape)
    for row in np.flatnonzero((stated < 1) | (stated > available))[:1]:
        raise ValueError(
            f"lengths is {stated[row]} at row {row}, but must be from 1 to {available[row]}, "
            "the number of steps given for that sequence."
        )
    return stated


def as_confidence(values: Any, lengths: Any, name: str) -> tuple[Array, Array | None]:
    """An (n, T) array of floats, which may still hold NaN, and its lengths."""
    array, found = as_sequences(values, name)
    confidence = as_floats(array, name)
    if confidence.shape[:1] == (0,):
        raise ValueError(f"{name} has no rows. Pass at least one sequence.")
    if confidence.ndim != 2 or confidence.shape[1] == 0:
        hints = {
            1: " For one sequence, pass [confidence].",
            3: " For class probabilities, use Traces.from_probabilities or etcstat.scores.",
        }
        raise ValueError(
            f"{name} must have shape (n, T), a row for each sequence and a column for each step, "
            f"not {confidence.shape}.{hints.get(confidence.ndim, '')}"
        )
    return confidence, as_lengths(lengths, found, confidence.shape)


def as_step_names(names: Any) -> tuple[float, ...] | None:
    if names is None:
        return None
    values = as_floats(names, "step_names")
    if values.ndim != 1 or not np.isfinite(values).all() or (np.diff(values) < 0).any():
        raise ValueError("step_names must be a list of increasing numbers, one for each step.")
    return tuple(int(name) if name == int(name) else name for name in np.asarray(names).tolist())
