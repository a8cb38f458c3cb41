"""Takes a look. The rule is checked and the look written in one transaction."""

import secrets
from dataclasses import dataclass, replace

import numpy as np

from holdout_guard import events as ev
from holdout_guard import policy
from holdout_guard.evaluation.predictions import TOLERANCE
from holdout_guard.history import Look
from holdout_guard.ledger.origin import library_versions
from holdout_guard.ledger.store import Writer
from holdout_guard.looking.access import Access, View
from holdout_guard.looking.attempt import Attempt, token
from holdout_guard.looking.excess import excess_rows
from holdout_guard.records import LookKind, Model, Submission


@dataclass(frozen=True)
class Purpose:
    call: str
    reason: str | None
    run: int | str | None
    """A run's id, or the name of one that may not exist yet."""


@dataclass(frozen=True)
class Taken:
    look: int
    replay: bool = False


def take(access: Access, purpose: Purpose, attempt: Attempt | None) -> Taken:
    """A look with predictions, or without them one that opens the rows."""
    handle, model = access.handle, attempt.model if attempt else None
    offer = Offer.of(attempt, handle.scale) if attempt else None
    with handle.write() as writer:
        writer.hear_witnesses()
        view = access.view(writer)
        id_ = view.state.spec.id
        earlier = offer and _replayed(access, writer, view, offer)
        if offer and not earlier and (earlier := half_seen(access, writer, view, offer.attempt)):
            writer.append(ev.Submitted(id_, earlier.seq, offer.store(writer)))
        if offer and earlier:
            run = (
                purpose.run if isinstance(purpose.run, int) else _named(access, writer, purpose.run)
            )
            writer.append(
                ev.Replayed(id_, earlier.seq, purpose.reason, model, offer.attempt.inputs, run)
            )
            return Taken(earlier.seq, replay=True)

        refusal = spent(access, writer, view, model, opening=purpose.call == "open")
        if refusal is None:
            return Taken(writer.append(_look(access, writer, view, purpose, offer)).seq)
        writer.append(ev.Refused(id_, purpose.call, refusal.rule, purpose.reason, model))
    raise refusal.error


def spent(
    access: Access, writer: Writer, view: View, model: Model | None, *, opening: bool = False
) -> policy.Refusal | None:
    def run_name(look: Look) -> str | None:
        run = writer.runs(look.study).runs.get(look.event.run or 0)
        return run.name if run else None

    return policy.spent(
        access.handle.name, view.state, view.holdouts, run_name, model=model, opening=opening
    )


def half_seen(access: Access, writer: Writer, view: View, attempt: Attempt) -> Look | None:
    """The observed look at which this model showed the same labels, but not yet its numbers.

    A script shows the two in separate calls, and they belong together.
    """
    asked = attempt.kept
    if not attempt.model or not attempt.model.digest or attempt.asked.custom or asked.baseline:
        return None
    for look in view.state.looks:
        if look.event.kind == "observed" and look.event.model == attempt.model and look.submission:
            known = access.kept(look.submission.blob, writer).on(asked.rows)
            if known and asked.covers(known, access.handle.scale):
                return look
    return None


def attach(access: Access, look: int, attempt: Attempt) -> None:
    """Make predictions part of the look that opened the rows."""
    offer = Offer.of(attempt, access.handle.scale)
    with access.handle.write() as writer:
        id_ = access.view(writer).state.spec.id
        writer.append(ev.Submitted(id_, look, offer.store(writer)))


@dataclass(frozen=True, eq=False)
class Offer:
    attempt: Attempt
    scale: float
    checksum: float
    token: str

    @classmethod
    def of(cls, attempt: Attempt, scale: float) -> "Offer":
        kept = attempt.kept
        weights = (kept.rows * 0.6180339887498949) % 1
        checksum = float(np.mean(weights * kept.predictions.values))
        return cls(attempt, scale, checksum, token(attempt, scale))

    def store(self, writer: Writer) -> Submission:
        blob, attempt = self.attempt.kept.encrypted(), self.attempt
        writer.put(blob)
        return Submission(blob.digest, self.checksum, tuple(attempt.asked.custom), attempt.baseline)


def _replayed(access: Access, writer: Writer, view: View, offer: Offer) -> Look | None:
    """The first look that showed all that is asked now."""
    asked = offer.attempt.kept
    slack = TOLERANCE * offer.scale + 1e-9 * (1 + abs(offer.checksum))
    for look in view.state.looks:
        submission, part = look.submission, look.event.part
        if (
            not submission
            or not part
            or not set(offer.attempt.asked.custom) <= set(submission.custom_metrics)
        ):
            continue
        if part.rows == len(asked.rows) and abs(submission.checksum - offer.checksum) > slack:
            continue
        known = access.kept(submission.blob, writer).on(asked.rows)
        if known and known.covers(asked, offer.scale):
            return look
    return None


def _look(
    access: Access, writer: Writer, view: View, purpose: Purpose, offer: Offer | None
) -> ev.Looked:
    kind: LookKind = "scored" if purpose.call in ("evaluate", "score") else "opened"
    run = run_of(access, writer, purpose, offer.attempt if offer else None)
    look = ev.Looked(
        view.state.spec.id,
        kind,
        purpose.reason,
        part=view.part,
        run=run,
        token=secrets.token_hex(16),
    )
    if offer is None:
        return look
    return replace(
        look,
        model=offer.attempt.model,
        inputs=offer.attempt.inputs,
        submission=offer.store(writer),
        excess_rows=excess_rows(access.handle, view, offer.attempt),
        token=offer.token,
    )


def _named(access: Access, writer: Writer, name: str | None) -> int | None:
    run = writer.runs(access.handle.name).find(access.handle.split, name) if name else None
    return run.id if run else None


def run_of(access: Access, writer: Writer, purpose: Purpose, attempt: Attempt | None) -> int | None:
    """The run that was named, or the one with the same model, or else a new one."""
    handle, model = access.handle, attempt.model if attempt else None
    if isinstance(purpose.run, int):
        return purpose.run
    if attempt is None:
        return None
    book = writer.runs(handle.name)
    if purpose.run:
        found = book.find(handle.split, purpose.run)
    else:
        found = book.of_model(handle.split, model, attempt.inputs)
    if found:
        return found.id
    id_, name = writer.next_run_id(), purpose.run or (model.name if model else "predictions")
    if not purpose.run and not (model and model.digest):
        # Nothing tells this model from the last one of its name, so it is taken for another.
        model = Model(name, secrets.token_hex(16))
    started = ev.RunStarted(
        name, handle.split, attempt.params, model=model, versions=library_versions()
    )
    writer.append(started, id_)
    writer.append(ev.RunEnded("finished"), id_)
    return id_
