"""Tables in memory, through column access and the array protocol alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.roles import Roles

_SOURCE = "The table"


def read_columns(frame: Any, roles: Roles) -> LongTable:
    names = _column_names(frame)
    # pandas may hold the id, step or group in its index.
    levels = getattr(getattr(frame, "index", None), "names", ())
    levels = [level for level in levels if level is not None and level not in names]
    names += levels
    found = roles.find(names, _SOURCE)
    roles.warn_of_near_misses(names, found, _SOURCE)
    table = LongTable(found, _SOURCE, "row")
    shapes = {}
    for role, index in found.items():
        name = names[index]
        cells = _as_array(frame.index.get_level_values(name) if name in levels else frame[name])
        shapes[name] = cells.shape
        if cells.ndim != 1 or len(set(shapes.values())) > 1:
            raise ValueError(
                f"{_SOURCE} needs flat columns of one length, but their shapes are {shapes}. "
                "Give one row for each step of each sequence, or pass arrays to Traces itself."
            )
        table.set_column(role, cells)
    return table


def _column_names(frame: Any) -> list[Any]:
    if isinstance(frame, Mapping):
        return list(frame)
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return list(frame.dtype.names)
    if hasattr(frame, "__len__"):  # A lazy frame has none.
        for attribute in ("column_names", "columns"):  # An Arrow table's `columns` are its data.
            # Asked of the class, since pandas also offers each column as an attribute.
            if hasattr(type(frame), attribute):
                return list(getattr(frame, attribute))
    raise TypeError(
        "The table must be a data frame, a dict of columns, a structured array or a list of "
        f"dicts, not {type(frame).__name__}. Collect a lazy frame; read a file with Traces.load."
    )


def _as_array(column: Any) -> Array:
    """Without letting NumPy make 3 and "3" alike, drop a mask, or pad strings to the longest."""
    if np.ma.is_masked(column):
        column = column.tolist()
    if isinstance(column, list | tuple | range):
        return np.fromiter(column, dtype=object, count=len(column))
    if not hasattr(column, "__array__"):
        return np.asarray(column, dtype=object)
    # A column with a dtype of its own shows on one value what NumPy would make of it.
    foreign = not hasattr(getattr(column, "dtype", None), "kind")
    if foreign and np.asarray(column[:1]).dtype.kind in "UO":
        return np.asarray(column, dtype=object)
    cells = np.asarray(column)
    if cells.dtype.kind in "mM":  # These would turn into bare integers.
        return np.where(np.isnat(cells), "", cells.astype(str))
    return cells
