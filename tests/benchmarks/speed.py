"""Speed as ratios in one run, beside Optuna and MLflow. Needs the extra `test`.

python -m tests.benchmarks.speed [records] [start] [folds] [seal] [writers]
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import cross_validate, train_test_split

import holdout_guard as hg
from tests.benchmarks.trackers import Guard, MLflow, Optuna, program

ROOT = Path(__file__).parents[2]


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def medians(works, repeats):
    """Taken in turns, so that a busy moment slows all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def process(command):
    return lambda: subprocess.run(command, check=True, capture_output=True)


def row(work, measured, ratio, goal):
    print(f"| {work} | {measured} | {ratio:.2f} | {goal} |", flush=True)


def records():
    trackers = [kind(Path(f"{kind.__name__}.db").resolve()) for kind in (Guard, Optuna, MLflow)]
    times = np.array([[seconds(each.record, n) for each in trackers] for n in range(2000)])
    own, optuna, mlflow = 1000 * np.median(times, axis=0)
    peers = f"Optuna {optuna:.0f} ms, MLflow {mlflow:.0f} ms"
    row(
        "Record a run",
        f"{own:.1f} ms; {peers}",
        min(optuna, mlflow) / own,
        "at least 4 times as fast",
    )
    own, optuna, mlflow = medians([process(each.listing) for each in trackers], 5)
    peers = f"Optuna {optuna:.1f} s, MLflow {mlflow:.1f} s"
    row(
        "`guard report` on 2,000 runs",
        f"{own:.2f} s; {peers}",
        min(optuna, mlflow) / own,
        "at least 5 times as fast",
    )

    os.environ["GUARD_STATE_DIR"] += "-apart"
    large, new = Guard(Path("large.db").resolve()), Guard(Path("new.db").resolve())
    for number in range(19_800):
        large.record(number)
    turns = [[seconds(each.record, n) for each in (large, new)] for n in range(19_800, 20_000)]
    last, first = 1000 * np.median(turns, axis=0)
    row(
        "Record the 20,000th run",
        f"{last:.1f} ms; the first, {first:.1f} ms",
        last / first,
        "as long",
    )
    for seed in range(200):
        large.study.test.score(np.random.default_rng(seed).integers(2, size=200), run=f"run-{seed}")
    os.environ["GUARD_STATE_DIR"] += "-again"
    many, few = medians([process(large.listing), process(trackers[0].listing)], 7)
    row(
        "`guard report` on 20,000 runs and 200 looks",
        f"{many:.2f} s; on 2,000, {few:.2f} s",
        many / few,
        "at most 3 times as long",
    )


def start():
    commands = ([program("guard"), "--help"], [sys.executable, "-c", "import click"])
    own, bare = medians([process(command) for command in commands], 31)
    row(
        "`guard --help`",
        f"{1000 * own:.0f} ms; importing click, {1000 * bare:.0f} ms",
        own / bare,
        "at most 2 times as long",
    )


def folds():
    study = hg.seal("forest", *make_classification(5000, 20, random_state=0))
    forest, (X, y) = RandomForestClassifier(random_state=0), study.train
    names = ["accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc"]
    scoring = {name: name for name in (*names, "average_precision", "neg_log_loss")}
    scoring["specificity"] = make_scorer(recall_score, pos_label=0)
    own, plain = medians(
        [
            lambda: study.run().cross_validate(forest),
            lambda: cross_validate(
                forest, X, y, cv=study.cv(), scoring=scoring, return_train_score=True
            ),
        ],
        7,
    )
    row(
        "`Run.cross_validate` of a forest",
        f"{own:.2f} s; scikit-learn's, {plain:.2f} s",
        own / plain,
        "at most 1.05 times as long",
    )


def one_seal(rows):
    """In a process of its own, so that the peak is this seal's."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{i}": random.normal(size=rows) for i in range(19)})
    frame["y"] = (frame.x0 + random.normal(size=rows) > 0) * 1
    hg.seal("warm", frame.head(100), "y", ledger="warm.db")
    me, done = psutil.Process(), threading.Event()
    sizes = [me.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(me.memory_info().rss)

    def plain():
        sides = train_test_split(frame, test_size=0.2, stratify=frame.y, random_state=0)
        for name, side in zip(("train", "test"), sides, strict=True):
            side.to_parquet(f"{name}.parquet")

    threading.Thread(target=watch).start()
    first = seconds(hg.seal, "s", frame, "y")
    done.set()
    ledger = Path(".guard/ledger.db")
    size, again = ledger.stat().st_size, seconds(hg.seal, "s", frame, "y")
    own = frame.memory_usage().sum()
    peak = max(sizes) - sizes[0] + own
    return [first, again, seconds(plain), int(peak), int(own), ledger.stat().st_size - size]


def seal():
    def measure(rows):
        code = f"from tests.benchmarks.speed import *; print(json.dumps(one_seal({rows})))"
        with tempfile.TemporaryDirectory(dir=".") as folder:
            (Path(folder) / "pyproject.toml").touch()
            env = os.environ | {"PYTHONPATH": str(ROOT), "GUARD_STATE_DIR": "state"}
            return json.loads(
                subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env)
            )

    small, large = (np.median([measure(n) for _ in range(5)], axis=0) for n in (10**5, 10**6))
    first, again, plain, peak, own, growth = large
    row(
        "Seal 1,000,000 rows of 20 columns",
        f"{first:.2f} s; splitting and `to_parquet`, {plain:.2f} s",
        first / plain,
        "at most 2 times as long",
    )
    row(
        "Its peak memory, with the frame",
        f"{peak / 1e6:.0f} MB; the frame, {own / 1e6:.0f} MB",
        peak / own,
        "at most 4 times as much",
    )
    row(
        "Seal the same again",
        f"{again:.2f} s; the ledger grows by {growth:.0f} bytes",
        again / first,
        "no longer, no growth",
    )
    row(
        "Its time beside that of 100,000 rows",
        f"{first:.2f} s; {small[0]:.2f} s",
        first / small[0],
        "about 10",
    )
    row(
        "Its memory beside that of 100,000 rows",
        f"{peak / 1e6:.0f} MB; {small[3] / 1e6:.0f} MB",
        peak / small[3],
        "about 10",
    )


def writers():
    fork, failures = multiprocessing.get_context("fork"), []

    def write(kind, barrier, number):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        barrier.wait()
        kind(Path(f"race-{kind.__name__}.db").resolve()).record(number)

    for kind in (Guard, Optuna, MLflow):
        kind(Path(f"warm-{kind.__name__}.db").resolve())
        barrier = fork.Barrier(32)
        racers = [fork.Process(target=write, args=(kind, barrier, n)) for n in range(32)]
        for step in (fork.Process.start, fork.Process.join):
            for racer in racers:
                step(racer)
        failures.append(sum(racer.exitcode != 0 for racer in racers))
    measured = "{} fail; Optuna {}, MLflow {}".format(*failures)
    print(f"| 32 writers on a new ledger | {measured} | | none fails |")


def main(names):
    parts = {part.__name__: part for part in (records, start, folds, seal, writers)}
    warnings.simplefilter("ignore")
    for variable in ("GUARD_LEDGER", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(variable, None)
    print("| work | measured | ratio | goal |\n|---|---|---|---|")
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["GUARD_STATE_DIR"] = f"{folder}/state"
            parts[name]()
            os.chdir(ROOT)


if __name__ == "__main__":
    main(sys.argv[1:])
