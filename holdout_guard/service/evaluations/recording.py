"""Writes evaluations into the ledger: each run once, and one look for each time it was scored."""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from holdout_guard.data.harnesses.evaluation import Evaluation
from holdout_guard.data.sources import serialization
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.history import HoldoutState
from holdout_guard.ledger.policy import Counted, PolicyRequest, Refusal
from holdout_guard.ledger.records import Blob, HoldoutSpec, Origin, PolicySpec, Provenance, Tracker
from holdout_guard.ledger.storage.blobs import encrypt
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.writer import Writer, create_ledger, writing
from holdout_guard.report.summary import StudySummary
from holdout_guard.service.backend import LookRequest
from holdout_guard.service.evaluations import ranking
from holdout_guard.service.evaluations.question_sets import (
    QuestionIndex,
    QuestionSet,
    SealedQuestions,
    sealed_questions,
)
from holdout_guard.service.looks import LookRecorder
from holdout_guard.service.recording.error_lines import publish_errors
from holdout_guard.service.sealed_study import SealedStudy

_TestSet = QuestionSet | SealedQuestions


@dataclass(frozen=True)
class EvaluationRequest:
    """Evaluations to record, with what the user said about them."""

    evaluations: Sequence[Evaluation]
    location: str
    study: str | None = None
    """The name of a new question set. By default it is that of the task."""
    metric: str | None = None
    greater_is_better: Mapping[str, bool] = field(default_factory=dict)
    policy: PolicyRequest | None = None
    """Set by a watch, whose looks a policy may refuse. None for an import."""
    dry_run: bool = False
    reserved: Collection[str] = ()
    """Names that other studies are about to get."""


@dataclass(frozen=True)
class RecordedEvaluations:
    """What one test set gained."""

    summary: StudySummary
    holdout: str
    runs: int
    new_runs: int
    new_looks: int


class _Undo(Exception):
    """Rolls the transaction back."""


class _Refused(Exception):
    """Rolls the transaction back, so that none of the tasks that start together spends a look."""

    def __init__(self, study: str, error: Exception, kept: list[ev.HoldoutEvent]) -> None:
        self.study, self.error, self.kept = study, error, kept


def record_evaluations(place: Place, request: EvaluationRequest) -> list[RecordedEvaluations]:
    """Record what the ledger lacks of some evaluations, all in one transaction.

    Raises:
        GuardError: A policy refused one of a watch's looks. Only the policy and the refusal are
            recorded.
    """
    ledger = Ledger.find(place)
    if ledger is None and request.dry_run:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return _record(create_ledger(Path(folder, "ledger.db")), request)
    return _record(ledger or create_ledger(place), request)


def has_chosen_policy(place: Place) -> bool:
    """Return whether any holdout of the ledger has a policy that may refuse a look."""
    ledger = Ledger.find(place)
    states = ledger.history().holdouts.values() if ledger else ()
    return any(state.policies[-1].chosen and state.policy.budget for state in states)


def _record(ledger: Ledger, request: EvaluationRequest) -> list[RecordedEvaluations]:
    sealed = sealed_questions(ledger)
    recorded = []
    try:
        with writing(ledger, None) as writer:
            if request.policy is not None:
                writer.record_witnessed_looks()
            index = QuestionIndex(writer, sealed, request.reserved)
            for test_set, asked in _by_test_set(index, request).items():
                writer.switch_study(test_set.study)
                recorded.append(_TestSetRecorder(ledger, writer, test_set, request).record(asked))
            if request.dry_run:
                raise _Undo
    except _Undo:
        pass
    except _Refused as refused:
        with writing(ledger, refused.study) as writer:
            for event in refused.kept:
                if event.holdout in writer.history().holdouts:  # A new study was undone too.
                    writer.append(event)
        raise refused.error from None
    publish_errors(ledger)
    return recorded


def _by_test_set(
    index: QuestionIndex, request: EvaluationRequest
) -> dict[_TestSet, list[tuple[Evaluation, bool]]]:
    """Return each test set's evaluations, oldest first, with whether their scores belong to it."""
    in_time = sorted(request.evaluations, key=lambda each: (each.at or "", len(each.scorers)))
    # The widest logs go first, so that the parts of a data set find the whole.
    widest_first = sorted(in_time, key=lambda each: -len(each.questions))
    homes = {id(each): index.home_of(each, request.study) for each in widest_first}
    test_sets: list[_TestSet] = [*index.sets, *(each for each in index.sealed if each.holdout)]
    asked: dict[_TestSet, list[tuple[Evaluation, bool]]] = defaultdict(list)
    for each in in_time:
        for test_set in test_sets:
            is_home = test_set is homes[id(each)]
            if is_home or (each.is_scored and test_set.shared(each)):
                asked[test_set].append((each, is_home))
    return asked


class _TestSetRecorder:
    """Appends the events of one test set to an open transaction."""

    def __init__(
        self, ledger: Ledger, writer: Writer, test_set: _TestSet, request: EvaluationRequest
    ) -> None:
        self._ledger, self._writer = ledger, writer
        self._test_set, self._request = test_set, request
        self._name, self._holdout = test_set.study, test_set.holdout or ""
        runs = writer.runs(self._name).runs.values()
        self._runs = {run.started.provenance.id: run.id for run in runs if run.started.provenance}
        self._statuses = {run.id: run.status for run in runs}
        self._policy_set: ev.PolicySet | None = None
        self._known: dict[str, dict[int, ev.Evaluated]] = defaultdict(dict)
        """The latest record of each look, by its run's key and its event number."""

    @property
    def _sealed(self) -> ev.Sealed:
        return self._writer.history().seals[self._name][-1]

    @property
    def _state(self) -> HoldoutState:
        return self._writer.history().holdouts_of(self._sealed)[self._holdout]

    def record(self, asked: list[tuple[Evaluation, bool]]) -> RecordedEvaluations:
        writer, request, test_set = self._writer, self._request, self._test_set
        if isinstance(test_set, QuestionSet):
            self._record_questions(test_set, asked[0][0].harness)
        is_limited = isinstance(test_set, SealedQuestions) or not test_set.is_training
        is_target = is_limited and any(is_home for _, is_home in asked)
        wanted = request.policy if is_target else None
        if wanted and (policy := wanted.change_for(writer.history(), self._state)):
            self._policy_set = ev.PolicySet(self._state.id, policy)
            writer.append(self._policy_set)
        for look in self._state.looks:
            for key in look.evaluation.keys if look.evaluation else ():
                assert look.evaluation is not None
                self._known[key][look.seq] = look.evaluation
                self._runs[key] = look.event.run or 0

        runs_before, looks_before = len(self._statuses), self._state.count
        recorder = self._look_recorder()
        for evaluation, is_home in asked:
            run = self._record_run(evaluation)
            if evaluation.is_scored:
                self._record_look(recorder, evaluation, run, is_home=is_home)
            if request.policy is not None:  # A policy must see the look that was just taken.
                recorder = self._look_recorder()

        if study := writer.history().imports.get(self._name):
            stated = request.greater_is_better
            updated = ranking.with_primary_metric(study, self._state, request.metric, stated)
            if updated != study:
                writer.append(updated)
        ranking.rank(writer, self._state.id, self._sealed.rules)
        return RecordedEvaluations(
            summary=StudySummary.through(writer, self._ledger, self._name),
            holdout=self._holdout,
            runs=len({evaluation.key for evaluation, _ in asked}),
            new_runs=len(self._statuses) - runs_before,
            new_looks=self._state.count - looks_before,
        )

    def _look_recorder(self) -> LookRecorder:
        self._holdout_id, self._split = self._state.id, self._sealed.split.id
        self._hides_scores = self._state.hides_scores
        study = SealedStudy(self._ledger, self._name, self._sealed)
        return LookRecorder(study, self._holdout, self._writer)

    def _record_questions(self, questions: QuestionSet, harness: str) -> None:
        """Create the question set's study if it is new, and record any questions that it gained."""
        if self._name not in self._writer.history().imports:
            id_, policy = secrets.token_hex(6), PolicySpec(Counted.name, chosen=False)
            fingerprint = parameters.digest(id_)[:16]
            spec = HoldoutSpec(secrets.token_hex(6), "test", "test", policy, 0, fingerprint)
            tracker = Tracker(f"the logs of {harness}", self._request.location)
            self._writer.append(ev.Imported(id_, spec, tracker, "score"))
        before = self._state.questions
        hashes = before.hashes if before else None
        if len(questions.hashes) != (before.hashed if before else 0):
            hashes = self._store(questions.hashes.astype("<u8").tobytes())
        known = ev.QuestionsKnown(
            holdout=self._state.id,
            rows=questions.rows,
            available=questions.available,
            hashes=hashes,
            hashed=len(questions.hashes),
            datasets=questions.datasets,
            is_training=questions.is_training,
        )
        if known != before:
            self._writer.append(known)

    def _record_run(self, evaluation: Evaluation) -> int:
        """Return the id of an evaluation's run, after recording its start or its end if new."""
        run = self._runs.get(evaluation.key) or self._runs.get(evaluation.alias or "")
        if run is None:
            params = parameters.store_all("params", evaluation.params)
            source = self._provenance(evaluation)
            started = ev.RunStarted(evaluation.candidate, self._split, params, provenance=source)
            run = self._runs[evaluation.key] = self._writer.append_run(started)
        status = self._statuses.setdefault(run, "running")
        if status not in ("finished", evaluation.status) and evaluation.status != "running":
            self._writer.append(ev.RunEnded(evaluation.status), run)
            self._statuses[run] = evaluation.status
        return run

    def _provenance(self, evaluation: Evaluation) -> Provenance:
        who = "unknown" if self._request.policy is None else self._writer.who
        return Provenance(evaluation.key, evaluation.at, Origin(who, "", commit=evaluation.commit))

    def _record_look(
        self, recorder: LookRecorder, evaluation: Evaluation, run: int, *, is_home: bool
    ) -> None:
        """Record a new look, or else improve the record of the look that this one retries."""
        keys = tuple(filter(None, (evaluation.key, evaluation.alias)))
        known = {seq: each for key in keys for seq, each in self._known[key].items()}
        new = self._evaluated(evaluation, keys, is_home=is_home)
        scorers = set(new.scorers)
        same = (each for each in known.values() if set(each.scorers) in (scorers, set()))
        if earlier := next(same, None):
            if _merit(new) <= _merit(earlier):
                return
            new = new.replace(look=earlier.look, keys=tuple(dict.fromkeys(earlier.keys + keys)))
            if new.questions is None and new.rows == earlier.rows:
                new = new.replace(questions=earlier.questions)
        elif known and scorers <= {name for each in known.values() for name in each.scorers}:
            return
        else:
            new = new.replace(look=self._take_look(recorder, evaluation, run))
        if new.metrics and evaluation.row_scores:
            new = new.replace(row_scores=self._store(serialization.pack(evaluation.row_scores)))
        self._writer.append(new)
        for key in keys:
            self._known[key][new.look] = new

    def _evaluated(
        self, evaluation: Evaluation, keys: tuple[str, ...], *, is_home: bool
    ) -> ev.Evaluated:
        """Return the record of an evaluation, without its look and its row scores."""
        has_all = is_home and 0 < evaluation.rows == len(evaluation.questions)
        keeps_scores = is_home and not self._hides_scores
        return ev.Evaluated(
            holdout=self._holdout_id,
            look=0,
            keys=keys,
            scorers=evaluation.scorers,
            rows=evaluation.rows if is_home else self._test_set.shared(evaluation),
            questions=xxhash.xxh3_64_hexdigest(evaluation.questions.tobytes()) if has_all else None,
            is_home=is_home,
            finished=evaluation.status == "finished",
            metrics=evaluation.metrics if keeps_scores else {},
            greater_is_better=evaluation.greater_is_better if keeps_scores else {},
            examples_from_test=evaluation.examples_from_test,
            limit=evaluation.limit,
        )

    def _take_look(self, recorder: LookRecorder, evaluation: Evaluation, run: int) -> int:
        if self._request.policy is None:
            source = self._provenance(evaluation)
            request = LookRequest("imported", "import", run=run, provenance=source)
        else:
            call = f"{evaluation.harness} task {evaluation.task}"
            # A model's answers vary, so no run replays another.
            earlier = {look.seq for look in self._state.looks}
            request = LookRequest("observed", call, run=run, distinct_from=earlier)
        outcome = recorder.record(request)
        if isinstance(outcome, Refusal):
            refused = ev.Refused(self._holdout_id, request.call, outcome.rule)
            kept = [self._policy_set, refused] if self._policy_set else [refused]
            raise _Refused(self._name, outcome.error, [*kept])
        return outcome[0]

    def _store(self, content: bytes | bytearray) -> Blob:
        blob = encrypt(content)
        self._writer.put(blob)
        return blob.digest


def _merit(record: ev.Evaluated) -> tuple[bool, bool, int, bool]:
    """Return the key by which the fullest account of a look is chosen among its logs."""
    return record.finished, bool(record.scorers), record.rows, record.questions is not None
