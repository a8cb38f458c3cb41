"""What a metric was given, as predictions for a holdout."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard import parameters
from holdout_guard.data import labels
from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.errors import BadInput
from holdout_guard.evaluation import estimators
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.looking.attempt import Asked, Attempt
from holdout_guard.looking.observing import Sighting
from holdout_guard.problem import Problem
from holdout_guard.stored import Kept
from holdout_guard.watching.models import Output
from holdout_guard.watching.rows import Positions
from holdout_guard.watching.ties import Held
from holdout_guard.watching.vectors import Translation, labels_of, translation


@dataclass(frozen=True, eq=False)
class Scoring:
    """One call's true labels, and what it compared them with."""

    truth: NDArray[Any]
    shown: NDArray[Any]
    output: Output
    """What `shown` is, or was made from."""
    rows: Positions

    @property
    def subject(self) -> str:
        """Equal for calls on the same rows with the labels in the same form."""
        return parameters.digest(self.rows.tobytes(), row_fingerprints(self.truth).tobytes())

    def sighting(self, held: Held, problem: Problem) -> Sighting:
        places = held.at(self.rows)
        inside = np.flatnonzero(places >= 0)
        order = inside[np.argsort(places[inside], kind="stable")]
        of_labels = self._are_labels(problem)
        predictions = None
        if np.array_equal(places[order], np.arange(len(held.row_ids))):
            regression = problem.task == "regression"
            back = translation(self.truth[order], held.labels, regression=regression)
            with suppress(BadInput):
                predictions = back and self._predictions(order, back, problem, of_labels)
        if predictions:
            return Sighting(self._attempt(Kept(held.row_ids, predictions)), of_labels)
        ids = held.row_ids[places[order]]
        digest = parameters.digest(ids.tobytes(), row_fingerprints(self.shown[order]).tobytes())
        return Sighting(self._attempt(Kept(ids[:0], Predictions(ids[:0]))), of_labels, digest)

    def _attempt(self, kept: Kept) -> Attempt:
        fitted, forms = self.output.fitted, self.output.forms
        inputs = estimators.inputs_of(forms[0], None) if forms else None
        return Attempt(kept, Asked(), None, fitted.model, fitted.params, inputs, fitted.rows_seen)

    def _are_labels(self, problem: Problem) -> bool:
        """Or else numbers that rank the rows."""
        shown, classes = labels_of(self.shown), self.output.fitted.classes
        if shown is None or problem.task == "regression" or shown.dtype.kind != "f":
            return shown is not None
        # A tree's probabilities can all be 0 or 1.
        if self.output.method == "predict_proba" and self.output.gave(
            self.shown, None, exactly=True
        ):
            return False
        known = {*pd.unique(self.truth).tolist(), *(() if classes is None else classes.tolist())}
        return bool((shown % 1 == 0).all()) or set(shown.tolist()) <= known

    def _predictions(
        self, order: Positions, back: Translation, problem: Problem, of_labels: bool
    ) -> Predictions | None:
        rows, output = len(order), self.output
        if of_labels:
            shown = np.asarray(labels_of(self.shown))[order]
            if problem.task == "regression" and labels.numbers(shown) is None:
                return None
            values = estimators.values_of(back(shown), rows, problem)
            return Predictions(values) if np.isfinite(values).all() else None
        if problem.task == "regression":
            return None
        own = output.method in ("predict_proba", "decision_function")
        numbers = output.values if own and len(output.values) == len(self.shown) else self.shown
        classes = output.fitted.classes if own else None
        classes = back(np.unique(self.truth) if classes is None else classes)
        if output.method == "decision_function":
            if numbers.ndim != 1 or len(classes) != 2:
                return None
            second = estimators.values_of(classes, 2, problem)[1]
            margin = numbers[order].astype(np.float64) * (1 if second == 1 else -1)
            return Predictions((margin > 0).astype(np.int64), margin=margin)
        if labels.numbers(numbers.ravel()) is None:
            return None
        if numbers.ndim == 1:
            numbers = np.column_stack([1 - numbers, numbers])
        proba = estimators.proba_of(numbers[order], rows, problem, classes)
        return Predictions(proba.argmax(axis=1), proba)
