"""Options that several commands share, and the writing of results."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from holdout_guard.errors import BadInput

Command = TypeVar("Command", bound=Callable[..., Any])


def _or_the_groups(context: click.Context, _: click.Parameter, value: str | None) -> str | None:
    return value or (context.parent.params["ledger"] if context.parent else None)


ledger_option = click.option(
    "--ledger",
    metavar="PATH",
    callback=_or_the_groups,
    help="The ledger's path or sqlite:/// URL. Default: GUARD_LEDGER, or the project's.",
)


def format_option(*formats: str, default: str | None = "text") -> Callable[[Command], Command]:
    choices = click.Choice(["text", *formats])
    return click.option("--format", "format_", type=choices, default=default, help="Default: text.")


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def echo(text: str) -> None:
    """To standard output, whatever its encoding can take."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding))


def save(text: str, path: Path, records: Iterable[Path]) -> None:
    """All or nothing, and never over one of the `records`."""
    if path.exists() and any(record.exists() and path.samefile(record) for record in records):
        raise BadInput(f"{path} is the ledger itself, or its witness. Name another file.")
    content = text.rstrip("\n") + "\n"
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if path.exists() and not path.is_file():
            path.write_text(content, encoding="utf-8")  # A device or a pipe cannot be replaced.
            return
        draft.write_text(content, encoding="utf-8")
        draft.replace(target)
    except OSError as error:
        if os.path.lexists(draft):
            draft.unlink()
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
