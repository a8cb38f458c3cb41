"""Reads a clone that has no ledger, from its committed witness file alone."""

from pathlib import Path

from holdout_guard.errors import LedgerError
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import (
    Blob,
    Columns,
    DataVersion,
    HoldoutSpec,
    Origin,
    PolicySpec,
    ScoringRules,
    StoredRows,
)
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.storage import witness
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.witness import damage
from holdout_guard.ledger.storage.witness.lines import (
    ARCHIVED,
    HOLDOUT_ADDED,
    StudyOutline,
    WitnessLine,
)
from holdout_guard.ledger.storage.witness.log import read_project

NO_RECEIPT = "None: this clone has no ledger, so only its witness file was read."


def committed_view(place: Place) -> RedactedView | None:
    """Return the studies of a project without a ledger, or None if it has one or has no study.

    The view has each study's latest split, its policies, exposures and errors, but no rows or runs.

    Raises:
        LedgerError: The witness file has lost a record.
    """
    if not isinstance(place, Path) or place.exists() or not witness.files(place).project.exists():
        return None
    damage.check(place, has_ledger=False)
    lines = sorted(read_project(place), key=lambda line: line.at or "")
    latest_seals = _latest_seals(lines)
    if not latest_seals:
        return None
    records = _sealing_records(lines, latest_seals)
    empty = RedactedView(who="", limited=False, studies=tuple(latest_seals), blob=_no_blob)
    history = empty.after(records, NO_RECEIPT).history()
    for event in witness.missing_events(history, lines):
        records += _holdout_records(event)
    outcomes = witness.missing_outcomes(history, lines)
    records += [each for each in outcomes if isinstance(each.event, ev.WatchEnded)]
    records.sort(key=lambda record: (isinstance(record.event, ev.HoldoutEvent), record.at))
    numbered = [record._replace(seq=seq) for seq, record in enumerate(records, start=1)]
    # Errors are no events, so they get no number, and the audit trail leaves them out.
    errors = [each for each in outcomes if isinstance(each.event, ev.ErrorsElsewhere)]
    return empty.after([*numbered, *errors], NO_RECEIPT)


def _latest_seals(lines: list[WitnessLine]) -> dict[str, WitnessLine]:
    """Return each study's last line with a split, or with a watched test set that has no rows.

    Such a test set without a look only stands in for one, and so displaces no other.
    """
    viewed = {line.holdout for line in lines if line.looks}
    latest: dict[str, WitnessLine] = {}
    for line in lines:
        if line.outline or (line.unlisted and (line.holdout in viewed or line.study not in latest)):
            latest[line.study] = line
    return latest


def _sealing_records(
    lines: list[WitnessLine], latest_seals: dict[str, WitnessLine]
) -> list[ev.LogRecord]:
    """Return a record for each study's latest seal, its fresh holdouts and its archiving."""
    records = []
    for line in lines:
        seal = latest_seals.get(line.study)
        if seal is None:
            continue
        event: ev.Event
        if line is seal and seal.outline:
            event = _sealed(line, seal.outline)
        elif line is seal and seal.unlisted:
            event = seal.unlisted
        elif line.kind == HOLDOUT_ADDED and seal.outline and line.at and line.at >= (seal.at or ""):
            policy = line.policy or PolicySpec()
            spec = HoldoutSpec(line.holdout, line.name, "fresh", policy, line.size, line.rows)
            event = ev.HoldoutAdded(spec, seal.outline.split.lineage, "", _no_rows(line, line.size))
        elif line.kind == ARCHIVED:
            event = ev.Archived("archived in another clone")
        else:
            continue
        records.append(_record(event, line.at, line.who, line.study))
    return records


def _sealed(line: WitnessLine, outline: StudyOutline) -> ev.Sealed:
    holdouts = {spec.name: _no_rows(line, spec.rows) for spec in outline.split.holdouts}
    columns = outline.row_hashes.columns if outline.row_hashes else Columns()
    version = DataVersion("", columns, _no_rows(line, outline.training_rows), holdouts)
    rules = ScoringRules(outline.task, outline.metric, stated_direction=outline.greater_is_better)
    return ev.Sealed(outline.split, version, rules)


def _no_rows(line: WitnessLine, rows: int) -> StoredRows:
    return StoredRows(rows, "", "", "", fingerprints=line.data)


def _holdout_records(event: ev.HoldoutEvent) -> list[ev.LogRecord]:
    """Return a record for each exposure or rule change, with its own time and author."""
    if isinstance(event, ev.ExposedElsewhere):
        return [
            _record(event.replace(exposures=(each,)), each.at, each.who, each.study)
            for each in event.exposures
        ]
    assert isinstance(event, ev.PolicySet | ev.ReuseAllowed)
    assert event.provenance is not None
    return [_record(event, event.provenance.at, event.provenance.origin.who, None)]


def _record(event: ev.Event, at: str | None, who: str | None, study: str | None) -> ev.LogRecord:
    origin = Origin(who or "someone", "another clone")
    return ev.LogRecord(1, at or "", study, None, origin, event, "")


def _no_blob(_: Blob) -> bytes:
    raise LedgerError(
        "This clone has no ledger, and so no rows. Run the script or the `guard seal` command "
        "that sealed the study, which adopts the committed split."
    )
