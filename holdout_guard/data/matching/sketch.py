"""Summarises a table in a few rows, so that unrelated data can be ruled out cheaply.

A sketch decides no relation. It only says which studies are worth the full comparison, so it errs
towards likeness: whatever a sketch cannot judge counts as alike. The sampled rows are called
probes.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import value_hashes
from holdout_guard.data.sources import containers, serialization
from holdout_guard.data.sources.cells import Cells, Hashes, lossless_array, mix, read_cells
from holdout_guard.data.sources.column_view import spread, view_of
from holdout_guard.data.sources.long_texts import are_long_texts

Ranks = NDArray[np.uint8]

_PROBES, _COLUMNS = 48, 16
"""The rows and the columns of a sketch. Stored sketches have this shape."""
_ROWS_RANKED = 2048
"""How many rows a column's ranks are estimated from."""
_WIDEST = 512
"""A wider table gets no sketch, since the sketch would cover too few of its columns."""
_FEWEST_PAIRS = 12
"""With fewer paired rows, a high correlation arises by chance."""
_ENOUGH_COLUMNS = 3
"""How many surviving columns the full comparison needs to recognise a table."""
_FAR = 64
"""The difference in rank, out of 255, beyond which a cell counts as replaced."""


def sketch_of(rows: RowSet, training: NDArray[np.intp]) -> bytes:
    """Return a packed sketch of a sample of the `training` rows, in their most varied columns.

    Return b"" if a sketch would tell too little: the table is sparse, too wide or too short, or has
    too few columns in which most probes differ.
    """
    view = view_of(rows.X)
    if view.is_sparse or view.width > _WIDEST or len(training) < _PROBES:
        return b""
    probes = np.random.default_rng(0).choice(training, _PROBES, replace=False)
    taken, scanned = rows.take(probes), spread(view.width, 4 * _COLUMNS)
    columns = zip(scanned, view_of(taken.X).columns(scanned), strict=True)
    cells = {place: read_cells(column, exact=False) for place, column in columns}
    distinct = {place: len(set(each.hashes.tolist())) for place, each in cells.items()}
    places = sorted(scanned, key=lambda place: -distinct[place])[:_COLUMNS]
    varied = [place for place in places if 2 * distinct[place] > _PROBES]
    if not varied or len(varied) < min(_ENOUGH_COLUMNS, view.width):
        return b""
    # Store the values only of varied columns and of text, since any data has small integers.
    distinctive = [place for place in places if place in varied or cells[place].numbers is None]
    whole = [c if are_long_texts(c) else lossless_array(c) for c in map(view.column, places)]
    ranked = [_ranks(cells[place], column) for place, column in zip(places, whole, strict=True)]
    sketch = {
        "shape": [view.rows, view.width],
        "places": places,
        "names": [view.name(place) for place in places],
        "numeric": [cells[place].numbers is not None for place in places],
        "ranks": np.array(ranked),
        "values": np.array([_short(cells[place].hashes) for place in distinctive]),
        "centres": np.array([_centre(whole[places.index(place)]) for place in distinctive]),
        "positions": probes,
        "identities": _identities(taken),
        "labels": _ranks(read_cells(taken.labels, exact=False), taken.labels),
    }
    return bytes(serialization.pack(sketch))


class Likeness:
    """Compares one data set with the sketches of many studies."""

    def __init__(self, rows: RowSet) -> None:
        self._rows, self._view = rows, view_of(rows.X)

    def to(self, packed: bytes) -> float:
        """Return how alike the data and a sketch are.

        From 1 up, they may be related.

        The result is the greatest of several tests, each divided by its own threshold. It is
        infinite if the sketch cannot judge, as when the data has under a quarter of the sketched
        rows, and so too few of the probes.
        """
        if not packed or self._view.is_sparse or not 0 < self._view.width <= _WIDEST:
            return math.inf
        sketch = serialization.unpack(packed)
        # If the rows are a sample of the sketched ones, they hold about this fraction of the
        # probes.
        expected = min(1, self._view.rows / sketch["shape"][0])
        # Equal numbers of rows suggest the same data, unless the number is a round one.
        by_size = sketch["shape"][0] == self._view.rows and self._view.rows % 10
        if expected < 0.25 or by_size:
            return math.inf
        aligned = self._alignments(sketch)
        return max(
            self._of_columns(sketch, expected),
            *(self._of_neighbours(*each) / (0.2 * expected) for each in aligned),
            *(self._of_structure(*each) for each in aligned),
            self._of_paired_rows(sketch, sketch["positions"]),
            self._of_paired_rows(sketch, self._places_of(sketch.get("identities"))),
        )

    def _of_columns(self, sketch: dict[str, Any], expected: float) -> float:
        """Score the sketched columns that survive under any name, against how many are needed.

        A column survives if a fifth of its expected values are still there, or if it was only
        rescaled.
        """
        (rows, width), values = sketch["shape"], sketch["values"]
        nearest = self._values[np.searchsorted(self._values[:-1], values)]
        kept = (nearest == values).mean(axis=1) >= 0.2 * expected
        if rows == self._view.rows:
            kept |= (np.abs(sketch["centres"][:, None] - self._centres) < 1e-5).any(axis=1)
        # Of a table with more columns than the sketch has, any one stands for several.
        needed = min(_ENOUGH_COLUMNS, min(width, self._view.width) / 2) * min(
            1, len(values) / width
        )
        return float(kept.sum() / needed)

    def _alignments(self, sketch: dict[str, Any]) -> list[tuple[Ranks, list[int]]]:
        """Align the sketch's numeric columns with the data's, by name and by position.

        Return, for each alignment, the probes' ranks and the positions of the data's columns.
        """
        names = {self._view.name(place): place for place in range(self._view.width)}
        ways = [[names.get(name, -1) for name in sketch["names"]]]
        if sketch["shape"][1] == self._view.width and sketch["places"] not in ways:
            ways.append(sketch["places"])
        usable = [(way, (way >= 0) & sketch["numeric"]) for way in np.array(ways)]
        return [(sketch["ranks"][own], way[own].tolist()) for way, own in usable if own.any()]

    def _of_neighbours(self, probes: Ranks, places: list[int]) -> float:
        """Return the fraction of the probes that have a clear nearest row in rank.

        The nearest row must be under half as far as the second nearest, or within 3 ranks a column.
        """
        nearest = np.full((_PROBES, 2), _FAR * len(places), np.int16)
        for start in range(0, self._view.rows, _ROWS_RANKED):
            block = self._ranks[places, start : start + _ROWS_RANKED].astype(np.int16)
            apart = (np.abs(own[:, None] - other) for own, other in zip(probes, block, strict=True))
            far = sum(each.clip(0, _FAR) for each in apart)
            nearest = np.partition(np.c_[nearest, far], 1, axis=1)[:, :2]
        first, second = nearest.T
        return float(np.mean((2 * first < second) | (first <= 3 * len(places))))

    def _of_structure(self, probes: Ranks, places: list[int]) -> float:
        """Score whether columns that were correlated still are, which survives a filter on rows.

        A rank correlation above 0.55 among the probes must still exceed 0.35, for 40% of such pairs
        of columns, but for at least one and at most five.
        """
        rows = self._ranks[places, :: max(1, self._view.rows // _ROWS_RANKED)]
        before, after = (np.triu(_correlations(ranks, ranks), 1) for ranks in (probes, rows))
        strong = before > 0.55
        return float((after[strong] > 0.35).sum() / np.clip(0.4 * strong.sum(), 1, 5))

    def _of_paired_rows(self, sketch: dict[str, Any], places: NDArray[np.intp]) -> float:
        """Score the probes against the rows at `places`, which may be the same rows.

        The score reaches 1 if any two columns have a rank correlation of 0.75, or if the two sets
        of labels, with a correlation of 0.5, put the same pairs of rows in one class.
        """
        found = (places >= 0) & (places < self._view.rows)
        if found.sum() < _FEWEST_PAIRS:
            return 0.0
        probe_ranks = np.vstack([sketch["ranks"], sketch["labels"]])[:, found]
        row_ranks = self._ranks[:, places[found]]
        # Classes may have been renamed, so all that counts is which rows have the same.
        pairs = np.triu_indices(found.sum(), 1)
        together = (
            ranks[-1:, pairs[0]] == ranks[-1:, pairs[1]] for ranks in (probe_ranks, row_ranks)
        )
        return float(
            max(
                _correlations(probe_ranks, row_ranks).max() / 0.75,
                _correlations(*together).max() / 0.5,
            )
        )

    def _places_of(self, identities: Hashes | None) -> NDArray[np.intp]:
        """Return the position of the row with each probe's key or index, or -1."""
        if identities is None or self._identities is None:
            return np.full(_PROBES, -1)
        known, places = self._identities
        at = np.searchsorted(known[:-1], identities)
        return np.where(known[at] == identities, places[at], -1)

    @cached_property
    def _identities(self) -> tuple[Hashes, NDArray[np.intp]] | None:
        own = _identities(self._rows)
        return None if own is None else np.unique(own, return_index=True)

    @cached_property
    def _columns(self) -> list[NDArray[Any]]:
        """The features, and last the labels."""
        return [*self._view.columns(range(self._view.width)), self._rows.labels]

    @cached_property
    def _ranks(self) -> Ranks:
        return np.array([_ranks(read_cells(c, exact=False), c) for c in self._columns])

    @cached_property
    def _values(self) -> NDArray[np.uint32]:
        """The sorted short hashes of all cells."""
        hashes = [_short(read_cells(column, exact=False).hashes) for column in self._columns]
        return np.sort(np.concatenate(hashes))

    @cached_property
    def _centres(self) -> NDArray[np.float64]:
        return np.array([_centre(column) for column in self._columns])


def _identities(rows: RowSet) -> Hashes | None:
    """Return hashes of the rows' keys, or else of their pandas index, or None without either."""
    if rows.key is None and not containers.has_index(rows.X):
        return None
    return value_hashes(rows.X.index.to_flat_index() if rows.key is None else rows.key)


def _ranks(cells: Cells, column: NDArray[Any]) -> Ranks:
    """Return each cell's approximate rank in its column, from 0 to 255. Missing is the median."""
    sample = np.linspace(0, len(column) - 1, min(len(column), _ROWS_RANKED)).astype(np.intp)
    scale = read_cells(containers.take(column, sample), exact=False)
    values: NDArray[Any] = mix(cells.hashes)
    known: NDArray[Any] = np.sort(mix(scale.hashes))
    if cells.numbers is not None and scale.numbers is not None:
        values, known = cells.numbers, np.sort(scale.numbers[~np.isnan(scale.numbers)])
    twice = np.searchsorted(known, values) + np.searchsorted(known, values, side="right")
    return np.where(pd.isna(values), 127, twice * 127.5 / max(1, len(known))).astype(np.uint8)


def _centre(column: Any) -> float:
    """Return how far the mean is from the middle of the range, which no linear function changes."""
    are_floats = isinstance(column, np.ndarray) and column.dtype == np.float64
    numbers = column if are_floats else read_cells(column, exact=False).numbers
    with np.errstate(all="ignore"):
        if numbers is not None and not np.isfinite(numbers.sum()):
            numbers = numbers[np.isfinite(numbers)]
        if numbers is None or not len(numbers):
            return math.nan
        least = numbers.min()
        return float(abs((numbers.mean() - least) / (numbers.max() - least) - 0.5))


def _short(hashes: Hashes) -> NDArray[np.uint32]:
    """Return 32-bit versions of the hashes, which keep a sketch small."""
    return mix(hashes).astype(np.uint32)


def _correlations(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """Return the absolute correlation of each row of one matrix with each row of the other."""
    centred = (matrix - matrix.mean(axis=1, keepdims=True) for matrix in (first, second))
    one, other = (c / np.maximum(np.linalg.norm(c, axis=1, keepdims=True), 1e-9) for c in centred)
    return np.asarray(np.abs(one @ other.T))
