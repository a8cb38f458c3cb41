"""Works out what to record for a split that a watched script drew itself."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from holdout_guard.data import matching
from holdout_guard.data.given_rows import GivenRows
from holdout_guard.data.splits import TEST
from holdout_guard.errors import SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import Counted
from holdout_guard.ledger.records import PolicySpec
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.service.seal.identify import Recognised
from holdout_guard.service.seal.proposal import Proposal, ProposalBuilder
from holdout_guard.service.seal.split_request import SplitRequest

_READY_MADE = SplitRequest(None, None, None, None, True, False, None)
_RESPLIT = replace(_READY_MADE, resplit="a watched script drew other rows")


@dataclass(frozen=True)
class ScriptSeal:
    """The request to seal a script's split. A split that is new is a re-split, never refused."""

    ledger: Ledger
    history: History
    name: str
    given: GivenRows
    requested: RulesRequest
    fingerprint: str
    """A hash of the positions that the test rows had in the script's data."""
    two_scales: bool

    def adopt(self, relative: str | None) -> Proposal:
        """Return what to record. `relative` names the study that has these rows, if any does."""
        proposal = self._proposal(relative)
        return replace(proposal, version=proposal.version.replace(two_scales=self.two_scales))

    def _proposal(self, relative: str | None) -> Proposal:
        """Return a first split, a known split with these test rows, or else a re-split."""
        if relative is None:
            rules = self.requested.first(self.given.rows)
            return self._as_watched(self._builder.draw(_READY_MADE.plan(()), rules, None), None)
        seals = self.history.seals[relative]
        if same := self.unchanged(relative):
            return Proposal(
                same.split, same.version, self._builder.rules_after(seals, same, same.rules)
            )
        lineage = self.history.lineage_seals(seals[-1].split.lineage)
        alike = [
            sealed
            for sealed in self.history.with_rows(lineage)
            if sealed.split.holdouts[0].fingerprint == self.fingerprint
        ]
        latest = self.recognised(relative)
        for target in {sealed.split.id: sealed for sealed in (*alike, seals[-1])}.values():
            recognised = latest if target is seals[-1] else self._in_split(target)
            with suppress(SealConflict):
                proposal = self._builder.on_split(relative, seals, target, recognised)
                whole = recognised.match.found[self.given.partitions == TEST].all()
                if whole and proposal.version.holdouts["test"].rows == len(self.given.pieces[TEST]):
                    return proposal
        return self._as_watched(
            replace(self._builder, wanted=_RESPLIT).resplit(seals, latest), latest
        )

    def relative(self, *, by_name: bool) -> str | None:
        """Return the name of the study with these rows and this target, or None.

        With `by_name`, the study of this seal's name also qualifies if its data only resembles
        these rows.
        """
        own = self.history.seals.get(self.name)
        if own and self.unchanged(self.name):
            return self.name
        if not self.history.seals:
            return None
        found = self._builder.identified.relative(self._builder.fingerprints)
        if found and found.same_target:
            lineage = self.history.seals[found.study][-1].split.lineage
            return self.name if own and own[-1].split.lineage == lineage else found.study
        if by_name and own and self.history.has_rows(self.name):
            return self.name if self._resembles(self.recognised(self.name)) else None
        return None

    def unchanged(self, study: str) -> ev.Sealed | None:
        """Return the latest seal of exactly this data in a study's lineage, or None."""
        lineage = self.history.lineage_seals(self.history.seals[study][-1].split.lineage)
        stored = self.history.with_rows(lineage)
        return next((s for s in reversed(stored) if s.version.source == self.given.source), None)

    def recognised(self, study: str) -> Recognised:
        """Return how these rows match those of a study's latest split."""
        if study not in self._recognised:
            self._recognised[study] = self._in_split(self.history.seals[study][-1])
        return self._recognised[study]

    @cached_property
    def _recognised(self) -> dict[str, Recognised]:
        return {}

    def _in_split(self, target: ev.Sealed) -> Recognised:
        """Return how these rows match those of a seal's split, by content or else by position."""
        lineage, rows = self.history.lineage_seals(target.split.lineage), self.given.rows
        seals: Sequence[ev.Sealed] = [s for s in lineage if s.split.id == target.split.id]
        found = self._builder.identified.in_split(seals)
        in_place = np.array_equal(found.known.partitions, self.given.partitions)
        if (
            found.match.found.all()
            or found.purged
            or target.split.holdouts[0].fingerprint != self.fingerprint
            or not in_place
        ):
            return found
        # The same positions with the same labels are the same rows, whatever the features are now.
        return replace(found, match=matching.by_position(found.known, rows) or found.match)

    def _resembles(self, recognised: Recognised) -> bool:
        known, continuous = recognised.known, not recognised.sealed.rules.classes
        return matching.resembles(known, self.given.rows, recognised.match, continuous=continuous)

    @cached_property
    def _builder(self) -> ProposalBuilder:
        return ProposalBuilder(
            self.ledger,
            self.history,
            self.name,
            self.given,
            _READY_MADE,
            self.requested,
            is_watched=True,
        )

    def _as_watched(self, proposal: Proposal, before: Recognised | None) -> Proposal:
        """Mark a new split's test set as a script's. `before` is the match with an old split.

        A first split gets a policy that refuses nothing. The fraction of former training rows is
        kept only if 99% of the rows are distinct and none was matched in doubt.
        """
        (test,) = proposal.split.holdouts
        policy, share = PolicySpec(Counted.name, chosen=False), None
        if before and not before.purged:
            # Duplicates are matched in the script's order, which tells nothing of their old side.
            distinct = min(map(matching.distinct_fraction, (before.known.rows, self.given.rows)))
            one_by_one = not before.match.doubtful.any() and distinct >= 0.99
            policy, share = test.policy, test.trained_share if one_by_one else None
        elif before:
            policy = test.policy
        test = test.replace(
            policy=policy,
            fingerprint=self.fingerprint,
            trained_share=share,
            watched=True,
            replaces_unused=False,
        )
        return replace(proposal, split=proposal.split.replace(holdouts=(test,)))
