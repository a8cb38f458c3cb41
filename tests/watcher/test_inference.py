"""What a watch concludes from a script's use of its rows and models."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import boxcox, inv_boxcox
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    log_loss,
    mean_absolute_error,
    roc_auc_score,
    roc_curve,
)
from sklearn.model_selection import (
    KFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import holdout_guard as hg
from holdout_guard.ledger.storage.store import Ledger
from tests.cases import findings, people, standing, tree

FRAME = people()
X, y = FRAME[["a", "b", "c"]], FRAME.y
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)


def split(features=X, target=y):
    return train_test_split(features, target, random_state=0)


def watched(script, **options):
    """The report after two executions, of which the second changes nothing, and their result."""
    with hg.watch("w", **options):
        script()
    before = standing(hg.load("w"))
    with hg.watch("w", **options):
        result = script()
    assert standing(hg.load("w")) == before
    return hg.load("w").report().to_dict(), result


def scores_of(report):
    return [look["metrics"][report["metric"]] for look in report["looks"]]


def scored(depth, train, test):
    return tree(depth).fit(X.iloc[train], y.iloc[train]).score(X.iloc[test], y.iloc[test])


SAMPLE = FRAME.sample(frac=0.8, random_state=0).index
SIDES = {
    "slices": lambda: (slice(400), slice(400, None)),
    "sample": lambda: (SAMPLE, FRAME.index.difference(SAMPLE)),
    "splitter": lambda: next(StratifiedShuffleSplit(1, test_size=100, random_state=0).split(X, y)),
    "first part": lambda: [
        p.index for p in train_test_split(y, X, train_size=100, random_state=0)[1::-1]
    ],
}


@pytest.mark.parametrize("way", SIDES)
def test_rows_that_a_model_is_scored_on_and_never_had_are_the_test_set(way):
    def script():
        sides = SIDES[way]()
        return [scored(depth, *sides) for depth in (1, 4)]

    report, scores = watched(script)
    assert (report["holdouts"][0]["rows"], scores_of(report)) == (100, scores)
    assert "trained-on-holdout" not in findings(hg.load())


def test_folds_beside_a_test_set_are_not_counted():
    def script():
        for depth in (1, 2, 4):
            for fold in KFold(3).split(X[:420]):
                scored(depth, *fold)
        score = scored(4, slice(420), slice(420, None))
        for fold in KFold(3).split(X):
            scored(2, *fold)
        return score

    report, score = watched(script)
    assert (report["holdouts"][0]["rows"], scores_of(report)) == (80, [score])
    assert hg.load().name == "w"


@pytest.mark.parametrize("splitter", [KFold(3), TimeSeriesSplit(3)], ids=str)
def test_a_loop_over_folds_alone_makes_no_study(splitter, project, capsys):
    with hg.watch("w"):
        for fold in splitter.split(X):
            for depth in (1, 4):
                scored(depth, *fold)
    closing = capsys.readouterr().err
    assert "is cross-validation" in closing
    assert "If its last fold is the test set" in closing
    assert not (project / ".guard").exists()


def test_a_policy_stops_the_second_model_on_a_slice():
    with pytest.raises(hg.HoldoutSpent), hg.watch("w", policy="once"):
        [scored(depth, slice(400), slice(400, None)) for depth in (1, 4)]
    assert hg.load().test.looks == 1


@pytest.mark.parametrize("way", ["split", "scaled by hand"])
def test_predictions_that_are_scored_by_hand_are_a_look(way):
    def script():
        A, B, a, b = split()
        if way == "scaled by hand":
            A, B = A.to_numpy() * 3 + 1, B.to_numpy() * 3 + 1
        scores = []
        for depth in (1, 4):
            predicted = tree(depth).fit(A, a).predict(B)
            scores.append((predicted == b).mean())
        return scores

    report, scores = watched(script)
    assert scores_of(report) == scores


def test_neither_earlier_predictions_nor_a_feature_pass_for_the_labels_of_new_rows():
    with hg.watch("w"):
        new = people(100, seed=1)[["a", "b", "c"]]
        flag = (new.c > 0) * 1
        first = tree(1).fit(X, y).predict(new).copy()
        second = tree(4).fit(X, y).predict(new)
    assert len(flag) == len(first) == len(second)
    assert hg.load().test.looks == 0


def test_under_a_policy_the_predictions_beyond_it_are_not_returned():
    with hg.watch("w", policy="once"):
        split()
        tree(1).fit(X_train, y_train).predict(X_test)
        with pytest.raises(hg.HoldoutSpent):
            tree(4).fit(X_train, y_train).predict(X_test)


def test_unscored_predictions_on_another_scale_are_a_look_without_numbers():
    def script():
        A, B, a, _ = split(X[["a", "c"]], np.exp(X.b))
        Ridge().fit(A, np.log(a)).predict(B)

    (look,) = watched(script)[0]["looks"]
    assert not look["metrics"]


def test_predictions_for_other_rows_or_by_a_forests_trees_are_no_look():
    def script():
        split()
        forest = RandomForestClassifier(3, random_state=0).fit(X_train, y_train)
        forest.predict(people(len(X_test), seed=1)[["a", "b", "c"]])
        forest.estimators_[0].predict(X_test.to_numpy())

    assert watched(script)[0]["looks"] == []


def test_each_of_many_stages_is_a_look_and_the_best_has_its_interval():
    def script():
        split()
        model = GradientBoostingClassifier(n_estimators=52, random_state=0).fit(X_train, y_train)
        return [log_loss(y_test, p[:, 1]) for p in model.staged_predict_proba(X_test)]

    report, losses = watched(script)
    assert scores_of(report) == pytest.approx(losses)
    assert report["estimate"]["interval"]


@pytest.mark.parametrize(("learning_rate", "looks"), [(1e-2, 5), (1e-5, 1)])
def test_stages_are_one_look_only_if_they_agree_within_the_tolerance(learning_rate, looks):
    def script():
        split()
        model = GradientBoostingClassifier(n_estimators=5, learning_rate=learning_rate)
        for proba in model.fit(X_train, y_train).staged_predict_proba(X_test):
            log_loss(y_test, proba[:, 1])

    report, _ = watched(script)
    assert report["holdouts"][0]["looks"] == looks


def test_the_same_fit_by_hand_and_as_a_pipeline_is_one_look():
    def script():
        split()
        scale = StandardScaler().fit(X_train)
        model = LogisticRegression().fit(scale.transform(X_train), y_train)
        model.score(scale.transform(X_test), y_test)
        make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train).score(
            X_test, y_test
        )

    assert len(watched(script)[0]["looks"]) == 1


def with_xgboost(evaluated, patience):
    test = xgboost.DMatrix(X_test, y_test)
    settings = {"objective": "binary:logistic", "nthread": 1}
    sets = [(test, "test")] if evaluated else []
    return xgboost.train(
        settings, xgboost.DMatrix(X_train, y_train), 3, evals=sets, early_stopping_rounds=patience
    ), test


def with_lightgbm(evaluated, patience):
    sets = [lightgbm.Dataset(X_test, y_test)] if evaluated else None
    settings = {
        "objective": "binary",
        "verbose": -1,
        "num_threads": 1,
        "early_stopping": patience or 0,
    }
    return lightgbm.train(settings, lightgbm.Dataset(X_train, y_train), 3, sets), X_test


@pytest.mark.parametrize("train", [with_xgboost, with_lightgbm])
@pytest.mark.parametrize("use", ["predict", "eval_set", "early stopping"])
def test_a_boosters_own_interface_is_followed(train, use):
    def script():
        booster, test = train(use != "predict", 2 if use == "early stopping" else None)
        return None if use == "eval_set" else roc_auc_score(y_test, booster.predict(test))

    report, area = watched(script)
    (look,) = report["looks"]
    assert look["run"] in ("XGBoost", "LightGBM")
    assert (look["metrics"] or {}).get("roc_auc") == (area and pytest.approx(area))
    assert ("trained-on-holdout" in findings(hg.load())) == (use == "early stopping")


def test_tensors_with_gradients_and_one_hot_labels_are_counted():
    torch = pytest.importorskip("torch")

    def script():
        _, B, _, b = split(torch.tensor(X.to_numpy()), torch.tensor(np.eye(2)[y]))
        weights = torch.tensor([[-1.0, 1], [-1, 1], [0, 0]], dtype=B.dtype, requires_grad=True)
        proba = (B @ weights).softmax(1)
        return accuracy_score(b.argmax(1), proba.argmax(1))

    report, score = watched(script)
    assert scores_of(report) == [score]


@pytest.mark.parametrize(
    ("name", "target", "model", "metric"),
    [
        ("mae", X.a + X.b**2, Ridge(), mean_absolute_error),
        ("f1_macro", y, tree(), lambda *pair: f1_score(*pair, average="macro")),
    ],
)
def test_the_report_leads_with_the_scripts_metric(name, target, model, metric, guard):
    def script():
        A, B, a, b = split(X, target)
        return metric(b, model.fit(A, a).predict(B))

    report, score = watched(script)
    assert (report["metric"], report["estimate"]["score"]) == (name, pytest.approx(score))
    guard("verify")


def test_runs_are_named_by_what_tells_them_apart(guard):
    def script():
        split()
        cross_val_score(tree(2), X_train, y_train, cv=2)
        for model in (tree(1), tree(None), LogisticRegression()):
            model.fit(X_train, y_train).score(X_test, y_test)

    watched(script)
    trees = [f"DecisionTreeClassifier(max_depth={depth})" for depth in (2, 1, None)]
    assert [run.name for run in hg.load().runs] == [*trees, "LogisticRegression"]
    guard("show", trees[1])
    guard("show", "DecisionTreeClassifier")


KEEPING = {
    "predict": lambda model: model.predict(X[:3]),
    "save": pickle.dumps,
    "refit": lambda model: tree(model.max_depth).fit(X, y),
}


@pytest.mark.parametrize("sign", KEEPING)
@pytest.mark.parametrize("kept", [[1], [0, 1, 2]], ids=["the best", "each"])
def test_a_model_that_is_singled_out_afterwards_was_chosen(sign, kept):
    def script():
        split()
        models = [tree(depth).fit(X_train, y_train) for depth in (2, 4, 1)]
        scores = [model.score(X_test, y_test) for model in models]
        for place in kept:
            KEEPING[sign](models[place])
        return scores

    report, scores = watched(script)
    assert report["estimate"]["score"] == scores[1] == max(scores)
    assert ("chosen-on-test" in findings(hg.load())) == (kept == [1])
    best = [run.id for run in hg.load().runs if run.params["max_depth"] == 4 and kept == [1]]
    choices = Ledger.open(None).history().choices
    assert [(c.event.run, c.event.sign, c.seq) for c in choices] == [
        (run, sign, choices[0].last_seq) for run in best
    ]


def test_learning_from_all_rows_is_no_error_unless_it_could_shape_a_look():
    def script():
        tree(8).fit(X, y)
        split()
        tree().fit(X_train, y_train).score(X_test, y_test)
        cross_val_score(tree(), X, y, cv=2)

    watched(script)
    assert "trained-on-holdout" not in findings(hg.load())
    with hg.watch("w"):
        script()
        tree(2).fit(X_train, y_train).score(X_test, y_test)
    assert findings(hg.load())["trained-on-holdout"] == "error"


def beside_unrelated_rows():
    PCA(2).fit(np.random.default_rng(1).normal(size=X.shape))
    return X


GAPS = X.mask((FRAME.id % 9 == 0).to_numpy()[:, None] & np.array([True, False, False]))
PREPARED = {
    "standardised": lambda: (X - X.mean()) / X.std(),
    "from 0 to 1": lambda: (X - X.min()) / (X.max() - X.min()),
    "filled": lambda: GAPS.fillna(GAPS.mean()),
    "components": lambda: pd.DataFrame(PCA(2).fit(X).transform(X)),
    "unrelated": beside_unrelated_rows,
}


@pytest.mark.parametrize("way", PREPARED)
def test_preprocessing_before_the_split_is_noted_where_the_values_show_it(way):
    with hg.watch("w"):
        split(PREPARED[way]())
    assert ("preprocessed-before-split" in findings(hg.load())) == (way != "unrelated")


def test_a_baseline_is_no_rival_to_the_model_that_is_kept():
    def script():
        split()
        for model in (DummyClassifier(), tree()):
            model.fit(X_train, y_train).score(X_test, y_test)
        pickle.dumps(model)

    assert len(watched(script)[0]["looks"]) == 2
    assert "chosen-on-test" not in findings(hg.load())


@pytest.mark.parametrize("first", ["validation", "training", "lost validation"])
def test_a_model_that_won_on_validation_rows_was_not_chosen_on_the_test_set(first):
    def script():
        split()
        A, V, a, v = split(X_train, y_train)
        models = [tree(depth).fit(A, a) for depth in (4, 1)]
        # Where the deep tree is wrong, the stump can only do better.
        rows = (models[0].predict(V) != v) if first == "lost validation" else slice(None)
        for model in models:
            model.score(*((A, a) if first == "training" else (V[rows], v[rows])))
        scores = [model.score(X_test, y_test) for model in models]
        pickle.dumps(models[0])
        return scores

    report, scores = watched(script)
    assert report["estimate"]["score"] == scores[0] > scores[1]
    assert ("chosen-on-test" in findings(hg.load())) == (first != "validation")


def test_a_kept_model_leads_with_the_best_of_its_thresholds():
    def script():
        split()
        model = LogisticRegression().fit(X_train, y_train)
        proba = model.predict_proba(X_test)[:, 1]
        scores = [f1_score(y_test, proba > threshold) for threshold in (0.05, 0.4, 0.95)]
        pickle.dumps(model)
        return scores

    report, scores = watched(script)
    assert report["estimate"]["score"] == pytest.approx(scores[1]) == max(scores)
    assert report["estimate"]["best_of"] == 3


@pytest.mark.parametrize(
    ("weights", "scored", "looks"),
    [
        ((1, 1, 1), 0, 1),
        ((5, 2, 3), 0, 1),
        ((5, 2, 3), 1, 2),
        ((1, 0, 0.5), 0, 2),
        ((2, -1, 1), 0, 4),
    ],
)
def test_unscored_predictions_are_part_of_the_look_at_their_blend(weights, scored, looks):
    def script():
        split()
        parts = []
        for rows, _ in KFold(3).split(X_train):
            model = LogisticRegression().fit(X_train.iloc[rows], y_train.iloc[rows])
            parts.append(model.predict_proba(X_test)[:, 1])
        for part in parts[:scored]:
            roc_auc_score(y_test, part)
        roc_auc_score(y_test, np.average(parts, axis=0, weights=weights))

    assert len(watched(script)[0]["looks"]) == looks


SCALES = {
    "log1p": (np.log1p, np.expm1),
    "rounded": (np.log, lambda values: np.exp(values).round()),
    "to two decimals": (np.asarray, lambda values: values.round(2)),
    "linear": (lambda values: values / 1000, lambda values: values * 1000),
    "corrected for bias": (np.asarray, lambda values: values * 1.05),
}


@pytest.mark.parametrize("way", SCALES)
def test_the_baseline_of_a_slice_is_on_the_scale_that_is_scored(way):
    counts, (there, back) = (100 * np.exp(X.a / 2 + X.b / 4)).round(), SCALES[way]

    def script():
        model = Ridge().fit(X[:400], there(counts[:400]))
        return mean_absolute_error(counts[400:], back(model.predict(X[400:])))

    report, score = watched(script)
    assert scores_of(report) == [pytest.approx(score)]
    constant = (counts[400:] - counts[:400].median()).abs().mean()
    assert report["estimate"]["baseline"]["score"] == pytest.approx(constant)


UNKNOWN_SCALES = {
    "Box-Cox": (lambda v: boxcox(v, 0.3), lambda v: inv_boxcox(v, 0.3)),
    "nearly linear": (lambda v: boxcox(v, 0.99), lambda v: inv_boxcox(v, 0.99)),
    "log, corrected for bias": (np.log, lambda v: np.exp(v) * 1.05),
}


@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor(max_depth=1)], ids=str)
@pytest.mark.parametrize("way", UNKNOWN_SCALES)
def test_training_labels_on_an_unknown_scale_give_no_baseline_or_cv_check(way, model, capsys):
    counts, (there, back) = 100 + 100 * np.exp(X.a / 2 + X.b / 4), UNKNOWN_SCALES[way]

    def script():
        cross_val_score(model, X[:400], there(counts[:400]), scoring="neg_mean_absolute_error")
        model.fit(X[:400], there(counts[:400]))
        return mean_absolute_error(counts[400:], back(model.predict(X[400:])))

    report, score = watched(script)
    assert scores_of(report) == [pytest.approx(score)]
    assert report["estimate"]["baseline"] is None
    assert report["verdicts"]["beats_baseline"] is report["verdicts"]["agrees_with_cv"] is None
    assert "no baseline is given" in capsys.readouterr().err


@pytest.mark.parametrize("rescaled", [False, True])
def test_the_closing_lines_say_if_the_script_scored_on_another_scale(rescaled, capsys):
    with hg.watch("w"):
        A, B, a, b = split(X[["a", "c"]], np.exp(X.b))
        predicted, logs = Ridge().fit(A, np.log(a)).predict(B), np.log(b)
        mean_absolute_error(*((logs, predicted) if rescaled else np.exp([logs, predicted])))
    assert ("on another scale" in capsys.readouterr().err) == rescaled


@pytest.mark.parametrize(("columns", "looks"), [(3, 1), (2, 2)])
def test_a_selector_that_keeps_every_column_makes_the_same_fit_again(columns, looks):
    def script():
        A, B, a, b = split(X.to_numpy())
        tree(1).fit(A, a).score(B, b)
        selector = SelectKBest(k=columns).fit(A, a)
        tree(1).fit(selector.transform(A), a).score(selector.transform(B), b)

    assert len(watched(script)[0]["looks"]) == looks


@pytest.mark.parametrize(("stops", "looks"), [(False, 1), (True, 2)])
def test_the_eval_set_of_a_scored_fit_made_again_is_no_further_look(stops, looks):
    def script():
        A, B, a, b = split()
        settings, data = {"objective": "binary:logistic"}, xgboost.DMatrix(A, a)
        evals = [(test := xgboost.DMatrix(B, b), "test")]
        log_loss(b, xgboost.train(settings, data, 2, evals=evals).predict(test))
        xgboost.train(settings, data, 2, evals=evals, early_stopping_rounds=stops or None)

    assert len(watched(script)[0]["looks"]) == looks


@pytest.mark.filterwarnings("ignore:Pass `evals` as keyword")
def test_an_eval_set_may_be_read_from_a_file_and_passed_by_position(project):
    def script():
        A, B, a, b = split()
        xgboost.DMatrix(B, b).save_binary(path := project / "test.buffer")
        xgboost.train({}, xgboost.DMatrix(A, a), 2, [(xgboost.DMatrix(path), "test")])

    assert len(watched(script)[0]["looks"]) == 1


@pytest.mark.parametrize("whole", [False, True])
def test_cross_validation_of_all_rows_between_two_splits_shapes_the_second(whole):
    with hg.watch("w"):
        A, B, a, b = split()
        tree(1).fit(A, a).score(B, b)
        cross_val_score(tree(2), *((X, y) if whole else (A, a)), cv=2)
        A, B, a, b = train_test_split(X, y, random_state=1)
        tree(2).fit(A, a).score(B, b)
    assert ("trained-on-holdout" in findings(hg.load("w"))) == whole


@pytest.mark.parametrize("metric", [roc_curve, lambda *pair: roc_auc_score(*pair, average="macro")])
def test_a_roc_curve_or_an_averaged_area_asks_for_roc_auc(metric):
    with hg.watch("w"):
        A, B, a, b = split()
        metric(b, tree(3).fit(A, a).predict_proba(B)[:, 1])
    assert hg.load("w").report().to_dict()["metric"] == "roc_auc"


@pytest.mark.parametrize("cut", [250, 400])
def test_a_slice_that_is_scored_by_hand_is_counted_without_numbers(cut):
    def script():
        y_fit, y_test = y[:cut], y[cut:]
        for depth in (1, 4):
            model = tree(depth).fit(X[:cut], y_fit)
            model.predict(X[:cut])
            (model.predict(X[cut:]) == y_test).mean()

    report, _ = watched(script)
    assert [bool(look["metrics"]) for look in report["looks"]] == [False, False]
