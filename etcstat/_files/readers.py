"""A reader for each source of long tables. Each only fills a `LongTable`."""

import importlib.util
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any

import numpy as np

from etcstat._base import limits
from etcstat._base.arrays import as_array, show
from etcstat._base.files import is_too_deep
from etcstat._base.progress import progress_bar
from etcstat._checks.frames import column_names
from etcstat._data.spelling import clean, parse_number
from etcstat._files.long_table import LongTable, NoRowsError
from etcstat._files.roles import PER_SEQUENCE, REQUIRED, SOURCE, Roles

MAX_LINE_CHARACTERS = 4_000_000
_START_BYTES = 4096
HEAD_LINES = 100  # The header is among these.
DECORATION = ("```", "//", "#")  # Code fences and comments.

# The csv module's limit on a cell is global. A private instance of its parser has its own.
_spec = importlib.util.find_spec("_csv")
assert _spec is not None
assert _spec.loader is not None
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE_CHARACTERS)

_JSON_OBJECT = re.compile(r"""\{\s*(["'}]|$)""")
_JSON_ARRAY = re.compile(r"\s*\[\s*([\[\]{]|$)")

_SOURCE = "The table"

_CELL_BYTES = 8

_NAMES_KEPT = 1000
_HEAD_RECORDS = 1000  # A key that names a source is among these.
_NO_KEY = object()


def read_text(
    file: IO[bytes], roles: Roles, source: str, encoding: str | None = None, *, progress: bool
) -> LongTable:
    """CSV, TSV, JSON Lines or a JSON array; the content, not the name, says which it is."""
    with open_text(file, source, encoding) as text:
        if _is_json_array(text):
            return read_records(enumerate(_parse_json_array(text, source)), roles, source, "row")
        with _read_lines(text, source, progress=progress) as (head, lines):
            if _is_json(head):
                return read_records(_parse_json_lines(lines, source), roles, source, "line")
            return _read_delimited(head, lines, roles, source)


@contextmanager
def open_text(file: IO[bytes], source: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """A file whose first bytes show a form of Unicode is read as that, whatever `encoding` is."""
    found = json.detect_encoding(file.read(4))
    encoding = encoding if encoding and found == "utf-8" else found
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise ValueError(f"encoding is {encoding!r}, which is not known. Try 'cp1252'.") from None
    with text:
        try:
            yield text
        except UnicodeError:
            text.seek(0)
            text.reconfigure(errors="replace")
            number = next((n for n, line in enumerate(text, 1) if "\ufffd" in line), 1)
            raise ValueError(
                f"{source}, line {number}: this is not {encoding.upper()} text. Pass the file's "
                "encoding=, which for Excel's CSV is usually 'cp1252', or save it as UTF-8. If it "
                "is that already, the file is damaged or is no table."
            ) from None


@contextmanager
def _read_lines(
    text: io.TextIOWrapper, source: str, *, progress: bool
) -> Iterator[tuple[list[str], Iterator[str]]]:
    """A file's first lines, and a stream of all its lines, in one pass."""
    file: Any = text.buffer
    size = os.fstat(file.fileno()).st_size
    with progress_bar(size or None, "Reading", show=progress, unit="B", unit_scale=True) as bar:
        lines = _lines(text, source, lambda: bar.update(file.tell() - bar.n))
        head = list(islice(lines, HEAD_LINES))
        if not any(line.strip() for line in head):
            raise NoRowsError(source)
        yield head, chain(head, lines)


def _lines(text: io.TextIOWrapper, source: str, report: Callable[[], object]) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(
                f"{source}, line {number}: the line is above the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. Write one row on each line, "
                "and leave out large columns."
            )
        if not number % 4096:
            report()
        yield line


def _is_json_array(text: io.TextIOWrapper) -> bool:
    start = text.read(_START_BYTES)
    text.seek(0)
    return bool(_JSON_ARRAY.match(start))


def _is_json(head: list[str]) -> bool:
    content = (line for line in map(str.strip, head) if line and not line.startswith(DECORATION))
    return bool(_JSON_OBJECT.match(next(content, "")))


def _split(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row of some lines, leniently, since a title need not be valid CSV."""
    try:
        row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    # numpy.savetxt writes its header as a comment.
    return [clean(cell.removeprefix("# ") if i == 0 else cell) for i, cell in enumerate(row)]


def _find_header(head: list[str], roles: Roles) -> tuple[int, str]:
    """The index of the header line and the delimiter: the first that show the needed columns.

    Failing that, the closest, so that the error can list the table's own column names.
    """
    declared = re.match(r'"?sep=([^"\r\n])', head[0], re.IGNORECASE)
    delimiters = (declared[1] if declared else "") + ",;\t|"
    best, best_score = (0, ","), (0, 0)
    for index in range(len(head)):
        for delimiter in delimiters:
            names = _split(head[index:], delimiter)
            score = roles.count_required(names), len(names)
            if score[0] == len(REQUIRED):
                return index, delimiter
            if score > best_score:
                best, best_score = (index, delimiter), score
    return best


def _read_delimited(head: list[str], lines: Iterator[str], roles: Roles, source: str) -> LongTable:
    skipped, delimiter = _find_header(head, roles)
    names = _split(head[skipped:], delimiter)
    found = roles.find(names, f"{source}, line {skipped + 1}: the header")
    step, confidence = found["step"], found["confidence"]
    named_width = max(i + 1 for i, name in enumerate(names) if name or i in found.values())

    for number, title in enumerate(head[:skipped], 1):
        cells = _split([title], delimiter)
        if len(cells) == len(names) and all(parse_number(cells[i]) for i in (step, confidence)):
            raise ValueError(
                f"{source}, line {number}: a row of data lies above the header, which is on "
                f"line {skipped + 1}. Move the header to the top."
            )

    def rows() -> Iterator[tuple[int, Sequence[str]]]:
        body = islice(lines, skipped, None)
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
        pick, width = itemgetter(*found.values()), len(names)
        end = skipped  # The last line of the previous row: a quoted cell may span several.
        try:
            next(reader)
            end = header_end = skipped + reader.line_num
            for row in reader:
                line, end = end + 1, skipped + reader.line_num
                if len(row) != width or not row[step].strip():
                    if not any(map(clean, row)) or (len(row) == 1 and row[0].startswith("```")):
                        continue
                    # Some loggers end every row with the delimiter. On one row alone, or after a
                    # bare whole number, it more likely shows a cell that was split in two.
                    is_first = line == header_end + 1
                    if is_first and row[width:] == [""] and not row[confidence].isdigit():
                        width += 1
                    if not named_width <= len(row) <= width:
                        raise _wrong_width(f"{source}, line {line}", row, names, delimiter)
                yield line, pick(row)
        except csv.Error as error:
            raise ValueError(
                f"{source}, line {end + 1}: the row cannot be read ({error}). Look for an "
                "unclosed or stray quote, a cut-off file, or a very long cell."
            ) from None

    table = _new_table(found, roles, source, "line", names=names, delimiter=delimiter)
    table.add_rows(rows())
    return table


def _new_table(found: Any, roles: Roles, source: str, unit: str, **layout: Any) -> LongTable:
    return LongTable(found, source, unit, has_listed_steps=roles.steps is not None, **layout)


def _wrong_width(place: str, row: list[str], names: list[str], delimiter: str) -> ValueError:
    cure = (
        "Complete it; the file may be cut off."
        if len(row) < len(names)
        else f"Remove the extra cells, or put quotes around each cell that holds {delimiter!r}."
    )
    return ValueError(
        f"{place}: the header has {len(names)} cells, but this row has {len(row)}. {cure}"
    )


def _parse_json_lines(lines: Iterator[str], source: str) -> Iterator[tuple[int, Any]]:
    for number, padded in enumerate(lines, 1):
        line = padded.strip().lstrip("\ufeff")  # Joined files keep their byte-order marks.
        if line and not line.startswith(DECORATION):
            yield number, _parse(line, source, number)


def _parse_json_array(text: IO[str], source: str) -> list[Any]:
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

    if not (head := list(islice(records, _HEAD_RECORDS))):
        raise NoRowsError(source)
    first = head[0]
    seen: dict[Any, None] = {}
    used = keys_by_role(*first)
    # What belongs to a whole sequence may be on just one of its records.
    dense = [role for role in used if role not in PER_SEQUENCE and not role.startswith(SOURCE)]
    sparse = [role for role in PER_SEQUENCE if role != "label" or "loss" not in used]
    layouts = {tuple(one[1]): one for one in reversed(head) if isinstance(one[1], Mapping)}
    for number, record in sorted(layouts.values(), key=itemgetter(0)):
        sources = (role for role in keys_by_role(number, record) if role.startswith(SOURCE))
        sparse += [role for role in sources if role not in sparse]

    def rows() -> Iterator[tuple[int, Sequence[Any]]]:
        names, picked = None, []
        for number, record in chain(head, records):
            if not isinstance(record, Mapping) or record.keys() != names:
                keys = keys_by_role(number, record)
                present = {role for role in keys.keys() - sparse if not role.startswith(SOURCE)}
                if odd := sorted(present ^ set(dense)):
                    raise ValueError(
                        f"{source}, {unit} {number} (id {show(record[keys['id']])}): the {odd[0]} "
                        f"is missing from this record or from {unit} {first[0]}. Give it in all, "
                        "as null where there is none."
                    )
                used.update({role: keys[role] for role in dense + sparse if role in keys})
                names, picked = record.keys(), [keys.get(role, _NO_KEY) for role in dense + sparse]
            yield number, list(map(record.get, picked))

    table = _new_table(dense + sparse, roles, source, unit)
    table.add_rows(rows())
    table.names = used
    table.unused = [name for name in seen if name not in used.values()]
    for role in set(sparse) - used.keys():
        del table.categories[role]
    roles.require_named(used, list(seen), source)
    return table


def read_columns(frame: Any, roles: Roles) -> LongTable:
    names = _column_names(frame)
    # pandas may hold the id, step or group in its index.
    levels = getattr(getattr(frame, "index", None), "names", ())
    levels = [level for level in levels if level is not None and level not in names]
    names += levels
    found = roles.find(names, _SOURCE)
    table = _new_table(found, roles, _SOURCE, "row", names=names)
    shapes: dict[Any, tuple[int, ...]] = {}
    for role, index in found.items():
        name = names[index]
        column = frame.index.get_level_values(name) if name in levels else frame[name]
        if isinstance(column, list | tuple):  # A cell may be a tuple, or True among numbers.
            column = np.fromiter(column, object, len(column))
        cells = as_array(column, f"column {name!r}")
        if role.startswith(SOURCE) and cells.shape != next(iter(shapes.values())):
            del table.categories[role]
            continue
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
    if hasattr(frame, "__len__") and (names := column_names(frame)):  # A lazy frame has no length.
        return names
    raise TypeError(
        "The table must be a data frame, a dict of columns, a structured array or a list of "
        f"dicts, not {type(frame).__name__}. Collect a lazy frame; read a file with Traces.load."
    )


def read_parquet(file: IO[bytes], roles: Roles, source: str) -> LongTable:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ImportError(
            f"{source} is a Parquet file, which needs pyarrow: pip install 'etcstat[parquet]'."
        ) from None
    try:
        metadata = pyarrow.parquet.read_metadata(file)
        schema = metadata.schema.to_arrow_schema()
        names = schema.names
        found = roles.find(names, source)
        wanted = [names[index] for index in found.values()]
        chunks = (
            metadata.row_group(group).column(column)
            for group in range(metadata.num_row_groups)
            for column in range(metadata.num_columns)
        )
        size = metadata.num_rows * len(wanted) * _CELL_BYTES + sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if chunk.path_in_schema in wanted or chunk.path_in_schema.partition(".")[0] in wanted
        )
        if metadata.num_rows > limits.MAX_CELLS or size > limits.MAX_ARCHIVE_BYTES:
            raise ValueError(
                f"{source} unpacks to {metadata.num_rows:,} rows in {size:,} bytes, above the "
                "limit. Use a random sample of the sequences, or fewer steps."
            )
        # As a dictionary, a string is unpacked once however often it occurs.
        flat = [name for name in wanted if not pyarrow.types.is_nested(schema.field(name).type)]
        columns = pyarrow.parquet.ParquetFile(file, read_dictionary=flat).read(wanted)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{source} is damaged or cut off ({error}). Save it again.") from None
    table = _new_table(found, roles, source, "row", names=names)
    for role, name in zip(found, wanted, strict=True):
        table.set_column(role, as_array(columns[name], name))
    return table
