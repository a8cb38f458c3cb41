"""The tasks whose target has several columns: multi-output regression and multilabel."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.ledger.records import ScoringRules
from holdout_guard.metrics import outputs
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.tasks.base import Task
from holdout_guard.metrics.uncertainty.resampling import Floats


class Multioutput(Task):
    """A number for each row in each of several columns."""

    name, default_metric, estimator_score = "multioutput", "rmse", "r2"
    built_in: ClassVar = outputs.MULTIOUTPUT

    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        self.encode(values)
        return self.rules

    def encode(self, values: NDArray[Any]) -> EncodedLabels:
        table = self._table(values, "The target")
        if not np.isfinite(table).all():
            raise BadInput(
                f"A {self.name} target must hold finite numbers only. Drop the rows with other "
                "values, or fill them in."
            )
        return table

    def decode(self, y_true: EncodedLabels) -> NDArray[Any]:
        return y_true.copy()

    def parse(self, predicted: Any, rows: int) -> EncodedLabels:
        named = {str(name): name for name in containers.column_names(predicted)}
        if named.keys() == set(self.rules.outputs):
            predicted = predicted[[named[name] for name in self.rules.outputs]]
        dense = containers.as_dense(predicted)
        table = self._table(containers.as_array(dense), "The predictions")
        if len(table) != rows:
            raise BadInput(
                f"Expected predictions for {rows} rows, and got {len(table)}. Predict exactly the "
                "rows that are scored, in their order."
            )
        return table

    def as_numbers(self, y_true: EncodedLabels) -> NDArray[np.float64]:
        """Sum each row's outputs with distinct weights, so that swapping two changes the sum."""
        return np.asarray(y_true @ np.sqrt(np.arange(2, y_true.shape[1] + 2)))

    def check_derived(self, y_true: EncodedLabels, train: EncodedLabels) -> None:
        if np.isin(y_true.astype("f4"), train.astype("f4")).mean() < 0.5:
            raise BadInput(
                "y is not the study's target, so its scores could not be ranked with the others. "
                "Pass the labels of study.train."
            )

    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        return Predictions(
            np.tile([metric.best_constant(column, weights) for column in train.T], (rows, 1))
        )

    def prediction_scale(self, train: EncodedLabels) -> float:
        """Return the smallest standard deviation among the outputs that vary."""
        spreads = train.std(axis=0)
        return float(spreads[spreads > 0].min(initial=spreads.max()))

    def _table(self, values: NDArray[Any], what: str) -> EncodedLabels:
        """Return the values with the shape (rows, outputs). `what` names them in a `BadInput`."""
        width = len(self.rules.outputs)
        try:
            table = np.array(values if values.ndim > 1 else values.tolist(), dtype=np.float64)
        except (TypeError, ValueError):
            table = np.zeros(0)
        if table.shape[1:] != (width,):
            raise BadInput(
                f"{what} must have a number for each of the {width} outputs in each row."
            )
        return table


class Multilabel(Multioutput):
    """Any number of labels for each row, as a column of 0 and 1 for each label."""

    name, default_metric, estimator_score = "multilabel", "accuracy", "accuracy"
    built_in: ClassVar = outputs.MULTILABEL

    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        """Predict the best of three label sets: the commonest, the majority labels, or all."""
        sets, codes = np.unique(train, axis=0, return_inverse=True)
        counts, frequencies = np.bincount(codes.ravel(), weights), np.average(train, 0, weights)
        options = [sets[counts.argmax()], frequencies > 0.5, np.ones(train.shape[1])]

        def constant(labels: NDArray[Any], size: int) -> Predictions:
            return Predictions(np.tile(labels.astype(np.int64), (size, 1)))

        def signed_score(labels: NDArray[Any]) -> float:
            score = metric.score(train, constant(labels, len(train)).weighted_by(weights))
            return -np.inf if score is None else metric.sign * score

        return constant(max(options, key=signed_score), rows)

    def prediction_scale(self, train: EncodedLabels) -> float:
        return 0.0

    def _table(self, values: NDArray[Any], what: str) -> EncodedLabels:
        table = super()._table(values, what)
        if not np.isin(table, (0, 1)).all():
            raise BadInput(
                f"{what} of a multilabel study must be 0 or 1, not probabilities. Apply a "
                "threshold first."
            )
        return table.astype(np.int64)
