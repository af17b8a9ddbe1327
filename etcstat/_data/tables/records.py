"""Rows that carry their own column names: JSON Lines, and lists of dicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from etcstat._base import limits
from etcstat._base.files import is_too_deep
from etcstat._data.tables.dialect import DECORATION
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.messages import show
from etcstat._data.tables.roles import Roles


def parse_json_lines(lines: Iterator[str], source: str) -> Iterator[tuple[int, Any]]:
    for number, padded in enumerate(lines, 1):
        line = padded.strip().lstrip("\ufeff")  # Joined files keep their byte-order marks.
        if not line or line.startswith(DECORATION):
            continue
        if is_too_deep(line):
            raise ValueError(
                f"{source}, line {number}: the JSON is nested above the limit of "
                f"{limits.MAX_JSON_DEPTH} levels. Write one flat object on each line."
            )
        try:
            record = json.loads(line)
        except ValueError as error:
            reason = getattr(error, "msg", "a number is too long")
            raise ValueError(
                f"{source}, line {number}: {show(line)} is not a whole JSON value ({reason}). "
                "Write one object on each line, and check that the file is not cut off."
            ) from None
        yield number, record


def read_records(
    records: Iterator[tuple[int, Any]], roles: Roles, source: str, unit: str
) -> LongTable:
    def keys_by_role(number: int, record: Any) -> dict[str, Any]:
        place = f"{source}, {unit} {number}: the record"
        if not isinstance(record, Mapping):
            raise ValueError(
                f"{place} is {show(record)}. Put one object in each {unit}, such as "
                '{"id": 7, "step": 1, "confidence": 0.9, "prediction": "cat"}.'
            )
        names = list(record)
        found = roles.find(names, place)
        if number == start:
            roles.warn_of_near_misses(names, found, source)
        return {role: names[i] for role, i in found.items()}

    if (first := next(records, None)) is None:
        raise ValueError(f"{source} has no rows of data. Check the export that made it.")
    start = first[0]
    expected = keys_by_role(*first)

    def rows() -> Iterator[tuple[int, Sequence[Any]]]:
        names, pick = first[1].keys(), itemgetter(*expected.values())
        for number, record in chain([first], records):
            if not isinstance(record, Mapping) or record.keys() != names:
                keys = keys_by_role(number, record)
                if odd := sorted(keys.keys() ^ expected.keys()):
                    raise ValueError(
                        f"{source}, {unit} {number} (id {show(record[keys['id']])}): the {odd[0]} "
                        f"is missing from this record or from {unit} {start}. Give it in all."
                    )
                names, pick = record.keys(), itemgetter(*keys.values())
            yield number, pick(record)

    table = LongTable(expected, source, unit)
    table.add_rows(rows())
    return table
