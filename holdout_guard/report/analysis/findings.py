"""The problems that a report names, each with a stable code, its evidence and a remedy.

To add one, write a function under `@_about_holdout` or `@_about_study` that returns the message or
None, and give it a row in docs/reference/findings.md. Within a severity, reports keep the order of
this file.
"""

import math
from collections.abc import Callable, Iterable
from typing import get_args

from holdout_guard.ledger.events import FittedOn
from holdout_guard.ledger.exposure import describe, looks_in, missing_own_looks
from holdout_guard.ledger.history import HoldoutState, Look, part_of
from holdout_guard.ledger.records import CvCheck
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.stamp import changes, kept_to_ladder, resplit_history
from holdout_guard.report.analysis.choosing import was_chosen_on, wins_cv
from holdout_guard.report.analysis.other_clones import errors_elsewhere
from holdout_guard.report.analysis.verdicts import against_baseline, against_cv, unexplained_gain
from holdout_guard.report.analysis.watches import doubt_message
from holdout_guard.report.model.confusion import confusion_of, largest_share
from holdout_guard.report.model.report_data import Finding, Severity
from holdout_guard.report.summary import StudySummary, only_observed
from holdout_guard.text import capitalised, counted, number, times

# Skill is 0 for the best constant prediction and 1 for a perfect one.
_OVERFIT_GAP, _UNDERFIT_SKILL = 0.2, 0.2
_UNBALANCED = 0.8
"""Accuracy misleads if the largest class has at least this fraction of the rows."""

# A holdout is small with fewer rows than this in all, or in the rarer class of a binary task.
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 100, 10

_NEW_NUMBER = "For a clean score, use rows that nobody has viewed."
_QUOTE_STAMP = "Quote the score with its stamp."

_USES = {
    "fit": ("fitted", "on"),
    "cv": ("cross-validated", "on"),
    "eval_set": ("gave", "an eval_set with"),
}


class _OnlyANote(str):
    """A message that is only a note, whatever its code's severity."""


_HoldoutCheck = Callable[[StudySummary, HoldoutState], str | None]
_StudyCheck = Callable[[StudySummary], str | None]
_HOLDOUT_CHECKS: dict[str, _HoldoutCheck] = {}
_STUDY_CHECKS: dict[str, _StudyCheck] = {}
SEVERITIES: dict[str, Severity] = {}
"""Every code, with its severity."""


def findings(summary: StudySummary) -> list[Finding]:
    """Run every check, and return the study's findings: errors, then warnings, then notes."""
    found = _own_findings(summary, SEVERITIES)
    own_errors = {each.code for each in found if each.severity == "error"}
    found += [each for each in errors_elsewhere(summary) if each.code not in own_errors]
    return sorted(found, key=lambda finding: get_args(Severity).index(finding.severity))


def errors_for_clones(summary: StudySummary) -> dict[str, str]:
    """Return the message of each error that a clone cannot work out for itself, by its code.

    That is every error of this ledger's own but `budget-exceeded`: a clone counts the looks, and
    may know of an allowed reuse that this ledger does not.
    """
    codes = [
        c for c, severity in SEVERITIES.items() if severity == "error" and c != "budget-exceeded"
    ]
    found = _own_findings(summary, codes)
    return {each.code: each.message for each in found if each.severity == "error"}


def _own_findings(summary: StudySummary, codes: Iterable[str]) -> list[Finding]:
    """Run the checks with these codes."""
    found = []
    for code in codes:
        severity = SEVERITIES[code]
        if code in _STUDY_CHECKS:
            if message := _STUDY_CHECKS[code](summary):
                found.append(Finding(code, severity, message))
            continue
        for state in summary.holdouts.values():
            if message := _HOLDOUT_CHECKS[code](summary, state):
                # A problem of a holdout that did not give the estimate is only a note.
                affects_estimate = summary.estimate is None or summary.estimate.holdout is state
                keeps_severity = affects_estimate and not isinstance(message, _OnlyANote)
                if not affects_estimate or any(_NEW_NUMBER in each.message for each in found):
                    message = message.removesuffix(f" {_NEW_NUMBER}")  # Followed, or said before.
                found.append(Finding(code, severity if keeps_severity else "note", str(message)))
    return found


def _about_holdout(code: str, severity: Severity) -> Callable[[_HoldoutCheck], _HoldoutCheck]:
    """Return a decorator that registers a check to be run on each holdout."""
    SEVERITIES[code] = severity
    return lambda check: _HOLDOUT_CHECKS.setdefault(code, check)


def _about_study(code: str, severity: Severity) -> Callable[[_StudyCheck], _StudyCheck]:
    """Return a decorator that registers a check to be run once for the study."""
    SEVERITIES[code] = severity
    return lambda check: _STUDY_CHECKS.setdefault(code, check)


@_about_holdout("chosen-on-test", "error")
def _chosen_on_test(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report that this holdout's scores, and not CV, seem to have chosen the model."""
    estimate, winner = summary.estimate, summary.ranking.winner
    kept = [each for each in state.fitted_on if each.use == "checkpoint"]
    if kept and summary.views(state).looks > 1 and summary.watch.doubt != "test-set-unknown":
        return (
            f"A watched script kept a checkpoint of {_models(kept)}, or stopped its training, by "
            f"scores on the {state.spec.title}. Choose by a validation set. {_NEW_NUMBER}"
        )
    if estimate is None or not was_chosen_on(summary, state):
        return None
    if wins_cv(summary, estimate.look):
        return (
            f'"{summary.run_name(estimate.look)}" was scored several times on the '
            f"{state.spec.title}, and the estimate is the best of those scores. "
            f"{capitalised(_method_in_full(summary))} chose the run, but not its seed, "
            f"checkpoint or threshold. {_NEW_NUMBER}"
        )
    method = _method_in_full(summary)
    done = "cross-validated" if summary.method == "CV" else "validated"
    cv = f'"{winner.name}" won the {method}' if winner else f"no run was {done}"
    message = (
        f'"{summary.run_name(estimate.look)}" has the best score on the {state.spec.title}, while '
        f"{cv}. A score that chose the model is too good."
    )
    if winner and any(summary.is_look_of(each.look, winner) for each in summary.scored):
        message += f" To report the {summary.method} winner, call study.choose({winner.id})."
    return f"{message} {_NEW_NUMBER}"


@_about_holdout("trained-on-holdout", "error")
def _trained_on_holdout(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report a watched fit on this holdout's rows, or a model whose extra rows were sealed."""
    name = f"the {state.spec.title}"
    facts = [
        f"{verb} {_models(events)} {on} {counted(max(e.rows for e in events), 'row')} of {name}"
        for use, (verb, on) in _USES.items()
        if (events := [each for each in state.fitted_on if each.use == use])
        # While the test set is unknown, these rows may be the ones that were meant to stop on.
        if use != "eval_set" or summary.watch.doubt != "test-set-unknown"
    ]
    if facts:
        return (
            f"A watched script {', and '.join(facts)}. Fit, cross-validate and stop early on "
            f"training rows alone. {_NEW_NUMBER}"
        )
    look = _look_with_sealed_rows(summary, state)
    if look is None:
        return None
    return (
        f"{_fitted_on_more(summary, look)}, so it may have seen {name}. Fit on study.train alone, "
        f"and do any oversampling inside a pipeline. {_NEW_NUMBER}"
    )


@_about_holdout("extra-rows", "warning")
def _extra_rows(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report a model fitted on more rows than training has, which may be copies or sealed rows.

    It is only a note if the model's score is no better than its CV score, within chance.
    """
    looks = _looks_with_extra_rows(summary, state)
    if not looks or _look_with_sealed_rows(summary, state):
        return None
    if unchecked := [look for look in looks if not _cv_check(summary, look)]:
        return (
            f"{_fitted_on_more(summary, unchecked[0])}. They may be oversampled rows, or rows of "
            f"the {state.spec.title}. Do any oversampling inside a pipeline. Or cross-validate "
            "the model before its look, so that a score that is too good would show."
        )
    return _OnlyANote(
        f"{_fitted_on_more(summary, looks[0])}, as after oversampling. Its score is no better "
        f"than its {summary.method} score, within chance."
    )


@_about_study("estimate-withdrawn", "error")
def _estimate_withdrawn(summary: StudySummary) -> str | None:
    """Report that only withdrawn runs have a score."""
    if not summary.estimate or not summary.withdrawn(summary.estimate.look):
        return None
    return (
        f'The only scores are of withdrawn runs, such as "{summary.run_name(summary.estimate.look)}'
        '". Do not quote them. Score a sound run, if possible on rows that nobody has viewed.'
    )


@_about_holdout("groups-across-split", "error")
def _groups_across_split(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report groups that have rows both in training and in this holdout."""
    if not (shared := part_of(summary.sealed, state).leaks.shared_groups):
        return None
    return (
        f"The training rows and the {state.spec.title} share {counted(shared, 'group')}, so the "
        "score does not show how the model does on new groups. Seal all rows together, with "
        'groups= and resplit="your reason".'
    )


@_about_holdout("future-in-training", "error")
def _future_in_training(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report training rows that are as late as this holdout's rows, or later."""
    if not (later := part_of(summary.sealed, state).leaks.later_training_rows):
        return None
    remedy = 'Seal all rows together, with time= and resplit="your reason".'
    if state.spec.continues or state.period_number < summary.sealed.split.period_number:
        remedy = "Score the current period's test set instead, or new data."
    return (
        f"The training rows have {counted(later, 'row')} from the time of the {state.spec.title} "
        f"or later, so the model may have learnt from the future. {remedy}"
    )


@_about_holdout("budget-exceeded", "error")
def _budget_exceeded(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report more looks than the policy allows."""
    budget, seen = state.policy.budget, summary.views(state)
    if budget is None or seen.spent <= budget or kept_to_ladder(summary.history, state):
        return None
    message = f"The {state.spec.title} allows {counted(budget, 'look')}, and has had {seen.spent}."
    if others := [each for each in seen.indirect if each.looks and each.spends_budget]:
        message += f" Among them, {describe(others[-1])}."
    return f"{message} {_NEW_NUMBER}"


@_about_study("test-set-unknown", "warning")
def _test_set_unknown(summary: StudySummary) -> str | None:
    """Report that a watched script scored held-out sets, and none is known as the test set."""
    return doubt_message(summary.watch) if summary.watch.doubt == "test-set-unknown" else None


@_about_study("no-score-seen", "warning")
def _no_score_seen(summary: StudySummary) -> str | None:
    """Report that a watched script trained a model, and that the watch saw no score."""
    return doubt_message(summary.watch) if summary.watch.doubt == "no-score-seen" else None


@_about_holdout("test-reused", "warning")
def _test_reused(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report a second look. On a ladder that is expected, and only a note."""
    if (total := summary.views(state).looks) < 2:
        return None
    if kept_to_ladder(summary.history, state):
        return _OnlyANote(
            f"The {state.spec.title} is a ladder that was viewed {times(total)}, within its "
            f"limit. Its best score was picked from many, so it is likely too good. {_NEW_NUMBER}"
        )
    viewed = f"at least {times(total)}" if summary.views(state).is_minimum else times(total)
    remedy = "For a clean score, use new questions." if state.questions else _NEW_NUMBER
    return (
        f"The {state.spec.title} was viewed {viewed}, so its score is likely too good. "
        f"{_QUOTE_STAMP} {remedy}"
    )


@_about_holdout("examples-from-test", "warning")
def _examples_from_test(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report evaluations whose few-shot examples were drawn from the questions that they scored."""
    evaluations = (look.evaluation for look in state.looks if look.evaluation)
    if not (runs := sum(each.examples_from_test for each in evaluations)):
        return None
    return (
        f"In {counted(runs, 'run')}, the few-shot examples in the prompt came from the "
        f"{state.spec.title}, with their answers. Give the task a fewshot_split of other rows."
    )


@_about_holdout("reuse-allowed", "warning")
def _reuse_allowed(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report that the policy was overridden, with the reasons given."""
    if not state.overrides:
        return None
    why = "; ".join(f'"{override.reason}"' for override in state.overrides)
    return f"Reuse of the {state.spec.title} was allowed: {why}. {_QUOTE_STAMP}"


@_about_holdout("changed-after-look", "warning")
def _changed_after_look(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report new runs after the first look, which that look may have steered.

    A run that only repeats an earlier idea is not new. The check is skipped for a ladder.
    """
    if not state.looks or kept_to_ladder(summary.history, state):
        return None
    first, rescored = state.looks[0].seq, {look.event.run for look in state.looks[1:]}
    runs = [r for r in summary.runs if r.seq > first and (r.cv or r.id in rescored)]
    if only_observed(state.looks):
        # Such a run is first seen at its look, which `test-reused` counts already.
        scored = {look.event.run for look in state.looks}
        models = {m for look in state.looks if (m := look.event.model) and m.digest}
        runs = [run for run in runs if run.id not in scored and run.model not in models]
    later, subjects = {run.configuration for run in runs}, {run.subject for run in runs}
    # Without a seed, running a script again gives other scores for the same idea.
    earlier = (run for run in summary.runs if later and run.seq < first)
    later -= {run.configuration for run in earlier if run.subject in subjects}
    if not later:
        return None
    return (
        f"{counted(len(later), 'new run')} followed the first look at the {state.spec.title}, so "
        f"that look may have steered the work. {_NEW_NUMBER}"
    )


@_about_holdout("rows-handed-out", "warning")
def _rows_handed_out(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report that the labels left the ledger, which makes the count a minimum."""
    name = f"the {state.spec.title}"
    consequence = f"so there may have been looks that were not counted. {_QUOTE_STAMP}"
    seen = summary.views(state)
    if seen.direct.looked_with_labels:
        call = "close()" if state.closings else "open()"
        return (
            f"{call} handed out the labels of {name}, {consequence} In future, use evaluate() or "
            "score(), which keep the labels sealed."
        )
    # Where the overlap is unknown, the finding `resplit` covers another split's labels.
    known = [each for each in seen.indirect if each.seq is None or each.fraction is not None]
    if any(each.looks and each.revealed == "labels" for each in known):
        return f"An earlier look handed out the labels of {name}, {consequence}"
    if seen.is_minimum and any(each.via == "close" for each in known):
        return f"Labels of {name} were handed out by close() elsewhere, {consequence}"
    if state.exposed_by:
        return (
            f'The study "{state.exposed_by[0]}" handed out the labels of {name} as a feature, '
            f"{consequence} In future, drop that column before you seal such a study."
        )
    return None


@_about_holdout("resplit", "warning")
def _resplit(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report other splits of the same data. It is only a note if none was ever used."""
    if not (others := summary.history.resplits_of(state)):
        return None
    seals = summary.history.lineage_seals(state.lineage)
    reasons = dict.fromkeys(sealed.split.plan.reason for sealed in seals)
    why = "; ".join(f'"{reason}"' for reason in reasons if reason)
    runs = (run for book in summary.books.values() for run in book.runs.values())
    used = any(h.count or h.closings for h in others)
    if not used and all(run.started.split == state.split for run in runs):
        return _OnlyANote(
            f"The {state.spec.title} is from a re-split. No other split had a run or a look, so "
            f"nothing was learnt from one. The reason given: {why}."
        )
    return (
        f"{resplit_history(summary.history, state)} The reason given: {why}. What was learnt on "
        f"another split can make this score too good. {_QUOTE_STAMP} For a clean score, use new "
        "data."
    )


@_about_holdout("history-missing", "warning")
def _history_missing(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report looks that a witness file has and this ledger lacks, unless a colleague took them."""
    if not summary.history.ledger:
        return None  # A clone without a ledger is read from its witness file alone.
    if not (missing := looks_in(missing_own_looks(summary.history, state))):
        return None
    return (
        f"This ledger lacks {counted(missing, 'look')} at the {state.spec.title}, taken in another "
        "clone or before the ledger was deleted or restored. The stamp counts every such look, and "
        f"`guard audit` says who took it. {_QUOTE_STAMP}"
    )


@_about_holdout("holdout-changed", "warning")
def _holdout_changed(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report sealed rows that were dropped or relabelled."""
    if not (change := changes(state, part_of(summary.sealed, state))):
        return None
    return (
        f"In the {state.spec.title}, {change} Dropping or relabelling hard rows makes a score too "
        "good. Restore the rows and seal again, or quote the score with its stamp."
    )


@_about_holdout("duplicates-across-split", "warning")
def _duplicates_across_split(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report more duplicates of training rows than `Leaks.many_duplicates` allows."""
    part, metric = part_of(summary.sealed, state), summary.rules.metric
    if not part.leaks.many_duplicates(part.rows):
        return None
    look = _leading_look(summary, state)
    scores = look.scores(summary.rules) if look else None
    without = ""
    if scores and scores.without_duplicates is not None:
        alone, whole = number(scores.without_duplicates), number(scores.metrics[metric])
        without = f" Without them {metric} is {alone}, not {whole}."
    if part.leaks.by_content:
        return (
            f"The {state.spec.title} has {counted(part.leaks.duplicates, 'row')} of {part.rows} "
            f"whose content is identical to a training row's.{without} Remove the copies from "
            "the training data."
        )
    return (
        f"{part.leaks.duplicates} of the {part.rows} rows of the {state.spec.title} have an "
        f"identical training row, which is more than chance explains.{without} To keep duplicates "
        'on one side, seal with group_duplicates=True and resplit="your reason".'
    )


@_about_holdout("similar-images-across-split", "note")
def _similar_images_across_split(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report images whose perceptual hash is within 6 bits of a training image's."""
    part = part_of(summary.sealed, state)
    if not (suspects := part.leaks.lookalikes):
        return None
    return (
        f"The {state.spec.title} has {counted(suspects, 'image')} of {part.rows} "
        f"({suspects / part.rows:.1%}) that may be resized or re-encoded copies of training "
        f"images. Of the training images, {part.leaks.training_lookalike_rate:.1%} look like "
        "another. These are suspects, since distinct images can look alike. If the data has such "
        "copies, remove them or give them one group."
    )


@_about_study("cv-test-gap", "warning")
def _cv_test_gap(summary: StudySummary) -> str | None:
    """Report an estimate that is worse than its CV score by more than chance explains."""
    verdict = summary.estimate and against_cv(summary, summary.estimate)
    if not verdict or verdict.answer is not False or _beats_its_cv(summary):
        return None
    if summary.method == "validation":
        return (
            f"{verdict.evidence} Look for validation rows that the model was fitted on, for "
            "choices that run.validate() did not record, or for a holdout that differs from them."
        )
    return (
        f"{verdict.evidence} Look for a leak into the folds, such as features chosen before CV, "
        "or for a holdout that differs from the training rows."
    )


@_about_study("better-than-cv", "warning")
def _better_than_cv(summary: StudySummary) -> str | None:
    """Report an estimate that beats its CV score by more than chance explains.

    This finds a fit on sealed rows that no row count shows, as after a split of the user's own.
    """
    if not summary.estimate or not _beats_its_cv(summary):
        return None
    return (
        f"{against_cv(summary, summary.estimate).evidence} The model may have been fitted on "
        "sealed rows, as after train_test_split on all the data, or the holdout may be easier "
        "than the training rows. Fit on study.train alone."
    )


@_about_study("no-cv", "note")
def _no_cv(summary: StudySummary) -> str | None:
    """Report that the estimate's model was never cross-validated."""
    if not summary.estimate or summary.leading_run or summary.estimate.look.evaluation:
        return None
    call = "run.cross_validate()" if summary.method == "CV" else "run.validate()"
    return (
        f'"{summary.run_name(summary.estimate.look) or "The scored model"}" has no '
        f"{summary.method} scores, so nothing shows how it was chosen. Choose with {call} before "
        "a look."
    )


@_about_study("fit-unchecked", "note")
def _fit_unchecked(summary: StudySummary) -> str | None:
    """Report a model that does not say how many rows it was fitted on.

    The check is skipped if the estimate is no better than the model's CV score, within chance, or
    so much better that `better-than-cv` reports it.
    """
    estimate = summary.estimate
    if not estimate or not estimate.look.event.fit_unchecked or estimate.look.event.excess_rows:
        return None
    check = estimate.scores.cv
    if check and (-check.gap <= check.threshold or _beats_its_cv(summary)):
        return None
    verb = "Cross-validate" if summary.method == "CV" else "Validate"
    evidence = f"{verb} it before a look, so that the two scores can be compared."
    if check:
        evidence = (
            f"Its score is {number(-check.gap)} better than its {summary.method} score, which is "
            "near the limit of chance. Make sure that it was fitted on study.train alone."
        )
    elif summary.is_mean_of_other_seeds(estimate.look):
        evidence = "Make sure that every repeat was fitted on study.train alone."
    return (
        f'The model of "{summary.run_name(estimate.look)}" does not tell how many rows it was '
        f"fitted on, so a fit on sealed rows could go unnoticed. {evidence}"
    )


@_about_study("folds-differ", "note")
def _folds_differ(summary: StudySummary) -> str | None:
    """Report ranked runs with different folds. Only a configuration's first run counts."""
    ranking = summary.ranking
    if len({f.digest for run in ranking.ranked if (f := run.source_of(ranking.metric).folds)}) < 2:
        return None
    firsts = {run.configuration: run for run in sorted(ranking.ranked, key=lambda run: -run.id)}
    used = (run.source_of(ranking.metric).folds for run in firsts.values())
    if (kinds := len({folds.digest for folds in used if folds})) < 2:
        return None
    return (
        f"The ranked runs used {kinds} different sets of folds, so part of their differences is "
        "luck. Withdraw the runs on other folds with `guard withdraw`, and cross-validate their "
        "models again with the same cv as the rest."
    )


@_about_study("no-better-than-baseline", "note")
def _no_better_than_baseline(summary: StudySummary) -> str | None:
    """Report that the test against the baseline was made, and did not show a gain."""
    estimate = summary.estimate
    if not estimate or against_baseline(estimate).answer is not False:
        return None
    return (
        f"The model's {summary.rules.metric} of {number(estimate.score)} cannot be shown to be "
        "better than the baseline's. Improve the model, or test on more rows."
    )


@_about_study("accuracy-misleads", "note")
def _accuracy_misleads(summary: StudySummary) -> str | None:
    """Report accuracy as the metric where one class has 80% of the rows or more."""
    if summary.rules.metric != "accuracy":
        return None
    confusion = summary.estimate and confusion_of(summary.estimate.scores, None)
    scores = summary.leading_run.cv.get("accuracy") if summary.leading_run else None
    fraction = largest_share(confusion) if confusion else scores and scores.constant
    if not fraction or fraction < _UNBALANCED:
        return None
    return (
        f"Always predicting the largest class has an accuracy of {number(fraction)}. Judge the "
        "model by its recall, precision or balanced_accuracy. Before the first look, you can pass "
        'one of them to seal() as metric=, or pass costs= with metric="mean_cost".'
    )


@_about_study("overfit", "note")
def _overfit(summary: StudySummary) -> str | None:
    return diagnosis(summary.leading_run, summary.ranking.metric).get("overfit")


@_about_study("underfit", "note")
def _underfit(summary: StudySummary) -> str | None:
    return diagnosis(summary.leading_run, summary.ranking.metric).get("underfit")


@_about_study("small-holdout", "note")
def _small_holdout(summary: StudySummary) -> str | None:
    """Report fewer than 100 rows, or fewer than 10 of a binary task's rarer class."""
    estimate, spec = summary.estimate, summary.leading_holdout.spec
    rows = estimate.scores.rows if estimate else spec.rows
    confusion = estimate and confusion_of(estimate.scores, summary.rules.positive)
    sizes = list(map(sum, confusion.matrix)) if confusion and confusion.positive is not None else []
    if 0 < rows < _FEWEST_ROWS:
        size = counted(rows, "row")
    elif sizes and min(sizes) < _FEWEST_OF_A_CLASS:
        size = f"{counted(min(sizes), 'row')} of the rarer class"
    else:
        return None
    quoted = "interval" if not estimate or estimate.scores.interval else "number of rows"
    quoted = "bound" if summary.leading_holdout.step else quoted
    return (
        f"The {spec.title} has only {size}, so quote the {quoted} with the score. `guard plan` "
        "says how many test rows you need for a given margin of error."
    )


@_about_holdout("preprocessed-before-split", "note")
def _preprocessed_before_split(summary: StudySummary, state: HoldoutState) -> str | None:
    """Report that a watched script fitted a transformer on this holdout's rows."""
    if not (prepared := [each for each in state.fitted_on if each.use == "preprocessing"]):
        return None
    return (
        f"Rows of the {state.spec.title} went into fitting {_models(prepared)}, which can flatter "
        "the score. Split first, and fit on the training rows alone, for example in a pipeline."
    )


def diagnosis(run: RunRecord | None, metric: str) -> dict[str, str]:
    """Return {"overfit": message}, {"underfit": message}, or nothing for a sound run.

    Scores are put on a scale of skill, where the best constant prediction is 0 and a perfect one is
    1. A run is overfit if its training skill exceeds its CV skill by more than 0.2, and underfit if
    its training skill is below 0.2. A run without training scores is not judged.
    """
    metric = "mean_cost" if metric == "total_cost" else metric
    scores = run.cv.get(metric) if run else None
    if not run or not scores or scores.constant is None or scores.training_mean is None:
        return {}
    skill_range = (1.0 if scores.greater_is_better else 0.0) - scores.constant
    if (
        not skill_range
        or (skill_range > 0) != scores.greater_is_better
        or not math.isfinite(scores.mean)
    ):
        return {}
    trained, validated = (
        (s - scores.constant) / skill_range for s in (scores.training_mean, scores.mean)
    )
    facts = (
        f'"{run.name}" has {metric} {number(scores.training_mean)} on the rows it was fitted on '
        f"and {number(scores.mean)} in CV"
    )
    if trained - validated > _OVERFIT_GAP:
        remedy = "Try a simpler model, regularisation, fewer features or more rows."
        return {"overfit": f"{facts}. {remedy}"}
    if trained < _UNDERFIT_SKILL:
        return {
            "underfit": f"{facts}, and a constant prediction gets {number(scores.constant)}. Try a "
            "more flexible model, better features or less regularisation. More rows will not help."
        }
    return {}


def _method_in_full(summary: StudySummary) -> str:
    """Return "cross-validation" or "validation", whichever chose the estimate's model."""
    return "cross-validation" if summary.method == "CV" else summary.method


def _beats_its_cv(summary: StudySummary) -> bool:
    """Return True if the estimate is better than its CV score by more than chance explains."""
    return bool(summary.estimate and unexplained_gain(summary.estimate.scores.cv))


def _cv_check(summary: StudySummary, look: Look) -> CvCheck | None:
    """Return the look's comparison with its model's CV score, if one was made."""
    scores = look.scores(summary.rules)
    return scores.cv if scores else None


def _looks_with_extra_rows(summary: StudySummary, state: HoldoutState) -> list[Look]:
    """Return the looks whose models were fitted on more rows than training has.

    Looks before the leading one no longer matter, and neither do those of withdrawn runs.
    """
    leading = _leading_look(summary, state)
    later = (e for e in reversed(state.looks) if not leading or e.seq > leading.seq)
    looks = (leading, *(each for each in later if not summary.withdrawn(each)))
    return [each for each in looks if each and each.event.excess_rows]


def _look_with_sealed_rows(summary: StudySummary, state: HoldoutState) -> Look | None:
    """Return a look whose model's extra rows show themselves to be sealed rows, if there is one.

    They do if they are exactly as many as whole holdouts have, or if the score is better than the
    CV score by more than chance explains. Any other number may come from oversampling.
    """
    if not (looks := _looks_with_extra_rows(summary, state)):
        return None
    seals = (
        s for s in summary.history.seals[summary.name] if s.split.id == summary.sealed.split.id
    )
    fresh = [each.spec.rows for each in summary.holdouts.values() if each.spec.role == "fresh"]
    training_sizes, whole_sizes = set(), set()
    for version in (sealed.version for sealed in seals):
        sizes = {version.training_rows, version.train.rows}
        for rows in (*(part.rows for part in version.holdouts.values()), *fresh):
            sizes |= {size + rows for size in sizes}
        training_sizes.add(version.training_rows)
        whole_sizes |= sizes - {version.training_rows, version.train.rows}
    for look in looks:
        fitted = {size + (look.event.excess_rows or 0) for size in training_sizes}
        if fitted & whole_sizes or unexplained_gain(_cv_check(summary, look)):
            return look
    return None


def _fitted_on_more(summary: StudySummary, look: Look) -> str:
    """Say how many rows beyond the training rows a look's model was fitted on."""
    return (
        f'The model of "{summary.run_name(look)}" seems fitted on '
        f"{counted(look.event.excess_rows or 0, 'row')} more than the study hands out for training"
    )


def _models(events: list[FittedOn]) -> str:
    """List the names of the first three models, and count the others."""
    names = list(dict.fromkeys(event.model.name for event in events))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _leading_look(summary: StudySummary, state: HoldoutState) -> Look | None:
    """Return the estimate's look if it is at this holdout, or else the latest scored look."""
    if summary.estimate and summary.estimate.holdout is state:
        return summary.estimate.look
    scored = state.scored(summary.rules)
    return scored[-1][0] if scored else None
