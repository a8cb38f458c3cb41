"""The two-sided 95% interval for one look's score."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.evaluation import shares
from holdout_guard.evaluation.metrics import cost_matrix, measure
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import (
    ALPHA,
    SEED,
    Units,
    bootstrap_variance,
    resample_count,
    resamples,
)
from holdout_guard.evaluation.weighted import EPSILON, divide, row_values, scorer
from holdout_guard.problem import Problem
from holdout_guard.records import Interval

_TAIL = ALPHA / 2
_FEWEST_TO_STUDENTIZE = 5

Limits = tuple[float, float]


def primary_score(problem: Problem, truth: NDArray[Any], predictions: Predictions) -> float | None:
    """The score on the primary metric, or None if it has no finite value."""
    if not len(truth) or not np.isfinite(predictions.values).all():
        return None
    score = measure(problem, [problem.metric], truth, predictions).get(problem.metric, math.nan)
    return score if math.isfinite(score) else None


def interval(
    problem: Problem, truth: NDArray[Any], predictions: Predictions, units: Units
) -> Interval | None:
    """The interval for the primary metric, or None if these rows cannot give one."""
    score = primary_score(problem, truth, predictions)
    if score is None:
        return None
    unbounded = problem.task == "regression" or problem.metric == "log_loss"
    if unbounded:
        found = [_loss_limits(problem, truth, predictions, Units())]
    else:
        found = [_row_limits(problem, truth, predictions, score)]
    # A few units can agree by chance, so dependence may widen the interval but never narrows it.
    if not units.independent and unbounded:
        found.append(_loss_limits(problem, truth, predictions, units))
    elif not units.independent or problem.metric == "average_precision":
        found.append(_effective_limits(problem, truth, predictions, units, score))
    ends = [score]
    for limits in found:
        if limits is None:
            return None
        ends.extend(limits)
    if not np.isfinite(ends).all() or math.isclose(min(ends), max(ends)):
        return None
    exact = units.independent and problem.metric in shares.EXACT
    return Interval(float(min(ends)), float(max(ends)), exact)


def _row_limits(
    problem: Problem, truth: NDArray[Any], predictions: Predictions, score: float
) -> Limits | None:
    """Limits for a bounded metric, taking the rows as independent."""
    if problem.metric in shares.EXACT:
        return shares.exact_limits(problem, truth, predictions, _TAIL)
    if problem.metric in shares.AUCS:
        return shares.wilson_limits(score, shares.smallest_class(problem, truth), _TAIL)
    if problem.metric == "average_precision":
        return shares.wilson_limits(score, int((truth == problem.positive).sum()), _TAIL)
    return _confusion_limits(problem, truth, predictions) if len(truth) > 1 else None


def _confusion_limits(problem: Problem, truth: NDArray[Any], predictions: Predictions) -> Limits:
    """A Bayesian bootstrap of the confusion matrix, with one more row against each limit.

    For a share this is the Clopper-Pearson interval. The extra row stands for the mistake that
    happened not to occur, which a plain bootstrap can never draw.
    """
    size = len(problem.classes)
    seen, counts = np.unique(truth.astype(np.intp) * size + predictions.values, return_counts=True)
    extras = _telling_cells(problem, truth)
    actual, predicted = np.divmod(np.concatenate([seen, extras]), size)
    is_total = problem.metric == "total_cost"
    per_row = replace(problem, metric="mean_cost") if is_total else problem
    score = scorer(per_row, actual, Predictions(predicted))
    with_extra = np.vstack([np.tile(counts[:, None], len(extras)), np.eye(len(extras))])
    effects = score(with_extra)
    generator = np.random.default_rng(SEED)
    batches = 4 * resample_count(8 * len(actual)) // 100
    ends = []
    for extra, quantile in ((effects.argmin(), _TAIL), (effects.argmax(), 1 - _TAIL)):
        shape = with_extra[:, [extra]]
        draws = [score(generator.gamma(shape, size=(len(shape), 100))) for _ in range(batches)]
        ends.append(float(np.quantile(draws, quantile)) * (len(truth) if is_total else 1))
    least, most = score_range(problem, len(truth))
    return max(least, ends[0]), min(most, ends[1])


def _telling_cells(problem: Problem, truth: NDArray[Any]) -> NDArray[np.intp]:
    """The cells of the confusion matrix in which one more row could move the score most."""
    if problem.metric.endswith("_cost"):
        costs = cost_matrix(problem)
        return np.array([costs.argmin(), costs.argmax()])
    size = len(problem.classes)
    present, counts = np.unique(truth, return_counts=True)
    by_size = present[np.argsort(counts, kind="stable")].astype(np.intp)
    classes = np.union1d(by_size[:3], by_size[-1:]) if len(present) > 1 else np.arange(size)
    return (classes[:, None] * size + classes).ravel()


def _effective_limits(
    problem: Problem, truth: NDArray[Any], predictions: Predictions, units: Units, score: float
) -> Limits | None:
    """Binomial limits at the number of rows that would give the bootstrap's variance.

    This is Korn and Graubard's interval for clustered shares, stretched to the metric's range.
    """
    variance = bootstrap_variance(scorer(problem, truth, predictions), units, len(truth))
    least, most = score_range(problem, len(truth))
    if variance is None or least == most:
        return None
    span, freedom = most - least, units.freedom(len(truth))
    share = min(1.0, max(0.0, (score - least) / span))
    if variance and 0 < share < 1:
        few_units = (special.ndtri(_TAIL) / special.stdtrit(freedom, _TAIL)) ** 2
        trials = share * (1 - share) * span**2 / variance * few_units
    else:
        # Scores that never vary say nothing of the dependence, so a unit counts as one row.
        trials = units.count(len(truth))
    low, high = shares.binomial_limits(share * trials, trials, _TAIL)
    return least + span * low, min(most, least + span * high)


def score_range(problem: Problem, rows: int) -> Limits:
    """The least and the most that the primary metric can be."""
    if problem.metric == "r2":
        return -math.inf, 1.0
    if problem.task == "regression" or problem.metric == "log_loss":
        return 0.0, math.inf
    if problem.metric.endswith("_cost"):
        costs = cost_matrix(problem) * (rows if problem.metric == "total_cost" else 1)
        return float(costs.min()), float(costs.max())
    return (-1.0 if problem.metric == "matthews_corrcoef" else 0.0), 1.0


def _loss_limits(
    problem: Problem, truth: NDArray[Any], predictions: Predictions, units: Units
) -> Limits | None:
    """Limits for a metric that follows from a ratio of two sums, the upper one of losses."""
    rows, metric = len(truth), problem.metric
    if units.count(rows) < 2 or (metric == "r2" and np.ptp(truth) == 0):
        return None
    losses = row_values(problem, truth, predictions)
    sizes = (truth - truth.mean(dtype=np.float64)) ** 2 if metric == "r2" else np.ones(rows)
    codes = units.codes(rows)
    low, high = _studentized(
        np.bincount(codes, losses), np.bincount(codes, sizes), units.freedom(rows)
    )
    if metric == "log_loss" and (truth == predictions.values).all():
        # No mistake was seen, so allow for as many as could hide, as confident as the rest.
        mistake = -math.log(max(-math.expm1(-np.median(losses)), EPSILON))
        high = max(high, losses.mean() + mistake * shares.binomial_limits(0, rows, _TAIL)[1])
    if metric == "r2":
        return 1 - high, 1 - low
    return (math.sqrt(low), math.sqrt(high)) if metric == "rmse" else (low, high)


def _studentized(losses: NDArray[Any], sizes: NDArray[Any], freedom: float) -> Limits:
    """Limits for sum(losses) / sum(sizes): the wider of bootstrap-t and t on the log scale.

    The bootstrap follows the skew of squared errors, but only as far as the sample shows it.
    """
    count, ratio = len(losses), float(losses.sum() / sizes.sum())
    if ratio == 0:
        return 0.0, 0.0
    # Both are scaled to about 1, so that their squares neither overflow nor vanish.
    excess, size = losses / losses.mean() - sizes / sizes.mean(), sizes / sizes.mean()
    error = math.sqrt(excess @ excess) / count
    arm = -float(special.stdtrit(freedom, _TAIL)) * error * math.sqrt(count / (count - 1))
    factors = [math.exp(-arm), math.exp(arm)]
    if count >= _FEWEST_TO_STUDENTIZE:
        columns = np.stack([excess, size, excess**2, excess * size, size**2])
        sums = np.hstack([columns @ weights for weights in resamples(Units(), count)])
        shift = divide(sums[0], sums[1], 0)
        spread = sums[2] - 2 * shift * sums[3] + shift**2 * sums[4]
        varies = spread > 1e-9 * sums[2]
        if varies.any():
            pivots = sums[0, varies] / np.sqrt(spread[varies])
            factors.extend(1 - error * np.quantile(pivots, [_TAIL, 1 - _TAIL]))
    return max(0.0, ratio * min(factors)), ratio * max(factors)
