"""Rows that carry their own column names: JSON Lines, and lists of dicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import IO, Any

from etcstat._base import limits
from etcstat._base.files import is_too_deep
from etcstat._data.convert import show
from etcstat._data.tables.dialect import DECORATION
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.roles import PER_SEQUENCE, Roles

_NAMES_KEPT = 1000
_NO_KEY = object()


def parse_json_lines(lines: Iterator[str], source: str) -> Iterator[tuple[int, Any]]:
    for number, padded in enumerate(lines, 1):
        line = padded.strip().lstrip("\ufeff")  # Joined files keep their byte-order marks.
        if line and not line.startswith(DECORATION):
            yield number, _parse(line, source, number)


def parse_json_array(text: IO[str], source: str) -> list[Any]:
    content = text.read(limits.MAX_JSON_BYTES + 1)
    if len(content) > limits.MAX_JSON_BYTES:
        raise ValueError(
            f"{source} is a JSON array above the limit of {limits.MAX_JSON_BYTES // 2**20} MiB. "
            "Write one object on each line, which has no such limit."
        )
    return _parse(content, source, 1)


def _parse(text: str, source: str, line: int) -> Any:
    if is_too_deep(text):
        raise ValueError(
            f"{source}, line {line}: the JSON is nested above the limit of "
            f"{limits.MAX_JSON_DEPTH} levels. Write one flat object for each row."
        )
    try:
        return json.loads(text)
    except ValueError as error:
        reason = getattr(error, "msg", "a number is too long")
        raise ValueError(
            f"{source}, line {line + getattr(error, 'lineno', 1) - 1}: {show(text)} is not a whole "
            f"JSON value ({reason}). Write one object on each line, or one array of objects, and "
            "check that the file is not cut off."
        ) from None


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
        found = roles.find(names, place, sparse=True)
        if len(seen) < _NAMES_KEPT:
            seen.update(dict.fromkeys(names))
        return {role: names[i] for role, i in found.items()}

    if (first := next(records, None)) is None:
        raise ValueError(f"{source} has no rows of data. Check the export that made it.")
    seen: dict[Any, None] = {}
    used = keys_by_role(*first)
    # What belongs to a whole sequence may be on just one of its records.
    dense = [role for role in used if role not in PER_SEQUENCE]
    sparse = [role for role in PER_SEQUENCE if role != "label" or "loss" not in used]

    def rows() -> Iterator[tuple[int, Sequence[Any]]]:
        names, picked = None, []
        for number, record in chain([first], records):
            if not isinstance(record, Mapping) or record.keys() != names:
                keys = keys_by_role(number, record)
                if odd := sorted(keys.keys() - sparse ^ set(dense)):
                    raise ValueError(
                        f"{source}, {unit} {number} (id {show(record[keys['id']])}): the {odd[0]} "
                        f"is missing from this record or from {unit} {first[0]}. Give it in all, "
                        "as null where there is none."
                    )
                used.update(keys)
                names, picked = record.keys(), [keys.get(role, _NO_KEY) for role in dense + sparse]
            yield number, list(map(record.get, picked))

    table = LongTable(dense + sparse, source, unit)
    table.add_rows(rows())
    table.unused = [name for name in seen if name not in used.values()]
    for role in set(sparse) - used.keys():
        del table.categories[role]
    roles.require_named(used, list(seen), source)
    return table
