"""One holdout as one study reaches it, and the accesses that are not looks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from holdout_guard import events as ev
from holdout_guard import stored
from holdout_guard.data.dataset import Dataset
from holdout_guard.errors import BadInput
from holdout_guard.evaluation.resampling import Units
from holdout_guard.handle import Handle
from holdout_guard.history import History, HoldoutState
from holdout_guard.ledger.store import Reader, Writer
from holdout_guard.policy import Refusal
from holdout_guard.problem import Problem
from holdout_guard.records import Blob, Model, Part
from holdout_guard.stamp import stamp
from holdout_guard.stored import Kept


@dataclass(frozen=True)
class View:
    """The holdout at one moment."""

    history: History
    holdouts: dict[str, HoldoutState]
    state: HoldoutState
    part: Part
    problem: Problem

    @property
    def stamp(self) -> str:
        return stamp(self.history, self.state, self.part)

    @property
    def total_looks(self) -> int:
        return self.state.count + self.history.earlier_looks(self.state)


@dataclass(frozen=True)
class Access:
    handle: Handle
    name: str
    _kept: dict[Blob, Kept] = field(default_factory=dict)
    _structures: dict[Blob, tuple[Units, NDArray[np.bool_]]] = field(default_factory=dict)

    def view(self, reader: Reader | None = None) -> View:
        history = (reader or self.handle.ledger).history()
        holdouts = self.handle.holdouts(history)
        state = holdouts[self.name]
        return View(history, holdouts, state, self.handle.part(state), self.handle.problem(history))

    def features(self, view: View) -> Dataset:
        """The rows without labels. The caller records the access."""
        if self.handle.sealed.edition.exposes:
            with self.handle.write() as writer:
                record_exposure(writer, self.handle.name, self.handle.sealed, (self.name,))
        return stored.features(self.handle.ledger, view.part)

    def kept(self, blob: Blob, reader: Reader | None = None) -> Kept:
        if blob not in self._kept:
            self._kept[blob] = Kept.unpacked((reader or self.handle.ledger).blob(blob))
        return self._kept[blob]

    def structure(self, part: Part) -> tuple[Units, NDArray[np.bool_]]:
        """How the rows depend on each other, and which have a twin among the training rows."""
        if part.features not in self._structures:
            rows = stored.features(self.handle.ledger, part)
            assert rows.twins is not None
            self._structures[part.features] = Units(rows.units, rows.time is not None), rows.twins
        return self._structures[part.features]

    def refuse(
        self, refusal: Refusal, call: str, reason: str | None = None, model: Model | None = None
    ) -> Exception:
        """Record a refusal, and give the error to raise."""
        with self.handle.write() as writer:
            id_ = self.view(writer).state.spec.id
            writer.append(ev.Refused(id_, call, refusal.rule, reason, model))
        return refusal.error

    @contextmanager
    def free_of_charge(self, call: str) -> Iterator[None]:
        """For work without the labels: a mistake in it is recorded, and spends nothing."""
        try:
            yield
        except Exception as error:
            with self.handle.write() as writer:
                id_ = self.view(writer).state.spec.id
                writer.append(ev.AccessFailed(id_, call, type(error).__name__))
            if isinstance(error, BadInput):
                error.args = (f"{error} No look was spent.",)
            else:
                error.add_note("Holdout Guard: no look was spent.")
            raise


def record_exposure(writer: Writer, study: str, sealed: ev.Sealed, names: Sequence[str]) -> None:
    """Tell the holdouts of other studies that their labels leave as this one's features."""
    for state in writer.history().holdouts.values():
        exposed = state.split in sealed.edition.exposes and state.spec.name in names
        if exposed and study not in state.exposed_by:
            writer.append(ev.Exposed(state.spec.id))
