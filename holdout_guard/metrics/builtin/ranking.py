"""The metrics of how a model ranks rows: ROC AUC and average precision."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.metrics import curves
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty import intervals
from holdout_guard.metrics.uncertainty.intervals import TAIL, ConfidenceInterval, widest
from holdout_guard.metrics.uncertainty.resampling import (
    Floats,
    Scorer,
    divide,
)


@dataclass(frozen=True)
class RankingMetric(BaseMetric):
    """A metric of how well a model's scores rank the rows of a class above the other rows."""

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        return self._smallest_class(y_true)

    def _smallest_class(self, y_true: EncodedLabels) -> int:
        """Return the number of rows in the smallest class, which limits what a ranking can show."""
        return int(np.bincount(y_true, minlength=len(self.rules.classes)).min())

    def _ranked(self, y_true: EncodedLabels, predictions: Predictions) -> list[tuple[Any, Floats]]:
        """Return a mask of the class's rows and the model's scores, for each scored class."""
        if self.needs == "proba":
            assert predictions.proba is not None
            columns = np.asarray(predictions.proba).T
            return [(y_true == code, column) for code, column in enumerate(columns)]
        assert self.rules.positive is not None
        return [(y_true == self.rules.positive, predictions.ranking(self.rules.positive))]


@dataclass(frozen=True)
class RocAuc(RankingMetric):
    """The area under the ROC curve: for the positive class, or averaged one-versus-rest."""

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        pairs = self._ranked(y_true, predictions)
        if any(actual.all() or not actual.any() for actual, _ in pairs):
            return math.nan
        return np.mean([curves.roc_auc(*pair) for pair in pairs])

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        each = [_auc(*pair) for pair in self._ranked(y_true, predictions)]
        return lambda weights: np.mean([score(weights) for score in each], axis=0)

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval:
        # An AUC's variance is at most that of a fraction of as many rows as the smallest class has
        # (Birnbaum and Klose's bound).
        return intervals.wilson_interval(score, self._smallest_class(y_true), TAIL)

    def lower_bound(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> float | None:
        score = self.score(y_true, predictions) if self.needs == "ranking" else None
        if score is None:
            return None
        return min(score, intervals.wilson_interval(score, self._smallest_class(y_true), level)[0])


@dataclass(frozen=True)
class AveragePrecision(RankingMetric):
    """The area under the positive class's precision-recall curve."""

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        ((actual, ranking),) = self._ranked(y_true, predictions)
        return curves.average_precision(actual, ranking) if actual.any() else math.nan

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        return _average_precision(*self._ranked(y_true, predictions)[0])

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the span of the bootstrap's interval and Wilson's on the positive rows."""
        wilson = intervals.wilson_interval(score, int((y_true == self.rules.positive).sum()), TAIL)
        return widest(super().independent_interval(y_true, predictions, score), wilson)


def _auc(actual: NDArray[np.bool_], ranking: Floats) -> Scorer:
    """Return a scorer for the AUC as the weighted Mann-Whitney statistic. A tie counts half."""
    order = np.argsort(ranking)
    positives, negatives = order[actual[order]], order[~actual[order]]
    below = np.searchsorted(ranking[negatives], ranking[positives], side="left")
    up_to = np.searchsorted(ranking[negatives], ranking[positives], side="right")
    has_ties = bool((below != up_to).any())

    def score(weights: Floats) -> Floats:
        running, positive_weights = _running_sums(weights[negatives]), weights[positives]
        beaten = (running[below] + running[up_to]) / 2 if has_ties else running[below]
        return divide(
            np.einsum("ij,ij->j", positive_weights, beaten),
            positive_weights.sum(axis=0) * running[-1],
        )

    return score


def _average_precision(actual: NDArray[np.bool_], ranking: Floats) -> Scorer:
    """Return a scorer for the weighted mean of the precision at each positive row's score."""
    order = np.argsort(-ranking)
    positives, negatives = order[actual[order]], order[~actual[order]]
    hits_at = np.searchsorted(-ranking[positives], -ranking[positives], side="right")
    misses_at = np.searchsorted(-ranking[negatives], -ranking[positives], side="right")

    def score(weights: Floats) -> Floats:
        positive_weights = weights[positives]
        hits = _running_sums(positive_weights)[hits_at]
        precision = divide(hits, hits + _running_sums(weights[negatives])[misses_at], 0)
        return divide(
            np.einsum("ij,ij->j", positive_weights, precision), positive_weights.sum(axis=0)
        )

    return score


def _running_sums(weights: Floats) -> Floats:
    """Return cumulative sums with a leading row of zeros: row i sums the first i rows."""
    sums = np.zeros((len(weights) + 1, weights.shape[1]))
    np.cumsum(weights, axis=0, out=sums[1:])
    return sums
