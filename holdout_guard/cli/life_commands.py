"""The commands for the end of a holdout's or a study's use."""

from pathlib import Path
from typing import Any

import click

from holdout_guard.cli.options import (
    FILE,
    echo,
    examples,
    holdout_option,
    ledger_option,
    own_metric_option,
    study_option,
)
from holdout_guard.cli.output_files import check_rows_output, write_rows
from holdout_guard.text import printable

_reason_option = click.option(
    "--reason", metavar="TEXT", required=True, help="Why you do this. It goes on the record."
)


@click.command(epilog=examples('guard close --reason "error analysis" -o errors.csv'))
@_reason_option
@study_option
@holdout_option
@click.option(
    "-o", "--output", type=FILE, help="Write the rows, labels and predictions to this file."
)
@own_metric_option
@ledger_option
def close(
    reason: str,
    study: str | None,
    holdout: str,
    output: Path | None,
    metric: Any,
    ledger: str | None,
) -> None:
    """Retire the test set, to study its errors or end a contest.

    With -o, you get its rows with their labels and the scored model's predictions. Earlier scores
    keep their stamp, and new looks are refused, even if the test set was never viewed.

    Closing also shows a ladder's scores, and scores the entries from `guard submit`. All entries
    together take one look. Without entries, closing is not a look.
    """
    import holdout_guard as hg
    from holdout_guard.cli.data_detection import check_not_study_data
    from holdout_guard.cli.exports import closed_columns
    from holdout_guard.report.analysis.board import board
    from holdout_guard.report.text import as_text

    loaded = hg.load(study, metric=metric, ledger=ledger)
    sealed, backend = loaded.holdout(holdout), loaded._backend
    if output:
        check_rows_output(output, ledger)
        check_not_study_data(output, backend, closing=holdout)
        write_rows(closed_columns(backend, sealed._close(reason)), output)
    else:
        sealed.close(reason=reason)
    where = f"Its rows are in {output}." if output else "For its rows, repeat this with -o FILE."
    title = sealed._status.spec.title
    click.echo(printable(f"Closed the {title}. {sealed.stamp} {where}"), err=bool(output))
    if (ranking := board(backend.summary(), holdout)).note:
        click.echo(as_text(ranking.blocks()), err=bool(output))


@click.command(epilog=examples('guard archive data --reason "the wrong target"'))
@click.argument("study")
@_reason_option
@ledger_option
def archive(study: str, reason: str, ledger: str | None) -> None:
    """Put aside a study that was a mistake.

    `guard status` and `guard check` then skip STUDY. Nothing is deleted: you can still name the
    study in any command, and its looks still count for any study of the same rows.
    """
    import holdout_guard as hg

    hg.load(study, ledger=ledger).archive(reason=reason)
    echo(printable(f'Archived "{study}".'))


@click.command(epilog=examples("guard purge --yes"))
@click.option("--yes", is_flag=True, help="Do not ask before destroying the data.")
@ledger_option
def purge(yes: bool, ledger: str | None) -> None:
    """Destroy stored data that no current study needs.

    That is earlier versions of the data, and the data of archived studies. The command lists what
    it will destroy, and asks first. Counts and reports are kept. Copies and backups of the ledger
    are not touched.

    To erase a person, remove their rows from your data, seal it again, and then purge.

    Exits with 2 if another process, such as a backup, keeps the purge from finishing. Run it again
    when that process has ended.
    """
    from holdout_guard.client.connection import require_owner
    from holdout_guard.service.lifecycle.purge import Purge

    require_owner(ledger, "purge")
    planned = Purge.plan(ledger)
    if planned.listing:
        echo("\n".join(map(printable, ["A purge destroys, for ever:", *planned.listing])))
        if not yes:
            click.confirm("Destroy them?", abort=True, err=True)
    planned.carry_out()
    done = "Purged. Copies, backups and files that were written earlier still have them."
    echo(done if planned.listing else "Nothing to purge: current studies need all that is stored.")
