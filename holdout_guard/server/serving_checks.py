"""Finds the studies whose rows would give labels away, even in a secret order."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import listed_rows
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.sources import containers
from holdout_guard.ledger.history import History
from holdout_guard.service.backend import Backend
from holdout_guard.service.training_set import TrainingSet

_FEWEST_ROWS = 30
"""Fewer training rows than this may be in the order of their labels by chance."""
_MOST_DISORDER = 0.1
"""An order nearly determines the labels if neighbours differ by this fraction of chance or less."""
_FEWEST_CHANCE_CHANGES = 5
"""Rows whose class would change less often than this in a random order may be sorted by chance."""
_LONGEST_ID = 200
"""How many characters of a text are sorted by."""
_SEAL_SECRETLY = 'seal it again with --secret-split --resplit "to serve it"'


def why_not_served(history: History, study: Backend) -> str | None:
    """Return why no row of the study may be served, if it would give away another's labels."""
    own, current = study.sealed, {name: history.seals[name][-1] for name in history.studies}
    latest = [s for _, s in history.numbered_seals if s.split.lineage == own.split.lineage][-1]
    if latest.split.id != own.split.id:
        return (
            f'"{study.name}" is not served: its data was split anew under another name, so its '
            "training rows may be sealed now. Ask the owner for the newer study."
        )
    for other in current.values():
        if history.holds_target(own, other):
            return (
                f'"{study.name}" is not served: one of its features is the target of another '
                "study. The owner can drop that column, or archive the other study."
            )
    return None


def why_keys_tell_labels(history: History, study: Backend) -> str | None:
    """Return why the study cannot be served with its real keys, or None if it can."""
    if study.training_set().rows.time is not None:
        return None
    training = study.training_set()
    keys = training.rows.key
    if keys is None and containers.has_index(training.rows.X):
        keys = training.rows.X.index
    keys_tell = keys is not None and _order_tells_labels(np.asarray(keys), training)
    if keys_tell or _is_sorted_by_label(training):
        return (
            f'"{study.name}" is not served with --show-keys: its rows were sorted by their labels, '
            "which the keys may give away. The owner can serve it without --show-keys."
        )
    if _was_drawn_from_seed(history, study):
        return (
            f'"{study.name}" is not served with --show-keys: it was split with a known seed, and '
            "whoever has the keys can repeat that draw. The owner can serve it without "
            f"--show-keys or, before anyone has its rows, {_SEAL_SECRETLY}."
        )
    return None


def why_a_feature_tells_labels(history: History, study: Backend) -> str | None:
    """Return why the study cannot be served, if a feature tells what the real keys would.

    That includes a study whose features the ledger does not have.
    """
    training = study.training_set()
    rows, structure = training.rows, training.structure
    if not listed_rows.can_be_listed(rows):
        return (
            f'"{study.name}" is not served: its rows are in a data set in the memory of the '
            "process that sealed it. The owner can seal them as a table or as a folder of files."
        )
    if structure.strata is None or structure.time is not None or len(rows) < _FEWEST_ROWS:
        return None
    refusal = f'"{study.name}" is not served: its feature'
    remedy = "The owner can seal it again with --key {}, or without that column"
    if _is_sorted_by_label(training) and (name := _row_number_column(rows)) is not None:
        return f"{refusal} {name!r} numbers rows that were sorted by class. {remedy.format(name)}."
    # A seed draws each row by its key, or else by its number. Each class is cut at its own place
    # in the drawn order, so between two cuts a row's partition tells its class.
    if structure.clusters is not None or not _was_drawn_from_seed(history, study):
        return None
    name = _row_number_column(rows) if rows.key is None else _key_column(rows)
    if name is None:
        return None
    return (
        f"{refusal} {name!r} identifies the rows, so anyone could repeat its split by class. "
        f"{remedy.format(name)}, or {_SEAL_SECRETLY}."
    )


def why_a_feature_may_be_an_id(study: Backend, allowed: Collection[str]) -> str | None:
    """Return a question for the owner, if the order of an id-like feature tells the labels.

    The rows cannot show whether such a column is an id or a real predictor. `allowed` has the
    names of those that the owner has called predictors.
    """
    training = study.training_set()
    for name, values in _columns(training.rows):
        if str(name) not in allowed and _order_tells_labels(values, training):
            return (
                f'"{study.name}" is not served: sorting the rows by the feature {name!r} nearly '
                "sorts their labels, so a modeller could copy a neighbouring row's label. If it "
                f"is an id, the owner can seal the study again with --key {name}, or without that "
                f"column. If it is a real predictor, the owner can serve it with --allow-feature "
                f"{name}."
            )
    return None


def _order_tells_labels(values: NDArray[Any], training: TrainingSet) -> bool:
    """Return True if the values could be ids, and rows with neighbouring values have like labels.

    Whole numbers, texts and times could be ids if at least half of them are distinct.
    """
    if values.ndim != 1:
        return False
    known = pd.Series(values).dropna().infer_objects()
    if known.dtype.kind == "f" and (known % 1 != 0).any():
        return False
    if known.dtype.kind not in "iufM":
        if pd.api.types.infer_dtype(known) not in ("string", "integer", "mixed-integer", "date"):
            return False
        known = known.map(lambda value: str(value)[:_LONGEST_ID])
    distinct = known.drop_duplicates()
    if len(distinct) < max(_FEWEST_ROWS, len(known) / 2):
        return False
    orders = [distinct.sort_values().index.to_numpy()]
    if distinct.dtype.kind not in "iufM":
        orders.append(distinct.map(_with_padded_numbers).sort_values().index.to_numpy())
    time = training.structure.time
    # If the order is that of time, every sealed row comes after all training rows.
    if time is not None and any(pd.Index(time[order]).is_monotonic_increasing for order in orders):
        return False
    labels = training.task.as_numbers(training.y_true)
    are_amounts = training.task.rules.task in ("regression", "multioutput")
    is_ordered = _amounts_are_ordered if are_amounts else _classes_are_ordered
    return any(is_ordered(labels[order]) for order in orders)


def _with_padded_numbers(text: str) -> str:
    """Return the text in a form that sorts "C9" before "C10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def _classes_are_ordered(labels: NDArray[Any]) -> bool:
    """Return True if the class changes from row to row far less often than in a random order."""
    sizes = np.unique(labels, return_counts=True)[1]
    unavoidable = len(sizes) - 1
    by_chance = len(labels) - sizes @ sizes / len(labels) - unavoidable
    changes = np.count_nonzero(labels[1:] != labels[:-1]) - unavoidable
    return bool(by_chance >= _FEWEST_CHANCE_CHANGES and changes <= _MOST_DISORDER * by_chance)


def _amounts_are_ordered(labels: NDArray[Any]) -> bool:
    """Return True if neighbours' ranks differ far less than by chance (von Neumann's ratio)."""
    ranks = pd.Series(labels).rank().to_numpy()
    return bool(np.mean(np.diff(ranks) ** 2) < _MOST_DISORDER * 2 * ranks.var())


def _row_number_column(rows: RowSet) -> Any:
    """Return the name of a feature that counts the source's rows from any start, or None."""
    steps = np.diff(np.asarray(rows.ids))
    for name, values in _columns(rows):
        is_numeric = values.ndim == 1 and values.dtype.kind in "iuf"
        if is_numeric and np.array_equal(np.diff(values), steps):
            return name
    return None


def _key_column(rows: RowSet) -> Any:
    """Return the name of a feature that repeats the key, as after `key=data["id"]`, or None."""
    keys = pd.Series(rows.key)
    vectors = ((name, values) for name, values in _columns(rows) if values.ndim == 1)
    return next((name for name, values in vectors if keys.equals(pd.Series(values))), None)


def _columns(rows: RowSet) -> Iterator[tuple[Any, NDArray[Any]]]:
    """Yield each feature's name and values. The columns of an array are named by number."""
    if isinstance(rows.X, np.ndarray) and rows.X.ndim == 2:
        return enumerate(rows.X.T)
    return ((name, containers.as_array(rows.X[name])) for name in containers.column_names(rows.X))


def _was_drawn_from_seed(history: History, study: Backend) -> bool:
    """Return True if any of the study's holdouts was drawn from a seed that is not secret."""
    own = study.sealed.split
    # A period takes over the unviewed holdouts of earlier draws.
    holdouts = {id_ for spec in own.holdouts for id_ in (spec.id, *spec.continues)}
    splits = (sealed.split for sealed in history.lineage_seals(own.lineage))
    plans = (split.plan for split in splits if any(h.id in holdouts for h in split.holdouts))
    return any((plan.test_size or plan.reserve_size) and not plan.secret for plan in plans)


def _is_sorted_by_label(training: TrainingSet) -> bool:
    """Return True if the labels come in one block each, or only rise or only fall."""
    numbers = training.task.as_numbers(training.y_true)
    if len(numbers) < _FEWEST_ROWS or len(np.unique(numbers)) == 1:
        return False
    steps = np.sign(np.diff(numbers))
    if training.task.has_classes:
        return bool(np.count_nonzero(steps) < len(np.unique(numbers)))
    return bool((steps >= 0).all() or (steps <= 0).all())
