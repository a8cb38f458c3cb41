"""Destroys the stored rows and predictions that no current study needs."""

from collections import Counter
from dataclasses import dataclass

from holdout_guard.errors import LedgerError
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History, part_of
from holdout_guard.ledger.records import Blob, StoredRows
from holdout_guard.ledger.storage import codec
from holdout_guard.ledger.storage.database import LockHeld
from holdout_guard.ledger.storage.integrity import figure_blobs, require_sound_chain
from holdout_guard.ledger.storage.location import Location
from holdout_guard.ledger.storage.store import Ledger, Reader
from holdout_guard.ledger.storage.writer import writing
from holdout_guard.service import row_index
from holdout_guard.text import counted


@dataclass(frozen=True)
class Purge:
    """A planned purge, which can be shown to the user before it is carried out."""

    ledger: Ledger
    history: History
    unneeded: dict[Blob, ev.LogRecord]
    """Each blob to destroy, with the event that stored it."""

    @classmethod
    def plan(cls, location: Location) -> "Purge":
        """Find the blobs that a purge would destroy. Raise `Damaged` for an unsound ledger."""
        ledger = Ledger.open(location)
        require_sound_chain(ledger.place)
        with ledger.read() as reader:
            return cls(ledger, reader.history(), _unneeded(reader))

    @property
    def listing(self) -> list[str]:
        """One line for each study that would lose rows or predictions."""
        events = {entry.seq: entry for entry in self.unneeded.values()}.values()
        counts = Counter(
            (e.study, isinstance(e.event, ev.Sealed | ev.HoldoutAdded)) for e in events
        )
        return [
            f'"{study}"{" (archived)" if study in self.history.archived else ""}: the rows of '
            f"{counted(counts[study, True], 'version')} of its data, and "
            f"{counted(counts[study, False], 'set')} of predictions."
            for study in dict.fromkeys(entry.study for entry in events)
        ]

    def carry_out(self) -> None:
        """Destroy the blobs in one transaction, and then erase what is left of them in the files.

        The erasing is done even if there is nothing to destroy, so it finishes an interrupted
        purge.
        """
        if self.unneeded:
            try:
                self._destroy()
            except LockHeld:
                raise LedgerError(
                    "Nothing was purged: another process, such as a backup or a viewer, holds a "
                    "lock on the ledger. Once that has ended, run guard purge again."
                ) from None
        self.ledger.database.compact()

    def _destroy(self) -> None:
        """Replace the blobs by tombstones, unless any of them has become needed meanwhile."""
        kept = {
            lineage: row_index.tombstone_for(self.ledger, parts.items())
            for lineage, parts in self._parts().items()
        }
        with writing(self.ledger, None) as writer:
            if not self.unneeded.keys() <= _unneeded(writer).keys():
                raise LedgerError(
                    "Another process changed the ledger meanwhile. Nothing was purged: run guard "
                    "purge again."
                )
            writer.put(*kept.values())
            digests = {lineage: blob.digest for lineage, blob in kept.items()}
            writer.purge(ev.Purged(tuple(self.unneeded), digests))

    def _parts(self) -> dict[str, dict[StoredRows, bool]]:
        """Return the stored rows to destroy by lineage, each with whether it is a holdout's."""
        seals = (sealed for seals in self.history.seals.values() for sealed in seals)
        every = [(sealed.split.lineage, sealed.version.train, False) for sealed in seals]
        every += [(h.lineage, p, True) for h in self.history.holdouts.values() for p in h.parts]
        found: dict[str, dict[StoredRows, bool]] = {}
        for lineage, part, sealed in every:
            if part.features in self.unneeded:
                found.setdefault(lineage, {})[part] = sealed
        return found


def _unneeded(reader: Reader) -> dict[Blob, ev.LogRecord]:
    """Return the blobs that no current study needs, each with the first event that refers to it.

    A study that is not archived needs the rows of its last seal, the predictions of the looks and
    entries at its holdouts, its cached row scores, and the predictions of runs on its present
    training rows. Tombstones, the hashes of questions and the figures for reports are always kept.
    """
    history, entries, stored = reader.history(), reader.all_entries(), reader.stored_blobs()
    needed, holdouts = set(figure_blobs(entries)), set()
    current = [history.seals[name][-1] for name in history.studies]
    for sealed in list(current):  # A study that is behind will go on from the latest period.
        seals = history.lineage_seals(sealed.split.lineage)
        latest = max(reversed(seals), key=lambda each: each.split.period_number)
        if latest.split.period_number > sealed.split.period_number:
            current.append(latest)
    for sealed in current:
        states = history.holdouts_of(sealed).values()
        holdouts |= {state.spec.id for state in states}
        needed.update(_blobs([sealed, *(part_of(sealed, state) for state in states)]))
    first: dict[Blob, ev.LogRecord] = {}
    on_todays_rows: set[str | None] = set()
    for entry in entries:
        event, blobs = entry.event, stored.intersection(_blobs(entry.event))
        first |= dict.fromkeys(sorted(blobs - first.keys()), entry)
        if isinstance(event, ev.Sealed) and entry.study in history.studies:
            today = history.seals[entry.study][-1].version.train
            if event.version.train.features == today.features:
                on_todays_rows.add(entry.study)
            else:
                on_todays_rows.discard(entry.study)
        elif isinstance(event, ev.HoldoutEvent) and event.holdout in holdouts:
            # A replay needs a look's predictions, but not the rows as they were then.
            needed |= blobs - set(_blobs(getattr(event, "part", None)))
        elif (
            (isinstance(event, ev.RowsScored) and entry.study in history.studies)
            or isinstance(event, ev.Purged | ev.QuestionsKnown)
            or (entry.run and entry.study in on_todays_rows)
        ):
            needed |= blobs
    return {blob: entry for blob, entry in first.items() if blob not in needed}


def _blobs(record: object) -> list[Blob]:
    """Return every digest that a record mentions, among which are all its blobs."""
    return codec.digests_in(codec.encode(record))
