"""Quick runs and the points of a curve share commits, and no reader is misled by that."""

import multiprocessing
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import holdout_guard as hg
from holdout_guard.ledger.storage.database import Database
from holdout_guard.ledger.storage.location import locate
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.model_selection import run_recorder
from tests.cases import fitted, seal, tree
from tests.ledger.test_recovery import failing

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare an import")


@pytest.fixture
def study(store, monkeypatch):
    """A study whose next runs count as quick, and whose writes wait, however slow the machine."""
    monkeypatch.setattr(run_recorder, "_LONGEST_WAIT", 600)
    study = seal()
    study.run("first").log_cv([0.1, 0.1])
    return study


@pytest.fixture
def commits(study, monkeypatch):
    kind = type(Database.at(locate(None)))
    made, real = [], kind.writing

    def writing(self):
        made.append(self)
        return real(self)

    monkeypatch.setattr(kind, "writing", writing)
    return made


def stored():
    """The later runs as another process reads them: nothing that waits is written first."""
    return list(Ledger.open(None).runs("s").runs.values())[1:]


def statuses():
    return [(run.name, run.status) for run in stored()]


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_quick_run_is_one_commit_which_precedes_the_return_of_its_scores(study, commits):
    with study.run("within") as run:
        run.log_cv([0.5, 0.6])
        assert stored()[0].cv["accuracy"].folds == (0.5, 0.6)
        assert run.status == "running"
    study.run("without").log_cv([0.7, 0.8])
    assert (len(commits), run.status) == (2, "finished")
    assert statuses() == [("within", "finished"), ("without", "finished")]


@pytest.mark.parametrize("scores_first", [False, True])
@pytest.mark.parametrize(
    ("error", "status"), [(KeyError, "failed"), (KeyboardInterrupt, "interrupted")]
)
def test_a_quick_run_that_raises_is_not_left_as_finished(study, scores_first, error, status):
    with suppress(error), study.run("bad") as run:
        if scores_first:
            run.log_cv([0.9, 0.9])
        raise error
    assert statuses() == [("bad", status)]
    assert (run.status, study.best().name) == (status, "first")


@pytest.mark.parametrize("scores_first", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda study, run: study.runs,
        lambda study, run: hg.load().report(),
        lambda study, run: pickle.dumps(run),
        lambda study, run: study.test.evaluate(fitted(study)),
        pytest.param(lambda study, run: in_child(int), marks=forks),
    ],
    ids=["runs", "another object's report", "pickle", "look", "fork"],
)
def test_a_quick_run_is_on_the_record_as_running_before(study, scores_first, call):
    with study.run("open") as run:
        if scores_first:
            run.log_cv([0.5, 0.6])
        call(study, run)
        assert statuses() == [("open", "running")]
    assert statuses() == [("open", "finished")]


def test_ids_follow_the_order_of_the_starts(study):
    with study.run("a") as a, study.run("b") as b:
        assert (b.id, a.id) == (3, 2)
    assert statuses() == [("a", "finished"), ("b", "finished")]


def test_each_model_of_a_quick_run_is_finished_once_the_next_begins(study):
    with study.run("loop") as run:
        run.log_cv([0.5, 0.6])
        run.log_cv([0.7, 0.8])
        assert [status for _, status in statuses()] == ["finished", "running"]
    assert statuses() == [("loop", "finished")] * 2


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("write", [lambda run: run.log_cv([0.5, 0.6]), pickle.dumps])
def test_a_quick_run_whose_first_commit_fails_is_recorded_once(study, committed, write):
    with study.run("once") as run, failing(committed=committed, times=1):
        write(run)
    assert statuses() == [("once", "finished")]


def test_threads_record_each_quick_run_once(study):
    def record(number):
        with study.run(str(number)) as run:
            run.log_cv([number / 20, 0.5])
            study.best()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, range(12)))
    assert sorted(statuses()) == sorted((str(number), "finished") for number in range(12))


@forks
def test_a_kill_just_after_a_quick_run_leaves_it_the_winner(study):
    def work():
        with study.run("done") as run:
            run.log_cv([0.9, 0.9])
        die()

    assert in_child(work) == -signal.SIGKILL
    assert (statuses(), study.best().name) == ([("done", "finished")], "done")


@forks
@pytest.mark.parametrize("scores_first", [False, True])
def test_a_quick_run_that_is_killed_while_it_fits_is_interrupted(study, scores_first):
    def work():
        with study.run("killed") as run:
            if scores_first:
                run.log_cv({"f1": [0.9, 0.9]})
            run.cross_validate(tree(), scoring=lambda *_: die())

    assert in_child(work) == -signal.SIGKILL
    assert statuses() == [("killed", "interrupted")]
    assert bool(stored()[0].cv) == scores_first


@forks
def test_a_script_that_falls_silent_has_its_runs_and_its_curve_written(study, monkeypatch):
    monkeypatch.setattr(run_recorder, "_LONGEST_WAIT", 0.5)

    def work():
        study.run("before").log_cv([0.2, 0.2])
        with study.run("scored") as scored:
            scored.log_cv([0.9, 0.9])
            with study.run("idle"):
                wait_until(lambda: statuses()[1:] == [("scored", "running"), ("idle", "running")])
                for step in range(100):
                    scored.log(step=step, loss=0.5)
                wait_until(lambda: len(stored()[1].steps) == 100)
                die()

    assert in_child(work) == -signal.SIGKILL
    assert statuses()[1:] == [("scored", "interrupted"), ("idle", "interrupted")]
    assert study.best().name == "before"


@forks
@pytest.mark.parametrize("status", ["finished", "failed"])
def test_a_workers_exit_writes_what_waits_and_ends_its_own_runs(study, status):
    def work():
        for run in (shared, study.run("own")):
            for step in range(3):
                run.log(step=step, loss=0.5)
        study.run("idle")
        assert status == "finished"

    with study.run("shared") as shared:
        in_child(work)
        assert statuses() == [("shared", "running"), ("own", status), ("idle", status)]
    assert [len(run.steps) for run in stored()] == [3, 3, 0]


def log_curve(run):
    for step in range(5):
        run.log(step=step, loss=0.5)


def log_curve_after_scores(study):
    with study.run("own") as run:
        run.log_cv([0.5, 0.5])
    log_curve(run)


@forks
def test_a_pool_that_kills_its_idle_workers_loses_no_point_of_a_curve(study):
    with study.run("shared") as shared, multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(log_curve_after_scores, [study])
        pool.apply(log_curve, [shared])
    assert [(run.name, len(run.steps)) for run in stored()] == [("shared", 5), ("own", 5)]


def test_a_new_metric_is_written_at_once_and_further_points_share_a_commit(study, commits):
    with study.run("net") as run:
        for step in range(1000):
            run.log(step=step, loss=0.5)
        run.log(cost=2)
        assert (len(commits), len(stored()[0].steps), stored()[0].figures) == (2, 1001, {"cost": 2})
