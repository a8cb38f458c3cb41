"""Counts one holdout's looks in one execution: one for each model and threshold."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.history import Look
from holdout_guard.looking import judging, observing, taking
from holdout_guard.looking.attempt import Asked
from holdout_guard.looking.observing import Sighting
from holdout_guard.looking.taking import Purpose
from holdout_guard.watching.models import Fitted, Output
from holdout_guard.watching.sightings import Scoring
from holdout_guard.watching.ties import Held


@dataclass(eq=False)
class _Mark:
    """A look that this execution took or replayed."""

    look: int
    predictions: Predictions | None
    owner: object
    """The model's parameters and features. None if it is not known what made the predictions."""
    open_to_labels: bool
    """Whether only probabilities were scored so far, so that the first labels are part of it."""
    editable: bool


@dataclass(eq=False)
class _Seen:
    """What one fitted model has shown."""

    marks: list[_Mark] = field(default_factory=list)
    subjects: set[str] = field(default_factory=set)


class Tally:
    def __init__(self, held: Held, since: datetime) -> None:
        self._access, self._since = held.access, since
        self._problem = held.access.view().problem
        self._marks: list[_Mark] = []
        self._seen: dict[Fitted, _Seen] = {}
        self._digests: dict[str, _Mark] = {}

    def count(self, held: Held, scoring: Scoring, purpose: Purpose) -> None:
        sighting, output = scoring.sighting(held, self._problem), scoring.output
        seen = self._seen.setdefault(output.fitted, _Seen())
        subject = scoring.subject if sighting.of_labels else None
        if sighting.digest:
            # Scoring a model on a subgroup is part of its look. Another threshold there is not.
            mark = self._digests.get(sighting.digest)
            if mark is None and seen.marks and subject not in seen.subjects:
                mark = seen.marks[0]
        else:
            mark = self._repeated(sighting, output, seen) or self._completed(sighting, output, seen)
        mark = mark or self._new(sighting, output, purpose)
        mark.open_to_labels &= not sighting.of_labels
        if mark not in seen.marks:
            seen.marks.append(mark)
        if subject:
            seen.subjects.add(subject)
        if sighting.digest:
            self._digests[sighting.digest] = mark

    def score(self) -> None:
        """Work out intervals and checks once, when each look has all its predictions."""
        state = self._access.view().state
        for mark in self._marks:
            kept = mark.predictions and state.look(mark.look).submission
            if kept and mark.predictions and mark.predictions.supports(self._problem.metric):
                judging.scores_of(self._access, mark.look, Asked())
        judging.correct(self._access)

    def _repeated(self, sighting: Sighting, output: Output, seen: _Seen) -> _Mark | None:
        owner, scale = _owner(output), self._access.handle.scale
        alike = (m for m in self._marks if owner is None or m.owner in (None, owner))
        for mark in (*seen.marks, *alike):
            if mark.predictions and sighting.shown_by(mark.predictions, scale):
                mark.owner = mark.owner or owner
                return mark
        return None

    def _completed(self, sighting: Sighting, output: Output, seen: _Seen) -> _Mark | None:
        """Labels and probabilities from one fitted model belong together.

        So do those of its copy, or of the same fit made again, which gives the same labels.
        """
        attempt, owner = sighting.attempt, _owner(output)
        new = attempt.kept.predictions
        copied = (
            mark
            for mark in self._marks
            if owner and mark.owner == owner and mark.predictions
            if np.array_equal(mark.predictions.values, new.values)
        )
        for mark in (*seen.marks, *copied):
            old = mark.predictions
            if old is None:
                whole = new
            elif sighting.of_labels and mark.open_to_labels:
                whole = replace(old, values=new.values)
            elif new.proba is not None and old.proba is None:
                whole = replace(old, proba=new.proba)
            elif new.margin is not None and old.margin is None:
                whole = replace(old, margin=new.margin)
            else:
                continue
            if mark.editable:
                kept = replace(attempt.kept, predictions=whole)
                taking.attach(self._access, mark.look, replace(attempt, kept=kept))
            mark.predictions = whole
            return mark
        return None

    def _new(self, sighting: Sighting, output: Output, purpose: Purpose) -> _Mark:
        owner, taken = _owner(output), {mark.look for mark in self._marks}
        looks = self._access.view().state.looks
        last = looks[-1] if looks else None
        if last and last.seq not in taken and self._just_opened(last):
            # The first score of rows that `open` handed out is part of that look.
            predictions = None if sighting.digest else sighting.attempt.kept.predictions
            observed = observing.Observed(last.seq, predictions, new=True)
        else:
            observed = observing.observe(self._access, purpose, sighting, taken)
        kinds = {look.seq: look.event.kind for look in looks}
        mark = _Mark(
            observed.look,
            observed.predictions,
            owner,
            open_to_labels=observed.new,
            editable=kinds.get(observed.look, "observed") == "observed",
        )
        self._marks.append(mark)
        return mark

    def _just_opened(self, look: Look) -> bool:
        unused = look.event.kind == "opened" and not look.submission and not look.scored
        return unused and look.at is not None and datetime.fromisoformat(look.at) >= self._since


def _owner(output: Output) -> object:
    return (output.fitted.model, output.features) if output.fitted.model else None
