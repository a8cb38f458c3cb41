"""The commands by which a watch records what a script did. Only the ledger's owner sends them."""

import math
from collections.abc import Sequence

from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.records import Model, Scores, Use
from holdout_guard.ledger.storage.origin import library_versions
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service.backend import Command, LookRequest
from holdout_guard.service.looks import LookRecorder, RecordedLook, record_look
from holdout_guard.service.scoring import LookScorer
from holdout_guard.service.sealed_study import SealedStudy

_MOST_FULLY_SCORED = 50
"""If a script takes more looks than this, most get only their primary score, to save time."""


class ApplyPolicy(Command[History], frozen=True):
    """Record any new policy for the test set. The answer is the history before that.

    If none was ever chosen for this split, it inherits that of the data's latest other split.
    """

    request: PolicyRequest

    def handle(self, study: SealedStudy) -> History:
        with study.write() as writer:
            history = writer.history()
            test = study.holdouts(history)["test"]
            policy = self.request.change_for(history, test)
            if policy is None and not test.policies[-1].chosen:
                others = (state.sealed_policy for state in reversed(history.resplits_of(test)))
                usable = (each.spec for each in others if not each.needs_unseen_labels)
                policy = next((spec for spec in usable if spec.chosen), None)
            if policy:
                writer.append(ev.PolicySet(test.spec.id, policy))
        return history


class RecordFit(Command[None], frozen=True):
    """Record, once, that a model learnt from this many of the holdout's rows."""

    holdout: str
    use: Use
    model: Model
    rows: int

    def handle(self, study: SealedStudy) -> None:
        view = study.view(self.holdout)
        known = (e for e in view.state.fitted_on if (e.use, e.model) == (self.use, self.model))
        if not any(event.rows >= self.rows for event in known):
            with study.write() as writer:
                writer.append(ev.FittedOn(view.id, self.use, self.model, self.rows))


class RecordLook(Command[RecordedLook], frozen=True):
    """Record a look, a replay or a refusal, or add to a look. `ScoreLooks` scores it later."""

    CHECKS_FOR_ERRORS = False  # A script may take thousands. The watch's next command checks.

    holdout: str
    request: LookRequest

    def handle(self, study: SealedStudy) -> RecordedLook:
        return record_look(study, self.holdout, self.request)


class ScoreLooks(Command[None], frozen=True):
    """Compute and record the scores of those `looks` that have predictions but no scores.

    Beyond `_MOST_FULLY_SCORED`, intervals and checks are computed only for the `leading` looks,
    those of cross-validated runs, the best and the last.
    """

    holdout: str
    looks: Sequence[int]
    leading: Sequence[int]

    def handle(self, study: SealedStudy) -> None:
        scorer = LookScorer(study, study.view(self.holdout))
        view = scorer.view
        looks = map(view.state.look, self.looks)
        due = [look.seq for look in looks if look.submission and not look.scores(view.rules)]
        primary_only = {}
        if len(due) > _MOST_FULLY_SCORED:
            primary_only = self._primary_scores_of_minor_looks(study, scorer, due)
            with study.write() as writer:
                for seq, value in primary_only.items():
                    scores = Scores(view.part.rows, {view.rules.metric: value})
                    writer.append(ev.Scored(view.id, seq, view.rules, scores))
                scorer.view = study.view(self.holdout, writer.history())
        for seq in due:
            if seq not in primary_only:
                scorer.scores(seq)
        scorer.correct_for_reuse()

    def _primary_scores_of_minor_looks(
        self, study: SealedStudy, scorer: LookScorer, due: list[int]
    ) -> dict[int, float]:
        """Return the primary score of each due look that needs no more, by its event number."""
        state, rules = scorer.view.state, scorer.view.rules
        scores = {seq: scorer.primary_score(seq) for seq in due}
        finite = [seq for seq in due if math.isfinite(scores[seq])]
        best = max(finite, key=lambda seq: rules.oriented(scores[seq]), default=due[0])
        runs_with_cv = {run.id for run in study.ledger.runs(study.name).runs.values() if run.cv}
        validated = [seq for seq in due if state.look(seq).event.run in runs_with_cv]
        in_full = {*self.leading, *validated, best, due[-1]}
        return {seq: score for seq, score in scores.items() if seq not in in_full}


class SetPrimaryMetric(Command[None], frozen=True):
    """Make one of the script's metrics the study's primary one, unless a look has a score.

    The first that the study's runs were cross-validated by wins, since they rank by it, and
    otherwise the first of all.
    """

    metrics: Sequence[str]

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            history = writer.history()
            sealed = history.seals[study.name][-1]
            rules, states = sealed.rules, history.lineage(sealed.split.lineage)
            if any(look.scored for state in states for look in state.looks):
                return
            ranked = {name for run in writer.runs(study.name).runs.values() for name in run.cv}
            candidates = (name for name in (*self.metrics, rules.metric) if name in ranked)
            name = next(candidates, self.metrics[0])
            if name != rules.metric:
                greater = task_of(rules).metric(name).greater_is_better
                writer.append(sealed.replace(rules=rules.with_metric(name, greater)))


class RecordChoices(Command[None], frozen=True):
    """Record the models of some looks as chosen, unless they are already the latest choices."""

    holdout: str
    evidence: dict[int, str]
    """The kind of evidence for the choice, by the look's event number."""

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            history = writer.history()
            state = study.holdouts(history)[self.holdout]
            runs = {state.look(seq).event.run: kind for seq, kind in self.evidence.items()}
            events = [ev.Chosen(run, kind) for run, kind in runs.items() if run]
            known = [choice.event for choice in history.choices if choice.study == study.name]
            if known[-len(events) :] != events:
                for event in events:
                    writer.append(event)


class RecordOutcome(Command[None], frozen=True):
    """Record how a watch ended, if that differs from the last time.

    If the test set was unknown then, the looks that were listed for it are added to its count, as
    far as this execution has not taken them again.
    """

    outcome: ev.WatchEnded
    test: ev.SetLooks | None

    def handle(self, study: SealedStudy) -> None:
        # The last watch may have been another clone's, of which only the witness file knows.
        before = study.ledger.history().watches.get(study.name, ev.WatchEnded())
        # Only a known test set settles which one it is.
        is_unsettled = before.sets and not self.outcome.sets and not self.test
        outcome = before if is_unsettled else self.outcome
        with study.write() as writer:
            history = writer.history()
            if outcome == before == history.watches.get(study.name, ev.WatchEnded()):
                return
            writer.append(outcome)
            if self.test:
                # A test set that is added later often has as many rows as the validation set.
                alike = [
                    each
                    for each in before.sets
                    if each.rows == self.test.rows
                    if self.test.for_validation or not each.for_validation
                ]
                named = [each for each in alike if each.name == self.test.name]
                listed = min((each.looks for each in named or alike), default=0)
                writer.record_witnessed_looks()
                missing = listed - study.view("test", writer.history()).views.looks
                if missing > 0:
                    reason = "a watch saw these looks before it knew the test set"
                    request = LookRequest("declared", "watch", reason, count=missing)
                    LookRecorder(study, "test", writer).record(request)


class ReturnToSplit(Command[None], frozen=True):
    """Make this split the study's latest again, under the present scoring rules."""

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            history = writer.history()
            if history.seals[study.name][-1].split.id != study.split:
                writer.append(study.sealed.replace(rules=study.rules(history)))


class RecordFinishedRuns(Command[None], frozen=True):
    """Record each cross-validation as a finished run."""

    validations: Sequence[ev.CvRecorded]

    def handle(self, study: SealedStudy) -> None:
        started = ev.RunStarted("", study.split, versions=library_versions())
        with study.write() as writer:
            for scores in self.validations:
                writer.append_run(started, scores, ev.RunEnded("finished"))
