"""Checks that a database is a ledger, and upgrades its tables to the current format."""

from __future__ import annotations

import threading
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from holdout_guard.ledger.storage.database import damaged, foreign, too_new
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.sql import Sql

if TYPE_CHECKING:
    from sqlalchemy import Connection

REVISIONS = ("0001", "0002", "0003")
"""Every format, oldest first. A constant, so that opening a ledger need not import Alembic."""

_CHECK_PAGES_UP_TO = 32 * 2**20
"""The size in bytes up to which a file's pages are checked on opening. Beyond it, that is slow."""
_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')",
    # Alembic and every query find a table anywhere on the search path, so this must too.
    "postgresql": "SELECT tablename FROM pg_tables WHERE schemaname = coalesce(("
    "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
    "WHERE pg_class.oid = to_regclass('alembic_version')), current_schema())",
}
_NEW_FILE = (
    "CREATE TABLE events ( seq INTEGER NOT NULL, at TEXT NOT NULL, kind TEXT NOT NULL, "
    "study TEXT, run INTEGER, origin TEXT NOT NULL, body TEXT NOT NULL, previous TEXT NOT NULL, "
    "hash TEXT NOT NULL, PRIMARY KEY (seq) )",
    "CREATE INDEX events_by_run ON events (run, seq)",
    "CREATE INDEX events_by_study ON events (study, seq)",
    "CREATE TABLE blob_keys ( digest TEXT NOT NULL, secret BLOB NOT NULL, "
    "needs_permit BOOLEAN NOT NULL, PRIMARY KEY (digest) )",
    "CREATE TABLE blobs ( digest TEXT NOT NULL, chunk INTEGER NOT NULL, data BLOB NOT NULL, "
    "PRIMARY KEY (digest, chunk) )",
    "CREATE TABLE alembic_version ( version_num VARCHAR(32) NOT NULL, "
    "CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num) )",
)
"""The tables of a new SQLite file. A test holds them to what the migrations make."""
_ALEMBIC = threading.Lock()  # Alembic keeps its context in globals.


def revision(sql: Sql, place: Place) -> str | None:
    """Return the ledger's format, or None for an empty database.

    Raises:
        LedgerError: The database is not a ledger, is damaged, or has a newer format.
    """
    names = set(sql.column(_TABLES["sqlite" if isinstance(place, Path) else "postgresql"]))
    if not names:
        # SQLite reads a file that is shorter than its header as an empty database.
        if isinstance(place, Path) and 0 < place.stat().st_size < 512:
            raise foreign(place, "it is not a SQLite database")
        return None
    if not {"alembic_version", "blob_keys"} <= names:
        raise foreign(place, f"it has other tables ({', '.join(sorted(names)[:4])})")
    found = sql.scalar("SELECT version_num FROM alembic_version")
    if found is None:
        raise damaged(place, "its format version is missing")
    if found not in REVISIONS:
        raise too_new(place, f"format {found}, where this one knows up to {REVISIONS[-1]}")
    return str(found)


def check_whole(sql: Sql, place: Place) -> None:
    """Raise `Damaged` for broken pages or missing events. Hashes are checked as rows are read."""
    if isinstance(place, Path) and place.stat().st_size <= _CHECK_PAGES_UP_TO:
        check_pages(sql, place)
    count = sql.scalar("SELECT count(*) FROM events")
    last = sql.scalar("SELECT max(seq) FROM events")
    if count != last:
        raise damaged(place, f"it holds {count} of its {last or 'first'} events")


def check_pages(sql: Sql, path: Path) -> None:
    """Raise `Damaged` if SQLite's own check of the file finds a fault."""
    verdict = sql.scalar("PRAGMA quick_check(1)")
    if verdict != "ok":
        raise damaged(path, " ".join(str(verdict).split()))


def bring_up_to_date(connection: Connection, place: Place) -> None:
    """Upgrade a ledger of an earlier format, under the caller's write lock."""
    if revision(Sql.on(connection), place) not in (None, REVISIONS[-1]):
        upgrade(connection)


def upgrade(connection: Connection) -> None:
    """Create or upgrade the tables in the caller's transaction, so that a kill changes nothing."""
    if connection.dialect.name == "sqlite" and not Sql.on(connection).rows(_TABLES["sqlite"]):
        create_file(Sql.on(connection))
    else:
        migrate(connection)


def create_file(sql: Sql) -> None:
    """Make a new file as the migrations would. Importing Alembic takes longer than a small job."""
    for statement in _NEW_FILE:
        sql.run(statement)
    for table, action in product(("events", "blob_keys", "blobs"), ("UPDATE", "DELETE")):
        sql.run(
            f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
            "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
        )
    sql.run("INSERT INTO alembic_version VALUES (:revision)", revision=REVISIONS[-1])


def migrate(connection: Connection) -> None:
    """Run Alembic's migrations up to the current format."""
    with _ALEMBIC:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
        command.upgrade(config, REVISIONS[-1])


def migrations_folder() -> Path:
    """Return the migrations' folder: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    packaged = package / "_migrations"
    return packaged if packaged.is_dir() else package.parent / "migrations"
