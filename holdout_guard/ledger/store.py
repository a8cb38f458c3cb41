"""The ledger: reading what its events add up to, and the one writer that appends to them."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select

from holdout_guard import events as ev
from holdout_guard.collector import paused_collector
from holdout_guard.errors import LedgerError
from holdout_guard.history import History
from holdout_guard.ledger import chain, schema, vault, witness
from holdout_guard.ledger.database import Database
from holdout_guard.ledger.faults import absent, damaged
from holdout_guard.ledger.location import Location, locate, prepare_folder
from holdout_guard.ledger.origin import current_origin, has_ended
from holdout_guard.ledger.place import Place
from holdout_guard.ledger.tables import events
from holdout_guard.ranking import RunBook, RunRecord
from holdout_guard.records import Blob, Origin, Part

State = TypeVar("State", History, RunBook)

# Built once: building a statement costs more than running it.
_HEAD = (
    select(events.c.seq, events.c.hash)
    .where(events.c.seq <= bindparam("until"))
    .order_by(events.c.seq.desc())
    .limit(1)
)
_HASH = select(events.c.hash).where(events.c.seq == bindparam("seq"))
_RUN_AT = select(events.c.run).where(
    events.c.seq == bindparam("seq"), events.c.at == bindparam("at")
)
_LAST_RUN = select(func.max(events.c.run))
_APPEND = insert(events)


@dataclass(frozen=True)
class _Folded:
    """What the events up to `seq` added up to, so that the next read starts there."""

    seq: int
    hash: str
    state: Any


class Ledger:
    """A ledger in the current format. It holds no connection, so it may cross threads and forks."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._database = Database.at(place)
        self._folded: dict[str | None, _Folded] = {}

    def __reduce__(self) -> tuple[type["Ledger"], tuple[Place]]:
        return Ledger, (self.place,)

    @classmethod
    def find(cls, place: Place) -> "Ledger | None":
        """The ledger at `place`, upgraded if it is old. None where there is none yet."""
        if isinstance(place, Path) and not place.exists():
            return None
        with Database.at(place).transaction(write=False) as connection:
            revision = schema.revision(connection, place)
            if revision is None:
                return None
            schema.check_whole(connection, place)
        return cls(place) if revision == schema.REVISIONS[-1] else cls.create(place)

    @classmethod
    def open(cls, location: Location) -> "Ledger":
        place = locate(location)
        if ledger := cls.find(place):
            return ledger
        raise absent(place)

    @classmethod
    def create(cls, place: Place) -> "Ledger":
        """Make or upgrade the ledger, unless another process does so first."""
        if isinstance(place, Path):
            prepare_folder(place)
        ledger, origin = cls(place), current_origin(place)
        with Database.at(place, create=True).transaction(write=True) as connection:
            revision = schema.revision(connection, place)
            if revision != schema.REVISIONS[-1]:
                schema.upgrade(connection)
            if revision is None:
                Writer(ledger, connection, None, origin).append(ev.Created(secrets.token_hex(4)))
        return ledger

    @property
    def files(self) -> list[Path]:
        """All that holds its records on this machine, and so must never be written over."""
        return [file for file in (self.place, *witness.files(self.place)) if isinstance(file, Path)]

    @contextmanager
    def read_as_of(self, seq: int, lines: list[witness.Line]) -> Iterator["Reader"]:
        """The ledger as it was after this event, had the witnesses known these lines."""
        with self._database.transaction(write=False) as connection:
            yield Reader(Ledger(self.place), connection, lines, seq)

    @contextmanager
    def read(self) -> Iterator["Reader"]:
        # The witnesses are read first: a line is written after its commit, so whatever they
        # know of this ledger is then in the snapshot.
        lines = witness.read(self.place)
        with self._database.transaction(write=False) as connection:
            yield Reader(self, connection, lines)

    @contextmanager
    def write(self, study: str, origin: Origin | None = None) -> Iterator["Writer"]:
        """One transaction under the write lock. Never fit or predict inside it."""
        origin = origin or current_origin(self.place)
        with self._database.transaction(write=True) as connection:
            writer = Writer(self, connection, study, origin)
            yield writer
            lines = writer.witness_lines()
        if lines:
            witness.append(witness.files(self.place), lines)

    def history(self) -> History:
        with self.read() as reader:
            return reader.history()

    def runs(self, study: str) -> RunBook:
        with self._database.transaction(write=False) as connection:
            return Reader(self, connection).runs(study)

    def blob(self, digest: Blob, permit: vault.Permit | None = None) -> bytearray:
        with self._database.transaction(write=False) as connection:
            return vault.get(connection, self.place, digest, permit)

    def permit(self, seq: int) -> vault.Permit:
        """Leave to read the labels of a look or a refit, given only once that is committed."""
        with self._database.transaction(write=False) as connection:
            found = Reader(self, connection).entries(events.c.seq == seq)
        match [entry.event for entry in found]:
            case [ev.Looked(part=Part() as part)]:
                return vault.Permit(frozenset({part.labels}))
            case [ev.Refitted(parts=parts)]:
                return vault.Permit(frozenset(part.labels for part in parts.values()))
        raise LedgerError(f"Event {seq} is not a committed look or refit.")

    def permit_to_match(self, parts: Iterable[Part]) -> vault.Permit:
        """Leave to recognise rows at a seal, which hands none of them out."""
        return vault.Permit(frozenset(part.labels for part in parts))


class Reader:
    """One consistent view of the ledger, up to the event `until` if that is given."""

    def __init__(
        self,
        ledger: Ledger,
        connection: Connection,
        lines: list[witness.Line] | None = None,
        until: int = 2**31 - 1,
    ) -> None:
        self._ledger, self._connection, self._lines = ledger, connection, lines or []
        row = connection.execute(_HEAD, {"until": until}).first()
        self._seq: int = row.seq if row else 0
        self._hash: str = row.hash if row else ""

    def history(self) -> History:
        """With the looks that only the witnesses know, although a reader cannot record them."""
        history = self._recorded_history()
        return history.after(
            ev.Entry(0, "", None, None, Origin("", ""), event, "")
            for event in witness.unknown_looks(history, self._lines)
        )

    def runs(self, study: str) -> RunBook:
        """The study's runs. One whose process is gone shows as interrupted."""
        book = self._fold(study, RunBook())
        killed = {
            run.id: replace(run, status="interrupted")
            for run in book.runs.values()
            if run.status == "running"
            and has_ended(run.origin.host, run.started.pid, run.started.process_start)
        }
        return RunBook(book.runs | killed) if killed else book

    def receipt(self) -> str:
        return str(chain.Receipt(self._recorded_history().ledger, self._seq, self._hash[:16]))

    def story(self, study: str) -> list[ev.Entry]:
        """The study's events, and those outside runs, which may be about its holdouts."""
        return self.entries((events.c.study == study) | events.c.run.is_(None))

    def blob(self, digest: Blob) -> bytearray:
        return vault.get(self._connection, self._ledger.place, digest, None)

    def entries(self, condition: ColumnElement[bool]) -> list[ev.Entry]:
        query = select(events).where(condition, events.c.seq <= self._seq).order_by(events.c.seq)
        place = self._ledger.place
        # A few rows at a time: the texts of a large ledger are never all in memory.
        with self._connection.execute(query) as found:
            return [chain.entry_from(row, place) for rows in found.partitions(200) for row in rows]

    def _recorded_history(self) -> History:
        return self._fold(None, History())

    def _fold(self, study: str | None, empty: State) -> State:
        """A study's runs, or without a study all other events."""
        folded = self._ledger._folded.get(study)
        if folded and folded.hash == self._hash:
            current: State = folded.state
            return current
        # Another hash at that place means that the file was replaced, or a write rolled back.
        if not folded or folded.hash != self._connection.scalar(_HASH, {"seq": folded.seq}):
            folded = _Folded(0, "", empty)
        runless = events.c.run.is_(None)
        own = runless if study is None else ~runless & (events.c.study == study)
        try:
            with paused_collector():
                new = self.entries(own & (events.c.seq > folded.seq))
                state: State = folded.state.after(new) if new else folded.state
        except LookupError:
            raise damaged(self._ledger.place, "an event speaks of one that is missing") from None
        self._ledger._folded[study] = _Folded(self._seq, self._hash, state)
        return state


class Writer(Reader):
    def __init__(
        self, ledger: Ledger, connection: Connection, study: str | None, origin: Origin
    ) -> None:
        super().__init__(ledger, connection)
        self._study, self._origin = study, origin
        self._written: list[ev.Entry] = []

    def append(self, event: ev.Event, run: int | None = None) -> ev.Entry:
        previous = self._hash
        seq, at = self._seq + 1, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        origin, body = chain.encode(self._origin), chain.encode(event)
        fields = (seq, at, event.KIND, self._study, run, origin, body, previous)
        row = (*fields, chain.row_hash(fields))
        self._connection.execute(_APPEND, dict(zip(events.c.keys(), row, strict=True)))
        # Read back, so that an event that could not be opened later is never committed.
        entry = chain.entry_from(row, self._ledger.place)
        self._written.append(entry)
        self._seq, self._hash = seq, entry.hash
        folded = self._ledger._folded.get(None)
        if run is not None and folded and folded.hash == previous:
            # A run's event leaves the history as it is, so the next read need not ask.
            self._ledger._folded[None] = _Folded(seq, entry.hash, folded.state)
        return entry

    def put(self, *blobs: vault.Encrypted) -> None:
        for blob in blobs:
            vault.put(self._connection, blob)

    def has(self, run: RunRecord) -> bool:
        found = self._connection.scalar(_RUN_AT, {"seq": run.seq, "at": run.at})
        return found == run.id or run.started.provenance is not None

    def next_run_id(self) -> int:
        return (self._connection.scalar(_LAST_RUN) or 0) + 1

    def hear_witnesses(self) -> None:
        """Record the looks that only the witnesses know, so that no count can fall later."""
        for event in witness.unknown_looks(self.history(), witness.read(self._ledger.place)):
            self.append(event)

    def witness_lines(self) -> list[witness.Line]:
        told = [e for e in self._written if isinstance(e.event, ev.Looked | ev.Sealed)]
        # An import can bring thousands of looks, and the hash of its last vouches for them all.
        told = told[-1:] if told and getattr(told[-1].event, "provenance", None) else told
        return witness.lines_for(self._ledger.place, self.history(), told) if told else []
