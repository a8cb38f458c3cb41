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
    """One metric's cross-validation scores, as `Run.cv` holds them.

    Attributes:
        folds: The score on each fold's held-out rows.
        mean: The mean of those scores.
        std: Their standard deviation, with ddof=0 as in scikit-learn's searches.
        training_folds: Each fold's score on the rows that it was fitted on. These show overfitting,
            and estimate nothing.

    Examples:
        >>> accuracy = study.run().cross_validate(GaussianNB())["accuracy"]
        >>> len(accuracy.folds), round(accuracy.mean, 2)
        (5, 0.87)
    """

    folds: list[float]
    mean: float
    std: float
    training_folds: list[float]


class Run:
    """The record of one model that you tried, with its parameters and its scores.

    `Study.run` starts a run. Nothing that you do with a run is a look. Each run records its author,
    host, script, git commit, whether there were uncommitted changes, and library versions. The
    author is the environment variable `GUARD_AUTHOR`, or else your login name. When runs come
    faster than one a second, git is asked once a second.

    A run is one model. Once it has scores, any of these starts a new run of the same name: another
    estimator, other scores for the same metric, or another value for a parameter that was logged
    before the scores.

    In a `with` block, an exception marks the run as failed, and Ctrl-C marks it as interrupted. The
    exception is raised as usual. Outside a block, a run is finished once it has scores.

    Examples:
        >>> with study.run("bayes") as run:
        ...     scores = run.cross_validate(GaussianNB())
        >>> run.name, run.status
        ('bayes', 'finished')
    """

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
        """The run's number. Names may repeat, but an id is unique in the ledger.

        Examples:
            >>> study.run("bayes").id < study.run("tree").id
            True
        """
        return self._recorder.id

    @property
    def name(self) -> str:
        """The name that you gave the run, or else one that was made from its model.

        Examples:
            >>> run = study.run()
            >>> scores = run.cross_validate(GaussianNB())
            >>> run.name
            'GaussianNB'
        """
        return self._record.name

    @property
    def status(self) -> str:
        """How the run stands, in one word.

        It is `"running"`, `"finished"`, `"failed"`, `"interrupted"`, `"withdrawn"`, or `"pruned"`
        after Optuna's `TrialPruned`. If a run's process was killed, the run shows as interrupted on
        the machine where it ran.

        Examples:
            >>> study.run("bayes").status
            'running'
        """
        return self._recorder.status

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that you logged and the estimator's own, as a dict.

        Nested estimators, functions and other objects are described as text.

        Examples:
            >>> run = study.run()
            >>> scores = run.cross_validate(tree)
            >>> run.params["max_depth"]
            1
        """
        return {name: parameters.restore(value) for name, value in self._record.params.items()}

    @property
    def tags(self) -> dict[str, Any]:
        """The tags that the run was started with, as a dict. A bare word has the value True.

        Examples:
            >>> study.run("bayes", tags=["quick"]).tags
            {'quick': True}
        """
        return {name: parameters.restore(v) for name, v in self._record.started.tags.items()}

    @property
    def cv(self) -> dict[str, CvScore]:
        """The run's scores, as a dict from each metric's name to its `CvScore`.

        Examples:
            >>> run = study.run("forest")
            >>> scores = run.log_cv([0.8, 0.9])
            >>> run.cv["accuracy"].folds
            [0.8, 0.9]
        """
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
        """Cross-validate an estimator on the training rows, and record it. This is not a look.

        The run also keeps the training scores and the out-of-fold predictions, for `guard show`. It
        lists the columns that the model used, if the study has at most 1,000.

        Two kinds of run would have a flattering score, so they are not ranked:

        - One that leaves out training rows, beside runs that validate on more rows. To drop rows
          from fitting alone, pass all rows, and give `cv` as pairs of positions to fit on and
          positions to validate on.
        - One with a `FrozenEstimator` that was fitted on the study's rows.

        Args:
            estimator: A scikit-learn estimator, pipeline or search. Each fold fits a clone of it.
            X: The features. The default is those of `Study.train`, and you can pass features that
                you made from them. If the study has groups or time, keep the rows' pandas index or
                their order.
            y: The labels for `X`. They must be the study's target, on its own scale.
            cv: A number of folds, a scikit-learn splitter, or pairs of positions. The default is
                the five folds of `Study.cv`.
            scoring: The metrics to record, in any form that scikit-learn's `cross_validate` takes.
                The study's metric is always recorded. The default adds the usual metrics of the
                task.
            n_jobs: How many folds to fit in parallel. -1 uses all cores.
            groups: A group for each row, for the splitter. The study's own groups need no passing.
            params: Arguments for the estimator's `fit`, such as `{"sample_weight": study.weights}`.

        Returns:
            A dict from each metric's name to its `CvScore`. It is also `Run.cv`.

        Raises:
            LeakError: `X` holds sealed rows. Nothing is fitted.
            BadInput: `y` is not the study's target, or another argument cannot be used.

        Examples:
            >>> scores = study.run("bayes").cross_validate(GaussianNB())
            >>> round(scores["accuracy"].mean, 2)
            0.87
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
        """Score predictions for the training rows, as from a prompt or a rule. This is not a look.

        Use it only for a model that was not fitted on these rows. The predictions are scored on
        each fold of `Study.cv`, so that the run ranks beside cross-validated runs.

        Args:
            predictions: One prediction for each row of `Study.train`, in a form that
                `Holdout.score` takes.
            proba: The predicted probabilities, as for `Holdout.score`.

        Returns:
            A dict from each metric's name to its `CvScore`. It is also `Run.cv`.

        Raises:
            BadInput: The predictions do not match the rows or the study's labels.

        Examples:
            >>> X, y = study.train
            >>> scores = study.run("rule").score((X["mean radius"] < 15).astype(int))
            >>> round(scores["accuracy"].mean, 2)
            0.88
        """
        return self._score(lambda builder: builder.of_predictions(predictions, proba, None, None))

    def score_repeats(
        self, predictions: Sequence[Any] | None = None, *, proba: Sequence[Any] | None = None
    ) -> dict[str, CvScore]:
        """Score several samples of one prompt on the training rows. This is not a look.

        It works like `Run.score`, and each fold's score is the mean over the repeats.

        Args:
            predictions: A list with the predictions of each repeat, for 2 to 100 repeats.
            proba: A list with the predicted probabilities of each repeat.

        Returns:
            A dict from each metric's name to its `CvScore`. It is also `Run.cv`.

        Raises:
            BadInput: There are too few or too many repeats, or one does not match the rows.

        Examples:
            >>> X, y = study.train
            >>> samples = [(X["mean radius"] < limit).astype(int) for limit in (14, 15)]
            >>> round(study.run("rule").score_repeats(samples)["accuracy"].mean, 2)
            0.86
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
        """Score a fitted model or its predictions on the validation set. This is not a look.

        Call it for each checkpoint of a network. The run is ranked by its best checkpoint. The best
        of many scores is partly luck, so the report allows for how many there were.

        Args:
            model: A fitted model of any kind that `Holdout.evaluate` takes, or one prediction for
                each row of `Study.validation`.
            proba: Predicted probabilities, as for `Holdout.score`. Do not give them with a model.
            logits: A network's raw outputs, in place of `proba`.
            transform: A function or fitted transformer that prepares the features for the model.
            outputs: `"logits"` or `"probabilities"`: what the network returns, as for
                `Holdout.evaluate`.
            step: The checkpoint's place on the learning curves, such as its epoch. The default is
                the last step that you gave to `Run.log`.

        Returns:
            This checkpoint's scores, as a dict from each metric's name to a number.

        Raises:
            BadInput: The study has no validation set, or the predictions cannot be used.

        Examples:
            >>> study.run("bayes").validate(model)["accuracy"]
            0.9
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
        """Record cross-validation scores that you worked out elsewhere. This is not a look.

        To rank runs by a metric, Holdout Guard must know whether greater is better. It learns that
        from `greater_is_better`, from the scorer, or from a well-known name such as `MAE`. A metric
        of unknown direction ranks no run. docs/reference/metrics.md has the rules.

        Args:
            scores: A list with one score for each fold, a dict of such lists by metric, the dict
                from scikit-learn's `cross_validate`, a fitted search such as `GridSearchCV`, or the
                result of `lightgbm.cv` or `xgboost.cv`, whose last round is recorded. For a search,
                this run becomes the best candidate, and the others become runs named `NAME/2` and
                so on. A halving search's early rounds are recorded as `METRIC@RESOURCES`, and are
                not ranked.
            metric: The name of the metric that the scores measure. For a list, the default is the
                study's metric. Give it too if scikit-learn's dict has only `test_score`.
            greater_is_better: Whether a greater score is better, for a metric that is not well
                known.

        Returns:
            A dict from each metric's name to its `CvScore`. It is also `Run.cv`.

        Raises:
            BadInput: The scores have another form, or are impossible for the metric.

        Examples:
            >>> scores = study.run("forest").log_cv([0.91, 0.88, 0.94])
            >>> round(scores["accuracy"].mean, 2)
            0.91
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
        """Record more parameters of the run.

        Args:
            params: The values by name. An object that is not plain data is described as text.

        Raises:
            BadInput: `params` is not a dict.

        Examples:
            >>> run = study.run("network")
            >>> run.log_params({"layers": 3})
            >>> run.params
            {'layers': 3}
        """
        self._recorder.params(parameters.store_all("params", params))

    def log(self, *, step: int | None = None, **metrics: float) -> None:
        """Record a point of the learning curves, or figures such as the run's cost.

        These numbers never rank a run. The HTML report plots the curves. A point reaches the disk
        within about a second, so a killed process loses only the end of a curve.

        Args:
            step: The point's place on the curves, such as the epoch. Without it, the numbers
                describe the whole run, and the ranking shows them beside its score.
            **metrics: The numbers by name, such as `loss=0.41`. A tensor of one element will do.

        Raises:
            BadInput: There is no number, a value is not one number, or `step` is not a whole
                number.

        Examples:
            >>> run = study.run("network")
            >>> run.log(step=1, loss=0.41)
            >>> run.log(cost=0.12, latency=0.8)
        """
        if not metrics:
            raise BadInput("log() takes numbers by name, as in log(step=3, loss=0.41).")
        values = {name: _as_number(name, value) for name, value in metrics.items()}
        self._recorder.step(ev.StepLogged(None if step is None else _checked_step(step), values))

    def note(self, text: str) -> None:
        """Record a remark about the run, which `guard show` prints.

        Args:
            text: The remark. One that the run has already is not added again.

        Raises:
            BadInput: The text is empty or too long.

        Examples:
            >>> study.run("network").note("The loss was still falling.")
        """
        noted = ev.Noted(checked_text("A note", text))
        if noted.text not in self._record.notes:
            self._recorder.note(noted)

    def withdraw(self, *, reason: str) -> None:
        """Take the run out of the ranking, for example because a feature leaked the label.

        Its repeats and the other candidates of its search are withdrawn with it. The run stays on
        the record, and its looks still count.

        Args:
            reason: Why you withdraw it. This goes on the record.

        Raises:
            BadInput: The reason is empty.

        Examples:
            >>> run = study.run("too good")
            >>> scores = run.log_cv([0.99, 1.0, 0.99])
            >>> run.withdraw(reason="a feature leaked the label")
            >>> run.status
            'withdrawn'
        """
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
