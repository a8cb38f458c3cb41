"""scikit-learn's estimators, and any other object that follows its conventions."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from holdout_guard.data.sources import containers
from holdout_guard.errors import warn
from holdout_guard.integrations import pipelines
from holdout_guard.integrations.framework import (
    EstimatedRows,
    ExactRows,
    Framework,
    ModelKind,
    ModelOutput,
    RowCount,
    TotalWeight,
)
from holdout_guard.integrations.registry import framework_of
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.tasks import Multiclass, Task


class ScikitLearn(Framework):
    """Any object with a `predict` method. A fitted search stands for the estimator it chose."""

    def handles(self, model: Any) -> bool:
        return hasattr(model, "predict") and not isinstance(model, type)

    def predict(self, model: Any, X: Any, task: Task, *, with_scores: bool) -> ModelOutput:
        predicted = containers.in_order_of(X, model.predict(X))
        has_probabilities = hasattr(model, "predict_proba")
        if not has_probabilities and _are_probabilities(predicted, task):
            return ModelOutput("probabilities", predicted)
        if not isinstance(task, Multiclass) or not with_scores:
            return ModelOutput("labels", predicted)
        probabilities = decision_values = None
        if has_probabilities:
            probabilities = containers.in_order_of(X, model.predict_proba(X))
        if task.rules.positive is not None and hasattr(model, "decision_function"):
            decision_values = containers.in_order_of(X, model.decision_function(X))
        classes = getattr(model, "classes_", None)
        return ModelOutput("labels", predicted, classes, probabilities, decision_values)

    def identify(self, model: Any) -> Model:
        """Return the identity of the whole estimator. A pipeline is named after its last step."""
        model = pipelines.best_estimator(model)
        identity, last_step = super().identify(model), pipelines.steps(model)[-1]
        return identity if last_step is model else identity.replace(name=type(last_step).__name__)

    def params(self, model: Any) -> dict[str, Any]:
        return super().params(pipelines.best_estimator(model))

    def kind(self, model: Any) -> ModelKind | None:
        tagged = get_tags(model).estimator_type if isinstance(model, BaseEstimator) else None
        if tagged is None:
            return super().kind(model)
        if tagged == "classifier":
            return "classifier"
        return "regressor" if tagged == "regressor" else None

    def rows_fitted(self, model: Any) -> list[RowCount]:
        """Return the counts of each step, up to the first step that resamples the rows.

        Later steps saw the resampled rows, whose number says nothing about the user's data.
        """
        counts: list[RowCount] = []
        for step in pipelines.steps(pipelines.best_estimator(model)):
            if hasattr(step, "fit_resample") or hasattr(step, "sampling_strategy"):
                break
            framework = framework_of(step) or self
            if isinstance(step, FrozenEstimator):
                counts += self.rows_fitted(step.estimator)
            elif isinstance(framework, ScikitLearn):
                own = framework.rows_in_step(step)
                counts += own
                if not any(isinstance(count, ExactRows) for count in own):
                    for component in pipelines.fitted_components(step):
                        counts += self.rows_fitted(component)
            else:
                counts += framework.rows_fitted(step)
        return counts

    def rows_in_step(self, step: Any) -> list[RowCount]:
        """Return the counts that one estimator keeps itself, apart from those of its components."""
        seen = getattr(step, "n_samples_seen_", None)
        if isinstance(step, StandardScaler):
            return [] if seen is None else [TotalWeight(float(np.max(seen)))]
        tree = getattr(step, "tree_", None)
        recorded = (
            seen,
            getattr(step, "n_samples_fit_", None),  # Nearest neighbours
            getattr(step, "shape_fit_", [None])[0],  # Support vector machines
            getattr(tree, "n_node_samples", [None])[0],
            _rows_bagged(step),
        )
        exact = [ExactRows(int(np.max(rows))) for rows in recorded if rows is not None]
        return [*exact, *_rows_boosted(step)]


def _are_probabilities(predicted: Any, task: Task) -> bool:
    """Return whether `predict` gave probabilities, as a native booster or a Keras model does.

    The classes must be 0, 1 and so on, or it is unknown which class a column is for. A single
    column must lie between 0 and 1 and have a fraction, or it may be labels.
    """
    classes, values = sorted(task.rules.classes), containers.as_array(predicted)
    if not classes or classes != list(range(len(classes))) or values.dtype.kind != "f":
        return False
    if values.ndim == 2:
        return bool(values.shape[1] == len(classes))
    in_range = bool(((values >= 0) & (values <= 1)).all())
    return values.ndim == 1 and len(classes) == 2 and in_range and bool((values % 1).any())


def _rows_bagged(model: Any) -> Any:
    """Return the number of rows that a fitted forest or bagging drew from, or else None.

    scikit-learn has only a private attribute for it, so this warns if the attribute is gone.
    """
    attributes = getattr(model, "__dict__", {})
    if "estimators_" not in attributes or not hasattr(type(model), "estimators_samples_"):
        return None
    if "_n_samples" not in attributes:
        warn(
            f"This version of {type(model).__name__} does not tell how many rows it was fitted "
            "on, so a fit on held-out rows may go unnoticed. Make sure that you fit it on "
            "study.train alone."
        )
    return attributes.get("_n_samples")


def _rows_boosted(model: Any) -> list[RowCount]:
    """Return the count in the first tree of a fitted gradient boosting model, or else nothing."""
    attributes = getattr(model, "__dict__", {})
    histogram = ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
    if isinstance(model, histogram) and attributes.get("_predictors"):
        return [_rows_of_histogram_boosting(model)]
    classic = ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor
    if isinstance(model, classic) and "estimators_" in attributes:
        return [_rows_of_gradient_boosting(model)]
    return []


def _rows_of_histogram_boosting(model: Any) -> RowCount:
    """Return the rows in the first tree, allowing for those that early stopping set aside."""
    rows = int(model._predictors[0][0].nodes[0]["count"])
    set_aside = model.validation_fraction
    if not model.do_early_stopping_ or set_aside is None:
        return ExactRows(rows)
    # No rows were set aside if `fit` was given validation rows, and the model does not say.
    if set_aside >= 1:  # A number of rows, not a fraction.
        return EstimatedRows((rows, rows + set_aside))
    return EstimatedRows((rows, rows / (1 - set_aside)), tolerance=1 / (1 - set_aside))


def _rows_of_gradient_boosting(model: Any) -> RowCount:
    """Return the rows in the first tree, scaled up for subsampling and early stopping."""
    fraction = model.subsample
    if model.n_iter_no_change is not None:
        fraction *= 1 - model.validation_fraction
    rows = int(model.estimators_[0, 0].tree_.n_node_samples[0])
    if fraction == 1:
        return ExactRows(rows)
    # Each of the two fractions is rounded to whole rows.
    return EstimatedRows((rows / fraction,), tolerance=2 / fraction)
