"""Finds the rows that two tables share unedited, however few they are.

Equal hashes alone prove little. Row numbers recur as keys in every data set, and rows of few
distinct values agree by chance. So each kind of match needs its own further evidence.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import is_irregular, ranks, row_fingerprints, value_hashes
from holdout_guard.data.matching.duplicates import are_copies, are_rare, surprising_duplicates
from holdout_guard.data.matching.recoding import column_holding, infer_recoding
from holdout_guard.data.sources import serialization
from holdout_guard.data.sources.cells import Hashes, lossless_array, mix, read_cells
from holdout_guard.data.sources.column_view import spread, view_of

Mask = NDArray[np.bool_]

_ENOUGH_PAIRS = 20
"""From this many pairs of rows on, their agreement in a column is evidence by itself."""
_COLUMNS_COMPARED = 30


@dataclass(frozen=True, eq=False)
class RowHashes:
    """A hash of each row's features, and of its key if it has one."""

    content: Hashes
    keys: Hashes | None = None
    ids: NDArray[np.int64] | None = None
    """The rows' ids. Only the hashes of purged rows have them."""

    @classmethod
    def of(cls, rows: RowSet, content: Hashes | None = None) -> "RowHashes":
        """Return the hashes of rows. `content` is their fingerprints, if those are known."""
        content = row_fingerprints(rows.X) if content is None else content
        return cls(content, None if rows.key is None else value_hashes(rows.key))

    def pack(self) -> bytes:
        return bytes(
            serialization.pack({"content": self.content, "keys": self.keys, "ids": self.ids})
        )

    @classmethod
    def unpack(cls, packed: bytes) -> "RowHashes":
        return cls(**serialization.unpack(packed))


def pair_equal(old: Hashes, new: Hashes) -> NDArray[np.int64]:
    """Return, for each new hash, the position of an equal old one, or -1.

    Equal hashes are paired one to one in their order, so no old position is used twice.
    """

    def numbered(hashes: Hashes) -> pd.Index:
        occurrence = pd.Series(hashes).groupby(hashes).cumcount().to_numpy().astype(np.uint64)
        return pd.Index(mix(hashes) + occurrence)

    return np.asarray(numbered(old).get_indexer(numbered(new)), dtype=np.int64)


def shared_rows(
    old: RowSet | None,
    old_hashes: RowHashes,
    new: RowSet,
    new_hashes: RowHashes,
    *,
    same_target_name: bool,
    offered: Mask,
) -> Mask:
    """Return which of the `new` rows are rows of one stored partition, with the same target.

    Args:
        old: The stored rows with their labels, or None if they were purged.
        old_hashes: Their index.
        new: Today's rows.
        new_hashes: Their hashes.
        same_target_name: Whether both targets have one name. Few or purged rows need that.
        offered: The new rows that came as a ready-made holdout.
    """
    found = np.zeros(len(new), dtype=bool)

    def same_target(source: NDArray[np.int64], places: NDArray[np.intp]) -> bool:
        if old is None or not len(places):
            return same_target_name
        if len(places) < _ENOUGH_PAIRS and not same_target_name:
            return False
        return infer_recoding(old.labels[source[places]], new.labels[places]) is not None

    if old_hashes.keys is not None and new_hashes.keys is not None:
        source = pair_equal(old_hashes.keys, new_hashes.keys)
        places = np.flatnonzero(source >= 0)
        if len(places) and same_target(source, places):
            unedited = old_hashes.content[source[places]] == new_hashes.content[places]
            found[places] = _keys_are_borne_out(old, new, source, places, unedited)

    distinct, first = np.unique(old_hashes.content, return_index=True)
    position = pd.Index(distinct).get_indexer(new_hashes.content)
    places = np.flatnonzero(position >= 0)
    if len(places):
        view = view_of(new.X)
        rare = places[are_rare(view, list(range(view.width)), places)]
        if len(rare) and same_target(first[position], rare):
            found[rare] = True
        if not found[places].all() and (old is not None or same_target_name):
            found |= _copied_whole(old, old_hashes, new, new_hashes, found, offered)
    return found


def _keys_are_borne_out(
    old: RowSet | None,
    new: RowSet,
    source: NDArray[np.int64],
    places: NDArray[np.intp],
    unedited: Mask,
) -> bool:
    """Return True if rows with equal keys, whose labels agree, are the same rows.

    They are if 90% of enough rows have unchanged features. Otherwise keys of text need only
    irregular labels, while numbers, which any table may count its rows by, need a feature too.
    """
    many = len(places) >= _ENOUGH_PAIRS
    if many and unedited.mean() >= 0.9:
        return True
    assert new.key is not None
    is_text = read_cells(new.key[places], exact=True).numbers is None
    if old is None:
        return is_text and bool(unedited.any())
    before, today = old.take(source[places]), new.take(places)
    if surprising_duplicates(old.X, today.X).mean() > 0.5:
        return True
    if not many or not _varies(before.labels):
        return False
    if is_text and is_irregular(ranks(before.labels)):
        return True
    view = view_of(before.X)
    columns = (lossless_array(view.column(at)) for at in spread(view.width, _COLUMNS_COMPARED))
    return any(_varies(column) and column_holding(today.X, column) for column in columns)


def _varies(values: NDArray[Any]) -> bool:
    """Return True if at least five values differ from the most common one."""
    return len(values) - int(np.unique(value_hashes(values), return_counts=True)[1].max()) >= 5


def _copied_whole(
    old: RowSet | None,
    old_hashes: RowHashes,
    new: RowSet,
    new_hashes: RowHashes,
    certain: Mask,
    offered: Mask,
) -> Mask:
    """Return the new rows that make up a copy of the old ones, though few of them are rare.

    At least 90% of the old rows must be there. Then it is enough that a fifth of them are
    `certain`, that the `offered` rows are exactly the old ones, or that chance cannot explain it.
    """
    before, today = old_hashes.content, new_hashes.content
    if old is not None:
        before, today = (
            mix(before) + value_hashes(old.labels),
            mix(today) + value_hashes(new.labels),
        )
    # Of identical rows, take first those that are known already, and then the offered ones.
    order = np.lexsort((~offered, ~certain))
    paired = np.zeros(len(new), dtype=bool)
    paired[order] = pair_equal(before, today[order]) >= 0
    is_copy = paired.sum() >= 0.9 * len(before) and (
        5 * certain.sum() >= len(before)
        or (len(before) >= _ENOUGH_PAIRS and np.array_equal(paired, offered))
        or are_copies(today, before)
    )
    return paired & bool(is_copy)
