"""Checks a ledger against itself (its chain and its stored rows) and against the witness files.

It decrypts nothing. No event ever changes, so it is read in short transactions that
hold up no writer.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, select

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.records import Blob, StoredRows
from holdout_guard.ledger.storage import blobs, codec, schema, witness
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.ledger.storage.database import Damaged, Database, absent, damaged
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.sql import Sql
from holdout_guard.ledger.storage.store import Reader
from holdout_guard.ledger.storage.tables import blob_keys, events
from holdout_guard.ledger.upcasting import SIGNS_OF_A_FORMAT
from holdout_guard.text import counted

_BATCH = 2000
_SECONDS_OF_A_READ = 0.02
"""How long one transaction goes on to further blobs. Opening one costs more than a small blob."""


@dataclass(frozen=True)
class Fault:
    """One way in which a ledger is not as it was written."""

    event: int | None
    """The first event that is wrong, or the first that is missing."""
    text: str


@dataclass(frozen=True)
class Snapshot:
    """The events and blobs that a ledger held at one moment, which are read when asked for."""

    place: Place
    reading: Callable[[], AbstractContextManager[Connection]]
    """Opens a transaction to read in."""
    head: int
    """The number of the last event."""
    blobs: frozenset[Blob]
    blank: frozenset[Blob]
    """The blobs that have no content, since they were purged or left out of a copy."""

    @classmethod
    def of(cls, place: Place) -> "Snapshot":
        if isinstance(place, Path) and not place.exists():
            raise absent(place)
        return cls.through(place, partial(Database.at(place).transaction, write=False))

    @classmethod
    def through(
        cls, place: Place, reading: Callable[[], AbstractContextManager[Connection]]
    ) -> "Snapshot":
        """Return a snapshot that is read in given transactions, such as an uncommitted one."""
        with reading() as connection:
            if schema.revision(Sql.on(connection), place) is None:
                raise absent(place)
            head = connection.scalar(select(func.max(events.c.seq))) or 0
            stored = frozenset(connection.scalars(select(blob_keys.c.digest)))
            keyless = select(blob_keys.c.digest).where(blob_keys.c.secret == b"")
            return cls(place, reading, head, stored, frozenset(connection.scalars(keyless)))

    def batches(self) -> Iterator[Sequence[Any]]:
        """Yield the events' rows in order, each batch from a short transaction of its own."""
        query = select(events).where(events.c.seq <= self.head).order_by(events.c.seq).limit(_BATCH)
        following = query
        while True:
            with self.reading() as connection:
                rows = connection.execute(following).all()
            if not rows:
                return
            yield rows
            following = query.where(events.c.seq > rows[-1].seq)

    def blob(self, digest: Blob) -> Encrypted:
        """Return a blob. Raise `Damaged` if it is missing or does not match its hash."""
        with self.reading() as connection:
            return self.blob_in(connection, digest)

    def blob_in(self, connection: Connection, digest: Blob) -> Encrypted:
        """Do as `blob`, in a transaction that `reading` has opened."""
        found = blobs.fetch(Sql.on(connection), self.place, digest)
        if found is None:
            raise damaged(self.place, f"the stored rows {digest[:12]} are missing")
        return found


@dataclass(frozen=True)
class Inspection:
    """The result of checking a ledger against itself."""

    hashes: list[str]
    """The hashes of the events before the first fault, in order."""
    history: History
    """The state after the events that are sound."""
    faults: list[Fault]
    figures: frozenset[Blob] = frozenset()
    """The blobs that reports need. They hold figures, and no row."""
    without_data: bool = False
    """Whether all other blobs are blank, as in a copy without data."""


@dataclass(frozen=True)
class Soundness:
    """The result of checking a ledger against itself and against the witness files."""

    inspection: Inspection
    faults: list[Fault]
    """The earliest first."""
    witnessed: int = 0
    """The last event that a witness confirms, or 0."""
    notes: tuple[str, ...] = ()


def examine(place: Place) -> Soundness:
    """Check all that can be checked without a receipt."""
    lines = witness.read(place)  # First, so that they know nothing that the snapshot lacks.
    try:
        snapshot = Snapshot.of(place)
        inspection = inspect(snapshot)
        if isinstance(place, Path) and not inspection.faults:
            with snapshot.reading() as connection:
                schema.check_pages(Sql.on(connection), place)
    except Damaged as error:
        return Soundness(Inspection([], History(), []), [Fault(None, error.detail)])
    hashes, history = inspection.hashes, inspection.history
    own = [line for line in lines if line.ledger == history.ledger]
    agreed = [line.event for line in own if hashes[line.event - 1 : line.event] == [line.hash]]
    faults, notes = list(inspection.faults), []
    if inspection.without_data:
        notes.append("It holds no data, so no stored row was checked.")
    if len(hashes) == snapshot.head:
        faults += _contradiction(own, hashes, max(agreed, default=0))
        lost = _lost(history, [line for line in lines if line.ledger != history.ledger])
        if here := sum(line.looks for line in lost if line.place == witness.place_hash(place)):
            text = f"it replaced another ledger at this place, and lacks {counted(here, 'look')}"
            faults.append(Fault(None, f"{text} that a witness file records"))
        elif lost:
            looks = counted(sum(line.looks for line in lost), "look")
            notes.append(f"A witness file records {looks} at the same data in another ledger.")
    faults.sort(key=lambda fault: fault.event or snapshot.head + 2)
    return Soundness(inspection, faults, max(agreed, default=0), tuple(notes))


def inspect(snapshot: Snapshot, *, stored_rows: bool = True) -> Inspection:
    """Check the chain of events and, with `stored_rows`, every blob that they refer to."""
    entries: list[ev.LogRecord] = []
    needed, mentioned, broken = dict[Blob, ev.LogRecord](), set[Blob](), None
    try:
        for row in (row for batch in snapshot.batches() for row in batch):
            entries.append(entry := _linked(row, entries, snapshot.place))
            mentioned.update(codec.digests_in(row.body))
            for blob in _blobs_of(entry.event):
                needed.setdefault(blob, entry)
    except Damaged as error:
        broken = error.detail
    history, sound = _added_up(entries)
    hashes = [entry.hash for entry in entries[:sound]]
    if sound < len(entries):
        broken = f"event {sound + 1} speaks of an event that is missing"
    if broken or not entries:
        return Inspection(hashes, history, [Fault(sound + 1, broken or "event 1 is missing")])
    figures = figure_blobs(entries)
    without_data = bool(snapshot.blank) and snapshot.blank == snapshot.blobs - figures
    may_be_blank = snapshot.blank if without_data else history.purged
    faults = list(_rows_faults(snapshot, needed, may_be_blank)) if stored_rows else []
    if snapshot.blobs - mentioned:
        text = f"it holds rows that no event speaks of, so events after {len(hashes)} were removed"
        faults.append(Fault(len(hashes) + 1, text))
    return Inspection(hashes, history, faults, figures, without_data)


def figure_blobs(entries: Iterable[ev.LogRecord]) -> frozenset[Blob]:
    """Return the blobs that hold the runs' out-of-fold figures, which reports need."""
    recorded = (entry.event for entry in entries if isinstance(entry.event, ev.CvRecorded))
    return frozenset(event.out_of_fold for event in recorded if event.out_of_fold)


def require_sound_chain(place: Place) -> None:
    """Raise `Damaged` if any event was edited, removed or reordered."""
    if faults := inspect(Snapshot.of(place), stored_rows=False).faults:
        raise damaged(place, faults[0].text)


def outgrew_format(reader: Reader, number: int) -> bool:
    """Return whether the ledger holds any event that the format of this number cannot have."""
    for later in (patterns for since, patterns in SIGNS_OF_A_FORMAT.items() if since > number):
        for kind, pattern in later.items():
            if any(re.search(pattern or "", body) for body in reader.bodies_of_kind(kind)):
                return True
    return False


def _linked(row: Any, before: list[ev.LogRecord], place: Place) -> ev.LogRecord:
    """Return a row's log record. Raise `Damaged` unless it follows the records in `before`.

    If the row names another predecessor, the last record is removed from `before` as unsound.
    """
    seq = len(before) + 1
    if row.seq != seq:
        raise damaged(place, f"event {seq} is missing")
    entry = codec.entry_from(row, place)
    if row.previous != (before[-1].hash if before else ""):
        # An edited event with a new hash looks sound until the next one disowns it.
        del before[-1:]
        raise damaged(place, f"event {max(seq - 1, 1)} is not the one that event {seq} followed")
    return entry


def _added_up(entries: list[ev.LogRecord]) -> tuple[History, int]:
    """Return the history up to the first event that refers to a missing one, and its length."""
    with suppress(LookupError):
        return History().after(entry for entry in entries if not entry.run), len(entries)
    history = History()
    for sound, entry in enumerate(entries):
        try:
            history = history if entry.run else history.after([entry])
        except LookupError:
            return history, sound
    return history, len(entries)


def _rows_faults(
    snapshot: Snapshot, needed: dict[Blob, ev.LogRecord], may_be_blank: frozenset[Blob]
) -> Iterator[Fault]:
    """Yield a fault for the first needed blob that is missing, altered or wrongly erased."""
    unchecked = deque(needed)
    try:
        while unchecked:
            digest = unchecked[0]
            with snapshot.reading() as connection:
                deadline = time.monotonic() + _SECONDS_OF_A_READ
                while unchecked and time.monotonic() <= deadline:
                    snapshot.blob_in(connection, digest := unchecked[0])
                    if digest in snapshot.blank and digest not in may_be_blank:
                        raise damaged(snapshot.place, f"the stored rows {digest[:12]} were erased")
                    unchecked.popleft()
    except Damaged as error:
        entry = needed[digest]
        yield Fault(entry.seq, f"in event {entry.seq} ({entry.event.KIND}), {error.detail}")


def _blobs_of(event: ev.Event) -> list[Blob]:
    """Return the blobs that an event brought into the ledger."""
    parts: list[StoredRows] = []
    others: list[Blob | None] = []
    match event:
        case ev.Sealed(version=version):
            parts = [version.train, *version.holdouts.values()]
        case ev.HoldoutAdded(part=part):
            parts = [part]
        case ev.Looked(submission=submission) | ev.Submitted(submission=submission) if submission:
            others = [submission.blob]
        case ev.Entered():
            others = [event.submission.blob]
        case ev.Purged():
            others = [*event.tombstones.values()]
        case ev.RowsScored():
            others = [event.scores]
        case ev.CvRecorded():
            others = [event.predictions, event.out_of_fold]
    return list(
        filter(None, [*(b for p in parts for b in (p.features, p.labels, *p.chunks)), *others])
    )


def _contradiction(own: list[witness.WitnessLine], hashes: list[str], agreed: int) -> list[Fault]:
    """Return a fault for the first of this ledger's witness lines that its events contradict.

    `agreed` is the number of the last event that a witness line confirms. The list is empty if no
    line is contradicted.
    """
    wrong = [line for line in own if hashes[line.event - 1 : line.event] != [line.hash]]
    if not wrong:
        return []
    line = min(wrong, key=lambda each: each.event)
    what = "a look" if line.looks else "a split" if line.kind == "split" else line.kind
    if line.event > len(hashes):
        text = (
            f"it ends at event {len(hashes)}, but a witness file records event {line.event}, "
            f"{what}: its last events were removed, or it is an old copy"
        )
        return [Fault(len(hashes) + 1, text)]
    since = f"after event {agreed}" if 0 < agreed < line.event else "at or before it"
    text = (
        f"event {line.event} is not the one that a witness file records, {what}: the history "
        f"was rewritten {since}, or an old copy was restored and written to"
    )
    return [Fault(line.event, text)]


def _lost(history: History, lines: list[witness.WitnessLine]) -> list[witness.WitnessLine]:
    """Return one witness line for each look at this ledger's data that the ledger lacks."""
    known = {look.event.query_digest for state in history.holdouts.values() for look in state.looks}
    missing = (line for line in witness.missing_lines(history, lines) if line.looks)
    return list({x.query_digest: x for x in missing if x.query_digest not in known}.values())
