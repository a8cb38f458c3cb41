"""Small runs of the simulations. Each goal is allowed three standard errors at that size."""

import math

import pytest

from tests.benchmarks import simulate_methods as goals
from tests.benchmarks.cv_check import Study, alarm_rate
from tests.benchmarks.known_truth import (
    Classes,
    Demand,
    Labels,
    Rows,
    best_accuracy,
    best_rmse,
    false_wins,
    interval_coverage,
    wins_against_rival,
)
from tests.benchmarks.simulate_boosting import boosted, vouches


def slack(share, runs):
    return 3 * math.sqrt(share * (1 - share) / runs)


def test_the_best_accuracy_of_twenty_is_corrected_and_bounded():
    found = best_accuracy(rows=100, looks=20, runs=150)
    # A corrected score varies about as much as one model's score does.
    error = math.sqrt(0.8 * 0.2 / 100 / 150)
    assert abs(found.bias) <= goals.MOST_BIAS + 3 * error < found.raw_bias
    assert found.coverage >= goals.LEAST_COVERAGE - slack(goals.LEAST_COVERAGE, 150)
    assert found.raw_coverage < 0.7


def test_the_best_rmse_of_twenty_is_corrected():
    found = best_rmse(rows=100, looks=20, runs=80)
    error = math.sqrt(1 / (2 * 100) / 80)
    assert abs(found.bias) <= 3 * error < -found.raw_bias


@pytest.mark.parametrize(
    "setting",
    [Rows("rmse", 100), Rows("accuracy", 300, groups=30), Rows("rmse", 200, memory=0.8)],
    ids=str,
)
def test_an_approximate_interval_covers_the_true_score(setting):
    found = interval_coverage(setting, runs=150)
    assert found.covered >= 0.95 - slack(0.95, 150)
    assert found.without_interval == 0


@pytest.mark.parametrize(
    "setting",
    [
        Rows("accuracy", 300, groups=8, failing=0.1),
        Rows("rmse", 100, tails="t(3)"),
        Rows("accuracy", 1000, memory=0.99),
        Rows("rmse", 300, groups=30, failing=0.1),
        Rows("own cost", 200, positives=0.05),
        Rows("own cost of a row", 200, positives=0.05),
        Classes("f1_macro", 200, 10),
        Labels(600),
    ],
    ids=str,
)
def test_an_interval_covers_in_the_hard_cases(setting):
    least = goals.LEAST_INTERVAL_COVERAGE
    assert interval_coverage(setting, runs=100).covered >= least - slack(least, 100)


def test_a_percentage_error_has_no_interval_where_a_label_near_zero_may_be_undrawn():
    assert interval_coverage(Demand(146, least=400, storm=20), runs=100).without_interval == 100


@pytest.mark.parametrize("contest", goals.CONTESTS)
def test_an_equal_model_seldom_beats_its_rival(contest):
    most = goals.MOST_FALSE_ALARMS
    assert wins_against_rival(contest, 0, runs=100) <= most + slack(most, 100)


def test_a_model_without_skill_seldom_beats_the_baseline():
    assert false_wins(Rows("balanced_accuracy", 200), runs=100) <= 0.05 + slack(0.05, 100)


@pytest.mark.parametrize(
    "study", [Study("best of 6 trees", train=100, signal=0), Study("ridge", "rmse")], ids=str
)
def test_a_clean_study_seldom_sets_off_the_cv_alarm(study):
    most = goals.MOST_FALSE_ALARMS
    assert alarm_rate(study, runs=50) <= most + slack(most, 50)


def test_choosing_features_before_cv_sets_off_the_alarm():
    assert alarm_rate(goals.LEAK, runs=50) >= goals.LEAST_POWER - slack(goals.LEAST_POWER, 50)


def test_the_report_does_not_vouch_for_a_boosted_score():
    report = boosted(400, 40)
    assert report.to_dict()["estimate"]["score"] > 0.55
    assert not vouches(report)
    assert "For a clean score, use rows that nobody has viewed" in report.to_markdown()
