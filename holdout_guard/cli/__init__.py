"""The `guard` command. Each command imports what it needs when it runs, so `--help` is quick."""

from typing import Any

import click

from holdout_guard import __version__
from holdout_guard.cli import demo, plan, reading, terminal
from holdout_guard.cli.options import ledger_option
from holdout_guard.errors import BadInput, GuardError, LedgerError


class _Guard(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GuardError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, BadInput | LedgerError) else 1)


@click.group(
    cls=_Guard,
    commands=[
        *(reading.report, reading.status, reading.runs, reading.show, demo.demo, plan.plan),
        *terminal.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="guard", message="%(prog)s %(version)s")
@ledger_option
def main(ledger: str | None) -> None:
    """An experiment ledger that seals your test set and counts every look at it.

    To see it at work, run: guard demo
    """
