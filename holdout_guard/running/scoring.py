"""The `scoring` argument: which metrics a cross-validation works out, and their direction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.metrics import check_scoring, get_scorer_names

from holdout_guard.errors import BadInput
from holdout_guard.problem import Problem, higher_is_better, metric_name, metrics_for

ROW_MEANS = frozenset({"accuracy", "mae", "mse", "log_loss", "mean_cost"})
"""The metrics whose mean over folds of one row is their value over all rows."""


@dataclass(frozen=True)
class Wanted:
    higher_is_better: bool
    built_in: str | None = None
    scorer: Any = None
    """A scikit-learn scorer. If lower is better, its sign is turned back."""


def wanted_by(
    scoring: Any, estimator: Any, problem: Problem, *, single_rows: bool
) -> dict[str, Wanted]:
    """By the name to record. The study's primary metric is always among them."""
    if scoring is None:
        scoring = [name for name in problem.usual_metrics if name in ROW_MEANS or not single_rows]
    if not isinstance(scoring, Mapping):
        items = scoring if isinstance(scoring, list | tuple | set) else [scoring]
        scoring = {item if isinstance(item, str) else name_of(item): item for item in items}
    wanted = {
        metric_name(str(name)): _wanted(item, estimator, problem) for name, item in scoring.items()
    }
    return {problem.metric: Wanted(higher_is_better(problem.metric), problem.metric)} | wanted


def is_negated(scorer: Any) -> bool:
    """Whether a scorer returns a loss with its sign turned, as scikit-learn's `neg_` ones do."""
    return scorer.startswith("neg_") if isinstance(scorer, str) else getattr(scorer, "_sign", 1) < 0


def _wanted(item: Any, estimator: Any, problem: Problem) -> Wanted:
    if isinstance(item, str):
        name = metric_name(item)
        if name in problem.known_metrics:
            return Wanted(higher_is_better(name), name)
        for_two_classes = name in metrics_for("binary", with_costs=False)
        if item not in get_scorer_names() or for_two_classes:
            raise problem.unknown_metric(item)
    try:
        return Wanted(not is_negated(item), scorer=check_scoring(estimator, item))
    except (TypeError, ValueError):
        raise BadInput(
            "scoring takes metrics' names and scorers, which are functions of (estimator, X, y). "
            "Wrap a function of (y_true, y_pred) in sklearn.metrics.make_scorer."
        ) from None


def name_of(scorer: Any) -> str:
    name = getattr(getattr(scorer, "_score_func", scorer), "__name__", "score")
    return "score" if name == "<lambda>" else str(name)
