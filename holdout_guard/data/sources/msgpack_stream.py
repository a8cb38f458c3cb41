"""Encodes MessagePack a piece at a time, so that a large value is never in memory twice.

The pieces add up to the bytes that msgspec gives for the whole value.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

Piece = bytes | memoryview
PIECE_BYTES = 2**20
"""About how many bytes are encoded at a time."""
PLACEHOLDER = secrets.token_bytes(16)
"""Stands in a document where a value was left out, to be encoded later."""
FIRST_BATCH = 16
"""How many items of a list are encoded first, before anything is known of their size."""
_LIST_HEADERS = ((2**4, b"", 1, 0x90), (2**16, b"\xdc", 2, 0), (2**32, b"\xdd", 4, 0))
_BINARY_HEADERS = ((2**8, b"\xc4", 1, 0), (2**16, b"\xc5", 2, 0), (2**32, b"\xc6", 4, 0))
"""MessagePack's headers: the length that is too great, the marker, the length's bytes and flags."""


class LongList:
    """A list whose items are made and encoded in batches."""

    def __init__(self, length: int, items: Callable[[slice], list[Any]]) -> None:
        self.length, self.items = length, items

    def pieces(self) -> Iterator[Piece]:
        yield _header(_LIST_HEADERS, self.length)
        start, count = 0, FIRST_BATCH
        while start < self.length:
            batch = self.items(slice(start, start + count))
            encoded = encode(batch, in_place)
            yield memoryview(encoded)[len(_header(_LIST_HEADERS, len(batch))) :]
            start += count
            count = max(1, min(4 * count, count * PIECE_BYTES // len(encoded), 2**14))


class LongBinary:
    """A binary value of `length` bytes, whose content is made in parts."""

    def __init__(self, length: int, parts: Callable[[], Iterable[Piece]]) -> None:
        self.length, self.parts = length, parts

    def pieces(self) -> Iterator[Piece]:
        yield _header(_BINARY_HEADERS, self.length)
        yield from self.parts()


def binary(content: Piece) -> Piece | LongBinary:
    """Return bytes in a form that `pieces_of` passes on without copying them."""
    return content if len(content) < PIECE_BYTES else LongBinary(len(content), lambda: [content])


def pieces_of(value: Any) -> Iterator[Piece]:
    """Yield the encoding of a value, which may have a `LongList` or `LongBinary` at any depth.

    Raises:
        msgspec.EncodeError: If a list or a binary value is longer than MessagePack allows.
    """
    long_values: list[LongList | LongBinary] = []

    def set_aside(each: LongList | LongBinary) -> msgspec.Raw:
        long_values.append(each)
        return msgspec.Raw(PLACEHOLDER)

    encoded = bytes(encode(value, set_aside))
    around = encoded.split(PLACEHOLDER) if long_values else [encoded]
    return interleaved(around, (each.pieces() for each in long_values))


def interleaved(around: list[bytes], values: Iterable[Iterable[Piece]]) -> Iterator[Piece]:
    """Yield the bytes around some values and the pieces of those values, alternately."""
    yield around[0]
    for pieces, after in zip(values, around[1:], strict=True):
        yield from pieces
        yield after


def in_place(value: LongList | LongBinary) -> msgspec.Raw:
    """Return the whole encoding of a long value, as an `enc_hook` of msgspec must."""
    return msgspec.Raw(b"".join(value.pieces()))


def encode(value: Any, hook: Callable[[Any], Any]) -> bytearray:
    """Encode a value whole. msgspec's own `encode` crashes the process if memory runs out."""
    encoded = bytearray()
    msgspec.msgpack.Encoder(enc_hook=hook).encode_into(value, encoded)
    return encoded


def _header(headers: tuple[tuple[int, bytes, int, int], ...], length: int) -> bytes:
    """Return the shortest of these headers that can state the length."""
    for too_long, marker, size, flags in headers:
        if length < too_long:
            return marker + (flags | length).to_bytes(size, "big")
    raise msgspec.EncodeError("one column has 4 GiB or more")
