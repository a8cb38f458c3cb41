"""What the holder of an API token may do. The server makes one context for each request."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import msgspec

from holdout_guard.client import messages
from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import (
    Argument,
    BadInput,
    Either,
    GuardError,
    HoldoutSpent,
    LedgerError,
    NotAllowed,
    ScoringFailed,
    add_to,
    checked_text,
    suggest,
)
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import served_folds
from holdout_guard.ledger.history import History
from holdout_guard.ledger.records import Blob
from holdout_guard.ledger.redacted_view import RedactedView, require_among
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage import codec, signing_keys
from holdout_guard.ledger.storage.integrity import require_sound_chain
from holdout_guard.ledger.storage.location import Location
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.custom import CustomMetric
from holdout_guard.metrics.definition import Metric
from holdout_guard.metrics.tasks import Task
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.verify import verification
from holdout_guard.server import redaction, served_files, serving_checks, signed_reports, validation
from holdout_guard.server.served_rows import RowMask, shuffles_training_rows
from holdout_guard.service import commands, metric_identity, tokens
from holdout_guard.service.backend import LookRequest, RunUpdate
from holdout_guard.service.local import LocalBackend, role_error
from holdout_guard.service.training_set import TrainingSet

_ASK_OWNER = " Only the ledger's owner can allow more."


class ServerState:
    """A served ledger, with the studies' own metrics and the rows that were read so far."""

    def __init__(
        self,
        location: Location,
        metrics: Sequence[Metric] = (),
        *,
        show_keys: bool = False,
        allowed_features: Sequence[str] = (),
    ) -> None:
        self.show_keys, self._allowed_features = show_keys, allowed_features
        self._reasons_not_served: dict[tuple[int, Blob], str | None] = {}
        self.ledger, self._metrics = Ledger.open(location), metrics
        self._studies: dict[str, LocalBackend] = {}
        self._lock = threading.Lock()

    def admit(self, secret: str) -> "RequestContext":
        """Return the context for a request with this secret. Raise `NotAllowed` for a bad one."""
        history = self.ledger.history()
        return RequestContext(self, tokens.holder_of(history, secret), history)

    def study(self, history: History, name: str) -> LocalBackend:
        """Return the owner's backend of a study as it was last sealed. It is kept for reuse."""
        sealed = history.seals[name][-1]
        with self._lock:
            if (known := self._studies.get(name)) is None or known.sealed != sealed:
                known = self._studies[name] = self._open_study(name, sealed)
        return known

    def cautions(self) -> Iterator[str]:
        """Yield what the owner must know before anyone is served. Raise for a wrong option."""
        history = self.ledger.history()
        used = [self.study(history, name) for name in history.studies if history.has_rows(name)]
        for metric in self._metrics:
            if not any(study.metric_function is metric.function for study in used):
                for study in (each for each in used if each.sealed.rules.metric == metric.name):
                    metric_identity.require_same(
                        metric_identity.rows_in(self.ledger), study.sealed.rules, metric
                    )
                raise BadInput(
                    f"No study of this ledger is scored by {metric.name}. Leave that --metric "
                    "out, or name the right ledger with --ledger."
                )
        for study in used:
            if _lacks_function(study):
                yield (
                    f'"{study.name}" has a metric of its own, and cannot be scored without it. '
                    "Start the server again with --metric MODULE:NAME."
                )
            if self.show_keys and (why := serving_checks.why_keys_tell_labels(history, study)):
                raise BadInput(why)
            if why := self.why_not_served(history, study):
                yield why

    def why_not_served(self, history: History, study: LocalBackend) -> str | None:
        """Return why no row of this study may be served, or None if its rows tell no label."""
        if why := serving_checks.why_not_served(history, study):
            return why
        # The other checks read every training row, so each is made once for a seal.
        seal = history.latest_seal(study.name)[0], study.sealed.version.train.features
        if seal not in self._reasons_not_served:
            why = serving_checks.why_a_feature_tells_labels(history, study)
            why = why or serving_checks.why_a_feature_may_be_an_id(study, self._allowed_features)
            if self.show_keys:
                why = why or serving_checks.why_keys_tell_labels(history, study)
            self._reasons_not_served[seal] = why
        return self._reasons_not_served[seal]

    def mask(self, history: History, study: LocalBackend, holdout: str | None = None) -> RowMask:
        """Return the mask for one of the study's holdouts, or else for its training rows."""
        sealed, scope = study.sealed, study.sealed.split.id
        if holdout is not None and holdout not in sealed.version.holdouts:
            scope = study.seal.holdouts(history)[holdout].spec.id
        return RowMask(self._secret, scope, sealed.version.columns, self.show_keys)

    @cached_property
    def _secret(self) -> bytes:
        """The secret behind row ids, which is the same for every token, server and restart.

        It is the salt and the hash of the first token's event. Tokens can read neither, and a
        pickled report has no event's hash.
        """
        with self.ledger.read_recorded() as reader:
            first = reader.entries_of_kind(ev.TokenAdded)[0]
        assert isinstance(first.event, ev.TokenAdded)
        return f"{first.event.salt} {first.hash}".encode()

    def _open_study(self, name: str, sealed: ev.Sealed) -> LocalBackend:
        """Return a study's backend, with whichever of the server's metrics is the study's own."""
        for metric in self._metrics:
            with suppress(GuardError):
                return LocalBackend.at_seal(self.ledger, name, sealed, metric)
        return LocalBackend.at_seal(self.ledger, name, sealed)


class RequestContext:
    """One request by one token. Every event that it gives out goes through `redaction`."""

    def __init__(self, server_state: ServerState, token: ev.TokenAdded, history: History) -> None:
        self._server_state, self._ledger, self._history = server_state, server_state.ledger, history
        self.token = token
        self.tables = b""
        """The bytes that were attached to the request's message."""
        self._studies = redaction.Redaction(history, token).studies

    def usage(self) -> tokens.Usage:
        """Return the token's looks so far, with its quota."""
        return tokens.usage(self._ledger.history(), self.token)

    def redacted_view(self) -> RedactedView:
        """Return all that the token may read of the ledger."""
        with self._ledger.read() as reader:
            return redaction.Redaction(reader.history(), self.token).redacted_view(
                reader, self._ledger
            )

    def events(self, cursor: messages.Cursor) -> messages.Events:
        """Return the events after the cursor that the token may read, and the next cursor."""
        key, _, receipt = cursor.after.partition(" ")
        with self._ledger.read() as reader:
            view = redaction.Redaction(reader.history(), self.token)
            last_read = codec.Receipt.last_in(receipt)
            # The client starts again if the redaction has changed, or the ledger was replaced.
            after = 0
            if last_read and key == view.key and reader.issued(last_read):
                after = last_read.seq
            entries, now = view.entries(reader.entries_after(after)), reader.receipt()
        listed = [
            messages.Listed(*entry[:5], entry.event.KIND, msgspec.Raw(codec.encode(entry.event)))
            for entry in entries
        ]
        name, role = self.token.name, self.token.role
        return messages.Events(
            name, role, view.studies, now, f"{view.key} {now}", not after, listed
        )

    def figures(self, blob: Blob) -> bytes:
        """Return a run's out-of-fold figures, the only blobs that are served as they are stored."""
        runs = (run for name in self._studies for run in self._ledger.runs(name).runs.values())
        if not any(event.out_of_fold == blob for run in runs for event in run.recorded):
            raise NotAllowed("No run of this token's studies has these figures.")
        return bytes(self._ledger.blob(blob))

    def check_chain(self) -> None:
        """Raise if the chain of events was edited."""
        require_sound_chain(self._ledger.place)

    def signed_report(self, request: messages.ReportRequest) -> str:
        """Return the report that this token may read, signed with the server's key."""
        return signed_reports.for_token(self._ledger, self.token, request)

    def signing_key(self) -> messages.SigningKey:
        key = signing_keys.signing_key(self._ledger.place, self._history.ledger)
        return messages.SigningKey(signing_keys.fingerprint(key.public_key()))

    def verify(self, claim: messages.Claim) -> verification.Verified:
        """Verify the ledger and a claim, as `guard verify` does.

        A modeller may not verify exact scores that are withheld, since that would test guesses.
        """
        saved, history = claim.report, self._history
        receipt = saved.receipt if saved else codec.Receipt.last_in(claim.receipt or "")
        if receipt is None and (saved or claim.receipt is not None):
            raise BadInput(
                "That is not a receipt. Copy the one at the end of a report, which looks like "
                "1a2b3c4d-17-0123456789abcdef."
            )
        names = [name for name in self._studies if not saved or saved.is_about(name)]
        if saved and not names and self.token.studies:
            raise NotAllowed(
                "That report is about none of this token's studies. Ask the ledger's owner "
                "for a token that covers its study."
            )
        lineages = {sealed.split.lineage for name in names for sealed in history.seals[name]}
        withheld = self.token.role == "modeller" and any(
            state.looks and not state.is_disclosed
            for lineage in lineages
            for state in history.lineage(lineage)
        )
        if saved and withheld and not saved.is_limited:
            raise NotAllowed(
                "That report has exact scores, which a modeller cannot check until the holdouts "
                f"are closed. For its receipt alone: guard verify {receipt}"
            )
        limited = saved.is_limited if saved else withheld
        through = redaction.summary_for_modellers if limited else StudySummary.through
        place = self._ledger.place
        return verification.verify(place, receipt, saved, through, self._studies).outcome()

    def refuse(self, call: str, subject: messages.Subject, why: str | None = None) -> NoReturn:
        """Record that the token may not make this call, and raise `NotAllowed`.

        A request that names no holdout of the token's studies is recorded in the server's log
        alone, since it was no attempt at any of them. `why` replaces the usual message about the
        role.
        """
        if study := self._backend_if_known(subject):
            study.execute(commands.RecordRoleRefusal(subject.holdout, call))
        if (
            subject.holdout == "reserve"
            and call in ("evaluate", "score")
            and self.token.role == "modeller"
        ):
            raise NotAllowed(*_RESERVE_IS_FOR_ENTRIES)
        raise NotAllowed(why) if why else role_error(self.token, call)

    def latest_seal(self, subject: messages.Subject) -> tuple[int, ev.Sealed]:
        """Return the study's latest seal with its event's number. It must not reach the client."""
        name = require_among(self._studies, self._history, subject.study)
        return self._history.latest_seal(name)

    def training_rows(self, subject: messages.Subject) -> RowSet:
        """Return the training rows as modellers get them."""
        study = self._backend_with_rows("train", subject)
        return self._mask(study).training_rows(study.training_set().with_validation)

    def features(self, subject: messages.Subject) -> RowSet:
        """Return a holdout's features as modellers get them, and record that."""
        study = self._backend_with_rows("features", subject)
        rows = study.execute(commands.ReadFeatures(subject.holdout))
        return self._mask(study, subject.holdout).features(rows)

    def files(self, wanted: messages.Files) -> list[bytes]:
        """Return the content of files whose hashes `training_rows` or `features` gave out."""
        study = self._backend_with_rows("features", wanted)
        if wanted.of_training_rows:
            rows = study.training_set().with_validation
        else:  # As for an entry, which records nothing and may be for the reserve.
            _, rows = study.execute(commands.BeginLook(wanted.holdout, "submit", None))
        return served_files.contents(rows, wanted.hashes)

    def record_failure(self, attempt: messages.Attempt) -> None:
        """Record that a call failed in the client before it could look."""
        study = self._backend(attempt)
        study.execute(commands.RecordFailure(attempt.holdout, attempt.call, attempt.error))

    def begin_look(self, subject: messages.Subject, call: str) -> tuple[TrainingSet, Task, RowSet]:
        """Return what it takes to check an uploaded file, with the rows as they were served."""
        study, task, rows = self._begin_look(subject, call)
        return study.training_set(), task, self._mask(study, subject.holdout).features(rows)

    def _begin_look(
        self, subject: messages.Subject, call: str
    ) -> tuple[LocalBackend, Task, RowSet]:
        """Return the study, its task and the stored rows, which are for the server alone."""
        if subject.holdout == "reserve" and call != "submit":
            self.refuse(call, subject)
        study = self._backend_with_rows(call, subject)
        if call != "submit" and _lacks_function(study):
            raise LedgerError(
                f"The server was started without the metric {study.sealed.rules.metric}, so it "
                "cannot score. Tell the ledger's owner. No look was spent."
            )
        rules, rows = study.execute(commands.BeginLook(subject.holdout, call, None))
        return study, study.training_set().task.under(rules), rows

    def look(self, message: messages.LookMessage) -> messages.Feedback:
        """Take or replay a look, and return the rounded score that a modeller may see."""
        study, request = self._look_request(
            message, "evaluate" if message.call == "evaluate" else "score"
        )
        with _errors_for_modellers():
            outcome = study.execute(commands.TakeLook(message.holdout, request))
        shown = redaction.limited(outcome.rules, outcome.scores)
        return messages.Feedback(
            shown.metrics.get(outcome.rules.metric),
            (shown.interval.low, shown.interval.high) if shown.interval else None,
            outcome.improved,
            outcome.replay,
            outcome.holdout.stamp,
            outcome.holdout.looks,
            outcome.total_looks,
            outcome.receipt,
        )

    def submit(self, message: messages.LookMessage) -> messages.EntryFeedback:
        """Store predictions as the token's entry."""
        study, request = self._look_request(message, "submit")
        with _errors_for_modellers():
            return messages.EntryFeedback(
                study.execute(commands.SubmitEntry(message.holdout, request))
            )

    def start_run(self, message: messages.RunStart) -> RunRecord:
        """Check and record a new run."""
        study, started = self._backend(message), message.started.replace(provenance=None)
        validation.check_start(started)
        if all(seal.split.id != started.split for seal in self._history.seals[study.name]):
            raise BadInput(f'"{study.name}" has no such split. Load the study again.')
        return study.execute(commands.StartRun(started))

    def update_run(self, message: messages.RunStep) -> RunRecord:
        """Check and record one more event of the token's own run."""
        study = self._backend(message)
        kinds = {kind.KIND: kind for kind in validation.RUN_EVENTS}
        run = self._ledger.runs(study.name).runs.get(message.run)
        if run is None or run.at != message.began or (message.kind and message.kind not in kinds):
            raise BadInput(f'"{study.name}" has no such run or event. Make the run again.')
        if message.kind is None:
            return replace(run, steps=())
        try:
            event = msgspec.convert(message.event, kinds[message.kind], strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"The run's event is not well formed: {error}.") from None
        self._require_own(run, "run", message)
        update = RunUpdate(run, event, "", message.blobs, message.siblings, message.next_params)
        seals = self._history.seals[study.name]
        sealed = next(seal for seal in reversed(seals) if seal.split.id == run.started.split)
        validation.check_update(update, sealed)
        if isinstance(event, ev.CvRecorded) and shuffles_training_rows(study.training_set().rows):
            siblings = tuple(map(_on_served_rows, update.siblings))
            update = replace(update, event=_on_served_rows(event), siblings=siblings)
        # The answer leaves out the curves, or each new point would send back all earlier ones.
        return replace(study.execute(commands.UpdateRun(update)), steps=())

    def choose(self, message: messages.Runs) -> None:
        """Record that the report is about this run."""
        study = self._backend(message)
        self._require_runs(study, message.run)
        study.execute(commands.ChooseRun(message.run))

    def compare(self, message: messages.Runs) -> ev.Compared:
        """Compare two runs by cross-validation, or on a closed holdout."""
        study = self._backend(message)
        self._require_runs(study, message.run, message.other)
        return study.execute(commands.CompareRuns(message.run, message.other))

    def _backend(self, subject: messages.Subject) -> LocalBackend:
        """Return the backend of the subject's study, which acts for this token.

        Raises:
            NotAllowed: If the token is not for that study.
            BadInput: If the study has no such holdout.
        """
        name = require_among(self._studies, self._history, subject.study)
        study = self._server_state.study(self._history, name).on_behalf_of(self.token)
        if subject.holdout not in (known := study.seal.holdouts(self._history)):
            advice = suggest(subject.holdout, known)
            raise BadInput(f'"{name}" has no holdout {subject.holdout!r}. {advice}')
        return study

    def _backend_if_known(self, subject: messages.Subject) -> LocalBackend | None:
        """Return the backend as `_backend` does, or None for an unknown study or holdout."""
        try:
            return self._backend(subject)
        except (BadInput, NotAllowed):
            return None

    def _backend_with_rows(self, call: str, subject: messages.Subject) -> LocalBackend:
        """Return the backend as `_backend` does, for a call that hands out or scores rows.

        The client must have the latest seal's rows, since its earlier training rows may be sealed
        now. A study whose rows would give labels away is refused.
        """
        study = self._backend(subject)
        if self.token.role not in commands.TOKEN_ROLES[commands.ReadFeatures]:
            self.refuse(call, subject.replace(study=study.name))
        study.seal.require_rows()
        had = dict(self._history.numbered_seals).get(subject.seal or 0)
        if subject.seal is not None and (had is None or had.version != study.sealed.version):
            raise LedgerError(f'"{study.name}" was sealed anew since you loaded it. Load it again.')
        if why := self._server_state.why_not_served(self._history, study):
            self.refuse(call, subject.replace(study=study.name), why)
        return study

    def _mask(self, study: LocalBackend, holdout: str | None = None) -> RowMask:
        return self._server_state.mask(self._history, study, holdout)

    def _look_request(
        self, message: messages.LookMessage, call: str
    ) -> tuple[LocalBackend, LookRequest]:
        """Check a client's predictions, and return the request with them in the stored order.

        Predictions that are refused go on the record as a failure, and spend nothing.
        """
        study, task, rows = self._begin_look(message, call)
        order = self._mask(study, message.holdout).order(rows)
        assert rows.ids is not None
        try:
            reason = (
                None if message.reason is None else checked_text(Argument("reason"), message.reason)
            )
            run = (
                checked_text(Argument("run"), message.run)
                if isinstance(message.run, str)
                else message.run
            )
            if isinstance(run, int):
                self._require_runs(study, run)
                self._require_own(self._ledger.runs(study.name).runs[run], call, message)
            given = validation.submission(message, task, rows.ids, order, self.tables)
            validation.try_metric(task, study.training_set(), given.predicted)
        except BadInput as error:
            study.execute(commands.RecordFailure(message.holdout, call, "BadInput"))
            add_to(error, " No look was spent.")
            raise
        return study, LookRequest("scored", call, reason, run, given, artifact=message.artifact)

    def _require_own(self, run: RunRecord, call: str, subject: messages.Subject) -> None:
        """Refuse the call, on the record, unless this token made the run."""
        if run.origin.token != self.token.name:
            fact = f'The run "{run.name}" was made by {run.origin.who}'
            self.refuse(call, subject, f"{fact}. A token may add only to runs of its own.")

    def _require_runs(self, study: LocalBackend, *ids: int) -> None:
        """Raise `BadInput` unless the study has all these runs."""
        if missing := set(ids) - self._ledger.runs(study.name).runs.keys():
            raise BadInput(
                f'"{study.name}" has no run {min(missing)}. `guard runs` lists the runs.'
            )


_RESERVE_IS_FOR_ENTRIES = (
    "Only the ledger's owner may look at the reserve. Enter predictions for it instead, which are "
    "scored when it is closed: ",
    Either("study.reserve.submit(predictions)", "guard submit FILE --holdout reserve"),
)


@contextmanager
def _errors_for_modellers() -> Iterator[None]:
    """Reword errors that could quote labels, or that advise what only the owner can do."""
    try:
        yield
    except ScoringFailed:
        raise BadInput(
            "The study's metric could not score these predictions. The look is spent. Repeating "
            "the call costs no further look. If it fails again, tell the ledger's owner."
        ) from None
    except HoldoutSpent as error:
        fact = str(error).partition("\n")[0]
        raise HoldoutSpent(fact + _ASK_OWNER) from None


def _on_served_rows(scored: ev.CvRecorded) -> ev.CvRecorded:
    """Mark CV folds as made on the served order of the rows, which is not the owner's order."""
    return scored.replace(folds=scored.folds and served_folds.as_served(scored.folds))


def _lacks_function(study: LocalBackend) -> bool:
    """Return True if the study has a metric of its own, and the server was not given it."""
    metric = study.training_set().task.metric()
    return isinstance(metric, CustomMetric) and metric.function is None
