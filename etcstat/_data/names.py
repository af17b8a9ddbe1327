"""Answers, labels and names from any container, as arrays that compare rightly with `==`.

Such an array is all numbers or all text. Where a class is missing, it holds the blank of its type:
"" for text, -inf for floats, and the least 64-bit integer for integers.

A file may respell a name: " 3" comes back as 3, or as "3" on a day when another answer is a word.
So whatever meets a name again later, such as a claim or a learned rule, compares by `key`.
"""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, as_array, as_scalar, row_chunks, show
from etcstat._data.sequences import describe_place, find_cell, refuse_cells
from etcstat._data.spelling import BOOLEANS, WHOLE_NUMBER, clean, is_blank

# NumPy gives every string the room of the longest. Past this, an array holds Python strings.
FREELY_PADDED_BYTES = 2**24
MAX_TEXT_PADDING = 10  # The longest string over the mean one.

_BLANK_INTEGER = np.iinfo(np.int64).min
_NAME_IS_MISSING = " is missing at {place}. Fill it in, with a name of its own if it is unknown."
_BLANKS = ("", -np.inf, _BLANK_INTEGER)

# What follows this in a name tells apart unequal objects that print alike, and is not in its key.
TWIN_MARK = "\u2063"
_PLAIN_NUMBER = re.compile(r"[-+]?(\d{1,300}(\.\d*|,\d\d?)?|\.\d+)(e[-+]?\d\d?)?", re.A | re.I)
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?$", re.A)
# What a moment's text can do without: midnight, or zeros that end a fraction of a second.
_SAME_MOMENT = re.compile(r" 00:00:00(\.0+)?$|\.0+(?!\d)|(?<=\.\d{3})0+(?!\d)|(?<=\.\d{6})0+(?!\d)")

_NUMPY_SCALAR = r"np\.(?:(?:u?int|float)\d+\(|str_\(|True_|False_)"
_UNSTEADY = re.compile(rf"frozenset\(\{{|[(\[{{ =]{_NUMPY_SCALAR}|{TWIN_MARK}")
_TOKEN = re.compile(rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|{_NUMPY_SCALAR}|, |\w+|.""", re.S)


def is_text(classes: Array) -> bool:
    kind = classes.dtype.kind
    return kind == "U" or (kind == "O" and classes.size > 0 and isinstance(classes.flat[0], str))


def blank_of(classes: Array) -> Any:
    """What stands for a missing class in this array."""
    if is_text(classes):
        return ""
    return -np.inf if classes.dtype.kind in "fO" else _BLANK_INTEGER


def is_missing(classes: Array) -> Array:
    if classes.dtype.kind in "biu" and classes.dtype != np.int64:
        return np.zeros(classes.shape, bool)
    return classes == blank_of(classes)


def as_class(value: Any) -> Any:
    """One live answer as traces would hold it, or None if it is missing."""
    value = as_scalar(value)
    return None if isinstance(value, str | float | int) and value in _BLANKS else value


def as_name(value: Any) -> Any:
    """A string, a number or None. Dates, tuples and other objects are named by their text."""
    value = as_scalar(value)
    if isinstance(value, frozenset):
        return steady(f"frozenset({{{', '.join(map(repr, value))}}})")
    return value if isinstance(value, str | int | float | None) else steady(str(value))


def steady(text: str) -> str:
    """An object's text, without what depends on the process or on the version of NumPy.

    Sets are sorted, and NumPy's scalars are written as Python's. It works on the text, so that it
    also serves for the names in stored rules and recordings.
    """
    if not _UNSTEADY.search(text):
        return text
    brackets = [("", [""])]  # Each one that is open, with its members so far.
    for token in _TOKEN.findall(text):
        if token.endswith(("(", "[", "{")):
            brackets.append((token, [""]))
        elif token == ", ":
            brackets[-1][1].append("")
        elif token in (")", "]", "}") and len(brackets) > 1:
            closed = _closed(*brackets.pop(), token)
            brackets[-1][1][-1] += closed
        else:
            brackets[-1][1][-1] += {"np.True_": "True", "np.False_": "False"}.get(token, token)
    return "".join(opening + ", ".join(members) for opening, members in brackets)


def _closed(opening: str, members: list[str], closing: str) -> str:
    inside = ", ".join(sorted(members) if opening == "{" else members)
    return inside if opening.startswith("np.") else opening + inside + closing


def key(value: Any, *, among_text: bool = False) -> Any:
    """What is the same for every spelling and type that a name can take on its way through a file.

    It is None for a missing one. Two texts are told apart more finely, with `among_text`, since
    "3.10", "007" and "NA" may be codes. docs/formats.md has the rest in a portable form.
    """
    name = as_name(value)
    if isinstance(name, str):
        return _key_of_text(name, among_text)
    return None if name in _BLANKS else name


@lru_cache(4096)
def _key_of_text(text: str, among_text: bool) -> Any:
    text = steady(text)
    text = clean(text if among_text else text.partition(TWIN_MARK)[0])
    if _DATE.match(text):
        return _SAME_MOMENT.sub("", text.replace("T", " ", 1).replace("Z", "+00:00"))
    if among_text:
        if whole := WHOLE_NUMBER.fullmatch(text):
            return int(whole[1])
        return text.lower() if text.lower() in BOOLEANS else text
    if is_blank(text):
        return None
    if _PLAIN_NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))
    return math.inf if text == "inf" else BOOLEANS.get(text.lower(), text)


def has_name(column: Array, name: Any) -> Array:
    """The mask of the entries that have the key of `name`. A fraction may have been a float32."""
    among_text = is_text(column) and isinstance(name, str)
    sought = key(name, among_text=among_text)

    def matches(entry: Any) -> bool:
        found = key(entry, among_text=among_text)
        if isinstance(found, float) and isinstance(sought, float) and not sought.is_integer():
            return math.isclose(found, sought, rel_tol=1e-7)
        return found is not None and found == sought

    if column.dtype.kind in "biu" and isinstance(sought, int):
        return column == sought
    entries = Categories.of(column)
    return np.array(list(map(matches, entries.values)), bool)[entries.codes]


def as_classes(values: Array, name: str, lengths: Array | None = None) -> Array:
    """Numbers or text, with blanks for whatever marked a missing value."""
    if values.dtype.kind in "OT":
        distinct, codes = encode(values, name)
        _refuse_mixed_types(distinct, codes, name)
        return decode(distinct, codes)
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "surrogateescape")
    if values.dtype.kind not in "biufU":
        raise TypeError(f"{name} must hold strings, booleans or integers, not {values.dtype}.")
    if values.dtype.kind == "f" and find_cell(values, np.isnan, lengths):
        return np.where(np.isnan(values), -np.inf, values)
    return values


def as_column(values: Any, name: str, n: int) -> Array:
    """A copy of one value for each sequence."""
    column = as_array(values, name)
    if column.shape not in ((n,), (n, 1)):
        hint = " For one-hot rows, pass their argmax." if column.ndim == 2 else ""
        raise ValueError(
            f"{name} must have shape ({n},), one for each sequence, not {column.shape}.{hint}"
        )
    return column.reshape(n).copy()


def as_names(values: Any, name: str, n: int) -> Array:
    """Groups or cohorts. Dates, UUIDs and other objects are named by their text."""
    column = as_column(values, name, n)
    if column.dtype.kind in "mM":
        column = np.where(np.isnat(column), np.array(None), column.astype(str))
    if column.dtype.kind not in "OT":
        if column.dtype.kind == "f":
            refuse_cells(column, np.isnan, None, name + _NAME_IS_MISSING)
        return as_classes(column, name)
    distinct, codes = encode(column, name)
    if None in distinct:
        refuse_cells(codes, lambda c: c == distinct.index(None), None, name + _NAME_IS_MISSING)
    distinct = list(map(as_name, distinct))
    _refuse_mixed_types(distinct, codes, name)
    return decode(distinct, codes)


class Categories:
    """Cells with few distinct values: cell i holds `values[codes[i]]`."""

    def __init__(self) -> None:
        self._index: dict[Any, int] = defaultdict(count().__next__)
        self._codes: array[int] | Array = array("i")
        self.fault: tuple[int, Any] | None = None  # The first cell that is not one value.

    @classmethod
    def of(cls, cells: Array | Sequence[Any]) -> "Categories":
        """All cells at once. The values are in order of first appearance, or numbers by size."""
        categories = cls()
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            values, categories._codes = np.unique(cells.ravel(), return_inverse=True)
            categories._index = dict(zip(values.tolist(), count()))
        elif isinstance(cells, np.ndarray):
            flat = cells.ravel()
            for chunk in row_chunks(flat):
                categories.extend(flat[chunk].tolist())
        else:
            categories.extend(cells)
        return categories

    @property
    def values(self) -> list[Any]:
        return list(self._index)

    @property
    def codes(self) -> Array:
        return np.asarray(self._codes)

    def extend(self, cells: Sequence[Any]) -> None:
        assert isinstance(self._codes, array)
        try:
            self._codes += array("i", map(self._index.__getitem__, cells))
        except TypeError:
            for cell in map(as_scalar, cells):
                try:
                    self._codes.append(self._index[cell])
                except TypeError:
                    self.fault = self.fault or (len(self._codes), cell)
                    self._codes.append(self._index[None])


def encode(cells: Array, name: str) -> tuple[list[Any], Array]:
    """The distinct cells as plain Python values, and in the array's shape an index into them."""
    raw = Categories.of(cells)
    if raw.fault:
        position, cell = raw.fault
        place = describe_place(np.unravel_index(position, cells.shape))
        raise ValueError(f"{name} has {show(cell)} at {place}. Give one number or string.")
    plain = Categories.of(list(map(as_scalar, raw.values)))
    return plain.values, plain.codes[raw.codes].reshape(cells.shape)


def decode(distinct: list[Any], codes: Array) -> Array:
    """The classes that `codes` pick from all numbers or all strings, with None for missing."""
    known = [value for value in distinct if value is not None]
    if known and isinstance(known[0], str):
        texts = [value or "" for value in distinct]
        widths = np.array(list(map(len, texts)))
        padded = widths.max() * codes.size
        compact = 4 * padded <= FREELY_PADDED_BYTES or (
            padded <= MAX_TEXT_PADDING * (widths @ np.bincount(codes.ravel(), None, len(texts)))
        )
        return np.array(texts, str if compact else object)[codes]
    whole = all(isinstance(value, int) for value in known)
    numbers = [(_BLANK_INTEGER if whole else -np.inf) if v is None else v for v in distinct]
    table = np.array(numbers)
    if table.dtype == object or table.tolist() != numbers:  # Too large for 64 bits.
        table = np.array([-np.inf if value is None else value for value in distinct], object)
    return table[codes]


def _refuse_mixed_types(distinct: list[Any], codes: Array, name: str) -> None:
    first = next((value for value in distinct if value is not None), None)
    expected = str | None if isinstance(first, str) else int | float | None
    for code, value in enumerate(distinct):
        if not isinstance(value, expected):
            place = describe_place(np.argwhere(codes == code)[0])
            raise ValueError(
                f"{name} has {show(value)} at {place}, but must be all strings or all numbers, "
                "with None where one is missing. Convert such values."
            )
