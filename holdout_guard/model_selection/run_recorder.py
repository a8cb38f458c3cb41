"""Records the runs of one `Study` object. A write that fails is queued and tried again later.

A commit waits for the disk, and costs more than all else in a quick run. Scores are always
committed before their call returns. Three other things share a commit, for up to a second:

- The start of a run that follows another within a second is written with the run's first event.
- Such a run's end is written in advance, with its first scores. The run is *presumed finished*, and
  is reopened if it goes on. An end that waited instead could be lost to a kill, and a finished run
  would then leave the ranking as interrupted.
- The points of a curve are written together. In a worker that needs a `with` block, whose end
  writes them: a pool kills its workers as soon as their tasks have returned.
"""

import atexit
import math
import multiprocessing.util
import os
import secrets
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from holdout_guard.errors import LedgerError, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import served_folds
from holdout_guard.ledger.records import FoldScores, Status
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.ledger.storage.origin import current_origin
from holdout_guard.model_selection import delayed_writes
from holdout_guard.service import commands
from holdout_guard.service.backend import Backend, RunUpdate
from holdout_guard.service.local import LocalBackend
from holdout_guard.text import number

_MOST_FOLDS = 20
_LONGEST_WAIT = 1.0
"""The seconds for which a write may wait for a shared commit."""
_MOST_WAITING_STEPS = 10_000
"""Keeps one event, and one request to a server, small."""
_at_exit: set["RunRecorder"] = set()
"""The runs to end or flush when Python exits. The hook is installed only while there are any."""


class Session:
    """What a `Study` object shares with its runs and holdouts, and with its copies in workers."""

    def __init__(self, backend: Backend, id_: str = "") -> None:
        self.backend, self.id = backend, id_ or secrets.token_hex(6)
        self.split = backend.sealed.split.id
        self.behind: dict[RunRecorder, None] = {}
        """The runs whose start waits, or of which the ledger could not take all, oldest first."""
        self._last_start = -math.inf

    def __reduce__(self) -> tuple[type["Session"], tuple[Backend, str]]:
        return Session, (self.backend, self.id)

    def start_run(self, started: ev.RunStarted) -> "RunRecorder":
        """Begin a run. Its start waits if the last run began under a second ago.

        A server numbers and checks each event as it arrives, so a served run's start never waits.
        """
        self._write_runs_behind()
        now = time.monotonic()
        is_quick, self._last_start = now - self._last_start < _LONGEST_WAIT, now
        if is_quick and isinstance(self.backend, LocalBackend):
            record = RunRecord.unwritten(started, current_origin(self.backend.records().place))
            return RunRecorder(self, record, begun_here=True, quick_until=now + _LONGEST_WAIT)
        return RunRecorder(self, self.backend.execute(commands.StartRun(started)), begun_here=True)

    def catch_up(self) -> None:
        """Make every write that is queued here, or that waits anywhere in this process.

        Raises:
            LedgerError: If a queued write still fails.
        """
        self._write_runs_behind()
        delayed_writes.write_all()

    def _write_runs_behind(self) -> None:
        for recorder in list(self.behind):
            recorder.catch_up()


class _PendingWrites:
    """What the ledger lacks of a run. A pickled copy is empty, or it would be written twice."""

    def __init__(self) -> None:
        self.writes: list[Callable[[], None]] = []
        self.warned = False
        """Whether the user knows that `writes` could not be made."""
        self.steps: list[ev.StepLogged] = []
        """Points of the curves that wait to be written together, after `writes`."""
        self.steps_due = -math.inf
        self.metrics_logged: set[str] = set()
        self.quick_until = -math.inf
        """Until this time the run's start may wait, and the run may be presumed finished."""
        self.presumed_finished = False
        """Whether the ledger has the run as finished, although it has not ended yet."""
        self.is_in_block = False
        """Whether this process entered a `with` block of the run that has not ended yet."""
        self.lock = threading.RLock()
        self.pid = os.getpid()

    def __reduce__(self) -> tuple[type["_PendingWrites"], tuple[()]]:
        return _PendingWrites, ()


class RunRecorder:
    """Sends one run's events to the backend, in order."""

    def __init__(
        self,
        session: Session,
        record: RunRecord,
        *,
        begun_here: bool = False,
        quick_until: float = -math.inf,
    ) -> None:
        self.session, self.record = session, record
        self.unrecorded: dict[str, FoldScores] = {}
        self.depth = 0
        """How many `with` blocks the run is in. The block's end then ends the run."""
        self._own_pending = _PendingWrites()
        self._own_pending.quick_until = quick_until
        self._is_local = isinstance(session.backend, LocalBackend)
        self._made_in_process = os.getpid()
        self._only_read = None if begun_here else record.seq
        """A run that was begun elsewhere is not this recorder's to end when Python exits."""
        self._params_before_scores: dict[str, Any] = {}
        self._params_after_scores = False
        self._register_what_is_left()

    def __getstate__(self) -> dict[str, Any]:
        self.write_waiting()  # The copy must know the run's id, and that the run is open.
        return vars(self)

    @property
    def id(self) -> int:
        """The run's id. The ledger assigns it, so a start that waits is written first."""
        if not self.record.is_written:
            self.catch_up()
        return self.record.id

    @property
    def status(self) -> Status:
        """The run's status for users."""
        with self._pending.lock:
            if self._pending.presumed_finished and not self.record.withdrawal:
                return "running"
            return self.record.shown_status

    def enter(self) -> None:
        """Note that the run entered a `with` block, whose end will end the run."""
        with self._pending.lock:
            self.depth += 1
            self._pending.is_in_block = True
            self._register_what_is_left()

    def before_slow_work(self) -> None:
        """Write all that waits, so that a kill from now on shows the run as interrupted."""
        with self._pending.lock:
            self._queue_all_waiting()
            self._write_queue_or_warn({})

    def params(self, stored: dict[str, Any]) -> None:
        """Record parameters, which are already in their stored form."""
        self._write_or_queue(partial(self._write_params, ev.ParamsLogged(stored)), {})

    def scores(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted] = ()) -> None:
        """Record CV scores. The first record is this run's, and any others become further runs."""
        self._write_or_queue(partial(self._write_scores, records, blobs), records[0].scores)

    def step(self, point: ev.StepLogged) -> None:
        """Record a point of the curves: at once if it has a new metric, or else within a second."""
        pending = self._pending
        with pending.lock:
            pending.steps.append(point)
            if (
                time.monotonic() >= pending.steps_due
                or len(pending.steps) >= _MOST_WAITING_STEPS
                or not pending.metrics_logged.issuperset(point.metrics)
                or (not pending.is_in_block and self._is_in_worker)
            ):
                pending.metrics_logged.update(point.metrics)
                self._queue_waiting_steps()
                self._write_queue_or_warn({})
                # Counted from the write's end, or a slow ledger would get a commit for each point.
                pending.steps_due = time.monotonic() + _LONGEST_WAIT
            elif len(pending.steps) == 1:
                self._register_what_is_left()

    def note(self, event: ev.Noted) -> None:
        """Record a note."""
        self._write_or_queue(partial(self._write_event, event), {})

    def end(self, error: BaseException | None) -> None:
        """Record the run's end, as finished or by the error that ended it."""
        ended = ev.RunEnded("finished")
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            ended = ev.RunEnded(_status_after(error), type(error).__name__)
        self._pending.is_in_block = False
        self._write_or_queue(partial(self._write_end, ended), {})

    def withdraw(self, reason: str) -> None:
        """Record that the run leaves the ranking, unless that is already recorded."""
        self.catch_up()
        with self._pending.lock:
            id_ = self.recorded_id()
            known = self.session.backend.runs().runs[id_]
            if not known.withdrawn_itself:
                own = self.record.started.session == self.session.id
                self._send(
                    RunUpdate(self.record, ev.RunWithdrawn(reason, own), secrets.token_hex(8))
                )
            self.record = replace(
                self.record, withdrawal=self.record.withdrawal or known.withdrawal
            )

    def is_recorded(self) -> bool:
        """Return whether the ledger has this run, and not another one under its id."""
        self.write_waiting()
        found = self.session.backend.runs().runs.get(self.record.id)
        return found is not None and (found.seq, found.at) == (self.record.seq, self.record.at)

    def recorded_id(self) -> int:
        """Return the run's id in the ledger. Record the run again if the ledger lacks it."""
        with self._pending.lock:
            if not self.is_recorded():
                self.catch_up()  # A queued write may be the run's start.
                self._write_event(None, secrets.token_hex(8))
            return self.record.id

    def catch_up(self) -> None:
        """Make all queued and waiting writes in order. A `LedgerError` leaves the rest queued."""
        with self._pending.lock:
            self._queue_all_waiting()
            self._write_queue()

    def write_waiting(self) -> None:
        """Make the writes that wait for a shared commit, on behalf of no call of the user's.

        Nobody could handle an error here. A write that fails stays queued, so that the user's next
        call tries it again and reports the error.
        """
        with self._pending.lock, suppress(Exception):
            queued_before = len(self._pending.writes)
            self._queue_all_waiting()
            if len(self._pending.writes) > queued_before:
                self._write_queue(retry_after=Exception)

    def _write_queue(self, retry_after: type[Exception] = LedgerError) -> None:
        """Make the queued writes in order. One that raises `retry_after` stays in the queue."""
        pending = self._pending
        try:
            while pending.writes:
                write = pending.writes.pop(0)
                try:
                    write()
                except (retry_after, KeyboardInterrupt):
                    pending.writes.insert(0, write)
                    raise
            self.unrecorded, pending.warned = {}, False
        finally:
            self._register_what_is_left()

    def _queue(self, write: Callable[[str], None]) -> None:
        """Queue a write. It gets an idempotency key, which is the same for every try."""
        self._pending.writes.append(partial(write, secrets.token_hex(8)))

    def _queue_waiting_steps(self) -> None:
        """Turn the points that wait into one queued write."""
        pending = self._pending
        if pending.steps:
            first, *later = pending.steps
            self._queue(partial(self._write_event, first.replace(later=tuple(later))))
            pending.steps, pending.steps_due = [], time.monotonic() + _LONGEST_WAIT

    def _queue_all_waiting(self) -> None:
        """Queue the points that wait, and what makes the ledger show that the run goes on."""
        self._queue_waiting_steps()
        if self._seems_not_running:
            self._queue(self._write_running)

    @property
    def _seems_not_running(self) -> bool:
        """Whether the run goes on, while the ledger lacks it or has it as finished."""
        return not self.record.is_written or (self._pending.presumed_finished and self.depth > 0)

    @property
    def _is_in_worker(self) -> bool:
        """Whether this process works for another, which may kill it once its task has returned."""
        return self._made_in_process != os.getpid() or multiprocessing.parent_process() is not None

    @property
    def _pending(self) -> _PendingWrites:
        if self._own_pending.pid != os.getpid():  # What was unwritten at a fork is the parent's.
            self._own_pending = _PendingWrites()
        return self._own_pending

    def _register_what_is_left(self) -> None:
        """Tell the session, the background thread and the exit hook what this run still needs."""
        pending = self._pending
        if pending.writes or not self.record.is_written:
            self.session.behind[self] = None
        else:
            self.session.behind.pop(self, None)
        if self._seems_not_running and not pending.writes:
            delayed_writes.schedule(self.write_waiting, pending.quick_until)
        elif pending.steps:
            delayed_writes.schedule(self.write_waiting, pending.steps_due)
        else:
            delayed_writes.cancel(self.write_waiting)
        self._update_exit_hook()

    def _update_exit_hook(self) -> None:
        """Keep the run in `_at_exit` while the ledger lacks some of it, or nothing will end it."""
        left_running = self.record.status == "running" and self.record.seq != self._only_read
        is_behind = self._pending.writes or self._pending.steps or self._seems_not_running
        if is_behind or (left_running and not self.depth):
            if not _at_exit:
                atexit.register(_end_open_runs)
            _at_exit.add(self)
            if multiprocessing.parent_process():
                _install_worker_exit_hook(os.getpid())
        elif self in _at_exit:
            _at_exit.discard(self)
            if not _at_exit:
                atexit.unregister(_end_open_runs)

    def _write_or_queue(self, write: Callable[[str], None], scores: dict[str, FoldScores]) -> None:
        """Make a write now, after the points that wait. `scores` are those that it records."""
        with self._pending.lock:
            self._queue_waiting_steps()
            self._queue(write)
            self._write_queue_or_warn(scores)

    def _write_queue_or_warn(self, scores: dict[str, FoldScores]) -> None:
        """Make the queued writes, or warn and keep them if the ledger is unavailable.

        Hours of training must not be lost to a failed write, so `scores` stay readable in `run.cv`.
        """
        self.unrecorded = self.unrecorded | scores
        try:
            self._write_queue()
        except LedgerError as error:
            warned, self._pending.warned = self._pending.warned, True
            if scores or not warned:
                warn(
                    f'The run "{self.record.name}" is not wholly recorded. Its scores are in '
                    f"run.cv{_folds(scores)}, and the study's next call tries again. {error}"
                )

    def _write_event(self, event: ev.Event | None, idempotency_key: str) -> None:
        self._send(RunUpdate(self.record, event, idempotency_key))

    def _write_running(self, idempotency_key: str) -> None:
        """Write a start that waits, or reopen a run that was presumed finished."""
        if not self.record.is_written:
            self._write_event(None, idempotency_key)
        elif self._pending.presumed_finished:
            self._write_event(ev.RunEnded("running"), idempotency_key)

    def _write_params(self, logged: ev.ParamsLogged, idempotency_key: str) -> None:
        """Send parameters. New values after a run has scores begin another run of the same name."""
        before = self._params_so_far
        # Where parameters came before the scores, other values for them begin the next model.
        changed = any(before.get(name, value) != value for name, value in logged.params.items())
        next_params = before if changed and self.record.cv else None
        self._send(RunUpdate(self.record, logged, idempotency_key, next_params=next_params))
        self._params_after_scores = bool(self.record.cv)
        if not self.record.cv:
            self._params_before_scores |= logged.params

    def _write_scores(
        self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted], idempotency_key: str
    ) -> None:
        """Send CV scores. Those of another model begin another run of the same name."""
        own, *others = records
        another = _is_another_model(self.record, own)
        unclear = another and self._params_before_scores and self._params_after_scores
        next_params = self._params_so_far if another else None
        update = RunUpdate(
            self.record, own, idempotency_key, tuple(blobs), tuple(others), next_params
        )
        self._send(replace(update, finishes=self._is_likely_to_end_with(own)))
        self._params_after_scores = self._params_after_scores and not another
        if unclear:
            warn(
                f'The run "{self.record.name}" has several models, and it is unclear which of them '
                "its logged parameters belong to. Use one study.run() for each model."
            )
        not_finite = [name for name, scores in own.scores.items() if not scores.finite]
        if self.session.backend.sealed.rules.metric in not_finite or len(not_finite) == len(
            own.scores
        ):
            warn(
                f'A fold score of the run "{self.record.name}" is NaN or infinite '
                f"({', '.join(not_finite)}). The scores are kept, but the run is not ranked by "
                "them."
            )

    def _is_likely_to_end_with(self, scores: ev.CvRecorded) -> bool:
        """Return whether the run's end should be written in advance, with these scores."""
        if not self.depth:  # The call that records the scores will end the run.
            return self._is_local
        is_quick = time.monotonic() < self._pending.quick_until
        return is_quick and not self.record.cv and not scores.on_validation_set

    def _write_end(self, ended: ev.RunEnded, idempotency_key: str) -> None:
        if self._pending.presumed_finished and ended.status == "finished":
            self._pending.presumed_finished = False
        elif self._is_open:
            self._write_event(ended, idempotency_key)

    @property
    def _is_open(self) -> bool:
        return self.record.status == "running" or self._pending.presumed_finished

    @property
    def _params_so_far(self) -> dict[str, Any]:
        return self.record.started.params | self._params_before_scores

    def _send(self, update: RunUpdate) -> None:
        goes_on = self._is_open or update.next_params is not None
        goes_on = goes_on and not isinstance(update.event, ev.RunEnded)
        self.record = self.session.backend.execute(commands.UpdateRun(update))
        if self._is_local:
            self._pending.presumed_finished = goes_on and self.record.status == "finished"


def _status_after(error: BaseException) -> Status:
    """Return the status of a run that this error ended."""
    # By name, since Optuna may not be installed.
    if any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__):
        return "pruned"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


def _folds(scores: dict[str, FoldScores]) -> str:
    """Return the first metric's scores for a warning, in case the process ends before a retry."""
    for name, cv in scores.items():
        shown = cv.folds if 0 < len(cv.folds) <= _MOST_FOLDS else [cv.mean]
        return f" ({name} {' '.join(map(number, shown))})"
    return ""


def _is_another_model(run: RunRecord, new: ev.CvRecorded) -> bool:
    """Return whether new scores need a run of their own.

    They do if the run has ended badly or was withdrawn, if they are another model's, or if they
    would replace scores that the run has.
    """
    if run.shown_status in ("failed", "interrupted", "pruned", "withdrawn") or (
        run.model and new.model and run.model != new.model
    ):
        return True
    if run.checkpoints and new.on_validation_set:
        # Checkpoints share a run for as long as their scores can be compared.
        first = run.checkpoints[0]
        bases = [{name: s.basis for name, s in event.scores.items()} for event in (first, new)]
        primary = next(iter(new.scores))
        changed = any(run.params.get(name, value) != value for name, value in new.params.items())
        assert new.folds is not None
        same_rows = first.folds in (new.folds, served_folds.as_served(new.folds))
        return not same_rows or bases[0].get(primary) != bases[1][primary] or changed
    if run.cv and (run.checkpoints or new.on_validation_set):
        return True
    pairs = ((run.cv[name], scores) for name, scores in new.scores.items() if name in run.cv)
    return any(str(a.summary or a.folds) != str(b.summary or b.folds) for a, b in pairs)


@cache
def _install_worker_exit_hook(pid: int) -> None:
    """End open runs when this worker of `multiprocessing` exits. A forked one skips `atexit`."""
    multiprocessing.util.Finalize(None, _end_open_runs, exitpriority=0)


def _end_open_runs() -> None:
    """At exit, end this process's open runs: as finished, unless an error ended the script."""
    # A worker's hook runs while its error is still being raised.
    error = None if hasattr(sys, "ps1") else sys.exception() or getattr(sys, "last_value", None)
    for recorder in sorted(_at_exit, key=lambda each: each.record.id or math.inf):
        if recorder.record.started.pid == os.getpid():
            with warnings.catch_warnings(action="ignore"):  # There is no next call to speak of.
                recorder.end(error)
    delayed_writes.write_all()  # The points of runs that another process began.
