"""Seals new data as a holdout of its own."""

import secrets
from dataclasses import dataclass, field, replace

import numpy as np

from holdout_guard.data import splits
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import fingerprints_of, holdout_fingerprint, value_hashes
from holdout_guard.data.given_rows import GivenRows, source_digest
from holdout_guard.errors import Argument, LeakError, SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History, HoldoutState
from holdout_guard.ledger.policy import PolicyRequest, ended
from holdout_guard.ledger.records import HoldoutSpec, Unrelated
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.service.contests import ladder
from holdout_guard.service.seal import committed_additions, data_versions, standing
from holdout_guard.service.seal.identify import Identification, identify
from holdout_guard.service.seal.publishing import publish_fresh_holdout
from holdout_guard.service.sealed_study import SealedStudy


@dataclass(frozen=True)
class _Addition:
    """The event that adds rows, with the blobs and the events about overlaps that it needs."""

    event: ev.HoldoutAdded
    blobs: list[Encrypted] = field(default_factory=list)
    overlaps: list[ev.HoldoutEvent] = field(default_factory=list)
    committed_overlaps: list[tuple[str, str, int]] = field(default_factory=list)
    """The rows that it shares with fresh holdouts that only the witness files know."""


def add(
    study: SealedStudy, name: str, rows: RowSet, request: PolicyRequest, unrelated: str | None
) -> None:
    """Seal these rows under a holdout's name, or find them there again."""
    source = source_digest((splits.TEST, rows))
    while True:
        history = study.ledger.history()
        state = study.holdouts(history).get(name)
        for old in () if state else history.lineage(study.sealed.split.lineage):
            if old.ended_in and any(added.source == source for added in old.additions):
                raise ended(study.name, old).error
        same = [added for added in (state.additions if state else ()) if added.source == source]
        same = [added for added in same if added.part.features not in history.purged]
        if same:
            addition = _Addition(same[-1])
        else:
            addition = _prepare(study, history, name, rows, source, unrelated)
        added = addition.event
        with study.write() as writer:
            # The rows were checked outside the lock, so another process may have come first.
            if _changes(writer.history()) != _changes(history):
                continue
            if not state or added != state.additions[-1]:
                writer.put(*addition.blobs)
                for event in (added, *addition.overlaps):
                    writer.append(event)
            # Another clone's policy and looks bear on the request.
            writer.record_witnessed_looks(addition.committed_overlaps)
            history = writer.history()
            if policy := request.change_for(history, history.holdouts[added.spec.id]):
                ladder.require_step(policy, study.rules(history))
                writer.append(ev.PolicySet(added.spec.id, policy))
        columns = study.sealed.version.columns
        publish_fresh_holdout(study.ledger, study.name, columns, addition.committed_overlaps)
        return study.keep_to(added.spec.id, added.part)


def _changes(history: History) -> int:
    """Count the events that a prepared addition depends on."""
    additions = sum(len(state.additions) for state in history.holdouts.values())
    return len(history.purges) + len(history.numbered_seals) + additions


def _prepare(
    study: SealedStudy,
    history: History,
    name: str,
    rows: RowSet,
    source: str,
    unrelated: str | None,
) -> _Addition:
    """Return what to record for rows that the ledger lacks."""
    given = GivenRows({splits.TEST: rows}, study.sealed.version.columns)
    identified = identify(study.ledger, history, given)
    overlaps: list[ev.HoldoutEvent] = []
    committed_overlaps: list[tuple[str, str, int]] = []
    state = study.holdouts(history).get(name)
    fingerprints = fingerprints_of(
        f"{study.name}/{name}", study.sealed.version.columns.target, rows
    )
    if state:
        spec, rows = state.spec, _as_stored(study, identified, state, rows)
    else:
        declared = _check_new(study, identified, rows, unrelated)
        fingerprint = holdout_fingerprint(rows, np.ones(len(rows), dtype=bool))
        spec = HoldoutSpec(
            secrets.token_hex(6),
            name,
            "fresh",
            PolicyRequest().policy,
            len(rows),
            fingerprint,
            unrelated=declared,
        )
        lineage, all_rows = study.sealed.split.lineage, np.ones(len(rows), dtype=bool)
        found = identified.whereabouts(new_rows_only=False, without=lineage)
        overlaps += standing.overlaps_of_holdout(history, found, spec.id, all_rows)
        additions = committed_additions.find(study.ledger.place, history, given, lineage, all_rows)
        committed_overlaps += additions.overlaps(spec.id, all_rows)
        # Rows of few distinct values agree by chance, so without a key only most of them tell.
        trained = int(additions.trained.sum())
        if trained and unrelated is None and (rows.key is not None or 2 * trained > len(rows)):
            overlaps.append(ev.RowsHandedOut(spec.id, rows=trained, by=study.name))
        rows = replace(rows, ids=np.arange(len(rows)))
    if rows.time is not None:
        rows = rows.take(np.argsort(rows.time, kind="stable"))
    if rows.groups is not None:
        rows = replace(rows, clusters=splits.clusters_of(value_hashes(rows.groups)))
    known = [p for p in (state.parts if state else ()) if p.features not in history.purged]
    part, blobs = data_versions.holdout_part(
        study.ledger, study.training.rows, rows, study.sealed.rules, known
    )
    part = part.replace(fingerprints=fingerprints)
    return _Addition(
        ev.HoldoutAdded(spec, study.sealed.split.lineage, source, part),
        blobs,
        overlaps,
        committed_overlaps,
    )


def _check_new(
    study: SealedStudy, identified: Identification, rows: RowSet, unrelated: str | None
) -> Unrelated | None:
    """Refuse rows that the study has had. Return the user's word, if that had to settle a doubt."""
    declared = None
    for overlap in identified.overlaps(study.sealed.split.lineage):
        known = overlap.certain | overlap.by_key
        if not known.any() and not overlap.as_a_whole:
            continue
        if unrelated is not None and not overlap.certain.any():
            declared = Unrelated(study.name, unrelated)
            continue
        share = f"many of these {len(rows)} rows"
        if known.any() and not (overlap.as_a_whole and 2 * known.sum() < len(rows)):
            first = f"the first at position {known.argmax()}"
            share = f"{known.sum()} of these {len(rows)} rows ({first})"
        way_on = (
            " If they really are other rows, say so: ",
            Argument("unrelated", "your reason"),
            ".",
        )
        raise LeakError(
            f'"{study.name}" already has {share}, judging by their key or their content, so they '
            "are not new data. Pass only rows that the study has never had.",
            *(() if overlap.certain.any() else way_on),
        )
    return declared


def _as_stored(
    study: SealedStudy, identified: Identification, state: HoldoutState, rows: RowSet
) -> RowSet:
    """Return a known holdout's rows with today's features, under their ids and in their order."""
    if found := identified.in_fresh_holdout(state):
        part, old = found
        assert old.ids is not None
        first = old.first_y_true if bool(part.classes) == bool(study.sealed.rules.classes) else None
        return replace(rows, ids=old.ids, first_y_true=first).take(np.argsort(old.ids))
    raise SealConflict(
        f'"{study.name}" has a holdout "{state.spec.name}" with other rows. Add new rows under '
        "another name. If they are the same rows with other features, seal the study with ",
        Argument("key", ""),
        ".",
    )
