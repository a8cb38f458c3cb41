"""Columns as the content of a file, in the format that its name asks for."""

import gzip
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from holdout_guard.data.files import texts
from holdout_guard.data.files.table import Column
from holdout_guard.data.files.texts import Texts
from holdout_guard.errors import BadInput

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".data": ",", ".tsv": "\t", ".tab": "\t"}
_TYPED = (".parquet", ".pq", ".jsonl", ".ndjson")


def format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (*_SEPARATORS, *_TYPED):
        raise BadInput(
            f"Cannot write {path}: no format goes with {suffix}. Use .csv, .tsv, .jsonl or "
            ".parquet, with .gz after it if you like."
        )
    return suffix


def content_for(path: Path, columns: Mapping[str, Column]) -> bytes:
    suffix = format_of(path)
    if suffix in _SEPARATORS:
        content = _delimited(columns, _SEPARATORS[suffix])
    else:
        table = pa.table({name: _typed(column.values) for name, column in columns.items()})
        if suffix in (".parquet", ".pq"):
            pyarrow.parquet.write_table(table, sink := io.BytesIO())
            content = sink.getvalue()
        else:
            content = msgspec.json.Encoder(enc_hook=str).encode_lines(table.to_pylist())
    return gzip.compress(content, 6, mtime=0) if path.suffix.lower() == ".gz" else content


def _typed(values: Any) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError):
        return texts.of_series(values)


def _delimited(columns: Mapping[str, Column], separator: str) -> bytes:
    """Arrow's own writer quotes every text, and so would make words of numbers."""
    # A line with nothing on it would be taken for no row at all.
    special = f'["\r\n{separator}]' + (r"|^\s*$" if len(columns) == 1 else "")
    cells = []
    for name, column in columns.items():
        text = texts.of_series(column.values)
        text = text if column.text is None else pc.coalesce(column.text, text)
        cells.append(_quoted(pa.concat_arrays([texts.of_strings([name]), text]), special))
    lines = pc.binary_join_element_wise(*cells, texts.scalar(separator))
    whole = pc.binary_join(
        pa.LargeListArray.from_arrays([0, len(lines)], lines), texts.scalar("\n")
    )
    return bytes(whole[0].as_buffer()) + b"\n"


def _quoted(cells: Texts, special: str) -> Texts:
    needed = pc.match_substring_regex(cells, special)
    if not needed.true_count:
        return cells
    quote, doubled = texts.scalar('"'), pc.replace_substring(cells, '"', '""')
    return pc.if_else(
        needed, pc.binary_join_element_wise(quote, doubled, quote, texts.scalar("")), cells
    )
