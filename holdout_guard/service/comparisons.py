"""Compares two runs, from the predictions and fold scores that are on record. It takes no look."""

import math
from collections.abc import Callable

import numpy as np

from holdout_guard.errors import BadInput, Either
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import served_folds
from holdout_guard.ledger.history import HoldoutState, Look
from holdout_guard.ledger.policy import planned_budget
from holdout_guard.ledger.records import Difference
from holdout_guard.ledger.runs import ROWS_LEFT_OUT, RunRecord
from holdout_guard.metrics.analysis import differences
from holdout_guard.metrics.custom import FunctionMetric
from holdout_guard.metrics.metric import BaseMetric
from holdout_guard.metrics.predictions import RowPredictions
from holdout_guard.metrics.tasks import Task
from holdout_guard.metrics.uncertainty.coverage import CannotCover
from holdout_guard.metrics.uncertainty.intervals import ConfidenceInterval
from holdout_guard.metrics.uncertainty.resampling import Clusters
from holdout_guard.report.summary import StudySummary
from holdout_guard.service.scoring import LookScorer, out_of_fold
from holdout_guard.service.sealed_study import SealedStudy


def compare(
    study: SealedStudy,
    one: int,
    other: int,
    may_use: Callable[[HoldoutState], bool] = lambda _: True,
) -> ev.Compared:
    """Compare two runs, record the result, and return it.

    The comparison uses the least viewed holdout that has scored both runs and that `may_use`
    accepts. If there is none, it uses their CV scores.

    Raises:
        BadInput: The runs are the same, are from another split, or have no comparable scores.
    """
    summary = StudySummary.read(study.ledger, study.name)
    a, b = summary.book.first_of(one), summary.book.first_of(other)
    if a.id == b.id:
        raise BadInput(f'Both are the run "{a.name}", or repeats of it. Name two different runs.')
    for run in (a, b):
        if run.started.split != study.split:
            raise BadInput(
                f'The run "{run.name}" is from another split of the data, so its scores are for '
                "other rows. Run it again on the current split."
            )
    rules = study.rules(summary.history)
    latest_first = reversed(study.holdouts(summary.history).values())
    for state in sorted(filter(may_use, latest_first), key=lambda each: summary.views(each).looks):
        looks = [_look_of(summary, state, run) for run in (a, b)]
        if looks[0] and looks[1] and (found := _on_holdout(study, state, looks[0], looks[1])):
            event = ev.Compared(a.id, b.id, rules, found, state.spec.id)
            break
    else:
        event = ev.Compared(a.id, b.id, rules, _by_cv(study, summary, a, b))
    with study.write() as writer:
        if event not in writer.history().comparisons:
            writer.append(event)
    return event


def _look_of(summary: StudySummary, state: HoldoutState, run: RunRecord) -> Look | None:
    """Return the latest look at this holdout that scored the run's predictions, if any."""
    shown = (each.look for each in reversed(summary.scored) if each.holdout is state)
    return next((look for look in shown if look.submission and summary.is_look_of(look, run)), None)


def _on_holdout(
    study: SealedStudy, state: HoldoutState, one: Look, other: Look
) -> Difference | None:
    """Return the difference between two looks, or None unless both had the same rows and labels.

    Comparing them on any other rows would give a new score, and that takes a look.
    """
    view = study.view(state.spec.name)
    scorer = LookScorer(study, view)
    if scorer.is_purged(one) or scorer.is_purged(other):
        return None
    labels, others = scorer.labels(one), scorer.labels(other)
    own, rival = scorer.predicted(one), scorer.predicted(other)
    if not (_same_rows(own, rival) and np.array_equal(labels.y_true, others.y_true)):
        return None
    metric, y_true = _usable_metric(labels.task), labels.y_true
    a, b = labels.task.widened(own.predictions), labels.task.widened(rival.predictions)
    difference = metric.value(y_true, a) - metric.value(y_true, b)
    try:
        interval = differences.on_holdout(metric, y_true, a, b, labels.clusters)
    except CannotCover as error:
        return Difference(
            metric.name, difference, None, told_apart=False, interval_needs=error.needs
        )
    differ = _excludes_zero(interval) and differences.differ_on_holdout(
        metric,
        y_true,
        a,
        b,
        labels.clusters,
        look=max(scorer.number_of(one), scorer.number_of(other)),
        budget=planned_budget(view.state, view.total_looks),
    )
    return Difference(metric.name, difference, interval, differ)


def _by_cv(study: SealedStudy, summary: StudySummary, a: RunRecord, b: RunRecord) -> Difference:
    """Return the difference of two CV scores, in the study's metric or the first shared one."""
    name = next((m for m in (summary.rules.metric, *a.cv) if m in a.cv and m in b.cv), None)
    if name is None and summary.method == "validation":
        raise BadInput(
            f'"{a.name}" and "{b.name}" have no validation metric in common, and no holdout has '
            "scored the predictions of both on the same rows. Validate both: ",
            Either("study.run(name).validate(model)", "guard score --validation"),
        )
    if name is None:
        raise BadInput(
            f'"{a.name}" and "{b.name}" have no CV metric in common, and no holdout has scored the '
            "predictions of both on the same rows. Record the CV scores of both: ",
            Either("study.run(name).cross_validate(model)", "guard log-cv"),
        )
    for run in (a, b):
        scores, flaw = run.cv[name], run.source_of(name).flaw
        if flaw == ROWS_LEFT_OUT and a.source_of(name).folds == b.source_of(name).folds:
            flaw = None  # Both left out the same rows.
        if flaw or not scores.finite or not summary.rules.still_hold_for(scores):
            other_rules = "it was scored under other rules than the study has now"
            why = flaw or (other_rules if scores.finite else "a score is not finite")
            raise BadInput(
                f'The run "{run.name}" cannot be compared: {why}. Put that right, and record its '
                "scores again."
            )
    if unknown_direction := summary.ranked_by(name).warning:
        raise BadInput(*unknown_direction)
    alike = math.isclose(a.fold_size(name), b.fold_size(name), rel_tol=0.05)
    if summary.rules.sums_rows(name) and not alike:
        raise BadInput(
            f'{name} is a total, and "{a.name}" and "{b.name}" have folds of different sizes. '
            "Use one splitter for both."
        )
    if not served_folds.in_same_order(a.source_of(name).folds, b.source_of(name).folds):
        raise BadInput(
            f'Only one of "{a.name}" and "{b.name}" was cross-validated through a server, which '
            "gives the training rows in another order, so their folds cannot be paired. "
            "Cross-validate both through the server."
        )
    difference = a.cv[name].mean - b.cv[name].mean
    interval = _by_rows(study, summary, name, a, b) or _by_folds(name, a, b)
    return Difference(name, difference, interval, _excludes_zero(interval))


def _by_rows(
    study: SealedStudy, summary: StudySummary, name: str, a: RunRecord, b: RunRecord
) -> ConfidenceInterval | None:
    """Return an interval for the difference of two CV scores, from out-of-fold predictions.

    Returns None unless both runs kept their predictions for the same rows, and those are
    independent or are the validation set.
    """
    if name != summary.rules.metric or not all(r.source_of(name).predictions for r in (a, b)):
        return None
    metric = _usable_metric(study.training.task.under(summary.rules))
    with study.ledger.read() as reader:
        own, rival = (out_of_fold(reader, run, metric) for run in (a, b))
    if not own or not rival or own.y_true is None or rival.y_true is None:
        return None
    paired = _same_rows(own, rival) and np.array_equal(own.y_true, rival.y_true)
    structure = study.training.structure
    if paired and a.checkpoints and b.checkpoints:  # Like a holdout, these rows trained neither.
        clusters = Clusters(own.clusters, structure.time is not None)
        try:
            return differences.on_holdout(
                metric, own.y_true, own.predictions, rival.predictions, clusters
            )
        except CannotCover:
            return None
    if not paired or structure.clusters is not None or structure.time is not None:
        return None
    scores = a.cv[name]
    folds = a.source_of(name).folds
    fraction = folds and folds.validation_share
    return differences.out_of_fold(
        metric,
        own.y_true,
        own.predictions,
        rival.predictions,
        scores.mean - b.cv[name].mean,
        round(1 + 1 / fraction) if fraction else len(scores.folds),
    )


def _by_folds(name: str, a: RunRecord, b: RunRecord) -> ConfidenceInterval | None:
    """Return an interval for the difference from paired fold scores, if there are enough folds.

    Raises:
        BadInput: The runs had different folds.
    """
    known = [folds for run in (a, b) if (folds := run.source_of(name).folds)]
    one, other = a.cv[name].folds, b.cv[name].folds
    if len(one) != len(other) or len({folds.digest for folds in known}) > 1:
        if a.checkpoints or b.checkpoints:
            raise BadInput(
                f'"{a.name}" and "{b.name}" were not scored on the same validation set, so their '
                "scores cannot be paired. Validate both on the current validation set."
            )
        raise BadInput(
            f'"{a.name}" and "{b.name}" were cross-validated on different folds, so their scores '
            "cannot be paired. Use one splitter for both."
        )
    return differences.on_folds(one, other, known[0].validation_share if known else None)


def _usable_metric(task: Task) -> BaseMetric:
    """Return the study's metric. Raise if it needs a function that this process was not given."""
    metric = task.metric()
    return metric.required() if isinstance(metric, FunctionMetric) else metric


def _same_rows(one: RowPredictions, other: RowPredictions) -> bool:
    """Return whether two sets of predictions are for the same rows, with the same weights."""
    own, others = one.predictions.relative_weights, other.predictions.relative_weights
    return np.array_equal(one.rows, other.rows) and np.array_equal(own, others)


def _excludes_zero(interval: ConfidenceInterval | None) -> bool:
    return interval is not None and not interval[0] <= 0 <= interval[1]
