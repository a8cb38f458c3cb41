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
    format_option,
    ledger_option,
    load_metric,
)
from holdout_guard.errors import BadInput

if TYPE_CHECKING:
    from holdout_guard.ledger.records import TokenRole


@click.command(epilog="Example: guard serve --port 8600")
@click.option("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), default=8600, help="Default: 8600.")
@click.option("--metric", metavar="MODULE:NAME", multiple=True, help="A study's own. Repeatable.")
@click.option("--certificate", type=FILE, help="A PEM file, to serve HTTPS.")
@click.option("--private-key", type=FILE, help="Its key, if that is in a file of its own.")
@click.option("--show-keys", is_flag=True, help="Serve real keys. It needs a secret split.")
@click.option(
    "--allow-feature", metavar="COLUMN", multiple=True, help="A predictor, not an id. Repeatable."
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
    """Serve the ledger to tokens, and keep its labels here."""
    if private_key and not certificate:
        raise click.UsageError("--private-key needs --certificate.")
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise BadInput('The server needs Holdout Guard\'s extra: pip install ".[server]"')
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


@click.group()
@ledger_option
def token(ledger: str | None) -> None:
    """Add, list and revoke the tokens for `guard serve`."""


@token.command(epilog="\b\nExample: guard token add ada --max-looks 50 --per-day 5")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["modeller", "reviewer"]),
    default="modeller",
    help="Default: modeller.",
)
@click.option("--max-looks", type=LOOKS, metavar="N", help="A total, over all its studies.")
@click.option("--per-day", type=LOOKS, metavar="N", help="The most in a day, by UTC.")
@click.option("--study", metavar="NAME", multiple=True, help="Only this study. Repeatable.")
@ledger_option
def add(
    name: str,
    role: "TokenRole",
    max_looks: int | None,
    per_day: int | None,
    study: tuple[str, ...],
    ledger: str | None,
) -> None:
    """Make a token, and print it. It is never shown again."""
    from holdout_guard.cli.ledgers import open_as_owner
    from holdout_guard.service import tokens

    echo(tokens.add(open_as_owner(ledger, "token"), name, role, study, max_looks, per_day))


@token.command("list")
@format_option("json")
@ledger_option
def list_(format_: str, ledger: str | None) -> None:
    """Each token's role, quota and looks."""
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


@token.command()
@click.argument("name")
@ledger_option
def revoke(name: str, ledger: str | None) -> None:
    """End a token and its sessions at once. Its looks still count."""
    from holdout_guard.cli.ledgers import open_as_owner
    from holdout_guard.service import tokens

    tokens.revoke(open_as_owner(ledger, "token"), name)
    echo(f'Revoked the token "{name}".')


def _used_of_quota(used: int, most: int | None) -> str:
    return str(used) if most is None else f"{used} of {most}"
