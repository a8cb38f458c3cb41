"""Metrics of the user's own, scikit-learn's scorers, and freeform studies."""

import traceback
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score

import holdout_guard as hg
from holdout_guard.metrics.custom import CustomMetric
from tests.cases import findings, fitted, people, quietly, seal, tree


def profit(gain=72, total=np.mean):
    return hg.Metric(
        "profit", lambda y, p: total(p * np.where(y, gain, -8)), greater_is_better=True
    )


def labels(study, frame=None):
    X = study.test.features()
    return X, (people() if frame is None else frame).set_index("id").y[X.index].to_numpy()


def questions(rows=100):
    texts = [f"question {n}" for n in range(rows)]
    return pd.DataFrame({"id": range(rows), "q": texts, "y": [f"secret {n}" for n in range(rows)]})


def answers(X, every=2):
    return [f"secret {n}" if n % every else "no idea" for n in X.index]


def judge(function, **options):
    options = {"per_row": True, "bounds": (0, 1), "version": "1"} | options
    return hg.Metric("judge", function, greater_is_better=True, **options)


def test_a_function_ranks_scores_and_corrects_as_a_built_in_metric_does():
    study = seal(metric=profit(), goal=10, policy="counted")
    scorer = metrics.make_scorer(profit().function)
    for depth in (1, 3):
        folds = study.run(f"depth {depth}").cross_validate(tree(depth))["profit"].folds
        assert folds == pytest.approx(
            cross_val_score(tree(depth), *study.train, cv=study.cv(), scoring=scorer)
        )
    assert study.best() == max(study.runs, key=lambda run: run.cv["profit"].mean)
    result, (X, y) = study.test.evaluate(fitted(study)), labels(study)
    rows = fitted(study).predict(X) * np.where(y, 72, -8)
    assert result.score == pytest.approx(rows.mean())
    assert result.interval == pytest.approx(stats.ttest_1samp(rows, 0).confidence_interval(), 0.05)
    verdicts = study.report().to_dict()["verdicts"]
    assert None not in verdicts.values()
    assert study.compare("depth 3", "depth 1").source == "cv"
    with quietly():
        other = study.test.evaluate(fitted(study, 1), by="c")
    assert len(other.slices) == 4
    assert study.compare("depth 3", "depth 1").difference == pytest.approx(
        result.score - other.score
    )
    assert "corrected" in str(study.report()).lower()


def test_the_interval_and_the_baseline_test_share_the_functions_scores_on_resamples():
    study = seal(metric=profit(8))
    spy = mock.patch.object(CustomMetric, "call", autospec=True, side_effect=CustomMetric.call)
    with spy as call:
        study.test.evaluate(fitted(study))
    assert study.report().to_dict()["verdicts"]["beats_baseline"]
    # There are 1,000 resamples, for the model and for the constant.
    assert 2000 < call.call_count < 2100


def test_a_function_is_known_by_its_code_and_fixed_by_the_first_look():
    seal(metric=profit(50)).run().cross_validate(tree())
    study = seal(metric=profit())
    with pytest.raises(hg.BadInput, match="No finished run"):
        study.best()
    study.test.evaluate(fitted(study))
    more = pd.concat([people(), people(40, seed=1, first_id=900)], ignore_index=True)
    assert seal(more, metric=profit(), train_on_new=True).test.evaluate(fitted(study)).replay
    for other in (lambda: seal(metric=profit(50)), lambda: hg.load(metric=profit(50))):
        with pytest.raises(hg.SealConflict, match="not the one"):
            other()
    with pytest.raises(hg.BadInput, match=r"hg.load\(metric=.*No look was spent"):
        hg.load().test.evaluate(fitted(study))
    hg.load().test.declare(looks=1, reason="a notebook")
    assert hg.load(metric=profit()).test.evaluate(fitted(study)).replay


def test_a_watched_look_is_counted_without_the_function_and_scored_by_a_replay():
    study = seal(metric=profit())
    model, (X, y) = fitted(study), labels(study)
    with quietly(), hg.watch("s"):
        model.score(X, y)
    assert study.test.looks == 1
    result = study.test.evaluate(model)
    assert (result.score, study.test.looks) == (profit().function(y, model.predict(X)), 1)


def test_a_total_is_not_set_against_folds_of_another_size():
    study = seal(metric=profit(total=np.sum), test_size=0.1)
    study.run().cross_validate(tree())
    result = study.test.evaluate(fitted(study))
    assert result.interval[0] < result.score < result.interval[1]
    assert study.report().to_dict()["verdicts"]["agrees_with_cv"] is None


@pytest.mark.parametrize("split", [{"time": "c"}, {"groups": np.arange(500) // 2}])
def test_a_function_has_an_interval_on_dependent_rows(split):
    study = seal(metric=profit(), **split)
    result = study.test.evaluate(fitted(study))
    assert 3 < result.score - result.interval[0] < 20


@pytest.mark.parametrize(
    ("given", "name", "model"),
    [
        ("neg_brier_score", "brier_score", LogisticRegression()),
        ("neg_median_absolute_error", "median_absolute_error", LinearRegression()),
        (metrics.make_scorer(metrics.fbeta_score, beta=2), "fbeta_score", LogisticRegression()),
    ],
)
def test_a_scorer_gives_what_scikit_learn_gives(given, name, model):
    study = seal(metric=given)
    model.fit(*study.train)
    result = hg.load(metric=None if isinstance(given, str) else given).test.evaluate(model)
    assert result.metrics[name] == pytest.approx(
        abs(metrics.get_scorer(given)(model, *labels(study)))
    )
    assert result.interval[0] < result.score < result.interval[1]


def test_further_metrics_may_be_scorers_and_row_metrics_that_see_the_row():
    study, calls = seal(), []

    def stake(y, p, row):
        calls.append(row)
        return abs(row["a"]) * (y == p)

    asked = ["neg_brier_score", judge(stake, bounds=None)]
    model = LogisticRegression().fit(*study.train)
    result, (X, y) = study.test.evaluate(model, metrics=asked), labels(study)
    assert result.metrics["judge"] == pytest.approx((X.a.abs() * (model.predict(X) == y)).mean())
    assert result.metrics["brier_score"] == pytest.approx(
        metrics.brier_score_loss(y, model.predict_proba(X)[:, 1])
    )
    assert study.test.evaluate(model, metrics=asked).replay
    assert len(calls) == len(X)
    with pytest.raises(hg.HoldoutSpent):
        study.test.evaluate(model, metrics=[judge(stake, bounds=None, version="2")])


@pytest.mark.parametrize("version", [None, "1"])
def test_a_row_metric_cross_validates_a_fitted_model(version):
    study = seal(metric=judge(lambda y, p: y == p, version=version))
    cv = study.run().cross_validate(tree())
    assert cv["judge"].folds == pytest.approx(cv["accuracy"].folds)
    result = study.test.evaluate(fitted(study))
    exact = stats.binomtest(round(result.score * 100), 100).proportion_ci()
    assert result.interval == pytest.approx(exact)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda y, p: np.random.default_rng().random(), "another value each time"),
        (lambda y, p: y == p, "ndarray, not a number"),
        (lambda y, p: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_function_that_cannot_work_is_refused_at_the_seal(function, words):
    with pytest.raises(hg.BadInput, match=words):
        seal(metric=hg.Metric("mine", function, greater_is_better=True))


@pytest.mark.parametrize("fault", [KeyError, float("nan"), 2.0, [1, 0]])
def test_a_failure_half_way_keeps_the_scores_and_a_repeat_finishes_the_look(fault, store, guard):
    calls = []

    def grade(reference, answer):
        calls.append(reference)
        if len(calls) == 8 and fault is KeyError:
            raise KeyError(reference)
        return fault if len(calls) == 8 else reference == answer

    study = seal(questions(), task="freeform", metric=judge(grade))
    with pytest.raises(hg.BadInput, match="The look is spent") as caught:
        study.test.evaluate(answers)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None
    guard("purge", "--yes")
    result = hg.load(metric=judge(grade)).test.evaluate(answers)
    assert result.score == pytest.approx((study.test.features().index % 2).to_numpy().mean())
    assert study.test.evaluate(answers, by="q").score == result.score
    assert (len(calls), study.test.looks) == (21, 1)
    guard("verify")


def test_exact_match_takes_accepted_answers_and_follows_edits_and_a_reserve():
    rows = questions().assign(y=[[f"secret {n}", "other"] for n in range(100)])
    study = seal(rows, task="freeform", reserve_size=10)
    study.run("odd").score(answers(study.train[0]))
    result = study.test.evaluate(answers, run="odd", baseline=lambda X: answers(X, 1))
    assert result.score == pytest.approx((study.test.features().index % 2).to_numpy().mean())
    assert set(findings(study).values()) <= {"note"}
    again = seal(rows.sample(frac=1, random_state=0).assign(q=lambda r: r.q.str.upper()))
    assert again.test.evaluate(answers).replay
    assert again.reserve.evaluate(lambda X: ["other"] * 10, reason="the end").score == 1
    fresh = questions(130)[100:]
    assert again.add_holdout("new", fresh).evaluate(answers).score == 0.5


@pytest.mark.parametrize("nested", [False, True])
def test_free_text_without_a_task_is_told_of_freeform(nested):
    rows = questions()
    with pytest.raises(hg.BadInput, match='task="freeform"'):
        seal(rows.assign(y=rows.y.str.split()) if nested else rows)


def test_a_module_is_scored_in_evaluation_mode_from_its_logits():
    torch, study = pytest.importorskip("torch"), seal()
    model = LogisticRegression().fit(*study.train)
    net = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(3, 1))
    net[1].weight.data, net[1].bias.data = map(torch.tensor, (model.coef_, model.intercept_))
    result, (X, y) = study.test.evaluate(net), labels(study)
    assert result.metrics["log_loss"] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    assert net.training
    assert study.test.evaluate(model.predict_proba).replay


def log_error(y, p):
    return np.mean(np.abs(np.log(y) - np.log(p)))


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("neg_root_mean_squared_log_error", -2),
        ("neg_mean_poisson_deviance", 0),
        ("rmse", 1e200),
        (hg.Metric("mine", log_error, greater_is_better=False), -2),
        (hg.Metric("mine", log_error, greater_is_better=False, per_row=True), -2),
    ],
)
def test_predictions_that_the_metric_can_never_score_spend_no_look(metric, value):
    study = seal(people().assign(y=lambda rows: np.exp(rows.a + rows.b)), metric=metric)
    sound = np.exp(study.test.features().a.to_numpy())
    faulty = np.append(value, sound[1:])
    for predictions, baseline in ((faulty, None), (sound, faulty)):
        with pytest.raises(hg.BadInput, match="No look was spent"):
            study.test.score(predictions, baseline=baseline)
    assert study.test.looks == 0
    assert np.isfinite(study.test.score(sound).score)
