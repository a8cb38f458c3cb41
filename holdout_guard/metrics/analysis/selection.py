"""Corrects for the winner's curse: the best of several scores on the same rows is too good."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty.resampling import (
    ALPHA,
    SEED,
    Clusters,
    Floats,
    Scorer,
    divide,
    resamples,
)

_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 16
_WEIGHTS_IN_ALL = 100_000_000
"""Caps rows times resamples times looks, and so the time of one correction."""
# The resampling error falls with rows times resamples, so many rows need few resamples.
_FEWEST_WEIGHTS_A_LOOK = 800_000
_MOST_HITS = 2_000_000
"""Caps rows times looks for scoring all looks in one matrix product, which then takes 32 MB."""


@dataclass(frozen=True)
class Correction:
    """The best of several scores, and what is left of it without the luck of being chosen."""

    best: int
    """The position of the best look among those given. Of equal ones, the earliest."""
    score: float
    optimism: float
    """How much better the score looks for having been chosen. Never negative, for losses too."""
    corrected: float


@dataclass(frozen=True, eq=False)
class _Rival:
    """What the correction needs of one look."""

    score: float
    scorer: Scorer
    hits: NDArray[np.bool_] | None
    """Which rows are right, if the score is the fraction of those rows."""


def corrected(
    metric: BaseMetric, y_true: EncodedLabels, looks: Sequence[Predictions], clusters: Clusters
) -> Correction | None:
    """Return the best look's score, corrected by an out-of-bag bootstrap for being the best.

    Each resample picks its own best look. The optimism is the overall winner's mean lead over that
    pick, on the rows that the resample left out. Looks without a value on the metric take no part.
    Return None if no look has a value, or no resample can be scored.
    """
    readers = [partial(looks.__getitem__, at) for at in range(len(looks))]
    return corrected_by_reading(metric, y_true, readers, clusters)


def corrected_by_reading(
    metric: BaseMetric,
    y_true: EncodedLabels,
    looks: Sequence[Callable[[], Predictions | None]],
    clusters: Clusters,
) -> Correction | None:
    """Return what `corrected` does, for looks that are read one at a time to spare memory.

    Each function returns one look's predictions, or None if the look takes no part.
    """
    sign = metric.sign
    found = {at: _rival(metric, y_true, read()) for at, read in enumerate(looks)}
    rivals = {at: rival for at, rival in found.items() if rival}
    if not rivals:
        return None
    best = max(rivals, key=lambda at: sign * rivals[at].score)
    winner = looks[best]()
    score = metric.score(y_true, winner) if winner else None
    if score is None:
        return None
    if len(rivals) == 1:
        return Correction(best, score, 0.0, score)
    leads = sign * _left_out_leads(metric, len(y_true), rivals[best], [*rivals.values()], clusters)
    if not len(leads):
        return None
    least, most = metric.range(len(y_true))
    room = score - least if sign > 0 else most - score
    optimism = max(0.0, min(float(leads.mean()), room))
    return Correction(best, score, optimism, score - sign * optimism)


def look_level(look: int, budget: int | None) -> float:
    """Return the significance level for look number `look`, which counts from 1.

    Within a budget, it is Bonferroni's alpha / budget. Otherwise alpha is spent as 1 / (t (t + 1)),
    which sums to 1 over all looks t. Dividing by the looks so far would reward someone who stops at
    a pleasing result.
    """
    if budget is not None and look <= budget:
        return ALPHA / budget
    return ALPHA / (look * (look + 1))


def passes(signed_score: float, best: float, step: float) -> bool:
    """Return True if a score beats the ladder's best so far by more than one step.

    Both are signed so that greater is better. `best` is NaN until a look has passed.
    """
    # A gain of exactly one step must not pass by the luck of rounding.
    return math.isfinite(signed_score) and (
        math.isnan(best) or signed_score - best > step * (1 + 1e-9)
    )


def ladder_level(look: int, passed: int, budget: int) -> float:
    """Return the significance level for a ladder query that follows `passed` passes.

    A query depends only on the answers before it, so a union bound divides alpha among all possible
    sequences of answers: alpha / (K (u + 1) (u + 2) C(t - 1, u)) for budget K, look t and u passes.
    The result may underflow to 0.
    """
    log_sequences = math.lgamma(look) - math.lgamma(passed + 1) - math.lgamma(look - passed)
    return math.exp(math.log(ALPHA / (budget * (passed + 1) * (passed + 2))) - log_sequences)


def bound(
    metric: BaseMetric,
    y_true: EncodedLabels,
    predictions: Predictions,
    clusters: Clusters,
    *,
    look: int,
    budget: int | None,
) -> float | None:
    """Return a lower confidence bound that holds for whichever look is chosen.

    It assumes that the models were fixed before any look. `look` counts from 1, and `budget` is the
    one set before the first look. Bootstrap bounds fail at such small levels, so the result is None
    for repeats, dependent or weighted rows, and a metric without a `lower_bound`.
    """
    if not clusters.independent or predictions.weights is not None or predictions.repeats:
        return None
    return metric.lower_bound(y_true, predictions, look_level(look, budget))


def _rival(metric: BaseMetric, y_true: EncodedLabels, look: Predictions | None) -> _Rival | None:
    """Return a look as a rival, or None unless it has a finite score."""
    if look is None or not (len(y_true) and metric.can_score(look) and look.is_finite):
        return None
    scorer = metric.scorer(y_true, look)
    score = float(scorer(np.ones((len(y_true), 1)))[0])
    if not math.isfinite(score):
        return None
    return _Rival(score, scorer, metric.unweighted_hits(y_true, look))


def _left_out_leads(
    metric: BaseMetric, rows: int, winner: _Rival, rivals: Sequence[_Rival], clusters: Clusters
) -> Floats:
    """Return the winner's out-of-bag lead over each resample's own pick."""
    weights_a_look = max(_FEWEST_WEIGHTS_A_LOOK, _WEIGHTS_IN_ALL // len(rivals))
    affordable = min(weights_a_look // rows, metric.most_resamples_in_all / len(rivals))
    total = min(_MOST_RESAMPLES, max(_FEWEST_RESAMPLES, int(affordable)))
    generator = np.random.default_rng(SEED + 1)
    hits = [rival.hits for rival in rivals if rival.hits is not None]
    counts_hits = len(hits) == len(rivals) and len(hits) * rows <= _MOST_HITS
    all_hits = np.array(hits, np.float64) if counts_hits else None
    leads = []
    for weights in resamples(clusters, rows, total):
        is_left_out = weights == 0
        left_out = is_left_out.astype(np.float64)
        if all_hits is None:
            chosen = _score_of_choice(metric.sign, rivals, weights, generator)
        else:
            chosen = _hit_rate_of_choice(all_hits, weights, left_out, generator)
        leads.append((winner.scorer(left_out) - chosen)[is_left_out.any(axis=0)])
    found: Floats = np.concatenate(leads)
    return found[np.isfinite(found)]


def _score_of_choice(
    sign: int, rivals: Sequence[_Rival], weights: Floats, generator: np.random.Generator
) -> Floats:
    """Pick the best look on each resample, and return its out-of-bag score. Ties go at random."""
    width = weights.shape[1]
    top, top_draw, left_out_score = np.full(width, -np.inf), np.zeros(width), np.full(width, np.nan)
    # In a random order few looks take the lead, so few need an out-of-bag score.
    for at in generator.permutation(len(rivals)):
        score = rivals[at].scorer
        signed_score, draw = sign * score(weights), generator.random(size=(width,))
        leads = (signed_score > top) | ((signed_score == top) & (draw > top_draw))
        if leads.any():
            top[leads], top_draw[leads] = signed_score[leads], draw[leads]
            left_out_score[leads] = score((weights[:, leads] == 0).astype(np.float64))
    return left_out_score


def _hit_rate_of_choice(
    hits: Floats, weights: Floats, left_out: Floats, generator: np.random.Generator
) -> Floats:
    """Return what `_score_of_choice` does, for all looks at once. `hits` has a row for each look.

    The sums are whole numbers and the random draws are the same, so the result is the same too.
    """
    ordered = hits[generator.permutation(len(hits))]
    right = ordered @ weights
    draws = generator.random(size=right.shape)
    chosen = np.where(right == right.max(axis=0), draws, -1).argmax(axis=0)
    return divide((ordered @ left_out)[chosen, np.arange(len(chosen))], left_out.sum(axis=0))
