"""The metrics of predicted classes, which the confusion matrix determines."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty import coverage, intervals
from holdout_guard.metrics.uncertainty.intervals import TAIL, ConfidenceInterval
from holdout_guard.metrics.uncertainty.resampling import (
    Floats,
    Scorer,
    divide,
    weighted_mean,
)

Ratio = Literal["precision", "recall", "specificity", "f1"]


@dataclass(frozen=True, eq=False)
class ConfusionCounts:
    """Several confusion matrices over the same classes, stored by their cells."""

    actual: NDArray[Any]
    """The actual class of each cell."""
    predicted: NDArray[Any]
    """The predicted class of each cell."""
    counts: Floats
    """The count in each cell of each matrix, with the shape (cells, matrices)."""
    classes: int

    def by_class(self) -> tuple[Floats, Floats, Floats]:
        """Return the correct, the actual and the predicted counts, each as (classes, matrices)."""
        correct = self.counts * (self.actual == self.predicted)[:, None]
        return (
            _sum_by_code(correct, self.actual, self.classes),
            _sum_by_code(self.counts, self.actual, self.classes),
            _sum_by_code(self.counts, self.predicted, self.classes),
        )


@dataclass(frozen=True)
class ConfusionMetric(BaseMetric):
    """A metric of predicted classes, which the confusion matrix determines."""

    @abstractmethod
    def from_counts(self, cells: ConfusionCounts) -> Floats:
        """Return the metric's value for each matrix. An undefined ratio counts as 0."""

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return self.weighted(y_true, predictions)(np.ones((len(y_true), 1)))[0]

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        size = len(self.rules.classes)
        cells, cell_of_row = np.unique(self._cells(y_true, predictions), return_inverse=True)
        actual, predicted = np.divmod(cells, size)

        def score(weights: Floats) -> Floats:
            counts = _sum_by_code(weights, cell_of_row, len(cells))
            return self.from_counts(ConfusionCounts(actual, predicted, counts, size))

        return score

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the padded Bayesian bootstrap interval over the confusion matrix."""
        if len(y_true) < 2:
            return None
        seen, counts = np.unique(self._cells(y_true, predictions), return_counts=True)
        extras = self._influential_cells(y_true)
        actual, predicted = np.divmod(np.concatenate([seen, extras]), len(self.rules.classes))
        scorer = self.weighted(actual, Predictions(predicted))
        low, high = intervals.bayesian_bootstrap_interval(scorer, counts, len(extras))
        least, most = self.range(len(y_true))
        return max(least, low), min(most, high)

    def _cells(self, y_true: EncodedLabels, predictions: Predictions) -> NDArray[Any]:
        """Return each row's cell of the confusion matrix, as `actual * classes + predicted`."""
        return np.asarray(y_true.astype(np.intp) * len(self.rules.classes) + predictions.values)

    def _influential_cells(self, y_true: EncodedLabels) -> NDArray[np.intp]:
        """Return the cells of the confusion matrix in which one more row could matter most.

        They are the cells among the three smallest classes and the largest one. A row matters most
        in a small class, and there are too many cells to try them all.
        """
        size = len(self.rules.classes)
        present, counts = np.unique(y_true, return_counts=True)
        by_size = present[np.argsort(counts, kind="stable")].astype(np.intp)
        classes = np.union1d(by_size[:3], by_size[-1:]) if len(present) > 1 else np.arange(size)
        return (classes[:, None] * size + classes).ravel()


@dataclass(frozen=True)
class BinomialMetric(ConfusionMetric):
    """The fraction of certain rows that are right, which has a Clopper-Pearson interval."""

    @abstractmethod
    def exact_interval(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> ConfidenceInterval | None:
        """Return the interval with the error probability `level` at each end. None for no rows."""

    @property
    def has_exact_interval(self) -> bool:
        return True

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        return self.exact_interval(y_true, predictions, TAIL)

    def lower_bound(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> float | None:
        interval = self.exact_interval(y_true, predictions, level)
        return None if interval is None else interval[0]


@dataclass(frozen=True)
class Accuracy(BinomialMetric):
    """The fraction of all rows that are right. Micro averages and weighted recall equal it."""

    def hits(self, y_true: EncodedLabels, predictions: Predictions) -> NDArray[np.bool_]:
        return np.asarray(y_true == predictions.values)

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        return self.hits(y_true, predictions).astype(np.float64)

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        return weighted_mean(self.row_scores(y_true, predictions))

    def from_counts(self, cells: ConfusionCounts) -> Floats:
        return weighted_mean((cells.actual == cells.predicted).astype(np.float64))(cells.counts)

    def exact_interval(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> ConfidenceInterval | None:
        hits = int(self.hits(y_true, predictions).sum())
        return intervals.binomial_interval(hits, len(y_true), level)


@dataclass(frozen=True, kw_only=True)
class BinaryRatio(BinomialMetric):
    """Precision, recall, specificity or F1, with the study's positive class."""

    ratio: Ratio

    def from_counts(self, cells: ConfusionCounts) -> Floats:
        assert self.rules.positive is not None
        code = 1 - self.rules.positive if self.ratio == "specificity" else self.rules.positive
        return np.asarray(ratio_by_class(self.ratio, *cells.by_class())[code])

    def exact_interval(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> ConfidenceInterval | None:
        actual, predicted = y_true == self.rules.positive, predictions.values == self.rules.positive
        denominator_rows = {
            "precision": predicted,
            "recall": actual,
            "specificity": ~actual,
            "f1": actual | predicted,
        }
        right = (y_true == predictions.values)[denominator_rows[self.ratio]]
        if not len(right):
            return None
        low, high = intervals.binomial_interval(int(right.sum()), len(right), level)
        if self.ratio == "f1":
            # F1 is not a fraction of rows, but it is an increasing function of one: the Jaccard
            # index TP / (TP + FP + FN).
            return 2 * low / (1 + low), 2 * high / (1 + high)
        return low, high


@dataclass(frozen=True, kw_only=True)
class AveragedRatio(ConfusionMetric):
    """Precision, recall or F1, averaged over the classes: equally, or by their sizes."""

    ratio: Ratio
    by_size: bool = False

    def from_counts(self, cells: ConfusionCounts) -> Floats:
        right, actual, predicted = cells.by_class()
        weights = actual if self.by_size else actual + predicted > 0
        ratios = ratio_by_class(self.ratio, right, actual, predicted)
        return divide((ratios * weights).sum(axis=0), weights.sum(axis=0))

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        counted = predictions.values if self.ratio == "precision" and not self.by_size else y_true
        sizes = np.bincount(counted, minlength=len(self.rules.classes))
        coverage.require_class_sizes(sizes, len(y_true), by_size=self.by_size)
        return super().independent_interval(y_true, predictions, score)


@dataclass(frozen=True)
class BalancedAccuracy(ConfusionMetric):
    """The mean recall of the classes that occur."""

    def from_counts(self, cells: ConfusionCounts) -> Floats:
        right, actual, _ = cells.by_class()
        return divide(divide(right, actual, 0).sum(axis=0), (actual > 0).sum(axis=0))

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        sizes = np.bincount(y_true, minlength=len(self.rules.classes))
        coverage.require_class_sizes(sizes, len(y_true))
        return super().independent_interval(y_true, predictions, score)


@dataclass(frozen=True)
class Matthews(ConfusionMetric):
    """Matthews' correlation coefficient."""

    def from_counts(self, cells: ConfusionCounts) -> Floats:
        right, actual, predicted = cells.by_class()
        total = actual.sum(axis=0)
        covariance = right.sum(axis=0) * total - (actual * predicted).sum(axis=0)
        variances = (total**2 - (actual**2).sum(axis=0)) * (total**2 - (predicted**2).sum(axis=0))
        return divide(covariance, np.sqrt(np.maximum(variances, 0)), 0)


def ratio_by_class(ratio: Ratio, right: Floats, actual: Floats, predicted: Floats) -> Floats:
    """Return each class's precision, recall or F1. Specificity is the other class's recall."""
    if ratio == "f1":
        return divide(2 * right, actual + predicted, 0)
    return divide(right, predicted if ratio == "precision" else actual, 0)


def _sum_by_code(values: Floats, codes: NDArray[Any], size: int) -> Floats:
    """Return `size` rows, each of which is the sum of the rows of `values` that have its code."""
    if values.shape[1] == 1:  # Making the sparse matrix would take ten times as long.
        return np.asarray(np.bincount(codes, values[:, 0], size), np.float64)[:, None]
    rows = len(codes)
    adder = sparse.csc_array((np.ones(rows), codes, np.arange(rows + 1)), shape=(size, rows))
    return np.asarray(adder @ values)
