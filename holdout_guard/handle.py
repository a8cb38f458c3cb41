"""What a study, its runs and its holdouts share: the ledger, and the seal that they came from."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from numpy.typing import NDArray

from holdout_guard import events as ev
from holdout_guard import stored
from holdout_guard.data import labels
from holdout_guard.data.dataset import Dataset
from holdout_guard.data.splitter import Structure
from holdout_guard.errors import BadInput, LedgerError
from holdout_guard.evaluation.comparison import constant_baseline
from holdout_guard.evaluation.intervals import primary_score
from holdout_guard.history import History, HoldoutState, part_of
from holdout_guard.ledger.store import Ledger, Writer
from holdout_guard.problem import Problem
from holdout_guard.records import Origin, Part


class Handle:
    """It keeps to the rows that it was sealed with, whatever another process seals meanwhile."""

    openings: ClassVar[int] = 0
    """Rises when this process opens a study or adds a holdout, so that a watch need not poll."""

    def __init__(self, ledger: Ledger, name: str, sealed: ev.Sealed, session: str = "") -> None:
        Handle.openings += 1
        self.ledger, self.name, self.sealed = ledger, name, sealed
        self.split = sealed.split.id
        self.session = session or secrets.token_hex(6)
        self.unrecorded: dict[int, Callable[[], None]] = {}
        """For each run of which the ledger could not take all, what writes the rest."""
        self._fresh_parts: dict[str, Part] = {}
        self._constant_scores: dict[Problem, float | None] = {}

    def __reduce__(self) -> tuple[type["Handle"], tuple[Ledger, str, ev.Sealed, str]]:
        return Handle, (self.ledger, self.name, self.sealed, self.session)

    def catch_up(self) -> None:
        for write in list(self.unrecorded.values()):
            write()

    def write(self, origin: Origin | None = None) -> AbstractContextManager[Writer]:
        return self.ledger.write(self.name, origin)

    @cached_property
    def train(self) -> Dataset:
        """Never handed out: users get copies."""
        self.require_rows()
        return stored.labelled(self.ledger, self.sealed.edition.train)

    def require_rows(self) -> None:
        if self.sealed.tracker:
            raise BadInput(
                f'"{self.name}" was imported from another tracker, so it has records and no rows. '
                "Seal your data under another name."
            )

    @cached_property
    def train_truth(self) -> NDArray[Any]:
        return labels.truth_of(self.train.labels, self.sealed.problem)

    @cached_property
    def structure(self) -> Structure:
        train = self.train
        strata = None if self.sealed.problem.task == "regression" else self.train_truth
        return Structure(len(train), train.X, train.labels, strata, train.units, train.time)

    @cached_property
    def sealed_features(self) -> list[Dataset]:
        """For leak checks alone, which hand nothing out."""
        return [stored.features(self.ledger, p) for p in self.sealed.edition.holdouts.values()]

    @cached_property
    def scale(self) -> float:
        """What the tolerance between equal predictions is measured in."""
        return float(self.train_truth.std()) if self.sealed.problem.task == "regression" else 0.0

    def constant_score(self, problem: Problem) -> float | None:
        """What the best constant prediction scores on the training rows."""
        if problem not in self._constant_scores:
            truth = self.train_truth
            constant = constant_baseline(problem, truth, len(truth))
            self._constant_scores[problem] = primary_score(problem, truth, constant)
        return self._constant_scores[problem]

    def problem(self, history: History) -> Problem:
        """The study's rules as they are now, where they apply to this seal's labels."""
        self._check(history)
        own, latest = self.sealed.problem, history.seals[self.name][-1].problem
        same = (own.task, own.unit, len(own.classes))
        if same != (latest.task, latest.unit, len(latest.classes)):
            return own
        return replace(latest, classes=own.classes)

    def holdouts(self, history: History) -> dict[str, HoldoutState]:
        self._check(history)
        return history.holdouts_of(self.sealed)

    def part(self, state: HoldoutState) -> Part:
        return self._fresh_parts.get(state.spec.id) or part_of(self.sealed, state)

    def keep_to(self, holdout: str, part: Part) -> None:
        Handle.openings += 1
        self._fresh_parts[holdout] = part

    def _check(self, history: History) -> None:
        if not any(sealed.split.id == self.split for sealed in history.seals.get(self.name, ())):
            raise LedgerError(
                f'The ledger at {self.ledger.place} no longer has this seal of "{self.name}": it '
                "was replaced since the study was opened. Call seal() again."
            )
