"""Long tables, with one row for each step of each sequence, as the arrays of `Traces`.

Each reader (`frames`, `delimited`, `records`) only fills a `LongTable`. What the cells mean and
whether they form sequences is decided once, for all of them, in `assembly`.
"""

import os
from collections.abc import Mapping
from typing import Any

from etcstat._data.tables.assembly import assemble
from etcstat._data.tables.delimited import read_delimited
from etcstat._data.tables.dialect import is_json, open_lines
from etcstat._data.tables.frames import read_columns
from etcstat._data.tables.records import parse_json_lines, read_records
from etcstat._data.tables.roles import Roles

__all__ = ["read_frame", "read_text"]


def read_frame(table: Any, *, columns: Mapping[str, str | None] | None = None) -> dict[str, Any]:
    """Read a data frame, an Arrow table, a dict of columns, a structured array or dict rows."""
    roles = Roles(columns)
    if isinstance(table, list | tuple):
        return assemble(read_records(enumerate(table), roles, "The table", "row"))
    return assemble(read_columns(table, roles))


def read_text(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | None] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Read a CSV, TSV or JSON Lines file; its content, not its name, says which it is."""
    roles, source = Roles(columns), os.fsdecode(path)
    with open_lines(source, progress=progress) as (head, lines):
        if is_json(head, source):
            table = read_records(parse_json_lines(lines, source), roles, source, "line")
        else:
            table = read_delimited(head, lines, roles, source)
    return assemble(table)
