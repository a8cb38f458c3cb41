"""Simulations of intervals, corrections and the baseline test, where the true score is known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import signal, special

from holdout_guard.evaluation.comparison import beats, constant_baseline
from holdout_guard.evaluation.intervals import interval, primary_score
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Units
from holdout_guard.evaluation.selection import bound, corrected
from holdout_guard.problem import Cost, Problem, metrics_for

ACCURACY = 0.8


def problem_for(metric):
    if metric in metrics_for("regression", with_costs=False):
        return Problem("regression", metric)
    return Problem("binary", metric, (0, 1), 1, (Cost(0, 1, 1), Cost(1, 0, 20)))


@dataclass(frozen=True)
class BestOf:
    raw_bias: float
    bias: float
    raw_coverage: float | None = None
    coverage: float | None = None


def best_accuracy(rows, looks, runs):
    """The best of several unrelated models, each of which is right on 80% of all rows."""
    generator, problem = np.random.default_rng([1, rows, looks]), problem_for("accuracy")
    results = []
    for _ in range(runs):
        truth = generator.integers(2, size=rows)
        models = [Predictions(truth ^ (generator.random(rows) > ACCURACY)) for _ in range(looks)]
        found = corrected(problem, truth, models, Units())
        best = models[found.best]
        raw = bound(problem, truth, best, Units(), look=1, budget=1)
        low = bound(problem, truth, best, Units(), look=found.best + 1, budget=looks)
        errors = found.score - ACCURACY, found.corrected - ACCURACY
        results.append((*errors, raw <= ACCURACY, low <= ACCURACY))
    return BestOf(*np.mean(results, axis=0))


def best_rmse(rows, looks, runs):
    """The best of several unrelated models, each with normal errors and a true RMSE of 1."""
    generator, problem = np.random.default_rng([2, rows, looks]), problem_for("rmse")
    results = []
    for _ in range(runs):
        truth = generator.normal(size=rows)
        models = [Predictions(truth + generator.normal(size=rows)) for _ in range(looks)]
        found = corrected(problem, truth, models, Units())
        results.append((found.score - 1, found.corrected - 1))
    return BestOf(*np.mean(results, axis=0))


@dataclass(frozen=True)
class Rows:
    """A holdout on which the model's errors share a hidden cause within a group or a period."""

    metric: str
    rows: int
    groups: int = 0
    memory: float = 0.0
    """The hidden cause's correlation from one row in time to the next."""
    heavy_tails: bool = False
    positives: float = 0.3

    def __str__(self):
        parts = [f"{self.rows:,} rows"]
        if self.groups:
            parts.append(f"{self.groups} groups")
        if self.memory:
            parts.append(f"time series, autocorrelation {self.memory}")
        if problem_for(self.metric).task == "binary":
            parts.append(f"{self.positives:.0%} positive")
        else:
            parts.append("t(5) errors" if self.heavy_tails else "normal errors")
        return ", ".join(parts)

    def draw(self, generator, skill=1.0):
        cause, units = self._hidden_cause(generator)
        noise = (cause + generator.normal(size=self.rows)) / np.sqrt(2)
        if self.heavy_tails:
            noise /= np.sqrt(generator.chisquare(5, self.rows) / 5)
        if problem_for(self.metric).task == "regression":
            truth = generator.normal(0, 2, self.rows)
            return truth, Predictions(truth + noise), units
        truth = (generator.random(self.rows) < self.positives).astype(int)
        belief = special.expit(2 * (2 * truth - 1) * (skill + noise))
        return truth, Predictions((belief > 0.5) * 1, np.column_stack([1 - belief, belief])), units

    def _hidden_cause(self, generator):
        if self.groups:
            sizes = np.linspace(1, 3, self.groups)
            groups = generator.choice(self.groups, self.rows, p=sizes / sizes.sum())
            return generator.normal(size=self.groups)[groups], Units(groups)
        shocks = generator.normal(size=self.rows)
        shocks[1:] *= np.sqrt(1 - self.memory**2)
        return signal.lfilter([1], [1, -self.memory], shocks), Units(ordered=self.memory > 0)


@cache
def true_score(metric, heavy_tails, positives):
    population = Rows(metric, 1_000_000, heavy_tails=heavy_tails, positives=positives)
    truth, predictions, _ = population.draw(np.random.default_rng(3))
    return primary_score(problem_for(metric), truth, predictions)


@dataclass(frozen=True)
class Coverage:
    covered: float
    median_width: float
    without_interval: int


def interval_coverage(setting, runs):
    generator, problem = np.random.default_rng(4), problem_for(setting.metric)
    target = true_score(setting.metric, setting.heavy_tails, setting.positives)
    found = [interval(problem, *setting.draw(generator)) for _ in range(runs)]
    given = [each for each in found if each is not None]
    return Coverage(
        np.mean([each.low <= target <= each.high for each in given]),
        np.median([each.high - each.low for each in given]),
        runs - len(given),
    )


def false_wins(setting, runs):
    """How often a model without skill is said to beat the constant baseline."""
    generator, problem = np.random.default_rng(5), problem_for(setting.metric)
    wins = 0
    for _ in range(runs):
        truth, model, units = setting.draw(generator, skill=0.0)
        baseline = constant_baseline(problem, setting.draw(generator)[0], setting.rows)
        found = beats(problem, truth, model, baseline, units, look=1, budget=1)
        wins += found is not None and found.beats
    return wins / runs
