"""A table as it was read: compact columns, and the place that each row came from."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count, islice
from numbers import Real
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.convert import show
from etcstat._data.tables.spelling import TWO_READINGS, as_seconds, clean, parse_number, scalar

_BATCH_ROWS = 512  # Few enough to stay in the cache and out of the garbage collector's way.
_NUMBER_ROLES = ("step", "confidence", "cost", "quality", "loss")
_PLAIN_NUMBERS = re.compile(r"[-+0-9.,eE \n]*")
_DOUBTFUL_LINE = re.compile(rf"\n[-+ ]*{TWO_READINGS} *\n")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
# A spreadsheet saves booleans in its own language.
_BOOLEANS = dict.fromkeys(["true", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"], True)
_BOOLEANS |= dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False)


class Numbers:
    """A column of numbers, with what their spellings show about the decimal mark."""

    def __init__(self, role: str) -> None:
        self.allow_booleans, self.allow_times = role in ("quality", "loss"), role == "step"
        self.times = 0  # Cells that were a time, held as seconds.
        self.values: array[float] | Array = array("d")
        self.booleans = 0
        self.marks: set[str] = set()
        self.grouped = False
        self.doubtful: dict[str, tuple[str, array[int]]] = {}  # Mark: an example, and all rows.
        self.fault: tuple[int, Any] | None = None  # The first cell that is not a number.

    def extend(self, cells: Sequence[Any]) -> None:
        assert isinstance(self.values, array)
        try:
            self.values += self._parse_plain(cells)
        except (ValueError, OverflowError):
            for cell in cells:
                self.values.append(self._parse(scalar(cell), len(self.values)))

    def _parse_plain(self, cells: Sequence[Any]) -> "array[float]":
        """A shortcut for `_parse` on a batch as programs write it; raises on any other."""
        types = set(map(type, cells))
        if types <= {int, float}:
            return array("d", cells)
        text = "\n".join(["", *cells, ""]) if types == {str} else "?"
        if not _PLAIN_NUMBERS.fullmatch(text) or _DOUBTFUL_LINE.search(text):
            raise ValueError
        if "," in text:
            cells = [cell.replace(",", ".") for cell in cells]
        values = array("d", map(float, cells))
        self.marks.update(mark for mark in ".," if mark in text)
        return values

    def _parse(self, cell: Any, row: int) -> float:
        if isinstance(cell, str):
            cell = clean(cell)
            if number := parse_number(cell):
                if number.doubtful:
                    self.doubtful.setdefault(number.mark, (cell, array("q")))[1].append(row)
                else:
                    self.marks.update(number.mark)
                    self.grouped |= number.grouped
                return number.value
            if _INFINITY.fullmatch(cell):
                return float(cell)
            cell = _BOOLEANS.get(cell.lower(), cell)
        if self.allow_times and (seconds := as_seconds(cell)) is not None:
            self.times += 1
            return seconds
        is_boolean = isinstance(cell, bool)
        if isinstance(cell, Real | Decimal) and (self.allow_booleans or not is_boolean):
            self.booleans += is_boolean
            with suppress(OverflowError):
                return float(cell)
        self.fault = self.fault or (row, cell)
        return math.nan


class Categories:
    """A column of few distinct values: row i holds `values[codes[i]]`."""

    def __init__(self) -> None:
        self.codes: array[int] | Array = array("I")
        self.values: dict[Any, int] = defaultdict(count().__next__)
        self.fault: tuple[int, Any] | None = None  # The first cell that is not one value.

    def extend(self, cells: Sequence[Any]) -> None:
        assert isinstance(self.codes, array)
        try:
            self.codes += array("I", map(self.values.__getitem__, cells))
        except TypeError:
            for cell in map(scalar, cells):
                try:
                    self.codes.append(self.values[cell])
                except TypeError:
                    self.fault = self.fault or (len(self.codes), cell)
                    self.codes.append(self.values[None])


class LongTable:
    """The columns that have a role. `delimiter` is None where the cells come with types."""

    def __init__(
        self,
        roles: Iterable[str] | dict[str, int],
        source: str,
        unit: str,
        *,
        names: Sequence[Any] = (),
        delimiter: str | None = None,
    ) -> None:
        """With the `names` of all the columns, `roles` gives the position of each role's."""
        self.source, self.unit, self.delimiter = source, unit, delimiter
        self.roles = list(roles)
        used = roles.values() if isinstance(roles, dict) else ()
        self.unused = [name for position, name in enumerate(names) if position not in used]
        self.numbers = {role: Numbers(role) for role in self.roles if role in _NUMBER_ROLES}
        self.categories = {role: Categories() for role in self.roles if role not in _NUMBER_ROLES}
        self._positions = array("q")

    def add_rows(self, rows: Iterator[tuple[int, Sequence[Any]]]) -> None:
        """Take (line or row number, cells in the order of `roles`) pairs."""
        columns = [self.numbers.get(role) or self.categories[role] for role in self.roles]
        while batch := list(islice(rows, _BATCH_ROWS)):
            positions, records = zip(*batch, strict=True)
            self._positions.extend(positions)
            for column, cells in zip(columns, zip(*records, strict=True), strict=True):
                column.extend(cells)

    def set_column(self, role: str, cells: Array) -> None:
        """Take a whole column of a frame."""
        column = self.numbers.get(role) or self.categories[role]
        if cells.dtype.kind in "mM" and role != "step":  # They would turn into bare integers.
            cells = np.where(np.isnat(cells), "", cells.astype(str))
        kind = cells.dtype.kind
        if isinstance(column, Numbers) and kind in "mM":
            since = cells - np.datetime64(0, "s") if kind == "M" else cells
            column.values, column.times = since / np.timedelta64(1, "s"), len(cells)
        elif isinstance(column, Categories) and kind in "biuf":
            values, column.codes = np.unique(cells, return_inverse=True)
            column.values = dict(zip(values.tolist(), count()))
        elif isinstance(column, Numbers) and kind in ("biuf" if column.allow_booleans else "iuf"):
            column.values, column.booleans = cells, len(cells) * (kind == "b")
        else:
            for start in range(0, len(cells), _BATCH_ROWS):
                column.extend(cells[start : start + _BATCH_ROWS].tolist())

    def cell(self, role: str, row: int) -> str:
        column = self.categories[role]
        return show(scalar(list(column.values)[column.codes[row]]))

    def place(self, row: int) -> str:
        position = self._positions[row] if self._positions else row
        return f"{self.unit} {position} (id {self.cell('id', row)})"

    def error(self, row: int | np.integer[Any], problem: str) -> ValueError:
        return ValueError(f"{self.source}, {self.place(int(row))}: {problem}")
