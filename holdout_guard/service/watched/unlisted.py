"""A study for a test set whose rows a watch cannot list, such as those of a `DataLoader`.

Like an imported study it has looks and no rows. Such a study with no look only stands in for one,
so that a watch which could not count has a place to say so. A later split takes its name.
"""

import secrets
from dataclasses import replace
from itertools import count

import numpy as np

from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import Counted, Refusal
from holdout_guard.ledger.records import HoldoutSpec, Model, PolicySpec, Tracker
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.witness.log import read_project
from holdout_guard.ledger.storage.writer import writing
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.local import LocalBackend
from holdout_guard.service.looks import LookRecorder
from holdout_guard.service.sealed_study import SealedStudy
from holdout_guard.service.watched import commands


class UnlistedStudy:
    """The study of a watch's name and a test set's size, which is made if the ledger lacks it."""

    def __init__(self, ledger: Ledger, name: str, rows: int) -> None:
        fingerprint = parameters.digest(name, rows)[:16]
        while True:
            own = _name_for(ledger.history(), name, fingerprint)
            with writing(ledger, own) as writer:
                history = writer.history()
                if own != _name_for(history, name, fingerprint):
                    continue  # Another process took the name meanwhile.
                event = history.imports.get(own)
                if event is None or event.test_set.fingerprint != fingerprint:
                    event = _committed_study(ledger, history, fingerprint)
                    writer.append(event := event or _new_study(name, fingerprint))
            self.study = SealedStudy(ledger, own, event.as_seal())
            return

    def look(self, request: LookRequest, model: Model | None, query: str) -> None:
        """Record a look without numbers, or a replay of an equal query. Raise any refusal."""
        no_rows = np.zeros(0, np.int64)
        predicted = RowPredictions(no_rows, Predictions(no_rows))
        request = replace(
            request, submission=ModelPredictions(predicted, model=model, digest=query)
        )
        with self.study.write() as writer:
            writer.record_witnessed_looks()
            outcome = LookRecorder(self.study, "test", writer).record(request)
        if isinstance(outcome, Refusal):
            raise outcome.error

    def record_selection(self, model: Model) -> None:
        """Record, once, that the test set's scores chose a checkpoint of this model."""
        LocalBackend(self.study).execute(commands.RecordFit("test", "checkpoint", model, 0))


def without_stand_ins(history: History) -> History:
    """Return the history without the studies that only stand in for one, whose names are free."""
    seals = {name: own for name, own in history.seals.items() if not history.is_stand_in(name)}
    return history if len(seals) == len(history.seals) else replace(history, seals=seals)


def _name_for(history: History, name: str, fingerprint: str) -> str:
    """Return the first of "name", "name-2" and so on that has this test set or is free."""
    for own in (name if number == 1 else f"{name}-{number}" for number in count(1)):
        known = history.imports.get(own)
        is_free = own not in history.seals or history.is_stand_in(own)
        if is_free or (known and known.test_set.fingerprint == fingerprint):
            break
    return own


def _committed_study(ledger: Ledger, history: History, fingerprint: str) -> ev.Imported | None:
    """Return another clone's study of this test set. With its ids, that clone's looks count."""
    known = (line.unlisted for line in read_project(ledger.place) if line.unlisted)
    new = (each for each in known if each.test_set.id not in history.holdouts)
    return next((each for each in new if each.test_set.fingerprint == fingerprint), None)


def _new_study(name: str, fingerprint: str) -> ev.Imported:
    policy = PolicySpec(Counted.name, chosen=False)
    spec = HoldoutSpec(secrets.token_hex(6), "test", "test", policy, 0, fingerprint, watched=True)
    return ev.Imported(secrets.token_hex(6), spec, Tracker("guard watch", name), "score")
