"""Imports the logs of LLM evaluation harnesses, and describes what they added."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holdout_guard.data.harnesses.log_files import EvaluationLogs, has_logs, read_logs
from holdout_guard.errors import BadInput, suggest, warn
from holdout_guard.importers.importer import ImportOptions, is_mlflow_folder
from holdout_guard.ledger.storage.location import Place
from holdout_guard.report.analysis.candidates import candidates_data
from holdout_guard.report.formats.candidate_tables import candidate_blocks
from holdout_guard.report.text import Block, Heading, Paragraph
from holdout_guard.service.evaluations.recording import (
    EvaluationRequest,
    RecordedEvaluations,
    record_evaluations,
)
from holdout_guard.text import as_argument, counted

_MOST_CANDIDATES_SHOWN = 12


class HarnessLogs:
    """The importer for the logs of Inspect, lm-evaluation-harness and promptfoo."""

    def handles(self, path: Path) -> bool:
        return not is_mlflow_folder(path) and has_logs(path)

    def read(self, path: Path, options: ImportOptions) -> EvaluationLogs:
        return read_logs(path)


@dataclass(frozen=True)
class ImportedLogs:
    """What an import of evaluation logs added to each test set, or would add."""

    logs: EvaluationLogs
    test_sets: list[RecordedEvaluations]
    dry_run: bool

    def as_json(self) -> dict[str, Any]:
        studies = []
        for each in self.test_sets:
            summary, state = each.summary, each.summary.holdouts[each.holdout]
            evaluations = (look.evaluation for look in state.looks if look.evaluation)
            studies.append(
                {
                    "study": summary.name,
                    "runs": each.runs,
                    "new_runs": each.new_runs,
                    "looks": summary.views(state).looks,
                    "new_looks": each.new_looks,
                    "metrics": {name: "test" for known in evaluations for name in known.metrics},
                }
            )
        return {"dry_run": self.dry_run, "studies": studies, "skipped": self.logs.skipped}

    def blocks(self) -> list[Block]:
        page: list[Block] = []
        for each in self.test_sets:
            summary = each.summary
            added = f"{counted(each.new_runs, 'new run')} and {counted(each.new_looks, 'new look')}"
            stamp = summary.stamp(summary.holdouts[each.holdout])
            page.append(Heading(f'Study "{summary.name}"'))
            page.append(Paragraph(f"{'Would add' if self.dry_run else 'Added'} {added}. {stamp}"))
            if candidates := candidates_data(summary):
                page += candidate_blocks(candidates, _MOST_CANDIDATES_SHOWN)
        if skipped := len(self.logs.skipped):
            files = counted(skipped, "file")
            page.append(Heading(f"{files} could not be read, so a count may be too low."))
        if self.dry_run:
            return [*page, Heading("This was a dry run: nothing was written.")]
        return [*page, next_command("report", [each.summary.name for each in self.test_sets])]


def next_command(command: str, studies: Sequence[str]) -> Heading:
    """Return the last line of an import, with a command that can be run as it stands."""
    if not studies:
        return Heading("Next: guard status")
    others = " (and the same for each other study)" if len(set(studies)) > 1 else ""
    return Heading(f"Next: guard {command} {as_argument(studies[0])}{others}")


def import_logs(
    logs: EvaluationLogs,
    place: Place,
    *,
    task: str | None,
    study: str | None,
    metric_uses: Mapping[str, str],
    greater_is_better: Mapping[str, bool],
    dry_run: bool,
    reserved: Collection[str],
) -> ImportedLogs:
    """Record the logs, or those of one task. Raise `BadInput` if none can be read.

    No new study gets one of the `reserved` names.
    """
    causes = [f"Cannot read {file}: {cause}." for file, cause in logs.skipped.items()]
    if not logs.evaluations:
        raise BadInput("\n".join(causes) or f"There are no evaluations in {logs.location}.")
    evaluations = [each for each in logs.evaluations if task in (None, each.task)]
    if not evaluations:
        tasks = sorted({each.task for each in logs.evaluations})
        raise BadInput(f"No log is of the task {task!r}. {suggest(task or '', tasks)}")
    if len(metric_uses) > 1 or set(metric_uses.values()) - {"test"}:
        raise BadInput(
            "Every score of an evaluation log is a test score. Give --test-metric once at most, "
            "to name the metric that ranks, and no --cv-metric or --ignore-metric."
        )
    logged = sorted({name for each in evaluations for name in each.metrics})
    for name in (*metric_uses, *greater_is_better):
        if name and name not in logged:
            raise BadInput(f"No metric is named {name!r}. {suggest(name, logged)}")
    request = EvaluationRequest(
        evaluations,
        logs.location,
        study=study,
        metric=next(iter(metric_uses), None),
        greater_is_better=greater_is_better,
        dry_run=dry_run,
        reserved=reserved,
    )
    test_sets = record_evaluations(place, request)
    for cause in causes:
        warn(cause)
    if cut_short := [file.name for file, owner in logs.incomplete.items() if task in (None, owner)]:
        warn(
            "These samples files are cut short, so their runs have a score but no interval: "
            + ", ".join(cut_short)
        )
    for summary in (each.summary for each in test_sets):
        if summary.scored and not summary.rules.direction_known:
            metric = as_argument(summary.rules.metric)
            warn(
                f'Nothing says whether a greater {metric} is better, so "{summary.name}" names no '
                f"best. Import again with --greater-is-better or --lower-is-better."
            )
    return ImportedLogs(logs, test_sets, dry_run)
