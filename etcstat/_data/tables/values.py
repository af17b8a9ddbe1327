"""What the cells of a column mean, which may depend on the table's other cells."""

import re
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data.convert import show
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.spelling import clean, parse_number, scalar

# What each distinct cell of a column means, in the order of its codes; None where it is missing.
Meanings = list[Any]

_MISSING = re.compile(r"|nan|NaN|NAN|<NA>|\\N|#(N/A|NV|NAME\?|[A-Z/0]+!)")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]00?)?")


def read_numbers(table: LongTable, role: str) -> Array:
    column = table.numbers[role]
    values = np.asarray(column.values)
    if (missing := np.isnan(values)).any():
        row = int(missing.argmax())
        cell = column.fault[1] if column.fault and column.fault[0] == row else None
        problem = "is missing" if cell is None else f"{show(cell)} is not a number"
        raise table.error(
            row, f"the {role} {problem}. Put a number there, or remove this id's rows."
        )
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
    return values.astype(bool) if column.booleans == len(values) else values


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
        matches = [_WHOLE_NUMBER.fullmatch(cell or "") for cell in cells]
        cells = [match[1] if match else cell for match, cell in zip(matches, cells, strict=True)]
        if all(match or cell is None for match, cell in zip(matches, cells, strict=True)):
            return [cell and int(cell) for cell in cells]
    # Dates, UUIDs and tuples make good names too.
    cells = [cell if isinstance(cell, int | float | None) else str(cell) for cell in cells]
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
        raise table.error(row, f"the {role} is {show(cell)}. Give one number or string.")
    cells = map(clean if table.delimiter else scalar, column.values)
    return [None if isinstance(cell, str) and _MISSING.fullmatch(cell) else cell for cell in cells]


def missing_cell(table: LongTable, role: str, row: int) -> ValueError:
    cell = table.cell(role, row)
    problem = "is missing" if cell == "None" else f"{cell} marks a missing value"
    return table.error(row, f"the {role} {problem}. Fill it in, or remove this id's rows.")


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
    return int(np.argmax(np.asarray(table.categories[role].codes) == code))
