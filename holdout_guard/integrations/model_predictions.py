"""Builds the `ModelPredictions` for a look, from a model or from the user's own predictions.

Everything that can be checked without a holdout's labels is checked here, before a look is spent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy import special

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.prediction_columns import Target, check_column_order
from holdout_guard.data.predictions import Aligner, PredictionsFile
from holdout_guard.data.sources import containers, references
from holdout_guard.errors import Argument, BadInput, Either
from holdout_guard.integrations import model_inputs, models
from holdout_guard.ledger.metric_names import recorded_name
from holdout_guard.ledger.records import Columns
from holdout_guard.metrics import probabilities, probe
from holdout_guard.metrics.custom import CustomMetric
from holdout_guard.metrics.definition import Metric, as_metric, is_made_scorer, require_weighable
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.metrics.probabilities import Probabilities
from holdout_guard.metrics.tasks import Multiclass, Task
from holdout_guard.service.backend import MetricFunction, ModelPredictions
from holdout_guard.service.training_set import TrainingSet


@dataclass(frozen=True)
class _ExtraMetrics:
    """The metrics that a call asks for beyond the usual ones."""

    built_in: tuple[str, ...] = ()
    custom: dict[str, MetricFunction | CustomMetric] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class PredictionsBuilder:
    """Builds checked predictions for one holdout's rows. A mistake raises `BadInput`."""

    training: TrainingSet
    task: Task
    rows: RowSet
    columns: Columns
    holdout_sizes: tuple[int, ...] = ()
    """The rows of the test set and of the reserve."""

    @property
    def _aligner(self) -> Aligner:
        return Aligner(self.rows, self.columns)

    @property
    def _class_names(self) -> Sequence[str]:
        """The names of a `ClassLabel`'s numbers, from these rows or else from the training rows."""
        own = references.class_names(self.rows.references)
        return own or references.class_names(self.training.rows.references)

    def with_own_rows(self) -> "PredictionsBuilder":
        """Return a builder with a copy of the rows, which a model is free to change."""
        return replace(self, rows=self.rows.take(np.arange(len(self.rows))))

    def of_model(
        self,
        model: Any,
        transform: Any,
        metrics: Any,
        baseline: Any,
        outputs: Any = None,
        *,
        is_last: bool = True,
    ) -> ModelPredictions:
        """Return a fitted model's predictions, with what is known of the model.

        Unless it `is_last` to predict, its output is copied, since a model may reuse its buffer.
        """
        if not models.is_model(model):
            raise BadInput(
                "evaluate() takes a fitted model with a predict method, or a function of X, not "
                f"{type(model).__name__}. Predictions go to score()."
            )
        asked = self._extra_metrics(metrics)
        X = model_inputs.transformed(self.rows.native_features(), transform)
        predictions = models.predict(
            model,
            X,
            self.task,
            outputs=outputs,
            class_names=self._class_names,
            borrow=is_last and not models.is_model(baseline),
        )
        if not models.is_regressor(model):
            self._require_known_task(predictions)
        submission = self._submission(predictions, asked, baseline, X)
        return replace(
            submission,
            model=models.identify(model),
            params=models.params_of(model),
            inputs=model_inputs.inputs_of(X, model_inputs.preparation(transform)),
            rows_seen=models.rows_seen(model),
            weight_seen=self._weight_seen(model),
        )

    def of_predictions(
        self, given: Any, proba: Any, metrics: Any, baseline: Any, logits: Any = None
    ) -> ModelPredictions:
        """Return the user's labels and probabilities, aligned with the rows and encoded."""
        if models.is_model(given):
            raise BadInput("score() takes predictions. A model goes to evaluate().")
        self.rows.require_unchanged()
        asked = self._extra_metrics(metrics)
        if proba is not None and logits is not None:
            raise BadInput("Give either proba or logits, not both.")
        predictions = self._from_user(given, proba, logits)
        self._require_known_task(predictions)
        X = self.rows.native_features() if models.is_model(baseline) else None
        return self._submission(predictions, asked, baseline, X)

    def _table_of(self, proba: Any, logits: Any) -> Probabilities | None:
        """Return the user's probabilities, or those for their logits, in the order of the rows."""
        if logits is not None:
            given = self._aligner.in_order("logits", logits)
            table = _from_logits(given)
        elif proba is not None:
            table = given = self._aligner.in_order("proba", proba)
        else:
            return None
        return self.task.borrow_proba(table, len(self.rows), self.task.order_of_columns(given))

    def _require_known_task(self, predictions: Predictions) -> None:
        """Ask for the task if it was guessed, and every prediction is a training label.

        Labels with fewer than two rows for each value are amounts, so there is nothing to ask.
        """
        if self.task.rules.task_origin != "guessed":
            return
        labels = np.unique(self.training.y_true)
        may_be_classes = 2 * len(labels) <= len(self.training.y_true)
        if may_be_classes and np.isin(predictions.values, labels).all():
            raise BadInput(
                "The labels and these predictions are whole numbers, which may be classes or "
                "amounts. Say which: seal again with ",
                *(Argument("task", "multiclass"), " or ", Argument("task", "regression")),
                ". The split stays as it is.",
            )

    def _weight_seen(self, model: Any) -> float | None:
        """Return the model's inexact count of fitted rows, judged against the study's sizes."""
        train, strata = len(self.training.rows), self.training.structure.strata
        honest = [train]
        if strata is not None:
            counts = np.unique(strata, return_counts=True)[1]
            honest.append(int(counts.max()) * len(counts))  # Classes that were oversampled.
        leaky = [train + rows for rows in (*self.holdout_sizes, sum(self.holdout_sizes))]
        return models.weight_seen(model, honest, leaky)

    def of_file(self, file: PredictionsFile) -> ModelPredictions:
        """Return the predictions in a file, aligned with the rows and encoded."""
        return self.of_predictions(*self.read(file), None, None)

    def read(self, file: PredictionsFile) -> tuple[Any, Any]:
        """Return a file's predictions in the rows' order, and its probabilities or None."""
        rules = self.task.rules
        positive = None if rules.positive is None else rules.positive_label
        y_true = self.training.y_true
        share = 0.0 if positive is None else float(np.mean(y_true == rules.positive))
        target = Target(self.columns.target, rules.classes, positive, share, outputs=rules.outputs)
        if not self.task.predicts_labels:
            accepted = (a for own in y_true for a in (own if isinstance(own, list) else [own]))
            are_texts = any(isinstance(answer, str) for answer in accepted)
            target = replace(target, answers="texts" if are_texts else "values")
        return self._aligner.read(file, target)

    def _submission(
        self, predictions: Predictions, asked: _ExtraMetrics, baseline: Any, X: Any
    ) -> ModelPredictions:
        """Check that every metric can score the predictions, and add the baseline's predictions."""
        self._check(predictions, (self.task.rules.metric, *asked.built_in), "predictions", asked)
        self._try_functions(asked.custom, predictions)
        name, baseline_predictions = None, None
        if isinstance(baseline, type):
            raise BadInput(f"baseline must be a fitted model, not the class {baseline.__name__}.")
        if models.is_model(baseline):
            name, baseline_predictions = (
                models.identify(baseline).name,
                models.predict(baseline, X, self.task, class_names=self._class_names),
            )
        elif baseline is not None:
            name, baseline_predictions = "supplied predictions", self._from_user(baseline, None)
        if baseline_predictions:
            self._check(baseline_predictions, (self.task.rules.metric,), "baseline's predictions")
        assert self.rows.ids is not None
        return ModelPredictions(
            RowPredictions(self.rows.ids, predictions, baseline_predictions),
            asked.built_in,
            asked.custom,
            name,
            baseline_seen=(models.rows_seen(baseline), self._weight_seen(baseline))
            if models.is_model(baseline)
            else (None, None),
        )

    def _from_user(self, given: Any, proba: Any, logits: Any = None) -> Predictions:
        """Align and encode predictions that the user made.

        With 20 rows or more, raise `BadInput` if every row that is predicted positive has a lower
        probability than every other row, since the column must then be the wrong class's.
        """
        rows = len(self.rows)
        if given is None:
            if (table := self._table_of(proba, logits)) is None:
                raise BadInput("Pass predictions, with one value a row, or else proba= or logits=.")
            assert isinstance(self.task, Multiclass)  # Any other task has refused the table.
            return Predictions(probabilities.likeliest(table, self.task.codes_in(None)), table)
        predictions = self.task.predictions(self._aligner.in_order("predictions", given), rows)
        if (table := self._table_of(proba, logits)) is None:
            return predictions
        values = predictions.values
        predictions = Predictions(values, table)
        check_column_order(values, table, self.task.rules.classes)
        if (positive := self.task.rules.positive) is not None and rows >= 20:
            flagged, passed = (
                predictions.ranking(positive)[(values == positive) == s] for s in (True, False)
            )
            if min(len(flagged), len(passed)) > 2 and flagged.max() < passed.min():
                raise BadInput(
                    Either("proba", "The probability"),
                    f" must be that of the positive class, {self.task.rules.positive_label!r}, but "
                    "it is lowest where that class is predicted. Give the other column, or both.",
                )
        return predictions

    def _extra_metrics(self, metrics: Any) -> _ExtraMetrics:
        """Sort the `metrics` argument into built-in names and the user's own functions."""
        if isinstance(metrics, Mapping):
            return _ExtraMetrics(
                custom={name: self._extra_metric(name, each) for name, each in metrics.items()}
            )
        listed = isinstance(metrics, list | tuple | set)
        given = metrics if listed else [] if metrics is None else [metrics]
        if not all(isinstance(each, str | Metric) or is_made_scorer(each) for each in given):
            raise BadInput(
                "metrics must be names of metrics, scorers or Metrics, or "
                '{"name": fn(y_true, y_pred)}.'
            )
        built_in, custom = [], dict[str, MetricFunction | CustomMetric]()
        for each in map(as_metric, given):
            name = each.name if isinstance(each, Metric) else recorded_name(each)
            if isinstance(each, str) and name not in self.task.known_metrics:
                raise self.task.unknown_metric(each)
            if isinstance(each, str) or self._is_known(each):
                built_in.append(name)
            elif name in custom:
                raise BadInput(f"Two of the metrics are named {name!r}. Rename one.")
            else:
                custom[name] = self._extra_metric(name, each)
        return _ExtraMetrics(tuple(built_in), custom)

    def _is_known(self, metric: Metric) -> bool:
        """Return whether a metric is the study's own metric, passed again."""
        own = self.task.metric()
        same = isinstance(own, CustomMetric) and own.function == metric.function
        return same and own.name == metric.name

    def _extra_metric(self, name: Any, given: Any) -> MetricFunction | CustomMetric:
        """Check one of the user's further metrics, and return it ready to be called.

        A `Metric` or a scorer is tried on the training rows first. A plain function is returned as
        it is.
        """
        if not isinstance(name, str) or not (callable(given) or isinstance(given, Metric)):
            raise BadInput('metrics must map names to functions: {"name": fn(y_true, y_pred)}.')
        if name in self.task.known_metrics:
            whose = "a built-in" if self.task.offers(name) else "the study's"
            raise BadInput(f"{name!r} is {whose} metric. Give your function another name.")
        metric = as_metric(given) if isinstance(given, Metric) or is_made_scorer(given) else given
        if self.task.rules.weights is not None:
            require_weighable(
                metric
                if isinstance(metric, Metric)
                else Metric(name, given, greater_is_better=True)
            )
        if not isinstance(metric, Metric):
            return cast(MetricFunction, given)
        custom, training = replace(self.task.custom(metric), name=name), self.training
        return probe.probed(custom, self.task, training.y_true, training.rows.X)

    def _check(
        self,
        predictions: Predictions,
        metrics: tuple[str, ...],
        what: str,
        asked: _ExtraMetrics | None = None,
    ) -> None:
        """Raise `BadInput` if predictions are not finite, or lack what one of the metrics needs."""
        if missing := int(
            (~np.isfinite(predictions.values)).reshape(len(self.rows), -1).any(axis=1).sum()
        ):
            raise BadInput(
                f"{missing} of the {len(self.rows)} {what} are missing or infinite. Give a finite "
                "number for every row."
            )
        further = (
            m for m in (asked.custom.values() if asked else ()) if isinstance(m, CustomMetric)
        )
        for metric in (*map(self.task.metric, metrics), *further):
            if not metric.is_served_by(predictions):
                raise BadInput(
                    f"{metric.name} needs probabilities, and the {what} have none. ",
                    Either(
                        "Use a model with predict_proba, or pass proba= with the predictions.",
                        "Add a column named probability, or one for each class.",
                    ),
                )
            labels = self.training.stand_in_labels(len(self.rows))
            probe.require_scorable(metric, self.task, labels, predictions)

    def _try_functions(
        self, custom: dict[str, MetricFunction | CustomMetric], predictions: Predictions
    ) -> None:
        """Call each plain function on training labels, so that a faulty one costs no look."""
        if not custom:
            return
        sample = self.training.stand_in_labels(len(self.rows))
        for name, function in custom.items():
            if isinstance(function, CustomMetric):
                continue
            try:
                self.task.apply(function, sample, predictions)
            except Exception as error:
                raise BadInput(
                    f"The metric {name!r} failed when tried on training labels "
                    f"({type(error).__name__}). It must take (y_true, y_pred) and return a number."
                ) from error


def _from_logits(logits: Any) -> Any:
    """Return the probabilities for a table of logits, or for the positive class's logits."""
    try:
        values = containers.as_array(logits)
        if values.ndim != 2 or values.dtype.kind != "f":
            values = values.astype(np.float64)
    except (TypeError, ValueError):
        raise BadInput("Logits must be numbers, with a row for each row that is scored.") from None
    if values.ndim == 1:
        return special.expit(values)
    return probabilities.Softmax(values, np.dtype(np.float64))
