"""Atomic writes, and the strict, versioned JSON that rule and monitor files share."""

from __future__ import annotations

import errno
import json
import math
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any, BinaryIO, TypeAlias

from etcstat._base.limits import MAX_JSON_DEPTH

FilePath: TypeAlias = str | os.PathLike[str]

RETRY_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # In seconds.


def check_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, not {type(path).__name__}.")
    return os.fspath(path)


def check_destination(path: Any) -> str:
    """The name of a file that may be written. Folders and read-only files are refused."""
    name = check_path(path)
    if not name:
        raise FileNotFoundError("The path to save to is empty. Name a file.")
    if os.path.basename(name) in ("", os.curdir, os.pardir) or os.path.isdir(name):
        cure = "Names a folder. Add the name of a file to write in it"
        raise IsADirectoryError(errno.EISDIR, cure, name)
    if os.path.isfile(name) and _is_read_only(name):
        cure = "The file is read-only. Make it writable, or name another file"
        raise PermissionError(errno.EACCES, cure, name)
    return name


def _is_read_only(name: str) -> bool:
    """A rename asks only the folder's permission, so the file's own must be checked.

    The system lets an administrator write to anything, but a file that is marked as writable by
    nobody was meant to be kept.
    """
    is_marked = not os.stat(name).st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    as_effective_user = os.access in os.supports_effective_ids
    return is_marked or not os.access(name, os.W_OK, effective_ids=as_effective_user)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is complete and on the disk."""
    name = check_destination(path)
    if os.path.exists(name) and not os.path.isfile(name):  # A pipe or device must stay one.
        with open(name, "wb") as file:
            yield file
        return
    target = os.path.realpath(name)
    draft = os.path.join(os.path.dirname(target), f".etcstat-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):
                os.chmod(draft, os.stat(target).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, target)
    except OSError as error:
        if error.errno and error.filename in (draft, None):  # A full disk names no file.
            raise type(error)(error.errno, error.strerror, name) from None
        raise
    finally:
        with suppress(OSError):
            os.remove(draft)


def _replace(draft: str, target: str) -> None:
    """On Windows, a file cannot be replaced while a reader has it open."""
    for seconds in RETRY_PAUSES:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(seconds)
    os.replace(draft, target)


@contextmanager
def locked(path: FilePath, *, wait: bool = True) -> Iterator[None]:
    """Wait until no other thread or process holds this file, and hold it.

    Without `wait`, a file that is held raises `TimeoutError`.
    The lock is on a file of its own, since saving replaces the one that it guards.
    """
    from filelock import FileLock  # Only now, since serving a rule does not need it.

    folder, name = os.path.split(os.path.realpath(check_path(path)))
    if not os.path.isdir(folder):  # The lock would make it, and hide a mistyped path.
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    lock_file = os.path.join(folder, f".{name}.lock")
    lock = FileLock(lock_file, mode=0o666)  # The file is empty, and outlasts its first user.
    try:
        held = lock.acquire(timeout=-1 if wait else 0)
    except PermissionError:
        cure = (
            "Cannot be locked. Use a folder that you may write to. If another user left this file, "
            "have it deleted, and share a folder without the sticky bit that /tmp has"
        )
        raise PermissionError(errno.EACCES, cure, lock_file) from None
    with held:
        yield


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Name the file in any complaint about its content."""
    name = check_path(path)
    try:
        yield
    except KeyError as error:
        raise ValueError(f"Cannot read {name} as a {kind} file: it has no {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {name} as a {kind} file: {error}") from None


def check_version(version: Any, newest: int) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r}, not a positive integer.")
    if version > newest:
        raise ValueError(
            f"its format version is {version}, newer than the version {newest} that this "
            "release reads. Upgrade etcstat."
        )


def encode_float(value: float) -> float | str:
    """JSON has no infinities, and null would compare as 0 in JavaScript."""
    return str(value) if math.isinf(value) else value


def decode_floats(values: Any, name: str) -> list[float]:
    if not isinstance(values, list):
        raise ValueError(f"{name} must be a list.")
    for place, value in enumerate(values, start=1):
        is_number = type(value) in (int, float) and math.isfinite(value)
        if not is_number and value not in ("inf", "-inf"):
            raise ValueError(
                f'entry {place} of {name} is {json.dumps(value)[:40]}, not a number, "inf" or '
                '"-inf".'
            )
    return [float(value) for value in values]


def write_document(
    path: FilePath, document: dict[str, Any], most: int, *, flat_lists: bool = False
) -> None:
    """Write indented JSON. With `flat_lists`, each list of numbers takes only one line."""
    text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    if flat_lists:  # No string holds a line break, so none can match.
        text = re.sub(r"\[\n([-+.,\de\s]+)\]", lambda m: f"[{' '.join(m[1].split())}]", text)
    if len(text) > most:
        raise ValueError(
            f"{path} would be above the limit of {most // 2**20} MiB, and could not be "
            "opened again, so nothing was written. Use fewer steps, or fewer conditional claims."
        )
    with atomic_write(path) as file:
        file.write(text.encode())


def check_document(document: Any, format_name: str, newest: int) -> None:
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ValueError(f'it lacks "format": "{format_name}". Is it the right file?')
    check_version(document["version"], newest)


def read_document(path: FilePath, most: int) -> Any:
    with open(path, "rb") as file:
        content = file.read(min(os.fstat(file.fileno()).st_size or most, most) + 1)
    if len(content) > most:
        raise ValueError(f"it is larger than the limit of {most // 2**20} MiB.")
    try:
        text = content.decode(json.detect_encoding(content))
        if is_too_deep(text):
            raise ValueError(f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (UnicodeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is damaged or not JSON ({error}). Save it again.") from None


def is_too_deep(text: str) -> bool:
    """Whether JSON nests past the limit. The parser itself would overflow its stack."""
    if text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return False
    # An unclosed string matches too, or a run of quotes would take quadratic time.
    tokens = re.finditer(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', text)
    depths = accumulate((token[0] in "[{") - (token[0] in "]}") for token in tokens)
    return any(depth > MAX_JSON_DEPTH for depth in depths)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:  # Parsers disagree on which of the two counts.
            raise ValueError(f"the key {key!r} appears twice. Keep one.")
        fields[key] = value
    return fields
