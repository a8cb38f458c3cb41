"""One open study in its ledger, which every command's handler works on."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import value_hashes
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.exposure import Views, views
from holdout_guard.ledger.history import History, HoldoutState
from holdout_guard.ledger.policy import Refusal
from holdout_guard.ledger.records import Blob, Origin, ScoringRules, StoredRows
from holdout_guard.ledger.runs import RunBook, RunRecord
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.ledger.storage.writer import Writer, writing
from holdout_guard.metrics.prediction_cache import PredictionCache
from holdout_guard.metrics.predictions import RowPredictions
from holdout_guard.metrics.tasks import task_of
from holdout_guard.metrics.uncertainty.resampling import Clusters
from holdout_guard.service import stored_rows
from holdout_guard.service.backend import HoldoutStatus, MetricFunction, PinnedSeal
from holdout_guard.service.training_set import TrainingSet


@dataclass(frozen=True)
class HoldoutView:
    """One holdout of a study at one moment."""

    history: History
    holdouts: dict[str, HoldoutState]
    """All of the study's, by name."""
    state: HoldoutState
    part: StoredRows
    rules: ScoringRules
    key_hashes: Callable[[], "pd.Series[int] | None"]
    """Returns the hash of each row's key by the row's id, or None if the rows have no key."""

    @property
    def id(self) -> str:
        return self.state.spec.id

    @property
    def name(self) -> str:
        return self.state.spec.name

    @property
    def views(self) -> Views:
        return views(self.history, self.state)

    @property
    def total_looks(self) -> int:
        """The count that the stamp gives."""
        return self.views.looks

    @property
    def status(self) -> HoldoutStatus:
        return HoldoutStatus.of(self.history, self.state, self.part)


class SealedStudy(PinnedSeal):
    """A study's ledger and the seal that it was opened with, with the blobs read so far."""

    openings: ClassVar[int] = 0
    """Rises when this process opens a study, or adds or opens a holdout. A watch then rereads."""

    def __init__(
        self, ledger: Ledger, name: str, sealed: ev.Sealed, function: MetricFunction | None = None
    ) -> None:
        if_seal_is_lost = (
            f'The ledger at {ledger.place} no longer has this seal of "{name}": it was replaced '
            "since the study was opened. Seal the data again."
        )
        super().__init__(name, sealed, if_seal_is_lost)
        SealedStudy.openings += 1
        self.function = function
        """The function of the study's own metric, if this process has supplied it."""
        self.ledger = ledger
        self.token: ev.TokenAdded | None = None
        """The token on whose behalf the server acts, or None for the ledger's owner."""
        self._training: list[TrainingSet] = []
        """Empty until the rows are read. It is a list so that `on_behalf_of` shares the rows."""
        self.unconfirmed_updates: dict[str, tuple[ev.LogRecord, RunRecord]] = {}
        """Run updates whose commit has given no answer yet, by idempotency key."""
        self._predictions = PredictionCache()
        self.best_scores_so_far: dict[tuple[int, Blob, ScoringRules], float] = {}
        """The scores of a ladder's best looks, by look, rows and rules. They are never stored."""
        self._dependence: dict[Blob, tuple[Clusters, NDArray[np.bool_]]] = {}
        self._keys: dict[Blob, RowSet] = {}
        """The ids and keys of the holdouts that were read, without their features."""

    def __reduce__(self) -> tuple[type["SealedStudy"], tuple[object, ...]]:
        return SealedStudy, (self.ledger, self.name, self.sealed, self.function)

    def write(self, origin: Origin | None = None) -> AbstractContextManager[Writer]:
        """Return a write transaction for this study's events. A token is always their author."""
        own = self.token and Origin.of_token(self.token.name)
        return writing(self.ledger, self.name, own or origin)

    def on_behalf_of(self, token: ev.TokenAdded) -> "SealedStudy":
        """Return a copy that writes under the token's name and quota, and shares the caches."""
        shared = object.__new__(SealedStudy)
        vars(shared).update(vars(self), token=token, unconfirmed_updates={})
        return shared

    def own_runs(self, reader: Reader) -> RunBook:
        """Return the runs that a look may be tied to. A token may use only its own runs."""
        book = reader.runs(self.name)
        if self.token is None:
            return book
        return RunBook({i: r for i, r in book.runs.items() if r.origin.token == self.token.name})

    @property
    def training(self) -> TrainingSet:
        """The training rows, which are read on first use."""
        if not self._training:
            self.require_rows()
            rows = stored_rows.training_rows(self.ledger, self.sealed.version.train)
            task = task_of(self.sealed.rules, self.function)
            self._training.append(TrainingSet.of(rows, task, self.sealed))
        return self._training[0]

    def adopt(self, sealed: ev.Sealed) -> None:
        """Switch to a later seal of the same rows, which has other scoring rules."""
        self.sealed, self._training = sealed, []

    def view(self, holdout: str, history: History | None = None) -> HoldoutView:
        """Return a holdout as it is in this history, by default the ledger's present one."""
        history = history or self.ledger.history()
        holdouts = self.holdouts(history)
        state = holdouts[holdout]
        part = self.part(state)
        return HoldoutView(
            history, holdouts, state, part, self.rules(history), partial(self._key_hashes, part)
        )

    def keep_to(self, holdout_id: str, part: StoredRows) -> None:
        """Pin a fresh holdout to this version of its rows, whatever other processes add later."""
        SealedStudy.openings += 1
        self._fresh_parts[holdout_id] = part

    def features(self, view: HoldoutView) -> RowSet:
        """Return a holdout's rows without labels, which are about to go to the user.

        If a feature is the target of an earlier study, that exposure is recorded first.
        """
        if self.sealed.version.exposes:
            with self.write() as writer:
                record_exposure(writer, self.name, self.sealed, (view.name,))
        return self._features(view.part)

    def dependence(self, part: StoredRows) -> tuple[Clusters, NDArray[np.bool_]]:
        """Return the clusters of a holdout's rows, and a mask of the copies of training rows."""
        if part.features not in self._dependence:
            self._features(part)
        return self._dependence[part.features]

    def predictions(
        self, blob: Blob, reader: Reader | None = None, *, needs_proba: bool = True
    ) -> RowPredictions:
        """Return a look's stored predictions. Without `needs_proba`, that field may be left out."""
        return self._predictions.get(blob, (reader or self.ledger).blob, needs_proba=needs_proba)

    def remember(self, blob: Blob, predicted: RowPredictions) -> None:
        """Cache predictions that are being stored, so that they need not be read back."""
        self._predictions.add(blob, predicted)

    def refuse(self, holdout: str, refusal: Refusal, call: str, reason: str | None) -> Exception:
        """Record a refusal, and return its error for the caller to raise."""
        with self.write() as writer:
            id_ = self.view(holdout, writer.history()).id
            writer.append(ev.Refused(id_, call, refusal.rule, reason))
        return refusal.error

    def _key_hashes(self, part: StoredRows) -> "pd.Series[int] | None":
        if part.features not in self._keys:
            self._features(part)
        rows = self._keys[part.features]
        return None if rows.key is None else pd.Series(value_hashes(rows.key), rows.ids)

    def _features(self, part: StoredRows) -> RowSet:
        """Read a holdout's features, and cache its keys and how its rows depend on each other."""
        rows = stored_rows.features(self.ledger, part)
        assert rows.duplicates is not None
        self._keys[part.features] = RowSet(None, ids=rows.ids, key=rows.key)
        self._dependence[part.features] = (
            Clusters(rows.clusters, rows.time is not None),
            rows.duplicates,
        )
        return rows


def record_exposure(writer: Writer, study: str, sealed: ev.Sealed, names: Sequence[str]) -> None:
    """Record that this study's features hand out the labels of earlier studies' holdouts.

    `names` are the holdouts whose features are handed out.
    """
    expose(writer, study, sealed.version.exposes, names)


def record_later_exposure(
    writer: Writer, study: str, sealed: ev.Sealed, names: Sequence[str]
) -> None:
    """Record that this study's features hand out the labels of studies sealed after it."""
    later = (seal for seals in writer.history().seals.values() for seal in seals)
    splits = {seal.split.id for seal in later if sealed.split.id in seal.version.exposed_in}
    expose(writer, study, splits, names)


def expose(writer: Writer, study: str, splits: Collection[str], names: Sequence[str]) -> None:
    """Record, once for each, that `study` exposes the named holdouts of these splits."""
    for state in writer.history().holdouts.values() if splits else ():
        if state.split in splits and state.spec.name in names and study not in state.exposed_by:
            writer.append(ev.Exposed(state.spec.id, study))
