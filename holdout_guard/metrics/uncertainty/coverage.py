"""Decides when a sample is too small for a 95% confidence interval to cover the true score.

Each check raises `CannotCover`, which `BaseMetric.interval` turns into no interval. The simulations
in docs/explanation/intervals.md measure the coverage that these thresholds give.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.metrics.uncertainty.resampling import Clusters, Floats

FEWEST_UNITS = 30
"""With 95% probability, 30 rows or groups include a kind that makes up a tenth of all."""
_MOST_CLASS_BIAS = 0.6
"""The most that 1/m may add up to over classes of m rows: 17 rows each for 10 classes."""
_MOST_RESAMPLING_BIAS = 0.5
"""How many standard deviations the mean of the resampled scores may lie from the score."""


class CannotCover(Exception):
    """No interval can cover on this sample. `needs` completes "an interval needs at least"."""

    def __init__(self, needs: str) -> None:
        self.needs = needs
        super().__init__(needs)


class TooSmall(CannotCover):
    """The sample has fewer rows or groups than an interval needs."""

    def __init__(self, count: float, unit: str = "rows") -> None:
        super().__init__(f"{math.ceil(count):,} {unit}")


def require_units(clusters: Clusters, rows: int) -> None:
    """Require enough rows or groups for a score that has no worst case.

    A bounded score allows for an unseen group by assuming the worst of it. An unbounded one can
    only go by the groups that were drawn.
    """
    grouped = not clusters.independent and not clusters.is_series(rows)
    if (clusters.count(rows) if grouped else rows) < FEWEST_UNITS:
        raise TooSmall(FEWEST_UNITS, "groups" if grouped else "rows")


def require_class_sizes(sizes: NDArray[Any], rows: int, *, by_size: bool = False) -> None:
    """Require enough rows in each class for an average of the classes' ratios.

    A ratio on m rows is off by about 1/m, always in the same direction. Averaging many classes
    shrinks the standard error but not that bias, so the more classes there are, the more rows each
    needs. `by_size` says that the average weighs the classes by their sizes.
    """
    counts = np.maximum(sizes[sizes > 0] if by_size else sizes, 0.5)
    weights = counts if by_size else np.ones(len(counts))
    # Up to a constant, this is the squared bias over the variance. It falls as 1 / rows.
    bias = np.sum(weights / counts) ** 2 / np.sum(weights**2 / counts)
    if bias > _MOST_CLASS_BIAS:
        raise TooSmall(rows * bias / _MOST_CLASS_BIAS)


def require_centred(score: float, resampled: Floats, rows: int) -> None:
    """Require that the bootstrap shows little bias in a user's function.

    Resampled scores are off the sample's score by about as much as that is off the true score. Bias
    over standard error falls as the root of the rows, which gives the rows that are needed.
    """
    spread = float(resampled.std())
    if spread <= 1e-9 * abs(score):
        return
    bias = abs(float(resampled.mean()) - score) / spread
    if bias > _MOST_RESAMPLING_BIAS:
        raise TooSmall(rows * (bias / _MOST_RESAMPLING_BIAS) ** 2)


def require_labels_clear_of_zero(
    y_true: Floats, score_with_label_times: Callable[[float], float | None]
) -> None:
    """Require labels that stay away from 0, if the metric divides by them as MAPE does.

    One undrawn label near 0 can outweigh all other rows, and no sample shows how near it is. The
    callable gives the score with one label multiplied by a factor. Each tenfold shrinking moves a
    score that divides by the label ten times as far as the last, and any other score no further.
    """
    sizes = np.abs(y_true)
    if (sizes.min(axis=0) >= np.quantile(sizes, 0.25, axis=0) / 2).all():
        return
    scores = np.array([score_with_label_times(factor) for factor in (0.1, 0.01, 0.001)], float)
    first, second = np.abs(np.diff(scores))
    if second > 3 * first and first > 1e-9 * abs(scores[0]):
        raise CannotCover(
            "half the lower quartile as the smallest label, since the metric divides by labels"
        )
