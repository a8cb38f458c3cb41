"""Chooses the split that a call to `seal` is about: a stored one, a clone's, or a new one."""

from collections.abc import Sequence
from dataclasses import replace

from holdout_guard.data import labels
from holdout_guard.data.given_rows import ARGUMENTS, check_label_encoding
from holdout_guard.data.leakage import split_hint
from holdout_guard.errors import Argument, Message, SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Unrelated
from holdout_guard.service.seal import adoption, committed_splits
from holdout_guard.service.seal.identify import Relative
from holdout_guard.service.seal.proposal import Proposal, ProposalBuilder


def propose(builder: ProposalBuilder, unrelated: str | None = None) -> Proposal:
    """Return what to record. `unrelated` is the user's word against a mere resemblance."""
    train, *ready_made = builder.given.pieces.items()
    if ready_made and builder.requested.task_for(train[1], None).has_classes:
        for partition, piece in ready_made:
            check_label_encoding(ARGUMENTS[partition], labels.classes_of(train[1].labels), piece)
    if seals := builder.history.seals.get(builder.name):
        return _sealed_before(builder, builder.name, seals)
    relative = builder.identified.relative(builder.fingerprints) if builder.history.seals else None
    if relative is None:
        purged = builder.identified.purged_with_these_keys()
        if purged and unrelated is None:
            raise _like_purged(purged)
        declared = Unrelated(purged, unrelated) if purged and unrelated else None
        return _first_seal(builder, declared, unrelated)
    try:
        return _related(builder, relative)
    except SealConflict:
        latest = builder.history.seals[relative.study][-1:]
        recognised = builder.identified.in_split(latest, same_target=relative.same_target)
        if builder.wanted.resplit is not None or recognised.covers_most_rows:
            raise
        if unrelated is None:
            raise _in_doubt(relative.study) from None
    return _first_seal(builder, Unrelated(relative.study, unrelated), unrelated)


def _first_seal(
    builder: ProposalBuilder, declared: Unrelated | None, unrelated: str | None
) -> Proposal:
    """Propose the split that a clone has committed for this data, or else a new one."""
    rows = builder.given.rows
    rules = builder.requested.first(rows)
    if adopted := adoption.for_first_seal(builder.committed, builder.wanted):
        try:
            return builder.adopt(adopted, rules)
        except SealConflict:
            if builder.wanted.resplit is None or not adopted.is_preliminary:
                raise
    unmatched = [each for each in builder.committed if each.unmatched]
    if unmatched and builder.wanted.resplit is None:
        if unrelated is None:
            raise committed_splits.unmatched_error(unmatched[-1])
        declared = Unrelated(unmatched[-1].study, unrelated)
    if unrelated is None and builder.wanted.resplit is None and not builder.is_watched:
        place, given = builder.ledger.place, builder.given
        if error := committed_splits.renamed_target_error(
            place, builder.history, builder.name, given
        ):
            raise error
    proposal = builder.draw(builder.wanted.plan(()), rules, None)
    specs = tuple(spec.replace(unrelated=declared) for spec in proposal.split.holdouts)
    proposal = replace(proposal, split=proposal.split.replace(holdouts=specs))
    if rows.groups is None and rows.time is None and (hint := split_hint(rows.X)):
        effect: Message = (
            " The random split is already sealed, so to replace it, also pass ",
            Argument("resplit", "your reason"),
            ".",
        )
        if builder.wanted.has_test_data:
            effect = (" Your own split then stays, and is checked for that leak.",)
        return proposal.with_remark((*hint, *effect))
    return proposal


def _related(builder: ProposalBuilder, relative: Relative) -> Proposal:
    """Propose the split of the study that has these rows already."""
    if not relative.same_target:
        return builder.other_target(relative.study)
    proposal = _sealed_before(builder, relative.study, builder.history.seals[relative.study])
    remark = (
        f'This is the data of the study "{relative.study}". A look counts against the rows under '
        f'any name, so "{builder.name}" shares its holdouts and their counts.'
    )
    return replace(proposal, remarks=((remark,), *proposal.remarks))


def _sealed_before(builder: ProposalBuilder, name: str, seals: Sequence[ev.Sealed]) -> Proposal:
    """Propose a stored split, a re-split or a new period for the data of the study `name`."""
    history, source = builder.history, builder.given.source
    if successor := adoption.successor_of(seals[-1].split, builder.committed, builder.wanted):
        return builder.adopt(successor, builder.rules_after(seals, None, seals[-1].rules))
    lineage = history.lineage_seals(seals[-1].split.lineage)
    now, period = history.period_of(seals[-1].split.lineage), builder.requested_period(lineage)
    if period is not None and period < now:
        return _ended_period(builder, name, lineage, period)
    current = [s for s in lineage if s.split.period_number == now]
    own = [s for s in seals if s.split.period_number == now]
    # Go on from the study's own last seal, unless only another study's rows are still stored.
    seals = own if history.with_rows(own[-1:]) else history.with_rows(current) or own or current
    if period is None:
        return builder.next_period(name, seals)
    choices = seals if builder.wanted.resplit is None else [*current, *seals]
    target = builder.wanted.among(name, choices, source)
    split = (target or seals[-1]).split
    same_split = [s for s in (*current, *seals) if s.split.id == split.id]
    if target is None:
        return builder.resplit(seals, builder.identified.in_split(same_split))
    same = [s for s in history.with_rows(same_split) if s.version.source == source]
    wants_unseen_rows = same and builder.wanted.train_on_new and same[-1].version.kept_unseen
    sealed_elsewhere = any(not x.superseded and not x.unmatched for x in builder.committed)
    if same and not wants_unseen_rows and not sealed_elsewhere:
        earlier = same[-1].rules
        rules = builder.rules_after(seals, target, earlier)
        if earlier.classes and rules.task_origin == "model" and not rules.costs:
            # They were taken from the training rows, and a further one would bar a replay.
            rules = rules.replace(classes=earlier.classes)
        return Proposal(split, same[-1].version, rules)
    recognised = builder.identified.in_split(same_split)
    if recognised.purged and not recognised.match.found.any():
        return builder.drawn_again(name, seals, target)
    return _with_size_remark(builder.on_split(name, seals, target, recognised))


def _ended_period(
    builder: ProposalBuilder, name: str, lineage: Sequence[ev.Sealed], period: int
) -> Proposal:
    """Propose an earlier period as it was sealed. Today's rows may be sealed in a later one."""
    seals = [sealed for sealed in lineage if sealed.split.period_number == period]
    same = [sealed for sealed in seals if sealed.version.source == builder.given.source]
    target = builder.wanted.among(name, same or seals, builder.given.source)
    ended = f'The period {seals[0].split.plan.period or "start"!r} of "{name}" has ended, so '
    advice = "Seal with the name of the latest period, or of a new one."
    if target is None:
        raise SealConflict(f"{ended}it cannot be split again. {advice}")
    remark = (f"{ended}it keeps the rows that it had, and today's data is not used. {advice}",)
    remarks = () if same else (remark,)
    return Proposal(target.split, target.version, target.rules, remarks=remarks)


def _with_size_remark(proposal: Proposal) -> Proposal:
    """Warn if the data has doubled, since a test set from a sample stays that small."""
    version, share = proposal.version, proposal.split.plan.test_size
    test = version.holdouts["test"].rows
    rows = version.train.rows + sum(part.rows for part in version.holdouts.values())
    if not isinstance(share, float) or rows < 2 * proposal.split.rows:
        return proposal
    remark = (
        f"The test set was drawn from {proposal.split.rows:,} rows, so its {test:,} rows are "
        f"{test / rows:.1%} of today's {rows:,}, not {share:.0%}. For a larger one, pass ",
        *(Argument("resplit", "your reason"), "."),
    )
    return proposal.with_remark(remark)


def _like_purged(study: str) -> SealConflict:
    return SealConflict(
        f'These rows have the keys, the target and most columns of the study "{study}", whose '
        "data was purged, so their features cannot be compared. If it is that data, seal it under "
        "that study's name. If it is other data, say so on the record: ",
        *(Argument("unrelated", "your reason"), "."),
    )


def _in_doubt(study: str) -> SealConflict:
    return SealConflict(
        f'This looks like the data of the study "{study}", but its rows could not be matched one '
        "by one to that study's rows, so sealed rows could reach training. If it is that data, "
        "seal both with the same ",
        *(Argument("key", ""), ", or draw a new split on the record with "),
        *(Argument("resplit", "your reason"), ". If it is other data, say so on the record: "),
        *(Argument("unrelated", "your reason"), "."),
    )
