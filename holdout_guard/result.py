"""What a look shows."""

import math
from dataclasses import dataclass, field

from holdout_guard import cards
from holdout_guard.confusion import Confusion, confusion_of, undefined
from holdout_guard.phrases import headline, number
from holdout_guard.problem import Problem
from holdout_guard.records import Scores


@dataclass(frozen=True, repr=False)
class Result:
    """A look's scores under today's stamp."""

    score: float
    """The study's primary metric."""
    metrics: dict[str, float]
    interval: tuple[float, float] | None
    """Two-sided, 95%. None for self-reported scores, and where the rows cannot give one."""
    confusion: Confusion | None
    replay: bool
    stamp: str
    _headline: str = field(default="", compare=False)
    _notes: tuple[str, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        return " ".join((f"{self._headline}.", self.stamp, *self._notes))

    def _repr_html_(self) -> str:
        replay = ["A replay: it cost no look."] * self.replay
        metrics = ", ".join(f"{name} {number(value)}" for name, value in self.metrics.items())
        return cards.card(
            cards.lead(self._headline),
            cards.stamp(self.stamp),
            *map(cards.line, (*replay, *self._notes)),
            cards.aside(metrics),
        )


def result_of(problem: Problem, scores: Scores, stamp: str, *, replay: bool) -> Result:
    confusion = confusion_of(scores, problem.positive)
    notes = []
    if zeros := undefined(confusion):
        notes.append(f"Undefined (0/0), and given as 0: {', '.join(zeros)}.")
    if (baseline := scores.baseline) and baseline.name:
        notes.append(f"Baseline ({baseline.name}): {number(baseline.score)}.")
    interval = (scores.interval.low, scores.interval.high) if scores.interval else None
    score, text = scores.metrics.get(problem.metric, math.nan), headline(problem, scores)
    return Result(
        score, dict(scores.metrics), interval, confusion, replay, stamp, text, tuple(notes)
    )
