"""The file of `record`: a line of JSON for each finished sequence, so that a kill loses none.

No line is ever removed. A later one with the same key takes the place of an earlier one.
"""

import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from etcstat._base import files
from etcstat._data.contents import digest_in
from etcstat._data.digests import earlier_digests
from etcstat._data.names import TWIN_MARK, steady

FORMAT, VERSION = "etcstat-recording", 3
SIGNATURE = f'{{"format": "{FORMAT}"'.encode()
UNNAMED = "unnamed"  # What `model=` calls the model of a file that names none.
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
# Version 1 could give unequal objects one name, and so one grade. Such a line is not reused.
_OBJECT = re.compile(rf"<(?!(list|tuple|dict|set|ndarray|Tensor) )\w+ \w{{16}}>|{TWIN_MARK} ")


class Key(NamedTuple):
    """Which model read which input."""

    id: str
    model: str | None
    content: str | None  # A digest of the input, if it is plain data,
    digest_version: int = VERSION  # made as in this version of the format.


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
    retried: bool = False  # The model had failed on this input before.
    dependent: bool = False  # It may share random numbers with others, and is not to be used.


class Journal:
    """A file's readings, with None for a failure. It changes only once something is written."""

    def __init__(self, path: files.FilePath) -> None:
        self.path = files.check_path(path)
        content = b""
        if os.path.isfile(self.path):
            with open(self.path, "rb") as file:
                content = file.read()
        with files.reading(self.path, "recording"):
            whole = _whole_lines(content)
            self._lines = _parsed_lines(whole)
        self.readings = dict(self._lines)
        self._file: BinaryIO | None = None
        self._size = len(whole)
        self._is_old = bool(whole) and _HEADER.strip() not in whole[:99]
        self._opening = _HEADER if not whole else b"" if whole.endswith(b"\n") else b"\n"

    @property
    def models(self) -> set[str]:
        """Those of its sequences. Version 2 could put unnamed ones beside named ones."""
        return {key.model or UNNAMED for key, reading in self._lines if reading is not None}

    def find(self, keys: Sequence[Key], items: Sequence[Any]) -> dict[int, Key]:
        """The rows that it has, each with the key under which it has them."""
        found = {row: key for row, key in enumerate(keys) if key in self.readings}
        free = self.readings.keys() - found.values()
        versions = sorted({key.digest_version for key in free} - {VERSION}, reverse=True)
        missing = [row for row in range(len(keys)) if row not in found]
        aliases = {row: _aliases(keys[row], items[row], versions) for row in missing}
        for row in missing:
            for alias in aliases[row]:
                if alias in free and digest_in(alias.id) is None:
                    found[row] = alias
                    free.remove(alias)
                    break
        aliases = {row: aliases[row] for row in missing if row not in found}
        return found | _by_content(aliases, free)

    def rename(self, changes: Mapping[Key, Key]) -> None:
        """Give some lines today's keys, and the file today's version, unless it is read-only."""
        has_changes = any(old != new for old, new in changes.items())
        if (self._is_old or has_changes) and os.access(_folder(self.path), os.W_OK):
            lines = [(changes.get(key, key), reading) for key, reading in self._lines]
            content = _HEADER + b"".join(_line(*line) for line in lines)
            with suppress(PermissionError):
                with files.atomic_write(self.path) as file:
                    file.write(content)
                self._size = len(content)
                self._opening = b""

    def open(self) -> BinaryIO:
        """Make sure that lines can be added, before any is paid for."""
        self._file = open(files.check_destination(self.path), "ab")  # noqa: SIM115
        if os.path.getsize(self.path) > self._size:  # The last line was cut short.
            self._file.truncate(self._size)
        self._write(self._opening)
        return self._file

    def add(self, key: Key, reading: Reading | None) -> None:
        self._write(_line(key, reading))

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


def _aliases(key: Key, item: Any, versions: Sequence[int]) -> list[Key]:
    """An input's key, and then those that these earlier versions may have given it."""
    aliases = [key]
    for version in versions:
        for content in earlier_digests(item, version):
            aliases.append(key._replace(content=content, digest_version=version))
        if key.content is None:  # Only its id tells.
            aliases.append(key._replace(digest_version=version))
    return aliases


def _by_content(aliases: Mapping[int, list[Key]], free: set[Key]) -> dict[int, Key]:
    """Pair rows with lines of the same content, unless the user gave an id to both."""
    made: dict[Any, deque[Key]] = defaultdict(deque)
    named: dict[Any, deque[Key]] = defaultdict(deque)
    for key in sorted(free, key=lambda key: (len(key.id), key.id)):
        if key.content is not None:
            (made if digest_in(key.id) else named)[key._replace(id="")].append(key)
    # An earlier version's digest that fits two different inputs does not say which was read.
    inputs = defaultdict(set)
    for keys in aliases.values():
        for key in keys:
            inputs[key._replace(id="")].add(keys[0].content)
    found = {}
    for row, keys in aliases.items():
        for content in (key._replace(id="") for key in keys):
            lines = made[content]
            if not lines and digest_in(keys[0].id):
                lines = named[content]
            if lines and len(inputs[content]) == 1:
                found[row] = lines.popleft()
                break
    return found


def _line(key: Key, reading: Reading | None) -> bytes:
    line = key._asdict()
    if reading is None:
        line["failed"] = True
    else:
        line |= reading._asdict()
        line["confidence"] = [c if c is None else files.encode_float(c) for c in reading.confidence]
    return json.dumps(line).encode() + b"\n"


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


def _parsed_lines(content: bytes) -> list[tuple[Key, Reading | None]]:
    header, *lines = content.split(b"\n")
    if header:
        files.check_document(json.loads(header), FORMAT, VERSION)
    return [_parsed(line, number) for number, line in enumerate(lines, start=2) if line.strip()]


def _parsed(line: bytes, number: int) -> tuple[Key, Reading | None]:
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        entry = json.loads(line)
        if "id" not in entry:
            entry = _from_version_1(entry)
        if "digest_version" not in entry:
            entry = _from_version_2(entry)
        key = Key(str(entry["id"]), entry["model"], entry["content"], int(entry["digest_version"]))
        if entry.get("failed"):
            return key, None
        entry["confidence"] = [c if c is None else float(c) for c in entry["confidence"]]
        reading = Reading(*(entry[name] for name in Reading._fields))
        *by_step, _, _, _ = reading
        (n_steps,) = {len(values) for values in by_step if values is not None}
        if n_steps > 0 and isinstance(reading.predictions, list):
            return key, reading
    raise ValueError(f"line {number} is damaged. Delete it, and its input is recorded again.")


def _from_version_1(entry: dict[str, Any]) -> dict[str, Any]:
    """It had a row and a digest in place of an id, and did not say which names are answers."""
    has_objects = any(_OBJECT.search(str(name)) for name in entry["predictions"])
    entry["id"] = f"input-{entry['input']}-{int(entry['row'])}"
    entry["answers"] = [None] * len(entry["predictions"])
    entry["clocked"] = entry["cost"] is not None
    entry["model"] = None
    changes = {"digest_version": 1, "content": None} if has_objects else {"digest_version": 1}
    return _from_version_2(entry) | changes


def _from_version_2(entry: dict[str, Any]) -> dict[str, Any]:
    entry["content"] = entry.get("content") or digest_in(str(entry["id"]))
    if entry["model"] == UNNAMED:
        entry["model"] = None
    for column, literal in enumerate(entry["answers"] or ()):
        name = entry["predictions"][column]
        if isinstance(name, str) and literal != repr(name):  # It names an object.
            entry["predictions"][column] = steady(name)
    return entry | {"digest_version": 2, "retried": False, "dependent": False}
