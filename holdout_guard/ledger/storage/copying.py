"""Makes a verified copy of a ledger, in a file or on a server. It never overwrites anything."""

import os
import secrets
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import insert

from holdout_guard.errors import BadInput, LedgerError
from holdout_guard.ledger.storage import blobs, schema, witness
from holdout_guard.ledger.storage.codec import Receipt
from holdout_guard.ledger.storage.database import Database
from holdout_guard.ledger.storage.integrity import Fault, Inspection, Snapshot, inspect
from holdout_guard.ledger.storage.location import Place, Server, prepare_folder
from holdout_guard.ledger.storage.sql import Sql
from holdout_guard.ledger.storage.tables import events


@dataclass(frozen=True)
class Copied:
    """A finished copy: its receipt, and the witness file that was written beside it."""

    receipt: Receipt
    witness: Path | None


def copy(source: Place, destination: Place, *, data: bool = True) -> Copied | Fault:
    """Copy a ledger, or return its first fault and copy nothing if it is not sound.

    Without `data`, all stored rows and predictions are left out, and reports still work.

    Raises:
        BadInput: The destination exists already.
    """
    if isinstance(destination, Path) and os.path.lexists(destination):
        raise _taken(destination)
    lines = witness.read(source)  # First, so that they know nothing that the snapshot lacks.
    snapshot = Snapshot.of(source)
    original = inspect(snapshot)
    if original.faults:
        return original.faults[0]
    if not data:
        snapshot = replace(snapshot, blank=snapshot.blobs - original.figures)
    if isinstance(destination, Server):
        _fill(destination, snapshot, original)
    else:
        _fill_file(destination, snapshot, original)
    # The copy's reports must count the looks that only a witness knows, wherever it goes.
    history, beside = original.history, witness.files(destination)[0]
    own = [line for line in lines if line.ledger == history.ledger]
    context = witness.context_lines(history, lines)
    present = {(line.hash, line.statement) for line in witness.lines_in(beside)}
    copied: dict[object, witness.WitnessLine] = {}
    for line in (*own, *context, *witness.missing_lines(history, lines)):
        if (line.hash, line.statement) not in present:
            copied.setdefault((line.hash, line.statement), line)
    witness.append([beside], list(copied.values()))
    receipt = Receipt(history.ledger, snapshot.head, original.hashes[-1][:16])
    return Copied(receipt, beside if copied else None)


def _fill_file(path: Path, snapshot: Snapshot, original: Inspection) -> None:
    """Write the copy to a hidden draft, and give it its name only once it is complete."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft.touch(0o600)
    except OSError as error:
        raise BadInput(
            f"No copy can be made in {path.parent}: {error.strerror}. Name another place."
        ) from None
    try:
        prepare_folder(path)
        _fill(draft, snapshot, original)
        try:
            path.hardlink_to(draft)
        except OSError:
            # Some file systems have no links. Claiming the name fails if it is taken.
            path.touch(0o600, exist_ok=False)
            draft.replace(path)
    except FileExistsError:
        raise _taken(path) from None
    except (OSError, LedgerError) as error:
        cause = str(error).replace(draft.name, path.name)
        raise LedgerError(f"No copy was made at {path}. {cause}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _fill(place: Place, snapshot: Snapshot, original: Inspection) -> None:
    """Write the copy in one transaction, which is verified before it commits."""
    with Database.at(place, create=True).transaction(write=True) as connection:
        if schema.revision(Sql.on(connection), place) is not None:
            raise _taken(place)
        schema.upgrade(connection)
        for batch in snapshot.batches():
            connection.execute(insert(events), [row._asdict() for row in batch])
        for digest in sorted(snapshot.blobs):
            left_out = digest in snapshot.blank
            blobs.put(
                Sql.on(connection), blobs.blank(digest) if left_out else snapshot.blob(digest)
            )
        copied = inspect(Snapshot.through(place, lambda: nullcontext(connection)))
        if copied.faults or copied.hashes != original.hashes:
            raise LedgerError(
                f"The ledger at {snapshot.place} was replaced while it was copied. Make the "
                "copy again."
            )


def _taken(place: Place) -> BadInput:
    what = "has a ledger" if isinstance(place, Server) else "exists"
    return BadInput(f"{place} {what} already, and a copy overwrites nothing. Name a new place.")
