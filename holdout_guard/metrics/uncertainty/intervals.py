"""Confidence intervals for fractions, bounded scores and losses.

Each metric picks a method.

A bootstrap cannot draw a kind of row that the sample lacks, such as a rare mistake. So several
methods here are "padded": they add one imagined row or cluster, which pushes outwards the end of
the interval that is being computed. docs/explanation/intervals.md has the formulas and the
measured coverage.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.metrics.uncertainty import coverage
from holdout_guard.metrics.uncertainty.resampling import (
    ALPHA,
    SEED,
    Clusters,
    Floats,
    Scorer,
    divide,
    resample_count,
    resamples,
)

ConfidenceInterval = tuple[float, float]
TAIL = ALPHA / 2
"""The probability that each end of a two-sided interval may be wrong."""
_FEWEST_TO_STUDENTIZE = 5
"""With fewer clusters, many resamples repeat a single one and have no standard error."""
_UNSEEN_LOSS = 3
"""How many times as bad as the worst one a row or group that was not drawn is taken to be."""


def binomial_lower(hits: float, trials: float, level: float) -> float:
    """Return the Clopper-Pearson lower bound for a fraction.

    The true fraction lies below it with a probability of at most `level`.
    """
    return float(special.betaincinv(hits, trials - hits + 1, level)) if hits > 0 else 0.0


def binomial_interval(hits: float, trials: float, level: float) -> ConfidenceInterval:
    """Return the Clopper-Pearson interval. `level` is the error probability of each end."""
    return binomial_lower(hits, trials, level), 1 - binomial_lower(trials - hits, trials, level)


def wilson_interval(fraction: float, trials: int, level: float) -> ConfidenceInterval:
    """Return Wilson's score interval. `level` is the error probability of each end."""
    z_squared_per_trial = float(special.ndtri(level)) ** 2 / trials
    centre = fraction + z_squared_per_trial / 2
    half_width = math.sqrt(
        z_squared_per_trial * max(fraction * (1 - fraction), 0) + z_squared_per_trial**2 / 4
    )
    return max(0.0, (centre - half_width) / (1 + z_squared_per_trial)), min(
        1.0, (centre + half_width) / (1 + z_squared_per_trial)
    )


def bayesian_bootstrap_interval(
    score: Scorer, counts: NDArray[Any], extras: int
) -> ConfidenceInterval:
    """Return the Bayesian bootstrap interval for a function of counts, padded by one row.

    `score` takes the cells of `counts`, followed by `extras` empty cells. For each end, one row is
    added to the empty cell that moves the score furthest towards that end. For a fraction, this is
    the Clopper-Pearson interval.
    """
    with_extra = np.vstack([np.tile(counts[:, None], extras), np.eye(extras)])
    effects = score(with_extra)
    generator = np.random.default_rng(SEED)
    batches = 4 * resample_count(8 * len(with_extra)) // 100
    ends = []
    for extra, quantile in ((effects.argmin(), TAIL), (effects.argmax(), 1 - TAIL)):
        shape = with_extra[:, [extra]]
        draws = [score(generator.gamma(shape, size=(len(shape), 100))) for _ in range(batches)]
        ends.append(float(np.quantile(draws, quantile)))
    return ends[0], ends[1]


def korn_graubard_interval(
    score: float, bounds: ConfidenceInterval, variance: float | None, freedom: float, fewest: int
) -> ConfidenceInterval | None:
    """Return Korn and Graubard's interval, stretched from (0, 1) to the metric's bounds.

    It is the Clopper-Pearson interval at the effective sample size, which is the number of
    independent rows that would give this variance. A score that never varies says nothing about the
    dependence, and counts as `fewest` rows. Return None without a variance or a range.
    """
    least, most = bounds
    if variance is None or least == most:
        return None
    span, trials = most - least, float(fewest)
    fraction = min(1.0, max(0.0, (score - least) / span))
    if variance and 0 < fraction < 1:
        t_adjustment = (special.ndtri(TAIL) / special.stdtrit(freedom, TAIL)) ** 2
        trials = fraction * (1 - fraction) * span**2 / variance * t_adjustment
    low, high = binomial_interval(fraction * trials, trials, TAIL)
    return least + span * low, min(most, least + span * high)


def padded_beta_interval(
    score: float,
    bounds: ConfidenceInterval,
    variance: float,
    sizes: NDArray[Any],
    level: float = TAIL,
) -> ConfidenceInterval | None:
    """Return the interval of a bounded score from a beta distribution, padded by one cluster.

    `variance` is the score's variance over clusters of these `sizes`. The beta distribution is
    fitted by the method of moments. On rows that score 0 or 1, this is the Clopper-Pearson
    interval. Return None if the bounds are equal.
    """
    least, most = bounds
    if least == most:
        return None
    span = most - least

    def lower(fraction: float) -> float:
        mean, spread = _padded(fraction, variance / span**2, sizes, 0.0)
        trials = mean * (1 - mean) / spread - 1 if spread else 0.0
        if mean <= 0 or trials <= 0:
            return 0.0
        return float(special.betaincinv(mean * trials, (1 - mean) * trials, level))

    fraction = min(1.0, max(0.0, (score - least) / span))
    return least + span * lower(fraction), most - span * lower(1 - fraction)


def padded_gamma_interval(
    losses: Floats, clusters: Clusters, possible: float = 0
) -> ConfidenceInterval | None:
    """Return the interval of a mean loss from a gamma distribution, padded by one cluster.

    For the lower end, the added cluster has no loss. For the upper end it is `_UNSEEN_LOSS` times
    as bad as the worst one, since most of a heavy tail is unseen, and it holds at least one row
    with the loss `possible`. Return None if every loss is 0, and raise `TooSmall` for too few
    clusters.
    """
    rows = len(losses)
    coverage.require_units(clusters, rows)
    sums, sizes = np.bincount(clusters.codes(rows), losses), clusters.sizes(rows)
    scale = float(losses.mean())
    if not scale:
        return None
    scaled = sums / scale  # So that their squares neither overflow nor vanish.
    variance = float(np.sum((scaled - sizes) ** 2)) / rows**2
    worst = max(
        _UNSEEN_LOSS * float(np.max(scaled / sizes)), possible / scale / typical_size(sizes)
    )
    ends = []
    for pad, quantile in ((0.0, TAIL), (worst, 1 - TAIL)):
        mean, spread = _padded(1.0, variance, sizes, pad)
        ends.append(scale * float(special.gammaincinv(mean**2 / spread, quantile)) * spread / mean)
    return ends[0], ends[1]


def padded_by_one_row(
    score: float, interval: ConfidenceInterval, bounds: ConfidenceInterval, with_one_more: Floats
) -> ConfidenceInterval:
    """Widen an interval to allow for one row that was not drawn.

    `with_one_more` has the score with each candidate for that row added. The row counts once on
    average and up to 3.7 times, which is the upper Poisson bound for an event that was never seen.
    That uncertainty is added in quadrature to the interval's own.
    """
    effects = with_one_more[np.isfinite(with_one_more)] - score
    down, up = -effects.min(initial=0), effects.max(initial=0)
    further = -math.log(TAIL) - 1
    low = score - down - math.hypot(max(score - interval[0], 0), further * down)
    high = score + up + math.hypot(max(interval[1] - score, 0), further * up)
    return max(bounds[0], low), min(bounds[1], high)


def typical_size(sizes: NDArray[Any]) -> float:
    """Return the size-weighted mean cluster size: the expected size of a random row's cluster."""
    return float(sizes @ sizes / sizes.sum())


def t_interval(
    score: float, bounds: ConfidenceInterval, variance: float | None, freedom: float
) -> ConfidenceInterval | None:
    """Return Student's t interval, clipped to the bounds, or None without a variance."""
    if variance is None:
        return None
    half_width = -float(special.stdtrit(freedom, TAIL)) * math.sqrt(variance)
    return max(bounds[0], score - half_width), min(bounds[1], score + half_width)


def log_t_interval(mean: float, variance: float, freedom: float) -> ConfidenceInterval:
    """Return Student's t interval for a positive mean, on the log scale by the delta method."""
    half_width = (
        -float(special.stdtrit(freedom, TAIL)) * math.sqrt(variance) / mean if mean else 0.0
    )
    return mean * math.exp(-half_width), mean * math.exp(half_width)


def widest(*found: ConfidenceInterval | None) -> ConfidenceInterval | None:
    """Return the smallest interval that contains all of these, or None if any of them is None."""
    given = [interval for interval in found if interval is not None]
    if len(given) < len(found):
        return None
    return min(low for low, _ in given), max(high for _, high in given)


def _padded(mean: float, variance: float, sizes: NDArray[Any], pad: float) -> tuple[float, float]:
    """Return the mean and its variance after adding a cluster of typical size and mean `pad`."""
    rows, extra, count = float(sizes.sum()), typical_size(sizes), len(sizes)
    padded_mean = (rows * mean + extra * pad) / (rows + extra)
    squares = (
        rows**2 * variance
        + rows * extra * (mean - padded_mean) ** 2
        + (extra * (pad - padded_mean)) ** 2
    )
    return padded_mean, squares / (rows + extra) ** 2 * (count + 1) / (count + 2)


def ratio_interval(
    losses: NDArray[Any], sizes: NDArray[Any], clusters: Clusters
) -> ConfidenceInterval | None:
    """Return the interval of sum(losses) / sum(sizes), or None for fewer than two clusters.

    It spans the bootstrap-t interval and Student's t interval on the log scale. The bootstrap
    follows the skew of squared errors, but only as far as the sample shows that skew.
    """
    rows = len(losses)
    if clusters.count(rows) < 2:
        return None
    codes, freedom = clusters.codes(rows), clusters.freedom(rows)
    losses, sizes = np.bincount(codes, losses), np.bincount(codes, sizes)
    count, ratio = len(losses), float(losses.sum() / sizes.sum())
    if ratio == 0:
        return 0.0, 0.0
    # Both are scaled to about 1, so that their squares neither overflow nor vanish.
    excess, size = losses / losses.mean() - sizes / sizes.mean(), sizes / sizes.mean()
    error = math.sqrt(excess @ excess) / count
    half_width = -float(special.stdtrit(freedom, TAIL)) * error * math.sqrt(count / (count - 1))
    factors = [math.exp(-half_width), math.exp(half_width)]
    if count >= _FEWEST_TO_STUDENTIZE:
        columns = np.stack([excess, size, excess**2, excess * size, size**2])
        sums = np.hstack([columns @ weights for weights in resamples(Clusters(), count)])
        shift = divide(sums[0], sums[1], 0)
        spread = sums[2] - 2 * shift * sums[3] + shift**2 * sums[4]
        varies = spread > 1e-9 * sums[2]
        if varies.any():
            pivots = sums[0, varies] / np.sqrt(spread[varies])
            factors.extend(1 - error * np.quantile(pivots, [TAIL, 1 - TAIL]))
    return max(0.0, ratio * min(factors)), ratio * max(factors)
