"""Downloads the files of a served study into the user's state folder, each of them once."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from holdout_guard.client import messages
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.sources import file_source, references
from holdout_guard.data.sources.file_hashes import FileHasher, private_folder
from holdout_guard.errors import LedgerError
from holdout_guard.progress import with_progress

_OPAQUE_NAME = re.compile(r"[0-9a-f]{32}(-\d+)?(\.\w+)*")
Fetch = Callable[[list[str]], list[bytes]]
"""Returns the content of the files with these hashes, or of at least the first."""


def with_local_files(rows: RowSet, key: str, fetch: Fetch) -> RowSet:
    """Return served rows whose references lead to copies of their files on this machine.

    `key` tells this server and study from others. A copy that was edited is downloaded again.
    """
    if rows.references is None:
        return rows
    names, folder = rows.references["id"].tolist(), private_folder("served", key)
    if not all(map(_OPAQUE_NAME.fullmatch, names)):
        raise LedgerError(
            "The server sent a file name that `guard serve` never gives out, so nothing was "
            "downloaded. Check the server's address, and any proxy in front of it."
        )
    hashes = [each.removeprefix("#") for each in references.hashes_in(rows.X)]
    present = FileHasher(str(folder)).current_hashes(names)
    missing = [row for row, digest in enumerate(hashes) if present[row] != digest]
    downloads = zip(missing, _contents([hashes[row] for row in missing], fetch), strict=True)
    for row, content in with_progress(downloads, "Downloading files", len(missing)):
        _save(folder / names[row], content)
    column = file_source.column_at(rows.references["location"].iloc[0])
    location = file_source.location_of(str(folder), column)
    return replace(
        rows, references=references.located(file_source.FileSource.kind, location, names)
    )


def _contents(hashes: list[str], fetch: Fetch) -> Iterator[bytes]:
    """Yield the content of each file, having checked it against its hash."""
    done = 0
    while done < len(hashes):
        wanted = hashes[done : done + messages.MOST_FILES]
        contents = fetch(wanted)
        received = [hashlib.sha256(content).hexdigest() for content in contents]
        if not received or received != wanted[: len(received)]:
            raise LedgerError(
                "The server sent other files than were asked for. Repeat the call. If it "
                "fails again, tell the ledger's owner."
            )
        yield from contents
        done += len(contents)


def _save(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, since another process may be reading it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise LedgerError(
            f"Cannot save the study's files in {path.parent}: {error.strerror}. Set "
            "GUARD_STATE_DIR to a folder that has room for them."
        ) from None
