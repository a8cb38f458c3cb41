"""`Holdout`, with every way to look at sealed rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any, Literal, Self

from holdout_guard.data.sources import containers
from holdout_guard.data.sources.containers import untensored
from holdout_guard.errors import (
    MOST_CHARACTERS,
    Argument,
    BadInput,
    LeakError,
    NotAllowed,
    add_to,
    checked_looks,
    checked_text,
    warn,
)
from holdout_guard.integrations import repeats
from holdout_guard.integrations.model_predictions import PredictionsBuilder
from holdout_guard.integrations.models import settle_task
from holdout_guard.ledger.artifacts import artifact_at
from holdout_guard.ledger.records import Scores
from holdout_guard.metrics.analysis.slices import checked_columns
from holdout_guard.metrics.builtin import check_range
from holdout_guard.metrics.definition import Metric
from holdout_guard.model_selection.run_recorder import Session
from holdout_guard.result import Result, result_of
from holdout_guard.run import Run, reference_to
from holdout_guard.service import commands
from holdout_guard.service.backend import (
    Backend,
    ClosedRows,
    HoldoutStatus,
    LookOutcome,
    LookRequest,
    MetricFunction,
    ModelPredictions,
    OpenedRows,
)
from holdout_guard.service.recording import declarations
from holdout_guard.text import counted

Metrics = Mapping[str, MetricFunction | Metric] | Sequence[str | Metric | Any] | None
_REASON = Argument("reason")


@dataclass(frozen=True, eq=False)
class ClosedHoldout:
    """A closed holdout's rows with their labels."""

    X: Any
    y: Any
    predictions: Any
    """The latest predictions by the estimate's model, in the order of `y`, or None."""


class Holdout:
    """The test set, the reserve, or fresh data. Every access is recorded; looks are counted."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._backend, self._name = session, session.backend, name

    def __repr__(self) -> str:
        status = self._status
        return f"<Holdout {self.name!r}, {counted(status.rows, 'row')}. {status.stamp}>"

    @property
    def name(self) -> str:
        """ "test", "reserve", or the name that was given to `Study.add_holdout`."""
        return self._name

    @property
    def looks(self) -> int:
        """The count in the stamp: the looks at any of its rows, under any study, split or clone."""
        return self._status.total_looks

    @property
    def rows(self) -> int:
        """The number of sealed rows."""
        return self._status.rows

    @property
    def stamp(self) -> str:
        """The sentences that say how often the holdout was viewed, and what that means."""
        return self._status.stamp

    @property
    def results(self) -> list[Result]:
        """The recorded results of this holdout's looks, oldest first. Reading them is no look.

        A look that showed no score, such as a declared one, has no result.
        """
        summary = self._backend.summary().at_seal(self._backend.sealed)
        status, state, results = self._status, summary.holdouts[self.name], []
        for look in state.looks:
            scores = look.scores(summary.rules)
            if scores is None and look.improved is None:
                continue
            outcome = LookOutcome(
                rules=summary.rules,
                scores=scores or Scores(status.rows),
                replay=False,
                holdout=status,
                total_looks=status.total_looks,
                receipt=summary.receipt,
                improved=look.improved,
                limited=summary.limited and not state.is_disclosed,
            )
            sliced_by = dict.fromkeys(each.by for each in outcome.scores.slices)
            results.append(result_of(outcome, tuple(sliced_by)))
        return results

    def evaluate(
        self,
        model: Any,
        *,
        reason: str | None = None,
        run: Run | int | str | None = None,
        transform: Callable[[Any], Any] | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
        by: str | Sequence[str] | None = None,
        artifact: str | PathLike[str] | None = None,
    ) -> Result:
        """Score a model on this holdout. That is a look, or a free replay of known predictions.

        Args:
            model: A fitted model, or a function that turns X into predictions.
            reason: Why you look. It goes on the record, and the reserve needs one.
            run: The run that made the model: a `Run`, its id or a name. The default is the
                enclosing `with study.run()`.
            transform: A function that prepares the features as the training rows were prepared.
            outputs: What a network gives, where its last operation does not show that.
            metrics: More metrics: built-in names, `Metric`s, or functions of (y_true, y_pred) by
                name.
            baseline: A fitted model, or its predictions, to compare with.
            by: Columns for whose values the score is given too, as part of the same look.
            artifact: The file or folder of the saved model. Its SHA-256 goes into the look.

        Returns:
            The scores, with the stamp that says how often the holdout was viewed.

        Raises:
            HoldoutSpent: If the policy allows no further look.
            ReserveLocked: If this is the reserve, and it may not be viewed yet.
            BadInput: If the arguments or the predictions cannot be used. Its message says whether a
                look was spent.
        """
        settle_task(self._backend, model)
        return self._look(
            "evaluate",
            reason,
            run,
            lambda b: b.of_model(model, transform, metrics, baseline, outputs),
            by,
            artifact,
        )

    def score(
        self,
        predictions: Any = None,
        *,
        proba: Any = None,
        logits: Any = None,
        reason: str | None = None,
        run: Run | int | str | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
        by: str | Sequence[str] | None = None,
        artifact: str | PathLike[str] | None = None,
    ) -> Result:
        """Score predictions. That is a look, or a free replay of known predictions.

        Args:
            predictions: One for each row of `features()`, in that order or under that index.
                The default is the likeliest class by `proba` or `logits`.
            proba: The positive class's probabilities, or a column for each class in sorted order.
            logits: A network's raw outputs, laid out like `proba` and given in its place.
            reason: Why you look. It goes on the record, and the reserve needs one.
            run: The run that made the model: a `Run`, its id or a name. The default is the
                enclosing `with study.run()`.
            metrics: More metrics: built-in names, `Metric`s, or functions of (y_true, y_pred) by
                name.
            baseline: A fitted model, or its predictions, to compare with.
            by: Columns for whose values the score is given too, as part of the same look.
            artifact: The file or folder of the saved model. Its SHA-256 goes into the look.

        Returns:
            The scores, with the stamp that says how often the holdout was viewed.

        Raises:
            HoldoutSpent: If the policy allows no further look.
            ReserveLocked: If this is the reserve, and it may not be viewed yet.
            BadInput: If the arguments or the predictions cannot be used. Its message says whether a
                look was spent.
        """
        return self._look(
            "score",
            reason,
            run,
            lambda b: b.of_predictions(predictions, proba, metrics, baseline, logits),
            by,
            artifact,
        )

    def evaluate_repeats(
        self,
        models: Sequence[Any],
        *,
        reason: str | None = None,
        run: Run | int | str | None = None,
        transform: Callable[[Any], Any] | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
        by: str | Sequence[str] | None = None,
        artifact: str | PathLike[str] | None = None,
    ) -> Result:
        """Score several seeds of one configuration as one look, which never shows the best of them.

        `models` is a list of fitted models. The other arguments and the errors are `evaluate`'s.

        Returns:
            The mean scores, with `std` and `repeats`. The interval allows for rows and seeds.
        """
        if isinstance(models, list | tuple) and models:
            settle_task(self._backend, models[0])

        def build(builder: PredictionsBuilder) -> ModelPredictions:
            return repeats.of_models(builder, models, transform, metrics, baseline, outputs)

        return self._look("evaluate", reason, run, build, by, artifact)

    def score_repeats(
        self,
        predictions: Sequence[Any] | None = None,
        *,
        proba: Sequence[Any] | None = None,
        logits: Sequence[Any] | None = None,
        reason: str | None = None,
        run: Run | int | str | None = None,
        metrics: Metrics = None,
        baseline: Any = None,
        by: str | Sequence[str] | None = None,
        artifact: str | PathLike[str] | None = None,
    ) -> Result:
        """Score the predictions of several seeds or samples as one look, like `evaluate_repeats`.

        `predictions`, `proba` and `logits` are lists, with what `score` takes for each repeat.
        """

        def build(builder: PredictionsBuilder) -> ModelPredictions:
            return repeats.of_predictions(builder, predictions, proba, logits, metrics, baseline)

        return self._look("score", reason, run, build, by, artifact)

    def submit(
        self, predictions: Any, *, proba: Any = None, run: Run | int | str | None = None
    ) -> None:
        """Enter predictions, in the form that `score` takes. It shows nothing, and is no look.

        An author's latest entry stands, and `close` scores all that stand.
        """
        self._submit(run, lambda builder: builder.of_predictions(predictions, proba, None, None))

    def features(self) -> Any:
        """Return the rows without their labels. This is recorded, but it is not a look."""
        return self._backend.execute(commands.ReadFeatures(self.name)).native_features()

    def open(self, *, reason: str) -> "OpenedHoldout":
        """Hand out the rows with their labels. That is always a look, and never a replay.

        Returns:
            An object with `X` and `y`, whose `score` or `log` records what you found.

        Raises:
            HoldoutSpent: If the policy allows no further look.
        """
        rows = self._begin("open", reason).rows
        with free_of_charge(self._backend, self.name, "open"):
            rows.native_features()  # A source that has changed must fail before the look is spent.
            why, run = checked_text(_REASON, reason), reference_to(self._session, None)
        opened = self._backend.execute(
            commands.OpenHoldout(self.name, LookRequest("opened", "open", why, run))
        )
        _warn_of_reuse(opened.holdout)
        return OpenedHoldout(self, why, opened)

    def close(self, *, reason: str) -> ClosedHoldout:
        """Retire the holdout, and hand out its rows for error analysis.

        Closing shows a ladder's scores. It is no look, unless there are entries: they take one look
        in all.

        Returns:
            The rows as `X` and `y`, with the `predictions` of the estimate's model if there are
                any.
        """
        closed = self._close(reason)
        y, predictions = closed.rows.y, closed.predictions
        if predictions is not None and containers.has_index(y):
            predictions = containers.like(y, predictions).set_axis(y.index)
        return ClosedHoldout(closed.rows.native_features(labelled=True), y, predictions)

    def allow_reuse(self, *, reason: str, max_looks: int | None = None) -> None:
        """Allow further looks. Every stamp will say so.

        Args:
            reason: Why the holdout is reused. It goes on the record.
            max_looks: The total to allow, with the looks so far. The default is no limit.

        Raises:
            ReserveLocked: For the reserve, which allows one look only.
            HoldoutSpent: For a retired holdout or an open ladder.
        """
        reason = checked_text(_REASON, reason)
        total = None if max_looks is None else checked_looks("max_looks", max_looks)
        self._backend.execute(commands.AllowReuse(self.name, reason, total))

    def declare(self, *, looks: int, reason: str) -> None:
        """Record looks that were taken outside the ledger. They count, even beyond the policy.

        Every call in a process counts, so a notebook's cell counts each time that it is run. A
        script that is run again in a new process adds nothing: to declare more, give a new reason.
        """
        count, why = checked_looks("looks", looks), checked_text(_REASON, reason)
        declaration = (self._backend.address, self._status.spec.id, count, why)
        with declarations.numbered(declaration) as occurrence:
            self._declare(count, why, occurrence)

    def _declare(self, looks: int, reason: str, occurrence: int = 1) -> None:
        """Record a declaration, unless an equal one with this number is on the record."""
        count, why = checked_looks("looks", looks), checked_text(_REASON, reason)
        self._backend.execute(commands.DeclareLooks(self.name, count, why, occurrence))

    @property
    def _status(self) -> HoldoutStatus:
        return self._backend.holdouts()[self.name]

    def _close(self, reason: str) -> ClosedRows:
        """Close the holdout, and return its rows in their stored form."""
        why = checked_text(_REASON, reason)
        return self._backend.execute(commands.CloseHoldout(self.name, why))

    def _begin(self, call: str, reason: Any) -> PredictionsBuilder:
        """Get the features for a look, and return the builder that checks predictions for them."""
        self._session.catch_up()
        why = reason[:MOST_CHARACTERS] if isinstance(reason, str) else None
        rules, rows = self._backend.execute(commands.BeginLook(self.name, call, why))
        columns = self._backend.sealed.version.columns
        training = self._backend.training_set()
        sealed = tuple(part.rows for part in self._backend.sealed.version.holdouts.values())
        return PredictionsBuilder(training, training.task.under(rules), rows, columns, sealed)

    def _look(
        self,
        call: str,
        reason: str | None,
        run: Any,
        build: Callable[[PredictionsBuilder], ModelPredictions],
        by: Any = None,
        artifact: str | PathLike[str] | None = None,
    ) -> Result:
        """Make and check the predictions without any label, and then take the look."""
        builder = self._begin(call, reason)
        with free_of_charge(self._backend, self.name, call):
            if reason is None and self.name == "reserve":
                rule = "The reserve can be viewed only once, so it needs a "
                raise BadInput(rule, Argument("reason", "..."), ".")
            why = None if reason is None else checked_text(_REASON, reason)
            reference = reference_to(self._session, run)
            self._backend.execute(commands.RequireMetric(builder.task.rules))
            columns = checked_columns(by, builder.rows.X)
            saved = None if artifact is None else artifact_at(artifact)
            request = LookRequest(
                "scored", call, why, reference, build(builder), by=columns, artifact=saved
            )
        return self._result(request)

    def _submit(self, run: Any, build: Callable[[PredictionsBuilder], ModelPredictions]) -> bool:
        """Make the predictions, and store them as an entry. Return False if that entry stood."""
        builder = self._begin("submit", None)
        with free_of_charge(self._backend, self.name, "submit"):
            reference = reference_to(self._session, run)
            request = LookRequest("scored", "submit", None, reference, build(builder))
        return self._backend.execute(commands.SubmitEntry(self.name, request))

    def _result(self, request: LookRequest) -> Result:
        """Take the look, warn if it reuses the holdout, and return its result."""
        outcome = self._backend.execute(commands.TakeLook(self.name, request))
        if not outcome.replay and request.completes is None:
            _warn_of_reuse(outcome.holdout)
        return result_of(outcome, request.by)


class OpenedHoldout:
    """A holdout's rows with their labels.

    The first call to `score` or `log` is part of the look that opened them. Each further one
    with other values is another look.
    """

    def __init__(self, holdout: Holdout, reason: str, opened: OpenedRows) -> None:
        self._holdout, self._reason = holdout, reason
        self._incomplete_look: int | None = opened.look
        self.X: Any = opened.rows.native_features(labelled=True)
        self.y: Any = opened.rows.y

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def score(self, predictions: Any, *, proba: Any = None) -> Result:
        """Score predictions for these rows."""
        holdout = self._holdout
        builder = holdout._begin("score", self._reason)
        with free_of_charge(holdout._backend, holdout.name, "score"):
            builder.task.require_function()
            submission = builder.of_predictions(predictions, proba, None, None)
        return self._record_scores("open.score", submission, None)

    def log(self, **metrics: float) -> Result:
        """Record scores that you worked out yourself. They are marked as self-reported."""
        with free_of_charge(self._holdout._backend, self._holdout.name, "log"):
            metrics = {
                checked_text("A metric's name", k): untensored(v) for k, v in metrics.items()
            }
            if not metrics or not all(isinstance(value, Real) for value in metrics.values()):
                raise BadInput("log() takes numbers by name, as in log(accuracy=0.81).")
            for name, value in metrics.items():
                check_range(name, [value])
        return self._record_scores("open.log", None, {k: float(v) for k, v in metrics.items()})

    def _record_scores(
        self, call: str, submission: ModelPredictions | None, reported: dict[str, float] | None
    ) -> Result:
        """Complete the look that opened the rows or, after the first call, take another look."""
        run = reference_to(self._holdout._session, None)
        look, self._incomplete_look = self._incomplete_look, None
        request = LookRequest("opened", call, self._reason, run, submission, reported, look)
        return self._holdout._result(request)


@contextmanager
def free_of_charge(backend: Backend, holdout: str, call: str) -> Iterator[None]:
    """Wrap work that needs no sealed label. An error in it is recorded, and spends no look."""
    try:
        yield
    except (LeakError, NotAllowed):
        raise  # A refusal, which is on the record already.
    except Exception as error:
        backend.execute(commands.RecordFailure(holdout, call, type(error).__name__))
        if isinstance(error, BadInput):
            add_to(error, " No look was spent.")
        else:
            error.add_note("Holdout Guard: no look was spent.")
        raise


def _warn_of_reuse(holdout: HoldoutStatus) -> None:
    """Warn with the stamp, if the holdout has now shown scores more than once."""
    if holdout.looks > 1 and not holdout.hides_scores:
        warn(holdout.stamp)
