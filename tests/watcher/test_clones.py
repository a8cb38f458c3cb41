"""What a clone knows of a watch through the committed witness file alone."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

import holdout_guard as hg
from tests.cases import people, tree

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
