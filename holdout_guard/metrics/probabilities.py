"""Tables of probabilities, which are worked on a block of rows at a time.

With many classes the table is by far the largest thing in a look: 50,000 rows of 1,000 classes take
400 MB as float64. So a large one stays in the model's own precision, and is never copied whole. The
functions here take such a `LargeTable` and a plain array alike, and give the same numbers for both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.data.sources.serialization import BlockArray
from holdout_guard.errors import BadInput

Floats = NDArray[np.float64]
LARGE_CELLS = 2**20
"""A table with more cells than this, and more than two columns, is large."""
_BLOCK_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class LargeTable:
    """Probabilities that are converted to float64, and scaled to add up to 1, as they are read.

    It is indexed like an array: by rows, by `[:, columns]`, or by a column for each of some rows.
    `np.asarray` gives the whole table.
    """

    read: Callable[[Any], NDArray[Any]]
    """Returns the rows at a slice or at positions, as the model gave them but in class order."""
    divisors: Floats
    """What each row is divided by: its sum, or 1 if that is as good as 1."""
    classes: int
    dtype: ClassVar = np.dtype(np.float64)

    @classmethod
    def of(cls, given: NDArray[Any], divisors: Floats | None = None) -> "LargeTable":
        """Return the table of an array, which is not copied. By default its rows are not scaled."""
        divisors = np.ones(len(given)) if divisors is None else divisors
        if given.ndim != 2 or divisors.shape != (len(given),):
            raise ValueError("A table needs two dimensions, and a divisor for each row.")
        return cls(given.__getitem__, divisors, given.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.classes

    @property
    def unscaled(self) -> BlockArray:
        """The numbers as the model gave them, which are what is stored and sent."""
        return BlockArray(self.read(slice(0)).dtype, self.shape, self.read)

    def __len__(self) -> int:
        return len(self.divisors)

    def __getitem__(self, key: Any) -> Floats:
        if not isinstance(key, tuple):
            return _scaled(self.read(key), self.divisors[key][:, None])
        rows, columns = key
        if isinstance(rows, slice):
            blocks = (self.read(at).take(columns, axis=1) for at in row_blocks(self.shape))
            return _scaled(np.concatenate(list(blocks)).T, self.divisors).T[rows]
        cells = [
            np.take_along_axis(self.read(rows[at]), columns[at, None], axis=1)[:, 0]
            for at in row_blocks((len(rows), self.classes))
        ]
        return _scaled(np.concatenate(cells), self.divisors[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        whole = np.empty(self.shape, dtype or self.dtype)
        for at in row_blocks(self.shape):
            whole[at] = self[at]
        return whole

    def item(self, position: int) -> float:
        """Return one cell, counting row by row."""
        row, column = divmod(position, self.classes)
        return float(self[row : row + 1][0, column])


Probabilities = Floats | LargeTable


@dataclass(frozen=True, eq=False)
class Softmax:
    """The probabilities for a table of logits, which are computed as their rows are read."""

    logits: NDArray[Any]
    dtype: np.dtype[Any]
    """The precision in which they are computed."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.logits.shape

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.asarray(special.softmax(self.logits[rows].astype(self.dtype), axis=1))


def is_large(shape: tuple[int, ...]) -> bool:
    """Return whether probabilities of this shape are kept as a `LargeTable`."""
    return shape[1] > 2 and shape[0] * shape[1] > LARGE_CELLS


def checked(given: NDArray[Any] | Softmax, codes: NDArray[np.int64], classes: int) -> Probabilities:
    """Return a model's probabilities with a column for each class, and rows that add up to 1.

    `codes` has the class of each given column. A large result goes on reading from `given`.

    Raises:
        BadInput: If a number is negative, or a row does not add up to about 1.
    """
    sums = np.empty(len(given))
    for at in row_blocks(given.shape):
        block = given[at].astype(np.float64, copy=False)
        sums[at] = block.sum(axis=1)
        # The slack allows for probabilities that were written with two decimals.
        if not (block.min(initial=0) >= -1e-6 and (np.abs(sums[at] - 1) <= 0.021).all()):
            raise BadInput(
                "Probabilities must lie between 0 and 1 and add up to 1 in every row. If these "
                "are a model's raw scores, apply a softmax to them first."
            )

    def in_class_order(rows: Any) -> NDArray[Any]:
        block = given[rows]
        placed = np.zeros((len(block), classes), given.dtype)
        placed[:, codes] = block
        return placed

    read = given.__getitem__ if np.array_equal(codes, np.arange(classes)) else in_class_order
    table = LargeTable(read, np.where(np.abs(sums - 1) > 1e-9, sums, 1), classes)
    return table if is_large(table.shape) else np.asarray(table)


def constant(row: Floats, rows: int) -> Probabilities:
    """Return a table in which every row has the same probabilities."""
    repeated = np.broadcast_to(row, (rows, len(row)))
    return LargeTable.of(repeated) if is_large(repeated.shape) else repeated.copy()


def take(table: LargeTable, rows: NDArray[Any]) -> LargeTable:
    """Return the table of some rows, without copying them."""
    positions = np.arange(len(table))[rows]
    return LargeTable(lambda at: table.read(positions[at]), table.divisors[rows], table.classes)


def widened(table: Probabilities, classes: int) -> Probabilities:
    """Return the table with columns of zeros added, up to this number of classes."""
    padding = [(0, 0), (0, classes - table.shape[1])]
    if not isinstance(table, LargeTable):
        return np.pad(table, padding)
    return LargeTable(lambda at: np.pad(table.read(at), padding), table.divisors, classes)


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield slices that cut a table of this shape into blocks of rows. There is at least one."""
    rows, columns = shape
    # No block is a single row, whose sum NumPy may add up in another order than in a larger array.
    count = max(1, min(rows // 2, rows * columns // _BLOCK_CELLS))
    for start, stop in pairwise(rows * number // count for number in range(count + 1)):
        yield slice(start, stop)


def by_row(function: Callable[..., NDArray[Any]], *tables: Any) -> NDArray[Any]:
    """Return one value for each row, from a function of the same block of rows of each table.

    The first table sets the size of the blocks. The others may have a single value for each row.
    """
    blocks = row_blocks(tables[0].shape)
    return np.concatenate([function(*(table[at] for table in tables)) for at in blocks])


def column_maxima(table: Probabilities) -> Floats:
    """Return the highest probability of each class."""
    maxima = np.zeros(table.shape[1])
    for at in row_blocks(table.shape):
        np.maximum(maxima, table[at].max(axis=0, initial=0), out=maxima)
    return maxima


def likeliest(table: Probabilities, codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's likeliest class among `codes`. A tie goes to the first of them."""
    return codes.take(by_row(lambda block: block.take(codes, axis=1).argmax(axis=1), table))


def differing_rows(one: Probabilities | None, other: Probabilities | None) -> int:
    """Return the number of rows in which two models' probabilities differ."""
    assert one is not None
    assert other is not None
    return int(by_row(lambda ours, theirs: (ours != theirs).any(axis=1), one, other).sum())


def _scaled(given: NDArray[Any], divisors: Floats) -> Floats:
    scaled: Floats = np.divide(given, divisors, dtype=np.float64, order="C")
    return scaled.clip(0, 1, out=scaled)
