"""Opens a ledger, and reads its events and the state that they add up to."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.records import Blob, Origin
from holdout_guard.ledger.runs import RunBook
from holdout_guard.ledger.storage import blobs, codec, schema, witness
from holdout_guard.ledger.storage.database import Database, absent, damaged
from holdout_guard.ledger.storage.location import Location, Place, locate
from holdout_guard.ledger.storage.origin import has_ended
from holdout_guard.ledger.storage.sql import Sql

State = TypeVar("State", History, RunBook)
_MOST_APPENDED = 500
"""How many of its own log records a `Ledger` keeps in memory before it forgets them all."""

SELECT_EVENTS = "SELECT seq, at, kind, study, run, origin, body, previous, hash FROM events"
"""The start of a query whose rows `codec.entry_from` reads."""
_HEAD = "SELECT seq, hash FROM events WHERE seq <= :until ORDER BY seq DESC LIMIT 1"
_HASH = "SELECT hash FROM events WHERE seq = :seq"


@dataclass(frozen=True)
class _Folded:
    """The cached state after the event `seq`, so that the next read applies only newer events."""

    seq: int
    hash: str
    state: Any


class Ledger:
    """A ledger of any format. It holds no connection, so it may cross threads and forks."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.database = Database.at(place)
        self.is_current = False
        """Whether it is known to have the newest format. Only a write upgrades it."""
        self.unchecked: dict[tuple[str, int | None, type[ev.Event]], ev.LogRecord] = {}
        """The last record of each study, run and kind that was committed through this object,
        until the service has checked whether it changed the study's errors."""
        self._folded: dict[str | None, _Folded] = {}
        self._as_of: dict[int, Ledger] = {}
        """The object with the cached state for the last `read_as_of`, by that call's `seq`."""
        self._appended: dict[str, ev.LogRecord] = {}
        """The records that this object last wrote, by the hash before each. They save a query."""

    def __reduce__(self) -> tuple[type["Ledger"], tuple[Place]]:
        return Ledger, (self.place,)

    @classmethod
    def find(cls, place: Place) -> "Ledger | None":
        """Return the ledger at `place`, or None if there is none yet.

        Raises:
            LedgerError: The place holds something else, or a damaged ledger.
        """
        if isinstance(place, Path) and not place.exists():
            return None
        with Database.at(place).reading() as sql:
            revision = schema.revision(sql, place)
            if revision is None:
                return None
            schema.check_whole(sql, place)
        ledger = cls(place)
        ledger.is_current = revision == schema.REVISIONS[-1]
        return ledger

    @classmethod
    def open(cls, location: Location) -> "Ledger":
        """Return the ledger that a user names, or the project's. Raise `LedgerError` if none."""
        place = locate(location)
        if ledger := cls.find(place):
            return ledger
        raise absent(place)

    @property
    def files(self) -> list[Path]:
        """The ledger's file and its witness files, which no output may overwrite."""
        return [file for file in (self.place, *witness.files(self.place)) if isinstance(file, Path)]

    @contextmanager
    def read_as_of(self, seq: int, lines: list[witness.WitnessLine]) -> Iterator["Reader"]:
        """Read the ledger as it was after the event `seq`, with only these witness lines."""
        earlier = self._as_of.get(seq) or Ledger(self.place)
        self._as_of = {seq: earlier}
        with self.database.reading() as sql:
            yield Reader(earlier, sql, lambda _: lines, seq)

    @contextmanager
    def read(self) -> Iterator["Reader"]:
        """Open one transaction, for several reads that must agree with each other."""
        # The witnesses are read first: a line is written after its commit, so whatever they
        # know of this ledger is then in the snapshot.
        lines = witness.snapshot(self.place)
        with self.database.reading() as sql:
            yield Reader(self, sql, lines)

    @contextmanager
    def read_recorded(self) -> Iterator["Reader"]:
        """Open a transaction that ignores the witness files. Do not use it to count looks."""
        with self.database.reading() as sql:
            yield Reader(self, sql)

    def history(self) -> History:
        """Return the present history, with the looks that only the witness files know."""
        with self.read() as reader:
            return reader.history()

    def runs(self, study: str) -> RunBook:
        with self.read_recorded() as reader:
            return reader.runs(study)

    def blob(self, digest: Blob) -> bytearray:
        return self.blobs([digest])[0]

    def blobs(self, digests: Iterable[Blob]) -> list[bytearray]:
        """Return the decrypted content of several blobs, read in one transaction."""
        with self.database.reading() as sql:
            return [blobs.read(sql, self.place, digest) for digest in digests]


class Reader:
    """One consistent view of the ledger, up to the event `until` if that is given."""

    def __init__(
        self,
        ledger: Ledger,
        sql: Sql,
        lines: Callable[[History], list[witness.WitnessLine]] = lambda _: [],
        until: int = 2**31 - 1,
    ) -> None:
        self._ledger, self._sql, self._lines = ledger, sql, lines
        head = sql.rows(_HEAD, until=until)
        self._seq: int = head[0][0] if head else 0
        self._hash: str = head[0][1] if head else ""

    def history(self) -> History:
        """Return the history, with the looks, doubts and errors that only witness files know."""
        history = self._recorded_history()
        lines = self._lines(history)
        unknown = witness.missing_events(history, lines)
        entries = [ev.LogRecord(0, "", None, None, Origin("", ""), event, "") for event in unknown]
        entries += witness.missing_outcomes(history, lines)
        return history.after(entries) if entries else history

    def runs(self, study: str) -> RunBook:
        """Return a study's runs. A running one whose process is gone shows as interrupted."""
        book = self._fold(study, RunBook())
        killed = {
            run.id: replace(run, status="interrupted")
            for run in book.runs.values()
            if run.status == "running"
            and has_ended(run.origin.host, run.started.pid, run.started.process_start)
        }
        return RunBook(book.runs | killed) if killed else book

    def receipt(self) -> str:
        """Return the text that identifies the ledger's present state."""
        return str(codec.Receipt(self._recorded_history().ledger, self._seq, self._hash[:16]))

    def entries_about(self, study: str) -> list[ev.LogRecord]:
        """Return a study's events, and all events outside runs, since studies share holdouts."""
        return self._entries("study = :study OR run IS NULL", study=study)

    def blob(self, digest: Blob) -> bytearray:
        """Return the content of a blob. A holdout's labels cannot be read this way."""
        return blobs.read(self._sql, self._ledger.place, digest)

    def stored_blobs(self) -> set[Blob]:
        """Return the digest of every blob that still has content."""
        return set(self._sql.column("SELECT digest FROM blobs"))

    def issued(self, receipt: codec.Receipt) -> bool:
        """Return whether the ledger was once in the state that a receipt names."""
        stored = self._sql.scalar(_HASH, seq=receipt.seq) or ""
        return receipt.seq <= self._seq and stored[:16] == receipt.hash

    def all_entries(self) -> list[ev.LogRecord]:
        return self.entries_after(0)

    def entries_of_kind(self, kind: type[ev.Event]) -> list[ev.LogRecord]:
        return self._entries("run IS NULL AND kind = :kind", kind=kind.KIND)

    def bodies_of_kind(self, kind: str) -> list[str]:
        """Return the stored JSON of each event of the kind with this name, unchecked."""
        query = "SELECT body FROM events WHERE kind = :kind AND seq <= :head"
        return self._sql.column(query, kind=kind, head=self._seq)

    def entries_of_study(self, study: str, kinds: Iterable[type[ev.Event]]) -> list[ev.LogRecord]:
        """Return a study's events of these kinds, outside its runs."""
        names = {f"kind{number}": kind.KIND for number, kind in enumerate(kinds)}
        of_kinds = f"kind IN ({', '.join(f':{name}' for name in names) or 'NULL'})"
        return self._entries(f"run IS NULL AND study = :study AND {of_kinds}", study=study, **names)

    def entries_after(self, seq: int) -> list[ev.LogRecord]:
        return self._entries("seq > :seq", seq=seq) if seq < self._seq else []

    def last_entry(self) -> ev.LogRecord:
        return self._entries("seq = :seq", seq=self._seq)[0]

    def has_entry(self, seq: int, hash_: str) -> bool:
        """Return whether the ledger has an event with this number and this hash."""
        return bool(self._entries("seq = :seq AND hash = :hash", seq=seq, hash=hash_))

    def _entries(self, condition: str, **values: object) -> list[ev.LogRecord]:
        """Return the log records that meet a SQL condition with these values, oldest first."""
        query = f"{SELECT_EVENTS} WHERE ({condition}) AND seq <= :head ORDER BY seq"
        place = self._ledger.place
        # Row by row: the texts of a large file are never all in memory.
        with self._sql.stream(query, head=self._seq, **values) as rows:
            return [codec.entry_from(row, place) for row in rows]

    def _advance(self, entry: ev.LogRecord) -> None:
        """Move this view past a log record that its own transaction has just appended."""
        if len(self._ledger._appended) >= _MOST_APPENDED:
            self._ledger._appended = {}
        self._ledger._appended[self._hash] = entry
        self._seq, self._hash = entry.seq, entry.hash

    def _recorded_history(self) -> History:
        return self._fold(None, History())

    def _fold(self, study: str | None, empty: State) -> State:
        """Return a study's `RunBook`, or the `History` if `study` is None.

        The last result is cached on the `Ledger`, so only the events since then are read and
        applied. `empty` is the state to start from if there is no valid cache.
        """
        folded = self._ledger._folded.get(study)
        if folded and folded.hash == self._hash:
            current: State = folded.state
            return current
        new = folded and self._appended_since(folded.hash, study)
        # Another hash at that place means that the file was replaced, or a write rolled back.
        if not folded or (new is None and folded.hash != self._sql.scalar(_HASH, seq=folded.seq)):
            folded = _Folded(0, "", empty)
        if new is None:
            own = "run IS NULL" if study is None else "run IS NOT NULL AND study = :study"
            new = self._entries(f"{own} AND seq > :seq", study=study, seq=folded.seq)
        try:
            state: State = folded.state.after(new) if new else folded.state
        except LookupError:
            raise damaged(self._ledger.place, "an event speaks of one that is missing") from None
        self._ledger._folded[study] = _Folded(self._seq, self._hash, state)
        return state

    def _appended_since(self, hash_: str, study: str | None) -> list[ev.LogRecord] | None:
        """Return the log records that `_fold` needs after this hash, from memory.

        Returns None if another writer has appended any record since, so that the database must be
        read.
        """
        found = []
        while hash_ != self._hash:
            if (entry := self._ledger._appended.get(hash_)) is None:
                return None
            if study is None:
                is_needed = entry.run is None
            else:
                is_needed = entry.run is not None and entry.study == study
            if is_needed:
                found.append(entry)
            hash_ = entry.hash
        return found
