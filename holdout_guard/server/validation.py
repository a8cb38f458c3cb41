"""Checks what a client sends before it goes on the record, where nothing can be taken back.

This package's own client has made these checks already, so they guard against other programs. A
bare `ValueError` here becomes a `BadInput` in `_well_formed`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.client import messages
from holdout_guard.data.sources import serialization
from holdout_guard.errors import Argument, BadInput, GuardError, checked_text
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Blob, Model, Origin
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.storage import blobs, codec
from holdout_guard.metrics import probe
from holdout_guard.metrics.predictions import Predictions, RowPredictions, checked_repeats
from holdout_guard.metrics.tasks import Task, task_of
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.views import export, run_pages
from holdout_guard.service.backend import ModelPredictions, RunUpdate
from holdout_guard.service.training_set import TrainingSet

RUN_EVENTS = (ev.ParamsLogged, ev.CvRecorded, ev.StepLogged, ev.Noted, ev.RunWithdrawn, ev.RunEnded)
_MOST_FOLDS, _MOST_SIBLINGS = 100_000, 10_000


class _AttachedBytes:
    """The bytes that follow a message. Each table starts where the last one ended."""

    def __init__(self, content: bytes) -> None:
        self._content, self._offset = content, 0

    def table(self, sent: messages.AttachedTable, rows: int) -> NDArray[Any]:
        """Return a view of the next table. Raise if it is elsewhere, or cut short."""
        if sent.offset != self._offset:  # Tables that overlap would get round the limit on size.
            raise ValueError
        numbers = np.frombuffer(self._content, sent.dtype, rows * sent.columns, sent.offset)
        self._offset += numbers.nbytes
        return numbers.reshape(rows, sent.columns)

    def require_all_read(self, rows: int) -> None:
        """Raise `BadInput` if bytes are left over, since the tables were then for other rows."""
        if self._offset != len(self._content):
            raise BadInput(
                f"The attached tables have {len(self._content):,} bytes, but those for the "
                f"holdout's {rows:,} rows have {self._offset:,}."
            )


def submission(
    sent: messages.LookMessage,
    task: Task,
    rows: NDArray[np.int64],
    order: NDArray[np.intp],
    tables: bytes,
) -> ModelPredictions:
    """Return the submission for the holdout with these row ids, in their stored order.

    The predictions were sent in the served order. `order` has each one's stored position.
    `tables` has the bytes that were attached to the message.
    """
    if unknown := [name for name in sent.metrics if name not in task.known_metrics]:
        raise task.unknown_metric(unknown[0])
    attached = _AttachedBytes(tables)
    with _well_formed("The predictions"):
        own = _predictions(sent.predictions, task, len(rows), sent.metrics, attached)
        baseline = (
            _predictions(sent.baseline, task, len(rows), (), attached) if sent.baseline else None
        )
        attached.require_all_read(len(rows))
        if baseline and baseline.repeats:
            raise ValueError
        _check_model(sent.model, sent.params)
        if sent.artifact:
            checked_text("An artifact's name", sent.artifact.name)
            if not re.fullmatch("[0-9a-f]{64}", sent.artifact.sha256):
                raise ValueError
        if not all(
            weight is None or 0 <= weight < 2**53 for _, weight in (sent.seen, sent.baseline_seen)
        ):
            raise ValueError
    as_stored = np.argsort(order)
    return ModelPredictions(
        RowPredictions(rows, own.take(as_stored), baseline.take(as_stored) if baseline else None),
        sent.metrics,
        baseline_name=(sent.baseline_name or "supplied predictions") if baseline else None,
        model=sent.model,
        params=sent.params,
        inputs=sent.inputs,
        rows_seen=sent.seen[0],
        weight_seen=sent.seen[1],
        baseline_seen=sent.baseline_seen,
    )


def try_metric(task: Task, training: TrainingSet, predicted: RowPredictions) -> None:
    """Refuse predictions that break the study's own metric on training labels too.

    A modeller is told nothing of a failure on the holdout, and learns of an entry's only too late.
    """
    labels = training.stand_in_labels(len(predicted.rows))
    probe.require_scorable(task.metric(), task, labels, predicted.predictions)


def check_start(started: ev.RunStarted) -> None:
    """Raise `BadInput` if a new run's name or parameters could not be stored and shown."""
    if started.name:
        checked_text("A run's name", started.name)
    with _well_formed("The run's parameters"):
        _check_model(started.model, started.params, started.tags, started.versions)


def check_update(update: RunUpdate, sealed: ev.Sealed) -> None:
    """Refuse an update that a report could not show, or that names a blob which it lacks."""
    events = [each for each in (update.event, *update.siblings) if each]
    with _well_formed("The run's records"):
        plain = {blob.digest: _decrypt_verified(blob) for blob in update.blobs}
        scored = [event for event in events if isinstance(event, ev.CvRecorded)]
        named = {blob for cv in scored for blob in (cv.predictions, cv.out_of_fold) if blob}
        if named != plain.keys() or len(update.siblings) > _MOST_SIBLINGS:
            raise ValueError
        _check_model(None, update.next_params or {})
        for event in events:
            _check_event(event, plain, sealed)
        if isinstance(update.event, ev.CvRecorded):
            _try_reports(sealed, update, scored, plain)


def _predictions(
    sent: messages.Predicted,
    task: Task,
    rows: int,
    metrics: tuple[str, ...],
    attached: _AttachedBytes,
) -> Predictions:
    """Decode predictions for this many rows, and check that every metric can score them."""
    if sent.further_repeats:
        each = (sent.replace(further_repeats=()), *sent.further_repeats)
        if any(repeat.further_repeats for repeat in each):
            raise ValueError
        return checked_repeats(
            [_predictions(repeat, task, rows, metrics, attached) for repeat in each]
        )
    found = task.predictions(sent.values, rows)
    if sent.proba is not None:
        if isinstance(sent.proba, messages.AttachedTable):
            table = attached.table(sent.proba, rows)
        else:
            table = np.array(sent.proba)
        found = replace(found, proba=task.borrow_proba(table, rows, task.rules.classes))
    if sent.decision_values is not None:
        found = replace(found, decision_values=np.array(sent.decision_values, np.float64))
    _check_shapes(found, task, rows)
    if not found.is_finite or (
        found.decision_values is not None and not np.isfinite(found.decision_values).all()
    ):
        raise BadInput("Some of the predictions are missing or infinite.")
    for metric in map(task.metric, (task.rules.metric, *metrics)):
        if not metric.is_served_by(found):
            raise BadInput(f"{metric.name} needs probabilities, and the predictions have none.")
    return found


def _check_shapes(found: Predictions, task: Task, rows: int) -> None:
    """Raise unless each array has the shape and the type that the task needs for these rows."""
    for repeat in found.repeats:
        _check_shapes(repeat, task, rows)
    if found.repeats:
        checked_repeats(found.repeats)
    rules = task.rules
    shapes = {
        "values": (rows, len(rules.outputs)) if rules.outputs else (rows,),
        "proba": (rows, len(rules.classes)),
        "decision_values": (rows,) if rules.positive is not None else None,
    }
    for name, array in found.arrays.items():
        kinds = "O" if name == "answers" else "biuf"
        if array is not None and (
            array.shape != shapes.get(name, (rows,)) or array.dtype.kind not in kinds
        ):
            raise ValueError
    if task.has_classes:
        _check_codes(found.values, len(rules.classes))


def _check_codes(codes: NDArray[Any], count: int) -> None:
    """Raise unless all codes are whole numbers from 0 to `count` - 1."""
    if codes.dtype.kind not in "iu" or not ((codes >= 0) & (codes < count)).all():
        raise ValueError


def _check_model(model: Model | None, *mappings: dict[str, Any]) -> None:
    """Raise unless the model's name and these parameters can be stored and read back."""
    if model:
        checked_text("A model's name", model.name)
    for values in mappings:
        parameters.store_all("params", {n: parameters.restore(v) for n, v in values.items()})
        codec.encode([parameters.plain(value) for value in values.values()])


def _check_event(event: ev.Event, plain: dict[Blob, bytearray], sealed: ev.Sealed) -> None:
    """Raise for a run's event with values out of range. `plain` has the decrypted blobs."""
    match event:
        case ev.Noted(text=text) | ev.RunWithdrawn(reason=text) | ev.RunEnded(error=str(text)):
            checked_text(Argument("text"), text)
        case ev.ParamsLogged():
            _check_model(None, event.params)
        case ev.StepLogged():
            points = (event.replace(later=()), *event.later)
            if any(
                abs(each.step or 0) >= 2**63 or not each.metrics or each.later for each in points
            ):
                raise ValueError
        case ev.CvRecorded():
            _check_model(event.model, event.params)
            _check_model(event.checkpoint)
            if abs(event.step or 0) >= 2**63:
                raise ValueError
            sizes = {len(scores.folds) for scores in event.scores.values()}
            shape = (event.folds.validation_share, event.folds.rows) if event.folds else ()
            if not sizes or min(sizes) < 1 or max(sizes) > _MOST_FOLDS:
                raise ValueError
            if not all(each is None or 0 < each < 2**53 for each in shape):
                raise ValueError
            if event.predictions:
                _check_out_of_fold(plain[event.predictions], task_of(sealed.rules))


def _check_out_of_fold(content: bytearray, task: Task) -> None:
    """Raise unless the blob holds out-of-fold predictions for this task, within the size limit."""
    if not serialization.is_plain(content):
        raise ValueError
    if RowPredictions.unpacked_size(content) > messages.MOST_OUT_OF_FOLD:
        raise ValueError
    kept = RowPredictions.unpack(content)
    rows = len(kept.rows)
    _check_shapes(kept.predictions, task, rows)
    for numbers in (kept.rows, kept.clusters):
        if numbers is not None:
            _check_codes(numbers.reshape(rows), 2**31)
    if kept.y_true is not None:
        _check_shapes(task.as_predictions(kept.y_true), task, rows)


def _decrypt_verified(blob: blobs.Encrypted) -> bytearray:
    """Decrypt a client's blob. Raise if its digest is wrong, or it claims to hold sealed labels."""
    if blob.needs_permit or blobs.digest_of(blob.secret, False, blob.chunks) != blob.digest:
        raise ValueError
    return blobs.decrypt(blob)


def _try_reports(
    sealed: ev.Sealed, update: RunUpdate, scored: list[ev.CvRecorded], plain: dict[Blob, bytearray]
) -> None:
    """Render every report of a trial study that has only these scores, and discard the results.

    Scores that make a renderer fail would otherwise break the real study's reports for ever.
    """
    origin, started = Origin("", ""), update.run.started
    entries = [ev.LogRecord(1, "", "", None, origin, sealed, "")]
    for id_, scores in enumerate(scored, start=1):
        entries += [ev.LogRecord(1, "", "", id_, origin, event, "") for event in (started, scores)]
    trial = RedactedView("", False, ("",), plain.__getitem__).after(entries, "")
    summary = StudySummary.read(trial, "")
    report = export.Report(summary)
    report.to_dict()
    for run in summary.book.runs.values():
        codec.encode(run_pages.run_json(summary, run))
        run_pages.run_blocks(summary, run)
    if plain:
        report.to_html()


@contextmanager
def _well_formed(what: str) -> Iterator[None]:
    """Turn any unexpected error into a `BadInput` that says `what` was malformed."""
    try:
        yield
    except GuardError:
        raise
    except Exception:
        raise BadInput(f"{what} are not well formed, so nothing was recorded.") from None
