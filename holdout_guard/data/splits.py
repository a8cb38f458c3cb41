"""Assigns rows to partitions, from the seed and nothing else that could differ by machine.

A given seed must always give the same split. So this uses NumPy's `RandomState`, the only generator
whose stream is promised to stay the same in every version.
"""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.data.fingerprints import value_hashes
from holdout_guard.data.sources.cells import mix
from holdout_guard.errors import Argument, BadInput
from holdout_guard.text import counted

WITHHELD, TRAIN, TEST, RESERVE = -1, 0, 1, 2
VALIDATION = 3
"""Stands for `validation_data` among a call's sources. Its rows join the training partition."""
Partitions = NDArray[np.int64]
"""The partition of each row: WITHHELD, TRAIN, TEST or RESERVE."""


def checked_size(argument: str, size: Any) -> int | float | None:
    """Return a size as a number of rows (int), a fraction below 1 (float) or None, or refuse it."""
    if size is None:
        return None
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0:
        return int(size)
    if isinstance(size, Real) and not isinstance(size, bool) and 0 <= float(size) < 1:
        return float(size)
    raise BadInput(
        Argument(argument), f" must be a share below 1 or a number of rows, not {size!r}."
    )


def row_count(size: int | float | None, rows: int) -> int:
    """Return how many of `rows` rows a size stands for. A fraction is rounded up, and None is 0."""
    # Rounded first, since 0.07 * 100 is a little more than 7.
    return math.ceil(round(size * rows, 9)) if isinstance(size, float) else size or 0


def sort_keys(names: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """Return a pseudo-random number for each row, from the seed and the row's key or position.

    The numbers do not come from NumPy, or `frame.sample(random_state=0)` would show the user
    exactly the sealed rows.
    """
    return mix(value_hashes(names) ^ mix(np.array([seed], dtype=np.uint64)))


def clusters_of(*memberships: NDArray[Any]) -> NDArray[np.int64]:
    """Return codes from 0 that are equal for rows which must stay together.

    Each of the one or two `memberships` has a value for each row. Rows stay together if they share
    a value in either, or are linked through other rows that do.
    """
    codes = [pd.factorize(membership)[0] for membership in memberships]
    if len(codes) == 1:
        return np.asarray(codes[0], dtype=np.int64)
    from scipy.sparse.csgraph import connected_components

    first, second = codes[0], codes[1] + codes[0].max() + 1
    nodes = second.max() + 1
    links = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(nodes, nodes))
    return clusters_of(connected_components(links, directed=False)[1][first])


def draw(
    sizes: list[int],
    rows: int,
    seed: int,
    strata: NDArray[np.int64] | None,
    clusters: NDArray[np.int64] | None,
    time: NDArray[Any] | None,
) -> Partitions:
    """Assign partitions to rows that are already shuffled by their sort keys.

    Args:
        sizes: The number of rows for the test set, and then for the reserve if there is one.
        rows: The number of rows.
        seed: Shuffles the groups, if there are any.
        strata: Class codes, whose fractions each partition should keep.
        clusters: Equal for rows that must be in one partition.
        time: If given, the holdouts are the latest rows, and `strata` is ignored.

    Raises:
        BadInput: There are too few rows, groups or instants for such a split.
    """
    if min(sizes) < 1 or sum(sizes) >= rows:
        raise BadInput(
            f"Sealing {' and '.join(map(str, sizes))} of {counted(rows, 'row')} would leave "
            f"{'the test set' if min(sizes) < 1 else 'the training rows'} empty. "
            "Choose another size."
        )
    if clusters is not None and (groups := len(np.unique(clusters))) < len(sizes) + 2:
        raise BadInput(
            f"The data has {counted(groups, 'group')}, too few to split. It needs "
            f"{len(sizes) + 2}: one for each holdout, and two for cross-validation. Use smaller "
            "groups, or add data."
        )
    if time is not None:
        return _draw_by_time(sizes, time, clusters)
    strata = np.zeros(rows, dtype=np.int64) if strata is None else strata
    if clusters is None:
        return _draw_stratified(sizes, strata)
    return _draw_by_group(sizes, strata, clusters_of(clusters), np.random.RandomState(seed))


def draw_with_duplicates(
    sizes: list[int],
    keys: NDArray[np.uint64],
    seed: int,
    strata: NDArray[np.int64] | None,
    duplicates: NDArray[np.int64],
) -> Partitions:
    """Draw a stratified split that keeps each set of duplicates in one partition.

    `keys` are the rows' sort keys, and `duplicates` has equal codes for the rows of one set.
    """
    sets, rows = clusters_of(duplicates), len(keys)
    strata = np.zeros(rows, dtype=np.int64) if strata is None else strata
    # A sum of random keys is as random as one. Their minimum would favour the holdouts.
    set_keys = np.zeros(sets.max() + 1, dtype=np.uint64)
    np.add.at(set_keys, sets, keys)
    order = np.lexsort((sets, set_keys[sets]))
    classes = pd.Series(strata).groupby(sets).transform("min").to_numpy()[order]
    wanted = draw(sizes, rows, seed, classes, None, None)
    # A set that a cut runs through follows its last row, and single rows fill its places.
    by_set = pd.Series(wanted).groupby(sets[order])
    placed, single = by_set.transform("last").to_numpy(copy=True), by_set.transform("size") == 1
    for partition in range(TEST, TEST + len(sizes)):
        width = classes.max() + 1
        short = np.bincount(classes[wanted == partition], minlength=width)
        short -= np.bincount(classes[placed == partition], minlength=width)
        for stratum in np.flatnonzero(short > 0):
            spare = np.flatnonzero((classes == stratum) & (placed == TRAIN) & single)[:-1]
            placed[spare[: short[stratum]]] = partition
    if len(np.unique(placed)) <= len(sizes):  # A holdout is smaller than the sets.
        placed = draw(sizes, rows, seed, strata[order], sets[order], None)
    return np.asarray(placed[np.argsort(order)])


def _draw_stratified(sizes: list[int], strata: NDArray[np.int64]) -> Partitions:
    """Give each holdout the first unassigned rows of each class, in proportion to its size.

    Quotas are rounded down, and the rows left over go to the classes with the largest remainders.
    """
    counts = np.bincount(strata)
    by_class = np.argsort(strata, kind="stable")
    rank_in_class = np.empty(len(strata), dtype=np.int64)
    rank_in_class[by_class] = (
        np.arange(len(strata)) - (np.cumsum(counts) - counts)[strata[by_class]]
    )
    partitions, taken = np.zeros(len(strata), dtype=np.int64), np.zeros_like(counts)
    for partition, size in enumerate(sizes, start=TEST):
        # Every class keeps a row for training.
        room = np.maximum(counts - 1, 0) - taken
        if room.sum() < size:
            raise BadInput(
                f"The target has {np.count_nonzero(counts)} classes in {len(strata)} rows, too "
                f"many to seal {sum(sizes)} rows and still train on every class. If the target is "
                "a number, pass ",
                Argument("task", "regression"),
                ", and if it is free text, ",
                Argument("task", "freeform"),
                ".",
            )
        ideal = counts * size / len(strata)
        quota = np.minimum(ideal.astype(np.int64), room)
        while short := size - quota.sum():
            need = np.where(quota < room, ideal - quota, -np.inf)
            neediest = np.argsort(-need, kind="stable")[:short]
            quota[neediest[np.isfinite(need[neediest])]] += 1
        partitions[(rank_in_class >= taken[strata]) & (rank_in_class < (taken + quota)[strata])] = (
            partition
        )
        taken += quota
    return partitions


def _draw_by_group(
    sizes: list[int], strata: NDArray[np.int64], clusters: Partitions, random: np.random.RandomState
) -> Partitions:
    """Try 3 to 100 shuffles of the groups, fewer for more rows, and return the best split.

    The best leaves the fewest classes without a training row, and then comes nearest to the wanted
    number of rows of each class in each holdout.
    """
    weights, totals = np.bincount(clusters), np.bincount(strata)
    best, best_cost = clusters, (math.inf, math.inf)
    for _ in range(max(3, min(100, 5_000_000 // len(clusters)))):
        order = random.permutation(len(weights))
        cluster_partitions = np.empty(len(weights), dtype=np.int64)
        cluster_partitions[order] = _cut_blocks(weights[order], sizes, training_blocks=2)
        partitions = cluster_partitions[clusters]
        counts = [
            np.bincount(strata[partitions == s], minlength=len(totals))
            for s in range(len(sizes) + 1)
        ]
        untrained = int(np.count_nonzero(totals) - np.count_nonzero(counts[TRAIN]))
        distance = sum(
            int(np.abs(held * len(clusters) - totals * size).sum())
            for held, size in zip(counts[TEST:], sizes, strict=True)
        )
        if (untrained, distance) < best_cost:
            best, best_cost = partitions, (untrained, distance)
    return best


def _draw_by_time(sizes: list[int], time: NDArray[Any], clusters: Partitions | None) -> Partitions:
    """Put the latest rows in the holdouts, keeping rows of one instant or group together.

    A group goes where its first row falls. Its rows that reach into a later partition's time are
    withheld, and the split is refused if those are over a quarter of all rows.
    """
    starts = (
        time if clusters is None else pd.Series(time).groupby(clusters).transform("min").to_numpy()
    )
    moments, position, weights = np.unique(starts, return_inverse=True, return_counts=True)
    if len(moments) <= len(sizes):
        subject = "The time column has" if clusters is None else "The groups begin at"
        raise BadInput(
            f"{subject} {counted(len(moments), 'distinct instant')}, too few to put each holdout "
            "after the training rows. Use a finer time, or leave out ",
            Argument("time"),
            ".",
        )
    partitions = _cut_blocks(weights, sizes, training_blocks=1)[position]
    beginnings = [
        time[partitions == partition].min() for partition in range(TEST, TEST + len(sizes))
    ]
    late = np.searchsorted(beginnings, time, side="right") > partitions
    if late.mean() > 0.25:
        raise BadInput(
            f"The groups overlap so much in time that keeping them whole, with the test set last, "
            f"would withhold {late.sum()} of {len(time)} rows. Pass ",
            Argument("groups", ""),
            " alone to test on new groups, or ",
            Argument("time", ""),
            " alone to test on the future of known ones.",
        )
    return np.where(late, WITHHELD, partitions)


def _cut_blocks(weights: NDArray[Any], sizes: list[int], training_blocks: int) -> Partitions:
    """Assign partitions to consecutive blocks of rows, where block i has `weights[i]` rows.

    Each holdout takes whole blocks from the end, as near to its size as it can. At least
    `training_blocks` blocks at the start stay for training.
    """
    partitions, end = np.zeros(len(weights), dtype=np.int64), len(weights)
    for partition in range(len(sizes), TRAIN, -1):
        from_end = np.cumsum(weights[training_blocks + partition - 1 : end][::-1])
        blocks = int(np.argmin(np.abs(from_end - sizes[partition - 1]))) + 1
        partitions[end - blocks : end] = partition
        end -= blocks
    return partitions
