"""What a watched block counts, and what it refuses."""

import pickle
import re
import sqlite3
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, get_scorer, mean_squared_error, roc_auc_score
from sklearn.model_selection import (
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

import holdout_guard as hg
from tests.cases import findings, holdout_of, people, standing, tree

FRAME = people()
X, y = FRAME[["a", "b", "c"]], FRAME.y


def split(seed=0, features=X):
    return train_test_split(features, y, random_state=seed)


def try_depths(*depths, seed=0, features=X, name="w", shown=None, **options):
    with hg.watch(name, **options):
        X_train, X_test, y_train, y_test = split(seed, features)
        for depth in depths:
            score = tree(depth).fit(X_train, y_train).score(X_test, y_test)
            if shown is not None:
                shown.append(score)


def test_only_observing_refuses_nothing_and_exceeds_no_budget():
    try_depths(1, 2, 3)
    assert hg.load().test.looks == 3
    assert "budget-exceeded" not in findings(hg.load())


def test_the_call_beyond_the_policy_raises_before_it_returns_its_number():
    shown = []
    with pytest.raises(hg.HoldoutSpent, match="allows 2 looks"):
        try_depths(1, 3, 5, max_looks=2, shown=shown)
    test = holdout_of(hg.load())
    assert (len(shown), test["looks"], test["refusals"]) == (2, 2, 1)


@pytest.mark.parametrize("seed", [0, 1], ids=["same split", "re-split"])
def test_a_policy_once_chosen_binds_later_watches(seed):
    try_depths(1, policy="once")
    try_depths(1)
    with pytest.raises(hg.HoldoutSpent):
        try_depths(3, 5, seed=seed)


def test_a_policy_may_be_chosen_after_observing_but_not_loosened():
    try_depths(1, 3)
    try_depths(1, 3, max_looks=2)
    with pytest.raises(hg.SealConflict, match="allow_reuse"):
        try_depths(5, max_looks=3)
    assert hg.load().test.looks == 2


def break_ledger(project):
    with sqlite3.connect(project / ".guard" / "ledger.db") as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
    database.close()


def test_under_a_policy_a_score_that_cannot_be_recorded_is_not_shown(project):
    try_depths(1, max_looks=5)
    break_ledger(project)
    shown = []
    with pytest.raises(hg.LedgerError):
        try_depths(3, shown=shown)
    assert shown == []


def test_while_observing_a_fault_is_a_warning_and_never_an_error(project, capsys):
    try_depths(1)
    break_ledger(project)
    shown = []
    with pytest.warns(hg.GuardWarning, match="could not record"):
        try_depths(3, shown=shown)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try_depths(5, shown=shown)
    assert len(shown) == 2
    assert "a count may be too low" in capsys.readouterr().err


def test_a_misspelt_test_set_is_named_as_the_cause(capsys):
    def script():
        X_train, X_test, y_train, y_test = split()
        LogisticRegression().fit(X_train, y_train).score(X_test, y_test)

    with hg.watch("w", test="X_tset"):
        script()
    assert re.search('You named "X_tset".*scored X_test', capsys.readouterr().err)
    with hg.watch("w", test="X_test"):
        script()
    assert hg.load().test.looks == 1


def test_an_excess_that_shows_only_at_the_end_is_recorded_after_reuse_is_allowed(capsys, guard):
    def script(column):
        y_test = people().y.to_numpy()
        accuracy_score(y_test, (people()[column] > 0).astype(int))

    for column in "ab":
        with hg.watch("w", max_looks=1):
            script(column)
    assert re.search("over its limit on looks.*guard reuse", capsys.readouterr().err)
    guard("reuse", "--reason", "a second rule")
    with hg.watch("w"):
        script("b")
    assert hg.load().test.looks == 2
    with pytest.raises(hg.BadInput, match="was made by a watch"):
        hg.load().test.features()


def test_a_split_without_a_look_does_not_read_as_clean(capsys):
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        ((X_test.a > X_train.a[y_train == 1].min()) == y_test).mean()
    assert hg.load().test.stamp.startswith("Test set viewed at least 0 times.")
    assert re.search("No look was seen.*Any other loop", capsys.readouterr().err)


def test_a_score_on_training_rows_is_no_score_of_the_model(capsys):
    with hg.watch("w"):
        tree().fit(X, y).score(X[400:], y[400:])
    assert "no-score-seen" in capsys.readouterr().err
    assert hg.load().test.looks == 0


def test_one_model_is_one_look_by_whichever_way_it_is_scored():
    with hg.watch("w", policy="once"):
        X_train, X_test, y_train, y_test = split()
        model = LogisticRegression().fit(X_train, y_train)
        get_scorer("neg_log_loss")(model, X_test, y_test)
        accuracy_score(y_test.tolist(), list(model.predict(X_test)))
        roc_auc_score(y_test == 1, model.decision_function(X_test))
        permutation_importance(model, X_test, y_test, random_state=0)
        pickle.loads(pickle.dumps(model)).score(X_test, y_test)
        model.score(X, y)
    assert hg.load().test.looks == 1


def test_an_edit_that_adds_a_curve_to_a_scored_model_adds_no_look():
    try_depths(3)
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        model = tree(3).fit(X_train, y_train)
        area = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    (look,) = hg.load().report().to_dict()["looks"]
    assert look["metrics"]["roc_auc"] == area


def test_threads_of_the_script_are_each_seen():
    with hg.watch("w"), ThreadPoolExecutor(3) as pool:
        X_train, X_test, y_train, y_test = split()
        list(pool.map(lambda d: tree(d).fit(X_train, y_train).score(X_test, y_test), range(1, 7)))
    assert hg.load().test.looks == 6


def test_training_labels_that_equal_the_test_labels_are_no_look():
    rows, classes = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = train_test_split(
            rows, classes, test_size=0.5, shuffle=False
        )
        model = tree().fit(X_train, y_train)
        accuracy_score(y_train, model.predict(X_train))
        assert model.score(X_train, y_train)
    assert hg.load().test.looks == 0
    with hg.watch("w"):
        model.score(X_test, y_test)
    assert hg.load().test.looks == 1


def test_fold_scores_are_recorded_under_their_names_and_signs():
    features, target = load_diabetes(return_X_y=True)
    with hg.watch("w"):
        X_train, _, y_train, _ = train_test_split(features, target, random_state=0)
        errors = cross_val_score(Ridge(), X_train, y_train, scoring="neg_mean_absolute_error")
        both = cross_validate(
            Ridge(0.1), X_train, y_train, scoring=["r2", "neg_mean_squared_error"]
        )
        mean_squared_error(y_train, cross_val_predict(Ridge(), X_train, y_train))
    first, second = hg.load().runs
    assert first.cv["mae"].folds == list(-errors)
    assert (second.params["alpha"], second.cv["r2"].folds) == (0.1, list(both["test_r2"]))
    assert hg.load().test.looks == 0


LEAKS = {
    "fit on all": lambda a, b, c, d: tree().fit(X.to_numpy() * 2, y.to_numpy()),
    "stacked": lambda a, b, c, d: tree().fit(np.vstack([a, b]) * 2, np.concatenate([c, d])),
    "some rows": lambda a, b, c, d: tree().fit(X[:300].to_numpy(), y[:300].to_numpy()),
    "cv on all": lambda a, b, c, d: accuracy_score(y, cross_val_predict(tree(), X, y)),
    "eval_set": lambda a, b, c, d: Pipeline(
        [("m", LGBMClassifier(n_estimators=2, early_stopping_round=1, verbose=-1))]
    ).fit(a, c, m__eval_set=[(b, d)]),
    "folds by hand": lambda *_: [
        tree().fit(X.iloc[fit], y.iloc[fit]).score(X.iloc[held], y.iloc[held])
        for fit, held in KFold(3).split(X)
    ],
}


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("leak", LEAKS)
def test_learning_from_held_out_rows_is_an_error_and_only_an_eval_set_a_look(leak):
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        LEAKS[leak](X_train, X_test, y_train, y_test)
    assert findings(hg.load())["trained-on-holdout"] == "error"
    assert hg.load().test.looks == (leak == "eval_set")


def test_a_model_refitted_on_all_rows_may_not_be_scored_again():
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        tree(8).fit(X_train, y_train).score(X_test, y_test)
        final = tree(8).fit(X, y)
        assert "trained-on-holdout" not in findings(hg.load())
        final.score(X_test, y_test)
    assert (hg.load().test.looks, findings(hg.load())["trained-on-holdout"]) == (2, "error")


@pytest.mark.parametrize(
    "features",
    [X.assign(d=X.a * X.b), X.to_numpy() * 3, PCA(2).fit_transform(X)],
    ids=["added", "rescaled", "replaced"],
)
def test_edited_features_keep_the_split_and_the_count(features):
    try_depths(1)
    try_depths(4, features=features)
    test = holdout_of(hg.load())
    assert (test["looks"], test["earlier_looks"]) == (2, 0)


def test_looks_follow_the_rows_to_another_name():
    try_depths(1, name="first")
    try_depths(1, 4, name="second")
    assert hg.load("first").test.looks == hg.load("second").test.looks == 2


def test_other_data_in_the_same_script_is_another_study():
    def script():
        with hg.watch("w"):
            for features, target in ((X, y), load_iris(return_X_y=True)):
                X_train, X_test, y_train, y_test = train_test_split(
                    features, target, random_state=0
                )
                tree().fit(X_train, y_train).score(X_test, y_test)
        return [standing(hg.load(name)) for name in ("w", "w-2")]

    assert script() == script()
    assert [hg.load(name).test.stamp for name in ("w", "w-2")] == [
        "Test set viewed at least once."
    ] * 2


def test_a_split_of_row_numbers_is_followed():
    with hg.watch("w"):
        train, test = train_test_split(np.arange(len(X)), random_state=0)
        for depth in (1, 4):
            tree(depth).fit(X.values[train], y.values[train]).score(X.values[test], y.values[test])
    assert hg.load().test.looks == 2


def test_a_watch_within_a_watch_counts_once_and_keeps_the_policy():
    with pytest.raises(hg.HoldoutSpent), hg.watch("outer", policy="once"):
        try_depths(1, 4)
    assert (hg.load().name, hg.load().test.looks) == ("w", 1)


def test_a_lost_ledger_and_the_same_script_give_the_same_count(project):
    try_depths(1, 4)
    (project / ".guard" / "ledger.db").unlink()
    try_depths(1, 4)
    assert "viewed at least twice" in hg.load().test.stamp


def test_a_subgroup_scored_before_the_whole_is_the_same_look_every_time():
    for _ in range(2):
        with hg.watch("w", policy="once"):
            X_train, X_test, y_train, y_test = split()
            model = tree().fit(X_train, y_train)
            model.score(X_test[X_test.c > 0], y_test[X_test.c > 0])
            score = model.score(X_test, y_test)
        assert hg.load().report().to_dict()["estimate"]["score"] == score


def test_one_models_predictions_are_not_taken_for_the_labels_of_another():
    with hg.watch("w"):
        X_train, X_test, y_train, _ = train_test_split(X, (X.a + X.b > 0) * 1, random_state=0)
        one, other = (LogisticRegression(C=c).fit(X_train, y_train) for c in (0.01, 0.02))
        accuracy_score(one.predict(X_test), other.predict(X_test))
    looks = hg.load().report().to_dict()["looks"]
    right = [model.score(X_test, X_test.a + X_test.b > 0) for model in (one, other)]
    assert [look["metrics"]["accuracy"] for look in looks] == right


def test_a_split_of_resampled_training_rows_is_validation():
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        rows = np.random.default_rng(0).integers(len(X_train), size=600)
        wider = np.c_[X_train, X_train.a**2][rows]
        X_fit, X_val, y_fit, y_val = train_test_split(wider, y_train.to_numpy()[rows])
        model = tree().fit(X_fit, y_fit)
        model.score(X_val, y_val)
        model.score(np.c_[X_test, X_test.a**2], y_test)
    assert (hg.load().test.looks, hg.load().test.rows) == (1, len(y_test))


def test_fold_scores_that_cannot_be_a_run_cost_no_look():
    def script():
        with hg.watch("w"):
            X_train, X_test, y_train, y_test = split()
            cross_validate(tree(), X_train, y_train, cv=2, scoring={"accuracy": lambda *_: 80})
            tree().fit(X_train, y_train).score(X_test, y_test)

    with pytest.warns(hg.GuardWarning, match="accuracy cannot be 80"):
        script()
    assert hg.load().test.looks == 1


def test_a_resplit_gives_the_share_of_former_training_rows_only_where_it_is_known():
    for seed in (0, 1):
        try_depths(1, seed=seed)
    share = split(1)[1].index.isin(split(0)[0].index).mean()
    assert f"{share:.0%} of these rows were training rows" in hg.load().test.stamp
    try_depths(1, seed=2, features=(X > 0) * 1)
    assert hg.load().test.stamp.endswith("re-split twice, with 2 earlier looks.")


def test_a_transformer_whose_class_is_defined_during_the_watch_is_seen():
    with hg.watch("w"):

        class Later(PCA):
            def fit_transform(self, X, y=None):
                return X - X.mean()

        split(features=Later().fit_transform(X))
    assert findings(hg.load())["preprocessed-before-split"] == "note"


@pytest.mark.parametrize("way", ["loaded", "fitted again", "last step"])
def test_a_model_that_is_reached_another_way_is_the_same_look(way):
    with hg.watch("w", policy="once"):
        X_train, X_test, y_train, y_test = split()
        model = Pipeline([("pca", PCA()), ("tree", tree())]).fit(X_train, y_train)
        model.score(X_test, y_test)
        if way == "loaded":
            model = pickle.loads(pickle.dumps(model))
        elif way == "fitted again":
            model.fit(X_train, y_train)
        else:
            model, X_test = model[-1], model[0].transform(X_test)
        roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    assert hg.load().test.looks == 1


def test_anomaly_scores_and_calibration_curves_belong_to_their_models():
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = split()
        calibration_curve(y_test, tree().fit(X_train, y_train).predict_proba(X_test)[:, 1])
        model = IsolationForest(n_estimators=5, random_state=0).fit(X_train)
        roc_auc_score(y_test, model.score_samples(X_test))
        accuracy_score(y_test, model.predict(X_test) > 0)
    runs = [look["run"] for look in hg.load().report().to_dict()["looks"]]
    assert runs == ["DecisionTreeClassifier", "IsolationForest"]


@pytest.mark.parametrize("column", ["a", "y"])
def test_rows_with_gaps_may_be_dropped_after_the_split(column):
    frame = FRAME.assign(**{column: FRAME[column].mask(FRAME.id % 9 == 0)})
    for _ in range(2):
        with hg.watch("w"):
            train, test = (part.dropna() for part in train_test_split(frame, random_state=0))
            for depth in (1, 3):
                tree(depth).fit(train[["a", "b"]], train.y).score(test[["a", "b"]], test.y)
        assert hg.load().test.looks == 2


def test_a_watch_counts_replays_and_refuses_on_either_database(store, guard):
    for _ in range(2):
        try_depths(1, 3, max_looks=2)
    with pytest.raises(hg.HoldoutSpent):
        try_depths(5)
    test = holdout_of(hg.load())
    assert (test["looks"], test["replays"], test["refusals"]) == (2, 2, 1)
    guard("verify")


@pytest.mark.parametrize(("rows", "scored"), [("train", True), ("all", False), ("all", True)])
def test_a_fit_without_labels_on_held_out_rows_is_an_error_once_it_is_scored(rows, scored):
    with hg.watch("w"):
        X_train, X_test, _, y_test = split()
        model = IsolationForest(n_estimators=5, random_state=0).fit(X if rows == "all" else X_train)
        if scored:
            roc_auc_score(y_test, model.score_samples(X_test))
    assert ("trained-on-holdout" in findings(hg.load())) == (rows == "all" and scored)


def test_labels_from_fit_predict_are_their_models():
    with hg.watch("w"):
        _, X_test, _, y_test = split()
        accuracy_score(y_test, IsolationForest(n_estimators=5).fit_predict(X_test) > 0)
    assert findings(hg.load())["trained-on-holdout"] == "error"


def test_gaps_in_the_target_may_be_filled_after_the_split():
    with hg.watch("w"):
        parts = train_test_split(X[["a"]], X.b.mask(FRAME.id % 9 == 0), random_state=0)
        Ridge().fit(parts[0], parts[2].fillna(0)).score(parts[1], parts[3].fillna(0))
    assert hg.load().test.looks == 1


@pytest.mark.parametrize(("setting", "expected"), [("n_neighbors", 4), ("n_jobs", 1)])
def test_assigning_to_a_parameter_makes_another_model(setting, expected):
    X = np.repeat(np.arange(3.0), 40)[:, None] * 50 + np.random.default_rng(0).random((120, 2))
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = train_test_split(X, X[:, 0] // 50, random_state=0)
        model = KNeighborsClassifier().fit(X_train, y_train)
        for value in range(1, 5):
            setattr(model, setting, value)
            assert model.score(X_test, y_test) == 1
    assert hg.load().test.looks == expected


def score_a_slice(way, depth=3, **options):
    with hg.watch("w", **options):
        X_test, y_test = X[300:], y[300:]
        model = tree(depth).fit(X[:300], y[:300])
        if "probabilities" in way:
            model.predict_proba(X_test)
        if way == "score":
            return model.score(X_test, y_test)
        predicted = model.predict(X_test)
        return (
            accuracy_score(y_test, predicted) if "metric" in way else np.mean(predicted == y_test)
        )


@pytest.mark.parametrize("options", [{}, {"max_looks": 1}], ids=["observed", "enforced"])
@pytest.mark.parametrize(
    "ways",
    [
        ("hand", "metric", "hand", "metric"),
        ("metric", "hand"),
        ("hand", "score"),
        ("probabilities, metric", "probabilities, hand"),
        ("probabilities, hand", "probabilities, metric", "hand"),
    ],
    ids=" then ".join,
)
def test_the_same_predictions_are_one_look_by_hand_and_by_a_metric(ways, options):
    (accuracy,) = {score_a_slice(way, **options) for way in ways}
    assert hg.load().test.looks == 1
    assert hg.load().test.results[0].score == pytest.approx(accuracy)


@pytest.mark.parametrize("ways", [("hand", "metric"), ("metric", "hand")], ids=" then ".join)
def test_other_predictions_are_another_look_by_hand_and_by_a_metric(ways):
    score_a_slice(ways[0], depth=1)
    score_a_slice(ways[1], depth=5)
    assert hg.load().test.looks == 2
