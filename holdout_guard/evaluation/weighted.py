"""The built-in metrics for many sets of row weights at once.

With whole-number weights each equals `metrics.measure` on rows repeated that often.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.evaluation.metrics import cost_matrix
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Floats, Scorer
from holdout_guard.problem import COST_METRICS, NEED_RANKING, Problem

SAME_AS_ACCURACY = frozenset(
    {"accuracy", "precision_micro", "recall_micro", "f1_micro", "recall_weighted"}
)
RANKED = NEED_RANKING | {"roc_auc_ovr"}
EPSILON = float(np.finfo(np.float64).eps)

_MEANS = SAME_AS_ACCURACY | {*COST_METRICS, "log_loss", "mae", "mse", "rmse"}


@dataclass(frozen=True, eq=False)
class Tallies:
    """Weights summed by class: a row for each class code and a column for each resample."""

    right: Floats
    actual: Floats
    predicted: Floats


def scorer(problem: Problem, truth: NDArray[Any], predictions: Predictions) -> Scorer:
    """The primary metric as a function of row weights. It is NaN where it has no value."""
    metric = problem.metric
    if metric in _MEANS:
        return _mean(metric, row_values(problem, truth, predictions))
    if metric == "r2":
        return _r2(truth, row_values(problem, truth, predictions))
    if metric == "roc_auc_ovr":
        assert predictions.proba is not None
        each = [_auc(truth == code, column) for code, column in enumerate(predictions.proba.T)]
        return lambda weights: np.mean([score(weights) for score in each], axis=0)
    if metric in NEED_RANKING:
        assert problem.positive is not None
        build = _auc if metric == "roc_auc" else _average_precision
        return build(truth == problem.positive, predictions.ranking(problem.positive))
    return _tallied(problem, truth, predictions.values)


def row_values(problem: Problem, truth: NDArray[Any], predictions: Predictions) -> Floats:
    """What each row adds to a metric that rests on a mean. For rmse and r2, its squared error."""
    metric, values = problem.metric, predictions.values
    if metric in SAME_AS_ACCURACY:
        return np.asarray(truth == values, dtype=np.float64)
    if metric in COST_METRICS:
        return np.asarray(cost_matrix(problem)[truth, values])
    if metric == "log_loss":
        assert predictions.proba is not None
        belief = predictions.proba[np.arange(len(truth)), truth]
        return np.asarray(-np.log(np.clip(belief, EPSILON, 1 - EPSILON)), dtype=np.float64)
    errors: Floats = np.abs(np.asarray(truth, dtype=np.float64) - values)
    return errors if metric == "mae" else errors**2


def from_tallies(problem: Problem, tallies: Tallies) -> Floats:
    """The primary metric, if it depends on these counts alone. An undefined ratio is 0."""
    metric = problem.metric
    right, actual, predicted = tallies.right, tallies.actual, tallies.predicted
    total = actual.sum(axis=0)
    if metric in SAME_AS_ACCURACY:
        return divide(right.sum(axis=0), total)
    if metric == "matthews_corrcoef":
        agreement = right.sum(axis=0) * total - (actual * predicted).sum(axis=0)
        spread = (total**2 - (actual**2).sum(axis=0)) * (total**2 - (predicted**2).sum(axis=0))
        return divide(agreement, np.sqrt(np.maximum(spread, 0)), 0)
    if metric == "balanced_accuracy":
        return divide(divide(right, actual, 0).sum(axis=0), (actual > 0).sum(axis=0))
    ratio, _, average = metric.partition("_")
    if ratio == "f1":
        by_class = divide(2 * right, actual + predicted, 0)
    else:
        by_class = divide(right, predicted if ratio == "precision" else actual, 0)
    if average == "macro":
        return divide(by_class.sum(axis=0), (actual + predicted > 0).sum(axis=0))
    if average == "weighted":
        return divide((by_class * actual).sum(axis=0), total)
    assert problem.positive is not None
    code = 1 - problem.positive if metric == "specificity" else problem.positive
    return np.asarray(by_class[code])


def divide(above: NDArray[Any], below: NDArray[Any], otherwise: float = np.nan) -> Floats:
    """The quotient where `below` is positive."""
    quotient = np.full(np.shape(above), otherwise, dtype=np.float64)
    np.divide(above, below, out=quotient, where=below > 0)
    return quotient


def _mean(metric: str, values: Floats) -> Scorer:
    # A resample of groups, or the rows that it leaves out, has another size than the whole.
    scale = len(values) if metric == "total_cost" else 1

    def score(weights: Floats) -> Floats:
        mean = divide(values @ weights, np.ones(len(values)) @ weights)
        return np.sqrt(mean) if metric == "rmse" else mean * scale

    return score


def _r2(truth: NDArray[Any], squared_errors: Floats) -> Scorer:
    centred = truth - truth.mean(dtype=np.float64)

    def score(weights: Floats) -> Floats:
        columns = np.stack([np.ones(len(centred)), centred, centred**2, squared_errors])
        rows, first, second, residual = columns @ weights
        spread = second - divide(first**2, rows, 0)
        varies = spread > 1e-12 * second
        # scikit-learn's convention for a constant target: 1 if it is met exactly, else 0.
        explained = np.where(varies, 1 - divide(residual, spread), residual == 0)
        return np.where(rows < 2, np.nan, explained)

    return score


def _tallied(problem: Problem, truth: NDArray[Any], predicted: NDArray[Any]) -> Scorer:
    size = len(problem.classes)
    cells, cell_of_row = np.unique(truth.astype(np.intp) * size + predicted, return_inverse=True)
    actual, guessed = np.divmod(cells, size)
    into_cells = _summing(cell_of_row, len(cells))
    by_actual, by_guess = _summing(actual, size), _summing(guessed, size)
    is_right = (actual == guessed)[:, None]

    def score(weights: Floats) -> Floats:
        counts = into_cells @ weights
        tallies = Tallies(by_actual @ (counts * is_right), by_actual @ counts, by_guess @ counts)
        return from_tallies(problem, tallies)

    return score


def _summing(codes: NDArray[Any], size: int) -> Any:
    """The sparse matrix that adds up the rows that share a code."""
    rows = len(codes)
    return sparse.csc_array((np.ones(rows), codes, np.arange(rows + 1)), shape=(size, rows))


def _auc(actual: NDArray[np.bool_], ranking: Floats) -> Scorer:
    order = np.argsort(ranking)
    positives, negatives = order[actual[order]], order[~actual[order]]
    below = np.searchsorted(ranking[negatives], ranking[positives], side="left")
    up_to = np.searchsorted(ranking[negatives], ranking[positives], side="right")
    has_ties = bool((below != up_to).any())

    def score(weights: Floats) -> Floats:
        running, own = _running_sums(weights[negatives]), weights[positives]
        beaten = (running[below] + running[up_to]) / 2 if has_ties else running[below]
        return divide(np.einsum("ij,ij->j", own, beaten), own.sum(axis=0) * running[-1])

    return score


def _average_precision(actual: NDArray[np.bool_], ranking: Floats) -> Scorer:
    order = np.argsort(-ranking)
    positives, negatives = order[actual[order]], order[~actual[order]]
    hits_at = np.searchsorted(-ranking[positives], -ranking[positives], side="right")
    misses_at = np.searchsorted(-ranking[negatives], -ranking[positives], side="right")

    def score(weights: Floats) -> Floats:
        own = weights[positives]
        hits = _running_sums(own)[hits_at]
        precision = divide(hits, hits + _running_sums(weights[negatives])[misses_at], 0)
        return divide(np.einsum("ij,ij->j", own, precision), own.sum(axis=0))

    return score


def _running_sums(weights: Floats) -> Floats:
    """Row i holds the sum of the first i rows."""
    sums = np.zeros((len(weights) + 1, weights.shape[1]))
    np.cumsum(weights, axis=0, out=sums[1:])
    return sums
