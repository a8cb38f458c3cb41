"""Finds where a ledger is kept: in a file, or on a PostgreSQL server."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from holdout_guard.errors import Argument, BadInput, LedgerError, NotAllowed

if TYPE_CHECKING:
    from sqlalchemy import URL

FOLDER = ".guard"
_FILE = "ledger.db"
Location = str | os.PathLike[str] | None
"""What a user may pass as `ledger=`: a path, a URL, or None for the default."""

# As a file's name, such an address would put a password into messages and onto the disk.
_MEANT_FOR_A_SERVER = re.compile(r"^postgres(ql)?(\+\w+)?:|(^|\s)(password|dbname)=")
_UNREADABLE = (
    "The ledger's URL cannot be read. Use a path, or postgresql://USER:PASSWORD@HOST/DATABASE "
    "as text, with any @ in the password written as %40."
)
_SECRET_OPTION = re.compile(r"password|secret|^scram_", re.IGNORECASE)
_URLS_IN_USE: dict[URL, URL] = {}
"""The database URLs that this process was given, by their form without passwords."""


@dataclass(frozen=True, repr=False)
class Server:
    """A PostgreSQL database. Neither its text form nor its pickle has a password."""

    url: URL
    folder: Path = field(compare=False)
    """The project's `.guard` folder, which holds the witness file."""

    def __repr__(self) -> str:
        return str(_without_passwords(self.url))

    def __reduce__(self) -> tuple[Callable[[URL, Path], Server], tuple[URL, Path]]:
        return _unpickled_server, (_without_passwords(self.url), self.folder)


def _without_passwords(url: URL) -> URL:
    secret = [name for name in url.query if _SECRET_OPTION.search(name)]
    bare = url.create("postgresql", url.username, None, url.host, url.port, url.database)
    return bare.set(query=url.difference_update_query(secret).query)


def _unpickled_server(bare: URL, folder: Path) -> Server:
    """Restore the password, if this process or GUARD_LEDGER has one for the same database."""
    with suppress(BadInput, LedgerError):
        if (
            _without_passwords(inherited := _url(os.environ.get("GUARD_LEDGER", "").strip()))
            == bare
        ):
            _URLS_IN_USE.setdefault(bare, inherited)
    return Server(_URLS_IN_USE.get(bare, bare), folder)


Place = Path | Server
"""A resolved location: the path of a SQLite file, or a PostgreSQL database."""


def served_at(given: Location) -> str | None:
    """Return the URL of `guard serve` if the location or GUARD_LEDGER names one, or else None."""
    name = os.environ.get("GUARD_LEDGER") if given is None else given
    if not isinstance(name, str) or not re.match(r"(?i)\s*https?://", name):
        return None
    if not (found := re.fullmatch(r"(\w+)(://[^\s@?#/]+[^\s@?#]*?)/*", name.strip())):
        raise BadInput(
            "That server's URL cannot be used. Write it like https://HOST:PORT, with no user, "
            "password or query. The token goes in GUARD_TOKEN."
        )
    return found[1].lower() + found[2]


def locate(given: Location) -> Place:
    """Return where the ledger is, or where `seal` would make it.

    The argument comes first, then GUARD_LEDGER, then the nearest `.guard` folder.

    Raises:
        BadInput: The location is neither a usable path nor a readable URL.
        NotAllowed: It is the URL of `guard serve`, which gives no direct access to its ledger.
    """
    if served := served_at(given):
        raise NotAllowed(
            f"This needs the ledger itself, and {served} is a server. Ask its owner. If you "
            "are the owner, name the ledger's folder or database in place of the server."
        )
    if given is None:
        given = os.environ.get("GUARD_LEDGER") or None
    if given is None:
        return _nearest()
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        what = repr(given) if isinstance(given, str) else type(given).__name__
        raise BadInput(f"ledger must be a path or a database URL, not {what}.")
    name = os.fspath(given)
    if "://" in name:
        url = _url(name.strip())
        if url.get_backend_name() != "sqlite":
            _URLS_IN_USE[_without_passwords(url)] = url
            return Server(url, _nearest().parent)
        name = url.database or ""
    elif _MEANT_FOR_A_SERVER.search(name):
        raise BadInput(_UNREADABLE)
    if name in ("", ":memory:"):
        raise BadInput("A ledger in memory would forget every look. Give the path of a file.")
    try:
        return _file(Path(name).expanduser().resolve())
    except (OSError, RuntimeError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise LedgerError(f"Cannot use {name!r} as a ledger: {cause}. Name another.") from None


def _file(path: Path) -> Path:
    """Return the ledger's file for a path that names the file, its folder, or the project."""
    if not path.is_dir():
        return path
    return path / _FILE if path.name == FOLDER or (path / _FILE).exists() else path / FOLDER / _FILE


def prepare_folder(path: Path) -> None:
    """Make the folder of a new ledger, for its owner alone, and keep the database out of git."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.parent.name == FOLDER:
            # In a clone, git made the folder. It may be another user's, and then keeps its mode.
            with suppress(PermissionError):
                path.parent.chmod(0o700)
        ignore = path.parent / ".gitignore"
        if path.parent.name == FOLDER and not ignore.exists():
            ignore.write_text("# The ledger holds your data.\n*\n!.gitignore\n!witness.jsonl\n")
    except OSError as error:
        raise LedgerError(
            f"Cannot make a ledger at {path}: {error.strerror}. Name another place with ",
            Argument("ledger", ""),
            " or GUARD_LEDGER.",
        ) from error


def _nearest() -> Path:
    """Return the nearest ledger from the working folder upward, or else the place to make one."""
    here = Path.cwd()
    folders = (here, *here.parents)
    for folder in folders:
        try:
            (folder / FOLDER / _FILE).stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise LedgerError(
                f"Cannot read {folder / FOLDER}: {error.strerror}. A ledger is private to the user "
                "who made it. Ask them to share or serve it, or name another with ",
                Argument("ledger", ""),
                " or GUARD_LEDGER.",
            ) from None
        return folder / FOLDER / _FILE
    # A clone has the witness file without the database.
    signs = (f"{FOLDER}/witness.jsonl", ".git", "pyproject.toml")
    root = next((f for f in folders if any((f / sign).exists() for sign in signs)), here)
    return root / FOLDER / _FILE


def _url(address: str) -> URL:
    """Parse a database URL. An error never quotes the URL, which may hold a password."""
    from sqlalchemy import make_url  # Slow to import, and a path does not need it.
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise BadInput(_UNREADABLE) from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql", "postgres"):
        raise LedgerError(
            f"A ledger cannot be kept in {backend}. Use a path or a postgresql:// URL."
        )
    # A bare @ in a password would spill the rest of it into what is shown.
    spilt = "@" in "".join((url.host or "", url.database or "", *url.query)) or (
        url.password is not None and address.split(":", 2)[2].count("@") > 1
    )
    if backend != "sqlite" and spilt:
        raise BadInput(_UNREADABLE)
    return url
