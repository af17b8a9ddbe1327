"""From a path, or standard input, to a record. The content says what kind of file it is."""

import errno
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import cramjam
import numpy as np

from etcstat._base import files, limits
from etcstat._checks.misread import inspect
from etcstat._data.build import from_fields
from etcstat._data.record import Record
from etcstat._files import archive, journal
from etcstat._files.readers import read_parquet, read_text
from etcstat._files.roles import Roles
from etcstat._files.tables import assemble

# The standard library's bz2 and lzma skip, without a word, whatever follows a gap in a file.
_CODECS: dict[bytes, Any] = {b"\x1f\x8b": cramjam.gzip, b"\xfd7zXZ": cramjam.xz}
_CODECS |= {b"BZh%d1AY" % level: cramjam.bzip2 for level in range(1, 10)}
_NOT_READ = {
    b"\x93NUMPY": "a .npy file, which holds one array. Pass each array to the constructor: "
    'Traces(np.load("confidence.npy"), np.load("predictions.npy"), np.load("labels.npy"))',
    b"\xd0\xcf\x11\xe0": "a workbook. Use Traces.from_table(pandas.read_excel(path))",
    b"ARROW1\0": "an Arrow file. Use Traces.from_table(pyarrow.feather.read_table(path))",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, or use gzip",
    journal.SIGNATURE: "the file of etcstat.record, which lacks the labels and groups, and may be "
    'unfinished. Call record again with that path, then traces.save("traces.npz")',
}


def load(
    path: files.FilePath, roles: Roles, binary: bool | None, encoding: str | None, progress: bool
) -> Record:
    source = "standard input" if path == "-" else files.check_path(path)
    if path != "-" and os.path.isdir(path):
        cure = "A folder. For Parquet, use Traces.from_table(pyarrow.parquet.read_table(path))"
        raise IsADirectoryError(errno.EISDIR, cure, source)
    with ExitStack() as stack:
        file = _standard_input() if path == "-" else stack.enter_context(open(path, "rb"))
        if path == "-" or not file.seekable():
            file = stack.enter_context(_copied(file))
        for signature, codec in _CODECS.items():
            if _starts_with(file, signature):
                file = stack.enter_context(_copied(_unpacked(file.read(), codec, source)))
        fields = _read_fields(file, source, roles, encoding, progress)
    with files.reading(source, "traces"):
        record = archive.restored(from_fields(fields, binary), fields)
        inspect(record, {}, refuse="etcstat_version" not in fields)  # What was saved must open.
    return record


def _read_fields(
    file: IO[bytes], source: str, roles: Roles, encoding: str | None, progress: bool
) -> dict[str, Any]:
    for signature, description in _NOT_READ.items():
        if _starts_with(file, signature):
            raise ValueError(f"{source} is {description}.")
    if source.lower().endswith(".npz") or _starts_with(file, b"PK\3\4"):
        with files.reading(source, "traces"):
            fields = archive.read(file, source)
        if roles.chosen:
            raise ValueError("columns names the columns of a table. Leave it out for a .npz file.")
        return fields

    if _starts_with(file, b"PAR1\x15"):
        return assemble(read_parquet(file, roles, source), roles)
    return assemble(read_text(file, roles, source, encoding, progress=progress), roles)


def _standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise ValueError("standard input is closed. Give the path of a file.")
    return getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())


def _starts_with(file: IO[bytes], signature: bytes) -> bool:
    start = file.read(len(signature))
    file.seek(0)
    return start == signature


@contextmanager
def _copied(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A stream as a temporary file, so that every reader can seek in it and knows its size."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _unpacked(packed: bytes, codec: Any, source: str) -> IO[bytes]:
    most = max(limits.FREELY_UNPACKED_BYTES, limits.MAX_UNPACKING * len(packed))
    most = min(most, limits.MAX_ARCHIVE_BYTES)
    for size in most // 64, most // 8, most:  # Room for the most may be more than the machine has.
        room = np.empty(size, np.uint8)
        try:
            return io.BytesIO(room[: codec.decompress_into(packed, room)].data)
        except cramjam.DecompressionError as error:
            if "write whole buffer" not in str(error):
                raise ValueError(
                    f"{source} cannot be unpacked ({error}). It may be damaged or cut off."
                ) from None
    raise ValueError(
        f"{source} unpacks to more than the limit of {most:,} bytes. "
        "Unpack it yourself, and pass the path of the result."
    )
