"""Finds the table that has a call's rows, and records the call in that table's study."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.lookup import Positions, Sample, equal, is_telling
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.tasks import Multiclass, Regression
from holdout_guard.service.watched.observed import ObservedLedger, SealedTable, StudyLink
from holdout_guard.watcher.backlog import Backlog, Learning, LearntRows
from holdout_guard.watcher.fitted_models import Fitted, TrainingRows
from holdout_guard.watcher.inferred_splits import LabelledRows, comparable
from holdout_guard.watcher.looks import LookCounter, ObservedScore
from holdout_guard.watcher.observations import Predicts
from holdout_guard.watcher.preprocessing import FirstRows, statistics_of_all_rows
from holdout_guard.watcher.scored_sets import ScoredSet, ScoredSets
from holdout_guard.watcher.script_splits import KnownRows, Part, ScriptSplit, split_arguments
from holdout_guard.watcher.variables import Role, roles_of

Found = tuple[KnownRows, Positions]
"""A table, with the position in it of each of a call's rows, or -1 for a row that it lacks."""
_MOST_WAITING, _MOST_BLENDED = 256, 8
_TASKS: dict[Predicts, str] = {"classes": Multiclass.name, "numbers": Regression.name}


class Tables:
    """A script's splits and the ledger's sealed rows, with what the script did on each.

    A split becomes a study at its first look or at the end, since until then it may be split again.
    """

    def __init__(self, ledger: ObservedLedger, since: datetime, sets: ScoredSets) -> None:
        self.ledger, self.sets = ledger, sets
        self._set_of: dict[tuple[KnownRows, Part], ScoredSet] = {}
        self._since = since
        self.splits: list[ScriptSplit] = []
        self.counters: dict[str, LookCounter] = {}
        self._links: dict[KnownRows, StudyLink] = {}
        self._backlogs: dict[KnownRows, Backlog] = {}
        self._waiting: deque[tuple[Learning, Found | None]] = deque(maxlen=_MOST_WAITING)
        """Work from before any split, and where it lies in the split of an earlier execution."""
        self._preprocessing: deque[Learning] = deque(maxlen=_MOST_WAITING)
        self._unseen: dict[tuple[Fitted, KnownRows], list[ObservedScore]] = {}
        self._scored: deque[ObservedScore] = deque(maxlen=_MOST_BLENDED)
        """The latest predictions that waited there, until their model was scored."""
        self._counted_placeholders: set[str] = set()
        """The placeholders of `eval_set` scores that already belong to a look."""
        self._checked: dict[tuple[Fitted, KnownRows], list[tuple[TrainingRows, Positions]]] = {}

    def add_split(
        self, arrays: list[Any], sample: Sample, train: Positions, test: Positions
    ) -> None:
        """Remember a call that split rows.

        It adds no new table if it repeats or subdivides a known split, divides a sealed holdout, or
        splits resampled training rows. A split of either of its sides adds to its `parts`.
        """
        if found := self._among_splits(sample):
            table, rows = found
            held = table.held[rows[rows >= 0]]
            same = np.array_equal(np.sort(rows[test]), np.sort(table.test))
            if same or not held.any() or (held.all() and (rows >= 0).all()):
                table.remember(rows[train], rows[test])
                halved = np.array_equal(np.sort(rows), np.sort(table.test))
                if halved and "held" in table.parts and table not in self._links:
                    table.halve(rows[train], rows[test])
                elif not same and not held.any() and (rows >= 0).all():
                    table.parts["inner"] = rows[test]
                return
        for sealed in self.ledger.stored(watched=False):
            # Both parts of a sealed holdout stay sealed, whatever the script calls them.
            if (at := sealed.locate(sample)) is not None and ((at >= 0) & sealed.held[at]).all():
                sealed.remember(at[train], at[test])
                return
        last = self.splits[-1] if self.splits else None
        if last and last.takes_labels(arrays, test):
            self._add(last.with_target(copy.copy(split_arguments(arrays)[0])), last)
        elif last and not found and last.was_resampled_into(sample, scored=last in self._links):
            return
        elif new := ScriptSplit.of(arrays, train, test, last):
            self._add(new, None, *sample.forms[1:])

    def learn(self, work: Learning) -> dict[KnownRows, Positions]:
        """Assign a fit or a cross-validation to the tables with its rows, and return its positions.

        If no table has the rows, it waits for a later split.
        """
        sample = work.sample
        found = self._among_splits(sample) or self._with_new_target(sample)
        places: dict[KnownRows, Positions] = dict([found] if found else [])
        earlier = None
        if not found or not found[0].is_part(found[1]):
            for table in self.ledger.stored(watched=not self.splits):
                if (rows := table.locate(sample)) is None:
                    continue
                if table.watched:
                    earlier = earlier or (table, rows)
                else:
                    places[table] = rows
        for place, (where, at) in enumerate(places.items()):
            self._assign(where, at, replace(work, runs=None) if place else work)
        if not places and self.splits and work.runs:
            self._assign(self.splits[-1], None, work)
        elif not places:
            # A loop makes new features for every fit, and those must not pile up.
            kept = sample if work.runs else sample.without_features()
            self._waiting.append((replace(work, sample=kept), earlier))
        return places

    def prepare(self, work: Learning) -> None:
        """Remember a transformer's fit, which may be on the last split's rows or a later one's."""
        if self.splits:
            self._place_preprocessing(self.splits[-1], work, [])
        self._preprocessing.append(work)

    def _place_preprocessing(self, table: ScriptSplit, work: Learning, sources: list[Any]) -> None:
        """Assign a transformer's fit to the table, if the values show that it had held-out rows.

        `sources` are the table's features as they were before any transformer had them.
        """
        for order in table.orders:
            if len(order) == work.sample.rows and table.held[order].any():
                known = [FirstRows(X, order) for X in (table.X, *sources)]
                if any(own.match(given) for own in known for given in work.first_rows):
                    self._assign(table, order, work)

    def find(self, sample: Sample) -> Found | None:
        """Return the table that has a score's rows, with their positions, or None."""
        found = self._among_splits(sample)
        if found and found[0].is_part(found[1]):
            return found
        for table in self.ledger.stored(watched=not self.splits):
            rows = table.locate(sample)
            # Where features have few values, a sealed row can pass for its duplicate in a split.
            if rows is not None and (not found or (table.held[rows] & (rows >= 0)).all()):
                return table, rows
        return found

    def find_target(self, sample: Sample, fitted: Fitted | None) -> Found | None:
        """Find a score's rows in a split without a target, and give the split that target.

        This serves scripts that split a whole frame or bare row numbers. Return None if nothing
        fits.
        """
        bare = next((table for table in reversed(self.splits) if table.labels is None), None)
        if bare is None or any(t.test is bare.test and t in self._links for t in self.splits):
            return None
        if found := self._with_new_target(sample):
            return found
        trained = fitted.training[0] if fitted and fitted.training else None
        if trained and (new := bare.with_labels_of(trained.sample, sample)):
            self._add(new, bare)
            return new, new.test
        return None

    def find_predicted(
        self, sample: Sample, fitted: Fitted
    ) -> tuple[ScriptSplit, Positions] | None:
        """Return the script's split that has these unlabelled rows, with their positions, or None.

        The splits that the model was fitted on are tried first, and then the latest three.
        """
        trained = [table for each in fitted.training for table in each.found]
        for table in dict.fromkeys([*trained, *reversed(self.splits[-3:])]):
            if (
                isinstance(table, ScriptSplit)
                and (rows := table.part_predicted(sample)) is not None
            ):
                return table, rows
        return None

    def shuffled(self, sample: Sample) -> Found | None:
        """Return the last split's only held-out part with the sample's labels in any order."""
        if not self.splits or (table := self.splits[-1]).labels is None or sample.labels is None:
            return None
        own, given = table.labels, sample.labels
        if own.dtype.kind not in "biuf" or given.dtype.kind not in "biuf":
            return None
        alike = [p for p in table.parts.values() if equal(np.sort(own[p]), np.sort(given))]
        return (table, alike[0]) if len(alike) == 1 else None

    def score(
        self,
        table: KnownRows,
        scoring: ObservedScore,
        names: Callable[[], set[str]],
        used_for: Role | None = None,
    ) -> None:
        """Add a score to each held-out set that has its rows. The test set's are recorded.

        `names` returns what the script calls the scored rows.
        """
        rows, fitted, names = scoring.rows, scoring.output.fitted, cache(names)
        if scoring.stops_training:
            used_for = "validation"
        if isinstance(table, ScriptSplit) and self._is_reversed(table, rows, fitted):
            table.swap_splits()
        if scoring.unseen and not scoring.placeholder and self._has_learnt_held(fitted, table):
            return  # A final model predicts all sorts of rows.
        if isinstance(table, SealedTable) and not table.watched:
            self._score_test_set(table, None, scoring)
            return
        for part, positions, is_alone in self._parts_scored(table, rows, fitted):
            own_names = names if is_alone else set[str]
            if (table, part) not in self._set_of:
                # The same part of each split in a loop is one set, whose rows were drawn anew.
                for_validation = roles_of(own_names()) == {"validation"}
                key = (part, self.sets.requested in own_names(), for_validation)
                self._set_of[table, part] = self.sets.get(key, len(positions))
            scored = self._set_of[table, part]
            scored.is_inner, scored.has_sibling = part == "inner", part != "held"
            scored.note(fitted, set() if scored.is_recorded else own_names(), used_for)
            scored.chose_model |= scoring.stops_training
            if not scoring.unseen and np.array_equal(rows, positions):
                scored.note_threshold(fitted, scoring.shown)
            scored.add(partial(self._score_test_set, table, positions, scoring))
            eagerly = self.ledger.enforcing or not self.sets.has_rival(scored)
            self.sets.record_if_test(scored, eagerly=eagerly and part == "held")

    def select(self, table: KnownRows, rows: Positions, model: Model) -> None:
        """Record that scores on these rows chose a checkpoint, if they prove to be a holdout's."""

        def record() -> None:
            for held in self._link(table).holdouts:
                if count := held.count(rows):
                    held.record_fit("checkpoint", model, count)

        if isinstance(table, SealedTable) and not table.watched:
            record()
        for part, _, _ in self._parts_scored(table, rows, Fitted()):
            if scored := self._set_of.get((table, part)):
                scored.chose_model = True
                scored.add(record)

    def _parts_scored(
        self, table: KnownRows, rows: Positions, fitted: Fitted
    ) -> Iterator[tuple[Part, Positions, bool]]:
        """Yield each held-out part that a score shows, with its rows and whether it is alone."""
        if isinstance(table, SealedTable):
            if self._is_a_test(table, rows, fitted):
                yield "held", rows, True
            return
        table.note_use(rows)
        for part, positions in table.parts.items():
            inside = _among(rows, positions, table)
            if part == "inner" and positions is not table.test:
                is_new = not fitted.training or self.are_new_to(fitted, table, rows)
                if inside.all() and is_new:
                    yield part, positions, True
            elif inside.all() or (inside.any() and self._is_a_test(table, rows, fitted)):
                yield part, positions, bool(inside[rows >= 0].all())

    def _score_test_set(
        self, table: KnownRows, test: Positions | None, scoring: ObservedScore
    ) -> None:
        """Count a score at each holdout that has any of its rows. `test` is the script's test set.

        Predictions that no metric was seen to score wait for one, unless a policy is enforced.
        """
        if isinstance(table, ScriptSplit) and test is not None and table not in self._links:
            table.hold_out(test)
        fitted = scoring.output.fitted
        if not self._is_a_test(table, scoring.rows, fitted):
            return
        is_inferred = isinstance(table, ScriptSplit) and table.inferred
        is_enforced = self.ledger.enforcing and (scoring.on_target or is_inferred)
        waits = scoring.unseen and not is_enforced
        if waits:
            self._unseen.setdefault((fitted, table), []).append(scoring)
        elif self._count(table, scoring):
            self._scored += (own := self._unseen.pop((fitted, table), []))
            self._counted_placeholders.update(each.placeholder for each in own if each.placeholder)
            if fitted.model is None:
                self._drop_members(table, scoring)

    def are_new_to(self, fitted: Fitted, table: KnownRows, rows: Positions) -> bool:
        """Return whether the model was fitted on this table, but on under half of these rows."""
        learnt = [r for each, r in self._training_in(fitted, table) if each.use != "eval_set"]
        # A few rows can pass for their duplicates.
        return bool(learnt) and all(_among(rows, each, table).mean() < 0.5 for each in learnt)

    def could_be_outside(self, trained: TrainingRows, fitted_on: Sample, sample: Sample) -> bool:
        """Return whether scored rows that no table has are really other rows.

        They may instead be a known table's rows with other features, or be cut from a split's
        training rows. 90% of the model's training rows must be recognisable by their features, or
        else the failure to find the scored rows says nothing.
        """
        pair = comparable(fitted_on, sample)
        if pair is None or any(isinstance(table, SealedTable) for table in trained.found):
            return False
        train, scored = pair
        for table in (table for table in self.splits if table in trained.found):
            # Only if the training rows are known by their features would the others be.
            if train.fraction_in(LabelledRows(table.X, table.held)) < 0.9:
                return False
        return bool(trained.found) or not any(
            len(train.y) + len(scored.y) <= len(table.train)
            or table.was_resampled_into(fitted_on, scored=True)
            for table in self.splits[-3:]
        )

    def adopt(self, split: ScriptSplit, scored: ScoredSet, scorings: list[ObservedScore]) -> None:
        """Add a split that was inferred from its use, and count the scores on its test rows."""
        training = [each for scoring in scorings for each in scoring.output.fitted.training]
        split.task, split.inferred = _TASKS.get(training[0].predicts), True
        self._add(split, None)
        self._set_of[split, "held"] = scored
        for table in {table for each in training for table in each.found}:
            # That split was for validation, so its runs belong to this one.
            self._backlogs[split].runs += self._backlogs[table].runs
            self._backlogs[table].runs = []
        for scoring in scorings:
            self._score_test_set(split, None, replace(scoring, rows=split.test))

    def report_on_kept(self, evidence: list[Fitted]) -> None:
        """Make the split of the model that was kept last the one that the report is about.

        `evidence` has a model each time it was saved or used. What is done as often for every split
        singles out none.
        """
        viewed = [
            (link, counter)
            for table, link in self._links.items()
            if isinstance(table, ScriptSplit) and link.holdouts[0].watched
            if (counter := self.counters.get(link.holdouts[0].id))
        ]
        kept = [link for fitted in evidence for link, counter in viewed if counter.has_seen(fitted)]
        if len({kept.count(link) for link, _ in viewed}) > 1:
            self.ledger.report_on(kept[-1])

    def finish(self, *, with_unviewed: bool) -> None:
        """Record the looks that no metric showed and, if asked, the splits that had no look."""
        for (fitted, table), scorings in self._unseen.items():
            counters = (self.counters.get(held.id) for held in self._link(table).holdouts)
            if not any(counter and counter.has_seen(fitted) for counter in counters):
                for scoring in (
                    each for each in scorings if each.placeholder not in self._counted_placeholders
                ):
                    self._count(table, scoring)
        labelled = [table for table in self.splits if table.labels is not None]
        for table in labelled:
            needed = self._backlogs[table].runs or (table is labelled[-1] and not self._links)
            if (needed and with_unviewed) or table in self._links:
                self._link(table)
        if not self.splits:
            self._place_waiting()
        for table, link in self._links.items():
            # Without a look, the script may have scored any of these models out of sight.
            if not any(held.id in self.counters for held in link.holdouts):
                self._backlogs[table].record_fits(link, lambda _: True)

    def _drop_members(self, table: KnownRows, blend: ObservedScore) -> None:
        """Forget the unscored predictions that `blend` is made of: an ensemble is one look."""
        waiting = {e for (_, where), own in self._unseen.items() if where is table for e in own}
        groups: dict[object, list[ObservedScore]] = {}
        for each in (*waiting, *self._scored) if waiting else ():
            numbers = each.shown.dtype.kind == "f" and not each.placeholder
            if numbers and np.array_equal(each.rows, blend.rows):
                # The members are the fits of one model, or of all unscored ones, or of all.
                for kind in {each.output.fitted.model, each in waiting or None, None}:
                    groups.setdefault((kind, each.shown.shape), []).append(each)
        members = {each for group in groups.values() for each in blend.blended_from(group)}
        for each in members & waiting:
            self._unseen[each.output.fitted, table].remove(each)

    def _count(self, table: KnownRows, scoring: ObservedScore) -> bool:
        """Record a look, and first the fits that may have shaped its model.

        Return False if no holdout has any of the scored rows.
        """
        link, fitted = self._link(table), scoring.output.fitted
        viewed = [held for held in link.holdouts if held.count(scoring.rows)]

        def may_have_shaped(learnt: LearntRows) -> bool:
            # Another model's fit on all rows takes nothing from one whose own rows are known.
            apart = learnt.use == "fit" and learnt.from_all_rows and bool(fitted.training)
            return learnt.time <= scoring.time and not apart

        for held in viewed:
            self._backlogs[table].record_fits(link, may_have_shaped)
            for trained, learnt in self._training_in(fitted, table):
                if fitted.model and (count := held.count(learnt)):
                    held.record_fit(trained.use, fitted.model, count)
            if held.id not in self.counters:
                self.counters[held.id] = LookCounter(held, self._since)
            self.counters[held.id].count(held, scoring, self._unseen.get((fitted, table), []))
        return bool(viewed)

    def _add(self, new: ScriptSplit, parent: ScriptSplit | None, *sources: Any) -> None:
        """Add a split. `parent` is the same one without a target, or with another."""
        backlog = self._backlogs[new] = Backlog()
        self.splits.append(new)
        if parent:
            earlier = self._backlogs[parent]
            backlog.fits = {k: v for k, v in earlier.fits.items() if k[0] == "preprocessing"}
            if parent.labels is None:
                backlog.runs, earlier.runs = earlier.runs, []
        for work in self._preprocessing:
            self._place_preprocessing(new, work, list(sources))
        for entry in list(self._waiting) if new.labels is not None else ():
            if (rows := new.locate(entry[0].sample)) is not None:
                self._assign(new, rows, entry[0])
                self._waiting.remove(entry)

    def _among_splits(self, sample: Sample) -> tuple[ScriptSplit, Positions] | None:
        """The latest split that has these rows as a part, or else the latest that has them."""
        tables = [t for t in reversed(self.splits) if sample.labels is None or t.labels is not None]
        likely = [table for table in tables if table.following(sample)]
        for table in dict.fromkeys([*likely, *tables[:3]]):
            if (rows := table.locate(sample)) is not None:
                return table, rows
        return None

    def _with_new_target(self, sample: Sample) -> Found | None:
        for split in reversed(self.splits[-3:]):
            new = split.for_target(sample)
            if new and (rows := new.locate(sample)) is not None:
                self._add(new, split)
                return new, rows
        return None

    def _assign(self, table: KnownRows, rows: Positions | None, work: Learning) -> None:
        if isinstance(table, ScriptSplit) and rows is not None and work.use != "preprocessing":
            table.task = table.task or _TASKS.get(work.predicts)
            table.note_use(rows)
            if work.use == "cv" and len(rows) >= len(table):
                # It has had the test rows of every later split of this data too.
                bare = replace(work, sample=work.sample.without_features(), runs=None)
                self._waiting.append((bare, None))
        self._backlogs.setdefault(table, Backlog()).add(table, rows, work)
        if table in self._links or isinstance(table, SealedTable):
            self._link(table)

    def _link(self, table: KnownRows) -> StudyLink:
        """The table's study, after writing whatever waited for it to have one."""
        if table not in self._links:
            if isinstance(table, ScriptSplit):
                # Splits go on the record in the script's order, since a report is of the last.
                for earlier in self.splits[: self.splits.index(table)]:
                    if earlier.labels is not None and self._backlogs[earlier].runs:
                        self._link(earlier)
                table.settle()
                self._links[table] = self.ledger.link(table)
                self._note_preprocessing_by_hand(table)
            else:
                assert isinstance(table, SealedTable)
                self._links[table] = table.link
                self._place_waiting()
        link = self._links[table]
        self.ledger.enter(link)
        # On a script's own split, a fit is a fault only by the look that it comes before.
        at_once = not link.holdouts[0].watched
        backlog = self._backlogs.setdefault(table, Backlog())
        backlog.record_fits(link, lambda learnt: at_once or learnt.use == "preprocessing")
        backlog.record_runs(link)
        return link

    def _note_preprocessing_by_hand(self, table: ScriptSplit) -> None:
        """Look in the features for statistics of all rows, unless a transformer's fit was seen."""
        backlog, everything = self._backlogs[table], np.arange(len(table))
        if not any(use == "preprocessing" for use, _ in backlog.fits):
            for name in statistics_of_all_rows(table.X, table.held):
                work = Learning("preprocessing", Model(name), Sample(len(table), None, None), 0)
                backlog.add(table, everything, work)

    def _place_waiting(self) -> None:
        """Assign the fits that have no split in this execution to an earlier execution's."""
        for entry in list(self._waiting):
            if entry[1] and entry in self._waiting:
                self._waiting.remove(entry)
                self._assign(*entry[1], entry[0])

    def _is_reversed(self, table: ScriptSplit, rows: Positions, fitted: Fitted) -> bool:
        """Return whether the script fitted on a split's second output and scores on its first."""
        if table in self._links or len(table.parts) > 1 or table.held[rows[rows >= 0]].any():
            return False
        fits = [each for each in self._backlogs[table].fits.values() if each.use != "preprocessing"]
        first_unused = not any(each.rows[table.train].any() for each in fits)
        return first_unused and self._has_learnt_held(fitted, table)

    def _has_learnt_held(self, fitted: Fitted, table: KnownRows) -> bool:
        """Return whether a model was fitted on any of the table's held-out rows."""
        training = self._training_in(fitted, table)
        return any(table.held[r[r >= 0]].any() for each, r in training if each.use != "eval_set")

    def _is_a_test(self, table: KnownRows, rows: Positions, fitted: Fitted) -> bool:
        """Return whether a score on these rows is a look, and not a training or a fold's score.

        A score on held-out rows alone is a look. One on a mix of training and held-out rows is a
        look only if the model had not learnt the held-out ones.
        """
        held = (rows >= 0) & table.held[rows]
        if isinstance(table, SealedTable) and table.watched:
            # The script may be yet to split, and what it does until then is no look.
            return bool(held.all()) and len(rows) == table.held.sum()
        if held.all() or not held.any():
            return bool(held.any())
        learnt = [
            r[r >= 0]
            for trained, r in self._training_in(fitted, table)
            if trained.use != "eval_set"
        ]
        if isinstance(table, SealedTable):
            return not any(np.isin(rows[held], each).all() for each in learnt)
        # On rows of both sides, it is a training score or a fold's unless the model is clean.
        clean = fitted.model is not None and not self._has_learnt_held(fitted, table)
        return clean and not table.inferred

    def _training_in(
        self, fitted: Fitted, table: KnownRows
    ) -> list[tuple[TrainingRows, Positions]]:
        """Return each set of rows that a model learnt from, with its positions in this table."""
        if (fitted, table) not in self._checked:
            found = ((trained, _rows_in(table, trained)) for trained in fitted.training)
            self._checked[fitted, table] = [(k, rows) for k, rows in found if rows is not None]
        return self._checked[fitted, table]


def _among(rows: Positions, others: Positions, table: KnownRows) -> NDArray[np.bool_]:
    """Return `np.isin(rows, others)` for positions in a table, without sorting them."""
    is_other = np.zeros(len(table) + 1, bool)  # The position -1 takes the last entry.
    is_other[others] = True
    return is_other[rows]


def _rows_in(table: KnownRows, trained: TrainingRows) -> Positions | None:
    """Return the positions in a table of a model's training rows, or None if it lacks them."""
    for other, rows in trained.found.items():
        if other is table or _of_the_same_data(other, table):
            return rows
    return table.locate(trained.sample)


def _of_the_same_data(one: KnownRows, other: KnownRows) -> bool:
    """Return whether two of the script's splits divide the same rows, in the same order."""
    if isinstance(one, SealedTable) or isinstance(other, SealedTable):
        return False
    if one.X is other.X or one.labels is None or other.labels is None:
        return one.X is other.X
    return equal(one.labels, other.labels) and is_telling(one.labels)
