"""A fitted search as one record for each candidate."""

import secrets
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv

from holdout_guard import events as ev
from holdout_guard import parameters
from holdout_guard.errors import BadInput, warn
from holdout_guard.evaluation import estimators
from holdout_guard.handle import Handle
from holdout_guard.problem import Problem
from holdout_guard.records import Folds
from holdout_guard.running import folding
from holdout_guard.running.logged import named_scores
from holdout_guard.running.scoring import is_negated, name_of


def is_search(given: Any) -> bool:
    return hasattr(given, "estimator") and hasattr(given, "cv") and hasattr(given, "fit")


def candidates(
    handle: Handle, problem: Problem, search: Any, metric: str | None, folds: Folds | None = None
) -> list[ev.CvRecorded]:
    """The search's choice comes first. Without `folds`, it was fitted on the training rows."""
    if not hasattr(search, "cv_results_"):
        raise BadInput("The search has no results yet. Fit it, then pass it to log_cv().")
    results = search.cv_results_
    keys = [key.removeprefix("split0_test_") for key in results if key.startswith("split0_test_")]
    if not keys or "params" not in results:
        raise BadInput("The search keeps no fold scores. Pass {metric: folds} for each candidate.")
    splits = range(
        sum(key.startswith("split") and key.endswith(f"_test_{keys[0]}") for key in results)
    )
    scoring = getattr(search, "scoring", None)
    scorers = {key: column_name(scoring, search.estimator, key, metric) for key in keys}
    if problem.positive_label != 1 and {"f1", "precision", "recall"} & {
        s[0] for s in scorers.values()
    }:
        warn(
            f"Check that the search scored the study's positive class, {problem.positive_label!r}."
        )
    folds = folds or _folds(handle, search)
    resources = results.get("n_resources", np.zeros(len(results["params"])))
    records = []
    for row, params in enumerate(results["params"]):
        scores = {}
        for key, (name, negated) in scorers.items():
            test, train = (
                [results[k][row] for s in splits if (k := f"split{s}_{side}_{key}") in results]
                for side in ("test", "train")
            )
            name, each = named_scores(handle, problem, name, test, train, negated=negated)
            # Successive halving scores most candidates on fewer resources, which does not compare.
            scores[name if resources[row] == max(resources) else f"{name}@{resources[row]}"] = each
        candidate = clone(search.estimator).set_params(**clone(params, safe=False))
        model, settings = estimators.identify(candidate), estimators.params_of(candidate)
        records.append(ev.CvRecorded(scores, model, settings, folds=folds))
    best = int(getattr(search, "best_index_", 0))
    return [records[best], *records[:best], *records[best + 1 :]]


def column_name(scoring: Any, estimator: Any, key: str, metric: str | None) -> tuple[str, bool]:
    """The name to record a column of the results under, and whether its sign is turned."""
    if isinstance(scoring, dict):
        return key, is_negated(scoring.get(key))
    if key != "score":
        return key, False
    if scoring is None:
        return metric or ("accuracy" if is_classifier(estimator) else "r2"), False
    if isinstance(scoring, str):
        return scoring, False
    return metric or name_of(scoring), is_negated(scoring)


def _folds(handle: Handle, search: Any) -> Folds:
    """The folds that the search made of the training rows, if its splitter repeats them."""
    train = handle.train
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cv = check_cv(search.cv, train.y, classifier=is_classifier(search.estimator))
            twice = [folding.folds_from(cv, train.X, train.y, train.groups) for _ in range(2)]
    except ValueError:
        return Folds(parameters.digest(parameters.store(search.cv))[:16], "the search's folds")
    folding.warn_if_leaky(twice[0], handle.structure)
    once, again = (folding.identity(cv, folds, np.arange(len(train))) for folds in twice)
    if once == again and "n_resources" not in search.cv_results_:
        return once
    return Folds(secrets.token_hex(8) if once != again else f"halved-{once.digest}", once.splitter)
