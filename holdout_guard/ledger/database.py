"""Connections and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from holdout_guard.errors import LedgerError

LOCK_TIMEOUT = 60


class Database:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        # Without "c" a ledger that was deleted is an error, never a new and empty file.
        self._uri = f"{path.as_uri()}?mode={'rwc' if create else 'rw'}"
        # No pool, so that no connection crosses a fork.
        self._engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Commits if the block ends normally. A writer holds the lock from the start."""
        try:
            with self._engine.connect() as connection:
                if write:
                    connection.exec_driver_sql("PRAGMA synchronous=EXTRA")
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
        except DBAPIError as error:
            raise self._explain(error.orig) from None

    def _connect(self) -> sqlite3.Connection:
        # The rollback journal stays: a copy of a live WAL database loses its commits.
        return sqlite3.connect(self._uri, uri=True, timeout=LOCK_TIMEOUT, isolation_level=None)

    def _explain(self, error: BaseException | None) -> LedgerError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if not self.path.exists():
            return LedgerError(
                f"There is no ledger at {self.path}: it was deleted or moved, or cannot be "
                "made there. Restore it, or call seal() again."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return foreign(self.path, "it is not a SQLite database, or its header is damaged")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            advice = f"Another process has held its lock for {LOCK_TIMEOUT} s. End that one."
        elif code == sqlite3.SQLITE_FULL:
            advice = "Free some space and try again."
        elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR):
            advice = "Check the disk, and the permissions of the file and its folder."
        else:
            return damaged(self.path, str(error))
        return LedgerError(f"Cannot use the ledger at {self.path}: {error}. {advice}")


def damaged(path: Path, detail: str) -> LedgerError:
    return LedgerError(
        f"The ledger at {path} is damaged: {detail}. It was left untouched. Restore it from a "
        "backup, or move it aside to start a new one."
    )


def foreign(path: Path, detail: str) -> LedgerError:
    return LedgerError(
        f"{path} is not a Holdout Guard ledger: {detail}. It was left untouched. Name another "
        "file with ledger=, --ledger or GUARD_LEDGER."
    )


def too_new(path: Path, detail: str) -> LedgerError:
    return LedgerError(
        f"The ledger at {path} was written by a newer version of Holdout Guard ({detail}). "
        "It was left untouched. Upgrade Holdout Guard to open it."
    )
