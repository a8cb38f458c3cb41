"""Duplicates, whole-number labels, boosters, replays and refusals, under default settings."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

import holdout_guard as hg
from tests.cases import findings, fitted, guesses, people, quietly, seal, standing, tree

FEATURES = ["a", "b", "c"]


def doubled(rows=400, copies=400):
    frame = people(rows).drop(columns="id")
    return pd.concat([frame, frame[:copies]], ignore_index=True)


@pytest.mark.parametrize("copies", [1, 60, 400])
@pytest.mark.parametrize("numbered", [False, True])
def test_copies_stay_on_one_side_of_the_split_and_of_every_fold(copies, numbered):
    frame = doubled(copies=copies)
    frame = frame.assign(number=frame.index) if numbered else frame
    study = hg.seal("s", frame, "y", test_size=100, reserve_size=50)
    (X, y), test, reserve = study.train, study.test.features(), study.reserve.features()
    assert not test.a.isin(X.a).any()
    assert not reserve.a.isin([*X.a, *test.a]).any()
    assert abs(len(test) - 100) <= (2 if copies == 400 else 0)
    assert frame.y[test.index].mean() == pytest.approx(frame.y.mean(), abs=0.02)
    fit, held, *_ = study.validation_split()
    assert not held.a.isin(fit.a).any()
    for rows, labels in ((X, y), (X.to_numpy()[::-1][:-5, :3], y.to_numpy()[::-1][:-5])):
        values = np.asarray(rows)[:, 0]
        for fit, held in study.cv().split(rows, labels):
            assert not np.isin(values[held], values[fit]).any()


def test_with_a_key_copies_get_the_same_split_in_any_order():
    frame = doubled(copies=100).assign(id=lambda rows: rows.index)
    first = seal(frame, ledger="one.db").test.features().index
    second = seal(frame.sample(frac=1, random_state=1), ledger="two.db").test.features().index
    assert set(first) == set(second)


@pytest.mark.parametrize("redundant", [False, True])
def test_rows_of_few_distinct_values_are_split_as_single_rows(redundant):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(5, size=(600, 3)), columns=FEATURES)
    if redundant:
        frame = pd.DataFrame(random.normal(size=(25, 8))[random.integers(25, size=600)])
    labels = random.integers(2, size=600)
    default = hg.seal("s", frame, labels, ledger="one.db")
    apart = hg.seal("s", frame, labels, group_duplicates=False, ledger="two.db")
    assert default.test.features().index.equals(apart.test.features().index)
    assert repr(default.cv()) == "stratified 5-fold"


def test_a_split_with_copies_apart_stays_as_it_is():
    first = hg.seal("s", doubled(), "y", group_duplicates=False).test.features()
    again = hg.seal("s", doubled(), "y")
    assert again.test.features().equals(first)
    assert first.a.isin(again.train[0].a).any()


def numbered_classes():
    frame = people(900).assign(y=np.arange(900) % 30)
    return frame.assign(a=frame.a + frame.y)


@pytest.mark.parametrize("cross_validated", [False, True])
def test_a_classifier_settles_whole_numbers_as_classes(cross_validated):
    def script():
        frame = numbered_classes()
        study = seal(frame)
        X, _, y, _ = study.validation_split()
        if cross_validated:
            assert "accuracy" in study.run("tree").cross_validate(tree(), cv=2)
        return study, study.test.evaluate(tree().fit(X, y))

    study, result = script()
    assert result.score == result.metrics["accuracy"]
    assert "rmse" not in result.metrics
    before = standing(study)
    study, result = script()
    assert result.replay
    assert standing(study) == before


def test_a_regressor_settles_whole_numbers_as_amounts():
    study = seal(numbered_classes())
    study.run().cross_validate(Ridge(), cv=2)
    study = seal(numbered_classes())
    assert "rmse" in study.test.score(np.full(study.test.rows, 3)).metrics


@pytest.mark.parametrize(("task", "metric"), [("multiclass", "accuracy"), ("regression", "rmse")])
def test_predictions_that_may_be_class_numbers_ask_for_the_task(task, metric):
    study = seal(numbered_classes())
    predicted = study.test.features().a.round().clip(0, 29)
    with pytest.raises(hg.BadInput, match=f'task="{task}"'):
        study.test.score(predicted)
    assert study.test.looks == 0
    assert metric in seal(numbered_classes(), task=task).test.score(predicted).metrics


@pytest.mark.parametrize("codes", ["from 101", "imbalanced", "with gaps"])
def test_predictions_among_the_labels_ask_for_the_task_whatever_the_codes(codes):
    random = np.random.default_rng(0)
    labels = {
        "from 101": random.integers(101, 131, 500),
        "imbalanced": random.geometric(0.12, 500) - 1,
        "with gaps": random.integers(1, 40, 500) * 100 - 1,
    }[codes]
    study = seal(people().assign(y=labels))
    predicted = study.train[1].to_numpy()[:100]
    with pytest.raises(hg.BadInput, match="classes or amounts"):
        study.test.score(predicted)
    assert "rmse" in study.test.score(predicted + 0.5).metrics


BOOSTERS = {
    "histogram": ("HistGradientBoosting", {"max_iter": 2}),
    "histogram, stopped early": ("HistGradientBoosting", {"max_iter": 2, "early_stopping": True}),
    "subsampled": ("GradientBoosting", {"n_estimators": 2, "subsample": 0.8}),
    "stopped early": ("GradientBoosting", {"n_estimators": 2, "n_iter_no_change": 1}),
    "lightgbm": ("LGBM", {"n_estimators": 2, "verbose": -1, "n_jobs": 1}),
    "lightgbm, bagged": (
        "LGBM",
        {"n_estimators": 2, "verbose": -1, "n_jobs": 1, "subsample": 0.8, "subsample_freq": 1},
    ),
    "xgboost": ("XGB", {"n_estimators": 2}),
    "xgboost, subsampled": ("XGB", {"n_estimators": 2, "subsample": 0.8}),
}


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("booster", BOOSTERS)
def test_a_booster_that_was_fitted_on_all_rows_is_found(booster, classes):
    name, options = BOOSTERS[booster]
    library = {"LGBM": "lightgbm", "XGB": "xgboost"}.get(name)
    module = pytest.importorskip(library) if library else ensemble
    kind = getattr(module, name + ("Classifier" if classes else "Regressor"))
    frame = people(3000)
    cuts = [0] if classes == 2 else [-0.6, 0.6]
    frame["y"] = np.digitize(frame.a + frame.c, cuts) if classes else frame.a * 2
    study = seal(frame, policy="counted")
    study.test.evaluate(kind(random_state=0, **options).fit(*study.train))
    assert not {"trained-on-holdout", "fit-unchecked"} & findings(study).keys()
    with quietly():
        study.test.evaluate(kind(random_state=0, **options).fit(frame[FEATURES], frame.y))
    assert findings(study)["trained-on-holdout"] == "error"


def noisy_study(cross_validated):
    """A study on which a full tree scores far better for rows that it has seen."""
    frame = people(1500).assign(
        y=lambda f: (f.a + np.random.default_rng(1).normal(size=1500) > 0) * 1
    )
    study = seal(frame)
    if cross_validated:
        study.run().cross_validate(tree(None))
    return study, frame


def test_a_fit_on_ones_own_split_of_all_rows_fails_a_strict_check(guard):
    study, frame = noisy_study(cross_validated=True)
    own = frame.sample(len(study.train[1]), random_state=7)
    study.test.evaluate(tree(None).fit(own[FEATURES], own.y))
    assert "FAIL warning better-than-cv" in guard("check", "--strict", code=1).stdout
    assert "cv-test-gap" not in findings(study)
    assert study.report().to_dict()["verdicts"]["agrees_with_cv"] is False


@pytest.mark.parametrize(
    ("extra", "cross_validated", "expected"),
    [
        ("copies", True, {"extra-rows": "note"}),
        ("copies", False, {"extra-rows": "warning"}),
        ("sealed", True, {"trained-on-holdout": "error", "better-than-cv": "warning"}),
        ("sealed", False, {"extra-rows": "warning"}),
    ],
)
def test_extra_rows_are_an_error_only_with_evidence(extra, cross_validated, expected):
    study, frame = noisy_study(cross_validated)
    train = study.train[0].index
    added = train if extra == "copies" else study.test.features().index
    rows = frame.loc[[*train, *added[:250]]]
    study.test.evaluate(tree(None).fit(rows[FEATURES], rows.y))
    codes = {"extra-rows", "trained-on-holdout", "better-than-cv"}
    assert {code: level for code, level in findings(study).items() if code in codes} == expected


def test_a_model_that_tells_nothing_of_its_rows_is_called_unchecked_unless_cv_bears_it_out():
    study = seal()
    study.test.evaluate(GaussianNB().fit(*study.train))
    assert findings(study)["fit-unchecked"] == "note"
    study = seal(people(seed=5, first_id=1000), ledger="other.db")
    study.run().cross_validate(LogisticRegression())
    study.test.evaluate(LogisticRegression().fit(*study.train))
    assert "fit-unchecked" not in findings(study)


@pytest.mark.parametrize("near", [0, 1])
def test_tiny_probabilities_of_another_model_are_no_replay(near):
    test = seal(metric="roc_auc", policy="counted").test
    sealed = people().set_index("id").loc[test.features().index]
    for sign in (1, -1):
        proba = np.abs(near - np.exp(sign * sealed.a.to_numpy() - 15))
        with quietly():
            result = test.score(np.full(100, near), proba=proba)
        assert result.score == pytest.approx(roc_auc_score(sealed.y, proba))
    assert test.looks == 2


def test_other_tiny_probabilities_beside_the_same_large_ones_are_no_replay():
    test = seal(policy="counted").test
    a = test.features().a.to_numpy()
    test.score((a > 0) * 1, proba=np.where(a > 0, 0.9, np.exp(a - 20)))
    with quietly():
        assert not test.score((a > 0) * 1, proba=np.where(a > 0, 0.9, np.exp(-a - 20))).replay


@pytest.mark.parametrize("sharpness", [1, 12])
def test_probabilities_that_agree_to_half_precision_replay(sharpness):
    test = seal().test
    proba = 1 / (1 + np.exp(-sharpness * test.features().a.to_numpy()))
    labels = (proba > 0.5) * 1
    first = test.score(labels, proba=proba)
    for same in (proba.astype("f2"), proba.astype("f4"), proba.round(6), proba * (1 - 3e-4)):
        assert test.score(labels, proba=same).metrics == first.metrics
    with pytest.raises(hg.HoldoutSpent):
        test.score(labels, proba=proba * 0.99)


@pytest.mark.parametrize("spent", ["test", "closed", "reserve", "new"])
@pytest.mark.parametrize("reserve_size", [None, 50])
def test_every_way_on_that_a_refusal_offers_works(spent, reserve_size):
    study = seal(reserve_size=50 if spent == "reserve" else reserve_size)
    if spent == "new":
        study.add_holdout("new", people(60, seed=1, first_id=1000))
    else:
        study.test.score(guesses(study.test, 0))
    holdout = study.holdout("test" if spent == "closed" else spent)
    holdout.score(guesses(holdout, 0), reason="the first look")
    if spent == "closed":
        holdout.close(reason="done")
    with pytest.raises(hg.HoldoutSpent) as refusal:
        holdout.score(guesses(holdout, 1), reason="a second look")
    ways = re.findall(r"^  \d\. [^:]+: +(.*?)(?:   \(.*)?$", str(refusal.value), re.MULTILINE)
    assert len(ways) == (3 if reserve_size and spent in ("test", "closed") else 2)
    names = {"study": study, "model": fitted(study), "new_rows": people(60, 2, first_id=2000)}
    with quietly():
        for way in ways:
            eval(way.removesuffix(" No look was spent."), names)
        reused = study.test if spent == "reserve" else holdout
        assert not reused.score(guesses(reused, 1)).replay


def test_after_the_closing_only_the_standing_entry_may_be_repeated():
    reserve = seal(reserve_size=40).reserve
    reserve.submit([0] * 40)
    reserve.submit([1] * 40)
    reserve.close(reason="the deadline")
    reserve.submit([1] * 40)
    with pytest.raises(hg.HoldoutSpent, match="takes no more entries"):
        reserve.submit([0] * 40)
