"""Kills a worker at random moments, and checks the ledger after each. Usage: kills.py KILLS

The worker says on a pipe what it is about to do and what the ledger has acknowledged.
"""

import json
import os
import random
import signal
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from sqlalchemy.exc import DBAPIError

import holdout_guard as hg
from holdout_guard.ledger.storage.integrity import examine
from holdout_guard.ledger.storage.location import locate
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.writer import create_ledger
from holdout_guard.service.lifecycle.purge import Purge
from tests.stores import Store

PHASES = ("migration", "seal", "run", "search", "look", "close", "period", "archive", "purge")
QUICK_RUNS = ("finished", "finished", "failed") * 2
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 4))
Y = (X[:, 0] + RANDOM.normal(size=400) > 0) * 1
OTHER = RANDOM.normal(size=(130, 3))


def work(say):
    say(doing="migration")
    create_ledger(locate(None))
    say(doing="seal")
    study = hg.seal("s", X, Y, policy="counted")
    say(doing="run", sealed=study.train[0].sum())
    with study.run("tree") as run:
        run.cross_validate(DecisionTreeClassifier(max_depth=2, random_state=0), cv=2)
    say(doing="search", run=run.cv["accuracy"].folds)
    search(study, say)
    say(doing="look")
    calls = []

    def spy(truth, _):
        # The first call of each look is the trial on training labels.
        calls.append(1)
        say(labels_seen=len(calls) // 2)
        return 0

    for seed in range(2):
        guesses = np.random.default_rng(seed).integers(2, size=80)
        say(**{f"score{seed}": study.test.score(guesses, metrics={"spy": spy}).score})
    say(doing="close")
    say(doing="period", closed=int(study.test.close(reason="errors").y.sum()))
    if "other" not in Ledger.open(None).history().archived:
        retrain_and_archive(say)
    say(doing="purge", archived=True)
    Purge.plan(None).carry_out()
    say(doing="end")


def search(study, say):
    """Runs that are quick enough to share commits. Every third one raises after its scores."""
    for number, status in enumerate(QUICK_RUNS):
        with suppress(KeyError), study.run(f"quick-{number}") as run:
            run.log_cv([number / 100, 0.1])
            say(scored=number + 1)
            if status == "failed":
                raise KeyError
        say(ended=number + 1)


def check_search(said, runs):
    for number, status in enumerate(QUICK_RUNS[: said.get("scored", 0)]):
        scored = [run for run in runs if run["name"] == f"quick-{number}" and run["cv"]]
        assert {tuple(run["cv"]["accuracy"]["folds"]) for run in scored} == {(number / 100, 0.1)}
        assert number >= said.get("ended", 0) or status in [run["status"] for run in scored]


def retrain_and_archive(say):
    other = hg.seal("other", OTHER[:100, 1:], OTHER[:100, 0], period="a")
    other.test.declare(looks=1, reason="peeked")
    other = hg.seal("other", OTHER[:, 1:], OTHER[:, 0], period="b")
    say(doing="archive")
    other.archive(reason="done")


def run_worker(phase=None, delay=0.0):
    """All that the worker said, and when it began each phase."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            work(lambda **facts: os.write(writing, json.dumps(facts).encode() + b"\n"))
        finally:
            os._exit(0)
    os.close(writing)
    said, began = {}, {}
    with os.fdopen(reading) as pipe:
        for line in pipe:
            said |= json.loads(line)
            if said["doing"] not in began:
                began[said["doing"]] = time.monotonic()
                if said["doing"] == phase:
                    time.sleep(delay)
                    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return said, began


def check(said):
    ledger = Ledger.find(locate(None))
    assert ledger or said["doing"] == "migration"
    if ledger:
        assert examine(locate(None)).faults == []
    if "sealed" in said:
        study = hg.load("s")
        report = study.report().to_dict()
        assert study.train[0].sum() == said["sealed"]
        assert "running" not in [run["status"] for run in report["runs"]]
        assert "run" not in said or study.best().cv["accuracy"].folds == said["run"]
        check_search(said, report["runs"])
        assert study.test.looks >= said.get("labels_seen", 0)
        for seed in (0, 1):
            score = said.get(f"score{seed}")
            assert score is None or report["looks"][seed]["metrics"]["accuracy"] == score
        assert "closed" not in said or report["holdouts"][0]["closed"]
        with pytest.raises(DBAPIError, match="append-only"):
            Store(os.environ["GUARD_LEDGER"]).sql("DELETE FROM blobs")
    if "archived" in said:
        other = hg.load("other").report().to_dict()
        stamps = [period["stamp"].partition(".")[0] for period in other["periods"]]
        assert other["archived"]
        assert stamps == ["Test set viewed once", "Test set never viewed"]


def afresh(number):
    store = Store(os.environ["GUARD_LEDGER"])
    if Ledger.find(locate(None)):
        store.empty()
    Path(".guard/witness.jsonl").unlink(missing_ok=True)
    os.environ["GUARD_STATE_DIR"] = str(Path(f"state-{number}").resolve())


def main(kills):
    warnings.simplefilter("ignore")
    work(lambda **_: None)  # Imports everything once, so that the kills hit the ledger's work.
    afresh("timing")
    whole, began = run_worker()
    ends = dict(zip(PHASES, [*PHASES[1:], "end"], strict=True))
    chance, hit = random.Random(0), Counter()
    # A kill that comes too late does not count.
    while hit.total() - hit["end"] < kills:
        afresh(hit.total())
        phase = PHASES[hit.total() % len(PHASES)]
        said, _ = run_worker(phase, chance.uniform(0, began[ends[phase]] - began[phase]))
        hit[said["doing"]] += 1
        check(said)
        # The same script, run again, ends as if nothing had happened.
        again, _ = run_worker()
        assert {**again, "labels_seen": 0} == {**whole, "labels_seen": 0}
        assert hg.load("s").test.stamp.startswith("Test set viewed twice")
        check({**again, "labels_seen": 2})
        assert not Purge.plan(None).listing
    print(json.dumps(hit))


if __name__ == "__main__":
    main(int(sys.argv[1]))
