"""Makes the witness lines for a ledger's own events."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History, HoldoutState, Look
from holdout_guard.ledger.runs import RunBook
from holdout_guard.ledger.storage.witness import lines
from holdout_guard.ledger.storage.witness.lines import (
    RowHashFile,
    StudyErrors,
    StudyOutline,
    WitnessLine,
)

OTHER_EVENTS = (
    ev.HoldoutAdded,
    ev.RowsShared,
    ev.PolicySet,
    ev.ReuseAllowed,
    ev.HoldoutClosed,
    ev.Refitted,
    ev.RefitFailed,
    ev.Archived,
    ev.WatchEnded,
    ev.Imported,
)
"""The events that get lines, apart from seals, looks and scores."""


@dataclass(frozen=True)
class LineMaker:
    """Makes lines for events that `history` already includes."""

    place: str
    history: History
    runs: Callable[[str], RunBook]

    def for_records(self, records: Iterable[ev.LogRecord]) -> list[WitnessLine]:
        """Return the lines for these records. A seal's line comes from `for_split`."""
        made: list[WitnessLine] = []
        last_imported: list[WitnessLine] = []
        for record in records:
            event = record.event
            if isinstance(event, ev.Looked | ev.Scored):
                state = self.history.holdouts[event.holdout]
                look = state.look(event.look if isinstance(event, ev.Scored) else record.seq)
                if isinstance(event, ev.Scored):
                    made += self._score_lines(state, [look])
                elif event.provenance:
                    # An import can bring thousands of looks. The last one's hash vouches for all.
                    last_imported = [self._look_line(state, look)]
                else:
                    made.append(self._look_line(state, look))
            elif not getattr(event, "provenance", None):  # Or else it came from a witness file.
                made += self._other_lines(record)
        return made + last_imported

    def for_looks(self, state: HoldoutState, looks: list[Look]) -> list[WitnessLine]:
        """Return the lines for these looks, and for those of their scores that may be shown."""
        return [*(self._look_line(state, look) for look in looks), *self._score_lines(state, looks)]

    def for_split(self, record: ev.LogRecord, row_hashes: RowHashFile | None) -> list[WitnessLine]:
        """Return the line for a seal, and one for each overlap whose size was never recorded."""
        assert isinstance(record.event, ev.Sealed)
        split, rules = record.event.split, record.event.rules
        training_rows = record.event.version.train.rows
        outline = StudyOutline(
            split, training_rows, rules.task, rules.metric, rules.greater_is_better, row_hashes
        )
        made = [self._line(record, lines.SPLIT, split.holdouts[0].id, outline=outline)]
        for spec in split.holdouts:
            overlaps = self.history.holdouts[spec.id].overlaps
            unmeasured = (other for other, rows in overlaps.items() if rows is None)
            made += [self.for_overlap(record, spec.id, other, None) for other in unmeasured]
        return made

    def for_added_rows(self, record: ev.LogRecord, row_hashes: RowHashFile) -> WitnessLine:
        """Return the line for a fresh holdout's rows, or for a seal's new training rows."""
        if isinstance(event := record.event, ev.HoldoutAdded):
            kind, holdout = lines.FRESH_ROWS, event.spec.id
        else:
            assert isinstance(event, ev.Sealed)
            kind, holdout = lines.TRAINING_ROWS, event.split.holdouts[0].id
        lineage = self.history.holdouts[holdout].lineage
        return self._line(record, kind, holdout, row_hashes=row_hashes, lineage=lineage)

    def for_overlap(
        self, record: ev.LogRecord, holdout: str, other: str, rows: int | None
    ) -> WitnessLine:
        return self._line(record, lines.ROWS_SHARED, holdout, other=other, shared_rows=rows)

    def for_errors(self, record: ev.LogRecord, holdout: str, errors: StudyErrors) -> WitnessLine:
        """Return the line for a study's errors after `record`, filed under its leading holdout."""
        line = self._line(record, lines.ERRORS, holdout, errors=errors)
        # The record may be old or imported, and a line must follow the one that it replaces.
        return line.replace(at=ev.timestamp(), who=record.origin.who)

    def _other_lines(self, record: ev.LogRecord) -> Iterator[WitnessLine]:
        match event := record.event:
            case ev.HoldoutAdded():
                yield self._line(
                    record, lines.HOLDOUT_ADDED, event.spec.id, policy=event.spec.policy
                )
            case ev.RowsShared():
                yield self.for_overlap(record, event.holdout, event.other, event.rows)
            case ev.PolicySet():
                yield self._line(record, lines.POLICY_SET, event.holdout, policy=event.policy)
            case ev.ReuseAllowed(reason=reason, max_looks=max_looks):
                yield self._line(
                    record, lines.REUSE_ALLOWED, event.holdout, reason=reason, max_looks=max_looks
                )
            case ev.HoldoutClosed():
                if not self._was_pulled(event.holdout, "close"):
                    yield self._line(record, lines.CLOSED, event.holdout)
                state = self.history.holdouts[event.holdout]
                yield from self._score_lines(state, state.looks)
            case ev.Refitted():
                retired = (r.retired for r in self.history.refits if r.seq == record.seq)
                for id_ in next(retired, ()):
                    if not self._was_pulled(id_, "refit"):
                        yield self._line(record, lines.REFITTED, id_)
            case ev.RefitFailed():
                yield self._study_line(record, lines.REFIT_FAILED, undoes=event.refit)
            case ev.Archived():
                yield self._study_line(record, lines.ARCHIVED)
            case ev.WatchEnded():
                yield self._study_line(record, lines.WATCH_ENDED, watch=event)
            case ev.Imported() if event.test_set.watched:
                yield self._line(record, lines.UNLISTED_STUDY, event.test_set.id, unlisted=event)

    def _was_pulled(self, holdout: str, via: str) -> bool:
        """Return whether another clone has already told of such an exposure of this holdout."""
        witnessed = self.history.holdouts[holdout].witnessed.values()
        return any(each.via == via and each.rows == holdout for each in witnessed)

    def _look_line(self, state: HoldoutState, look: Look) -> WitnessLine:
        event = look.event
        record = ev.LogRecord(
            look.seq, look.at or "", look.study, None, look.origin, event, look.hash
        )
        run = self.runs(look.study).runs.get(event.run) if event.run else None
        return self._line(
            record,
            event.kind,
            state.id,
            looks=event.count,
            query_digest=event.query_digest,
            run=run.name if run else None,
            revealed_a_bit=look.exposure.revealed == "bit",
        )

    def _score_lines(self, state: HoldoutState, looks: Iterable[Look]) -> Iterator[WitnessLine]:
        if state.imported or self._withholds_scores(state):
            return
        for look in looks:
            if look.scored:
                latest = look.scored[-1]
                score = latest.scores.metrics.get(latest.rules.metric, math.nan)
                if math.isfinite(score):
                    yield self._look_line(state, look).replace(score=score)

    def _withholds_scores(self, state: HoldoutState) -> bool:
        """Return True for an open ladder, and for an open holdout that is or may get served.

        A server shows modellers rounded scores, and they may be able to read the repository.
        """
        if state.hides_scores:
            return True
        splits = (sealed.split for sealed in self.history.lineage_seals(state.lineage))
        is_served = bool(self.history.tokens) or any(split.plan.secret for split in splits)
        return is_served and not state.is_disclosed

    def _study_line(self, record: ev.LogRecord, kind: str, **details: Any) -> WitnessLine:
        """Return a line about a whole study, which is filed under its test set."""
        test = self.history.seals[record.study or ""][-1].split.holdouts[0]
        return self._line(record, kind, test.id, **details)

    def _line(self, record: ev.LogRecord, kind: str, holdout: str, **details: Any) -> WitnessLine:
        state = self.history.holdouts[holdout]
        first, last = state.parts[0].fingerprints, state.parts[-1].fingerprints
        at, origin = record.when_and_who
        return WitnessLine(
            format=lines.FORMAT,
            kind=kind,
            ledger=self.history.ledger,
            event=record.seq,
            hash=record.hash,
            place=self.place,
            data=last.replace(proofs=tuple(dict.fromkeys(first.proofs + last.proofs))),
            role=state.spec.role,
            rows=state.spec.fingerprint,
            period=state.period,
            holdout=holdout,
            name=state.spec.name,
            size=state.spec.rows,
            study=record.study or "",
            at=at,
            who=origin.who,
            **details,
        )
