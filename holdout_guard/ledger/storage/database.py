"""Transactions on SQLite and on PostgreSQL, and the errors for a database that cannot serve.

SQLAlchemy is imported where it is used, since a file of the current format is read and written
without it. See `sql.py`.
"""

from __future__ import annotations

import functools
import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from holdout_guard.errors import SEAL, Argument, LedgerError
from holdout_guard.ledger.storage.location import Place, Server
from holdout_guard.ledger.storage.sql import Sql

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

LOCK_TIMEOUT = 60
"""Seconds that a connection waits for another's lock."""
PURGE_TIMEOUT = 5
"""Seconds that a purge waits for other connections. It is short, since everyone waits behind it."""
_WRITE_LOCK = int.from_bytes(b"holdout")
_FILE_SYSTEM_ERRORS = (
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
)
_WITHOUT_CODE = {
    "password authentication|no password": "28P01",
    'database ".*" does not exist': "3D000",
    "cannot contain NUL": "54000",
}
"""The SQLSTATE for each pattern of message that psycopg raises without one."""


class Damaged(LedgerError):
    """The ledger is not as it was written. `guard verify` reports this, and other commands stop."""

    detail = ""


class Unavailable(LedgerError):
    """The database cannot be used now. The message may name its host or its role."""


class LockHeld(Unavailable):
    """Another connection held a lock for longer than this one would wait."""


def damaged(place: Place, detail: str) -> Damaged:
    """Return the error for a ledger that is not as it was written."""
    error = Damaged(
        f"The ledger at {place} is damaged: {detail}. It was left untouched. Restore it from a "
        "backup, or move it aside to start a new one."
    )
    error.detail = detail
    return error


def foreign(place: Place, detail: str) -> LedgerError:
    """Return the error for a file or database that is not a ledger."""
    other = "database or schema" if isinstance(place, Server) else "file"
    return LedgerError(
        f"{place} is not a Holdout Guard ledger: {detail}. It was left untouched. Name another "
        f"{other} with ",
        Argument("ledger", ""),
        " or GUARD_LEDGER.",
    )


def too_new(place: Place, detail: str) -> LedgerError:
    """Return the error for a ledger that a newer version has written."""
    return LedgerError(
        f"The ledger at {place} was written by a newer version of Holdout Guard ({detail}). "
        "It was left untouched. Upgrade Holdout Guard to open it."
    )


def absent(place: Place) -> LedgerError:
    """Return the error for a place that has no ledger."""
    return LedgerError(
        f"There is no ledger at {place}. ",
        SEAL,
        " makes one; to use another, name it with ",
        Argument("ledger", ""),
        " or GUARD_LEDGER.",
    )


def sqlite_uri(path: PurePath, mode: str) -> str:
    """Return a file's URI for SQLite, which wants a network path's server as part of the path."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?mode={mode}"


def wait_briefly(sql: Sql, place: Place) -> None:
    """Make a purge's connection give up on a lock after `PURGE_TIMEOUT`."""
    milliseconds = round(PURGE_TIMEOUT * 1000)
    if isinstance(place, Server):
        sql.run(f"SET lock_timeout = {milliseconds}")
    else:
        sql.rows(f"PRAGMA busy_timeout = {milliseconds}")  # It answers with a row.


class Database(ABC):
    """A source of transactions. It keeps no connection, so none crosses a fork."""

    @staticmethod
    def at(place: Place, *, create: bool = False) -> Database:
        return _Postgres(place) if isinstance(place, Server) else _Sqlite(place, create)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Open a transaction that commits if the block ends normally.

        With `write`, the write lock is held from the start. A database error is raised as a
        `LedgerError` that says what to do.
        """
        from sqlalchemy.exc import DBAPIError

        try:
            with self._connect() as connection:
                for statement in self._opening(write):
                    connection.exec_driver_sql(statement)
                yield connection
                connection.commit()
        except DBAPIError as error:
            failure = self._explain(error.orig)
        else:
            return
        raise failure  # Outside the handler, so that it carries no statement and no address.

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        """Open a transaction that only reads. Errors are raised as in `transaction`."""
        with self.transaction(write=False) as connection:
            yield Sql.on(connection)

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        """Open a transaction that holds the write lock. Errors are raised as in `transaction`."""
        with self.transaction(write=True) as connection:
            yield Sql.on(connection)

    def compact(self) -> None:
        """Rewrite the blobs' storage, so that nothing of a deleted blob remains in its files.

        Raises `LedgerError` if something may remain.
        """
        from sqlalchemy.exc import DBAPIError

        cause = (
            "A backup, a viewer, a replica or another open transaction still needs them. Wait "
            "for it to end, or close it."
        )
        try:
            with self._connect() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                if self._erase_deleted(connection):
                    return
        except DBAPIError as error:
            if not isinstance(failure := self._explain(error.orig), LockHeld):
                cause = str(failure)
        raise LedgerError(
            "The purge is not finished: the purged rows and their keys may still be in the "
            f"database's files. {cause} Then run guard purge again."
        )

    @abstractmethod
    def _connect(self) -> Connection:
        """Return a new connection."""

    @abstractmethod
    def _erase_deleted(self, connection: Connection) -> bool:
        """Erase deleted rows from the files. Return False if another connection kept them there."""

    @abstractmethod
    def _opening(self, write: bool) -> list[str]:
        """Return the SQL statements that begin a reading or a writing transaction."""

    @abstractmethod
    def _explain(self, error: BaseException | None) -> LedgerError:
        """Return the `LedgerError` that describes a driver's error to the user."""


class _SqliteConnection(sqlite3.Connection):
    """A connection that closes its cursors with it.

    SQLite keeps a closed connection's locks for as long as one of its cursors is open. After a
    `KeyboardInterrupt` the traceback may hold such a cursor, and a notebook keeps the traceback.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cursors = WeakSet[sqlite3.Cursor]()

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        cursor = super().cursor(factory)
        self._cursors.add(cursor)
        return cursor

    def close(self) -> None:
        while self._cursors:
            self._cursors.pop().close()
        super().close()


def _sqlite_connection(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, uri=True, timeout=LOCK_TIMEOUT, isolation_level=None, factory=_SqliteConnection
    )


class _Sqlite(Database):
    """A file, with the rollback journal and `BEGIN IMMEDIATE`.

    Among 32 racing processes, a plain `BEGIN` and WAL both gave "database is locked", and this
    gave none. WAL also cannot be read in a read-only folder, and a copy of it loses commits.
    """

    # On macOS a plain fsync leaves the commit in the drive's cache.
    _DURABLE = ("PRAGMA synchronous=EXTRA", "PRAGMA fullfsync=ON")

    def __init__(self, path: Path, create: bool) -> None:
        self._path, self._creates = path, create
        # Without "c" a ledger that was deleted is an error, never a new and empty file.
        self._uri = sqlite_uri(path, "rwc" if create else "rw")

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with self._plain_transaction(write=False) as sql:
            yield sql

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        with self._plain_transaction(write=True) as sql:
            yield sql

    @contextmanager
    def _plain_transaction(self, *, write: bool) -> Iterator[Sql]:
        """Do what `transaction` does, through `sqlite3` alone."""
        try:
            with closing(_sqlite_connection(self._uri)) as connection, connection:
                self._keep_new_file_private()
                for statement in self._opening(write):
                    connection.execute(statement)
                yield Sql(lambda statement, values: connection.cursor().execute(statement, values))
        except sqlite3.Error as error:
            raise self._explain(error) from None

    @functools.cached_property
    def _engine(self) -> Engine:
        from sqlalchemy import NullPool, create_engine

        connect = functools.partial(_sqlite_connection, self._uri)
        return create_engine("sqlite://", creator=connect, poolclass=NullPool)

    def _connect(self) -> Connection:
        connection = self._engine.connect()
        self._keep_new_file_private()
        return connection

    def _keep_new_file_private(self) -> None:
        if self._creates:
            # SQLite makes the file, since closing a handle of our own would drop this process's
            # locks on it. Its journals get the same mode. Some file systems have no modes.
            with suppress(OSError):
                if not self._path.stat().st_size:
                    self._path.chmod(0o600)

    def _erase_deleted(self, connection: Connection) -> bool:
        wait_briefly(Sql.on(connection), self._path)
        for statement in (*self._DURABLE, "VACUUM"):
            connection.exec_driver_sql(statement)
        # A viewer may have left the file in WAL mode, where VACUUM writes to the log alone.
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy

    def _opening(self, write: bool) -> list[str]:
        return [*self._DURABLE, "BEGIN IMMEDIATE"] if write else ["BEGIN"]

    def _explain(self, error: BaseException | None) -> LedgerError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if not self._path.exists():
            return LedgerError(
                f"There is no ledger at {self._path}: it was deleted or moved, or cannot be "
                "made there. Restore it, or seal the data again."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return foreign(self._path, "it is not a SQLite database, or its header is damaged")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return LockHeld(f"Cannot use the ledger at {self._path}: {error}. {_held_too_long()}")
        if code == sqlite3.SQLITE_FULL:
            advice = "Free some space and try again."
        elif code == sqlite3.SQLITE_NOMEM:
            advice = "Free some memory and try again."
        elif code in _FILE_SYSTEM_ERRORS:
            advice = "Check the disk's free space, and the permissions of the file and its folder."
        else:
            return damaged(self._path, str(error))
        return Unavailable(f"Cannot use the ledger at {self._path}: {error}. {advice}")


class _Postgres(Database):
    """A server, on which an advisory lock lets one writer in at a time."""

    # VACUUM FULL copies a deleted row into the new file if any transaction or replica may still
    # see it. It sets relfrozenxid to the oldest such transaction. A purge leaves empty keys, so
    # an empty key that is no older than relfrozenxid stands for a deleted row that was copied.
    _HAS_REMAINS = """
        SELECT EXISTS (
            SELECT FROM blob_keys, pg_class
            WHERE secret = '' AND pg_class.oid = %(table)s::regclass
            AND age(blob_keys.xmin) BETWEEN 0 AND age(relfrozenxid)
        )"""
    _IS_OWNER = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'blobs'::regclass"

    def __init__(self, server: Server) -> None:
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import ArgumentError

        self._server = server
        # Without these, a server that has gone silent would hold up a script for hours.
        patience = {"connect_timeout": 15, "keepalives_idle": 30, "tcp_user_timeout": 120_000}
        try:
            self._engine = create_engine(
                server.url.set(drivername="postgresql+psycopg"),
                poolclass=NullPool,
                connect_args={k: v for k, v in patience.items() if k not in server.url.query}
                # Behind PgBouncer, the next transaction may not find a prepared statement.
                | {"client_encoding": "utf8", "prepare_threshold": None},
                use_native_hstore=False,
            )
        except ArgumentError as error:
            raise LedgerError(f"The ledger's URL {server} cannot be read: {error}.") from None
        except ImportError:
            raise LedgerError(
                "A ledger on PostgreSQL needs psycopg. In the folder of Holdout Guard's source, "
                'run: pip install ".[postgres]"'
            ) from None

    def _connect(self) -> Connection:
        return self._engine.connect()

    def _erase_deleted(self, connection: Connection) -> bool:
        # For any other role VACUUM does nothing, and raises no error.
        if not connection.exec_driver_sql(self._IS_OWNER).scalar():
            raise LedgerError(
                f"Only the owner of the tables at {self._server} may purge. Run `guard purge` "
                "with that role's URL."
            )
        wait_briefly(Sql.on(connection), self._server)
        try:
            connection.exec_driver_sql("ANALYZE blob_keys")  # Its statistics quote sample keys.
            # The small table comes first: it is cheap to repeat while short transactions end.
            return all(self._rewrite(connection, table) for table in ("blob_keys", "blobs"))
        finally:
            connection.exec_driver_sql("RESET lock_timeout")  # A pooler keeps the session.

    def _rewrite(self, connection: Connection, table: str) -> bool:
        """Rewrite a table until no deleted row remains. Return False after `PURGE_TIMEOUT`."""
        deadline = time.monotonic() + PURGE_TIMEOUT
        while True:
            connection.exec_driver_sql(f"VACUUM FULL {table}")
            if not connection.exec_driver_sql(self._HAS_REMAINS, {"table": table}).scalar():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(PURGE_TIMEOUT / 10)

    def _opening(self, write: bool) -> list[str]:
        if not write:
            return ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"]
        # A snapshot from before the lock would miss the last writer's look.
        return [
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL lock_timeout = {round(LOCK_TIMEOUT * 1000)};"
            "SET LOCAL synchronous_commit = on;"
            # Or a client that drops off the network would keep the lock for over two hours.
            "SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 3;"
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        ]

    def _explain(self, error: BaseException | None) -> LedgerError:
        cause = str(error).partition("\n")[0].rstrip(".")
        # A failure to connect has no code, and nor has what the driver itself refuses.
        code = getattr(error, "sqlstate", None) or next(
            (code for words, code in _WITHOUT_CODE.items() if re.search(words, cause)), ""
        )
        advice = {
            "55P03": _held_too_long(),
            "53100": "Free some space on the server and try again.",
            "42501": "The role needs SELECT and INSERT on the ledger's tables, and CREATE to make "
            "them. If it has those, connect as the tables' owner, who alone may purge or "
            "upgrade a ledger of an earlier format.",
            "42P01": "The ledger was deleted after it was opened. Restore it, or seal the data "
            "again.",
            "28P01": "Check the role's name, and the password in the URL, PGPASSWORD or ~/.pgpass. "
            "A study is pickled without its password, so a worker needs it in PGPASSWORD, "
            "~/.pgpass or GUARD_LEDGER.",
            "3D000": "Create the database, or name another. The first seal makes its tables.",
            "3F000": "Create the schema, or give the role USAGE on it.",
            "54000": "On PostgreSQL, a study's name must be under 2,600 bytes, and have no NUL in "
            "it. Choose another name.",
        }.get(code, "Check the server and the URL, and repeat the call.")
        kind = LockHeld if code == "55P03" else Unavailable
        return kind(f"Cannot use the ledger at {self._server}: {cause}. {advice}")


def _held_too_long() -> str:
    return (
        f"Another process has held its lock for {LOCK_TIMEOUT} s. Let that process finish or "
        "end it, and then repeat the call."
    )
