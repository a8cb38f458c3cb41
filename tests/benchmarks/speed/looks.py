"""The parts about looks."""

import json
import os
import secrets
import statistics
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import holdout_guard as hg
from tests.benchmarks.speed.timing import in_turns, medians, row, shown


def study_and_models(count, seed=0, **options):
    """A test set of 1,000 rows, and models that differ in what they were fitted on."""
    rows = make_classification(5000, 20, random_state=seed)
    study = hg.seal("s", *rows, policy="counted", **options)
    X, y = study.train
    samples = (np.random.default_rng(n).choice(len(y), 300) for n in range(count))
    return study, [LogisticRegression(C=n + 1).fit(X[s], y[s]) for n, s in enumerate(samples)]


def plain_scores(model, X, y):
    """What a user of scikit-learn would compute in place of a look."""
    labels, proba = model.predict(X), model.predict_proba(X)[:, 1]
    metrics.classification_report(y, labels)
    for score in (metrics.roc_auc_score, metrics.log_loss, metrics.average_precision_score):
        score(y, proba)


def cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def look():
    study, (first, *models) = study_and_models(51)
    study.test.evaluate(first)
    X, y = (side[:1000] for side in study.train)
    plain_scores(first, X, y)
    works = (study.test.evaluate, lambda model: plain_scores(model, X, y))
    times = [[cpu_seconds(work, model) for work in works] for model in models]
    for name, average in (("the median", np.median), ("the mean", np.mean)):
        own, plain = average(times, axis=0)
        measured = f"{shown(own)} of CPU time; scikit-learn's metrics, {shown(plain)}"
        row(f"A further look at 1,000 rows, {name}", measured, own / plain, most=1.5)


def other_projects(template, count):
    """Witness lines like the template, for 100 looks at each of many other sets of data."""
    for number in range(count):
        if not number % 100:
            data = {key: [secrets.token_hex(8) for _ in range(6)] for key in ("proofs", "hints")}
            own = {key: secrets.token_hex(len(template[key]) // 2) for key in ("place", "rows")}
            template = template | own | {"ledger": secrets.token_hex(4), "data": data}
        line = template | {"event": number, "hash": secrets.token_hex(32), "token": str(number)}
        yield json.dumps(line, separators=(",", ":")) + "\n"


def witness():
    def looker(name, seed):
        study, models = study_and_models(42, seed, ledger=f"{name}/ledger.db")

        def take(number):
            os.environ["GUARD_STATE_DIR"] = str(Path(name, "state").resolve())
            study.test.evaluate(models[number])

        take(-1)
        return take

    crowded, alone = looker("crowded", 1), looker("alone", 2)
    file = Path("crowded/state/witness.jsonl")
    with file.open("a") as lines:
        lines.writelines(other_projects(json.loads(file.read_text().splitlines()[-1]), 100_000))
    many, none = in_turns([crowded, alone], 31)
    tracemalloc.start()
    for number in range(31, 41):
        crowded(number)
    kept = tracemalloc.get_traced_memory()[0] / 10
    tracemalloc.stop()
    measured = f"{shown(statistics.median(many))} (the first, {shown(many[0])}; each keeps "
    measured += f"{kept / 1000:.0f} kB); with none, {shown(statistics.median(none))}"
    ratio = statistics.median(many) / statistics.median(none)
    row("A look with 100,000 lines in the user's witness file", measured, ratio, most=1.5)


def sealed_rows():
    def looker(name, seed):
        study, models = study_and_models(32, seed, ledger=f"{name}/.guard/ledger.db")

        def take(number):
            os.environ["GUARD_STATE_DIR"] = str(Path(name, "state").resolve())
            start = time.process_time()
            study.test.evaluate(models[number])
            return time.process_time() - start

        take(-1)
        return take

    sealed, random = 1_000_000, np.random.default_rng(0)
    X, y = random.normal(size=(2 * sealed, 3)), random.integers(0, 2, 2 * sealed)
    os.environ["GUARD_STATE_DIR"] = str(Path("crowded/state").resolve())
    keys = np.arange(len(y))
    hg.seal("large", X, y, key=keys, test_size=sealed, ledger="crowded/.guard/ledger.db")
    files = (each for each in Path("crowded/.guard").iterdir() if "ledger.db" not in each.name)
    size = sum(each.stat().st_size for each in files)

    crowded, alone = looker("crowded", 1), looker("alone", 2)
    rounds = [(crowded(number), alone(number)) for number in range(31)]
    many, none = map(statistics.median, zip(*rounds, strict=True))
    work = "A look with 1,000,000 sealed rows on record"
    row(work, f"{shown(many)}; with none, {shown(none)}", many / none, most=1.5)
    work, measured = "The committed files for those rows, with a key", f"{size / 1e6:.1f} MB"
    row(work, measured, size / sealed, most=20, unit="bytes a sealed row")


def word():
    def reporter(length):
        rows = make_classification(100, random_state=length)
        labels = np.array(["a" * length, "b" * length], dtype=object)
        study = hg.seal("w", rows[0], labels[rows[1]], positive=labels[1], ledger=f"{length}.db")
        study.test.score(labels[np.arange(20) % 2])
        assert str(study.report()).count("b") >= length
        return lambda _: str(study.report())

    long, short = medians([reporter(100_000), reporter(10_000)], 9)
    work = "The text report with one word of 100,000 characters"
    row(work, f"{shown(long)}; of 10,000, {shown(short)}", long / short, most=10)


PARTS = (look, witness, sealed_rows, word)
