"""Turns rows that have been assigned to partitions into the `DataVersion` that is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import leakage, splits
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.given_rows import GivenRows
from holdout_guard.data.matching import column_holding, sketch_of
from holdout_guard.data.sources import containers
from holdout_guard.data.sources.cells import Hashes
from holdout_guard.data.splits import TEST, TRAIN
from holdout_guard.errors import SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import DataFingerprints, DataVersion, ScoringRules, StoredRows
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service import stored_rows
from holdout_guard.service.seal.assignment import RESPLIT, Placement
from holdout_guard.service.seal.identify import Recognised


@dataclass(frozen=True)
class BuiltVersion:
    """A data version, the blobs that the ledger still lacks for it, and its training rows."""

    version: DataVersion
    blobs: list[Encrypted]
    train: RowSet


def build(
    ledger: Ledger,
    name: str,
    given: GivenRows,
    placement: Placement,
    holdouts: Sequence[str],
    rules: ScoringRules,
    fingerprints: Callable[[], DataFingerprints],
    seals: Sequence[ev.Sealed],
    recognised: Recognised | None,
) -> BuiltVersion:
    """Build the data version of rows that have their partitions. Nothing is written yet.

    Args:
        ledger: Where earlier blobs are read from.
        name: The study's name, for messages.
        given: The rows of this call.
        placement: Each row's partition and id.
        holdouts: The names of the split's holdouts, the test set first.
        rules: The task and its classes.
        fingerprints: Returns the data's fingerprints. It is called last, as it may wait for them.
        seals: Earlier seals, whose blobs are reused where the content is the same.
        recognised: The match with the stored rows, if the split exists already.

    Raises:
        SealConflict: The data has no training row, or lacks a holdout that no longer fits it.
    """
    known = [p for s in seals for p in (s.version.train, *s.version.holdouts.values())]
    # The notes need memory too, so they come before the rows are copied.
    source, notes = given.source, (*placement.notes, *_class_notes(given.rows, placement, rules))
    train, train_content = _partition_rows(given, placement, TRAIN)
    if not len(train):
        raise SealConflict(
            f'The data holds none of the training rows of "{name}". Pass the whole data set, as '
            "you did when you first sealed it.",
            *RESPLIT,
        )
    train, _ = _with_first_y_true(train, rules)
    stored, blobs, unchanged = {}, [], {}
    for partition, holdout in enumerate(holdouts, start=TEST):
        if (placement.partitions == partition).any():
            rows, content = _partition_rows(given, placement, partition)
            stored[holdout], new_blobs = holdout_part(ledger, train, rows, rules, known, content)
            blobs += new_blobs
            del rows  # Before the training rows are packed, which is the peak of memory.
        else:
            assert recognised is not None
            unchanged[holdout] = _unchanged_holdout(name, holdout, train, recognised)
    sketch = sketch_of(given.rows, np.flatnonzero(placement.partitions == TRAIN))
    train_part, new_blobs = stored_rows.store(
        ledger, train, rules.classes, known, sealed=False, sketch=sketch, content=train_content
    )
    data_fingerprints = fingerprints()
    stored = {
        h: unchanged.get(h) or stored[h].replace(fingerprints=data_fingerprints) for h in holdouts
    }
    unnamed = given.columns.target is None and containers.is_frame(train.X)
    if unnamed and (column := column_holding(train.X, train.labels)):
        notes += (
            f"The column {column!r} holds the target, so a model could read the answers from it, "
            "and every score would be too good. Drop it, or name it as the target.",
        )
    return BuiltVersion(
        DataVersion(source, given.columns, train_part, stored, notes), blobs + new_blobs, train
    )


def holdout_part(
    ledger: Ledger,
    train: RowSet,
    rows: RowSet,
    rules: ScoringRules,
    known: Sequence[StoredRows],
    content: Hashes | None = None,
) -> tuple[StoredRows, list[Encrypted]]:
    """Return the record and new blobs of a holdout's rows, with their leaks into training."""
    found, duplicates = leakage.leaks_between(train, rows)
    rows, relabelled = _with_first_y_true(rows, rules)
    record, blobs = stored_rows.store(
        ledger,
        replace(rows, duplicates=duplicates),
        rules.classes,
        known,
        sealed=True,
        content=content,
    )
    return record.replace(relabelled=relabelled, leaks=found), blobs


def differing(old: NDArray[Any], new: NDArray[Any]) -> int:
    """Count the class codes or numbers that changed by more than a cast to float32 would."""
    return int((~np.isclose(old, new, rtol=1e-6, atol=0)).sum())


def _with_first_y_true(rows: RowSet, rules: ScoringRules) -> tuple[RowSet, int]:
    """Fill in `first_y_true` for new rows, and count the rows whose label has changed since."""
    task = task_of(rules)
    y_true = task.as_numbers(task.encode(rows.targets))
    first = y_true if rows.first_y_true is None else rows.first_y_true
    first = np.where(np.isnan(first), y_true, first)
    return replace(rows, first_y_true=first), differing(first, y_true)


def _partition_rows(
    given: GivenRows, placement: Placement, partition: int
) -> tuple[RowSet, Hashes | None]:
    """Return one partition's rows, sorted by time if they have one, and then by id.

    Their fingerprints come with them, if the given rows have those.
    """
    positions = np.flatnonzero(placement.partitions == partition)
    time = placement.extras.get("time", given.rows.time)
    sort_keys = [placement.ids[positions]]
    if time is not None:
        sort_keys.append(time[positions])  # The last key is the primary one.
    positions = positions[np.lexsort(sort_keys)]
    placed_fields = {"trained": np.zeros(len(placement.ids), bool)} | placement.extras
    extras = {
        name: containers.take(values, positions)
        for name, values in placed_fields.items()
        if values is not None
    }
    if "clusters" in extras:
        extras["clusters"] = splits.clusters_of(extras["clusters"])
    rows = replace(given.take(partition, positions), ids=placement.ids[positions], **extras)
    return rows, given.fingerprints_at(positions)


def _unchanged_holdout(
    name: str, holdout: str, train: RowSet, recognised: Recognised
) -> StoredRows:
    """Return the stored rows of a holdout of which this data has no row.

    Raise `SealConflict` if the columns or the label encoding have changed, since a model of the new
    training rows could not be scored on the stored ones.
    """
    same_columns = containers.row_shape(train.X) == containers.row_shape(recognised.known.rows.X)
    if recognised.purged:
        raise SealConflict(
            f'The data has no row of the holdout "{holdout}" of "{name}", whose stored rows were '
            "purged. Pass the sealed rows too.",
            *RESPLIT,
        )
    if not same_columns or recognised.match.recoding:
        raise SealConflict(
            "The data has other columns or labels than before, and no row of the holdout "
            f'"{holdout}" of "{name}". Pass the whole data set, with the sealed rows prepared in '
            "the same way as the others.",
            *RESPLIT,
        )
    return recognised.sealed.version.holdouts[holdout]


def _class_notes(rows: RowSet, placement: Placement, rules: ScoringRules) -> list[str]:
    """Return warnings about classes that are never tested or never trained on."""
    if not rules.classes:
        return []
    codes, size = task_of(rules).encode(rows.labels), len(rules.classes)
    overall = np.bincount(codes[placement.partitions >= TRAIN], minlength=size)
    trained = np.bincount(codes[placement.partitions == TRAIN], minlength=size)
    single = (overall == 1) & (trained == 1)
    untrained = (overall > 0) & (trained == 0)
    cases = {
        "one member only, which stays in training, so the class is never tested": single,
        "no training row, so no model can predict it": untrained,
    }
    return [
        f"Each of these classes has {fact}: "
        f"{[rules.classes[c] for c in np.flatnonzero(which)[:10]]}."
        for fact, which in cases.items()
        if which.any()
    ]
