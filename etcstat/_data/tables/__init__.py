"""Long tables, with one row for each step of each sequence, as the arrays of `Traces`.

Each reader (`frames`, `parquet`, `delimited`, `records`) only fills a `LongTable`. What the cells
mean and whether they form sequences is decided once, for all of them, in `assembly`.
"""

from collections.abc import Mapping
from typing import IO, Any

from etcstat._data.tables.assembly import assemble
from etcstat._data.tables.delimited import read_delimited
from etcstat._data.tables.dialect import is_json, is_json_array, open_text, read_lines
from etcstat._data.tables.frames import read_columns
from etcstat._data.tables.parquet import read_parquet_columns
from etcstat._data.tables.records import parse_json_array, parse_json_lines, read_records
from etcstat._data.tables.roles import Roles

__all__ = ["read_frame", "read_parquet", "read_text"]


def read_frame(table: Any, *, columns: Mapping[str, str | None] | None = None) -> dict[str, Any]:
    """Read a data frame, an Arrow table, a dict of columns, a structured array or dict rows."""
    roles = Roles(columns)
    if isinstance(table, list | tuple):
        return assemble(read_records(enumerate(table), roles, "The table", "row"), roles)
    return assemble(read_columns(table, roles), roles)


def read_parquet(
    file: IO[bytes], source: str, *, columns: Mapping[str, str | None] | None = None
) -> dict[str, Any]:
    roles = Roles(columns)
    return assemble(read_parquet_columns(file, roles, source), roles)


def read_text(
    file: IO[bytes],
    source: str,
    *,
    columns: Mapping[str, str | None] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Read CSV, TSV, JSON Lines or a JSON array; the content, not the name, says which it is."""
    roles = Roles(columns)
    with open_text(file, source) as text:
        if is_json_array(text):
            table = read_records(enumerate(parse_json_array(text, source)), roles, source, "row")
            return assemble(table, roles)
        with read_lines(text, source, progress=progress) as (head, lines):
            if is_json(head):
                table = read_records(parse_json_lines(lines, source), roles, source, "line")
            else:
                table = read_delimited(head, lines, roles, source)
    return assemble(table, roles)
