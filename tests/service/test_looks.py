import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import holdout_guard as hg
from holdout_guard.metrics.tasks import Task
from tests.cases import fitted, guesses, holdout_of, people, quietly, seal, tree


def kinds():
    with closing(sqlite3.connect(".guard/ledger.db")) as database:
        return [kind for (kind,) in database.execute("SELECT kind FROM events ORDER BY seq")]


def test_identical_predictions_replay_without_spending_a_look():
    study = seal()
    model = fitted(study)
    first = study.test.evaluate(model)
    labels_only = study.test.score(model.predict(study.test.features()))
    for again in (study.test.evaluate(fitted(study)), labels_only):
        assert (again.replay, again.metrics, str(again)) == (True, first.metrics, str(first))
    assert (first.replay, study.test.looks, holdout_of(study)["replays"]) == (False, 1, 2)


def test_a_second_model_is_refused_on_the_record_with_three_ways_on():
    study = seal(reserve_size=0.1)
    study.test.evaluate(fitted(study), run="tree-3")
    ways = r'(?s)for run "tree-3".*add_holdout.*reserve\.evaluate.*50 rows.*allow_reuse'
    with pytest.raises(hg.HoldoutSpent, match=ways):
        study.test.evaluate(fitted(study, 1))
    assert (study.test.looks, holdout_of(study)["refusals"], len(study.runs)) == (1, 1, 1)


def test_the_same_estimator_with_other_predictions_is_told_why():
    study = seal()
    study.test.evaluate(RandomForestClassifier(5).fit(*study.train))
    with pytest.raises(hg.HoldoutSpent, match="no random_state"):
        study.test.evaluate(RandomForestClassifier(5).fit(*study.train))


@pytest.mark.parametrize("more", ["threshold", "proba", "metric", "baseline"])
def test_asking_for_more_is_another_look(more):
    study = seal()
    proba = LogisticRegression().fit(*study.train).predict_proba(study.test.features())[:, 1]
    study.test.score(proba > 0.5)
    extra = {
        "threshold": {"predictions": proba > 0.3},
        "proba": {"proba": proba},
        "metric": {"metrics": {"own": lambda y, p: (y > p).mean()}},
        "baseline": {"baseline": guesses(study.test, 0)},
    }[more]
    with pytest.raises(hg.HoldoutSpent):
        study.test.score(**{"predictions": proba > 0.5} | extra)


def test_another_built_in_metric_belongs_to_the_same_look():
    study = seal()
    predictions = guesses(study.test, 0)
    study.test.score(predictions)
    result = study.test.score(predictions, metrics=["matthews_corrcoef"])
    truth = people().y[study.test.features().index]
    assert result.replay
    assert result.metrics["matthews_corrcoef"] == pytest.approx(
        metrics.matthews_corrcoef(truth, predictions)
    )


def test_a_baseline_is_named_and_is_a_look_of_its_own_when_put_forward():
    study = seal()
    assert "Baseline (DecisionTreeClassifier)" in str(
        study.test.evaluate(fitted(study), baseline=fitted(study, 1))
    )
    with pytest.raises(hg.HoldoutSpent):
        study.test.evaluate(fitted(study, 1))


def test_regression_predictions_are_the_same_within_a_share_of_the_targets_spread():
    study = seal(people().assign(y=lambda f: 1000 * (f.a + f.id % 7)))
    predictions = LinearRegression().fit(*study.train).predict(study.test.features())
    spread = np.std(study.train[1])
    study.test.score(predictions)
    assert study.test.score(predictions + 0.9e-5 * spread).replay
    with pytest.raises(hg.HoldoutSpent):
        study.test.score(predictions + 1.1e-5 * spread)


class Broken:
    def predict(self, X):
        raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda h: h.evaluate(Broken()), "out of memory"),
        (lambda h: h.evaluate(tree()), "not fitted"),
        (lambda h: h.evaluate(np.zeros(100)), "Predictions go to score"),
        (lambda h: h.score(tree()), "goes to evaluate"),
        (lambda h: h.score(None), "one value a row"),
        (lambda h: h.score(np.zeros(99)), "got 99 predictions"),
        (lambda h: h.score(np.zeros((100, 2))), "shape"),
        (lambda h: h.score(["1"] * 100), "missing or unknown"),
        (lambda h: h.score([None] + [1] * 99), "1 of 100"),
        (lambda h: h.score(np.full(100, 0.3)), "proba="),
        (lambda h: h.score(np.zeros(100), proba=np.full(100, 2.0)), "between 0 and 1"),
        (lambda h: h.score(np.zeros(100), proba=np.full(100, np.nan)), "between 0 and 1"),
        (lambda h: h.score(np.zeros(100), metrics=["f2"]), "not a metric"),
        (lambda h: h.score(np.zeros(100), metrics=["roc_auc"]), "needs probabilities"),
        (lambda h: h.score(np.zeros(100), metrics={"m": lambda t, p: 1 / 0}), "training labels"),
        (lambda h: h.score(np.zeros(100), metrics={"m": lambda t, p: t}), "return a number"),
        (lambda h: h.score(np.zeros(100), baseline=[1]), "got 1 predictions"),
        (lambda h: h.score(pd.Series(0, index=range(1, 101))), "does not match"),
        (lambda h: h.score(np.zeros(100), run=99), "run must be"),
        (lambda h: h.open(reason=""), "reason must be text"),
    ],
)
def test_a_mistake_that_shows_nothing_costs_nothing(mistake, message):
    study = seal()
    with pytest.raises((RuntimeError, ValueError), match=message):
        mistake(study.test)
    assert (study.test.looks, kinds()[-1]) == (0, "access-failed")


def test_a_look_is_committed_before_a_label_reaches_the_users_function():
    study, seen = seal(), []
    truth = people().y[study.test.features().index].tolist()

    def spy(y_true, y_pred):
        seen.append((y_true.tolist() == truth, "looked" in kinds()))
        return 0.5

    assert study.test.score(guesses(study.test, 0), metrics={"spy": spy}).metrics["spy"] == 0.5
    assert seen == [(False, False), (True, True)]


def test_a_crash_after_the_commit_leaves_the_look_counted_and_its_replay_gives_the_result(
    monkeypatch,
):
    study = seal()
    with monkeypatch.context() as patch:
        patch.setattr(Task, "scores", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.test.evaluate(fitted(study))
    assert (study.test.looks, study.report().to_dict()["estimate"]) == (1, None)
    result = study.test.evaluate(fitted(study))
    assert result.replay
    assert study.report().to_dict()["estimate"]["score"] == result.score


def test_a_metric_that_fails_on_the_holdout_alone_loses_no_other_score():
    study = seal()
    calls = iter([1.0])
    with pytest.warns(hg.GuardWarning, match="StopIteration"):
        result = study.test.evaluate(fitted(study), metrics={"m": lambda t, p: next(calls)})
    mended = study.test.evaluate(fitted(study), metrics={"m": metrics.accuracy_score})
    assert (mended.replay, mended.metrics["m"]) == (True, result.score)


def test_predictions_are_aligned_by_index_or_key():
    study = seal()
    X = study.test.features()
    predictions = pd.Series(fitted(study).predict(X), index=X.index, name="p")
    first = study.test.score(predictions.to_numpy())
    mixed = predictions.sample(frac=1, random_state=0)
    forms = [mixed, mixed.to_dict(), mixed.reset_index(), pl.from_pandas(mixed.reset_index())]
    for form in [
        *forms,
        predictions.reset_index(drop=True),
        predictions.tolist(),
        predictions == 1,
    ]:
        assert study.test.score(form).metrics == first.metrics


def test_a_transform_that_reorders_rows_is_undone():
    study = seal()
    study.test.evaluate(fitted(study))
    assert study.test.evaluate(fitted(study), transform=lambda X: X.sort_values("a")).replay


def test_features_and_reports_are_no_looks():
    study = seal()
    assert "y" not in study.test.features()
    assert kinds()[-1] == "features-read"
    before = kinds()
    assert "never viewed" in str(study.report())
    assert kinds() == before


def test_every_open_is_a_look_and_a_second_is_refused():
    study = seal()
    with study.test.open(reason="error analysis") as rows:
        assert rows.y.equals(people().set_index("id").y[rows.X.index])
        predictions = fitted(study).predict(rows.X)
        result = rows.score(predictions)
        assert result.score == (predictions == rows.y).mean()
        assert rows.score(predictions).replay
        assert rows.log(accuracy=result.score).replay
        with pytest.raises(hg.HoldoutSpent):
            rows.log(accuracy=0.99)
    assert (study.test.looks, "viewed at least once" in result.stamp) == (1, True)
    with pytest.raises(hg.HoldoutSpent, match=r"evaluate\(\) and score\(\), scoring"):
        study.test.open(reason="error analysis")


def test_each_further_value_logged_on_open_rows_is_another_look():
    study = seal(policy="counted")
    with study.test.open(reason="own metric") as rows, quietly():
        assert "self-reported" in str(rows.log(accuracy=0.7))
        rows.log(accuracy=np.float32(0.75))
        rows.score(guesses(study.test, 0))
    assert "viewed at least 3 times" in study.test.stamp
    assert [look["kind"] for look in study.report().to_dict()["looks"]] == ["opened"] * 3


def test_the_run_of_a_look_is_the_named_the_enclosing_the_matching_or_a_new_one():
    study = seal(policy="counted")
    study.run("depth 2").cross_validate(tree(2))
    with quietly():
        with study.run("enclosing"):
            study.test.evaluate(fitted(study, 1))
            study.test.evaluate(fitted(study, 4), run="named")
        study.test.evaluate(fitted(study, 2))
        study.test.evaluate(fitted(study, 3))
    runs = [look["run"] for look in study.report().to_dict()["looks"]]
    assert runs == ["enclosing", "named", "depth 2", "DecisionTreeClassifier"]


def test_a_model_that_returns_its_rows_in_another_order_is_aligned():
    study = seal()
    model = fitted(study)

    class ByGroup:
        def predict(self, X):
            return pd.Series(model.predict(X), index=X.index).sort_values()

    study.test.evaluate(model)
    assert study.test.evaluate(ByGroup()).replay


def test_an_index_named_after_the_key_is_never_plain():
    study = seal(people().assign(t=lambda f: -f.id), time="t")
    X = study.test.features()
    predictions = (X.a > 0) * 1
    study.test.score(predictions)
    assert list(predictions.sort_index().index) == list(range(100))
    assert study.test.score(predictions.sort_index()).replay


def test_the_other_classs_probabilities_spend_nothing():
    study = seal()
    model, X = fitted(study), study.test.features()
    with pytest.raises(hg.BadInput, match="positive class"):
        study.test.score(model.predict(X), proba=model.predict_proba(X)[:, 0])
    assert study.test.looks == 0


def test_a_logged_score_that_cannot_be_is_refused():
    with (
        seal().test.open(reason="own metric") as rows,
        pytest.raises(hg.BadInput, match="cannot be 81"),
    ):
        rows.log(accuracy=81)


def test_a_look_finds_the_run_of_its_closure_and_of_the_rows_as_sealed():
    def on(columns):
        return make_pipeline(FunctionTransformer(lambda X: X[columns]), tree())

    study = seal()
    X, y = study.train
    study.run("a").cross_validate(on(["a"]))
    study.run("c").cross_validate(on(["c"]))
    study.run("zeroed").cross_validate(on(["a"]), X * 0, y)
    study.test.evaluate(on(["a"]).fit(X, y))
    assert study.report().to_dict()["estimate"]["run"] == "a"
