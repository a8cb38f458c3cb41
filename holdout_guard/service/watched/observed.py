"""The watcher's access to the ledger: it finds a script's rows there, and records their use.

It returns positions, and the script's own values in the study's label encoding. It never returns
stored labels.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import dataset, labels
from holdout_guard.data.given_rows import gather_partitions
from holdout_guard.data.lookup import Positions, RowLookup, Sample, equal
from holdout_guard.data.sources import containers
from holdout_guard.data.splits import TEST, TRAIN
from holdout_guard.errors import SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.history import History, HoldoutState
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.records import Columns, Model, ScoringRules, StoredRows, Use
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.writer import create_ledger
from holdout_guard.metrics.predictions import RowPredictions
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.metrics.tasks import Regression, Task, task_of
from holdout_guard.report.summary import StudySummary
from holdout_guard.service import stored_rows
from holdout_guard.service.backend import LookRequest
from holdout_guard.service.local import LocalBackend
from holdout_guard.service.looks import RecordedLook
from holdout_guard.service.seal.commit import commit
from holdout_guard.service.seal.proposal import Proposal
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy
from holdout_guard.service.training_set import TrainingSet
from holdout_guard.service.watched import commands
from holdout_guard.service.watched.script_seal import ScriptSeal
from holdout_guard.service.watched.unlisted import UnlistedStudy, without_stand_ins

LabelMapping = Callable[[NDArray[Any]], NDArray[Any]]
"""Turns values in a script's label encoding or scale into the study's."""
_SCALES: tuple[LabelMapping, ...] = (np.asarray, np.log, np.log1p, np.exp, np.sqrt, np.square)


class ProposedSplit(Protocol):
    """What the ledger needs to know of a script's split. `ScriptSplit` documents the members."""

    X: Any
    y: Any
    train: Positions
    test: Positions
    task: str | None
    two_scales: bool

    def __len__(self) -> int: ...
    def labelled(self, rows: Positions) -> Positions: ...
    def train_and_test(self) -> tuple[tuple[Any, Any], tuple[Any, Any]]: ...


@dataclass(frozen=True, eq=False)
class HoldoutRows:
    """One holdout's place among the rows of a table, and the recording of its use."""

    _study: SealedStudy
    name: str
    id: str
    watched: bool
    """Whether a script drew the split, and not `seal`."""
    row_ids: NDArray[np.int64]
    _labels: NDArray[Any]
    """Used only to recognise the script's own copy of the labels. No score is made from them."""
    places: Positions
    """For each row of the table, its place in the holdout, or -1."""

    def view(self) -> HoldoutView:
        """Return the holdout's current state in the ledger."""
        return self._study.view(self.name)

    @property
    def prediction_scale(self) -> float:
        return self._study.training.prediction_scale

    @property
    def openings(self) -> int:
        """A number that stays the same until this process may have opened a holdout."""
        return SealedStudy.openings

    def has_labels(self, given: NDArray[Any], rows: Positions) -> bool:
        """Return whether a script's numbers for these rows equal the study's labels."""
        places = self.at(rows)
        own = self._labels[places[places >= 0]].astype(float)
        return np.allclose(given[places >= 0].astype(float), own, rtol=1e-5)

    def at(self, rows: Positions) -> Positions:
        """Return the position in the holdout of each of these rows of the table, or -1."""
        return np.where(rows >= 0, self.places[rows], -1)

    def count(self, rows: Positions) -> int:
        """Return how many distinct rows of the holdout are among these rows of the table."""
        places = self.at(rows)
        return int(np.count_nonzero(np.bincount(places[places >= 0])))

    def label_mapping(self, given: NDArray[Any], rules: ScoringRules) -> LabelMapping | None:
        """Return the function that turns the script's labels into the study's, or None.

        `given` has the script's label for every row of the holdout, in the holdout's order.
        """
        if equal(given, self._labels):
            return np.asarray
        if not rules.classes:
            return rescaling(labels.numbers(given), labels.numbers(self._labels))
        study_label_of = dict(zip(given.tolist(), self._labels.tolist(), strict=True))

        def mapped(values: NDArray[Any]) -> NDArray[Any]:
            return np.array([study_label_of.get(value) for value in values.tolist()], dtype=object)

        return mapped if equal(mapped(given), self._labels) else None

    def record_fit(self, use: Use, model: Model, rows: int) -> None:
        """Record, once, that a model learnt from this many of the holdout's rows."""
        LocalBackend(self._study).execute(commands.RecordFit(self.name, use, model, rows))

    def look(self, request: LookRequest) -> RecordedLook:
        """Record a look, a replay or a refusal, or add to a look. `score` computes its numbers."""
        return LocalBackend(self._study).execute(commands.RecordLook(self.name, request))

    def predictions(self, look: RecordedLook) -> RowPredictions | None:
        """Return the predictions that a look stored, or None."""
        stored = look.view.state.look(look.seq).submission
        if stored is None or stored.blob in look.view.history.purged:
            return None
        return self._study.predictions(stored.blob)

    def set_primary_metric(self, asked: Sequence[str]) -> None:
        """Make one of the script's metrics the primary one, if a watch created the study."""
        if self.watched:
            LocalBackend(self._study).execute(commands.SetPrimaryMetric(asked))

    def record_choices(self, choice_evidence: dict[int, str]) -> None:
        """Record the models of these looks as chosen, with the kind of evidence for each."""
        if choice_evidence:
            LocalBackend(self._study).execute(commands.RecordChoices(self.name, choice_evidence))

    def score(self, looks: Sequence[int], leading: Sequence[int]) -> None:
        """Compute and record the scores of these looks. The `leading` ones get all checks."""
        LocalBackend(self._study).execute(commands.ScoreLooks(self.name, looks, leading))


@dataclass(frozen=True, eq=False)
class StudyLink:
    """The study that a table's rows belong to, with the place of each of its holdouts."""

    _study: SealedStudy
    holdouts: tuple[HoldoutRows, ...]

    def through(self, rows: Positions) -> "StudyLink":
        """Return the link for another table, whose rows are at these positions of this one."""
        return replace(self, holdouts=tuple(replace(h, places=h.at(rows)) for h in self.holdouts))

    def training(self) -> tuple[TrainingSet, Task]:
        """Return the study's training set and task, which are needed to read CV scores."""
        return self._study.training, task_of(self._study.rules(self._study.ledger.history()))

    def record_runs(self, records: Sequence[ev.CvRecorded]) -> None:
        """Record each cross-validation as a finished run."""
        LocalBackend(self._study).execute(commands.RecordFinishedRuns(records))


class SealedTable:
    """Rows that the ledger has. It finds rows as a `RowLookup` does, but hides their labels."""

    def __init__(
        self, study: SealedStudy, states: list[HoldoutState], train: StoredRows | None
    ) -> None:
        parts = [*([train] if train else []), *map(study.part, states)]
        pieces = [stored_rows.for_matching(study.ledger, part) for part in parts]
        rows, ends = dataset.join(pieces), np.cumsum([len(piece) for piece in pieces])
        orders = np.split(np.arange(len(rows)), ends[:-1])
        self.row_ids = np.asarray(rows.ids)
        self.held = np.arange(len(rows)) >= (train.rows if train else 0)
        self.watched = states[0].spec.watched
        """Whether a script drew the split, and not `seal`."""
        holdouts = []
        for state, order in zip(states, orders[-len(states) :], strict=True):
            places = np.full(len(rows), -1)
            places[order] = np.arange(len(order))
            spec, ids, y_true = state.spec, self.row_ids[order], rows.labels[order]
            holdouts.append(
                HoldoutRows(study, spec.name, spec.id, spec.watched, ids, y_true, places)
            )
        self.link = StudyLink(study, tuple(holdouts))
        index = containers.index_of(rows.X)
        table = RowLookup(rows.X, rows.labels, self.held, index, [], any_columns=not self.watched)
        # In the order of their ids, the rows are as the source first had them.
        by_id = [o[np.argsort(self.row_ids[o])] for o in (*orders, np.arange(len(rows)))]
        table.remember(*orders, *by_id)
        self.orders, self.is_part, self.remember = table.orders, table.is_part, table.remember
        self.locate, self.by_rows, self.has_target = table.locate, table.by_rows, table.has_target

    def __len__(self) -> int:
        return len(self.held)


class ObservedLedger:
    """The studies that one watch works with. It creates the ledger only to record a split."""

    def __init__(self, name: str, request: PolicyRequest, place: Place) -> None:
        self.name, self._request, self._place = name, request, place
        self.enforcing = request.given
        self._touched: dict[str, SealedStudy] = {}
        """The studies that the script has worked with, each on its latest split."""
        self._entered: set[tuple[str, str]] = set()
        self._ledger: Ledger | None = None
        self._history = History()
        self._openings: int | None = None
        self._tables: dict[tuple[str, ...], SealedTable] = {}
        self._unlisted: dict[int, UnlistedStudy] = {}
        self._read()

    def stored(self, *, watched: bool) -> Iterator[SealedTable]:
        """Yield a table for each data set that the ledger has, and one for each fresh holdout.

        The splits that earlier scripts drew are included only if `watched` is true.
        """
        if self._openings != SealedStudy.openings:
            self._read()
        ledger, history = self._ledger, self._history
        names = sorted(filter(history.has_rows, history.seals), key=lambda name: name != self.name)
        lineages = set()
        for name, sealed in ((name, history.seals[name][-1]) for name in names):
            if ledger is None or sealed.split.lineage in lineages:
                continue
            lineages.add(sealed.split.lineage)
            if watched or not sealed.split.holdouts[0].watched:
                yield self._table(ledger, name, sealed, None)
            for state in history.holdouts_of(sealed).values():
                if state.split is None:
                    yield self._table(ledger, name, sealed, state.spec.name)
        self._openings = SealedStudy.openings

    def enter(self, link: StudyLink) -> None:
        """Note that the script works with this study, and apply any new policy to its test set."""
        self._enter(link._study)

    def _enter(self, study: SealedStudy) -> None:
        if (study.name, study.split) in self._entered:
            return
        self._touched[study.name] = study
        self.enforcing |= _has_policy(self._history, study.sealed)
        history = LocalBackend(study).execute(commands.ApplyPolicy(self._request))
        self.enforcing |= _has_policy(history, study.sealed)
        self._entered.add((study.name, study.split))

    def link(self, split: ProposedSplit) -> StudyLink:
        """Return the link to the study that has a split's rows, after creating one if none has.

        Rows that `seal` stored stay with their study. Rows that an earlier script split are
        recorded as that split or as a re-split.
        """
        self._read()
        sample = Sample.of(split.y, split.X)
        for table in self.stored(watched=False):
            if not table.held.all() and (found := table.locate(sample)) is not None:
                return table.link.through(found)
        test = split.labelled(split.test)
        seal, relative = self._named(self._seal_of(split, test))
        if relative and self._history.has_rows(relative):
            sealed = self._history.seals[relative][-1]
            self.enforcing |= _has_policy(self._history, sealed)
            if not sealed.split.holdouts[0].watched:
                return self._within(seal, relative, split, test)
            seal = replace(seal, requested=RulesRequest(sealed.rules.task, None, None, None, None))

        def propose(ledger: Ledger, history: History) -> Proposal:
            history = without_stand_ins(history)
            known = relative or (seal.name if seal.name in history.seals else None)
            return replace(seal, ledger=ledger, history=history).adopt(known)

        with _out_of_the_scripts_log():
            study, history, _ = commit(self._place, seal.name, propose, self._request)
        self._ledger = study.ledger
        table = SealedTable(study, [study.holdouts(history)["test"]], None)
        scored = seal.given.pieces[TEST]
        found = table.by_rows(Sample.of(scored.y, scored.X))
        rows = np.full(len(split), -1)
        rows[test] = np.arange(len(test)) if found is None else found
        return table.link.through(rows)

    def report_on(self, link: StudyLink) -> None:
        """Make a split its study's latest again, so that the report is about it."""
        self._touched[link._study.name] = link._study
        LocalBackend(link._study).execute(commands.ReturnToSplit())

    def unlisted(self, rows: int) -> UnlistedStudy:
        """Return the study for a test set of which only the size is known."""
        if rows not in self._unlisted:
            with _out_of_the_scripts_log():
                self._ledger = self._ledger or create_ledger(self._place)
            self._unlisted[rows] = UnlistedStudy(self._ledger, self.name, rows)
            self._enter(self._unlisted[rows].study)
        return self._unlisted[rows]

    @property
    def has_unlisted(self) -> bool:
        """Whether a test set with unlisted rows was recorded."""
        return bool(self._unlisted)

    @property
    def has_sealed(self) -> bool:
        """Whether the script has worked with rows that `seal` stored."""
        return any(not s.sealed.split.holdouts[0].watched for s in self._touched.values())

    def record_outcome(self, outcome: ev.WatchEnded, test: ev.SetLooks | None) -> None:
        """Record on each of the watch's studies whether this execution could be counted.

        A doubt needs a study, so one stands in if there is none. `test` is the test set, if known.
        """
        self._read()
        known = self._history.seals.get(self.name)
        if outcome.doubt and not self._touched:
            if self._ledger and known and known[-1].split.holdouts[0].watched:
                self._touched[self.name] = SealedStudy(self._ledger, self.name, known[-1])
            else:
                self.unlisted(0)
        for study in self._touched.values():
            if study.sealed.split.holdouts[0].watched:
                LocalBackend(study).execute(commands.RecordOutcome(outcome, test))

    def summaries(self) -> dict[str, StudySummary]:
        """Return the report's summary of each study that the script has worked with, by name."""
        return {name: StudySummary.read(s.ledger, name) for name, s in self._touched.items()}

    def _read(self) -> None:
        """Reread the ledger's history, and start enforcing if the watch's study has a policy."""
        self._ledger = self._ledger or Ledger.find(self._place)
        self._history = without_stand_ins(self._ledger.history()) if self._ledger else History()
        self._openings = SealedStudy.openings
        seals = self._history.seals.get(self.name)
        if seals and (not seals[-1].tracker or seals[-1].split.holdouts[0].watched):
            self.enforcing |= _has_policy(self._history, seals[-1])

    def _table(
        self, ledger: Ledger, name: str, sealed: ev.Sealed, fresh: str | None
    ) -> SealedTable:
        """Return the cached table of a seal's rows, or of the fresh holdout that `fresh` names."""
        states = self._history.holdouts_of(sealed)
        chosen = [states[fresh]] if fresh else [states[spec.name] for spec in sealed.split.holdouts]
        key = (name, sealed.version.source, *(s.spec.id + s.parts[-1].digest for s in chosen))
        if key not in self._tables:
            train = None if fresh else sealed.version.train
            self._tables[key] = SealedTable(SealedStudy(ledger, name, sealed), chosen, train)
        return self._tables[key]

    def _seal_of(self, split: ProposedSplit, test: Positions) -> ScriptSeal:
        """Return the request to seal a script's split, with `test` as its test rows."""
        (X, y), scored = split.train_and_test()
        if containers.has_index(X) and containers.has_index(y):
            # scikit-learn pairs them by position, whatever their indexes say.
            y, scored = y.set_axis(X.index), (scored[0], scored[1].set_axis(scored[0].index))
        roles = {"target": y, "key": None, "groups": None, "time": None}
        given = gather_partitions({TRAIN: X, TEST: scored}, roles, Columns())
        kinds = pd.unique(given.rows.labels).tolist()
        task = split.task if len(kinds) > 2 else None
        if task == Regression.name and labels.numbers(given.rows.labels) is None:
            task = None
        # scikit-learn's own positive class, so that the report's f1 is the script's.
        rules = RulesRequest(task, None, 1 if len(kinds) == 2 and 1 in kinds else None, None, None)
        ledger = self._ledger or Ledger(self._place)
        fingerprint = _split_fingerprint(split, test)
        return ScriptSeal(
            ledger, self._history, self.name, given, rules, fingerprint, split.two_scales
        )

    def _named(self, seal: ScriptSeal) -> tuple[ScriptSeal, str | None]:
        """Return the seal under a usable name, with the name of any study that has its rows.

        If the watch's name belongs to other data, "name-2", "name-3" and so on are tried.
        """
        seals = self._history.seals
        for number in count(2):
            relative = seal.relative(by_name=seal.name not in self._touched)
            sealed = (
                relative
                and self._history.has_rows(relative)
                and not seals[relative][-1].split.holdouts[0].watched
            )
            if sealed or relative == seal.name or seal.name not in seals:
                break
            seal = replace(seal, name=f"{self.name}-{number}")
        return seal, relative

    def _within(
        self, seal: ScriptSeal, name: str, split: ProposedSplit, test: Positions
    ) -> StudyLink:
        """Return the link to a sealed study whose rows the script edited, by the full matcher.

        Raise `SealConflict` if the rows resemble the study's but none can be matched.
        """
        recognised = seal.recognised(name)
        if not recognised.match.found.any():
            raise SealConflict(
                f'The script\'s {len(split)} rows resemble those that "{name}" has sealed, but '
                "cannot be matched with them, so a look could not be counted. Split the rows "
                "before their features are replaced, or use study.train."
            )
        table = self._table(seal.ledger, name, self._history.seals[name][-1], None)
        ids = recognised.match.carried(recognised.known.rows.ids, -1)
        rows = np.full(len(split), -1)
        rows[np.concatenate([split.labelled(split.train), test])] = pd.Index(
            table.row_ids
        ).get_indexer(ids)
        return table.link.through(rows)


@contextmanager
def _out_of_the_scripts_log() -> Iterator[None]:
    """Silence Alembic, which logs a new ledger at a level that scripts commonly print."""
    logger = logging.getLogger("alembic")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _has_policy(history: History, sealed: ev.Sealed) -> bool:
    """Return whether someone chose a policy for any split of this seal's data."""
    states = history.lineage(sealed.split.lineage)
    return any(s.policies[-1].chosen for s in states if s.split)


def _split_fingerprint(split: ProposedSplit, test: Positions) -> str:
    """Return a hash of the positions that the test rows have in the script's data."""
    return parameters.digest(len(split), np.sort(split.labelled(test)).astype("<i8").tobytes())[:16]


def rescaling(
    given: NDArray[Any] | None,
    sealed: NDArray[Any] | None,
    scales: Sequence[LabelMapping] = _SCALES,
) -> LabelMapping | None:
    """Return the function that turns `given` into `sealed`, or None if none is found.

    It must be one of `scales` followed by a linear function, and be exact to a millionth.
    """
    if given is None or sealed is None:
        return None
    for scale in scales:
        scaled = scale(given)
        if not np.isfinite(scaled.var()) or not scaled.var():
            continue
        slope = np.mean((scaled - scaled.mean()) * sealed) / scaled.var()
        shift = sealed.mean() - slope * scaled.mean()
        if np.abs(slope * scaled + shift - sealed).max() <= 1e-6 * np.abs(sealed).max():
            return lambda values: slope * scale(values.astype(np.float64)) + shift
    return None
