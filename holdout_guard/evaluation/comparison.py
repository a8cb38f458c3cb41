"""A holdout's score set against the CV score, and against a baseline."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.evaluation import shares
from holdout_guard.evaluation.intervals import interval, primary_score
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import (
    ALPHA,
    Floats,
    Units,
    bootstrap_variance,
    resampled_scores,
    variance_of,
)
from holdout_guard.evaluation.selection import look_level
from holdout_guard.evaluation.weighted import RANKED, SAME_AS_ACCURACY, scorer
from holdout_guard.problem import Problem, higher_is_better

# Folds share their training rows, so a CV score varies more than one from as many new rows.
_FOLD_DEPENDENCE = 2


@dataclass(frozen=True)
class Gap:
    gap: float
    """Positive when the holdout's score is the worse one."""
    threshold: float
    """The alarm goes off for a gap above this."""
    alarm: bool


@dataclass(frozen=True)
class Advantage:
    baseline_score: float
    p_value: float
    """One-sided: small when the model is the better one."""
    level: float
    beats: bool


@dataclass(frozen=True)
class _Spread:
    per_row: float
    """A score's variance times its rows, so that samples of any size can be compared."""
    freedom: float


def cv_gap(
    problem: Problem,
    *,
    cv_score: float,
    cv_rows: int,
    cv_truth: NDArray[Any] | None,
    cv_predictions: Predictions | None,
    cv_units: Units,
    truth: NDArray[Any],
    predictions: Predictions,
    units: Units,
) -> Gap | None:
    """Whether the holdout's score is worse than the CV score by more than chance explains.

    `cv_score` is the corrected one. For total_cost it is the total over all `cv_rows`, and the
    gap is given at the holdout's size.
    """
    score, rows = primary_score(problem, truth, predictions), len(truth)
    if score is None or cv_rows < 1 or not math.isfinite(cv_score):
        return None
    scale = rows / cv_rows if problem.metric == "total_cost" else 1
    gap = (cv_score * scale - score) * (1 if higher_is_better(problem.metric) else -1)
    threshold = continuity = 0.0
    if problem.metric in SAME_AS_ACCURACY:
        share = (cv_score * cv_rows + score * rows) / (cv_rows + rows)
        variance = max(share * (1 - share), 0) * (_FOLD_DEPENDENCE / cv_rows + 1 / rows)
        continuity = (1 / cv_rows + 1 / rows) / 2
        threshold = continuity - special.ndtri(ALPHA) * math.sqrt(variance)
    if not (problem.metric in SAME_AS_ACCURACY and units.independent and cv_units.independent):
        own = _spread(problem, truth, predictions, units)
        if own is None:
            return None
        cv = None
        if cv_truth is not None and cv_predictions is not None:
            cv = _spread(problem, cv_truth, cv_predictions, cv_units, scale)
        threshold = max(threshold, continuity + _chance_gap(cv, cv_rows, own, rows))
    return Gap(float(gap), float(threshold), bool(gap > threshold))


def constant_baseline(problem: Problem, train_truth: NDArray[Any], rows: int) -> Predictions:
    """The constant that scores best on the training labels, predicted for `rows` rows."""
    if problem.task == "regression":
        centre = np.median(train_truth) if problem.metric == "mae" else train_truth.mean()
        return Predictions(np.full(rows, centre, dtype=np.float64))
    codes = np.arange(len(problem.classes))
    counts = np.bincount(train_truth, minlength=len(codes)).astype(np.float64)
    sign = 1 if higher_is_better(problem.metric) else -1

    def merit(code: int) -> tuple[float, float]:
        labels = Predictions(np.full(len(codes), code))
        if not labels.supports(problem.metric):
            return 0.0, counts[code]
        score = scorer(problem, codes, labels)(counts[:, None])[0]
        # Rounding noise must not decide a tie, which goes to the larger class.
        return float(f"{sign * score:.12g}"), counts[code]

    best = max(range(len(codes)), key=merit)
    return Predictions(np.full(rows, best), np.tile(counts / counts.sum(), (rows, 1)))


def beats(
    problem: Problem,
    truth: NDArray[Any],
    model: Predictions,
    baseline: Predictions,
    units: Units,
    *,
    look: int,
    budget: int | None,
) -> Advantage | None:
    """Whether the model is better than the baseline, at the level that this look may spend."""
    score = primary_score(problem, truth, model)
    baseline_score = primary_score(problem, truth, baseline)
    if score is None or baseline_score is None:
        return None
    is_accuracy = problem.metric in SAME_AS_ACCURACY
    if is_accuracy:
        p_value = _mcnemar(truth == model.values, truth == baseline.values)
    else:
        # A handful of telling rows proves little, however alike their resamples look.
        p_value = 0.5 ** _telling_rows(problem, truth, model, baseline)
    if not (is_accuracy and units.independent):
        resampled = _paired_p_value(problem, truth, model, baseline, units)
        if resampled is None:
            return None
        p_value = max(p_value, resampled)
    level = look_level(look, budget)
    return Advantage(baseline_score, p_value, level, p_value <= level)


def _spread(
    problem: Problem,
    truth: NDArray[Any],
    predictions: Predictions,
    units: Units,
    scale: float = 1,
) -> _Spread | None:
    rows = len(truth)
    if primary_score(problem, truth, predictions) is None:
        return None
    variance = bootstrap_variance(scorer(problem, truth, predictions), units, rows)
    if variance == 0:
        # Resamples of a flawless or a hopeless score never vary, but its interval has a width.
        found = interval(problem, truth, predictions, units)
        if found is not None:
            variance = ((found.high - found.low) / special.ndtri(ALPHA / 2)) ** 2
    if not variance:
        return None
    return _Spread(variance * rows * scale**2, units.freedom(rows))


def _chance_gap(cv: _Spread | None, cv_rows: int, own: _Spread, rows: int) -> float:
    """The gap that chance exceeds once in twenty times."""
    if cv is None:
        variance = own.per_row * (_FOLD_DEPENDENCE / cv_rows + 1 / rows)
        return -float(special.stdtrit(own.freedom, ALPHA)) * math.sqrt(variance)
    pooled = (cv.per_row * cv_rows + own.per_row * rows) / (cv_rows + rows)
    # A few large losses make a score worse and less certain at once. Pooling would hide that.
    cv_part, own_part = _FOLD_DEPENDENCE * pooled / cv_rows, max(pooled, own.per_row) / rows
    variance = cv_part + own_part
    freedom = 1 / (
        (cv_part / variance) ** 2 / cv.freedom + (own_part / variance) ** 2 / own.freedom
    )
    return -float(special.stdtrit(freedom, ALPHA)) * math.sqrt(variance)


def _mcnemar(model_right: NDArray[np.bool_], baseline_right: NDArray[np.bool_]) -> float:
    wins = int((model_right & ~baseline_right).sum())
    losses = int((baseline_right & ~model_right).sum())
    return float(special.betainc(wins, losses + 1, 0.5)) if wins else 1.0


def _telling_rows(
    problem: Problem, truth: NDArray[Any], model: Predictions, baseline: Predictions
) -> int:
    if problem.metric in RANKED:
        return shares.smallest_class(problem, truth)
    if problem.metric == "log_loss":
        return int(np.any(model.proba != baseline.proba, axis=1).sum())
    return int((model.values != baseline.values).sum())


def _paired_p_value(
    problem: Problem, truth: NDArray[Any], model: Predictions, baseline: Predictions, units: Units
) -> float | None:
    """The larger of the share of resamples without a gain and the tail of Student's t.

    The share follows skew but cannot resolve a level below one in the number of resamples. The
    tail can, and it allows for few units.
    """
    rows, sign = len(truth), 1 if higher_is_better(problem.metric) else -1
    score_model, score_baseline = scorer(problem, truth, model), scorer(problem, truth, baseline)

    def gain(weights: Floats) -> Floats:
        return sign * (score_model(weights) - score_baseline(weights))

    gains = resampled_scores(gain, units, rows)
    variance = variance_of(gains, units.count(rows))
    if variance is None:
        return None
    observed = gain(np.ones((rows, 1)))[0]
    tail = special.stdtr(units.freedom(rows), -observed / math.sqrt(variance)) if variance else 0.0
    return float(max(tail, np.mean(gains <= 0)))
