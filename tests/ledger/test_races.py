import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import holdout_guard as hg
from tests.cases import guesses, holdout_of, seal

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
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True, check=True)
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
