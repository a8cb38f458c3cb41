import json
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import joblib
import pytest
from joblib.externals.loky import get_reusable_executor

import holdout_guard as hg
from tests.cases import guesses, holdout_of, one_run, seal
from tests.processes import run_python

pytestmark = pytest.mark.usefixtures("store")

RACE = """
import json, multiprocessing, numpy as np, holdout_guard as hg
from holdout_guard import seal

X, y = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 2
fork = multiprocessing.get_context("fork")
barrier, outcomes = fork.Barrier(32), fork.Queue()

def race(number):
    barrier.wait()
    try:
        seal("race", X, y).test.score(np.arange(60) <= number)
        outcomes.put("won")
    except Exception as error:
        outcomes.put(type(error).__name__)

for number in range(32):
    fork.Process(target=race, args=(number,)).start()
print(json.dumps([outcomes.get(timeout=200) for _ in range(32)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare 32 imports of scikit-learn")
def test_of_32_processes_that_race_on_a_new_ledger_one_wins():
    done = run_python("-c", RACE)
    assert sorted(json.loads(done.stdout)) == ["HoldoutSpent"] * 31 + ["won"]
    assert done.stderr == ""
    test = holdout_of(hg.load())
    assert (test["looks"], test["earlier_looks"], test["refusals"]) == (1, 0, 31)


@pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
def test_as_many_threads_win_as_the_policy_allows():
    study = seal(max_looks=3)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(study.test.score, guesses(study.test, seed)) for seed in range(8)]
    outcomes = sorted(type(future.exception()).__name__ for future in futures)
    assert outcomes == ["HoldoutSpent"] * 5 + ["NoneType"] * 3


def test_a_study_can_be_sent_to_a_worker_without_its_rows():
    study = seal()
    study.test.score(guesses(study.test, 0))
    sent = pickle.dumps(study)
    assert pickle.loads(sent).test.looks == 1
    assert study.train[0].a.to_numpy().tobytes()[:32] not in sent


def in_threads(study, depths):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(one_run, [study] * len(depths), depths))


def in_processes(method):
    def work(study, depths):
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            return list(pool.map(one_run, [study] * len(depths), depths))

    return work


def in_joblib(study, depths):
    try:
        return joblib.Parallel(2)(joblib.delayed(one_run)(study, depth) for depth in depths)
    finally:
        get_reusable_executor().shutdown()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(
    "work",
    [in_threads, in_processes("fork"), in_processes("spawn"), in_joblib],
    ids=["threads", "fork", "spawn", "joblib"],
)
def test_runs_from_workers_are_all_recorded_and_ranked(work):
    study = seal()
    study.run("own").log_cv([0.1, 0.2])
    means = dict(zip(("tree-1", "tree-2", "tree-3"), work(study, [1, 2, 3]), strict=True))
    recorded = {run.name: run.cv["accuracy"].mean for run in study.runs if run.status == "finished"}
    assert recorded == means | {"own": pytest.approx(0.15)}
    assert study.best().name == max(means, key=means.get)
