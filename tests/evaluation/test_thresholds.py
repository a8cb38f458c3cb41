import numpy as np
import pytest

from holdout_guard.evaluation.metrics import measure
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.thresholds import trade_off
from holdout_guard.problem import LOSSES, Problem
from tests.evaluation.samples import draw_truth, predict, problem_for


def measure_at(problem, names, truth, predictions, threshold):
    flagged = predictions.ranking(problem.positive) >= threshold
    labels = np.where(flagged, problem.positive, 1 - problem.positive)
    return list(measure(problem, names, truth, Predictions(labels)).values())


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    "metric", ["accuracy", "balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef", "total_cost"]
)
def test_the_best_threshold_is_the_best_of_all_distinct_ones(metric, positive):
    problem = problem_for(metric, positive=positive)
    truth = draw_truth(problem, 30)
    predictions = predict(problem, truth)
    found = trade_off(problem, truth, predictions)
    *scores, at_best = (
        measure_at(problem, [metric], truth, predictions, threshold)[0]
        for threshold in (*predictions.ranking(positive), found.best.threshold)
    )
    assert found.best_score == pytest.approx(min(scores) if metric in LOSSES else max(scores))
    assert found.best_score == pytest.approx(at_best)


def test_probabilities_are_shown_at_every_tenth():
    problem, names = problem_for("accuracy"), ["precision", "recall", "f1", "mean_cost"]
    truth = draw_truth(problem, 50)
    predictions = predict(problem, truth)
    points = trade_off(problem, truth, predictions).points
    assert [point.threshold for point in points] == [tenth / 10 for tenth in range(1, 10)]
    for point in points:
        expected = measure_at(problem, names, truth, predictions, point.threshold)
        assert [getattr(point, name) for name in names] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "log_loss"])
def test_a_metric_that_needs_no_threshold_gives_way_to_f1(metric):
    margin = np.arange(-5.0, 6)
    truth = (margin >= 2) * 1
    problem = Problem("binary", metric, (0, 1), 1)
    found = trade_off(problem, truth, Predictions(truth, margin=margin))
    assert (found.metric, found.best.threshold, found.best_score) == ("f1", 2, 1)
    assert [point.threshold for point in found.points] == pytest.approx(range(-4, 5))
    assert found.best.mean_cost is None
    assert not found.on_probability


def test_calling_no_row_positive_can_be_best():
    truth = np.array([1, 0, 0, 0])
    found = trade_off(problem_for("accuracy"), truth, Predictions(truth, margin=np.arange(4.0)))
    assert found.best.threshold > 3
    assert (found.best_score, found.best.recall) == (0.75, 0)


def test_there_is_no_trade_off_without_two_classes_and_a_ranking():
    binary, many = problem_for("f1"), problem_for("accuracy", "multiclass")
    truth = draw_truth(binary, 20)
    assert trade_off(binary, truth, Predictions(truth)) is None
    assert trade_off(binary, truth * 0, predict(binary, truth)) is None
    assert trade_off(many, truth, predict(many, truth)) is None
