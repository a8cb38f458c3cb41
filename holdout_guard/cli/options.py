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
    help="The ledger's path or database URL. Default: GUARD_LEDGER, or the project's.",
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
    check_output(path, records)
    replace_file((text.rstrip("\n") + "\n").encode(), path)


def check_output(path: Path, records: Iterable[Path], sources: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot or must not be written. The records need not exist yet."""
    sqlite = ("", "-wal", "-shm", "-journal")
    if any(_same(path, f"{record}{ending}") for record in records for ending in sqlite):
        raise BadInput(f"{path} is the ledger itself, or its witness. Name another file.")
    if any(_same(path, source) for source in sources):
        raise BadInput(f"{path} is the source, which is never overwritten. Name another file.")
    try:
        if path.is_dir():
            raise BadInput(f"Cannot write {path}: it is a folder. Name a file.")
        if not _is_stream(path):
            _draft(path).touch()
            _draft(path).unlink()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def replace_file(content: bytes, path: Path) -> None:
    """All or nothing."""
    draft = _draft(path)
    try:
        if _is_stream(path):
            path.write_bytes(content)
            return
        draft.write_bytes(content)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(os.path.realpath(path))
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _draft(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.{os.getpid()}")


def _is_stream(path: Path) -> bool:
    """A device or a pipe cannot be replaced."""
    return path.exists() and not path.is_file()


def _same(path: Path, other: Path | str) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return os.path.realpath(path) == os.path.realpath(other)
