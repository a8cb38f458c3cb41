"""Columns of long texts, which are read in batches.

Turning a column that pandas or polars keeps in Arrow's memory into Python strings would take as
much memory again, and pandas is slow to find the distinct ones among long strings.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from holdout_guard.data.sources.containers import is_polars

_LONG = 100
"""The mean length from which a column's texts are long."""
_FEWEST_ROWS, _ROWS_SAMPLED, _BATCH_ROWS = 256, 64, 512


def are_long_texts(vector: Any) -> bool:
    """Return whether a vector is a Series or an array with many long texts among its values."""
    if is_in_arrow(vector):
        size = vector.str.len_bytes().cast(int).sum() if is_polars(vector) else vector.array.nbytes
        return len(vector) >= _FEWEST_ROWS and size > _LONG * len(vector)
    if not isinstance(vector, np.ndarray | pd.Series) or vector.dtype.kind != "O":
        return False
    if len(vector) < _FEWEST_ROWS:
        return False
    sample = vector.take(np.linspace(0, len(vector) - 1, _ROWS_SAMPLED, dtype=np.intp))
    return sum(len(cell) for cell in sample if isinstance(cell, str)) > _LONG * _ROWS_SAMPLED


def is_in_arrow(vector: Any) -> bool:
    """Return whether a vector is a Series of texts in Arrow's memory."""
    if is_polars(vector):
        return str(vector.dtype) == "String"
    dtype = vector.dtype if isinstance(vector, pd.Series) else None
    return isinstance(dtype, pd.StringDtype) and dtype.storage != "python"


def batches(texts: Any) -> Iterator[Any]:
    """Yield a Series or an array in short slices."""
    rows = texts.iloc if isinstance(texts, pd.Series) else texts
    for start in range(0, len(texts), _BATCH_ROWS):
        yield rows[start : start + _BATCH_ROWS]


def ranks(texts: Any) -> NDArray[np.int64]:
    """Return dense ranks from 0 for texts in Arrow's memory. A missing text ranks as empty."""
    cells = texts.to_arrow() if is_polars(texts) else pa.array(texts.array)
    found = np.asarray(pc.rank(cells, tiebreaker="dense"), np.int64)
    is_empty = np.asarray(pc.equal(pc.binary_length(cells), 0).fill_null(True), bool)
    return np.unique(np.where(is_empty, 0, found), return_inverse=True)[1].astype(np.int64)
