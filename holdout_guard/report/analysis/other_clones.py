"""The errors that a study has in other clones' ledgers, as findings of this one."""

from holdout_guard.ledger import events as ev
from holdout_guard.report.model.report_data import Finding
from holdout_guard.report.summary import StudySummary


def errors_elsewhere(summary: StudySummary) -> list[Finding]:
    """Return one finding for each code of error that another ledger has for the study.

    An error is left out if this ledger has since taken the estimate from other rows.
    """
    estimate, found = summary.estimate, {}
    for record in summary.history.errors_elsewhere:
        event = record.event
        assert isinstance(event, ev.ErrorsElsewhere)
        is_outdated = (
            estimate is not None
            and estimate.holdout.spec.fingerprint != event.rows
            and (estimate.look.at or "") > record.at
        )
        if record.study == summary.name and not is_outdated:
            for code, message in event.messages.items():
                found[code] = Finding(
                    code, "error", f"In the ledger of {record.origin.who}: {message}"
                )
    return list(found.values())
