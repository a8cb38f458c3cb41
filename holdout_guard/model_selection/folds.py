"""Turns the `cv` argument into a list of folds, and identifies and checks those folds."""

import hashlib
import warnings
from typing import Any

import numpy as np

from holdout_guard.data.sources import containers
from holdout_guard.data.splitter import Fold, Splitter, Structure
from holdout_guard.errors import BadInput, GuardError, warn
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Folds

DEFAULT_FOLDS = 5


def folds_from(cv: Any, X: Any, y: Any, groups: Any) -> list[Fold]:
    """Return each fold's positions to fit and to validate on, from a splitter or from pairs.

    Raise `BadInput` if `cv` is neither, or if a fold is empty.
    """
    rows = np.arange(containers.length(X))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = (
                cv.split(X, y, groups) if hasattr(cv, "split") and not isinstance(cv, str) else cv
            )
            folds = [(rows[np.asarray(fit)], rows[np.asarray(held)]) for fit, held in pairs]
    except GuardError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise BadInput(
            f"cv gave no folds ({str(error).splitlines()[0]}). It takes a number, a scikit-learn "
            "splitter, or pairs of row positions."
        ) from error
    if not folds or not all(len(fit) and len(held) for fit, held in folds):
        raise BadInput("cv must give at least one fold, with rows to fit and rows to validate on.")
    return folds


def identity(cv: Any, folds: list[Fold], positions: Any) -> Folds:
    """Return the record of these folds, whose digest is equal only for the same rows in each fold.

    `positions` says which training row each row of X is. If it is None, the digest never equals
    that of folds of the training rows.
    """
    digest, validated = hashlib.sha256(b"other rows" * (positions is None)), []
    for fit, held in folds:
        for rows in (fit, held):
            rows = rows if positions is None else positions[rows]
            digest.update(np.sort(rows).astype("<i8").tobytes() + b"|")
        validated.append(held)
    fraction = float(np.mean([len(held) / len(fit) for fit, held in folds]))
    if isinstance(cv, Splitter):
        name = repr(cv)
    elif hasattr(cv, "split"):
        name = str(parameters.store(cv))
    else:
        name = "given folds"
    rows_validated = len(np.unique(np.concatenate(validated)))
    return Folds(digest.hexdigest()[:16], " ".join(name.split()), rows_validated, fraction)


def warn_if_leaky(folds: list[Fold], structure: Structure) -> str | None:
    """Warn if the folds divide a group or fit on later rows, and return that reason or None."""
    clusters, time = structure.clusters, structure.time
    if clusters is not None and any(
        np.isin(clusters[held], clusters[fit]).any() for fit, held in folds
    ):
        what = "copies of a row" if structure.only_duplicates else "a group"
        fault = f"put {what} on both sides"
    elif time is not None and any(time[fit].max() > time[held].min() for fit, held in folds):
        fault = "train on rows that come after the validation rows"
    else:
        return None
    warn(
        f"These folds {fault}, which makes the CV score too good. Pass cv=study.cv() for folds "
        "that avoid this."
    )
    return f"its folds {fault}"
