"""Stores each column once, however many versions of the data have it.

Columns are kept in chunks, each of which is a blob. A version reuses a chunk only if it has every
column in it unchanged. So no chunk holds a value that one of its versions lacks, and a purge that
keeps the chunks of the current versions keeps nothing that was erased.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import msgspec
import xxhash
from msgspec import field

from holdout_guard.data.sources import msgpack_stream, serialization
from holdout_guard.ledger.records import Blob, Record, StoredRows
from holdout_guard.ledger.storage.blobs import Encrypted, encrypt_pieces

# Every event about stored rows lists their chunks, so a seal makes few, and none that is tiny.
_MOST_NEW_CHUNKS, _FEWEST_BYTES = 24, 2**15


class ColumnChunk(Record, frozen=True, array_like=True):
    """The hash and the length in bytes of each column in one blob."""

    hashes: list[bytes]
    sizes: list[int]


class ChunkManifest(Record, frozen=True):
    """How a stored document is put together from its chunks. It is part of the ledger's format."""

    around: list[bytes]
    """The document's bytes before, between and after its columns."""
    chunks: list[ColumnChunk] = field(name="bundles")
    order: list[int]
    """For each column of the document, its number when counting through all the chunks."""
    labels: bytes
    """A hash of all the labels, by which the next version can tell that it has the same ones."""
    sketch: bytes = b""
    """For training rows, a summary by which unrelated data is ruled out without reading them."""
    index: bytes = b""
    """The hashes of the rows' features and keys. See `row_index.py`."""

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def unpack(cls, data: bytearray) -> "ChunkManifest":
        return msgspec.msgpack.decode(data, type=cls)

    def document(self, contents: Sequence[bytearray]) -> bytes:
        """Rebuild the document from the content of each chunk."""
        columns = [
            memoryview(content)[start:end]
            for chunk, content in zip(self.chunks, contents, strict=True)
            for start, end in pairwise(accumulate(chunk.sizes, initial=0))
        ]
        ordered = ([columns[number]] for number in self.order)
        return b"".join(msgpack_stream.interleaved(self.around, ordered))


def split_into_chunks(
    document: Mapping[str, Any], labels: bytes, earlier: Sequence[tuple[StoredRows, ChunkManifest]]
) -> tuple[ChunkManifest, tuple[Blob, ...], list[Encrypted]]:
    """Store a document's columns in chunks, reusing those of `earlier` versions where possible.

    Return the manifest, the digests of all its chunks, and the chunks that are new. `labels` is
    the hash of the rows' labels, which goes into the manifest.
    """
    around, columns = serialization.in_columns(document, matrices=True)
    hashes_and_sizes = [_hash_and_size(column) for column in columns]
    hashes, unstored = [digest for digest, _ in hashes_and_sizes], dict(hashes_and_sizes)

    chunks: dict[Blob, ColumnChunk] = {}
    for stored, manifest in earlier:
        for blob, chunk in zip(stored.chunks, manifest.chunks, strict=True):
            if all(digest in unstored for digest in chunk.hashes):
                chunks[blob] = chunk
                for digest in chunk.hashes:
                    del unstored[digest]

    # The columns are encoded a second time, so that they are never all in memory beside the blobs.
    # New chunks keep the document's order, so one pass over `remaining` serves all of them.
    _, columns = serialization.in_columns(document, matrices=True)
    remaining = zip(hashes, columns, strict=True)
    new_blobs = []
    for chunk in _group_columns(unstored):
        content = (
            next(column for digest, column in remaining if digest == wanted)
            for wanted in chunk.hashes
        )
        new_blobs.append(encrypt_pieces(chain.from_iterable(content)))
        chunks[new_blobs[-1].digest] = chunk

    stored_order = (digest for chunk in chunks.values() for digest in chunk.hashes)
    numbers = {digest: number for number, digest in enumerate(stored_order)}
    order = [numbers[digest] for digest in hashes]
    return ChunkManifest(around, list(chunks.values()), order, labels), tuple(chunks), new_blobs


def _hash_and_size(column: Iterable[msgpack_stream.Piece]) -> tuple[bytes, int]:
    digest, size = xxhash.xxh3_128(), 0
    for piece in column:
        digest.update(piece)
        size += len(piece)
    return digest.digest(), size


def _group_columns(sizes: dict[bytes, int]) -> Iterator[ColumnChunk]:
    """Group neighbouring columns, given as sizes by hash, into chunks of about equal size."""
    enough = max(_FEWEST_BYTES, sum(sizes.values()) // _MOST_NEW_CHUNKS)
    chunk, total = ColumnChunk([], []), 0
    for digest, size in sizes.items():
        chunk.hashes.append(digest)
        chunk.sizes.append(size)
        total += size
        if total >= enough:
            yield chunk
            chunk, total = ColumnChunk([], []), 0
    if chunk.hashes:
        yield chunk
