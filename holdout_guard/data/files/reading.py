"""Opens a file, detects its format from its content, and returns its table.

JSON Lines and ARFF are turned into cells of text, so that they get their types as CSV does.
"""

import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from holdout_guard.data.files import (
    arff,
    charsets,
    delimited,
    json_lines,
    parquet,
    workbooks,
)
from holdout_guard.data.files.layout import Grid, has_header, named_columns, shown
from holdout_guard.data.files.options import Options, Unclear, by_flag, check_size
from holdout_guard.data.files.table import FileTable, TextTable, TypedTable, announce
from holdout_guard.errors import BadInput

_GZIP = b"\x1f\x8b"
_NUMBER = rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
_LIBSVM_LINE = re.compile(rb"%b(?:,\d++)*+(?:[ \t]++(?:qid|\d++):%b)*+" % (_NUMBER, _NUMBER))
_CHUNK, _START = 2**24, 2**16


def read_table(
    location: str | os.PathLike[str],
    options: Options,
    wanted: Sequence[str],
    is_headed: Callable[[Grid], bool] | None = None,
    *,
    row_names: bool = False,
) -> FileTable:
    """Read the table in a file, or in a folder of Parquet files.

    `wanted` has names to look for in the header. If the options do not say whether there is a
    header, `is_headed` decides. Without `is_headed`, a file that seems to have no header is
    refused. `row_names` keeps a Parquet file's unnamed index as a column.

    Raise `BadInput` if the file cannot be read, or its subclass `Unclear` if an option must settle
    how.
    """
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (pathlib raises for an unknown user)
    with _errors_named(path):
        if path.is_dir():
            return TypedTable(path, options, parquet.read_folder(path))
        content = _content(path, options)
        if parquet.is_parquet(content):
            return TypedTable(path, options, parquet.read_file(content, row_names=row_names))
        grid = _grid(content, options, wanted)
        del content
        if options.header_row is not None:
            headed = grid.named or options.header_row > 0
        elif is_headed:
            headed = grid.named or is_headed(grid)
        elif not (headed := has_header(grid, wanted)):
            raise Unclear(
                f"it seems to have no header: its first row, {shown(grid.head(1)[0])}, is like the "
                "others. ",
                by_flag(
                    f"With --no-header the columns are named column1 to column{len(grid.columns)}. "
                    "If that row is the header, give --header-row 1."
                ),
            )
        columns, left_out = named_columns(grid, headed=headed)
    table = TextTable(path, options, columns, grid.separator, headed=headed)
    table.values_of, table.nested = grid.values_of, grid.nested
    if not headed and options.header_row is None:
        grid.notes.append("no header")
    table.say(*grid.notes, *left_out)
    return table


def is_packed(content: bytes) -> bool:
    """Return True for gzip, a workbook or Parquet, which can be far larger once they are read."""
    return content.startswith((_GZIP, *workbooks.SIGNATURES)) or parquet.is_parquet(content)


@contextmanager
def _errors_named(path: Path) -> Iterator[None]:
    """Turn any error in reading the file into a `BadInput` that starts with the file's name."""
    try:
        yield
    except BadInput as error:
        raise type(error)(f"Cannot read {path}: ", *error._message) from None
    except MemoryError:
        raise BadInput(
            f"Cannot read {path}: it does not fit in memory. Use a machine with more memory, or a "
            "file with fewer columns."
        ) from None
    except (pa.ArrowException, OSError, zlib.error, EOFError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise BadInput(f"Cannot read {path}: {cause}.") from None


def _content(path: Path, options: Options) -> bytes:
    """Return the file's bytes, decompressed if it is gzipped, within the limits on size."""
    size = path.stat().st_size
    check_size(size)
    announce(f"Reading {path} ({size / 1e6:,.0f} MB)", size)
    content = io.BytesIO()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):  # A pipe does not tell its size.
            if not (content.tell() or options.encoding or is_packed(chunk)):
                # Refuse a binary file at its first chunk, and not after reading it all.
                charsets.require_text(chunk)
            check_size(content.tell() + content.write(chunk))
    content.seek(0)
    if not content.getvalue().startswith(_GZIP):
        return content.getvalue()
    # Decompress once only to measure, so that a file beyond the limits takes no memory.
    with gzip.GzipFile(fileobj=content) as file:
        while file.read(_CHUNK):
            check_size(file.tell(), packed=content.tell())
        file.rewind()
        return file.read()


def _grid(content: bytes, options: Options, wanted: Sequence[str]) -> Grid:
    """Return the cells of a workbook, JSON Lines, ARFF or delimited text."""
    if content.startswith(workbooks.SIGNATURES):
        return workbooks.read(content, options, wanted)
    if not options.encoding:
        charsets.require_text(content)
    content, notes = charsets.as_utf8(content, options.encoding)
    if content.startswith(b"```"):
        # A Markdown code fence. Its lines are left empty, so that line numbers stay right.
        content = re.sub(rb"\A```[^\r\n]*", b"", content).rstrip().removesuffix(b"```")
        notes.append("without the code fence")
    if re.match(rb'((//|#).*\n)*\s*(\[\s*)?\{\s*"', content):
        grid = json_lines.read(content)
    elif re.match(rb"(?i)(?:\s|%[^\n]*+)*+@relation\s", content):
        grid = arff.read(content)
    elif not options.separator and _is_libsvm(content):
        raise BadInput(
            "it is in the sparse format of libsvm. Read it with X, y = "
            "sklearn.datasets.load_svmlight_file(path), and pass X and y to holdout_guard.seal."
        )
    else:
        grid = delimited.read(content, options, wanted)
    grid.notes[:0] = notes
    return grid


def _is_libsvm(content: bytes) -> bool:
    """Return True if the first lines each have a label and then index:value pairs."""
    start = content[:_START].splitlines()[:20]
    lines = [data for line in start if (data := line.partition(b"#")[0].strip())]
    # The sample may end in the middle of its last line.
    lines = lines[:-1] or lines
    return any(b":" in line for line in lines) and all(map(_LIBSVM_LINE.fullmatch, lines))
