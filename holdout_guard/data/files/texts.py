"""Columns of cell text, held as Arrow arrays: cleans them, and makes them from values."""

import datetime as dt
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Texts = Any
"""An Arrow array of strings."""
TEXT = pa.large_string()
_BATCH_BYTES = 2**22


def of_strings(strings: Iterable[str | None]) -> Texts:
    """Return an Arrow array of these strings."""
    return pa.array(list(strings), TEXT)


def scalar(text: str | None) -> Any:
    """Return an Arrow scalar of the same type as the arrays."""
    return pa.scalar(text, TEXT)


class TextsBuilder:
    """Joins arrays without nulls as they come. Arrow's own functions need all of them at once."""

    def __init__(self) -> None:
        self._content, self._ends = bytearray(), [np.zeros(1, np.int64)]

    def add(self, cells: Texts) -> None:
        """Append an array's cells."""
        if not len(cells):
            return
        _, offsets, content = cells.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
        self._ends.append(bounds[1:] + (len(self._content) - bounds[0]))
        self._content += memoryview(content or b"")[bounds[0] : bounds[-1]]

    def finish(self) -> Texts:
        """Return all the cells as one array."""
        offsets = np.concatenate(self._ends)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._content)]
        return pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers)


def batches(cells: Texts) -> Iterator[Texts]:
    """Yield the cells in slices of a few megabytes, for work that would copy them."""
    step = max(1, _BATCH_BYTES * len(cells) // max(1, cells.nbytes))
    return (cells[start : start + step] for start in range(0, len(cells), step))


def tidy(cells: Texts) -> Texts:
    """Return the cells without surrounding spaces, in Unicode's composed form (NFC).

    A large column is not copied if it is tidy already.
    """
    if cells.nbytes <= _BATCH_BYTES or cells.null_count or cells.type != TEXT:
        return _tidied(cells)
    if all(_tidied(batch).equals(batch) for batch in batches(cells)):
        return cells
    tidied = TextsBuilder()
    for batch in batches(cells):
        tidied.add(_tidied(batch))
    return tidied.finish()


def _tidied(cells: Texts) -> Texts:
    cells = pc.utf8_trim(cells, " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff")
    return beyond_ascii(cells, lambda text: unicodedata.normalize("NFC", text))


def beyond_ascii(cells: Texts, change: Callable[[str], str]) -> Texts:
    """Apply `change` to the cells that are not ASCII, calling it once for each distinct text."""
    plain = pc.string_is_ascii(cells)
    if not plain.false_count:
        return cells
    special = pc.invert(plain).fill_null(False)
    distinct = cells.filter(special).dictionary_encode()
    changed = of_strings(map(change, distinct.dictionary.to_pylist()))
    return pc.replace_with_mask(cells, special, changed.take(distinct.indices))


def without(cells: Texts, gaps: Texts) -> Texts:
    """Return the cells with null in place of every text that is among `gaps`."""
    found = pc.is_in(cells, gaps)
    if not found.true_count:
        return cells
    # Only the mask of valid cells is new, so that large texts are not copied.
    is_valid = np.asarray(pc.and_not(cells.is_valid(), found), bool)
    mask = pa.array(np.concatenate([np.zeros(cells.offset, bool), is_valid])).buffers()[1]
    buffers = [mask, *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def nulled(cells: Texts, where: Any) -> Texts:
    """Return the cells with null wherever the mask is true."""
    # Not pc.if_else, which is wrong on sliced arrays before PyArrow 24.
    return cells.take(pa.array(np.arange(len(cells)), mask=np.asarray(where, dtype=bool)))


def joined(cells: Texts, between: str) -> bytes:
    """Return all the cells joined by `between`, in UTF-8."""
    lists = pa.LargeListArray.from_arrays([0, len(cells)], cells)
    return bytes(pc.binary_join(lists, scalar(between))[0].as_buffer())


def of_series(column: Any) -> Texts:
    """Return each value of a Series in its shortest exact text: "1" for 1.0, and "" if missing."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.SparseDtype):
        column = pd.Series(np.asarray(column))
    if column.dtype.kind in "iuf" or isinstance(column.dtype, pd.StringDtype):
        values = pa.array(column.astype("float32") if column.dtype == "float16" else column)
        cells = values.cast(TEXT)
        cells = cells.fill_null("") if cells.null_count else cells
        if isinstance(cells, pa.ChunkedArray) and cells.num_chunks == 1:
            return cells.chunk(0)  # Combining would copy it.
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if column.dtype.kind in "bmM":
        return of_strings(column.astype(str).where(column.notna(), "").tolist())
    return of_strings(map(of_value, column.astype(object).where(column.notna(), None)))


def of_value(value: Any) -> str:
    """Return one value as the text of a cell. A list or a dict becomes JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=of_value)
    if isinstance(value, dt.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
