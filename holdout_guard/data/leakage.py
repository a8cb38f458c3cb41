"""Finds leaks from holdouts into training: duplicate rows, shared groups and later times."""

import datetime as dt
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import is_counter, value_hashes
from holdout_guard.data.matching import duplicate_sets, surprising_duplicates
from holdout_guard.data.sources import containers, images, references
from holdout_guard.data.sources.cells import MISSING, read_cells
from holdout_guard.data.sources.column_view import spread, view_of
from holdout_guard.errors import Argument, Message
from holdout_guard.ledger.records import Leaks

_PERSON = re.compile(
    r"(.* )?(subject|subj|patient|person|participant|user|customer|client|student|speaker"
    r"|respondent|employee|member|household|account|author|driver|player|donor)"
    r" ?(id|no|nr|num|number|key|code|uuid|name)"
    r"|subject|subj|patient|person|participant|user|customer|client|speaker|respondent"
)
_DATE = re.compile(
    r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})([ T]\d\d?:\d\d.*)?",
)
_BIRTH = re.compile(r"birth|\bdob\b|\bborn\b")
_ROWS_PROBED = 100
_FEWEST_VALUES = 5
_COMMON_ROWS, _COMMON_SHARE = 10, 0.05
_IMAGES_PROBED = 2000


def leaks_between(train: RowSet, holdout: RowSet) -> tuple[Leaks, NDArray[np.bool_]]:
    """Count the leaks between training rows and a holdout.

    Also return a mask of the holdout's rows that have a duplicate in training which chance does not
    explain. Columns of row numbers are ignored, since they would hide every duplicate.
    """
    duplicates = _duplicates_of_training_rows(train, holdout)
    shared = later = 0
    if train.groups is not None and holdout.groups is not None:
        shared = len(np.intersect1d(value_hashes(train.groups), value_hashes(holdout.groups)))
    if train.time is not None and holdout.time is not None:
        later = int((train.time >= holdout.time.min()).sum())
    leaks = Leaks(int(duplicates.sum()), shared, later)
    if references.has_hashes(train.X):
        leaks = _with_lookalikes(leaks.replace(by_content=True), train, holdout, duplicates)
    return leaks, duplicates


def _with_lookalikes(
    leaks: Leaks, train: RowSet, holdout: RowSet, duplicates: NDArray[np.bool_]
) -> Leaks:
    """Add the holdout's images that look like a training image, and that rate within training.

    Distinct images can look alike too, so the count means little without the rate. The rate is of
    up to 2,000 images, each compared with those that a split could have put on the other side.
    """
    if train.references is None or holdout.references is None:
        return leaks
    trained, held = (rows.references["appearance"].to_numpy() for rows in (train, holdout))
    if not trained.any() or not held.any():
        return leaks
    families = train.clusters
    if families is None:
        families = pd.factorize(references.hashes_in(train.X))[0]
    alike = images.have_lookalikes(held, np.full(len(held), -1), trained, families)
    probed = spread(len(trained), _IMAGES_PROBED)
    rate = images.have_lookalikes(trained[probed], families[probed], trained, families).mean()
    return leaks.replace(
        lookalikes=int((alike & ~duplicates).sum()), training_lookalike_rate=float(rate)
    )


def _duplicates_of_training_rows(train: RowSet, holdout: RowSet) -> NDArray[np.bool_]:
    """Return which of the holdout's rows equal a training row, beyond what chance explains."""
    if references.has_hashes(train.X):  # Files or records with equal hashes are no coincidence.
        trained = set(references.hashes_in(train.X))
        return np.array([each in trained for each in references.hashes_in(holdout.X)], bool)
    counters = [name for name in _integer_columns(train.X) if _is_row_number(name, train, holdout)]
    train_features, holdout_features = (
        containers.without_columns(rows.X, counters) if counters else rows.X
        for rows in (train, holdout)
    )
    if not containers.length(holdout_features):
        return np.zeros(len(holdout), bool)
    return surprising_duplicates(train_features, holdout_features)


def copies_among(rows: RowSet) -> NDArray[np.int64] | None:
    """Return a code for each row, equal for copies of one record. Return None if there are none.

    Ten or more identical rows are a common value, and no copies, if their labels differ or if they
    are more than 5% of the data. Columns that follow from each other, such as a shop's town and
    size, would otherwise make every repeat look surprising. A table that is mostly common values
    has no copies. Rows that are sealed by reference are copies whenever their hashes are equal.
    """
    if references.has_hashes(rows.X):
        by_hash, distinct = pd.factorize(references.hashes_in(rows.X))
        return np.asarray(by_hash, np.int64) if len(distinct) < len(rows) else None
    counters = [name for name in _integer_columns(rows.X) if _is_row_number(name, rows)]
    codes = duplicate_sets(containers.without_columns(rows.X, counters) if counters else rows.X)
    if codes is None:
        return None
    sizes = np.bincount(codes)[codes]
    labels = pd.Series(value_hashes(rows.labels))
    mixed = labels.groupby(codes).transform("nunique").to_numpy() > 1
    common = (sizes >= _COMMON_ROWS) & (mixed | (sizes > _COMMON_SHARE * len(rows)))
    if common.mean() > 0.5 or (common | (sizes == 1)).all():
        return None
    return np.where(common, np.arange(len(rows)), codes)


def _integer_columns(features: Any) -> list[Any]:
    """Return the names of the columns that have an integer dtype."""
    dtypes = list(features.dtypes) if containers.is_frame(features) else []
    whole = {dtype for dtype in set(dtypes) if _is_integer(dtype)}
    named = zip(containers.column_names(features), dtypes, strict=True)
    return [name for name, dtype in named if dtype in whole] if whole else []


def _is_integer(dtype: object) -> bool:
    return str(dtype).lower().startswith(("int", "uint"))


def _is_row_number(name: Any, *partitions: RowSet) -> bool:
    """Return whether a column numbers the rows of these partitions, taken together."""
    columns = [partition.X[name] for partition in partitions]
    if not all(_is_integer(getattr(column, "dtype", "")) for column in columns):
        return False
    values = np.concatenate([np.asarray(column, dtype=np.float64) for column in columns])
    return pd.Index(values).is_unique and is_counter(values)


def split_hint(features: Any) -> Message | None:
    """Return advice to pass `groups` or `time` if a column seems to need it, or else None.

    A column suggests groups if it is named like a person's id and its values repeat. It suggests a
    time if a sample of 100 rows holds dates, unless it is named like a date of birth.
    """
    view = view_of(features)
    names = view.names or ()
    for position, name in enumerate(names):
        if _PERSON.fullmatch(_as_words(name)) and _is_repeating_id(view.column(position)):
            return (
                f'The column "{name}" looks like an id that repeats, so a random split puts one '
                "person in both the training rows and the test set, which makes the score too "
                "good. Pass ",
                Argument("groups", name),
                " to keep their rows together.",
            )
    rows = spread(view.rows, _ROWS_PROBED) if names else []
    positions = range(len(names))
    if containers.is_pandas_frame(features):  # Converting whole columns first would be slow.
        probed = view_of(containers.take(features, np.array(rows, np.intp))).columns(positions)
    else:
        probed = (column[rows] for column in view.columns(positions))
    for name, values in zip(names, probed, strict=True):
        if _are_dates(values) and not _BIRTH.search(_as_words(name)):
            return (
                f'The column "{name}" looks like a date, so a random split trains on the future, '
                "which makes the score too good. Pass ",
                Argument("time", name),
                " to test on the latest rows.",
            )
    return None


def _as_words(name: str) -> str:
    """Return a name such as "patientID" or "patient_id" as lower-case words with spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[a-z]+", spaced.casefold()))


def _is_repeating_id(column: Any) -> bool:
    """Return whether a column has five or more distinct values, and at least 10% are repeats."""
    hashes = read_cells(column, exact=True).hashes
    present = hashes[hashes != MISSING]
    return _FEWEST_VALUES <= len(pd.unique(present)) <= 0.9 * len(present)


def _are_dates(values: Any) -> bool:
    """Return whether all values that are present are dates, with at least five distinct ones."""
    if values.dtype.kind not in "MOU":
        return False
    present = values[~pd.isna(values)]
    dated = all(
        isinstance(value, dt.date | np.datetime64 | pd.Period)
        or (isinstance(value, str) and _DATE.fullmatch(value))
        for value in present
    )
    return dated and len(set(present)) >= _FEWEST_VALUES
