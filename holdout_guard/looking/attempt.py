"""Checks all that can be checked without a holdout's labels, and so before a look is spent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from holdout_guard import parameters
from holdout_guard.data import containers, labels, leaks
from holdout_guard.data.dataset import Dataset
from holdout_guard.errors import BadInput
from holdout_guard.evaluation import estimators
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.handle import Handle
from holdout_guard.problem import Problem, metric_name
from holdout_guard.records import Inputs, Model
from holdout_guard.stored import Kept

Metric = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Asked:
    """The metrics that a call asks for beyond the usual ones."""

    built_in: tuple[str, ...] = ()
    custom: dict[str, Metric] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Attempt:
    kept: Kept
    asked: Asked
    baseline: str | None
    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Inputs | None = None
    rows_seen: int | None = None


@dataclass(frozen=True, eq=False)
class Checker:
    handle: Handle
    problem: Problem
    rows: Dataset

    def model(self, model: Any, transform: Any, metrics: Any, baseline: Any) -> Attempt:
        if not hasattr(model, "predict") or isinstance(model, type):
            raise BadInput(
                "evaluate() takes a fitted model with a predict method, not "
                f"{type(model).__name__}. Predictions go to score()."
            )
        asked = self._asked(metrics)
        X = transformed(self.rows.X, transform)
        attempt = self._attempt(estimators.predict(model, X, self.problem), asked, baseline, X)
        return replace(
            attempt,
            model=estimators.identify(model),
            params=estimators.params_of(model),
            inputs=estimators.inputs_of(X, preparation(transform)),
            rows_seen=estimators.rows_seen(model),
        )

    def predictions(self, given: Any, proba: Any, metrics: Any, baseline: Any) -> Attempt:
        if hasattr(given, "predict"):
            raise BadInput("score() takes predictions. A model goes to evaluate().")
        asked = self._asked(metrics)
        return self._attempt(self._given(given, proba), asked, baseline, self.rows.X)

    def _attempt(self, predictions: Predictions, asked: Asked, baseline: Any, X: Any) -> Attempt:
        self._check(predictions, (self.problem.metric, *asked.built_in), "predictions")
        self._try(asked.custom, predictions)
        name, rival = None, None
        if hasattr(baseline, "predict"):
            name, rival = (
                estimators.identify(baseline).name,
                estimators.predict(baseline, X, self.problem),
            )
        elif baseline is not None:
            name, rival = "supplied predictions", self._given(baseline, None)
        if rival:
            self._check(rival, (self.problem.metric,), "baseline's predictions")
        assert self.rows.ids is not None
        return Attempt(Kept(self.rows.ids, predictions, rival), asked, name)

    def _given(self, given: Any, proba: Any) -> Predictions:
        rows = len(self.rows)
        values = estimators.values_of(self._aligned("predictions", given), rows, self.problem)
        if proba is None:
            return Predictions(values)
        proba = self._aligned("proba", proba)
        spelt = {str(label): label for label in self.problem.classes}
        names = [str(name) for name in containers.column_names(proba)]
        order = (
            [spelt[name] for name in names] if len(names) > 1 and set(names) <= set(spelt) else None
        )
        predictions = Predictions(values, estimators.proba_of(proba, rows, self.problem, order))
        if (positive := self.problem.positive) is not None and rows >= 20:
            flagged, passed = (
                predictions.ranking(positive)[(values == positive) == s] for s in (True, False)
            )
            if min(len(flagged), len(passed)) > 2 and flagged.max() < passed.min():
                raise BadInput(
                    f"proba must be that of the positive class, {self.problem.positive_label!r}, "
                    "but it is lowest where that class is predicted. Pass the other column, or "
                    "both."
                )
        return predictions

    def _aligned(self, argument: str, given: Any) -> Any:
        """In the order of `features()`: by key or index where they carry one."""
        if isinstance(given, Mapping):
            return self._by(argument, pd.Series(list(given.values())), pd.Series(list(given)))
        if not isinstance(given, list | tuple) and np.ndim(given) == 0:
            raise BadInput(f"{argument} must have one value a row, not be {type(given).__name__}.")
        key = self.handle.sealed.edition.columns.key
        if key in containers.column_names(given) and self.rows.key is not None:
            return self._by(argument, containers.without_columns(given, [key]), given[key])
        if not containers.is_pandas(given):
            return given
        keyed = key is not None and given.index.name == key
        plain = not keyed and given.index.equals(pd.RangeIndex(len(given)))
        return given if plain else self._by(argument, given, given.index)

    def _by(self, argument: str, values: Any, keys: Any) -> Any:
        X, own = self.rows.X, self.rows.key
        if own is None and containers.is_pandas(X):
            if X.index.equals(pd.Index(keys)):
                return values
            own = np.asarray(X.index)
        keys = np.asarray(keys)
        if own is not None and len(keys) == len(own) and pd.Index(keys).is_unique:
            positions = leaks.find_keys(keys, own)
            if (positions >= 0).all() and len(np.unique(positions)) == len(own):
                return containers.take(values, positions)
        raise BadInput(
            f"The index or key of {argument} ({len(keys)} values) does not match that of the "
            f"holdout's {len(self.rows)} rows, each once. Keep the index of features(), or pass "
            "a plain array in its order."
        )

    def _asked(self, metrics: Any) -> Asked:
        if isinstance(metrics, Mapping):
            for name, function in metrics.items():
                if not isinstance(name, str) or not callable(function):
                    raise BadInput(
                        'metrics must map names to functions: {"name": fn(y_true, y_pred)}.'
                    )
                if name in self.problem.known_metrics:
                    raise BadInput(
                        f"{name!r} is a built-in metric. Give your function another name."
                    )
            return Asked(custom=dict(metrics))
        names = [metrics] if isinstance(metrics, str) else metrics or []
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise BadInput('metrics must be names of metrics, or {"name": fn(y_true, y_pred)}.')
        for name in names:
            if metric_name(name) not in self.problem.known_metrics:
                raise self.problem.unknown_metric(name)
        return Asked(tuple(map(metric_name, names)))

    def _check(self, predictions: Predictions, metrics: tuple[str, ...], what: str) -> None:
        if missing := int((~np.isfinite(predictions.values)).sum()):
            raise BadInput(f"{missing} of the {len(self.rows)} {what} are missing or infinite.")
        for metric in metrics:
            if not predictions.supports(metric):
                raise BadInput(
                    f"{metric} needs probabilities, and the {what} have none. Use a model with "
                    "predict_proba, or pass proba= to score()."
                )

    def _try(self, custom: dict[str, Metric], predictions: Predictions) -> None:
        """On training labels of the holdout's length, with every class that fits."""
        truth = self.handle.train_truth
        classes = truth[:0] if self.problem.task == "regression" else np.unique(truth)
        others = np.random.default_rng(0).choice(truth, size=len(self.rows))
        sample = np.concatenate([classes, others])[: len(self.rows)]
        for name, function in custom.items():
            try:
                call_metric(function, sample, predictions, self.problem)
            except Exception as error:
                raise BadInput(
                    f"The metric {name!r} failed when tried on training labels "
                    f"({type(error).__name__}). It must take (y_true, y_pred) and return a number."
                ) from error


def call_metric(function: Metric, truth: Any, predictions: Predictions, problem: Problem) -> float:
    value = function(labels.decode(truth, problem), labels.decode(predictions.values, problem))
    if not isinstance(value, Real | np.bool_) and getattr(value, "shape", None) != ():
        raise TypeError(f"the metric returned {type(value).__name__}, not a number")
    return float(value)


def transformed(X: Any, transform: Any) -> Any:
    """`transform` is a function, or a fitted transformer."""
    if transform is None:
        return X
    function = getattr(transform, "transform", transform)
    if not callable(function):
        raise BadInput(f"transform must be a function of X, not {type(transform).__name__}.")
    rows = containers.length(X)
    order = X.iloc[:, :0] if containers.is_pandas(X) and containers.is_frame(X) else X
    result = function(X)
    if not hasattr(result, "__len__") or containers.length(result) != rows:
        raise BadInput(f"transform must return one row for each of the {rows} that it is given.")
    return containers.in_order_of(order, result)


def preparation(transform: Any) -> str | None:
    return None if transform is None else str(parameters.store(transform))


def token(attempt: Attempt, scale: float) -> str:
    """A digest of the rounded predictions, equal for a clean rebuild of the same model."""

    def rounded(predictions: Predictions | None) -> list[bytes]:
        arrays = vars(predictions).items() if predictions else ()
        # The offset keeps round numbers away from the steps.
        return [
            np.floor(array / (1e-4 * (scale or 1 if name == "values" else 1)) + 0.377)
            .astype("<f8")
            .tobytes()
            for name, array in arrays
            if array is not None
        ]

    kept = attempt.kept
    return parameters.digest(
        *rounded(kept.predictions),
        "baseline",
        *rounded(kept.baseline),
        sorted(attempt.asked.custom),
    )
