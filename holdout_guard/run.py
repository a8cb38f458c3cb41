"""One model tried: its parameters, its cross-validation scores, and how it ended."""

import atexit
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral
from types import TracebackType
from typing import Any, Self

from holdout_guard import events as ev
from holdout_guard import parameters, policy
from holdout_guard.errors import BadInput, LedgerError, warn
from holdout_guard.handle import Handle
from holdout_guard.ledger.origin import library_versions, process_start
from holdout_guard.ledger.store import Writer
from holdout_guard.ledger.vault import Encrypted
from holdout_guard.phrases import number
from holdout_guard.ranking import RunRecord, run_after
from holdout_guard.running import logged, preparing, searches

_enclosing: ContextVar[tuple["Run", ...]] = ContextVar("enclosing", default=())
_unfinished: dict[int, "Run"] = {}


@dataclass(frozen=True)
class CvScore:
    """One metric over the folds. `std` is the population's, as in scikit-learn's searches."""

    folds: list[float]
    mean: float
    std: float
    training_folds: list[float]
    """Scores on the rows that were fitted. They estimate nothing."""


class Run:
    """Made by `Study.run`. As a context manager it records an exception, and passes it on."""

    def __init__(self, handle: Handle, record: RunRecord) -> None:
        self._handle, self._record = handle, record
        self._depth = 0
        self._before_scores: dict[str, Any] = {}
        self._after_scores = False

    def __repr__(self) -> str:
        first = [f", CV {name} {number(s.mean)}" for name, s in self._record.cv.items()][:1]
        return f"<Run {self.id} {self.name!r}, {self.status}{''.join(first)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (self._handle.split, self.id) == (
            other._handle.split,
            other.id,
        )

    def __hash__(self) -> int:
        return hash(self._handle.split)

    def __enter__(self) -> Self:
        self._depth += 1
        _enclosing.set((*_enclosing.get(), self))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._depth -= 1
        _enclosing.set(tuple(run for run in _enclosing.get() if run is not self))
        self._end(error)

    @property
    def id(self) -> int:
        return self._record.id

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed" and "interrupted"."""
        return self._record.status

    @property
    def params(self) -> dict[str, Any]:
        """Those that were logged, and the estimator's own. Objects are described as text."""
        return {name: parameters.restore(value) for name, value in self._record.params.items()}

    @property
    def cv(self) -> dict[str, CvScore]:
        return {
            name: CvScore(list(s.folds), s.mean, s.std, list(s.training))
            for name, s in self._record.cv.items()
        }

    def cross_validate(
        self,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        groups: Any = None,
        params: Mapping[str, Any] | None = None,
    ) -> dict[str, CvScore]:
        """Cross-validate, by default on `study.train` with the five folds of `study.cv()`.

        `cv`, `scoring`, `n_jobs`, `groups` and `params` (for `fit`) are as in scikit-learn. The
        study's metric is always scored, and without `scoring` the task's usual ones too.
        """
        with self._working():
            job = preparing.prepare(self._handle, estimator, X, y, cv, scoring, groups)
            recorded, blobs = job.run(self.name, n_jobs, params)
            self._keep([recorded], blobs)
        return self.cv

    def log_cv(self, scores: Any, *, metric: str | None = None) -> dict[str, CvScore]:
        """Record fold scores: a list, {metric: folds}, `cross_validate`'s dict, or a fitted search.

        A list is taken to be the study's metric unless `metric` names another. Of a search, this
        run becomes the best candidate, and each other candidate a run of its own.
        """
        handle = self._handle
        with self._working():
            metric = None if metric is None else policy.text("metric", metric)
            problem = handle.problem(handle.ledger.history())
            if searches.is_search(scores):
                self._keep(searches.candidates(handle, problem, scores, metric))
            else:
                self._keep([ev.CvRecorded(logged.read(handle, problem, scores, metric))])
        return self.cv

    def log_params(self, params: Mapping[str, Any]) -> None:
        stored, record = parameters.store_all("params", params), self._record
        before = record.started.params | self._before_scores
        # Where parameters came before the scores, other values for them begin the next model.
        if record.cv and any(before.get(name, value) != value for name, value in stored.items()):
            with self._handle.write(record.origin) as writer:
                following = self._next(writer)
            self._record = following
            _unfinished[id(self)] = self
        self._append(ev.ParamsLogged(stored))
        if self._record.cv:
            self._after_scores = True
        else:
            self._before_scores |= stored

    def _next(self, writer: Writer) -> RunRecord:
        """A run is one model. Another one follows under the same name, and nothing is lost."""
        record = self._record
        if record.status == "running":
            writer.append(ev.RunEnded("finished"), record.id)
        started = replace(record.started, params=record.started.params | self._before_scores)
        self._after_scores = False
        return _begin(self._handle, writer, started)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Outside `with`, a run ends when it has its scores."""
        try:
            yield
        except BaseException as error:
            if not self._depth:
                self._end(error)
            raise
        if not self._depth:
            self._end(None)

    def _keep(self, records: Sequence[ev.CvRecorded], blobs: Sequence[Encrypted] = ()) -> None:
        """The first record is this run's. Any others become runs beside it."""
        (own, *others), record = records, self._record
        another = _is_another(record, own)
        unclear = another and self._before_scores and self._after_scores
        with self._handle.write(record.origin) as writer:
            if another:
                record = self._next(writer)
            writer.put(*blobs)
            record = run_after(record, writer.append(own, record.id))
            for place, other in enumerate(others, start=2):
                started = replace(record.started, name=f"{record.name}/{place}")
                id_ = _begin(self._handle, writer, started).id
                writer.append(other, id_)
                writer.append(ev.RunEnded("finished"), id_)
        self._record = record
        if unclear:
            warn(
                f'The run "{self.name}" has several models, and it is unclear which of them its '
                "logged parameters belong to. Use one study.run() for each model."
            )
        if odd := [name for name, scores in own.scores.items() if not scores.finite]:
            problem = self._handle.sealed.problem
            if problem.metric in odd or len(odd) == len(own.scores):
                warn(
                    f'A fold score of the run "{self.name}" is NaN or infinite ({", ".join(odd)}). '
                    "The scores are kept, but the run is not ranked by them."
                )

    def _end(self, error: BaseException | None) -> None:
        _unfinished.pop(id(self), None)
        if self.status != "running":
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._append(ev.RunEnded("finished"))
            return
        stopped = isinstance(error, KeyboardInterrupt)
        # The user's exception matters more than a failure to record it.
        with suppress(LedgerError):
            self._append(ev.RunEnded("interrupted" if stopped else "failed", type(error).__name__))

    def _append(self, event: ev.Event) -> None:
        with self._handle.write(self._record.origin) as writer:
            self._handle.problem(writer.history())
            entry = writer.append(event, self.id)
        self._record = run_after(self._record, entry)


def _is_another(run: RunRecord, new: ev.CvRecorded) -> bool:
    """Whether these scores are a second try, another model's, or would replace the run's own."""
    if run.status in ("failed", "interrupted") or (
        run.model and new.model and run.model != new.model
    ):
        return True
    return any(
        str(run.cv[name].folds) != str(s.folds) for name, s in new.scores.items() if name in run.cv
    )


def start(handle: Handle, name: str | None, params: Any, tags: Any) -> Run:
    if isinstance(tags, str | list | tuple | set):
        tags = dict.fromkeys([tags] if isinstance(tags, str) else tags, True)
    started = ev.RunStarted(
        "" if name is None else policy.text("A run's name", name),
        handle.split,
        parameters.store_all("params", {} if params is None else params),
        parameters.store_all("tags", {} if tags is None else tags),
        versions=library_versions(),
        pid=os.getpid(),
        process_start=process_start(os.getpid()),
    )
    with handle.write() as writer:
        handle.problem(writer.history())
        run = Run(handle, _begin(handle, writer, started))
    _unfinished[id(run)] = run
    return run


def is_enclosed() -> bool:
    """Whether the caller is within a `with study.run(...)`."""
    return bool(_enclosing.get())


def reference_to(handle: Handle, run: Any) -> int | str | None:
    """The `run` argument as an id or a name. Left out, it is the enclosing run of this study."""

    def belongs(each: Run) -> bool:
        return (each._handle.ledger.path, each._handle.name) == (handle.ledger.path, handle.name)

    if run is None:
        return next((each.id for each in reversed(_enclosing.get()) if belongs(each)), None)
    if isinstance(run, str):
        return policy.text("run", run)
    if isinstance(run, Run) and belongs(run):
        return run.id
    if isinstance(run, Integral) and int(run) in handle.ledger.runs(handle.name).runs:
        return int(run)
    raise BadInput(f'run must be a run of "{handle.name}", its id or a name, not {run!r}.')


def _begin(handle: Handle, writer: Writer, started: ev.RunStarted) -> RunRecord:
    record = run_after(None, writer.append(started, writer.next_run_id()))
    handle.own_runs.add(record.id)
    return record


@atexit.register
def _finish_unfinished() -> None:
    """A run outside `with` that never got scores was not interrupted if its process ends well."""
    for run in list(_unfinished.values()):
        if run._record.started.pid == os.getpid():
            with suppress(LedgerError):
                run._end(getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None)
