"""Cross-validation folds of the training rows that respect their classes, groups and time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.matching import duplicate_sets, infer_recoding, same_order
from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.text import counted

Fold = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Structure:
    """The training rows' features, classes, groups and times, which folds must respect."""

    rows: int
    X: Any
    labels: NDArray[Any]
    strata: NDArray[np.int64] | None
    clusters: NDArray[np.int64] | None
    time: NDArray[Any] | None
    only_duplicates: bool = False
    """Whether the clusters are duplicates that were found, and not groups that the user gave."""

    def positions(self, X: Any, y: Any = None) -> NDArray[Any] | None:
        """Return the position among the training rows of each row of X, or None if unknown.

        The pandas index decides if X kept it. Otherwise X must have the training rows in their
        order, and neither its features nor the labels `y` may show that rows have moved.
        """
        rows, is_prefix = containers.length(X), False
        index = self.X.index if containers.has_index(self.X) and containers.has_index(X) else None
        if index is not None and index.is_unique and X.index.nlevels == index.nlevels:
            found = np.asarray(index.get_indexer(X.index))
            # A plain index may have been reset, so it says no more than the order does.
            if found.min() >= 0 and not X.index.equals(pd.RangeIndex(rows)):
                return found
            is_prefix = np.array_equal(found, np.arange(rows))
        if rows != self.rows and not is_prefix:
            return None
        order = np.arange(rows)
        in_order = same_order(self.X if rows == self.rows else containers.take(self.X, order), X)
        if in_order is None:
            in_order = y is None or self._labels_agree(order, y)
        return order if in_order else None

    def _labels_agree(self, positions: NDArray[Any], y: Any) -> bool:
        """Return whether `y` has the labels of the rows at these positions, in any encoding."""
        known, given = self.labels[positions], containers.as_array(y)
        if known.shape != given.shape:
            return False
        return np.array_equal(known, given) or infer_recoding(known, given) is not None

    def of(self, X: Any, y: Any) -> "Structure":
        """Return the structure of rows X and labels y that were derived from the training rows.

        Raises:
            BadInput: The study has groups or times, and the rows cannot be matched to its own.
        """
        rows, found = containers.length(X), self.positions(X, y)
        has_groups = self.clusters is not None and not self.only_duplicates
        if found is None and (has_groups or self.time is not None):
            raise BadInput(
                f"These {rows} rows cannot be matched to the study's {self.rows} training rows, "
                "so their groups or times are unknown. Keep the pandas index or the rows' order, "
                "or pass a splitter of your own."
            )
        strata, clusters, time = (
            None if values is None or found is None else values[found]
            for values in (self.strata, self.clusters, self.time)
        )
        if found is None and self.clusters is not None:
            clusters = duplicate_sets(X)
        if self.strata is not None and y is not None:
            strata = pd.factorize(containers.as_array(y))[0]
        labels = np.zeros(rows) if y is None else containers.as_array(y)
        return Structure(rows, X, labels, strata, clusters, time, self.only_duplicates)


class Splitter:
    """The scikit-learn splitter that `Study.cv` returns.

    It knows the study's classes, groups and times, so you need not pass them. It also works on
    features that you made from the training rows, and on a subset that keeps its pandas index.

    Attributes:
        n_splits: The number of folds.

    Examples:
        >>> study.cv()
        stratified 5-fold
    """

    def __init__(self, structure: Structure, n_splits: int, seed: int) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise BadInput(f"The number of folds must be a whole number from 2, not {n_splits!r}.")
        self._structure, self._seed = structure, seed
        self.n_splits = int(n_splits)

    def __repr__(self) -> str:
        structure = self._structure
        kinds = {
            "stratified": structure.strata is not None and structure.time is None,
            "grouped": structure.clusters is not None,
            "time-ordered": structure.time is not None,
        }
        return " ".join([*(kind for kind, on in kinds.items() if on), f"{self.n_splits}-fold"])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds. scikit-learn calls this.

        Args:
            X: Ignored.
            y: Ignored.
            groups: Ignored.

        Returns:
            The number of folds.

        Examples:
            >>> study.cv(3).get_n_splits()
            3
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Divide rows into folds, for scikit-learn or for a loop of your own.

        Args:
            X: The training rows' features, or features that you made from them.
            y: Their labels.
            groups: Ignored, since the splitter knows the study's groups.

        Returns:
            An iterator with two arrays for each fold: the positions to fit on, and the positions to
            validate on.

        Raises:
            BadInput: There are too few rows or groups for the folds. Or the study has groups or
                times, and `X` has kept neither the training rows' pandas index nor their order.

        Examples:
            >>> [(len(fit), len(held)) for fit, held in study.cv(2).split(*study.train)]
            [(150, 150), (150, 150)]
        """
        from sklearn import model_selection

        structure = self._structure.of(X, y)
        if structure.time is not None:
            return self._folds_in_time(structure.time, structure.clusters)
        strata, clusters = structure.strata, structure.clusters
        self._require_enough(
            structure.rows if clusters is None else len(np.unique(clusters)), clusters is not None
        )
        if clusters is not None and structure.only_duplicates:
            return self._folds_keeping_duplicates(strata, clusters)
        stratified = strata is not None and np.bincount(strata).max() >= self.n_splits
        if clusters is None:
            kind = model_selection.StratifiedKFold if stratified else model_selection.KFold
        else:
            # Stratifying groups takes a Python loop over them, and many groups need none.
            stratified = stratified and len(np.unique(clusters)) <= 5000
            kind = (
                model_selection.StratifiedGroupKFold if stratified else model_selection.GroupKFold
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A class with fewer rows than folds is ordinary.
            splitter = kind(self.n_splits, shuffle=True, random_state=self._seed)
            if stratified and clusters is not None:
                # scikit-learn 1.6 shuffles the groups' class counts apart from the groups.
                distinct, codes = np.unique(clusters, return_inverse=True)
                order = np.random.RandomState(self._seed).permutation(len(distinct))
                splitter, clusters = kind(self.n_splits), np.argsort(order)[codes]
            folds = list(splitter.split(np.zeros(structure.rows), strata, clusters))
        if any(not len(held) for _, held in folds):
            groups = structure.clusters
            folds = list(model_selection.GroupKFold(self.n_splits).split(groups, groups=groups))
        return iter(folds)

    def _folds_keeping_duplicates(
        self, strata: NDArray[np.int64] | None, clusters: NDArray[np.int64]
    ) -> Iterator[Fold]:
        """Make ordinary folds of one row from each set of duplicates, which the others follow."""
        _, firsts, sets = np.unique(clusters, return_index=True, return_inverse=True)
        classes = None if strata is None else strata[firsts]
        distinct = Structure(len(firsts), firsts, firsts, classes, None, None)
        for _, held in Splitter(distinct, self.n_splits, self._seed).split(firsts):
            is_held = np.isin(sets, held)
            yield np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def _folds_in_time(
        self, time: NDArray[Any], clusters: NDArray[np.int64] | None
    ) -> Iterator[Fold]:
        """Yield folds that each validate on a later period than they fit on.

        Rows of a group that appears in the validation period are left out of the fit.
        """
        from sklearn import model_selection

        moments, position = np.unique(time, return_inverse=True)
        if len(moments) <= self.n_splits:
            raise BadInput(
                f"{self.n_splits} folds in time need {self.n_splits + 1} distinct instants, and "
                f"the training rows have {len(moments)}. Ask for fewer folds."
            )
        for _, later in model_selection.TimeSeriesSplit(self.n_splits).split(moments):
            fit, held = position < later[0], (position >= later[0]) & (position <= later[-1])
            if clusters is not None:
                fit &= ~np.isin(clusters, clusters[held])
            if not fit.any():
                raise BadInput(
                    "A fold has no earlier rows of other groups to train on. Ask for fewer folds."
                )
            yield np.flatnonzero(fit), np.flatnonzero(held)

    def _require_enough(self, available: int, grouped: bool) -> None:
        """Raise `BadInput` if there are fewer rows or groups than folds."""
        if available < self.n_splits:
            have = counted(available, "group" if grouped else "row")
            raise BadInput(
                f"{self.n_splits} folds need as many {'groups' if grouped else 'rows'}, and the "
                f"training rows have {have}, too few. Ask for fewer folds."
            )


def with_groups(splitter: Splitter, X: Any, y: Any, groups: Any) -> Splitter:
    """Return a splitter for these rows that uses `groups` in place of the study's groups."""
    values = containers.as_array(groups)
    if values.shape != (containers.length(X),):
        raise BadInput(
            f"X has {containers.length(X)} rows, but groups has the shape {values.shape}. Pass "
            "one group for each row."
        )
    structure = replace(splitter._structure, clusters=None, only_duplicates=False).of(X, y)
    return Splitter(
        replace(structure, clusters=pd.factorize(values)[0]), splitter.n_splits, splitter._seed
    )
