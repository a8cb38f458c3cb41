"""Decrypts a holdout's labels. Only the `service` package may import this module."""

from holdout_guard.errors import LedgerError
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import StoredRows
from holdout_guard.ledger.storage import blobs, codec
from holdout_guard.ledger.storage.store import SELECT_EVENTS, Ledger


def after_commit(ledger: Ledger, part: StoredRows, seq: int) -> bytearray:
    """Return a holdout's labels, for the committed look, refit or closing with the number `seq`.

    The event is read in a new transaction, so one that is not yet on disk permits nothing.

    Raises:
        LedgerError: That event does not permit reading these labels.
    """
    with ledger.database.reading() as sql:
        rows = sql.rows(f"{SELECT_EVENTS} WHERE seq = :seq", seq=seq)
        found = [codec.entry_from(row, ledger.place) for row in rows]
        if not any(part.labels == own.labels for entry in found for own in _parts(entry.event)):
            raise LedgerError(f"Event {seq} is not a committed look or refit of these rows.")
        return blobs.decrypt(blobs.require(sql, ledger.place, part.labels))


def for_matching(ledger: Ledger, part: StoredRows) -> bytearray:
    """Return a holdout's labels without a look, to recognise rows. Callers must not reveal them."""
    with ledger.database.reading() as sql:
        return blobs.decrypt(blobs.require(sql, ledger.place, part.labels))


def _parts(event: ev.Event) -> list[StoredRows]:
    """Return the stored rows whose labels an event permits reading."""
    if isinstance(event, ev.Looked | ev.HoldoutClosed) and event.part:
        return [event.part]
    return list(event.parts.values()) if isinstance(event, ev.Refitted) else []
