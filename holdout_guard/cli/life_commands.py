"""The commands for the end of a holdout's or a study's use."""

from pathlib import Path
from typing import Any

import click

from holdout_guard.cli.options import (
    FILE,
    echo,
    holdout_option,
    ledger_option,
    metric_option,
    study_option,
)
from holdout_guard.cli.output_files import check_rows_output, write_rows
from holdout_guard.text import printable

_reason_option = click.option(
    "--reason", metavar="TEXT", required=True, help="Why. It goes on the record."
)


@click.command(epilog='\b\nExample: guard close --reason "error analysis" -o errors.csv')
@_reason_option
@study_option
@holdout_option
@click.option("-o", "--output", type=FILE, help="For the rows, labels and predictions.")
@metric_option("The study's own metric, as MODULE:NAME, for entries or a ladder.")
@ledger_option
def close(
    reason: str,
    study: str | None,
    holdout: str,
    output: Path | None,
    metric: Any,
    ledger: str | None,
) -> None:
    """Retire a holdout, and write its rows for error analysis.

    The scores that were taken keep their count, and a ladder's are shown. It is not a look,
    unless there are entries: they are scored in one. Without -o, no row is written.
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


@click.command(epilog='\b\nExample: guard archive titanc --reason "a typo"')
@click.argument("study")
@_reason_option
@ledger_option
def archive(study: str, reason: str, ledger: str | None) -> None:
    """Take a study out of status and check.

    Its looks still follow its rows, and every command takes its name.
    """
    import holdout_guard as hg

    hg.load(study, ledger=ledger).archive(reason=reason)
    echo(printable(f'Archived "{study}".'))


@click.command(epilog="Example: guard purge")
@click.option("--yes", is_flag=True, help="Do not ask.")
@ledger_option
def purge(yes: bool, ledger: str | None) -> None:
    """Destroy the stored data that no current study needs.

    That is older versions of the data, and archived studies' data. Counts and reports stay.
    To erase a person: drop their rows, seal, purge.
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
