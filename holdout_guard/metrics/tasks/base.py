"""The `Task` interface: how labels are encoded, and how predictions are read and scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.sources import containers
from holdout_guard.errors import Argument, BadInput, Message, suggest
from holdout_guard.ledger.records import Label, OutOfFold, Scores, ScoringRules
from holdout_guard.metrics import definition
from holdout_guard.metrics.builtin import BUILT_IN
from holdout_guard.metrics.custom import CustomMetric, custom_metric
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.probabilities import Probabilities
from holdout_guard.metrics.uncertainty.resampling import Floats


@dataclass(frozen=True)
class Task(ABC):
    """One kind of prediction problem, under one study's rules."""

    rules: ScoringRules
    function: Callable[..., Any] | None = field(default=None, compare=False)
    """The function of the study's own metric, if this process has supplied it."""

    built_in: ClassVar[Mapping[str, BaseMetric]] = BUILT_IN
    predicts_labels: ClassVar[bool] = True
    """Whether a prediction has the form of a label, so that one can stand in for the other."""
    name: ClassVar[str]
    default_metric: ClassVar[str]
    has_classes: ClassVar[bool] = False
    estimator_score: ClassVar[str]
    """The metric that a scikit-learn estimator's `score` method computes for this task."""

    @classmethod
    def offers(cls, metric: str) -> bool:
        """Return True if a built-in metric of this name applies to the task."""
        known = cls.built_in.get(metric)
        return known is not None and cls.name in known.usual_in + known.offered_in

    @abstractmethod
    def fitted_to(self, values: NDArray[Any]) -> ScoringRules:
        """Return the rules completed from these labels, for example with their classes."""

    @abstractmethod
    def encode(self, values: NDArray[Any]) -> EncodedLabels:
        """Convert the user's labels into the array that metrics take."""

    @abstractmethod
    def decode(self, y_true: EncodedLabels) -> NDArray[Any]:
        """Return a new array of the labels as the user wrote them. It undoes `encode`."""

    @abstractmethod
    def parse(self, predicted: Any, rows: int) -> EncodedLabels:
        """Encode a model's predictions for `rows` rows, or raise `BadInput`.

        Numbers that are not finite are left for the caller to check.
        """

    @abstractmethod
    def check_derived(self, y_true: EncodedLabels, train: EncodedLabels) -> None:
        """Raise `BadInput` if the labels given for cross-validation are not the study's target."""

    @abstractmethod
    def constant_baseline(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions:
        """Return the constant that scores best on the training labels, repeated for `rows` rows."""

    def under(self, rules: ScoringRules) -> "Task":
        """Return the task for other rules. It keeps the user's function if the metric stays."""
        same = (rules.metric, rules.custom) == (self.rules.metric, self.rules.custom)
        return task_of(rules, self.function if same else None)

    def predictions(self, predicted: Any, rows: int) -> Predictions:
        """Parse a model's output into `Predictions`, or raise `BadInput`."""
        return self.as_predictions(self.parse(predicted, rows))

    def as_predictions(self, encoded: EncodedLabels) -> Predictions:
        """Wrap encoded labels as `Predictions`."""
        return Predictions(encoded)

    def as_numbers(self, y_true: EncodedLabels) -> NDArray[np.float64]:
        """Return one number for each row's label, by which a changed label can be detected."""
        return y_true.astype(np.float64)

    def order_of_columns(self, proba: Any) -> list[Label] | None:
        """Return the classes that a frame's columns are named after, or None if they are not.

        The numbers 0, 1, 2... that pandas gives to columns without names are no names.
        """
        by_name, given = (
            {str(label): label for label in self.rules.classes},
            containers.column_names(proba),
        )
        if given == list(range(len(given))) and (
            isinstance(getattr(proba, "columns", None), pd.RangeIndex)
            or any(isinstance(label, str) for label in self.rules.classes)
        ):
            return None
        names = [str(name) for name in given]
        return (
            [by_name[n] for n in names] if len(names) > 1 and set(names) <= set(by_name) else None
        )

    def baseline_for(
        self, train: EncodedLabels, rows: int, metric: BaseMetric, weights: Floats | None = None
    ) -> Predictions | None:
        """Return the constant baseline, or None if the metric cannot score one.

        `weights` are the sample weights of `train`.
        """
        scorable = self.predicts_labels or not isinstance(metric, CustomMetric)
        wanted = scorable and metric.has_constant_baseline
        return self.constant_baseline(train, rows, metric, weights) if wanted else None

    def parse_proba(self, given: Any, rows: int, order: Any = None) -> NDArray[np.float64]:
        """Return what `borrow_proba` does, as an array that shares no memory with `given`."""
        return np.asarray(self.borrow_proba(given, rows, order))

    def borrow_proba(self, given: Any, rows: int, order: Any = None) -> Probabilities:
        """Return probabilities with a column for each class code, or raise `BadInput`.

        `order` has the class of each given column. Only tasks with classes take probabilities.
        A large table goes on reading from `given`, which must not change while the table is in use.
        """
        advice: Message = ()
        if self.rules.task_origin == "guessed":
            advice = (" If its labels are classes, seal with ", Argument("task", "multiclass"), ".")
        raise BadInput(f"This study is a {self.name}, so it takes no probabilities.", *advice)

    def strata(self, y_true: EncodedLabels) -> NDArray[np.int64] | None:
        """Return each row's stratum for stratified splits and folds, or None if there are none."""
        return None

    def prediction_scale(self, train: EncodedLabels) -> float:
        """Return the unit of the tolerance for equal predictions. 0 demands exact equality."""
        return 0.0

    def of_holdout(
        self, values: NDArray[Any], label_encoding: Sequence[Label]
    ) -> tuple["Task", EncodedLabels]:
        """Encode a holdout's labels, and return the task with any classes that only they have.

        `label_encoding` has these rows' label for each class code. It differs from the study's
        classes if the target was recoded after the rows were sealed.
        """
        return self, self.encode(values)

    def widened(self, predictions: Predictions) -> Predictions:
        """Adapt earlier predictions to the extra classes of a task that `of_holdout` returned."""
        return predictions

    @cached_property
    def known_metrics(self) -> list[str]:
        """The names of the metrics that this study can be scored by."""
        metrics = self.built_in.values()
        usable = (m.name for m in metrics if self.rules.costs or m.depends_on != "costs")
        own = [self.rules.metric] if self.rules.custom else []
        return [*own, *(name for name in usable if self.offers(name))]

    @property
    def usual_metrics(self) -> list[str]:
        """The names of the metrics that are computed by default, with the primary one first."""
        known = self.known_metrics
        usual = (n for n, m in self.built_in.items() if n in known and self.name in m.usual_in)
        return list(dict.fromkeys((self.rules.metric, *usual)))

    def metric(self, name: str | None = None) -> BaseMetric:
        """Return the metric of this name under the study's rules: by default, the primary one."""
        rules, name = self.rules, name or self.rules.metric
        if rules.custom and name == rules.metric:
            return custom_metric(name, rules.custom, self.function, rules, self.decode)
        return (self.built_in.get(name) or BUILT_IN[name]).under(rules)

    def custom(self, metric: definition.Metric) -> CustomMetric:
        """Return a user's metric under the study's rules. It has not been probed yet."""
        spec = definition.spec_of(metric)
        return custom_metric(metric.name, spec, metric.function, self.rules, self.decode)

    def require_function(self) -> None:
        """Raise `BadInput` if the study's metric needs a function that was not supplied."""
        if isinstance(metric := self.metric(), CustomMetric):
            metric.required()

    def unknown_metric(self, given: str) -> BadInput:
        """Return the error for a name that is not among `known_metrics`."""
        known = self.known_metrics
        averaged = [name for name in known if name.startswith(f"{given}_")]
        way_on = f"Did you mean {averaged[0]!r}?" if averaged else suggest(given, known)
        return BadInput(f"{given!r} is not a metric of this {self.name} study. {way_on}")

    def measure(
        self, names: Iterable[str], y_true: EncodedLabels, predictions: Predictions
    ) -> dict[str, float]:
        """Return the value of each named metric that can score the predictions. It may be NaN."""
        metrics = map(self.metric, dict.fromkeys(names))
        return {m.name: m.value(y_true, predictions) for m in metrics if m.can_score(predictions)}

    def apply(
        self, function: Callable[..., Any], y_true: EncodedLabels, predictions: Predictions
    ) -> float:
        """Call a user's function of (y_true, y_pred). Raise `TypeError` if it gives no number."""
        if predictions.repeats:
            return float(
                np.mean([self.apply(function, y_true, each) for each in predictions.repeats])
            )
        given = predictions.values if predictions.answers is None else predictions.answers
        weighing = {} if predictions.weights is None else {"sample_weight": predictions.weights}
        value = function(self.decode(y_true), self.decode(given), **weighing)
        if not isinstance(value, Real | np.bool_) and getattr(value, "shape", None) != ():
            raise TypeError(f"the metric returned {type(value).__name__}, not a number")
        return float(value)

    def scores(
        self, names: Iterable[str], y_true: EncodedLabels, predictions: Predictions
    ) -> Scores:
        """Return the named metrics, with any details of the task such as the confusion matrix."""
        scores = Scores(len(y_true), self.measure(names, y_true, predictions))
        if not predictions.repeats or self.rules.metric not in scores.metrics:
            return scores
        std = float(np.std(self.metric().repeat_values(y_true, predictions), ddof=1))
        return scores.replace(repeats=len(predictions.repeats), std=std)

    def out_of_fold(self, y_true: EncodedLabels, predictions: Predictions) -> OutOfFold:
        """Return the scores and diagnostics of a run's pooled out-of-fold predictions."""
        return OutOfFold(self.scores(self.usual_metrics, y_true, predictions), self.rules.positive)


TASKS: dict[str, type[Task]] = {}
"""The tasks by name. The package fills this in, since their modules import this one."""


def task_of(rules: ScoringRules, function: Callable[..., Any] | None = None) -> Task:
    """Return the task that these rules name. `function` is that of the study's own metric."""
    return TASKS[rules.task](rules, function)


def one_for_each_row(predicted: Any, rows: int) -> NDArray[Any]:
    """Return predictions as an array, or raise `BadInput` unless it has one value for each row."""
    values = containers.as_array(predicted)
    if values.shape != (rows,):
        found = f"{len(values)} predictions" if values.ndim == 1 else f"the shape {values.shape}"
        raise BadInput(
            f"Expected one prediction for each of {rows} rows, and got {found}. Predict exactly "
            "the rows that are scored, in their order: for a holdout, those that its features() "
            "returns."
        )
    return values
