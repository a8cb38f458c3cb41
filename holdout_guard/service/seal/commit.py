"""Seals a study's rows: works out what to record outside the write lock, and then commits it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from holdout_guard.data.given_rows import gather_partitions
from holdout_guard.errors import (
    Argument,
    BadInput,
    Either,
    LedgerError,
    Message,
    SealConflict,
    Step,
)
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.records import Columns
from holdout_guard.ledger.storage import witness
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.witness import damage
from holdout_guard.ledger.storage.witness.pulling import knows_other_split
from holdout_guard.ledger.storage.writer import Writer, create_ledger, writing
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.service.contests import ladder
from holdout_guard.service.recording.error_lines import publish_errors_of
from holdout_guard.service.seal import metric_choice, split_choice
from holdout_guard.service.seal.proposal import Proposal, ProposalBuilder
from holdout_guard.service.seal.publishing import publish_study
from holdout_guard.service.seal.split_request import SplitRequest
from holdout_guard.service.seal.validation_sets import with_validation_set
from holdout_guard.service.sealed_study import SealedStudy, expose, record_later_exposure
from holdout_guard.text import counted


@dataclass(frozen=True, eq=False)
class SealRequest:
    """The checked arguments of one call to `seal`."""

    name: str
    sources: dict[int, Any]
    """The data by partition: the rows to split, and any ready-made holdout."""
    roles: dict[str, Any]
    """The target, key, groups, time and weights: each a column's name, values, or None."""
    split: SplitRequest
    rules: RulesRequest
    policy: PolicyRequest
    unrelated: str | None = None
    """Why data that resembles another study's is not that data."""
    validation_size: int | float | None = None


def seal(place: Place, request: SealRequest) -> tuple[SealedStudy, tuple[Message, ...]]:
    """Seal the data, or recognise it, and return the study with the warnings for its user."""
    name, metric = request.name, request.rules.own_metric

    def propose(ledger: Ledger, history: History) -> Proposal:
        seals = history.seals.get(name)
        if seals and seals[-1].tracker:
            is_watched = seals[-1].split.holdouts[0].watched
            kind = (
                "a study in which a watch only counts looks" if is_watched else "an imported study"
            )
            raise SealConflict(
                f'"{name}" is {kind}, so it cannot hold rows. Seal your data under another name.'
            )
        before = seals[-1].version.columns if seals else Columns()
        task = request.rules.task or (seals[-1].rules.task if seals else None)
        given = gather_partitions(
            request.sources, request.roles, before, freeform=task == "freeform"
        )
        if seals and seals[-1].rules.weights and not given.weighted_by:
            raise BadInput(
                f'"{name}" is weighted by {seals[-1].rules.weights}, which this data lacks. Pass ',
                *(Argument("weights", ""), " again."),
            )
        requested = replace(request.rules, weights=given.weighted_by)
        builder = ProposalBuilder(ledger, history, name, given, request.split, requested)
        proposal = split_choice.propose(builder, request.unrelated)
        proposal = with_validation_set(
            ledger, proposal, given, request.validation_size, seals or ()
        )
        if metric is None:
            return proposal
        rules = metric_choice.rules_with_identity(ledger, history, name, proposal, metric)
        return replace(proposal, rules=rules)

    study, history, proposal = commit(place, name, propose, request.policy)
    while proposal.is_preliminary:  # Each such proposal records one more committed split.
        study, history, proposal = commit(place, name, propose, request.policy)
    if metric and metric.name == proposal.rules.metric:
        study.function = metric.function
    remarks = (*proposal.remarks, *_warn_of_lost_secret_split(place, history, proposal))
    if proposal.version.kept_unseen:
        remarks += (_kept_unseen_warning(proposal.version.kept_unseen),)
    return study, (*remarks, *((note,) for note in proposal.version.notes))


def _kept_unseen_warning(rows: int) -> Message:
    """Return the warning that new rows were withheld, with the three ways to use them."""
    return (
        f"{counted(rows, 'new row')} kept unseen: the test set has no look left, so you may need "
        "them for a new test, and rows that were used for training can never be tested on. To "
        "test on them, begin a period with ",
        Argument("period", "its name"),
        *(", or pass them to ", Either("add_holdout()", "guard add")),
        *(". To train on them, pass ", Argument("train_on_new", True), "."),
    )


def _warn_of_lost_secret_split(
    place: Place, history: History, proposal: Proposal
) -> Iterator[Message]:
    """Yield a warning if a new secret split is drawn of data that a witness file knows already.

    A seeded split comes out the same after its ledger is lost. A secret one does not, so the
    earlier training rows include rows that are sealed now.
    """
    split = proposal.split
    is_first = (
        split.plan.secret
        and proposal.train is not None
        and len(history.lineage_seals(split.lineage)) == 1
    )
    if is_first and knows_other_split(history, witness.read(place), split.holdouts[0].id):
        yield (
            "A witness file, which records seals and looks outside the ledger, tells of another "
            "split of this data. A secret split is never drawn twice, so the training rows of "
            "that split include rows that are sealed now. If anyone was given those training "
            "rows, go on with the ledger that drew them, or a copy of it.",
        )


def commit(
    place: Place,
    name: str,
    propose: Callable[[Ledger, History], Proposal],
    request: PolicyRequest,
) -> tuple[SealedStudy, History, Proposal]:
    """Record what `propose` returns, and return the study, the new history and the proposal.

    `propose` is slow, so it runs outside the write lock. If another process has meanwhile changed
    what it depends on, it runs again. A missing ledger is created only once there is a proposal, so
    bad input leaves no file behind.
    """
    found = Ledger.find(place)
    try:
        damage.check(place, has_ledger=found is not None)
    except LedgerError:
        # Another process may have made the ledger meanwhile, and be writing its witness files.
        if (found := Ledger.find(place)) is None:
            raise
    while True:
        history = found.history() if found else History()
        proposal = propose(found or Ledger(place), history)
        if not found:
            ladder.require_step(request.policy, proposal.rules)
        ledger = found or create_ledger(place)
        with writing(ledger, name) as writer:
            # The proposal was made outside the lock, so another process may have come first.
            if _proposal_basis(writer.history()) == _proposal_basis(history):
                _record(writer, name, proposal, request)
                history = writer.history()
                break
        found = ledger
    proposal.blobs.clear()  # They are stored, and as large as the data.
    publish_study(ledger, name, proposal)
    publish_errors_of(ledger, name)
    return SealedStudy(ledger, name, proposal.sealed), history, proposal


def _proposal_basis(history: History) -> object:
    """Return the facts that a proposal depends on, to be compared for equality."""
    seals = {name: len(seals) for name, seals in history.seals.items()}
    # Not the witnesses' looks, which the writer's history lacks until they are recorded.
    holdouts = {
        id_: (h.count > 0, len(h.closings), len(h.additions)) for id_, h in history.holdouts.items()
    }
    return seals, len(history.purges), holdouts


def _record(writer: Writer, name: str, proposal: Proposal, request: PolicyRequest) -> None:
    """Append a seal's events: the seal unless it is on record, its policy, and any exposure."""
    sealed, history = proposal.sealed, writer.history()
    seals = history.seals.get(name, ())
    period_has_ended = sealed.split.period_number < history.period_of(sealed.split.lineage)
    _require_closings(history, sealed)
    if sealed.split.begins_period:
        writer.record_witnessed_looks()  # They tell which holdouts end with the last period.
    # An earlier period never becomes the current one again.
    already_recorded = sealed in (seals if period_has_ended else seals[-1:])
    if not already_recorded:
        writer.put(*proposal.blobs)
        writer.append(sealed)
        for overlap in proposal.overlaps:
            writer.append(overlap)
    # Another clone's policy and looks bear on the request.
    writer.record_witnessed_looks(proposal.committed_overlaps)
    if proposal.is_preliminary:
        return
    history = writer.history()
    test = history.holdouts[sealed.split.holdouts[0].id]
    if policy := request.change_for(history, test):
        writer.append(ev.PolicySet(test.spec.id, policy))
    if not test.count:
        ladder.require_step(policy or test.policies[-1], sealed.rules)
    if sealed.split.plan.reason is not None:
        _record_exposure_by_resplit(writer, name, sealed)
    _record_earlier_exposure(writer, sealed)


def _require_closings(history: History, sealed: ev.Sealed) -> None:
    """Raise `SealConflict` if a new split would end a holdout that must be closed first.

    That is a holdout with entries, or a ladder with looks, whose scores are still hidden.
    """
    if sealed.split.holdouts[0].id in history.holdouts:
        return
    for state in history.lineage(sealed.split.lineage):
        ends = state.split or (sealed.split.begins_period and state.was_used)
        stored = state.parts[-1].features not in history.purged
        if state.awaits_closing and ends and stored and not state.ended_in:
            raise SealConflict(
                f"The {state.spec.title} has {'entries' if state.entries else 'looks'} whose "
                "scores stay hidden until it is closed, and a new split or period would lose "
                "them. Close it ",
                *("first: ", Step("close", state.spec.name)),
            )


def _record_exposure_by_resplit(writer: Writer, name: str, sealed: ev.Sealed) -> None:
    """Record the labels that a re-split exposes, where one study's feature is another's target.

    Once two such studies have different splits, each trains on rows that the other has sealed.
    """
    history = writer.history()
    for study, seals in history.seals.items():
        exposed_splits = {s.split.id for s in seals if history.holds_target(sealed, s)}
        expose(writer, name, exposed_splits, ("test", "reserve"))
        if not sealed.split.begins_period and any(history.holds_target(s, sealed) for s in seals):
            expose(writer, study, [sealed.split.id], ("test", "reserve"))


def _record_earlier_exposure(writer: Writer, sealed: ev.Sealed) -> None:
    """Record that an earlier study has already handed out this study's target as a feature."""
    history = writer.history()
    for study, seals in history.seals.items():
        latest_by_split = {s.split.id: s for s in seals if s.split.id in sealed.version.exposed_in}
        for their_seal in latest_by_split.values():
            states = history.holdouts_of(their_seal).values()
            read = [
                state.spec.name
                for state in states
                if state.features_read
                or state.closings
                or any(e.via == "open" for e in state.own_exposures)
            ]
            # If the two were split apart, its training rows hold this study's sealed labels.
            split_apart = sealed.split.plan != their_seal.split.plan
            record_later_exposure(
                writer, study, their_seal, ("test", "reserve") if split_apart else read
            )
