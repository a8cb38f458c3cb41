"""After a fault, each record is written once, and a look finds its own run."""

import multiprocessing
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import holdout_guard as hg
from holdout_guard.ledger.storage import database
from holdout_guard.ledger.storage.database import Database
from holdout_guard.ledger.storage.location import locate
from holdout_guard.ledger.storage.sql import Sql
from tests.cases import fitted, guesses, holdout_of, quietly, seal

pytestmark = pytest.mark.usefixtures("store")


@contextmanager
def failing(error=hg.LedgerError, *, committed=False, times=10**9):
    """Writes fail: before their commit, or after it, as when the server's answer is lost."""
    kind = type(Database.at(locate(None)))
    real, left = kind.writing, iter(range(times))

    @contextmanager
    def writing(self):
        fails = next(left, None) is not None
        with real(self) as sql:
            yield sql
            if fails and not committed:
                raise error
        if fails:
            raise error

    with pytest.MonkeyPatch.context() as patch, quietly():
        patch.setattr(kind, "writing", writing)
        yield


def listed(study):
    return [(r.name, r.status, r.cv["accuracy"].folds) for r in study.runs]


def count(store, kind):
    return len(store.sql("SELECT seq FROM events WHERE body LIKE :kind", kind=f"%{kind}%"))


def test_the_warning_gives_the_scores_since_the_process_may_end_first():
    run = seal().run("long")
    with failing(), warnings.catch_warnings(record=True, action="always") as told:
        run.log_params({"depth": 2})
        run.log_cv([0.71, 0.82])
    assert "accuracy 0.710 0.820" in str(told[-1].message)


def test_a_commit_whose_answer_was_lost_is_not_repeated():
    study = seal()
    run = study.run("a")
    run.log_cv([0.1, 0.2])
    with failing(committed=True, times=1):
        run.log_cv([0.3, 0.4])
    assert listed(study) == [("a", "finished", [0.1, 0.2]), ("a", "finished", [0.3, 0.4])]


@pytest.mark.parametrize("committed", [False, True])
def test_ctrl_c_while_scores_are_written_does_not_lose_them(store, committed):
    study = seal()
    run = study.run("long")
    interrupt = failing(KeyboardInterrupt, committed=committed, times=1)
    with interrupt, pytest.raises(KeyboardInterrupt):
        run.log_cv([0.123456, 0.8])
    assert listed(study) == [("long", "interrupted", run.cv["accuracy"].folds)]
    assert count(store, "0.123456") == 1


def test_ctrl_c_during_a_query_leaves_no_lock_although_its_traceback_is_kept(monkeypatch):
    study, stream = seal(), Sql.stream

    def interrupted(self, query, **values):
        open_cursor = stream(self, query, **values)
        if "max(run)" in query:
            raise KeyboardInterrupt
        return open_cursor

    with monkeypatch.context() as patch:
        patch.setattr(Sql, "stream", interrupted)
        with pytest.raises(KeyboardInterrupt) as kept:
            study.run("interrupted")
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 1)
    study.run("next").log_cv([0.1, 0.2])
    assert listed(study) == [("next", "finished", [0.1, 0.2])]
    assert kept.traceback


def test_threads_that_catch_up_together_keep_the_order_of_the_records():
    study = seal()
    run = study.run("a")
    with failing():
        for score in (0.1, 0.2, 0.3):
            run.log_cv([score, 0.9])
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(listed, [study] * 6))
    assert seen == [[("a", "finished", [score, 0.9]) for score in (0.1, 0.2, 0.3)]] * 6


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_workers_leave_their_parents_unwritten_records_to_it(store):
    study = seal()
    run = study.run("a")
    with failing():
        run.log_cv([0.123456, 0.8])
    pickle.loads(pickle.dumps(run)).log_params({"depth": 2})
    child = multiprocessing.get_context("fork").Process(target=study.report)
    child.start()
    child.join()
    assert (child.exitcode, count(store, "0.123456")) == (0, 0)
    assert listed(study) == [("a", "finished", [0.123456, 0.8])]
    assert count(store, "0.123456") == 1


def test_a_look_finds_its_run_after_a_copy_from_before_the_run_was_restored(store, guard):
    study = seal()
    guard("copy", "old.db")
    run = study.run("lost")
    run.log_cv([0.7, 0.8])
    store.empty()
    guard("copy", store.location, "--ledger", "old.db")
    hg.load().run("other").log_cv([0.1, 0.2])
    study.test.evaluate(fitted(study), run=run)
    assert study.report().to_dict()["estimate"]["run"] == "lost"
    assert listed(study) == [("other", "finished", [0.1, 0.2]), ("lost", "finished", [0.7, 0.8])]


def test_a_run_of_a_deleted_ledger_is_no_run_of_the_new_one(store):
    with quietly(), seal().run("lost") as lost:
        store.empty()
        study = seal()
        study.run("other").log_cv([0.1, 0.2])
        with pytest.raises(hg.BadInput, match="run must be a run of"):
            study.test.evaluate(fitted(study), run=lost)
        study.test.evaluate(fitted(study))
    assert study.report().to_dict()["estimate"]["run"] == "DecisionTreeClassifier"


def test_a_look_that_was_cut_short_joins_the_correction_when_it_is_replayed():
    study = seal(policy="counted")
    study.test.evaluate(fitted(study))
    with failing(committed=True, times=1), pytest.raises(hg.LedgerError):
        study.test.score(guesses(study.test, 0))
    study.test.evaluate(fitted(study))
    assert holdout_of(study)["best"]["corrected"] is None
    assert study.test.score(guesses(study.test, 0)).replay
    best = holdout_of(study)["best"]
    assert best["corrected"] == pytest.approx(best["score"], abs=0.01)
