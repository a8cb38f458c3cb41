"""Writes one run's events. What the ledger cannot take now is kept, and written later."""

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from holdout_guard import events as ev
from holdout_guard.errors import LedgerError, warn
from holdout_guard.handle import Handle
from holdout_guard.ledger.store import Writer
from holdout_guard.ledger.tables import events
from holdout_guard.ledger.vault import Encrypted
from holdout_guard.phrases import number
from holdout_guard.ranking import RunRecord, run_after
from holdout_guard.records import FoldScores

_MOST_FOLDS = 20
_unfinished: set["Recorder"] = set()


class _Backlog:
    """The writes still to make. A copy in another process is empty, or each would be made twice."""

    def __init__(self) -> None:
        self.writes: list[Callable[[], None]] = []
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type["_Backlog"], tuple[()]]:
        return _Backlog, ()


class Recorder:
    def __init__(self, handle: Handle, record: RunRecord) -> None:
        self.handle, self.record = handle, record
        self.unrecorded: dict[str, FoldScores] = {}
        self._backlog = _Backlog()
        self._only_read: int | None = record.seq
        """A run that was begun elsewhere is not this recorder's to end when Python exits."""
        self._last_try: tuple[ev.Event, ev.Entry, RunRecord] | None = None
        self._before_scores: dict[str, Any] = {}
        self._after_scores = False

    @classmethod
    def begin(cls, handle: Handle, started: ev.RunStarted) -> "Recorder":
        handle.catch_up()
        with handle.write() as writer:
            handle.problem(writer.history())
            recorder = cls(handle, _begin(writer, started))
        recorder._only_read = None
        _unfinished.add(recorder)
        return recorder

    def params(self, stored: dict[str, Any]) -> None:
        self._soon(partial(self._write_params, ev.ParamsLogged(stored)), {})

    def scores(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted] = ()) -> None:
        """The first record is this run's. Any others become runs beside it."""
        self._soon(partial(self._write_scores, records, blobs), records[0].scores)

    def end(self, error: BaseException | None) -> None:
        ended = ev.RunEnded("finished")
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            stopped = isinstance(error, KeyboardInterrupt)
            ended = ev.RunEnded("interrupted" if stopped else "failed", type(error).__name__)
        self._soon(partial(self._write_end, ended), {})

    def is_recorded(self) -> bool:
        """False if the ledger was replaced since. The id may then be another run's."""
        found = self.handle.ledger.runs(self.handle.name).runs.get(self.record.id)
        return found is not None and (found.seq, found.at) == (self.record.seq, self.record.at)

    def recorded_id(self) -> int:
        """The id for another event to refer to."""
        with self._backlog.lock:
            if not self.is_recorded():
                with self.handle.write(self.record.origin) as writer:
                    record = self._present(writer)
                self.record = record
            return self.record.id

    def catch_up(self) -> None:
        _unfinished.add(self)
        with self._backlog.lock:
            writes = self._backlog.writes
            while writes:
                write = writes.pop(0)
                try:
                    write()
                except (LedgerError, KeyboardInterrupt):
                    writes.insert(0, write)
                    self.handle.unrecorded[id(self)] = self.catch_up
                    raise
            self.unrecorded = {}
            self.handle.unrecorded.pop(id(self), None)
            if self.record.status != "running" or self.record.seq == self._only_read:
                _unfinished.discard(self)

    def disown(self) -> None:
        """Leave what is unwritten to the process that this one was forked from."""
        self._backlog = _Backlog()
        self.handle.unrecorded.pop(id(self), None)

    def _soon(self, write: Callable[[], None], scores: dict[str, FoldScores]) -> None:
        """Hours of training must not be lost to a ledger that cannot be written just now."""
        with self._backlog.lock:
            warned = bool(self._backlog.writes)
            self._backlog.writes.append(write)
            self.unrecorded = self.unrecorded | scores
            try:
                self.catch_up()
            except LedgerError as error:
                if scores or not warned:
                    warn(
                        f'The run "{self.record.name}" is not wholly recorded. Its scores are in '
                        f"run.cv{_folds(scores)}, and the study's next call tries again. {error}"
                    )

    def _write_params(self, logged: ev.ParamsLogged) -> None:
        before = self.record.started.params | self._before_scores
        # Where parameters came before the scores, other values for them begin the next model.
        changed = any(before.get(name, value) != value for name, value in logged.params.items())
        self._commit(logged, another=changed and bool(self.record.cv))
        self._after_scores = bool(self.record.cv)
        if not self.record.cv:
            self._before_scores |= logged.params

    def _write_scores(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted]) -> None:
        own, *others = records
        another = _is_another(self.record, own)
        unclear = another and self._before_scores and self._after_scores
        self._commit(own, blobs, others, another=another)
        self._after_scores = self._after_scores and not another
        if unclear:
            warn(
                f'The run "{self.record.name}" has several models, and it is unclear which of them '
                "its logged parameters belong to. Use one study.run() for each model."
            )
        odd = [name for name, scores in own.scores.items() if not scores.finite]
        if self.handle.sealed.problem.metric in odd or len(odd) == len(own.scores):
            warn(
                f'A fold score of the run "{self.record.name}" is NaN or infinite '
                f"({', '.join(odd)}). The scores are kept, but the run is not ranked by them."
            )

    def _write_end(self, ended: ev.RunEnded) -> None:
        if self.record.status == "running":
            self._commit(ended)

    def _commit(
        self,
        event: ev.Event,
        blobs: Sequence[Encrypted] = (),
        others: Sequence[ev.CvRecorded] = (),
        *,
        another: bool = False,
    ) -> None:
        with self.handle.write(self.record.origin) as writer:
            record = self._committed(writer, event)
            if record is None:
                record = self._present(writer)
                record = self._next(writer, record) if another else record
                writer.put(*blobs)
                entry = writer.append(event, record.id)
                record = run_after(record, entry)
                for place, other in enumerate(others, start=2):
                    id_ = _begin(writer, replace(record.started, name=f"{record.name}/{place}")).id
                    writer.append(other, id_)
                    writer.append(ev.RunEnded("finished"), id_)
                self._last_try = (event, entry, record)
        self.record = record

    def _committed(self, writer: Writer, event: ev.Event) -> RunRecord | None:
        """A try that seemed to fail may have been committed, with only the answer lost."""
        if self._last_try is None or self._last_try[0] is not event:
            return None
        _, entry, record = self._last_try
        found = writer.entries((events.c.seq == entry.seq) & (events.c.hash == entry.hash))
        return record if found else None

    def _next(self, writer: Writer, record: RunRecord) -> RunRecord:
        """A run is one model. Another one follows under the same name, and nothing is lost."""
        if record.status == "running":
            writer.append(ev.RunEnded("finished"), record.id)
        params = record.started.params | self._before_scores
        return _begin(writer, replace(record.started, params=params))

    def _present(self, writer: Writer) -> RunRecord:
        """The run's record, which is written anew in an old copy that was restored meanwhile."""
        self.handle.problem(writer.history())
        known = self.record
        if writer.has(known):
            return known
        record = _begin(writer, replace(known.started, params=known.params))
        for scores in known.recorded:
            kept = replace(scores, predictions=None, out_of_fold=None)
            record = run_after(record, writer.append(kept, record.id))
        if known.status != "running":
            ended = ev.RunEnded(known.status, known.error)
            record = run_after(record, writer.append(ended, record.id))
        return record


def _folds(scores: dict[str, FoldScores]) -> str:
    """The first metric's, since the process may end before anyone reads `run.cv`."""
    for name, cv in scores.items():
        shown = cv.folds if 0 < len(cv.folds) <= _MOST_FOLDS else [cv.mean]
        return f" ({name} {' '.join(map(number, shown))})"
    return ""


def _begin(writer: Writer, started: ev.RunStarted) -> RunRecord:
    return run_after(None, writer.append(started, writer.next_run_id()))


def _is_another(run: RunRecord, new: ev.CvRecorded) -> bool:
    """Whether these scores are a second try, another model's, or would replace the run's own."""
    if run.status in ("failed", "interrupted") or (
        run.model and new.model and run.model != new.model
    ):
        return True
    return any(
        str(run.cv[name].folds) != str(s.folds) for name, s in new.scores.items() if name in run.cv
    )


@atexit.register
def _finish_unfinished() -> None:
    """A run outside `with` that never got scores was not interrupted if its process ends well."""
    for recorder in sorted(_unfinished, key=lambda each: each.record.id):
        if recorder.record.started.pid == os.getpid():
            error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
            with warnings.catch_warnings(action="ignore"):  # There is no next call to speak of.
                recorder.end(error)


def _disown_unfinished() -> None:
    while _unfinished:
        _unfinished.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_unfinished)
