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

from etcstat._base import files
from etcstat._checks.misread import inspect
from etcstat._data.build import as_model_name, from_fields
from etcstat._data.labels import with_marks_settled
from etcstat._data.record import Record, as_unpadded, replaced
from etcstat._files import archive, compression, journal
from etcstat._files.readers import read_parquet, read_text
from etcstat._files.roles import Roles
from etcstat._files.tables import assemble

_NOT_READ = {
    b"\x93NUMPY": "a .npy file, which holds one array. Pass each array to the constructor: "
    'Traces(np.load("confidence.npy"), np.load("predictions.npy"), np.load("labels.npy"))',
    b"\xd0\xcf\x11\xe0": "a workbook. Use Traces.from_table(pandas.read_excel(path))",
    b"ARROW1\0": "an Arrow file. Use Traces.from_table(pyarrow.feather.read_table(path))",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, or use gzip",
    journal.SIGNATURE: "the file of etcstat.record, which lacks the labels and groups, and may be "
    'unfinished. Call record again with its path and model, then traces.save("traces.npz")',
}


def load(
    path: files.FilePath,
    roles: Roles,
    binary: bool | None,
    model: str | None,
    encoding: str | None,
    progress: bool,
) -> Record:
    model = as_model_name(model)
    source = "standard input" if path == "-" else files.check_path(path)
    if path != "-" and os.path.isdir(path):
        cure = "A folder. For Parquet, use Traces.from_table(pyarrow.parquet.read_table(path))"
        raise IsADirectoryError(errno.EISDIR, cure, source)
    with ExitStack() as stack:
        file = _standard_input() if path == "-" else stack.enter_context(open(path, "rb"))
        if path == "-" or not file.seekable():
            file = stack.enter_context(_copied(file))
        for signature in compression.SIGNATURES:
            if _starts_with(file, signature):
                packed, file = file, stack.enter_context(tempfile.TemporaryFile())
                compression.unpack(packed, signature, file, source)
                file.seek(0)
        fields = _read_fields(file, source, roles, encoding, progress)
    with files.reading(source, "traces"):
        # A file that says how its marks were settled keeps them so, even if it holds few rows.
        options = {"model": None, "marks": roles.marks and "literal_labels" not in fields}
        record = archive.restored(from_fields(fields | options, binary), fields)
        record = _as_told(record, roles, model)
        inspect(record, {}, refuse="etcstat_version" not in fields)  # What was saved must open.
    return record


def _as_told(record: Record, roles: Roles, model: str | None) -> Record:
    """With what the user says of a file's content, which a saved file may not have known."""
    if model is not None and record.model not in (None, model):
        raise ValueError(f"it is of the model {record.model!r}, not {model!r}. Leave model= out.")
    record = replaced(record, model=model or record.model)
    if not roles.marks:
        record = with_marks_settled(replaced(record, _literal_labels=True))
    return as_unpadded(record) if "length" in roles.chosen else record


def _read_fields(
    file: IO[bytes], source: str, roles: Roles, encoding: str | None, progress: bool
) -> dict[str, Any]:
    for signature, description in _NOT_READ.items():
        if _starts_with(file, signature):
            raise ValueError(f"{source} is {description}.")
    if source.lower().endswith(".npz") or _starts_with(file, b"PK\3\4"):
        if roles.steps is not None:
            raise ValueError("steps lists the steps of a table. Leave it out for a .npz file.")
        with files.reading(source, "traces"):
            return archive.read(file, source, roles.chosen)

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
