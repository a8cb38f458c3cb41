"""Imagined rows that could have been drawn, with which a confidence interval is padded.

Each function returns (y_true, predictions) for rows that would move a score most.
"""

import numpy as np

from holdout_guard.metrics.metric import EncodedLabels
from holdout_guard.metrics.predictions import Predictions

_MOST_CLASSES = 20
"""Each pair of classes costs one call of a user's function, so this allows 400 calls."""


def of_classes(
    y_true: EncodedLabels, predictions: Predictions, classes: int
) -> tuple[EncodedLabels, Predictions]:
    """Return a row for each pair of an actual and a predicted class.

    Each prediction is as confident as the model ever is. Of many classes only the rarest take part,
    since one row moves their figures most.
    """
    rarest = np.argsort(np.bincount(y_true, minlength=classes), kind="stable")[:_MOST_CLASSES]
    actual, predicted = np.repeat(rarest, len(rarest)), np.tile(rarest, len(rarest))
    proba, decision_values = predictions.proba, predictions.decision_values
    if proba is not None:
        proba = proba[np.tile(proba[:, rarest].argmax(axis=0), len(rarest))]
    if decision_values is not None:
        decision_values = np.where(predicted == 1, decision_values.max(), decision_values.min())
    return actual, Predictions(predicted, proba, decision_values)


def of_labels(y_true: EncodedLabels) -> tuple[EncodedLabels, Predictions]:
    """Return a miss, a false alarm and a hit for each of a multilabel target's rarest labels."""
    rarest = np.argsort(y_true.sum(axis=0), kind="stable")[:_MOST_CLASSES]
    one = (rarest[:, None] == np.arange(y_true.shape[1])).astype(y_true.dtype)
    none = np.zeros_like(one)
    return np.vstack([one, none, one]), Predictions(np.vstack([none, one, one]))


def of_numbers(
    y_true: EncodedLabels, predictions: Predictions
) -> tuple[EncodedLabels, Predictions]:
    """Return the most overpredicted and the most underpredicted row, with their errors doubled."""
    errors = predictions.values - y_true
    totals = errors.reshape(len(y_true), -1).sum(axis=1)
    worst = [totals.argmin(), totals.argmax()]
    actual, predicted, error = y_true[worst], predictions.values[worst], errors[worst]
    # Double each error both by moving the prediction and by moving the label, since a metric may be
    # undefined for one of the two, as RMSLE is below 0.
    return np.concatenate([actual, actual - error]), Predictions(
        np.concatenate([predicted + error, predicted])
    )
