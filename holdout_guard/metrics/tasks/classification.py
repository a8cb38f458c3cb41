"""The tasks of predicting one class for each row: multiclass and binary."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.data.sources import containers
from holdout_guard.errors import Argument, BadInput, Either, Message
from holdout_guard.ledger.records import Label, OutOfFold, Scores, ScoringRules
from holdout_guard.metrics import probabilities
from holdout_guard.metrics.analysis import diagnostics
from holdout_guard.metrics.builtin.calibration import reliability
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.probabilities import Probabilities
from holdout_guard.metrics.tasks.base import Task, one_for_each_row
from holdout_guard.metrics.uncertainty.resampling import Floats

AS_REGRESSION = Argument("task", "regression")


class Multiclass(Task):
    """One of several classes for each row. A label is encoded as its place in `rules.classes`."""

    name, default_metric, estimator_score = "multiclass", "accuracy", "accuracy"
    has_classes = True

    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        """Return the rules with the known classes in their order, followed by any new ones.

        A known class takes the type that it has in `values`, so 1.0 becomes 1 if the labels are
        ints.
        """
        found = labels.classes_of(values)
        current = {label: label for label in found}
        classes = tuple(dict.fromkeys(current.get(c, c) for c in (*self.rules.classes, *found)))
        if len(classes) < 2:
            raise BadInput(
                "The target has the same value in every row, so there is nothing to predict. "
                "Check that the right column is the target."
            )
        fractions = any(isinstance(label, float) and label % 1 for label in classes)
        if fractions and len(classes) > labels.MOST_WHOLE_CLASSES:
            advice = ("Use ", AS_REGRESSION, " and one of its metrics.")
            raise BadInput("The target is continuous, so its values cannot be classes. ", *advice)
        return self.rules.replace(classes=classes)

    def encode(self, values: NDArray[Any]) -> EncodedLabels:
        return labels.encode(values, self.rules.classes)

    def decode(self, y_true: EncodedLabels) -> NDArray[Any]:
        return np.array(self.rules.classes)[y_true]

    def parse(self, predicted: Any, rows: int) -> EncodedLabels:
        values, known = one_for_each_row(predicted, rows), self.rules.classes
        try:
            codes = self.encode(values)
        except TypeError:
            raise BadInput(
                f"Expected one label for each of {rows} rows, and got lists. Pass a single label "
                "for each row."
            ) from None
        if unknown := int((codes < 0).sum()):
            floats = labels.numbers(values)
            advice: Message = ("Give each prediction as one of those classes.",)
            if floats is not None and (np.nan_to_num(floats) % 1 != 0).any():
                proba = Either("as proba=", "in a column named probability")
                numeric = ". If the target is an amount, and not a class, seal with "
                advice = (
                    "These predictions have fractions. Pass probabilities ",
                    proba,
                    numeric,
                    AS_REGRESSION,
                    ".",
                )
            texts = [value for value in values[codes < 0].tolist() if isinstance(value, str)]
            if texts and not isinstance(known[0], str):
                advice = (
                    f"The predictions are text, such as {texts[0][:40]!r}. Convert them to the "
                    "type of the classes.",
                )
            classes = ", ".join([*map(repr, known[:10]), *(["..."] if known[10:] else [])])
            raise BadInput(
                f"{unknown} of {rows} predicted labels are missing or unknown: the study's classes "
                f"are {classes}. ",
                *advice,
            )
        return codes

    def borrow_proba(self, given: Any, rows: int, order: Any = None) -> Probabilities:
        values = given if isinstance(given, probabilities.Softmax) else _as_floats(given)
        if isinstance(values, np.ndarray) and values.ndim == 1:
            if order is not None and len(order) == 1:
                values = values[:, None]
            elif self.rules.positive is not None:
                values = np.column_stack([1 - values, values])
                order = [self.rules.classes[1 - self.rules.positive], self.rules.positive_label]
        codes = self.codes_in(order)
        if values.shape != (rows, len(codes)):
            raise BadInput(
                f"Expected probabilities for {rows} rows and {len(codes)} classes, and got the "
                f"shape {np.shape(given)}. Pass a row for each row that is scored, with a column "
                "for each class."
            )
        return probabilities.checked(values, codes, len(self.rules.classes))

    def codes_in(self, order: Any) -> NDArray[np.int64]:
        """Return the class code for each of a model's columns.

        `order` has the class of each column. By default the classes are sorted, as in scikit-learn.
        """
        classes = sorted(self.rules.classes) if order is None else list(order)
        codes = self.encode(np.array(classes, dtype=object))
        if (codes < 0).any():
            raise BadInput(
                "The model knows classes that the study does not have. Fit it on the labels of "
                f"study.train, whose classes are {list(self.rules.classes[:10])}."
            )
        return codes

    def check_derived(self, y_true: EncodedLabels, train: EncodedLabels) -> None:
        if (y_true < 0).any():
            raise BadInput(
                f"y has labels that are missing or not among the study's classes, "
                f"{list(self.rules.classes[:10])}. Recode the target before sealing it."
            )

    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        """Predict the class that scores best, with the class frequencies as probabilities."""
        codes = np.arange(len(self.rules.classes))
        counts = np.bincount(train, weights, minlength=len(codes)).astype(np.float64)

        def score_and_size(code: int) -> tuple[float, float]:
            constant = Predictions(np.full(len(codes), code))
            if not metric.can_score(constant):
                return 0.0, counts[code]
            if weights is None:
                score = metric.scorer(codes, constant)(counts[:, None])[0]
            else:
                score = metric.scorer(codes, constant.weighted_by(counts))(
                    np.ones((len(codes), 1))
                )[0]
            # Rounding noise must not decide a tie, which goes to the larger class.
            return float(f"{metric.sign * score:.12g}"), counts[code]

        best = max(range(len(codes)), key=score_and_size)
        return Predictions(np.full(rows, best), probabilities.constant(counts / counts.sum(), rows))

    def strata(self, y_true: EncodedLabels) -> NDArray[np.int64]:
        return y_true

    def of_holdout(
        self, values: NDArray[Any], label_encoding: Sequence[Label]
    ) -> tuple[Task, EncodedLabels]:
        y_true = labels.encode(values, label_encoding or self.rules.classes)
        if not (unknown := y_true < 0).any():
            return self, y_true
        classes = tuple(dict.fromkeys((*self.rules.classes, *labels.classes_of(values[unknown]))))
        y_true[unknown] = labels.encode(values[unknown], classes)
        return replace(self, rules=self.rules.replace(classes=classes)), y_true

    def widened(self, predictions: Predictions) -> Predictions:
        """Return the predictions with the probability 0 for classes that the model cannot know."""
        if predictions.proba is None or predictions.proba.shape[1] >= len(self.rules.classes):
            return predictions
        if predictions.repeats:
            return predictions.map_repeats(self.widened)
        proba = probabilities.widened(predictions.proba, len(self.rules.classes))
        return replace(predictions, proba=proba)

    def scores(
        self, names: Iterable[str], y_true: EncodedLabels, predictions: Predictions
    ) -> Scores:
        # Counts of rows would contradict weighted scores, and would be those of a single repeat.
        if predictions.weights is not None or predictions.repeats:
            return super().scores(names, y_true, predictions).replace(classes=self.rules.classes)
        size = len(self.rules.classes)
        cells, counts = np.unique(y_true * size + predictions.values, return_counts=True)
        pairs = zip(cells.tolist(), counts.tolist(), strict=True)
        confusion = tuple((*divmod(cell, size), count) for cell, count in pairs)
        scores = super().scores(names, y_true, predictions)
        return scores.replace(classes=self.rules.classes, confusion=confusion)

    def out_of_fold(self, y_true: EncodedLabels, predictions: Predictions) -> OutOfFold:
        bins = reliability(self.rules, y_true, predictions)
        return super().out_of_fold(y_true, predictions).replace(reliability=bins)


class Binary(Multiclass):
    """Two classes, of which one is the positive class."""

    name = "binary"

    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        rules = super().fitted_to(values)
        if len(rules.classes) != 2:
            raise BadInput(
                f"The task is binary, but the target has {len(rules.classes)} classes. Pass ",
                Argument("task", "multiclass"),
                ", or merge the classes into two.",
            )
        if rules.positive is not None:
            return rules
        codes = labels.encode(values, rules.classes)
        return rules.replace(positive=labels.default_positive(rules.classes, codes))

    def out_of_fold(self, y_true: EncodedLabels, predictions: Predictions) -> OutOfFold:
        thresholds = diagnostics.trade_off(self.rules, y_true, predictions)
        return super().out_of_fold(y_true, predictions).replace(thresholds=thresholds)


def _as_floats(proba: Any) -> NDArray[Any]:
    """Return probabilities as an array of floats. A table keeps its precision."""
    try:
        values = containers.as_array(proba)
        if values.ndim == 2 and values.dtype in (np.float16, np.float32):
            return values
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise BadInput("Probabilities must be numbers.") from None
