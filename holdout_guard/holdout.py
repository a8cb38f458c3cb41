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
    """The rows of a closed holdout with their labels, as `Holdout.close` returns them.

    Attributes:
        X: The features.
        y: The labels.
        predictions: What the model that the report is about predicted in its latest look here, in
            the order of `y`. None if it had no look here, or if that look scored repeats.

    Examples:
        >>> result = study.test.evaluate(model)
        >>> closed = study.test.close(reason="error analysis")
        >>> len(closed.X), len(closed.y), len(closed.predictions)
        (100, 100, 100)
    """

    X: Any
    y: Any
    predictions: Any


class Holdout:
    """A set of sealed rows: the test set, the reserve, or data that was added later.

    You get one from `Study.test`, `Study.reserve` or `Study.add_holdout`. Every attempt to use its
    rows is recorded. An attempt that shows something new about its labels is a look, and is
    counted. By default a holdout allows one look.

    Scoring the same predictions again shows nothing new. Such a replay is free, so you can run a
    script again unchanged. Give your models a `random_state`, so that their predictions repeat.

    Examples:
        >>> first = study.test.evaluate(model)
        >>> again = study.test.evaluate(model)
        >>> again.replay, study.test.looks
        (True, 1)
    """

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._backend, self._name = session, session.backend, name

    def __repr__(self) -> str:
        status = self._status
        return f"<Holdout {self.name!r}, {counted(status.rows, 'row')}. {status.stamp}>"

    @property
    def name(self) -> str:
        """The holdout's name: `"test"`, `"reserve"`, or the one given to `Study.add_holdout`.

        Examples:
            >>> study.test.name
            'test'
        """
        return self._name

    @property
    def looks(self) -> int:
        """The number of looks that the stamp reports.

        It includes the looks at any of these rows under another study or split, and in other clones
        of the project.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> study.test.looks
            1
        """
        return self._status.total_looks

    @property
    def rows(self) -> int:
        """The number of sealed rows.

        Examples:
            >>> study.test.rows
            100
        """
        return self._status.rows

    @property
    def stamp(self) -> str:
        """The sentences that say how often the holdout was viewed, and what that does to a score.

        Examples:
            >>> study.test.stamp
            'Test set never viewed.'
        """
        return self._status.stamp

    @property
    def results(self) -> list[Result]:
        """The `Result` of each earlier look, oldest first. Reading them is not a look.

        Use this to get a score back without running the model again. A look that showed no score,
        such as a declared one, has no result.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> study.test.results[0].score == result.score
            True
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
        """Score a fitted model on this holdout. This is a look, and by default you get only one.

        If an earlier look scored the same predictions, the call is a free replay. The predictions
        are made and checked before any label is read, so a mistake such as a missing column costs
        no look. An exception from your model is raised as it is.

        Args:
            model: A fitted estimator with `predict`, whose probabilities or decision function are
                scored too. Or a PyTorch, Lightning, Keras or Hugging Face network. Or a function of
                `X` that returns predictions or probabilities. If the classes are 0, 1 and so on,
                `predict` may return probabilities, as a LightGBM booster's does, and the likeliest
                class is the prediction.
            reason: Why you look. This goes on the record. The reserve requires one.
            run: The run that made the model, so that the report can check the test score against
                its cross-validation: a `Run`, its id or a name. The default is the enclosing
                `with study.run(...)`, or else the run with the same estimator class and parameters,
                or else a new run. If two such runs differ in their data or their arguments to
                `fit`, a warning asks you to name one.
            transform: A function of `X`, or a fitted transformer, that prepares the features as you
                prepared the training rows. For a folder, it gets the files' paths.
            outputs: What a network returns: `"logits"` or `"probabilities"`. By default its last
                operation tells, and an error asks you if it does not.
            metrics: Further metrics for the same look. Give a list of names, scikit-learn scorers
                and `Metric` objects, or a dict such as `{"name": function}`, where the function
                takes `(y_true, y_pred)` as NumPy arrays. You can add built-in metrics later for
                free, but adding one of your own is another look.
            baseline: A fitted model or its predictions, to compare with in the same look, such as
                the model in production. The default is the best constant prediction.
            by: A column, or a list of columns. The score is also given for each of their values, in
                `Result.slices`, as part of the same look.
            artifact: The file or folder of the saved model. Its SHA-256 goes into the report, so
                that `guard verify` can check a copy. For a folder, a list of its files is hashed.
                The list is sorted by path, and each line has a file's hash, two spaces and its
                relative path. If a replay names another file, the last one stands.

        Returns:
            A `Result`, with the score, its 95% interval and the stamp.

        Raises:
            HoldoutSpent: The holdout has no look left. To go on, seal new data with
                `Study.add_holdout`, use `Study.reserve`, or call `Holdout.allow_reuse`.
            ReserveLocked: This is the reserve, and the test set has not been viewed yet.
            BadInput: An argument or the predictions cannot be used. The message says whether a look
                was spent.
            NotAllowed: You work through a server, and your token does not allow this call.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> result
            accuracy 0.890 (95% interval 0.812 to 0.944, 100 rows). Test set viewed once.
            >>> result.score
            0.89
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
        """Score predictions from any tool. This is a look, and by default you get only one.

        Get the rows to predict from `Holdout.features`. If an earlier look scored the same
        predictions, the call is a free replay. Adding probabilities later is another look, so give
        them at once. Predictions that do not fit the rows cost no look.

        Args:
            predictions: One prediction for each row, in the order of `Holdout.features`: a list, an
                array, a Series, a tensor or a list of tensors. They are matched to the rows in any
                order if they carry a pandas index other than 0 to n-1, the key column, or the keys
                of a dict. The default is the likeliest class according to `proba` or `logits`.
            proba: The predicted probabilities, matched to the rows like `predictions`. Give those
                of the positive class, or one column for each class. The columns are named after the
                classes, or are in the classes' sorted order. The default column numbers of pandas
                do not count as names. Columns that agree with `predictions` only in another order
                are refused.
            logits: A network's raw outputs, laid out like `proba` and given in its place.
            reason: Why you look. This goes on the record. The reserve requires one.
            run: The run that made the predictions, so that the report can check the test score
                against its cross-validation: a `Run`, its id or a name. The default is the
                enclosing `with study.run(...)`.
            metrics: Further metrics for the same look, as for `Holdout.evaluate`.
            baseline: A fitted model or its predictions, to compare with in the same look. The
                default is the best constant prediction.
            by: A column, or a list of columns. The score is also given for each of their values, in
                `Result.slices`.
            artifact: The file or folder of the saved model, whose SHA-256 goes into the report.

        Returns:
            A `Result`, with the score, its 95% interval and the stamp.

        Raises:
            HoldoutSpent: The holdout has no look left. To go on, seal new data with
                `Study.add_holdout`, use `Study.reserve`, or call `Holdout.allow_reuse`.
            ReserveLocked: This is the reserve, and the test set has not been viewed yet.
            BadInput: An argument or the predictions cannot be used. The message says whether a look
                was spent.
            NotAllowed: You work through a server, and your token does not allow this call.

        Examples:
            >>> X = study.test.features()
            >>> study.test.score(model.predict(X), proba=model.predict_proba(X), run="bayes")
            accuracy 0.890 (95% interval 0.812 to 0.944, 100 rows). Test set viewed once.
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
        """Score several seeds of one model as a single look, and return their mean.

        The result never shows which seed did best, so the test set cannot pick one. The same models
        in any order are a free replay. Scoring one of them alone, or adding one, is another look.

        Args:
            models: A list of 2 to 100 fitted models, of any kind that `Holdout.evaluate` takes.
            reason: Why you look. This goes on the record. The reserve requires one.
            run: The run that made the models: a `Run`, its id or a name.
            transform: A function or fitted transformer that prepares the features for every model.
            outputs: What the networks return: `"logits"` or `"probabilities"`.
            metrics: Further metrics for the same look, as for `Holdout.evaluate`.
            baseline: One fitted model or its predictions, to compare with in the same look.
            by: A column, or a list of columns, for whose values the score is also given.
            artifact: The file or folder of the saved models, whose SHA-256 goes into the report.

        Returns:
            A `Result` with the mean of each metric, and the seeds' standard deviation in `std`. Its
            interval allows for both the rows and the seeds.

        Raises:
            HoldoutSpent: The holdout has no look left.
            ReserveLocked: This is the reserve, and the test set has not been viewed yet.
            BadInput: There are too few or too many models, or their predictions cannot be used.

        Examples:
            >>> seeds = [DecisionTreeClassifier(random_state=seed) for seed in range(3)]
            >>> result = study.test.evaluate_repeats([each.fit(*study.train) for each in seeds])
            >>> result.repeats, study.test.looks
            (3, 1)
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
        """Score the predictions of several seeds, or samples of one prompt, as a single look.

        It works like `Holdout.evaluate_repeats`. Each item of the lists has a form that
        `Holdout.score` takes.

        Args:
            predictions: A list with the predictions of each repeat, for 2 to 100 repeats.
            proba: A list with the predicted probabilities of each repeat.
            logits: A list with the raw outputs of each repeat, in place of `proba`.
            reason: Why you look. This goes on the record. The reserve requires one.
            run: The run that made the predictions: a `Run`, its id or a name.
            metrics: Further metrics for the same look, as for `Holdout.evaluate`.
            baseline: One fitted model or its predictions, to compare with in the same look.
            by: A column, or a list of columns, for whose values the score is also given.
            artifact: The file or folder of the saved models, whose SHA-256 goes into the report.

        Returns:
            A `Result` with the mean of each metric, and the repeats' standard deviation in `std`.

        Raises:
            HoldoutSpent: The holdout has no look left.
            ReserveLocked: This is the reserve, and the test set has not been viewed yet.
            BadInput: There are too few or too many repeats, or one does not match the rows.

        Examples:
            >>> X = study.test.features()
            >>> seeds = [DecisionTreeClassifier(random_state=seed) for seed in range(3)]
            >>> samples = [each.fit(*study.train).predict(X) for each in seeds]
            >>> study.test.score_repeats(samples).repeats
            3
        """

        def build(builder: PredictionsBuilder) -> ModelPredictions:
            return repeats.of_predictions(builder, predictions, proba, logits, metrics, baseline)

        return self._look("score", reason, run, build, by, artifact)

    def submit(
        self, predictions: Any, *, proba: Any = None, run: Run | int | str | None = None
    ) -> None:
        """Enter predictions for a contest, to be scored when the holdout is closed.

        This shows nothing, so it is not a look, and it works on a reserve that is still locked.
        Your latest entry replaces your earlier ones. `Holdout.close` scores everyone's entries.

        Args:
            predictions: One prediction for each row, as for `Holdout.score`.
            proba: The predicted probabilities, as for `Holdout.score`.
            run: The run that made the predictions: a `Run`, its id or a name.

        Raises:
            HoldoutSpent: The holdout is closed or retired.
            BadInput: The predictions do not match the rows or the study's labels.

        Examples:
            >>> study.reserve.submit(model.predict(study.reserve.features()))
            >>> study.reserve.looks
            0
        """
        self._submit(run, lambda builder: builder.of_predictions(predictions, proba, None, None))

    def features(self) -> Any:
        """Return the sealed rows without their labels, to predict them for `Holdout.score`.

        This is recorded, but it is not a look.

        Returns:
            `X`, in the same type as the training rows. For a folder, it holds paths that do not
            reveal the classes.

        Examples:
            >>> study.test.features().shape
            (100, 2)
        """
        return self._backend.execute(commands.ReadFeatures(self.name)).native_features()

    def open(self, *, reason: str) -> "OpenedHoldout":
        """Hand out the sealed rows with their labels. Every call is a look, even a repeated one.

        Use this only if your evaluation cannot go through `Holdout.evaluate` or `Holdout.score`.
        The ledger cannot see what you do with the labels, so the stamp says "at least" from then
        on.

        Args:
            reason: Why you need the labels. This goes on the record.

        Returns:
            An `OpenedHoldout`, with `X` and `y`. You can use it in a `with` block.

        Raises:
            HoldoutSpent: The holdout has no look left, or is a ladder that is still open.
            ReserveLocked: This is the reserve, and the test set has not been viewed yet.
            BadInput: The reason is empty.

        Examples:
            >>> with study.test.open(reason="our own evaluation code") as rows:
            ...     result = rows.log(accuracy=model.score(rows.X, rows.y))
            >>> study.test.stamp
            'Test set viewed at least once...'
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
        """Retire the holdout, and return its rows and labels so that you can study the mistakes.

        Earlier scores keep their stamp, and can still be replayed. New looks are refused, even if
        the holdout was never viewed.

        Closing also ends a contest: it shows a ladder's scores, and scores the entries from
        `Holdout.submit`. All entries together take one look. Without entries, closing is not a
        look.

        Args:
            reason: Why you close it. This goes on the record.

        Returns:
            A `ClosedHoldout`, with `X`, `y` and the scored model's `predictions`.

        Raises:
            HoldoutSpent: The holdout was never viewed, and a later period has taken over its rows.
            BadInput: The reason is empty, or an entry no longer fits the rows or the metric.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> closed = study.test.close(reason="error analysis")
            >>> len(closed.X[closed.predictions != closed.y])
            11
        """
        closed = self._close(reason)
        y, predictions = closed.rows.y, closed.predictions
        if predictions is not None and containers.has_index(y):
            predictions = containers.like(y, predictions).set_axis(y.index)
        return ClosedHoldout(closed.rows.native_features(labelled=True), y, predictions)

    def allow_reuse(self, *, reason: str, max_looks: int | None = None) -> None:
        """Allow more looks at a holdout that has none left.

        A score that helped you to choose a model is too high, so every later stamp says that reuse
        was allowed. If you can, use `Study.add_holdout` or `Study.reserve` instead.

        Args:
            reason: Why you reuse the holdout. This goes on the record.
            max_looks: The total number of looks to allow, including those taken so far. It never
                lowers the limit. The default is no limit.

        Raises:
            ReserveLocked: This is the reserve, which can never be reused.
            HoldoutSpent: The holdout is a ladder that is still open, or belongs to an earlier
                period.
            BadInput: The reason is empty, or `max_looks` is not a positive whole number.

        Examples:
            >>> result = study.test.evaluate(tree)
            >>> study.test.allow_reuse(reason="a bug in the features", max_looks=2)
            >>> study.test.evaluate(model).stamp
            'Test set viewed twice, so the score is slightly optimistic...'
        """
        reason = checked_text(_REASON, reason)
        total = None if max_looks is None else checked_looks("max_looks", max_looks)
        self._backend.execute(commands.AllowReuse(self.name, reason, total))

    def declare(self, *, looks: int, reason: str) -> None:
        """Add looks that were taken outside Holdout Guard to the count.

        They count even if they exceed the policy, and they cannot be taken back.

        Within one process every call counts, so a notebook's cell counts each time you run it. A
        new process repeats the same calls for free, so running a script again adds nothing. To
        declare more looks in a new process, give a new reason.

        Args:
            looks: How many looks there were.
            reason: What they were. This goes on the record.

        Raises:
            BadInput: `looks` is not a positive whole number, or the reason is empty.

        Examples:
            >>> study.test.declare(looks=3, reason="scored in an old notebook")
            >>> study.test.looks
            3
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
    """A holdout's rows with their labels, as `Holdout.open` returns them.

    Record what you found with `OpenedHoldout.score` or `OpenedHoldout.log`. The first such call is
    part of the look that opened the rows. Each further call with other values is another look.

    Attributes:
        X: The features.
        y: The labels.

    Examples:
        >>> with study.test.open(reason="a plot of the errors") as rows:
        ...     len(rows.X), len(rows.y)
        (100, 100)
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
        """Score predictions for the opened rows, and record the result.

        Args:
            predictions: One prediction for each row of `X`, as for `Holdout.score`.
            proba: The predicted probabilities, as for `Holdout.score`.

        Returns:
            A `Result`, with the score, its 95% interval and the stamp.

        Raises:
            HoldoutSpent: This would be another look, and the holdout has none left.
            BadInput: The predictions do not match the rows or the study's labels.

        Examples:
            >>> with study.test.open(reason="a plot of the errors") as rows:
            ...     rows.score(model.predict(rows.X)).score
            0.89
        """
        holdout = self._holdout
        builder = holdout._begin("score", self._reason)
        with free_of_charge(holdout._backend, holdout.name, "score"):
            builder.task.require_function()
            submission = builder.of_predictions(predictions, proba, None, None)
        return self._record_scores("open.score", submission, None)

    def log(self, **metrics: float) -> Result:
        """Record scores that you worked out yourself. The report marks them as self-reported.

        Args:
            **metrics: The scores by name, such as `accuracy=0.81`. Include the study's metric.

        Returns:
            A `Result` with these scores and the stamp. It has no interval.

        Raises:
            HoldoutSpent: This would be another look, and the holdout has none left.
            BadInput: A value is not a number, or is impossible for its metric.

        Examples:
            >>> with study.test.open(reason="our own evaluation code") as rows:
            ...     rows.log(accuracy=model.score(rows.X, rows.y)).score
            0.89
        """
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
