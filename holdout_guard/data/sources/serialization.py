"""Converts containers to MessagePack, and back with the same type, dtypes and index.

This is part of the ledger's format. Nothing is pickled, so only known types are stored. Typed
columns go through Arrow IPC, which keeps integer categories and times in seconds; Parquet does not.
Each packed value is a list that starts with a tag, which tells the matching `_unpack` function what
follows.
"""

import datetime as dt
import functools
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.data.sources import containers, long_texts, msgpack_stream
from holdout_guard.data.sources.msgpack_stream import LongBinary, LongList, Piece
from holdout_guard.errors import BadInput, LedgerError

_PLAIN = {str, float, bool, type(None)}
_AS_TEXT: dict[type, tuple[str, Callable[[str], Any]]] = {
    int: ("int", int),
    complex: ("complex", complex),
    Decimal: ("decimal", Decimal),
    UUID: ("uuid", UUID),
    dt.date: ("date", dt.date.fromisoformat),
    dt.time: ("time", dt.time.fromisoformat),
    pd.Timedelta: ("pandas timedelta", pd.Timedelta),
    type(pd.NA): ("NA", lambda _: pd.NA),
    type(pd.NaT): ("NaT", lambda _: pd.NaT),
    type(Path()): ("path", Path),
    PurePosixPath: ("posix path", PurePosixPath),
    PureWindowsPath: ("windows path", PureWindowsPath),
}
_FROM_TEXT = dict(_AS_TEXT.values())
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_ARRAY_TAGS = msgspec.msgpack.encode(["ndarray", ["npy", None]])[:-1]
"""The bytes with which a packed array of numbers begins."""


@dataclass(frozen=True)
class BlockArray:
    """An array of numbers that is stored like any other, but is read a block of rows at a time."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    rows: Callable[[slice], NDArray[Any]]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "BlockArray":
        return cls(array.dtype, array.shape, array.__getitem__)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def pieces(self) -> Iterator[Piece]:
        """Yield the bytes of the numbers, row by row."""
        step = max(1, msgpack_stream.PIECE_BYTES * self.shape[0] // max(1, self.nbytes))
        for start in range(0, self.shape[0], step):
            yield _bytes_of(self.rows(slice(start, start + step)))


class _DeferredColumn:
    """A column that `in_columns` packs later, so that only one is in memory at a time."""

    def __init__(self, packer: Callable[[Any], Any], values: Any) -> None:
        self.packer, self.values = packer, values


class _KeptWrites(io.RawIOBase):
    """A file that keeps each buffer that Arrow writes to it, without copying any."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        if len(content):
            self.pieces.append(memoryview(content).cast("B"))
        return len(content)


def pack(values: Mapping[str, Any]) -> bytearray:
    """Encode named containers as one MessagePack document. Those that are None are left out."""
    packed = bytearray()
    for piece in in_pieces(values):
        packed += piece
    return packed


def in_pieces(values: Mapping[str, Any]) -> Iterator[Piece]:
    """Yield the bytes of `pack` in small pieces, each of which is encoded when it is asked for."""
    return msgpack_stream.interleaved(*in_columns(values))


def in_columns(
    values: Mapping[str, Any], *, matrices: bool = False
) -> tuple[list[bytes], Iterator[Iterator[Piece]]]:
    """Encode as `pack` does, but return the bytes between the columns and the columns apart.

    Each column comes in pieces, which are encoded as they are asked for.
    With `matrices`, a 2-D array or a polars frame is split into its columns too. That gives other
    bytes than `pack`, which `unpack` reads just as well.
    """
    columns: list[_DeferredColumn] = []

    def set_aside(value: Any) -> Any:
        if not isinstance(value, _DeferredColumn):
            return msgpack_stream.in_place(value)
        columns.append(value)
        return msgspec.Raw(msgpack_stream.PLACEHOLDER)

    def encoded(column: _DeferredColumn) -> Iterator[Piece]:
        with _refusing():
            yield from msgpack_stream.pieces_of(column.packer(column.values))

    with _refusing():
        packed = {name: _pack(v, matrices) for name, v in values.items() if v is not None}
        document = bytes(msgpack_stream.encode(packed, set_aside))
    return document.split(msgpack_stream.PLACEHOLDER), map(encoded, columns)


def _is_one_block(data: Any) -> bool:
    """Return whether this is a 2-D array or a polars frame with no more columns than rows.

    `pack` stores such a table as one block, and it is worth splitting into columns.
    """
    if isinstance(data, np.ndarray):
        return data.ndim == 2 and data.dtype.kind != "T" and 0 < data.shape[1] <= len(data)
    return containers.is_polars(data) and containers.is_frame(data) and 0 < data.width <= len(data)


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn the errors of encoding into `BadInput`."""
    try:
        yield
    except UnicodeEncodeError:
        raise BadInput(
            "The data holds text that is not valid Unicode. Read its source again with the "
            "right encoding."
        ) from None
    except msgspec.EncodeError as error:
        raise BadInput(
            f"The data is too large to store ({error}). Seal a table of row numbers and labels "
            "instead, and keep the features beside it."
        ) from None


def unpack(data: bytes | bytearray) -> dict[str, Any]:
    """Decode a document of `pack` into containers by name."""
    decoded = msgspec.msgpack.decode(data)
    del data  # If the caller keeps no reference either, large rows are not held three times over.
    return {name: _unpack(*decoded.pop(name)) for name in list(decoded)}


def unpack_in_place(data: bytearray) -> dict[str, Any]:
    """Decode as `unpack` does, but return arrays of numbers as views of `data`, without a copy."""
    found = {}
    for name, raw in msgspec.msgpack.decode(data, type=dict[str, msgspec.Raw]).items():
        if memoryview(raw)[: len(_ARRAY_TAGS)] == _ARRAY_TAGS:
            _, (_, content) = msgspec.msgpack.decode(raw, type=tuple[str, tuple[str, memoryview]])
            found[name] = _npy_view(content)
        else:
            found[name] = _unpack(*msgspec.msgpack.decode(raw))
    return found


def is_plain(data: bytes | bytearray) -> bool:
    """Return whether a document has only arrays and lists, which unpack to about its own size."""
    return all(packed[0] in ("ndarray", "list") for packed in msgspec.msgpack.decode(data).values())


def check_round_trip(data: Any) -> None:
    """Raise `BadInput` if a column of a pandas frame would come back changed from storage.

    Only extension dtypes are tried, since NumPy dtypes are stored byte for byte. Texts are
    stored as they are too, so a few of them show whether their dtype survives.
    """
    dtypes = data.dtypes.tolist() if isinstance(data, pd.DataFrame) else ()
    for place, dtype in enumerate(dtypes):
        if not isinstance(dtype, np.dtype):
            column = data.iloc[:, place]
            if pd.api.types.is_string_dtype(dtype):
                column = column.head(100)
            before = column.reset_index(drop=True)
            after = unpack(pack({"column": before}))["column"]
            if before.dtype != after.dtype or not before.equals(after):
                raise _unstorable(column)


def _pack(data: Any, matrices: bool = False) -> list[Any]:
    """Return a container as a tag and its contents, with the columns deferred."""
    if isinstance(data, pd.DataFrame):
        columns = [_DeferredColumn(_pack_column, column) for column in containers.vectors(data)]
        return [
            "DataFrame",
            _DeferredColumn(_pack_index, data.index),
            _pack_index(data.columns),
            columns,
        ]
    if isinstance(data, pd.Series):
        index, values = (
            _DeferredColumn(_pack_index, data.index),
            _DeferredColumn(_pack_column, data),
        )
        return ["Series", index, pack_cells([data.name]), values]
    if matrices and _is_one_block(data):
        if isinstance(data, np.ndarray):
            return ["matrix", [_DeferredColumn(pack_array, column) for column in _transposed(data)]]
        return ["polars columns", [_DeferredColumn(_pack_polars, c.to_frame()) for c in data]]
    if containers.is_polars(data):
        frame = data if containers.is_frame(data) else data.to_frame()
        return ["polars", frame is data, _DeferredColumn(_pack_polars, frame)]
    if sparse.issparse(data):
        rows = data.tocsr()
        arrays = [
            _DeferredColumn(pack_array, array) for array in (rows.data, rows.indices, rows.indptr)
        ]
        return ["sparse", sparse.isspmatrix(data), data.format, list(data.shape), arrays]
    if isinstance(data, BlockArray):
        return ["ndarray", _DeferredColumn(_pack_blocks, data)]
    if isinstance(data, np.ndarray):
        return ["ndarray", _DeferredColumn(pack_array, data)]
    return [type(data).__name__, _DeferredColumn(_pack_sequence, data)]


def _transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """Return the transpose with each column contiguous. Blocks of 512 rows fit in the cache."""
    transposed = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), 512):
        transposed[:, start : start + 512] = matrix[start : start + 512].T
    return transposed


def _pack_polars(frame: Any) -> Any:
    if any(str(dtype) == "Object" for dtype in frame.dtypes):
        raise BadInput("A polars Object column cannot be stored. Cast it to another type.")
    return msgpack_stream.binary(frame.rechunk().write_ipc(None).getvalue())


def _unpack(kind: str, *items: Any) -> Any:
    """Rebuild the container that `_pack` gave this tag and these contents."""
    if kind == "DataFrame":
        columns, index = list(map(_unpack_values, items[2])), _unpack_index(*items[0])
        dtypes = {each.dtype if isinstance(each, np.ndarray) else None for each in columns}
        if len(dtypes) == 1 and (dtype := dtypes.pop()) is not None:
            frame = pd.DataFrame(np.array(columns, dtype).T, copy=False)
        else:
            frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(len(index)))
        frame.index, frame.columns = index, _unpack_index(*items[1])
        return frame
    if kind == "Series":
        series = _unpack_column(items[2])
        series.index, series.name = _unpack_index(*items[0]), unpack_cells(items[1])[0]
        return series
    if kind == "polars":
        return _unpack_polars(*items)
    if kind == "polars columns":
        first, *others = (_unpack_polars(False, column) for column in items[0])
        return first.to_frame().hstack(others)
    if kind == "matrix":
        return np.ascontiguousarray(np.stack([unpack_array(column) for column in items[0]]).T)
    if kind == "sparse":
        matrix, format_, shape, arrays = items
        container = sparse.csr_matrix if matrix else sparse.csr_array
        return container(tuple(map(unpack_array, arrays)), shape=tuple(shape)).asformat(format_)
    if kind == "ndarray":
        return unpack_array(items[0])
    cells = unpack_cells(items[0])
    return tuple(cells) if kind == "tuple" else cells


def _unpack_polars(is_frame: bool, data: bytes) -> Any:
    try:
        import polars
    except ImportError:
        raise LedgerError(
            "These rows were sealed from polars. To read them, run: pip install polars"
        ) from None
    frame = polars.read_ipc(io.BytesIO(data))
    return frame if is_frame else frame.to_series()


def _pack_index(index: Any) -> list[Any]:
    names = pack_cells(index.names)
    if isinstance(index, pd.RangeIndex):
        return ["range", names, [index.start, index.stop, index.step]]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    columns = [_pack_column(pd.Series(level, dtype=level.dtype)) for level in levels]
    return ["multi" if isinstance(index, pd.MultiIndex) else "flat", names, columns]


def _unpack_index(kind: str, packed_names: list[Any], items: list[Any]) -> Any:
    names = unpack_cells(packed_names)
    if kind == "range":
        return pd.RangeIndex(*items, name=names[0])
    levels = [pd.Index(column, dtype=column.dtype) for column in map(_unpack_column, items)]
    if kind == "multi":
        return pd.MultiIndex.from_arrays(levels, names=names)
    return levels[0].set_names([names[0]])


def _pack_column(column: Any) -> list[Any]:
    """Pack the values of a Series or array, in a way that depends on the dtype."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return [
            "numpy",
            pack_array(column if isinstance(column, np.ndarray) else column.to_numpy()),
        ]
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pack_array(column.cat.codes.to_numpy())
        return ["category", codes, _pack_index(dtype.categories), bool(dtype.ordered)]
    if isinstance(dtype, pd.SparseDtype):
        return ["sparse", pack_array(np.asarray(column)), pack_cells([dtype.fill_value])]
    if isinstance(dtype, pd.StringDtype):
        texts = column.array
        cells = LongList(len(texts), lambda at: texts[at].to_numpy(object, na_value=None).tolist())
        return ["string", cells, dtype.storage, dtype.na_value is pd.NA]
    try:
        table = pa.Table.from_pandas(column.to_frame("values"), preserve_index=False)
    except (pa.ArrowException, TypeError):
        raise _unstorable(column) from None
    sink = _KeptWrites()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    content = LongBinary(sum(map(len, sink.pieces)), lambda: sink.pieces)
    return ["arrow", content, isinstance(dtype, pd.ArrowDtype)]


def _unpack_values(packed: list[Any]) -> Any:
    """Unpack a column for a frame: as an array if it is plain NumPy, and else as a Series."""
    if packed[0] == "numpy" and packed[1][0] == "npy":
        return unpack_array(packed[1])
    return _unpack_column(packed)


def _unpack_column(packed: list[Any]) -> Any:
    """Rebuild a Series, without its index, from the result of `_pack_column`."""
    match packed:
        case ["numpy", array]:
            values = unpack_array(array)
            return pd.Series(values, dtype=values.dtype, copy=False)
        case ["category", codes, categories, ordered]:
            dtype = pd.CategoricalDtype(_unpack_index(*categories), ordered)
            return pd.Series(pd.Categorical.from_codes(unpack_array(codes), dtype=dtype))
        case ["sparse", array, fill]:
            values = unpack_array(array)
            return pd.Series(pd.arrays.SparseArray(values, fill_value=unpack_cells(fill)[0]))
        case ["string", cells, storage, nullable]:
            if not nullable and pd.__version__.startswith("2.2."):  # It has no such dtype yet.
                return pd.Series([np.nan if c is None else c for c in cells], dtype=object)
            storage = storage.removesuffix("_numpy")
            dtype = pd.StringDtype(storage) if nullable else pd.StringDtype(storage, np.nan)
            texts = np.fromiter(cells, object, len(cells))
            if not long_texts.are_long_texts(texts):
                return pd.Series(cells, dtype=dtype)
            # Arrow would take twice the memory to build them in one piece.
            parts = (pd.Series(batch, dtype=dtype) for batch in long_texts.batches(texts))
            return pd.concat(parts, ignore_index=True)
    table = pa.ipc.open_stream(packed[1]).read_all()
    if packed[2]:
        return pd.Series(pd.arrays.ArrowExtensionArray(table.column(0)))
    return table.to_pandas()["values"].copy()


def _unstorable(column: Any) -> BadInput:
    return BadInput(
        f"The column {column.name!r} (dtype {column.dtype}) cannot be stored so that it comes "
        "back unchanged. Convert it to numbers, text or a category."
    )


def pack_cells(cells: Iterable[Any]) -> list[Any]:
    """Pack Python values. One that MessagePack cannot hold exactly becomes [tag, value]."""
    return [cell if type(cell) in _PLAIN else _pack_cell(cell) for cell in cells]


def _pack_sequence(cells: Any) -> list[Any] | LongList:
    """Pack a list, a tuple or a flat array as `pack_cells` does, and a long one in batches."""

    def batch(at: slice) -> list[Any]:
        return pack_cells(cells[at].tolist() if isinstance(cells, np.ndarray) else cells[at])

    is_short = len(cells) <= msgpack_stream.FIRST_BATCH
    return batch(slice(None)) if is_short else LongList(len(cells), batch)


def unpack_cells(packed: list[Any]) -> list[Any]:
    return [_unpack_cell(*cell) if type(cell) is list else cell for cell in packed]


def pack_array(array: NDArray[Any]) -> list[Any]:
    """Pack an array: objects and texts cell by cell, and other dtypes in the .npy format."""
    if array.dtype.kind in "OT":
        return [array.dtype.kind, list(array.shape), _pack_sequence(array.ravel())]
    if array.ndim and array.nbytes > msgpack_stream.PIECE_BYTES:
        return _pack_blocks(BlockArray.of(array))
    return ["npy", _npy_header(array.dtype, array.shape) + _bytes_of(array)]


def _pack_blocks(array: BlockArray) -> list[Any]:
    """Pack an array of numbers as the bytes that `np.save` would write, a block at a time."""
    header = _npy_header(array.dtype, array.shape)
    return ["npy", LongBinary(len(header) + array.nbytes, lambda: chain([header], array.pieces()))]


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@functools.lru_cache
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    buffer, descr = io.BytesIO(), np.lib.format.dtype_to_descr(dtype)
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


@functools.lru_cache
def _parse_npy_header(header: bytes) -> tuple[Any, ...]:
    """Return the shape, order and dtype in a .npy header. Parsing is slow, so it is cached."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def _npy_view(data: Piece) -> NDArray[Any]:
    """Return the array in the bytes of a .npy file, without copying it."""
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, _, dtype = _parse_npy_header(bytes(data[8:start]))
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def unpack_array(packed: list[Any]) -> NDArray[Any]:
    if packed[0] == "npy":
        return _npy_view(packed[1]).copy()
    kind, shape, cells = packed
    values = np.fromiter(unpack_cells(cells), dtype=object, count=len(cells))
    return values.reshape(shape).astype(kind, copy=False)


def _pack_cell(cell: Any) -> Any:
    """Pack one value that is not a plain text, float or bool. Refuse an unknown type."""
    kind = type(cell)
    if kind is bytes or (kind is int and -(2**63) <= cell < 2**63):
        return cell
    if kind in _AS_TEXT:
        return [_AS_TEXT[kind][0], cell.as_posix() if isinstance(cell, PurePath) else str(cell)]
    if kind in (pd.Timestamp, dt.datetime):
        return [kind.__name__, [cell.isoformat(), getattr(cell.tzinfo, "key", None)]]
    if kind is dt.timedelta:
        return ["timedelta", [cell.days, cell.seconds, cell.microseconds]]
    if kind is pd.Interval:
        return ["interval", pack_cells([cell.left, cell.right, cell.closed])]
    if kind in _COLLECTIONS.values():
        items = sorted(cell, key=repr) if isinstance(cell, set | frozenset) else cell
        return [kind.__name__, pack_cells(items)]
    if kind is dict:
        return ["dict", pack_cells(cell.items())]
    if isinstance(cell, np.ndarray | np.generic):
        return ["array" if kind is np.ndarray else "scalar", pack_array(np.asarray(cell))]
    raise BadInput(
        f"The data holds objects of the type {kind.__name__}, which cannot be stored without "
        "pickling. Convert them to numbers or text, or seal their paths or indices instead."
    )


def _unpack_cell(tag: str, value: Any) -> Any:
    if tag in _FROM_TEXT:
        return _FROM_TEXT[tag](value)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](unpack_cells(value))
    match tag:
        case "Timestamp" | "datetime":
            text, zone = value
            moment = pd.Timestamp(text) if tag == "Timestamp" else dt.datetime.fromisoformat(text)
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        case "timedelta":
            return dt.timedelta(*value)
        case "interval":
            return pd.Interval(*unpack_cells(value))
        case "dict":
            return dict(unpack_cells(value))
    return unpack_array(value) if tag == "array" else unpack_array(value)[()]
