"""What the best of several scores on the same rows is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.evaluation import shares
from holdout_guard.evaluation.intervals import primary_score, score_range
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import ALPHA, SEED, Floats, Units, resamples
from holdout_guard.evaluation.weighted import scorer
from holdout_guard.problem import Problem, higher_is_better

_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 16
_WEIGHTS_IN_ALL = 100_000_000
# The resampling error falls with rows times resamples, so many rows need few resamples.
_FEWEST_WEIGHTS_A_LOOK = 800_000


@dataclass(frozen=True)
class Correction:
    best: int
    """The position of the best look among those given. Of equal ones, the earliest."""
    score: float
    optimism: float
    """How much better the score looks for having been chosen. Never negative, for losses too."""
    corrected: float


def corrected(
    problem: Problem, truth: NDArray[Any], looks: Sequence[Predictions], units: Units
) -> Correction | None:
    """The best look's score, less what choosing it on these rows is estimated to have added.

    Looks that have no value on the primary metric take no part.
    """
    sign = 1 if higher_is_better(problem.metric) else -1
    merits = {at: sign * score for at, score in _scores(problem, truth, looks).items()}
    if not merits:
        return None
    best = max(merits, key=merits.__getitem__)
    score = primary_score(problem, truth, looks[best])
    if score is None:
        return None
    if len(merits) == 1:
        return Correction(best, score, 0.0, score)
    rivals = [looks[at] for at in merits]
    leads = sign * _left_out_leads(problem, truth, looks[best], rivals, units)
    if not len(leads):
        return None
    least, most = score_range(problem, len(truth))
    room = score - least if sign > 0 else most - score
    optimism = max(0.0, min(float(leads.mean()), room))
    return Correction(best, score, optimism, score - sign * optimism)


def look_level(look: int, budget: int | None) -> float:
    """The share of alpha that look number `look` may spend.

    Dividing by the looks so far would reward someone who stops when pleased.
    """
    if budget is not None and look <= budget:
        return ALPHA / budget
    return ALPHA / (look * (look + 1))


def bound(
    problem: Problem,
    truth: NDArray[Any],
    predictions: Predictions,
    units: Units,
    *,
    look: int,
    budget: int | None,
) -> float | None:
    """A lower bound that holds for whichever look is chosen, if the models were fixed before.

    `look` counts from 1, and `budget` is the one set before the first look. Bootstrap bounds fail
    at such small levels, so other metrics and dependent rows get None.
    """
    if not units.independent:
        return None
    level = look_level(look, budget)
    if problem.metric in shares.EXACT:
        limits = shares.exact_limits(problem, truth, predictions, level)
        return None if limits is None else limits[0]
    score = primary_score(problem, truth, predictions) if problem.metric == "roc_auc" else None
    if score is None:
        return None
    return min(score, shares.wilson_limits(score, shares.smallest_class(problem, truth), level)[0])


def _scores(
    problem: Problem, truth: NDArray[Any], looks: Sequence[Predictions]
) -> dict[int, float]:
    whole = np.ones((len(truth), 1))
    scores = {
        at: float(scorer(problem, truth, look)(whole)[0])
        for at, look in enumerate(looks)
        if len(truth) and look.supports(problem.metric) and np.isfinite(look.values).all()
    }
    return {at: score for at, score in scores.items() if np.isfinite(score)}


def _left_out_leads(
    problem: Problem,
    truth: NDArray[Any],
    winner: Predictions,
    rivals: Sequence[Predictions],
    units: Units,
) -> Floats:
    """The winner's score less that of each resample's own choice, on the rows it left out."""
    weights_a_look = max(_FEWEST_WEIGHTS_A_LOOK, _WEIGHTS_IN_ALL // len(rivals))
    total = min(_MOST_RESAMPLES, max(_FEWEST_RESAMPLES, weights_a_look // len(truth)))
    generator = np.random.default_rng(SEED + 1)
    score_winner = scorer(problem, truth, winner)
    leads = []
    for weights in resamples(units, len(truth), total):
        left_out = (weights == 0).astype(np.float64)
        chosen = _score_of_choice(problem, truth, rivals, weights, generator)
        leads.append((score_winner(left_out) - chosen)[left_out.any(axis=0)])
    found: Floats = np.concatenate(leads)
    return found[np.isfinite(found)]


def _score_of_choice(
    problem: Problem,
    truth: NDArray[Any],
    rivals: Sequence[Predictions],
    weights: Floats,
    generator: np.random.Generator,
) -> Floats:
    """Choose a look on each resample, ties at random, and score it on the rows left out."""
    sign = 1 if higher_is_better(problem.metric) else -1
    width = weights.shape[1]
    top, top_lot, left_out_score = np.full(width, -np.inf), np.zeros(width), np.full(width, np.nan)
    # One look at a time keeps memory flat. Shuffled, few of them take the lead on the way.
    for at in generator.permutation(len(rivals)):
        score = scorer(problem, truth, rivals[at])
        merit, lot = sign * score(weights), generator.random(size=(width,))
        leads = (merit > top) | ((merit == top) & (lot > top_lot))
        if leads.any():
            top[leads], top_lot[leads] = merit[leads], lot[leads]
            left_out_score[leads] = score((weights[:, leads] == 0).astype(np.float64))
    return left_out_score
