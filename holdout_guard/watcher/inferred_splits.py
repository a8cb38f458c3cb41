"""Finds a holdout from what a script does: labelled rows that a model is scored on and never had.

Whether such rows are a fold, a validation set or the test set shows only in what follows. So their
scores wait here until the watch ends, or until a policy needs the answer.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.data.lookup import Sample, equal
from holdout_guard.data.sources import containers
from holdout_guard.data.sources.cells import Hashes
from holdout_guard.data.sources.column_view import view_of
from holdout_guard.service.watched.observed import LabelMapping, rescaling
from holdout_guard.watcher.fitted_models import Fitted
from holdout_guard.watcher.looks import ObservedScore
from holdout_guard.watcher.script_splits import ScriptSplit

FEWEST_ROWS = 5
"""A score on fewer rows is taken for a demonstration, and not for a test set."""
_INVERSES: tuple[LabelMapping, ...] = (np.asarray, np.expm1, np.exp, np.square, lambda v: 10.0**v)
"""The usual ways to undo a transformed target: none, log1p, log, square root and log10."""


@dataclass(eq=False)
class LabelledRows:
    """Labelled rows with their features in one form."""

    X: Any
    y: NDArray[Any]

    @cached_property
    def hashes(self) -> Hashes:
        return view_of(self.X).digest()

    def fraction_in(self, other: "LabelledRows") -> float:
        """Return the fraction of these rows whose features also occur in `other`."""
        return float(pd.Series(self.hashes).isin(other.hashes).mean())

    def are_new_to(self, train: "LabelledRows") -> bool:
        """Return whether these rows differ from the training rows, apart from chance duplicates.

        They do not if they include over 90% of the unique training rows. Otherwise, the fraction of
        them that training lacks must be at least half the fraction of training rows that are
        unique.
        """
        lone = pd.Series(train.hashes).drop_duplicates(keep=False)
        if len(lone) and lone.isin(self.hashes).mean() > 0.9:
            return False
        # A new row has no duplicate in training about as often as a training row has none.
        expected = len(lone) / len(train.y)
        return 1 - self.fraction_in(train) >= expected / 2 and not equal(self.hashes, train.hashes)

    def keep(self) -> None:
        """Copy the features, since scripts edit their frames in place."""
        self.X = containers.take(self.X, np.arange(len(self.y)))


@dataclass(eq=False)
class HeldOutSet:
    """Scored rows that may be the test set, with the training rows of their first model."""

    train: LabelledRows
    scored: LabelledRows
    source: str | None
    """The script's variable that the labels were taken from, until a metric has had them."""
    scorings: list[tuple[Hashable, ObservedScore]] = field(default_factory=list)
    """Each score on these rows, with the lines of the script that led to it."""
    adopted: bool = False

    def split(self) -> ScriptSplit | None:
        """Return the training rows and these rows, joined as one split of the script's."""
        train, scored = self.train, self.scored
        pieces = [train.X, scored.X]
        if type(train.X) is not type(scored.X):
            pieces = [np.asarray(containers.as_dense(X)) for X in pieces]
        trained = self._training_labels()
        y = np.concatenate([train.y if trained is None else trained, scored.y])
        first, second = np.split(np.arange(len(y)), [len(train.y)])
        if split := ScriptSplit.of([containers.concatenate(pieces), y], first, second, None):
            split.two_scales = trained is None
        return split

    def _training_labels(self) -> NDArray[Any] | None:
        """Return the training labels on the scale of the scored ones, or None if that is unknown.

        A script may fit on a logarithm, for example, and score on the original scale.
        """
        ways = [
            _inverse_transform(scoring)
            for _, scoring in self.scorings
            for trained in scoring.output.fitted.training[:1]
            if trained.predicts == "numbers"
            if trained.sample.labels is self.train.y and not scoring.unseen
            if equal(scoring.y_true, self.scored.y)
        ]
        if back := next((way for way in ways if way not in (None, np.asarray)), None):
            return back(self.train.y.astype(np.float64))
        return self.train.y if any(ways) or not ways else None

    def is_next_fold_of(self, other: "HeldOutSet") -> bool:
        """Return whether the two divide the same rows in different ways, as two folds do.

        Either they have the same labels in all, or these training rows include most of the other's
        scored rows.
        """
        if equal(self.train.hashes, other.train.hashes):
            return False
        # A fold's own scaling changes the features, but leaves the labels.
        mine, theirs = (
            np.sort(np.concatenate([c.train.y, c.scored.y]).astype(str)) for c in (self, other)
        )
        return equal(mine, theirs) or other.scored.fraction_in(self.train) > 0.5


class HeldOutSets:
    """The scores on rows of no known table, grouped by those rows."""

    def __init__(self) -> None:
        self._by_rows: dict[bytes, HeldOutSet] = {}
        self._first_at: dict[Hashable, HeldOutSet] = {}
        self.fold_loops: set[Hashable] = set()
        """The lines of the script that score one fold after another."""

    def add(
        self,
        train: Sample,
        scored: Sample,
        scoring: ObservedScore,
        lines: Hashable,
        source: str | None,
    ) -> HeldOutSet | None:
        """Keep a score for later, and return its set. Return None for a fold or for training rows.

        `lines` identifies the place in the script. A place that scores two folds is a loop over
        folds.
        """
        for each in self._by_rows.values() if not scoring.unseen else ():
            # A metric says more of these predictions than the variable that was taken for labels.
            each.scorings = [
                (at, s) for at, s in each.scorings if not (s.unseen and s.output is scoring.output)
            ]
        pair = None if lines in self.fold_loops else comparable(train, scored)
        if pair is None or not pair[1].are_new_to(pair[0]):
            return None
        key, new = pair[1].hashes.tobytes(), HeldOutSet(*pair, source)
        first = self._first_at.get(lines)
        if first and first is not self._by_rows.get(key) and new.is_next_fold_of(first):
            self.fold_loops.add(lines)
            return None
        candidate = self._by_rows.setdefault(key, new)
        if candidate is new:
            new.train.keep()
            new.scored.keep()
        elif candidate.source and not source:
            candidate.scored.y, candidate.source = new.scored.y, None
        self._first_at.setdefault(lines, candidate)
        candidate.scorings.append((lines, scoring))
        return candidate

    def scorings(self, candidate: HeldOutSet) -> list[ObservedScore]:
        """Return the scores on a set, without those that turned out to be folds'."""
        return [each for lines, each in candidate.scorings if lines not in self.fold_loops]

    def models(self, candidate: HeldOutSet) -> set[Fitted]:
        """Return the fitted models that were scored on a set."""
        return {each.output.fitted for each in self.scorings(candidate)}

    def wholes(self) -> list[HeldOutSet]:
        """Return the scored sets that are neither folds nor subgroups of another."""
        scored = [each for each in self._by_rows.values() if each.adopted or self.scorings(each)]
        return [c for c in scored if not any(_is_subgroup(c, other) for other in scored)]


class DrawnFolds:
    """Tells which of a network's scored sets are the folds that a cross-validator drew.

    A network's rows are not listed, so a fold is known by its size, and by a line that scores one
    such set after another. A set that is scored during several folds is none of them.
    """

    def __init__(self) -> None:
        self._sizes: set[int] = set()
        self._current: int | None = None
        self._scored_during: dict[Hashable, set[int | None]] = {}
        self._sets_at: dict[Hashable, set[Hashable]] = {}

    def begin(self, rows: NDArray[Any]) -> None:
        """Note that the script has taken the fold with these positions."""
        self._sizes.add(len(rows))
        self._current = hash(np.asarray(rows).tobytes())

    def note_score(self, key: Hashable, rows: int, lines: Hashable) -> None:
        """Note that these lines scored the set with this key and this many rows."""
        if rows in self._sizes:
            self._scored_during.setdefault(key, set()).add(self._current)
            self._sets_at.setdefault(lines, set()).add(key)

    def may_be_fold(self, key: Hashable) -> bool:
        """Return whether a set has a fold's size, and was scored during one fold only."""
        return len(self._scored_during.get(key, ())) == 1

    def fold_keys(self) -> set[Hashable]:
        """Return the keys of the sets that are folds."""
        at_each_line = (set(filter(self.may_be_fold, keys)) for keys in self._sets_at.values())
        return {key for keys in at_each_line if len(keys) > 1 for key in keys}


def _inverse_transform(scoring: ObservedScore) -> LabelMapping | None:
    """Return the function that the script applied to a regressor's output before scoring it.

    One of `_INVERSES` must reproduce more than half of the values, or else a linear function all of
    them. A linear function counts as a change of scale only if it halves the error. Return None if
    no function fits.
    """
    given = (scoring.output.values, scoring.shown, scoring.y_true)
    made, shown, y_true = (labels.numbers(each.ravel()) for each in given)
    if (
        made is None
        or shown is None
        or y_true is None
        or not len(made) == len(shown) == len(y_true)
    ):
        return np.asarray

    def agreement(back: LabelMapping) -> float:
        # Scripts round their predictions, and clip some.
        forms = [undone := back(made), *(undone.round(digits) for digits in range(5))]
        return max(float(np.isclose(form, shown, rtol=1e-6, atol=0).mean()) for form in forms)

    if agreement(best := max(_INVERSES, key=agreement)) > 0.5:
        return best
    # Two values lie on a line whatever made them.
    linear = rescaling(made, shown, [np.asarray]) if len(np.unique(made)) > 2 else None
    # A small correction, such as for bias, is no change of scale.
    rescaled = np.abs(made - y_true).mean() > 2 * np.abs(shown - y_true).mean()
    return linear if rescaled or not linear else np.asarray


def comparable(train: Sample, scored: Sample) -> tuple[LabelledRows, LabelledRows] | None:
    """Return both samples in the least transformed form in which their columns agree, or None."""
    if train.labels is None or scored.labels is None or scored.rows < FEWEST_ROWS:
        return None
    for one in reversed(train.forms):
        for other in reversed(scored.forms):
            first, second = view_of(one), view_of(other)
            named = first.names and second.names and first.width > 1
            if first.names == second.names if named else first.width == second.width:
                return LabelledRows(one, train.labels), LabelledRows(other, scored.labels)
    return None


def _is_subgroup(part: HeldOutSet, whole: HeldOutSet) -> bool:
    """Return whether one set's rows are a proper subset of another's."""
    return len(part.scored.y) < len(whole.scored.y) and part.scored.fraction_in(whole.scored) == 1
