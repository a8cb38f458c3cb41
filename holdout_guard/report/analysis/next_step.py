"""The advice that a report and `guard status` print under "Next"."""

from holdout_guard.errors import Step
from holdout_guard.ledger.history import Look
from holdout_guard.ledger.policy import locked, looks_left, step_to_new_data
from holdout_guard.report.analysis import contests
from holdout_guard.report.analysis.verdicts import verdicts
from holdout_guard.report.model.report_data import Finding
from holdout_guard.report.summary import StudySummary

_DOUBTS = {
    "changed-after-look",
    "chosen-on-test",
    "trained-on-holdout",
    "budget-exceeded",
    "better-than-cv",
}
"""The findings whose doubt only a score on unviewed rows can remove."""


def next_step(summary: StudySummary, found: list[Finding]) -> str:
    """Return the advice on what to do next. The first case that applies decides."""
    estimate, test = summary.estimate, summary.holdouts["test"]
    if summary.name in summary.history.archived:
        return f"None: the study is archived ({summary.history.archived[summary.name]})."
    if summary.watch.doubt == "test-set-unknown":
        if summary.watch.sets and all(each.for_validation for each in summary.watch.sets):
            return "Hold out a test set, or name one: `guard watch --test NAME`"
        return "Name the test set: `guard watch --test NAME`"
    if test.questions:
        return "For a clean score, run the best candidate once on new questions."
    if test.imported:
        return "For a score whose looks are all counted, seal new data: hg.seal() or `guard seal`"
    if summary.limited:
        return _next_for_a_modeller(summary)
    if step := contests.next_step(summary):
        return step
    if estimate is None and not test.count and looks_left(summary.history, test) != 0:
        if summary.ranking.winner is None and summary.method == "validation":
            return "Compare models on the validation set: study.run(name).validate(model)"
        if summary.ranking.winner is None:
            return "Compare models by CV: study.run(name).cross_validate(model), or `guard log-cv`"
        return "When the choice is final, look once: study.test.evaluate(model), or `guard score`"
    doubted = any(f.code in _DOUBTS and f.severity != "note" for f in found)
    doubted |= bool(estimate and estimate.holdout.is_ladder_query(estimate.look))
    wrong_model = summary.unscored_choice or (estimate and summary.withdrawn(estimate.look))
    if estimate is None or summary.views(estimate.holdout).looks > 1 or doubted or wrong_model:
        call = _unviewed_rows(summary).in_python()
        return f"For a clean score, use rows that nobody has viewed: {call}"
    if any(finding.severity == "error" for finding in found):
        return "Fix the errors in the findings before you quote the estimate."
    if picked := contests.of_estimate(summary):
        score = "score" if picked.corrected is None else "corrected score"
        return f"Quote the winner's {score} with its stamp. `guard board` has the others."
    if shortfall := _shortfall(summary):
        return (
            f"Do not deploy on this result: {shortfall}. Improve the model by {summary.method}, "
            f"and then score rows that nobody has viewed: {_unviewed_rows(summary).in_python()}"
        )
    if summary.sealed.split.plan.period:
        return "Quote the estimate with its stamp. When there are new rows, seal the next period."
    if estimate.refitted:
        return "Deploy the refitted model, and quote the estimate with its stamp."
    refit = _refit_call(summary, estimate.look)
    return "Quote the estimate with its stamp." + (f" To deploy: {refit}" if refit else "")


def _shortfall(summary: StudySummary) -> str | None:
    """Say why the estimate speaks against its model, or return None if it does not."""
    answers = verdicts(summary)
    if answers["beats_baseline"].answer is False:
        return "it shows no gain over the baseline"
    return "it misses the goal" if answers["meets_goal"].answer is False else None


def _next_for_a_modeller(summary: StudySummary) -> str:
    """Return the next steps among those that a modeller's token allows."""
    steps = []
    for name, state in summary.holdouts.items():
        if state.spec.role != "reserve" and looks_left(summary.history, state) != 0:
            look = Step("score", name).in_python()
            steps = [f"Choose by {summary.method}, and look only when you must: {look}."]
    if (reserve := summary.holdouts.get("reserve")) and looks_left(summary.history, reserve) != 0:
        steps.append("Enter your final predictions: study.reserve.submit(predictions).")
    return " ".join(steps) or "No holdout allows a further look. The rest is up to the owner."


def _unviewed_rows(summary: StudySummary) -> Step:
    """Return the step that scores the newest unviewed holdout that allows a look.

    A ladder does not qualify, since it shows no score. If no holdout does, new rows are needed.
    """
    holdouts = summary.holdouts
    for name, state in reversed(holdouts.items()):
        is_locked = locked(summary.name, summary.history, state, holdouts)
        allowed = looks_left(summary.history, state) != 0 and not is_locked
        seen = summary.views(state)
        clean = not seen.looks and not seen.is_minimum and not seen.trained_fraction
        if allowed and clean and not state.step:
            return Step("score", name)
    return step_to_new_data(holdouts)


def _refit_call(summary: StudySummary, look: Look) -> str | None:
    """Return the `refit` call that would find this look's model, or None if no call would."""
    model, inputs, run = look.event.model, look.event.inputs, look.event.run
    if model and model.has_weights:  # A network is trained by the user's own loop.
        return None
    if model is None and summary.rules.task == "freeform":  # A prompt has nothing to fit.
        return None
    transform = ", transform=..." if inputs and inputs.preparation else ""
    if look.event.kind == "scored" and model and model.digest and inputs:
        return f"study.refit(model{transform})"
    return f"study.refit(model, run={run}{transform})" if run in summary.book.runs else None
