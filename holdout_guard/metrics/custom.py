"""Metrics that call a user's function: on all rows at once, or on each row."""

import hashlib
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from holdout_guard.errors import BadInput, Either
from holdout_guard.ledger.records import MetricSpec, ScoringRules
from holdout_guard.metrics import unseen_rows
from holdout_guard.metrics.definition import ScorerFunction
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels, without_parameter_validation
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.row_means import RowMean, mean_interval
from holdout_guard.metrics.uncertainty import coverage, intervals
from holdout_guard.metrics.uncertainty.intervals import TAIL, ConfidenceInterval, widest
from holdout_guard.metrics.uncertainty.resampling import (
    COSINE_TERMS,
    Clusters,
    Floats,
    Scorer,
    long_run_variance,
    resampled_scores,
    variance_of,
)

_BLOCKS = 32
"""The number of blocks in the jackknife. Each costs one call of the user's function."""
_MOST_GROUPS_DOUBLED = 200
"""Caps the calls that are spent on finding the most influential group."""
_MOST_ROWS_FOR_A_CONSTANT = 2000
"""Caps the rows of each call in the search for the best constant."""


class MetricFailure(BadInput):
    """A user's function raised, or gave no score. The message quotes nothing that it was given."""


@dataclass(frozen=True, kw_only=True)
class CustomMetric(BaseMetric):
    """A user's metric under a study's rules. Without its function, it only reads stored scores."""

    spec: MetricSpec
    function: Callable[..., Any] | None = field(compare=False)
    decode: Callable[[EncodedLabels], NDArray[Any]] = field(compare=False)
    """Turns encoded labels back into the labels that the user wrote."""

    @property
    def basis(self) -> str:
        return self.rules.replace(custom=self.spec).bases["function"]

    def can_score(self, predictions: Predictions) -> bool:
        return self.function is not None and super().can_score(predictions)

    def required(self) -> Self:
        """Return the metric, or raise `BadInput` if this process was not given its function."""
        if self.function is None:
            raise BadInput(
                f"The study is scored by {self.name}, a metric of your own, and a ledger keeps no "
                "code. Supply the metric with ",
                Either("hg.load(metric=...)", "--metric MODULE:NAME"),
                ".",
            )
        return self

    def arguments(self, y_true: EncodedLabels, predictions: Predictions) -> tuple[Any, Any]:
        """Return (y_true, y_pred) in the form that the user's function takes."""
        labels, classes = self.decode(y_true), self.rules.classes
        if self.needs == "predictions":
            given = predictions.values if predictions.answers is None else predictions.answers
            return labels, self.decode(given)
        if (positive := self._positive) is not None and self.needs == "ranking":
            return labels, predictions.ranking(positive).copy()
        if predictions.proba is None:
            raise MetricFailure(f"{self.name} needs probabilities, and there are none.")
        order = sorted(range(len(classes)), key=classes.__getitem__)
        return labels, predictions.proba[:, order if positive is None else positive].copy()

    def call(self, y_true: Any, y_pred: Any, **row: Any) -> float:
        """Call the user's function, and return a number within the bounds, or NaN.

        Raise `MetricFailure` if it raises, gives no number, or leaves the bounds by more than
        rounding.
        """
        function = self.required().function
        assert function is not None
        try:
            value = function(y_true, y_pred, **row, **self._scorer_options)
        except Exception as error:
            raise MetricFailure(f"The metric {self.name} raised {type(error).__name__}.") from error
        number = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(number, Real):
            raise MetricFailure(
                f"The metric {self.name} gave {type(value).__name__}, not a number."
            )
        least, most = self.bounds
        if float(number) < least - 1e-9 or float(number) > most + 1e-9:
            raise MetricFailure(
                f"The metric {self.name} gave a value outside its bounds, {least:g} to {most:g}."
            )
        return min(max(float(number), least), most)

    def best_constant(self, y_true: EncodedLabels, weights: Floats | None = None) -> float:
        """Search for the constant prediction that scores best.

        The search tries every fifth percentile of the labels, and refines the best by Brent's
        method.
        """
        mean = super().best_constant(y_true, weights)
        step = math.ceil(len(y_true) / _MOST_ROWS_FOR_A_CONSTANT)
        rows = np.argsort(y_true)[step // 2 :: step]
        sample, sample_weights = y_true[rows], None if weights is None else weights[rows]

        def loss(constant: float) -> float:
            score = self.score(
                sample, Predictions(np.full(len(rows), constant), weights=sample_weights)
            )
            return math.inf if score is None else -self.sign * score

        grid = np.unique(np.quantile(sample, np.linspace(0, 1, 21)))
        at = int(np.argmin([loss(constant) for constant in grid]))
        around = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
        options = {"xatol": 1e-4 * (around[1] - around[0]), "maxiter": 25}
        with np.errstate(invalid="ignore"):
            refined = scipy.optimize.minimize_scalar(loss, bounds=around, options=options).x
        return float(min((mean, grid[at], refined), key=loss))

    def require_stable_score(self, y_true: EncodedLabels, predictions: Predictions) -> None:
        """Raise `CannotCover` if the function divides by labels, and those come near 0."""
        has_amounts = self.rules.task in ("regression", "multioutput")
        # A row metric without a constant baseline may be paid for, so it gets no trial calls.
        if not has_amounts or np.isfinite(self.bounds).all() or not self.has_constant_baseline:
            return
        largest = int(np.abs(y_true).reshape(len(y_true), -1).sum(axis=1).argmax())
        rows = np.array([largest]) if self.spec.per_row else np.arange(len(y_true))

        def score_with_label_times(factor: float) -> float | None:
            labels = y_true[rows].astype(np.float64)
            labels[rows == largest] *= factor
            return self.score(labels, Predictions(predictions.values[rows]))

        coverage.require_labels_clear_of_zero(y_true, score_with_label_times)

    def _unseen_rows(
        self, y_true: EncodedLabels, predictions: Predictions
    ) -> tuple[EncodedLabels, Predictions]:
        """Return imagined rows that would move the score most. A freeform study has none."""
        if self.rules.classes:
            return unseen_rows.of_classes(y_true, predictions, len(self.rules.classes))
        if self.rules.task == "multilabel":
            return unseen_rows.of_labels(y_true)
        if self.rules.task == "freeform":
            return y_true[:0], predictions.take(np.arange(0))
        return unseen_rows.of_numbers(y_true, predictions)

    @property
    def _positive(self) -> int | None:
        """The code of the class whose probability the function is given.

        It is the study's positive class, except that a scorer from `make_scorer` names its own.
        """
        function, classes = self.function, self.rules.classes
        made = isinstance(function, ScorerFunction) and not function.known_as
        if self.rules.positive is None or not made:
            return self.rules.positive
        label = function.scorer._get_pos_label()  # type: ignore[union-attr]
        return classes.index(label if label in classes else max(classes))

    @property
    def _scorer_options(self) -> dict[str, Any]:
        """The `pos_label` or `labels` argument that a scikit-learn function needs, if any."""
        function, rules = self.function, self.rules
        if not isinstance(function, ScorerFunction) or not rules.classes:
            return {}
        if rules.positive is not None:
            is_needed = function.known_as and function.accepts("pos_label")
            return {"pos_label": rules.positive_label} if is_needed else {}
        is_needed = self.needs != "predictions" and function.accepts("labels")
        return {"labels": sorted(rules.classes)} if is_needed else {}


@dataclass(frozen=True, eq=False)
class _RememberedScores:
    """One model's scores on batches of resamples, by a digest of each batch's weights."""

    y_true: EncodedLabels
    predictions: Predictions
    scores: dict[bytes, Floats] = field(default_factory=dict)

    def of(self, score: Scorer, weights: Floats) -> Floats:
        """Return `score(weights)`, which is computed only the first time."""
        digest = hashlib.sha256(weights.tobytes()).digest()
        if digest not in self.scores:
            self.scores[digest] = score(weights)
        return self.scores[digest].copy()


@dataclass(frozen=True, kw_only=True)
class FunctionMetric(CustomMetric):
    """A function of all rows' labels and predictions. It is called again for each resample."""

    most_resamples_in_all: float = 4000
    remembered: _RememberedScores | None = field(default=None, compare=False)

    def remembering(self, y_true: EncodedLabels, predictions: Predictions) -> Self:
        return replace(self, remembered=_RememberedScores(y_true, predictions))

    @property
    def per_row(self) -> BaseMetric:
        # Nothing is recorded under this name, so a total is not set against folds of another size.
        return replace(self, name=f"{self.name} per row") if self.spec.is_total else self

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return self.call(*self.arguments(y_true, predictions))

    def compute_with_weights(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return self.call(*self.arguments(y_true, predictions), sample_weight=predictions.weights)

    def scorer_of_one(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        return self.weighted(y_true, predictions)  # It hands the rows' weights to the function.

    def score(self, y_true: EncodedLabels, predictions: Predictions) -> float | None:
        try:
            return super().score(y_true, predictions)
        except MetricFailure:  # Such as a division by zero, on a constant's predictions.
            return None

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        on_rows = partial(self._on_rows, *self.arguments(y_true, predictions), predictions.weights)
        positions = np.arange(len(y_true))

        def score(weights: Floats) -> Floats:
            with warnings.catch_warnings(), without_parameter_validation():
                warnings.simplefilter("ignore")
                if (weights % 1 == 0).all():
                    return np.array(
                        [on_rows(positions.repeat(w.astype(np.intp))) for w in weights.T]
                    )
                return _to_first_order(on_rows, weights)

        known = self.remembered
        if known and known.y_true is y_true and known.predictions is predictions:
            return partial(known.of, score)
        return score

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the bootstrap interval, padded by one row that was not drawn."""
        interval = self.grouped_interval(y_true, predictions, score, Clusters())
        if interval is None:
            return None
        with_one_more = self._with_one_more_row(y_true, predictions)
        return intervals.padded_by_one_row(score, interval, self.bounds, with_one_more)

    def grouped_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float, groups: Clusters
    ) -> ConfidenceInterval | None:
        """Return the span of the bootstrap's percentile interval and the one from its variance.

        With groups, it is also padded by one group. Raise `TooSmall` if the bootstrap is biased, or
        if an unbounded metric has too few rows or groups.
        """
        rows, bounded = len(y_true), np.isfinite(self.bounds).all()
        if not bounded:
            coverage.require_units(groups, rows)
        scores = resampled_scores(self.weighted(y_true, predictions), groups, rows)
        variance = variance_of(scores, groups.count(rows))
        if variance is None:
            return None
        coverage.require_centred(score, scores, rows)
        low, high = np.quantile(scores, [TAIL, 1 - TAIL])
        by_variance = self._interval_from_variance(
            score, variance, groups.freedom(rows), groups.count(rows)
        )
        interval = widest((low, high), by_variance)
        if groups.independent or interval is None:
            return interval
        if bounded:
            padded = intervals.padded_beta_interval(
                score, self.bounds, variance, groups.sizes(rows)
            )
            return widest(interval, padded)
        # Assume that one more group would move the score as far as doubling the most influential
        # group does.
        codes = groups.codes(rows)
        doubled = np.arange(groups.count(rows))[:_MOST_GROUPS_DOUBLED]
        scorer = self.weighted(y_true, predictions)
        with_one_more = np.concatenate([scorer(1.0 + (codes == code)[:, None]) for code in doubled])
        return intervals.padded_by_one_row(score, interval, self.bounds, with_one_more)

    def series_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        variance = long_run_variance(self.weighted(y_true, predictions), len(y_true))
        return self._interval_from_variance(
            score, variance, COSINE_TERMS, Clusters(ordered=True).count(len(y_true))
        )

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        if self.needs == "predictions":
            return super().discordant_rows(y_true, one, other)
        differ = self.arguments(y_true, one)[1] != self.arguments(y_true, other)[1]
        return int(differ.reshape(len(y_true), -1).any(axis=1).sum())

    def _with_one_more_row(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        """Return the score with each unseen row added in turn, or NaN where the function fails."""
        unseen, rows = self._unseen_rows(y_true, predictions), len(y_true)
        pairs = zip(self.arguments(y_true, predictions), self.arguments(*unseen), strict=True)
        labels, y_pred = (np.concatenate(pair) for pair in pairs)
        with warnings.catch_warnings(), without_parameter_validation():
            warnings.simplefilter("ignore")
            samples = (np.append(np.arange(rows), extra) for extra in range(rows, len(labels)))
            scores = np.array([self._on_rows(labels, y_pred, None, each) for each in samples])
        return scores * rows / len(labels) if self.spec.is_total else scores

    def _interval_from_variance(
        self, score: float, variance: float | None, freedom: float, clusters: int
    ) -> ConfidenceInterval | None:
        """Return Korn and Graubard's interval for a bounded metric, and else Student's t interval.

        For a metric that cannot be negative, the t interval is widened to the one on the log scale.
        """
        if np.isfinite(self.bounds).all():
            return intervals.korn_graubard_interval(score, self.bounds, variance, freedom, clusters)
        found = intervals.t_interval(score, self.bounds, variance, freedom)
        if variance and self.bounds[0] == 0:
            return widest(found, intervals.log_t_interval(score, variance, freedom))
        return found

    def _on_rows(
        self, y_true: Any, y_pred: Any, weights: Floats | None, rows: NDArray[np.intp]
    ) -> float:
        """Return the value on these rows, or NaN. A total is scaled to the number of all rows."""
        weighing = {} if weights is None else {"sample_weight": weights[rows]}
        try:
            value = self.call(y_true[rows], y_pred[rows], **weighing) if len(rows) else math.nan
        except MetricFailure:
            return math.nan
        return value * len(y_true) / max(len(rows), 1) if self.spec.is_total else value


@dataclass(frozen=True, kw_only=True)
class RowMetric(CustomMetric, RowMean):
    """The mean of a user's function of one row. Scores that the predictions carry are reused."""

    is_row_mean: bool = True

    @property
    def has_constant_baseline(self) -> bool:
        """False if the function may be slow or paid for: it has a version, or takes the row."""
        return self.spec.version is None and not self.spec.takes_row

    def can_score(self, predictions: Predictions) -> bool:
        return predictions.row_scores is not None or super().can_score(predictions)

    def score(self, y_true: EncodedLabels, predictions: Predictions) -> float | None:
        try:
            return super().score(y_true, predictions)
        except MetricFailure:
            return None

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        if predictions.row_scores is not None:
            return predictions.row_scores
        assert self.has_constant_baseline, "only the service calls a function that may be costly"
        return np.array([self.of_row(*pair) for pair in self.pairs(y_true, predictions)])

    def independent_interval(
        self, y_true: EncodedLabels, predictions: Predictions, score: float
    ) -> ConfidenceInterval | None:
        """Return the interval of the mean. With classes, allow for the costliest mistake."""
        free_to_call = self.has_constant_baseline and self.function is not None
        if not (self.rules.classes and free_to_call) or np.isfinite(self.bounds).all():
            return super().independent_interval(y_true, predictions, score)
        scores = self.row_scores(y_true, predictions)
        possible = [scores.min(), scores.max()]
        for pair in self.pairs(*self._unseen_rows(y_true, predictions)):
            with suppress(MetricFailure):
                possible.append(self.of_row(*pair))
        interval = mean_interval(scores, (min(possible), max(possible)), Clusters())
        if self.needs == "predictions":
            return interval
        return widest(interval, super().independent_interval(y_true, predictions, score))

    def pairs(self, y_true: EncodedLabels, predictions: Predictions) -> list[tuple[Any, Any]]:
        """Return each row's (y_true, y_pred) as Python values."""
        labels, y_pred = self.arguments(y_true, predictions)
        return list(zip(labels.tolist(), y_pred.tolist(), strict=True))

    def of_row(self, y_true: Any, y_pred: Any, row: Any = None) -> float:
        """Return one row's score. Raise `MetricFailure` if it is not finite."""
        score = self.call(y_true, y_pred, **({"row": row} if self.spec.takes_row else {}))
        if not math.isfinite(score):
            raise MetricFailure(f"The metric {self.name} gave NaN or infinity for a row.")
        return score


def custom_metric(
    name: str,
    spec: MetricSpec,
    function: Callable[..., Any] | None,
    rules: ScoringRules,
    decode: Callable[[EncodedLabels], NDArray[Any]],
) -> CustomMetric:
    """Build the metric that a spec describes. A scikit-learn scorer's name needs no function."""
    kind = RowMetric if spec.per_row else FunctionMetric
    return kind(
        name,
        greater_is_better=spec.greater_is_better,
        bounds=spec.bounds,
        needs=spec.needs,
        rules=rules,
        spec=spec,
        function=ScorerFunction.named(spec.scorer) if spec.scorer else function,
        decode=decode,
    )


def _to_first_order(on_rows: Callable[[NDArray[np.intp]], float], weights: Floats) -> Floats:
    """Approximate a function's value under fractional row weights, by a block jackknife.

    A user's function takes rows and not weights, so it is linearised: leaving out each block gives
    that block's influence. This suits the weights of `series_variance`, which change slowly and
    stay within 1% of 1. Return NaN for weights that are more than 2% off.
    """
    rows = len(weights)
    if np.abs(weights - 1).max() > 0.02:
        return np.full(weights.shape[1], np.nan)
    positions, blocks = np.arange(rows), np.array_split(np.arange(rows), min(rows, _BLOCKS))
    whole = on_rows(positions)
    influences = np.array(
        [(whole - on_rows(np.delete(positions, b))) * (1 - len(b) / rows) for b in blocks]
    )
    return np.asarray(whole + influences @ np.array([weights[b].mean(axis=0) - 1 for b in blocks]))
