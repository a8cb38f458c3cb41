"""Undoes increasing functions of columns, such as scaling, logs, clipping and rounding.

If rows were dropped as well, neither a column's values nor its ranks are the old ones. So some rows
are paired first, by their pandas index or as nearest neighbours, and each column's function is
estimated from those pairs. The pairs never decide which row is which: the join does that
afterwards, on the common scale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from holdout_guard.data.matching.recoding import longest_nondecreasing_subsequence
from holdout_guard.data.sources import containers
from holdout_guard.data.sources.cells import lossless_array, read_cells
from holdout_guard.data.sources.column_view import ColumnView, shared_columns, spread, view_of

Numbers = NDArray[np.float64]
Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The positions of some old rows, and of the same rows in the new data."""

_MOST_COLUMNS = 200
"""A wider table is not rescaled, since every column costs a fit of its own."""
_COLUMNS_PAIRED_ON = 8
"""The dimensions of the nearest-neighbour search. A k-d tree is slow with many more."""
_ROWS_TRIED = 1000
"""Caps the rows of each trial, so that its time does not grow with the table."""
_FEWEST_PAIRS = 40
"""Fewer nearest neighbours could rise together by chance. Pairs by index need half as many."""
_ROUNDS = 12
"""How many rounds the nearest-neighbour search gets before it gives up."""
_AGREEMENT = 0.95
"""The fraction of paired rows that must agree in a column. The rest may be wrong pairs."""
_ANCHORS = 6
"""How many of each column's commonest values a line is tried through."""
_CURVES: tuple[Callable[[Numbers], Numbers], ...] = (
    np.log1p,
    np.log,
    np.sqrt,
    lambda values: np.log1p(values - np.nanmin(values)),
)
"""The usual transformations, which are tried before a linear function."""


@dataclass(frozen=True, eq=False)
class CommonScale:
    """Old and new features as frames, in which the same row has the same values again."""

    old: pd.DataFrame
    new: pd.DataFrame
    agreeing: list[str]
    """The columns of both that agree on the paired rows."""
    changed: bool
    """Whether any column had to be converted to the other table's scale."""


def common_scale(old_X: Any, new_X: Any, pairs: Pairs | None = None) -> CommonScale | None:
    """Return both tables on one scale, or None if they are sparse, too wide or cannot be paired.

    `pairs` has rows that are already known to be the same, as by their keys.
    """
    old, new = view_of(old_X), view_of(new_X)
    if old.is_sparse or new.is_sparse or max(old.width, new.width) > _MOST_COLUMNS:
        return None
    shared = list(zip(*shared_columns(old, new), strict=True))
    if not shared and old.width == new.width:  # All were renamed, if the values bear that out.
        shared = [(place, place) for place in range(old.width)]
    numeric = {
        (left, right): (old_values, new_values)
        for left, right in shared
        if (old_values := _numbers(old, left)) is not None
        and (new_values := _numbers(new, right)) is not None
    }
    if pairs is None:
        pairs = _pair_rows(list(numeric.values()), pairs_by_index(old_X, new_X))
    if pairs is None:
        return None
    names = {right: str(left) for left, right in shared}
    before = {str(place): lossless_array(old.column(place)) for place in range(old.width)}
    after = {names.get(p, f"new {p}"): lossless_array(new.column(p)) for p in range(new.width)}
    agreeing, changed = [], False
    for left, right in shared:
        name = str(left)
        if _fraction_equal(before[name], after[name], pairs) < 1 and (left, right) in numeric:
            old_values, new_values = numeric[left, right]
            if _rise_together(old_values, new_values, pairs):
                before[name], after[name] = _on_coarser_scale(old_values, new_values, pairs)
                changed = True
        if _fraction_equal(before[name], after[name], pairs) >= _AGREEMENT:
            agreeing.append(name)
    return CommonScale(pd.DataFrame(before), pd.DataFrame(after), agreeing, changed)


def pairs_by_index(old_X: Any, new_X: Any) -> Pairs | None:
    """Pair the rows that have the same pandas index, or return None if too few do.

    Most cleaning keeps the index, but equal indexes alone prove nothing.
    """
    if not (containers.has_index(old_X) and containers.has_index(new_X)):
        return None
    if not old_X.index.is_unique or old_X.index.nlevels != new_X.index.nlevels:
        return None
    source = old_X.index.get_indexer(new_X.index)
    found = np.flatnonzero(source >= 0)
    return (source[found], found) if len(found) >= _FEWEST_PAIRS / 2 else None


def _numbers(view: ColumnView, position: int) -> Numbers | None:
    """Return a column's numbers, or None if it is not numeric, is empty or holds infinity."""
    numbers = read_cells(view.column(position), exact=True).numbers
    return (
        None if numbers is None or np.isinf(numbers).any() or np.isnan(numbers).all() else numbers
    )


def _pair_rows(columns: list[tuple[Numbers, Numbers]], hint: Pairs | None) -> Pairs | None:
    """Return pairs of rows that are the same, or None.

    `hint` is used if the columns confirm it, and otherwise nearest neighbours are. Either needs two
    columns with at least five distinct values.
    """

    def variety(both: tuple[Numbers, Numbers]) -> int:
        return min(len(pd.unique(each[: 20 * _ROWS_TRIED])) for each in both)

    varied = sorted((both for both in columns if variety(both) >= 5), key=variety, reverse=True)
    varied = varied[:_COLUMNS_PAIRED_ON]
    if len(varied) < 2:
        return None
    if hint and _are_confirmed(varied, hint):
        return hint
    # A row number is often regenerated, and would pull every row towards the wrong one.
    varied = [both for both in varied if not _is_row_number(both[1])]
    if len(varied) < 2 or min(map(len, varied[0])) < _FEWEST_PAIRS:
        return None
    if len(varied[0][0]) >= len(varied[0][1]):
        return _pair_neighbours(varied)
    found = _pair_neighbours([both[::-1] for both in varied])
    return found and (found[1], found[0])


def _pair_neighbours(columns: list[tuple[Numbers, Numbers]]) -> Pairs | None:
    """Pair rows by the iterative closest point (ICP) method on their ranks, or return None.

    Each row of the second, smaller table is paired with its nearest row in the first. Dropped rows
    shift the ranks, so each round estimates that shift from the closest three quarters of the pairs
    and undoes it, until the closest quarter is confirmed.
    """
    ranked = [_common_ranks(*both) for both in columns]
    old_values, new_values = (np.column_stack([both[each] for both in ranked]) for each in (0, 1))
    tree = scipy.spatial.KDTree(old_values)
    tried = np.array(spread(len(new_values), _ROWS_TRIED))
    moved, closest = new_values[tried], max(_FEWEST_PAIRS, len(tried) // 4)
    for _ in range(_ROUNDS):
        distance, nearest = tree.query(moved)
        order = np.argsort(distance, kind="stable")
        best, many = order[:closest], order[: max(closest, 3 * len(tried) // 4)]
        if _are_confirmed(columns, (nearest[best], tried[best])):
            break
        moved = _shifted(new_values[tried], new_values[tried[many]], old_values[nearest[many]])
    else:
        return None
    pairs = nearest[best], tried[best]
    # Extend the pairs to all rows. A row is paired if it is within a third of the usual distance
    # between neighbours, and each round's pairs make the next round more exact.
    for _ in range(3):
        distance, nearest = tree.query(
            _shifted(new_values, new_values[pairs[1]], old_values[pairs[0]])
        )
        next_nearest = tree.query(old_values[nearest[tried]], k=[2])[0]
        apart = np.median(next_nearest[next_nearest > 0]) if next_nearest.any() else 0
        near = np.flatnonzero(distance <= apart / 3)
        pairs = (nearest[near], near) if len(near) > len(pairs[1]) else pairs
    return pairs


def _ranks(values: Numbers) -> Numbers:
    """Return ranks from 0 to 1. A missing value ranks as the median, which usually replaces it."""
    ranks = pd.Series(values).rank(pct=True)
    return np.asarray(ranks.fillna(ranks.median()))


def _common_ranks(old_values: Numbers, new_values: Numbers) -> tuple[Numbers, Numbers]:
    """Return both columns as ranks, on the first column's scale if one of `_CURVES` links them.

    Ranking each column by itself is the fallback. Where values repeat, it can leave the search
    stuck one value off.
    """
    with np.errstate(all="ignore"):
        for old, new in _under_curves(_Tally.of(old_values), _Tally.of(new_values)):
            if (line := _line_between(old, new)) is not None:
                levels, first = np.unique(old.column, return_index=True)
                ranks, known = _ranks(old_values), np.isfinite(levels)
                moved = np.interp(
                    line[0] * new.column + line[1], levels[known], ranks[first][known]
                )
                return ranks, np.where(np.isnan(new_values), np.median(ranks), moved)
    return _ranks(old_values), _ranks(new_values)


@dataclass(frozen=True, eq=False)
class _Tally:
    """A column, and how often each finite value occurs in its first rows."""

    column: Numbers
    levels: Numbers
    """The distinct values, in ascending order."""
    counts: NDArray[np.intp]
    commonest: NDArray[np.intp]
    """Positions in `levels`, by falling count and then by first occurrence."""

    @classmethod
    def of(cls, column: Numbers) -> "_Tally":
        finite = column[np.isfinite(column)][: 20 * _ROWS_TRIED]
        levels, first, counts = np.unique(finite, return_index=True, return_counts=True)
        return cls(column, levels, counts, np.lexsort((first, -counts)))

    @property
    def has_repeats(self) -> bool:
        """Whether at least two values occur more than once."""
        return len(self.levels) > 1 and bool(self.counts[self.commonest[1]] > 1)

    def anchor_pairs(self) -> Numbers:
        """Return every pair of the commonest values, as a row of lower and one of higher values."""
        anchors = np.sort(self.levels[self.commonest[:_ANCHORS]])
        return np.array(list(combinations(anchors.tolist(), 2))).T


def _under_curves(old: _Tally, new: _Tally) -> Iterator[tuple[_Tally, _Tally]]:
    """Yield two columns as they are, and then with each of `_CURVES` applied to either."""
    yield old, new
    for curve in _CURVES:
        if new.has_repeats:
            yield _Tally.of(curve(old.column)), new
        if old.has_repeats:
            yield old, _Tally.of(curve(new.column))


def _line_between(old: _Tally, new: _Tally) -> tuple[float, float] | None:
    """Return the (slope, offset) that maps the second column's values onto the first's, or None.

    Lines are tried through pairs of the commonest values of each column, so values must repeat. The
    best line must map 80% of the second column's 100 commonest values onto values of the first.
    """
    if not (old.has_repeats and new.has_repeats):
        return None
    (a, b), (c, d) = old.anchor_pairs(), new.anchor_pairs()
    slopes = ((b - a)[:, None] / (d - c)).ravel()
    offsets = np.repeat(a, len(c)) - slopes * np.tile(c, len(a))
    tried = new.commonest[:100]
    moved = slopes[:, None] * new.levels[tried] + offsets[:, None]
    tolerance = 1e-6 * np.ptp(moved, axis=1, keepdims=True)
    midpoints = (old.levels[1:] + old.levels[:-1]) / 2

    def nearest_and_hit(values: Numbers) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        nearest = np.searchsorted(midpoints, values)
        return nearest, np.abs(old.levels[nearest] - values) <= tolerance

    # In unrelated columns, the rarest quarter of the values mostly rules out every line.
    _, hit = nearest_and_hit(moved[:, 3 * len(tried) // 4 :])
    if 5 * (~hit).sum(axis=1).min() > len(tried):
        return None
    nearest, hit = nearest_and_hit(moved)
    # On a grid many lines hit, so the counts decide between them.
    frequencies = new.counts[tried] / new.counts[tried].sum()
    overlap = (hit * np.minimum(old.counts[nearest] / old.counts.sum(), frequencies)).sum(axis=1)
    best = int(overlap.argmax())
    return (slopes[best], offsets[best]) if hit[best].mean() >= 0.8 else None


def _shifted(points: Numbers, sources: Numbers, targets: Numbers) -> Numbers:
    """Move each coordinate of the points by the quantile mapping from `sources` to `targets`."""
    moved = np.empty_like(points)
    for axis in range(points.shape[1]):
        known, image = np.sort(sources[:, axis]), np.sort(targets[:, axis])
        # Among equal sources the shifts are in order, so their median is in the middle.
        levels, first, counts = np.unique(known, return_index=True, return_counts=True)
        shifts = image - known
        medians = (shifts[first + (counts - 1) // 2] + shifts[first + counts // 2]) / 2
        moved[:, axis] = points[:, axis] + np.interp(points[:, axis], levels, medians)
    return moved


def _is_row_number(values: Numbers) -> bool:
    """Return True if the values rise in equal steps, to within 5%, as a row number does."""
    steps = np.diff(values)
    return bool((steps > 0).all() and np.allclose(steps, steps[0], rtol=0.05, atol=0))


def _are_confirmed(columns: list[tuple[Numbers, Numbers]], pairs: Pairs) -> bool:
    """Return True if two columns confirm that the paired rows are the same rows.

    Each must have ten distinct values, and be an increasing function of its old values. Their rank
    correlation must be below 0.9, or the second would only repeat the evidence of the first.
    """
    rows = pairs[1][spread(len(pairs[1]), _ROWS_TRIED)]
    kept: list[Numbers] = []
    for old_values, new_values in columns:
        varied = min(
            len(np.unique(new_values[rows])), len(np.unique(old_values[pairs[0][:_ROWS_TRIED]]))
        )
        if varied >= 10 and _rise_together(old_values, new_values, pairs):
            ranks = _ranks(new_values[rows])
            if any(abs(np.corrcoef(ranks, other)[0, 1]) < 0.9 for other in kept):
                return True
            kept.append(ranks)
    return False


def _rise_together(old_values: Numbers, new_values: Numbers, pairs: Pairs) -> bool:
    """Return True if one increasing function links 95% of the pairs that have both values."""
    tried = spread(len(pairs[0]), _ROWS_TRIED)
    old, new = old_values[pairs[0][tried]], new_values[pairs[1][tried]]
    both = ~np.isnan(old) & ~np.isnan(new)
    return bool(both.any()) and longest_nondecreasing_subsequence(
        old[both], new[both]
    ) >= _AGREEMENT * int(both.sum())


def _fraction_equal(old_values: NDArray[Any], new_values: NDArray[Any], pairs: Pairs) -> float:
    """Return the fraction of the paired rows whose values are equal up to rounding noise."""
    tried = spread(len(pairs[0]), 20 * _ROWS_TRIED)
    paired = (old_values[pairs[0][tried]], new_values[pairs[1][tried]])
    old, new = (read_cells(each, exact=False).hashes for each in paired)
    return float(np.mean(old == new))


def _on_coarser_scale(
    old_values: Numbers, new_values: Numbers, pairs: Pairs
) -> tuple[Numbers, Numbers]:
    """Return both columns on the scale of the one with fewer distinct values.

    Rounding, clipping and filling lose information, so only that direction is a function.
    """
    old, new = old_values[pairs[0]], new_values[pairs[1]]
    if len(pd.unique(old)) >= len(pd.unique(new)):
        return _mapped(old_values, old, new, new_values), new_values
    return old_values, _mapped(new_values, new, old, old_values)


def _mapped(values: Numbers, sources: Numbers, targets: Numbers, allowed: Numbers) -> Numbers:
    """Map values by interpolating from `sources` to `targets`, and round to the nearest `allowed`.

    Beyond the pairs, the function is extended linearly. A missing value maps to what the pairs show
    it was filled with.
    """
    seen = pd.DataFrame({"source": sources, "target": targets})
    table = seen.dropna().groupby("source")["target"].median()
    # A running median drops wrong pairs, which are out of order. Interpolation restores any right
    # ones that are dropped with them.
    middle = table.rolling(5, center=True).median()
    table = table[middle.isna() | (middle == table)]
    x, y = table.index.to_numpy(), table.to_numpy()
    mapped = np.interp(values, x, y)
    for beyond, end, inner in ((values < x[0], 0, 1), (values > x[-1], -1, -2)):
        if len(x) > 1:
            slope = (y[end] - y[inner]) / (x[end] - x[inner])
            mapped[beyond] = y[end] + slope * (values[beyond] - x[end])
    gaps = seen["target"][seen["source"].isna()]
    mapped[np.isnan(values)] = gaps.median() if gaps.notna().any() else np.nan
    levels = np.unique(allowed[~np.isnan(allowed)])
    nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, mapped)]
    return np.where(np.isnan(mapped), np.nan, nearest)
