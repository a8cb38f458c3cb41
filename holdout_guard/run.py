"""One model tried: its parameters, its cross-validation scores, and how it ended."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from types import TracebackType
from typing import Any, Literal, Self

from holdout_guard.errors import Argument, BadInput, checked_text
from holdout_guard.integrations import models, repeats
from holdout_guard.integrations.model_predictions import PredictionsBuilder
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage.origin import library_versions, process_start
from holdout_guard.model_selection.cross_validation import CrossValidationPlan, with_routed_groups
from holdout_guard.model_selection.cv_import import CvReader
from holdout_guard.model_selection.run_recorder import RunRecorder, Session
from holdout_guard.model_selection.validation import validate
from holdout_guard.service.backend import ModelPredictions, RunReference
from holdout_guard.text import number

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
    """The record of one model. As a context manager it records an exception, and passes it on."""

    def __init__(self, recorder: RunRecorder) -> None:
        self._recorder, self._session = recorder, recorder.session

    @property
    def _record(self) -> RunRecord:
        return self._recorder.record

    def __repr__(self) -> str:
        first = [
            f", {self._record.method} {name} {number(s.mean)}"
            for name, s in self._record.cv.items()
        ][:1]
        return f"<Run {self.id} {self.name!r}, {self.status}{''.join(first)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (self._session.split, self.id) == (
            other._session.split,
            other.id,
        )

    def __hash__(self) -> int:
        return hash(self._session.split)

    def __enter__(self) -> Self:
        self._recorder.enter()
        _enclosing.set((*_enclosing.get(), self))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._recorder.depth -= 1
        _enclosing.set(tuple(run for run in _enclosing.get() if run is not self))
        self._recorder.end(error)

    @property
    def id(self) -> int:
        """The run's number, which is unique in the ledger."""
        return self._recorder.id

    @property
    def name(self) -> str:
        """The name that the run was given, or else one that was made for it."""
        return self._record.name

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed", "interrupted", "pruned" and "withdrawn"."""
        return self._recorder.status

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that were logged, and the estimator's own. Objects are given as text."""
        return {name: parameters.restore(value) for name, value in self._record.params.items()}

    @property
    def tags(self) -> dict[str, Any]:
        """The tags that it was started with. One that was a bare name has the value True."""
        return {name: parameters.restore(v) for name, v in self._record.started.tags.items()}

    @property
    def cv(self) -> dict[str, CvScore]:
        """The cross-validation scores by metric."""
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
        """Cross-validate an estimator, and record its scores. This is no look.

        Args:
            estimator: An unfitted scikit-learn estimator, or a search.
            X: The features. The default is those of `study.train`.
            y: Their labels.
            cv: As in scikit-learn. The default is the five folds of `study.cv()`.
            scoring: As in scikit-learn. The study's metric is always scored, and without `scoring`
                the task's usual metrics are too.
            n_jobs: As in scikit-learn.
            groups: As in scikit-learn.
            params: The arguments to `fit`.

        Returns:
            The run's scores by metric, as in `run.cv`.

        Raises:
            LeakError: If X holds sealed rows. Nothing is fitted then.
        """
        with self._ending_outside_with():
            self._recorder.before_slow_work()
            groups, params = with_routed_groups(estimator, scoring, groups, params)
            models.settle_task(self._session.backend, estimator)
            validation = CrossValidationPlan.prepare(
                self._session.backend, estimator, X, y, cv, scoring, groups
            )
            recorded, blobs = validation.run(self.name, n_jobs, params)
            self._recorder.scores([recorded], blobs)
        return self.cv

    def score(self, predictions: Any, *, proba: Any = None) -> dict[str, CvScore]:
        """Score predictions for the training rows, from a model that was not fitted on them.

        They are scored on the folds of `study.cv()`, and rank like cross-validation. It is no look.
        """
        return self._score(lambda builder: builder.of_predictions(predictions, proba, None, None))

    def score_repeats(
        self, predictions: Sequence[Any] | None = None, *, proba: Sequence[Any] | None = None
    ) -> dict[str, CvScore]:
        """Score several samples of one prompt, or seeds of one model, on the training rows.

        Each argument is a list, with what `score` takes for each repeat. A fold's score is the mean
        over the repeats.
        """
        return self._score(
            lambda b: repeats.of_predictions(b, predictions, proba, None, None, None)
        )

    def _score(self, build: Callable[[PredictionsBuilder], ModelPredictions]) -> dict[str, CvScore]:
        """Score what `build` predicts for the training rows."""
        backend = self._session.backend
        with self._ending_outside_with():
            self._recorder.before_slow_work()
            training = backend.training_set()
            task, columns = training.task.under(backend.rules()), backend.sealed.version.columns
            task.require_function()
            builder = PredictionsBuilder(training, task, training.rows, columns)
            predicted = build(builder).predicted
            recorded, blobs = CrossValidationPlan.of_given(backend, task, predicted.predictions)
            self._recorder.scores([recorded], blobs)
        return self.cv

    def validate(
        self,
        model: Any = None,
        *,
        proba: Any = None,
        logits: Any = None,
        transform: Callable[[Any], Any] | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
        step: int | None = None,
    ) -> dict[str, float]:
        """Score a model or its predictions on the validation set. This is no look.

        Call it for each checkpoint. The run is ranked by its best one, and the winner's optimism
        allows for them all.

        Args:
            model: A fitted model as `Holdout.evaluate` takes it, or predictions for the rows of
                `study.validation`.
            proba: With predictions, their probabilities, as in `Holdout.score`.
            logits: A network's raw outputs, in place of `proba`.
            transform: With a model, a function that prepares the features.
            outputs: What a network gives, as in `Holdout.evaluate`.
            step: The checkpoint's place on the learning curves. The default is the step that was
                logged last.

        Returns:
            This checkpoint's scores by metric.

        Raises:
            BadInput: If the study has no validation set, or the predictions cannot be used.
        """
        is_model = models.is_model(model)

        def build(builder: PredictionsBuilder) -> ModelPredictions:
            if is_model:
                return builder.of_model(model, transform, None, None, outputs)
            return builder.of_predictions(model, proba, None, None, logits)

        with self._ending_outside_with():
            if is_model and (proba is not None or logits is not None):
                raise BadInput("proba and logits go with predictions. A model gives its own.")
            if not is_model and (transform is not None or outputs is not None):
                raise BadInput("transform and outputs go with a model, and not with predictions.")
            if is_model:
                models.settle_task(self._session.backend, model)
            return self._validate(build, None if step is None else _checked_step(step))

    def _validate(
        self, build: Callable[[PredictionsBuilder], ModelPredictions], step: int | None = None
    ) -> dict[str, float]:
        """Score and record what `build` predicts for the validation rows."""
        with self._ending_outside_with():
            self._recorder.before_slow_work()
            recorded, blobs = validate(self._session.backend, build)
            self._recorder.scores([recorded.replace(step=step)], blobs)
        return {name: scores.mean for name, scores in recorded.scores.items()}

    def log_cv(
        self, scores: Any, *, metric: str | None = None, greater_is_better: bool | None = None
    ) -> dict[str, CvScore]:
        """Record fold scores: a list, {metric: folds}, `cross_validate`'s dict, or a fitted search.

        A list is taken to be the study's metric unless `metric` names another. Of a search, this
        run becomes the best candidate, and each other candidate a run of its own.
        Of `lightgbm.cv` or `xgboost.cv`, the last round's mean and spread are recorded.
        A metric whose name is not well known ranks no run until `greater_is_better` is given.
        """
        backend = self._session.backend
        with self._ending_outside_with():
            metric = None if metric is None else checked_text(Argument("metric"), metric)
            if not isinstance(greater_is_better, bool | None):
                raise BadInput(
                    f"greater_is_better must be True or False, not {greater_is_better!r}."
                )
            models.settle_task(backend, scores)
            training = backend.training_set()
            reader = CvReader(training, training.task.under(backend.rules()), greater_is_better)
            self._recorder.scores(reader.read(scores, metric))
        return self.cv

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Record more parameters."""
        self._recorder.params(parameters.store_all("params", params))

    def log(self, *, step: int | None = None, **metrics: float) -> None:
        """Record a point of the learning curves, such as an epoch's losses. They rank nothing.

        Without a step, the numbers are figures of the whole run, such as `cost` and `latency`,
        which the ranking shows beside its score.
        """
        if not metrics:
            raise BadInput("log() takes numbers by name, as in log(step=3, loss=0.41).")
        values = {name: _as_number(name, value) for name, value in metrics.items()}
        self._recorder.step(ev.StepLogged(None if step is None else _checked_step(step), values))

    def note(self, text: str) -> None:
        """Record a remark on the run, unless it has that one already."""
        noted = ev.Noted(checked_text("A note", text))
        if noted.text not in self._record.notes:
            self._recorder.note(noted)

    def withdraw(self, *, reason: str) -> None:
        """Take the run out of the ranking. It stays on the record, and its looks still count."""
        self._recorder.withdraw(checked_text(Argument("reason"), reason))

    @contextmanager
    def _ending_outside_with(self) -> Iterator[None]:
        """End the run after this block, unless an enclosing `with` will end it."""
        try:
            yield
        except BaseException as error:
            if not self._recorder.depth:
                self._recorder.end(error)
            raise
        if not self._recorder.depth:
            self._recorder.end(None)


def _checked_step(step: Any) -> int:
    """Return a step of the learning curves as an int, or raise `BadInput`."""
    if isinstance(step, bool) or not isinstance(step, Integral) or abs(int(step)) >= 2**63:
        raise BadInput(f"step must be a whole number, not {step!r}.")
    return int(step)


def _as_number(name: str, value: Any) -> float:
    """Convert a number of any library, or a tensor of one element, to a float."""
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    raise BadInput(f"{name} must be one number, not {type(value).__name__}.")


def start_run(session: Session, name: str | None, params: Any, tags: Any) -> Run:
    """Record a new run, and return it. `tags` is a word, a list of words, or a dict."""
    if isinstance(tags, str | list | tuple | set):
        words = [tags] if isinstance(tags, str) else tags
        if not all(isinstance(word, Hashable) for word in words):
            raise BadInput("tags must be a word, a list of words, or a dict.")
        tags = dict.fromkeys(words, True)
    started = ev.RunStarted(
        "" if name is None else checked_text("A run's name", name),
        session.split,
        parameters.store_all("params", {} if params is None else params),
        parameters.store_all("tags", {} if tags is None else tags),
        versions=library_versions(),
        pid=os.getpid(),
        process_start=process_start(os.getpid()),
        session=session.id,
    )
    return Run(session.start_run(started))


def is_enclosed() -> bool:
    """Return True if the caller is within a `with study.run(...)`."""
    return bool(_enclosing.get())


def reference_to(session: Session, run: Any) -> RunReference:
    """Return a `run` argument as an id or a name.

    For None, return the id of this study's enclosing run, or None if there is no such run.

    Raises:
        BadInput: If the run or the id belongs to no run of this study.
    """
    backend = session.backend

    def is_of_this_study(each: Run) -> bool:
        own = each._session
        if (own.backend.address, own.backend.name) != (backend.address, backend.name):
            return False
        same_seal = (own.split, own.backend.ledger_id) == (session.split, backend.ledger_id)
        return same_seal or each._recorder.is_recorded()

    if run is None:
        enclosing = next(filter(is_of_this_study, reversed(_enclosing.get())), None)
        return enclosing._recorder.recorded_id() if enclosing else None
    if isinstance(run, str):
        return checked_text(Argument("run"), run)
    if isinstance(run, Run) and is_of_this_study(run):
        return run._recorder.recorded_id()
    if isinstance(run, Integral) and int(run) in backend.runs().runs:
        return int(run)
    raise BadInput(f'run must be a run of "{backend.name}", its id or a name, not {run!r}.')
