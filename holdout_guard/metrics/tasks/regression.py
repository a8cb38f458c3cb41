"""The task of predicting one number for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.errors import BadInput
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import OutOfFold, ScoringRules
from holdout_guard.metrics.analysis import diagnostics
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.tasks.base import Task, one_for_each_row
from holdout_guard.metrics.uncertainty.resampling import Floats


class Regression(Task):
    """One number for each row."""

    name, default_metric, estimator_score = "regression", "rmse", "r2"

    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        y_true = self.encode(values)
        return self.rules.replace(target_scale=self.rules.target_scale or target_scale(y_true))

    def encode(self, values: NDArray[Any]) -> EncodedLabels:
        floats = labels.numbers(values)
        if floats is None or not np.isfinite(floats).all():
            raise BadInput(
                "A regression target must hold finite numbers only. Convert any text to numbers, "
                "and drop the rows with an infinite value."
            )
        return floats

    def decode(self, y_true: EncodedLabels) -> NDArray[Any]:
        return y_true.copy()

    def parse(self, predicted: Any, rows: int) -> EncodedLabels:
        floats = labels.numbers(one_for_each_row(predicted, rows))
        if floats is None:
            raise BadInput("This study is a regression, so every prediction must be a number.")
        return floats

    def check_derived(self, y_true: EncodedLabels, train: EncodedLabels) -> None:
        """Raise `BadInput` unless at least half of the labels occur among the training labels.

        A transformed target shares almost no values with the original. They are compared as
        float32, so that a cast does not count as a transformation.
        """
        if np.isin(y_true.astype("f4"), train.astype("f4")).mean() < 0.5:
            raise BadInput(
                "y is not the study's target, so its scores could not be ranked with the others. "
                "To fit on another scale, use sklearn.compose.TransformedTargetRegressor."
            )

    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        return Predictions(np.full(rows, metric.best_constant(train, weights), dtype=np.float64))

    def prediction_scale(self, train: EncodedLabels) -> float:
        return float(train.std())

    def out_of_fold(self, y_true: EncodedLabels, predictions: Predictions) -> OutOfFold:
        residuals = diagnostics.residual_bands(y_true, predictions.values)
        return super().out_of_fold(y_true, predictions).replace(residuals=residuals)


def target_scale(values: NDArray[np.float64]) -> str:
    """Return a short hash of a target's 10%, 50% and 90% quantiles and standard deviation.

    Scores are comparable only on one scale. Four significant digits keep rounding from changing it.
    """
    return parameters.digest(
        [f"{q:.4g}" for q in np.quantile(values, [0.1, 0.5, 0.9])], f"{values.std():.4g}"
    )[:8]
