"""A study's scoring rules, from the arguments of `seal` and the rules that it had before."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np

from holdout_guard.data.dataset import RowSet, is_nested, outputs_of
from holdout_guard.errors import Argument, BadInput, Either, SealConflict, suggest
from holdout_guard.ledger import parameters
from holdout_guard.ledger.metric_names import recorded_name
from holdout_guard.ledger.records import Cost, Label, ScoringRules
from holdout_guard.metrics.builtin import BUILT_IN
from holdout_guard.metrics.definition import (
    Metric,
    ScorerFunction,
    as_metric,
    require_direction,
    require_weighable,
    spec_of,
)
from holdout_guard.metrics.tasks import (
    TASKS,
    Binary,
    Freeform,
    Multiclass,
    Multioutput,
    Regression,
    Task,
    infer_task,
    may_be_classes,
    task_of,
)

_COSTS = Argument("costs")


@dataclass(frozen=True)
class RulesRequest:
    """The arguments that say how a study is scored. None means left out."""

    task: Any = None
    metric: Any = None
    positive: Any = None
    costs: Any = None
    goal: Any = None
    weights: str | None = None
    """The name of the sample weights that come with the rows."""

    def __post_init__(self) -> None:
        if not isinstance(self.task, str | None) or self.task not in (None, *TASKS):
            raise BadInput(Argument("task"), f" is {self.task!r}. {suggest(self.task, TASKS)}")
        if self.own_metric:
            require_direction(self.own_metric)
        if self.goal is not None and not _finite(self.goal):
            raise BadInput(Argument("goal"), f" must be a number, not {self.goal!r}.")

    @cached_property
    def own_metric(self) -> Metric | None:
        """The user's own metric, or None if the request names a built-in metric or none."""
        metric = None if self.metric is None else as_metric(self.metric)
        return metric if isinstance(metric, Metric) else None

    @property
    def _metric_name(self) -> str | None:
        if self.own_metric:
            return self.own_metric.name
        return None if self.metric is None else recorded_name(self.metric)

    def first(self, rows: RowSet) -> ScoringRules:
        """Return the rules for a new study."""
        return self._latest(rows, None)

    def following(
        self, rows: RowSet, now: ScoringRules, had: Sequence[ScoringRules], viewed: bool
    ) -> ScoringRules:
        """Return the rules for an existing study that is sealed again.

        `now` is its current rules, and `had` is all the rules that it has had. Before the first
        look, the request's values replace the current ones. After a look, a value that was used
        earlier is ignored, and a new one raises `SealConflict`.
        """
        if not viewed:
            return self._latest(rows, now)
        if self.task is not None and all(self.task != rules.task for rules in had):
            raise _too_late("task", self.task, now.task)
        if outputs_of(rows) != now.outputs:
            raise _too_late("target", list(outputs_of(rows)), list(now.outputs))
        # Weights come with the rows, so a watched script's seal of them has none.
        earlier = [now.weights] if now.weights else [rules.weights for rules in had]
        if self.weights not in (None, *earlier):
            raise _too_late("weights", self.weights, now.weights)
        now = now.replace(weights=self.weights)
        if now.classes:
            now = task_of(now).fitted_to(rows.labels)
        metric = self._metric_name
        if metric is not None and all(metric != rules.metric for rules in had):
            raise _too_late("metric", metric if self.own_metric else self.metric, now.metric)
        if self.goal is not None and all(self.goal != rules.goal for rules in had):
            raise _too_late("goal", self.goal, now.goal)
        positive = now.positive if self.positive is None else _positive(self.positive, now)
        if all(positive != rules.positive for rules in had):
            raise _too_late("positive", self.positive, now.positive_label)
        if self.costs is not None:
            costs = _costs(self.costs, now.replace(positive=positive))
            if all(costs != rules.costs for rules in had):
                raise _too_late("costs", self.costs, "other costs" if now.costs else None)
        return now

    def task_for(self, rows: RowSet, before: ScoringRules | None) -> type[Task]:
        """Return the task that was named, or else the study's earlier task or the inferred one.

        A metric that does not fit that task switches between regression and classification.
        """
        if self.task is not None:
            return TASKS[self.task]
        if before and before.task == Freeform.name:
            return Freeform
        if before and before.outputs and outputs_of(rows):
            return TASKS[before.task]
        inferred = infer_task(rows.y)
        if issubclass(inferred, Multioutput) or (before and before.outputs):
            return inferred
        task = TASKS[before.task] if before and TASKS[before.task] is not Binary else inferred
        metric = self._metric_name
        if metric is None or task.offers(metric):
            return task
        # The metric decides between classification and regression, and the labels decide between
        # binary and multiclass.
        classes = inferred if inferred is Binary else Multiclass
        function = self.own_metric.function if self.own_metric else None
        if Regression.offers(metric) or (
            isinstance(function, ScorerFunction) and function.is_for_regression
        ):
            return Regression
        return classes if task is Regression and metric in BUILT_IN else task

    def _task_origin(
        self, task: type[Task], rows: RowSet, before: ScoringRules | None
    ) -> Literal["known", "guessed", "model"]:
        """Say whether the task is known, is a guess, or was settled by a model."""
        if before and before.task_origin != "guessed":
            return before.task_origin if before.task == task.name else "known"
        if task is not Regression or self.task is not None or self.metric is not None:
            return "known"
        return "guessed" if may_be_classes(rows.labels) else "known"

    def _latest(self, rows: RowSet, before: ScoringRules | None) -> ScoringRules:
        """Return the rules with the request's values applied. Values left out stay as `before`."""
        task = self.task_for(rows, before)
        outputs = outputs_of(rows)
        if issubclass(task, Multioutput) != bool(outputs):
            several = "several columns" if outputs else "one column"
            raise BadInput(
                f"The target has {several}, so the task cannot be {task.name}. Leave out ",
                Argument("task"),
                ", or name a task that fits the target.",
            )
        if task is not Freeform and not outputs and is_nested(rows.targets):
            # This raises an error that names the task for such a target.
            infer_task(rows.y)
        kept = before if before and before.task == task.name else ScoringRules(task.name, "")
        if kept.outputs != outputs:
            # A new `target_scale` keeps scores on earlier columns from being ranked with these.
            kept = kept.replace(outputs=outputs, target_scale=parameters.digest(outputs)[:8])
        rules = task(kept).fitted_to(rows.targets)
        rules = rules.replace(task_origin=self._task_origin(task, rows, before))
        if self.positive is not None:
            rules = rules.replace(positive=_positive(self.positive, rules))
        if self.costs is not None:
            rules = rules.replace(costs=_costs(self.costs, rules))
        if own := self.own_metric:
            if self.weights is not None:
                require_weighable(own)
            if task.offers(own.name):
                raise BadInput(
                    f"{own.name!r} is a built-in metric's name. Give your metric another name."
                )
            rules = rules.replace(metric=own.name, metric_named=True, custom=spec_of(own))
        elif self.metric is not None and not (rules.custom and self.metric == rules.metric):
            rules = rules.replace(custom=None)
            rules = rules.replace(metric=_metric(self.metric, task(rules)), metric_named=True)
        elif not rules.metric_named:
            rules = rules.replace(metric="mean_cost" if rules.costs else task.default_metric)
        rules = rules.replace(weights=self.weights)
        if self.weights is not None and rules.metric == "total_cost":
            raise BadInput(
                "A study with weights cannot be scored by total_cost. Pass ",
                Argument("metric", "mean_cost"),
                ", and total_cost is reported beside it.",
            )
        metric = task(rules).metric()
        # A goal belongs to one metric, and is dropped when the metric changes.
        goal = kept.goal if rules.metric == kept.metric else None
        goal = goal if self.goal is None else float(self.goal)
        if goal is not None and metric.bounds == (0, 1) and not 0 <= goal <= 1:
            fault = (
                f" is {goal:g}, but {metric.name} lies between 0 and 1. Give a share, such as 0.9 "
                "for 90%."
            )
            raise BadInput(Argument("goal"), fault)
        return rules.with_metric(metric.name, metric.greater_is_better).replace(goal=goal)


def _metric(given: str, task: Task) -> str:
    """Return the recorded name of a built-in metric. Raise `BadInput` if the task lacks it."""
    name = recorded_name(given)
    if name in task.known_metrics:
        return name
    if name in BUILT_IN and BUILT_IN[name].depends_on == "costs" and not task.rules.costs:
        example = Either('costs={"fp": 5, "fn": 20}', "--costs fp=5,fn=20")
        raise BadInput(f"The metric {name} needs costs, such as ", example, ".")
    raise task.unknown_metric(given)


def _code(argument: str, label: Any, rules: ScoringRules) -> int:
    """Return the code of the class that an argument names, or raise `BadInput`."""
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, Label) or label not in rules.classes:
        raise BadInput(
            Argument(argument),
            f" names {label!r}, which is not a class of the target. ",
            suggest(label, rules.classes),
        )
    return rules.classes.index(label)


def _positive(label: Any, rules: ScoringRules) -> int:
    """Return the code of the positive class. Raise `BadInput` unless the task is binary."""
    if rules.positive is None:
        raise BadInput(
            Argument("positive"),
            f" applies to two classes, and this study is {rules.task}. Leave it out.",
        )
    return _code("positive", label, rules)


def _costs(given: Any, rules: ScoringRules) -> tuple[Cost, ...]:
    """Convert the argument `costs` into the nonzero cells of a cost matrix, or raise `BadInput`."""
    form = Either(
        'costs must be {"fp": cost, "fn": cost} for two classes, or {(actual, predicted): cost}',
        "--costs must be fp=COST,fn=COST for two classes, or ACTUAL:PREDICTED=COST",
    )
    if not rules.classes:
        raise BadInput(
            _COSTS, f" apply to classes, and this study is a {rules.task}. Leave them out."
        )
    if not isinstance(given, Mapping) or not given or not all(map(_finite, given.values())):
        raise BadInput(form, f", with finite numbers, not {given!r}.")
    if rules.positive is not None and {"fp", "fn"} <= set(given) <= {"fp", "fn", "tp", "tn"}:
        yes, no = rules.positive, 1 - rules.positive
        cells = {"fp": (no, yes), "fn": (yes, no), "tp": (yes, yes), "tn": (no, no)}
        amounts = {cells[name]: amount for name, amount in given.items()}
    elif all(isinstance(pair, tuple) and len(pair) == 2 for pair in given):
        amounts = {
            (_code("costs", actual, rules), _code("costs", predicted, rules)): amount
            for (actual, predicted), amount in given.items()
        }
    else:
        raise BadInput(form, f", not {given!r}.")
    if not any(amounts.values()):
        raise BadInput(
            "Every cost is 0, so no model could be better than another. Give at least one kind of "
            "mistake a cost."
        )
    return tuple(Cost(*cell, float(amount)) for cell, amount in sorted(amounts.items()) if amount)


def _finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _too_late(argument: str, given: Any, current: Any) -> SealConflict:
    """Return the error for a rule that was changed after a look."""
    return SealConflict(
        Argument(argument),
        f" is {given!r}, but the study had {current!r} when a holdout was viewed. It is fixed "
        "from the first look on, so that it cannot be picked to suit the score. Leave it out, or "
        "give the earlier value.",
    )
