"""The hashes by which a witness line is tied to data, without giving away a row or a label."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.dataset import Dataset
from holdout_guard.data.fingerprints import row_fingerprints, value_hashes

_SAMPLED = 4


def data_marks(name: str, rows: Dataset) -> tuple[str, ...]:
    """Data is the same if any mark is. All but the first hold only under the same name."""
    prints, labels = row_fingerprints(rows.X), row_fingerprints(rows.labels)
    marks = [_mark("", np.sort(prints ^ labels)), _mark(name, labels)]
    if rows.key is not None:
        marks.append(_mark(name, np.sort(value_hashes(rows.key) ^ labels)))
    distinct = np.unique(prints)
    if len(distinct) >= 0.8 * len(prints):
        # Some of a few sampled rows outlast the dropping and adding of others.
        marks += [_mark(name, each) for each in distinct[:_SAMPLED]]
    return tuple(marks)


def rows_mark(rows: Dataset, chosen: NDArray[np.bool_]) -> str:
    """Which of the rows a holdout has."""
    which = np.flatnonzero(chosen) if rows.key is None else value_hashes(rows.key)[chosen]
    return _mark("", np.sort(which))


def _mark(name: str, hashes: Any) -> str:
    content = name.encode() + np.asarray(hashes).astype("<u8").tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
