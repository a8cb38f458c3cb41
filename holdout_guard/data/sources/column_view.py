"""A view of any container as rows and columns, for hashing and comparing without a copy."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.data.sources.cells import Hashes, lossless_array, mix, number_hashes, read_cells
from holdout_guard.data.sources.containers import column_names, is_polars, vectors
from holdout_guard.data.sources.long_texts import are_long_texts

_BLOCK = 1 << 15  # cells hashed at a time: small enough to stay in the processor's cache


@dataclass(frozen=True)
class ColumnView:
    """Features as `rows` rows of `width` columns. `names` is None if the columns have none."""

    rows: int
    width: int
    names: tuple[str, ...] | None
    column: Callable[[int], Any]
    """Returns the column at a position."""
    matrix: Any = None
    """All the features as a dense or CSR matrix of numbers, if they are one."""
    all_columns: Callable[[], list[Any]] | None = None
    """A quicker way to many columns than `column`, if there is one."""

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.matrix))

    def name(self, position: int) -> str:
        """Return a column's name, or its position as text if the columns have no names."""
        return str(position) if self.names is None else self.names[position]

    def columns(self, positions: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield the columns at these positions as arrays."""
        return map(lossless_array, self._vectors(positions))

    def _vectors(self, positions: Sequence[int]) -> Iterator[Any]:
        column = self.column
        if self.all_columns and 20 * len(positions) > self.width:
            column = self.all_columns().__getitem__  # Quicker for over a twentieth of the columns.
        return map(column, positions)

    def digest(
        self,
        positions: Sequence[int] | None = None,
        salts: Hashes | None = None,
        *,
        exact: bool = False,
        pattern: bool = False,
    ) -> Hashes:
        """Return one hash for each row: the sum of its cells' hashes, each mixed with a salt.

        Args:
            positions: The columns to hash. The default is all.
            salts: One for each of those columns. The default depends on its turn in `positions`.
            exact: Whether to tell apart values that are equal as float32. See `read_cells`.
            pattern: Whether to hash only which cells are zero.
        """
        if positions is None:
            positions = range(self.width)
        if salts is None:
            salts = mix(np.arange(len(positions), dtype=np.uint64))

        def salted(hashes: Hashes, salt: Any) -> Hashes:
            return mix(((hashes != 0).astype(np.uint64) if pattern else hashes) ^ salt)

        total = np.zeros(self.rows, np.uint64)
        if self.matrix is None:
            short_columns: dict[np.dtype[Any], list[tuple[NDArray[Any], Any]]] = {}
            for vector, salt in zip(self._vectors(positions), salts, strict=True):
                if are_long_texts(vector):
                    total += salted(read_cells(vector, exact=exact).hashes, salt)
                    continue
                values = lossless_array(vector)
                plain = values.dtype.kind in "biuf"
                if plain and 8 * self.rows <= _BLOCK:
                    short_columns.setdefault(values.dtype, []).append((values, salt))
                    continue
                step = _BLOCK if plain else max(1, self.rows)
                for start in range(0, self.rows, step):
                    block = read_cells(values[start : start + step], exact=exact).hashes
                    total[start : start + step] += salted(block, salt)
            step = _BLOCK // max(1, self.rows)
            for same_dtype in short_columns.values():
                for start in range(0, len(same_dtype), step):
                    stacked, own_salts = map(
                        np.array, zip(*same_dtype[start : start + step], strict=True)
                    )
                    total += salted(number_hashes(stacked, exact=exact), own_salts[:, None]).sum(
                        axis=0
                    )
            return total
        chosen = np.asarray(positions, np.intp)
        if self.is_sparse:
            # Start from a row of zeros, and correct it for the stored cells alone.
            columns, zeros = self.matrix[:, chosen], mix(salts)
            stored = salted(number_hashes(columns.data, exact=exact), salts[columns.indices])
            sums = np.concatenate(
                [np.zeros(1, np.uint64), np.cumsum(stored - zeros[columns.indices])]
            )
            total += np.diff(sums[columns.indptr]) + zeros.sum()
            return total
        step = max(1, _BLOCK // max(1, len(chosen)))
        for start in range(0, self.rows, step):
            block = number_hashes(self.matrix[start : start + step][:, chosen], exact=exact)
            total[start : start + step] = salted(block, salts).sum(axis=1)
        return total


def view_of(features: Any) -> ColumnView:
    """Return a view of any container. A Series or a flat list is one column."""
    if isinstance(features, pd.DataFrame):
        names, every = tuple(map(str, column_names(features))), cache(lambda: vectors(features))
        return ColumnView(
            len(features), len(names), names, lambda at: features.iloc[:, at], all_columns=every
        )
    if is_polars(features) and hasattr(features, "columns"):
        return ColumnView(
            features.height, features.width, tuple(features.columns), features.to_series
        )
    if is_polars(features) or isinstance(features, pd.Series):
        named = features.name is not None and str(features.name) != ""
        return ColumnView(
            len(features), 1, (str(features.name),) if named else None, lambda _: features
        )
    if sparse.issparse(features):
        return _sparse_view(features)
    if isinstance(features, list | tuple):
        return _list_view(features)
    return _array_view(np.asarray(features))


def shared_columns(first: ColumnView, second: ColumnView) -> tuple[list[int], list[int]]:
    """Return the positions, in `first` and in `second`, of the columns that both have.

    Columns are paired by name. If no names match, views of equal width are paired by position,
    unless both have several columns with names that a user chose.
    """
    if first.names is not None and second.names is not None:
        if first.names == second.names:
            return list(range(first.width)), list(range(first.width))
        ours, theirs = _positions_by_name(first.names), _positions_by_name(second.names)
        if shared := [name for name in ours if name in theirs]:
            return [ours[name] for name in shared], [theirs[name] for name in shared]
        if first.width > 1 and not (_has_default_names(first) or _has_default_names(second)):
            return [], []
    positions = list(range(first.width)) if first.width == second.width else []
    return positions, positions


def spread(count: int, limit: int) -> list[int]:
    """Return at most `limit` scattered positions below `count`, sorted and the same every time."""
    if count <= limit:
        return list(range(count))
    # Not at even steps, which could all land on an image's blank border.
    return sorted(np.argpartition(mix(np.arange(count, dtype=np.uint64)), limit)[:limit].tolist())


def _positions_by_name(names: tuple[str, ...]) -> dict[tuple[str, int], int]:
    """Map (name, how many earlier columns have that name) to the column's position."""
    seen: Counter[str] = Counter()
    places = {}
    for position, name in enumerate(names):
        places[name, seen[name]] = position
        seen[name] += 1
    return places


def _has_default_names(view: ColumnView) -> bool:
    """Return whether the names are those that pandas or polars make up for an array."""
    return all(view.name(place) in (str(place), f"column_{place}") for place in range(view.width))


def _array_view(array: NDArray[Any]) -> ColumnView:
    """View an array, with each row flattened. The fields of a structured array are columns."""
    if fields := array.dtype.names:
        return ColumnView(len(array), len(fields), fields, lambda place: array[fields[place]])
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    matrix = flat if flat.dtype.kind in "biuf" else None
    return ColumnView(len(flat), flat.shape[1], None, lambda place: flat[:, place], matrix)


def _sparse_view(features: Any) -> ColumnView:
    """View a sparse matrix as CSR, with entries that are stored twice summed."""
    matrix = sparse.csr_array(features.reshape(-1, 1) if features.ndim == 1 else features)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    rows, width = matrix.shape
    return ColumnView(rows, width, None, lambda place: matrix[:, [place]].toarray().ravel(), matrix)


def _list_view(items: Sequence[Any]) -> ColumnView:
    """View a list. If its items are dicts, arrays or lists of one shape, each item is a row."""
    first = items[0] if items else None
    if isinstance(first, dict):
        if all(isinstance(item, dict) and item.keys() == first.keys() for item in items):
            keys = list(first)
            names = tuple(map(str, keys))
            return ColumnView(
                len(items), len(keys), names, lambda at: [row[keys[at]] for row in items]
            )
    elif isinstance(first, np.ndarray):
        if all(isinstance(item, np.ndarray) and item.shape == first.shape for item in items):
            return _array_view(np.stack(items))
    elif isinstance(first, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == len(first) for item in items
    ):
        return ColumnView(len(items), len(first), None, lambda at: [row[at] for row in items])
    return _array_view(lossless_array(items))
