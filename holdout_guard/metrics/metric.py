"""`BaseMetric`: all that scoring, confidence intervals and comparisons need from a metric."""

import math
import warnings
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from holdout_guard.ledger.records import Interval, ScoringRules
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty import intervals, repeats
from holdout_guard.metrics.uncertainty.coverage import CannotCover, TooSmall
from holdout_guard.metrics.uncertainty.intervals import ConfidenceInterval, widest
from holdout_guard.metrics.uncertainty.resampling import (
    COSINE_TERMS,
    Clusters,
    Floats,
    Scorer,
    bootstrap_variance,
    long_run_variance,
    resampled_scores,
    systematic_sample,
    variance_of,
)

EncodedLabels = NDArray[Any]
"""Labels as a task has encoded them: class codes, or numbers."""


@dataclass(frozen=True)
class BaseMetric(ABC):
    """One way to score predictions.

    A subclass must implement `compute` and `weighted`.

    Confidence intervals, tests and corrections follow from `weighted` by the bootstrap. A subclass
    overrides `independent_interval`, `grouped_interval` or `series_interval` if it has a better
    method. Users do not subclass this: they write an `hg.Metric`, which becomes a `CustomMetric`.
    """

    name: str
    usual_in: tuple[str, ...] = ()
    """The tasks for which the metric is computed by default."""
    offered_in: tuple[str, ...] = ()
    """The further tasks for which a user may ask for the metric."""
    greater_is_better: bool = True
    bounds: ConfidenceInterval = (0.0, 1.0)
    needs: Literal["predictions", "ranking", "proba"] = "predictions"
    """What the model must give. A ranking is either probabilities or decision values."""
    depends_on: Literal["labels", "positive", "costs"] = "labels"
    """Which of the study's rules the metric's values change with."""
    is_row_mean: bool = False
    """Whether the metric is a mean over rows, so that leave-one-out folds average to its value."""
    rules: ScoringRules = ScoringRules("", "")  # noqa: RUF009 (immutable)
    """The classes and costs to score with. `Task.metric` fills them in."""
    most_resamples_in_all: float = math.inf
    """Caps the resamples of a selection correction, over all models, if each is a slow call."""

    @abstractmethod
    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        """Return the metric's value, equal to scikit-learn's, or NaN where it is undefined."""

    @abstractmethod
    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        """Return a function that scores many resamples at once, given their row weights.

        With whole-number weights, it equals `compute` on rows that are repeated that often.
        """

    def scorer(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        """Return a function that gives `value` for many resamples, from their row weights."""
        scorers = [self.scorer_of_one(y_true, each) for each in predictions.each_repeat]
        if len(scorers) == 1:
            return scorers[0]
        return lambda weights: np.mean([score(weights) for score in scorers], axis=0)

    def scorer_of_one(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        """Return `weighted`, with each resample's weights multiplied by the sample weights."""
        score = self.weighted(y_true, predictions)
        if predictions.weights is None:
            return score
        sample_weights = predictions.relative_weights[:, None]
        return lambda weights: score(weights * sample_weights)

    def compute_with_weights(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        """Return the value that scikit-learn gives with the rows' weights as `sample_weight`."""
        return self.scorer(y_true, predictions)(np.ones((len(y_true), 1)))[0]

    def remembering(self, y_true: EncodedLabels, predictions: Predictions) -> Self:
        """Return the metric for several bootstraps of these objects, which share their resamples.

        A metric that is slow on resamples returns a copy that scores each of them once.
        """
        return self

    def under(self, rules: ScoringRules) -> Self:
        """Return a copy of the metric that scores under these rules."""
        return replace(self, rules=rules)

    @property
    def sign(self) -> int:
        """1 if greater is better, and -1 otherwise. A score times the sign is to be maximised."""
        return 1 if self.greater_is_better else -1

    @property
    def basis(self) -> str:
        """A hash of the rules that the values depend on. Only values of one basis compare."""
        return self.rules.bases[self.depends_on]

    @property
    def per_row(self) -> "BaseMetric":
        """The metric by which samples of different sizes compare: the mean, if this is a total."""
        return self

    @property
    def has_constant_baseline(self) -> bool:
        """Whether the best constant prediction is scored too."""
        return True

    def range(self, rows: int) -> ConfidenceInterval:
        """Return the least and the greatest value that the metric can have on this many rows."""
        return self.bounds

    def can_score(self, predictions: Predictions) -> bool:
        """Return True if the metric can be computed for these predictions in this process."""
        return self.is_served_by(predictions)

    def is_served_by(self, predictions: Predictions) -> bool:
        """Return True if the predictions have any probabilities or ranking that are needed."""
        if self.needs == "proba":
            return predictions.proba is not None
        return self.needs == "predictions" or predictions.has_ranking

    def value(self, y_true: EncodedLabels, predictions: Predictions) -> float:
        """Return the metric's value, with any sample weights applied.

        It may be NaN. The value of several repeats is the mean of theirs.

        Warnings are silenced, because one about an absent class would reveal something of the
        labels.
        """
        if predictions.repeats:
            return float(np.mean(self.repeat_values(y_true, predictions)))
        with warnings.catch_warnings(), without_parameter_validation():
            warnings.simplefilter("ignore")
            compute = self.compute if predictions.weights is None else self.compute_with_weights
            return float(compute(y_true, predictions))

    def repeat_values(self, y_true: EncodedLabels, predictions: Predictions) -> list[float]:
        """Return each repeat's value. They must reach neither the user nor the record."""
        return [self.value(y_true, each) for each in predictions.each_repeat]

    def score(self, y_true: EncodedLabels, predictions: Predictions) -> float | None:
        """Return `value`, or None if the predictions cannot be scored or it is not finite."""
        if not len(y_true) or not predictions.is_finite or not self.can_score(predictions):
            return None
        value = self.value(y_true, predictions)
        return value if math.isfinite(value) else None

    def is_total(self, y_true: EncodedLabels, predictions: Predictions) -> bool:
        """Return True if the metric is a sum over rows, so that doubling the rows doubles it."""
        twice = np.tile(np.arange(len(y_true)), 2)
        once, doubled = (
            self.score(y_true, predictions),
            self.score(y_true[twice], predictions.take(twice)),
        )
        return bool(once and doubled and math.isclose(2 * once, doubled))

    def interval(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters
    ) -> Interval | None:
        """Return the two-sided 95% confidence interval, or None if these rows cannot give one."""
        return self.interval_or_needs(y_true, predictions, clusters)[0]

    def interval_or_needs(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters
    ) -> tuple[Interval | None, str | None]:
        """Return (interval, None) or, if the sample is too small, a pair like (None, "30 rows")."""
        try:
            return self.checked_interval(y_true, predictions, clusters), None
        except CannotCover as error:
            return None, error.needs

    def require_stable_score(self, y_true: EncodedLabels, predictions: Predictions) -> None:
        """Raise `CannotCover` if one plausible row could outweigh all of these."""
        return

    def checked_interval(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters
    ) -> Interval | None:
        """Return what `interval` does, but raise `CannotCover` if no interval could."""
        score = self.score(y_true, predictions)
        if score is None:
            return None
        if predictions.repeats:
            return self._interval_of_repeats(y_true, predictions, clusters, score)
        self.require_stable_score(y_true, predictions)
        if predictions.weights is not None:
            return self._interval_with_weights(y_true, predictions, clusters, score)
        for_dependence = []
        if clusters.is_series(len(y_true)):
            for_dependence.append(self.series_interval(y_true, predictions, score))
        elif not clusters.independent:
            for_dependence.append(self.grouped_interval(y_true, predictions, score, clusters))
        # A few clusters can agree by chance, so dependence widens an interval and never narrows it.
        combined = widest(*for_dependence, self.independent_interval(y_true, predictions, score))
        if combined is None:
            return None
        ends = [score, *combined]
        if not np.isfinite(ends).all() or math.isclose(min(ends), max(ends)):
            return None
        exact = clusters.independent and self.has_exact_interval
        return Interval(float(min(ends)), float(max(ends)), exact)

    def _interval_of_repeats(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters, score: float
    ) -> Interval | None:
        """Return the interval for the mean score over all rows and all seeds.

        The margin for the rows is the mean of the repeats' own, which is enough however closely
        their errors go together.
        """
        own = [self.checked_interval(y_true, each, clusters) for each in predictions.repeats]
        ends = [(interval.low, interval.high) for interval in own if interval]
        if len(ends) < len(own):
            return None
        for_seeds = repeats.margin(self.repeat_values(y_true, predictions))
        low, high = repeats.widened(score, tuple(np.mean(ends, axis=0).tolist()), for_seeds)
        least, most = self.range(len(y_true))
        return Interval(float(max(least, low)), float(min(most, high)), exact=False)

    def _interval_with_weights(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters, score: float
    ) -> Interval | None:
        """Return the confidence interval for rows that have sample weights.

        It spans three intervals: the bootstrap's percentile interval, its t interval, and the
        unweighted interval of a sample in proportion to weight, shifted to this score.
        """
        assert predictions.weights is not None
        if not predictions.weights.any():
            return None
        rows, scorer = len(y_true), self.scorer(y_true, predictions)
        drawn = systematic_sample(predictions.weights)
        sample = y_true[drawn], predictions.take(drawn).weighted_by(None)
        sample_clusters = Clusters() if clusters.independent else clusters.take(drawn)
        sample_score, unweighted = (
            self.score(*sample),
            self.checked_interval(*sample, sample_clusters),
        )
        scores = resampled_scores(scorer, clusters, rows)
        variance = variance_of(scores, clusters.count(rows))
        if sample_score is None or unweighted is None or variance is None:
            return None
        scale = predictions.weights.sum() / len(drawn) if self.is_total(y_true, predictions) else 1
        ends = [
            *(score + scale * (end - sample_score) for end in (unweighted.low, unweighted.high)),
            *np.quantile(scores, [intervals.TAIL, 1 - intervals.TAIL]),
            *(intervals.t_interval(score, self.bounds, variance, clusters.freedom(rows)) or ()),
        ]
        least, most = self.range(rows)
        return Interval(float(max(least, min(ends))), float(min(most, max(ends))), exact=False)

    @property
    def has_exact_interval(self) -> bool:
        """Whether `independent_interval` is an exact binomial (Clopper-Pearson) interval."""
        return False

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the 95% interval for independent rows: by default, Korn and Graubard's."""
        rows = len(y_true)
        variance = bootstrap_variance(self.weighted(y_true, predictions), Clusters(), rows)
        return intervals.korn_graubard_interval(score, self.range(rows), variance, rows - 1, rows)

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        """Return the 95% interval for rows in groups: by default, the padded beta interval."""
        rows, sizes = len(y_true), groups.sizes(len(y_true))
        variance = bootstrap_variance(self.weighted(y_true, predictions), groups, rows)
        if len(sizes) < 2:
            raise TooSmall(2, "groups")
        if variance is None:
            return None
        # Undo Bessel's correction, since the padding already allows for there being few groups.
        uncorrected = variance * (len(sizes) - 1) / len(sizes)
        return intervals.padded_beta_interval(
            score, self.attainable_range(y_true), uncorrected, sizes
        )

    def series_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the 95% interval for rows in time order, from their long-run variance."""
        rows, blocks = len(y_true), Clusters(ordered=True).count(len(y_true))
        variance = long_run_variance(self.weighted(y_true, predictions), rows)
        return intervals.korn_graubard_interval(
            score, self.range(rows), variance, COSINE_TERMS, blocks
        )

    def attainable_range(self, y_true: EncodedLabels) -> ConfidenceInterval:
        """Return the least and the greatest score that any predictions get on these labels."""
        return self.range(len(y_true))

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats | None:
        """Return a number for each row whose mean ranks models as the metric does, or None."""
        return None

    def mean_row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats | None:
        """Return `row_scores`, averaged over any repeats."""
        scores = [self.row_scores(y_true, each) for each in predictions.each_repeat]
        return None if scores[0] is None else np.mean(np.array(scores), axis=0)

    def unseen_row_loss(self, y_true: EncodedLabels, predictions: Predictions) -> float:
        """Return how much worse than a rival a model could be on one row that was not drawn.

        The unit is that of `row_scores`. It is 0 if no single row matters enough to allow for.
        """
        return 0.0

    def lower_bound(
        self, y_true: EncodedLabels, predictions: Predictions, level: float
    ) -> float | None:
        """Return a lower confidence bound for independent rows, or None if the metric has none.

        The bound must hold at very small levels, at which a bootstrap fails.
        """
        return None

    def hits(self, y_true: EncodedLabels, predictions: Predictions) -> NDArray[np.bool_] | None:
        """Return which rows are right if the metric is the fraction of those rows, or else None.

        Exact tests, such as McNemar's and Fisher's, apply to such a metric.
        """
        return None

    def unweighted_hits(
        self, y_true: EncodedLabels, predictions: Predictions
    ) -> NDArray[np.bool_] | None:
        """Return `hits`, or None for weighted rows or repeats, for which no exact test allows."""
        is_plain = predictions.weights is None and not predictions.repeats
        return self.hits(y_true, predictions) if is_plain else None

    def best_constant(self, y_true: EncodedLabels, weights: Floats | None = None) -> float:
        """Return the constant prediction that scores best in a regression: by default, the mean."""
        return float(np.average(y_true, weights=weights))

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        """Return the number of rows on which two models differ in a way that affects the metric."""
        return int((one.values != other.values).reshape(len(y_true), -1).any(axis=1).sum())


def without_parameter_validation() -> AbstractContextManager[None]:
    """Return a block in which scikit-learn skips the slow checks of its functions' parameters."""
    from sklearn import config_context

    block: AbstractContextManager[None] = config_context(skip_parameter_validation=True)
    return block
