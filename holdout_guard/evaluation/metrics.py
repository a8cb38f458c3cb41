"""The built-in metrics on class codes or numbers. All but plain counts are scikit-learn's."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, metrics

from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.problem import COST_METRICS, Problem
from holdout_guard.records import Scores

_PLAIN = {
    "matthews_corrcoef": metrics.matthews_corrcoef,
    "rmse": metrics.root_mean_squared_error,
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}
_RATIOS = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
}


def measure(
    problem: Problem, names: Iterable[str], truth: NDArray[Any], predictions: Predictions
) -> dict[str, float]:
    """Each named metric that the predictions support. One that has no value here is NaN."""
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        # scikit-learn's remarks on absent classes would tell of the labels outside the result.
        warnings.simplefilter("ignore")
        return {
            name: float(_measure(problem, name, truth, predictions))
            for name in names
            if predictions.supports(name)
        }


def summary(
    problem: Problem, names: Iterable[str], truth: NDArray[Any], predictions: Predictions
) -> Scores:
    """The metrics with the confusion matrix."""
    scores = Scores(len(truth), measure(problem, dict.fromkeys(names), truth, predictions))
    if problem.task == "regression":
        return scores
    counts = confusion_counts(problem, truth, predictions.values)
    cells = tuple((int(a), int(p), int(counts[a, p])) for a, p in np.argwhere(counts))
    return replace(scores, classes=problem.classes, confusion=cells)


def confusion_counts(
    problem: Problem, truth: NDArray[Any], predicted: NDArray[Any]
) -> NDArray[np.int64]:
    """Rows are actual classes and columns predicted ones, both by code."""
    size = len(problem.classes)
    return np.bincount(truth * size + predicted, minlength=size * size).reshape(size, size)


def cost_matrix(problem: Problem) -> NDArray[np.float64]:
    matrix = np.zeros((len(problem.classes),) * 2)
    for cost in problem.costs:
        matrix[cost.actual, cost.predicted] = cost.amount
    return matrix


def _measure(problem: Problem, name: str, truth: NDArray[Any], predictions: Predictions) -> Any:
    values = predictions.values
    if name == "accuracy":
        return np.mean(truth == values)
    if name == "balanced_accuracy":
        _, present, rows = np.unique(truth, return_inverse=True, return_counts=True)
        return np.mean(np.bincount(present, truth == values) / rows)
    if name in _PLAIN:
        return _PLAIN[name](truth, values)
    if name in COST_METRICS:
        costs = cost_matrix(problem)[truth, values]
        return costs.sum() if name == "total_cost" else costs.mean()
    codes = np.arange(len(problem.classes))
    if name == "log_loss":
        return metrics.log_loss(truth, predictions.proba, labels=codes)
    if name == "roc_auc_ovr":
        assert predictions.proba is not None
        return np.mean([_auc(truth == code, predictions.proba[:, code]) for code in codes])
    ratio, _, average = name.partition("_")
    if ratio in _RATIOS and average:
        return _RATIOS[ratio](truth, values, average=average, zero_division=0)
    assert problem.positive is not None
    actual, flagged = truth == problem.positive, values == problem.positive
    if name in _RATIOS:
        return _binary(name, actual, flagged)
    if name == "specificity":
        return _binary("recall", ~actual, ~flagged)
    ranking = predictions.ranking(problem.positive)
    if name == "roc_auc":
        return _auc(actual, ranking)
    return metrics.average_precision_score(actual, ranking) if actual.any() else math.nan


def _binary(ratio: str, actual: NDArray[np.bool_], flagged: NDArray[np.bool_]) -> float:
    """As scikit-learn's, whose checks of the input take far longer than the counts."""
    among = {"precision": [flagged], "recall": [actual], "f1": [actual, flagged]}[ratio]
    total = int(np.count_nonzero(among))
    return len(among) * int(np.count_nonzero(actual & flagged)) / total if total else 0.0


def _auc(actual: NDArray[np.bool_], ranking: NDArray[np.float64]) -> float:
    if actual.all() or not actual.any():
        return math.nan
    return float(metrics.roc_auc_score(actual, ranking))
