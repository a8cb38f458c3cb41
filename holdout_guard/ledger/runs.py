"""The state of a study's runs, built from their events, and their ranking by CV score.

A run is a repeat if an earlier one had the same model, parameters, data, folds and scores, as when
a script is run again. Lists and rankings show only the first.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec

from holdout_guard.errors import (
    BadInput,
    Either,
    HoldoutSpent,
    Message,
    ReserveLocked,
    suggest,
)
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.metric_names import known_direction, recorded_name
from holdout_guard.ledger.records import FoldScores, Inputs, Model, Origin, ScoringRules, Status

_REFUSALS = (HoldoutSpent.__name__, ReserveLocked.__name__)
_PARAMETERS_IN_LABEL, _LONGEST_VALUE = 3, 24
_NO_DIRECTION = "direction unknown"
ROWS_LEFT_OUT = "left out some training rows"
"""The one flaw with which a run is still ranked, unless another run validated on more rows."""
_NO_CV = ev.CvRecorded({})
_sorted = msgspec.json.Encoder(order="sorted").encode


@dataclass
class RunRecord:
    """One run. Treat it as immutable: it is not frozen only because that slows large reports."""

    id: int
    seq: int
    at: str | None
    origin: Origin
    started: ev.RunStarted
    params: dict[str, Any]
    model: Model | None
    status: Status = "running"
    error: str | None = None
    recorded: tuple[ev.CvRecorded, ...] = ()
    withdrawal: ev.RunWithdrawn | None = None
    """The event that withdrew this run, or any of its repeats."""
    withdrawn_itself: bool = False
    steps: tuple[ev.StepLogged, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def unwritten(cls, started: ev.RunStarted, origin: Origin) -> "RunRecord":
        """Return a run that has started, and that the ledger has not numbered yet."""
        return cls(0, 0, None, origin, started, started.params, started.model)

    @property
    def is_written(self) -> bool:
        """Whether the run's start was written to a ledger."""
        return self.id != 0

    @property
    def figures(self) -> dict[str, float]:
        """What was logged of the whole run, such as its cost. The latest value of a name wins."""
        whole = (each.metrics for each in self.steps if each.step is None)
        return {name: value for metrics in whole for name, value in metrics.items()}

    @cached_property
    def curves(self) -> dict[str, dict[int, float]]:
        """Each logged metric's values by step, in order. The latest value for a step wins."""
        found: dict[str, dict[int, float]] = {}
        stepped = ((each.step, each.metrics) for each in self.steps if each.step is not None)
        for step, metrics in sorted(stepped, key=lambda point: point[0]):
            for name, value in metrics.items():
                found.setdefault(name, {})[step] = value
        if len(self.checkpoints) > 1:
            name = next(iter(self.checkpoints[0].scores))
            points = {
                number if event.step is None else event.step: event.scores[name].mean
                for number, event in enumerate(self.checkpoints)
                if name in event.scores
            }
            found[f"validation_{name}"] = dict(sorted(points.items()))
        return found

    label: str = ""
    """For a watched script's run, its model's name with the parameters that set it apart."""

    checkpoints: tuple[ev.CvRecorded, ...] = ()
    """Every score on the validation set, in order. `recorded` then has only the best of them."""

    @property
    def method(self) -> str:
        """What gave the run its scores, as reports name it: "CV" or "validation"."""
        return "validation" if self.checkpoints else "CV"

    @property
    def validation_rows(self) -> int | None:
        """The size of the validation set that scored the run, or None if none did."""
        folds = self.checkpoints[0].folds if self.checkpoints else None
        return folds.rows if folds else None

    def checkpoint_of(self, model: Model | None) -> ev.CvRecorded | None:
        """Return the last validation of this very model, if the model can be identified."""
        if model is None or model.digest is None:
            return None
        return next((e for e in reversed(self.checkpoints) if e.checkpoint == model), None)

    @property
    def shown_status(self) -> Status:
        """The status for users. `status` says only how the run ended."""
        return "withdrawn" if self.withdrawal else self.status

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The study's columns that its model used, if that is known."""
        return next((e.columns for e in reversed(self.recorded) if e.columns is not None), None)

    @property
    def fit_params(self) -> dict[str, str]:
        return self.recorded[-1].fit_params if self.recorded else {}

    @property
    def name(self) -> str:
        """The name that it was given, or else its model's."""
        return self.started.name or self.label or (self.model.name if self.model else "run")

    @property
    def cv(self) -> dict[str, FoldScores]:
        """The fold scores by metric. If a metric was recorded twice, the later scores win."""
        if len(self.recorded) == 1:
            return self.recorded[0].scores
        return {name: s for event in self.recorded for name, s in event.scores.items()}

    @property
    def completed(self) -> bool:
        """Whether its scores count. They do if it failed only because a look was refused."""
        return self.status in ("running", "finished") or self.error in _REFUSALS

    @property
    def subject(self) -> str:
        """A key for the run's model: its imported id, or else its digest, or else its name."""
        if self.started.provenance:
            return self.started.provenance.id  # Another tracker may not have logged what differs.
        return self.model.digest if self.model and self.model.digest else self.name

    @cached_property
    def configuration(self) -> tuple[str, bytes, str | None, str | None]:
        """A key for what was tried: the model, parameters, data and splitter, not the scores."""
        last = self.recorded[-1] if self.recorded else _NO_CV
        params = _sorted(self.params) + (_sorted(last.fit_params) if last.fit_params else b"")
        return self.subject, params, last.data, last.folds.splitter if last.folds else None

    def is_called(self, name: str) -> bool:
        """Return whether the run has this name. A labelled run also has its model's name."""
        return name == self.name or bool(self.label and self.model and name == self.model.name)

    def source_of(self, metric: str) -> ev.CvRecorded:
        """Return the event that recorded this metric's scores. Raise `KeyError` if none did."""
        for event in reversed(self.recorded):
            if metric in event.scores:
                return event
        raise KeyError(metric)

    def fold_size(self, metric: str) -> float:
        """Return a fold's validation rows over its training rows, to two significant digits.

        A metric that is a total grows with it, so only runs of equal fold size are comparable.
        """
        folds, count = self.source_of(metric).folds, len(self.cv[metric].folds)
        return float(f"{(folds and folds.validation_share) or 1 / max(count - 1, 1):.2g}")

    @cached_property
    def identity(self) -> Hashable:
        """A key that is equal for a run and its repeats. Runs of different API tokens differ."""
        # Threads may sum in another order, so the last digits are not compared.
        scores = [
            (name, s.basis, array("f", s.summary or s.folds).tobytes())
            for name, s in self.cv.items()
        ]
        scores += [
            (name, "curve", array("f", c.values()).tobytes()) for name, c in self.curves.items()
        ]
        what, params, data, _ = self.configuration
        folds = self.recorded[-1].folds if self.recorded else None
        whose = self.started.split, self.origin.token
        return whose, what, params, data, folds and folds.digest, frozenset(scores), self.status


@dataclass(frozen=True)
class _Differences:
    """The parameters in which the watched runs of one split and one class of model differ."""

    first_values: dict[str, Any]
    differing: tuple[str, ...]

    def including(self, runs: Iterable[RunRecord]) -> "_Differences":
        """Return the differences with these further runs taken into account."""
        first_values, differing = dict(self.first_values), dict.fromkeys(self.differing)
        for run in runs:
            for key, value in run.params.items():
                if first_values.setdefault(key, value) != value:
                    differing[key] = None
        return _Differences(first_values, tuple(differing))

    def label(self, run: RunRecord, model: str) -> str:
        """Return a label such as `SVC(kernel=rbf)`, with up to three of the differing parameters.

        Values of over 24 characters are left out. The label is empty if no parameter is left.
        """
        values = ((k, parameters.restore(run.params[k])) for k in self.differing if k in run.params)
        short = (pair for pair in values if len(str(pair[1])) <= _LONGEST_VALUE)
        shown = [f"{key.rpartition('__')[2]}={value}" for key, value in short]
        return f"{model}({', '.join(shown[:_PARAMETERS_IN_LABEL])})" if shown else ""


_DifferencesByKind = dict[tuple[str, str], _Differences]


@dataclass(frozen=True)
class RunBook:
    """One study's runs by id. A snapshot, like `History`."""

    runs: dict[int, RunRecord] = field(default_factory=dict)
    reader: str | None = None
    """The name of the API token that reads. Of runs with one name, `find` prefers its own."""
    _differences: _DifferencesByKind = field(default_factory=dict, compare=False, repr=False)
    """What the labels of watched runs were made from. It is worked out anew where it is missing."""

    def after(self, entries: Iterable[ev.LogRecord]) -> "RunBook":
        """Return a new snapshot with these run events applied."""
        runs = dict(self.runs)
        changed = _apply(runs, entries)
        are_all_new = not any(id_ in self.runs for id_ in changed)
        differences = dict(self._differences) if are_all_new else {}
        _label(runs, [runs[id_] for id_ in sorted(changed)], differences)
        runs |= _with_stated_directions(runs, changed)
        book = RunBook(runs)
        for run in [run for run in runs.values() if run.notes]:
            # Lists leave out repeats, so the first run gets their notes too.
            first = runs[book.first_of(run.id).id]
            runs[first.id] = replace(first, notes=tuple(dict.fromkeys(first.notes + run.notes)))
        book = RunBook(runs, self.reader, differences)
        return book._with_repeats_withdrawn() if any(r.withdrawal for r in runs.values()) else book

    def made_by(self, session: str) -> list[RunRecord]:
        """Return the runs of one `Study` object, without repeats.

        A withdrawal that an earlier execution of the script made is hidden here. Otherwise
        `best().withdraw()` would withdraw one more run each time that the script is run.
        """

        def as_its_script_sees_it(run: RunRecord) -> RunRecord:
            inherited = not run.withdrawn_itself and run.withdrawal and run.withdrawal.by_its_maker
            return replace(run, withdrawal=None) if inherited else run

        own = [run for run in self.runs.values() if run.started.session == session]
        return distinct([as_its_script_sees_it(run) for run in own])

    def listed(self, split: str) -> list[RunRecord]:
        """Return the runs on a split, oldest first, without repeats."""
        on_split = [run for run in self.runs.values() if run.started.split == split]
        return [run for run in on_split if run.id not in self._repeats]

    def first_of(self, id_: int) -> RunRecord:
        """Return the run that this one repeats, or the run itself if it is no repeat."""
        return self._repeats.get(id_) or self.runs[id_]

    def find(self, split: str, reference: int | str) -> RunRecord | None:
        """Return the run with this id or name, or None.

        Of several runs with one name, the reader's own come first, then those with CV scores, then
        the latest.
        """
        if isinstance(reference, int):
            return self.runs.get(reference)
        named = (
            r for r in self.runs.values() if r.started.split == split and r.is_called(reference)
        )
        return max(
            named, key=lambda r: (r.origin.who == self.reader, bool(r.cv), r.id), default=None
        )

    def other_candidates(self, search: RunRecord) -> Iterator[RunRecord]:
        """Yield the runs that were recorded for the other candidates of a hyperparameter search.

        They follow the search's own run, are named `NAME/1`, `NAME/2` and so on, and share its
        folds.
        """
        for run in (run for run in self.runs.values() if run.id > search.id):
            if run.started == search.started:
                break
            named = search.started.replace(name=run.name) == run.started
            if named and re.fullmatch(rf"{re.escape(search.name)}/\d+", run.name):
                folds = run.recorded[0].folds if run.recorded else None
                if folds and any(event.folds == folds for event in search.recorded):
                    yield run

    def of_model(self, split: str, model: Model | None, inputs: Inputs | None) -> RunRecord | None:
        """Return the run that a fitted model comes from, or None unless there is exactly one."""
        candidates = self.candidates_for(split, model, inputs)
        return candidates[0] if len(candidates) == 1 else None

    def candidates_for(
        self, split: str, model: Model | None, inputs: Inputs | None
    ) -> list[RunRecord]:
        """Return the runs that a fitted model may come from, one for each way of fitting it.

        Of the runs with the model's class and parameters, only the best matches are kept: first by
        having CV scores, then by having the same inputs, then by being complete and not withdrawn.
        """
        if model is None or model.digest is None:
            return []

        def match_quality(run: RunRecord) -> tuple[object, ...]:
            likeness = [e.inputs.likeness(inputs) for e in run.recorded if inputs and e.inputs]
            usable = run.completed and not run.withdrawal
            return bool(run.cv), max(likeness, default=(False, False)), usable

        alike = [run for run in self._by_model.get(model, ()) if run.started.split == split]
        best = max(map(match_quality, alike), default=None)
        matching = [run for run in alike if match_quality(run) == best]
        ways = {(_sorted(r.fit_params), _is_rival(r, matching[-1]) and r.name): r for r in matching}
        return list(ways.values())

    def before_fitting(self, model: Model) -> Model:
        """Return the model as its run recorded it, if fitting has changed its parameters since."""
        runs = self.runs.values()
        if any(run.model == model and run.cv for run in runs):
            return model
        changed = (e.model for run in runs for e in run.recorded if e.fitted_as == model)
        return next(changed, None) or model

    def cross_validated(self, look: ev.Looked) -> RunRecord | None:
        """Return the run whose CV scores apply to a look: its own, or one of the same model."""
        own = self.runs.get(look.run or 0)
        if own is None:
            return None
        if not own.cv or (own.model and look.model and own.model != look.model):
            alike = self.of_model(own.started.split, look.model, look.inputs)
            own = alike if alike and alike.cv else own
        return self.first_of(own.id) if own.cv else None

    def may_be_one_seed(self, run: RunRecord) -> bool:
        """Return whether a run's score may be one seed's, and so cannot stand for a mean of seeds.

        A validation score is always one fitted model's. Runs that share a name may be one per seed.
        """
        namesakes = (each for each in self.listed(run.started.split) if each.name == run.name)
        return bool(run.checkpoints) or any(each.cv and each.id != run.id for each in namesakes)

    def _with_repeats_withdrawn(self) -> "RunBook":
        """Return the book with each withdrawal extended to all repeats of the withdrawn run."""
        by_first = {
            self.first_of(r.id).id: r.withdrawal for r in self.runs.values() if r.withdrawal
        }
        withdrawn = {
            run.id: replace(run, withdrawal=withdrawal)
            for run in self.runs.values()
            if not run.withdrawal and (withdrawal := by_first.get(self.first_of(run.id).id))
        }
        return RunBook(self.runs | withdrawn, self.reader)

    @cached_property
    def _by_model(self) -> dict[Model | None, list[RunRecord]]:
        """The runs of each model, and those that validated it as a checkpoint, oldest first."""
        found: dict[Model | None, list[RunRecord]] = {}
        for run in self.runs.values():
            found.setdefault(run.model, []).append(run)
            if run.checkpoints:
                for model in {each.checkpoint for each in run.checkpoints} - {run.model}:
                    found.setdefault(model, []).append(run)
        return found

    @cached_property
    def _repeats(self) -> dict[int, RunRecord]:
        return _first_times(list(self.runs.values()))


def _is_rival(run: RunRecord, last: RunRecord) -> bool:
    """Return whether two runs of one model are alternatives that only the user can choose from.

    They are if one script gave them different names, and different rows or weights. Otherwise the
    later run, `last`, takes the place of the earlier.
    """
    if run.started.session != last.started.session or run.name == last.name or not run.cv:
        return False
    one, other = run.recorded[-1], last.recorded[-1]
    if one.data and other.data:
        return one.data != other.data
    return one.folds is not None and one.folds == other.folds and one.scores != other.scores


def _watched_kind(run: RunRecord) -> tuple[str, str] | None:
    """Return the split and the model's class for a run that the watcher made, or else None."""
    started = run.started
    watched = not (started.name or started.pid or started.provenance)
    return (started.split, run.model.name) if watched and run.model else None


def _label(runs: dict[int, RunRecord], new: Iterable[RunRecord], known: _DifferencesByKind) -> None:
    """Update the labels in `runs`, and the differences in `known`, for these new or changed runs.

    Only the new runs are labelled, unless their kind is not in `known` or they differ in a further
    parameter. So a script's thousandth run costs no more than its tenth.
    """
    groups: dict[tuple[str, str], list[RunRecord]] = {}
    for run in new:
        if kind := _watched_kind(run):
            groups.setdefault(kind, []).append(run)
    for kind, group in groups.items():
        before = known.get(kind)
        after = (before or _Differences({}, ())).including(group)
        if before is None or after.differing != before.differing:
            group = [run for run in runs.values() if _watched_kind(run) == kind]
            after = _Differences({}, ()).including(group)
        known[kind] = after
        for run in group:
            if (label := after.label(run, model=kind[1])) != run.label:
                runs[run.id] = replace(run, label=label)


def _apply(runs: dict[int, RunRecord], entries: Iterable[ev.LogRecord]) -> set[int]:
    """Apply events to these runs in place, and return the ids of the runs that changed.

    Points and checkpoints are collected in lists, and given to their runs at the end. Copying a
    run's tuples for each event would take a time that grows with the square of a curve's length.
    """
    changed = set()
    points: dict[int, list[ev.StepLogged]] = {}
    checkpoints: dict[int, list[ev.CvRecorded]] = {}
    for entry in entries:
        id_, event = entry.run, entry.event
        assert id_ is not None
        changed.add(id_)
        if isinstance(event, ev.StepLogged):
            if id_ not in points:
                points[id_] = list(runs[id_].steps)
            points[id_] += _points_of(event)
        elif isinstance(event, ev.CvRecorded) and event.on_validation_set:
            checkpoint = _at_last_step(event, points.get(id_, runs[id_].steps))
            checkpoints.setdefault(id_, []).append(checkpoint)
            runs[id_] = _scored_by_best(runs[id_], checkpoint)
        else:
            runs[id_] = run_after(runs.get(id_), entry)
    for id_, steps in points.items():
        runs[id_] = replace(runs[id_], steps=tuple(steps))
    for id_, new in checkpoints.items():
        runs[id_] = replace(runs[id_], checkpoints=(*runs[id_].checkpoints, *new))
    return changed


def run_after(run: RunRecord | None, entry: ev.LogRecord) -> RunRecord:
    """Return a run with one more of its events applied. `run` is None before it has started.

    Raises:
        LookupError: The event belongs to a run that never started.
    """
    event = entry.event
    if isinstance(event, ev.RunStarted):
        assert entry.run is not None
        return RunRecord(
            entry.run, entry.seq, *entry.when_and_who, event, event.params, event.model
        )
    if run is None:
        raise LookupError(entry.run)
    params, model, status, error, recorded = (
        run.params,
        run.model,
        run.status,
        run.error,
        run.recorded,
    )
    if isinstance(event, ev.RunEnded):
        status, error = event.status, event.error
    elif isinstance(event, ev.RunWithdrawn):
        return replace(run, withdrawal=event, withdrawn_itself=True)
    elif isinstance(event, ev.StepLogged):
        return replace(run, steps=run.steps + _points_of(event))
    elif isinstance(event, ev.Noted):
        return replace(run, notes=(*run.notes, event.text))
    elif isinstance(event, ev.CvRecorded) and event.on_validation_set:
        checkpoint = _at_last_step(event, run.steps)
        return replace(_scored_by_best(run, checkpoint), checkpoints=(*run.checkpoints, checkpoint))
    elif isinstance(event, ev.CvRecorded):
        params = params | event.params if event.params else params
        model, recorded = event.model or model, (*recorded, event)
    elif isinstance(event, ev.ParamsLogged):
        params = params | event.params
    return RunRecord(
        run.id,
        run.seq,
        run.at,
        run.origin,
        run.started,
        params,
        model,
        status,
        error,
        recorded,
        run.withdrawal,
        run.withdrawn_itself,
        run.steps,
        run.notes,
        checkpoints=run.checkpoints,
    )


def _points_of(event: ev.StepLogged) -> tuple[ev.StepLogged, ...]:
    """Return each point that an event holds."""
    return (event.replace(later=()), *event.later) if event.later else (event,)


def _at_last_step(checkpoint: ev.CvRecorded, points: Sequence[ev.StepLogged]) -> ev.CvRecorded:
    """Return a checkpoint with its step, which by default is the one that was logged last."""
    if checkpoint.step is not None:
        return checkpoint
    steps = (point.step for point in reversed(points) if point.step is not None)
    return checkpoint.replace(step=next(steps, None))


def _scored_by_best(run: RunRecord, checkpoint: ev.CvRecorded) -> RunRecord:
    """Return the run with the better of its scores and a checkpoint's. A tie keeps its own."""
    best = max((*run.recorded[-1:], checkpoint), key=checkpoint_quality)
    return replace(run, params=run.params | checkpoint.params, recorded=(best,))


def checkpoint_quality(event: ev.CvRecorded) -> tuple[bool, float]:
    """Return a key by which the best checkpoint is the greatest. Its first metric decides."""
    scores = next(iter(event.scores.values()))
    if not scores.finite:
        return False, -math.inf
    return event.flaw is None, scores.mean if scores.greater_is_better else -scores.mean


def distinct(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the runs without their repeats."""
    repeats = _first_times(runs)
    return [run for run in runs if run.id not in repeats]


def _with_stated_directions(runs: dict[int, RunRecord], changed: set[int]) -> dict[int, RunRecord]:
    """Return, by id, the runs that lack a direction which a changed repeat of theirs states.

    Lists leave out repeats, so the earlier runs are returned with that direction added.
    """
    stating = [runs[id_] for id_ in sorted(changed)]
    metrics = {name for run in stating for name, each in run.cv.items() if each.direction_stated}
    if not metrics:
        return {}
    lacking: dict[Hashable, list[RunRecord]] = {}
    for run in runs.values():
        if any(name in metrics and not each.direction_stated for name, each in run.cv.items()):
            lacking.setdefault(run.identity, []).append(run)
    if not lacking:
        return {}
    updated: dict[int, RunRecord] = {}
    for repeat in stating:
        for earlier in lacking.get(repeat.identity, []):
            run = updated.get(earlier.id, earlier)
            recorded = tuple(_with_directions_of(repeat, event) for event in run.recorded)
            updated[run.id] = replace(run, recorded=recorded)
    return updated


def _with_directions_of(repeat: RunRecord, event: ev.CvRecorded) -> ev.CvRecorded:
    """Return the event with each direction that it lacks and that `repeat` states."""
    scores = dict(event.scores)
    for name, own in event.scores.items():
        given = repeat.cv[name]
        if given.direction_stated and not own.direction_stated:
            scores[name] = own.replace(
                greater_is_better=given.greater_is_better, direction_stated=True
            )
    return event.replace(scores=scores)


def _first_times(runs: Sequence[RunRecord]) -> dict[int, RunRecord]:
    """Return, for the id of each repeat, the run that it repeats."""
    # Comparing scores is slow, and needless for a model and parameters that were tried once.
    subjects = Counter(run.subject for run in runs)
    if len(subjects) == len(runs):
        return {}
    runs = [run for run in runs if subjects[run.subject] > 1]
    tried = [run.configuration[:2] for run in runs]
    tries = Counter(tried)
    firsts: dict[Hashable, RunRecord] = {}
    pairs = (
        (run, firsts.setdefault(run.identity, run))
        for run, what in zip(runs, tried, strict=True)
        if tries[what] > 1
    )
    return {run.id: first for run, first in pairs if first is not run}


@dataclass(frozen=True)
class Ranking:
    """Runs in the order of their CV scores on one metric."""

    metric: str
    ranked: list[RunRecord]
    """Best first. On a tie the earlier run leads."""
    unranked: list[RunRecord]
    """The runs that cannot be ranked. `why_not` has the reason for each, by id."""
    why_not: dict[int, str]
    greater_is_better: bool

    @property
    def warning(self) -> Message | None:
        """The reason why no run is ranked, if that is the metric's unknown direction."""
        if _NO_DIRECTION not in self.why_not.values():
            return None
        fact = f"Nothing says whether a greater {self.metric} is better, so no run is ranked. "
        if any(run.started.provenance for run in self.unranked):
            return (f"{fact}Import again with --lower-is-better or --greater-is-better.",)
        say = Either(
            "log_cv(..., greater_is_better=False) or True",
            "guard log-cv --lower-is-better or --greater-is-better",
        )
        return fact, "Say which is better when you record any run's scores: ", say, "."

    @property
    def method(self) -> str:
        """What ranks the runs: "validation" if the validation set scored them all, else "CV"."""
        methods = {run.method for run in self.ranked or self.unranked if run.cv}
        return "validation" if methods == {"validation"} else "CV"

    def candidates(self, run: RunRecord) -> list[ev.CvRecorded]:
        """Return the scores from among which a run's own were picked, with its own first.

        Those are its checkpoints and, for the winner, all that other runs had on the same folds.
        """
        runs = self.on_winners_folds() if run == self.winner else []
        events = [
            event
            for each in runs or [run]
            for event in each.checkpoints or [each.source_of(self.metric)]
            if self.metric in event.scores and event.scores[self.metric].finite
        ]
        own = run.source_of(self.metric)
        others = [event for event in events if event is not own and event.flaw == own.flaw]
        others.sort(key=lambda e: e.scores[self.metric].mean, reverse=self.greater_is_better)
        return [own, *others]

    @property
    def winner(self) -> RunRecord | None:
        return self.ranked[0] if self.ranked else None

    def on_winners_folds(self) -> list[RunRecord]:
        """Return the ranked runs that had the winner's folds, best first."""
        own = self.winner.source_of(self.metric).folds if self.winner else None
        if own is None:
            return []
        pairs = ((run, run.source_of(self.metric).folds) for run in self.ranked)
        alike = [run for run, folds in pairs if folds and folds.digest == own.digest]
        count = len(alike[0].cv[self.metric].folds)  # A server's client may have made up a digest.
        return [run for run in alike if len(run.cv[self.metric].folds) == count]


def rank(
    runs: Sequence[RunRecord],
    rules: ScoringRules,
    metric: str | None = None,
    features: Collection[str] | None = None,
) -> Ranking:
    """Rank runs by their mean CV score.

    Args:
        metric: The metric to rank by. By default it is the study's, or the most often recorded one
            if no run has the study's.
        features: The study's present columns, if known. A run that used another column is not
            ranked.

    Raises:
        BadInput: No run has scores for the `metric` that was asked for.
    """
    metric = _ranking_metric(runs, rules, metric)
    present = None if features is None else frozenset(features)
    why_not = {run.id: why for run in runs if (why := why_unranked(run, rules, metric, present))}
    ranked = [run for run in runs if run.id not in why_not]
    why_not |= {run.id: ROWS_LEFT_OUT for run in _on_fewer_rows(ranked, metric)}
    ranked = [run for run in ranked if run.id not in why_not]
    if ranked and rules.sums_rows(metric):
        usual = Counter(run.fold_size(metric) for run in ranked).most_common(1)[0][0]
        odd = (
            run for run in ranked if not math.isclose(run.fold_size(metric), usual, rel_tol=0.05)
        )
        why_not |= {run.id: "a total over folds of another size" for run in odd}
        ranked = [run for run in ranked if run.id not in why_not]
    greater = direction_of(metric, runs, rules)
    if greater is None:
        why_not |= {run.id: _NO_DIRECTION for run in ranked}
        ranked = []

    def badness(run: RunRecord) -> float:
        mean = run.cv[metric].mean
        # Rounded, so that equal scores summed in another order still tie.
        return float(f"{-mean if greater else mean:.12g}")

    unranked = [run for run in runs if run.id in why_not]
    return Ranking(metric, sorted(ranked, key=badness), unranked, why_not, greater is not False)


def _on_fewer_rows(runs: Sequence[RunRecord], metric: str) -> list[RunRecord]:
    """Return the runs that left out training rows, unless no run validated on more."""

    def rows(run: RunRecord) -> int:
        folds = run.source_of(metric).folds
        return (folds and folds.rows) or 0

    partial = [run for run in runs if run.source_of(metric).flaw == ROWS_LEFT_OUT]
    if len(partial) < len(runs):
        return partial
    most = max(map(rows, partial), default=0)
    return [run for run in partial if rows(run) < most]


def direction_of(metric: str, runs: Sequence[RunRecord], rules: ScoringRules) -> bool | None:
    """Return whether greater is better for a metric of these runs, or None if nothing says."""
    if metric == rules.metric and rules.direction_known:
        return rules.greater_is_better
    # The latest statement holds for all runs, also for those that came without one.
    scores = [run.cv[metric] for run in runs if metric in run.cv]
    if stated := next((each for each in reversed(scores) if each.direction_stated), None):
        return stated.greater_is_better
    if known_direction(metric) is None:
        return None
    return scores[0].greater_is_better if scores else known_direction(metric)


def _ranking_metric(runs: Sequence[RunRecord], rules: ScoringRules, asked: str | None) -> str:
    metric = rules.metric if asked is None else recorded_name(asked)
    if any(metric in run.cv for run in runs):
        return metric
    recorded = Counter(chain.from_iterable(run.cv for run in runs))
    if recorded and asked is not None:
        raise BadInput(f"No run has CV scores for {metric!r}. {suggest(metric, recorded)}")
    return recorded.most_common(1)[0][0] if recorded else metric or rules.metric


def why_unranked(
    run: RunRecord, rules: ScoringRules, metric: str, features: frozenset[str] | None = None
) -> str | None:
    """Return why a run cannot be ranked by this metric, or None if it can."""
    scores = run.cv.get(metric)
    if run.withdrawal or not run.completed:
        return run.shown_status
    if scores is None:
        return f"no CV {metric}"
    if (flaw := run.source_of(metric).flaw) and flaw != ROWS_LEFT_OUT:
        return flaw
    if features is not None and not features.issuperset(columns := run.columns or ()):
        return f"used the dropped column {next(c for c in columns if c not in features)!r}"
    if not scores.finite:
        return "a fold score is not finite"
    return None if rules.still_hold_for(scores) else "scored under other rules"
