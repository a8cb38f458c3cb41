"""What an estimator tells of itself, and its predictions in the form that metrics take."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard import parameters
from holdout_guard.data import containers, labels
from holdout_guard.errors import BadInput
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.problem import Problem
from holdout_guard.records import Inputs, Model


def chosen(estimator: Any) -> Any:
    """A fitted search stands for the estimator that it chose."""
    return getattr(estimator, "best_estimator_", estimator)


def identify(estimator: Any) -> Model:
    estimator = chosen(estimator)
    name = type(steps(estimator)[-1]).__name__
    settings = (
        parameters.store_settings(estimator)
        if hasattr(estimator, "get_params")
        else _arguments(estimator)
    )
    if settings is None:
        return Model(name)
    return Model(name, parameters.digest(type(estimator).__name__, sorted(settings.items())))


def params_of(estimator: Any) -> dict[str, Any]:
    estimator = chosen(estimator)
    if not hasattr(estimator, "get_params"):
        return _arguments(estimator) or {}
    return parameters.store_all("get_params()", estimator.get_params())


def inputs_of(X: Any, preparation: str | None) -> Inputs:
    return Inputs(parameters.digest(sorted(containers.layout(X))), preparation)


def _arguments(model: Any) -> dict[str, Any] | None:
    """A plain object's parameters, if it keeps each under its name and all are plain values."""
    try:
        values = {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}
    except (AttributeError, TypeError, ValueError):
        return None
    plain = all(isinstance(value, int | float | str | None) for value in values.values())
    return parameters.store_all("parameters", values) if plain else None


def rows_seen(model: Any) -> int | None:
    """How many rows the model was fitted on, where it tells and does not resample them."""
    for step in steps(chosen(model)):
        if hasattr(step, "fit_resample"):
            return None
        inner = [each[1] for each in getattr(step, "transformers_", ())]
        tree = getattr(step, "tree_", None)
        told = [
            getattr(step, "n_samples_fit_", None),
            getattr(step, "n_samples_seen_", None),
            getattr(step, "_n_samples", None),
            getattr(step, "shape_fit_", [None])[0],
            None if tree is None else getattr(tree, "n_node_samples", [None])[0],
            *map(rows_seen, inner),
        ]
        if counts := [int(np.max(count)) for count in told if count is not None]:
            return max(counts)
    return None


def predict(model: Any, X: Any, problem: Problem, *, with_scores: bool = True) -> Predictions:
    """The model's labels or numbers, with its probabilities or else its decision function."""
    rows = containers.length(X)
    values = values_of(containers.in_order_of(X, model.predict(X)), rows, problem)
    if problem.task == "regression" or not with_scores:
        return Predictions(values)
    order = getattr(model, "classes_", None)
    if hasattr(model, "predict_proba"):
        proba = containers.in_order_of(X, model.predict_proba(X))
        return Predictions(values, proba_of(proba, rows, problem, order))
    if problem.task != "binary" or not hasattr(model, "decision_function"):
        return Predictions(values)
    margin = containers.as_array(containers.in_order_of(X, model.decision_function(X))).astype(
        np.float64
    )
    if margin.shape != (rows,) or not np.isfinite(margin).all():
        return Predictions(values)
    return Predictions(values, margin=margin if _codes(order, problem)[-1] == 1 else -margin)


def values_of(predicted: Any, rows: int, problem: Problem) -> NDArray[Any]:
    """Class codes, or floats. Numbers that are not finite are left to the caller."""
    values = containers.as_array(predicted)
    if values.shape != (rows,):
        found = f"{len(values)} predictions" if values.ndim == 1 else f"the shape {values.shape}"
        raise BadInput(f"Expected one prediction for each of {rows} rows, and got {found}.")
    floats = labels.numbers(values)
    if problem.task == "regression":
        if floats is None:
            raise BadInput("This study is a regression, so every prediction must be a number.")
        return floats
    try:
        codes = labels.encode(values, problem.classes)
    except TypeError:
        raise BadInput(f"Expected one label for each of {rows} rows, and got lists.") from None
    if unknown := int((codes < 0).sum()):
        advice = "Predict the labels as they were sealed."
        if floats is not None and (np.nan_to_num(floats) % 1 != 0).any():
            advice = (
                'Pass probabilities as proba=; for a numeric target, seal with task="regression".'
            )
        classes = ", ".join(map(repr, problem.classes[:10])) + ", ..." * (len(problem.classes) > 10)
        raise BadInput(
            f"{unknown} of {rows} predicted labels are missing or unknown: the study's classes "
            f"are {classes}. {advice}"
        )
    return codes


def proba_of(given: Any, rows: int, problem: Problem, order: Any = None) -> NDArray[np.float64]:
    """One column for each class code. `order` names the given columns' classes."""
    if problem.task == "regression":
        raise BadInput("This study is a regression, so it takes no probabilities.")
    try:
        values = containers.as_array(given).astype(np.float64)
    except (TypeError, ValueError):
        raise BadInput("Probabilities must be numbers.") from None
    if values.ndim == 1 and order is not None and len(order) == 1:
        values = values[:, None]
    elif values.ndim == 1 and problem.positive is not None:
        values = np.column_stack([1 - values, values])
        order = [problem.classes[1 - problem.positive], problem.positive_label]
    codes = _codes(order, problem)
    if values.shape != (rows, len(codes)):
        raise BadInput(
            f"Expected probabilities for {rows} rows and {len(codes)} classes, and got the "
            f"shape {np.shape(given)}."
        )
    sums = values.sum(axis=1, keepdims=True)
    # The slack allows for probabilities that were written with two decimals.
    if not ((values >= -1e-6).all() and (np.abs(sums - 1) <= 0.021).all()):
        raise BadInput("Probabilities must lie between 0 and 1 and add up to 1 in every row.")
    proba = np.zeros((rows, len(problem.classes)))
    proba[:, codes] = np.clip(np.where(np.abs(sums - 1) > 1e-9, values / sums, values), 0, 1)
    return proba


def _codes(order: Any, problem: Problem) -> NDArray[np.int64]:
    """The codes of the classes in a model's order, which is sorted unless it says otherwise."""
    classes = sorted(problem.classes) if order is None else list(order)
    codes = labels.encode(np.array(classes, dtype=object), problem.classes)
    if (codes < 0).any():
        raise BadInput("The model knows classes that the study does not have.")
    return codes


def steps(estimator: Any) -> list[Any]:
    """Those of a pipeline and the pipelines within it, or else the estimator alone."""
    named = getattr(estimator, "steps", None)
    if not isinstance(named, list) or not hasattr(estimator, "named_steps"):
        return [estimator]
    return [inner for _, step in named for inner in steps(step)]
