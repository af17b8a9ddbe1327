"""Everything that is detected about a text file: encoding, format, delimiter and header."""

import codecs
import importlib.util
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from etcstat._base.progress import progress_bar
from etcstat._data.tables.roles import REQUIRED, Roles
from etcstat._data.tables.spelling import clean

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

_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_JSON_OBJECT = re.compile(r"""\{\s*(["'}]|$)""")
_JSON_ARRAY = re.compile(r"\s*\[\s*([\[\]{]|$)")


def _detect_encoding(start: bytes, source: str) -> str:
    for marks, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(marks):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 + 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\1-\10\16-\32]", start)) > len(start) / 50:
        raise ValueError(f"{source} holds binary data, not a table. Save it as CSV or JSON Lines.")
    return "utf-8-sig"  # Or Windows-1252: see `spelling.repair`.


@contextmanager
def open_text(file: IO[bytes], source: str) -> Iterator[io.TextIOWrapper]:
    encoding = _detect_encoding(file.read(_START_BYTES), source)
    file.seek(0)
    errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
    try:
        with io.TextIOWrapper(file, encoding, errors, newline="") as text:
            yield text
    except UnicodeError:
        raise ValueError(
            f"{source}: the {encoding.upper()} text is damaged or cut off. "
            "Save the file again, as UTF-8."
        ) from None


@contextmanager
def read_lines(
    text: io.TextIOWrapper, source: str, *, progress: bool
) -> Iterator[tuple[list[str], Iterator[str]]]:
    """A file's first lines, and a stream of all its lines, in one pass."""
    file: Any = text.buffer
    size = os.fstat(file.fileno()).st_size
    with progress_bar(size or None, "Reading", show=progress, unit="B", unit_scale=True) as bar:
        lines = _lines(text, source, lambda: bar.update(file.tell() - bar.n))
        head = list(islice(lines, HEAD_LINES))
        if not any(line.strip() for line in head):
            raise ValueError(f"{source} is empty. Check the export that made it.")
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


def is_json_array(text: io.TextIOWrapper) -> bool:
    start = text.read(_START_BYTES)
    text.seek(0)
    return bool(_JSON_ARRAY.match(start))


def is_json(head: list[str]) -> bool:
    content = (line for line in map(str.strip, head) if line and not line.startswith(DECORATION))
    return bool(_JSON_OBJECT.match(next(content, "")))


def split(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row of some lines, leniently, since a title need not be valid CSV."""
    try:
        row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    # numpy.savetxt writes its header as a comment.
    return [clean(cell.removeprefix("# ") if i == 0 else cell) for i, cell in enumerate(row)]


def find_header(head: list[str], roles: Roles) -> tuple[int, str]:
    """The index of the header line and the delimiter: the first that show the needed columns.

    Failing that, the closest, so that the error can list the table's own column names.
    """
    declared = re.match(r'"?sep=([^"\r\n])', head[0], re.IGNORECASE)
    delimiters = (declared[1] if declared else "") + ",;\t|"
    best, best_score = (0, ","), (0, 0)
    for index in range(len(head)):
        for delimiter in delimiters:
            names = split(head[index:], delimiter)
            score = roles.count_required(names), len(names)
            if score[0] == len(REQUIRED):
                return index, delimiter
            if score > best_score:
                best, best_score = (index, delimiter), score
    return best
