"""Operations on the containers that rows come in, which keep the type and the dtypes.

A container is a pandas or polars frame or Series, a NumPy array, a SciPy sparse matrix, a list or a
tuple. Code outside this folder calls these functions, and does not test for those types.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.errors import BadInput

_FEW_ROWS, _MANY_COLUMNS = 10_000, 8
_STRETCH, _MUCH_TEXT_BYTES = 4096, 2**25


def is_polars(data: Any) -> bool:
    """Return whether this is a polars frame or Series, without importing polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, polars.DataFrame | polars.Series)


def is_pandas(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def is_frame(data: Any) -> bool:
    """Return whether the container has named columns."""
    return (is_pandas(data) or is_polars(data)) and hasattr(data, "columns")


def is_container(data: Any) -> bool:
    """Return whether `data` is of a type that `checked` takes."""
    return (
        isinstance(data, pd.Index | pd.api.extensions.ExtensionArray | np.ndarray)
        or is_pandas(data)
        or is_polars(data)
        or sparse.issparse(data)
        or type(data) in (list, tuple, range)
        or _is_hugging_face_column(data)
    )


def _is_hugging_face_column(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("datasets"), "Column", ()))


def checked(argument: str, data: Any) -> Any:
    """Return `data` as a container that this module's functions work on, or raise `BadInput`."""
    if not is_container(data):
        raise unsupported(argument, data)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data)
    if _is_hugging_face_column(data):
        return untensored(data[:])
    if isinstance(data, range):
        return list(data)
    if isinstance(data, np.ndarray):
        return _plain_array(argument, data)
    return data


def unsupported(argument: str, data: Any) -> BadInput:
    """Return the error for data of a type that cannot be sealed."""
    advice = "Call .collect() on it." if hasattr(data, "collect") else "Convert it to one of those."
    return BadInput(
        f"{argument} must be a pandas or polars frame, a plain NumPy array, a SciPy sparse matrix "
        f"or a list, not {type(data).__name__}. {advice}"
    )


def _plain_array(argument: str, data: NDArray[Any]) -> NDArray[Any]:
    """Return an array as a base ndarray. Refuse one that is structured, masked or a scalar."""
    if data.dtype.names:
        advice = "Convert it with pandas.DataFrame(...)."
        if argument == "target":
            advice = (
                "For a survival target, pass its .tolist() with task='freeform' and a metric of "
                "your own. Otherwise pass one of the fields."
            )
        raise BadInput(
            f"{argument} is a structured array with the fields {list(data.dtype.names)}. {advice}"
        )
    if np.ma.isMaskedArray(data):
        raise BadInput(f"{argument} is a masked array. Fill its gaps first, with .filled(np.nan).")
    if not data.ndim:
        raise BadInput(f"{argument} is a single value. It must have one value for each row.")
    return np.asarray(data)


def length(data: Any) -> int:
    """Return the number of rows. A sparse matrix has no `len`."""
    return int(data.shape[0]) if sparse.issparse(data) else len(data)


def column_names(data: Any) -> list[Any]:
    """Return a frame's column names, or an empty list for any other container."""
    if not is_frame(data):
        return []
    return list(data.columns.tolist() if is_pandas(data) else data.columns)


def text_columns(data: Any) -> dict[Any, bool]:
    """Map each column's name to whether it is a pandas column of text."""
    if not isinstance(data, pd.DataFrame):
        return dict.fromkeys(column_names(data), False)
    return {name: pd.api.types.infer_dtype(column) == "string" for name, column in data.items()}


def index_of(data: Any) -> Any:
    """Return the container's index of row labels, or None if it has none. Only pandas has one."""
    return data.index if is_pandas(data) else None


def index_name(data: Any) -> Any:
    """Return the name of the container's index, or None if it has no index or that has no name."""
    return data.index.name if is_pandas(data) else None


def has_index(data: Any) -> bool:
    return is_pandas(data)


def with_index(data: Any, index: Any) -> Any:
    """Return the container under this index. One that can have no index is returned as it is."""
    return data.set_axis(index) if is_pandas(data) else data


def as_series(vector: Any) -> Any:
    """Return one value a row as a pandas Series. A Series keeps its dtype and index."""
    return vector if isinstance(vector, pd.Series) else pd.Series(as_array(vector))


def as_dense(data: Any) -> Any:
    """Return a sparse matrix as a NumPy array, and any other container as it is."""
    return data.toarray() if sparse.issparse(data) else data


def as_pandas_frame(data: Any) -> Any:
    """Return any container as a pandas frame.

    An array's rows are flattened. Columns without names are called x1, x2 and so on.
    """
    if is_polars(data):
        data = data.to_pandas()
    if is_pandas(data):
        return data if is_frame(data) else data.to_frame("x1" if data.name is None else data.name)
    if not isinstance(data, list | tuple):
        frame = pd.DataFrame(as_dense(data).reshape(length(data), math.prod(data.shape[1:])))
    elif all(isinstance(row, list | tuple | np.ndarray | dict) for row in data):
        frame = pd.DataFrame([row if isinstance(row, dict) else list(row) for row in data])
    else:
        frame = pd.DataFrame(data)
    return frame.rename(columns=lambda name: f"x{name + 1}" if isinstance(name, int) else name)


def is_matrix(data: Any) -> bool:
    """Return whether this is a NumPy array or a sparse matrix."""
    return isinstance(data, np.ndarray) or bool(sparse.issparse(data))


def is_pandas_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame)


def in_library_of(template: Any, frame: pd.DataFrame) -> Any:
    """Convert a pandas frame to polars if `template` is a polars frame."""
    return type(template)(frame) if is_polars(template) and is_frame(template) else frame


def library_name(data: Any) -> str:
    """Return the name of the library that a container belongs to, for messages."""
    package = type(data).__module__.partition(".")[0]
    return {"builtins": "Python", "numpy": "NumPy"}.get(package, package)


def lost_its_rows(frame: Any) -> bool:
    """Return whether this is a polars frame without columns, which has no length either."""
    return is_polars(frame) and is_frame(frame) and not frame.columns


def vectors(frame: pd.DataFrame) -> list[Any]:
    """Return a frame's columns in order, each as a Series or a NumPy array.

    In a frame of under 10,000 rows and over 8 columns, plain numeric columns come as arrays,
    because making a Series costs more than most work on so few numbers.
    """
    if len(frame) >= _FEW_ROWS or frame.shape[1] <= _MANY_COLUMNS:
        return [column for _, column in frame.items()]
    found: dict[int, Any] = {}
    positions_by_dtype: dict[Any, list[int]] = {}
    for place, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            positions_by_dtype.setdefault(dtype, []).append(place)
    for positions in positions_by_dtype.values():
        found.update(zip(positions, frame.iloc[:, positions].to_numpy().T, strict=True))
    return [found[at] if at in found else frame.iloc[:, at] for at in range(frame.shape[1])]


def row_shape(data: Any) -> tuple[Any, ...]:
    """Return a frame's column names as text, or else the shape of one row. A list gives ()."""
    return tuple(map(str, column_names(data))) if is_frame(data) else getattr(data, "shape", ())[1:]


def take(data: Any, rows: NDArray[Any]) -> Any:
    """Return a copy of the rows at these positions, in the same kind of container."""
    if is_pandas(data):
        return _take_in_stretches(data, rows) if _has_much_text(data) else data.take(rows)
    if sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if isinstance(data, list | tuple):
        return type(data)(data[row] for row in rows.tolist())
    return data[rows]


def _has_much_text(data: Any) -> bool:
    """Return whether a pandas frame or Series has a column of text that is dear to copy."""
    if len(data) <= _STRETCH:
        return False
    frame = data if is_frame(data) else data.to_frame()
    texts = (at for at, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.StringDtype))
    return any(frame.iloc[:, at].array.nbytes > _MUCH_TEXT_BYTES for at in texts)


def _take_in_stretches(data: Any, rows: NDArray[Any]) -> Any:
    """Return `data.take(rows)`, for which Arrow would first copy all of a column's chunks."""
    positions = np.arange(len(data))[rows]
    ordered, starts = np.sort(positions), range(0, len(data), _STRETCH)
    stretches = np.split(ordered, np.searchsorted(ordered, starts[1:]))
    taken = pd.concat(
        data.iloc[start : start + _STRETCH].take(own - start)
        for start, own in zip(starts, stretches, strict=True)
        if len(own) or not (len(ordered) or start)
    )
    if (ordered != positions).any():
        taken = taken.take(np.searchsorted(ordered, positions))
    taken.index = data.index.take(rows)
    return taken


def copy(data: Any) -> Any:
    """Return a copy of all the rows."""
    return take(data, np.arange(length(data)))


def records(data: Any, rows: NDArray[Any]) -> list[Any]:
    """Return the rows at these positions as a list. Each row of a frame is a dict by column."""
    taken = take(data, rows)
    if not is_frame(taken):
        return list(taken.tocsr() if sparse.issparse(taken) else taken)
    found: list[Any] = taken.to_dict("records") if is_pandas(taken) else taken.to_dicts()
    return found or [{} for _ in rows]


def in_order_of(source: Any, made: Any) -> Any:
    """Return `made`, which was computed from `source`, in the row order of `source`.

    Rows are reordered only if both have a pandas index with the same labels in another order. An
    unnamed index of 0, 1, 2... may have been reset, so it is no evidence that rows moved.
    """
    if not (is_pandas(source) and is_pandas(made)) or len(source) != len(made):
        return made
    index, moved = source.index, made.index
    if moved.equals(index) or (moved.equals(pd.RangeIndex(len(made))) and moved.name is None):
        return made
    same_rows = moved.is_unique and moved.nlevels == index.nlevels and moved.isin(index).all()
    return made.loc[index] if same_rows else made


def concatenate(pieces: Sequence[Any]) -> Any:
    """Return the rows of containers of one kind, one container after another."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if is_pandas(first):
        joined = pd.concat(pieces)
        if is_frame(first) and first.columns.is_unique:
            # Categoricals with different categories are joined as plain values.
            lost = [
                name for name in first.select_dtypes("category") if joined[name].dtype != "category"
            ]
            joined = joined.astype(dict.fromkeys(lost, "category")) if lost else joined
        return joined
    if is_polars(first):
        polars = sys.modules["polars"]
        frames = [piece if is_frame(piece) else piece.to_frame(first.name) for piece in pieces]
        joined = polars.concat(frames, how="vertical_relaxed")
        return joined if is_frame(first) else joined.to_series()
    if sparse.issparse(first):
        return sparse.vstack(pieces, format=first.format)
    if isinstance(first, list | tuple):
        return type(first)(item for piece in pieces for item in piece)
    return np.concatenate(pieces)


def without_columns(frame: Any, names: Sequence[Any]) -> Any:
    """Return a pandas or polars frame without these columns."""
    return frame.drop(columns=list(names)) if is_pandas(frame) else frame.drop(list(names))


def with_column_replaced(frame: Any, old: Any, new: Any, values: list[Any]) -> Any:
    """Return a copy of a pandas or polars frame in which one column has a new name and values."""
    if is_polars(frame):
        return frame.with_columns(sys.modules["polars"].Series(old, values)).rename({old: new})
    replaced = frame.rename(columns={old: new}).copy()
    replaced[new] = pd.Series(values, index=frame.index, dtype=object)
    return replaced


def untensored(values: Any) -> Any:
    """Convert a tensor, or a list of tensors, to NumPy. Return anything else as it is."""
    if isinstance(values, list | tuple) and values and _is_tensor(values[0]):
        items = [untensored(value) for value in values]
        return np.array(items) if len({np.shape(item) for item in items}) == 1 else items
    if not _is_tensor(values):
        return values
    if hasattr(values, "detach"):  # PyTorch's may have a gradient, or be on another device.
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    array = np.asarray(values)
    return (array.astype(np.float32) if "bfloat16" in str(array.dtype) else array)[()]


def _is_tensor(value: Any) -> bool:
    """Return whether this is a tensor of PyTorch, TensorFlow or JAX, without importing them."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    libraries = {"torch", "tensorflow", "jax", "jaxlib"}
    return bool(packages & libraries) and hasattr(value, "__array__")


def as_array(vector: Any) -> NDArray[Any]:
    """Convert one value a row to a NumPy array, and a single column to one dimension.

    A list goes through pandas, because NumPy would turn the numbers in a mixed list into text.
    """
    vector = untensored(vector)
    if isinstance(vector, list | tuple):
        vector = pd.Series(vector, dtype=object if not vector else None)
    array = np.asarray(vector)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def like(template: Any, vector: Any) -> Any:
    """Convert a vector to the kind of container that `template` is, so that they can be joined."""
    values = as_array(vector)
    if isinstance(template, np.ndarray):
        return values.reshape(-1, *template.shape[1:])
    if type(vector) is type(template):
        return vector
    if isinstance(template, list | tuple):
        return type(template)(values.tolist())
    return type(template)(values) if is_pandas(template) else type(template)(values.tolist())
