"""Reads a Parquet file, or a folder of Parquet parts, into a frame without changing a value."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from holdout_guard.data.files.layout import UNNAMED
from holdout_guard.data.files.numerals import to_series
from holdout_guard.data.files.options import check_size
from holdout_guard.errors import BadInput

_SIGNATURE = b"PAR1"
_TRANSACTION_LOGS = ("_delta_log", ".hoodie")
_SPLIT_NAME = re.compile(r"(?i)(^|/)(train|test|val|valid|validation|dev)([-_./]|$)")


def is_parquet(content: bytes) -> bool:
    """Return True for Parquet, whole or cut short. A CSV header may begin with PAR1 too."""
    return content.startswith(_SIGNATURE) and b"\0" in content


def is_table_in_parts(folder: Path) -> bool:
    """Return whether the first file in a folder is Parquet. `read_folder` checks the others."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(filter(_is_read_by_arrow, folders))
        if name := min(filter(_is_read_by_arrow, files), default=None):
            first = Path(parent, name)
            if not first.is_file():
                return False  # Opening a pipe would wait for ever.
            try:
                with first.open("rb") as file:
                    return file.read(len(_SIGNATURE)) == _SIGNATURE
            except OSError:
                return False  # Whoever reads the folder's files will name the fault.
    return False


def read_file(content: bytes, *, row_names: bool) -> Any:
    """Return the file as a frame, with any named index among its columns.

    `row_names` also keeps an index that has no name.
    """
    for size in itertools.accumulate(_unpacked_sizes(content)):
        check_size(size, packed=len(content))
    return _as_frame(_read(pa.BufferReader(content)), row_names=row_names)


def read_folder(folder: Path) -> Any:
    """Return the parts that Spark, Dask or Arrow wrote as one frame, in the order of their names.

    A subfolder such as `year=2024` gives its rows a column.
    """
    parts = _parts_in(folder)
    size = packed = rows = 0
    schema = None
    for part in parts:
        check_size(part.stat().st_size)
        content, name = part.read_bytes(), part.relative_to(folder)
        if not is_parquet(content):
            raise BadInput(
                f"it is a folder, and {name} in it is not Parquet. Name one file, or a folder "
                "that holds only the parts of one Parquet table."
            )
        part_schema = pyarrow.parquet.read_schema(pa.BufferReader(content))
        if schema is not None and not part_schema.equals(schema):
            raise BadInput(
                f"its parts {parts[0].relative_to(folder)} and {name} differ in their columns or "
                "types. Save the table as one file."
            )
        schema, packed = part_schema, packed + len(content)
        rows += pyarrow.parquet.read_metadata(pa.BufferReader(content)).num_rows
        for piece in _unpacked_sizes(content):
            size += piece
            check_size(size, rows, len(part_schema), packed=packed)
    table = _read(str(folder))
    assert schema is not None
    for position, column in enumerate(table.schema):
        # Arrow makes categories of the subfolders' names, and so would make classes of numbers.
        if column.name not in schema.names and pa.types.is_dictionary(column.type):
            plain = table.column(position).cast(column.type.value_type)
            table = table.set_column(position, column.name, plain)
    return _as_frame(table, row_names=False)


def _parts_in(folder: Path) -> list[Path]:
    """Return the files that Arrow would read, if they can be the parts of one table."""
    if any((folder / log).exists() for log in _TRANSACTION_LOGS):
        raise BadInput(
            "it is a Delta or Hudi table, whose files also hold deleted rows. Export the table "
            "as plain Parquet."
        )
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [name for name in names if all(map(_is_read_by_arrow, name.parts))]
    if not names:
        raise BadInput("it is a folder without Parquet files. Name a file.")
    splits = {found[2].lower() for name in names if (found := _SPLIT_NAME.search(name.as_posix()))}
    if len(splits) > 1:
        raise BadInput(
            f"it is a folder of the ready-made splits {sorted(splits)}, which would be mixed. Name "
            "the training file as the data, and the test file as the test data."
        )
    return [folder / name for name in names]


def _is_read_by_arrow(name: str) -> bool:
    """Return False for a file or folder that Arrow skips, such as `_SUCCESS` or `.part.crc`."""
    return not name.startswith((".", "_"))


def _read(source: Any) -> Any:
    # Spark's INT96 times are read as nanoseconds by default, in which the year 9999 wraps to 1816.
    return pyarrow.parquet.read_table(source, coerce_int96_timestamp_unit="us")


def _as_frame(table: Any, *, row_names: bool) -> Any:
    """Convert an Arrow table to pandas, with named indexes as columns and large integers exact."""
    frame = table.to_pandas()
    has_row_names = frame.index.names == [None] and not frame.index.equals(
        pd.RangeIndex(len(frame))
    )
    if row_names and has_row_names:
        frame.index.name = f"{UNNAMED}0"
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        has_gaps = pa.types.is_integer(column.type) and column.null_count
        if has_gaps and name in frame.columns and frame[name].dtype == "float64":
            frame[name] = to_series(column)
    return frame


def _unpacked_sizes(content: bytes) -> Iterator[int]:
    """Yield the bytes that the columns will take in memory, a piece at a time.

    The caller can then refuse a file that is too large before it is read in full.
    """
    metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
    check_size(rows=metadata.num_rows, columns=metadata.num_columns)
    coded = []
    for group, position in itertools.product(
        range(metadata.num_row_groups), range(metadata.num_columns)
    ):
        chunk = metadata.row_group(group).column(position)
        width = max(8, metadata.schema.column(position).length or 0)
        yield max(chunk.total_uncompressed_size, chunk.num_values * width)
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
            coded.append((group, chunk.path_in_schema))
    # Dictionary encoding stores a text once however many rows have it, so the metadata understates
    # its size.
    file = pyarrow.parquet.ParquetFile(
        pa.BufferReader(content), read_dictionary=list({path for _, path in coded})
    )
    for group, path in coded:
        for column in file.read_row_group(group, [path]).columns:
            yield sum(map(_decoded_size, column.chunks))


def _decoded_size(array: Any) -> int:
    """Return the bytes that an array's dictionary-encoded texts take once they are decoded."""
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if pa.types.is_nested(array.type) else 0
