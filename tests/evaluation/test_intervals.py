import numpy as np
import pytest
from scipy import stats

from holdout_guard.evaluation.intervals import interval, primary_score
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.resampling import Units
from holdout_guard.problem import SHARES, Cost, Problem
from tests.evaluation.samples import (
    EVERY_PROBLEM,
    degenerate_cases,
    draw_truth,
    from_confusion,
    name_of,
    perfect,
    predict,
    problem_for,
)


def ends(found):
    return found.low, found.high


def test_143_of_179_gives_the_exact_binomial_interval():
    found = interval(problem_for("accuracy"), *from_confusion(tp=143, fn=36), Units())
    assert ends(found) == pytest.approx((0.733, 0.855), abs=5e-4)
    assert found.exact is True


@pytest.mark.parametrize(
    ("metric", "hits", "trials"),
    [("precision", 30, 37), ("recall", 30, 42), ("specificity", 51, 58), ("f1", 30, 49)],
)
def test_a_ratio_is_a_share_of_its_own_rows(metric, hits, trials):
    expected = np.array(stats.binomtest(hits, trials).proportion_ci())
    if metric == "f1":
        expected = 2 * expected / (1 + expected)
    found = interval(problem_for(metric), *from_confusion(30, 7, 12, 51), Units())
    assert ends(found) == pytest.approx(expected)


def test_auc_takes_the_wilson_interval_of_the_smaller_class():
    truth = np.repeat([1, 0], [10, 90])
    margin = np.repeat([1.0, -1.0, 0.0], [8, 2, 90])
    found = interval(problem_for("roc_auc"), truth, Predictions(truth, margin=margin), Units())
    assert ends(found) == pytest.approx(stats.binomtest(8, 10).proportion_ci(method="wilson"))
    assert found.exact is False


def test_a_cost_of_one_for_each_error_matches_the_binomial_interval():
    problem = Problem("binary", "total_cost", (0, 1), 1, (Cost(0, 1, 1), Cost(1, 0, 1)))
    found = interval(problem, *from_confusion(40, 8, 12, 40), Units())
    expected = 100 * np.array(stats.binomtest(20, 100).proportion_ci())
    assert ends(found) == pytest.approx(expected, abs=0.6)


def test_a_costly_error_that_never_happened_still_widens_the_interval():
    found = interval(problem_for("mean_cost"), *from_confusion(tp=5, tn=95), Units())
    assert ends(found) == pytest.approx((0, 20 * (1 - 0.025 ** (1 / 100))), rel=0.1)


def test_rmse_of_normal_errors_is_close_to_the_chi_squared_interval():
    problem = problem_for("rmse", "regression")
    truth = draw_truth(problem, 2000)
    predictions = predict(problem, truth)
    squares = ((truth - predictions.values) ** 2).sum()
    expected = np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 2000))
    assert ends(interval(problem, truth, predictions, Units())) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("problem", EVERY_PROBLEM, ids=name_of)
def test_an_interval_holds_the_score_and_dependence_never_narrows_it(problem):
    truth = draw_truth(problem, 80)
    predictions = predict(problem, truth)
    plain = interval(problem, truth, predictions, Units())
    assert plain.low < primary_score(problem, truth, predictions) < plain.high
    for units in (Units(np.arange(80) % 3), Units(ordered=True)):
        found = interval(problem, truth, predictions, units)
        assert found.low <= plain.low < plain.high <= found.high
        assert type(found.low) is type(found.high) is float
        assert found.exact is False
        assert problem.metric not in SHARES or 0 <= found.low < found.high <= 1


@pytest.mark.parametrize("problem", [p for p in EVERY_PROBLEM if p.classes], ids=name_of)
def test_a_flawless_classifier_still_gets_an_interval(problem):
    truth = draw_truth(problem, 50)
    found = interval(problem, truth, perfect(problem, truth), Units())
    assert found.high - found.low > 0.05


def test_copies_of_a_row_in_one_group_add_no_certainty():
    truth, predictions = from_confusion(tp=32, fn=8)
    rows = np.repeat(np.arange(40), 25)
    found = interval(problem_for("accuracy"), truth[rows], predictions.take(rows), Units(rows))
    assert ends(found) == pytest.approx(stats.binomtest(32, 40).proportion_ci(), abs=0.02)


def test_there_is_no_interval_without_the_rows_to_give_one():
    truth, predictions = from_confusion(fn=4, tn=6)
    assert interval(problem_for("precision"), truth, predictions, Units()) is None
    assert interval(problem_for("roc_auc"), truth, predictions, Units()) is None
    assert interval(problem_for("accuracy"), truth, predictions, Units(np.zeros(10, int))) is None
    flat = np.full(10, 0.1)
    assert interval(problem_for("r2", "regression"), flat, Predictions(truth), Units()) is None


@pytest.mark.parametrize("problem", EVERY_PROBLEM, ids=name_of)
def test_degenerate_rows_give_a_sound_interval_or_none(problem):
    for truth, predictions in degenerate_cases(problem):
        if found := interval(problem, truth, predictions, Units(ordered=True)):
            assert found.low <= primary_score(problem, truth, predictions) <= found.high
