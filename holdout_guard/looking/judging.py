"""Scores a committed look. This is the one path from a holdout's labels to a number."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard import events as ev
from holdout_guard import stored
from holdout_guard.data import labels
from holdout_guard.errors import warn
from holdout_guard.evaluation import comparison, selection
from holdout_guard.evaluation.intervals import interval, primary_score
from holdout_guard.evaluation.metrics import summary
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Units
from holdout_guard.history import Look
from holdout_guard.looking.access import Access, View
from holdout_guard.looking.agreement import cv_check
from holdout_guard.looking.attempt import Asked, call_metric
from holdout_guard.policy import planned_budget
from holdout_guard.problem import Problem
from holdout_guard.records import BaselineCheck, Scores
from holdout_guard.stored import Kept

_RECOMPARE_AFTER = 1.1
"""The optimism is estimated anew once the looks have grown by this factor, or the best changes."""


@dataclass(frozen=True, eq=False)
class Truth:
    problem: Problem
    """With any classes that only this holdout has."""
    values: NDArray[Any]
    units: Units
    twins: NDArray[np.bool_]


def scores_of(access: Access, seq: int, asked: Asked) -> Scores:
    """The look's recorded scores. What is not recorded yet, as after a crash, is worked out now."""
    view = access.view()
    look = view.state.look(seq)
    known = look.scores(view.problem)
    if known and {*asked.built_in, *asked.custom} <= known.metrics.keys():
        return known
    assert look.submission is not None
    truth = _truth(access, look, view.problem)
    kept = access.kept(look.submission.blob)
    predictions = _widened(kept.predictions, truth.problem)
    scores = summary(
        truth.problem, (*view.problem.usual_metrics, *asked.built_in), truth.values, predictions
    )
    if known:
        scores = replace(known, metrics=scores.metrics | known.metrics)
    else:
        scores = _judged(access, view, look, truth, kept, scores)
    failures = {}
    for name in [name for name in asked.custom if name not in scores.metrics]:
        try:
            scores.metrics[name] = call_metric(
                asked.custom[name], truth.values, predictions, truth.problem
            )
        except Exception as error:
            failures[name] = type(error).__name__
    with access.handle.write() as writer:
        writer.append(ev.Scored(view.state.spec.id, seq, view.problem, scores))
    for name, kind in failures.items():
        warn(
            f"The metric {name!r} raised {kind} on the holdout, and is left out. The look is "
            "counted. Mend the function and repeat the call, which is a replay."
        )
    return scores


def correct(access: Access) -> None:
    """Record what the best look is worth after all looks so far, unless that is known."""
    view = access.view()
    problem, state, total = view.problem, view.state, view.total_looks
    best = state.best_look(problem)
    last = state.correction(problem)
    if total < 2 or not best or not best.submission:
        return
    blobs = [
        look.submission.blob for look in state.looks if look.submission and look.scores(problem)
    ]
    if last and (last.best != best.seq or len(blobs) >= _RECOMPARE_AFTER * last.compared):
        last = None
    if last and last.looks == total:
        return
    truth, own = _truth(access, best, problem), access.kept(best.submission.blob)
    if last:
        compared, optimism = last.compared, last.optimism
    else:
        rivals = [kept for blob in blobs if (kept := access.kept(blob).on(own.rows))]
        looks = [_widened(kept.predictions, truth.problem) for kept in rivals]
        found = selection.corrected(truth.problem, truth.values, looks, truth.units)
        if found is None:
            return
        compared, optimism = len(blobs), found.optimism
    bound = selection.bound(
        truth.problem,
        truth.values,
        own.predictions,
        truth.units,
        look=_place(view, best),
        budget=planned_budget(state, total),
    )
    with access.handle.write() as writer:
        writer.append(
            ev.Corrected(state.spec.id, problem, total, best.seq, compared, optimism, bound)
        )


def _truth(access: Access, look: Look, problem: Problem) -> Truth:
    ledger, part = access.handle.ledger, look.event.part
    assert part is not None
    y = stored.labels(ledger, part, ledger.permit(look.seq))
    # The part's own spelling gives the codes, since the labels may have been recoded since.
    values = labels.truth_of(y, replace(problem, classes=part.classes or problem.classes))
    if problem.task != "regression" and (unknown := values < 0).any():
        classes = tuple(dict.fromkeys((*problem.classes, *labels.classes_of(y[unknown]))))
        problem = replace(problem, classes=classes)
        values[unknown] = labels.encode(y[unknown], classes)
    return Truth(problem, values, *access.structure(part))


def _widened(predictions: Predictions, problem: Problem) -> Predictions:
    """With the probability 0 for classes that the model could not know."""
    if predictions.proba is None:
        return predictions
    extra = max(0, len(problem.classes) - predictions.proba.shape[1])
    return replace(predictions, proba=np.pad(predictions.proba, [(0, 0), (0, extra)]))


def _place(view: View, look: Look) -> int:
    """The look's number among all. Declared looks may have come before it, whenever declared."""
    declared = (
        e.event.count for e in view.state.looks if e.event.kind == "declared" and e.seq > look.seq
    )
    return look.number + sum(declared) + view.total_looks - view.state.count


def _judged(
    access: Access, view: View, look: Look, truth: Truth, kept: Kept, scores: Scores
) -> Scores:
    """With the interval and every check that needs the labels, so that reports need none."""
    problem, values, units = truth.problem, truth.values, truth.units
    predictions = _widened(kept.predictions, problem)
    constant = comparison.constant_baseline(problem, access.handle.train_truth, len(values))
    advantage = comparison.beats(
        problem,
        values,
        predictions,
        _widened(kept.baseline or constant, problem),
        units,
        look=_place(view, look),
        budget=planned_budget(view.state, view.total_looks),
    )
    baseline = None
    if advantage:
        assert look.submission is not None
        baseline = BaselineCheck(
            look.submission.baseline,
            advantage.baseline_score,
            advantage.p_value,
            advantage.level,
            bool(advantage.beats),
        )
    others = np.flatnonzero(~truth.twins)
    return replace(
        scores,
        interval=interval(problem, values, predictions, units),
        baseline=baseline,
        cv=cv_check(access.handle, look, problem, values, predictions, units),
        without_twins=primary_score(problem, values[others], predictions.take(others))
        if truth.twins.any()
        else None,
    )
