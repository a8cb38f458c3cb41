"""The splits that only the witness files know, as they apply to the rows of one call."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.data.committed_rows import CommittedMatch, CommittedRows, match_committed
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import fingerprints_of, is_counter, value_hashes
from holdout_guard.data.given_rows import GivenRows
from holdout_guard.data.splits import TRAIN, WITHHELD, Partitions
from holdout_guard.errors import Argument, LedgerError, SealConflict
from holdout_guard.ledger.history import History
from holdout_guard.ledger.records import DataFingerprints, Split
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.witness import split_files
from holdout_guard.ledger.storage.witness.lines import RowHashFile, StudyOutline, WitnessLine
from holdout_guard.ledger.storage.witness.log import read_project
from holdout_guard.ledger.storage.witness.relevance import same_data

_MOST_DOUBTFUL = 0.05
_SIZE_TOLERANCE = 0.1
_CLASS_TOLERANCE = 0.02
_CLEANED_CLASS_TOLERANCE = 0.1
"""How far dropping rows may move the class fractions of a target that has another name."""
_FEWEST_DISTINCT = 0.9
"""If fewer of a table's rows are distinct, a few equal rows in other data are no evidence."""


@dataclass(frozen=True, eq=False)
class CommittedSplit:
    """A split with this target that the ledger lacks, and that has sealed some of today's rows."""

    study: str
    split: Split
    """The split as it was sealed. A ledger that adopts it keeps its id and its holdouts' ids."""
    partitions: Partitions
    """For each of today's rows: TEST or RESERVE if sealed, WITHHELD if it may be, or TRAIN."""
    same_data: bool
    """Whether today's rows are that split's data, so that a first seal adopts the split."""
    rows: CommittedRows
    trained: NDArray[np.bool_]
    """Those of today's rows that were its training rows, as far as its filter tells."""
    doubtful: NDArray[np.bool_]
    """Those of today's rows that may be its sealed rows after an edit."""
    added: NDArray[np.bool_]
    """The rows that its filter does not know, in a table that has some of its training rows."""
    unplaced: NDArray[np.bool_]
    """The rows that are not proven to be its sealed rows or its training rows."""
    superseded: bool = False
    """Whether a re-split or a later period has replaced it. `holders` may still list it."""
    unmatched: bool = False
    """Whether the data looks like today's, though the rows cannot be matched one by one."""
    is_own: bool = False
    """Whether a study with today's name has had this split."""
    has_copies: bool = False
    """Whether a sealed row has unsealed duplicates, so that its hash does not say which it is."""


@dataclass(frozen=True)
class _Candidate:
    """The line of a split that the ledger lacks, and its parts."""

    line: WitnessLine
    outline: StudyOutline
    file: RowHashFile


_TargetTest = Callable[[_Candidate, str, GivenRows, DataFingerprints], bool]


def find(place: Place, history: History, name: str, given: GivenRows) -> list[CommittedSplit]:
    """Return the committed splits that have or may have sealed any of these rows, oldest first.

    A first seal adopts the latest one with `same_data` that fits its arguments. The sealed rows of
    the others are kept out of training, while any study still uses those splits.

    Raises:
        LedgerError: The file of a split that may concern these rows is damaged or missing.
    """
    return list(_find(place, history, name, given, _has_target))


def renamed_target_error(
    place: Place, history: History, name: str, given: GivenRows
) -> SealConflict | None:
    """Return the question for a committed split's rows, if today's target may be its target.

    No label is committed, so only the user can tell a renamed target from another one.
    """
    for each in _find(place, history, name, given, _may_be_renamed_target):
        if each.same_data:
            return SealConflict(
                f'These are the rows of the study "{each.study}" in the project\'s witness file, '
                "which records what other clones have sealed. That study's target had another "
                "name. If the target is the same, use that study's name, or give the column its "
                "earlier name. If it is another target, say so on the record: ",
                *(Argument("unrelated", "your reason"), "."),
            )
    return None


def _find(
    place: Place, history: History, name: str, given: GivenRows, has_target: _TargetTest
) -> Iterator[CommittedSplit]:
    lines = sorted((x for x in read_project(place) if x.outline), key=lambda x: x.at or "")
    by_split: dict[str, list[_Candidate]] = {}
    latest: dict[str, str] = {}
    for line in lines:
        assert line.outline is not None
        split, file = line.outline.split, line.outline.row_hashes
        if file and split.holdouts[0].id not in history.holdouts:
            by_split.setdefault(split.id, []).append(_Candidate(line, line.outline, file))
    if not by_split:
        return
    splits = {line.outline.split.id: line.outline.split for line in lines if line.outline}
    for split in splits.values():
        latest[split.lineage] = split.id

    fingerprints = fingerprints_of(name, given.columns.target, given.rows)
    for candidates in by_split.values():
        if any(has_target(each, name, given, fingerprints) for each in candidates):
            candidate, rows = _load(place, candidates)
            is_superseded = latest[candidate.outline.split.lineage] != candidate.outline.split.id
            is_own = any(each.line.study == name for each in candidates)
            is_alike = any(same_data(fingerprints, each.line.data) for each in candidates)
            if compared := _compare(candidate, rows, given, is_own, is_alike, is_superseded):
                yield compared


def holders(place: Place, history: History, *, other_than: str) -> dict[str, str]:
    """Return the splits in use by studies that the ledger lacks: a study's name by the split's id.

    Two studies can share a split, so one's re-split does not release the rows of the other.
    """
    lines = sorted(read_project(place), key=lambda line: line.at or "")
    latest = {line.study: line.outline.split for line in lines if line.outline}
    periods: dict[str, int] = {}
    for split in latest.values():
        periods[split.lineage] = max(periods.get(split.lineage, 0), split.period_number)
    return {
        split.id: study
        for study, split in latest.items()
        if study != other_than
        and study not in history.seals
        and split.period_number == periods[split.lineage]
    }


def unmatched_error(committed: CommittedSplit) -> SealConflict:
    """Return the question for data that may be a committed split's, but cannot be matched."""
    if committed.rows.keys:
        advice = "If it is that data, use that study's name, and the same "
    else:
        advice = (
            "If it is that data, first seal it as it was before it was edited, or have whoever "
            "has the ledger seal it and commit the result, and from then on use the same "
        )
    return SealConflict(
        f'This looks like the data of the study "{committed.study}" in the project\'s witness '
        "file, which records what other clones have sealed. Its rows could not be matched to the "
        "sealed rows, so sealed rows could reach training. ",
        *(advice, Argument("key", ""), ". If it is other data, say so on the record: "),
        *(Argument("unrelated", "your reason"), "."),
    )


def class_fractions(rows: RowSet) -> tuple[float, ...]:
    """Return the rounded fraction of the rows in each class, largest first. () for many classes."""
    counts = np.unique(value_hashes(rows.labels), return_counts=True)[1]
    if len(counts) > labels.MOST_WHOLE_CLASSES:
        return ()
    return tuple(round(int(count) / len(rows), 2) for count in sorted(counts, reverse=True))


def _has_target(
    candidate: _Candidate, name: str, given: GivenRows, fingerprints: DataFingerprints
) -> bool:
    """Return whether a split may be for today's target. No label of a sealed row can tell."""
    if same_data(fingerprints, candidate.line.data):
        return True
    theirs, ours = candidate.file.columns.target, given.columns.target
    if theirs is not None and ours is not None and _spelling(theirs) == _spelling(ours):
        return True
    if candidate.line.study == name:
        return _has_like_classes(candidate, given, _CLEANED_CLASS_TOLERANCE)
    return (theirs is None or ours is None) and _has_like_classes(candidate, given)


def _may_be_renamed_target(
    candidate: _Candidate, name: str, given: GivenRows, fingerprints: DataFingerprints
) -> bool:
    """Return whether a split's target has left the table, and today's has classes like its own."""
    return (
        bool(candidate.file.class_fractions)
        and str(candidate.file.columns.target) not in (given.feature_names or ())
        and not _has_target(candidate, name, given, fingerprints)
        and _has_like_classes(candidate, given, _CLEANED_CLASS_TOLERANCE)
    )


def _spelling(column: object) -> str:
    """Return a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", str(column)).casefold()


def _has_like_classes(
    candidate: _Candidate, given: GivenRows, tolerance: float = _CLASS_TOLERANCE
) -> bool:
    theirs, ours = candidate.file.class_fractions, class_fractions(given.rows)
    return len(theirs) == len(ours) and np.allclose(theirs, ours, rtol=0, atol=tolerance)


def _load(place: Place, candidates: list[_Candidate]) -> tuple[_Candidate, CommittedRows]:
    """Return the latest of a split's files that is intact, with its line."""
    *earlier, last = candidates
    try:
        return last, CommittedRows.decode(split_files.load(place, last.file.name, last.line.study))
    except LedgerError:
        if not earlier:
            raise
        return _load(place, earlier)


def _compare(
    candidate: _Candidate,
    rows: CommittedRows,
    given: GivenRows,
    is_own: bool,
    is_alike: bool,
    is_superseded: bool,
) -> CommittedSplit | None:
    """Match today's rows with a split, and return None if the two have nothing to do together.

    `is_own` says that the study has today's name, and `is_alike` that the fingerprints agree.
    """
    split, today = candidate.outline.split, given.rows
    match = match_committed(rows, today, candidate.file.columns.key, given.columns.key)
    sealed = sum(spec.rows for spec in split.holdouts)
    total = sealed + candidate.outline.training_rows
    # Of a sample of the data, only a like part is sealed.
    expected = sealed * min(1.0, len(today) / total)
    resembles = is_alike or (
        bool(candidate.file.class_fractions)
        and abs(len(today) - total) <= _SIZE_TOLERANCE * total
        and _has_like_classes(candidate, given)
    )
    has_same_key = match.by_key and candidate.file.columns.key == given.columns.key
    if has_same_key and not (match.found or match.same_features or is_own or is_alike):
        return None  # Other rows of the same kind, such as another branch's customers.
    if not match.by_key:
        is_trusted = is_alike or rows.distinct_fraction >= _FEWEST_DISTINCT
        is_trusted = is_trusted or 2 * match.found >= expected
    elif 2 * match.same_features >= match.found:
        is_trusted = True
    else:
        # Only the keys agree, as row numbers do in any two tables.
        telling_keys = today.key is not None and not is_counter(today.key)
        is_trusted = is_alike or (resembles and (is_own or telling_keys))
    found = match.found if is_trusted else 0
    # A benchmark's test set beside other training rows is not the same data.
    has_other_training_rows = split.plan.ready_made and not is_own and not match.trained.any()
    has_most = found > 0 and 2 * (found + int(match.trained.sum())) >= min(len(today), total)
    has_most = has_most or (found > 0 and 2 * found >= expected and not has_other_training_rows)
    unmatched = match.doubtful.mean() > _MOST_DOUBTFUL if has_most else resembles
    if not found and not unmatched:
        return None
    partitions = match.partitions if found else np.full(len(today), TRAIN)
    if has_most:
        unsafe = match.doubtful | _unsafe_new_rows(candidate, today, match)
        partitions = np.where(unsafe, WITHHELD, partitions)
    trains = partitions == TRAIN
    has_grown = (trains & ~match.new).any()
    return CommittedSplit(
        study=candidate.line.study,
        split=split,
        partitions=partitions,
        same_data=has_most and not unmatched,
        rows=rows,
        trained=match.trained,
        doubtful=match.doubtful,
        added=trains & match.new & has_grown,
        unplaced=(partitions <= TRAIN) & ~(match.trained & match.is_exact),
        superseded=is_superseded,
        unmatched=bool(unmatched),
        is_own=is_own,
        has_copies=match.has_copies,
    )


def _unsafe_new_rows(
    candidate: _Candidate, rows: RowSet, match: CommittedMatch
) -> NDArray[np.bool_]:
    """Return the new rows that wait for a period, or belong with a holdout by group or time."""
    columns, is_sealed = candidate.file.columns, match.partitions > TRAIN
    lacks_structure = (columns.groups is not None and rows.groups is None) or (
        columns.time is not None and rows.time is None
    )
    split, trained = candidate.outline.split, match.trained
    if rows.time is not None and columns.time is not None and not split.plan.ready_made:
        # No training row is later than all sealed rows, so the filter is wrong about such a row.
        trained = trained & (match.is_exact | (rows.time <= rows.time[is_sealed].max()))
    if split.plan.period is not None or lacks_structure:
        return match.new | (match.trained & ~trained)
    unsafe = np.zeros(len(rows), dtype=bool)
    if rows.groups is not None and columns.groups is not None:
        groups = value_hashes(rows.groups)
        unsafe |= np.isin(groups, groups[is_sealed])
    if rows.time is not None and columns.time is not None:
        unsafe |= rows.time >= rows.time[is_sealed].min()
    return unsafe & ~is_sealed & ~trained
