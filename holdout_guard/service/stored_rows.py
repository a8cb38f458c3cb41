"""Writes rows into the ledger's blobs, and reads them back.

Features and labels are separate blobs, so that a holdout's features can be read without its labels.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xxhash

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.matching import RowHashes
from holdout_guard.data.sources import serialization
from holdout_guard.data.sources.cells import Hashes
from holdout_guard.ledger.records import Blob, Label, StoredRows
from holdout_guard.ledger.storage import labels
from holdout_guard.ledger.storage.blobs import Encrypted, encrypt
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.service import column_chunks

_VERSIONS_SEARCHED = 12
"""How many of the latest stored versions are searched for columns that can be reused."""
_STORED_AS = {"clusters": "units", "duplicates": "twins"}
_FIELD_FOR = {stored: name for name, stored in _STORED_AS.items()}


def store(
    ledger: Ledger,
    rows: RowSet,
    classes: tuple[Label, ...],
    known: Sequence[StoredRows],
    *,
    sealed: bool,
    sketch: bytes = b"",
    content: Hashes | None = None,
) -> tuple[StoredRows, list[Encrypted]]:
    """Return the record of these rows, and the new blobs that the ledger needs for it.

    Args:
        ledger: Where the blobs of `known` are read from. Nothing is written.
        rows: The training rows, or one holdout.
        classes: The classes as these rows encode them.
        known: Earlier versions, whose blobs are reused where the content is the same.
        sealed: Whether the labels may be read only for a committed look.
        sketch: The summary of training rows that goes into their manifest.
        content: The rows' fingerprints, if they are known already.
    """
    features = {_STORED_AS.get(name, name): values for name, values in rows.as_document().items()}
    label_fields = {name: features.pop(name, None) for name in ("y", "first_truth")}
    # The digest is of the two documents as released ledgers hold them, so it must not change.
    digest = hashlib.sha256(bytes([sealed]))
    for document in (features, label_fields):
        for segment in serialization.in_pieces(document):
            digest.update(segment)
    for stored in known:
        if stored.digest == digest.hexdigest():
            same = StoredRows(len(rows), stored.features, stored.labels, stored.digest, classes)
            return same.replace(chunks=stored.chunks), []
    serialization.check_round_trip(rows.X)
    earlier = _recent_manifests(ledger, known)
    labels_hash, labels_blob, blobs = _store_labels(label_fields, sealed, earlier)
    # A version that changes only features gets no index, which would outweigh a further column.
    has_other_rows = bool(blobs)
    index = RowHashes.of(rows, content).pack() if has_other_rows else b""
    manifest, chunks, new_chunks = column_chunks.split_into_chunks(features, labels_hash, earlier)
    manifest_blob = encrypt(manifest.replace(sketch=sketch, index=index).pack())
    stored = StoredRows(len(rows), manifest_blob.digest, labels_blob, digest.hexdigest(), classes)
    return stored.replace(chunks=chunks), [*blobs, *new_chunks, manifest_blob]


def _recent_manifests(
    ledger: Ledger, known: Sequence[StoredRows]
) -> list[tuple[StoredRows, column_chunks.ChunkManifest]]:
    """Return the latest versions that are stored in chunks, each with its manifest."""
    recent = list({p.features: p for p in reversed(known) if p.chunks}.values())[
        :_VERSIONS_SEARCHED
    ]
    contents = ledger.blobs(stored.features for stored in recent) if recent else []
    return list(zip(recent, map(column_chunks.ChunkManifest.unpack, contents), strict=True))


def _store_labels(
    label_fields: dict[str, Any],
    sealed: bool,
    earlier: list[tuple[StoredRows, column_chunks.ChunkManifest]],
) -> tuple[bytes, Blob, list[Encrypted]]:
    """Return the labels' hash, their blob's digest, and the blob unless `earlier` has it."""
    plain = serialization.pack(label_fields)
    labels_hash = xxhash.xxh3_128_digest(plain, seed=sealed)
    for stored, manifest in earlier:
        if manifest.labels == labels_hash:
            return labels_hash, stored.labels, []
    blob = encrypt(plain, needs_permit=sealed)
    return labels_hash, blob.digest, [blob]


def features(ledger: Ledger, stored: StoredRows) -> RowSet:
    """Read stored rows without their labels."""
    fields = serialization.unpack(_document(ledger, stored))
    return RowSet.from_document(
        {_FIELD_FOR.get(name, name): values for name, values in fields.items()}
    )


def _document(ledger: Ledger, stored: StoredRows) -> bytes | bytearray:
    """Read the packed features of stored rows, and join their chunks if they have any."""
    first, *contents = ledger.blobs([stored.features, *stored.chunks])
    return column_chunks.ChunkManifest.unpack(first).document(contents) if stored.chunks else first


def manifests(
    ledger: Ledger, parts: Sequence[StoredRows]
) -> list[column_chunks.ChunkManifest | None]:
    """Read the manifest of each partition. It is None for rows that are not stored in chunks."""
    chunked = [stored.features for stored in parts if stored.chunks]
    contents = iter(ledger.blobs(chunked) if chunked else [])
    return [
        column_chunks.ChunkManifest.unpack(next(contents)) if stored.chunks else None
        for stored in parts
    ]


def training_rows(ledger: Ledger, stored: StoredRows) -> RowSet:
    """Read training rows with their labels, which are not sealed."""
    return _with_labels(features(ledger, stored), ledger.blob(stored.labels))


def labels_after_commit(ledger: Ledger, stored: StoredRows, seq: int) -> RowSet:
    """Read only a holdout's labels, for the committed look whose event number is `seq`."""
    return RowSet.from_document(serialization.unpack(labels.after_commit(ledger, stored, seq)))


def after_commit(ledger: Ledger, stored: StoredRows, seq: int) -> RowSet:
    """Read a holdout's rows and labels, for the committed look or refit numbered `seq`."""
    return replace(features(ledger, stored), **labels_after_commit(ledger, stored, seq).named())


def for_matching(ledger: Ledger, stored: StoredRows) -> RowSet:
    """Read any rows with their labels, to recognise them. The caller must hand out no label."""
    return _with_labels(features(ledger, stored), labels.for_matching(ledger, stored))


def _with_labels(rows: RowSet, packed: bytes | bytearray) -> RowSet:
    return replace(rows, **RowSet.from_document(serialization.unpack(packed)).named())
