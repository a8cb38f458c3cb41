"""Small seeded problems with predictions, for every built-in metric."""

import numpy as np

from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.problem import Cost, Problem, metrics_for

COSTS = (Cost(0, 1, 5.0), Cost(1, 0, 20.0))
CLASSES = {"binary": (0, 1), "multiclass": (0, 1, 2, 3), "regression": ()}


def problem_for(metric, task="binary", positive=1):
    costs = () if task == "regression" else COSTS
    return Problem(task, metric, CLASSES[task], positive if task == "binary" else None, costs)


EVERY_PROBLEM = [
    problem_for(metric, task) for task in CLASSES for metric in metrics_for(task, with_costs=True)
]


def name_of(problem):
    return f"{problem.task}-{problem.metric}"


def draw_truth(problem, rows, seed=0):
    generator = np.random.default_rng(seed)
    if problem.task == "regression":
        return generator.normal(50, 3, rows)
    shares = np.arange(len(problem.classes), 0, -1)
    return generator.choice(len(shares), rows, p=shares / shares.sum())


def predict(problem, truth, seed=1, noise=1.0):
    """A model of some skill. Its probabilities are coarse, so that some of them tie."""
    generator = np.random.default_rng(seed)
    if problem.task == "regression":
        return Predictions(truth + generator.normal(0, noise, len(truth)))
    signal = 1.5 * np.eye(len(problem.classes))[truth]
    odds = np.exp(np.round(signal + generator.normal(0, noise, signal.shape), 1))
    return Predictions(odds.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True))


def perfect(problem, truth):
    if problem.task == "regression":
        return Predictions(truth)
    return Predictions(truth, np.eye(len(problem.classes))[truth])


def from_confusion(tp=0, fp=0, fn=0, tn=0):
    counts = [tp, fp, fn, tn]
    return np.repeat([1, 0, 1, 0], counts), Predictions(np.repeat([1, 1, 0, 0], counts))


def degenerate_cases(problem):
    """No rows, one row, two rows, one class or value, and nothing predicted wrong."""
    truth = draw_truth(problem, 12)
    for rows in (truth[:0], truth[:1], truth[:2], np.zeros_like(truth), np.ones_like(truth), truth):
        yield rows, predict(problem, rows)
        yield rows, perfect(problem, rows)
