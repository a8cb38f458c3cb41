"""Encrypted blobs. The keys are in the ledger, so this stops a peek and no more."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, insert, select

from holdout_guard.errors import LedgerError
from holdout_guard.ledger.database import damaged
from holdout_guard.ledger.tables import blob_keys, blobs
from holdout_guard.records import Blob

_CHUNK = 16 * 2**20


@dataclass(frozen=True)
class Permit:
    """Leave to decrypt these holdout labels. `Ledger` alone issues one."""

    labels: frozenset[Blob]


@dataclass(frozen=True)
class Encrypted:
    """A blob that is ready to store. It is made before the lock is taken."""

    digest: Blob
    secret: bytes
    chunks: tuple[bytes, ...]
    needs_permit: bool


def encrypt(plain: bytes, *, needs_permit: bool = False) -> Encrypted:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    secret, view = os.urandom(32), memoryview(plain)
    cipher = AESGCM(secret)
    chunks = tuple(
        cipher.encrypt(_nonce(number), view[start : start + _CHUNK], None)
        for number, start in enumerate(range(0, len(plain), _CHUNK))
    )
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return Encrypted(digest.hexdigest(), secret, chunks, needs_permit)


def put(connection: Connection, blob: Encrypted) -> None:
    key = {"digest": blob.digest, "secret": blob.secret, "needs_permit": blob.needs_permit}
    connection.execute(insert(blob_keys), key)
    for number, chunk in enumerate(blob.chunks):
        connection.execute(insert(blobs), {"digest": blob.digest, "chunk": number, "data": chunk})


def get(connection: Connection, path: Path, digest: Blob, permit: Permit | None) -> bytearray:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    key = connection.execute(select(blob_keys).where(blob_keys.c.digest == digest)).first()
    if key is None:
        raise LedgerError(
            f"The ledger at {path} lacks the stored rows {digest[:12]}: it was replaced or "
            "damaged since this study was opened. Call seal() or load() again."
        )
    if key.needs_permit and not (permit and digest in permit.labels):
        raise LedgerError("A holdout's labels cannot be read without a committed look or refit.")
    query = select(blobs.c.data).where(blobs.c.digest == digest).order_by(blobs.c.chunk)
    plain, found = bytearray(), hashlib.sha256()
    try:
        cipher = AESGCM(key.secret)
        for number, chunk in enumerate(connection.scalars(query)):
            found.update(chunk)
            plain += cipher.decrypt(_nonce(number), chunk, None)
    except (InvalidTag, TypeError, ValueError):
        raise damaged(path, f"the stored rows {digest[:12]} cannot be decrypted") from None
    if found.hexdigest() != digest:
        raise damaged(path, f"the stored rows {digest[:12]} do not match their hash")
    return plain


def _nonce(chunk: int) -> bytes:
    # Every blob has a key of its own, so a chunk's number is never used twice under one key.
    return chunk.to_bytes(12, "big")
