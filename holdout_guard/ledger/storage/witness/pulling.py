"""Turns what other ledgers wrote in the witness files into the events that this ledger lacks."""

from collections.abc import Iterable, Iterator
from typing import Literal

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History, HoldoutState
from holdout_guard.ledger.history.holdout_events import VIA_OF_LOOK
from holdout_guard.ledger.policy.registry import POLICIES
from holdout_guard.ledger.records import Exposure, Origin, Provenance
from holdout_guard.ledger.storage.witness import lines as kinds
from holdout_guard.ledger.storage.witness import outcomes
from holdout_guard.ledger.storage.witness.lines import WitnessLine
from holdout_guard.ledger.storage.witness.relevance import LineMatcher, Overlap, Relevance

_VIA_OF_LABELS = {kinds.CLOSED: "close", kinds.REFITTED: "refit"}
_RULES = (kinds.POLICY_SET, kinds.REUSE_ALLOWED)


def missing_events(
    history: History, lines: list[WitnessLine], overlaps: Iterable[Overlap] = ()
) -> list[ev.HoldoutEvent]:
    """Return the exposures, policies and allowed reuses that only the witness files know."""
    events: list[ev.HoldoutEvent] = []
    for state, found in _matches(history, lines, overlaps):
        of_this_holdout = [
            line
            for line, relevance in found
            if relevance.is_same_holdout and not line.from_other_project
        ]
        events += _rule_changes(history, state, of_this_holdout)
        if exposures := _new_exposures(state, found):
            events.append(ev.ExposedElsewhere(state.id, exposures))
    return events


def missing_lines(history: History, lines: list[WitnessLine]) -> list[WitnessLine]:
    """Return the lines about the ledger's studies whose events it lacks, in the files' order."""
    found = {id(line) for _, matched in _matches(history, lines) for line, _ in matched}
    found |= {id(line) for line in outcomes.lines_about(history, lines)}
    distinct: dict[object, WitnessLine] = {}
    for line in lines:
        if id(line) in found and (line.ledger != history.ledger or line.kind not in _RULES):
            distinct.setdefault(line.statement, line)
    return list(distinct.values())


def knows_other_split(history: History, lines: list[WitnessLine], holdout: str) -> bool:
    """Return whether another ledger's split of this holdout's data has sealed other rows."""
    splits = (line for line in lines if line.kind == kinds.SPLIT and line.ledger != history.ledger)
    return any(
        relevance.fraction is None
        for state, found in LineMatcher(history, lines).matches(splits)
        if state.id == holdout
        for _, relevance in found
    )


def context_lines(history: History, lines: list[WitnessLine]) -> list[WitnessLine]:
    """Return the splits and overlaps without which the `missing_lines` would be misread."""
    ledgers = {line.ledger for line in missing_lines(history, lines)}
    return [
        line
        for line in lines
        if line.kind in (kinds.SPLIT, kinds.ROWS_SHARED, kinds.REFIT_FAILED)
        and (line.ledger in ledgers or line.holdout in history.holdouts)
    ]


def _matches(
    history: History, lines: list[WitnessLine], overlaps: Iterable[Overlap] = ()
) -> Iterator[tuple[HoldoutState, list[tuple[WitnessLine, Relevance]]]]:
    """Yield each holdout with its lines: the exposures that the ledger lacks, and the rules."""
    if not lines:
        return
    states = history.holdouts.values()
    own_looks = {look.hash for state in states for look in state.looks}
    own_times = {each.at for state in states for each in state.other_exposures}
    failed = {(line.ledger, line.undoes) for line in lines if line.kind == kinds.REFIT_FAILED}

    def is_missing(line: WitnessLine) -> bool:
        if line.looks > 0:
            return line.hash not in own_looks
        if line.kind in _VIA_OF_LABELS:
            is_own = line.ledger == history.ledger and line.at in own_times
            return not is_own and (line.ledger, line.event) not in failed
        return line.kind in _RULES

    wanted = list(filter(is_missing, lines))
    if any(line.ledger != history.ledger or line.kind not in _RULES for line in wanted):
        yield from LineMatcher(history, lines, overlaps).matches(wanted)


def _rule_changes(
    history: History, state: HoldoutState, lines: list[WitnessLine]
) -> Iterator[ev.HoldoutEvent]:
    """Yield the latest policy of any clone, and each reuse that any clone has allowed."""
    in_order = sorted(lines, key=lambda line: (line.at or "", line.hash))
    policies = [line for line in in_order if line.kind == kinds.POLICY_SET]
    if policies and (latest := policies[-1]).ledger != history.ledger:
        policy = latest.policy
        if policy and policy != state.policies[-1] and policy.name in POLICIES:
            yield ev.PolicySet(state.id, policy, provenance=_provenance(latest))
    allowed = {(each.reason, each.max_looks) for each in state.overrides}
    for line in in_order:
        reuse = (line.reason or "", line.max_looks)
        if line.kind == kinds.REUSE_ALLOWED and reuse not in allowed:
            allowed.add(reuse)
            yield ev.ReuseAllowed(state.id, *reuse, provenance=_provenance(line))


def _provenance(line: WitnessLine) -> Provenance:
    return Provenance(line.hash, line.at, Origin(line.who or "", "another clone"))


def _new_exposures(
    state: HoldoutState, found: list[tuple[WitnessLine, Relevance]]
) -> tuple[Exposure, ...]:
    """Return the exposures that the holdout lacks, or of which the lines say more."""
    known = dict(state.witnessed)
    for line, relevance in sorted(found, key=lambda each: each[0].at or ""):
        if line.kind not in _RULES and not _is_foreign_refit(line):
            told = _exposure(state, line, relevance)
            known[told.key] = _merged(known[told.key], told) if told.key in known else told
    return tuple(each for key, each in known.items() if each != state.witnessed.get(key))


def _is_foreign_refit(line: WitnessLine) -> bool:
    """Return True for a refit in another project, which says nothing about this one's models."""
    return line.kind == kinds.REFITTED and line.from_other_project


def _exposure(state: HoldoutState, line: WitnessLine, relevance: Relevance) -> Exposure:
    is_look = line.looks > 0
    return Exposure(
        rows=state.id if relevance.is_same_holdout else line.holdout,
        revealed=_revealed(line),
        query=line.query_digest if is_look else None,
        complete=not is_look or line.kind in ("scored", "declared"),
        via=VIA_OF_LOOK.get(line.kind, "witness") if is_look else _VIA_OF_LABELS[line.kind],
        count=max(1, line.looks),
        fraction=relevance.fraction,
        spends_budget=not line.from_other_project,
        who=line.who,
        at=line.at,
        place=line.place,
        run=line.run,
        score=None if line.from_other_project else line.score,
        study=line.study or None,
        ledger=line.ledger,
    )


def _revealed(line: WitnessLine) -> Literal["bit", "score", "labels"]:
    if line.looks <= 0 or line.kind == "opened":
        return "labels"
    return "bit" if line.revealed_a_bit else "score"


def _merged(known: Exposure, told: Exposure) -> Exposure:
    """Return one account of an exposure with what another adds to it."""
    if (told.spends_budget and not known.spends_budget) or (told.who and not known.who):
        known, told = told, known
    return known.replace(
        count=max(known.count, told.count),
        spends_budget=known.spends_budget or told.spends_budget,
        fraction=told.fraction if known.fraction is None else known.fraction,
        score=told.score if known.score is None else known.score,
    )
