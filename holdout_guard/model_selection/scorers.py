"""What a scikit-learn scorer measures: its name, its direction, and whether it is built in."""

from dataclasses import dataclass
from typing import Any

from sklearn.metrics import get_scorer, get_scorer_names, make_scorer

from holdout_guard.errors import warn
from holdout_guard.ledger.metric_names import (
    is_negated_loss,
    known_direction,
    recorded_name,
    suggests_loss,
)
from holdout_guard.metrics.definition import ScorerFunction, is_made_scorer
from holdout_guard.metrics.tasks import Task


@dataclass(frozen=True)
class ScorerFacts:
    """What a scorer, or a scorer's name, says of itself."""

    name: str
    negated: bool
    """Whether it gives a loss with its sign turned, as scikit-learn's `neg_` scorers do."""
    built_in: str | None
    """The study's metric that gives the same values, if any does."""

    def direction(self, recorded_as: str) -> bool | None:
        """Return whether greater is better for the values without their sign, or None if unknown.

        Greater is `make_scorer`'s default, which people forget to change. So it yields to a
        well-known name, and is not believed if either name suggests a loss.
        """
        if self.negated:
            return False
        if (known := known_direction(recorded_as)) is not None:
            return known
        return None if suggests_loss(recorded_as) or suggests_loss(self.name) else True


def facts_of(scorer: Any, task: Task) -> ScorerFacts:
    """Return the name, the sign and the equal built-in metric of a scorer or a scorer's name.

    A scorer without `pos_label` takes 1 for the positive class, which may not be the study's.
    """
    if isinstance(scorer, str):
        name = recorded_name(scorer)
        if scorer not in get_scorer_names():
            return ScorerFacts(name, is_negated_loss(scorer), None)
        scorer = get_scorer(scorer)
    else:
        name = getattr(_function_of(scorer), "__name__", "score").replace("<lambda>", "score")
    if not is_made_scorer(scorer):
        return ScorerFacts(recorded_name(name), False, None)
    return ScorerFacts(recorded_name(name), scorer._sign < 0, _equal_metric(scorer, task))


def for_positive_class(name: str, task: Task) -> Any:
    """Return the named scorer for the study's positive class, or None if it takes no class."""
    function, positive = ScorerFunction.named(name), task.rules.positive_label
    if positive is None or not function.accepts("pos_label"):
        return None
    usual = function.scorer
    return make_scorer(
        usual._score_func,
        response_method=usual._response_method,
        greater_is_better=usual._sign > 0,
        pos_label=positive,
        **usual._kwargs,
    )


def name_for(wanted: str, facts: ScorerFacts, task: Task) -> str:
    """Return the name to record a scorer's values under.

    That is `wanted`, unless it is the primary metric's name and the scorer measures something else.
    """
    name = recorded_name(wanted)
    if name != task.rules.metric or facts.built_in == name:
        return name
    return f"{name}_scorer"


def warn_of_renaming(name: str, task: Task) -> None:
    """Warn that a scorer's values are recorded under `name`, and not as the primary metric."""
    positive = task.rules.positive_label
    whose = "" if positive is None else f" (its positive class is {positive!r})"
    warn(
        f"The scorer named {task.rules.metric} is not the study's {task.rules.metric}{whose}, so "
        f"its scores are recorded as {name}."
    )


def _function_of(scorer: Any) -> Any:
    return scorer._score_func if is_made_scorer(scorer) else scorer


def _equal_metric(scorer: Any, task: Task) -> str | None:
    """Return the name of the study's metric that gives this scorer's values, or None."""
    own = task.function
    if isinstance(own, ScorerFunction) and own.scorer is scorer:
        return task.rules.metric
    for name in get_scorer_names():
        metric = recorded_name(name)
        if metric in task.known_metrics and _acts_alike(scorer, get_scorer(name)):
            one_class = task.metric(metric).depends_on == "positive"
            if not one_class or scorer._kwargs.get("pos_label", 1) == task.rules.positive_label:
                return metric
    return None


def _acts_alike(one: Any, other: Any) -> bool:
    """Return whether two scorers call the same function in the same way, apart from the class."""

    def settings(scorer: Any) -> tuple[Any, ...]:
        options = {"average": "binary"} | scorer._kwargs
        kept = {k: repr(v) for k, v in options.items() if k not in ("pos_label", "zero_division")}
        return scorer._score_func, kept, scorer._response_method == "predict"

    return settings(one) == settings(other)
