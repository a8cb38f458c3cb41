"""Metrics that are the mean of a score for each row, whatever gives that score."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty import intervals
from holdout_guard.metrics.uncertainty.intervals import ConfidenceInterval
from holdout_guard.metrics.uncertainty.resampling import (
    COSINE_TERMS,
    Clusters,
    Floats,
    Scorer,
    long_run_variance,
    weighted_mean,
)

_STAKES = special.expit(np.arange(-4, 4))[:, None]
"""The fractions of wealth that `mean_lower_bound` bets, from 2% to 95%.

The best stake depends on the scores, so the wealth is averaged over all of these.
"""


@dataclass(frozen=True)
class MeanOverRows(BaseMetric):
    """A metric that is the mean of `row_scores`. Subclasses give its confidence intervals."""

    is_row_mean: bool = True

    @abstractmethod
    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        """Return each row's score."""

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return self.row_scores(y_true, predictions).mean()

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        return weighted_mean(self.row_scores(y_true, predictions))

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        return self.grouped_interval(y_true, predictions, score, Clusters())


@dataclass(frozen=True)
class RowMean(MeanOverRows):
    """The mean of any score for each row, with a padded interval that suits the score's bounds."""

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        return mean_interval(self.row_scores(y_true, predictions), self.bounds, groups)

    def series_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        if np.isfinite(self.bounds).all():
            return super().series_interval(y_true, predictions, score)
        variance = long_run_variance(self.weighted(y_true, predictions), len(y_true))
        return intervals.t_interval(score, self.bounds, variance, COSINE_TERMS)

    def hits(self, y_true: EncodedLabels, predictions: Predictions) -> NDArray[np.bool_] | None:
        scores = self.row_scores(y_true, predictions)
        is_fraction = self.greater_is_better and self.bounds == (0, 1)
        return scores == 1 if is_fraction and np.isin(scores, (0, 1)).all() else None

    def unseen_row_loss(self, y_true: EncodedLabels, predictions: Predictions) -> float:
        """Return the width of the bounds or, without bounds, ten mean absolute deviations."""
        span, scores = self.bounds[1] - self.bounds[0], self.row_scores(y_true, predictions)
        return span if math.isfinite(span) else 10 * float(np.abs(scores - scores.mean()).mean())

    def lower_bound(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> float | None:
        least, most = self.bounds
        if not (self.greater_is_better and math.isfinite(most - least)):
            return None
        fractions = (self.row_scores(y_true, predictions) - least) / (most - least)
        return least + (most - least) * mean_lower_bound(fractions, level)

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        return int((self.row_scores(y_true, one) != self.row_scores(y_true, other)).sum())


def mean_interval(
    scores: Floats, bounds: ConfidenceInterval, clusters: Clusters
) -> ConfidenceInterval | None:
    """Return the padded 95% interval of a mean: beta within finite bounds, and else gamma."""
    (least, most), rows = bounds, len(scores)
    if math.isfinite(most - least):
        mean, sizes = float(scores.mean()), clusters.sizes(rows)
        deviations = np.bincount(clusters.codes(rows), scores - mean)
        return intervals.padded_beta_interval(
            mean, bounds, float(deviations @ deviations) / rows**2, sizes
        )
    # For an unbounded end, treat each score's distance from the other end as a loss.
    floor = least if math.isfinite(least) else float(scores.min())
    ceiling = most if math.isfinite(most) else float(scores.max())
    above = intervals.padded_gamma_interval(scores - floor, clusters)
    below = intervals.padded_gamma_interval(ceiling - scores, clusters)
    from_floor = above and (floor + above[0], floor + above[1])
    from_ceiling = below and (ceiling - below[1], ceiling - below[0])
    for_low = from_floor if math.isfinite(least) else from_ceiling
    for_high = from_ceiling if math.isfinite(most) else from_floor
    if for_low is None or for_high is None:
        return None
    return for_low[0], for_high[1]


def mean_lower_bound(fractions: Floats, level: float) -> float:
    """Return a betting lower bound (Waudby-Smith and Ramdas) for a mean of scores in [0, 1].

    A candidate mean is rejected if betting that the scores exceed it would have multiplied the
    wealth by 1 / `level`. By Markov's inequality, the true mean is rejected with a probability of
    at most `level`. Bisection finds the greatest rejected mean. Scores of 0 and 1 get the
    Clopper-Pearson bound.
    """
    if np.isin(fractions, (0, 1)).all():
        return intervals.binomial_lower(float(fractions.sum()), len(fractions), level)
    low, high = 0.0, float(fractions.mean())
    for _ in range(40):
        mean = (low + high) / 2
        wealth = special.logsumexp(np.log(1 - _STAKES + _STAKES * fractions / mean).sum(axis=1))
        low, high = (mean, high) if wealth >= math.log(len(_STAKES) / level) else (low, mean)
    return low
