"""Assigns each of today's rows to a partition. Every seal goes through `assign`.

A goal says what the call asks for: a stored split, a committed one, a new draw or a new period.
`RowStanding` says what has happened to each row before, in any study with this target.
"""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import leakage, splits
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import row_fingerprints, value_hashes
from holdout_guard.data.given_rows import ARGUMENTS, GivenRows
from holdout_guard.data.sources import containers, references
from holdout_guard.data.splits import RESERVE, TEST, TRAIN, WITHHELD, Partitions
from holdout_guard.errors import Argument, BadInput, Either, Message, SealConflict, Step
from holdout_guard.ledger.records import Plan, ScoringRules
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service.seal.committed_splits import CommittedSplit
from holdout_guard.service.seal.identify import Mask, Recognised
from holdout_guard.service.seal.standing import RowStanding
from holdout_guard.text import counted

MOST_DOUBTFUL = 0.05
RESPLIT = (" To draw a new split, on the record, pass ", Argument("resplit", "your reason"), ".")


@dataclass(frozen=True, eq=False)
class Placement:
    """The partition and the id of each of today's rows, with what the user must be told."""

    partitions: Partitions
    ids: NDArray[np.int64]
    extras: dict[str, Any] = field(default_factory=dict)
    """Further fields of `RowSet`, one value a row."""
    notes: tuple[str, ...] = ()
    kept_unseen: int = 0
    """How many new rows were withheld only because the test set's budget is spent."""
    new: Mask | None = None
    """The rows that a stored split did not have."""


class Goal(Protocol):
    """The split that a call to `seal` asks for."""

    def place(self, name: str, given: GivenRows, standing: RowStanding) -> Placement:
        """Return where the rows would go, were no other holdout in the way."""


def assign(name: str, given: GivenRows, goal: Goal, standing: RowStanding) -> Placement:
    """Assign the rows as the goal asks, and keep every row of a live holdout out of training.

    Raises:
        SealConflict: The rows do not fit the goal.
    """
    placement = goal.place(name, given, standing)
    partitions, notes = placement.partitions.copy(), placement.notes
    partitions[standing.live & (partitions == TRAIN)] = WITHHELD
    withheld = partitions == WITHHELD
    if fresh := int((withheld & standing.in_fresh_holdout).sum()):
        notes += (
            f"{counted(fresh, 'row')} withheld from training, because they may belong to a "
            "holdout that was added to the study later.",
        )
    for study, sealed in standing.sealed_by.items():
        if count := int((withheld & sealed).sum()):
            notes += (
                f'{counted(count, "row")} withheld: the study "{study}" has sealed them, so no '
                "model may train on them.",
            )
    return replace(placement, partitions=partitions, notes=notes)


@dataclass(frozen=True)
class KeepSplit:
    """Known rows keep their partition. A new row joins the training rows only if that is safe."""

    recognised: Recognised
    keep_new_unseen: bool = False
    """Whether new rows are withheld for a later test set."""

    def place(self, name: str, given: GivenRows, standing: RowStanding) -> Placement:
        recognised = _with_duplicates_as_given(name, given, self.recognised)
        rows, old, split = given.rows, recognised.known.rows, recognised.sealed.split
        match, fresh = recognised.match, standing.in_fresh_holdout
        found, doubtful = match.found, match.doubtful & ~fresh
        if not found.any() or doubtful.mean() > MOST_DOUBTFUL:
            raise unrecognised(name, rows, int(doubtful.sum()) if found.any() else len(rows))
        partitions, new = recognised.partitions, ~found & ~doubtful & ~fresh
        extras = {"trained": match.carried(old.trained, False)}
        unsafe = new & ((given.partitions != TRAIN) | (split.plan.period is not None))
        for role in ("groups", "time"):
            if getattr(rows, role) is None and getattr(old, role) is not None:
                # The values were left out, so only the known rows have any.
                extras[role] = containers.take(getattr(old, role), np.maximum(match.source, 0))
                unsafe |= new
        rows = replace(rows, **extras)
        clusters = clusters_of(rows, split.plan)
        unsafe |= new & _touching_sealed(rows, clusters, partitions, recognised)
        # Data without any known training row is another training set, and not a grown table.
        has_grown = self.keep_new_unseen and bool((found & (partitions == TRAIN)).any())
        unseen = new & ~unsafe & ~standing.exposed & ~standing.live & has_grown
        partitions[doubtful | unsafe | fresh | unseen] = WITHHELD
        if not split.plan.ready_made and not split.begins_period:
            _check_still_apart(name, rows, partitions)
        assert old.ids is not None
        new_ids = max(split.rows, old.ids.max() + 1) + np.cumsum(new)
        return Placement(
            partitions,
            ids=np.where(found, match.carried(old.ids, 0), new_ids),
            extras=extras | {"clusters": clusters},
            notes=_withholding_notes(rows, split.plan, int(doubtful.sum()), int(unsafe.sum())),
            kept_unseen=int(unseen.sum()),
            new=new,
        )


@dataclass(frozen=True)
class AdoptSplit:
    """The rows that a committed split has sealed are sealed here too."""

    committed: CommittedSplit

    def place(self, name: str, given: GivenRows, standing: RowStanding) -> Placement:
        rows, split, partitions = given.rows, self.committed.split, self.committed.partitions
        doubtful = partitions == WITHHELD
        lacks_a_holdout = any(TEST + n not in partitions for n in range(len(split.holdouts)))
        if lacks_a_holdout:
            raise unrecognised(self.committed.study, rows, int(doubtful.sum()) or len(rows))
        as_given = np.where(np.isin(partitions, list(given.pieces)), partitions, TRAIN)
        if moved := int((~doubtful & (as_given != given.partitions)).sum()):
            raise _moved(self.committed.study, given, moved)
        extras = {"clusters": clusters_of(rows, split.plan)}
        withheld = doubtful & ~standing.in_fresh_holdout
        edited = int((withheld & self.committed.doubtful).sum())
        notes = _withholding_notes(rows, split.plan, edited, int(withheld.sum()) - edited)
        return Placement(partitions, np.arange(len(rows)), extras, notes)


@dataclass(frozen=True)
class DrawSplit:
    """A first split or a re-split. Ready-made holdouts stay, and the others are drawn."""

    plan: Plan
    rules: ScoringRules
    previous: Recognised | None = None
    """For a re-split, the match with the split that it replaces."""

    def place(self, name: str, given: GivenRows, standing: RowStanding) -> Placement:
        rows, trained = given.rows, standing.trained
        if self.previous:
            _require_structure(rows, self.previous)
            trained = trained | self.previous.match.carried(self.previous.known.rows.trained, False)
        excluded = standing.in_fresh_holdout | (
            standing.in_other_data & (given.partitions == TRAIN)
        )
        partitions = np.where(excluded, WITHHELD, given.partitions)
        if empty := [ARGUMENTS[p] for p in given.pieces if p != TRAIN and p not in partitions]:
            raise SealConflict(
                *("The rows of ", Argument(empty[0])),
                " belong to a fresh holdout of this study, one that was added after sealing. "
                "Score them there, with that holdout's name for NAME: ",
                Step("score", "NAME"),
            )
        if excluded.all():
            raise SealConflict(
                f"All {len(rows):,} rows are sealed in holdouts with this target, so none is left "
                f'for "{name}" to train on. Score them in the study that has them, or close those '
                "holdouts first."
            )
        sizes = {
            partition: splits.row_count(size, int((~excluded & ~given.in_validation).sum()))
            for partition, size in ((TEST, self.plan.test_size), (RESERVE, self.plan.reserve_size))
            if partition not in given.pieces and (size or partition == TEST)
        }
        clusters, notes = clusters_of(rows, self.plan), []
        if sizes:
            pool = (partitions == TRAIN) & ~given.in_validation
            if clusters is not None:
                pool &= ~np.isin(clusters, clusters[given.in_validation])
            if self.plan.reason is None:
                pool = _unexposed(pool, standing.exposed, rows, clusters, sum(sizes.values()))
            partitions[pool] = _draw(rows, pool, sizes, clusters, self.plan, self.rules)[pool]
            if late := int((partitions[pool] == WITHHELD).sum()):
                notes.append(
                    f"{counted(late, 'row')} withheld: their groups began before the time that a "
                    "holdout covers, and training on their later rows would leak that time into "
                    "the model."
                )
        extras = {"clusters": clusters, "trained": trained}
        return Placement(partitions, np.arange(len(rows)), extras, tuple(notes))


@dataclass(frozen=True)
class BeginPeriod:
    """Rows without any exposure become the test set, and exposed ones train."""

    plan: Plan
    rules: ScoringRules
    previous: Recognised
    """The match with the rows of the period that ends."""

    def place(self, name: str, given: GivenRows, standing: RowStanding) -> Placement:
        rows, match, exposed = given.rows, self.previous.match, standing.exposed
        _require_structure(rows, self.previous)
        if not match.found.any():
            raise unrecognised(name, rows, len(rows))
        if reused := int((exposed & (given.partitions == TEST)).sum()):
            raise SealConflict(
                Argument("test_data"),
                f' has {counted(reused, "row")} that "{name}" has handed out or scored, and a new '
                "period must be tested on rows that nobody has seen. Remove those rows from the "
                "test data.",
            )
        still_sealed = (standing.ever_sealed | standing.live) & ~exposed
        doubtful = standing.doubtful & ~exposed & ~still_sealed
        partitions = np.where(exposed, TRAIN, WITHHELD)
        last_partitions = match.carried(self.previous.known.partitions, WITHHELD)
        partitions[still_sealed] = last_partitions[still_sealed]
        clusters = clusters_of(rows, self.plan)
        new = ~(exposed | still_sealed | doubtful)
        partitions[new & given.in_validation] = TRAIN
        new &= ~given.in_validation
        tied = new & _tied_to_training(rows.time, clusters, partitions == TRAIN)
        partitions[tied] = TRAIN
        new &= ~tied
        if clusters is not None:
            new &= ~np.isin(clusters, clusters[partitions == RESERVE])
        if not (new & (given.partitions == TEST) if TEST in given.pieces else new).any():
            raise _no_new_rows(name, self.plan, int(tied.sum()), int(doubtful.sum()))
        waiting = partitions == TEST
        partitions[new] = self._of_new_rows(given, new, waiting, clusters)[new]
        if rows.time is not None and TEST not in given.pieces:
            partitions[tied & (rows.time >= rows.time[partitions == TEST].min())] = WITHHELD
        notes = _period_notes(int(waiting.sum()), int(tied.sum()), int(doubtful.sum()))
        return Placement(partitions, np.arange(len(rows)), {"clusters": clusters}, notes)

    def _of_new_rows(
        self, given: GivenRows, new: Mask, waiting: Mask, clusters: Partitions | None
    ) -> Partitions:
        """Return partitions that hold for the `new` rows. `waiting` is an unviewed test set."""
        rows = given.rows
        if TEST in given.pieces:
            return given.partitions
        # No training row may be later than the rows that were waiting.
        if self.plan.test_size is None or (waiting.any() and rows.time is not None):
            return np.full(len(rows), TEST)
        sizes = {TEST: splits.row_count(self.plan.test_size, int(new.sum()))}
        pool = new & (given.partitions == TRAIN)
        drawn = np.where(
            pool, _draw(rows, pool, sizes, clusters, self.plan, self.rules), given.partitions
        )
        if clusters is not None:
            drawn[np.isin(clusters, clusters[waiting])] = TEST
        return drawn


def _draw(
    rows: RowSet,
    pool: Mask,
    sizes: dict[int, int],
    clusters: Partitions | None,
    plan: Plan,
    rules: ScoringRules,
) -> Partitions:
    """Draw holdouts of these sizes from the rows of `pool`. Other rows come back as TRAIN."""
    # A row draws its sort key by its key, so the split hardly depends on the other rows.
    names = np.arange(len(rows)) if rows.key is None else rows.key
    seed, sort_keys = plan.seed, splits.sort_keys(names, plan.seed)
    if plan.secret:
        seed = secrets.randbits(32)
        sort_keys = np.frombuffer(secrets.token_bytes(sort_keys.nbytes), np.uint64)
    order = np.flatnonzero(pool)
    order = order[_stable_order(sort_keys[order])]
    if rows.groups is not None:
        order = order[np.argsort(value_hashes(rows.groups)[order], kind="stable")]
    task = task_of(rules)
    strata, together, time = (
        None if values is None else values[order]
        for values in (task.strata(task.encode(rows.targets)), clusters, rows.time)
    )
    counts = list(sizes.values())
    if together is not None and rows.groups is None and not plan.group_duplicates:
        drawn = splits.draw_with_duplicates(counts, sort_keys[order], seed, strata, together)
    else:
        drawn = splits.draw(counts, len(order), seed, strata, together, time)
    partitions = np.full(len(rows), TRAIN)
    partitions[order] = np.array([TRAIN, *sizes, WITHHELD])[drawn]
    return partitions


def _unexposed(
    pool: Mask, exposed: Mask, rows: RowSet, clusters: Partitions | None, needed: int
) -> Mask:
    """Return the rows of `pool` without an exposure, if holdouts of `needed` rows fit into them.

    Otherwise return the whole pool, and the stamp will tell of the exposure. So it is with a split
    by time, whose holdouts must be the latest rows.
    """
    if rows.time is not None or not exposed.any():
        return pool
    if clusters is not None:
        exposed = np.isin(clusters, clusters[exposed])
    unexposed = pool & ~exposed
    return unexposed if unexposed.sum() >= 1.25 * needed else pool


def _withholding_notes(rows: RowSet, plan: Plan, doubtful: int, unsafe: int) -> tuple[str, ...]:
    """Return the warnings about rows that a stored split can put in no partition."""
    notes = []
    if doubtful:
        what = "it could be a sealed row" if doubtful == 1 else "they could be sealed rows"
        note = f"{counted(doubtful, 'row')} withheld, since {what}."
        if rows.key is None:
            note += " To have every row recognised, seal with a key: a column that identifies rows."
        notes.append(note)
    if unsafe and plan.period is not None:
        notes.append(
            f"{counted(unsafe, 'new row')} withheld until the next period, so that they can be "
            "tested on then."
        )
    elif unsafe:
        notes.append(
            f"{counted(unsafe, 'new row')} withheld: they belong with a holdout, by their group, "
            "their time or the data that they came in, so training on them would leak. To score a "
            "model on them, seal them as a holdout of their own, with study.add_holdout() or "
            "guard add, or begin a new period."
        )
    return tuple(notes)


def _period_notes(waiting: int, tied: int, doubtful: int) -> tuple[str, ...]:
    """Return the warnings about a new period's rows."""
    notes = []
    if waiting:
        notes.append(
            f"The last test set was never viewed, so its {counted(waiting, 'row')} stay sealed, "
            "as part of this period's test set."
        )
    if tied:
        belongs = "it belongs" if tied == 1 else "they belong"
        notes.append(
            f"{counted(tied, 'new row')} cannot be tested on: {belongs} with the "
            "training rows, by group or by time."
        )
    if doubtful:
        what = (
            "it could be an old row that was"
            if doubtful == 1
            else "they could be old rows that were"
        )
        notes.append(f"{counted(doubtful, 'row')} withheld, since {what} edited.")
    return tuple(notes)


def _stable_order(values: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the stable order. Without ties every sort gives it, and the default is fastest."""
    order = np.argsort(values)
    return order if np.diff(values[order]).all() else np.argsort(values, kind="stable")


def clusters_of(rows: RowSet, plan: Plan) -> NDArray[np.int64] | None:
    """Return codes that are equal for rows which must stay together, or None if none must."""
    memberships: list[NDArray[Any]] = [] if rows.groups is None else [value_hashes(rows.groups)]
    if plan.group_duplicates:
        memberships.append(row_fingerprints(rows.X))
    elif plan.group_surprising and rows.time is None:
        # Copies of a record share its time, and no instant is on two sides.
        copies = leakage.copies_among(rows)
        memberships += [] if copies is None else [copies]
    return splits.clusters_of(*memberships) if memberships else None


def _touching_sealed(
    rows: RowSet, clusters: Partitions | None, partitions: Partitions, recognised: Recognised
) -> NDArray[np.bool_]:
    """Return the rows of a sealed group, and those at or after the first sealed instant."""
    old, sealed = recognised.known.rows, partitions > TRAIN
    dropped = recognised.known.partitions > TRAIN
    dropped[recognised.match.source[recognised.match.found]] = False
    touching = np.zeros(len(rows), dtype=bool)
    if clusters is not None:
        touching |= np.isin(clusters, clusters[sealed])
    if rows.groups is not None and old.groups is not None:
        touching |= np.isin(value_hashes(rows.groups), value_hashes(old.groups)[dropped])
    if rows.time is not None:
        times = np.concatenate([rows.time[sealed], [] if old.time is None else old.time[dropped]])
        touching |= rows.time >= times.astype(np.float64).min(initial=np.inf)
    return touching


def _check_still_apart(name: str, rows: RowSet, partitions: Partitions) -> None:
    """Refuse groups or times that the stored split does not respect."""
    train, sealed = partitions == TRAIN, partitions > TRAIN
    if not train.any() or not sealed.any():
        return
    fault = None
    if rows.groups is not None:
        groups = value_hashes(rows.groups)
        if shared := len(np.intersect1d(groups[train], groups[sealed])):
            fault = f"has {counted(shared, 'group')} in both the training rows and a holdout"
    if rows.time is not None and rows.time[train].max() >= rows.time[sealed].min():
        fault = "does not put the holdouts after the training rows in time"
    if fault:
        raise SealConflict(f'The split that "{name}" was sealed with {fault}.', *RESPLIT)


def _with_duplicates_as_given(name: str, given: GivenRows, recognised: Recognised) -> Recognised:
    """Pair duplicates by the partitions that they came as, which must be the stored ones."""
    partitions = recognised.partitions
    partitions = np.where(np.isin(partitions, list(given.pieces)), partitions, TRAIN)
    moved = np.flatnonzero(recognised.match.found & (partitions != given.partitions))
    if not len(moved):
        return recognised
    prints = row_fingerprints(containers.take(given.rows.X, moved))
    as_given, as_matched = (np.lexsort((s[moved], prints)) for s in (given.partitions, partitions))
    if (
        given.rows.key is not None
        or (given.partitions[moved[as_given]] != partitions[moved[as_matched]]).any()
    ):
        raise _moved(name, given, len(moved))
    source = recognised.match.source.copy()
    source[moved[as_given]] = recognised.match.source[moved[as_matched]]
    return replace(recognised, match=replace(recognised.match, source=source))


def unrecognised(name: str, rows: RowSet, doubtful: int) -> SealConflict:
    """Return the error for data that cannot be matched to a study's rows, with the ways on."""
    # A key links edited rows to sealed ones only if the ledger has seen it on the sealed ones.
    new_column = " If the key column is new, first seal the unedited data with that key."
    advice: Message = (
        " If it is the same data with edits, pass ",
        Argument("key", ""),
        " with a column that identifies each row.",
        new_column,
    )
    if rows.key is not None:
        advice = (
            " If it is the same data, check that each key still belongs to the same row and "
            "label. A row number, for example, changes when the rows are shuffled.",
            new_column,
        )
    elif references.has_hashes(rows.X):
        advice = (
            " These rows are known by their content, and some sealed ones are gone, so the new "
            "ones may be edited copies. Restore the sealed content.",
        )
    return SealConflict(
        f"{doubtful} of these {len(rows)} rows could not be matched to the rows of the study "
        f'"{name}", so sealed rows could end up in training.',
        *advice,
        " If it is other data, or has another target, seal it under another study name.",
        *RESPLIT,
    )


def _moved(name: str, given: GivenRows, rows: int) -> SealConflict:
    """Return the error for ready-made partitions that disagree with the stored split."""
    pieces = Either(" and ".join(ARGUMENTS[partition] for partition in given.pieces), "These files")
    return SealConflict(
        pieces,
        f' put {counted(rows, "row")} on another side of the split than "{name}" has sealed. Pass '
        "the split as it was first sealed.",
        *RESPLIT,
    )


def _tied_to_training(
    time: NDArray[np.generic] | None, clusters: Partitions | None, train: Mask
) -> Mask:
    """Return the rows of a group that trains, and those that are no later than a training row."""
    tied = np.zeros(len(train), dtype=bool)
    if clusters is not None:
        tied |= np.isin(clusters, clusters[train])
    if time is not None and train.any():
        tied |= time <= time[train].max()
    return tied


def _no_new_rows(name: str, plan: Plan, tied: int, doubtful: int) -> SealConflict:
    why = ""
    if tied:
        why += f" Of the new rows, {tied} belong with the training rows, by their group or time."
    if doubtful:
        why += f" {doubtful} of the rows could be old rows that were edited."
    return SealConflict(
        f'The data has no new row to test "{name}" on, so the period {plan.period!r} cannot '
        f"begin.{why} Seal again when the table has grown, or leave out ",
        *(Argument("period"), "."),
    )


def _require_structure(rows: RowSet, before: Recognised) -> None:
    """Raise `BadInput` if groups or times were given as values before, and are left out now."""
    columns, old = before.sealed.version.columns, before.known.rows
    for role in ("groups", "time"):
        as_values = getattr(old, role) is not None and getattr(columns, role) is None
        if as_values and getattr(rows, role) is None and before.match.found.any():
            raise BadInput(
                f"The study was split by {role}. Pass ",
                Argument(role, ""),
                " again for the new split.",
            )
