"""Builds `ReportData` from a study's summary. This is a report's last contact with the ledger."""

from dataclasses import replace

from holdout_guard.errors import GuardWarning
from holdout_guard.ledger.history import HoldoutState, Look
from holdout_guard.ledger.records import Scores
from holdout_guard.ledger.runs import Ranking, RunRecord
from holdout_guard.ledger.stamp import grounds, headline
from holdout_guard.report.analysis import access, comparisons, contests, meaning, sentences
from holdout_guard.report.analysis.board import board
from holdout_guard.report.analysis.candidates import candidates_data
from holdout_guard.report.analysis.findings import findings
from holdout_guard.report.analysis.next_step import next_step
from holdout_guard.report.analysis.periods import periods
from holdout_guard.report.analysis.provenance import origin_of
from holdout_guard.report.analysis.verdicts import best_of, price_of_reuse, verdicts
from holdout_guard.report.model import report_data as model
from holdout_guard.report.model.comparison import plain_params
from holdout_guard.report.summary import Estimate, StudySummary, run_rows
from holdout_guard.text import counted

_MOST_RUNS_WITH_CURVES = 20


def report_data(summary: StudySummary) -> model.ReportData:
    """Work out everything that the study's report says."""
    found = findings(summary)
    compared = comparisons.on_record(summary)
    out_of_fold = None
    if summary.out_of_fold:
        run, figures = summary.out_of_fold
        out_of_fold = model.OutOfFoldData(run.name, figures, bool(run.checkpoints))
    return model.ReportData(
        edition=model.EDITION,
        receipt=summary.receipt,
        limited_feedback=summary.limited,
        study=study_data(summary),
        estimate=_estimate_data(summary, summary.estimate) if summary.estimate else None,
        cv_winner=None if summary.estimate else sentences.cv_winner(summary),
        verdicts=verdicts(summary),
        findings=tuple(found),
        next_step=next_step(summary, found),
        holdouts=holdouts_data(summary),
        periods=tuple(periods(summary)),
        ranking=ranking_data(summary, summary.ranking),
        cv_optimism=summary.cv_optimism,
        leading_run=_leading_run(summary),
        comparisons=tuple(replace(each, params=plain_params(each)) for each in compared),
        curves=_curves(summary),
        out_of_fold=out_of_fold,
        method=summary.method,
        candidates=candidates_data(summary),
        access=access.accesses(summary),
        goal_set_first=access.goal_was_set_first(summary),
    )


def study_data(summary: StudySummary) -> model.StudyData:
    """Describe what the study predicts and how it is scored."""
    rules, tracker = summary.rules, summary.sealed.tracker
    return model.StudyData(
        name=summary.name,
        task=summary.task,
        metric=rules.metric,
        greater_is_better=rules.greater_is_better,
        metric_is_total=rules.is_total,
        positive=rules.positive,
        positive_label=rules.positive_label,
        costs=rules.costs,
        goal=rules.goal,
        weights=rules.weights,
        archived=summary.name in summary.history.archived,
        subject=sentences.subject(summary),
        direction=sentences.direction(rules),
        sizes=sentences.sizes(summary),
        uncounted_metrics=tracker.uncounted if tracker else (),
    )


def holdouts_data(summary: StudySummary) -> dict[str, model.HoldoutData]:
    """Describe each of the study's current holdouts, by name."""
    return {name: _holdout_data(summary, state) for name, state in summary.holdouts.items()}


def _holdout_data(summary: StudySummary, state: HoldoutState) -> model.HoldoutData:
    policy_text = state.policy.describe()
    if state.retired:
        policy_text = "closed" if state.closings else "retired"
    best = state.best_look(summary.rules)
    account = contests.account(summary, state)
    return model.HoldoutData(
        name=state.spec.name,
        title=state.spec.title,
        role=state.spec.role,
        rows=state.questions.rows if state.questions else summary.rows(state),
        imported=state.imported,
        policy=state.policy.name,
        policy_text=policy_text,
        max_looks=state.policy.budget,
        retired=state.retired,
        closed=bool(state.closings),
        hides_scores=state.hides_scores,
        stamp=summary.stamp_of(state),
        look_count=state.count,
        earlier_looks=summary.views(state).indirect_looks,
        replays=state.replays,
        refusals=state.refusals,
        looks=tuple(look_data(summary, state, look) for look in state.looks),
        scored_looks=tuple(look.seq for look, _ in state.scored(summary.rules)),
        best_look=best.seq if best else None,
        price=price_of_reuse(summary, state),
        has_entries=bool(state.entries),
        entries=len(state.standing),
        ladder=contests.ladder_data(summary, state),
        contest=model.ContestData(contests.title(state), account) if account else None,
        only_contest_looks=contests.has_only_contest_looks(summary, state),
        board=board(summary, state.spec.name),
    )


def look_data(summary: StudySummary, state: HoldoutState, look: Look) -> model.LookData:
    """Describe one look at a holdout."""
    scores = look.scores(summary.rules)
    if scores is not None:
        scores = Scores(
            scores.rows, scores.metrics, self_reported=scores.self_reported, rounded=scores.rounded
        )
    return model.LookData(
        holdout=state.spec.name,
        seq=look.seq,
        number=look.number,
        count=look.event.count,
        kind=look.event.kind,
        study=look.study,
        run=summary.run_name(look),
        who=look.who,
        at=look.at,
        reason=look.event.reason,
        improved=look.improved,
        remark=contests.remark(look),
        scores=scores,
    )


def _estimate_data(summary: StudySummary, estimate: Estimate) -> model.EstimateData:
    among, corrected = best_of(summary)
    selection = contests.of_estimate(summary)
    return model.EstimateData(
        holdout=estimate.holdout.spec.name,
        seq=estimate.look.seq,
        look=estimate.look.number,
        run=summary.run_name(estimate.look),
        metric=summary.rules.metric,
        scores=estimate.scores,
        headline=headline(summary.rules, estimate.scores),
        grounds=grounds(summary.rules, estimate.scores),
        source=sentences.source(summary, estimate),
        meaning=meaning.meaning(summary, estimate),
        gain=meaning.gain(summary, estimate),
        best_of=among,
        corrected=corrected,
        is_selection_score=bool(selection and selection.on_ladder),
        lower_bound=selection.bound if selection else None,
        refitted=estimate.refitted,
        origin=origin_of(summary, estimate),
        artifact=estimate.look.artifact,
    )


def ranking_data(
    summary: StudySummary, ranking: Ranking, limit: int | None = None
) -> model.RankingData:
    """Describe a ranking of the study's runs, or only its first `limit` runs."""
    runs = []
    for row in run_rows(ranking, limit):
        run = row.record
        cv = run.cv.get(ranking.metric)
        running = "running" if run.status == "running" else ""
        ranked = run_data(run).replace(
            rank=row.rank,
            like_winner=row.like_winner,
            remark=ranking.why_not.get(run.id) or running or _validation_remark(run, ranking),
            has_current_cv=cv is not None and summary.rules.still_hold_for(cv),
        )
        runs.append(ranked)
    is_primary = ranking.metric == summary.ranking.metric
    return model.RankingData(
        metric=ranking.metric,
        runs=tuple(runs),
        total=len(summary.runs),
        warning=str(GuardWarning(*ranking.warning)) if ranking.warning else None,
        optimism=sentences.printable_optimism(summary) if is_primary else None,
        method=ranking.method,
    )


def _validation_remark(run: RunRecord, ranking: Ranking) -> str:
    """Say how many checkpoints a run's score is the best of, and if it stands among CV scores."""
    facts = []
    if run.checkpoints and ranking.method != run.method:
        facts.append(f"on {counted(run.validation_rows or 0, 'validation row')}")
    if len(run.checkpoints) > 1:
        facts.append(f"best of {len(run.checkpoints)} checkpoints")
    return ", ".join(facts)


def run_data(run: RunRecord) -> model.RunData:
    """Describe a run apart from any ranking."""
    return model.RunData(
        id=run.id,
        name=run.name,
        who=run.origin.who,
        status=run.shown_status,
        model=run.model.name if run.model else None,
        params=run.params,
        tags=run.started.tags,
        notes=tuple(run.notes),
        cv=run.cv,
        validation_rows=run.validation_rows,
        figures=run.figures,
    )


def _leading_run(summary: StudySummary) -> model.LeadingRun | None:
    leading = summary.leading_run
    if leading is None:
        return None
    is_listed = any(run is leading for run in summary.runs)
    return model.LeadingRun(leading.id if is_listed else None, leading.name)


def _curves(summary: StudySummary) -> tuple[model.RunCurves, ...]:
    """Return the curves of the leading run, then of the best runs, then of the latest others."""
    ranking = summary.ranking
    in_order = (*ranking.ranked, *reversed(ranking.unranked))
    runs = [run for run in in_order if (run.steps or run.checkpoints) and run.curves]
    runs.sort(key=lambda run: run is not summary.leading_run)
    return tuple(model.RunCurves(run.name, run.curves) for run in runs[:_MOST_RUNS_WITH_CURVES])
