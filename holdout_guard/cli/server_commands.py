"""The owner's commands for a server, and for its tokens."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from holdout_guard.cli.options import (
    FILE,
    LOOKS,
    as_json,
    echo,
    examples,
    format_option,
    ledger_option,
    load_metric,
)
from holdout_guard.errors import BadInput

if TYPE_CHECKING:
    from holdout_guard.ledger.records import TokenRole


@click.command(epilog=examples("guard serve --port 8600"))
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="HOST",
    help="The address to listen on. Default: 127.0.0.1, which only this machine can reach.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8600,
    metavar="N",
    help="The port to listen on. 0 picks a free one. Default: 8600.",
)
@click.option(
    "--metric",
    metavar="MODULE:NAME",
    multiple=True,
    help="The metric of a study that was sealed with one of your own. Repeatable.",
)
@click.option(
    "--certificate",
    type=FILE,
    help="A certificate in a PEM file, to serve HTTPS. Without it, tokens travel unencrypted.",
)
@click.option(
    "--private-key", type=FILE, help="The certificate's private key, if that is in a separate file."
)
@click.option(
    "--show-keys",
    is_flag=True,
    help="Hand out the rows' real keys instead of opaque ids. The study must have been sealed "
    "with --secret-split.",
)
@click.option(
    "--allow-feature",
    metavar="COLUMN",
    multiple=True,
    help="Serve a column that was refused because it looks like an id that reveals the labels. "
    "Use it only for a real predictor. Repeatable.",
)
@ledger_option
def serve(
    host: str,
    port: int,
    metric: tuple[str, ...],
    certificate: Path | None,
    private_key: Path | None,
    show_keys: bool,
    allow_feature: tuple[str, ...],
    ledger: str | None,
) -> None:
    """Let others score their models without seeing the test labels.

    The ledger stays on this machine. Give each person a token from `guard token add`. They can then
    open the server's address in a browser, or set GUARD_LEDGER to it and GUARD_TOKEN to their
    token.

    The server needs the package's extra `server`. Ctrl-C stops it.
    """
    if private_key and not certificate:
        raise click.UsageError("--private-key is the key of a certificate. Give --certificate too.")
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise BadInput(
            "The server needs libraries that are not installed. In the folder of Holdout Guard's "
            'source, run: pip install ".[server]"'
        )
    from holdout_guard.server import app

    def announce(url: str) -> None:
        echo(f"Serving at {url}")
        click.echo("Clients set GUARD_LEDGER to that, and GUARD_TOKEN. Ctrl-C stops it.", err=True)

    metrics = list(map(load_metric, metric))
    tls = (certificate, private_key) if certificate else None
    app.serve(
        ledger,
        host,
        port,
        metrics,
        tls,
        announce,
        show_keys=show_keys,
        allowed_features=allow_feature,
    )


@click.group(epilog=examples("guard token list"))
@ledger_option
def token(ledger: str | None) -> None:
    """Add, list and revoke the tokens that let people use a server.

    A token is one person's password for `guard serve`. It sets their role, and how many looks they
    may take.
    """


@token.command(epilog=examples("guard token add analyst --max-looks 50 --per-day 5"))
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["modeller", "reviewer"]),
    default="modeller",
    help="A modeller gets the training rows, and can score predictions. A reviewer can only read "
    "reports and the record. Default: modeller.",
)
@click.option(
    "--max-looks",
    type=LOOKS,
    metavar="N",
    help="The most looks that this person may take, over all studies. Default: no limit.",
)
@click.option(
    "--per-day",
    type=LOOKS,
    metavar="N",
    help="The most looks that this person may take in one UTC day. Default: no limit.",
)
@click.option(
    "--study",
    metavar="NAME",
    multiple=True,
    help="Limit the token to this study. Repeatable. Default: all studies.",
)
@ledger_option
def add(
    name: str,
    role: "TokenRole",
    max_looks: int | None,
    per_day: int | None,
    study: tuple[str, ...],
    ledger: str | None,
) -> None:
    """Make a token for one person, and print it.

    NAME is the author under which their work is recorded. The token is shown only this once. To
    replace a lost token or change its limits, revoke it and add the same name again.
    """
    from holdout_guard.cli.ledgers import open_as_owner
    from holdout_guard.service import tokens

    echo(tokens.add(open_as_owner(ledger, "token"), name, role, study, max_looks, per_day))


@token.command("list", epilog=examples("guard token list"))
@format_option("json")
@ledger_option
def list_(format_: str, ledger: str | None) -> None:
    """List each token's role, limits and looks so far.

    The tokens themselves are not shown.
    """
    from holdout_guard.cli.ledgers import open_as_owner
    from holdout_guard.report.text import TableBlock, as_text
    from holdout_guard.service import tokens

    history = open_as_owner(ledger, "token").history()
    listed = [tokens.usage(history, each).as_json() for each in history.tokens.values()]
    if format_ == "json":
        echo(as_json(listed))
        return
    rows = [
        (
            each["name"],
            "revoked" if each["revoked"] else each["role"],
            _used_of_quota(each["looks"], each["max_looks"]),
            _used_of_quota(each["today"], each["per_day"]),
            ", ".join(each["studies"]) or "all",
        )
        for each in listed
    ]
    table = TableBlock(("name", "role", "looks", "today", "studies"), rows, flexible=(0, 4))
    echo(as_text([table]) if rows else "There is no token yet.")


@token.command(epilog=examples("guard token revoke analyst"))
@click.argument("name")
@ledger_option
def revoke(name: str, ledger: str | None) -> None:
    """End a token and its browser sessions at once.

    NAME is the name that the token was added under. Its looks still count.
    """
    from holdout_guard.cli.ledgers import open_as_owner
    from holdout_guard.service import tokens

    tokens.revoke(open_as_owner(ledger, "token"), name)
    echo(f'Revoked the token "{name}".')


def _used_of_quota(used: int, most: int | None) -> str:
    return str(used) if most is None else f"{used} of {most}"
