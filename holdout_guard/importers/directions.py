"""Decides whether greater is better for imported metrics, from the user or from scikit-learn."""

import re
from collections.abc import Mapping, Sequence

from holdout_guard.errors import BadInput, suggest
from holdout_guard.importers import metric_names
from holdout_guard.importers.scores import metric_of
from holdout_guard.ledger.metric_names import known_direction

_SEARCH_SCORE = re.compile(r"best_cv_score|(mean|std|split\d+)_test_score")


def of_scikit_learn(uses: Mapping[str, str]) -> dict[str, bool]:
    """Return the direction of "score" if only scikit-learn, which maximises it, logged that."""
    names = [name for name, metric in _counted(uses).items() if metric == "score"]
    own = (_SEARCH_SCORE.fullmatch(name) or metric_names.estimator_of(name) for name in names)
    return {"score": True} if names and all(own) else {}


def stated(
    stated_by_user: Mapping[str, bool], uses: Mapping[str, str], ranking: Sequence[str]
) -> dict[str, bool]:
    """Return the directions that the user gave, by metric.

    A key of `stated_by_user` is a logged name or a metric's. An empty key means the first of the
    `ranking` metrics whose direction is not well known. Raise `BadInput` if a well-known direction
    is contradicted.
    """
    counted, directions = _counted(uses), {}
    for pattern, greater in stated_by_user.items():
        if pattern:
            metrics = _named(pattern, counted)
        else:
            metrics = [next((m for m in ranking if known_direction(m) is None), ranking[0])]
        for metric in metrics:
            if known_direction(metric) is (not greater):
                better = "lower" if greater else "greater"
                raise BadInput(
                    f"A {better} {metric} is better, and that cannot be changed. Leave out "
                    "the flag, or give it the name of another metric."
                )
            directions[metric] = greater
    return directions


def require_named(
    stated_by_user: Mapping[str, bool], all_uses: Sequence[Mapping[str, str]]
) -> None:
    """Raise BadInput if a direction was given for a name that no experiment has as a score."""
    counted = {name: metric for uses in all_uses for name, metric in _counted(uses).items()}
    for pattern in stated_by_user:
        if pattern and not _named(pattern, counted):
            raise BadInput(
                f"No test or CV score is named {pattern!r}. {suggest(pattern, sorted(counted))}"
            )


def _counted(uses: Mapping[str, str]) -> dict[str, str]:
    """Return the metric of each logged name that is a test or a CV score."""
    return {name: metric_of(name, use) for name, use in uses.items() if use in ("test", "cv")}


def _named(pattern: str, counted: Mapping[str, str]) -> list[str]:
    """Return the metrics whose logged name or own name matches a pattern."""
    return [
        metric
        for name, metric in counted.items()
        if metric_names.fits(name, pattern) or metric_names.fits(metric, pattern)
    ]
