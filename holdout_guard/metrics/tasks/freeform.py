"""The task of predicting any value for each row, such as a language model's answer."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.sources import containers, serialization
from holdout_guard.errors import BadInput
from holdout_guard.ledger.records import ScoringRules
from holdout_guard.metrics import answers
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.tasks.base import Task
from holdout_guard.metrics.uncertainty.resampling import Floats


class Freeform(Task):
    """Any value for each row, such as a text, a list of accepted answers or a ranking."""

    name, default_metric, estimator_score = "freeform", "exact_match", "exact_match"
    built_in: ClassVar = {"exact_match": answers.ExactMatch("exact_match", ("freeform",))}
    predicts_labels = False

    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        return self.rules

    def encode(self, values: NDArray[Any]) -> EncodedLabels:
        return answers.plain(values)

    def decode(self, y_true: EncodedLabels) -> NDArray[Any]:
        return answers.plain(y_true)

    def parse(self, predicted: Any, rows: int) -> EncodedLabels:
        if containers.is_frame(predicted):
            predicted = containers.as_array(predicted)
        if len(predicted) != rows:
            raise BadInput(
                f"Expected one prediction for each of {rows} rows, and got {len(predicted)}. "
                "Predict exactly the rows that are scored, in their order."
            )
        values = answers.plain(predicted)
        if missing := int(pd.isna(values).sum()):
            raise BadInput(
                f"{missing} of the {rows} predictions are missing. Where the model gave no "
                'answer, pass an empty text, "".'
            )
        serialization.pack_cells(values)  # It refuses what the ledger could not keep.
        return values

    def as_predictions(self, encoded: EncodedLabels) -> Predictions:
        return Predictions(answers.codes(encoded), answers=encoded)

    def as_numbers(self, y_true: EncodedLabels) -> NDArray[np.float64]:
        return answers.codes(y_true).astype(np.float64)

    def check_derived(self, y_true: EncodedLabels, train: EncodedLabels) -> None:
        if not np.isin(answers.codes(y_true), answers.codes(train)).all():
            raise BadInput(
                "y is not the study's target, so its scores could not be ranked with the others. "
                "Pass the labels of study.train."
            )

    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        """Predict the commonest reference for every row."""
        _, firsts, codes = np.unique(answers.codes(train), return_index=True, return_inverse=True)
        counts = np.bincount(codes, weights)
        commonest = self.as_predictions(train[[firsts[counts.argmax()]]])
        return commonest.take(np.zeros(rows, np.intp))
