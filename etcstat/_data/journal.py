"""The file of `record`: a line of JSON for each finished sequence, so that a kill loses none."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import as_array, as_scalar

FORMAT, VERSION = "etcstat-recording", 1
SIGNATURE = f'{{"format": "{FORMAT}"'.encode()
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
_DEPTH = 4  # Of the objects within objects that are compared. They may refer to each other.


class Reading(NamedTuple):
    """One sequence. Each list has an entry for each step."""

    confidence: list[float | None]
    predictions: list[str | float | None]
    quality: list[float | None] | None  # With a grader.
    cost: list[float] | None  # With a clock.
    probe_cost: list[float] | None  # The same, if any step was a probe.


def fingerprint(value: Any) -> str:
    """A short text that is the same in any process for a value with the same content."""
    return hashlib.sha256(repr(_content(value, _DEPTH)).encode()).hexdigest()[:16]


def as_hashable(answer: Any) -> Any:
    """A list, a dict or an array is known by its content."""
    with suppress(TypeError):
        hash(answer)
        if not getattr(answer, "ndim", 0):  # A tensor is hashed by its address.
            return answer
    return f"<{type(answer).__name__} {fingerprint(answer)}>"


def _content(value: Any, depth: int) -> Any:
    value = as_scalar(value)
    if isinstance(value, str | int | float | None):
        return value
    if depth < 0:
        return None
    if hasattr(value, "tocoo"):  # A sparse array.
        value = value.toarray()
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an input")
        if array.dtype.kind in "biuf":  # Rounded, since a rerun may differ in the last bits.
            with np.errstate(over="ignore", under="ignore"):
                return array.shape, hashlib.sha256(array.astype(np.float32).tobytes()).hexdigest()
        value = array.tolist()
    if is_dataclass(value):
        return _content({f.name: getattr(value, f.name) for f in fields(value)}, depth - 1)
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(_content(item, depth)) for item in items)
    if isinstance(value, Sequence):
        return [_content(item, depth) for item in value]
    if " at 0x" not in (text := repr(value)):
        return text
    attributes = getattr(value, "__dict__", {})
    return _content({name: v for name, v in attributes.items() if name[0] != "_"}, depth - 1)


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
                    "same inputs in the same order, with any new ones last, or name a new file."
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
