"""A look at a holdout, from the request to the answer. Every look of every kind is decided here.

1. Admit the call, or refuse it.
2. Replay an earlier look, or commit a new one.
3. Only after that commit, read the labels and score the predictions.
4. Answer with as much as the holdout's policy reveals.

Steps 1 and 2 share one transaction, so of many processes that race for the last look, one wins.
The details are in `recording/`, and the scoring is in `scoring.py`.
"""

from dataclasses import dataclass, replace

from holdout_guard.errors import warn
from holdout_guard.ledger import policy
from holdout_guard.ledger.history import Look
from holdout_guard.ledger.policy import LookCall, Refusal
from holdout_guard.ledger.records import Scores
from holdout_guard.ledger.storage.writer import Writer
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service.backend import LookOutcome, LookRequest
from holdout_guard.service.contests import ladder
from holdout_guard.service.fitted_rows import FitCheck, check_fit
from holdout_guard.service.recording.ci_runners import refusal_on_runner
from holdout_guard.service.recording.kinds import KINDS
from holdout_guard.service.recording.look_events import LookEvents
from holdout_guard.service.recording.query_digests import query_digest
from holdout_guard.service.recording.replays import ReplayFinder
from holdout_guard.service.recording.slice_columns import looks_lacking
from holdout_guard.service.scoring import LookScorer
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy
from holdout_guard.service.tokens import over_quota


@dataclass(frozen=True, eq=False)
class RecordedLook:
    """The look that a call took, repeated or completed."""

    seq: int
    """The look's event number."""
    replay: bool
    view: HoldoutView
    """The holdout just after the call."""


def take_look(study: SealedStudy, holdout: str, request: LookRequest) -> LookOutcome:
    """Record a look or a replay, and return what the holdout's policy reveals of it.

    Raises:
        GuardError: The call was refused. The refusal is on the record, and no look was spent.
        ScoringFailed: The study's metric failed. The look is spent, and a repeat finishes it.
    """
    if request.by:
        lacking = looks_lacking(study, study.view(holdout), request.by)
        request = replace(request, distinct_from={*request.distinct_from, *lacking})
    look = record_look(study, holdout, request)
    state = look.view.state
    if state.sealed_policy.reveals(state) == "improvement":
        view = ladder.judge(study, look.view, look.seq)
        return _outcome(study, view, look, Scores(view.part.rows))

    scorer = LookScorer(study, look.view)
    if state.closings:  # A process may have been killed before it finished the closing.
        scorer.view = ladder.reveal(study, look.view)
    # The same predictions are no replay if a custom metric was edited, and now gives another value.
    while look.replay and request.submission and scorer.would_differ(look.seq, request.submission):
        request = replace(request, distinct_from={*request.distinct_from, look.seq})
        look = record_look(study, holdout, request)
        scorer.view = look.view
    with scorer.committing_together():
        if request.reported is None:
            scores = scorer.scores(look.seq, request.submission)
            if request.by:
                scores = scorer.with_slices(look.seq, scores, request.by)
        else:
            scores = Scores(look.view.part.rows, request.reported, self_reported=True)
        scorer.correct_for_reuse()
    return _outcome(study, scorer.view, look, scores, scorer.receipt)


def record_look(study: SealedStudy, holdout: str, request: LookRequest) -> RecordedLook:
    """Commit a look or a replay, or else commit the refusal and raise it. No label is read."""
    scale = study.training.prediction_scale if request.submission else 0.0
    with study.write() as writer:
        if KINDS[request.kind].policy != "never":
            writer.record_witnessed_looks()
        fit = check_fit(study, study.view(holdout, writer.history()), request.submission)
        recorder = LookRecorder(study, holdout, writer, scale, fit)
        outcome = recorder.record(request)
        view = study.view(holdout, writer.history())
    for message in recorder.events.warnings:
        warn(message)
    if isinstance(outcome, Refusal):
        raise outcome.error
    seq, replay = outcome
    return RecordedLook(seq, replay, view)


class LookRecorder:
    """Decides on calls within an open transaction, by the holdout as it was at the start."""

    def __init__(
        self,
        study: SealedStudy,
        holdout: str,
        writer: Writer,
        scale: float = 0.0,
        fit: FitCheck | None = None,
    ) -> None:
        self._study, self._writer = study, writer
        self._view = study.view(holdout, writer.history())
        self._replays = ReplayFinder(study, self._view, writer, scale)
        self.events = LookEvents(study, self._view, writer, scale, fit or FitCheck())

    def record(self, request: LookRequest) -> tuple[int, bool] | Refusal:
        """Append the events of one call.

        Returns:
            The look's event number and whether the call was a replay, or else the refusal.
        """
        request = self._with_model_before_fitting(request)
        call = self._call_for_policy(request)
        if refusal := self._view.state.sealed_policy.admit_call(call):
            self.events.append_refusal(refusal, request)
            return refusal

        if request.completes is not None:
            self.events.append_completion(request.completes, request)
            return request.completes, False
        if earlier := self._replays.repeated_look(request):
            if refusal := self._admit_replay(earlier):
                self.events.append_refusal(refusal, request)
                return refusal
            if request.kind != "declared":
                self.events.append_replay(earlier, request)
            return earlier.seq, True
        if partial := self._replays.partly_observed_look(request):
            if refusal := self._admit_replay(partial):
                self.events.append_refusal(refusal, request)
                return refusal
            self.events.append_completion(partial.seq, request)
            if request.kind != "observed":
                self.events.append_replay(partial, request)
            return partial.seq, True

        if refusal := self._admit_new_look(call):
            self.events.append_refusal(refusal, request)
            return refusal
        return self.events.append_look(request), False

    def _admit_replay(self, look: Look) -> Refusal | None:
        """Return the refusal of a spent quota, if a token repeats a look that is new to it."""
        if look.is_known_to(self._writer.who) or look.event.entries:
            return None
        return over_quota(self._view.history, self._study.token)

    def _admit_new_look(self, call: LookCall) -> Refusal | None:
        """Return the refusal of the reserve's lock, the policy or the token's quota, if any."""
        kind, state = KINDS[call.kind], call.state
        locked = policy.locked(call.study, call.history, state, call.holdouts)
        if kind.locks_reserve and locked:
            return locked
        if kind.policy == "never":
            return None
        if kind.policy == "if chosen" and not state.sealed_policy.spec.chosen:
            return None
        return (
            state.policy.admit_look(call)
            or over_quota(self._view.history, self._study.token)
            or refusal_on_runner(self._study.ledger.place, self._writer, call)
        )

    def _with_model_before_fitting(self, request: LookRequest) -> LookRequest:
        """Return the request with its model as the runs know it, if fitting changed parameters."""
        submission = request.submission
        if submission is None or submission.model is None:
            return request
        model = self._writer.runs(self._study.name).before_fitting(submission.model)
        return replace(request, submission=replace(submission, model=model))

    def _call_for_policy(self, request: LookRequest) -> LookCall:
        view, submission = self._view, request.submission
        extras = {
            "by": request.by,
            "metrics": submission and (submission.metrics or submission.custom_metrics),
            "baseline": submission and submission.predicted.baseline,
        }
        return LookCall(
            study=self._study.name,
            history=view.history,
            state=view.state,
            holdouts=view.holdouts,
            rules=view.rules,
            kind=request.kind,
            name=request.call,
            model=submission.model if submission else None,
            gives_predictions=submission is not None and request.reported is None,
            extras=tuple(name for name, given in extras.items() if given),
            run_name=self._run_name,
            metric_bounds=lambda: task_of(view.rules).metric().bounds,
            query=lambda: query_digest(view, request, self.events.scale),
            hides_other_studies=bool(self._study.token and self._study.token.studies),
        )

    def _run_name(self, look: Look) -> str | None:
        run = self._writer.runs(look.study).runs.get(look.event.run or 0)
        return run.name if run else None


def _outcome(
    study: SealedStudy,
    view: HoldoutView,
    look: RecordedLook,
    scores: Scores,
    receipt: str | None = None,
) -> LookOutcome:
    """Return the answer to a look. Without the `receipt` of a commit, the latest one is read."""
    if receipt is None:
        with study.ledger.read() as reader:
            receipt = reader.receipt()
    witnessed = view.state.witnessed.get(view.state.look(look.seq).event.query_digest)
    return LookOutcome(
        rules=view.rules,
        scores=scores,
        replay=look.replay or (witnessed is not None and witnessed.spends_budget),
        holdout=view.status,
        total_looks=view.total_looks,
        receipt=receipt,
        improved=view.state.look(look.seq).improved,
    )
