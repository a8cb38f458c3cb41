"""One model tried: its parameters, its cross-validation scores, and how it ended."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from types import TracebackType
from typing import Any, Self

from holdout_guard import events as ev
from holdout_guard import parameters, policy
from holdout_guard.errors import BadInput
from holdout_guard.handle import Handle
from holdout_guard.ledger.origin import library_versions, process_start
from holdout_guard.phrases import number
from holdout_guard.ranking import RunRecord
from holdout_guard.running import logged, preparing, searches
from holdout_guard.running.recorder import Recorder

_enclosing: ContextVar[tuple["Run", ...]] = ContextVar("enclosing", default=())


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

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._handle = recorder, recorder.handle
        self._depth = 0

    @property
    def _record(self) -> RunRecord:
        return self._recorder.record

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
        self._recorder.end(error)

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
            for name, s in (self._record.cv | self._recorder.unrecorded).items()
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
            self._recorder.scores([recorded], blobs)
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
                self._recorder.scores(searches.candidates(handle, problem, scores, metric))
            else:
                self._recorder.scores([ev.CvRecorded(logged.read(handle, problem, scores, metric))])
        return self.cv

    def log_params(self, params: Mapping[str, Any]) -> None:
        self._recorder.params(parameters.store_all("params", params))

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Outside `with`, a run ends when it has its scores."""
        try:
            yield
        except BaseException as error:
            if not self._depth:
                self._recorder.end(error)
            raise
        if not self._depth:
            self._recorder.end(None)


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
        session=handle.session,
    )
    return Run(Recorder.begin(handle, started))


def is_enclosed() -> bool:
    """Whether the caller is within a `with study.run(...)`."""
    return bool(_enclosing.get())


def reference_to(handle: Handle, run: Any) -> int | str | None:
    """The `run` argument as an id or a name. Left out, it is the enclosing run of this study."""

    def belongs(each: Run) -> bool:
        own = each._handle
        if (own.ledger.place, own.name) != (handle.ledger.place, handle.name):
            return False
        return own.split == handle.split or each._recorder.is_recorded()

    if run is None:
        enclosing = next(filter(belongs, reversed(_enclosing.get())), None)
        return enclosing._recorder.recorded_id() if enclosing else None
    if isinstance(run, str):
        return policy.text("run", run)
    if isinstance(run, Run) and belongs(run):
        return run._recorder.recorded_id()
    if isinstance(run, Integral) and int(run) in handle.ledger.runs(handle.name).runs:
        return int(run)
    raise BadInput(f'run must be a run of "{handle.name}", its id or a name, not {run!r}.')
