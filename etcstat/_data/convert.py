"""From the containers that users have to plain NumPy arrays, without needless copies."""

from __future__ import annotations

import reprlib
from collections.abc import Sized
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, row_chunks, within
from etcstat._base.limits import check_size

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlist = 20


def show(value: object) -> str:
    """A repr that stays short whatever the data hold."""
    return _SHORT.repr(value)


def describe_place(index: Any) -> str:
    return f"row {index[0]}" + (f", step {index[1] + 1}" if len(index) > 1 else "")


def find_cell(values: Array, is_sought: Any, lengths: Array | None) -> tuple[int, ...] | None:
    """The index of the first such cell outside the padding, found a chunk of rows at a time."""
    for rows in row_chunks(values):
        sought = is_sought(values[rows])
        if lengths is not None:
            sought = sought & within(lengths[rows], values.shape[1])
        if sought.any():
            row, *others = np.argwhere(sought)[0].tolist()
            return (rows.start + row, *others)
    return None


def refuse_cells(values: Array, is_bad: Any, lengths: Array | None, message: str) -> None:
    """Raise `message`, with `place` and `value` filled in, for the first bad cell of data."""
    if index := find_cell(values, is_bad, lengths):
        raise ValueError(message.format(place=describe_place(index), value=values[index]))


def as_scalar(cell: Any) -> Any:
    """One cell as a plain Python value, and None if it is missing."""
    if type(cell) in (str, int, bool):
        return cell
    if isinstance(cell, Enum):
        cell = cell.value if isinstance(cell.value, str | Real) else cell.name
    if getattr(cell, "ndim", None) == 0 and hasattr(cell, "item"):  # NumPy's, or a tensor.
        cell = None if getattr(cell, "mask", False) else cell.item()
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, str):
        return str.__str__(cell)
    try:
        if getattr(cell, "ndim", 0) == 0 and cell != cell:
            return None
    except TypeError:  # pandas.NA has no truth value.
        return None
    if isinstance(cell, float | int) or not isinstance(cell, Real | Decimal):
        return cell
    number: Any = cell  # A fraction or a decimal.
    return int(number) if abs(number) < np.inf and number == int(number) else float(number)


def as_array(values: Any, name: str) -> Array:
    """Lists, arrays, frames, their columns and CPU tensors, as an array.

    NumPy alone would drop masks and Arrow's nulls, make 3 and "3" alike, and pad every string to
    the longest. Such values come back as objects.
    """
    if hasattr(type(values), "detach"):
        values = values.detach()
        if "bfloat16" in str(values.dtype):  # NumPy has no such type.
            values = values.float()
    if isinstance(values, np.ndarray):
        if np.any(getattr(values, "mask", False)):
            blank = np.nan if values.dtype.kind == "f" else np.array(None)
            return np.where(np.ma.getmaskarray(values), blank, values)
        return np.asarray(values)
    if hasattr(type(values), "column_names"):  # An Arrow table.
        columns = [as_array(column, name) for column in values.columns]
        return np.stack(columns, axis=1, dtype=_common_type(columns))
    if hasattr(type(values), "to_pylist") and values.null_count:
        return np.fromiter(values.to_pylist(), object, len(values))
    try:
        array = np.asarray(values, object if _starts_as_text(values) else None)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(values, list | tuple) and all(hasattr(item, "detach") for item in values):
            return as_array([as_array(item, name) for item in values], name)
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.kind in "SU" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return array


def _starts_as_text(values: Any) -> bool:
    if isinstance(values, list | tuple):
        while isinstance(values, list | tuple) and values:
            values = values[0]
        return isinstance(values, str | bytes) or (isinstance(values, float) and values != values)
    # A Polars column shows on one value what NumPy would make of it.
    is_polars = hasattr(type(values), "null_count") and hasattr(type(values), "dtype")
    return is_polars and np.asarray(values[:1]).dtype.kind in "UO"


def _common_type(arrays: list[Array]) -> type | None:
    return None if all(array.dtype.kind in "biuf" for array in arrays) else object


def without_padding(array: Array, lengths: Array | None) -> Array:
    """Objects past a sequence's end may be of any type, so its first cell takes their place."""
    if lengths is None or array.dtype.kind != "O":
        return array
    inside = within(lengths, array.shape[1])
    return np.where(inside.reshape(inside.shape + (1,) * (array.ndim - 2)), array, array[:, :1])


def as_floats(values: Any, name: str) -> Array:
    """Real numbers as float32 or float64, whichever holds them exactly. A null becomes NaN."""
    array = as_array(values, name)
    if array.dtype.kind == "O" and not any(isinstance(item, str) for item in array.flat):
        try:
            array = _objects_as_floats(array)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} must hold only real numbers: {error}.") from None
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "OSUT" else array.dtype
        raise TypeError(f"{name} must hold real numbers, not {found}. Convert it to floats.")
    narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.require(array, np.float32 if narrow else np.float64, "A")


def _objects_as_floats(array: Array) -> Array:
    try:
        return array.astype(np.float64)
    except TypeError:
        return np.array(list(map(as_scalar, array.flat)), np.float64).reshape(array.shape)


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
    cells = np.concatenate(rows, dtype=_common_type(rows))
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
    if (impossible := (stated < 1) | (stated > available)).any():
        row = impossible.argmax()
        raise ValueError(
            f"lengths is {stated[row]} at row {row}, but must be from 1 to {available[row]}, "
            "the number of steps given for that sequence."
        )
    return stated


def as_confidence(values: Any, lengths: Any, name: str) -> tuple[Array, Array | None]:
    """An (n, T) array of floats, which may still hold NaN, and its lengths."""
    return padded_confidence(*as_sequences(values, name), lengths, name)


def padded_confidence(
    array: Array, found: Array | None, lengths: Any, name: str
) -> tuple[Array, Array | None]:
    """As `as_confidence`, from the result of `as_sequences`."""
    if array.ndim == 2 and array.size:
        lengths = as_lengths(lengths, found, array.shape)
        array = without_padding(array, lengths)
    confidence = as_floats(array, name)
    if confidence.shape[:1] == (0,):
        raise ValueError(f"{name} has no rows. Pass at least one sequence.")
    if confidence.ndim != 2 or confidence.shape[1] == 0:
        hints = {
            0: " If the model has none, pass np.zeros((n, T)).",
            1: " For one sequence, pass [confidence].",
            3: " For class probabilities, use Traces.from_probabilities or etcstat.scores.",
        }
        raise ValueError(
            f"{name} must have shape (n, T), a row for each sequence and a column for each step, "
            f"not {confidence.shape}.{hints.get(confidence.ndim, '')}"
        )
    return confidence, lengths


def as_step_names(names: Any) -> tuple[float, ...] | None:
    if names is None:
        return None
    values = as_floats(names, "step_names")
    if values.ndim != 1 or not np.isfinite(values).all() or (np.diff(values) < 0).any():
        raise ValueError("step_names must be a list of increasing numbers, one for each step.")
    return tuple(int(name) if name == int(name) else name for name in np.asarray(names).tolist())
