"""The data source for a table in a file: CSV, Parquet, JSON lines or a workbook.

A column's type depends on its role. Labels and keys stay text where numbers would merge two.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from holdout_guard.data.files import texts
from holdout_guard.data.files.layout import UNNAMED, find_name
from holdout_guard.data.files.numerals import GAPS, MISSING, is_numeral
from holdout_guard.data.files.options import Options
from holdout_guard.data.files.reading import read_table
from holdout_guard.data.files.table import FileColumn, FileTable, tracked
from holdout_guard.data.labels import MOST_WHOLE_CLASSES
from holdout_guard.data.sources.protocol import Manifest, SourceRequest
from holdout_guard.data.sources.table import TableSource
from holdout_guard.errors import BadInput, warn
from holdout_guard.ledger.records import Columns
from holdout_guard.text import counted

_AMOUNT = re.compile(r"[-(]?[$€£¥] ?-?[\d.,]+\)?|-?[\d.,\s]+[$€£¥%]")


class TableFileSource(TableSource):
    """A file's table, read into a pandas frame that the ledger copies."""

    kind = "table file"

    def __init__(self, table: FileTable, request: SourceRequest) -> None:
        self._path, self._roles = str(table.path), request.roles
        if request.text_columns is None:  # A holdout takes the training rows' names instead.
            self._roles = _roles_as_spelt_in(table, request.roles)
        frame, self._file_text = _frame_of(
            table, self._roles, request.text_columns, request.freeform
        )
        pa.default_memory_pool().release_unused()  # Typing the columns made copies of them.
        super().__init__(frame)

    @classmethod
    def open(cls, data: Any, request: SourceRequest) -> Self | None:
        if isinstance(data, str | os.PathLike):
            wanted = [str(name) for name in request.roles.as_dict().values() if name is not None]
            data = read_table(data, Options(), wanted)
        return cls(data, request) if isinstance(data, FileTable) else None

    def manifest(self) -> Manifest:
        return replace(
            super().manifest(), roles=self._roles, file_text=self._file_text, path=self._path
        )


def _roles_as_spelt_in(table: FileTable, roles: Columns) -> Columns:
    """Return the roles with each name in the letter case and spacing of the file's header."""
    named = {role: name for role, name in roles.as_dict().items() if name is not None}
    found = {role: table.find(name) for role, name in named.items()}
    return Columns(**named | {role: name for role, name in found.items() if name is not None})


def _frame_of(
    table: FileTable, roles: Columns, text_columns: Mapping[Any, bool] | None, freeform: bool
) -> tuple[Any, Any]:
    """Return the table as a frame, and a frame of the cells' text where values do not give it.

    The second frame is None if there is no such cell. It never has the target, because it is stored
    with the features. For a holdout, `text_columns` has the training rows' columns, whose names and
    types the frame then takes.
    """
    taken = (
        {name: name for name in table.names}
        if text_columns is None
        else _study_names(table, roles, text_columns)
    )
    values, file_text = {}, {}
    for file_name, name in tracked(list(taken.items()), "Typing columns", table.size):
        as_given = freeform and name == roles.target
        # A study that has a nested field as JSON text gets its new rows in that form too.
        is_feature = name not in roles.as_dict().values()
        as_given |= (
            file_name in table.nested
            and is_feature
            and not (text_columns and text_columns.get(name))
        )
        column = (
            table.answers(file_name) if as_given else _typed_for_role(table, file_name, name, roles)
        )
        if text_columns and text_columns.get(name) and name not in (roles.key, roles.time):
            column = _as_text(table, file_name, column)
        values[name] = column.values
        if column.text is not None and name != roles.target:
            same = pc.equal(column.text, texts.of_series(column.values))
            if same.false_count:
                cells = texts.nulled(column.text, same.fill_null(True))
                file_text[name] = pd.arrays.ArrowExtensionArray(cells)
    # Without the target's name, any column might turn out to hold the labels.
    keep = bool(file_text) and roles.target is not None
    return pd.DataFrame(values), pd.DataFrame(file_text) if keep else None


def _study_names(table: FileTable, roles: Columns, features: Collection[Any]) -> dict[Any, Any]:
    """Map the name of each column to take from the file to the study's name for that column.

    Names match whatever their letter case and spacing. Further columns are dropped, provided that
    the file has all that the study needs.
    """
    wanted = {*features, *roles.as_dict().values()} - {None}
    free = [name for name in table.names if name not in wanted]
    absent = wanted.difference(table.names)
    known = {found: name for name in absent if (found := find_name(name, free)) is not None}
    if known:
        table.say("column names in another case or spacing as the study's")
    taken = {name: known.get(name, name) for name in table.names}
    extra = [name for name in free if name not in known]
    # Where a column is lacking too, the refusal will name both.
    if extra and features and {*features, roles.target} <= set(taken.values()):
        table.say(f"without the columns {extra[:10]}, which the study does not have")
        return {file_name: name for file_name, name in taken.items() if name in wanted}
    return taken


def _typed_for_role(table: FileTable, file_name: Any, name: Any, roles: Columns) -> FileColumn:
    """Read the column `file_name` with the type that suits the role of the study's `name`."""
    if name == roles.target:
        return labels_of(table, file_name)
    if name == roles.time:
        return table.moments(file_name)
    if name in (roles.key, roles.groups):
        return _identifiers(table, file_name)
    column = table.column(file_name)
    if str(file_name).startswith(UNNAMED):
        table.say(f"a column without a name as the feature {file_name!r}")
    if column.misfit is not None:
        table.say(f"{file_name!r} as text, since {_describe_misfit(column)}")
    return column


def _as_text(table: FileTable, name: Any, column: FileColumn) -> FileColumn:
    """Return a numeric column as text, for a study in which that column is text.

    The postcodes in a small holdout may all look like numbers, though the training rows' do not.
    """
    if column.text is None or column.values.dtype.kind not in "biuf":
        return column
    cells = texts.without(table.cells(name), texts.of_strings(MISSING))
    return FileColumn(cells.to_pandas(), table.cells(name))


def labels_of(table: FileTable, name: Any) -> FileColumn:
    """Read a column as labels, and warn of labels that may stand for one class or for none.

    Raises:
        BadInput: The labels are numbers with a faulty cell, or amounts with a currency sign,
            or two classes of which one is written in several ways.
    """
    column = table.column(name, verbatim=True)
    if column.text is None or column.values.dtype.kind in "biuf":
        _refuse_merged_codes(table, name, column)
        return _as_integers_if_whole(column)
    counts = column.values.value_counts()
    if column.misfit is not None:
        numbers = counts[[is_numeral(label) for label in counts.index]]
        if len(numbers) > MOST_WHOLE_CLASSES or counts.sum() - numbers.sum() == 1:
            raise BadInput(
                f"The target {name!r} of {table.path} holds numbers, but "
                f"{_describe_misfit(column)}. Mend that cell, or drop its row."
            )
    plain = {label: label.casefold().rstrip(".") for label in counts.index}
    forms = Counter(plain.values())
    if len(plain) > MOST_WHOLE_CLASSES and all(map(_AMOUNT.fullmatch, plain)):
        raise BadInput(
            f"The target {name!r} of {table.path} holds amounts with a currency or percent sign, "
            "which would be taken as classes. Save them as plain numbers."
        )
    if alike := [label for label, form in plain.items() if forms[form] > 1]:
        fact = f"The target {name!r} of {table.path} has the labels {sorted(alike)[:6]}"
        if len(forms) == 2:
            raise BadInput(f"{fact}, which look like one class. Spell each class in one way.")
        warn(f"{fact}, which are taken as different classes. If they are one, spell them alike.")
    if gaps := sorted(plain.keys() & (MISSING | {"None"})):
        warn(
            f"The target {name!r} has {' or '.join(map(repr, gaps))} in "
            f"{counted(int(counts[gaps].sum()), 'row')}. Those cells are taken as values. If they "
            "stand for missing labels, drop their rows."
        )
    return column


def _refuse_merged_codes(table: FileTable, name: Any, column: FileColumn) -> None:
    """Raise `BadInput` if class codes such as 1.1 and 1.10 would be read as one number."""
    values = column.values
    if column.text is None or values.dtype.kind != "f" or values.nunique() > MOST_WHOLE_CLASSES:
        return
    fractions = (values % 1 > 0).to_numpy()
    if values[fractions].nunique() < len(table.cells(name).filter(fractions).unique()):
        raise BadInput(
            f"The target {name!r} of {table.path} spells a number in two ways, like 1.1 and 1.10. "
            "If they are two classes, put a letter before each. If not, spell them alike."
        )


def _identifiers(table: FileTable, name: Any) -> FileColumn:
    """Read keys or groups as numbers, or as text if numbers would merge some, as 1.1 and 1.10."""
    column, cells = table.column(name, verbatim=True), table.cells(name)
    if column.text is None:
        return column
    if column.values.dtype.kind == "f":
        merged = column.values.nunique(dropna=False) < len(cells.unique())
        whole = (column.values % 1 == 0).all() and column.values.abs().max() < 2**53
        # A program that writes an exponent gives it a sign, so 12E3 is a code.
        coded = pc.match_substring_regex(cells, r"[eE]\d").true_count
        if coded or (not whole and (merged or column.values.isna().any())):
            return FileColumn(texts.without(cells, texts.of_strings(GAPS)).to_pandas(), column.text)
    return _as_integers_if_whole(column)


def _as_integers_if_whole(column: FileColumn) -> FileColumn:
    """Convert floats to integers if all are whole, so that 1 and 1.0 in files are the same."""
    values = column.values
    if column.text is None or values.dtype.kind != "f":
        return column
    whole = (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return FileColumn(values.astype(np.int64), column.text) if whole else column


def _describe_misfit(column: FileColumn) -> str:
    """Say which cell keeps a column from being numbers, for a message."""
    assert column.misfit is not None
    return f"row {column.misfit + 1} of the data has {column.values.iloc[column.misfit]!r}"
