"""Scores the rows by the values of a column, and tests whether a slice does worse than the rest."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray
from scipy import special

from holdout_guard.data.sources import containers
from holdout_guard.errors import Argument, BadInput, suggest
from holdout_guard.ledger.records import FEWEST_FOR_INTERVAL, FEWEST_FOR_SCORE, Label, Slice
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty.intervals import TAIL
from holdout_guard.metrics.uncertainty.resampling import ALPHA, Clusters

MOST_VALUES = 100
"""A column with more values is refused, since its slices would be too many to read."""
_MOST_NUMBERS = 20
"""A numeric column with more distinct values is a quantity, and is cut at its quartiles."""
_BY = Argument("by")

Part = tuple[Label | None, NDArray[np.intp]]
"""A column's value, or None for a missing one, and the positions of the rows that have it."""


def checked_columns(by: Any, X: Any) -> tuple[str, ...]:
    """Return the names in the argument `by`. Raise `BadInput` if X cannot be sliced by one."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str | int) for name in names):
        raise BadInput(_BY, " takes the name of a column, or a list of names.")
    asked = tuple(dict.fromkeys(map(str, names)))
    for name in asked:
        parts_of(X, name)
    return asked


def parts_of(X: Any, name: str) -> list[Part]:
    """Return each value of a column with its rows, sorted by value and with missing values last.

    Raise `BadInput` if X has no such column, or the column has more than `MOST_VALUES` values.
    """
    names = list(map(str, containers.column_names(X)))
    if not names:
        raise BadInput(_BY, " needs rows with named columns, such as those of a data frame.")
    if names.count(name) != 1:
        raise BadInput(
            _BY,
            f" is {name!r}, but no feature has that name, or several have. ",
            suggest(name, names),
        )
    values = pd.Series(containers.as_array(X[containers.column_names(X)[names.index(name)]]))
    known = values.dropna().infer_objects()
    if known.dtype.kind not in "biuf" or not np.isfinite(known).all():
        known = known.map(str)
    elif known.nunique() > _MOST_NUMBERS:
        known = _quartiles(known)
    if (count := known.nunique()) > MOST_VALUES:
        raise BadInput(
            _BY,
            f" is {name!r}, which has {count:,} values. A score can be sliced by at most "
            f"{MOST_VALUES} values, so choose a column with fewer.",
        )
    parts: list[Part] = [
        (value.item() if isinstance(value, np.generic) else value, rows.index.to_numpy())
        for value, rows in known.groupby(known, observed=True)
    ]
    missing = np.flatnonzero(values.isna())
    return [*parts, (None, missing)] if len(missing) else parts


def scored(
    metric: BaseMetric,
    y_true: EncodedLabels,
    predictions: Predictions,
    clusters: Clusters,
    by: str,
    parts: Sequence[Part],
) -> Iterator[Slice]:
    """Yield a scored `Slice` for each value of the column `by`.

    Small slices show less, since their scores would give single labels away. The smallest are
    pooled without their values, which could name a person.
    """
    shown = [
        (Slice(by, value, len(rows)), rows)
        for value, rows in parts
        if len(rows) >= FEWEST_FOR_INTERVAL
    ]
    if small := [rows for _, rows in parts if len(rows) < FEWEST_FOR_INTERVAL]:
        pool = np.sort(np.concatenate(small))
        shown.append((Slice(by, None, len(pool), pooled=True), pool))
    for found, rows in shown:
        if len(rows) >= FEWEST_FOR_INTERVAL:
            sample = y_true[rows], predictions.take(rows)
            interval, needs = metric.interval_or_needs(*sample, clusters.take(rows))
            found = found.replace(interval=interval, interval_needs=needs)
            undefined_fraction = (
                metric.has_exact_interval and clusters.independent and not found.interval
            )
            if len(rows) >= FEWEST_FOR_SCORE and not undefined_fraction:
                found = found.replace(score=metric.score(*sample))
            found = found.replace(p_value=_p_value(metric, y_true, predictions, clusters, rows))
        yield found


def with_flags(slices: Sequence[Slice]) -> tuple[Slice, ...]:
    """Flag the slices that do significantly worse, with a Bonferroni correction over all slices."""
    tested = sum(each.p_value is not None for each in slices)
    return tuple(
        each.replace(flagged=each.p_value is not None and each.p_value * tested <= ALPHA)
        for each in slices
    )


def _quartiles(numbers: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return each number's quartile as a category, named by its least and its greatest number."""
    cuts = np.unique(np.quantile(numbers, [0.25, 0.5, 0.75], method="lower"))
    codes = np.searchsorted(cuts, numbers)
    spans = (numbers[(numbers > a) & (numbers <= b)] for a, b in pairwise([-np.inf, *cuts, np.inf]))
    ends = [dict.fromkeys((span.min(), span.max())) for span in spans if len(span)]
    for digits in (6, 12, 17):  # As many as it takes to tell the quarters apart.
        names = [" to ".join(f"{end:.{digits}g}" for end in pair) for pair in ends]
        if len(set(names)) == len(names):
            break
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names)), index=numbers.index)


def _p_value(
    metric: BaseMetric,
    y_true: EncodedLabels,
    predictions: Predictions,
    clusters: Clusters,
    rows: NDArray[np.intp],
) -> float | None:
    """Return the one-sided p-value that these rows score worse than the others, or None.

    Accuracy on independent rows gets Fisher's exact test. Anything else gets a z-test, with
    standard errors recovered from the two confidence intervals (the MOVER method).
    """
    others = np.setdiff1d(np.arange(len(y_true)), rows, assume_unique=True)
    if len(others) < FEWEST_FOR_INTERVAL:
        return None
    hits = metric.unweighted_hits(y_true, predictions)
    if hits is not None and clusters.independent:  # Fisher's exact test.
        return float(scipy.stats.hypergeom.cdf(hits[rows].sum(), len(hits), hits.sum(), len(rows)))
    is_total, gap, half_widths = metric.is_total(y_true, predictions), 0.0, []
    for positions, towards in ((rows, metric.sign), (others, -metric.sign)):
        sample = y_true[positions], predictions.take(positions)
        score, interval = metric.score(*sample), metric.interval(*sample, clusters.take(positions))
        if score is None or interval is None:
            return None
        size = len(positions) if is_total else 1
        gap -= towards * score / size
        # Intervals are asymmetric, so use the half that points towards the other score.
        half_widths.append(abs((interval.high if towards > 0 else interval.low) - score) / size)
    error = math.hypot(*half_widths) / -special.ndtri(TAIL)
    return float(special.ndtr(-gap / error)) if error else 1.0
