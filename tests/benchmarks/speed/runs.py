"""The parts about recording runs and reporting on them."""

import multiprocessing
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import cross_validate

import holdout_guard as hg
from tests.benchmarks.speed.timing import medians, process, row, shown
from tests.benchmarks.speed.trackers import Guard, MLflow, Optuna, program

TRACKERS = (Guard, Optuna, MLflow)


def beside_peers(work, times, least, remark=""):
    own, optuna, mlflow = times
    measured = f"{shown(own)}{remark}; Optuna {shown(optuna)}, MLflow {shown(mlflow)}"
    row(work, measured, min(optuna, mlflow) / own, least=least)


def record():
    def bare_commit(number):
        with closing(sqlite3.connect("bare.db")) as database, database:
            database.execute("PRAGMA synchronous=EXTRA")
            database.execute("INSERT INTO rows VALUES (?)", [number])

    with closing(sqlite3.connect("bare.db")) as database:
        database.execute("CREATE TABLE rows (number)")
    trackers = [kind(Path(f"{kind.__name__}.db").resolve()) for kind in TRACKERS]
    bare, *times = medians([bare_commit, *(each.record for each in trackers)], 200)
    beside_peers("Record a run", times, least=4, remark=f" (a bare commit, {shown(bare)})")


def steps():
    tracker, count = Guard(Path("steps.db").resolve()), 1000

    def log_curve(number):
        with tracker.study.run(f"curve-{number}") as run:
            for step in range(count):
                run.log(step=step, loss=1 / (1 + step), accuracy=step / count)

    run, curve = medians([tracker.record, log_curve], 31)
    measured = f"{1e6 * curve / count:.0f} µs; recording a run, {shown(run)}"
    row("One `run.log` step", measured, run / (curve / count), least=30)


def curves():
    long, short = (Guard(Path(f"{count}.db").resolve()) for count in (400_000, 40_000))
    long.fill_curve(400_000)
    short.fill_curve(40_000)
    readers = {
        "`study.runs`": lambda path: hg.load(ledger=path).runs,
        "the HTML report": lambda path: hg.load(ledger=path).report().to_html(),
        "`guard show` as JSON": lambda path: process(
            [program("guard"), "show", "curve", "--format", "json", "--ledger", str(path)]
        )(0),
    }
    for name, read in readers.items():
        works = [lambda _, read=read, path=each.path: read(path) for each in (long, short)]
        slow, quick = medians(works, 3)
        measured = f"{shown(slow)}; 40,000, {shown(quick)}"
        row(f"Read a curve of 400,000 steps: {name}", measured, slow / quick, most=11)


def report():
    own, *peers = trackers = [kind(Path(f"{kind.__name__}.db").resolve()) for kind in TRACKERS]
    own.fill(2000)
    for number in range(2000):
        for peer in peers:
            peer.record(number)
    times = medians([process(each.listing) for each in trackers], 3)
    beside_peers("`guard report` on 2,000 runs", times, least=8)


def large():
    many, few, new = (Guard(Path(f"{name}.db").resolve()) for name in ("many", "few", "new"))
    many.fill(19_800)
    few.fill(2000)
    last, first = medians([lambda number: many.record(19_800 + number), new.record], 200)
    measured = f"{shown(last)}; the first, {shown(first)}"
    row("Record the 20,000th run", measured, last / first, most=1.1)
    for seed in range(200):
        many.study.test.score(np.random.default_rng(seed).integers(2, size=200), run=f"run-{seed}")
    slow, quick = medians([process(many.listing), process(few.listing)], 7)
    work = "`guard report` on 20,000 runs and 200 looks"
    row(work, f"{shown(slow)}; on 2,000, {shown(quick)}", slow / quick, most=3)


def start():
    commands = ([program("guard"), "--help"], [sys.executable, "-c", "import click"])
    own, bare = medians([process(command) for command in commands], 31)
    row("`guard --help`", f"{shown(own)}; importing click, {shown(bare)}", own / bare, most=2)


def folds():
    study = hg.seal("forest", *make_classification(5000, 20, random_state=0))
    forest, (X, y) = RandomForestClassifier(random_state=0), study.train
    names = ["accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc"]
    scoring = {name: name for name in (*names, "average_precision", "neg_log_loss")}
    scoring["specificity"] = make_scorer(recall_score, pos_label=0)
    options = {"cv": study.cv(), "scoring": scoring, "return_train_score": True}
    works = [
        lambda _: study.run().cross_validate(forest),
        lambda _: cross_validate(forest, X, y, **options),
    ]
    own, plain = medians(works, 5)
    measured = f"{shown(own)}; scikit-learn's, {shown(plain)}"
    row("`Run.cross_validate` of a forest", measured, own / plain, most=1.05)


def predictions():
    study, ledger = hg.seal("s", *make_classification(100_000, random_state=0)), ".guard/ledger.db"
    size, rows = Path(ledger).stat().st_size, len(study.train[1])
    for strength in (1, 2, 3):
        study.run().cross_validate(LogisticRegression(C=strength))
    each = (Path(ledger).stat().st_size - size) / 3
    work, measured = "Out-of-fold predictions of a binary run", f"{each / 1000:.0f} kB"
    row(work, f"{measured} for {rows:,} rows", each / rows, most=12, unit="bytes a row")


def writers():
    fork, failures = multiprocessing.get_context("fork"), []

    def write(kind, barrier, number):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        barrier.wait()
        kind(Path(f"race-{kind.__name__}.db").resolve()).record(number)

    for kind in TRACKERS:
        kind(Path(f"warm-{kind.__name__}.db").resolve())
        barrier = fork.Barrier(32)
        racers = [fork.Process(target=write, args=(kind, barrier, n)) for n in range(32)]
        for step in (fork.Process.start, fork.Process.join):
            for racer in racers:
                step(racer)
        failures.append(sum(racer.exitcode != 0 for racer in racers))
    measured = "{} fail; Optuna {}, MLflow {}".format(*failures)
    missed = ": **missed**" if failures[0] else ""
    print(f"| 32 writers on a new ledger | {measured} | | none fails{missed} |")


PARTS = (writers, record, steps, curves, report, large, start, folds, predictions)
