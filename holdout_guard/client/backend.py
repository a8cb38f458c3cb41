"""The backend for a ledger that `guard serve` keeps. The server applies every rule."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np

from holdout_guard.client import downloads, messages
from holdout_guard.client.connection import Connection
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.sources import containers, serialization
from holdout_guard.data.sources.serialization import BlockArray
from holdout_guard.errors import BadInput, Either, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Interval, Scores, ScoringRules, StoredRows
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage import codec
from holdout_guard.ledger.storage.blobs import decrypt
from holdout_guard.metrics.custom import RowMetric
from holdout_guard.metrics.definition import Metric
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.metrics.probabilities import LargeTable, Probabilities
from holdout_guard.metrics.tasks import task_of
from holdout_guard.metrics.uncertainty.resampling import Floats
from holdout_guard.progress import with_progress
from holdout_guard.service import commands, metric_identity
from holdout_guard.service.backend import (
    Answer,
    Backend,
    Command,
    HoldoutStatus,
    LookOutcome,
    LookRequest,
    MetricFunction,
    PinnedSeal,
)
from holdout_guard.service.training_set import TrainingSet

_MOST_CELLS_AS_JSON = 2**14
"""Larger tables of probabilities are attached: JSON takes far longer to read than to score."""


class RemoteBackend(Backend):
    """Turns commands into requests to a server, under the API token in GUARD_TOKEN."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        numbered_seal: tuple[int, ev.Sealed],
        function: MetricFunction | None = None,
    ) -> None:
        self._seal_number, sealed = numbered_seal
        if_seal_is_lost = (
            f'The server at {connection.url} no longer has the study "{name}" as you loaded '
            "it. Load the study again."
        )
        super().__init__(PinnedSeal(name, sealed, if_seal_is_lost), connection.url)
        self._connection, self._function = connection, function
        self._features: dict[StoredRows, RowSet] = {}
        self._begun: dict[str, tuple[ScoringRules, HoldoutStatus]] = {}
        """The rules and the status of each holdout, as the last `BeginLook` found them."""

    def __reduce__(self) -> tuple[type["RemoteBackend"], tuple[object, ...]]:
        numbered_seal = (self._seal_number, self.sealed)
        return RemoteBackend, (self._connection, self.name, numbered_seal, self._function)

    @classmethod
    def load(
        cls, connection: Connection, name: str | None, metric: Metric | None
    ) -> "RemoteBackend":
        """Return the backend of a study as it was last sealed. `metric` is for training rows."""
        view = connection.redacted_view()
        name = view.study_name(name)
        number, sealed = view.history().latest_seal(name)
        if metric:
            # A probe of the metric needs the training rows in the owner's order, which is secret.
            metric_identity.require_same(lambda _: None, sealed.rules, metric)
        return cls(connection, name, (number, sealed), metric.function if metric else None)

    def records(self) -> RedactedView:
        return self._connection.redacted_view()

    def training_set(self) -> TrainingSet:
        return self._training

    def holdout_features(self, holdout: str) -> RowSet:
        return self._cached_features(holdout, self.sealed.version.holdouts[holdout])

    def execute(self, command: Command[Answer]) -> Answer:
        send = self._SENDERS.get(type(command))
        if send is None:
            call, holdout = command.refused_as()
            self._connection.refuse(call, self.name, holdout)
        answer: Answer = send(self, command)
        return answer

    def _read_features(self, command: commands.ReadFeatures) -> RowSet:
        return self._download("features", command.holdout)

    def _begin_look(self, command: commands.BeginLook) -> tuple[ScoringRules, RowSet]:
        holdout, call = command.holdout, command.call
        if call == "open" or (holdout == "reserve" and call != "submit"):
            self._connection.refuse(call, self.name, holdout)
        stored = self.sealed.version.holdouts.get(holdout)
        # Once a look has fixed the rules, a request for the history can be saved. If the rows
        # have changed since, the server refuses the look.
        if stored is None or not self._has_fixed_rules(holdout):
            history = self.records().history()
            state = self.seal.holdouts(history)[holdout]
            stored = self.seal.part(state)
            self._begun[holdout] = (
                self.seal.rules(history),
                HoldoutStatus.of(history, state, stored),
            )
        # The user's model may change the rows, so it gets a copy.
        rows = self._cached_features(holdout, stored).take(np.arange(stored.rows))
        return self._begun[holdout][0], rows

    def _has_fixed_rules(self, holdout: str) -> bool:
        """Return True if an earlier `BeginLook` found that the holdout had shown a score."""
        if holdout not in self._begun:
            return False
        _, status = self._begun[holdout]
        return status.looks > 0 and not status.hides_scores

    def _require_metric(self, command: commands.RequireMetric) -> None:
        """Do nothing: a server that lacks the metric refuses the look before it is spent."""

    def _take_look(self, command: commands.TakeLook) -> LookOutcome:
        feedback = self._post_predictions("looks", command, messages.Feedback)
        _repeat_warnings(feedback.warnings)
        (rules, status), submission = self._begun[command.holdout], command.request.submission
        assert submission is not None
        scores = Scores(
            status.rows,
            {} if feedback.score is None else {rules.metric: feedback.score},
            interval=feedback.interval and Interval(*feedback.interval, exact=True),
            rounded=True,
            repeats=len(submission.predicted.predictions.each_repeat),
        )
        return LookOutcome(
            rules=rules,
            scores=scores,
            replay=feedback.replay,
            holdout=replace(status, looks=feedback.looks, stamp=feedback.stamp),
            total_looks=feedback.total_looks,
            receipt=feedback.receipt,
            improved=feedback.improved,
            limited=True,
        )

    def _submit_entry(self, command: commands.SubmitEntry) -> bool:
        entered = self._post_predictions("entries", command, messages.EntryFeedback)
        _repeat_warnings(entered.warnings)
        return entered.new

    def _record_failure(self, command: commands.RecordFailure) -> None:
        error = command.error[: messages.MOST_WORD_CHARACTERS]
        attempt = messages.Attempt(self.name, command.holdout, call=command.call, error=error)
        self._connection.post("failures", attempt, bytes)

    def _settle_task(self, command: commands.SettleTask) -> None:
        """Raise `BadInput` for a classifier, since only the owner can change the study's task."""
        if command.classes:
            raise BadInput(
                f'"{self.name}" is scored as a regression, and this model is a classifier. If the '
                'labels are classes, ask the owner to seal the study with task="multiclass".'
            )

    def _start_run(self, command: commands.StartRun) -> RunRecord:
        message = messages.RunStart(self.name, started=command.started)
        return self._connection.post("runs", message, RunRecord)

    def _update_run(self, command: commands.UpdateRun) -> RunRecord:
        update = command.update
        event, blobs = update.event, update.blobs
        if isinstance(event, ev.CvRecorded) and any(
            blob.digest == event.predictions and _is_too_large(decrypt(blob)) for blob in blobs
        ):
            warn(
                "The run's out-of-fold predictions are too large for a server, so only its "
                "scores were recorded. You need not do anything: the run is ranked as usual."
            )
            blobs = tuple(blob for blob in blobs if blob.digest != event.predictions)
            event = event.replace(predictions=None)
        message = messages.RunStep(
            self.name,
            run=update.run.id,
            began=update.run.at,
            kind=event.KIND if event else None,
            event=msgspec.json.decode(codec.encode(event or {})),
            blobs=blobs,
            siblings=update.siblings,
            next_params=update.next_params,
        )
        return self._connection.post("run-events", message, RunRecord)

    def _score_training_rows(self, command: commands.ScoreTrainingRows) -> Floats:
        """Score the rows in this process, which has their labels. No score is stored."""
        metric = self._training.task.under(self.rules()).metric()
        assert isinstance(metric, RowMetric)
        count = len(command.y_true)
        features = [None] * count
        if metric.spec.takes_row:
            features = containers.records(command.rows.X, np.arange(count))
        rows = zip(metric.pairs(command.y_true, command.predictions), features, strict=True)
        return np.array(
            [metric.of_row(*pair, row) for pair, row in with_progress(rows, metric.name, count)]
        )

    def _choose_run(self, command: commands.ChooseRun) -> None:
        message = messages.Runs(self.name, run=command.run)
        self._connection.post("choices", message, bytes, repeatable=True)

    def _compare_runs(self, command: commands.CompareRuns) -> ev.Compared:
        message = messages.Runs(self.name, run=command.a, other=command.b)
        return self._connection.post("comparisons", message, ev.Compared, repeatable=True)

    _SENDERS: ClassVar[dict[type, Callable[..., Any]]] = {
        commands.ReadFeatures: _read_features,
        commands.BeginLook: _begin_look,
        commands.RequireMetric: _require_metric,
        commands.TakeLook: _take_look,
        commands.SubmitEntry: _submit_entry,
        commands.RecordFailure: _record_failure,
        commands.SettleTask: _settle_task,
        commands.StartRun: _start_run,
        commands.UpdateRun: _update_run,
        commands.ScoreTrainingRows: _score_training_rows,
        commands.ChooseRun: _choose_run,
        commands.CompareRuns: _compare_runs,
    }
    """How each of a modeller's commands is carried out. The server refuses any other."""

    @cached_property
    def _training(self) -> TrainingSet:
        task = task_of(self.sealed.rules, self._function)
        return TrainingSet.of(self._download("training-rows"), task, self.sealed)

    def _cached_features(self, holdout: str, stored: StoredRows) -> RowSet:
        """Return a holdout's features, which are downloaded once for each version of its rows."""
        if stored not in self._features:
            self._features[stored] = self._download("features", holdout)
        return self._features[stored]

    def _download(self, route: str, holdout: str = "test") -> RowSet:
        subject = messages.Subject(self.name, holdout, self._seal_number)
        packed = self._connection.get(route, subject, bytes)
        rows = RowSet.from_document(serialization.unpack(packed))

        def fetch(hashes: list[str]) -> list[bytes]:
            wanted = messages.Files(
                self.name, holdout, self._seal_number, tuple(hashes), route == "training-rows"
            )
            answer = self._connection.post("files", wanted, bytes, repeatable=True)
            return msgspec.msgpack.decode(answer, type=list[bytes])

        return downloads.with_local_files(rows, f"{self.address} {self.name}", fetch)

    def _post_predictions(
        self, route: str, command: commands.TakeLook | commands.SubmitEntry, answer: type[Answer]
    ) -> Answer:
        """Send a look or an entry, and return the answer."""
        tables: list[BlockArray] = []
        message = self._look_message(command.holdout, command.request, tables)
        return self._connection.post(route, message, answer, repeatable=True, tables=tables)

    def _look_message(
        self, holdout: str, request: LookRequest, tables: list[BlockArray]
    ) -> messages.LookMessage:
        """Return the request as a message. Slices and extra metric functions are refused."""
        given, (rules, _) = request.submission, self._begun[holdout]
        assert given is not None
        if request.by or given.custom_metrics:
            self._connection.refuse("slices" if request.by else "metrics", self.name, holdout)
        baseline = given.predicted.baseline
        return messages.LookMessage(
            self.name,
            holdout,
            self._seal_number,
            predictions=as_message(rules, given.predicted.predictions, tables),
            call=request.call,
            reason=request.reason,
            run=request.run,
            metrics=given.metrics,
            baseline=as_message(rules, baseline, tables) if baseline else None,
            baseline_name=given.baseline_name,
            model=given.model,
            params=given.params,
            inputs=given.inputs,
            seen=(given.rows_seen, given.weight_seen),
            baseline_seen=given.baseline_seen,
            artifact=request.artifact,
        )


def as_message(
    rules: ScoringRules, predictions: Predictions, tables: list[BlockArray] | None = None
) -> messages.Predicted:
    """Return predictions as JSON values, with each class under its own label.

    If `tables` is given, many probabilities are appended to it, to be attached to the message.

    Raises:
        BadInput: If a freeform answer would not survive the trip through JSON.
    """
    if predictions.repeats:
        first, *further = (as_message(rules, each, tables) for each in predictions.repeats)
        return first.replace(further_repeats=tuple(further))
    if predictions.answers is None:
        values = predictions.values.tolist()
        if rules.classes:
            values = [rules.classes[code] for code in values]
    else:
        values = predictions.answers.tolist()
        if msgspec.json.decode(msgspec.json.encode(values, enc_hook=str)) != values:
            raise BadInput(
                "Some of these answers cannot be sent to a server, which takes only what JSON "
                "can hold. Convert them to texts, numbers, lists or dicts. No look was spent."
            )
    proba, decision_values = predictions.proba, predictions.decision_values
    return messages.Predicted(
        values,
        None if proba is None else _listed_or_attached(proba, tables),
        None if decision_values is None else decision_values.tolist(),
    )


def _listed_or_attached(
    proba: Probabilities, tables: list[BlockArray] | None
) -> list[list[float]] | messages.AttachedTable:
    """Return probabilities as lists, or append them to `tables` and return their place there."""
    rows, columns = proba.shape
    if tables is None or rows * columns <= _MOST_CELLS_AS_JSON:
        listed: list[list[float]] = np.asarray(proba).tolist()
        return listed
    offset = sum(earlier.nbytes for earlier in tables)
    tables.append(proba.unscaled if isinstance(proba, LargeTable) else BlockArray.of(proba))
    dtype: Any = tables[-1].dtype.str
    return messages.AttachedTable(dtype, columns, offset)


def _is_too_large(out_of_fold: bytearray) -> bool:
    """Return True if a server would refuse this blob. Base64 and the event need room too."""
    packed, unpacked = len(out_of_fold), RowPredictions.unpacked_size(out_of_fold)
    return packed > messages.MOST_BYTES // 2 or unpacked > messages.MOST_OUT_OF_FOLD


def _repeat_warnings(warnings: tuple[messages.Problem, ...]) -> None:
    """Issue in this process the warnings that the server raised."""
    for warning in warnings:
        warn(Either(warning.message, warning.in_terminal))
