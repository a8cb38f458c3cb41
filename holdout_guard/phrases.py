"""How counts, scores and times are written, the same in every message and report."""

import json
import math
import re

from holdout_guard.problem import Problem
from holdout_guard.records import HoldoutSpec, Scores

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With control characters spelt out, so that no name or reason can act on a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 2] + ".."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def number(value: float | None) -> str:
    """Three decimals, fewer for large values and more for small ones."""
    if value is None or math.isnan(value):
        return "undefined"
    size = abs(value)
    if size >= 1e12 or 0 < size < 0.01:
        return f"{value:.{3 if size > 1 else 2}g}"
    return f"{value:.{3 if size < 100 else 1}f}"


def moment(at: str | None) -> str:
    """An ISO 8601 time in UTC, to the minute."""
    return f"{at[:10]} {at[11:16]} UTC" if at else "an unknown time"


def title(spec: HoldoutSpec) -> str:
    names = {"test": "test set", "reserve": "reserve", "fresh": f'fresh holdout "{spec.name}"'}
    return names[spec.role]


def accessor(spec: HoldoutSpec) -> str:
    """The Python expression for a holdout."""
    name = json.dumps(spec.name, ensure_ascii=False)
    return f"study.holdout({name})" if spec.role == "fresh" else f"study.{spec.role}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def headline(problem: Problem, scores: Scores) -> str:
    """The primary score with all that is needed to read it, except the stamp."""
    names = [problem.metric]
    if scores.self_reported:
        names = sorted(scores.metrics, key=lambda name: name != problem.metric)
    values = ", ".join(f"{name} {number(scores.metrics[name])}" for name in names)
    return f"{values} ({grounds(problem, scores)})"


def grounds(problem: Problem, scores: Scores) -> str:
    """What a score rests on: its interval, its rows and the positive class."""
    rows = counted(scores.rows, "row")
    if scores.self_reported:
        return f"self-reported, {rows}" if scores.rows else "imported"
    details = [rows]
    if interval := scores.interval:
        kind = "95% interval" if interval.exact else "approximate 95% interval"
        details.insert(0, f"{kind} {number(interval.low)} to {number(interval.high)}")
    if problem.task == "binary" and problem.positive_label != 1:
        details.append(f"positive class {problem.positive_label!r}")
    return ", ".join(details)
