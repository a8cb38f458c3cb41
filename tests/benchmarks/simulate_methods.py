"""Print the tables that docs/explanation/statistics.md leads to, and exit 1 if a goal is missed.

Run as `python -m tests.benchmarks.simulate_methods [PART ...]`.
"""

import argparse
import sys
from itertools import product

from tests.benchmarks.cv_check import Study, alarm_rate
from tests.benchmarks.known_truth import (
    Classes,
    Demand,
    Labels,
    Rows,
    best_accuracy,
    best_rmse,
    failing_groups,
    false_wins,
    interval_coverage,
    rare_costs,
    rare_large_errors,
    slow_series,
    wins_against_rival,
)

LEAST_COVERAGE, MOST_BIAS, MOST_FALSE_ALARMS, LEAST_POWER = 0.94, 0.005, 0.07, 0.90
LEAST_INTERVAL_COVERAGE = 0.93
CONTESTS = (rare_costs, rare_large_errors, slow_series, failing_groups)

INTERVALS = [
    Rows("rmse", 30),
    Rows("rmse", 100),
    Rows("rmse", 1000),
    Rows("rmse", 100, tails="t(3)"),
    Rows("rmse", 1000, tails="t(3)"),
    Rows("rmse", 100, tails="lognormal"),
    Rows("r2", 100, tails="t(5)"),
    Rows("mae", 100),
    Rows("r2", 100),
    Rows("log_loss", 100),
    Rows("log_loss", 100, votes=20),
    *(
        Rows(metric, 200, positives=0.05)
        for metric in ("balanced_accuracy", "f1_macro", "mean_cost", "roc_auc", "average_precision")
    ),
    *(Rows("accuracy", 300, groups=groups) for groups in (5, 10, 30)),
    Rows("rmse", 300, groups=30),
    *(Rows("accuracy", 300, groups=groups, failing=0.1) for groups in (8, 30, 100)),
    Rows("f1", 300, groups=8, failing=0.1),
    Rows("roc_auc", 300, groups=10),
    Rows("mean_cost", 300, groups=10),
    *(
        Rows(metric, rows, memory=memory)
        for metric in ("accuracy", "rmse")
        for rows, memory in ((200, 0.8), (200, 0.95), (1000, 0.95), (1000, 0.99))
    ),
    *(Rows("rmse", 300, groups=groups, failing=0.1) for groups in (8, 30)),
    Classes("f1_macro", 200, 100),
    Classes("f1_macro", 200, 10),
    Classes("f1_macro", 200, 10, 0.95),
    Classes("f1_weighted", 200, 10),
    Classes("precision_macro", 200, 10),
    Classes("balanced_accuracy", 200, 10),
    Labels(100),
    Labels(600),
    Rows("own cost", 200, positives=0.05),
    Rows("own cost of a row", 200, positives=0.05),
    Rows("own rmse", 100, tails="t(3)"),
    Rows("own rmse", 300, groups=30, failing=0.1),
    Demand(146, least=400, storm=20),
    Demand(146, least=4000, storm=2000),
]
NO_SKILL = [
    Rows("accuracy", 200, positives=0.5),
    Rows("accuracy", 300, groups=10, positives=0.5),
    *(
        Rows(metric, 200, positives=positives)
        for metric in ("balanced_accuracy", "roc_auc", "average_precision")
        for positives in (0.3, 0.05)
    ),
]
CLEAN = [
    Study("logistic regression"),
    Study("logistic regression", signal=0),
    Study("naive Bayes", train=100, test=400),
    Study("full tree"),
    Study("best of 6 trees"),
    Study("best of 6 trees", train=100, test=400, signal=0),
    Study("naive Bayes", group_size=10),
    Study("naive Bayes", "f1"),
    Study("logistic regression", "roc_auc"),
    Study("logistic regression", "mean_cost"),
    Study("ridge", "rmse"),
    Study("ridge", "rmse", out_of_fold=False),
    Study("ridge", "r2"),
]
LEAK = Study("logistic regression", signal=0, leak=True)


def accuracy_part(runs=2000):
    columns = "rows", "looks", "raw bias", "corrected bias", "raw coverage", "coverage"
    heading(f"Best accuracy of k looks, {runs:,} runs", *columns)
    for rows, looks in product((100, 200, 1000), (1, 2, 5, 20)):
        found = best_accuracy(rows, looks, runs)
        biases = f"{found.raw_bias:+.4f}", f"{found.bias:+.4f}"
        line(f"{rows:,}", looks, *biases, f"{found.raw_coverage:.3f}", f"{found.coverage:.3f}")
        if found.coverage < LEAST_COVERAGE:
            yield f"coverage {found.coverage:.4f} at {rows} rows and {looks} looks"
        if abs(found.bias) > MOST_BIAS:
            yield f"bias {found.bias:+.4f} at {rows} rows and {looks} looks"


def rmse_part(runs=1000):
    heading(f"Best RMSE of k looks, {runs:,} runs", "rows", "looks", "raw bias", "corrected bias")
    for rows, looks in product((100, 1000), (1, 5, 20)):
        found = best_rmse(rows, looks, runs)
        line(f"{rows:,}", looks, f"{found.raw_bias:+.4f}", f"{found.bias:+.4f}")
    return ()


def intervals_part():
    heading("Intervals", "metric", "holdout", "shown", "coverage", "median width")
    for setting in INTERVALS:
        slow = isinstance(setting, Classes) or setting.metric in ("own cost", "own rmse")
        runs = 400 if slow else 1000
        found = interval_coverage(setting, runs)
        shown = runs - found.without_interval
        figures = (f"{found.covered:.3f}", f"{found.median_width:.3f}") if shown else ("-", "-")
        line(setting.metric, setting, f"{shown:,} of {runs:,}", *figures)
        if found.covered < LEAST_INTERVAL_COVERAGE:
            yield f"coverage {found.covered:.3f} for {setting.metric}, {setting}"


def baseline_part(runs=1000):
    heading(f"Models without skill, {runs:,} runs", "metric", "holdout", "said to beat it")
    for setting in NO_SKILL:
        line(setting.metric, setting, f"{(rate := false_wins(setting, runs)):.3f}")
        if rate > MOST_FALSE_ALARMS:
            yield f"false wins {rate:.3f} for {setting.metric}, {setting}"
    heading(f"Two models, {runs:,} runs", "contest", "rows", "if equal", "if clearly better")
    for contest, rows in product(CONTESTS, (200, 1000)):
        equal, better = (wins_against_rival(contest, edge, runs, rows) for edge in (0, 0.8))
        line(contest.__name__.replace("_", " "), f"{rows:,}", f"{equal:.3f}", f"{better:.3f}")
        if equal > MOST_FALSE_ALARMS:
            yield f"false wins {equal:.3f} for {contest.__name__} on {rows} rows"


def cv_part(runs=1000):
    heading(f"The CV check, {runs:,} runs", "metric", "study", "alarms")
    for study in (*CLEAN, LEAK):
        rate = alarm_rate(study, runs)
        line(study.metric, study, f"{rate:.3f}")
        if rate < LEAST_POWER if study.leak else rate > MOST_FALSE_ALARMS:
            yield f"alarm rate {rate:.3f} for {study.metric}, {study}"


PARTS = {
    "accuracy": accuracy_part,
    "rmse": rmse_part,
    "intervals": intervals_part,
    "baseline": baseline_part,
    "cv": cv_part,
}


def heading(title, *columns):
    print(f"\n## {title}\n")
    line(*columns)
    print("|---" * len(columns) + "|")


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    names = parser.parse_args().parts or PARTS
    if unknown := set(names) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}; choose from {', '.join(PARTS)}")
    missed = [goal for name in names for goal in PARTS[name]()]
    for goal in missed:
        print(f"\nGoal missed: {goal}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
