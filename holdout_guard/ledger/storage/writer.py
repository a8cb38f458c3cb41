"""Appends events. Only the `service` package may import this module."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Origin
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage import blobs, codec, schema, witness
from holdout_guard.ledger.storage.ci_job import current_ci_job
from holdout_guard.ledger.storage.database import Database, wait_briefly
from holdout_guard.ledger.storage.location import Place, prepare_folder
from holdout_guard.ledger.storage.origin import current_origin
from holdout_guard.ledger.storage.sql import Sql
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.ledger.storage.witness.own_lines import OTHER_EVENTS, LineMaker

_BLOB_TABLES = ("blob_keys", "blobs")
_RUN_AT = "SELECT run FROM events WHERE seq = :seq AND at = :at"
_COLUMNS = ("seq", "at", "kind", "study", "run", "origin", "body", "previous", "hash")
_APPEND = f"INSERT INTO events ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})"


def create_ledger(place: Place) -> Ledger:
    """Make the ledger, unless another process does so first."""
    if isinstance(place, Path):
        prepare_folder(place)
    ledger, database = Ledger(place), Database.at(place, create=True)
    origin = current_origin(place)
    created = ev.Created(secrets.token_hex(4), current_ci_job(), witness.place_hash(place))
    if isinstance(place, Path):
        with database.writing() as sql:
            if (revision := schema.revision(sql, place)) is None:
                schema.create_file(sql)
                Writer(ledger, sql, None, origin).append(created)
    else:
        with database.transaction(write=True) as connection:
            if (revision := schema.revision(Sql.on(connection), place)) is None:
                schema.migrate(connection)
                Writer(ledger, Sql.on(connection), None, origin).append(created)
    ledger.is_current = revision in (None, schema.REVISIONS[-1])
    return ledger


@contextmanager
def writing(ledger: Ledger, study: str | None, origin: Origin | None = None) -> Iterator["Writer"]:
    """Hold the write lock for one transaction, and update the witness files after its commit.

    Other writers wait meanwhile, so never fit or predict inside. Do slow work first, and check
    inside that what it assumed still holds. A ledger of an earlier format is upgraded first.
    """
    origin = origin or current_origin(ledger.place)
    with ledger.database.writing() if ledger.is_current else _upgrading(ledger) as sql:
        writer = Writer(ledger, sql, study, origin)
        yield writer
        lines = writer.witness_lines()
    ledger.is_current = True
    ledger.unchecked |= {(r.study, r.run, type(r.event)): r for r in writer.appended if r.study}
    if lines:
        witness.publish(ledger.place, lines)


@contextmanager
def _upgrading(ledger: Ledger) -> Iterator[Sql]:
    """Open a writing transaction that begins by upgrading a ledger of an earlier format."""
    with ledger.database.transaction(write=True) as connection:
        schema.bring_up_to_date(connection, ledger.place)
        yield Sql.on(connection)


@contextmanager
def _deletable(sql: Sql, place: Place) -> Iterator[None]:
    """Disable the triggers that forbid deleting blobs, and restore them after the block.

    This happens within one transaction, so no other connection ever sees them disabled.
    """
    if isinstance(place, Path):
        sql.rows("PRAGMA secure_delete=ON")
        wait_briefly(sql, place)  # While the commit waits for a reader, no other can begin.
        names = [f"{table}_no_delete" for table in _BLOB_TABLES]
        query = "SELECT sql FROM sqlite_master WHERE name = :name"
        found = {name: made_by for name in names if (made_by := sql.scalar(query, name=name))}
        lift, restore = [f"DROP TRIGGER {name}" for name in found], list(found.values())
    else:
        lift, restore = (
            [f"ALTER TABLE {table} {switch} TRIGGER {table}_no_delete" for table in _BLOB_TABLES]
            for switch in ("DISABLE", "ENABLE")
        )
    for statement in lift:
        sql.run(statement)
    yield  # An error rolls the transaction back, and the triggers with it.
    for statement in restore:
        sql.run(statement)


class Writer(Reader):
    """A reader that holds the write lock, and appends events under one study's name."""

    def __init__(self, ledger: Ledger, sql: Sql, study: str | None, origin: Origin) -> None:
        super().__init__(ledger, sql)
        self._study, self._origin = study, origin
        self.appended: list[ev.LogRecord] = []
        """The log records of this transaction."""

    @property
    def who(self) -> str:
        """The author of what is appended."""
        return self._origin.who

    def switch_study(self, study: str) -> None:
        """Append further events under another study's name, in the same transaction."""
        self._study = study

    def append(self, event: ev.Event, run: int | None = None) -> ev.LogRecord:
        """Add an event to the chain. `run` is the id of the run that it belongs to."""
        previous = self._hash
        seq, at = self._seq + 1, ev.timestamp()
        origin, body = codec.encode(self._origin), codec.encode(event)
        fields = (seq, at, event.KIND, self._study, run, origin, body, previous)
        row = (*fields, codec.row_hash(fields))
        self._sql.run(_APPEND, **dict(zip(_COLUMNS, row, strict=True)))
        # Read back, so that an event that could not be opened later is never committed.
        entry = codec.entry_from(row, self._ledger.place)
        self.appended.append(entry)
        self._advance(entry)
        return entry

    def append_run(self, *events_of_run: ev.Event) -> int:
        """Append the events of a new run, and return its id."""
        id_ = self.next_run_id()
        for event in events_of_run:
            self.append(event, id_)
        return id_

    def put(self, *encrypted: blobs.Encrypted) -> None:
        """Store encrypted blobs. An event in the same transaction must refer to each."""
        for blob in encrypted:
            blobs.put(self._sql, blob)

    def purge(self, event: ev.Purged) -> None:
        """Destroy the event's blobs with their keys, and record that."""
        with _deletable(self._sql, self._ledger.place):
            for table, blob in product(_BLOB_TABLES, event.blobs):
                self._sql.run(f"DELETE FROM {table} WHERE digest = :blob", blob=blob)
        self.put(*map(blobs.blank, event.blobs))
        self.append(event)

    def has(self, run: RunRecord) -> bool:
        """Return whether this ledger has the run. A replaced ledger may have reused its id."""
        if not run.is_written:
            return False
        found = self._sql.scalar(_RUN_AT, seq=run.seq, at=run.at)
        return found == run.id or run.started.provenance is not None

    def next_run_id(self) -> int:
        return (self._sql.scalar("SELECT max(run) FROM events") or 0) + 1

    def record_witnessed_looks(self, overlaps: Iterable[tuple[str, str, int]] = ()) -> None:
        """Record the looks and rules that only the witness files know, so that none is lost.

        `overlaps` are pairs of holdout ids with their shared rows, which the files do not have yet.
        """
        history, lines_about = self.history(), witness.snapshot(self._ledger.place)
        for event in witness.missing_events(history, lines_about(history), overlaps):
            self.append(event)

    def witness_lines(self) -> list[witness.WitnessLine]:
        """Return the lines for the witness files about the events that were just written."""
        kinds = (ev.Looked, ev.Scored, *OTHER_EVENTS)
        records = [record for record in self.appended if isinstance(record.event, kinds)]
        if not records:
            return []
        maker = LineMaker(witness.place_hash(self._ledger.place), self.history(), self.runs)
        return maker.for_records(records)
