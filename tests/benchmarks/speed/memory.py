"""The parts about peak memory, with long texts and with many classes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

import holdout_guard as hg
from tests.benchmarks.speed.timing import row

TEXTS, TEXT_BYTES = 200_000, 2000
ROWS, CLASSES = 50_000, 1000


class Peak:
    """Samples a process's resident memory every 5 ms. `rise` is the most above the start."""

    def __init__(self, pid=None):
        self._process, self._done = psutil.Process(pid), threading.Event()
        self._start, self.rise = self._process.memory_info().rss, 0
        self._thread = threading.Thread(target=self._watch)

    def _watch(self):
        while not self._done.wait(0.005):
            self.rise = max(self.rise, self._process.memory_info().rss - self._start)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


def in_new_process(function, *arguments):
    """The function's result in a process and a project of its own, so that the peak is its own."""
    call = f"{function.__name__}(*{arguments!r})"
    code = f"import json; from {function.__module__} import *; print(json.dumps({call}))"
    with tempfile.TemporaryDirectory(dir=".") as folder:
        (Path(folder) / "pyproject.toml").touch()
        env = os.environ | {"GUARD_STATE_DIR": "state", "PYTHONWARNINGS": "ignore"}
        output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env)
    return json.loads(output)


def memory_row(work, peak, own, most):
    measured = f"{peak / 1e6:.0f} MB; the data, {own / 1e6:.0f} MB"
    row(work, measured, peak / own, most=most, unit="times as much")


def text_batches(count):
    """Lists of a thousand texts of random words."""
    random, letters = np.random.default_rng(count), np.frombuffer(b"etaoinshrdlucmfw   ", np.uint8)
    for _ in range(count // 1000):
        codes = letters[random.integers(len(letters), size=(1000, TEXT_BYTES), dtype=np.uint8)]
        yield [each.tobytes().decode() for each in codes]


def text_data(form, count):
    """The arguments of `seal`. They are made in batches, to leave no freed memory for it to use."""
    y, batches = np.random.default_rng(0).integers(2, size=count), text_batches(count)
    if form == "a list":
        return [text for batch in batches for text in batch], y
    if form == "a frame":
        column = pd.concat([pd.Series(batch) for batch in batches], ignore_index=True)
        return pd.DataFrame({"text": column, "y": y}), "y"
    with Path(f"{count}.csv").open("w") as file:
        texts = (text for batch in batches for text in batch)
        file.write("text,y\n")
        file.writelines(f"{text},{label}\n" for text, label in zip(texts, y, strict=True))
    return file.name, "y"


def peaks_with_texts(form):
    def use(study):
        study.test.evaluate(lambda X: np.arange(len(X)) % 2)
        return study.train

    use(hg.seal("warm", *text_data(form, 1000), ledger="warm.db"))
    data = text_data(form, TEXTS)
    pa.default_memory_pool().release_unused()
    with Peak() as peak:
        hg.seal("s", *data)
        first = peak.rise
        use(hg.seal("s", *data))
    return first, peak.rise


def texts():
    own = TEXTS * TEXT_BYTES
    for form in ("a list", "a frame", "a CSV file"):
        held = 0 if form == "a CSV file" else own
        first, all_ = (rise + held for rise in in_new_process(peaks_with_texts, form))
        memory_row(f"Peak memory of sealing 200,000 texts of 2 kB, as {form}", first, own, 4)
        memory_row("With a second seal, a look and `study.train`", all_, own, 4)


def many_classes(**options):
    X, y = np.random.default_rng(0).normal(size=(2 * ROWS, 3)), np.arange(2 * ROWS) % CLASSES
    return hg.seal("s", X, y, test_size=ROWS, task="multiclass", policy="counted", **options)


def fill(proba, seed):
    """Overwrite a table with random probabilities, without a second table."""
    np.random.default_rng(seed).random(out=proba, dtype=proba.dtype)
    proba /= proba.sum(axis=1, keepdims=True)


def peaks_with_classes(dtype):
    study, proba = many_classes(), np.empty((ROWS, CLASSES), dtype)
    fill(proba, 0)
    with Peak() as peak:
        study.test.score(proba=proba)
        first = peak.rise
        fill(proba, 1)
        assert [study.test.score(proba=proba).replay for _ in range(2)] == [False, True]
        study.report().to_html()
    return first, peak.rise


def classes():
    for dtype in ("float32", "float64"):
        own = ROWS * CLASSES * np.dtype(dtype).itemsize
        first, all_ = (rise + own for rise in in_new_process(peaks_with_classes, dtype))
        memory_row(f"Peak memory of a look at 50,000 rows of 1,000 classes, {dtype}", first, own, 3)
        memory_row("With a second look, a replay and the report", all_, own, 3)


PARTS = (texts, classes)
