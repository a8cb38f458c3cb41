"""Works out what a call to `seal` should record. It reads the ledger and writes nothing.

`split_choice` says which split the call is about. `identify` matches the rows, `assignment` places
them, and `data_versions` makes the blobs.
"""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from holdout_guard.data import matching
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import fingerprints_of, holdout_fingerprint
from holdout_guard.data.given_rows import GivenRows
from holdout_guard.data.sources import containers
from holdout_guard.data.splits import RESERVE, TEST, TRAIN, WITHHELD
from holdout_guard.errors import Message
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.records import (
    DataFingerprints,
    DataVersion,
    HoldoutSpec,
    Plan,
    PolicySpec,
    Role,
    ScoringRules,
    Split,
)
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.service.seal import (
    adoption,
    committed_additions,
    committed_splits,
    data_versions,
    standing,
)
from holdout_guard.service.seal.assignment import (
    AdoptSplit,
    BeginPeriod,
    DrawSplit,
    Goal,
    KeepSplit,
    Placement,
    assign,
    unrecognised,
)
from holdout_guard.service.seal.committed_additions import CommittedAdditions
from holdout_guard.service.seal.committed_splits import CommittedSplit
from holdout_guard.service.seal.identify import Identification, Recognised, Whereabouts, identify
from holdout_guard.service.seal.relabelling import rules_for_todays_labels
from holdout_guard.service.seal.split_request import SplitRequest

_ROLES: dict[int, Role] = {TEST: "test", RESERVE: "reserve"}
_LARGE = 50_000


@dataclass(frozen=True)
class Proposal:
    """What one seal would record."""

    split: Split
    version: DataVersion
    rules: ScoringRules
    blobs: list[Encrypted] = field(default_factory=list)
    remarks: tuple[Message, ...] = ()
    """Warnings for this call alone. The version's notes are repeated at every call."""
    train: RowSet | None = None
    """The training rows, unless the ledger has them already."""
    new_training_rows: RowSet | None = None
    """The rows that join a stored split's training rows, and that no committed file has yet."""
    overlaps: tuple[ev.HoldoutEvent, ...] = ()
    """The events that say which rows this seal shares with other holdouts and training rows."""
    committed_overlaps: tuple[adoption.CommittedOverlap, ...] = ()
    """The same for holdouts that only the witness files know."""
    is_preliminary: bool = False
    """Whether this only adopts the committed split that the requested one is to follow."""

    @property
    def sealed(self) -> ev.Sealed:
        return ev.Sealed(self.split, self.version, self.rules)

    def with_remark(self, remark: Message) -> "Proposal":
        return replace(self, remarks=(*self.remarks, remark))


@dataclass(frozen=True, eq=False)
class _Assigned:
    """Today's rows in their partitions, with where they were before."""

    placement: Placement
    whereabouts: Whereabouts
    ending: frozenset[str]
    """The ids of the holdouts that end as this seal begins a period."""
    additions: CommittedAdditions

    def new_training_rows(self, rows: RowSet) -> RowSet | None:
        """Return those of today's `rows` that no clone knows as training rows yet, if any."""
        if self.placement.new is None:
            return None
        new = self.placement.new & (self.placement.partitions == TRAIN) & ~self.additions.trained
        return rows.take(np.flatnonzero(new)) if new.any() else None

    def withheld_for(self, split: Split) -> tuple[str, ...]:
        """Return the ids of the holdouts, beside the split's own, that have withheld rows."""
        withheld, own = self.placement.partitions == WITHHELD, {spec.id for spec in split.holdouts}
        holdouts = self.whereabouts.in_holdout.items()
        return tuple(id_ for id_, rows in holdouts if id_ not in own and (rows & withheld).any())


@dataclass(frozen=True)
class ProposalBuilder:
    """Builds the proposal that puts today's rows on a stored, a committed or a new split."""

    ledger: Ledger
    history: History
    name: str
    given: GivenRows
    wanted: SplitRequest
    requested: RulesRequest
    is_watched: bool = False
    """Whether a watched script drew the split. It has its rows already, so none is withheld."""

    @cached_property
    def identified(self) -> Identification:
        return identify(self.ledger, self.history, self.given)

    @cached_property
    def fingerprints(self) -> DataFingerprints:
        given = self.given
        return fingerprints_of(
            self.name, given.columns.target, given.rows, lambda: given.fingerprints
        )

    @cached_property
    def committed(self) -> list[CommittedSplit]:
        if self.is_watched:
            return []
        found = committed_splits.find(self.ledger.place, self.history, self.name, self.given)
        return [adoption.with_duplicates_as_drawn(x, self.given, self.requested) for x in found]

    def _live_elsewhere(
        self, goal: Goal, lineage: str | None, holders: dict[str, str]
    ) -> list[CommittedSplit]:
        """Return the committed splits whose sealed rows must not train here.

        The goal replaces the splits of its own lineage, except those that other studies still use.
        An adopted split keeps the training rows that it had before a later split was drawn.
        """
        replaced = None if isinstance(goal, KeepSplit) else lineage
        adopted = goal.committed if isinstance(goal, AdoptSplit) else None
        if adopted:
            replaced = adopted.split.lineage
        live, precedes_goal = [], True
        for each in self.committed:
            precedes_goal = precedes_goal and each is not adopted
            holder = holders.get(each.split.id)
            if each.split.lineage != replaced:
                is_live = holder is not None or not each.superseded
            else:
                is_live = holder is not None and precedes_goal and not isinstance(goal, BeginPeriod)
            if is_live:
                # Of data that cannot be matched as a whole, the rows that were found stay sealed.
                is_doubt = each.unmatched & (each.partitions == WITHHELD)
                partitions = np.where(is_doubt, TRAIN, each.partitions)
                live.append(replace(each, study=holder or each.study, partitions=partitions))
        return live

    def requested_period(self, lineage: Sequence[ev.Sealed]) -> int | None:
        """Return the number of the period that the call is about, or None for a new one."""
        if self.wanted.period is not None:
            named = (s.split for s in lineage if s.split.plan.period == self.wanted.period)
            return next((split.period_number for split in named), None)
        # A script may seal first without a period, and must be able to run again.
        same = [s for s in self.history.with_rows(lineage) if s.version.source == self.given.source]
        return max(sealed.split.period_number for sealed in same or lineage)

    def adopt(self, adopted: adoption.Adoption, rules: ScoringRules) -> Proposal:
        """Propose a committed split, with its ids.

        Whether added rows may train depends on the split's budget, which is known only once the
        split is on record. So those rows are left out, and a second proposal then places them.
        """
        committed = adopted.committed
        assigned = self._assign(AdoptSplit(committed))
        added = committed.added & ~assigned.additions.trained
        assigned.placement.partitions[added] = WITHHELD
        proposal = self._build(committed.split, assigned, rules)
        if added.any():
            # Without its source, the version cannot pass for a finished seal of today's data.
            version = proposal.version.replace(source="")
            return replace(proposal, version=version, is_preliminary=True)
        return replace(proposal, is_preliminary=adopted.is_preliminary)

    def next_period(self, name: str, seals: Sequence[ev.Sealed]) -> Proposal:
        """Propose a split that tests on the rows without any exposure."""
        history, before = self.history, seals[-1].split
        previous = self.identified.in_version(seals[-1])
        plan = self.wanted.plan(seals).replace(test_size=self.wanted.test_size)
        if self.wanted.seed is None:
            plan = plan.replace(seed=before.plan.seed)
        rules = self.rules_after(seals, None, rules_for_todays_labels(previous, self.given.rows))
        assigned = self._assign(BeginPeriod(plan, rules, previous), previous, name=name)
        split = self._new_split(plan, assigned.placement, previous)
        unviewed = {
            spec.role: (*spec.continues, spec.id)
            for spec in before.holdouts
            if not history.holdouts[spec.id].was_used
        }
        specs = tuple(
            spec.replace(replaces_unused=False, continues=unviewed.get(spec.role, ()))
            for spec in split.holdouts
        )
        split = split.replace(
            holdouts=specs, period_number=before.period_number + 1, begins_period=True
        )
        return self._build(split, assigned, rules)

    def drawn_again(self, name: str, seals: Sequence[ev.Sealed], target: ev.Sealed) -> Proposal:
        """Propose a purged split whose index tells nothing, if this is exactly its first data.

        Release 0.2.0 kept no index of each partition. The split's seed gives the same rows again.
        """
        split, rows = target.split, self.given.rows
        if any(sealed.version.source == self.given.source for sealed in seals):
            rules = self.rules_after(seals, target, target.rules)
            assigned = self._assign(DrawSplit(split.plan, rules), lineage=split.lineage)
            partitions = assigned.placement.partitions
            if all(
                holdout_fingerprint(rows, partitions == partition) == spec.fingerprint
                for partition, spec in enumerate(split.holdouts, start=TEST)
            ):
                return self._build(split, assigned, rules)
        raise unrecognised(name, rows, len(rows))

    def resplit(self, seals: Sequence[ev.Sealed], recognised: Recognised) -> Proposal:
        """Propose a new split of rows that have one."""
        rules = (
            self.rules_after(seals, None, rules_for_todays_labels(recognised, self.given.rows))
            if recognised.match.found.any()
            else self.requested.first(self.given.rows)
        )
        return self.draw(self.wanted.plan(seals), rules, recognised)

    def on_split(
        self, name: str, seals: Sequence[ev.Sealed], target: ev.Sealed, recognised: Recognised
    ) -> Proposal:
        """Propose today's rows on the split of `target`."""
        split, encoding = target.split, rules_for_todays_labels(recognised, self.given.rows)
        test = self.history.holdouts[split.holdouts[0].id]
        may_train = self.wanted.train_on_new or self.is_watched
        goal = KeepSplit(recognised, not may_train and standing.is_spent(self.history, test))
        assigned = self._assign(goal, recognised, name=name)
        rules, earlier = self.rules_after(seals, target, encoding), recognised.sealed
        same_kind = bool(earlier.version.train.classes) == bool(rules.classes)
        if same_kind and earlier.rules.target_scale == rules.target_scale:
            first = recognised.match.carried(recognised.known.rows.first_y_true, np.nan)
            assigned.placement.extras["first_y_true"] = first
        return self._build(split, assigned, rules, recognised)

    def other_target(self, relative: str) -> Proposal:
        """Propose the partitions that known rows have, for a new target with its own counts."""
        seals, rows = self.history.seals[relative], self.given.rows
        period = self.requested_period(seals)
        period = seals[-1].split.period_number if period is None else period
        seals = tuple(sealed for sealed in seals if sealed.split.period_number == period)
        target = self.wanted.among(relative, seals, self.given.source)
        theirs = (target or seals[-1]).split
        same_split = [sealed for sealed in seals if sealed.split.id == theirs.id]
        recognised = self.identified.in_split(same_split, same_target=False)
        rules = self.requested.first(rows)
        if target is None:
            proposal = self.draw(self.wanted.plan(seals), rules, None)
        else:
            assigned = self._assign(KeepSplit(recognised), name=relative)
            plan = theirs.plan.replace(period=self.wanted.period or theirs.plan.period)
            proposal = self._build(self._new_split(plan, assigned.placement, None), assigned, rules)
            proposal = replace(proposal, new_training_rows=None)  # The split's own file has them.
        found = np.flatnonzero(recognised.match.found)
        if recognised.purged or not len(found):
            return proposal
        ours, known = rows.take(found), recognised.known.rows.take(recognised.match.source[found])
        holds_theirs = matching.column_holding(ours.X, known.labels)
        holds_ours = matching.column_holding(known.X, ours.labels)
        version = proposal.version.replace(
            exposes={theirs.id: holds_theirs} if holds_theirs else {},
            exposed_in={theirs.id: holds_ours} if holds_ours else {},
        )
        return replace(proposal, version=version)

    def draw(self, plan: Plan, rules: ScoringRules, previous: Recognised | None) -> Proposal:
        """Propose a new split. `previous` is the match with the split that it replaces, if any."""
        assigned = self._assign(DrawSplit(plan, rules, previous), previous)
        return self._build(self._new_split(plan, assigned.placement, previous), assigned, rules)

    def _assign(
        self,
        goal: Goal,
        own: Recognised | None = None,
        *,
        name: str | None = None,
        lineage: str | None = None,
    ) -> _Assigned:
        """Find where the rows have been, and assign them.

        Args:
            goal: The split that is asked for.
            own: The match with the study's own data under this target, if it has any.
            name: The study that messages name, if it is not this one.
            lineage: The study's own lineage, if its rows cannot be matched and so `own` is None.
        """
        history, lineage = self.history, own.sealed.split.lineage if own else lineage
        found = self.identified.whereabouts(
            own, new_rows_only=isinstance(goal, KeepSplit), without=None if own else lineage
        )
        ending: frozenset[str] = frozenset()
        if lineage and isinstance(goal, BeginPeriod):
            states = history.lineage(lineage)
            ending = frozenset(s.spec.id for s in states if s.split or s.was_used)
        holders = committed_splits.holders(self.ledger.place, history, other_than=self.name)
        committed = self._live_elsewhere(goal, lineage, holders)
        row_standing = standing.standing_of(
            history, found, committed, holders, study=self.name, lineage=lineage, ending=ending
        )
        additions = self._additions(goal, own, lineage)
        row_standing = standing.with_additions(
            row_standing, additions, begins_period=isinstance(goal, BeginPeriod)
        )
        if self.is_watched:
            nothing = np.zeros(len(self.given.rows), dtype=bool)
            row_standing = replace(row_standing, in_other_data=nothing, sealed_by={})
        placement = assign(name or self.name, self.given, goal, row_standing)
        return _Assigned(placement, found, ending, additions)

    def _additions(
        self, goal: Goal, own: Recognised | None, lineage: str | None
    ) -> CommittedAdditions:
        """Return what clones have added, among the rows that the study's split does not have."""
        among = np.ones(len(self.given.rows), dtype=bool)
        if self.is_watched:
            return CommittedAdditions(trained=~among)
        if isinstance(goal, AdoptSplit):
            among, lineage = goal.committed.unplaced, goal.committed.split.lineage
        elif own:
            among = ~own.match.found
        return committed_additions.find(self.ledger.place, self.history, self.given, lineage, among)

    def _is_unused(self, lineage: str) -> bool:
        """Return whether no split of this data had a look or a run, or was a watched script's."""
        states = self.history.lineage(lineage)
        if any(state.was_used or state.spec.watched for state in states):
            return False
        studies = self.history.seals.items()
        names = (name for name, seals in studies if any(s.split.lineage == lineage for s in seals))
        return not any(self.ledger.runs(name).runs for name in names)

    def _new_split(self, plan: Plan, placement: Placement, previous: Recognised | None) -> Split:
        """Return the record of a new split. Its test set keeps the previous one's policy."""
        id_ = secrets.token_hex(6)
        lineage, period, policy, replaces_unused = id_, 0, PolicySpec(), False
        if previous:
            before = previous.sealed.split
            lineage, period = before.lineage, before.period_number
            policy = self.history.holdouts[before.holdouts[0].id].policies[-1]
            replaces_unused = self._is_unused(lineage)
        trained = placement.extras.get("trained") if previous else None
        specs = tuple(
            HoldoutSpec(
                id=secrets.token_hex(6),
                name=role,
                role=role,
                policy=policy if role == "test" else PolicySpec(),
                rows=int(chosen.sum()),
                fingerprint=holdout_fingerprint(self.given.rows, chosen),
                trained_share=None if trained is None else float(trained[chosen].mean()),
                replaces_unused=replaces_unused,
            )
            for partition, role in _ROLES.items()
            if (chosen := placement.partitions == partition).any()
        )
        rows = len(placement.partitions)
        return Split(id_, lineage, plan, rows, specs, period, overlaps_recorded=True)

    def _build(
        self,
        split: Split,
        assigned: _Assigned,
        rules: ScoringRules,
        recognised: Recognised | None = None,
    ) -> Proposal:
        """Return the proposal for assigned rows. `recognised` is given if the split is stored."""
        X, lineage = self.given.rows.X, self.history.lineage_seals(split.lineage)
        built = data_versions.build(
            self.ledger,
            self.name,
            self.given,
            assigned.placement,
            holdouts=[spec.name for spec in split.holdouts],
            rules=rules,
            fingerprints=_in_background(lambda: self.fingerprints, len(self.given.rows) >= _LARGE),
            seals=self.history.with_rows(lineage),
            recognised=recognised,
        )
        columns = containers.row_shape(X)
        version = built.version.replace(
            exposes={
                other: column
                for sealed in lineage
                for other, column in sealed.version.exposes.items()
                if column in columns or not containers.is_frame(X)
            },
            exposed_in={k: v for sealed in lineage for k, v in sealed.version.exposed_in.items()},
            features=self.given.feature_names,
            kept_unseen=assigned.placement.kept_unseen,
            withheld_for=assigned.withheld_for(split),
        )
        overlaps = self._overlaps(split, assigned)
        partitions = assigned.placement.partitions
        shared = list(adoption.overlaps(split, partitions, self.committed))
        for partition, spec in enumerate(split.holdouts, start=TEST):
            with_fresh = assigned.additions.overlaps(spec.id, partitions == partition)
            shared += map(adoption.CommittedOverlap._make, with_fresh)
        return Proposal(
            split,
            version,
            rules,
            built.blobs,
            train=built.train,
            new_training_rows=assigned.new_training_rows(self.given.rows),
            overlaps=overlaps,
            committed_overlaps=tuple(shared),
        )

    def _overlaps(self, split: Split, assigned: _Assigned) -> tuple[ev.HoldoutEvent, ...]:
        """Return the events for the rows that this seal shares with earlier ones."""
        history, found = self.history, assigned.whereabouts
        partitions = assigned.placement.partitions
        events = list(
            standing.overlaps_of_training(
                history, found, self.name, partitions == TRAIN, assigned.ending
            )
        )
        for partition, spec in enumerate(split.holdouts, start=TEST):
            if spec.id not in history.holdouts:
                rows = partitions == partition
                events += standing.overlaps_of_holdout(history, found, spec.id, rows)
        return (*events, *adoption.handed_out_elsewhere(split, partitions, self.committed))

    def rules_after(
        self, seals: Sequence[ev.Sealed], target: ev.Sealed | None, encoding: ScoringRules
    ) -> ScoringRules:
        """Return today's rules, with the classes as `encoding` has them."""
        now = seals[-1].rules
        if not encoding.classes or now.classes:
            now = now.replace(
                classes=encoding.classes or now.classes, target_scale=encoding.target_scale
            )
        viewed = (
            bool(target)
            and self.name in self.history.seals
            and any(state.count for state in self.history.holdouts_of(target or seals[-1]).values())
        )
        return self.requested.following(self.given.rows, now, [s.rules for s in seals], viewed)


def _in_background(
    work: Callable[[], DataFingerprints], worth_it: bool
) -> Callable[[], DataFingerprints]:
    """Start the work in a thread if it is worth it, and return a function that gives its result."""
    if worth_it:
        with suppress(RuntimeError):  # No thread can be started while Python exits.
            pool = ThreadPoolExecutor(1)
            future = pool.submit(work)
            pool.shutdown(wait=False)
            return future.result
    return work
