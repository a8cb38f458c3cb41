"""A table as the frame that is sealed, with what it takes to write its cells as they came."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from holdout_guard.data.files import names, texts
from holdout_guard.data.files.numerals import GAPS, is_numeral
from holdout_guard.data.files.table import Column, Table
from holdout_guard.data.labels import MOST_WHOLE_CLASSES
from holdout_guard.errors import BadInput, warn
from holdout_guard.records import Columns


def frame_of(table: Table, jobs: Columns, like: Sequence[Any] = ()) -> tuple[Any, Any]:
    """The frame, and the spelling of its cells where their values do not give it.

    Columns take the names in `like`, if theirs differ only in case or spacing. The spelling never
    has the target, since it is stored beside the features.
    """
    absent = set(like).difference(table.names)
    free = [name for name in table.names if name not in like] if absent else []
    known = {found: name for name in absent if (found := names.find(name, free)) is not None}
    table.say(*["column names in another case or spacing as the study's"] * bool(known))
    values, spelling = {}, {}
    for own in table.each_name():
        name = known.get(own, own)
        column = _for_job(table, own, name, jobs)
        values[name] = column.values
        if column.text is not None and name != jobs.target:
            same = pc.equal(column.text, texts.of_series(column.values))
            if same.false_count:
                cells = pc.if_else(same, texts.scalar(None), column.text)
                spelling[name] = pd.arrays.ArrowExtensionArray(cells)
    # Without the target's name, any column might turn out to hold the labels.
    keep = spelling and jobs.target is not None
    return pd.DataFrame(values), pd.DataFrame(spelling) if keep else None


def _for_job(table: Table, own: Any, name: Any, jobs: Columns) -> Column:
    if name == jobs.target:
        return labels_of(table, own)
    if name == jobs.time:
        return table.moments(own)
    if name in (jobs.key, jobs.groups):
        return _identifiers(table, own)
    column = table.column(own)
    if column.misfit is not None:
        table.say(f"{own!r} as text, since {_misfit(column)}")
    return column


def labels_of(table: Table, name: Any) -> Column:
    column = table.column(name, verbatim=True)
    if column.text is None or column.values.dtype.kind in "biuf":
        return _whole(column)
    counts = column.values.value_counts()
    if column.misfit is not None:
        numbers = counts[[is_numeral(label) for label in counts.index]]
        if len(numbers) > MOST_WHOLE_CLASSES or counts.sum() - numbers.sum() == 1:
            raise BadInput(
                f"The target {name!r} of {table.path} holds numbers, but {_misfit(column)}. Mend "
                "that cell, or drop its row."
            )
    spellings = Counter(names.folded(label) for label in counts.index if not is_numeral(label))
    if alike := [label for label in counts.index if spellings[names.folded(label)] > 1]:
        fact = f"The target {name!r} of {table.path} has the labels {sorted(alike)[:6]}"
        if len(spellings) == 2:
            raise BadInput(f"{fact}, which look like one class. Spell each class in one way.")
        warn(f"{fact}, which are taken as different classes. If they are one, spell them alike.")
    if gaps := sorted(GAPS.intersection(counts.index)):
        warn(
            f"In the target {name!r}, {' and '.join(map(repr, gaps))} ({counts[gaps].sum()} rows) "
            "read like missing labels, and are taken as values. If they are missing, drop those "
            "rows."
        )
    return column


def _identifiers(table: Table, name: Any) -> Column:
    """Numbers only if that tells apart all that the text does: 1.1 and 1.10 are two keys."""
    column, cells = table.column(name, verbatim=True), table.cells(name)
    if column.text is None:
        return column
    merged = column.values.nunique(dropna=False) < len(cells.unique())
    if column.values.dtype.kind == "f" and (merged or column.values.isna().any()):
        whole = (column.values % 1 == 0).all() and column.values.abs().max() < 2**53
        if not whole:
            return Column(texts.without(cells, GAPS).to_pandas(), column.text)
    return _whole(column)


def _whole(column: Column) -> Column:
    """Labels and keys are the same whether they were saved as 1 or as 1.0."""
    values = column.values
    if column.text is None or values.dtype.kind != "f":
        return column
    whole = (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return Column(values.astype(np.int64), column.text) if whole else column


def _misfit(column: Column) -> str:
    assert column.misfit is not None
    return f"row {column.misfit + 1} of the data has {column.values.iloc[column.misfit]!r}"
