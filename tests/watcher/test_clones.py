"""What a clone knows of a watch, and of a study's errors, through the witness file alone."""

from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

import holdout_guard as hg
from tests.cases import fitted, people, quietly, seal, tree

FRAME = people()
X, y = FRAME[["a", "b", "c"]], FRAME.y
WITNESS = Path(".guard/witness.jsonl")


@pytest.fixture
def move_to(monkeypatch, tmp_path):
    """Move to a person's clone, with the witness lines of the present one merged into it."""

    def move(name):
        pulled = WITNESS.read_text().splitlines(keepends=True)
        (tmp_path / name / ".guard").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / f"state-{name}"))
        own = WITNESS.read_text().splitlines(keepends=True) if WITNESS.exists() else []
        WITNESS.write_text("".join(dict.fromkeys([*own, *pulled])))

    return move


def sound_script():
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    tree().fit(X_train, y_train).score(X_test, y_test)


def scores_two_sets(depths=(1, 2, 4)):
    X_last, y_last = X[420:], y[420:]
    for depth in depths:
        model = tree(depth).fit(X[:300], y[:300])
        model.score(X_last, y_last)
    model.score(X[300:420], y[300:420])


def scores_nothing_after_a_split():
    X_train, _, y_train, _ = train_test_split(X, y, random_state=0)
    tree().fit(X_train, y_train)


def scores_nothing():
    tree().fit(X, y)


DOUBTS = [
    (scores_two_sets, "test-set-unknown"),
    (scores_nothing_after_a_split, "no-score-seen"),
    (scores_nothing, "no-score-seen"),
]


@pytest.mark.parametrize(("script", "code"), DOUBTS)
def test_a_watch_that_could_not_count_fails_in_a_clone_until_one_can(script, code, move_to, guard):
    with hg.watch("w"):
        script()
    move_to("ana")
    assert f"FAIL warning {code}" in guard("check", code=1).output
    guard("status")
    with hg.watch("w"):
        sound_script()
    guard("check")
    guard("verify")
    move_to("ci")
    guard("check")


@pytest.mark.parametrize(("script", "code"), DOUBTS)
def test_a_doubt_after_a_sound_watch_fails_a_clone_and_hides_no_look(script, code, move_to, guard):
    with hg.watch("w"):
        sound_script()
    move_to("ben")
    with hg.watch("w"):
        script()
    move_to("ci")
    output = guard("check", code=1).output
    assert "viewed at least once" in output
    assert f"FAIL warning {code}" in output


def test_looks_that_a_clone_listed_count_once_the_test_set_is_named(move_to):
    with hg.watch("w"):
        scores_two_sets()
    move_to("ana")
    with hg.watch("w", test="X_last"):
        scores_two_sets([4])
    assert hg.load("w").test.looks == 3


def test_a_watch_that_sees_no_score_settles_no_other_clones_doubt(move_to, guard):
    with hg.watch("w"):
        scores_two_sets()
    move_to("ana")
    with hg.watch("w"):
        scores_nothing()
    assert "FAIL warning test-set-unknown" in guard("check", code=1).output


def test_looks_at_a_test_set_without_rows_count_in_every_clone(move_to, guard):
    def script(*cuts):
        y_test = y[400:]
        for cut in cuts:
            accuracy_score(y_test, np.asarray(X.a[400:] > cut, dtype=int))

    with hg.watch("w"):
        script(-1, 0)
    move_to("ana")
    assert "has had 2 looks" in guard("check", "--max-looks", 1, code=1).output
    with hg.watch("w"):
        script(0, 1)
    assert "has had 3 looks" in guard("check", "--max-looks", 1, code=1).output
    move_to("ci")
    assert "has had 3 looks" in guard("check", "--max-looks", 1, code=1).output


@pytest.mark.parametrize(("script", "code"), DOUBTS)
def test_a_doubt_fails_a_clone_that_has_a_ledger_until_it_watches(script, code, move_to, guard):
    with hg.watch("w"):
        sound_script()
    move_to("ana")
    with hg.watch("w"):
        sound_script()
    move_to("ben")
    with hg.watch("w"):
        script()
    move_to("ana")
    assert f"FAIL warning {code}" in guard("check", code=1).output
    guard("report", "-o", "doubt.json")
    with hg.watch("w"):
        sound_script()
    guard("check")
    assert "The report is true" in " ".join(guard("verify", "doubt.json", code=ANY).output.split())


def trains_on_all_rows():
    _, X_test, _, y_test = train_test_split(X, y, random_state=0)
    tree().fit(X, y).score(X_test, y_test)


def keeps_the_best_by_test_score(seeds=(0,)):
    kept = []
    for seed in seeds:
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
        models = [tree(depth).fit(X_train, y_train) for depth in (1, 4)]
        kept.append(max(models, key=lambda model: model.score(X_test, y_test)))
    kept[0].predict(people(40, seed=1)[X.columns])


def keeps_the_best_of_an_earlier_split():
    keeps_the_best_by_test_score(seeds=(0, 1))


WATCHED_ERRORS = [
    (trains_on_all_rows, "trained-on-holdout"),
    (keeps_the_best_by_test_score, "chosen-on-test"),
    (keeps_the_best_of_an_earlier_split, "chosen-on-test"),
]


@pytest.mark.parametrize(("script", "code"), WATCHED_ERRORS)
def test_a_watchs_error_fails_every_clone(script, code, move_to, guard):
    with hg.watch("w"):
        script()
    assert f"FAIL error {code}" in guard("check", code=1).output
    move_to("ana")
    assert f"FAIL error {code}: In the ledger of" in guard("check", code=1).output
    guard("check", "--ignore", code)
    guard("status")
    guard("audit")
    with hg.watch("w"):
        sound_script()
    assert f"FAIL error {code}" in guard("check", code=1).output
    guard("verify")


def test_an_error_follows_its_rows_to_a_renamed_script_and_not_to_other_data(move_to, guard):
    with hg.watch("w"):
        trains_on_all_rows()
    move_to("ana")
    with hg.watch("renamed"):
        sound_script()
    assert "FAIL error trained-on-holdout" in guard("check", code=1).output
    move_to("ben")
    seal(people(seed=5), "w")
    guard("check")


def test_an_error_ends_in_all_clones_once_one_has_an_estimate_from_other_rows(move_to, guard):
    with hg.watch("w"):
        trains_on_all_rows()
    move_to("ana")
    with hg.watch("w"):
        sound_script()
    guard("report", "-o", "before.json")
    with hg.watch("w"):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=1)
        tree().fit(X_train, y_train).score(X_test, y_test)
    guard("check")
    assert "The report is true" in " ".join(guard("verify", "before.json", code=1).output.split())
    move_to("ci")
    guard("check")


def test_running_a_faulty_script_again_adds_no_line():
    for _ in range(2):
        before = WITNESS.exists() and WITNESS.read_text()
        with hg.watch("w"):
            trains_on_all_rows()
    assert WITNESS.read_text() == before


def shares_groups():
    frame = people().assign(shop=lambda rows: rows.id % 10)
    seal(frame[:400], test_data=frame[400:], groups="shop")


def trains_on_the_future():
    frame = people().assign(day=lambda rows: rows.id % 50)
    seal(frame[:400], test_data=frame[400:], time="day")


def fits_on_sealed_rows():
    seal().test.evaluate(tree().fit(X, y))


def withdraws_the_scored_run():
    study = seal()
    run = study.run("leaky")
    run.cross_validate(tree(3))
    study.test.evaluate(fitted(study, 3))
    run.withdraw(reason="a leak")
    return study


def overrules_cross_validation():
    study = seal(policy="counted")
    for depth in (1, 4):
        study.test.evaluate(fitted(study, depth))


@pytest.mark.parametrize(
    ("work", "code"),
    [
        (shares_groups, "groups-across-split"),
        (trains_on_the_future, "future-in-training"),
        (fits_on_sealed_rows, "trained-on-holdout"),
        (withdraws_the_scored_run, "estimate-withdrawn"),
        (overrules_cross_validation, "chosen-on-test"),
    ],
)
def test_a_sealed_studys_error_fails_a_clone(work, code, move_to, guard):
    with quietly():
        work()
    assert f"FAIL error {code}" in guard("check", code=1).output
    move_to("ci")
    assert f"FAIL error {code}" in guard("check", code=1).output


def test_an_error_that_its_ledger_mends_ends_in_a_clone(move_to, guard):
    with quietly():
        study = withdraws_the_scored_run()
        study.test.allow_reuse(reason="the leak is mended")
        study.test.evaluate(fitted(study, 1))
    guard("check")
    move_to("ci")
    guard("check")


@pytest.mark.parametrize("metric_first", [False, True])
def test_two_clones_take_one_look_by_hand_and_by_a_metric(move_to, metric_first):
    def script(*, with_metric):
        with hg.watch("w"):
            X_test, y_test = X[300:], y[300:]
            predicted = tree().fit(X[:300], y[:300]).predict(X_test)
            if with_metric:
                accuracy_score(y_test, predicted)

    script(with_metric=metric_first)
    move_to("other")
    script(with_metric=not metric_first)
    assert "Test set viewed at least once" in hg.load().test.stamp


@pytest.mark.parametrize(("later_score", "exit_code"), [(0.5, 0), (0.999, 1)])
def test_a_later_run_fails_a_clone_only_if_it_wins(later_score, exit_code, move_to, guard):
    with quietly():
        study = seal(policy="counted")
        for depth in (1, 4):
            study.run(f"tree-{depth}").cross_validate(tree(depth))
        for depth in (1, 4):
            study.test.evaluate(fitted(study, depth))
        guard("check")
        study.run("later").log_cv([later_score] * 5)
    guard("check", code=exit_code)
    move_to("ci")
    guard("check", code=exit_code)
