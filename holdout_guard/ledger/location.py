"""Where the ledger is."""

import os
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from holdout_guard.errors import BadInput, LedgerError

FOLDER = ".guard"
_FILE = "ledger.db"
Location = str | os.PathLike[str] | None


def locate(given: Location) -> Path:
    """The ledger's path, or the path at which `seal` would make it."""
    if given is None:
        given = os.environ.get("GUARD_LEDGER") or None
    if given is None:
        return _nearest()
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise BadInput(f"ledger must be a path or a sqlite:/// URL, not {given!r}.")
    name = os.fspath(given)
    if "://" in name:
        name = _file_in(name)
    if name in ("", ":memory:"):
        raise BadInput("A ledger in memory would forget every look. Give the path of a file.")
    path = Path(name).expanduser().resolve()
    if not path.is_dir():
        return path
    return path / _FILE if path.name == FOLDER or (path / _FILE).exists() else path / FOLDER / _FILE


def prepare_folder(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ignore = path.parent / ".gitignore"
        if path.parent.name == FOLDER and not ignore.exists():
            ignore.write_text("# The ledger holds your data.\n*\n!.gitignore\n!witness.jsonl\n")
    except OSError as error:
        raise LedgerError(
            f"Cannot make a ledger at {path}: {error.strerror}. "
            "Name another place with ledger= or GUARD_LEDGER."
        ) from error


def _nearest() -> Path:
    here = Path.cwd()
    folders = (here, *here.parents)
    for folder in folders:
        if (folder / FOLDER / _FILE).exists():
            return folder / FOLDER / _FILE
    # A clone has the witness file without the database.
    signs = (f"{FOLDER}/witness.jsonl", ".git", "pyproject.toml")
    root = next((f for f in folders if any((f / sign).exists() for sign in signs)), here)
    return root / FOLDER / _FILE


def _file_in(address: str) -> str:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise BadInput("The ledger's URL cannot be read. Use a path or sqlite:///PATH.") from None
    if url.get_backend_name() != "sqlite":
        raise LedgerError(
            f"A ledger cannot be kept in {url.get_backend_name()}. Use a path or sqlite:///PATH."
        )
    return url.database or ""
