"""Works out what a call to `seal` should record. It reads the ledger and writes nothing."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from holdout_guard import events as ev
from holdout_guard.data import containers, kinship, labels
from holdout_guard.data.dataset import Dataset
from holdout_guard.data.hints import split_hint
from holdout_guard.data.splits import RESERVE, TEST, TRAIN
from holdout_guard.errors import BadInput
from holdout_guard.history import History
from holdout_guard.ledger.store import Ledger
from holdout_guard.ledger.vault import Encrypted
from holdout_guard.problem import Problem
from holdout_guard.records import Edition, HoldoutSpec, Marks, Plan, Policy, Role, Split
from holdout_guard.sealing import editions, placing, recognition
from holdout_guard.sealing.intake import ARGUMENTS, Intake, check_spelling
from holdout_guard.sealing.marks import marks_of, rows_mark
from holdout_guard.sealing.placing import Placement
from holdout_guard.sealing.plans import Wanted
from holdout_guard.sealing.recognition import Recognised
from holdout_guard.sealing.relatives import relative_of
from holdout_guard.sealing.rules import Rules

_ROLES: dict[int, Role] = {TEST: "test", RESERVE: "reserve"}


@dataclass(frozen=True)
class Proposal:
    split: Split
    edition: Edition
    problem: Problem
    blobs: list[Encrypted] = field(default_factory=list)
    remarks: tuple[str, ...] = ()
    """Warnings for this call alone. The edition's notes are repeated at every call."""


@dataclass(frozen=True)
class Proposer:
    ledger: Ledger
    history: History
    name: str
    intake: Intake
    wanted: Wanted
    rules: Rules

    def propose(self) -> Proposal:
        train, *given = self.intake.pieces.items()
        if given and self.rules.task_for(train[1], None) != "regression":
            for side, piece in given:
                check_spelling(ARGUMENTS[side], labels.classes_of(train[1].labels), piece)
        if seals := self.history.seals.get(self.name):
            return self._again(self.name, seals)
        relative = None
        if self.history.seals:
            key = self.intake.columns.key
            relative = relative_of(self.ledger, self.history, self.intake.rows, self._marks, key)
        if relative and relative.same_target:
            proposal = self._again(relative.study, self.history.seals[relative.study])
            remark = (
                f'This is the data of the study "{relative.study}". Looks follow the rows, so '
                f'"{self.name}" shares its holdouts and their counts.'
            )
            return replace(proposal, remarks=(remark,))
        if relative:
            return self._other_target(relative.study)
        problem = self.rules.first(self.intake.rows)
        proposal = self._draw(self.wanted.plan(()), problem, (), None)
        rows = self.intake.rows
        if rows.groups is None and rows.time is None and (hint := split_hint(rows.X)):
            effect = 'That takes resplit="your reason" now.'
            if self.wanted.has_test_data:
                effect = "Your own split then stays, and is checked for that leak."
            return replace(proposal, remarks=(f"{hint} {effect}",))
        return proposal

    @cached_property
    def _marks(self) -> Marks:
        return marks_of(self.name, self.intake.columns.target, self.intake.rows)

    def _again(self, name: str, seals: Sequence[ev.Sealed]) -> Proposal:
        """These rows were sealed before, for this target."""
        family = self.history.family_seals(seals[-1].split.family)
        choices = seals if self.wanted.resplit is None else [*family, *seals]
        target = self.wanted.among(name, choices, self.intake.source)
        split = (target or seals[-1]).split
        on_split = [s for s in (*family, *seals) if s.split.id == split.id]
        same = [s for s in on_split if s.edition.source == self.intake.source]
        if target and same:
            return Proposal(split, same[-1].edition, self._problem(seals, target, same[-1].problem))
        key = self.intake.columns.key
        recognised = recognition.in_split(
            self.ledger, on_split, self.intake.rows, key, same_target=True
        )
        if target is None:
            return self._resplit(seals, recognised)
        return self._edition(name, seals, target, recognised)

    def _resplit(self, seals: Sequence[ev.Sealed], recognised: Recognised) -> Proposal:
        problem = (
            self._problem(seals, None, self._spelling(recognised))
            if recognised.found.any()
            else self.rules.first(self.intake.rows)
        )
        family = self.history.family_seals(seals[-1].split.family)
        return self._draw(self.wanted.plan(seals), problem, family, recognised)

    def _edition(
        self, name: str, seals: Sequence[ev.Sealed], target: ev.Sealed, recognised: Recognised
    ) -> Proposal:
        """Today's rows on the split of `target`."""
        split, spelling = target.split, self._spelling(recognised)
        family = self.history.family_seals(split.family)
        fresh = recognition.of_fresh_holdouts(
            self.ledger, self.history, self.intake.rows, recognised
        )
        placement = placing.as_stored(name, self.intake, recognised, fresh)
        problem, earlier = self._problem(seals, target, spelling), recognised.sealed
        if (bool(earlier.edition.train.classes), earlier.problem.unit) == (
            bool(problem.classes),
            problem.unit,
        ):
            first = recognised.carried(recognised.reference.rows.first_truth, np.nan)
            placement = replace(placement, extras=placement.extras | {"first_truth": first})
        return self._build(split, placement, problem, family, recognised)

    def _other_target(self, relative: str) -> Proposal:
        """The same rows keep their sides, in holdouts with counts of their own."""
        seals, rows = self.history.seals[relative], self.intake.rows
        target = self.wanted.among(relative, seals, self.intake.source)
        theirs = (target or seals[-1]).split
        on_split = [sealed for sealed in seals if sealed.split.id == theirs.id]
        recognised = recognition.in_split(
            self.ledger, on_split, rows, self.intake.columns.key, same_target=False
        )
        problem = self.rules.first(rows)
        if target is None:
            proposal = self._draw(self.wanted.plan(seals), problem, (), None)
        else:
            placement = placing.as_stored(
                relative, self.intake, recognised, np.zeros(len(rows), bool)
            )
            split = self._new_split(theirs.plan, placement, None)
            proposal = self._build(split, placement, problem, (), None)
        found = np.flatnonzero(recognised.found)
        their_labels = recognised.reference.rows.labels[recognised.match.source[found]]
        column = len(found) and kinship.column_holding(containers.take(rows.X, found), their_labels)
        exposes = {theirs.id: column} if column else {}
        return replace(proposal, edition=replace(proposal.edition, exposes=exposes))

    def _draw(
        self, plan: Plan, problem: Problem, family: Sequence[ev.Sealed], before: Recognised | None
    ) -> Proposal:
        rows = self.intake.rows
        excluded = np.zeros(len(rows), dtype=bool)
        if before:
            _require_structure(rows, before)
            excluded = recognition.of_fresh_holdouts(self.ledger, self.history, rows, before)
        placement = placing.drawn(self.intake, plan, problem, excluded)
        if before:
            trained = before.carried(before.reference.sides == TRAIN, False)
            trained |= before.carried(before.reference.rows.trained, False)
            placement = replace(placement, extras=placement.extras | {"trained": trained})
        split = self._new_split(plan, placement, before)
        return self._build(split, placement, problem, family, None)

    def _new_split(self, plan: Plan, placement: Placement, before: Recognised | None) -> Split:
        policy = Policy()
        if before:
            policy = self.history.holdouts[before.sealed.split.holdouts[0].id].policies[-1]
        specs = []
        for side, role in _ROLES.items():
            if (chosen := placement.sides == side).any():
                share = float(placement.extras["trained"][chosen].mean()) if before else None
                own = policy if role == "test" else Policy()
                mark = rows_mark(self.intake.rows, chosen)
                id_ = secrets.token_hex(6)
                specs.append(HoldoutSpec(id_, role, role, own, int(chosen.sum()), mark, share))
        id_ = secrets.token_hex(6)
        family = before.sealed.split.family if before else id_
        return Split(id_, family, plan, len(placement.sides), tuple(specs))

    def _build(
        self,
        split: Split,
        placement: Placement,
        problem: Problem,
        family: Sequence[ev.Sealed],
        recognised: Recognised | None,
    ) -> Proposal:
        names = [spec.name for spec in split.holdouts]
        built = editions.build(
            self.name, self.intake, placement, names, problem, self._marks, family, recognised
        )
        columns = containers.layout(self.intake.rows.X)
        exposes = {
            other: column
            for sealed in family
            for other, column in sealed.edition.exposes.items()
            if column in columns or not containers.is_frame(self.intake.rows.X)
        }
        return Proposal(split, replace(built.edition, exposes=exposes), problem, built.blobs)

    def _problem(
        self, seals: Sequence[ev.Sealed], target: ev.Sealed | None, spelling: Problem
    ) -> Problem:
        """Today's rules, with the classes as `spelling` has them."""
        now = seals[-1].problem
        if spelling.task == "regression" or now.task != "regression":
            now = replace(now, classes=spelling.classes or now.classes, unit=spelling.unit)
        viewed = (
            bool(target)
            and self.name in self.history.seals
            and any(state.count for state in self.history.holdouts_of(target or seals[-1]).values())
        )
        return self.rules.following(self.intake.rows, now, [s.problem for s in seals], viewed)

    def _spelling(self, recognised: Recognised) -> Problem:
        """The earlier problem, with its classes as they are spelt today, or in today's unit."""
        before, match, found = recognised.sealed.problem, recognised.match, recognised.found
        if before.task != "regression":
            return replace(before, classes=tuple(match.recoding.get(c, c) for c in before.classes))
        old = labels.numbers(recognised.reference.rows.labels[match.source[found]])
        new = labels.numbers(self.intake.rows.labels)
        if old is None or new is None or 2 * editions.differing(old, new[found]) <= found.sum():
            return before
        # Not corrections but another scale, on which earlier scores say nothing.
        return replace(before, unit=labels.unit_of(new))


def _require_structure(rows: Dataset, before: Recognised) -> None:
    """Groups or times that were given as values cannot carry over to a new draw by themselves."""
    columns, old = before.sealed.edition.columns, before.reference.rows
    for job in ("groups", "time"):
        as_values = getattr(old, job) is not None and getattr(columns, job) is None
        if as_values and getattr(rows, job) is None and before.found.any():
            raise BadInput(f"The study was split by {job}. Pass {job}= again for the new split.")
