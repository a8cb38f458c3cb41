"""What a binary model gains and loses as its decision threshold moves."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.evaluation.metrics import cost_matrix
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Floats
from holdout_guard.evaluation.weighted import Tallies, from_tallies
from holdout_guard.problem import (
    COST_METRICS,
    NEED_PROBABILITIES,
    NEED_RANKING,
    Problem,
    higher_is_better,
)
from holdout_guard.records import Point, TradeOff

_TENTHS = np.arange(1, 10) / 10


def trade_off(problem: Problem, truth: NDArray[Any], predictions: Predictions) -> TradeOff | None:
    """The trade-off, or None without both classes and a number to put a threshold on."""
    if problem.task != "binary" or problem.positive is None or not predictions.supports("roc_auc"):
        return None
    ranking = predictions.ranking(problem.positive)
    if len(np.unique(truth)) < 2 or not np.isfinite(ranking).all():
        return None
    by_class = [np.sort(ranking[truth == code]) for code in (0, 1)]
    on_probability = predictions.proba is not None
    metric = "f1" if problem.metric in NEED_RANKING | NEED_PROBABILITIES else problem.metric

    # The last candidate calls no row positive, which can be the cheapest choice.
    candidates = np.append(np.unique(ranking), np.nextafter(ranking.max(), np.inf))
    scores = _scores(problem, metric, by_class, candidates)
    merits = scores if higher_is_better(metric) else -scores
    tied = np.flatnonzero(np.isclose(merits, merits.max(), rtol=1e-12, atol=0))
    usual = 0.5 if on_probability else 0.0
    best = tied[np.abs(candidates[tied] - usual).argmin()]

    # Tenths would miss the whole range of a margin, or of a rare class's probabilities.
    spans_tenths = on_probability and ranking.min() < usual <= ranking.max()
    shown = _TENTHS if spans_tenths else np.unique(np.quantile(ranking, _TENTHS))
    *points, best_point = _points(problem, by_class, np.append(shown, candidates[best]))
    return TradeOff(tuple(points), metric, best_point, float(scores[best]), on_probability)


def _points(problem: Problem, by_class: list[Floats], thresholds: Floats) -> list[Point]:
    precision, recall, f1, cost = (
        _scores(problem, metric, by_class, thresholds).tolist()
        for metric in ("precision", "recall", "f1", "mean_cost")
    )
    return [
        Point(threshold, precision[at], recall[at], f1[at], cost[at] if problem.costs else None)
        for at, threshold in enumerate(thresholds.tolist())
    ]


def _scores(problem: Problem, metric: str, by_class: list[Floats], thresholds: Floats) -> Floats:
    """A metric at each threshold, from each class's sorted numbers."""
    sizes = np.array([[len(numbers)] for numbers in by_class], dtype=np.float64)
    below = np.array([np.searchsorted(numbers, thresholds) for numbers in by_class], np.float64)
    sides = [below, sizes - below] if problem.positive == 1 else [sizes - below, below]
    confusion = np.stack(sides, axis=1)
    if metric in COST_METRICS:
        total: Floats = np.einsum("ap,apt->t", cost_matrix(problem), confusion)
        return total if metric == "total_cost" else total / sizes.sum()
    tallies = Tallies(confusion[[0, 1], [0, 1]], confusion.sum(axis=1), confusion.sum(axis=0))
    return from_tallies(replace(problem, metric=metric), tallies)
