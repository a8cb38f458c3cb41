"""A regression's residuals, summed up in a size that does not grow with the rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.problem import Problem
from holdout_guard.records import ResidualBand

_MOST_BANDS, _FEWEST_ROWS = 20, 20
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def residual_bands(
    problem: Problem, truth: NDArray[Any], predicted: NDArray[Any]
) -> tuple[ResidualBand, ...]:
    """Slices of about equal size, rising. Equal predictions stay together."""
    if problem.task != "regression":
        return ()
    count = min(_MOST_BANDS, max(1, len(truth) // _FEWEST_ROWS))
    edges = np.quantile(predicted, np.arange(1, count) / count)
    slices, errors = np.searchsorted(edges, predicted), truth - predicted
    return tuple(
        ResidualBand(
            float(np.median(predicted[rows])), tuple(np.quantile(errors[rows], _LEVELS).tolist())
        )
        for rows in (slices == each for each in np.unique(slices))
    )
