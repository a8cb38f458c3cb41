"""The charts of the HTML page, as SVG paths: the runs, the looks, thresholds and residuals.

Paths lie in a square of 1000 units that the page stretches to any width, while strokes and labels
keep their size. So one drawing serves a phone, a desktop and paper.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from holdout_guard.ledger.records import FoldScores, ReliabilityBin, ResidualBand, TradeOff
from holdout_guard.report.formats import phrases
from holdout_guard.report.formats.run_settings import varied_parameters
from holdout_guard.report.formats.score_tables import threshold
from holdout_guard.report.model.report_data import (
    EstimateData,
    HoldoutData,
    PeriodData,
    RankingData,
    ReportData,
    RunData,
    StudyData,
)
from holdout_guard.text import counted, number, shortened

SQUARE = 1000
_FEWEST_IN_BIN = 20
_PADDING = 0.04
_LARGEST = 1e300
_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
_CROWDED = 60
_MOST_CURVES = 4
_MOST_RUNS, _MOST_UNRANKED = 20, 5
_MOST_FOLDS, _MOST_RANKS = 25, 200
_REACH = 30
"""An axis reaches this many times the leading scores' range, so a diverged run hides no other."""
Pair = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """A range of values, mapped to the side of the square."""

    low: float
    high: float
    ticks: tuple[float, ...]
    names: tuple[str, ...] = ()
    """What to write at the ticks, in place of their values."""

    @classmethod
    def over(cls, values: Iterable[float], *, whole: bool = False) -> "Axis":
        """Return an axis that covers the values, with two to six round ticks.

        `whole` is for counts, whose ticks must be whole numbers.
        """
        usable = [value for value in values if abs(value) < _LARGEST] or [0.0]
        low, high = min(usable), max(usable)
        if high - low <= 1e-5 * abs(high) + 1 / _LARGEST:
            return cls(low - abs(low) - 1, high + abs(high) + 1, (low,))
        rough = (high - low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= rough * (1 - 1e-9))
        step = max(step, 1) if whole else step
        low, high = low - _PADDING * (high - low), high + _PADDING * (high - low)
        ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        # Looks and ranks start at 1.
        return cls(low, high, tuple(max(tick, min(usable)) if whole else tick for tick in ticks))

    def at(self, value: float) -> int:
        """Return a value's position from 0 to 1000. A value beyond the axis lies on its edge."""
        return round(SQUARE * min(1, max(0, (value - self.low) / (self.high - self.low))))

    @property
    def labels(self) -> list[tuple[int, str]]:
        """Each tick's position and text. Large values are written with k, M or G."""
        if self.names:
            return list(zip(map(self.at, self.ticks), self.names, strict=True))
        largest = max(map(abs, self.ticks))
        size, unit = next((u for u in _UNITS if 10 * u[0] <= largest < 1e12), (1, ""))
        texts = [f"{tick / size:.7g}" for tick in self.ticks]
        if not any("e" in text for text in texts):
            decimals = max(len(text.partition(".")[2]) for text in texts)
            texts = [f"{tick / size:.{decimals}f}" for tick in self.ticks]
        return [(self.at(tick), text + unit) for tick, text in zip(self.ticks, texts, strict=True)]


@dataclass(frozen=True)
class Series:
    """One path of a chart, with its entry in the legend."""

    style: str
    """Its class in the style sheet. Styles differ in shape or dash, and not only in colour."""
    path: str
    legend: str = ""


@dataclass(frozen=True)
class Plane:
    """Two axes, which turn points into paths."""

    x: Axis
    y: Axis
    x_title: str
    y_title: str

    def dots(self, points: Iterable[Pair]) -> str:
        """Return an SVG path of dots, drawn as strokes of no length. Overlapping dots merge."""
        cells = {(x // 5, y // 12): (x, y) for x, y in map(self._at, points)}
        return "".join(f"M{x} {y}h.01" for x, y in cells.values())

    def line(self, points: Iterable[Pair]) -> str:
        """Return an SVG path that joins the points."""
        corners = dict.fromkeys(map(self._at, points))
        return "M" + " ".join(f"{x} {y}" for x, y in corners) if corners else ""

    def level(self, y: float) -> str:
        """Return an SVG path of a horizontal line at `y`."""
        return self.line([(self.x.low, y), (self.x.high, y)])

    def _at(self, point: Pair) -> tuple[int, int]:
        return self.x.at(point[0]), SQUARE - self.y.at(point[1])


@dataclass(frozen=True)
class Chart:
    """All that the template needs to draw one chart."""

    description: str
    plane: Plane
    series: Sequence[Series]


@dataclass(frozen=True)
class Strip:
    """One run's row in the plot of runs. Folds and mean are places on the axis."""

    text: phrases.RankingCells
    settings: str
    leading: bool
    folds: list[int]
    mean: int | None


@dataclass(frozen=True)
class RunPlot:
    """Each run's fold scores, with the holdout's score beside them."""

    axis: Axis
    strips: list[Strip]
    estimate: EstimateData | None
    """None also where the holdout's score is on another scale than the folds'."""
    notes: str
    overview: Chart | None


def by_period(metric: str, periods: Sequence[PeriodData]) -> Chart | None:
    """Chart each period's estimate and interval. Return None until two periods have one."""
    points = [(at, each.score) for at, each in enumerate(periods) if each.score is not None]
    if len(points) < 2:
        return None
    spans = [(at, i.low, i.high) for at, each in enumerate(periods) if (i := each.interval)]
    ticks = tuple(range(0, len(periods), math.ceil(len(periods) / 4)))  # Four names fit a phone.
    x = Axis(-0.5, len(periods) - 0.5, ticks, tuple(shortened(periods[t].name, 10) for t in ticks))
    y = Axis.over([*(score for _, score in points), *(end for s in spans for end in s[1:])])
    plane = Plane(x, y, "period", metric)
    bars = "".join(plane.line([(at, low), (at, high)]) for at, low, high in spans)
    series = [
        Series("line faint", bars, "95% interval"),
        Series("dot", plane.dots(points), "a period's estimate"),
    ]
    return Chart(f"The {metric} of each period", plane, series)


def learning_curves(report: ReportData) -> list[Chart]:
    """Return a chart for each of up to four logged metrics, with the leading run stressed."""
    by_metric: dict[str, list[tuple[str, list[Pair]]]] = defaultdict(list)
    for run in report.curves:
        for metric, curve in run.curves.items():
            if points := [(float(s), value) for s, value in curve.items() if math.isfinite(value)]:
                by_metric[metric].append((run.run, points))
    found = []
    for metric, ((name, own), *others) in list(by_metric.items())[:_MOST_CURVES]:
        every = [*own, *(point for _, points in others for point in points)]
        x, y = Axis.over((s for s, _ in every), whole=True), Axis.over(value for _, value in every)
        plane = Plane(x, y, "step", metric)
        faint = "".join(plane.line(points) + "h.01" for _, points in others)
        series = [
            Series("line faint", faint, counted(len(others), "other run")),
            Series("line", plane.line(own) + "h.01", shortened(name, 40)),
        ]
        found.append(Chart(f"The logged {metric} by step", plane, series))
    return found


def looks(study: StudyData, holdout: HoldoutData) -> Chart | None:
    """Chart a holdout's scores in the order of its looks. Return None before the second look."""
    price = holdout.price
    if price is None or holdout.look_count < 2:
        return None
    scored = set(holdout.scored_looks)
    scores = {
        look.number: look.scores for look in holdout.looks if look.scores and look.seq in scored
    }
    points = [(at, each.metrics[study.metric]) for at, each in scores.items()]
    levels = [value for value in (price.corrected, price.bound) if value is not None]
    x = Axis.over((1, holdout.look_count), whole=True)
    y = Axis.over([*(score for _, score in points), *levels])
    plane = Plane(x, y, "look", study.metric)

    better, direction = (max, "lower") if study.greater_is_better else (min, "upper")
    records = list(accumulate(points, lambda best, new: (new[0], better(best[1], new[1]))))
    steps = [corner for old, new in pairwise(records) for corner in (old, (new[0], old[1]), new)]
    series = [Series("line faint", plane.line(steps), "best so far")]
    if price.corrected is not None:
        legend = f"corrected {number(price.corrected)}"
        series.append(Series("line dashed", plane.level(price.corrected), legend))
    if price.bound is not None:
        legend = f"95% {direction} bound {number(price.bound)}"
        series.append(Series("line dotted", plane.level(price.bound), legend))

    self_reported = [point for point in points if scores[point[0]].self_reported]
    measured = [point for point in points if not scores[point[0]].self_reported]
    gaps = [
        plane.line([(look.number, y.low), (look.number + look.count - 1, y.low)]) + "h.01"
        for look in holdout.looks
        if look.seq not in scored
    ]
    size = " small" if len(points) > _CROWDED else ""
    # The look's own score knows whether it is rounded for a modeller.
    best = f"best {number(dict(points).get(price.look, price.score))}, at look {price.look}"
    series += [
        Series("mark large", plane.dots([(price.look, price.score)]), best),
        Series("dot" + size, plane.dots(measured), "a look"),
        Series(
            "dot square" + size,
            plane.dots(self_reported),
            "imported" if holdout.imported else "self-reported",
        ),
        Series("line gap", "".join(dict.fromkeys(gaps)), "no score on record"),
    ]
    return Chart(f"The looks in order. {price.text}", plane, series)


def thresholds(trade_off: TradeOff) -> list[Chart]:
    """Chart precision, recall and f1 by threshold. With costs, add a chart of the mean cost."""
    points = sorted({*trade_off.points, trade_off.best}, key=lambda point: point.threshold)
    x, best = Axis.over(point.threshold for point in points), trade_off.best.threshold

    def chart(name: str, y: Axis, styles: dict[str, str]) -> Chart:
        plane = Plane(x, y, "threshold", name)
        upright = plane.line([(best, y.low), (best, y.high)])
        legend = f"best for {trade_off.metric}: {threshold(trade_off.best)}"
        series = [Series("line faint", upright, legend)]
        for metric, style in styles.items():
            # With no true positive, precision may be 0/0.
            shown = [point for point in points if metric != "precision" or point.recall]
            path = plane.line((point.threshold, getattr(point, metric)) for point in shown)
            series.append(Series(style, path, metric))
        return Chart(f"The {', '.join(styles)} by threshold.", plane, series)

    ratio_styles = {"precision": "line", "recall": "line dashed", "f1": "line dotted"}
    charts = [chart("score", Axis.over((0, 1)), ratio_styles)]
    if costs := [point.mean_cost for point in points if point.mean_cost is not None]:
        charts.append(chart("mean_cost", Axis.over((0, *costs)), {"mean_cost": "line"}))
    return charts


def reliability(bins: Sequence[ReliabilityBin]) -> Chart:
    """Chart how often a class was right against the probability that the model gave it."""
    plane = Plane(Axis.over((0, 1)), Axis.over((0, 1)), "predicted probability", "observed")
    points = [(each.predicted, each.observed) for each in bins]
    few = [(each.predicted, each.observed) for each in bins if each.rows < _FEWEST_IN_BIN]
    series = [
        Series("line dashed", plane.line([(0, 0), (1, 1)]), "perfect calibration"),
        Series("dot", plane.dots(p for p in points if p not in few), "a bin of rows"),
        Series("dot square", plane.dots(few), f"fewer than {_FEWEST_IN_BIN} rows"),
    ]
    return Chart("Observed frequency by predicted probability.", plane, series)


def residuals(bands: Sequence[ResidualBand]) -> Chart:
    """Chart the spread of the out-of-fold residuals by predicted value."""
    y = Axis.over((0, *(value for band in bands for value in band.quantiles)))
    plane = Plane(Axis.over(band.predicted for band in bands), y, "predicted", "actual - predicted")

    def bars(low: int, high: int) -> str:
        return "".join(
            plane.line([(b.predicted, b.quantiles[low]), (b.predicted, b.quantiles[high])])
            for b in bands
        )

    series = [
        Series("line dashed", plane.level(0), "no error"),
        Series("line faint", bars(0, 4), "90% of the rows"),
        Series("line box", bars(1, 3), "the middle half"),
        Series("dot", plane.dots((band.predicted, band.quantiles[2]) for band in bands), "median"),
    ]
    return Chart("Residuals by predicted value.", plane, series)


def run_plot(report: ReportData) -> RunPlot:
    """Plot the fold scores of the best runs and of the estimate's run, beside the estimate."""
    ranking, runs = report.ranking, _plotted_runs(report)
    metric = ranking.metric
    # A total grows with the rows, and a fold has another number of rows than a holdout.
    same_scale = metric == report.study.metric and not report.study.metric_is_total
    estimate = report.estimate if same_scale else None
    of_holdout = [estimate.score] if estimate else []
    if estimate and (interval := estimate.scores.interval):
        of_holdout += [interval.low, interval.high]
    drawn = {run.id: run.cv[metric] for run in runs if run.has_current_cv}
    values = [value for cv in drawn.values() for value in _finite_scores(cv)]
    of_winner = _finite_scores(ranking.ranked[0].cv[metric]) if ranking.ranked else []
    leading_scores = [*of_holdout, *of_winner]
    near = _near(leading_scores, values)
    axis = Axis.over([*of_holdout, *near])

    settings = varied_parameters(runs)
    leading_id = report.leading_run.id if report.estimate and report.leading_run else None
    strips = []
    for run in runs:
        cv = drawn.get(run.id)
        folds = sorted(filter(math.isfinite, cv.folds)) if cv else []
        strip = Strip(
            text=phrases.ranking_cells(ranking, run),
            settings=settings[run.id],
            leading=run.id == leading_id,
            folds=sorted(set(map(axis.at, _spread_over(folds, _MOST_FOLDS)))),
            mean=axis.at(cv.mean) if cv and math.isfinite(cv.mean) else None,
        )
        strips.append(strip)

    notes = [phrases.ranking_notes(ranking, runs)]
    if any(len(cv.folds) > _MOST_FOLDS for cv in drawn.values()):
        notes.append(f"Of more than {_MOST_FOLDS} folds, evenly spaced quantiles are drawn.")
    if len(near) < len(values):
        notes.append("An arrow stands for scores far beyond the axis.")
    if report.estimate and not estimate:
        notes.append("The holdout's score is on another scale than the folds', and is not drawn.")
    overview = _overview(ranking, leading_scores)
    return RunPlot(axis, strips, estimate, " ".join(filter(None, notes)), overview)


def _plotted_runs(report: ReportData) -> list[RunData]:
    """Return the first 20 runs, at most 5 of them unranked, and the leading run if it is later."""
    runs = report.ranking.runs
    most = min(_MOST_RUNS, len(report.ranking.ranked) + _MOST_UNRANKED)
    leading_id = report.leading_run.id if report.leading_run else None
    return [*runs[:most], *(run for run in runs[most:] if run.id == leading_id)]


def _finite_scores(cv: FoldScores) -> list[float]:
    return list(filter(math.isfinite, (*cv.folds, cv.mean)))


def _near(leading_scores: list[float], values: list[float]) -> list[float]:
    """Return the values that are close enough to the leading scores to share their axis.

    The reach is 30 times the range of the leading scores, or their size if that is more. A run that
    diverged would otherwise squeeze all others into one point.
    """
    if not leading_scores:
        return values
    low, high = min(leading_scores), max(leading_scores)
    reach = max(_REACH * (high - low), abs(low), abs(high)) or math.inf
    return [value for value in values if low - reach <= value <= high + reach]


def _overview(ranking: RankingData, leading_scores: list[float]) -> Chart | None:
    """Chart the CV score by rank, if there are too many ranked runs to give each a row."""
    ranked = ranking.ranked
    if len(ranked) <= _MOST_RUNS:
        return None
    ranks = _spread_over(range(1, len(ranked) + 1), _MOST_RANKS)
    scores = [(rank, ranked[int(rank) - 1].cv[ranking.metric]) for rank in ranks]
    y = Axis.over(
        _near(leading_scores, [value for _, cv in scores for value in _finite_scores(cv)])
    )
    plane = Plane(Axis.over(ranks, whole=True), y, "rank", f"{ranking.method} {ranking.metric}")
    scores = [(rank, cv) for rank, cv in scores if y.low <= cv.mean <= y.high]
    ranges = (plane.line([(r, min(cv.folds)), (r, max(cv.folds))]) for r, cv in scores if cv.folds)
    some = f", of {len(ranks)} evenly spaced runs" if len(ranks) < len(ranked) else ""
    series = [
        Series("line faint", "".join(ranges), f"lowest to highest fold{some}"),
        Series("line", plane.line((rank, cv.mean) for rank, cv in scores), ranking.score_title),
    ]
    return Chart(
        f"The {ranking.method} scores of all {counted(len(ranked), 'ranked run')}.", plane, series
    )


def _spread_over(values: Sequence[float], most: int) -> list[float]:
    """Return at most `most` of the values, evenly spaced from the first to the last."""
    if len(values) <= most:
        return list(values)
    return [values[round(step * (len(values) - 1) / (most - 1))] for step in range(most)]
