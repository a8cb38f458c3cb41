"""Which of the sets that a script scores is the test set, and what happens if that is unknown."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    StratifiedShuffleSplit,
    cross_val_score,
    train_test_split,
)

import holdout_guard as hg
from tests.cases import findings, people, tree

FRAME = people()
X, y = FRAME[["a", "b", "c"]], FRAME.y


def report():
    return hg.load("w").report().to_dict()


def count():
    (holdout,) = report()["holdouts"]
    return holdout["rows"], holdout["looks"]


def by_hand(cut, rows):
    return (rows.a > cut).astype(int)


def test_a_validation_score_is_not_quoted_for_a_test_file():
    with hg.watch("w"):
        X_test, y_test = X[400:], y[400:]
        X_fit, X_val, y_fit, y_val = train_test_split(X[:400], y[:400], random_state=0)
        models = [tree(depth).fit(X_fit, y_fit) for depth in (1, 2, 4)]
        score = max(models, key=lambda model: model.score(X_val, y_val)).score(X_test, y_test)
    assert (count(), report()["estimate"]["score"]) == ((100, 1), score)
    assert "resplit" not in findings(hg.load())


@pytest.mark.parametrize("looks", [1, 12])
def test_an_unseen_models_scores_of_a_test_file_count_beside_a_validation_split(looks, guard):
    with hg.watch("w"):
        X_test, y_test = X[400:], y[400:]
        _, X_val, _, y_val = train_test_split(X[:400], y[:400], random_state=0)
        for cut in (-1, 0, 1):
            accuracy_score(y_val, by_hand(cut, X_val))
        for cut in np.linspace(-1.5, 1.5, looks):
            accuracy_score(y_test, by_hand(cut, X_test))
    assert (count()[1], report()["estimate"]) == (looks, None)
    guard("check", "--strict", "--max-looks", 1, code=int(looks > 1))


def two_slices(depths=(1, 2, 4)):
    middle, last = FRAME[300:420], FRAME[420:]
    for depth in depths:
        model = tree(depth).fit(X[:300], y[:300])
        model.score(last[list(X)], last.y)
    X_b, y_b = middle[list(X)], middle.y
    return model.score(X_b, y_b)


def test_several_sets_without_a_name_are_listed_and_pass_no_gate(guard, capsys):
    with hg.watch("w"):
        two_slices()
    assert "(80 rows, at least 3 looks); X_b (120 rows, at least 1 look)" in capsys.readouterr().err
    assert report()["estimate"] is None
    assert "FAIL warning test-set-unknown" in guard("check", code=1).output
    for command in ("report", "status", "audit", "verify"):
        guard(command)

    with hg.watch("w", test="X_b"):
        score = two_slices()
    assert (count(), report()["estimate"]["score"]) == ((120, 1), score)
    guard("check", "--strict")
    guard("audit")


@pytest.mark.parametrize("name", ["last", "last.csv"])
def test_the_test_set_may_be_named_by_its_frame_or_its_file(name):
    FRAME[420:].to_csv("last.csv", index=False)
    with hg.watch("w", test=name):
        two_slices()
    assert count() == (80, 3)


def test_looks_from_before_the_test_set_was_named_still_count():
    with hg.watch("w"):
        two_slices()
    with hg.watch("w", test="last"):
        two_slices([4])
    assert count() == (80, 3)


def test_a_name_that_no_scored_set_has_is_not_replaced_by_a_guess():
    with hg.watch("w", test="X_tset"):
        tree().fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert "test-set-unknown" in findings(hg.load())


def test_the_only_half_that_is_scored_is_the_test_set():
    with hg.watch("w"):
        _, rest, _, labels = train_test_split(X, y, test_size=200, random_state=0)
        _, B, _, b = train_test_split(rest, labels, test_size=137, random_state=0)
        accuracy_score(b, by_hand(0, B))
    assert count() == (137, 1)


def test_a_test_set_may_be_cut_from_the_training_part():
    with hg.watch("w"):
        A, X_val, a, y_val = train_test_split(X, y, test_size=100, random_state=0)
        X_fit, X_test, y_fit, y_test = train_test_split(A, a, test_size=70, random_state=0)
        models = [tree(depth).fit(X_fit, y_fit) for depth in (1, 2, 4)]
        max(models, key=lambda model: model.score(X_val, y_val)).score(X_test, y_test)
    assert count() == (70, 1)


def choose_on_validation(how, sliced):
    sides = (
        (X[:400], X[400:], y[:400], y[400:]) if sliced else train_test_split(X, y, random_state=0)
    )
    X_fit, X_val, y_fit, y_val = sides
    if how == "stops early":
        model = pytest.importorskip("xgboost").XGBClassifier(
            n_estimators=5, early_stopping_rounds=2
        )
        model.fit(X_fit, y_fit, eval_set=[(X_val, y_val)], verbose=False).score(X_val, y_val)
    elif how == "tunes a threshold":
        model = tree(4).fit(X_fit, y_fit)
        proba = model.predict_proba(X_val)[:, 1]
        for threshold in (-1, 0.5, 2):
            accuracy_score(y_val, proba > threshold)
        pickle.dumps(model)
    else:
        models = [tree(depth).fit(X_fit, y_fit) for depth in (1, 2, 4)]
        pickle.dumps(max(models, key=lambda model: model.score(X_val, y_val)))


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("stops early", "trained-on-holdout"),
        ("keeps the best", "chosen-on-test"),
        ("tunes a threshold", "chosen-on-test"),
    ],
)
def test_choosing_by_a_lone_validation_set_is_an_error_only_if_it_is_named_the_test_set(
    how, error, sliced
):
    for _ in range(2):
        with hg.watch("w"):
            choose_on_validation(how, sliced)
        assert "error" not in findings(hg.load()).values()
        assert "test-set-unknown" in findings(hg.load())
        assert report()["estimate"] is None
    with hg.watch("w", test="X_val"):
        choose_on_validation(how, sliced)
    assert findings(hg.load())[error] == "error"


def test_a_lone_validation_set_that_chose_nothing_gives_the_estimate():
    with hg.watch("w"):
        X_fit, X_val, y_fit, y_val = train_test_split(X, y, test_size=100, random_state=0)
        model = tree().fit(X_fit, y_fit)
        score = model.score(X_val, y_val)
        pickle.dumps(model)
    assert (count(), report()["estimate"]["score"]) == ((100, 1), score)


def test_labels_that_are_left_from_an_earlier_fold_give_no_score(project):
    with hg.watch("w"):
        for fit, held in KFold(2, shuffle=True, random_state=0).split(X):
            guessed = tree().fit(X.iloc[fit], y.iloc[fit]).predict(X.iloc[held])
            y_test = y.iloc[held]
            accuracy_score(y_test, guessed)
    assert not (project / ".guard").exists()


@pytest.mark.parametrize("splits", [False, True])
def test_a_training_with_no_score_passes_no_gate_until_one_is_seen(splits, guard):
    def script():
        sides = (
            train_test_split(X, y, random_state=0)
            if splits
            else (X[:400], X[400:], y[:400], y[400:])
        )
        return tree().fit(sides[0], sides[2]), sides[1], sides[3]

    with hg.watch("w"):
        script()
    assert "FAIL warning no-score-seen" in guard("check", code=1).output
    with hg.watch("w"):
        model, *held = script()
        model.score(*held)
    guard("check", "--strict")


def test_a_splitters_test_part_may_be_scored_by_hand():
    features, labels = X.to_numpy(), y.to_numpy()
    with hg.watch("w"):
        for fit, held in StratifiedShuffleSplit(1, test_size=90, random_state=0).split(
            features, labels
        ):
            model = tree().fit(features[fit], labels[fit])
            score = (model.predict(features[held]) == labels[held]).mean()
    assert (count(), report()["estimate"]["score"]) == ((90, 1), score)


def test_each_stage_on_a_sliced_test_set_is_a_look():
    with hg.watch("w"):
        model = GradientBoostingClassifier(n_estimators=6).fit(X[:400], y[:400])
        for proba in model.staged_predict_proba(X[400:]):
            log_loss(y[400:], proba)
    assert count() == (100, 6)


def test_the_report_is_of_the_split_whose_model_was_saved():
    scores = []
    with hg.watch("w"):
        for seed in range(3):
            A, B, a, b = train_test_split(X, y, test_size=100 + seed, random_state=seed)
            model = tree().fit(A, a)
            scores.append(model.score(B, b))
            if seed == 1:
                pickle.dumps(model)
    assert (count()[0], report()["estimate"]["score"]) == (101, scores[1])


def parts_cut_by(cut):
    """Rows to fit on, 100 rows to stop early on and 80 test rows, each as features and labels."""
    if cut == "two splits":
        A, C, a, c = train_test_split(X, y, test_size=80, random_state=0)
        A, B, a, b = train_test_split(A, a, test_size=100, random_state=0)
    elif cut == "a split and a slice":
        A, C, a, c = train_test_split(X, y, test_size=80, random_state=0)
        A, B, a, b = A[:-100], A[-100:], a[:-100], a[-100:]
    elif cut == "a slice and a split":
        A, B, a, b = train_test_split(X[:420], y[:420], test_size=100, random_state=0)
        C, c = X[420:], y[420:]
    elif cut == "the test set from the training rows":
        A, B, a, b = train_test_split(X, y, test_size=100, random_state=0)
        A, C, a, c = train_test_split(A, a, test_size=80, random_state=0)
    elif cut == "halves":
        A, B, a, b = train_test_split(X, y, test_size=180, random_state=0)
        B, C, b, c = train_test_split(B, b, test_size=80, random_state=0)
    else:
        A, B, C, a, b, c = X[:320], X[320:420], X[420:], y[:320], y[320:420], y[420:]
    return (A, a), (B, b), (C, c)


def stop_early(cut, also=None, *, is_named=True):
    (X_fit, y_fit), (X_es, y_es), last = parts_cut_by(cut)
    if also == "a baseline first":
        tree().fit(X_fit, y_fit).score(X_es, y_es)
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, early_stopping_rounds=2)
    model.fit(X_fit, y_fit, eval_set=[(X_es, y_es)], verbose=False)
    if also:
        model.score(X_es, y_es)
    if not is_named:
        return model.score(*last)
    X_test, y_test = last
    return model.score(X_test, y_test)


CUTS = [
    *("two splits", "a split and a slice", "a slice and a split", "halves", "slices"),
    "the test set from the training rows",
]


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("also", [None, "its score"])
def test_a_part_that_training_stops_on_is_for_validation_whatever_it_is_called(cut, also, guard):
    with hg.watch("w"):
        score = stop_early(cut, also)
    assert (count(), report()["estimate"]["score"]) == ((80, 1), score)
    guard("check", "--strict")


@pytest.mark.parametrize("cut", CUTS)
def test_stopping_early_on_a_part_that_was_taken_for_the_test_set_is_no_error(cut):
    for test in (None, "X_test"):
        with hg.watch("w", test=test):
            score = stop_early(cut, "a baseline first")
        found = findings(hg.load("w"))
        assert "error" not in found.values()
        if test or "test-set-unknown" not in found:
            assert report()["estimate"]["score"] == score


@pytest.mark.parametrize("cut", CUTS)
def test_stopping_early_beside_an_unnamed_test_set_gives_its_score_or_none(cut):
    with hg.watch("w"):
        score = stop_early(cut, is_named=False)
    found = findings(hg.load("w"))
    assert "error" not in found.values()
    assert "test-set-unknown" in found or report()["estimate"]["score"] == score


@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize("how", ["a search", "cross_val_score", "a loop over folds"])
def test_cross_validation_does_not_stand_for_the_score_of_a_model_fitted_beside_it(
    how, splits, guard
):
    with hg.watch("w"):
        A, _, a, _ = train_test_split(X, y, random_state=0) if splits else (X, None, y, None)
        if how == "a search":
            GridSearchCV(tree(), {"max_depth": [1, 2]}, cv=2).fit(A, a)
        else:
            if how == "cross_val_score":
                cross_val_score(tree(), A, a, cv=2)
            else:
                for fit, held in KFold(3).split(A):
                    tree().fit(A.iloc[fit], a.iloc[fit]).score(A.iloc[held], a.iloc[held])
            tree().fit(A, a)
    assert "FAIL warning no-score-seen" in guard("check", code=1).output


SCORES_TWICE = """
from sklearn.model_selection import train_test_split
from tests.cases import people, tree
frame = people()
X_train, X_test, y_train, y_test = train_test_split(frame[["a", "b"]], frame.y, random_state=0)
for depth in (1, 3):
    tree(depth).fit(X_train, y_train).score(X_test, y_test)
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [("", 2), ("raise SystemExit(0)", 2), ("raise SystemExit(7)", 7), ("1 / 0", 1)],
)
def test_a_limit_that_a_misspelt_name_left_unenforced_fails_the_watch(guard, project, ending, code):
    (project / "train.py").write_text(SCORES_TWICE + ending)
    result = guard("watch", "--test", "X_tset", "--max-looks", 1, "train.py", code=code)
    assert ('not enforced, because --test "X_tset"' in result.stderr) == (code == 2)


def test_a_misspelt_name_without_a_limit_leaves_the_exit_code_alone(guard, project):
    (project / "train.py").write_text(SCORES_TWICE + "raise SystemExit(0)")
    assert 'You named "X_tset"' in guard("watch", "--test", "X_tset", "train.py").stderr
