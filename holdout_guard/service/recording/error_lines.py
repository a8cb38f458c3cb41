"""Writes a study's errors to the witness files whenever they change.

Errors follow from runs, fits and scores that stay in the ledger. With these lines, `guard check`
fails in every clone for what it fails here. A study that never had an error gets no such line.
"""

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.runs import ROWS_LEFT_OUT, RunBook, RunRecord, why_unranked
from holdout_guard.ledger.storage import witness
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.ledger.storage.witness import outcomes
from holdout_guard.ledger.storage.witness.lines import StudyErrors, WitnessLine
from holdout_guard.ledger.storage.witness.own_lines import LineMaker
from holdout_guard.report.analysis.findings import errors_for_clones
from holdout_guard.report.summary import StudySummary

_NEVER_MATTER = (ev.RunStarted, ev.ParamsLogged, ev.StepLogged, ev.Noted, ev.FeaturesRead)
_RANK_RUNS = (ev.CvRecorded, ev.RunEnded)
"""These matter only if there are two looks to choose between, and the run can alter the choice."""


def publish_errors(ledger: Ledger) -> None:
    """Write any change in the errors of the studies that were written to since the last call."""
    records = [ledger.unchecked.pop(key, None) for key in list(ledger.unchecked)]
    written = [each for each in records if each and not isinstance(each.event, _NEVER_MATTER)]
    if not written:
        return
    with ledger.read() as reader:
        due = {study for record in written for study in _studies_affected(reader, record)}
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


def _studies_affected(reader: Reader, record: ev.LogRecord) -> list[str]:
    """Return the studies whose errors a record may have changed: all that share its holdouts."""
    history = reader.history()
    if record.study is None or record.study not in history.seals:
        return []
    if isinstance(record.event, _RANK_RUNS) and not _may_alter_choice(reader, record):
        return []
    lineage = history.seals[record.study][-1].split.lineage
    return [name for name in history.studies if history.seals[name][-1].split.lineage == lineage]


def _may_alter_choice(reader: Reader, record: ev.LogRecord) -> bool:
    """Return whether a run's event bears on which of several looks cross-validation supports.

    That is so if a look scored the run's model, or if the run may be the winner. Ranking all runs
    after each one would make a search take quadratic time.
    """
    assert record.study is not None
    history = reader.history()
    sealed = history.seals[record.study][-1]
    looks = [look.event for state in history.lineage(sealed.split.lineage) for look in state.looks]
    if len(looks) < 2:
        return False
    book = reader.runs(record.study)
    run = book.runs[record.run or 0]
    models = {run.model, *(each.checkpoint for each in run.checkpoints)} - {None}
    if any(look.run == run.id or look.model in models for look in looks):
        return True
    return bool(run.cv) and not _is_beaten(run, book, sealed)


def _is_beaten(run: RunRecord, book: RunBook, sealed: ev.Sealed) -> bool:
    """Return True if another run is certain to rank above this one."""
    rules, features = sealed.rules, sealed.version.features
    metric, present = rules.metric, None if features is None else frozenset(features)
    if metric not in run.cv or not rules.direction_known or rules.sums_rows(metric):
        return False
    score = rules.oriented(run.cv[metric].mean)
    return any(
        other.started.split == sealed.split.id
        and why_unranked(other, rules, metric, present) is None
        and other.source_of(metric).flaw != ROWS_LEFT_OUT
        and rules.oriented(other.cv[metric].mean) > score
        for other in reversed(book.runs.values())
    )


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
