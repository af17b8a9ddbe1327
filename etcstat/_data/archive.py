"""The .npz file of traces. It never holds pickles, and its sizes are checked before reading."""

import lzma
import math
import os
import tokenize
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array
from etcstat._base.limits import MAX_ARCHIVE_BYTES, check_size

VERSION = 1
FIELDS = (
    *("confidence", "predictions", "labels", "losses"),
    *("lengths", "groups", "cost", "score", "step_names"),
)
MOST_COMPRESSION = 1100  # Deflate, which NumPy uses, cannot exceed 1032.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError, SyntaxError),
    *(EOFError, OSError, RuntimeError),
)


def is_archive(path: files.FilePath) -> bool:
    name = files.check_path(path).lower()
    if name.endswith((".npz", ".xlsx", ".ods")) or not os.path.isfile(path):
        return name.endswith(".npz")
    with open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04"


def write(path: files.FilePath, fields: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {
        name: np.asarray(value) for name, value in fields.items() if value is not None
    }
    n, n_steps = arrays["confidence"].shape
    check_size(n, n_steps, "The file")  # Never write what could not be read back.
    _check_bytes(sum(array.nbytes + 256 for array in arrays.values()))
    with files.atomic_write(path) as file:
        np.savez_compressed(file, etcstat_version=VERSION, **arrays)


def read(file: IO[bytes]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            if "etcstat_version" in members:
                files.check_version(
                    _read_array(archive, members["etcstat_version"]).item(), VERSION
                )
            _check_names(list(members))
            wanted = {name: members[name] for name in FIELDS if name in members}
            _check_bytes(sum(info.file_size for info in wanted.values()))
            return {name: _read_array(archive, info) for name, info in wanted.items()}
    except _DAMAGE as error:
        raise ValueError(f"it is damaged or not a .npz archive ({error}). Save it again.") from None


def _check_names(names: list[str]) -> None:
    if "confidence" not in names or not {"predictions", "losses"}.intersection(names):
        raise ValueError(
            f"it needs arrays named confidence and predictions (or losses), but has {names[:10]}."
        )
    # Overlooking "label" or "group" would change the promise without a word.
    for name in names:
        for field in FIELDS:
            if field not in names and name.lower().rstrip("s") == field.rstrip("s") != "score":
                raise ValueError(f"it has an array named {name!r}. Name it {field!r}.")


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
