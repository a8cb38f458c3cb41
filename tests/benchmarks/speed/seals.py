"""The parts about sealing."""

import contextlib
import shutil
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import holdout_guard as hg
from tests.benchmarks.speed.memory import Peak, in_new_process
from tests.benchmarks.speed.timing import medians, row, seconds, shown

LEDGER = Path(".guard/ledger.db")


def table(rows, columns, seed=0):
    """Columns of floats, the last of which is the binary target `y`."""
    random = np.random.default_rng(seed)
    names = [f"x{number}" for number in range(columns - 1)]
    frame = pd.DataFrame(random.normal(size=(columns - 1, rows)).T, columns=names)
    return frame.assign(y=(frame.x0 + random.normal(size=rows) > 0) * 1)


def one_seal(rows):
    """In a process of its own, so that the peak is this seal's."""
    frame = table(rows, 20)
    hg.seal("warm", frame.head(100), "y", ledger="warm.db")

    def plain():
        sides = train_test_split(frame, test_size=0.2, stratify=frame.y, random_state=0)
        for name, side in zip(("train", "test"), sides, strict=True):
            side.to_parquet(f"{name}.parquet")

    with Peak() as memory:
        first = seconds(hg.seal, "s", frame, "y")
    size, again = LEDGER.stat().st_size, seconds(hg.seal, "s", frame, "y")
    own = frame.memory_usage().sum()
    peak = memory.rise + own
    return [first, again, seconds(plain), int(peak), int(own), LEDGER.stat().st_size - size]


def seal():
    measure = partial(in_new_process, one_seal)
    small, large = np.median([[measure(10**5), measure(10**6)] for _ in range(3)], axis=0)
    first, again, plain, peak, own, growth = large
    measured = f"{shown(first)}; splitting and `to_parquet`, {shown(plain)}"
    row("Seal 1,000,000 rows of 20 columns", measured, first / plain, most=1.5)
    measured = f"{peak / 1e6:.0f} MB; the frame, {own / 1e6:.0f} MB"
    row("Its peak memory, with the frame", measured, peak / own, most=4, unit="times as much")
    measured = f"{shown(again)}; the ledger grows by {growth:.0f} bytes"
    row("Seal the same again", measured, again / first, most=1)
    measured = f"{shown(first)}; {shown(small[0])}"
    row("Its time beside that of 100,000 rows", measured, first / small[0], most=11)
    work, measured = "Its memory beside that of 100,000 rows", f"{small[3] / 1e6:.0f} MB"
    row(work, f"{peak / 1e6:.0f} MB; {measured}", peak / small[3], most=11, unit="times as much")


def studies():
    tables = [table(2000, 20, seed) for seed in range(104)]
    search = "holdout_guard.service.seal.identify.Identification.relative"
    for number in range(99):
        with mock.patch(search, return_value=None):
            hg.seal(f"s{number}", tables[number], "y")  # The search would find nothing.
        if number in (2, 98):
            # Each turn gets a project of its own, with the ledger and the witness files.
            for turn in range(5):
                shutil.copytree(LEDGER.parent, f"{number + 2}-{turn}/.guard")
                Path(f"{number + 2}-{turn}/pyproject.toml").touch()

    def cpu_seconds(place, turn):
        with contextlib.chdir(f"{place}-{turn}"):
            start = time.process_time()
            hg.seal("new", tables[99 + turn], "y")
            return time.process_time() - start

    times = [[cpu_seconds(place, turn) for place in (100, 4)] for turn in range(5)]
    late, early = np.median(times, axis=0)
    measured = f"{shown(late)} of CPU time; the 4th, {shown(early)}"
    row("Seal the 100th unrelated study", measured, late / early, most=2)


def wide():
    def sealer(rows, columns):
        frame = table(rows, columns, seed=columns)

        def work(turn):
            study = hg.seal("s", frame, "y", ledger=f"{columns}-{turn}.db")
            study.test.evaluate(lambda X: (X["x0"] > 0) * 1)

        return work

    narrow, broad, widest = medians([sealer(50_000, 20), sealer(200, 5000), sealer(200, 50_000)], 3)
    measured = f"{shown(broad)}; as many cells in 20 columns, {shown(narrow)}"
    row("Seal and score 200 rows of 5,000 columns", measured, broad / narrow, most=3)
    row("The same with 50,000 columns", f"{shown(widest)}; {shown(broad)}", widest / broad, most=11)


def features():
    frame = table(20_000, 36)
    for columns in range(6, 36):
        hg.seal("s", frame[[*frame.columns[:columns], "y"]], "y")
    size, own = LEDGER.stat().st_size, frame.memory_usage().sum()
    measured = f"{size / 1e6:.1f} MB; the final table, {own / 1e6:.1f} MB"
    work = "The ledger after 30 seals that each add a feature"
    row(work, measured, size / own, most=2.5, unit="times as large")


PARTS = (seal, studies, wide, features)
