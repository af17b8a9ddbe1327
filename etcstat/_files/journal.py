"""The file of `record`: a line of JSON for each finished sequence, so that a kill loses none."""

import hashlib
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import as_array, as_scalar
from etcstat._data.contents import SCALARS, digest, digest_in
from etcstat._data.names import TWIN_MARK

FORMAT, VERSION = "etcstat-recording", 2
SIGNATURE = f'{{"format": "{FORMAT}"'.encode()
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
# Version 1 could give unequal objects one name, and so one grade. Such a line is not reused.
_OBJECT = re.compile(rf"<(?!(list|tuple|dict|set|ndarray|Tensor) )\w+ \w{{16}}>|{TWIN_MARK} ")

Key: TypeAlias = str | tuple[int, str]  # An id, or in version 1 a row and a digest of its input.


class Reading(NamedTuple):
    """One sequence. Each list has an entry for each step."""

    confidence: list[float | None]
    predictions: list[Any]  # The names of the answers.
    quality: list[float | None] | None  # With a grader.
    cost: list[float] | None  # With a clock, or if a cost was stated.
    probe_cost: list[float] | None  # The same, if any step was a probe.
    # For a later grader, if some answer is not its own name: Python literals, where there are any.
    answers: list[str | None] | None = None
    clocked: bool = False
    model: str | None = None
    content: str | None = None  # A digest of a plain input, if its id is not one.


class Journal:
    """A file's readings, oldest first. It changes only once something is written."""

    def __init__(self, path: files.FilePath) -> None:
        self.path, content = files.check_path(path), b""
        if os.path.isfile(self.path):
            with open(self.path, "rb") as file:
                content = file.read()
        with files.reading(self.path, "recording"):
            whole = _whole_lines(content)
            self.readings = _readings(whole)
        self._file: BinaryIO | None = None
        self._size, self._is_old = len(whole), bool(whole) and _HEADER.strip() not in whole[:99]
        self._opening = _HEADER if not whole else b"" if whole.endswith(b"\n") else b"\n"

    def find(
        self, ids: Sequence[str], items: Sequence[Any], contents: Mapping[int, str | None]
    ) -> dict[int, Key]:
        """The rows that it has, oldest first, each with its key.

        If only the file or only this call was given ids, the inputs are known by their content.
        """
        rows: dict[Key, int] = {name: row for row, name in enumerate(ids) if name in self.readings}
        named: dict[str | None, deque[Key]] = defaultdict(deque)  # Both go by content.
        plain: dict[str | None, deque[Key]] = defaultdict(deque)
        for key, reading in self.readings.items():
            if isinstance(key, str) and key not in rows and (reading.content or digest_in(key)):
                (named[reading.content] if reading.content else plain[digest_in(key)]).append(key)
        for row, name in enumerate(ids):
            keys = plain.get(contents[row]) if row in contents else named.get(digest_in(name))
            if keys and name not in rows:
                rows[keys.popleft()] = row
        old: dict[str, deque[Key]] = defaultdict(deque)
        for key in sorted(key for key in self.readings if isinstance(key, tuple)):
            if not any(_OBJECT.search(str(name)) for name in self.readings[key].predictions):
                old[key[1]].append(key)
        for row, item in enumerate(items if old else ()):
            if ids[row] not in rows and (keys := old.get(digest(_as_in_version_1(item)))):
                rows[keys.popleft()] = row
        return {rows[key]: key for key in self.readings if key in rows}

    def replace(self, changes: Mapping[Key, tuple[str, Reading]]) -> None:
        """Give some lines another id and reading. A file that is read-only stays as it is."""
        readings = dict(changes.get(key, (key, old)) for key, old in self.readings.items())
        if (self._is_old or readings != self.readings) and os.access(_folder(self.path), os.W_OK):
            with suppress(PermissionError):
                content = _HEADER + b"".join(map(_line, readings, readings.values()))
                with files.atomic_write(self.path) as file:
                    file.write(content)
                self.readings, self._size, self._opening = readings, len(content), b""

    def open(self) -> BinaryIO:
        """Make sure that lines can be added, before any is paid for."""
        self._file = open(files.check_destination(self.path), "ab")  # noqa: SIM115
        self.undo()
        return self._file

    def add(self, name: str, reading: Reading) -> None:
        self._write(_line(name, reading))

    def undo(self) -> None:
        """Remove what was added since the file was opened, and a line that was cut short."""
        assert self._file is not None
        if os.path.getsize(self.path) > self._size:
            self._file.truncate(self._size)
        self._write(self._opening)

    def _write(self, content: bytes) -> None:
        assert self._file is not None
        self._file.write(content)
        self._file.flush()


def can_lock(path: files.FilePath) -> bool:
    """A finished recording also opens from a folder that is read-only."""
    if os.path.isfile(path):
        return os.access(_folder(path), os.W_OK)
    return not os.path.exists(files.check_destination(path))


def _folder(path: files.FilePath) -> str:
    return os.path.dirname(os.path.realpath(path))


def _line(key: Key, reading: Reading) -> bytes:
    line: dict[str, Any] = {"id": key} if isinstance(key, str) else {"row": key[0], "input": key[1]}
    scores = [c if c is None else files.encode_float(c) for c in reading.confidence]
    return json.dumps(line | reading._asdict() | {"confidence": scores}).encode() + b"\n"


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


def _readings(content: bytes) -> dict[Key, Reading]:
    """A later line for an id, which has more grades, replaces an earlier one."""
    header, *lines = content.split(b"\n")
    if header:
        files.check_document(json.loads(header), FORMAT, VERSION)
    return dict(_parsed(line, number) for number, line in enumerate(lines, start=2) if line.strip())


def _parsed(line: bytes, number: int) -> tuple[Key, Reading]:
    try:
        entry = json.loads(line)
        if "id" in entry:
            key: Key = str(entry["id"])
        else:
            key = int(entry["row"]), str(entry["input"])
            entry["answers"] = [None] * len(entry["predictions"])
            entry |= {"clocked": entry["cost"] is not None, "model": None}
        entry["confidence"] = [c if c is None else float(c) for c in entry["confidence"]]
        entry.setdefault("content", None)
        reading = Reading(*(entry[name] for name in Reading._fields))
        *by_step, _, _, _ = reading
        (n_steps,) = {len(values) for values in by_step if values is not None}
        if n_steps > 0 and isinstance(reading.predictions, list):
            return key, reading
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise ValueError(f"line {number} is damaged. Delete it, and its input is recorded again.")


def _as_in_version_1(value: Any, depth: int = 4, parents: tuple[int, ...] = ()) -> Any:
    """What version 1 took the digest of. It is part of that format, and must never change."""
    if isinstance(value := as_scalar(value), SCALARS):
        return value
    if depth < 0 or id(value) in parents:
        return None

    def of(part: Any, depth: int = depth) -> Any:
        return _as_in_version_1(part, depth, (*parents, id(value)))

    if hasattr(value, "__qualname__"):
        return value.__qualname__, getattr(getattr(value, "__code__", None), "co_code", None)
    if hasattr(value, "tocoo"):
        return of(value.toarray())
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = as_array(value.cpu() if hasattr(value, "cpu") else value, "an input")
        if array.dtype.kind not in "biuf":
            return of(array.tolist())
        with np.errstate(over="ignore", under="ignore"):
            numbers = array.astype(np.float32) if array.dtype.kind == "f" else array
        return array.shape, hashlib.sha256(numbers.tobytes()).hexdigest()
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(of(item)) for item in items)
    if isinstance(value, Sequence):
        return list(map(of, value))
    with suppress(TypeError):
        return of(value.__reduce_ex__(2), depth - 1)
    return type(value).__qualname__
