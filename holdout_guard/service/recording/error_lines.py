"""Writes a study's errors to the witness files whenever they change.

Errors follow from runs, fits and scores that stay in the ledger. With these lines, `guard check`
fails in every clone for what it fails here. A study that never had an error gets no such line.
"""

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.storage import witness
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.ledger.storage.witness import outcomes
from holdout_guard.ledger.storage.witness.lines import StudyErrors, WitnessLine
from holdout_guard.ledger.storage.witness.own_lines import LineMaker
from holdout_guard.report.analysis.findings import errors_for_clones
from holdout_guard.report.summary import StudySummary

_NEVER_MATTER = (ev.RunStarted, ev.ParamsLogged, ev.StepLogged, ev.Noted, ev.FeaturesRead)
_RANK_RUNS = (ev.CvRecorded, ev.RunEnded)
"""These matter only once there are two looks to choose between."""


def publish_errors(ledger: Ledger) -> None:
    """Write any change in the errors of the studies that were written to since the last call."""
    records = [ledger.unchecked.pop(key, None) for key in list(ledger.unchecked)]
    written = [each for each in records if each and not isinstance(each.event, _NEVER_MATTER)]
    if not written:
        return
    with ledger.read() as reader:
        history = reader.history()
        due = {study for record in written for study in _studies_affected(history, record)}
        lines = [_line_for(ledger, reader, study) for study in sorted(due)]
    for line in lines:
        _publish_if_news(ledger, line)


def publish_errors_of(ledger: Ledger, study: str) -> None:
    """Write a study's errors, unless the project's witness file already says as much."""
    with ledger.read() as reader:
        line = _line_for(ledger, reader, study)
    _publish_if_news(ledger, line)


def _line_for(ledger: Ledger, reader: Reader, study: str) -> WitnessLine:
    summary = StudySummary.through(reader, ledger, study)
    estimated_at = summary.estimate.look.at if summary.estimate else None
    errors = StudyErrors(errors_for_clones(summary), estimated_at or "")
    maker = LineMaker(witness.place_hash(ledger.place), summary.history, reader.runs)
    last = reader.last_entry()._replace(study=study)
    return maker.for_errors(last, summary.leading_holdout.id, errors)


def _publish_if_news(ledger: Ledger, line: WitnessLine) -> None:
    committed = witness.lines_in(witness.files(ledger.place).project)
    if _is_news(line, [each for each in committed if each.errors and each.study == line.study]):
        witness.publish(ledger.place, [line])


def _studies_affected(history: History, record: ev.LogRecord) -> list[str]:
    """Return the studies whose errors a record may have changed: all that share its holdouts."""
    if (seals := history.seals.get(record.study or "")) is None:
        return []
    lineage = seals[-1].split.lineage
    looks = sum(len(state.looks) for state in history.lineage(lineage))
    if isinstance(record.event, _RANK_RUNS) and looks < 2:
        return []
    return [name for name in history.studies if history.seals[name][-1].split.lineage == lineage]


def _is_news(line: WitnessLine, stated: list[WitnessLine]) -> bool:
    """Return whether a line changes its ledger's errors, or ends those of another ledger."""
    assert line.errors is not None
    own = [each for each in stated if each.ledger == line.ledger]
    last = max(own, key=lambda each: each.at or "", default=None)
    if last and last.errors and last.errors.messages:
        return (last.errors, last.holdout) != (line.errors, line.holdout)
    standing = outcomes.standing_errors(stated)
    # A clone that only repeats another's work, with its errors, must change nothing in git.
    on_these_rows = (each.errors for each in standing if each.rows == line.rows)
    known = {code for errors in on_these_rows if errors for code in errors.messages}
    has_new_error = not line.errors.messages.keys() <= known
    return has_new_error or any(outcomes.supersedes(line, each) for each in standing)
