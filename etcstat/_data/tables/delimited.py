"""One streaming reader for CSV, TSV and their relatives."""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter

from etcstat._data.tables.dialect import csv, find_header, split
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.roles import Roles
from etcstat._data.tables.spelling import clean, parse_number


def read_delimited(head: list[str], lines: Iterator[str], roles: Roles, source: str) -> LongTable:
    skipped, delimiter = find_header(head, roles)
    names = split(head[skipped:], delimiter)
    found = roles.find(names, f"{source}, line {skipped + 1}: the header")
    step, confidence = found["step"], found["confidence"]
    named_width = max(i + 1 for i, name in enumerate(names) if name or i in found.values())

    for number, title in enumerate(head[:skipped], 1):
        cells = split([title], delimiter)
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
                    if line == header_end + 1 and row[width:] == [""]:
                        width += not row[confidence].isdigit()
                    if not named_width <= len(row) <= width:
                        raise _wrong_width(f"{source}, line {line}", row, names, delimiter)
                yield line, pick(row)
        except csv.Error as error:
            raise ValueError(
                f"{source}, line {end + 1}: the row cannot be read ({error}). Look for an "
                "unclosed or stray quote, a cut-off file, or a very long cell."
            ) from None

    table = LongTable(found, source, "line", names=names, delimiter=delimiter)
    table.add_rows(rows())
    return table


def _wrong_width(place: str, row: list[str], names: list[str], delimiter: str) -> ValueError:
    cure = (
        "Complete or remove it; the file may be cut off."
        if len(row) < len(names)
        else f"Remove the extra cells, or put quotes around each cell that holds {delimiter!r}."
    )
    return ValueError(
        f"{place}: the header has {len(names)} cells, but this row has {len(row)}. {cure}"
    )
