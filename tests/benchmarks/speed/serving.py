"""The parts about the server."""

import os
from functools import partial
from pathlib import Path

import numpy as np

import holdout_guard as hg
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.service import tokens
from tests.benchmarks.speed.looks import study_and_models
from tests.benchmarks.speed.memory import CLASSES, ROWS, Peak, fill, many_classes, memory_row
from tests.benchmarks.speed.timing import medians, row, seconds, shown
from tests.servers import guard_serve


def served():
    study_and_models(0, ledger="served/ledger.db")
    os.environ["GUARD_TOKEN"] = tokens.add(
        Ledger.open("served/ledger.db"), "ada", "modeller", (), 100, None
    )
    with guard_serve("--ledger", "served/ledger.db") as (_, url):
        # The same rows and models, so witnesses of its own.
        os.environ["GUARD_STATE_DIR"] = str(Path("local/state").resolve())
        local, models = study_and_models(52, ledger="local/ledger.db")
        studies = hg.load(ledger=url), local
        looks = [lambda n, study=study: study.test.evaluate(models[n]) for study in studies]
        over_http, here = medians(looks, len(models))
    work = "A look at 1,000 rows through `guard serve` on loopback"
    row(work, f"{shown(over_http)}; a local one, {shown(here)}", over_http / here, most=1.5)


def served_classes():
    many_classes(ledger="served/ledger.db")
    os.environ["GUARD_TOKEN"] = tokens.add(
        Ledger.open("served/ledger.db"), "ada", "modeller", (), 100, None
    )
    with guard_serve("--ledger", "served/ledger.db") as (server, url):
        os.environ["GUARD_STATE_DIR"] = str(Path("local/state").resolve())
        studies = hg.load(ledger=url), many_classes(ledger="local/ledger.db")
        proba, times = np.empty((ROWS, CLASSES), np.float32), []
        with Peak(server.pid) as peak:
            for seed in range(3):
                fill(proba, seed)
                times.append([seconds(partial(s.test.score, proba=proba)) for s in studies])
    over_http, here = np.median(times, axis=0)
    measured = f"{shown(over_http)}; a local one, {shown(here)}"
    row("A served look of 50,000 rows by 1,000 probabilities", measured, over_http / here, most=2)
    memory_row("The rise in the server's memory over three such looks", peak.rise, proba.nbytes, 3)


PARTS = (served, served_classes)
