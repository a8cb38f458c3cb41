"""Fold scores that were worked out elsewhere, read with the right name and sign."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from holdout_guard.data import containers
from holdout_guard.errors import BadInput, warn
from holdout_guard.handle import Handle
from holdout_guard.problem import (
    COST_METRICS,
    LOSSES,
    Problem,
    check_range,
    higher_is_better,
    metric_name,
)
from holdout_guard.records import FoldScores


def fold_scores(
    handle: Handle,
    problem: Problem,
    metric: str,
    folds: Sequence[float],
    higher: bool,
    training: Sequence[float] = (),
) -> FoldScores:
    # A total over all training rows does not compare with a fold's.
    comparable = metric in problem.known_metrics and metric != "total_cost"
    wanted = comparable and metric in (problem.metric, "accuracy", "mean_cost")
    constant = handle.constant_score(replace(problem, metric=metric)) if wanted else None
    return FoldScores(tuple(folds), higher, problem.basis(metric), tuple(training), constant)


def read(handle: Handle, problem: Problem, given: Any, metric: str | None) -> dict[str, FoldScores]:
    """A list of fold scores, {metric: folds}, or the dict of scikit-learn's `cross_validate`."""
    if containers.is_frame(given):
        given = {name: given[name] for name in given.columns}
    if not isinstance(given, Mapping):
        named = {metric or _unnamed(handle, problem, _numbers("The scores", given)): (given, ())}
    elif "params" in given and any(str(name).startswith("split0_") for name in given):
        raise BadInput("These are a search's cv_results_. Pass the fitted search itself.")
    elif "fit_time" in given or "test_score" in given:
        names = [name.removeprefix("test_") for name in given if name.startswith("test_")]
        named = {name: (given[f"test_{name}"], given.get(f"train_{name}", ())) for name in names}
        if "score" in named:
            name = metric or _default_scoring(
                handle, problem, _numbers("test_score", given["test_score"])
            )
            named[name] = named.pop("score")
    else:
        named = {str(name): (folds, ()) for name, folds in given.items()}
    if not named:
        raise BadInput("log_cv() was given no scores.")
    return dict(named_scores(handle, problem, name, *values) for name, values in named.items())


def named_scores(
    handle: Handle,
    problem: Problem,
    given_name: str,
    folds: Any,
    training: Any,
    *,
    negated: bool = False,
) -> tuple[str, FoldScores]:
    name, values = metric_name(given_name), _numbers(f"The scores for {given_name!r}", folds)
    trained = _numbers("The training scores", training) if len(training) else np.zeros(0)
    negated = negated or given_name.startswith("neg_")
    lower = negated or not higher_is_better(name)
    finite = values[np.isfinite(values)]
    never_negative = name in LOSSES and name not in COST_METRICS
    signed = negated or (lower and "cost" not in name and (finite <= 0).all())
    # A loss that is nowhere positive has scikit-learn's sign, whatever it is called.
    if signed and not (never_negative and (finite > 0).any()):
        values, trained = 0 - values, 0 - trained
    check_range(name, values.tolist())
    return name, fold_scores(handle, problem, name, values.tolist(), not lower, trained.tolist())


def _numbers(what: str, given: Any) -> Any:
    try:
        values = np.asarray(given if hasattr(given, "__len__") else list(given), dtype=np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not len(values):
        raise BadInput(f"{what} must be a list with one number for each fold.")
    return values


def _unnamed(handle: Handle, problem: Problem, values: Any) -> str:
    if (
        not higher_is_better(problem.metric)
        and problem.metric not in COST_METRICS
        and (values < 0).any()
    ):
        raise BadInput(
            f"These scores are negative, and {problem.metric}, the study's metric, never is. Say "
            'what they are, as in metric="neg_root_mean_squared_error" or metric="r2".'
        )
    loss = problem.task == "regression" and problem.metric != "r2"
    if loss and values.max() <= 1 and (handle.constant_score(problem) or 0) > 10 * values.max():
        warn(
            f"These scores are recorded as {problem.metric}, but they look like r2, which is "
            "scikit-learn's default. Say what they are with metric=."
        )
    return problem.metric


def _default_scoring(handle: Handle, problem: Problem, values: Any) -> str:
    """What `test_score` is: the dict does not say."""
    default = "r2" if problem.task == "regression" else "accuracy"
    if problem.metric == default:
        return default
    # scikit-learn negates losses, so a positive score is none.
    name = (
        default
        if problem.metric in LOSSES and (values > 0).any()
        else _unnamed(handle, problem, values)
    )
    warn(
        f"The dict does not say what test_score is, so it is recorded as {name}. Pass metric= to "
        "say."
    )
    return name
