"""The metrics that rest on an unbounded loss for each row: log loss and regression errors."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from holdout_guard.metrics import probabilities
from holdout_guard.metrics.metric import EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.row_means import MeanOverRows
from holdout_guard.metrics.uncertainty import intervals
from holdout_guard.metrics.uncertainty.intervals import TAIL, ConfidenceInterval, widest
from holdout_guard.metrics.uncertainty.resampling import (
    COSINE_TERMS,
    Clusters,
    Floats,
    Scorer,
    divide,
    long_run_variance,
    weighted_mean,
)

_EPSILON = float(np.finfo(np.float64).eps)
"""Probabilities are clipped to this distance from 0 and 1, as in scikit-learn's log loss."""


@dataclass(frozen=True)
class Loss(MeanOverRows):
    """The mean over rows of a loss that has no upper bound."""

    greater_is_better: bool = False
    bounds: ConfidenceInterval = (0.0, math.inf)

    @abstractmethod
    def losses(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        """Return each row's loss."""

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        return self._from_mean(
            y_true, intervals.padded_gamma_interval(self.losses(y_true, predictions), groups)
        )

    def series_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the span of the block bootstrap's interval and the cosine variance's."""
        losses = self.losses(y_true, predictions)
        variance = long_run_variance(weighted_mean(losses), len(losses))
        if variance is None:
            return None
        by_blocks = intervals.ratio_interval(losses, np.ones(len(losses)), Clusters(ordered=True))
        by_cosines = intervals.log_t_interval(float(losses.mean()), variance, COSINE_TERMS)
        return self._from_mean(y_true, widest(by_blocks, by_cosines))

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        return self.losses(y_true, predictions)

    def unseen_row_loss(self, y_true: EncodedLabels, predictions: Predictions) -> float:
        """Return the loss of an error ten times the usual one."""
        return 10 * float(self.losses(y_true, predictions).mean())

    def _from_mean(
        self, y_true: EncodedLabels, interval: ConfidenceInterval | None
    ) -> ConfidenceInterval | None:
        """Convert an interval for the mean loss into an interval for the metric."""
        return interval


@dataclass(frozen=True)
class LogLoss(Loss):
    """The negative log of the probability that the model gave to the true class."""

    def losses(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        assert predictions.proba is not None
        true_class_probability = predictions.proba[np.arange(len(y_true)), y_true]
        return np.asarray(
            -np.log(np.clip(true_class_probability, _EPSILON, 1 - _EPSILON)), dtype=np.float64
        )

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        """Return the padded gamma interval, widened for confident mistakes that were not drawn."""
        assert predictions.proba is not None
        # A tree or a forest gives some classes the probability 0. A model that does so on more than
        # 1% of rows is expected to do it to a true class too, at the greatest possible loss.
        least = probabilities.by_row(lambda block: block.min(axis=1), predictions.proba)
        rules_out = (least <= _EPSILON).mean() > 0.01
        losses = self.losses(y_true, predictions)
        interval = intervals.padded_gamma_interval(
            losses, groups, -math.log(_EPSILON) if rules_out else 0
        )
        if interval is None or (y_true != predictions.values).any():
            return interval
        # No mistake was seen, so allow for as many as could hide, as confident as the rest.
        mistake = -math.log(max(-math.expm1(-np.median(losses)), _EPSILON))
        hidden = intervals.binomial_interval(0, len(y_true), TAIL)[1]
        return interval[0], max(interval[1], losses.mean() + mistake * hidden)

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        return probabilities.differing_rows(one.proba, other.proba)


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The mean absolute error."""

    def losses(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        return np.asarray(np.abs(np.asarray(y_true, dtype=np.float64) - predictions.values))

    def best_constant(self, y_true: EncodedLabels, weights: Floats | None = None) -> float:
        """Return the (weighted) median, which minimises the absolute error."""
        if weights is None:
            return float(np.median(y_true))
        order = np.argsort(y_true)
        return float(y_true[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])


@dataclass(frozen=True)
class SquaredError(Loss):
    """The mean squared error."""

    def losses(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        return np.asarray((np.asarray(y_true, dtype=np.float64) - predictions.values) ** 2)

    def unseen_row_loss(self, y_true: EncodedLabels, predictions: Predictions) -> float:
        """Return 100 times the mean loss, since an error ten times as large is squared."""
        return 10 * super().unseen_row_loss(y_true, predictions)


@dataclass(frozen=True)
class RootSquaredError(SquaredError):
    """The root of the mean squared error."""

    is_row_mean: bool = False

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return np.sqrt(super().compute(y_true, predictions))

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        mean = super().weighted(y_true, predictions)
        return lambda weights: np.sqrt(mean(weights))

    def _from_mean(
        self, y_true: EncodedLabels, interval: ConfidenceInterval | None
    ) -> ConfidenceInterval | None:
        return interval and (math.sqrt(interval[0]), math.sqrt(interval[1]))


@dataclass(frozen=True)
class R2(SquaredError):
    """The coefficient of determination: the fraction of the target's variance that is explained."""

    greater_is_better: bool = True
    bounds: ConfidenceInterval = (-math.inf, 1.0)
    is_row_mean: bool = False

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        from sklearn.metrics import r2_score

        return r2_score(y_true, predictions.values)

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        centred, squared_errors = (
            y_true - y_true.mean(dtype=np.float64),
            self.losses(y_true, predictions),
        )

        def score(weights: Floats) -> Floats:
            columns = np.stack([np.ones(len(centred)), centred, centred**2, squared_errors])
            rows, total, total_of_squares, residual = columns @ weights
            total_variation = total_of_squares - divide(total**2, rows, 0)
            varies = total_variation > 1e-12 * total_of_squares
            # scikit-learn's convention for a constant target: 1 if it is met exactly, else 0.
            explained = np.where(varies, 1 - divide(residual, total_variation), residual == 0)
            return np.where(rows < 2, np.nan, explained)

        return score

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        """Return the span of two intervals: with the target's variance fixed, and estimated."""
        errors = super().grouped_interval(y_true, predictions, score, groups)
        return errors and widest(errors, self._ratio_interval(y_true, predictions, groups))

    def series_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        errors = super().series_interval(y_true, predictions, score)
        return errors and widest(
            errors, self._ratio_interval(y_true, predictions, Clusters(ordered=True))
        )

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        return -self.losses(y_true, predictions)

    def _ratio_interval(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters
    ) -> ConfidenceInterval | None:
        """Return the interval of 1 - SSE / SST, allowing for the sampling error of both sums."""
        spread = (y_true - y_true.mean(dtype=np.float64)) ** 2
        interval = intervals.ratio_interval(self.losses(y_true, predictions), spread, clusters)
        return interval and (1 - interval[1], 1 - interval[0])

    def _from_mean(
        self, y_true: EncodedLabels, interval: ConfidenceInterval | None
    ) -> ConfidenceInterval | None:
        if interval is None or np.ptp(y_true) == 0:
            return None
        return 1 - interval[1] / float(y_true.var()), 1 - interval[0] / float(y_true.var())
