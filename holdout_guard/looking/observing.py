"""Records a look that a watched script takes with its own copy of the labels."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from holdout_guard import events as ev
from holdout_guard import parameters, policy
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.ledger.store import Writer
from holdout_guard.looking import taking
from holdout_guard.looking.access import Access, View
from holdout_guard.looking.attempt import Attempt, token
from holdout_guard.looking.excess import excess_rows
from holdout_guard.looking.taking import Offer, Purpose


@dataclass(frozen=True, eq=False)
class Sighting:
    """What one call scored: labels or predicted values, or else a model's probabilities."""

    attempt: Attempt
    of_labels: bool
    """If not, the attempt's labels are only those that its probabilities imply."""
    digest: str | None = None
    """Stands for predictions that cannot be kept, such as those for only some of the rows."""

    def shown_by(self, known: Predictions, scale: float) -> bool:
        asked = self.attempt.kept.predictions
        return known.covers(asked if self.of_labels else replace(asked, values=known.values), scale)


@dataclass(frozen=True, eq=False)
class Observed:
    look: int
    predictions: Predictions | None
    new: bool


def observe(
    access: Access, purpose: Purpose, sighting: Sighting, others: Collection[int]
) -> Observed:
    """A look, or a replay of any but the `others`, which other models of this script have taken."""
    attempt = sighting.attempt
    with access.handle.write() as writer:
        writer.hear_witnesses()
        view = access.view(writer)
        id_ = view.state.spec.id
        if earlier := _earlier(access, writer, view, sighting, others):
            writer.append(
                ev.Replayed(id_, earlier.look, purpose.reason, attempt.model, attempt.inputs)
            )
            return earlier
        refusal = policy.locked(access.handle.name, view.state, view.holdouts)
        if not refusal and view.state.policies[-1].chosen:
            refusal = taking.spent(access, writer, view, attempt.model)
        if refusal is None:
            seq = writer.append(_look(access, writer, view, purpose, sighting)).seq
            return Observed(seq, None if sighting.digest else attempt.kept.predictions, new=True)
        writer.append(ev.Refused(id_, purpose.call, refusal.rule, purpose.reason, attempt.model))
    raise refusal.error


def _earlier(
    access: Access, writer: Writer, view: View, sighting: Sighting, others: Collection[int]
) -> Observed | None:
    attempt, scale = sighting.attempt, access.handle.scale
    free = [look for look in view.state.looks if look.seq not in others]
    tokens = _tokens(view, sighting, scale) if sighting.digest else []
    for look in sorted(free, key=lambda look: look.event.model != attempt.model):
        kept = access.kept(look.submission.blob, writer) if look.submission else None
        if look.event.token in tokens:
            return Observed(look.seq, kept.predictions if kept else None, new=False)
        known = kept.on(attempt.kept.rows) if kept and not sighting.digest else None
        if known and sighting.shown_by(known.predictions, scale):
            return Observed(look.seq, known.predictions, new=False)
    half = None if sighting.digest else taking.half_seen(access, writer, view, attempt)
    if half is None or half.seq in others:
        return None
    submission = Offer.of(attempt, scale).store(writer)
    writer.append(ev.Submitted(view.state.spec.id, half.seq, submission))
    return Observed(half.seq, attempt.kept.predictions, new=False)


def _tokens(view: View, sighting: Sighting, scale: float) -> list[str]:
    """Those that looks with these predictions have had, and last the next one.

    A witness counts equal tokens once, so two models that agree on every row need one each.
    """
    used = {look.event.token for look in view.state.looks}
    tokens = [sighting.digest or token(sighting.attempt, scale)]
    while tokens[-1] in used:
        tokens.append(parameters.digest(tokens[-1]))
    return tokens


def _look(
    access: Access, writer: Writer, view: View, purpose: Purpose, sighting: Sighting
) -> ev.Looked:
    attempt, scale = sighting.attempt, access.handle.scale
    return ev.Looked(
        view.state.spec.id,
        "observed",
        purpose.reason,
        part=view.part,
        run=taking.run_of(access, writer, purpose, attempt),
        model=attempt.model,
        inputs=attempt.inputs,
        submission=None if sighting.digest else Offer.of(attempt, scale).store(writer),
        excess_rows=excess_rows(access.handle, view, attempt),
        token=_tokens(view, sighting, scale)[-1],
    )
