"""What a score means, and which model it belongs to, is never guessed in silence."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    fbeta_score,
    make_scorer,
    mean_absolute_error,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import holdout_guard as hg
from tests.cases import findings, fitted, guesses, people, quietly, seal, standing, tree


def amounts():
    return people().assign(y=lambda f: 3 * f.a + f.c)


def weights(y):
    return np.where(y == 1, 5.0, 1.0)


def estimate_run(study):
    return study.report().to_dict()["estimate"]["run"]


@pytest.mark.parametrize("loss", [root_mean_squared_error, mean_absolute_error])
def test_a_loss_stays_a_loss_under_make_scorers_default(loss):
    study = seal(amounts())
    for alpha in (0.1, 1e4):
        study.run(str(alpha)).cross_validate(Ridge(alpha), scoring=make_scorer(loss))
    assert study.best().name == study.best(loss.__name__).name == "0.1"


def my_loss(y_true, y_pred):
    return np.abs(y_true - y_pred).mean()


@pytest.mark.parametrize("name", ["my_loss", "custom"])
@pytest.mark.parametrize("searched", [False, True])
def test_a_scorer_named_like_a_loss_ranks_nothing_until_its_direction_is_given(name, searched):
    study = seal(amounts())

    def record(**direction):
        scoring = {name: make_scorer(my_loss, **direction)}
        if searched:
            search = GridSearchCV(Ridge(), {"alpha": [0.1, 1e4]}, scoring=scoring, refit=name)
            study.run().log_cv(search.fit(*study.train))
        else:
            for alpha in (0.1, 1e4):
                study.run().cross_validate(Ridge(alpha), scoring=scoring)

    with quietly():
        record()
        with pytest.raises(hg.BadInput, match="greater"):
            study.best(name)
        record(greater_is_better=False)
        assert study.best(name).params["alpha"] == 0.1


def test_a_primary_scorer_named_like_a_loss_needs_its_direction():
    with pytest.raises(hg.BadInput, match="greater_is_better=False"):
        seal(amounts(), metric=make_scorer(my_loss))
    study = seal(amounts(), metric=make_scorer(my_loss, greater_is_better=False))
    for alpha in (0.1, 1e4):
        study.run(str(alpha)).cross_validate(Ridge(alpha))
    assert study.best().name == "0.1"


def test_another_scorer_cannot_take_the_primary_metrics_name():
    study = seal()
    with pytest.warns(hg.GuardWarning, match="recorded as accuracy_scorer"):
        cv = study.run().cross_validate(tree(), scoring={"accuracy": make_scorer(f1_score)})
    expected = cross_validate(tree(), *study.train, cv=study.cv(), scoring=["accuracy", "f1"])
    assert cv["accuracy"].folds == pytest.approx(expected["test_accuracy"])
    assert cv["accuracy_scorer"].folds == pytest.approx(expected["test_f1"])
    with pytest.raises(hg.BadInput, match="cannot be changed"):
        study.run().log_cv([0.5, 0.6], greater_is_better=False)


@pytest.mark.parametrize(
    ("name", "winner"),
    [
        *((name, "0.1") for name in ("MAE", "mlogloss", "LogLoss", "val_loss", "merror", "l2")),
        *((name, "0.9") for name in ("AUC", "d2_absolute_error_score", "NDCG@10", "F1")),
    ],
)
def test_well_known_names_have_their_direction_in_any_letter_case(name, winner):
    study = seal()
    for score in (0.1, 0.9):
        study.run(str(score)).log_cv({name: [score, score]})
    assert study.best(name).name == winner


def test_a_search_that_chose_nothing_is_named_for_its_best_candidate():
    study = seal()
    search = GridSearchCV(tree(), {"ccp_alpha": [1, 0.01]}, scoring=["accuracy", "f1"], refit=False)
    run = study.run()
    run.log_cv(search.fit(*study.train))
    assert run.params["ccp_alpha"] == 0.01


def test_the_f1_of_another_class_is_not_the_studys():
    study = seal(metric="f1", positive=0)
    with pytest.warns(hg.GuardWarning, match="class 1"):
        study.run().log_cv(cross_validate(tree(), *study.train, scoring=["f1"]))
    search = GridSearchCV(tree(), {"max_depth": [2]}, scoring="f1")
    with pytest.warns(hg.GuardWarning, match="recorded as f1_scorer"):
        assert list(study.run().log_cv(search.fit(*study.train))) == ["f1_scorer"]
    search.set_params(scoring={"f1": make_scorer(f1_score, pos_label=0)}, refit="f1")
    assert list(study.run().log_cv(search.fit(*study.train))) == ["f1"]


def test_auc_comes_from_the_decision_function_as_in_scikit_learn():
    study, model = seal(metric="roc_auc"), SGDClassifier(loss="modified_huber", random_state=0)
    expected = cross_validate(model, *study.train, cv=study.cv(), scoring="roc_auc")["test_score"]
    assert study.run().cross_validate(model)["roc_auc"].folds == pytest.approx(expected)
    X = study.test.features()
    truth = people().set_index("id").y[X.index]
    result = study.test.evaluate(model.fit(*study.train))
    assert result.score == pytest.approx(roc_auc_score(truth, model.decision_function(X)))


def test_a_scorer_gets_the_metadata_that_it_requests():
    study = seal()
    X, y = study.train
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        scoring = {"w": make_scorer(accuracy_score).set_score_request(sample_weight=True)}
        options = {"cv": study.cv(), "scoring": scoring, "params": {"sample_weight": weights(y)}}
        expected = cross_validate(model, X, y, **options)["test_w"]
        assert study.run().cross_validate(model, **options)["w"].folds == pytest.approx(expected)


def test_an_edited_metric_is_another_look_and_an_unchanged_one_a_replay():
    test = seal(policy="counted").test
    said = guesses(test, 0)
    truth = people().set_index("id").y[test.features().index]
    with quietly():
        for beta in (2, 0.5, 2, 0.5):
            result = test.score(said, metrics={"f": lambda y, p, b=beta: fbeta_score(y, p, beta=b)})
            assert result.metrics["f"] == fbeta_score(truth, said, beta=beta)
    assert test.looks == 2


def test_a_random_metric_replays():
    test = seal().test
    noisy = {"f": lambda y, p: np.random.default_rng().random()}
    assert [test.score(guesses(test, 0), metrics=noisy).replay for _ in "12"] == [False, True]


@pytest.mark.parametrize("refitted", ["fitted", "unfitted"])
def test_a_model_that_changes_its_parameters_in_fit_keeps_its_run(refitted):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1)
    study = seal(people().assign(y=lambda f: f.y + (f.a > 1)))
    study.run("xgb").cross_validate(model, cv=2)
    own = sklearn.clone(model).fit(*study.train)
    study.test.evaluate(own)
    study.refit(own if refitted == "fitted" else model)
    assert estimate_run(study) == "xgb"
    assert "no-cv" not in findings(study)


def test_runs_that_differ_in_their_weights_are_told_apart_by_name():
    study = seal()
    X, y = study.train
    study.run("weighted").cross_validate(LogisticRegression(), params={"sample_weight": weights(y)})
    study.run("plain").cross_validate(LogisticRegression())
    model = LogisticRegression().fit(X, y, sample_weight=weights(y))
    with pytest.warns(hg.GuardWarning, match="tied to neither"):
        study.test.evaluate(model)
    assert study.test.evaluate(model, run="weighted").replay
    assert estimate_run(study) == "weighted"

    with pytest.warns(hg.GuardWarning, match="fitted with sample_weight"):
        study.refit(model)
    with pytest.raises(hg.BadInput, match="params=lambda"):
        study.refit(model, params={"sample_weight": weights(y)})
    final = study.refit(model, params=lambda X, y: {"sample_weight": weights(y)})
    rows = people()
    expected = LogisticRegression().fit(rows[list("abc")], rows.y, sample_weight=weights(rows.y))
    assert final.coef_ == pytest.approx(expected.coef_, rel=1e-3)


def test_weights_are_not_taken_for_rows():
    study = seal()
    X, y = study.train
    model = make_pipeline(StandardScaler(), LogisticRegression())
    study.test.evaluate(model.fit(X, y, standardscaler__sample_weight=np.where(y.index % 9, 1, 2)))
    assert "trained-on-holdout" not in findings(study)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(tree(), threshold=0.3),
        VotingClassifier([("linear", LogisticRegression()), ("tree", tree())]),
        CalibratedClassifierCV(tree(), ensemble=False),
        make_pipeline(StandardScaler(), LogisticRegression()),
        TransformedTargetRegressor(DecisionTreeRegressor()),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("leaky", [False, True])
def test_a_wrapped_model_that_saw_every_row_is_found(model, leaky):
    rows = people() if sklearn.base.is_classifier(model) else amounts()
    study = seal(rows)
    model.fit(*((rows[list("abc")], rows.y) if leaky else study.train))
    study.test.evaluate(FrozenEstimator(model))
    assert ("trained-on-holdout" in findings(study)) == leaky


def test_a_frozen_model_is_not_ranked_on_rows_that_it_has_seen():
    study = seal()
    study.run("sound").cross_validate(tree())
    with pytest.warns(hg.GuardWarning, match="not ranked"):
        study.run().cross_validate(CalibratedClassifierCV(FrozenEstimator(fitted(study, None))))
    with quietly():
        assert study.best().name == "sound"


def test_a_baseline_that_saw_every_row_gives_no_verdict():
    study, rows = seal(), people()
    with pytest.warns(hg.GuardWarning, match="baseline was fitted on 100 rows beyond"):
        study.test.evaluate(fitted(study), baseline=tree(None).fit(rows[list("abc")], rows.y))
    assert study.report().to_dict()["verdicts"]["beats_baseline"] is None


def test_a_run_that_used_a_dropped_column_is_not_ranked():
    study = seal(people().assign(leak=lambda f: f.y * 9.0))
    study.run("leaky").cross_validate(tree())
    picky = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), tree())
    study.run("picky").cross_validate(picky)
    assert seal().best().name == "picky"


def withdrawing_script():
    study = seal()
    for depth in (1, 3, 4):
        study.run(f"tree-{depth}").cross_validate(tree(depth), cv=2)
    loser = study.best()
    loser.withdraw(reason="a leak")
    assert loser.status == "withdrawn"
    return study, (loser.name, study.best().name)


def test_a_script_that_withdraws_its_best_run_does_the_same_when_run_again():
    study, names = withdrawing_script()
    before = standing(study)
    again, same = withdrawing_script()
    assert names == same
    assert names[0] != names[1] == hg.load().best().name
    assert standing(again) == before
    with pytest.raises(hg.BadInput, match="withdrawn"):
        again.choose(names[0])


def test_a_run_withdrawn_from_elsewhere_stays_withdrawn_when_it_is_made_again():
    def script():
        study = seal()
        for name, score in (("sound", 0.7), ("leaky", 0.9)):
            study.run(name).log_cv([score, score])
        return study.best().name

    assert script() == "leaky"
    hg.load().best().withdraw(reason="a leak")
    assert script() == "sound"
