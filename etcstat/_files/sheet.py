"""The sheet of labels: a row for each id to judge, which people fill in with a spreadsheet."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from etcstat._base.arrays import show
from etcstat._base.files import atomic_write
from etcstat._data.identity import name_text
from etcstat._data.spelling import MISSING, WHOLE_NUMBER, clean
from etcstat._files.readers import HEAD_LINES, open_text

# What a spreadsheet leaves as it is: a short number, or a word that is no date and no boolean.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_STAYS_TEXT = re.compile(rf"0|[1-9]\d{{0,10}}|(?!{_MONTHS}|true$|false$)[a-z].*", re.IGNORECASE)

Row: TypeAlias = tuple[int, str, str]  # The line, the id and the label.


@dataclass(frozen=True)
class Sheet:
    """The file's text is kept whole, so that other columns and notes survive."""

    path: str
    text: str = "id,label\r\n"
    delimiter: str = ","
    header: tuple[str, ...] = ("id", "label")
    rows: tuple[Row, ...] = ()

    @classmethod
    def read(cls, path: str, encoding: str | None, *, may_be_new: bool) -> "Sheet":
        if may_be_new and not (os.path.exists(path) and os.path.getsize(path)):
            return cls(path)
        with open(path, "rb") as file, open_text(file, path, encoding) as stream:
            lines = stream.readlines()
        for start, line in enumerate(lines[:HEAD_LINES]):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line], delimiter=delimiter), [])
                if {"id", "label"} <= set(header := tuple(clean(c).casefold() for c in cells)):
                    rows = _rows(lines, start + 1, delimiter, header, path)
                    return cls(path, "".join(lines), delimiter, header, rows)
        raise ValueError(f"{path} lacks the columns id and label. Let etcstat label make it.")

    def labels(self, ids: Sequence[Any], *, has_others: bool) -> dict[int, str | None]:
        """By row of the traces, what the sheet says of it. `has_others` allows unknown ids."""
        places: dict[str, int] = {}
        for row, name in enumerate(ids):
            if places.setdefault(clean(name_text(name).decode()), row) != row:
                raise ValueError(
                    f"Two sequences have the id {show(name)}, so {self.path} cannot tell them "
                    "apart. Give each an id of its own, across all the files."
                )
        found: dict[int, str | None] = {}
        for line, name, cell in self._rows_for(places) if has_others else self.rows:
            label = None if MISSING.fullmatch(cell) else cell
            place = next((places[one] for one in _spellings(name) if one in places), None)
            if place is None and label is not None:
                raise ValueError(
                    f"{self.path}, line {line}: no sequence has the id {show(name)}. Check that "
                    "the sheet is for these traces, and that the id has not been changed."
                )
            if place is not None and label is not None and found.get(place) not in (None, label):
                raise ValueError(
                    f"{self.path}, line {line}: the id {show(name)} has a second label. Keep one."
                )
            if place is not None:
                found[place] = label or found.get(place)
        return found

    def _rows_for(self, names: Iterable[str]) -> list[Row]:
        """One sheet may serve many files, so none of them goes through all of it."""
        return sorted({row for name in names for row in self._by_spelling.get(name, ())})

    @cached_property
    def _by_spelling(self) -> dict[str, list[Row]]:
        rows = defaultdict(list)
        for row in self.rows:
            for spelling in _spellings(row[1]):
                rows[spelling].append(row)
        return rows

    def add(self, ids: Sequence[Any]) -> None:
        """Write a row for each id. A leading apostrophe keeps one from turning into a formula."""
        added = io.StringIO()
        for name in (name_text(name).decode() for name in ids):
            cell = name if _STAYS_TEXT.fullmatch(name) else f"'{name}"
            row = [cell if column == "id" else "" for column in self.header]
            csv.writer(added, delimiter=self.delimiter).writerow(row)
        line_end = "" if self.text.endswith(("\n", "\r")) else "\r\n"
        with atomic_write(self.path) as file:  # Excel reads UTF-8 only behind a byte-order mark.
            file.write((self.text + line_end + added.getvalue()).encode("utf-8-sig"))


def _spellings(name: str) -> tuple[str, str, str]:
    """What the id in a cell may have been before it went through a spreadsheet."""
    whole = WHOLE_NUMBER.fullmatch(name)
    return clean(name.removeprefix("'")), name, whole[1] if whole else name


def _rows(
    lines: list[str], start: int, delimiter: str, header: tuple[str, ...], path: str
) -> tuple[Row, ...]:
    reader, rows = csv.reader(lines[start:], delimiter=delimiter, strict=True), []
    try:
        for row in reader:
            if any(map(clean, row[len(header) :])):
                raise csv.Error("it has more cells than the header")
            cells = dict(zip(header, map(clean, row), strict=False))
            rows.append((start + reader.line_num, cells.get("id", ""), cells.get("label", "")))
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {start + reader.line_num}: the row cannot be read ({error}). Put quotes "
            f"around each cell that holds {delimiter!r}."
        ) from None
    return tuple(rows)
