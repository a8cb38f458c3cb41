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
    """The scores of a look or a replay, with the holdout's current stamp."""

    score: float | None
    """The study's primary metric. None on a ladder, until it is closed."""
    metrics: dict[str, float]
    interval: tuple[float, float] | None
    """Two-sided, 95%. None for self-reported scores, and where the rows cannot give one."""
    confusion: Confusion | None
    replay: bool
    stamp: str
    slices: list[dict[str, Any]] = field(default_factory=list)
    """For each value in the columns `by`: by, value, rows, score, interval and flagged."""
    _headline: str = field(default="", compare=False)
    _notes: tuple[str, ...] = field(default=(), compare=False)
    improved: bool | None = field(default=None, kw_only=True)
    """On a ladder, whether the look beat its author's best by more than the step. Else None."""
    tags: dict[str, str] = field(default_factory=dict, compare=False, kw_only=True)
    """The stamp, its count and the ledger's receipt, for another tracker or a model card."""
    repeats: int = field(default=1, kw_only=True)
    """The number of seeds or samples, of whose scores `score` and `metrics` are the mean."""
    std: float | None = field(default=None, kw_only=True)
    """The repeats' sample standard deviation. None for one model, and if a server withholds it."""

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
