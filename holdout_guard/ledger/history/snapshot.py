"""The state of a whole ledger at one moment, and how a log record changes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from holdout_guard.errors import SEAL, BadInput, suggest
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history.holdout import HoldoutState
from holdout_guard.ledger.history.holdout_events import holdout_after, with_labels_exposed
from holdout_guard.ledger.records import (
    Blob,
    HoldoutSpec,
    ScoringRules,
    Split,
    StoredRows,
)
from holdout_guard.ledger.upcasting import implied_overlaps


@dataclass(frozen=True)
class Refit:
    """A final fit, and the holdouts that it retired."""

    seq: int
    event: ev.Refitted
    repeat: bool
    """Whether it repeats an earlier refit on other features. That changes nothing."""
    retired: tuple[str, ...]


@dataclass(frozen=True)
class Choice:
    """A run that was selected. Choosing it again changes only `last_seq`."""

    study: str
    event: ev.Chosen
    seq: int
    last_seq: int


@dataclass(frozen=True)
class History:
    """Every study's seals, holdouts and refits at one moment. Threads may share it."""

    ledger: str = ""
    creator: str = ""
    """The author who made the ledger."""
    place: str = ""
    """A hash of where the ledger was made. It is empty if an earlier version made it."""
    seals: dict[str, tuple[ev.Sealed, ...]] = field(default_factory=dict)
    holdouts: dict[str, HoldoutState] = field(default_factory=dict)
    refits: tuple[Refit, ...] = ()
    choices: tuple[Choice, ...] = ()
    """One for each run that was ever chosen, the latest choice last."""
    comparisons: tuple[ev.Compared, ...] = ()
    archived: dict[str, str] = field(default_factory=dict)
    """The studies that were put aside, with the reasons."""
    purges: tuple[ev.Purged, ...] = ()
    numbered_seals: tuple[tuple[int, ev.Sealed], ...] = ()
    """Every seal with its event's number."""
    row_scores: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The blobs of row metrics' scores, by `RowsScored.cache_key`."""
    tokens: dict[str, ev.TokenAdded] = field(default_factory=dict)
    """The latest token of each name."""
    ended_sessions: frozenset[str] = frozenset()
    """The ids of the browser sessions that were signed out."""
    revoked: frozenset[str] = frozenset()
    imports: dict[str, ev.Imported] = field(default_factory=dict)
    """The latest event of each imported study. `seals` lists such a study too, without rows."""
    watches: dict[str, ev.WatchEnded] = field(default_factory=dict)
    """How the last watch of each study ended, if any ever ended in doubt."""
    watched_at: dict[str, str] = field(default_factory=dict)
    """When each of those watches ended."""
    errors_elsewhere: tuple[ev.LogRecord, ...] = ()
    """The records of all `ErrorsElsewhere` events."""
    cache: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What `exposure.views` has worked out for this snapshot, by holdout id."""

    def after(self, entries: Iterable[ev.LogRecord]) -> "History":
        """Return a new snapshot with these log records applied."""
        builder = _Builder(self)
        for entry in entries:
            builder.apply(entry)
        return builder.history

    @cached_property
    def purged(self) -> frozenset[Blob]:
        """The blobs that were destroyed."""
        return frozenset(blob for purge in self.purges for blob in purge.blobs)

    def has_rows(self, study: str) -> bool:
        """Whether the rows of a study's last seal are still stored."""
        return bool(self.with_rows(self.seals[study][-1:]))

    def is_stand_in(self, study: str) -> bool:
        """Whether a watch made the study only to record a doubt. It has no rows and no looks."""
        test_set = self.imports[study].test_set if study in self.imports else None
        return test_set is not None and test_set.watched and not self.holdouts[test_set.id].looks

    def with_rows(self, seals: Iterable[ev.Sealed]) -> list[ev.Sealed]:
        """Return the seals whose rows are stored: they are neither imported nor purged."""
        sealed = (seal for seal in seals if seal.tracker is None)
        return [s for s in sealed if self.purged.isdisjoint(p.features for p in s.version.parts)]

    @property
    def studies(self) -> list[str]:
        """The names of the studies that are not archived."""
        return [name for name in self.seals if name not in self.archived]

    def study_name(self, name: str | None) -> str:
        """Return `name` if the ledger has that study, or for None the name of its only study.

        Raises:
            BadInput: There is no such study, or there are several and none was named.
        """
        if name in self.seals:
            return str(name)
        if not self.seals:
            raise BadInput("The ledger has no study yet. Make one with ", SEAL, ".")
        if name is not None:
            raise BadInput(f"The ledger has no study {name!r}. {suggest(name, self.seals)}")
        names = ", ".join(map(repr, self.studies or self.seals))
        if not self.studies:
            raise BadInput(f"Every study of the ledger is archived, so name one: {names}.")
        if len(self.studies) > 1:
            raise BadInput(f"The ledger has {len(self.studies)} studies, so name one: {names}.")
        return self.studies[0]

    def latest_seal(self, study: str) -> tuple[int, ev.Sealed]:
        """A study's last seal, with its event's number."""
        return next(each for each in self.numbered_seals if each[1] is self.seals[study][-1])

    def rules_for(self, study: str, sealed: ev.Sealed) -> ScoringRules:
        """Return a study's latest rules if they suit this seal's labels, or else the seal's."""
        own, latest = sealed.rules, self.seals[study][-1].rules
        facts = [(r.task, r.target_scale, len(r.classes), r.weights) for r in (own, latest)]
        return latest.replace(classes=own.classes) if facts[0] == facts[1] else own

    def holdouts_of(self, sealed: ev.Sealed) -> dict[str, HoldoutState]:
        """A study's holdouts by name: the test set, the reserve, then fresh ones."""
        drawn = [self.holdouts[spec.id] for spec in sealed.split.holdouts]
        period = sealed.split.period_number
        fresh = [
            h
            for h in self.lineage(sealed.split.lineage)
            if h.split is None and h.period_number <= period < (h.ended_in or period + 1)
        ]
        return {state.spec.name: state for state in (*drawn, *fresh)}

    def lineage(self, lineage: str) -> list[HoldoutState]:
        """Every holdout of this data and target, on any split."""
        return [state for state in self.holdouts.values() if state.lineage == lineage]

    def period_of(self, lineage: str) -> int:
        """The number of the period that this data is in."""
        return max((state.period_number for state in self.lineage(lineage)), default=0)

    def lineage_seals(self, lineage: str) -> list[ev.Sealed]:
        """Every seal of this data and target, under any study's name."""
        return [s for seals in self.seals.values() for s in seals if s.split.lineage == lineage]

    def resplits_of(self, state: HoldoutState) -> list[HoldoutState]:
        """Return the holdouts of the splits that a re-split put before or after this one."""
        if state.split is None:
            return []
        others = (h for h in self.lineage(state.lineage) if h.split not in (None, state.split))
        earliest = state.period_number if state.begins_period else 0
        return [h for h in others if earliest <= h.period_number <= state.period_number]

    def holds_target(self, own: ev.Sealed, other: ev.Sealed) -> bool:
        """Whether a feature of one seal is the target of another, however either was re-split."""

        def about(sealed: ev.Sealed, columns: dict[str, str]) -> list[str]:
            seals = self.lineage_seals(sealed.split.lineage) if columns else ()
            return [columns[each.split.id] for each in seals if each.split.id in columns]

        found = about(other, own.version.exposes) + about(own, other.version.exposed_in)
        return any(column in (own.version.features or [column]) for column in found)


class _Builder:
    """Makes the next snapshot from an earlier one, which stays as it is.

    A ledger may have thousands of events of one kind. So the dictionaries that grow with them, and
    each holdout's list of looks, are copied once and then changed in place.
    """

    def __init__(self, earlier: History) -> None:
        self.history = replace(
            earlier,
            seals=dict(earlier.seals),
            holdouts=dict(earlier.holdouts),
            archived=dict(earlier.archived),
            row_scores=dict(earlier.row_scores),
        )
        self._holdouts = self.history.holdouts
        self._with_own_looks: set[str] = set()

    def apply(self, entry: ev.LogRecord) -> None:
        history, event, study = self.history, entry.event, entry.study or ""
        match event:
            case ev.RowsShared():
                self._add_overlap(event.holdout, event.other, event.rows)
                self._add_overlap(event.other, event.holdout, event.rows)
            case ev.HoldoutEvent():
                self._apply_to_holdout(entry, event)
            case ev.Created():
                self._set(ledger=event.ledger, creator=entry.origin.who, place=event.place)
            case ev.Sealed():
                if history.is_stand_in(study):
                    del history.seals[study]
                    self._set(imports={s: e for s, e in history.imports.items() if s != study})
                self._add_seal(entry, event)
            case ev.Imported():
                self._set(imports=history.imports | {study: event})
                self._add_seal(entry, event.as_seal())
            case ev.HoldoutAdded():
                self._add_fresh_holdout(entry, event)
            case ev.Refitted():
                self._add_refit(entry, event)
            case ev.RefitFailed():
                self._undo_refit(event.refit)
            case ev.Archived():
                history.archived[study] = event.reason
            case ev.Purged():
                self._set(purges=(*history.purges, event))
            case ev.RowsScored():
                earlier = history.row_scores.get(event.cache_key, ())
                history.row_scores[event.cache_key] = (*earlier, event.scores)
            case ev.WatchEnded():
                self._set(watches=history.watches | {study: event})
                self._set(watched_at=history.watched_at | {study: entry.at})
            case ev.ErrorsElsewhere():
                self._set(errors_elsewhere=(*history.errors_elsewhere, entry))
            case ev.Chosen():
                self._add_choice(entry, event)
            case ev.TokenAdded():
                self._set(tokens=history.tokens | {event.name: event})
            case ev.SessionEnded():
                self._set(ended_sessions=history.ended_sessions | {event.session})
            case ev.TokenRevoked():
                self._set(revoked=history.revoked | {event.hash})
            case ev.Compared():
                self._set(comparisons=(*history.comparisons, event))

    def _set(self, **fields: Any) -> None:
        self.history = replace(self.history, **fields)

    def _apply_to_holdout(self, entry: ev.LogRecord, event: ev.HoldoutEvent) -> None:
        state = self._holdouts[event.holdout]
        if state.id not in self._with_own_looks:
            self._with_own_looks.add(state.id)
            state = replace(state, looks=list(state.looks))
        self._holdouts[state.id] = holdout_after(state, entry, event)

    def _add_seal(self, entry: ev.LogRecord, sealed: ev.Sealed) -> None:
        history, split, study = self.history, sealed.split, entry.study or ""
        history.seals[study] = (*history.seals.get(study, ()), sealed)
        history.archived.pop(study, None)
        self._set(numbered_seals=(*history.numbered_seals, (entry.seq, sealed)))
        if split.begins_period and history.period_of(split.lineage) < split.period_number:
            self._end_period_before(split)
        is_new = split.holdouts[0].id not in self._holdouts
        for spec in split.holdouts:
            state = self._holdouts.get(spec.id) or _drawn(entry, spec, split)
            self._holdouts[spec.id] = _with_part(state, sealed.version.holdouts[spec.name])
        if is_new:
            for id_, other in list(implied_overlaps(split, self._holdouts.values())):
                self._add_overlap(id_, other, None)

    def _end_period_before(self, split: Split) -> None:
        """End the holdouts that precede this split's period. An unused fresh holdout goes on."""
        for state in self.history.lineage(split.lineage):
            if state.ended_in is None and (state.split or state.was_used):
                self._holdouts[state.id] = replace(state, ended_in=split.period_number)

    def _add_fresh_holdout(self, entry: ev.LogRecord, event: ev.HoldoutAdded) -> None:
        state = self._holdouts.get(event.spec.id)
        if state is None:
            state = _new_holdout(entry, event.spec, event.lineage, split=None)
            state = replace(state, period_number=self.history.period_of(event.lineage))
        state = _with_part(state, event.part)
        self._holdouts[state.id] = replace(state, additions=(*state.additions, event))

    def _add_overlap(self, id_: str, other_id: str, rows: int | None) -> None:
        state, other = self._holdouts[id_], self._holdouts[other_id]
        if rows is not None:
            rows = max(rows, state.overlaps.get(other.id) or 0)
        self._holdouts[id_] = replace(state, overlaps=state.overlaps | {other.id: rows})

    def _add_refit(self, entry: ev.LogRecord, event: ev.Refitted) -> None:
        refits = self.history.refits
        repeat = any(_same_refit(refit.event, event) for refit in refits)
        retired = tuple(i for i in event.parts if not repeat and not self._holdouts[i].retired)
        self._set(refits=(*refits, Refit(entry.seq, event, repeat, retired)))
        for id_ in retired:
            state = with_labels_exposed(self._holdouts[id_], entry, "refit", complete=True)
            self._holdouts[id_] = replace(state, retired=True)

    def _undo_refit(self, seq: int) -> None:
        refits = self.history.refits
        self._set(refits=tuple(refit for refit in refits if refit.seq != seq))
        for id_ in (i for refit in refits if refit.seq == seq for i in refit.retired):
            state = self._holdouts[id_]
            kept = tuple(each for each in state.other_exposures if each.seq != seq)
            self._holdouts[id_] = replace(state, retired=False, other_exposures=kept)

    def _add_choice(self, entry: ev.LogRecord, event: ev.Chosen) -> None:
        choices = self.history.choices
        first = next((c.seq for c in choices if c.event.run == event.run), entry.seq)
        others = (choice for choice in choices if choice.event.run != event.run)
        self._set(choices=(*others, Choice(entry.study or "", event, first, entry.seq)))


def _new_holdout(
    entry: ev.LogRecord, spec: HoldoutSpec, lineage: str, split: str | None
) -> HoldoutState:
    """Return a holdout's first state. A watched script or another tracker had its labels before."""
    state = HoldoutState(spec, lineage, split, (spec.policy,))
    if state.imported and not spec.watched:
        return with_labels_exposed(state, entry, "import", complete=False)
    if spec.watched:
        return with_labels_exposed(state, entry, "watch", complete=False)
    return state


def _drawn(entry: ev.LogRecord, spec: HoldoutSpec, split: Split) -> HoldoutState:
    """Return the first state of one of a split's holdouts."""
    return replace(
        _new_holdout(entry, spec, split.lineage, split.id),
        period=split.plan.period,
        period_number=split.period_number,
        begins_period=split.begins_period,
        resplit=(entry.seq, entry.at) if split.plan.reason else None,
    )


def _same_refit(one: ev.Refitted, other: ev.Refitted) -> bool:
    return (one.model, one.look, one.asked) == (other.model, other.look, other.asked)


def _with_part(state: HoldoutState, part: StoredRows) -> HoldoutState:
    return state if part in state.parts else replace(state, parts=(*state.parts, part))
