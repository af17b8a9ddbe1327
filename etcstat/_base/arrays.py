"""Plain NumPy arrays from the containers that users have, and small tools for them."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Number: TypeAlias = float | np.number[Any]

CHUNK_CELLS = 2**19

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlist = 20


def read_only(array: Array) -> Array:
    """A view that cannot be written through. The caller's own array keeps its flags."""
    view = array.view()
    view.setflags(write=False)
    return view


def row_chunks(array: Array) -> Iterator[slice]:
    """Slices of rows small enough that temporary copies do not matter."""
    size = max(1, CHUNK_CELLS * len(array) // max(1, array.size))
    return (slice(start, start + size) for start in range(0, len(array), size))


def within(lengths: Array, n_steps: int) -> Array:
    """The (n, n_steps) mask of the cells that are not padding."""
    return np.arange(n_steps) < lengths[:, None]


def at_last_step(values: Array, lengths: Array | None) -> Array:
    if lengths is None:
        return values[:, -1].copy()
    return values[np.arange(len(values)), lengths - 1]


def unreachable_as_nan(thresholds: Array) -> Array:
    """Replace inf by NaN, so that a plain `>=` is false even for an infinite confidence."""
    return np.where(thresholds == np.inf, np.nan, thresholds)


def show(value: object) -> str:
    """A repr that stays short whatever the data hold."""
    return _SHORT.repr(value)


def as_scalar(cell: Any) -> Any:
    """One cell as a plain Python value, and None if it is missing."""
    if type(cell) in (str, int, bool):
        return cell
    if isinstance(cell, Enum):
        cell = cell.value if isinstance(cell.value, str | Real) else cell.name
    if isinstance(cell, np.datetime64 | np.timedelta64) and isinstance(cell.item(), int):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")  # Python has no type for nanoseconds.
    if getattr(cell, "ndim", None) == 0 and hasattr(cell, "item"):  # NumPy's, or a tensor.
        cell = None if getattr(cell, "mask", False) else cell.item()
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, str):
        return str.__str__(cell)
    try:
        if not hasattr(cell, "shape") and cell != cell:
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
    if type(values) is np.ndarray:
        return values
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
        return np.stack(columns, axis=1, dtype=common_type(columns))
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
    if array.dtype.kind == "f" and _had_whole_numbers(values, array):
        as_rows = getattr(values, "rows", None) or getattr(values, "to_list", None)
        return np.array(as_rows() if as_rows else values, dtype=object)
    return array


def _had_whole_numbers(values: Any, floats: Array) -> bool:
    """Beside a null, integers come out as floats, which cannot tell large ones apart."""
    if isinstance(values, list | tuple) or hasattr(values, "dtypes") or hasattr(values, "schema"):
        is_inexact = (abs(floats) >= np.float64(2**53)) & np.isfinite(floats)
        if is_inexact.any():
            return True
    return "int" in str(getattr(values, "dtype", "")).lower()


def _starts_as_text(values: Any) -> bool:
    if isinstance(values, list | tuple):
        while isinstance(values, list | tuple) and values:
            values = values[0]
        return isinstance(values, str | bytes) or (isinstance(values, float) and values != values)
    # A Polars column shows on one value what NumPy would make of it.
    is_polars = hasattr(type(values), "null_count") and hasattr(type(values), "dtype")
    return is_polars and np.asarray(values[:1]).dtype.kind in "UO"


def common_type(arrays: list[Array]) -> type | None:
    return None if all(array.dtype.kind in "biuf" for array in arrays) else object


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
    floats = array.astype(np.float32 if narrow else np.float64, copy=False)
    return floats if floats.flags.aligned else floats.copy()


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


def without_repeats(values: Array) -> Array:
    """In the order of their first appearance."""
    return values[np.sort(np.unique(values, return_index=True)[1])]
