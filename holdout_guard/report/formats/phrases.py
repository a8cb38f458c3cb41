"""The phrases and list items that several formats of a report share."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from holdout_guard.ledger.records import FoldScores
from holdout_guard.report.model.report_data import (
    EstimateData,
    Finding,
    HoldoutData,
    LookData,
    RankingData,
    ReportData,
    RunData,
    StudyData,
)
from holdout_guard.report.text import Block, Heading, Items, Paragraph
from holdout_guard.text import counted, moment, number

NO_ESTIMATE = "No estimate yet."
ORIGIN_HEADING = "Where the estimate comes from"
ACCESS_HEADING = "Who had access to what"
_MOST_LOOKS = 30
_MOST_PEOPLE = 20

Item = tuple[str, str]
"""A label and its text."""


class RankingCells(NamedTuple):
    """The cells of one run in a table of runs."""

    place: str
    id: str
    name: str
    mean: str
    std: str
    folds: str
    note: str


def heading(study: StudyData) -> str:
    return f'Study "{study.name}": {study.subject}'


def edition_line(report: ReportData) -> str:
    """Return the sentence from which `guard verify` learns which rules a report follows."""
    line = f"Report rules, edition {report.edition}."
    return f"With limited feedback. {line}" if report.limited_feedback else line


def uncounted(study: StudyData) -> str | None:
    """Return the warning about imported metrics that may be test scores, if there are any."""
    if not study.uncounted_metrics:
        return None
    return f"{', '.join(study.uncounted_metrics)}. If any is a test score, the count is higher."


def other_stamps(report: ReportData) -> list[str]:
    """Return the stamps of all holdouts except the leading one."""
    leading = report.leading_holdout
    return [holdout.stamp.text for holdout in report.holdouts.values() if holdout is not leading]


def holdout_counts(holdout: HoldoutData) -> str:
    """Return a holdout's size, policy and counts as sentences."""
    size = "Size unknown" if holdout.imported and not holdout.rows else counted(holdout.rows, "row")
    counts = [counted(holdout.look_count, "look")]
    if holdout.earlier_looks:
        counts.append(counted(holdout.earlier_looks, "earlier look"))
    counts += [counted(holdout.replays, "replay"), counted(holdout.refusals, "refusal")]
    return f"{size}. Policy: {holdout.policy_text}. {', '.join(counts)}."


def retirement_note(holdouts: Iterable[HoldoutData]) -> str:
    """Explain the policy "retired" if one of the holdouts shows it, or else return nothing."""
    if any(holdout.policy_text == "retired" for holdout in holdouts):
        return "Retired: a later model trains on these rows, so they allow no new look."
    return ""


def verdict_items(report: ReportData) -> list[Item]:
    return [
        (report.questions[key], f"{verdict.word}. {verdict.evidence}")
        for key, verdict in report.verdicts.items()
    ]


def finding_items(findings: Sequence[Finding]) -> list[Item]:
    return [(f"{finding.severity} {finding.code}:", finding.message) for finding in findings]


def tally(findings: Sequence[Finding]) -> str:
    """Count the findings by severity, and name the errors and warnings."""
    parts = []
    for severity in ("error", "warning", "note"):
        if codes := [finding.code for finding in findings if finding.severity == severity]:
            names = "" if severity == "note" else f" ({', '.join(dict.fromkeys(codes))})"
            parts.append(counted(len(codes), severity) + names)
    return f"{', '.join(parts) or 'None'}."


def period_items(report: ReportData) -> list[Item]:
    return [(f"{each.name}:", f"{each.headline}. {each.stamp.text}") for each in report.periods]


def origin_items(estimate: EstimateData) -> list[Item]:
    """List the script, commit, libraries, data and saved model from which the estimate comes."""
    origin = estimate.origin
    commit = origin.commit and origin.commit[:12]
    texts = {
        "Script:": origin.script,
        "Commit:": f"{commit}, with uncommitted changes" if commit and origin.dirty else commit,
        "Libraries:": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
        "Data digest:": origin.data and origin.data[:16],
    }
    if artifact := estimate.artifact:
        texts["Model:"] = f"{artifact.name}, with the SHA-256 {artifact.sha256}"
    return [(label, text or "unknown") for label, text in texts.items()]


def access_items(report: ReportData) -> list[Item]:
    return [(f"{each.who}:", "; ".join(each.had)) for each in report.access[:_MOST_PEOPLE]]


def access_notes(report: ReportData) -> str:
    """Return the sentences under the list of accesses: its limits, and when the goal was set."""
    notes = ["Only what went through the ledger is listed."]
    if (hidden := len(report.access) - _MOST_PEOPLE) > 0:
        notes.append(f"The JSON format has {counted(hidden, 'name')} more.")
    if report.study.goal is not None and report.leading_holdout.stamp.count:
        timing = {
            True: "The goal was set before the first look.",
            False: "The goal was set after a look at these rows.",
            None: "It is unknown whether the goal was set before the first look.",
        }
        notes.append(timing[report.goal_set_first])
    return " ".join(notes)


def access_blocks(report: ReportData) -> list[Block]:
    if not report.access:
        return []
    return [Heading(ACCESS_HEADING), Items(access_items(report)), Paragraph(access_notes(report))]


def listed_looks(report: ReportData) -> list[LookData]:
    """Return the looks that the text lists: the first and the latest, 30 at most."""
    looks = report.looks
    return looks[:1] + looks[1:][1 - _MOST_LOOKS :]


def look_items(report: ReportData) -> list[Item]:
    return [_look_item(report.study, look) for look in listed_looks(report)]


def _look_item(study: StudyData, look: LookData) -> Item:
    facts: list[str] = [look.kind]
    if score := look_score(look, study.metric):
        facts.append(score)
    if look.remark:
        facts.append(look.remark)
    if look.run:
        facts.append(f'run "{look.run}"')
    if look.study != study.name:
        facts.append(f'through the study "{look.study}"')
    facts.append(f"by {look.who} at {moment(look.at)}")
    reason = f": {look.reason}" if look.reason else ""
    return f"{look.holdout} {look_numbers(look)}:", ", ".join(facts) + reason


def look_numbers(look: LookData) -> str:
    """Return a look's number, or the range of numbers for a declaration of several looks."""
    last = look.number + look.count - 1
    return f"{look.number} to {last}" if last > look.number else str(last)


def look_score(look: LookData, metric: str) -> str | None:
    """Return a look's score after the metric's name, or None if it has no such score."""
    if look.scores is None or metric not in look.scores.metrics:
        return None
    score = f"{metric} {number(look.scores.metrics[metric])}"
    by_the_user = look.scores.self_reported and look.kind != "imported"
    return f"{score} (self-reported)" if by_the_user else score


def ranking_cells(ranking: RankingData, run: RunData, settings: str = "") -> RankingCells:
    cv = run.cv.get(ranking.metric)
    figures = (number(cv.mean), cv_spread(cv), str(len(cv.folds) or "")) if cv else ("", "", "")
    if cv and run.validation_rows:
        rows = str(run.validation_rows) if ranking.method == "validation" else ""
        figures = (number(cv.mean), "", rows)
    place = "-" if run.rank is None else f"{run.rank}{' ~' if run.like_winner else ''}"
    notes = [settings, run.remark, *(f"{name} {value:.6g}" for name, value in run.figures.items())]
    return RankingCells(place, str(run.id), run.name, *figures, ", ".join(filter(None, notes)))


def cv_spread(cv: FoldScores) -> str:
    """Return the standard deviation as text, or nothing if an imported run did not record it."""
    return "" if cv.summary and math.isnan(cv.std) else number(cv.std)


def ranking_notes(ranking: RankingData, shown: Sequence[RunData]) -> str:
    """Return the notes to print under a table that shows these runs of the ranking."""
    notes = [ranking.warning] if ranking.warning else []
    if any(run.like_winner for run in shown):
        method = "Cross-validation" if ranking.method == "CV" else "Validation"
        notes.append(f"~ {method} cannot tell this run from the winner.")
    if ranking.optimism:
        notes.append(
            f"Being chosen flatters the winner's {ranking.method} score by about "
            f"{number(ranking.optimism)}."
        )
    if hidden := ranking.total - len(shown):
        notes.append(f"`guard runs` lists {counted(hidden, 'run')} more.")
    return " ".join(notes)
