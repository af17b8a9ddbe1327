"""A long table as it was read: compact columns, where each row came from, and what cells mean."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, show
from etcstat._data.names import Categories, as_name
from etcstat._data.spelling import (
    MISSING,
    TWO_READINGS,
    WHOLE_NUMBER,
    as_seconds,
    clean,
    is_blank,
    parse_number,
    scalar,
)

_BATCH_ROWS = 512  # Few enough to stay in the cache and out of the garbage collector's way.
# The columns of numbers, and what to put where one of them has none.
_CURES = {
    "step": "Put a number or a time there. If the steps are names, list them in order with steps=.",
    "confidence": 'Where the model gave none, put "-inf", and pass -inf live too.',
    "cost": "Put the running total there.",
    "probe_cost": "Put the price of that step's answer there.",
    "quality": "Give each grade as true or false, or as a number from 0 to 1.",
    "loss": "Give each loss as true or false, or as a number from 0 to 1.",
}
_PLAIN_NUMBERS = re.compile(r"[-+0-9.,eE \n]*")
_DOUBTFUL_LINE = re.compile(rf"\n[-+ ]*{TWO_READINGS} *\n")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
# A spreadsheet saves booleans in its own language.
_BOOLEANS = dict.fromkeys(["true", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"], True)
_BOOLEANS |= dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False)

# What each distinct cell of a column means, in the order of its codes; None where it is missing.
Meanings = list[Any]


class NoRowsError(ValueError):
    """A table is empty, which on a day without audits is no fault."""

    def __str__(self) -> str:
        return f"{self.args[0]} is empty: it has no rows of data. Check the export that made it."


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
        if cell is not None and not (isinstance(cell, str) and is_blank(cell)):
            self.fault = self.fault or (row, cell)
        return math.nan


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
        has_listed_steps: bool = False,
    ) -> None:
        """With the `names` of all the columns, `roles` gives the position of each role's."""
        self.source, self.unit, self.delimiter = source, unit, delimiter
        self.roles = list(roles)
        places = roles if isinstance(roles, dict) else {}
        self.names, used = {role: names[place] for role, place in places.items()}, places.values()
        self.unused = [name for position, name in enumerate(names) if position not in used]
        numeric = _CURES.keys() - {"step"} if has_listed_steps else _CURES.keys()
        self.numbers = {role: Numbers(role) for role in self.roles if role in numeric}
        self.categories = {role: Categories() for role in self.roles if role not in numeric}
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
        takes_times = isinstance(column, Numbers) and column.allow_times
        if cells.dtype.kind in "mM" and not takes_times:  # They would turn into bare integers.
            cells = np.where(np.isnat(cells), "", cells.astype(str))
        kind = cells.dtype.kind
        if isinstance(column, Numbers) and kind in "mM":
            since = cells - np.datetime64(0, "s") if kind == "M" else cells
            column.values, column.times = since / np.timedelta64(1, "s"), len(cells)
        elif isinstance(column, Categories):
            self.categories[role] = Categories.of(cells)
        elif kind in ("biuf" if column.allow_booleans else "iuf"):
            column.values, column.booleans = cells, len(cells) if kind == "b" else 0
        else:
            for start in range(0, len(cells), _BATCH_ROWS):
                column.extend(cells[start : start + _BATCH_ROWS].tolist())

    def cell(self, role: str, row: int) -> str:
        column = self.categories[role]
        return show(scalar(column.values[column.codes[row]]))

    def place(self, row: int) -> str:
        position = self._positions[row] if self._positions else row
        return f"{self.unit} {position} (id {self.cell('id', row)})"

    def error(self, row: int | np.integer[Any], problem: str) -> ValueError:
        return ValueError(f"{self.source}, {self.place(int(row))}: {problem}")


def read_numbers(table: LongTable, role: str, optional: Array | slice | None = None) -> Array:
    """The cells of the `optional` rows may be missing. They are NaN, or among booleans True."""
    column = table.numbers[role]
    values = np.asarray(column.values)
    missing = np.isnan(values)
    are_booleans = 0 < column.booleans == len(values) - np.count_nonzero(missing)
    if optional is not None:
        missing[optional] = False
    if column.fault:
        row, cell = column.fault
        raise table.error(row, f"the {role} {show(cell)} is not a number. {_CURES[role]}")
    if missing.any():
        raise table.error(missing.argmax(), f"the {role} is missing. {_CURES[role]}")
    if 0 < column.times < len(values):
        raise ValueError(f"{table.source} has both times and numbers as steps. Use one kind.")
    for mark, (example, rows) in column.doubtful.items():
        # Among 0,5 and 0,7 a lone 1.234 is as likely a slip as a thousand.
        may_group = column.grouped or not column.marks
        scale = doubtful_scale(table, mark, column.marks, may_group=may_group)
        if scale is None:
            raise ambiguous_number(table, rows[0], role, example)
        if scale != 1:
            values[rows] = np.rint(values[rows] * scale)
    return values.astype(bool) if are_booleans else values


def doubtful_scale(table: LongTable, mark: str, marks: set[str], *, may_group: bool) -> int | None:
    """Whether 1,234 is about one or about a thousand, by the decimal marks seen elsewhere."""
    marks = marks or set().union(*(column.marks for column in table.numbers.values()))
    if not marks:
        return 1 if mark == "." and table.delimiter != ";" else None
    if mark in marks:
        return 1 if len(marks) == 1 else None
    return 1000 if may_group else None


def ambiguous_number(table: LongTable, row: int, role: str, cell: str) -> ValueError:
    return table.error(
        row,
        f"the {role} {show(cell)} is ambiguous: its mark may separate decimals or thousands. "
        "Save the numbers without thousands separators, and with another count of decimals.",
    )


def read_names(table: LongTable, role: str) -> Meanings:
    """Ids or groups. Unlike classes, they merge only where a whole number gained a '.0'."""
    cells = read_cells(table, role)
    if table.delimiter:
        matches = [WHOLE_NUMBER.fullmatch(cell or "") for cell in cells]
        cells = [match[1] if match else cell for match, cell in zip(matches, cells, strict=True)]
        if all(match or cell is None for match, cell in zip(matches, cells, strict=True)):
            return [cell and int(cell) for cell in cells]
    # Dates, UUIDs and tuples make good names too.
    cells = list(map(as_name, cells))
    check_one_type(table, role, cells)
    return cells


def sort_names(names: set[Any]) -> list[Any]:
    """In an order that depends on the names alone: by value if all are numbers."""
    ordered = sorted(names)
    if ordered and isinstance(ordered[0], str):
        values = {}
        for name in ordered:
            if not (number := parse_number(name)):
                return ordered
            values[name] = number.value
        ordered.sort(key=values.__getitem__)
    return ordered


def read_cells(table: LongTable, role: str) -> Meanings:
    column = table.categories[role]
    if column.fault:
        row, cell = column.fault
        cure = "Give one number or string."
        if role in ("label", "prediction"):
            cure += (
                " If several answers are right, or an answer has several parts, grade each step's "
                "answer in a quality column, and leave this one out."
            )
        raise table.error(row, f"the {role} is {show(cell)}. {cure}")
    cells = map(clean if table.delimiter else scalar, column.values)
    return [None if isinstance(cell, str) and MISSING.fullmatch(cell) else cell for cell in cells]


def missing_cell(table: LongTable, role: str, row: int) -> ValueError:
    cell = table.cell(role, row)
    problem = "is missing" if cell == "None" else f"{cell} marks a missing value"
    return table.error(row, f"the {role} {problem}. Fill it in.")


def check_one_type(table: LongTable, role: str, meanings: Meanings) -> None:
    first = next((meaning for meaning in meanings if meaning is not None), None)
    expected = str | None if isinstance(first, str) else int | float | None
    for code, meaning in enumerate(meanings):
        if not isinstance(meaning, expected):
            raise table.error(
                first_row(table, role, code),
                f"the {role} is {show(meaning)}, in a column that starts with "
                f"{show(first)}. Make its values all numbers or all strings.",
            )


def first_row(table: LongTable, role: str, code: int) -> int:
    return int(np.argmax(table.categories[role].codes == code))
