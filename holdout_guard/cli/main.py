"""The `guard` command. Each command imports what it needs when it runs, so `--help` is quick."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from holdout_guard import __version__
from holdout_guard.cli import (
    data_commands,
    demo,
    life_commands,
    plan,
    record_commands,
    report_commands,
    seal,
    server_commands,
    verify_commands,
    watch,
)
from holdout_guard.cli.options import ledger_option
from holdout_guard.errors import (
    BadInput,
    GuardError,
    GuardWarning,
    LedgerError,
    in_terminal,
    with_ledger,
)

COMMANDS_BY_JOB: dict[str, tuple[click.Command, ...]] = {
    "Get started": (demo.demo, plan.plan),
    "Seal data": (seal.seal, data_commands.add, data_commands.features),
    "Choose a model without the test set": (
        record_commands.log_cv,
        report_commands.runs,
        report_commands.show,
        record_commands.compare,
        record_commands.choose,
        record_commands.withdraw,
    ),
    "Use the test set": (
        data_commands.score,
        record_commands.reuse,
        record_commands.declare,
        life_commands.close,
    ),
    "Report and audit": (
        report_commands.status,
        report_commands.report,
        verify_commands.verify,
        verify_commands.key,
        report_commands.audit,
        report_commands.check,
    ),
    "Count the looks of existing work": (watch.watch, record_commands.import_),
    "Run a server or a contest": (
        server_commands.serve,
        server_commands.token,
        data_commands.submit,
        report_commands.board,
    ),
    "Maintain the ledger": (report_commands.copy, life_commands.archive, life_commands.purge),
}
"""Every command, under its heading in `guard --help` and in the command reference."""


def _without_passwords(message: str) -> str:
    """Mask passwords, since an error may quote a database URL that was given in the wrong place."""
    return re.sub(
        r"(?i)(postgres[\w+]*:/+[^:/\s]*:)\S*@|(password=)[^&\s]+", _mask_password, message
    )


def _mask_password(found: re.Match[str]) -> str:
    return f"{found[1]}***@" if found[1] else f"{found[2]}***"


def _print_error(message: str) -> None:
    """Print to standard error, without passwords or control characters."""
    from holdout_guard.text import printable

    click.echo("\n".join(map(printable, _without_passwords(message).split("\n"))), err=True)


def _in_terminal(problem: GuardError | GuardWarning, context: click.Context) -> str:
    """Return the message, with the study and the ledger that the user named in its advice."""
    return with_ledger(in_terminal(problem, context.meta.get("study")), context.meta.get("ledger"))


@contextmanager
def _plain_warnings(context: click.Context) -> Iterator[None]:
    """Show each `GuardWarning` once, without a file name and a line of source."""
    shown: set[str] = set()
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if isinstance(message, GuardWarning):
            text = _in_terminal(message, context)
            if text not in shown:
                shown.add(text)
                _print_error(f"Warning: {text}")
        else:
            usual(message, category, *rest, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("default", GuardWarning)
        warnings.showwarning = show
        yield


class _GuardGroup(click.Group):
    """Lists the commands by job, and turns errors and warnings into messages and exit codes."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, commands in COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(80)) for each in commands]
                )

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows click would expand the * of a metric's pattern, or of a script's argument.
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _plain_warnings(ctx):
                return super().invoke(ctx)
        except click.UsageError as error:
            error.message = _without_passwords(error.message)  # type: ignore[misc]
            raise
        except GuardError as error:
            _print_error(f"Error: {_in_terminal(error, ctx)}")
            ctx.exit(2 if isinstance(error, BadInput | LedgerError) else 1)


@click.group(
    cls=_GuardGroup,
    commands=[command for commands in COMMANDS_BY_JOB.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="guard", message="%(prog)s %(version)s")
@ledger_option
def main(ledger: str | None) -> None:
    """Seal a test set, and count every look at it.

    A study is one prediction problem, and a run is one model that you tried. A holdout is a set of
    sealed rows: the test set, a reserve for the very end, or data that you added later. Each score
    on a holdout is a look, and comes with a stamp that says how many looks there were. The ledger
    is the database that holds all of this.

    To see it at work, run `guard demo`. For help with one command, add --help after its name.
    `python -m holdout_guard` is the same as `guard`.

    Results go to standard output, and messages to standard error. The exit code is 0 if all is
    well, 1 if a rule refuses or a check fails, and 2 for bad usage, bad input or a ledger that
    cannot be used.
    """
