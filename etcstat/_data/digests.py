"""Digests of plain data, which are the same in every process and with every version of pandas.

Plain data is text, numbers, dates, paths and arrays, and containers and dataclasses of those. What
any other object does may depend on more than can be seen of it, so it has no digest.

Stored recordings and learned rules hold these digests, so none of them may change.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from etcstat._base.arrays import Array, as_array, as_scalar

SCALARS = str | int | float | None | date | time | timedelta | UUID  # Their text says it all.
Describe: TypeAlias = Callable[[Any], Any]  # It returns something whose repr is hashed.


def input_digest(value: Any) -> str | None:
    """None unless it is plain data. A list equals a tuple, and a path equals its text."""
    return _digest(_in_detail, value)


def answer_digest(value: Any) -> str | None:
    """It leaves out what `_detail` adds, since learned rules know their classes by it."""
    return _digest(partial(_in_outline, unit="us"), value)


def earlier_digests(value: Any, version: int) -> list[str]:
    """The digests that an input may have in a recording of version 1 or 2."""
    if version == 1:
        ways: list[Describe] = [_as_in_version_1]
    else:  # It took dates as they came: in nanoseconds from pandas 2, and microseconds from 3.
        ways = [partial(_in_outline, unit=unit) for unit in (None, "ns", "us")]
    digests = dict.fromkeys(_digest(describe, value) for describe in ways)
    return [digest for digest in digests if digest is not None]


def _digest(describe: Describe, value: Any) -> str | None:
    try:
        return hashlib.sha256(repr(describe(value)).encode()).hexdigest()[:16]
    except (TypeError, ValueError, RecursionError):
        return None


def _in_outline(value: Any, unit: str | None) -> Any:
    return _outline(_in_unit(value, unit), partial(_in_outline, unit=unit))


def _in_detail(value: Any) -> Any:
    if isinstance(value, date | time):  # Its repr would name the library of its time zone.
        return "time", value.isoformat()
    value = _in_unit(value, "us")
    outline = _outline(value, _in_detail)
    detail = _detail(value)
    return outline if detail is None else (detail, outline)


def _outline(value: Any, of: Describe) -> Any:
    """`of` describes the parts. Anything but plain data is a TypeError."""
    if is_dataclass(value) and not isinstance(value, type):
        return type(value).__name__, [of(getattr(value, field.name)) for field in fields(value)]
    value = as_scalar(value)
    if isinstance(value, SCALARS | complex):
        return value
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, list | tuple | range):
        return list(map(of, value))
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return sorted(repr(of(item)) for item in items)
    if hasattr(value, "tocoo"):  # A sparse array, which has many ways to store the same numbers.
        cells = value.tocoo(copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        order = np.lexsort(cells.coords)
        return of([cells.shape, np.array(cells.coords)[:, order], cells.data[order]])
    if hasattr(value, "to_numpy"):  # A frame or a column, whose names are content too.
        axes = getattr(value, "axes", [getattr(value, "columns", ())])
        return of([*map(np.asarray, axes), _cells(value)])
    if hasattr(value, "__dlpack__"):  # An array or a tensor.
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an array")
        if array.dtype.kind not in "biuf" or (array.dtype == np.uint64 and (array >> 63).any()):
            return of(array.tolist())
        widest = {"b": "?", "f": "<f8"}.get(array.dtype.kind, "<i8")
        return array.shape, hashlib.sha256(array.astype(widest).tobytes()).hexdigest()
    raise TypeError


def _detail(value: Any) -> Any:
    """What tells a value from unequal ones with the same outline, if there are any."""
    if isinstance(value, Enum):
        return type(value).__name__, value.name
    if is_dataclass(value):
        return [field.name for field in fields(value)]
    if isinstance(value, dict):
        return "dict"
    if isinstance(value, set | frozenset):
        return "set"
    if isinstance(value, bytes):
        return "bytes"
    if isinstance(value, Decimal | Fraction):
        return str(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return value.dtype.name, value.astype("<i8").tobytes()
    if hasattr(value, "to_numpy") and not hasattr(type(value), "columns"):
        return "column", str(getattr(value, "name", None))
    if getattr(value, "ndim", 0) and "float" in str(getattr(value, "dtype", "")):
        return "floats"
    return None


def _in_unit(value: Any, unit: str | None) -> Any:
    """NumPy's times in this unit, if that loses nothing. Anything else is returned as it is."""
    if unit is None or not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.name.endswith(("[s]", "[ms]", "[us]", "[ns]")):
        with suppress(OverflowError):
            converted = value.astype(f"{value.dtype.kind}8[{unit}]")
            if converted.astype(value.dtype).tobytes() == value.tobytes():
                return converted
    return value


def _cells(table: Any) -> Any:
    """One array, unless integers may have been rounded to share it with floats or nulls."""
    cells = np.asarray(table)
    if not _has_large_integers(cells, bits=53):
        return cells
    if not hasattr(type(table), "columns"):
        return as_array(table, "a column")
    if hasattr(type(table), "get_columns"):  # Polars.
        columns = table.get_columns()
    else:
        columns = [column for _, column in table.items()]
    return {number: as_array(column, "a column") for number, column in enumerate(columns)}


def _has_large_integers(cells: Array, bits: int) -> bool:
    """Whether floats stand where a significand of so many bits cannot tell integers apart."""
    if cells.dtype.kind != "f":
        return False
    sizes = abs(cells.astype(np.float64))
    return bool(((sizes >= 2.0**bits) & (sizes <= 2.0**64) & (sizes == np.floor(sizes))).any())


def _as_in_version_1(value: Any, depth: int = 4, parents: tuple[int, ...] = ()) -> Any:
    value = as_scalar(value)
    if isinstance(value, SCALARS):
        return value
    if depth < 0 or id(value) in parents:
        return None

    def of(part: Any, depth: int = depth) -> Any:
        return _as_in_version_1(part, depth, (*parents, id(value)))

    if hasattr(value, "__qualname__"):
        return value.__qualname__, getattr(getattr(value, "__code__", None), "co_code", None)
    if hasattr(value, "tocoo"):
        return of(value.toarray())
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an input")
        if array.dtype.kind not in "biuf":
            return of(array.tolist())
        if hasattr(value, "to_numpy") and _has_large_integers(array, bits=24):
            raise ValueError("Frames that differ in such an integer have one digest.")
        with np.errstate(over="ignore", under="ignore"):
            numbers = array.astype(np.float32) if array.dtype.kind == "f" else array
        return array.shape, hashlib.sha256(numbers.tobytes()).hexdigest()
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(of(item)) for item in items)
    if isinstance(value, Sequence):
        return list(map(of, value))
    with suppress(TypeError):
        return of(value.__reduce_ex__(2), depth - 1)
    return type(value).__qualname__
