"""Whether a look's score agrees with the cross-validation of the same model."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.evaluation import comparison, selection
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Units
from holdout_guard.folds import winner_optimism
from holdout_guard.handle import Handle
from holdout_guard.history import Look
from holdout_guard.problem import Problem, oriented
from holdout_guard.ranking import Ranking, RunRecord, rank
from holdout_guard.records import CvCheck
from holdout_guard.stored import Kept

_MOST_RIVALS = 200


def cv_check(
    handle: Handle,
    look: Look,
    problem: Problem,
    truth: NDArray[Any],
    predictions: Predictions,
    units: Units,
) -> CvCheck | None:
    if problem.metric == "total_cost":
        problem = replace(problem, metric="mean_cost")  # Folds and holdouts differ in size.
    book, metric = handle.ledger.runs(look.study), problem.metric
    run = book.cross_validated(look.event)
    scores = run.cv.get(metric) if run else None
    if not run or not scores or not scores.finite or scores.basis != problem.basis(metric):
        return None
    own = _out_of_fold(handle, run, problem)
    cv_units = Units(own.units if own else None, handle.structure.time is not None)
    ranking = rank(book.listed(run.started.split), problem, metric)
    optimism = _optimism(handle, ranking, problem, cv_units) if ranking.winner == run else 0.0
    folds = run.source_of(metric).folds
    gap = comparison.cv_gap(
        problem,
        cv_score=scores.mean - oriented(metric, optimism),
        cv_rows=(folds and folds.rows) or handle.structure.rows,
        cv_truth=own.truth if own else None,
        cv_predictions=own.predictions if own else None,
        cv_units=cv_units,
        truth=truth,
        predictions=predictions,
        units=units,
    )
    return (
        CvCheck(metric, scores.mean, optimism, gap.gap, gap.threshold, gap.alarm) if gap else None
    )


def _optimism(handle: Handle, ranking: Ranking, problem: Problem, units: Units) -> float:
    """What winning added to the winner's CV score: from rows if all runs kept them, else folds."""
    rivals = ranking.on_winners_folds()
    if len(rivals) < 2:
        return 0.0
    kept = [_out_of_fold(handle, run, problem) for run in rivals[:_MOST_RIVALS]]
    looks = [each.predictions for each in kept if each]
    truths = [each.truth for each in kept if each and each.truth is not None]
    whole = len(truths) == len(kept) and all(np.array_equal(each, truths[0]) for each in truths)
    if whole and (found := selection.corrected(problem, truths[0], looks, units)):
        return found.optimism
    scores = [run.cv[problem.metric] for run in rivals]
    return winner_optimism([each.folds for each in scores], scores[0].higher_is_better)


def _out_of_fold(handle: Handle, run: RunRecord, problem: Problem) -> Kept | None:
    blob = run.source_of(problem.metric).predictions
    if blob is None:
        return None
    kept = Kept.unpacked(handle.ledger.blob(blob)).first_of_each_row()
    proba = kept.predictions.proba
    return kept if proba is None or proba.shape[1] == len(problem.classes) else None
