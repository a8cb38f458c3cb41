"""Checks the arguments of a cross-validation, before anything is fitted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import containers, labels, leaks
from holdout_guard.data.splitter import Splitter
from holdout_guard.errors import BadInput, LeakError, warn
from holdout_guard.handle import Handle
from holdout_guard.problem import Problem
from holdout_guard.running import folding
from holdout_guard.running.scoring import ROW_MEANS, wanted_by
from holdout_guard.running.validation import Job


def prepare(
    handle: Handle, estimator: Any, X: Any, y: Any, cv: Any, scoring: Any, groups: Any
) -> Job:
    if isinstance(estimator, type) or not all(
        hasattr(estimator, m) for m in ("fit", "predict", "get_params")
    ):
        raise BadInput(
            "cross_validate() takes a scikit-learn estimator that predicts, not "
            f"{type(estimator).__name__}. For other models, work out the fold scores and pass them "
            "to log_cv()."
        )
    problem, train = handle.problem(handle.ledger.history()), handle.train
    if X is not None:
        X = containers.checked("X", X)
        _refuse_sealed_rows(handle, X)
    X = train.X if X is None else X
    y = None if y is None else containers.checked("y", y)
    truth = None if y is None else _truth(handle, y, containers.length(X), problem)
    positions = handle.structure.positions(X, y)
    if truth is None:
        if positions is None:
            raise BadInput(
                f"The {containers.length(X)} rows of X are not the {len(train)} training rows in "
                "their order or under their index, so pass y too."
            )
        y, truth = containers.take(train.y, positions), handle.train_truth[positions]
    if cv is None or isinstance(cv, int | np.integer):
        count = folding.DEFAULT_FOLDS if cv is None else int(cv)
        cv = Splitter(handle.structure, count, handle.sealed.split.plan.seed)
    structure = None if positions is None else handle.structure.of(X, y)
    if groups is None and structure and positions is not None:
        groups = (
            structure.units if train.groups is None else containers.take(train.groups, positions)
        )
    elif groups is not None and isinstance(cv, Splitter):
        cv = cv.with_groups(X, y, groups)
    folds = folding.folds_from(cv, X, y, groups)
    if structure:
        folding.warn_if_leaky(folds, structure)
    single_rows = all(len(held) == 1 for _, held in folds)
    if single_rows and problem.metric not in ROW_MEANS:
        warn(
            f"Each fold has one row, so the mean of the folds' {problem.metric} is not the "
            f"{problem.metric} of all rows. `guard show` gives that, from the pooled predictions."
        )
    wanted = wanted_by(scoring, estimator, problem, single_rows=single_rows)
    units, identity = structure.units if structure else None, folding.identity(cv, folds, positions)
    return Job(handle, problem, estimator, X, y, truth, units, folds, identity, wanted)


def _truth(handle: Handle, y: Any, rows: int, problem: Problem) -> NDArray[Any]:
    values = containers.as_array(y)
    if values.shape != (rows,):
        raise BadInput(f"X has {rows} rows, but y has the shape {values.shape}.")
    truth = labels.truth_of(values, problem)
    if problem.task != "regression" and (truth < 0).any():
        raise BadInput(
            f"y has labels that are missing or not among the study's classes, "
            f"{list(problem.classes[:10])}. Recode the target before sealing it."
        )
    own = handle.train_truth
    if problem.task == "regression" and np.isin(truth.astype("f4"), own.astype("f4")).mean() < 0.5:
        raise BadInput(
            "y is not the study's target, so its scores could not be ranked with the others. To "
            "fit on another scale, use sklearn.compose.TransformedTargetRegressor."
        )
    return truth


def _refuse_sealed_rows(handle: Handle, X: Any) -> None:
    train, count = handle.train, 0
    for sealed in handle.sealed_features:
        found = leaks.sealed_among(X, train.X, sealed.X)
        keyed = sealed.key is not None and containers.is_pandas(sealed.X) and sealed.X.index.name
        if keyed and containers.is_pandas(X) and X.index.name == sealed.X.index.name:
            found |= X.index.isin(sealed.X.index)
        count += int(found.sum())
    everything = len(train) + sum(map(len, handle.sealed_features))
    if not count and containers.length(X) == everything:
        # Rescaled rows have no twins, but the whole source is known by its size and its index.
        indexed = containers.is_pandas(X) and containers.is_pandas(train.X)
        if not indexed or not X.index.isin(train.X.index).all():
            warn(
                f"X has {everything} rows, as many as the training rows and the holdouts together. "
                "If it is the whole source, this run learns from sealed rows: use study.train."
            )
    if count:
        raise LeakError(
            f'X holds {count} sealed rows of "{handle.name}". Nothing was fitted. Cross-validate '
            "on study.train, or on features made from it."
        )
