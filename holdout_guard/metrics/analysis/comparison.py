"""Tests a holdout's score against the CV score, and against a baseline."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.metrics.analysis.selection import look_level
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.probabilities import row_blocks
from holdout_guard.metrics.uncertainty import repeats
from holdout_guard.metrics.uncertainty.intervals import typical_size
from holdout_guard.metrics.uncertainty.resampling import (
    ALPHA,
    COSINE_TERMS,
    Clusters,
    Scorer,
    bootstrap_variance,
    divide,
    resampled_scores,
    series_variance,
    variance_of,
)

FOLD_DEPENDENCE = 2
"""The variance of a CV score, as a multiple of that of a score on as many new rows.

Folds share their training rows. The factor is empirical. docs/explanation/verdicts.md has the
false alarm rates.
"""


@dataclass(frozen=True)
class Gap:
    """How far a holdout's score lies from the CV score, and how far chance could put it."""

    gap: float
    """Positive when the holdout's score is the worse one."""
    threshold: float
    """The alarm goes off for a gap above this."""
    alarm: bool


@dataclass(frozen=True)
class Advantage:
    """The outcome of testing a model against a baseline on the same rows."""

    baseline_score: float
    p_value: float
    """One-sided: small when the model is the better one."""
    level: float
    """The significance level that this look was allowed."""
    beats: bool
    undecided: bool = False
    """Set if the rows favour the model, but failures too rare to have been drawn could undo it."""


@dataclass(frozen=True)
class _Spread:
    """How much a score varies between samples."""

    per_row: float
    """A score's variance times its rows, so that samples of any size can be compared."""
    freedom: float
    """The degrees of freedom of that variance."""


def cv_gap(
    metric: BaseMetric,
    *,
    cv_score: float,
    cv_rows: int,
    cv_y_true: EncodedLabels | None,
    cv_predictions: Predictions | None,
    cv_clusters: Clusters,
    y_true: EncodedLabels,
    predictions: Predictions,
    clusters: Clusters,
) -> Gap | None:
    """Test whether the holdout's score is worse than the CV score by more than chance explains.

    Accuracy gets a one-sided two-proportion z-test with a continuity correction. Other metrics and
    dependent rows get a t-test on bootstrap variances. `cv_score` is already corrected for
    selection. For a total it is the sum over all `cv_rows`, and the gap is scaled to the holdout's
    size. Return None if there is no score or no variance.
    """
    score, rows = metric.score(y_true, predictions), len(y_true)
    if score is None or cv_rows < 1 or not math.isfinite(cv_score):
        return None
    scale = rows / cv_rows if metric.per_row != metric else 1
    gap = (cv_score * scale - score) * metric.sign
    threshold = continuity = 0.0
    is_fraction = metric.unweighted_hits(y_true, predictions) is not None
    if is_fraction:
        fraction = (cv_score * cv_rows + score * rows) / (cv_rows + rows)
        variance = max(fraction * (1 - fraction), 0) * (FOLD_DEPENDENCE / cv_rows + 1 / rows)
        continuity = (1 / cv_rows + 1 / rows) / 2
        threshold = continuity - special.ndtri(ALPHA) * math.sqrt(variance)
    if not (is_fraction and clusters.independent and cv_clusters.independent):
        holdout = _spread(metric, y_true, predictions, clusters)
        if holdout is None:
            return None
        cv = None
        if cv_y_true is not None and cv_predictions is not None:
            cv = _spread(metric, cv_y_true, cv_predictions, cv_clusters, scale)
        threshold = max(threshold, continuity + _chance_gap(cv, cv_rows, holdout, rows))
    if predictions.repeats:  # The CV score may be a single seed's, and luckier than the mean.
        spread = float(np.std(metric.repeat_values(y_true, predictions), ddof=1))
        threshold = math.hypot(threshold, special.ndtri(ALPHA) * spread)
    return Gap(float(gap), float(threshold), bool(gap > threshold))


def beats(
    metric: BaseMetric,
    y_true: EncodedLabels,
    model: Predictions,
    baseline: Predictions,
    clusters: Clusters,
    *,
    look: int,
    budget: int | None,
    constant: bool = False,
) -> Advantage | None:
    """Test, one-sided, whether the model is better than the baseline on the same rows.

    Accuracy gets McNemar's exact test, and other metrics or dependent rows a paired bootstrap. A
    model that passes is tested again with an imagined failure added, and the outcome is undecided
    if it fails then. The level is `look_level(look, budget)`. `constant` says that the baseline is
    the best constant prediction. Return None if the two cannot be compared.
    """
    score = metric.score(y_true, model)
    baseline_score = metric.score(y_true, baseline)
    if score is None or baseline_score is None:
        return None
    hits, baseline_hits = (
        metric.unweighted_hits(y_true, model),
        metric.unweighted_hits(y_true, baseline),
    )
    if hits is not None and baseline_hits is not None:
        p_value = _mcnemar(hits, baseline_hits)
    else:
        # The sign test's smallest possible p-value. A handful of discordant rows proves little,
        # however alike their resamples look.
        p_value = 0.5 ** metric.discordant_rows(y_true, model, baseline)
    if hits is None or baseline_hits is None or not clusters.independent:
        resampled = _paired_p_value(metric, y_true, model, baseline, clusters)
        if resampled is None:
            return None
        p_value = max(p_value, resampled)
    for repeated, other, sign in ((model, baseline_score, 1), (baseline, score, -1)):
        if repeated.repeats:  # The gain must also hold for other seeds than these.
            gains = [
                sign * metric.sign * (x - other) for x in metric.repeat_values(y_true, repeated)
            ]
            p_value = max(p_value, repeats.p_value_of_gain(gains))
    level = look_level(look, budget)
    if p_value > level:
        return Advantage(baseline_score, p_value, level, beats=False)
    padded = _padded_p_value(metric, y_true, model, baseline, clusters, constant)
    if clusters.is_series(len(y_true)):
        # A short series understates its own autocorrelation, so double the p-value.
        padded = max(padded, 2 * p_value)
    return Advantage(baseline_score, max(p_value, padded), level, padded <= level, padded > level)


def is_constant(predictions: Predictions) -> bool:
    """Return True if every row has the same prediction, probabilities and decision value."""
    arrays = (predictions.values, predictions.decision_values)
    if not all((array == array[:1]).all() for array in arrays if array is not None):
        return False
    proba = predictions.proba
    return proba is None or all((proba[at] == proba[:1]).all() for at in row_blocks(proba.shape))


def _padded_p_value(
    metric: BaseMetric,
    y_true: EncodedLabels,
    model: Predictions,
    baseline: Predictions,
    clusters: Clusters,
    constant: bool,
) -> float:
    """Return the probability of no gain, given one more row or group on which the model fails.

    Without this, a model whose rare and costly failures were not drawn would beat an equal one.
    docs/explanation/verdicts.md lists the failure that is added for each kind of metric.
    Return 0 if the metric needs no such allowance.
    """
    rows = len(y_true)
    model_scores, baseline_scores = (
        metric.mean_row_scores(y_true, model),
        metric.mean_row_scores(y_true, baseline),
    )
    grouped = not clusters.independent and not clusters.is_series(rows)
    weights = model.relative_weights
    sizes = np.bincount(clusters.codes(rows), weights)
    bounded = bool(np.isfinite(metric.range(rows)).all())
    if grouped and bounded:
        gain = _gain(metric, y_true, model, baseline)
        worst = metric.attainable_range(y_true)[0 if metric.greater_is_better else 1]
        loss = abs(metric.value(y_true, baseline) - worst) * typical_size(sizes) / rows
        variance = bootstrap_variance(gain, clusters, rows) or 0.0
        return _chance_of_no_gain(float(gain(np.ones((rows, 1)))[0]), variance, loss)
    if (
        model_scores is None
        or baseline_scores is None
        or not (loss := metric.unseen_row_loss(y_true, model))
    ):
        return 0.0
    units = clusters.codes(rows) if grouped else np.arange(rows)
    sizes = np.bincount(units, weights)
    gains = np.bincount(units, metric.sign * weights * (model_scores - baseline_scores))
    loss *= typical_size(weights)
    if not bounded:
        unit_losses = divide(np.bincount(units, weights * abs(model_scores)), sizes, 0)
        twice_worst = 2 * typical_size(sizes) * float(np.max(unit_losses))
        # A constant is seldom a model's equal, so against it the errors that were seen suffice.
        loss = twice_worst / 2 if constant else max(loss, twice_worst)
    variance = float(np.sum((gains - sizes * gains.sum() / rows) ** 2))
    return _chance_of_no_gain(float(gains.sum()), variance, loss)


def _chance_of_no_gain(gain: float, variance: float, loss: float) -> float:
    """Return P(G < loss * W), where G is normal with this mean and variance, and W is Exp(1).

    W is the weight that the Bayesian bootstrap gives one more row. The formula is the distribution
    function of an exponentially modified Gaussian.
    """
    if not loss:
        return 0.0
    if not variance:
        return math.exp(-max(gain, 0) / loss)
    z, ratio = gain / math.sqrt(variance), math.sqrt(variance) / loss
    exponent = ratio * (ratio / 2 - z) + special.log_ndtr(z - ratio)
    return min(1.0, float(special.ndtr(-z) + math.exp(exponent)))


def _gain(
    metric: BaseMetric, y_true: EncodedLabels, model: Predictions, baseline: Predictions
) -> Scorer:
    """Return a scorer for how much better the model is than the baseline."""
    score_model, score_baseline = metric.scorer(y_true, model), metric.scorer(y_true, baseline)
    return lambda weights: metric.sign * (score_model(weights) - score_baseline(weights))


def _spread(
    metric: BaseMetric,
    y_true: EncodedLabels,
    predictions: Predictions,
    clusters: Clusters,
    scale: float = 1,
) -> _Spread | None:
    """Return the bootstrap variance of the score times `scale`, or None if there is none."""
    rows = len(y_true)
    if metric.score(y_true, predictions) is None:
        return None
    variance = bootstrap_variance(metric.scorer(y_true, predictions), clusters, rows)
    if variance == 0:
        # Resamples of a flawless or a hopeless score never vary, but its interval has a width.
        found = metric.interval(y_true, predictions, clusters)
        if found is not None:
            variance = ((found.high - found.low) / special.ndtri(ALPHA / 2)) ** 2
    if not variance:
        return None
    return _Spread(variance * rows * scale**2, clusters.freedom(rows))


def _chance_gap(cv: _Spread | None, cv_rows: int, holdout: _Spread, rows: int) -> float:
    """Return the gap that chance exceeds with the probability `ALPHA`, by Student's t.

    The degrees of freedom are Welch and Satterthwaite's. Without out-of-fold predictions, `cv` is
    None, and the holdout's variance per row serves for both scores.
    """
    if cv is None:
        variance = holdout.per_row * (FOLD_DEPENDENCE / cv_rows + 1 / rows)
        return -float(special.stdtrit(holdout.freedom, ALPHA)) * math.sqrt(variance)
    pooled = (cv.per_row * cv_rows + holdout.per_row * rows) / (cv_rows + rows)
    # A few large losses make a score worse and less certain at once. Pooling would hide that.
    cv_variance, holdout_variance = (
        FOLD_DEPENDENCE * pooled / cv_rows,
        max(pooled, holdout.per_row) / rows,
    )
    variance = cv_variance + holdout_variance
    freedom = 1 / (
        (cv_variance / variance) ** 2 / cv.freedom
        + (holdout_variance / variance) ** 2 / holdout.freedom
    )
    return -float(special.stdtrit(freedom, ALPHA)) * math.sqrt(variance)


def _mcnemar(model_right: NDArray[np.bool_], baseline_right: NDArray[np.bool_]) -> float:
    """Return the one-sided p-value of McNemar's exact test."""
    wins = int((model_right & ~baseline_right).sum())
    losses = int((baseline_right & ~model_right).sum())
    return float(special.betainc(wins, losses + 1, 0.5)) if wins else 1.0


def _paired_p_value(
    metric: BaseMetric,
    y_true: EncodedLabels,
    model: Predictions,
    baseline: Predictions,
    clusters: Clusters,
) -> float | None:
    """Return the one-sided p-value of a paired bootstrap, or None without a variance.

    It is the larger of the fraction of resamples without a gain and the tail of Student's t. The
    fraction follows skew, but cannot resolve a level below one in the number of resamples. The tail
    can, and it allows for few clusters.
    """
    rows, gain = len(y_true), _gain(metric, y_true, model, baseline)
    gains = resampled_scores(gain, clusters, rows)
    variance = variance_of(gains, clusters.count(rows))
    if variance is None:
        return None
    observed = gain(np.ones((rows, 1)))[0]
    tail = (
        special.stdtr(clusters.freedom(rows), -observed / math.sqrt(variance)) if variance else 0.0
    )
    if clusters.is_series(rows) and (by_cosines := series_variance(gain, rows)):
        tail = max(tail, special.stdtr(COSINE_TERMS, -observed / math.sqrt(by_cosines)))
    return float(max(tail, np.mean(gains <= 0)))
