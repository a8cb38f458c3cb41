"""Closed-form confidence limits for metrics that are shares of independent rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.weighted import SAME_AS_ACCURACY
from holdout_guard.problem import Problem

EXACT = SAME_AS_ACCURACY | {"precision", "recall", "specificity", "f1"}
AUCS = frozenset({"roc_auc", "roc_auc_ovr"})


def binomial_lower(hits: float, trials: float, level: float) -> float:
    """The Clopper-Pearson limit: the true share is below it with probability `level` at most."""
    return float(special.betaincinv(hits, trials - hits + 1, level)) if hits > 0 else 0.0


def binomial_limits(hits: float, trials: float, level: float) -> tuple[float, float]:
    """The lower and the upper limit, each at `level`."""
    return binomial_lower(hits, trials, level), 1 - binomial_lower(trials - hits, trials, level)


def wilson_limits(share: float, trials: int, level: float) -> tuple[float, float]:
    pull = float(special.ndtri(level)) ** 2 / trials
    centre = share + pull / 2
    arm = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return max(0.0, (centre - arm) / (1 + pull)), min(1.0, (centre + arm) / (1 + pull))


def exact_limits(
    problem: Problem, truth: NDArray[Any], predictions: Predictions, level: float
) -> tuple[float, float] | None:
    """The limits of a metric in `EXACT`, or None if it is a share of no rows."""
    right = truth == predictions.values
    if problem.metric not in SAME_AS_ACCURACY:
        actual, flagged = truth == problem.positive, predictions.values == problem.positive
        among = {
            "precision": flagged,
            "recall": actual,
            "specificity": ~actual,
            "f1": actual | flagged,
        }
        right = right[among[problem.metric]]
    if not len(right):
        return None
    low, high = binomial_limits(int(right.sum()), len(right), level)
    if problem.metric == "f1":
        # F1 is no share, but it rises with one: the Jaccard index TP / (TP + FP + FN).
        return 2 * low / (1 + low), 2 * high / (1 + high)
    return low, high


def smallest_class(problem: Problem, truth: NDArray[Any]) -> int:
    """The rows of the rarest class. An AUC varies no more than a share of that many rows."""
    return int(np.bincount(truth, minlength=len(problem.classes)).min())
