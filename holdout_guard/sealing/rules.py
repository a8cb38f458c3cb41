"""A study's task, metric, positive class, costs and goal, from the arguments and its past."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast, get_args

import numpy as np

from holdout_guard.data import labels
from holdout_guard.data.dataset import Dataset
from holdout_guard.errors import BadInput, SealConflict, suggest
from holdout_guard.problem import (
    COST_METRICS,
    SHARES,
    Cost,
    Label,
    Problem,
    Task,
    metric_name,
    metrics_for,
)


@dataclass(frozen=True)
class Rules:
    """The arguments as given. None means left out."""

    task: Any
    metric: Any
    positive: Any
    costs: Any
    goal: Any

    def __post_init__(self) -> None:
        if self.task not in (None, *get_args(Task)):
            raise BadInput(f"task is {self.task!r}. {suggest(self.task, get_args(Task))}")
        if not isinstance(self.metric, str | None):
            raise BadInput(
                f"metric must be a metric's name, not {type(self.metric).__name__}. A function "
                'goes to the look: evaluate(model, metrics={"name": function}).'
            )
        if self.goal is not None and not _finite(self.goal):
            raise BadInput(f"goal must be a number, not {self.goal!r}.")

    def first(self, rows: Dataset) -> Problem:
        """The problem of a study that has no past."""
        return self._latest(rows, None)

    def following(
        self, rows: Dataset, now: Problem, had: Sequence[Problem], viewed: bool
    ) -> Problem:
        """Until the first look the latest value wins. Then none may be new, and none changes."""
        if not viewed:
            return self._latest(rows, now)
        if self.task is not None and all(self.task != problem.task for problem in had):
            raise _too_late("task", self.task, now.task)
        if now.task != "regression":
            now = replace(now, classes=_classes(rows, now.task, now.classes))
        metric = None if self.metric is None else metric_name(self.metric)
        if metric is not None and all(metric != problem.metric for problem in had):
            raise _too_late("metric", self.metric, now.metric)
        if self.goal is not None and all(self.goal != problem.goal for problem in had):
            raise _too_late("goal", self.goal, now.goal)
        positive = now.positive if self.positive is None else _positive(self.positive, now)
        if all(positive != problem.positive for problem in had):
            raise _too_late("positive", self.positive, now.positive_label)
        if self.costs is not None:
            costs = _costs(self.costs, replace(now, positive=positive))
            if all(costs != problem.costs for problem in had):
                raise _too_late("costs", self.costs, "other costs" if now.costs else None)
        return now

    def _latest(self, rows: Dataset, before: Problem | None) -> Problem:
        task = self.task_for(rows, before)
        kept = before if before and before.task == task else Problem(task, "")
        problem = kept
        if task != "regression":
            problem = replace(kept, classes=_classes(rows, task, kept.classes))
        truth = labels.truth_of(rows.labels, problem)
        if task == "regression" and not problem.unit:
            problem = replace(problem, unit=labels.unit_of(truth))
        if self.positive is not None:
            problem = replace(problem, positive=_positive(self.positive, problem))
        elif task == "binary" and problem.positive is None:
            problem = replace(problem, positive=labels.default_positive(problem.classes, truth))
        if self.costs is not None:
            problem = replace(problem, costs=_costs(self.costs, problem))
        if self.metric is not None:
            problem = replace(problem, metric=_metric(self.metric, problem), metric_named=True)
        elif not problem.metric_named:
            default = "rmse" if task == "regression" else "accuracy"
            problem = replace(problem, metric="mean_cost" if problem.costs else default)
        # A goal speaks of one metric, and does not outlive it.
        goal = kept.goal if problem.metric == kept.metric else None
        goal = goal if self.goal is None else float(self.goal)
        if goal is not None and problem.metric in SHARES and not 0 <= goal <= 1:
            raise BadInput(f"goal is {goal:g}, but {problem.metric} lies between 0 and 1.")
        return replace(problem, goal=goal)

    def task_for(self, rows: Dataset, before: Problem | None) -> Task:
        if self.task is not None:
            return cast(Task, self.task)
        inferred = labels.infer_task(rows.y)
        task = before.task if before and before.task != "binary" else inferred
        if self.metric is None:
            return task
        metric = metric_name(self.metric)
        if metric in metrics_for("regression", with_costs=False):
            return "regression"
        if task == "regression" and any(
            metric in metrics_for(other, with_costs=True) for other in get_args(Task)
        ):
            return "binary" if inferred == "binary" else "multiclass"
        return task


def _classes(rows: Dataset, task: Task, known: tuple[Label, ...]) -> tuple[Label, ...]:
    """Known classes keep their codes, in today's spelling, and new ones follow."""
    found = labels.classes_of(rows.labels)
    spelling = {label: label for label in found}
    classes = tuple(dict.fromkeys(spelling.get(label, label) for label in (*known, *found)))
    if len(classes) < 2:
        raise BadInput(
            "The target has the same value in every row, so there is nothing to predict."
        )
    if task == "binary" and len(classes) != 2:
        raise BadInput(f"The task is binary, but the target has {len(classes)} classes.")
    if any(isinstance(label, float) and label % 1 for label in classes) and len(classes) > 20:
        raise BadInput('The target is continuous. Use task="regression" and one of its metrics.')
    return classes


def _metric(given: str, problem: Problem) -> str:
    metric = metric_name(given)
    if metric in COST_METRICS and not problem.costs:
        raise BadInput(f'The metric {metric} needs costs, such as costs={{"fp": 5, "fn": 20}}.')
    if metric not in problem.known_metrics:
        raise problem.unknown_metric(given)
    return metric


def _code(argument: str, label: Any, problem: Problem) -> int:
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, Label) or label not in problem.classes:
        raise BadInput(
            f"{argument} names {label!r}, which is not a class of the target. "
            + suggest(label, problem.classes)
        )
    return problem.classes.index(label)


def _positive(label: Any, problem: Problem) -> int:
    if problem.task != "binary":
        raise BadInput(f"positive applies to two classes, and this study is {problem.task}.")
    return _code("positive", label, problem)


def _costs(given: Any, problem: Problem) -> tuple[Cost, ...]:
    form = 'costs must be {"fp": cost, "fn": cost} for two classes, or {(actual, predicted): cost}'
    if problem.task == "regression":
        raise BadInput("costs apply to classes, and this study is a regression.")
    if not isinstance(given, Mapping) or not given or not all(map(_finite, given.values())):
        raise BadInput(f"{form}, with finite numbers, not {given!r}.")
    if problem.positive is not None and {"fp", "fn"} <= set(given) <= {"fp", "fn", "tp", "tn"}:
        yes, no = problem.positive, 1 - problem.positive
        cells = {"fp": (no, yes), "fn": (yes, no), "tp": (yes, yes), "tn": (no, no)}
        amounts = {cells[name]: amount for name, amount in given.items()}
    elif all(isinstance(pair, tuple) and len(pair) == 2 for pair in given):
        amounts = {
            (_code("costs", actual, problem), _code("costs", predicted, problem)): amount
            for (actual, predicted), amount in given.items()
        }
    else:
        raise BadInput(f"{form}, not {given!r}.")
    if not any(amounts.values()):
        raise BadInput("Every cost is 0, so no model could be better than another.")
    return tuple(Cost(*cell, float(amount)) for cell, amount in sorted(amounts.items()) if amount)


def _finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _too_late(argument: str, given: Any, current: Any) -> SealConflict:
    return SealConflict(
        f"{argument} is {given!r}, but the study had {current!r} when a holdout was viewed, and a "
        "rule chosen after a look is chosen on it. Leave the argument out, or give the earlier "
        "value."
    )
