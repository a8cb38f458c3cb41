"""Stores and reads encrypted blobs of rows, labels and predictions.

The keys are in the ledger too. So the encryption prevents an accidental glance at the labels, and
does not stop someone who sets out to read them.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from holdout_guard.errors import LedgerError
from holdout_guard.ledger.records import Blob
from holdout_guard.ledger.storage.database import damaged
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.sql import Row, Sql

_CHUNK = 2**20  # AES-GCM refuses 2 GiB at once, and a database copies each chunk that it stores.
_KEY = "SELECT digest FROM blob_keys WHERE digest = :digest"
_WHOLE = (
    "SELECT secret, needs_permit, chunk, data FROM blob_keys "
    "LEFT JOIN blobs ON blobs.digest = blob_keys.digest WHERE blob_keys.digest = :digest"
)
_CHUNKS_AT_ONCE = 4
_NEXT_CHUNKS = f"{_WHOLE} AND chunk >= :start ORDER BY chunk LIMIT {_CHUNKS_AT_ONCE}"
_PUT_KEY = "INSERT INTO blob_keys (digest, secret, needs_permit) VALUES (:digest, :secret, :permit)"
_PUT_CHUNK = "INSERT INTO blobs (digest, chunk, data) VALUES (:digest, :chunk, :data)"


@dataclass(frozen=True)
class Encrypted:
    """A blob that is ready to store. Encrypting is slow, so it is done before the write lock."""

    digest: Blob
    secret: bytes
    chunks: tuple[bytes, ...]
    needs_permit: bool
    """True for a holdout's labels, which only `storage/labels.py` decrypts."""


def encrypt(plain: bytes | bytearray, *, needs_permit: bool = False) -> Encrypted:
    """Encrypt bytes under a new random key, and return the blob to store."""
    secret = os.urandom(32)
    chunks = tuple(_encrypted_chunks(secret, [plain]))
    return Encrypted(digest_of(secret, needs_permit, chunks), secret, chunks, needs_permit)


def encrypt_pieces(pieces: Iterable[bytes | bytearray | memoryview]) -> Encrypted:
    """Encrypt large content that comes in pieces, for this process to store.

    The chunks are views of one buffer. Once freed, that goes back to the operating system, while
    the memory of many separate chunks would stay with the process.
    """
    secret, buffer, ends = os.urandom(32), bytearray(), [0]
    for chunk in _encrypted_chunks(secret, pieces):
        buffer += chunk
        ends.append(len(buffer))
    views = (memoryview(buffer)[start:end] for start, end in itertools.pairwise(ends))
    chunks = cast(tuple[bytes, ...], tuple(views))
    return Encrypted(digest_of(secret, False, chunks), secret, chunks, needs_permit=False)


def _encrypted_chunks(
    secret: bytes, pieces: Iterable[bytes | bytearray | memoryview]
) -> Iterator[bytes]:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher = AESGCM(secret)
    for number, chunk in enumerate(_chunks(pieces)):
        yield cipher.encrypt(_nonce(number), chunk, None)


def _chunks(pieces: Iterable[bytes | bytearray | memoryview]) -> Iterator[bytearray]:
    """Regroup pieces of any size into chunks of `_CHUNK` bytes, and a shorter last one."""
    chunk = bytearray()
    for piece in pieces:
        rest = memoryview(piece)
        while len(rest) >= (room := _CHUNK - len(chunk)):
            chunk += rest[:room]
            yield chunk
            chunk, rest = bytearray(), rest[room:]
        chunk += rest
    if chunk:
        yield chunk


def blank(digest: Blob) -> Encrypted:
    """Return the stand-in for a purged or omitted blob, which has no key and no content."""
    return Encrypted(digest, b"", (), needs_permit=False)


def digest_of(secret: bytes, needs_permit: bool, chunks: Iterable[bytes]) -> Blob:
    """Return the hash of all that is stored, so that a blob is verified without decrypting it."""
    digest = hashlib.sha256(secret + bytes([needs_permit]))
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def put(sql: Sql, blob: Encrypted) -> None:
    """Store a blob, unless the ledger has it already."""
    if sql.scalar(_KEY, digest=blob.digest):
        return  # A commit went through although its answer was lost, and is being tried again.
    sql.run(_PUT_KEY, digest=blob.digest, secret=blob.secret, permit=blob.needs_permit)
    for number, chunk in enumerate(blob.chunks):
        sql.run(_PUT_CHUNK, digest=blob.digest, chunk=number, data=chunk)


def fetch(sql: Sql, place: Place, digest: Blob) -> Encrypted | None:
    """Return a stored blob, or None if there is none. Raise `Damaged` if its hash is wrong."""
    rows = sql.rows(_WHOLE, digest=digest)
    if not rows:
        return None
    with suppress(TypeError):  # SQLite lets an edit put anything into any column.
        secret, needs_permit = rows[0][0], bool(rows[0][1])
        by_number = {number: data for _, _, number, data in rows if number is not None}
        chunks = tuple(by_number[number] for number in sorted(by_number))
        is_blank = secret == b"" and not chunks
        if is_blank or digest_of(secret, needs_permit, chunks) == digest:
            return Encrypted(digest, secret, chunks, needs_permit)
    raise damaged(place, f"the stored rows {digest[:12]} do not match their hash")


def require(sql: Sql, place: Place, digest: Blob) -> Encrypted:
    """Return a blob that an event refers to. Raise `LedgerError` if it is missing or purged."""
    blob = fetch(sql, place, digest)
    if blob is None:
        raise LedgerError(
            f"The ledger at {place} lacks the stored rows {digest[:12]}: it was replaced or "
            "damaged since this study was opened. Seal or load it again."
        )
    if not blob.secret:
        raise LedgerError(
            f"The ledger at {place} no longer has these rows or predictions: they were purged, or "
            "it is a copy without data. Its reports and counts still work."
        )
    return blob


def read(sql: Sql, place: Place, digest: Blob) -> bytearray:
    """Return a blob's content. It is decrypted as it is read, so that it is never held twice.

    Raises:
        LedgerError: If the blob is missing, purged or damaged, or holds a holdout's labels.
    """
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    plain, hashed = bytearray(), hashlib.sha256()
    with suppress(InvalidTag, TypeError, ValueError):
        for number, (secret, needs_permit, _, data) in enumerate(_rows_in_order(sql, digest)):
            if needs_permit:
                break
            if not number:
                hashed.update(secret + bytes([False]))
            hashed.update(data)
            plain += AESGCM(secret).decrypt(_nonce(number), data, None)
        if hashed.hexdigest() == digest:
            return plain
    blob = require(sql, place, digest)  # This names what is wrong with it.
    if blob.needs_permit:
        raise LedgerError("A holdout's labels cannot be read without a committed look.")
    return decrypt(blob)


def _rows_in_order(sql: Sql, digest: Blob) -> Iterator[Row]:
    """Yield a blob's chunks with its key. A few are asked for at a time, as drivers buffer all."""
    for start in itertools.count(0, _CHUNKS_AT_ONCE):
        rows = sql.rows(_NEXT_CHUNKS, digest=digest, start=start)
        yield from rows
        if len(rows) < _CHUNKS_AT_ONCE:
            return


def decrypt(blob: Encrypted) -> bytearray:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    plain, cipher = bytearray(), AESGCM(blob.secret)
    for number, chunk in enumerate(blob.chunks):
        plain += cipher.decrypt(_nonce(number), chunk, None)
    return plain


def _nonce(chunk: int) -> bytes:
    # Every blob has a key of its own, so a chunk's number is never used twice under one key.
    return chunk.to_bytes(12, "big")
