"""The commands that `Backend.execute` takes, and the table of who may send each.

A command is a struct of arguments with a `handle` method. The ledger's owner may send every
command. A token may send only those that `TOKEN_ROLES` lists for its role.
"""

from typing import Any

from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import (
    Argument,
    BadInput,
    HoldoutSpent,
    NotAllowed,
    ReserveLocked,
    add_to,
    warn,
)
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import policy
from holdout_guard.ledger.policy import PolicyRequest, Refusal
from holdout_guard.ledger.records import ScoringRules, TokenRole
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.metrics.custom import MetricFailure, RowMetric
from holdout_guard.metrics.metric import EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.uncertainty.resampling import Floats
from holdout_guard.service import comparisons, runs, stored_rows, task_choice
from holdout_guard.service.backend import (
    ClosedRows,
    Command,
    LookOutcome,
    LookRequest,
    OpenedRows,
    RefitLabels,
    RefitRequest,
    RunUpdate,
)
from holdout_guard.service.contests import entries
from holdout_guard.service.lifecycle import closing, refit
from holdout_guard.service.looks import record_look, take_look
from holdout_guard.service.row_scores import RowScores
from holdout_guard.service.scoring import LookScorer
from holdout_guard.service.seal import fresh_holdouts
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy, record_later_exposure
from holdout_guard.text import counted

# Looks


class ReadFeatures(Command[RowSet], frozen=True):
    """Hand a holdout's rows to the user without their labels. That is recorded, but no look."""

    CALL = "features"
    holdout: str

    def handle(self, study: SealedStudy) -> RowSet:
        study.require_rows()
        with study.write() as writer:
            view = study.view(self.holdout, writer.history())
            writer.append(ev.FeaturesRead(view.id))
            record_later_exposure(writer, study.name, study.sealed, (self.holdout,))
        return study.features(view)


class BeginLook(Command[tuple[ScoringRules, RowSet]], frozen=True):
    """Get the scoring rules and the rows to predict, for a look or an entry. It spends nothing.

    A locked reserve is refused already here, unless the call is "submit".
    """

    holdout: str
    call: str
    reason: str | None = None

    def refused_as(self) -> tuple[str, str]:
        return self.call, self.holdout

    def handle(self, study: SealedStudy) -> tuple[ScoringRules, RowSet]:
        study.require_rows()
        view = study.view(self.holdout)
        refusal = policy.locked(study.name, view.history, view.state, view.holdouts)
        if refusal and self.call != "submit":
            raise study.refuse(self.holdout, refusal, self.call, self.reason)
        rows = study.features(view)
        if view.rules.weights is not None and rows.weights is None:
            raise BadInput(
                f"The study is weighted by {view.rules.weights}, but the {view.state.spec.title} "
                "was sealed without weights. Seal its rows again, this time with their weights."
            )
        return view.rules, rows


class RequireMetric(Command[None], frozen=True):
    """Fail before a look is spent, if the study's own metric was not supplied for scoring."""

    CALL = "score"
    rules: ScoringRules

    def handle(self, study: SealedStudy) -> None:
        study.training.task.under(self.rules).require_function()


class TakeLook(Command[LookOutcome], frozen=True):
    """Take, replay or refuse a look, and score it."""

    CALL = "score"
    holdout: str
    request: LookRequest

    def handle(self, study: SealedStudy) -> LookOutcome:
        return take_look(study, self.holdout, self.request)


class SubmitEntry(Command[bool], frozen=True):
    """Store predictions as their author's entry. The answer is False if that entry stood."""

    CALL = "submit"
    holdout: str
    request: LookRequest

    def handle(self, study: SealedStudy) -> bool:
        return entries.submit(study, self.holdout, self.request)


class OpenHoldout(Command[OpenedRows], frozen=True):
    """Take a look that hands out the holdout's rows with their labels."""

    CALL = "open"
    holdout: str
    request: LookRequest

    def handle(self, study: SealedStudy) -> OpenedRows:
        look = record_look(study, self.holdout, self.request)
        SealedStudy.openings += 1
        with study.write() as writer:
            record_later_exposure(writer, study.name, study.sealed, (self.holdout,))
        rows = stored_rows.after_commit(study.ledger, look.view.part, look.seq)
        return OpenedRows(look.seq, rows, _correct_for_reuse(study, look.view).status)


class DeclareLooks(Command[None], frozen=True):
    """Count looks that were taken outside the ledger."""

    CALL = "declare"
    holdout: str
    looks: int
    reason: str
    occurrence: int = 1
    """The call's number among the equal calls of its process."""

    def handle(self, study: SealedStudy) -> None:
        request = LookRequest(
            "declared", "declare", self.reason, count=self.looks, occurrence=self.occurrence
        )
        _correct_for_reuse(study, record_look(study, self.holdout, request).view)


class AllowReuse(Command[None], frozen=True):
    """Allow further looks, up to a total of `max_looks`. A repeated command changes nothing.

    The reserve, a retired holdout and an open ladder are refused.
    """

    CALL = "allow_reuse"
    holdout: str
    reason: str
    max_looks: int | None

    def handle(self, study: SealedStudy) -> None:
        holdout, reason = self.holdout, self.reason
        if holdout == "reserve":
            error = ReserveLocked(
                f'the reserve of "{study.name}" allows one look, and cannot be reused. ',
                "Score new data instead: ",
                policy.step_to_new_data(study.view(holdout).holdouts),
            )
            raise study.refuse(holdout, Refusal("no-override", error), self.CALL, reason)
        state = study.view(holdout).state
        override = ev.ReuseAllowed(state.spec.id, reason, self.max_looks)
        if state.ended_in and override not in state.overrides:
            raise study.refuse(holdout, policy.ended(study.name, state), self.CALL, reason)
        with study.write() as writer:
            state = study.view(holdout, writer.history()).state
            if override in state.overrides:
                return
            refusal = state.sealed_policy.admit_use(study.name, state, "reuse", HoldoutSpent)
            if not refusal:
                writer.append(override)
            view = study.view(holdout, writer.history())
        if refusal:
            raise study.refuse(holdout, refusal, self.CALL, reason)
        if policy.looks_left(view.history, view.state) == 0:
            warn(
                Argument("max_looks"),
                f" is a total, and the {state.spec.title} has had "
                f"{counted(view.views.spent, 'look')}, so no further one is allowed yet. Give a "
                f"number above {view.views.spent}.",
            )
        _correct_for_reuse(study, view)


def _correct_for_reuse(study: SealedStudy, view: HoldoutView) -> HoldoutView:
    """Bring the holdout's correction for reuse up to date, and return the view after that."""
    scorer = LookScorer(study, view)
    scorer.correct_for_reuse()
    return scorer.view


class RecordFailure(Command[None], frozen=True):
    """Record that a call raised an error before it could look. `error` names the error's class."""

    holdout: str
    call: str
    error: str

    def refused_as(self) -> tuple[str, str]:
        return self.call, self.holdout

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            holdout_id = study.view(self.holdout, writer.history()).id
            writer.append(ev.AccessFailed(holdout_id, self.call, self.error))


class RecordRoleRefusal(Command[None], frozen=True):
    """Record that a token tried a call that its role forbids."""

    holdout: str
    call: str

    def handle(self, study: SealedStudy) -> None:
        study.refuse(self.holdout, Refusal("role", NotAllowed()), self.call, None)


# The life of a study


class SettleTask(Command[None], frozen=True):
    """Record that labels whose task was guessed are classes, or else amounts."""

    CALL = "settle_task"
    classes: bool

    def handle(self, study: SealedStudy) -> None:
        task_choice.settle(study, classes=self.classes)


class AddHoldout(Command[None], frozen=True):
    """Seal new rows as a fresh holdout, unless the study has had them."""

    CALL = "add_holdout"
    name: str
    rows: RowSet
    policy: PolicyRequest
    unrelated: str | None
    """The user's reason why rows that only resemble known ones are new."""

    def handle(self, study: SealedStudy) -> None:
        fresh_holdouts.add(study, self.name, self.rows, self.policy, self.unrelated)


class CloseHoldout(Command[ClosedRows], frozen=True):
    """Retire a holdout, and hand out its labels."""

    CALL = "close"
    holdout: str
    reason: str

    def handle(self, study: SealedStudy) -> ClosedRows:
        return closing.close(study, self.holdout, self.reason)


class ArchiveStudy(Command[None], frozen=True):
    """Record that the study is put aside, unless it is already."""

    CALL = "archive"
    reason: str

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            if study.name not in writer.history().archived:
                writer.append(ev.Archived(self.reason))


class PlanRefit(Command[tuple[ev.Refitted, Any]], frozen=True):
    """Get the event that a refit would record, and the features to fit on. It retires nothing."""

    CALL = "refit"
    request: RefitRequest

    def handle(self, study: SealedStudy) -> tuple[ev.Refitted, Any]:
        return refit.plan(study, self.request)


class BeginRefit(Command[RefitLabels], frozen=True):
    """Record a planned refit, which retires its holdouts, and get the labels to fit on."""

    CALL = "refit"
    planned: ev.Refitted

    def handle(self, study: SealedStudy) -> RefitLabels:
        return refit.begin(study, self.planned)


class FailRefit(Command[None], frozen=True):
    """Record that a refit's `fit` raised an error, which takes the retirement back."""

    CALL = "refit"
    refit: int
    error: str

    def handle(self, study: SealedStudy) -> None:
        with study.write() as writer:
            writer.append(ev.RefitFailed(self.refit, self.error))


# Runs


class StartRun(Command[RunRecord], frozen=True):
    """Record a new run."""

    CALL = "run"
    started: ev.RunStarted

    def handle(self, study: SealedStudy) -> RunRecord:
        return runs.start(study, self.started)


class UpdateRun(Command[RunRecord], frozen=True):
    """Record one more event of a run. The answer is the run that the event went to."""

    CALL = "run"
    update: RunUpdate

    def handle(self, study: SealedStudy) -> RunRecord:
        return runs.update(study, self.update)


class ScoreTrainingRows(Command[Floats], frozen=True):
    """Score predictions of training rows by the study's row metric, which may be costly.

    Each row's score is stored, so that it is worked out once.
    """

    CALL = "run"
    rows: RowSet
    y_true: EncodedLabels
    predictions: Predictions

    def handle(self, study: SealedStudy) -> Floats:
        with study.ledger.read_recorded() as reader:
            rules = study.rules(reader.history())
        metric = study.training.task.under(rules).metric()
        assert isinstance(metric, RowMetric)
        try:
            return RowScores(study, metric).of("train", self.rows, self.y_true, self.predictions)
        except MetricFailure as error:
            add_to(error, " No look was spent. The scores so far are kept: repeat the call.")
            raise


class ChooseRun(Command[None], frozen=True):
    """Record that the report is about this run's model."""

    CALL = "choose"
    run: int

    def handle(self, study: SealedStudy) -> None:
        runs.choose(study, self.run)


class CompareRuns(Command[ev.Compared], frozen=True):
    """Compare two runs by the scores on record, and record the result. It is no look."""

    CALL = "compare"
    a: int
    b: int

    def handle(self, study: SealedStudy) -> ev.Compared:
        if study.token is None:
            return comparisons.compare(study, self.a, self.b)
        # A token gets exact scores only from a holdout whose labels have been handed out.
        return comparisons.compare(study, self.a, self.b, lambda state: state.is_disclosed)


MODELLER: tuple[TokenRole, ...] = ("modeller",)
ANY_ROLE: tuple[TokenRole, ...] = ("modeller", "reviewer")

TOKEN_ROLES: dict[type[Command[Any]], tuple[TokenRole, ...]] = {
    ReadFeatures: MODELLER,
    BeginLook: MODELLER,
    RequireMetric: MODELLER,
    TakeLook: MODELLER,
    SubmitEntry: MODELLER,
    RecordFailure: MODELLER,
    RecordRoleRefusal: ANY_ROLE,
    SettleTask: MODELLER,
    StartRun: MODELLER,
    UpdateRun: MODELLER,
    ScoreTrainingRows: MODELLER,
    ChooseRun: MODELLER,
    CompareRuns: MODELLER,
}
"""The roles whose tokens may send each command. A command that is not here is the owner's alone."""
