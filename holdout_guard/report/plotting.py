"""Axes and SVG paths.

Paths lie in a square of 1000 units that the page stretches to any width, while strokes and labels
keep their size. So one drawing serves a phone, a desktop and paper.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

SIDE = 1000
_MARGIN = 0.04
_LARGEST = 1e300
_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
Pair = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]

    @classmethod
    def over(cls, values: Iterable[float], *, whole: bool = False) -> "Axis":
        """Wide enough for the values, with two to six round ticks. `whole` is for counts."""
        usable = [value for value in values if abs(value) < _LARGEST] or [0.0]
        low, high = min(usable), max(usable)
        if high - low <= 1e-5 * abs(high) + 1 / _LARGEST:
            return cls(low - abs(low) - 1, high + abs(high) + 1, (low,))
        rough = (high - low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= rough * (1 - 1e-9))
        step = max(step, 1) if whole else step
        low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        # Looks and ranks start at 1.
        return cls(low, high, tuple(max(tick, min(usable)) if whole else tick for tick in ticks))

    def at(self, value: float) -> int:
        """A value beyond the axis lies on its edge."""
        return round(SIDE * min(1, max(0, (value - self.low) / (self.high - self.low))))

    @property
    def labels(self) -> list[tuple[int, str]]:
        largest = max(map(abs, self.ticks))
        size, unit = next((u for u in _UNITS if 10 * u[0] <= largest < 1e12), (1, ""))
        texts = [f"{tick / size:.7g}" for tick in self.ticks]
        if not any("e" in text for text in texts):
            decimals = max(len(text.partition(".")[2]) for text in texts)
            texts = [f"{tick / size:.{decimals}f}" for tick in self.ticks]
        return [(self.at(tick), text + unit) for tick, text in zip(self.ticks, texts, strict=True)]


@dataclass(frozen=True)
class Series:
    style: str
    """Its class in the style sheet. Styles differ in shape or dash, and not only in colour."""
    path: str
    legend: str = ""


@dataclass(frozen=True)
class Plane:
    x: Axis
    y: Axis
    x_title: str
    y_title: str

    def dots(self, points: Iterable[Pair]) -> str:
        """Strokes of no length, whose caps are the marks. Those that would overlap are one."""
        cells = {(x // 5, y // 12): (x, y) for x, y in map(self._at, points)}
        return "".join(f"M{x} {y}h.01" for x, y in cells.values())

    def line(self, points: Iterable[Pair]) -> str:
        corners = dict.fromkeys(map(self._at, points))
        return "M" + " ".join(f"{x} {y}" for x, y in corners) if corners else ""

    def level(self, y: float) -> str:
        return self.line([(self.x.low, y), (self.x.high, y)])

    def _at(self, point: Pair) -> tuple[int, int]:
        return self.x.at(point[0]), SIDE - self.y.at(point[1])


@dataclass(frozen=True)
class Chart:
    description: str
    plane: Plane
    series: Sequence[Series]


def spread_over(values: Sequence[float], most: int) -> list[float]:
    """At most so many of the values, at even steps from the first to the last."""
    if len(values) <= most:
        return list(values)
    return [values[round(step * (len(values) - 1) / (most - 1))] for step in range(most)]
