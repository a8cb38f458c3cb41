"""Simulates means over repeats, and studies that choose a checkpoint on one validation set.

Run it with `python -m tests.benchmarks.simulate_networks`.
docs/explanation/intervals.md and docs/explanation/verdicts.md quote the figures.

A model gives each row a margin, which is positive where it is right: the model's skill, plus the
row's ease, which all models share, plus noise of its own. So every true accuracy is known.
"""

import math

import numpy as np
from scipy import special

from holdout_guard.ledger.records import CvCheck
from holdout_guard.metrics.analysis.comparison import cv_gap
from holdout_guard.metrics.analysis.selection import corrected
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty.resampling import Clusters
from holdout_guard.report.analysis.verdicts import unexplained_gain
from tests.benchmarks.known_truth import metric_for

LEAST_COVERAGE, MOST_ALARMS = 0.94, 0.07


def draw(random, rows, skills, shared):
    """Return labels, and each model's predictions. `shared` is the ease's part of the variance."""
    y = random.integers(2, size=rows)
    noise = random.normal(size=(len(skills), rows)) * math.sqrt(1 - shared)
    margins = np.c_[skills] + random.normal(size=rows) * math.sqrt(shared) + noise
    positive = special.expit(2 * margins * (2 * y - 1))
    return y, [Predictions((p > 0.5) * 1, np.column_stack([1 - p, p])) for p in positive]


def repeats_coverage(name, rows, seeds, spread, shared, runs):
    """Return how often the interval covers the mean score over all rows and all seeds."""
    metric, random, covered = metric_for(name), np.random.default_rng(0), 0
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    margins = 1 + points * math.hypot(1, spread)
    truth = {
        "accuracy": special.ndtr(1 / math.hypot(1, spread)),
        "log_loss": np.average(np.logaddexp(0, -2 * margins), weights=weights),
    }[name]
    for _ in range(runs):
        y, repeats = draw(random, rows, random.normal(1, spread, seeds), shared)
        interval = metric.interval(y, Predictions.of_repeats(repeats), Clusters())
        covered += interval.low <= truth <= interval.high
    return covered / runs


def alarm_rates(name, validation_rows, test_rows, checkpoints, runs):
    """Return how often a sound study raises `cv-test-gap`, and how often `better-than-cv`."""
    metric, random, worse, better = metric_for(name), np.random.default_rng(0), 0, 0
    for _ in range(runs):
        skills = random.normal(1, 0.03, checkpoints)
        y_validation, validated = draw(random, validation_rows, skills, shared=0.6)
        best = corrected(metric, y_validation, validated, Clusters())
        y, (predictions,) = draw(random, test_rows, skills[[best.best]], shared=0.6)
        gap = cv_gap(
            metric,
            cv_score=best.corrected,
            cv_rows=validation_rows,
            cv_y_true=y_validation,
            cv_predictions=validated[best.best],
            cv_clusters=Clusters(),
            y_true=y,
            predictions=predictions,
            clusters=Clusters(),
        )
        check = CvCheck(name, best.score, best.optimism, gap.gap, gap.threshold, gap.alarm)
        worse += gap.alarm
        better += unexplained_gain(check) is not None
    return worse / runs, better / runs


def main():
    print(f"Coverage of the mean over repeats (goal: at least {LEAST_COVERAGE})")
    for name in ("accuracy", "log_loss"):
        for setting in [
            (200, 3, 0.0, 0.9),
            (200, 3, 0.1, 0.6),
            (2000, 2, 0.2, 0.6),
            (2000, 3, 0.3, 0.6),
            (2000, 10, 0.2, 0.6),
        ]:
            rows, seeds, spread, _ = setting
            found = repeats_coverage(name, *setting, runs=1000)
            print(
                f"  {name}, {rows} rows, {seeds} seeds whose skill varies by {spread}: {found:.3f}"
            )
    print(f"False alarms with one validation set (goal for cv-test-gap: at most {MOST_ALARMS})")
    for *setting, runs in [
        ("accuracy", 100, 400, 1, 2000),
        ("accuracy", 1000, 100, 1, 2000),
        ("accuracy", 100, 400, 10, 400),
        ("log_loss", 100, 200, 1, 400),
        ("log_loss", 100, 200, 10, 400),
    ]:
        worse, better = alarm_rates(*setting, runs)
        label = "{}, {} + {} rows, best of {}".format(*setting)
        print(f"  {label}, {runs} runs: cv-test-gap {worse:.3f}, better-than-cv {better:.3f}")


if __name__ == "__main__":
    main()
