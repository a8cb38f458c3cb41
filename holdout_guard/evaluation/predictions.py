"""One model's predictions for a set of rows, in the form that metrics take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.problem import NEED_PROBABILITIES, NEED_RANKING

TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Predictions:
    values: NDArray[Any]
    """Class codes, or the predicted numbers for regression."""
    proba: NDArray[np.float64] | None = None
    """One column for each class code."""
    margin: NDArray[np.float64] | None = None
    """A binary model's decision function: higher speaks for class code 1."""

    def supports(self, metric: str) -> bool:
        if metric in NEED_PROBABILITIES:
            return self.proba is not None
        return metric not in NEED_RANKING or self.proba is not None or self.margin is not None

    def ranking(self, positive: int) -> NDArray[np.float64]:
        """Numbers that rise with the model's belief in the positive class."""
        if self.proba is not None:
            return self.proba[:, positive]
        assert self.margin is not None
        return self.margin if positive == 1 else -self.margin

    def take(self, rows: NDArray[Any]) -> "Predictions":
        return Predictions(
            self.values[rows],
            None if self.proba is None else self.proba[rows],
            None if self.margin is None else self.margin[rows],
        )

    def covers(self, other: "Predictions", scale: float) -> bool:
        """Whether `other` says the same as these predictions, or less.

        `scale` is the training target's standard deviation for regression, and 0 for classes.
        """
        return (
            _agree(self.values, other.values, TOLERANCE * scale)
            and _agree(self.proba, other.proba, TOLERANCE)
            and _agree(self.margin, other.margin, TOLERANCE)
        )


def _agree(known: NDArray[Any] | None, asked: NDArray[Any] | None, tolerance: float) -> bool:
    if asked is None:
        return True
    if known is None or known.shape != asked.shape:
        return False
    return bool(np.all(np.abs(known - asked) <= tolerance))
