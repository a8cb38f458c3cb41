"""Reads what a project's other ledgers concluded about a study: errors, and watches' doubts.

A clone lacks the runs and fits from which those follow, and its gate must not pass for that reason.
"""

from collections.abc import Iterator

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History, HoldoutState
from holdout_guard.ledger.records import Origin
from holdout_guard.ledger.storage.witness.lines import WitnessLine
from holdout_guard.ledger.storage.witness.relevance import same_data


def missing_outcomes(history: History, lines: list[WitnessLine]) -> list[ev.LogRecord]:
    """Return log records for other ledgers' later watches, and for their errors that stand."""
    foreign = lines_about(history, lines)
    records = [
        _record(line, line.study, line.watch)
        for line in sorted(foreign, key=lambda line: line.at or "")
        if line.watch
    ]
    for line in standing_errors(foreign):
        assert line.errors is not None
        event = ev.ErrorsElsewhere(line.errors.messages, line.rows)
        records += [_record(line, study, event) for study in _studies_for(history, line)]
    return records


def lines_about(history: History, lines: list[WitnessLine]) -> list[WitnessLine]:
    """Return the lines of the project's other ledgers on which `missing_outcomes` rests."""
    return [
        line
        for line in lines
        if line.watch or line.errors
        if line.ledger != history.ledger and not line.from_other_project
        if (_is_later_watch(history, line) if line.watch else any(_studies_for(history, line)))
    ]


def standing_errors(lines: list[WitnessLine]) -> list[WitnessLine]:
    """Return each ledger's last line about a study's errors, if it has any that still stand.

    They stand until any ledger takes the study's estimate from other rows.
    """
    stated = sorted((line for line in lines if line.errors), key=lambda line: line.at or "")
    latest = {(line.ledger, line.study): line for line in stated}.values()
    return [
        line
        for line in latest
        if line.errors and line.errors.messages
        if not any(supersedes(other, line) for other in latest)
    ]


def supersedes(later: WitnessLine, earlier: WitnessLine) -> bool:
    """Return whether a line about errors has an estimate from other rows than an earlier one."""
    if later.errors is None or later.study != earlier.study or later.rows == earlier.rows:
        return False
    return later.errors.estimated_at > (earlier.at or "")


def _is_later_watch(history: History, line: WitnessLine) -> bool:
    """Return whether the line's watch of one of the history's studies followed its own last one."""
    seals = history.seals.get(line.study)
    if not seals or not seals[-1].split.holdouts[0].watched:
        return False
    return (line.at or "") > history.watched_at.get(line.study, "")


def _studies_for(history: History, line: WitnessLine) -> Iterator[str]:
    """Yield the history's studies that are the line's study.

    That is the study of its name, if it has the same data. If no study has that name, it is any
    with the same data and holdout, such as that of a renamed script.
    """
    for study in [line.study] if line.study in history.seals else history.seals:
        states = history.lineage(history.seals[study][-1].split.lineage)
        if study != line.study:
            states = [state for state in states if state.spec.fingerprint == line.rows]
        if any(_has_data_of(state, line) for state in states):
            yield study


def _has_data_of(state: HoldoutState, line: WitnessLine) -> bool:
    if state.imported:  # It has no rows, and its fingerprint stands for its name and size.
        return state.spec.fingerprint == line.rows
    return state.id == line.holdout or any(
        same_data(p.fingerprints, line.data) for p in state.parts
    )


def _record(line: WitnessLine, study: str, event: ev.Event) -> ev.LogRecord:
    origin = Origin(line.who or "someone", "another clone")
    return ev.LogRecord(0, line.at or "", study, None, origin, event, "")
