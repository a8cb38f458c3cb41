"""Writes one run's events. What the ledger cannot take now is kept, and written later."""

import atexit
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from holdout_guard import events as ev
from holdout_guard.errors import LedgerError, warn
from holdout_guard.handle import Handle
from holdout_guard.ledger.store import Writer
from holdout_guard.ledger.vault import Encrypted
from holdout_guard.ranking import RunRecord, run_after
from holdout_guard.records import FoldScores

_unfinished: set["Recorder"] = set()


class Recorder:
    def __init__(self, handle: Handle, record: RunRecord) -> None:
        self.handle, self.record = handle, record
        self.unrecorded: dict[str, FoldScores] = {}
        self._backlog: list[Callable[[], None]] = []
        self._before_scores: dict[str, Any] = {}
        self._after_scores = False

    @classmethod
    def begin(cls, handle: Handle, started: ev.RunStarted) -> "Recorder":
        handle.catch_up()
        with handle.write() as writer:
            handle.problem(writer.history())
            recorder = cls(handle, _begin(writer, started))
        _unfinished.add(recorder)
        return recorder

    def params(self, stored: dict[str, Any]) -> None:
        self._soon(partial(self._write_params, stored))

    def scores(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted] = ()) -> None:
        """The first record is this run's. Any others become runs beside it."""
        self.unrecorded |= records[0].scores
        self._soon(partial(self._write_scores, records, blobs))

    def end(self, error: BaseException | None) -> None:
        ended = ev.RunEnded("finished")
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            stopped = isinstance(error, KeyboardInterrupt)
            ended = ev.RunEnded("interrupted" if stopped else "failed", type(error).__name__)
        self._soon(partial(self._write_end, ended))

    def catch_up(self) -> None:
        while self._backlog:
            write = self._backlog.pop(0)
            try:
                write()
            except LedgerError:
                self._backlog.insert(0, write)
                raise
        self.unrecorded = {}
        self.handle.unrecorded.pop(id(self), None)
        if self.record.status != "running":
            _unfinished.discard(self)

    def _soon(self, write: Callable[[], None]) -> None:
        """Hours of training must not be lost to a ledger that cannot be written just now."""
        warned = bool(self._backlog)
        self._backlog.append(write)
        try:
            self.catch_up()
        except LedgerError as error:
            self.handle.unrecorded[id(self)] = self.catch_up
            _unfinished.add(self)
            if not warned:
                warn(
                    f'The run "{self.record.name}" is not wholly recorded. Its scores are in '
                    f"run.cv, and the study's next call tries again. {error}"
                )

    def _write_params(self, stored: dict[str, Any]) -> None:
        before = self.record.started.params | self._before_scores
        # Where parameters came before the scores, other values for them begin the next model.
        another = self.record.cv and any(before.get(k, v) != v for k, v in stored.items())
        with self._writing() as (writer, record):
            record = self._next(writer, record) if another else record
            record = run_after(record, writer.append(ev.ParamsLogged(stored), record.id))
        self.record, self._after_scores = record, bool(record.cv)
        if not record.cv:
            self._before_scores |= stored
        if another:
            _unfinished.add(self)

    def _write_scores(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted]) -> None:
        own, *others = records
        another = _is_another(self.record, own)
        unclear = another and self._before_scores and self._after_scores
        with self._writing() as (writer, record):
            record = self._next(writer, record) if another else record
            writer.put(*blobs)
            record = run_after(record, writer.append(own, record.id))
            for place, other in enumerate(others, start=2):
                id_ = _begin(writer, replace(record.started, name=f"{record.name}/{place}")).id
                writer.append(other, id_)
                writer.append(ev.RunEnded("finished"), id_)
        self.record, self._after_scores = record, self._after_scores and not another
        if unclear:
            warn(
                f'The run "{record.name}" has several models, and it is unclear which of them its '
                "logged parameters belong to. Use one study.run() for each model."
            )
        odd = [name for name, scores in own.scores.items() if not scores.finite]
        if self.handle.sealed.problem.metric in odd or len(odd) == len(own.scores):
            warn(
                f'A fold score of the run "{record.name}" is NaN or infinite ({", ".join(odd)}). '
                "The scores are kept, but the run is not ranked by them."
            )

    def _write_end(self, ended: ev.RunEnded) -> None:
        if self.record.status == "running":
            with self._writing() as (writer, record):
                record = run_after(record, writer.append(ended, record.id))
            self.record = record

    def _next(self, writer: Writer, record: RunRecord) -> RunRecord:
        """A run is one model. Another one follows under the same name, and nothing is lost."""
        if record.status == "running":
            writer.append(ev.RunEnded("finished"), record.id)
        params = record.started.params | self._before_scores
        return _begin(writer, replace(record.started, params=params))

    @contextmanager
    def _writing(self) -> Iterator[tuple[Writer, RunRecord]]:
        """With the run's record, which begins anew in an old copy that was restored meanwhile."""
        record = self.record
        with self.handle.write(record.origin) as writer:
            self.handle.problem(writer.history())
            if not writer.has(record):
                lost, record = record, _begin(writer, replace(record.started, params=record.params))
                for scores in lost.recorded:
                    kept = replace(scores, predictions=None, out_of_fold=None)
                    record = run_after(record, writer.append(kept, record.id))
            yield writer, record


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
