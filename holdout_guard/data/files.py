"""Reads a table from a file's path. What could be misread is refused."""

import codecs
import csv
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from holdout_guard.errors import BadInput, warn

_SEPARATORS = (",", ";", "\t", "|")
_WAY_ON = "Read the file with pandas, and seal the frame."
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_NUMERAL = re.compile(r"[-+]?(\d{1,3}([\s,'.]\d{3})?([\s,']\d{3})*|\d+)([.,]\d+)?")
_SAMPLE_ROWS = 1000


def read_table(location: str | os.PathLike[str], verbatim: tuple[Any, ...] = ()) -> Any:
    """Delimited text (gzipped too) or Parquet as a frame.

    In the `verbatim` columns, the target and the key, only an empty cell is missing.
    """
    path = Path(location).expanduser()
    try:
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            return pd.read_parquet(io.BytesIO(content))
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        return _delimited(_decode(content), verbatim)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror or 'it is damaged'}.") from None
    except BadInput as error:
        raise BadInput(f"Cannot read {path}: {error} {_WAY_ON}") from None
    except (pa.ArrowException, csv.Error, zlib.error, EOFError, ValueError):
        raise BadInput(f"Cannot read {path} as CSV, TSV or Parquet. {_WAY_ON}") from None


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content:
        raise BadInput("it is neither delimited text nor Parquet.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("its encoding is neither UTF-8 nor UTF-16.") from None


def _delimited(text: str, verbatim: tuple[Any, ...]) -> Any:
    text = text.lstrip("\r\n")
    separator = max(_SEPARATORS, key=lambda s: len(next(_records(text, s), [])))
    records = _records(text, separator)
    header = [name.strip() for name in next(records, [])]
    if len(header) < 2:
        raise BadInput("its first line is not a header with commas, semicolons or tabs.")
    rows = []
    for row in records:
        if any(cell.strip() for cell in row):
            if len(row) != len(header):
                raise BadInput(
                    f"line {records.line_num} has {len(row)} cells, and the header {len(header)}."
                )
            rows.append([cell.strip() for cell in row])
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise BadInput("its first line repeats a name, so it may not be a header.")
    clean = io.StringIO(newline="")
    csv.writer(clean).writerows([header, *rows])
    decimal = "," if separator != "," and _has_decimal_commas(rows) else "."

    def parse(**options: Any) -> Any:
        clean.seek(0)
        return pd.read_csv(clean, decimal=decimal, low_memory=False, **options)

    frame = parse()
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column) and _all_numerals(column):
            raise BadInput(
                f"the numbers in the column {name!r} have thousands marks or mixed styles."
            )
    for name in dict.fromkeys(name for name in verbatim if name in named):
        cells = [row[header.index(name)] for row in rows]
        zeros = any(re.fullmatch(r"0\d+", cell) for cell in cells)
        blank = frame[name].isna()
        if zeros or blank.all() or not pd.api.types.is_numeric_dtype(frame[name]):
            options = {"keep_default_na": False, "na_values": [""], "dtype": str if zeros else None}
            frame[name] = parse(usecols=[name], **options)[name]
            if kept := int((blank & frame[name].notna()).sum()):
                warn(
                    f"{kept} cells of the column {name!r} read like NA or None, and are taken as "
                    "values. If they are missing, read the file with pandas and drop those rows."
                )
    unnamed = [column for column, name in zip(frame, header, strict=True) if not name]
    return frame.drop(columns=[column for column in unnamed if frame[column].isna().all()])


def _all_numerals(column: Any) -> bool:
    cells = column.dropna()
    return (
        len(cells) > 0
        and all(_NUMERAL.fullmatch(str(cell)) for cell in cells)
        and not all(str(cell).isascii() and str(cell).isdigit() for cell in cells)
    )


def _records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    cells = [cell for row in rows[:_SAMPLE_ROWS] for cell in row]
    commas = [cell for cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    if not commas or any(re.fullmatch(r"[-+]?\d*\.\d+", cell) for cell in cells):
        return False
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise BadInput("the commas in its numbers could mark decimals or thousands.")
    return True
