"""`Result`, the scores that a look shows."""

import math
from dataclasses import dataclass, field
from typing import Any

from holdout_guard.ledger.stamp import headline
from holdout_guard.report.analysis.sentences import LIMITED
from holdout_guard.report.model import slices
from holdout_guard.report.model.confusion import Confusion, confusion_of, undefined
from holdout_guard.service.backend import (
    LookOutcome,
)
from holdout_guard.text import number

_ANSWERS = {
    True: "Improved: this is your best so far",
    False: "Not improved: this does not beat your best by more than the step",
}


@dataclass(frozen=True, repr=False)
class Result:
    """The scores of one look, with the stamp that says how often the holdout was viewed.

    Printing a result gives the score, its interval and the stamp.

    Attributes:
        score: The value of the study's metric. None on a ladder that is still open.
        metrics: Every metric of the look, by name. Empty on a ladder that is still open.
        interval: The 95% confidence interval of `score`, as `(low, high)`. None for a self-reported
            score, on a ladder, and if there are too few rows or groups.
        confusion: The `Confusion` matrix. None for regression, with weights, and for repeats.
        replay: True if these predictions had been scored before, so that the call cost no look.
        stamp: The holdout's stamp at the time of the call.
        slices: One dict for each value in the columns that you gave as `by`. It has the column
            (`by`), the `value`, and the slice's `rows`, `score` and `interval`. `flagged` is True
            if the slice does worse than the other rows by more than chance. `pooled` is True for
            the slice that gathers rare values. `interval_needs` says what a missing interval would
            need.
        improved: On a ladder, whether this look beat its author's best by more than the step. None
            on any other holdout.
        tags: Texts to store in another tracker, such as MLflow, under the keys
            `holdout_guard.stamp`, `holdout_guard.looks` and `holdout_guard.receipt`.
        repeats: The number of seeds or samples whose mean the scores are. 1 for a single model.
        std: The sample standard deviation (ddof=1) of the repeats' scores. None for a single model.
            A server withholds it from modellers until the holdout is closed.

    Examples:
        >>> result = study.test.evaluate(model)
        >>> result.score, round(result.metrics["recall"], 2), result.stamp
        (0.89, 0.93, 'Test set viewed once.')
    """

    score: float | None
    metrics: dict[str, float]
    interval: tuple[float, float] | None
    confusion: Confusion | None
    replay: bool
    stamp: str
    slices: list[dict[str, Any]] = field(default_factory=list)
    _headline: str = field(default="", compare=False)
    _notes: tuple[str, ...] = field(default=(), compare=False)
    improved: bool | None = field(default=None, kw_only=True)
    tags: dict[str, str] = field(default_factory=dict, compare=False, kw_only=True)
    repeats: int = field(default=1, kw_only=True)
    std: float | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return " ".join((f"{self._headline}.", self.stamp, *self._notes))

    def _repr_html_(self) -> str:
        from holdout_guard.report.formats.html import result_card  # Only notebooks need Jinja.

        replay = ["A replay: it cost no look."] if self.replay else []
        metrics = ", ".join(f"{name} {number(value)}" for name, value in self.metrics.items())
        return result_card(self._headline, self.stamp, (*replay, *self._notes), metrics)


def result_of(outcome: LookOutcome, by: tuple[str, ...]) -> Result:
    """Turn a look's outcome into the user's `Result`, with the slices by the columns `by`."""
    rules, scores = outcome.rules, outcome.scores
    confusion = confusion_of(scores, rules.positive)
    notes = [LIMITED] if outcome.limited and scores.metrics else []
    hidden = outcome.improved is not None and not scores.metrics
    if zeros := undefined(confusion):
        notes.append(f"Undefined (0/0), and given as 0: {', '.join(zeros)}.")
    if (baseline := scores.baseline) and baseline.name:
        notes.append(f"Baseline ({baseline.name}): {number(baseline.score)}.")
    asked = slices.as_dicts([each for column in by for each in scores.slices if each.by == column])
    if asked:
        notes.append(slices.flagged(asked))
    return Result(
        None if hidden else float(scores.metrics.get(rules.metric, math.nan)),
        {name: float(value) for name, value in scores.metrics.items()},
        (scores.interval.low, scores.interval.high) if scores.interval else None,
        confusion,
        outcome.replay,
        outcome.holdout.stamp,
        asked,
        _ANSWERS[bool(outcome.improved)] if hidden else headline(rules, scores),
        tuple(notes),
        improved=outcome.improved,
        repeats=scores.repeats,
        std=scores.std,
        tags={
            "holdout_guard.stamp": outcome.holdout.stamp,
            "holdout_guard.looks": str(outcome.total_looks),
            "holdout_guard.receipt": outcome.receipt,
        },
    )
