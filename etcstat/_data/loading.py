"""From a path, or standard input, to a record. The content says what kind of file it is."""

import bz2
import gzip
import io
import lzma
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from etcstat._base import files, limits
from etcstat._data import archive
from etcstat._data.build import from_fields
from etcstat._data.readers import read_parquet, read_text
from etcstat._data.record import Record
from etcstat._data.roles import Roles
from etcstat._data.tables import assemble

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\xfd7zXZ": lzma, b"BZh91AY": bz2}
_NOT_READ = {
    b"\x93NUMPY": "a .npy file, which holds one array. Pass each array to the constructor: "
    'Traces(np.load("confidence.npy"), np.load("predictions.npy"), np.load("labels.npy"))',
    b"\xd0\xcf\x11\xe0": "a workbook. Use Traces.from_table(pandas.read_excel(path))",
    b"ARROW1\0": "an Arrow file. Use Traces.from_table(pyarrow.feather.read_table(path))",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, or use gzip",
}
_BLOCK_BYTES = 2**20


def load(
    path: files.FilePath, columns: Mapping[str, Any] | None, binary: bool | None, progress: bool
) -> Record:
    source = "standard input" if path == "-" else files.check_path(path)
    with ExitStack() as stack:
        file = _standard_input() if path == "-" else stack.enter_context(open(path, "rb"))
        if path == "-" or not file.seekable():
            file = stack.enter_context(_copied(file, source))
        for signature, module in _COMPRESSIONS.items():
            if _starts_with(file, signature):
                file = stack.enter_context(_unpacked(file, module, source))
        fields = _read_fields(file, source, columns, progress)
    with files.reading(source, "traces"):
        return from_fields(fields, binary)


def _read_fields(
    file: IO[bytes], source: str, columns: Mapping[str, Any] | None, progress: bool
) -> dict[str, Any]:
    for signature, description in _NOT_READ.items():
        if _starts_with(file, signature):
            raise ValueError(f"{source} is {description}.")
    if source.lower().endswith(".npz") or _starts_with(file, b"PK\3\4"):
        with files.reading(source, "traces"):
            fields = archive.read(file, source)
        if columns:
            raise ValueError("columns names the columns of a table. Leave it out for a .npz file.")
        return fields

    roles = Roles(columns)
    if _starts_with(file, b"PAR1\x15"):
        return assemble(read_parquet(file, roles, source), roles)
    return assemble(read_text(file, roles, source, progress=progress), roles)


def _standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise ValueError("standard input is closed. Give the path of a file.")
    return getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())


def _starts_with(file: IO[bytes], signature: bytes) -> bool:
    start = file.read(len(signature))
    file.seek(0)
    return start == signature


@contextmanager
def _copied(stream: IO[bytes], source: str, most: float = float("inf")) -> Iterator[IO[bytes]]:
    """A stream as a temporary file, so that every reader can seek in it and knows its size."""
    most = min(most, limits.MAX_ARCHIVE_BYTES)
    with tempfile.TemporaryFile() as copy:
        while block := stream.read(_BLOCK_BYTES):
            if copy.tell() + len(block) > most:
                raise ValueError(
                    f"{source} unpacks to more than the limit of {most:,} bytes. "
                    "Unpack it yourself, and pass the path of the result."
                )
            copy.write(block)
        copy.seek(0)
        yield copy


@contextmanager
def _unpacked(file: IO[bytes], module: Any, source: str) -> Iterator[IO[bytes]]:
    most = max(limits.FREELY_UNPACKED_BYTES, limits.MAX_UNPACKING * file.seek(0, io.SEEK_END))
    file.seek(0)
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(_copied(module.open(file), source, most))
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(
                f"{source} cannot be unpacked ({error}). Check that it is not damaged or cut off."
            ) from None
        yield copy
