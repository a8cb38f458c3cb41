"""What a study predicts and how it is scored: the task, the classes and the metrics' names."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from holdout_guard.errors import BadInput, suggest

Task = Literal["binary", "multiclass", "regression"]
Label = bool | int | float | str

_AVERAGED = tuple(
    f"{name}_{average}"
    for average in ("macro", "weighted", "micro")
    for name in ("precision", "recall", "f1")
)
_AGREEMENT = ("accuracy", "balanced_accuracy")
_BINARY = ("precision", "recall", "specificity", "f1", "roc_auc", "average_precision")

COST_METRICS = ("total_cost", "mean_cost")
_USUAL: dict[Task, tuple[str, ...]] = {
    "binary": (*_AGREEMENT, *_BINARY, "log_loss"),
    "multiclass": (*_AGREEMENT, *_AVERAGED[:3], "f1_weighted", "log_loss"),
    "regression": ("rmse", "mae", "r2"),
}
_ON_REQUEST: dict[Task, tuple[str, ...]] = {
    "binary": (*_AVERAGED, "matthews_corrcoef"),
    "multiclass": (*_AVERAGED, "matthews_corrcoef", "roc_auc_ovr"),
    "regression": ("mse",),
}
LOSSES = frozenset({"log_loss", "rmse", "mae", "mse", *COST_METRICS})
NEED_PROBABILITIES = frozenset({"log_loss", "roc_auc_ovr"})
NEED_RANKING = frozenset({"roc_auc", "average_precision"})
SHARES = frozenset({*_AGREEMENT, *_BINARY, *_AVERAGED, "roc_auc_ovr"})
"""The metrics that lie between 0 and 1."""

_LOSS_WORDS = re.compile(
    r"(^|_)(loss|logloss|error|cost|deviance|brier|perplexity"
    r"|r?mse|mae|s?mape|r?msle|medae|wer|cer)($|_)"
)
_SHORT_NAMES = {
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
}


@dataclass(frozen=True)
class Cost:
    """The price of predicting one class for a row of another. Classes are given by code."""

    actual: int
    predicted: int
    amount: float


@dataclass(frozen=True)
class Problem:
    """A class's code is its position in `classes`. It stays the same when labels are recoded."""

    task: Task
    metric: str
    classes: tuple[Label, ...] = ()
    positive: int | None = None
    costs: tuple[Cost, ...] = ()
    goal: float | None = None
    metric_named: bool = False
    """Whether the user chose the metric. A default one follows the task and the costs."""
    unit: str = ""
    """Tells the scales of a regression target apart, such as prices and their logarithms."""

    @property
    def positive_label(self) -> Label | None:
        return None if self.positive is None else self.classes[self.positive]

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        """The metrics that are worked out unasked, the primary one first."""
        costs = COST_METRICS if self.costs else ()
        return tuple(dict.fromkeys((self.metric, *_USUAL[self.task], *costs)))

    @property
    def known_metrics(self) -> tuple[str, ...]:
        return metrics_for(self.task, with_costs=bool(self.costs))

    def unknown_metric(self, given: str) -> BadInput:
        averaged = [name for name in self.known_metrics if name.startswith(f"{given}_")]
        way_on = (
            f"Did you mean {averaged[0]!r}?" if averaged else suggest(given, self.known_metrics)
        )
        return BadInput(f"{given!r} is not a metric of this {self.task} study. {way_on}")

    def basis(self, metric: str) -> str:
        """What a metric's values depend on. Only scores with an equal basis may be compared."""
        if self.task == "regression":
            return self.unit
        if metric in COST_METRICS:
            return ";".join(f"{c.actual},{c.predicted},{c.amount}" for c in self.costs)
        return str(self.positive) if metric in _BINARY and metric != "roc_auc" else ""

    def scores_like(self, other: "Problem") -> bool:
        """Whether the same predictions get the same numbers under both."""
        fields = ("task", "metric", "positive", "costs", "unit")
        return all(getattr(self, name) == getattr(other, name) for name in fields)


def metrics_for(task: Task, *, with_costs: bool) -> tuple[str, ...]:
    costs = COST_METRICS if with_costs and task != "regression" else ()
    return tuple(dict.fromkeys((*_USUAL[task], *_ON_REQUEST[task], *costs)))


def metric_name(name: str) -> str:
    """The name under which a metric is recorded: scikit-learn's, without the `neg_` sign."""
    bare = name.removeprefix("neg_")
    return _SHORT_NAMES.get(bare, bare)


def higher_is_better(metric: str) -> bool:
    """The direction of a metric. For one that is not built in, its name tells."""
    return metric not in LOSSES and not _LOSS_WORDS.search(metric)


def oriented(metric: str, score: float) -> float:
    """A metric's score with the sign that makes higher better."""
    return score if higher_is_better(metric) else -score


def check_range(metric: str, scores: Iterable[float]) -> None:
    """Refuse scores from elsewhere that a built-in metric cannot have."""
    least = 0 if metric in SHARES | (LOSSES - set(COST_METRICS)) else -math.inf
    most = 1 + 1e-9 if metric in SHARES or metric == "r2" else math.inf
    for score in scores:
        if math.isfinite(score) and not least <= score <= most:
            raise BadInput(
                f"{metric} cannot be {score:g}. Check the metric's name, and give shares rather "
                "than percentages."
            )
