"""`RowSet`, a user's data as features, labels, keys, groups and times, and how it is checked.

Those last four and the weights are called roles. The user gives each role as the name of a column,
or as one value a row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.labels import numbers
from holdout_guard.data.sources import cells, containers, references
from holdout_guard.data.sources.protocol import CONTENT_HASH
from holdout_guard.data.times import instants
from holdout_guard.errors import Argument, BadInput, suggest
from holdout_guard.ledger.records import Columns
from holdout_guard.text import counted

_STORED_NAMES = {"first_y_true": "first_truth", "file_text": "spelling"}


@dataclass(frozen=True, eq=False)
class RowSet:
    """Rows, with one value a row in each field. `X`, `y` and `groups` keep the user's containers.

    For rows that are sealed by reference, `X` holds their hashes. Whatever goes to the user or to a
    model must therefore come from `native_features`.
    """

    X: Any
    y: Any = None
    key: NDArray[Any] | None = None
    groups: Any = None
    time: NDArray[Any] | None = None
    ids: NDArray[np.int64] | None = None
    """Each row's number, which it keeps through every version of the data on one split."""
    clusters: NDArray[np.int64] | None = None
    """Equal for rows that must stay together: a group, or duplicates with `group_duplicates`."""
    trained: NDArray[np.bool_] | None = None
    """The rows that an earlier split handed out for training."""
    first_y_true: NDArray[np.float64] | None = None
    """Each row's class code or number at its first seal, which is as secret as its label."""
    duplicates: NDArray[np.bool_] | None = None
    """The rows of a holdout that have a surprising duplicate among the training rows."""
    weights: NDArray[np.float64] | None = None
    file_text: Any = None
    """A frame of the text that a file had for features and keys, where values do not give it."""
    references: Any = None
    """For rows that are sealed by reference, a frame that says where each is. `X` has hashes."""
    in_validation: NDArray[np.bool_] | None = None
    """The rows of the training partition that are the validation set."""

    def __len__(self) -> int:
        return containers.length(self.X)

    @property
    def targets(self) -> NDArray[Any]:
        """`y` as an array, for the task to encode."""
        return containers.as_array(self.y)

    @property
    def labels(self) -> NDArray[Any]:
        """One hashable value a row, for matching rows. A list or dict label becomes its text."""
        values = self.targets
        if not is_nested(values):
            return values
        return np.fromiter((str(cells.plain(value)) for value in values), object, len(values))

    def named(self) -> dict[str, Any]:
        """Return the fields that are not None, by name."""
        return {f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None}

    @property
    def is_by_reference(self) -> bool:
        """Whether `X` only stands in for rows that are still at their source."""
        return self.references is not None or references.has_hashes(self.X)

    def require_unchanged(self) -> None:
        """Raise `BadInput` if rows that are sealed by reference have changed at their source."""
        if self.references is not None:
            references.require_unchanged(self.X, self.references)

    def native_features(self, *, labelled: bool = False) -> Any:
        """Return the features as the user and the model get them: `X`, or the source's own rows.

        With `labelled`, a source may leave the labels in its rows, as a training loop needs.
        """
        if not self.is_by_reference:
            return self.X
        return references.fetch(self.X, self.references, labelled=labelled)

    def as_document(self) -> dict[str, Any]:
        """Return the fields that are set, under the names that are stored, hashed and sent."""
        return {_STORED_NAMES.get(name, name): values for name, values in self.named().items()}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "RowSet":
        """Rebuild rows from `as_document`. `X` is None if the document has only labels."""
        field_names = {stored: name for name, stored in _STORED_NAMES.items()}
        values = {field_names.get(name, name): each for name, each in document.items()}
        return cls(values.pop("X", None), **values)

    def with_index(self, index: Any) -> "RowSet":
        """Return the rows with this index on every field that can have one."""
        return RowSet(**{name: containers.with_index(v, index) for name, v in self.named().items()})

    def take(self, rows: NDArray[Any]) -> "RowSet":
        """Return the rows at these positions, with all their fields."""
        return RowSet(**{name: containers.take(v, rows) for name, v in self.named().items()})


def is_nested(values: NDArray[Any]) -> bool:
    """Return whether any row has several values: the array is 2-D, or holds a collection."""
    several = (list, tuple, set, frozenset, dict, np.ndarray)
    kinds = set(map(type, values)) if values.dtype.kind == "O" else ()
    return values.ndim > 1 or any(issubclass(kind, several) for kind in kinds)


def outputs_of(rows: RowSet) -> tuple[str, ...]:
    """Return the names or numbers of a 2-D target's columns as text, or () for a 1-D target."""
    width = rows.targets.shape[1] if rows.targets.ndim == 2 else 0
    return tuple(map(str, containers.column_names(rows.y) or range(width))) if width else ()


def are_names(argument: Any, data: Any) -> bool:
    """Return whether an argument lists several columns of `data`.

    A list with as many items as `data` has rows is taken for one value a row.
    """
    if not isinstance(argument, list | pd.Index) or len(argument) < 2:
        return False
    if len(argument) == containers.length(data):
        return False
    return any(isinstance(n, str | int) and n in containers.column_names(data) for n in argument)


def check_outputs(argument: str, other: RowSet, train: RowSet) -> None:
    """Raise `BadInput` if the target of `other` has other columns than the training rows'."""
    if (found := outputs_of(other)) != (wanted := outputs_of(train)):
        raise BadInput(
            f"The target of {argument} has the columns {list(found[:10])}, but the training "
            f"rows' has {list(wanted[:10])}. Give both the same, in the same order."
        )


def join(pieces: Sequence[RowSet]) -> RowSet:
    """Concatenate row sets, keeping the fields that all of them have, except `file_text`."""
    pieces = [replace(piece, file_text=None) for piece in pieces]
    shared = [name for name in pieces[0].named() if all(name in p.named() for p in pieces)]
    joined = {}
    for name in shared:
        values = [getattr(piece, name) for piece in pieces]
        if name in ("y", "groups"):
            values = [containers.like(values[0], value) for value in values]
        joined[name] = containers.concatenate(values)
    return RowSet(**joined)


def is_name(argument: Any, data: Any) -> bool:
    """Return whether an argument has the form of a column name, and is not one value a row.

    That is a text, an integer, or a tuple of those for a header of several levels. The column need
    not exist.
    """
    levels = getattr(getattr(data, "columns", None), "nlevels", 1)
    if isinstance(argument, tuple) and len(argument) == levels > 1:
        return all(isinstance(level, str | Integral) for level in argument)
    return isinstance(argument, str | Integral)


def columns_named(data: Any, **arguments: Any) -> Columns:
    """Return the roles that were given as column names. The others are None in the result."""
    return Columns(**{role: _plain_name(v) for role, v in arguments.items() if is_name(v, data)})


def _plain_name(name: Any) -> Any:
    """Convert NumPy integers in a column's name to Python's, so that the name can be stored."""
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    return name if isinstance(name, str) else int(name)


def has_column(data: Any, name: Any) -> bool:
    """Return whether `data` has a column, or a level of its index, with this name."""
    index = list(data.index.names) if containers.has_index(data) else []
    return name is not None and name in (*containers.column_names(data), *index)


def gather(
    argument: str, data: Any, target: Any, key: Any, groups: Any, time: Any, weights: Any = None
) -> RowSet:
    """Take a container apart into features and roles, and check them.

    Each role is a column's name, one value a row, or None. The columns of the target, the key and
    the weights leave the features; those of the groups and the time stay. `argument` names the data
    in messages.

    Raises:
        BadInput: A role has no such column, has missing values, or does not fit the rows.
    """
    if target is None:
        raise BadInput(
            f"{argument} needs a target. Pass the name of the column to predict, or one label for "
            "each row."
        )
    roles = {"target": target, "key": key, "groups": groups, "time": time, "weights": weights}
    for role in ("key", "groups", "time", "weights"):
        if is_name(target, data) and is_name(roles[role], data) and roles[role] == target:
            raise BadInput(
                Argument(role),
                f" is {target!r}, the target. That would hand out the labels of the sealed rows. "
                "Name another column.",
            )
    y, keys, group_values, times, weight_values = (
        None if given is None else _role_values(role, given, argument, data)
        for role, given in roles.items()
    )
    assert y is not None
    # A target that was passed as data["name"] would otherwise stay among the features.
    target_name = target if is_name(target, data) else _column_made_into_target(y, data)
    output_names = [
        name
        for name in containers.column_names(y)
        if _column_made_into_target(y[name], data) is not None
    ]
    leaving = [
        name
        for name in (target_name, *output_names, key, weights)
        if is_name(name, data) and name in containers.column_names(data)
    ]
    X = containers.without_columns(data, leaving) if leaving else data
    if containers.lost_its_rows(X):
        raise BadInput(
            f"{argument} has no column left beside the target and the key. Add at least one "
            "feature."
        )
    rows = RowSet(
        X,
        y,
        groups=group_values,
        time=None if times is None else instants(containers.as_series(times)),
    )
    if weight_values is not None:
        rows = replace(rows, weights=_checked_weights(argument, weight_values))
    return rows if keys is None else _with_keys(rows, keys, key)


def conform(argument: str, other: RowSet, template: Any) -> RowSet:
    """Return `other` with its columns in the order of the features `template`.

    Raises:
        BadInput: The two differ in their kind of container, their columns or the shape of a row.
    """
    X = other.X
    if containers.is_frame(X) != containers.is_frame(template) or containers.library_name(
        X
    ) != containers.library_name(template):
        raise BadInput(
            f"{argument} is a {containers.library_name(X)} {type(X).__name__}, but the training "
            f"rows are a {containers.library_name(template)} {type(template).__name__}. "
            "Pass both in the same form."
        )
    wanted, found = containers.column_names(template), containers.column_names(X)
    if set(wanted) != set(found):
        lacks, adds = [c for c in wanted if c not in found], [c for c in found if c not in wanted]
        faults = [
            f"{verb} {names[:10]}" for verb, names in (("lacks", lacks), ("adds", adds)) if names
        ]
        raise BadInput(
            f"The columns of {argument} differ from the training rows': it {' and '.join(faults)}. "
            "Prepare both in the same way."
        )
    if wanted != found:
        return replace(other, X=X[wanted])
    if containers.row_shape(X) != containers.row_shape(template):
        raise BadInput(
            f"A row of {argument} has the shape {containers.row_shape(X)}, but a training row has "
            f"the shape {containers.row_shape(template)}. Prepare both in the same way."
        )
    return other


def check_keys(keys: NDArray[Any], where: str) -> None:
    """Raise `BadInput` if a key is repeated. `where` names the data in the message."""
    if repeated := int(pd.Series(keys).duplicated().sum()):
        raise BadInput(
            f"A key must be unique, but {where} repeats it in {counted(repeated, 'row')}. If rows "
            "belong together, pass that column as ",
            Argument("groups", ""),
            " instead.",
        )


def _checked_weights(argument: str, given: Any) -> NDArray[np.float64]:
    """Return the weights as floats. Refuse them unless finite, non-negative and not all 0."""
    weights = numbers(containers.as_array(given))
    if weights is None or not np.isfinite(weights.sum()) or weights.min() < 0 or not weights.any():
        raise BadInput(
            f"The weights of {argument} must be finite numbers, none negative and not all 0."
        )
    return weights


def _column_made_into_target(y: Any, data: Any) -> Any:
    """Return the name of the column that `y` was computed from, or None.

    That is a column with the same name as `y`, each of whose values goes with only one label, as
    with data["price"] > 100.
    """
    name = None if containers.is_frame(y) else getattr(y, "name", None)
    if containers.column_names(data).count(name) != 1:
        return None
    column, codes = (pd.factorize(containers.as_array(v))[0] for v in (data[name], y))
    return name if len(np.unique(column * len(codes) + codes)) == len(np.unique(column)) else None


def _role_values(role: str, given: Any, argument: str, data: Any) -> Any:
    """Return a role's value for each row, from its column or as given. Refuse missing values."""
    if role == "target" and are_names(given, data):
        for name in given:
            _named_column(role, name, argument, data)
        given = data[list(given)]
    vector = (
        _named_column(role, given, argument, data)
        if is_name(given, data)
        else _given_values(role, given, data)
    )
    array = containers.as_array(vector)
    values = pd.Series(array if array.ndim == 1 else array[:, 0])
    blank = pd.Series(pd.isna(array).reshape(len(array), -1).any(axis=1))
    if values.dtype.kind in "OUT":
        blank |= values.map(lambda value: isinstance(value, str) and not value.strip())
    if missing := int(blank.sum()):
        what = {"target": "label", "groups": "group", "weights": "weight"}.get(role, role)
        raise BadInput(
            f"The {what} is missing in {missing} of the {len(values)} rows of {argument}, first "
            f"in row {blank.argmax() + 1}. Drop those rows, or fill them in, before sealing."
        )
    return vector


def _named_column(role: str, name: Any, argument: str, data: Any) -> Any:
    """Return the column or index level with this name, or raise `BadInput` with a suggestion."""
    names = containers.column_names(data)
    if names.count(name) > 1:
        raise BadInput(
            Argument(role),
            f" is {name!r}, but {argument} has several columns of that name. Rename all but one.",
        )
    if name in names:
        return data[name]
    if role != "target" and has_column(data, name):
        return pd.Series(data.index.get_level_values(name), index=data.index)
    if not containers.is_frame(data):
        raise BadInput(
            Argument(role),
            f" is {name!r}, but {argument} ({type(data).__name__}) has no named columns. Pass one "
            "value for each row instead.",
        )
    advice = suggest(name, [each for each in names if each != CONTENT_HASH])
    raise BadInput(Argument(role), f" is {name!r}, but {argument} has no such column. {advice}")


def _given_values(role: str, given: Any, data: Any) -> Any:
    """Check values that were passed for a role, and return them as a container.

    There must be one for each row. A Series with the index of `data` in another order is refused,
    since it could be meant by index or by position.
    """
    vector = containers.checked(role, given)
    if containers.is_frame(vector) and len(vector.columns) == 1:
        vector = vector[vector.columns[0]]
    rows = containers.length(data)
    values = containers.as_array(vector)
    nested = values.ndim == 1 and len(values) and isinstance(values[0], list | dict | np.ndarray)
    if values.ndim not in (1, 2) or (role != "target" and (nested or values.ndim == 2)):
        raise BadInput(
            Argument(role), " must have one value a row, and it has several. Pass a single column."
        )
    if len(values) != rows:
        hint = " To name a column, pass its name alone." if len(values) < 4 else ""
        raise BadInput(
            Argument(role),
            f" has {counted(len(values), 'value')}, but the data has {rows} rows. Pass one value "
            f"for each row.{hint}",
        )
    if (
        containers.has_index(vector)
        and containers.has_index(data)
        and not vector.index.equals(data.index)
        and vector.index.nlevels == data.index.nlevels
        and vector.index.isin(data.index).all()
    ):
        raise BadInput(
            Argument(role),
            " has the data's index in another order, so it is unclear which value belongs "
            "to which row. Pass values.loc[data.index] to go by index, or values.to_numpy() to "
            "go by position.",
        )
    return vector


def _with_keys(rows: RowSet, keys: Any, given: Any) -> RowSet:
    """Return the rows with these keys, which also become the index of every pandas field."""
    values = containers.as_array(keys)
    check_keys(values, "the data")
    if not containers.has_index(rows.X):
        return replace(rows, key=values)
    name = given if is_name(given, rows.X) else getattr(keys, "name", None)
    index = pd.Index(keys if containers.has_index(keys) else values, name=name)
    return replace(rows.with_index(index), key=values)
