"""The .npz file of traces. It never holds pickles, and its sizes are checked before reading."""

import json
import lzma
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import IO, Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array, show, within
from etcstat._base.checks import warn
from etcstat._base.limits import MAX_ARCHIVE_BYTES, check_size
from etcstat._checks.misread import is_other_quality
from etcstat._data.labels import unjudged
from etcstat._data.names import encode, is_missing
from etcstat._data.record import Record
from etcstat._data.sequences import find_cell
from etcstat._files.roles import (
    EASILY_MISSED,
    UNWEIGHTED,
    is_question,
    near_misses,
    shared_question,
)

VERSION = 4
_VERSION_1_FIELDS = (
    *("confidence", "predictions", "labels", "losses"),
    *("lengths", "groups", "cost", "score", "step_names"),
)
_FIELDS = (*_VERSION_1_FIELDS, "quality", "cohorts", "probe_cost", "ungraded", "asked")
_SINCE = {"probe_cost": 3, "ungraded": 4}  # The version whose readers first knew each of these.
# Where NumPy could hold these only as objects, the file has numbers into a JSON list of values.
_VALUES = {name: f"{name}_values" for name in ("predictions", "labels", "groups", "cohorts")}
MOST_COMPRESSION = 1100  # Deflate, which NumPy uses, cannot exceed 1032.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError, SyntaxError),
    *(EOFError, OSError, RuntimeError),
)


def write(path: files.FilePath, record: Record) -> None:
    fields = {name: getattr(record, name, None) for name in _FIELDS}
    fields["losses"] = record.custom_losses
    fields["asked"] = True if record.asked and unjudged(record).any() else None
    if not np.any(record.ungraded):
        del fields["ungraded"]
    arrays: dict[str, Any] = {
        name: np.asarray(value) for name, value in fields.items() if value is not None
    }
    for name in _VALUES.keys() & arrays.keys():
        if arrays[name].dtype == object:
            values, codes = encode(arrays[name], name)
            arrays[name] = codes
            arrays[_VALUES[name]] = np.frombuffer(json.dumps(values).encode(), np.uint8)
    n, n_steps = arrays["confidence"].shape
    check_size(n, n_steps, "The file")  # Never write what could not be read back.
    _check_bytes(sum(array.nbytes + 256 for array in arrays.values()))
    is_plain = arrays.keys() <= set(_VERSION_1_FIELDS) and not _has_blanks(record)
    version = 1 if is_plain else max(_SINCE.get(name, 2) for name in arrays)
    with files.atomic_write(path) as file:
        np.savez_compressed(file, etcstat_version=version, **arrays)


def _has_blanks(record: Record) -> bool:
    """A reader of version 1 would take a missing label or answer for a class."""
    if record.predictions is None:
        return False
    unanswered = find_cell(record.predictions, is_missing, record.lengths)
    return record.unlabelled is not None or unanswered is not None


def read(file: IO[bytes], source: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            if was_saved := "etcstat_version" in members:
                version = _read_array(archive, members["etcstat_version"]).item()
                files.check_version(version, VERSION)
            wanted = {name: members[name] for name in _choose(list(members))}
            if not was_saved:
                wanted.pop("asked", None)  # In the user's own archive it means something else.
            _check_bytes(sum(info.file_size for info in wanted.values()))
            read_named = cache(lambda name: _read_array(archive, members[name]))
            doubts = [] if was_saved else list(_doubts(list(members), wanted, read_named, source))
            fields: dict[str, Any] = {name: read_named(name) for name in wanted}
    except _DAMAGE as error:
        raise ValueError(f"it is damaged or not a .npz archive ({error}). Save it again.") from None
    for name, values in _VALUES.items():
        if name in fields and values in fields:
            fields[name] = _look_up(fields[name], fields.pop(values), name)
    if doubts:
        warn("\n".join(doubts))
    return fields | {"was_saved": was_saved}


def _choose(names: list[str]) -> list[str]:
    if "confidence" not in names or not {"predictions", "losses", "quality"}.intersection(names):
        raise ValueError(_what_it_lacks(names))
    # Overlooking "label" or "group" would change the promise without a word.
    for name in names:
        for field in _VERSION_1_FIELDS:
            is_misspelt = name.lower().rstrip("s") == field.rstrip("s")
            if is_misspelt and field not in names and field != "score":
                raise ValueError(f"it has an array named {name!r}. Name it {field!r}.")
    return [name for name in (*_FIELDS, *_VALUES.values()) if name in names]


def _doubts(
    names: list[str], wanted: dict[str, Any], read: Callable[[str], Array], source: str
) -> Iterator[str]:
    """A sentence for each array that is not read, but may be meant to be. `wanted` may shrink."""
    if "quality" in names:
        if "losses" in names or {"predictions", "labels"} <= set(names):
            del wanted["quality"]
            yield f"{source} has labels or losses, so its quality is not read. Keep just one."
        elif "predictions" in names and _is_other_quality(read, "lengths" in names):
            del wanted["quality"]
            yield f"{source} has no grades that change by step, so its quality is not read."
        elif "labels" in names:
            yield f"{source} has a quality, so its labels are not read. Save them as 'cohorts'."

    fields = {role: role if role == "cost" else f"{role}s" for role in EASILY_MISSED}
    if "predictions" not in wanted or "quality" in wanted:
        del fields["label"]
    absent = [role for role, field in fields.items() if field not in wanted]
    for role, name, consequence in near_misses([n for n in names if n not in wanted], absent):
        if role == "weight":
            yield f"{source} has {show(name)}, but {consequence}: {UNWEIGHTED}."
        else:
            yield (
                f"{source} has no array {fields[role]!r}, so {consequence}. If {show(name)} is "
                f"that array, save it as {fields[role]!r}; if not, leave it out."
            )
    for name in names:
        if name != "probe_cost" and re.fullmatch(r"probe.?costs?", name, re.IGNORECASE):
            yield f"{source} has {show(name)}, which is not read. Name it 'probe_cost'."
    for name in filter(is_question, () if "groups" in names else names):
        with suppress(ValueError):  # An array that is not needed need not be readable.
            if read(name).ndim == 1 and (doubt := shared_question(read(name), name, source)):
                yield f"{doubt} If they are not, save it as 'groups'."


def _is_other_quality(read: Callable[[str], Array], has_lengths: bool) -> bool:
    try:
        quality = read("quality")
    except ValueError:
        return True
    if quality.shape != read("predictions").shape or quality.ndim != 2:
        return True
    if has_lengths and read("lengths").shape == quality.shape[:1]:
        quality = np.where(within(read("lengths"), quality.shape[1]), quality, quality[:, :1])
    return is_other_quality(quality)


def _what_it_lacks(names: list[str]) -> str:
    if "[Content_Types].xml" in names or "mimetype" in names:
        return "it is a workbook. Use Traces.from_table(pandas.read_excel(path))."
    if members := [name for name in names if "." in name]:
        return (
            f"it is a zip archive of {show(members)}. Unpack the table first: "
            f"Traces.load(zipfile.ZipFile(path).extract({show(members[0])}))."
        )
    return (
        "it needs arrays named confidence and predictions (or quality, or losses), "
        f"but has {show(names)}."
    )


def _look_up(codes: Array, text: Array, name: str) -> Array:
    content = text.tobytes().decode()
    values = None if files.is_too_deep(content) else json.loads(content)
    if not isinstance(values, list) or codes.dtype.kind != "i" or not codes.size:
        raise ValueError(f"{name} must hold numbers into the JSON list in {_VALUES[name]}.")
    if codes.min() < 0 or codes.max() >= len(values):
        raise ValueError(f"{name} points outside the list in {_VALUES[name]}. Save it again.")
    return np.fromiter(values, object)[codes]


def _check_bytes(size: int) -> None:
    if size > MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"the arrays take {size / 2**30:,.0f} GiB, above the limit of "
            f"{MAX_ARCHIVE_BYTES // 2**30} GiB. Keep them in .npy files, and pass memory maps."
        )


def _read_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Array:
    _check_bytes(info.file_size)
    assert archive.fp is not None
    stored = min(info.compress_size, os.fstat(archive.fp.fileno()).st_size)
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise ValueError(
                f"{info.filename} holds pickled objects, which are never loaded. "
                "Save numbers or strings, for example with .astype(str)."
            )
        n, n_steps, *_ = (*shape, 1, 1)
        check_size(n, n_steps, info.filename)
        size = math.prod(shape) * max(dtype.itemsize, 1)
        if not size <= info.file_size <= MOST_COMPRESSION * stored:
            raise ValueError(f"{info.filename} claims more data than it holds. Save it again.")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # Reaching the end is also what verifies the checksum.
            raise ValueError(f"{info.filename} holds more data than it claims. Save it again.")
        return array
