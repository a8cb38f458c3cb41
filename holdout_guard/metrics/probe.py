"""Tries a user's function on training labels, so that one that cannot work costs no look.

Release 0.2.0 also identified a function by its values in such a trial. `is_same` still does that
for the studies which it sealed, so `_values`, `_sample` and `_guesses` must keep their results.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.ledger.records import CodeIdentity, MetricSpec
from holdout_guard.metrics import code_identity
from holdout_guard.metrics.custom import CustomMetric, MetricFailure, RowMetric
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.tasks import Task

_ROWS = 64
_ROWS_FOR_A_ROW_METRIC = 4
"""Few, because each call of a row metric may be paid for."""
_GIVE_VERSION = 'give it a version, as in Metric(..., version="1").'


def probed(metric: CustomMetric, task: Task, y_true: EncodedLabels, X: object) -> CustomMetric:
    """Try the metric on training labels, and return it with its identity in its spec.

    Raise `BadInput` if the function cannot be identified, fails, or gives another value each time.
    """
    name = metric.name
    if metric.spec.needs != "predictions" and not task.has_classes:
        raise BadInput(f"{name} needs probabilities, which a {task.name} study does not have.")
    metric = replace(metric, spec=metric.spec.replace(code=_code_of(metric)))
    spec = metric.spec
    if spec.version is not None and spec.per_row:
        return metric
    try:
        values, again = _trial(metric, task, y_true, X), _trial(metric, task, y_true, X)
        is_total = not spec.per_row and _is_total(metric, task, y_true)
    except MetricFailure as error:
        if spec.version is not None and not task.predicts_labels:
            return metric
        advice = f" It must score a {task.name} study's (y_true, y_pred)."
        if not task.predicts_labels:
            advice = f" If predictions have another form than the references, {_GIVE_VERSION}"
        raise BadInput(f"{error} It was tried on training labels.{advice}") from error.__cause__
    if spec.code and not _alike(values, again):
        raise BadInput(
            f"{name} gives another value each time, so it cannot be recognised by its values. To "
            f"identify the metric, {_GIVE_VERSION}"
        )
    if spec.code and not np.isfinite(values).any():
        raise BadInput(
            f"{name} gave no finite value when it was tried on training labels. If that is as it "
            f"should be, {_GIVE_VERSION}"
        )
    return replace(metric, spec=spec.replace(is_total=is_total))


def has_same_definition(metric: CustomMetric, known: MetricSpec) -> bool:
    """Return True if the metric has the settings, and the version or code, that `known` records."""
    if known.replace(probe=(), probed_on=None, is_total=False, code=None) != metric.spec:
        return False
    try:
        return known.code is None or known.code.matches(code_identity.of(metric.function))
    except code_identity.Opaque:
        return False


def is_same(
    metric: CustomMetric, known: MetricSpec, task: Task, y_true: EncodedLabels, X: object
) -> bool:
    """Return True if the metric gives the values that release 0.2.0 recorded for these rows."""
    try:
        return _alike(_values(metric, task, y_true, X), known.probe)
    except MetricFailure:
        return False


def require_scorable(
    metric: BaseMetric, task: Task, labels: EncodedLabels, given: Predictions
) -> None:
    """Refuse predictions that the metric could score against no labels, such as RMSLE's below 0.

    `labels` are training labels that stand in for the holdout's. A failure on them may be due to
    the pairing, so predictions pass if they can be scored against themselves. A row metric that
    may be slow or paid is not tried.
    """
    if not isinstance(metric, CustomMetric):
        if not task.has_classes and math.isinf(metric.value(labels, given)):
            raise BadInput(
                f"The predictions are too large for {metric.name} to have a value. Check the "
                "model for overflow, and the scale of its predictions."
            )
        return
    costly = metric.spec.per_row and not (metric.has_constant_baseline and task.predicts_labels)
    if costly or not metric.can_score(given):
        return
    if task.rules.weights is not None:
        given = given.weighted_by(np.ones(len(labels)))
    fault, cause = f"The metric {metric.name} gave NaN or infinity.", None
    for y_true in (given.values if given.answers is None else given.answers, labels):
        try:
            if math.isfinite(metric.value(y_true, given)):
                return
        except MetricFailure as error:
            fault, cause = str(error), error.__cause__
    raise BadInput(
        f"These predictions fail on training labels too. {fault} Check that they lie in the range "
        "that the metric is defined for."
    ) from cause


def _code_of(metric: CustomMetric) -> CodeIdentity | None:
    """Return the identity of the metric's code, or None if a version or scorer name stands in."""
    if metric.spec.version is not None or metric.spec.scorer is not None:
        return None
    try:
        return code_identity.of(metric.function)
    except code_identity.Opaque as error:
        raise BadInput(
            f"{metric.name} {error}, so its code does not show when its meaning changes. To "
            f"identify the metric, {_GIVE_VERSION}"
        ) from None


def _trial(metric: CustomMetric, task: Task, y_true: EncodedLabels, X: object) -> tuple[float, ...]:
    """Return the metric's values on made-up predictions for a sample of the training rows."""
    if not isinstance(metric, RowMetric):
        return _values(metric, task, y_true, X)
    rows = np.unique(np.linspace(0, len(y_true) - 1, _ROWS_FOR_A_ROW_METRIC).astype(np.intp))
    features = containers.records(X, rows) if metric.spec.takes_row else [None] * len(rows)
    pairs = metric.pairs(y_true[rows], _guesses(task, y_true[rows], 0.9))
    return tuple(metric.of_row(*pair, row) for pair, row in zip(pairs, features, strict=True))


def _alike(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Return True if two trials gave the same values, up to rounding."""
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-7, atol=0, equal_nan=True)


def _values(
    metric: CustomMetric, task: Task, y_true: EncodedLabels, X: object
) -> tuple[float, ...]:
    """Return the metric's values with 20%, 50% and 90% of the predictions drawn at random."""
    rows = _sample(task, y_true)
    trials = [_guesses(task, y_true[rows], fraction) for fraction in (0.2, 0.5, 0.9)]
    if not isinstance(metric, RowMetric):
        return tuple(metric.value(y_true[rows], guesses) for guesses in trials)
    features = containers.records(X, rows) if metric.spec.takes_row else [None] * len(rows)
    return tuple(
        math.fsum(
            metric.of_row(*pair, row)
            for pair, row in zip(metric.pairs(y_true[rows], guesses), features, strict=True)
        )
        for guesses in trials
    )


def _is_total(metric: CustomMetric, task: Task, y_true: EncodedLabels) -> bool:
    """Return True if the value doubles with the rows, as a sum of profits does."""
    sample = y_true[_sample(task, y_true)]
    return metric.is_total(sample, _guesses(task, sample, 0.5))


def _sample(task: Task, y_true: EncodedLabels) -> NDArray[np.intp]:
    """Return the positions of evenly spaced training rows, with every class among them."""
    rows, strata = np.linspace(0, len(y_true) - 1, _ROWS).astype(np.intp), task.strata(y_true)
    return np.union1d(rows, rows if strata is None else np.unique(strata, return_index=True)[1])


def _guesses(task: Task, y_true: EncodedLabels, fraction: float) -> Predictions:
    """Return seeded predictions that are right, except for a fraction that is drawn at random."""
    # NumPy keeps this generator's stream the same in every version.
    random, rows, size = np.random.RandomState(0), len(y_true), len(task.rules.classes)
    swapped = random.random_sample(rows) < fraction
    if not size:
        return task.as_predictions(y_true[np.where(swapped, random.permutation(rows), range(rows))])
    values = np.where(swapped, random.randint(size, size=rows), y_true)
    odds = random.random_sample((rows, size)) + (values[:, None] == np.arange(size))
    return Predictions(values, odds / odds.sum(axis=1, keepdims=True))
