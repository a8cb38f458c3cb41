"""Looks inside scikit-learn's composite estimators: pipelines, searches and ensembles."""

from collections.abc import Sequence
from typing import Any

import pandas as pd


def best_estimator(estimator: Any) -> Any:
    """Return the estimator that a fitted search chose. Return any other estimator as it is."""
    return getattr(estimator, "best_estimator_", estimator)


def steps(estimator: Any) -> list[Any]:
    """Return a pipeline's steps, with nested pipelines flattened, or else the estimator alone."""
    named = getattr(estimator, "steps", None)
    if not isinstance(named, list) or not hasattr(estimator, "named_steps"):
        return [estimator]
    return [inner for _, step in named for inner in steps(step)]


def fitted_components(model: Any) -> list[Any]:
    """Return the fitted estimators that a meta-estimator holds directly."""
    attributes = getattr(model, "__dict__", {})
    components = [
        attributes[name]
        for name in ("estimator_", "regressor_", "best_estimator_")
        if name in attributes
    ]
    if isinstance(members := attributes.get("estimators_"), list):
        components += members
    components += [each.estimator for each in attributes.get("calibrated_classifiers_", ())]
    for name in ("transformers_", "transformer_list"):
        components += [named[1] for named in attributes.get(name, ())]
    return components


def frozen_components(estimator: Any) -> list[Any]:
    """Return the fitted models in an estimator that `FrozenEstimator` keeps from being refitted."""
    from sklearn.frozen import FrozenEstimator

    components = (estimator, *estimator.get_params(deep=True).values())
    return [each.estimator for each in components if isinstance(each, FrozenEstimator)]


def columns_used(estimator: Any, names: Sequence[Any]) -> tuple[str, ...]:
    """Return which of the named columns reach the model.

    That is all of them, unless the first step is a `ColumnTransformer` that selects columns by
    name and drops the rest.
    """
    selected = _selected_names(steps(estimator)[0])
    return tuple(str(name) for name in names if selected is None or name in selected)


def _selected_names(step: Any) -> set[str] | None:
    """Return the only columns that a step reads, or None if they are not listed by name."""
    from sklearn.compose import ColumnTransformer

    if not isinstance(step, ColumnTransformer) or step.remainder != "drop":
        return None
    selected: set[str] = set()
    for _, transformer, columns in step.transformers:
        if transformer == "drop":
            continue
        listed = [columns] if isinstance(columns, str) else columns
        if not isinstance(listed, list | pd.Index) or not all(isinstance(c, str) for c in listed):
            return None
        selected.update(listed)
    return selected
