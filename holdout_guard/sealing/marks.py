"""Hashes by which data is known again, in a witness file too. None gives away a row or a label."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import patterns
from holdout_guard.data.dataset import Dataset
from holdout_guard.data.fingerprints import row_fingerprints, value_hashes
from holdout_guard.data.grid import as_grid
from holdout_guard.records import Marks

_COLUMNS = 5


def marks_of(name: str, target: str | int | None, rows: Dataset) -> Marks:
    grid, labels = as_grid(rows.X), patterns.ranks(rows.labels)
    proofs = [_mark("rows", np.sort(row_fingerprints(rows.X) ^ row_fingerprints(rows.labels)))]
    if patterns.is_irregular(labels):
        proofs.append(_mark(f"labels of {name}", labels))
    columns = {
        grid.name(place): grid.column(place) for place in patterns.most_varied(grid, _COLUMNS)
    }
    for column in (*columns.values(), *([] if rows.key is None else [rows.key])):
        # How the labels fall along one column is the same whatever becomes of the others.
        pairs = np.sort(patterns.ranks(column) * len(labels) + labels)
        if patterns.is_irregular(pairs % len(labels)):
            proofs.append(_mark("column", pairs))
    # A column's least hash stays when other rows go or come.
    hints = [
        _mark(f"{name}\n{target}\n{c}", row_fingerprints(np.asarray(v)).min())
        for c, v in columns.items()
    ]
    return Marks(tuple(proofs), tuple(hints))


def rows_mark(rows: Dataset, chosen: NDArray[np.bool_]) -> str:
    """Which of the rows a holdout has."""
    return _mark("holdout", chosen if rows.key is None else np.sort(value_hashes(rows.key)[chosen]))


def _mark(scope: str, numbers: Any) -> str:
    content = scope.encode() + np.asarray(numbers).astype("<u8").tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
