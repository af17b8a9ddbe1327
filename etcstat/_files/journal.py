"""The file of `record`: a line of JSON for each finished sequence, so that a kill loses none."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from etcstat._base import files

FORMAT, VERSION = "etcstat-recording", 1
SIGNATURE = f'{{"format": "{FORMAT}"'.encode()
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"


class Reading(NamedTuple):
    """One sequence. Each list has an entry for each step."""

    confidence: list[float | None]
    predictions: list[str | float | None]
    quality: list[float | None] | None  # With a grader.
    cost: list[float] | None  # With a clock.
    probe_cost: list[float] | None  # The same, if any step was a probe.


@contextmanager
def opened(
    path: files.FilePath, prints: Sequence[str]
) -> Iterator[tuple[dict[int, Reading], Callable[[int, Reading], None]]]:
    """The readings that the file has, by row, and a function that adds one.

    `prints` has the fingerprint of each input. A file that is refused stays as it was.
    """
    content, name = b"", files.check_path(path)
    if os.path.isfile(name):
        with open(name, "rb") as saved:
            content = saved.read()
    with files.reading(name, "recording"):
        whole = _whole_lines(content)
        readings = _readings(whole, prints)
    if readings.keys() >= set(range(len(prints))):  # It may be read-only, then.
        yield readings, lambda row, reading: None
        return

    with open(files.check_destination(name), "ab") as file:

        def append(line: bytes) -> None:
            file.write(line)
            file.flush()

        def add(row: int, reading: Reading) -> None:
            scores = [c if c is None else files.encode_float(c) for c in reading.confidence]
            line = {"row": row, "input": prints[row], **reading._asdict(), "confidence": scores}
            append(json.dumps(line).encode() + b"\n")

        if len(whole) < len(content):
            file.truncate(len(whole))
        append(_HEADER if not whole else b"" if whole.endswith(b"\n") else b"\n")
        yield readings, add


def _whole_lines(content: bytes) -> bytes:
    """Without a last line that was cut short."""
    if _HEADER.startswith(content):
        return b""
    if not content.removeprefix(b"\xef\xbb\xbf").startswith(SIGNATURE):
        raise ValueError("record did not write it. Name a new file in path=.")
    before, newline, last = content.rpartition(b"\n")
    try:
        json.loads(last)
    except ValueError:
        return before + newline
    return content


def _readings(content: bytes, prints: Sequence[str]) -> dict[int, Reading]:
    readings: dict[int, Reading] = {}
    for number, line in enumerate(content.split(b"\n"), start=1):
        if number == 1 and line:
            files.check_document(json.loads(line), FORMAT, VERSION)
        elif line.strip():
            row, input_print, reading = _parsed(line, number)
            if row >= len(prints):
                continue
            if input_print != prints[row]:
                raise ValueError(
                    f"line {number} was recorded for another input than inputs[{row}]. Pass the "
                    "same inputs, unchanged and in the same order, with any new ones last, or name "
                    "a new file."
                )
            readings.setdefault(row, reading)
    return readings


def _parsed(line: bytes, number: int) -> tuple[int, str, Reading]:
    try:
        entry = json.loads(line)
        reading = Reading(*(entry[name] for name in Reading._fields))
        scores = [c if c is None else float(c) for c in reading.confidence]
        (n_steps,) = {len(values) for values in reading if values is not None}
        if n_steps > 0 and type(entry["row"]) is int and entry["row"] >= 0:
            return entry["row"], entry["input"], reading._replace(confidence=scores)
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise ValueError(f"line {number} is damaged. Delete it, and its input is recorded again.")
