"""Reads the data of a call to `seal` or `add_holdout` from its sources into checked rows."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import dataset, labels
from holdout_guard.data.dataset import RowSet, is_name
from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.data.sources import cells, containers, references, registry, serialization
from holdout_guard.data.sources.protocol import SourceRequest
from holdout_guard.data.splits import RESERVE, TEST, TRAIN, VALIDATION
from holdout_guard.errors import Argument, BadInput
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Columns, Label, ScoringRules
from holdout_guard.text import counted

ARGUMENTS = {
    TRAIN: "data",
    TEST: "test_data",
    RESERVE: "reserve_data",
    VALIDATION: "validation_data",
}


_OPTIONAL_ROLES = ("key", "groups", "time", "weights")


@dataclass(frozen=True, eq=False)
class GivenRows:
    """The rows of one call, with the columns that were named for each role."""

    pieces: dict[int, RowSet]
    """The rows by the partition that they came as. `data` is TRAIN until it has been split."""
    columns: Columns

    @cached_property
    def rows(self) -> RowSet:
        """The rows of all pieces, one piece after another."""
        return dataset.join(list(self.pieces.values()))

    @cached_property
    def partitions(self) -> NDArray[np.int64]:
        """The partition that each of `rows` came as."""
        return np.repeat(list(self.pieces), [len(piece) for piece in self.pieces.values()])

    @cached_property
    def in_validation(self) -> NDArray[np.bool_]:
        """Whether each of `rows` came as `validation_data`. No holdout is drawn from those."""
        given, marked = self.pieces[TRAIN].in_validation, np.zeros(len(self.partitions), bool)
        if given is not None:
            marked[self.partitions == TRAIN] = given
        return marked

    @property
    def weighted_by(self) -> str | None:
        """The name of the weights for `ScoringRules.weights`, or None if there are no weights."""
        if self.rows.weights is None:
            return None
        return "given values" if self.columns.weights is None else str(self.columns.weights)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the feature columns as text, or None if they have none."""
        return tuple(map(str, containers.column_names(self.rows.X))) or None

    @cached_property
    def fingerprints(self) -> cells.Hashes:
        """The fingerprint of each row's features."""
        return row_fingerprints(self.rows.X)

    def fingerprints_at(self, positions: NDArray[Any]) -> cells.Hashes | None:
        """Return the fingerprints of the rows that `take` gives, or None if they may differ.

        Joining pieces may change dtypes, and how a list is read depends on all of its items.
        """
        is_table = containers.is_frame(self.rows.X) or containers.is_matrix(self.rows.X)
        return self.fingerprints[positions] if is_table and len(self.pieces) == 1 else None

    @cached_property
    def source(self) -> str:
        """A hash of the data exactly as it was passed."""
        return source_digest(*self.pieces.items())

    def take(self, partition: int, positions: NDArray[Any]) -> RowSet:
        """Return the rows at these positions in `rows`, which all belong in `partition`.

        They are taken from the piece that they came in, because joining may have changed dtypes.
        """
        came_as = partition if partition in self.pieces else TRAIN
        return self.pieces[came_as].take(positions - np.searchsorted(self.partitions, came_as))


@dataclass(frozen=True, eq=False)
class _SourceRows:
    """What one source gave, before the labels and other roles are taken out and checked."""

    name: str
    """The file's path, or else the name of the argument, for messages."""
    table: Any
    """The rows themselves, or the hashes of rows that are sealed by reference."""
    columns: Columns
    role_values: dict[str, Any]
    """The labels, groups and times that the manifest lists, by role."""
    file_text: Any
    references: Any
    is_file: bool

    def gather(self, roles: dict[str, Any]) -> RowSet:
        """Return the checked rows. Each role is a name, one value a row, or None.

        The manifest's values serve for a role unless the user gave values. Rows that are sealed by
        reference are put in another order, since a source's own order often follows the classes.
        """
        roles = roles | {
            role: values
            for role, values in self.role_values.items()
            if roles[role] is None or is_name(roles[role], self.table)
        }
        table, own_target = self.table, self.columns.target
        has_own_labels = self.references is not None and self.columns.files is None
        is_replaced = has_own_labels and not is_name(roles["target"], table)
        if is_replaced and own_target in containers.column_names(table):
            # The source hands out no column that it takes for its labels, so that is no feature.
            table = containers.without_columns(table, [own_target])
        rows = dataset.gather(self.name, table, **roles)
        rows = replace(rows, file_text=self.file_text, references=self.references)
        if self.references is None:
            return rows
        rows = rows.take(_order_by_content(rows))
        return rows if rows.key is not None else rows.with_index(range(len(rows)))


def _order_by_content(rows: RowSet) -> NDArray[np.intp]:
    """Return an order that follows from the rows' hashes and classes, whatever those are called.

    By the hashes alone, a server's modeller could number the rows and repeat a seeded split, which
    cuts each class at its own place. This order takes every sealed label to work out.
    """
    hashes = references.sealed_hashes(rows.X, rows.references).tolist()
    by_hash = np.array(sorted(range(len(hashes)), key=hashes.__getitem__), np.intp)
    codes = pd.factorize(rows.labels[by_hash])[0].astype("<i8")
    salt = np.frombuffer(hashlib.sha256(codes.tobytes()).digest(), "<u8")[0]
    return by_hash[np.argsort(cells.mix(np.arange(len(rows), dtype=np.uint64) ^ salt))]


def _read(data: Any, request: SourceRequest) -> _SourceRows:
    """Open the source for `data` and list its rows. Raise `BadInput` if there are none."""
    source = registry.open_source(data, request)
    manifest = source.manifest()
    name = manifest.path or request.argument
    if not len(manifest.ids):
        raise BadInput(f"{name} has no rows. Check the code or file that it comes from.")
    if manifest.hashes is None:
        table, where = source.take(manifest.ids, labelled=True), None
    else:
        table = manifest.table
        if table is None:
            table = references.content_frame(manifest.hashes)
        where = references.reference_frame(source, manifest)
    listed = {"target": manifest.labels, "groups": manifest.groups, "time": manifest.time}
    return _SourceRows(
        name=name,
        table=table,
        columns=request.roles if manifest.roles is None else manifest.roles,
        role_values={role: values for role, values in listed.items() if values is not None},
        file_text=manifest.file_text,
        references=where,
        is_file=manifest.path is not None,
    )


def source_digest(*pieces: tuple[int, RowSet]) -> str:
    """Hash pairs of a partition and its rows, dtypes and order included. Ledgers store this."""
    digest = hashlib.sha256()
    for partition, piece in pieces:
        digest.update(bytes([partition]))
        for segment in serialization.in_pieces(piece.as_document()):
            digest.update(segment)
    return digest.hexdigest()


def gather_partitions(
    sources: dict[int, Any], roles: dict[str, Any], before: Columns, *, freeform: bool = False
) -> GivenRows:
    """Read and check the rows of a call to `seal`.

    Args:
        sources: The user's data by partition: TRAIN first, and then any ready-made holdout.
        roles: The target, key, groups, time and weights, each a name, one value a row, or None;
            and under "files", the name of any column of paths.
        before: The names that the roles had at the last seal, which serve where a role is None.
        freeform: Whether the labels are free-form answers.
    """
    named = {
        role: getattr(before, role) if given is None else given for role, given in roles.items()
    }
    if named.get("files") is not None and not is_name(named["files"], sources[TRAIN]):
        raise BadInput(Argument("files"), " must be the name of the column that has the paths.")
    names = dataset.columns_named(sources[TRAIN], **named)
    train = _read(sources[TRAIN], SourceRequest(ARGUMENTS[TRAIN], names, freeform=freeform))
    read, paired_labels = {TRAIN: train}, {}
    for partition, data in sources.items():
        if partition != TRAIN:
            features, paired_labels[partition] = unpair(data)
            text_columns = containers.text_columns(train.table)
            request = SourceRequest(ARGUMENTS[partition], train.columns, text_columns, freeform)
            read[partition] = _read(features, request)
    roles = _resolved_roles(roles, train)
    pieces: dict[int, RowSet] = {}
    for partition, source in read.items():
        own = {
            role: _values_for(partition, role, roles.get(role), read) for role in _OPTIONAL_ROLES
        }
        if partition == TRAIN:
            pieces[TRAIN] = source.gather(own | {"target": roles["target"]})
            continue
        target = paired_labels[partition]
        if target is None and "target" not in source.role_values:
            target = _holdout_target(ARGUMENTS[partition], source.table, roles["target"])
        piece = source.gather(own | {"target": target})
        pieces[partition] = dataset.conform(source.name, piece, pieces[TRAIN].X)
        dataset.check_outputs(source.name, piece, pieces[TRAIN])
        labels.check_labelled(source.name, piece.labels, pieces[TRAIN].labels)
    if VALIDATION in pieces:
        validation = pieces.pop(VALIDATION)
        pieces[TRAIN] = _with_validation_rows(pieces, validation, freeform)
    gathered = GivenRows(pieces, dataset.columns_named(train.table, **roles))
    if len(read) > 1 and gathered.rows.key is not None:
        dataset.check_keys(gathered.rows.key, "the data, taken with its holdouts,")
    return gathered


def _with_validation_rows(pieces: dict[int, RowSet], validation: RowSet, freeform: bool) -> RowSet:
    """Return the training rows followed by the validation rows, which are marked as such.

    Raises:
        BadInput: The validation rows are those of another argument, or spell the labels otherwise.
    """
    train, argument = pieces[TRAIN], ARGUMENTS[VALIDATION]
    for partition, piece in pieces.items():
        if len(piece) == len(validation) and np.array_equal(
            np.sort(row_fingerprints(piece.X)), np.sort(row_fingerprints(validation.X))
        ):
            raise BadInput(
                *(Argument(argument), " has the same rows as ", Argument(ARGUMENTS[partition])),
                *(
                    ". To draw a validation set of other rows, pass ",
                    Argument("validation_size", 0.1),
                ),
                " in its place.",
            )
    are_numbers = all(rows.labels.dtype.kind in "iuf" for rows in (train, validation))
    if not freeform and not are_numbers:
        check_label_encoding(argument, labels.classes_of(train.labels), validation)
    marked = np.repeat([False, True], [len(train), len(validation)])
    return replace(dataset.join([train, validation]), in_validation=marked)


def unpair(data: Any) -> tuple[Any, Any]:
    """Return (X, y) if `data` is such a pair, and otherwise (data, None)."""
    has_two_items = type(data) in (tuple, list) and len(data) == 2
    if has_two_items and not isinstance(data[1], str) and hasattr(data[1], "__len__"):
        return data[0], data[1]
    return data, None


def _resolved_roles(roles: dict[str, Any], source: _SourceRows) -> dict[str, Any]:
    """Spell the roles' names as the source does, and fill in those that an earlier seal named.

    An earlier name is used only if the source still has that column, or lists values for the role.
    """
    resolved = {}
    for role, given in roles.items():
        name = getattr(source.columns, role)
        if role == "files":  # The source has replaced that column by the files' hashes.
            resolved[role] = name
        elif given is None:
            is_present = role in source.role_values or dataset.has_column(source.table, name)
            resolved[role] = name if is_present else None
        else:
            resolved[role] = name if is_name(given, source.table) else given
    return resolved


def check_label_encoding(argument: str, known: tuple[Label, ...], rows: RowSet) -> None:
    """Raise `BadInput` if labels look like the `known` classes written in another way."""
    if odd := labels.respelt(known, labels.classes_of(rows.labels)):
        raise BadInput(
            f"The labels of {argument} are spelt differently from the training rows': it has "
            f"{odd[:5]}, and they have {list(known[:10])}. Spell both the same way."
        )


def _holdout_target(argument: str, table: Any, training_target: Any) -> Any:
    """Return the name or names of a holdout's target columns, going by the training rows' target.

    If that was given as a Series or a frame, its names are looked for among the holdout's columns.
    """
    several = containers.column_names(training_target) or training_target
    if dataset.are_names(several, table):
        return several
    if is_name(training_target, table):
        return training_target
    name = getattr(training_target, "name", None)
    if dataset.has_column(table, name):
        return name
    raise BadInput(f"{argument} has no labels. Pass it as a pair: (X, y).")


def _values_for(partition: int, role: str, given: Any, read: dict[int, _SourceRows]) -> Any:
    """Return one partition's slice of values that were given for the rows of all partitions.

    A column's name, or None, is returned as it is.
    """
    if given is None or is_name(given, read[TRAIN].table) or len(read) == 1:
        return given
    partitions = np.repeat(list(read), [containers.length(each.table) for each in read.values()])
    values = containers.checked(role, given)
    if containers.length(values) != len(partitions):
        arguments = " and ".join(ARGUMENTS[each] for each in read)
        raise BadInput(
            f"With a ready-made split, {role} must name a column, or have a value for each of the "
            f"{len(partitions)} rows of {arguments}, in that order."
        )
    return containers.take(values, np.flatnonzero(partitions == partition))


def gather_fresh(sealed: ev.Sealed, train: RowSet, data: Any, target: Any) -> RowSet:
    """Read and check the rows of a call to `add_holdout`, in the form of the training rows."""
    columns, rules = sealed.version.columns, sealed.rules
    if target is None:
        data, target = unpair(data)
    target_name = getattr(train.y, "name", None) if columns.target is None else columns.target
    names = columns.replace(target=target if is_name(target, data) else target_name)
    freeform = rules.task == "freeform"
    text_columns = containers.text_columns(train.X)
    if text_columns and names.target is not None:
        known_labels = train.targets if freeform else rules.classes
        text_columns[names.target] = any(isinstance(label, str) for label in known_labels)
    source = _read(data, SourceRequest("the new data", names, text_columns, freeform))
    if source.is_file:
        source = replace(source, table=containers.in_library_of(train.X, source.table))
    output_names = containers.column_names(train.y)
    if target is None and dataset.are_names(output_names, source.table):
        target = output_names
    elif target is None and (
        columns.target is not None or dataset.has_column(source.table, target_name)
    ):
        target = target_name
    roles = _resolved_roles(dict.fromkeys(_OPTIONAL_ROLES), source)
    rows = source.gather(roles | {"target": target})
    if rules.weights is not None and rows.weights is None:
        raise BadInput(
            f"The study is weighted by {rules.weights}, which {source.name} lacks. Add the "
            "weights to the new rows."
        )
    rows = dataset.conform(source.name, rows, train.X)
    if rows.time is not None and _time_is_number(rows, columns) != _time_is_number(train, columns):
        raise BadInput(
            f"The time column {columns.time!r} is written differently in the study and in "
            f"{source.name}: one has dates, and the other numbers. Write both in the same way."
        )
    _check_fresh_labels(source.name, rows, train, rules)
    return rows


def _check_fresh_labels(argument: str, rows: RowSet, train: RowSet, rules: ScoringRules) -> None:
    """Raise `BadInput` if a fresh holdout's labels cannot be scored under the study's rules."""
    dataset.check_outputs(argument, rows, train)
    labels.check_labelled(argument, rows.labels, train.labels)
    if rules.classes:
        check_label_encoding(argument, rules.classes, rows)
    is_binary = rules.positive is not None
    if is_binary and (unknown := int((labels.encode(rows.labels, rules.classes) < 0).sum())):
        raise BadInput(
            f"The new data has {counted(unknown, 'label')} beyond the study's two classes, "
            f"{list(rules.classes)}. Correct those labels, or drop their rows."
        )


def _time_is_number(rows: RowSet, columns: Columns) -> bool:
    """Return whether the features have the time column, and it holds plain numbers."""
    present = columns.time in containers.column_names(rows.X)
    return present and containers.as_array(rows.X[columns.time]).dtype.kind in "iuf"
