"""Hashes and ranks by which rows are recognised, whatever their dtype or container.

They must never change, since ledgers and witness files store them. That rules out the row hashes of
pandas and polars, which change between versions. A hash that is stored unencrypted never covers one
row's label alone, or the label could be found by trying each value.
"""

import hashlib
import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.labels import MOST_WHOLE_CLASSES
from holdout_guard.data.sources import containers, long_texts
from holdout_guard.data.sources.cells import Hashes, lossless_array, mix, read_cells, text_hashes
from holdout_guard.data.sources.column_view import ColumnView, spread, view_of
from holdout_guard.ledger.records import DataFingerprints

_COLUMNS_SCANNED, _ROWS_SCANNED = 64, 20_000
_IRREGULAR_BYTES = 32
_COLUMNS_HASHED = 5


def row_fingerprints(features: Any) -> Hashes:
    """Return one hash a row, whatever the order of the columns, their dtypes or the container.

    A column is known by its name, or by its position if it has none. Fractions are rounded to
    float32, so fingerprints serve to recognise rows and not to prove that they are intact.
    """
    view = view_of(features)
    return view.digest(salts=text_hashes(map(view.name, range(view.width))))


def value_hashes(vector: Any) -> Hashes:
    """Return one hash for each key, group or label. Numbers and times are not rounded."""
    return mix(read_cells(vector, exact=True).hashes)


def ranks(vector: Any) -> NDArray[np.int64]:
    """Return dense ranks from 0. Numbers rank by value, missing ones last, and others as text."""
    numbers = read_cells(vector, exact=False).numbers
    if numbers is not None:
        return np.unique(numbers, return_inverse=True)[1].astype(np.int64)
    if long_texts.is_in_arrow(vector):
        return long_texts.ranks(vector)
    values = lossless_array(vector).astype(object, copy=False)
    texts = list(map(str, np.where(pd.isna(values), "", values)))
    rank_of = {text: rank for rank, text in enumerate(sorted(set(texts)))}
    return np.fromiter(map(rank_of.__getitem__, texts), np.int64, len(texts))


def is_counter(keys: NDArray[Any]) -> bool:
    """Return whether distinct keys look like row numbers: whole, and over half of their range."""
    numbers = read_cells(keys, exact=True).numbers
    return numbers is not None and bool(
        (numbers % 1 == 0).all() and np.ptp(numbers) < 2 * len(keys)
    )


def is_irregular(sequence: NDArray[np.int64]) -> bool:
    """Return whether a sequence is too irregular to recur in unrelated data.

    Sorted, blocked and cyclic sequences do recur, and their steps compress well. So the steps of
    the first 20,000 values must compress to at least four times what zeros do, plus 32 bytes.
    """
    steps = np.diff(sequence[:_ROWS_SCANNED]).astype("<i4")
    floor = len(zlib.compress(bytes(steps.nbytes)))
    return len(zlib.compress(steps.tobytes())) >= 4 * floor + _IRREGULAR_BYTES


def most_varied(view: ColumnView, count: int) -> list[int]:
    """Return the positions of up to `count` columns with the most distinct values, most first.

    Only 64 columns and 20,000 rows are scanned. A column with under ten distinct values is left
    out.
    """
    # Not a slice, which pandas 2 takes by label where the index has floats.
    first, distinct = np.arange(min(view.rows, _ROWS_SCANNED)), {}
    for position in spread(view.width, _COLUMNS_SCANNED):
        cells = read_cells(containers.take(view.column(position), first), exact=False)
        distinct[position] = len(pd.unique(cells.hashes))
    varied = [position for position, values in distinct.items() if values >= 10]
    return sorted(varied, key=lambda position: (-distinct[position], view.name(position)))[:count]


def fingerprints_of(
    name: str, target: object, rows: RowSet, by_row: Callable[[], Hashes] | None = None
) -> DataFingerprints:
    """Return the hashes by which a witness file recognises this data in another ledger.

    None of them gives away a row or a label. `name` and `target` are mixed into the weaker hashes,
    so that those match only within one study. `by_row` gives the rows' fingerprints, if the caller
    needs them too.
    """
    view, labels = view_of(rows.X), _label_codes(rows.labels)
    columns = {
        view.name(position): view.column(position)
        for position in most_varied(view, _COLUMNS_HASHED)
    }
    keyed = [] if rows.key is None or is_counter(rows.key) else [rows.key]
    # How the labels fall along one column is the same whatever becomes of the others.
    conclusive = [
        pattern
        for each in (*columns.values(), *keyed)
        if (pattern := _label_pattern_along(each, labels))
    ]
    if len(conclusive) < 2:
        # Classes that lie apart leave a plain pattern, so a second column must vary it.
        ranked = [ranks(column) for column in columns.values()]
        conclusive += [
            pattern
            for one, other in itertools.permutations(ranked[:4], 2)
            if (pattern := _pattern_hash(one, ranks(other * len(labels) + labels), labels))
        ]
    features = by_row() if by_row else row_fingerprints(rows.X)
    conclusive.append(_short_hash("rows", np.sort(features ^ row_fingerprints(rows.labels))))
    scope = f"{name}\n{target}\n"
    # A column's least hash stays when other rows go or come.
    suggestive = [_short_hash(scope + c, _least_hash(v)) for c, v in columns.items()]
    sequence = _short_hash(scope, labels) if is_irregular(labels) else None
    return DataFingerprints(tuple(conclusive), tuple(suggestive), sequence)


def _least_hash(column: Any) -> Any:
    """Return the least fingerprint of a column's values, whatever the column is called."""
    if long_texts.is_in_arrow(column):
        return (
            ColumnView(len(column), 1, None, lambda _: column).digest(salts=text_hashes("0")).min()
        )
    return row_fingerprints(np.asarray(column)).min()


def _label_codes(labels: NDArray[Any]) -> NDArray[np.int64]:
    """Number the classes by their size, which renaming them does not change.

    A target with more than 20 distinct values is numbered by rank instead.
    """
    codes = ranks(labels)
    if codes.max() >= MOST_WHOLE_CLASSES:
        return codes
    return np.argsort(np.argsort(np.bincount(codes), kind="stable"))[codes]


def _label_pattern_along(column: Any, labels: NDArray[np.int64]) -> str | None:
    """Return `_pattern_hash` of the labels in the order of a column's values.

    This equals `_pattern_hash(ranks(column), labels)`, but sorts a numeric column only once.
    """
    if long_texts.are_long_texts(column):
        return _pattern_hash(ranks(column), labels)
    values = lossless_array(column)
    numbers = values if values.dtype == np.float64 else read_cells(values, exact=False).numbers
    if numbers is None or np.isnan(numbers).any():
        return _pattern_hash(ranks(column), labels)
    order = np.argsort(numbers)
    numbers, labels = numbers[order], labels[order]
    rises = np.r_[False, numbers[1:] != numbers[:-1]]
    del order, numbers  # This runs beside a large seal, whose peak of memory it adds to.
    return _pattern_hash(np.cumsum(rises), labels)


def _pattern_hash(along: NDArray[np.int64], *values: NDArray[np.int64]) -> str | None:
    """Hash the ranks `along` and the `values`, with the rows sorted by those ranks.

    Return None if the first of `values` is then so regular that other data could have it too.
    """
    if not values[1:] and (along[1:] > along[:-1]).all():
        return _short_hash("pattern", [along, values[0]]) if is_irregular(values[0]) else None
    base = int(values[0].max()) + 1
    keys = (along * base + values[0]).astype(np.int32 if len(along) * base < 2**31 else np.int64)
    order = np.argsort(keys) if values[1:] else slice(0)  # Only further values need the order.
    # Sorting the keys themselves is several times as fast as finding their order.
    ordered = [*np.divmod(np.sort(keys), base), *(each[order] for each in values[1:])]
    return _short_hash("pattern", ordered) if is_irregular(ordered[1]) else None


def holdout_fingerprint(rows: RowSet, chosen: NDArray[np.bool_]) -> str:
    """Return a hash of which rows are `chosen`: of their keys, or else of their positions."""
    return _short_hash(
        "holdout", chosen if rows.key is None else np.sort(value_hashes(rows.key)[chosen])
    )


def _short_hash(scope: str, numbers: Any) -> str:
    """Return 16 hex digits of the SHA-256 of a text and an array, or a list of arrays."""
    digest = hashlib.sha256(scope.encode())
    for each in numbers if isinstance(numbers, list) else [numbers]:
        digest.update(np.ascontiguousarray(each, "<u8").data)
    return digest.hexdigest()[:16]
