"""Compressed files, unpacked a piece at a time and within the limits."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from etcstat._base import limits

_PIECE_BYTES = 2**16


def unpack(file: IO[bytes], signature: bytes, target: IO[bytes], source: str) -> None:
    """Write to `target` all that a file with one of the `SIGNATURES` holds."""
    most = limits.MAX_UNPACKING * os.fstat(file.fileno()).st_size
    most = min(max(most, limits.FREELY_UNPACKED_BYTES), limits.MAX_ARCHIVE_BYTES)
    for piece in SIGNATURES[signature](file, source):
        if target.tell() + len(piece) > most:
            raise ValueError(
                f"{source} unpacks to more than the limit of {most:,} bytes. "
                "Unpack it yourself, and pass the path of the result."
            )
        target.write(piece)


def _gzip(file: IO[bytes], source: str) -> Iterator[bytes]:
    try:
        with gzip.open(file) as stream:
            yield from iter(partial(stream.read, _PIECE_BYTES), b"")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _damaged(source, error) from None


def _bzip2(file: IO[bytes], source: str) -> Iterator[bytes]:
    import bz2  # Only now, since Python may be built without it.

    return _streams(file, source, bz2.BZ2Decompressor, OSError)


def _xz(file: IO[bytes], source: str) -> Iterator[bytes]:
    import lzma  # Likewise.

    return _streams(file, source, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), lzma.LZMAError)


def _streams(
    file: IO[bytes], source: str, new_decompressor: Callable[[], Any], damage: type[Exception]
) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` would skip, without a word, all that follows a damaged header."""
    stream = None
    for packed in iter(partial(file.read, _PIECE_BYTES), b""):
        while packed or not (stream is None or stream.needs_input):
            if stream is None:
                packed = packed.lstrip(b"\0")  # Zeros may pad a stream.
                if not packed:
                    break
                stream = new_decompressor()
            try:
                yield stream.decompress(packed, _PIECE_BYTES)
            except damage as error:
                raise _damaged(source, error) from None
            packed = stream.unused_data
            if stream.eof:
                stream = None
    if stream is not None:
        raise _damaged(source, "it ends too soon")


def _damaged(source: str, cause: object) -> ValueError:
    return ValueError(f"{source} cannot be unpacked ({cause}). It may be damaged or cut off.")


SIGNATURES = {b"\x1f\x8b": _gzip, b"\xfd7zXZ": _xz}
SIGNATURES |= {b"BZh%d1AY" % level: _bzip2 for level in range(1, 10)}
