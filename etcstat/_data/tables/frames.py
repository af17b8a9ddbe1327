"""Tables in memory, through column access and the array protocol alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from etcstat._data.convert import as_array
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
    table = LongTable(found, _SOURCE, "row", names=names)
    shapes = {}
    for role, index in found.items():
        name = names[index]
        column = frame.index.get_level_values(name) if name in levels else frame[name]
        if isinstance(column, list | tuple):  # A cell may be a tuple, or True among numbers.
            column = np.fromiter(column, object, len(column))
        cells = as_array(column, f"column {name!r}")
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
