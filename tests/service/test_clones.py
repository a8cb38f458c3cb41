"""A team that shares nothing but git: clones, deleted ledgers, merges, CI and damaged files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import holdout_guard as hg
from holdout_guard.data.committed_rows import commit_rows
from holdout_guard.data.dataset import RowSet

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
WITNESS = Path(".guard/witness.jsonl")


def table(count=500, seed=1):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 4)), columns=list("abcd"))
    return frame.assign(y=(frame.a + random.normal(size=count) > 0) * 1, id=frame.index + 1000)


def seal(frame=None, name="s", key="id", **options):
    frame = table() if frame is None else frame
    return hg.seal(name, frame if key else frame.drop(columns="id"), "y", key=key, **options)


def guess(holdout, seed):
    return holdout.score(np.random.default_rng(seed).integers(0, 2, holdout.rows))


def git(*arguments):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    command = ["git", *author, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def splits():
    lines = map(json.loads, WITNESS.read_text().splitlines())
    return {line["outline"]["split"]["id"] for line in lines if line["kind"] == "split"}


class Team:
    """Moves between the clones of several people, each with a state folder of their own."""

    def __init__(self, monkeypatch, root):
        self._monkeypatch, self._root = monkeypatch, root
        git("init")
        monkeypatch.setenv("GUARD_AUTHOR", "project")

    def commit(self):
        git("add", "-A")
        git("commit", "--allow-empty", "-m", "work")

    def become(self, name):
        """Commit, and move to this person's clone, which is made of the present one if need be."""
        self.commit()
        if not (self._root / name).exists():
            git("clone", ".", self._root / name)
        self._monkeypatch.chdir(self._root / name)
        state = "state" if name == "project" else f"state-{name}"
        self._monkeypatch.setenv("GUARD_STATE_DIR", str(self._root / state))
        self._monkeypatch.setenv("GUARD_AUTHOR", name)

    def pull(self, name):
        git("pull", "--no-rebase", "--no-edit", self._root / name)


@pytest.fixture
def team(monkeypatch, tmp_path):
    return Team(monkeypatch, tmp_path)


@pytest.fixture(params=["cloned", "deleted"])
def lose_ledger(request, team):
    return lambda: team.become("two") if request.param == "cloned" else shutil.rmtree(".guard")


def test_a_known_look_spends_the_budget_and_replays(lose_ledger):
    score = guess(seal().test, 0).score
    lose_ledger()
    test = seal().test
    with pytest.raises(hg.HoldoutSpent, match="project"):
        guess(test, 1)
    again = guess(test, 0)
    assert (again.score, again.replay, again.stamp) == (score, True, "Test set viewed once.")


def grown(rows):
    return pd.concat([table(), table(rows, 2).assign(id=range(rows))], ignore_index=True)


@pytest.mark.parametrize("key", ["id", None])
def test_a_clone_keeps_new_rows_unseen_once_the_budget_is_spent(lose_ledger, key):
    guess(seal(key=key).test, 0)
    lose_ledger()
    with pytest.warns(hg.GuardWarning, match="train_on_new"):
        assert len(seal(grown(100), key=key).train[1]) == 400
    assert seal(grown(100), key=key, period="next").test.rows == 100


def test_a_clone_trains_on_new_rows_while_the_budget_lasts(lose_ledger):
    seal()
    lose_ledger()
    assert len(seal(grown(100)).train[1]) == 500


def test_a_clone_trains_on_the_rows_that_were_added_before_the_look(lose_ledger):
    seal()
    guess(seal(grown(100)).test, 0)
    lose_ledger()
    assert len(seal(grown(100)).train[1]) == 500


def test_another_project_is_stamped_and_not_refused(tmp_path):
    guess(seal(ledger=tmp_path / "tutorial.db").test, 0)
    assert "viewed twice" in guess(seal().test, 1).stamp


EDITS = {
    "dropped": lambda f: f.drop(index=range(7, 40)),
    "sorted": lambda f: f.sort_values("b"),
    "column added": lambda f: f.assign(e=f.a * f.b)[["e", *f.columns]],
    "grown": lambda f: pd.concat([f, table(50, 2).assign(id=range(50))]),
}


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_data_under_another_name_gets_the_same_split(lose_ledger, key, edit):
    first = seal(key=key, secret_split=True)
    sealed, ids = set(first.test.features().a), splits()
    lose_ledger()
    edited = EDITS[edit](table())
    study = seal(edited, "other", key)
    assert set(study.test.features().a) == sealed & set(edited.a)
    assert set(study.train[0].a) == set(edited.a) - sealed
    assert splits() == ids


def test_rows_that_may_be_edited_sealed_rows_do_not_train(team):
    sealed = seal(key=None).test.features().index
    team.become("two")
    edited = table()
    edited.loc[sealed[:3], "b"] = 0.0
    study = seal(edited, key=None)
    assert set(study.train[0].index) == set(edited.index) - set(sealed)
    assert study.test.rows == len(sealed) - 3


def test_rows_that_cannot_be_matched_raise_a_question(team):
    seal(key=None)
    team.become("two")
    scaled = table().assign(b=lambda f: f.b * 2)
    with pytest.raises(hg.SealConflict, match=r"key=.*unrelated="):
        seal(scaled, key=None)
    assert "declared unrelated" in seal(scaled, key=None, unrelated="another site").test.stamp


def test_a_key_finds_rows_whose_features_all_changed(team):
    sealed = seal().test.features().index
    team.become("two")
    study = seal(table()[["id", "y"]].assign(new=np.arange(500.0))[5:])
    assert not study.train[0].index.isin(sealed).any()


def test_unchanged_data_with_many_duplicates_gets_the_same_split(team):
    coarse = table().round(dict.fromkeys("abcd", 0))
    sealed = seal(coarse, key=None).test.features().index
    team.become("two")
    assert seal(coarse, key=None).test.features().index.equals(sealed)


def test_a_clone_that_only_repeats_changes_no_committed_file(team):
    def script():
        test = seal(policy="counted", max_looks=1).test
        guess(test, 0)
        test.allow_reuse(reason="a second model", max_looks=2)
        return guess(test, 1).stamp

    stamp = script()
    team.become("two")
    assert script() == stamp
    assert git("status", "--porcelain") == ""


def test_a_clone_follows_a_resplit_and_counts_the_looks_before_it(team):
    guess(seal().test, 0)
    second = seal(resplit="groups were mixed")
    train = second.train[0]
    team.become("two")
    study = seal()
    assert study.train[0].equals(train)
    assert study.test.looks == second.test.looks == 1
    guess(study.test, 1)


def test_policies_and_allowed_reuse_reach_a_clone(team):
    guess(seal(policy="counted", max_looks=2).test, 0)
    team.become("two")
    test = seal().test
    guess(test, 1)
    with pytest.raises(hg.HoldoutSpent):
        guess(test, 2)
    test.allow_reuse(reason="a reviewer asked", max_looks=3)
    team.become("project")
    team.pull("two")
    assert "3 times" in guess(hg.load().test, 2).stamp


def test_a_closing_reaches_a_clone(lose_ledger):
    labels = seal().test.close(reason="error analysis").y
    lose_ledger()
    with pytest.raises(hg.HoldoutSpent):
        seal().test.score(labels)


@pytest.mark.parametrize("seed", [0, 5])
def test_two_clones_that_sealed_before_pulling_merge(team, guard, seed):
    team.become("two")
    theirs = seal(seed=seed).test
    their_rows = theirs.features().index
    guess(theirs, 0)
    team.become("project")
    guess(seal().test, 1)
    team.commit()
    team.pull("two")
    assert "budget-exceeded" in guard("check", code=1).stdout
    study = seal()
    assert study.test.looks == 2
    assert not study.train[0].index.isin(their_rows).any()


@pytest.mark.filterwarnings("error::holdout_guard.GuardWarning")
@pytest.mark.parametrize("seals_before_the_look", [True, False])
def test_a_colleagues_look_counts_and_is_no_warning(seals_before_the_look, team, guard):
    seal()
    team.become("two")
    if seals_before_the_look:
        seal()
    team.become("project")
    guess(seal().test, 0)
    team.become("two")
    team.pull("project")
    assert "viewed once" in guard("check", "--strict").stdout
    assert seal().test.looks == 1
    assert "viewed once" in guard("check", "--strict").stdout


@pytest.mark.parametrize("loss", ["deleted", "restored", "cloned again"])
def test_a_lost_look_of_ones_own_warns_beside_a_colleagues(loss, team, guard, monkeypatch):
    guess(seal(max_looks=3).test, 0)
    team.become("two")
    study = seal(max_looks=3)
    shutil.copy(".guard/ledger.db", "../backup.db")
    guess(study.test, 1)
    if loss == "deleted":
        Path(".guard/ledger.db").unlink()
    elif loss == "restored":
        shutil.copy("../backup.db", ".guard/ledger.db")
    else:
        team.become("laptop")
        monkeypatch.setenv("GUARD_AUTHOR", "two")
    with pytest.warns(hg.GuardWarning, match="1 earlier look that this ledger lacks"):
        assert seal(max_looks=3).test.looks == 2
    assert "history-missing: This ledger lacks 1 look" in guard("check", "--strict", code=1).stdout


def test_a_clone_without_a_ledger_has_a_status_an_audit_and_a_check(team, guard):
    study = seal(policy="counted", reserve_size=0.1)
    with study.run("coin") as run:
        score = study.test.score(np.arange(100) % 2, run=run).score
    guess(study.test, 1)
    team.become("two")
    assert "viewed twice" in guard("status").stdout
    events = json.loads(guard("audit", "--who", "project", "--format", "json").stdout)["events"]
    assert any('"coin"' in e["detail"] and f"{score:.3f}" in e["detail"] for e in events)
    check = ("check", "--ignore", "chosen-on-test")  # The later guess happens to be the better one.
    assert "history-missing" not in guard(*check, "--max-looks", 2).stdout
    guard(*check, "--max-looks", 1, code=1)
    assert not Path(".guard/ledger.db").exists()


@pytest.mark.parametrize("options", [{"policy": "ladder", "max_looks": 5}, {"secret_split": True}])
def test_a_withheld_score_is_committed_only_after_the_closing(options):
    test = seal(**options).test
    guess(test, 0)
    assert '"score"' not in WITNESS.read_text()
    test.close(reason="the contest is over")
    assert '"score"' in WITNESS.read_text()


def test_the_row_hashes_depend_on_no_label_and_no_order():
    def content(frame):
        train, test = (
            RowSet(part[list("abcd")], part.y, part.id.to_numpy())
            for part in (frame[frame.id % 5 > 0], frame[frame.id % 5 == 0])
        )
        return commit_rows(train, [test]).encode()

    assert content(table()) == content(table().assign(y=0).sample(frac=1, random_state=0))


@pytest.mark.parametrize("key", ["id", None])
def test_the_committed_files_take_at_most_20_bytes_for_each_sealed_row(team, key):
    rows = seal(table(5000), key=key).test.rows
    team.commit()
    assert sum(Path(name).stat().st_size for name in git("ls-files").split()) <= 20 * rows


def test_a_runner_replays_but_takes_no_new_look(team, monkeypatch):
    guess(seal(policy="counted").test, 0)
    team.become("runner")
    monkeypatch.setenv("CI", "true")
    test = seal().test
    assert guess(test, 0).replay
    with pytest.raises(hg.HoldoutSpent, match="CI job"):
        guess(test, 1)
    test.allow_reuse(reason="the nightly build")
    assert "viewed twice" in guess(test, 1).stamp


def test_a_runner_may_look_at_what_it_sealed_itself(monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert guess(seal().test, 0).stamp == "Test set viewed once."


def test_a_ledger_that_outlived_an_earlier_job_takes_looks(team, monkeypatch):
    seal()
    team.become("runner")
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("CI_JOB_ID", "1")
    seal()
    monkeypatch.setenv("CI_JOB_ID", "2")
    assert guess(seal().test, 0).stamp == "Test set viewed once."


def test_conflict_markers_are_named_and_both_sides_count(team):
    test = seal(policy="counted").test
    guess(test, 0)
    ours = WITNESS.read_text()
    guess(test, 1)
    theirs = WITNESS.read_text().removeprefix(ours)
    WITNESS.write_text(f"<<<<<<< HEAD\n{ours}=======\n{theirs}>>>>>>> two\n")
    team.become("two")
    with pytest.warns(hg.GuardWarning, match="conflict markers"):
        assert seal().test.looks == 2


@pytest.mark.parametrize("kept", [0.0, 0.2, 0.65])
def test_a_cut_file_stops_a_clone_until_a_ledger_repairs_it(team, guard, kept):
    guess(seal().test, 0)
    text = WITNESS.read_text()
    WITNESS.write_text(text[: int(kept * len(text))])
    team.become("two")
    with pytest.raises(hg.LedgerError, match="cut"):
        seal()
    assert "cut" in guard("check", code=2).stderr
    team.become("project")
    assert seal().test.looks == 1
    team.become("three")
    assert seal().test.looks == 1


def test_a_damaged_file_of_row_hashes_stops_a_clone(team):
    seal()
    team.become("two")
    (file,) = Path(".guard").glob("*.split")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(hg.LedgerError, match="damaged"):
        seal()
    assert not Path(".guard/ledger.db").exists()


def test_the_files_can_be_kept_out_of_git(team):
    Path(".guard").mkdir()
    Path(".guard/.gitignore").write_text("*\n")
    guess(seal().test, 0)
    team.commit()
    assert git("ls-files") == "pyproject.toml\n"


def test_a_clone_with_a_ledger_follows_a_pulled_resplit(team):
    seal()
    team.become("two")
    sealed = seal(resplit="groups were mixed").test.features().index
    team.become("project")
    team.pull("two")
    assert seal().test.features().index.equals(sealed)


def test_a_clone_begins_the_next_period_on_the_committed_one(team):
    guess(seal(table()[:400], period="january").test, 0)
    team.become("two")
    study = seal(period="february")
    assert list(study.test.features().index) == list(table().id[400:])
    assert study.test.stamp == "Test set never viewed."


def test_a_teammates_unrelated_study_raises_no_question(team):
    guess(seal().test, 0)
    team.become("two")
    study = seal(table(800, seed=2), "other")
    assert (study.test.stamp, len(study.train[1])) == ("Test set never viewed.", 640)


def test_a_clone_without_a_ledger_is_read_without_numpy(team):
    guess(seal().test, 0)
    team.become("two")
    script = (
        "import sys; from holdout_guard.cli import main\n"
        "for command in ('status', 'audit', 'check'): main([command], standalone_mode=False)\n"
        "assert 'numpy' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "viewed once" in done.stdout


def newcomers(key="id", start=0, stop=100):
    rows = grown(100).iloc[500 + start : 500 + stop]
    return rows if key else rows.drop(columns="id")


@pytest.mark.parametrize("key", ["id", None])
def test_a_clone_does_not_train_on_a_fresh_holdout(lose_ledger, key):
    guess(seal(key=key).add_holdout("spring", newcomers(key, stop=60)), 0)
    lose_ledger()
    study = seal(grown(100), key=key)
    assert set(study.train[0].a) & set(newcomers().a) == set(newcomers(start=60).a)
    spring = study.add_holdout("spring", newcomers(key, stop=60))
    assert guess(spring, 0).stamp == 'Fresh holdout "spring" viewed once.'
    with pytest.raises(hg.HoldoutSpent):
        guess(spring, 1)


def test_another_study_in_a_clone_neither_trains_nor_tests_on_a_fresh_holdout(team):
    seal().add_holdout("spring", newcomers())
    team.become("two")
    study = seal(pd.concat([table(900, 3), newcomers()]).assign(id=range(5000, 6000)), "t", None)
    assert set(newcomers().a).isdisjoint([*study.train[0].a, *study.test.features().a])


@pytest.mark.parametrize("key", ["id", None])
def test_a_look_at_a_fresh_holdout_counts_for_a_part_of_it_in_a_clone(team, key):
    guess(seal(key=key).add_holdout("spring", newcomers(key)), 0)
    team.become("two")
    with pytest.raises(hg.HoldoutSpent):
        guess(seal(key=key).add_holdout("cleaned", newcomers(key, stop=90)), 1)


@pytest.mark.parametrize(("is_viewed", "training_rows"), [(True, 560), (False, 500)])
def test_a_clones_period_never_tests_on_a_fresh_holdout(team, is_viewed, training_rows):
    study = seal()
    guess(study.test, 0)
    spring = study.add_holdout("spring", newcomers(stop=60))
    if is_viewed:
        guess(spring, 0)
    for name in ("two", "three"):
        team.become(name)
        study = seal(grown(100), period="next")
        assert (study.test.rows, len(study.train[1])) == (40, training_rows)


@pytest.mark.parametrize("key", ["id", None])
def test_a_clone_knows_which_added_rows_have_trained(team, key):
    seal(key=key)
    guess(seal(grown(100).head(560), key=key).test, 0)
    team.become("two")
    assert len(seal(grown(100), key=key).train[1]) == 460
    assert not git("status", "--porcelain")
    test = seal(grown(100), key=key, period="next").test
    assert set(test.features().a) == set(newcomers(start=60).a)


def test_a_fresh_holdout_of_rows_that_trained_in_a_clone_says_so(team):
    seal()
    seal(grown(100))
    team.become("two")
    stamp = guess(seal().add_holdout("spring", newcomers()), 0).stamp
    assert "100 of its 100 rows were handed out for training" in stamp


def test_a_clone_takes_no_appended_row_for_a_training_row(team):
    guess(seal(test_size=20).test, 0)
    team.become("two")
    assert seal(grown(900), period="next").test.rows == 900


def test_a_clone_trains_on_no_row_from_after_the_test_set(team):
    days = grown(900).assign(day=range(1400))
    seal(days.head(500), time="day", test_size=70)
    team.become("two")
    with pytest.warns(hg.GuardWarning, match="900 new rows withheld"):
        study = seal(days.iloc[1:], time="day")
    assert study.train[0].day.max() == 429


def test_a_clone_says_how_many_rows_of_a_resplit_have_trained(lose_ledger):
    seal()
    trained = set(seal().train[0].index) & set(seal(resplit="again").test.features().index)
    lose_ledger()
    assert f"{len(trained)} of its 100 rows were handed out" in guess(seal().test, 0).stamp


def cleaned_with_target(name):
    frame = table()
    return frame[frame.a > -1.5].rename(columns={"y": name})


@pytest.mark.parametrize(("study", "target"), [("s", "label"), ("t", "Y")])
def test_a_clone_knows_cleaned_data_whose_target_was_renamed(team, study, target):
    guess(seal().test, 0)
    team.become("two")
    with pytest.raises(hg.HoldoutSpent):
        guess(hg.seal(study, cleaned_with_target(target), target, key="id").test, 1)


def test_a_clone_asks_whether_a_target_of_another_name_is_the_same(team):
    seal()
    team.become("two")
    with pytest.raises(hg.SealConflict, match="target had another name"):
        hg.seal("t", cleaned_with_target("label"), "label", key="id")
    assert hg.seal("t", cleaned_with_target("label"), "label", key="id", unrelated="new").test.rows


def test_a_like_table_with_other_keys_raises_no_question(team):
    seal()
    team.become("two")
    other = table(seed=2).assign(y=table().y.to_numpy()[::-1], id=range(500))
    assert guess(seal(other, "t").test, 0).stamp == "Test set viewed once."


def test_purged_data_that_returns_edited_under_a_new_name_keeps_its_count(guard):
    study = seal()
    guess(study.test, 0)
    study.archive(reason="done")
    guard("purge", "--yes")
    edited = table().drop(columns="d").iloc[50:]
    with pytest.raises(hg.SealConflict, match="purged"):
        seal(edited, "t")
    with pytest.raises(hg.HoldoutSpent):
        guess(seal(edited).test, 1)


def test_a_look_in_a_clones_later_period_does_not_count_for_an_earlier_one(team):
    def script(periods):
        studies = (seal(grown(100).head(500 + 30 * n), period=f"p{n}") for n in range(periods))
        return {guess(study.test, 0).stamp for study in studies}

    script(2)
    team.become("two")
    assert script(3) == {"Test set viewed once."}
    team.become("project")
    team.pull("two")
    assert script(3) == {"Test set viewed once."}


def test_a_watched_scripts_error_fails_the_gate_after_a_clone_and_after_a_pull(team, guard):
    frame = table()
    X, y = frame[list("abcd")], frame.y
    X_train, X_test, y_train, y_test = (X[:375], X[375:], y[:375], y[375:])

    def watch(*rows_to_fit):
        with hg.watch("w"):
            train_test_split(X, y, shuffle=False)
            LogisticRegression().fit(*rows_to_fit).score(X_test, y_test)

    watch(X_train, y_train)
    guard("check")
    team.become("ana")
    watch(X, y)
    team.become("ci")
    assert "trained-on-holdout: In the ledger of ana" in guard("check", code=1).output
    team.become("project")
    guard("check")
    team.pull("ana")
    assert "trained-on-holdout: In the ledger of ana" in guard("check", code=1).output
