"""What a look shows."""

import math
from dataclasses import dataclass, field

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
    _text: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return self._text


def result_of(problem: Problem, scores: Scores, stamp: str, *, replay: bool) -> Result:
    confusion = confusion_of(scores, problem.positive)
    sentences = [headline(problem, scores) + ".", stamp]
    if zeros := undefined(confusion):
        sentences.append(f"Undefined (0/0), and given as 0: {', '.join(zeros)}.")
    if (baseline := scores.baseline) and baseline.name:
        sentences.append(f"Baseline ({baseline.name}): {number(baseline.score)}.")
    interval = (scores.interval.low, scores.interval.high) if scores.interval else None
    score = scores.metrics.get(problem.metric, math.nan)
    return Result(
        score, dict(scores.metrics), interval, confusion, replay, stamp, " ".join(sentences)
    )
