"""Writes the events of a look, a replay or a refusal, once `service/looks.py` has decided."""

import secrets
from dataclasses import dataclass, field

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import Look
from holdout_guard.ledger.policy import Refusal
from holdout_guard.ledger.records import Model, Scores, StoredPredictions
from holdout_guard.ledger.storage.blobs import encrypt_pieces
from holdout_guard.ledger.storage.origin import library_versions
from holdout_guard.ledger.storage.writer import Writer
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.fitted_rows import FitCheck
from holdout_guard.service.metric_identity import identity_of
from holdout_guard.service.recording.query_digests import checksum_of, query_digest
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy


@dataclass(frozen=True)
class LookEvents:
    """Appends events about one holdout to an open transaction. It checks no rule."""

    study: SealedStudy
    view: HoldoutView
    writer: Writer
    scale: float
    """The standard deviation of a regression target, and 0 for classes."""
    fit: FitCheck
    warnings: list[str] = field(default_factory=list)
    """Messages on an ambiguous run, for the caller to show after the commit."""

    def append_look(self, request: LookRequest) -> int:
        """Append a new look with its run and its predictions, and return its event number."""
        has_rows = request.kind not in ("declared", "imported")
        look = ev.Looked(
            holdout=self.view.id,
            kind=request.kind,
            reason=request.reason,
            count=request.count,
            part=self.view.part if has_rows else None,
            run=self.run_for(request),
            query_digest=query_digest(self.view, request, self.scale),
            provenance=request.provenance,
            artifact=request.artifact,
        )
        if submission := request.submission:
            look = look.replace(
                model=submission.model,
                inputs=submission.inputs,
                submission=None if submission.digest else self.store(submission),
                run_is_ambiguous=bool(self.warnings),
                fit_unchecked=request.kind == "scored" and self.fit.unchecked,
                excess_rows=self.fit.excess_rows,
            )
        seq = self.writer.append(look).seq
        if request.reported is not None:
            self.append_completion(seq, request)
        return seq

    def append_replay(self, look: Look, request: LookRequest) -> None:
        """Append a replay of an earlier look. A replay never starts a run."""
        replayed = ev.Replayed(self.view.id, look.seq, request.reason, artifact=request.artifact)
        if submission := request.submission:
            run = request.run
            if isinstance(run, str):
                found = self.study.own_runs(self.writer).find(self.study.split, run)
                run = found.id if found else None
            replayed = replayed.replace(model=submission.model, inputs=submission.inputs, run=run)
        self.writer.append(replayed)

    def append_completion(self, look: int, request: LookRequest) -> None:
        """Add the request's predictions or reported scores to the look with this event number."""
        view = self.view
        if request.submission:
            self.writer.append(ev.Submitted(view.id, look, self.store(request.submission)))
        elif request.reported is not None:
            scores = Scores(view.part.rows, request.reported, self_reported=True)
            self.writer.append(ev.Scored(view.id, look, view.rules, scores))

    def append_refusal(self, refusal: Refusal, request: LookRequest) -> None:
        model = request.submission.model if request.submission else None
        refused = ev.Refused(self.view.id, request.call, refusal.rule, request.reason, model)
        self.writer.append(refused)

    def store(self, submission: ModelPredictions) -> StoredPredictions:
        """Store the predictions as a blob, and return the record that an event refers to it by."""
        blob = encrypt_pieces(submission.predicted.in_pieces())
        self.writer.put(blob)
        self.study.remember(blob.digest, submission.predicted)
        custom = submission.own_metrics
        return StoredPredictions(
            blob=blob.digest,
            checksum=checksum_of(submission.predicted),
            custom_metrics=tuple(custom),
            baseline=submission.baseline_name,
            custom_code={name: identity_of(metric) for name, metric in custom.items()},
            baseline_excess_rows=self.fit.baseline_excess_rows,
        )

    def run_for(self, request: LookRequest) -> int | None:
        """Return the id of the run that a look belongs to, or None if it has no predictions.

        That is the run that the user named, or else the one run of the same model. If there is no
        such run, a new one is appended.
        """
        if isinstance(request.run, int):
            return request.run
        submission, split = request.submission, self.study.split
        if submission is None:
            return None
        book, model = self.study.own_runs(self.writer), submission.model
        if request.run:
            named = book.find(split, request.run)
            return named.id if named else self._append_run(request.run, model, submission)
        if same_model := book.of_model(split, model, submission.inputs):
            return same_model.id
        if rivals := book.candidates_for(split, model, submission.inputs):
            self.warnings.append(
                f"The runs {' and '.join(repr(run.name) for run in rivals)} differ only in "
                "their data or arguments to fit, and a fitted model does not tell which it had. "
                "So this look is tied to neither run. Repeat the call with run= and the run's "
                "name, which costs no further look."
            )
        if model is None or not model.digest:
            # Nothing identifies this model, so it gets a digest that no later model will have.
            name = model.name if model else "predictions"
            return self._append_run(name, Model(name, secrets.token_hex(16)), submission)
        # A watched run has no name. It is labelled later, by what sets it apart from the others.
        return self._append_run("" if request.kind == "observed" else model.name, model, submission)

    def _append_run(self, name: str, model: Model | None, submission: ModelPredictions) -> int:
        started = ev.RunStarted(
            name, self.study.split, submission.params, model=model, versions=library_versions()
        )
        return self.writer.append_run(started, ev.RunEnded("finished"))
