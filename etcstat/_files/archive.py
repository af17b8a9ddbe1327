"""The .npz file of traces. It never holds pickles, and its sizes are checked before reading."""

import json
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import IO, Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array, show, within
from etcstat._base.checks import DataWarning, check_count, warn
from etcstat._base.limits import MAX_ARCHIVE_BYTES, check_size
from etcstat._checks.unread import (
    as_unread_groups,
    names_a_source,
    other_quality,
    overlooked,
    refuse_shared_values,
)
from etcstat._data.labels import not_given, regraded, unjudged
from etcstat._data.names import encode
from etcstat._data.record import FIELDS, Record, replaced, with_failures

VERSION = 6
_DERIVED = ("unlabelled", "_borrowed")
_SAVED = {
    field.saved_as or name.removeprefix("_"): name
    for name, field in FIELDS.items()
    if name not in _DERIVED
}
# Only `write` makes these, so in the user's own archive they mean something else.
_OURS = (
    *("asked", "model", "n_failed", "failures", "retried", "first_hashes", "grades_differ"),
    *("unpadded", "marked_labels", "literal_labels", "presumed_quality", "unread_groups"),
)
# Where NumPy could hold these only as objects, the file has numbers into a JSON list of values.
_VALUES = {
    name: f"{name}_values"
    for name, field in FIELDS.items()
    if field.type in ("class", "name", "id")
}
_KINDS = {"mask": "b", "flag": "b", "hash": "u", "text": "U", "share": "f"}
MOST_COMPRESSION = 1100  # Deflate, which NumPy uses, cannot exceed 1032.
_DAMAGE: tuple[type[Exception], ...] = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError),
    *(EOFError, OSError, RuntimeError),
)
with suppress(ImportError):  # Python may be built without it.
    from lzma import LZMAError

    _DAMAGE += (LZMAError,)


def write(path: files.FilePath, record: Record) -> None:
    fields = {saved: getattr(record, name) for saved, name in _SAVED.items()}
    fields["ungraded"] = not_given(record)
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
    # Damage to a zip's directory can hide its last members. This way, that never goes unseen.
    arrays["confidence"] = arrays.pop("confidence")
    with files.atomic_write(path) as file:
        np.savez_compressed(file, etcstat_version=VERSION, **arrays)


def read(file: IO[bytes], source: str, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays by name. "etcstat_version" is among them if `write` made the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            for info in members.values():
                archive.open(info).close()  # This notices a damaged name.
            read_named = cache(lambda name: _read_array(archive, members[name]))
            if was_saved := "etcstat_version" in members:
                files.check_version(read_named("etcstat_version").item(), VERSION)
            names = _less_unread(list(members), columns)
            wanted = [name for name in _choose(names) if was_saved or name not in _OURS]
            _check_bytes(sum(members[name].file_size for name in wanted))
            doubts: list[str] = []
            fields: dict[str, Any] = {}
            if not was_saved:
                doubts, unread_groups = _doubts(names, wanted, read_named, source, columns)
                fields = {} if unread_groups is None else {"unread_groups": unread_groups}
            fields |= {name: read_named(name) for name in wanted}
            if columns.get("group") is not None:
                fields["groups"] = read_named(columns["group"])
    except _DAMAGE as error:
        raise ValueError(f"it is damaged or not a .npz archive ({error}). Save it again.") from None
    for name, values in _VALUES.items():
        if name in fields and values in fields:
            fields[name] = _look_up(fields[name], fields.pop(values), name)
    if not was_saved or "quality" in columns:
        fields["presumed_quality"] = np.array("quality" in fields and "quality" not in columns)
    if doubts:
        warn("\n".join(doubts), DataWarning)
    return fields


def _less_unread(names: list[str], columns: Mapping[str, Any]) -> list[str]:
    """An archive's names are fixed, so `columns` only answers what a refusal has asked."""
    answers = {"group": (None, *names), "quality": (None, "quality"), "length": (None,)}
    for role, name in columns.items():
        if name not in answers.get(role, ()):
            raise ValueError(
                f"columns has {{{role!r}: {name!r}}}, but in a .npz file it can only name the "
                f"array of groups among {show(names)}, or settle 'quality' or 'length'."
            )
    unread = set()
    if columns.get("group", "groups") != "groups":
        unread |= {"groups", "groups_values"}
    if "group" in columns:
        unread |= {name for name in names if name.lower() in ("group", "unread_groups")}
    if columns.get("quality", "quality") is None:
        unread |= {"quality", "ungraded", "grades_differ"}
    return [name for name in names if name not in unread]


def restored(record: Record, fields: dict[str, Any]) -> Record:
    """The record that was built from these arrays, with those that no constructor takes."""
    if "asked" in fields and fields["asked"].ndim == 0:  # Before version 5 it named no rows.
        fields = fields | {"asked": ~unjudged(record)}
    if "n_failed" in fields:  # Before version 6 it was one number.
        fields = dict(fields)
        record = with_failures(
            record, check_count(fields.pop("n_failed").item(), "n_failed", least=0)
        )
    own = {}
    for name in fields.keys() & {"score", *_OURS}:
        field, values = FIELDS[_SAVED[name]], fields[name]
        shape = record.confidence.shape[: {"cell": 2, "sequence": 1}.get(field.per, 0)]
        if values.shape != shape or values.dtype.kind != _KINDS[field.type]:
            raise ValueError(f"{name} must be a {field.type} of shape {shape}. Save it again.")
        own[_SAVED[name]] = values if shape else values.item()
    record = replaced(record, **own)
    return regraded(record) if own.get("_grades_differ") else record


def _choose(names: list[str]) -> list[str]:
    if "confidence" not in names or not {"predictions", "losses", "quality"}.intersection(names):
        raise ValueError(_what_it_lacks(names))
    # Overlooking "label" or "group" would change the promise without a word.
    for field in {"predictions", "labels", "losses", "lengths", "groups", "cost"} - set(names):
        for name in names:
            if name.lower().rstrip("s") == field.rstrip("s"):
                raise ValueError(f"it has an array named {name!r}. Name it {field!r}.")
    return [
        name
        for name in ("etcstat_version", "n_failed", *_SAVED, *_VALUES.values())
        if name in names
    ]


def _doubts(
    names: list[str],
    wanted: list[str],
    read: Callable[[str], Array],
    source: str,
    columns: Mapping[str, Any],
) -> tuple[list[str], Array | None]:
    """In the user's own archive, a sentence for each array that may be meant to be read, and the
    digests of those that may be groups.

    Those that plainly mean something else than their name does here leave `wanted`.
    """

    def of_rank(name: str, ndim: int) -> Array | None:
        """The array, if it is there, can be read, and has so many of the confidence's axes."""
        with suppress(KeyError, ValueError):
            return read(name) if read(name).shape == read("confidence").shape[:ndim] else None
        return None

    doubts = []
    for name, ndim in ("ids", 1), ("score", 0):
        values = of_rank(name, ndim)
        if name in wanted and (
            values is None or values.dtype.kind not in ("iuSU" if ndim else "U")
        ):
            wanted.remove(name)
    if (
        "quality" in names
        and "quality" not in columns
        and {"losses", "predictions"}.intersection(names)
    ):
        quality, lengths = of_rank("quality", 2), of_rank("lengths", 1)
        if quality is not None and lengths is not None:
            quality = np.where(within(lengths, quality.shape[1]), quality, quality[:, :1])
        if doubt := other_quality(
            quality, source, has_labels=bool({"labels", "losses"} & {*names})
        ):
            wanted.remove("quality")
            doubts.append(f"{doubt} Leave it out.")
    elif {"quality", "labels"} <= set(names) and "quality" not in columns:
        doubts.append(
            f"{source} has a quality, so its labels are not read. Save them as 'cohorts'."
        )

    def cures(role: str, name: Any) -> tuple[str, str]:
        return f"save it as {role if role == 'cost' else role + 's'!r}", "leave it out"

    settled = {name.removesuffix("s") for name in wanted} | set(columns)
    if "predictions" not in wanted or "quality" in wanted:
        settled.add("label")
    unused, sources = [], {}
    for name in (name for name in names if name not in wanted):
        values = of_rank(name, 1) if "group" not in settled and names_a_source(name) else None
        if values is None:
            unused.append(name)
        else:
            refuse_shared_values(values[values == values], name, "it")
            sources[name] = values.tolist()
        if re.fullmatch(r"probe.?costs?", name, re.IGNORECASE):
            doubts.append(f"{source} has {show(name)}, which is not read. Name it 'probe_cost'.")
    doubts += overlooked(unused, settled, source, "array", cures)
    return doubts, as_unread_groups(sources)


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
