"""Describes what an import did or would do, as text and as JSON."""

from typing import Any

from holdout_guard.importers.evaluations import ImportedLogs, next_command
from holdout_guard.importers.merge import Addition
from holdout_guard.report.text import Block, Heading, Items, Paragraph
from holdout_guard.text import counted, times

_LABELS = {
    "test": "Test scores, counted as looks:",
    "cv": "CV scores:",
    "neither": "Neither:",
    "ambiguous": "Ambiguous, not counted:",
}


def as_json(additions: list[Addition], logs: ImportedLogs | None, dry_run: bool) -> dict[str, Any]:
    """Return the counts of runs and looks for each study, with the use of each logged name."""
    studies = [
        {
            "study": each.request.name,
            "runs": len(each.runs),
            "new_runs": each.new_runs,
            "looks": each.looks_before + each.new_looks,
            "new_looks": each.new_looks,
            "metrics": each.uses,
        }
        for each in additions
    ]
    of_logs: dict[str, Any] = logs.as_json() if logs else {"dry_run": dry_run, "studies": []}
    return of_logs | {"studies": [*studies, *of_logs["studies"]]}


def blocks(additions: list[Addition], logs: ImportedLogs | None, dry_run: bool) -> list[Block]:
    """Return the text that `guard import` prints: for each study, what was added and counted."""
    page: list[Block] = []
    for each in additions:
        by_use = {use: [n for n, u in each.uses.items() if u == use] for use in _LABELS}
        added = f"{counted(each.new_runs, 'new run')} and {counted(each.new_looks, 'new look')}"
        looks = each.looks_before + each.new_looks
        count = f"Test set viewed at least {times(looks)}." if looks else "No look is counted."
        summary = f"{'Would add' if dry_run else 'Added'} {added}. {count}"
        page += [Heading(f'Study "{each.request.name}"'), Paragraph(summary)]
        lists = {_LABELS[use]: found for use, found in by_use.items()}
        lists["Taken for parameters:"] = list(each.request.source.settings)
        if items := [(label, ", ".join(found)) for label, found in lists.items() if found]:
            page.append(Items(items))
        if by_use["ambiguous"]:
            advice = (
                "An ambiguous name may or may not be a test score. Say which with --test-metric "
                "NAME, --cv-metric NAME or --ignore-metric NAME."
            )
            page.append(Paragraph(advice))
    if logs:
        return [*page, *logs.blocks()]
    if dry_run:
        return [*page, Heading("This was a dry run: nothing was written.")]
    return [*page, next_command("audit", [each.request.name for each in additions])]
