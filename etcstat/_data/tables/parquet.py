"""Parquet files, through pyarrow."""

from typing import IO

from etcstat._base import limits
from etcstat._data.convert import as_array
from etcstat._data.tables.long_table import LongTable
from etcstat._data.tables.roles import Roles

_CELL_BYTES = 8


def read_parquet_columns(file: IO[bytes], roles: Roles, source: str) -> LongTable:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ImportError(
            f"{source} is a Parquet file, which needs pyarrow: pip install 'etcstat[parquet]'."
        ) from None
    try:
        metadata = pyarrow.parquet.read_metadata(file)
        names = metadata.schema.to_arrow_schema().names
        found = roles.find(names, source)
        wanted = [names[index] for index in found.values()]
        chunks = (
            metadata.row_group(group).column(column)
            for group in range(metadata.num_row_groups)
            for column in range(metadata.num_columns)
        )
        size = metadata.num_rows * len(wanted) * _CELL_BYTES + sum(
            chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted
        )
        if metadata.num_rows > limits.MAX_CELLS or size > limits.MAX_ARCHIVE_BYTES:
            raise ValueError(
                f"{source} unpacks to {metadata.num_rows:,} rows in {size:,} bytes, above the "
                "limit. Use a random sample of the sequences, or fewer steps."
            )
        # As a dictionary, a string is unpacked once however often it occurs.
        columns = pyarrow.parquet.ParquetFile(file, read_dictionary=wanted).read(wanted)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{source} is damaged or cut off ({error}). Save it again.") from None
    table = LongTable(found, source, "row", names=names)
    for role, name in zip(found, wanted, strict=True):
        table.set_column(role, as_array(columns[name], name))
    return table
