"""The commands that read the ledger. None of them makes one, writes to one or is an access."""

import atexit
import gc
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from holdout_guard.cli.options import (
    as_json,
    echo,
    examples,
    format_option,
    holdout_option,
    ledger_option,
    named_values,
    study_option,
)
from holdout_guard.cli.output_files import check_not_sealed, check_output, save
from holdout_guard.errors import BadInput, suggest, warn
from holdout_guard.text import counted, printable

if TYPE_CHECKING:
    from holdout_guard.ledger.redacted_view import RedactedView
    from holdout_guard.ledger.runs import RunRecord
    from holdout_guard.ledger.storage.store import Ledger
    from holdout_guard.report.model.report_format import Format
    from holdout_guard.report.summary import StudySummary

_BY_SUFFIX: dict[str, "Format"] = {
    ".htm": "html",
    ".html": "html",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
}
_DATA_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".data", ".arff", ".jsonl", ".ndjson", ".parquet", ".pq", ".gz"),
    *(".xlsx", ".xls", ".ods", ".npy", ".npz", ".feather", ".pkl", ".db", ".sqlite"),
)


def pause_garbage_collection() -> None:
    """Pause the garbage collector until the command ends.

    The events make no cycles, and searching them for some would double a large report's time.
    """
    if gc.isenabled():
        gc.disable()
        click.get_current_context().call_on_close(gc.enable)
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # This skips the search at exit too.


def _summary(ledger: str | None, study: str | None) -> "StudySummary":
    """Read the named study, or the ledger's sole one."""
    pause_garbage_collection()
    from holdout_guard.cli.ledgers import open_records
    from holdout_guard.report.summary import StudySummary

    return StudySummary.read(open_records(ledger), study)


def _summaries(records: "Ledger | RedactedView") -> list["StudySummary"]:
    """Read every study that is not archived, in one transaction."""
    from holdout_guard.report.summary import StudySummary

    with records.read() as reader:
        return [StudySummary.through(reader, records, name) for name in reader.history().studies]


def _sound_records(ledger: str | None) -> "Ledger | RedactedView":
    """Open the records, but not an edited history, which no reviewer or gate may accept."""
    pause_garbage_collection()
    from holdout_guard.cli.ledgers import committed_records, open_records, server_at
    from holdout_guard.ledger.storage.integrity import require_sound_chain
    from holdout_guard.ledger.storage.store import Ledger
    from holdout_guard.ledger.storage.witness import damage

    if committed := committed_records(ledger):
        return committed
    if server := server_at(ledger):
        server.check_chain()
    else:
        place = Ledger.open(ledger).place
        require_sound_chain(place)
        damage.check(place, has_ledger=True)
    return open_records(ledger)


def _find_run(studies: list["StudySummary"], reference: str) -> tuple["StudySummary", "RunRecord"]:
    """Return the run with this id, or else the latest of this name, with its study.

    Among runs of one name, those with CV scores come first.
    """
    pairs = [(summary, run) for summary in studies for run in summary.book.runs.values()]
    found = [(summary, run) for summary, run in pairs if str(run.id) == reference]
    found = found or [(summary, run) for summary, run in pairs if run.is_called(reference)]
    if not found:
        choices = dict.fromkeys(run.name for _, run in pairs)
        raise BadInput(f"There is no run {reference!r}. {suggest(reference, choices)}")
    if len(names := dict.fromkeys(summary.name for summary, _ in found)) > 1:
        raise BadInput(
            f"Several studies have a run {reference!r}: {', '.join(map(repr, names))}. "
            "Name one with --study, or give the run's id."
        )
    summary = found[0][0]
    latest = max((run for _, run in found), key=lambda run: (bool(run.cv), run.id))
    first = summary.book.first_of(latest.id)
    return summary, first if first.name == reference else latest


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    """Parse an ISO date or time. Without a time zone, it is UTC."""
    try:
        given = None if text is None else datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter(f"{text!r} is not like 2026-03-02 or 2026-03-02T14:10.") from None
    return given and given.replace(tzinfo=given.tzinfo or UTC)


@click.command(epilog=examples("guard report", "guard report -o report.html"))
@click.argument("study", required=False)
@format_option("markdown", "json", "html", "model-card", default=None)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the report to this file. The endings .html, .md and .json set the format, unless "
    "you give --format.",
)
@ledger_option
def report(
    study: str | None, format_: "Format | None", output: Path | None, ledger: str | None
) -> None:
    """Print or save a study's report, with its score and stamp.

    The report is signed, so that others can check it with `guard verify`. Only text that is shown
    on a terminal has no signature. Reading a report is not a look.

    You can leave out STUDY if the ledger has only one.
    """
    summary = _summary(ledger, study)
    from holdout_guard.cli.ledgers import ledger_files
    from holdout_guard.report.analysis.assembly import report_data
    from holdout_guard.report.formats import text_report
    from holdout_guard.report.signing.signer import signed_report

    suffix = output.suffix.lower() if output else ""
    if format_ is None and suffix in (".pdf", ".csv", ".docx", ".xlsx", ".png"):
        raise BadInput(
            f"No format goes with {suffix}. Use .html, .md, .json or .txt, or give --format."
        )
    format_ = format_ or _BY_SUFFIX.get(suffix, "text")
    if output:
        check_output(output, ledger_files(ledger))
        _check_not_data(output, summary)
        save(signed_report(summary, format_), output, ledger_files(ledger))
        click.echo(f"Wrote {output}", err=True)
    elif format_ == "text" and sys.stdout.isatty():
        echo(text_report.as_text(report_data(summary), colour=not os.environ.get("NO_COLOR")))
    else:
        # The signature is over UTF-8, whatever the encoding of standard output is.
        click.echo(signed_report(summary, format_).encode(), nl=False)


def _check_not_data(output: Path, summary: "StudySummary") -> None:
    """Refuse to put a report in the place of data, which may be the study's source."""
    check_not_sealed(output)
    suffix = output.suffix.lower()
    if not output.is_file() or not output.stat().st_size:
        return
    if _BY_SUFFIX.get(suffix) in ("html", "markdown"):
        return
    from holdout_guard.cli.data_detection import has_any_column

    # A study that was sealed from a frame has no record of its file, only of its columns.
    version = summary.sealed.version
    names = [*version.columns.as_dict().values(), *(version.features or ())]
    if suffix in _DATA_SUFFIXES or has_any_column(output, [str(n) for n in names if n is not None]):
        raise BadInput(
            f"{output} seems to hold data, which is never overwritten. Name another file, or "
            "delete that one first."
        )


@click.command(epilog=examples("guard status"))
@format_option("json")
@ledger_option
def status(format_: str, ledger: str | None) -> None:
    """Show each study's count of looks, and what to do next.

    Archived studies are left out. In a clone that has no ledger yet, it shows the counts that were
    committed to git. This is not a look.
    """
    pause_garbage_collection()
    from holdout_guard.cli.ledgers import committed_records, open_records
    from holdout_guard.report import text
    from holdout_guard.report.views.status import status_blocks, status_json

    summaries = _summaries(committed_records(ledger) or open_records(ledger))
    if format_ == "json":
        echo(as_json([status_json(summary) for summary in summaries]))
    else:
        blocks = [block for summary in summaries for block in status_blocks(summary)]
        echo(text.as_text(blocks) or "The ledger has no study yet, or only archived ones.")


@click.command(epilog=examples("guard runs --limit 5", "guard runs --param trees=500 --format csv"))
@click.argument("study", required=False)
@click.option("--metric", metavar="NAME", help="The metric to rank by. Default: the study's.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="List only the best N runs.")
@click.option(
    "--tag",
    metavar="K=V",
    multiple=True,
    help="List only the runs with this tag, given as a word or as K=V. Repeatable.",
)
@click.option(
    "--param",
    metavar="K=V",
    multiple=True,
    help="List only the runs with this parameter, such as depth=3. Repeatable.",
)
@format_option("json", "csv")
@ledger_option
def runs(
    study: str | None,
    metric: str | None,
    limit: int | None,
    tag: tuple[str, ...],
    param: tuple[str, ...],
    format_: str,
    ledger: str | None,
) -> None:
    """List the models that you tried, best first.

    The runs are ranked by their cross-validation or validation scores. With --tag or --param, the
    ranks are among the runs that match.

    You can leave out STUDY if the ledger has only one.
    """
    summary = _summary(ledger, study)
    from holdout_guard.report import text
    from holdout_guard.report.analysis.assembly import ranking_data
    from holdout_guard.report.analysis.candidates import candidates_data
    from holdout_guard.report.formats import json_report, text_report
    from holdout_guard.report.formats.candidate_tables import candidate_blocks
    from holdout_guard.report.views.tables import ranking_csv

    if tag or param:
        tags = named_values("--tag", [each if "=" in each else f"{each}=true" for each in tag])
        summary = summary.with_runs_that_have(tags, named_values("--param", param))
    ranking = summary.ranked_by(metric)
    if ranking.warning and format_ != "text":  # The text has it among its notes.
        warn(*ranking.warning)
    ranked = ranking_data(summary, ranking, limit)
    if format_ == "json":
        echo(as_json(json_report.ranking_json(ranked)))
    elif format_ == "csv":
        echo(ranking_csv(ranked))
    elif not (metric or tag or param) and (candidates := candidates_data(summary)):
        # The runs of an LLM evaluation have no CV scores to be ranked by.
        echo(text.as_text(candidate_blocks(candidates, limit or len(candidates.candidates))))
    elif summary.runs:
        echo(text.as_text(text_report.ranking_blocks(ranked)))
    else:
        echo(printable(f'"{summary.name}" has no {"such run" if tag or param else "run yet"}.'))


@click.command(epilog=examples("guard show forest"))
@click.argument("run")
@click.option(
    "--study",
    metavar="NAME",
    help="The study's name. You need it only if several have a run of that name.",
)
@format_option("json")
@ledger_option
def show(run: str, study: str | None, format_: str, ledger: str | None) -> None:
    """Show everything that is recorded about one run.

    That includes its status, parameters, columns, fold scores, training scores and looks, and who
    made it. If the run kept its out-of-fold predictions, you also get their confusion matrix and
    the trade-off between thresholds.

    RUN is an id, or a name, which means the latest run of that name.
    """
    pause_garbage_collection()
    from holdout_guard.cli.ledgers import open_records

    studies = _summaries(open_records(ledger)) if study is None else [_summary(ledger, study)]
    summary, record = _find_run(studies, run)
    from holdout_guard.report import text
    from holdout_guard.report.views import run_pages

    if format_ == "json":
        echo(as_json(run_pages.run_json(summary, record)))
    else:
        echo(text.as_text(run_pages.run_blocks(summary, record)))


@click.command(epilog=examples("guard board"))
@click.argument("name", metavar="[STUDY]", required=False)
@study_option
@holdout_option
@format_option("json")
@ledger_option
def board(
    name: str | None, study: str | None, holdout: str, format_: str, ledger: str | None
) -> None:
    """Show a contest's leaderboard.

    Each author is ranked by their scored entry, or else by their best look. Entries and a ladder's
    looks have no score until `guard close` ends the contest.

    You can leave out STUDY if the ledger has only one.
    """
    if name and study and name != study:
        raise click.UsageError("STUDY and --study differ. Leave one out.")
    summary = _summary(ledger, name or study)
    from holdout_guard.report import text
    from holdout_guard.report.analysis import board

    found = board.board(summary, holdout)
    echo(as_json(found.as_json()) if format_ == "json" else text.as_text(found.blocks()))


@click.command(epilog=examples("guard audit --holdout test --since 2026-03-01"))
@click.argument("study", required=False)
@click.option("--holdout", metavar="NAME", help="List only the events at this holdout.")
@click.option("--who", metavar="AUTHOR", help="List only this author's events.")
@click.option(
    "--since",
    metavar="DATE",
    callback=_parse_time,
    help="List only the events from this date or time on, such as 2026-03-02T14:10. Without a "
    "time zone, it is UTC.",
)
@format_option("json", "csv")
@ledger_option
def audit(
    study: str | None,
    holdout: str | None,
    who: str | None,
    since: datetime | None,
    format_: str,
    ledger: str | None,
) -> None:
    """List who did what in a study, when and why.

    After the events come the test scores beside their cross-validation scores, and the problems
    that were found. The filters narrow the events, and never the counts or the problems.

    You can leave out STUDY if the ledger has only one.

    Exits with 2 if the ledger's history has been edited.
    """
    records = _sound_records(ledger)
    from holdout_guard.report.summary import StudySummary
    from holdout_guard.report.text import as_text
    from holdout_guard.report.views.trail import Trail, steps

    with records.read() as reader:
        summary = StudySummary.through(reader, records, study)
        trail = Trail(summary, steps(summary, reader.entries_about(summary.name)))
    trail = trail.narrowed(holdout, who, since)
    if format_ == "json":
        echo(as_json(trail.as_json()))
    else:
        echo(trail.as_csv() if format_ == "csv" else as_text(trail.blocks()))


@click.command(epilog=examples("guard check --max-looks 1 --strict --ignore cv-test-gap"))
@click.argument("study", required=False)
@click.option(
    "--max-looks",
    type=click.IntRange(min=0),
    metavar="N",
    help="Also fail if any holdout has had more than N looks.",
)
@click.option("--strict", is_flag=True, help="Also fail on findings of severity warning.")
@click.option(
    "--ignore",
    metavar="CODE",
    multiple=True,
    help="Do not fail on the finding with this code. Repeatable.",
)
@format_option("json")
@ledger_option
def check(
    study: str | None,
    max_looks: int | None,
    strict: bool,
    ignore: tuple[str, ...],
    format_: str,
    ledger: str | None,
) -> None:
    """Fail a CI job if a test score cannot be trusted.

    The check fails on any finding of severity error. A finding is a problem that the report names,
    such as a model that was trained on test rows. docs/reference/findings.md lists them with their
    codes.

    Without STUDY, it checks every study that is not archived. In a clone that has no ledger, it
    checks the counts that were committed to git.

    Exits with 0 if every study passes, with 1 if one fails, and with 2 if there is nothing to check
    or the ledger's history has been edited.
    """
    pause_garbage_collection()
    from holdout_guard.report.summary import StudySummary
    from holdout_guard.report.text import as_text
    from holdout_guard.report.views.gate import CheckOptions

    gate = CheckOptions(
        max_looks, strict, {code.strip() for codes in ignore for code in codes.split(",")}
    )
    records = _sound_records(ledger)
    # A ledger without studies passes no gate: asking for its sole study is an error.
    summaries = (_summaries(records) if study is None else []) or [
        StudySummary.read(records, study)
    ]
    results, pages = zip(*map(gate.check, summaries), strict=True)
    passed = all(result["passed"] for result in results)
    if format_ == "json":
        echo(as_json({"passed": passed, "studies": results}))
    else:
        echo(as_text(block for page in pages for block in page))
    click.get_current_context().exit(0 if passed else 1)


@click.command(epilog=examples("guard copy backup.db", "guard copy --no-data evidence.db"))
@click.argument("destination")
@click.option(
    "--no-data",
    is_flag=True,
    help="Leave out every row, label and prediction, for an auditor. Reports can still be "
    "verified against the copy.",
)
@ledger_option
def copy(destination: str, no_data: bool, ledger: str | None) -> None:
    """Make a verified copy of the ledger, such as a backup.

    DESTINATION is the path of a new file, or the URL of an empty PostgreSQL database. Nothing is
    ever overwritten, and others can go on working meanwhile.

    The copy holds your data, unless you give --no-data. Protect it as you do the data.

    Exits with 1 if the ledger is damaged, and then makes no copy.
    """
    if not destination:
        raise BadInput("DESTINATION is empty. Give a new file's path, or a postgresql:// URL.")
    pause_garbage_collection()
    from holdout_guard.cli.ledgers import server_at
    from holdout_guard.ledger.storage import copying
    from holdout_guard.ledger.storage.location import locate

    if server := server_at(ledger):
        server.refuse("copy")
    source, target = locate(ledger), locate(destination)
    done = copying.copy(source, target, data=not no_data)
    if not isinstance(done, copying.Copied):
        raise click.ClickException(
            printable(
                f"No copy was made, since the ledger at {source} is damaged: {done.text}. "
                "To see every fault, run guard verify."
            )
        )
    echo(printable(f"Copied and verified {counted(done.receipt.seq, 'event')}: {target}"))
    if done.witness:
        echo(printable(f"Its witness file: {done.witness}"))
    echo(f"Receipt: {done.receipt}")
