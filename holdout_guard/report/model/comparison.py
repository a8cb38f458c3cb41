"""`Comparison`, the difference between two runs' scores, in words and as JSON."""

from dataclasses import dataclass
from typing import Any

from holdout_guard.ledger import parameters
from holdout_guard.report.model.slices import interval_text
from holdout_guard.report.model.strict_json import Json
from holdout_guard.text import number, printable, shortened

CAVEAT = (
    "A difference is the first run's score less the second's. Runs that are not told apart are "
    "not shown to be equal, and no interval allows for having picked the pair."
)
_MOST_SETTINGS = 8


@dataclass(frozen=True, repr=False)
class Comparison:
    """The difference between two runs on the same rows, as `Study.compare` returns it.

    Printing a comparison gives the difference, its interval and the verdict. The interval does not
    allow for your having picked this pair from many runs.

    Attributes:
        a: The first run's name.
        b: The second run's name.
        metric: The metric that was compared: the study's, or else the first cross-validation metric
            that both runs have.
        difference: The score of `a` minus the score of `b`.
        interval: The 95% confidence interval of the difference, as `(low, high)`, or None.
        better: `"a"` or `"b"`. None if the evidence does not tell the runs apart, which does not
            show that they are equal.
        source: Where the runs were compared: a holdout's name, `"validation"` or `"cv"`.
        stamp: That holdout's stamp. None if the source is not a holdout.
        params: The two values of each parameter that differs. None stands for a parameter that one
            run lacks.
        columns: Under `"a"` and `"b"`, the columns that only that run used. None if unknown.
        interval_needs: If there is too little data for an interval, what one would need, such as
            `"30 rows"`. Otherwise None.
        models: The names of the two runs' kinds of model, if they differ. Otherwise None.

    Examples:
        >>> scores = study.run("forest").log_cv([0.91, 0.88, 0.94, 0.90, 0.92])
        >>> scores = study.run("linear").log_cv([0.81, 0.80, 0.83, 0.79, 0.84])
        >>> comparison = study.compare("forest", "linear")
        >>> comparison.better, comparison.source
        ('a', 'cv')
    """

    a: str
    b: str
    metric: str
    difference: float
    interval: tuple[float, float] | None
    better: str | None
    source: str
    stamp: str | None
    params: dict[str, tuple[Any, Any]]
    columns: dict[str, list[str]] | None
    interval_needs: str | None = None
    models: tuple[str, str] | None = None

    def __repr__(self) -> str:
        return printable(" ".join((headline(self), *_differing_settings(self))))


def plain_params(comparison: Comparison) -> dict[str, tuple[Any, Any]]:
    """Return the differing parameters as values of strict JSON."""
    return {
        name: (parameters.plain(parameters.store(one)), parameters.plain(parameters.store(other)))
        for name, (one, other) in comparison.params.items()
    }


def as_json(comparison: Comparison) -> Json:
    fields = {name: value for name, value in vars(comparison).items() if name != "models"}
    return fields | {
        "interval": comparison.interval and list(comparison.interval),
        "params": {name: list(pair) for name, pair in plain_params(comparison).items()},
    }


def headline(comparison: Comparison) -> str:
    """Return the difference with its interval, followed by the verdict."""
    interval = "no interval"
    if comparison.interval:
        interval = f"95% interval {interval_text(comparison.interval)}"
    elif comparison.interval_needs:
        interval = f"an interval needs at least {comparison.interval_needs}"
    return (
        f'"{comparison.a}" less "{comparison.b}": {comparison.metric} '
        f"{number(comparison.difference)} ({interval}). {verdict(comparison)}"
    )


def verdict(comparison: Comparison) -> str:
    """Say which run is better and on which rows. A holdout's stamp follows."""
    where = "On the validation set" if comparison.source == "validation" else "By cross-validation"
    if comparison.stamp:
        where = f'On the holdout "{comparison.source}"'
    outcome = "they are not told apart"
    if comparison.better:
        outcome = f'"{better_run(comparison)}" is better'
    return f"{where}, {outcome}. {comparison.stamp or ''}".rstrip()


def better_run(comparison: Comparison) -> str | None:
    """Return the name of the better run, or None if the runs are not told apart."""
    if comparison.better is None:
        return None
    return comparison.a if comparison.better == "a" else comparison.b


def _differing_settings(comparison: Comparison) -> list[str]:
    """Return one sentence for the models or parameters that differ, and one for each run's columns.

    Unlike models share few parameters, so theirs are not listed.
    """
    lists = {
        "Parameters": [
            f"{name} {shortened(repr(one), 40)} against {shortened(repr(other), 40)}"
            for name, (one, other) in comparison.params.items()
        ]
    }
    if comparison.models:
        lists = {"Models": [" against ".join(comparison.models)]}
    if comparison.columns:
        lists[f'Columns of "{comparison.a}" alone'] = comparison.columns["a"]
        lists[f'Columns of "{comparison.b}" alone'] = comparison.columns["b"]
    sentences = []
    for title, items in lists.items():
        more = f" and {len(items) - _MOST_SETTINGS} more" if len(items) > _MOST_SETTINGS else ""
        if items:
            sentences.append(f"{title}: {', '.join(items[:_MOST_SETTINGS])}{more}.")
    return sentences
