"""Puts predictions into the order of a holdout's rows, whether they come from Python or a file.

Predictions that carry keys are matched by those keys. Others are taken to be in order already. No
label of the holdout is needed.
"""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from holdout_guard.data import file_export, listed_rows, times
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.files import layout, texts
from holdout_guard.data.files.layout import UNNAMED, find_name, folded
from holdout_guard.data.files.numerals import is_numeral
from holdout_guard.data.files.options import Options
from holdout_guard.data.files.reading import read_table
from holdout_guard.data.files.table import FileColumn, FileTable
from holdout_guard.data.matching import find_keys
from holdout_guard.data.prediction_columns import (
    TITLES,
    PredictionColumns,
    Target,
    comma_hint,
    counts_up,
    first_few,
)
from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput, Either, suggest
from holdout_guard.ledger.records import Columns
from holdout_guard.text import counted

Positions = NDArray[np.int64]
_COUNTERS = ("id", "key", "index", "row", "rowid", "rownumber")
_NONE_KNOWN = Either(
    "Are they for another holdout? If not, predict the rows that the holdout's features() "
    "returns, and keep their index or pass a plain array.",
    "If they are for another holdout, name it with --holdout.",
)
_EACH_ONCE = Either(
    "Predict each row that the holdout's features() returns. Keep the index of those rows, or "
    "pass a plain array in their order.",
    "Give one prediction for each row that guard features writes.",
)


@dataclass(frozen=True)
class PredictionsFile:
    """A file of predictions, with the options that the user gave for reading it."""

    path: Path
    options: Options
    column: str | None
    """The column of predictions, if it was named."""
    holdout_was_given: bool
    """Whether the holdout came as data of its own, which the user may still have as a file."""


@dataclass(frozen=True, eq=False)
class Aligner:
    """Aligns predictions with one holdout's rows."""

    rows: RowSet
    columns: Columns

    def in_order(self, argument: str, given: Any) -> Any:
        """Return predictions in the order of the holdout's rows.

        A mapping, a frame with the key column, and a pandas index other than 0, 1, 2... are matched
        by key. Anything else is returned as it is.
        """
        if getattr(given, "_fields", ())[:2] == ("predictions", "label_ids"):
            raise BadInput(
                f"{argument} is the whole output of Trainer.predict. Pass the Trainer to "
                "evaluate(). For a classifier, you can also pass logits=output.predictions to "
                "score()."
            )
        if isinstance(given, Mapping):
            values = pd.Series([containers.untensored(value) for value in given.values()])
            return self._by_key(argument, values, pd.Series(list(given)))
        if not isinstance(given, list | tuple) and np.ndim(given) == 0:
            raise BadInput(
                f"{argument} must have one value a row, and a single {type(given).__name__} was "
                "given. Pass a list, an array or a Series."
            )
        key = self.columns.key
        if key in containers.column_names(given) and self.rows.key is not None:
            return self._by_key(argument, containers.without_columns(given, [key]), given[key])
        if not containers.has_index(given):
            return given
        keyed = key is not None and given.index.name == key
        plain = not keyed and given.index.equals(pd.RangeIndex(len(given)))
        return given if plain else self._by_key(argument, given, given.index)

    def read(self, file: PredictionsFile, target: Target) -> tuple[Any, Any]:
        """Return a file's predictions and its probabilities or None, in the order of the rows.

        Columns are ruled out in turn: features that were copied from `guard features`, then the key
        or row numbers. The predictions are among those that are left.

        Raises:
            BadInput: The rows do not match the holdout's, or the file may hold the true labels.
        """
        if self.rows.references is not None:
            return Aligner(_as_written(self.rows), self.columns).read(file, target)
        table = self._table(file, target)
        chosen = None if file.column is None else table.find(file.column)
        if file.column is not None and chosen is None:
            advice = suggest(file.column, table.names)
            raise BadInput(f"{file.path} has no column {file.column!r}. {advice}")
        echoed, columns = self._echoed_features(table, chosen), PredictionColumns(table, target)
        unassigned = [name for name in table.names if name not in echoed and name != chosen]
        keylike = [
            name for name in unassigned if name == self._key_name or not columns.is_titled(name)
        ]
        counters = [name for name in keylike if _looks_like_row_id(table, name)]
        key = self._key_column(table, keylike if self._key_name else counters)
        if key is None:
            counters, order = self._row_numbers(table, keylike, counters), np.arange(table.rows)
        else:
            cells, where = table.cells(key).to_pandas(), f"The column {key!r} of {table.path}"
            order = _order(where, self._rows_of_keys(cells), cells, self._key_texts[0])
        unassigned = [name for name in unassigned if name != key and name not in counters]
        if key is None:
            self._check_order(table, [*echoed.items(), *self._renamed_features(table, unassigned)])
        if chosen is None and file.holdout_was_given:
            if target.outputs and echoed:
                raise BadInput(
                    f"{table.path} has features too, so it may hold the true labels. If it holds "
                    "predictions, keep only those and the key."
                )
            self._check_not_source(table, echoed, unassigned)
        predicted, proba = columns.read(unassigned, chosen)
        return predicted[order], None if proba is None else proba[order]

    def _by_key(self, argument: str, values: Any, keys: Any) -> Any:
        """Reorder `values` so that their `keys` follow the holdout's keys, or else its index."""
        X, own, where = self.rows.X, self.rows.key, f"The index or key of {argument}"
        if own is None and containers.has_index(X):
            if X.index.equals(pd.Index(keys)):
                return values
            own = np.asarray(X.index) if X.index.is_unique else None
        if own is None:
            raise BadInput(f"{where} does not match the holdout, which has no keys. ", _EACH_ONCE)
        keys = np.asarray(keys)
        return containers.take(values, _order(where, find_keys(own, keys), keys, own))

    def _table(self, file: PredictionsFile, target: Target) -> FileTable:
        """Read the file, using the holdout's size and classes to decide whether it has a header."""
        known = (file.column, target.name, self._key_name, *target.outputs, *TITLES, "probability")
        names = [str(name) for name in known if name is not None]
        wanted = [name for name in names if target.class_meant_by(name) is None]

        def is_headed(grid: layout.Grid) -> bool:
            first, one_more = grid.head(1)[0], grid.rows == len(self.rows) + 1
            if one_more and layout.is_numbering(first):
                grid.notes.append(f"{layout.shown(first)} as the header, as pandas writes it")
                return True
            if layout.is_numbering(first) and not _has_whole_numbers(grid):
                grid.notes.append(
                    f"{layout.shown(first)} as the header that pandas writes, since no other line "
                    "has a whole number (if it is a prediction, give --no-header)"
                )
                return True
            if len(first) == 1 and target.classes:
                is_value = is_numeral(first[0]) or target.class_meant_by(first[0]) is not None
                return not is_value or (one_more and layout.names_any(first, [str(target.name)]))
            of_classes = one_more and sorted(first) == sorted(map(str, target.classes))
            return of_classes or layout.has_header(grid, wanted)

        table = read_table(file.path, file.options, wanted, is_headed, row_names=True)
        if not table.rows:
            raise BadInput(
                f"{file.path} has no rows. Write one prediction for each row that guard features "
                "writes."
            )
        return table

    @cached_property
    def _written(self) -> dict[str, FileColumn]:
        """The columns that `guard features` writes."""
        return file_export.columns_of(self.rows, self.columns.key)

    @cached_property
    def _key_name(self) -> str | None:
        """The key's name in a file. A study without a key may have a named index as one."""
        X = self.rows.X
        indexed = containers.has_index(X) and X.index.name is not None and X.index.is_unique
        if self.rows.key is None and not indexed:
            return None
        return file_export.key_name(self.rows, self.columns.key)

    @cached_property
    def _key_texts(self) -> list[Any]:
        """Two texts of the keys: as `guard features` writes them, and as plain values.

        The list is empty if the holdout has neither keys nor an index that could serve as keys.
        """
        X = self.rows.X
        if self._key_name is not None:
            key = self._written[self._key_name]
        elif containers.has_index(X) and X.index.nlevels == 1 and X.index.is_unique:
            # Numbers from 0 may as well be the places of the rows that `guard features` wrote.
            if X.index.isin(range(len(X))).all() and not X.index.is_monotonic_increasing:
                return []
            key = FileColumn(pd.Series(X.index))
        else:
            return []
        plain = texts.of_series(key.values)
        written = plain if key.text is None else pc.coalesce(key.text, plain)
        return [texts.tidy(form).to_pandas() for form in (written, plain)]

    @cached_property
    def _loose_keys(self) -> Any:
        return pd.Index(self._key_texts[-1].map(_normalised_key))

    def _rows_of_keys(self, cells: Any) -> Positions:
        """Return the holdout's row for each key in a file, or -1. Exact matches come first."""
        found = np.full(len(cells), -1)
        for own in map(pd.Index, self._key_texts):
            if own.is_unique:
                found = np.where(found < 0, own.get_indexer(cells), found)
        if (found < 0).any() and self._loose_keys.is_unique:
            rest = (
                cells[found < 0].str.replace(r",(0{1,2})$", r".\1", regex=True).map(_normalised_key)
            )
            found[found < 0] = self._loose_keys.get_indexer(rest)
        return found

    def _key_column(self, table: FileTable, candidates: list[Any]) -> Any:
        """Return the name of the file's column of keys, or None.

        That is the column with the key's name, or else one in which over half of the cells are keys
        of the holdout.
        """
        key = self._key_name
        if table.headed and (named := find_name(key, candidates)) is not None:
            return named
        for name in candidates if self._key_texts else ():
            positions = self._rows_of_keys(table.cells(name).to_pandas())
            matched = len(np.unique(positions[positions >= 0]))
            # A plain count is the row's place, unless it has a name and every number is a key.
            nameless = key is None or str(name).startswith(UNNAMED)
            if counts_up(table, name) and (nameless or matched < table.rows):
                continue
            if matched == table.rows > 2 or (matched > table.rows / 2 and len(table.names) > 1):
                table.say(f"{name!r} as the " + (f"key {key!r}" if key else "index"))
                return name
        return None

    def _row_numbers(self, table: FileTable, keylike: list[Any], counters: list[Any]) -> list[Any]:
        """Return the columns that only number the rows, in a file that has no column of keys.

        Raise `BadInput` if the file has the wrong number of rows, or seems to have keys of other
        rows, since its order cannot be trusted then.
        """
        rows, key, first = len(self.rows), self._key_name, table.names[0]
        if table.rows != rows:
            raise BadInput(
                f"{table.path} has {counted(table.rows, 'prediction')}, and the holdout has "
                f"{counted(rows, 'row')}. ",
                _EACH_ONCE,
            )
        values = table.column(first).values
        distinct = values.dtype.kind != "f" and values.is_unique and rows > 5
        if len(table.names) > 1 and first in keylike and distinct:
            counters = [*counters, first]
        if odd := [name for name in counters if not counts_up(table, name)]:
            fact = f"they are not those of {key!r}" if key else "the study has no key"
            raise BadInput(
                f"The column {odd[0]!r} of {table.path} looks like keys, but {fact}. Leave it out, "
                f"and keep the rows in the order of guard features.{comma_hint(table)}"
            )
        if key and len(table.names) == 1:
            before = table.cells(first).to_pandas().str.extract("^(.*),")[0]
            if before.isin(self._key_texts[0]).all() and before.is_unique:
                raise BadInput(
                    f"The lines of {table.path} seem to begin with keys, but its header has one "
                    f"name. Give it two, as in {key},prediction."
                )
        if key:
            table.say("no key, so the rows are in the order of guard features")
        return counters

    def _echoed_features(self, table: FileTable, chosen: Any) -> dict[Any, str]:
        """Map each column that was copied from `guard features` to the feature's name."""
        own = [name for name in self._written if name != self._key_name]
        given = [name for name in table.names if name not in (chosen, self._key_name)]
        in_r = {_name_in_r(name): name for name in own}
        found = {name: find_name(name, own) or in_r.get(name) for name in given}
        echoed = {name: feature for name, feature in found.items() if feature}
        if chosen is None and len(given) == 1 and echoed:
            # The predictions themselves may be named like a feature, as R's "x" is.
            ours, theirs = self._holdout_and_file_values(table, given[0], echoed[given[0]])
            return echoed if sorted(ours) == sorted(theirs) else {}
        return echoed if table.headed else {}

    def _renamed_features(self, table: FileTable, unassigned: list[Any]) -> list[tuple[Any, str]]:
        """Return the pairs of a column and a feature that could be one, as neither has repeats."""
        given = [
            name
            for name in unassigned
            if len(unassigned) > 1 and _is_unique_column(table.column(name))
        ]
        own = [
            name for name, column in self._written.items() if given and _is_unique_column(column)
        ]
        return list(itertools.product(given, own))

    def _holdout_and_file_values(self, table: FileTable, name: Any, own: str) -> list[list[str]]:
        """Return the holdout's feature `own` and the file's column `name`, each as texts."""
        pair = [self._written[own].values, table.column(name).values]
        if own == self.columns.time and pair[0].dtype.kind not in "iuf":
            # A spreadsheet spells dates in its own way.
            with suppress(BadInput):
                pair = [pd.Series(times.instants(containers.as_series(values))) for values in pair]
        return [texts.of_series(values).to_pylist() for values in pair]

    def _check_order(self, table: FileTable, pairs: list[tuple[Any, str]]) -> None:
        """Raise `BadInput` if a copied feature has the holdout's values in another order."""
        for name, own in pairs:
            ours, theirs = self._holdout_and_file_values(table, name, own)
            if ours != theirs and sorted(ours) == sorted(theirs):
                raise BadInput(
                    f"The column {name!r} shows that the rows of {table.path} are not in the "
                    "order of guard features. Keep that order, or give each row its key."
                )

    def _check_not_source(
        self, table: FileTable, echoed: dict[Any, str], unassigned: list[Any]
    ) -> None:
        """Raise `BadInput` if the file has just the columns of the one that was sealed.

        It may then be that very file, and scoring its labels as predictions would spend a look.
        """
        features = self._written.keys() - {self._key_name}
        whole = bool(features) and features == set(echoed.values())
        if (
            whole
            and len(unassigned) == 1
            and find_name(self.columns.target, unassigned) is not None
        ):
            raise BadInput(
                f"{table.path} has the same columns as the file that was sealed, so "
                f"{unassigned[0]!r} may hold the true labels. If it holds predictions, name it "
                "with --column."
            )


def _as_written(rows: RowSet) -> RowSet:
    """Return rows that are sealed by reference as `guard features` writes them, if it can."""
    if listed_rows.can_be_listed(rows):
        return listed_rows.listed(rows)
    return replace(rows, references=None)


def _order(where: str, positions: Positions, given: Any, own: Any) -> Positions:
    """Return the prediction's position for each holdout row, given each prediction's row or -1.

    Raise `BadInput`, with examples, if any key is missing, repeated or unknown.
    """
    counts = np.bincount(positions[positions >= 0], minlength=len(own))
    cases = {
        "missing": own[counts == 0],
        "repeated": own[counts > 1],
        "extra, and not in the holdout": given[positions < 0],
    }
    faults = [
        f"{counted(len(keys), 'key')} {fault} ({first_few(map(repr, keys[:4].tolist()), 3)})"
        for fault, keys in cases.items()
        if len(keys)
    ]
    if faults:
        raise BadInput(
            f"{where} does not match the holdout's {counted(len(own), 'row')}: it has "
            f"{'; '.join(faults)}. ",
            _EACH_ONCE if counts.any() else _NONE_KNOWN,
        )
    return np.argsort(positions)


def _has_whole_numbers(grid: layout.Grid) -> bool:
    """Return True if a cell below the first row is written like the 0 of pandas' header."""
    return any(
        pc.match_substring_regex(column[1:], r"^\s*-?\d+\s*$").true_count for column in grid.columns
    )


def _normalised_key(key: str) -> str:
    """Return one form of a key that other programs rewrite: 007 as 7, 7 as 7.0, 100000 as 1e+05."""
    if grouped := re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", key):
        return grouped[0].replace(",", "")
    if whole := re.fullmatch(r"\+?0*(\d+)(\.0*)?", key):
        return whole[1]
    if re.fullmatch(r"-?[\d]*\.?\d+([eE][-+]\d{1,3})?", key) and abs(float(key)) < 2**53:
        return repr(float(key)).removesuffix(".0")
    return re.sub(r"[ T]00:00:00$", "", key)


def _looks_like_row_id(table: FileTable, name: Any) -> bool:
    """Return whether a column is named like an id, has no name, or is a leading count."""
    if len(table.names) == 1:
        return False
    first = not table.headed and name == table.names[0] and counts_up(table, name)
    return first or str(name).startswith(UNNAMED) or folded(name) in _COUNTERS


def _is_unique_column(column: FileColumn) -> bool:
    """Return whether a column has no repeats and is not floats, so that it could identify rows."""
    values = column.values
    return values.dtype.kind != "f" and len(texts.of_series(values).unique()) == len(values)


def _name_in_r(name: str) -> str:
    """Return a column's name as R's read.csv would change it."""
    return re.sub(r"\W", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")
