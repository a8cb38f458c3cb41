"""What a score is worth: the three verdicts on the estimate, and the price of reusing a holdout.

The statistics were worked out at the look, and are only read and worded here.
"""

from holdout_guard.ledger.history import HoldoutState
from holdout_guard.ledger.records import CvCheck, ScoringRules
from holdout_guard.ledger.stamp import USED_UP
from holdout_guard.report.analysis import contests
from holdout_guard.report.analysis.choosing import was_chosen_on
from holdout_guard.report.cv_statistics import has_unknown_precision
from holdout_guard.report.model.report_data import NOT_SHOWN, QUESTIONS, PriceOfReuse, Verdict
from holdout_guard.report.summary import Estimate, StudySummary, only_observed
from holdout_guard.text import counted, number

_MOST_ADAPTIVE_LOOKS = 5
"""With more looks than this, the bound can fail for models that earlier looks shaped."""
_GAIN_OVER_CV = 1.5
"""A gain over CV is an alarm at this multiple of the threshold for a loss.

It is over 1 because the final model learns from more rows than a fold's, and so is a little better.
"""
_USUAL_LEVEL = 0.05
_SELF_REPORTED = "The score was reported without predictions, which this test needs."


def verdicts(summary: StudySummary) -> dict[str, Verdict]:
    """Return the three verdicts on the estimate, by the keys of `QUESTIONS`."""
    estimate = summary.estimate
    if estimate is None:
        return dict.fromkeys(QUESTIONS, Verdict(None, "There is no estimate yet."))
    if summary.withdrawn(estimate.look):
        return dict.fromkeys(QUESTIONS, Verdict(None, "The run was withdrawn."))
    beats = _explained(summary.rules, estimate, against_baseline(estimate))
    meets = _against_goal(summary.rules, estimate)
    if picked := contests.of_estimate(summary):
        meets = _bound_against_goal(summary.rules, picked)
    elif meets.is_plain_yes and was_chosen_on(summary, estimate.holdout):
        meets = _chosen_against_goal(summary, estimate)
    if picked and picked.on_ladder:
        unknown = Verdict(None, "This test does not hold for the best score of a ladder.")
        return dict(zip(QUESTIONS, (unknown, unknown, meets), strict=True))
    state, agrees = estimate.holdout, against_cv(summary, estimate)
    if summary.limited and not state.is_disclosed:
        agrees = beats = Verdict(None, "That is withheld until the holdout is closed.")
    if summary.views(state).looks >= USED_UP and not summary.fixed_beforehand(state):
        # A yes would vouch for a score that the looks may have shaped. A no still stands.
        beats, meets = (
            Verdict(None, f"The holdout is used up. {each.evidence}") if each.answer else each
            for each in (beats, meets)
        )
    return dict(zip(QUESTIONS, (agrees, beats, meets), strict=True))


def against_cv(summary: StudySummary, estimate: Estimate) -> Verdict:
    """Judge whether the estimate differs from the model's CV score by more than chance."""
    check = estimate.scores.cv
    if check is None:
        return Verdict(None, _why_no_cv_check(summary, estimate))
    than_cv = f"than the {summary.method} score of"
    if gain := unexplained_gain(check):
        return Verdict(
            False,
            f"The {check.metric} is {number(gain)} better {than_cv} {number(check.cv_score)}, "
            "which is more than chance explains.",
        )
    corrected = check.cv_score - summary.rules.oriented(check.optimism)
    score = corrected - summary.rules.oriented(check.gap)
    if number(score) == number(corrected) and not check.alarm:
        evidence = f"The {check.metric} is about the {summary.method} score of {number(corrected)}"
    else:
        gap = f"{number(abs(check.gap))} {'worse' if check.gap > 0 else 'better'}"
        evidence = f"The {check.metric} is {gap} {than_cv} {number(corrected)}"
    if number(corrected) != number(check.cv_score):
        evidence += f" ({number(check.cv_score)} before allowing for picking the best)"
    if check.alarm:
        evidence += ", which is more than chance explains."
    else:
        evidence += f". A score up to {number(check.threshold)} worse would be within chance."
    interval = estimate.scores.interval if check.metric == summary.rules.metric else None
    if interval and check.alarm == (interval.low <= corrected <= interval.high):
        if check.alarm:
            evidence += (
                f" The interval includes the {summary.method} score, but this check is sharper "
                "than the interval, since it asks only whether the score is worse."
            )
        else:
            evidence += (
                f" The interval excludes the {summary.method} score, but that "
                "score is uncertain too."
            )
    return Verdict(False, evidence) if check.alarm else Verdict(True, evidence, "No gap found")


def unexplained_gain(check: CvCheck | None) -> float | None:
    """Return by how much a look beat its uncorrected CV score, if chance cannot explain that."""
    if check is None:
        return None
    gain = -check.gap - check.optimism
    return gain if gain > _GAIN_OVER_CV * check.threshold else None


def _why_no_cv_check(summary: StudySummary, estimate: Estimate) -> str:
    """Explain why the estimate's look recorded no comparison with CV."""
    run, metric = summary.cv_run(estimate.look), summary.rules.metric
    if estimate.scores.self_reported:
        return _SELF_REPORTED
    if not run or metric not in run.cv:
        return f"This model had no {summary.method} {metric} at the look."
    if summary.is_mean_of_other_seeds(estimate.look):
        return (
            f"The estimate is the mean of {estimate.scores.repeats} repeats, but the run's "
            f"{summary.method} score is that of a single model, so the two are not compared."
        )
    if has_unknown_precision(run, metric):
        return (
            "The run has one validation score from an unknown number of rows, so any gap could be "
            "chance."
        )
    if summary.rules.is_total:
        return f"{metric} is a total, so folds and a holdout of other sizes cannot be compared."
    return (
        f"Either the run's {summary.method} {metric} came after the look or was computed in "
        "another way, or the scored rows could not show how much the score varies."
    )


def against_baseline(estimate: Estimate) -> Verdict:
    """Judge whether the model beats the baseline, from the test that the look recorded."""
    check, submission = estimate.scores.baseline, estimate.look.submission
    if submission and (excess := submission.baseline_excess_rows):
        return Verdict(
            None,
            f"The baseline was fitted on {counted(excess, 'row')} beyond the training rows, so it "
            "may have seen the holdout.",
        )
    if check is None and estimate.scores.self_reported:
        return Verdict(None, _SELF_REPORTED)
    if check is None:
        return Verdict(
            None,
            "No baseline was tested. Some metrics have none by default, such as calibration_error "
            "or one of your own with a version. For a test, pass baseline= at your next look.",
        )
    p_value = "p < 0.001" if check.p_value < 0.001 <= check.level else f"p = {check.p_value:.2g}"
    test = f"({p_value}, level {check.level:.2g})"
    if check.undecided:
        return Verdict(
            None,
            "The model leads, but large errors too rare to be among these rows could undo that.",
        )
    if check.beats:
        return Verdict(True, f"Chance does not explain the lead {test}.")
    return Verdict(False, f"No lead beyond chance was shown {test}.")


def _explained(rules: ScoringRules, estimate: Estimate, beats: Verdict) -> Verdict:
    """Add the reason to a verdict on the baseline that seems to contradict the interval."""
    check, interval = estimate.scores.baseline, estimate.scores.interval
    if check is None or interval is None or beats.answer is None:
        return beats
    worst = min(map(rules.oriented, (interval.low, interval.high)))
    if beats.answer == (worst > rules.oriented(check.score)):
        return beats
    if beats.answer:
        reason = (
            "The interval includes the baseline's score, but this check is sharper than the "
            "interval, since it compares the two on the same rows."
        )
    else:
        reason = "The interval excludes the baseline's score, but that score is uncertain too"
        if check.level < _USUAL_LEVEL:
            reason += ", and the test is stricter because it allows for several looks"
        reason += "."
    return beats.replace(evidence=f"{beats.evidence} {reason}")


def _against_goal(rules: ScoringRules, estimate: Estimate) -> Verdict:
    """Judge whether the score meets the goal.

    The answer is a plain yes or no only if the whole confidence interval is above or below the
    goal.
    """
    if rules.goal is None:
        return Verdict(None, "No goal was set.")
    goal, interval = rules.oriented(rules.goal), estimate.scores.interval
    meets, subject = rules.oriented(estimate.score) >= goal, f"the goal of {rules.goal:,.12g}"
    if interval is None:
        verb = "clears" if meets else "misses"
        return Verdict(meets, f"The score {verb} {subject}, but has no interval.", NOT_SHOWN)
    worst, best = sorted(map(rules.oriented, (interval.low, interval.high)))
    if meets and worst >= goal:
        return Verdict(True, f"The whole interval clears {subject}.")
    if meets:
        evidence = f"The score clears {subject}, but part of its interval misses it."
        return Verdict(True, evidence, NOT_SHOWN)
    if best < goal:
        return Verdict(False, f"The whole interval misses {subject}.")
    return Verdict(False, f"The score misses {subject}, though its interval reaches it.", NOT_SHOWN)


def _chosen_against_goal(summary: StudySummary, estimate: Estimate) -> Verdict:
    """Judge a score that clears the goal, but was used to choose its model.

    Its interval ignores the choice, so only the bound for the best of several looks gives a plain
    yes.
    """
    rules, price = summary.rules, price_of_reuse(summary, estimate.holdout)
    assert rules.goal is not None
    subject = f"the goal of {rules.goal:,.12g}"
    bound = price.bound if price and price.look == estimate.look.number else None
    if bound is not None and rules.oriented(bound) >= rules.oriented(rules.goal):
        return Verdict(True, f"The score clears {subject}, even allowing for picking the best.")
    evidence = f"The score clears {subject}, but it is the best of several, so that may be luck."
    return Verdict(True, evidence, NOT_SHOWN)


def _bound_against_goal(rules: ScoringRules, picked: contests.Selection) -> Verdict:
    """Judge a ladder's or a contest's best score against the goal. A yes needs its bound."""
    if rules.goal is None:
        return Verdict(None, "No goal was set.")
    goal, subject = rules.oriented(rules.goal), f"the goal of {rules.goal:,.12g}"
    if picked.bound is not None and picked.bound >= goal:
        return Verdict(True, f"The lower bound clears {subject}.")
    if rules.oriented(picked.score) < goal:
        return Verdict(False, f"Even the best score misses {subject}.", NOT_SHOWN)
    return Verdict(None, f"The score clears {subject}, but it was picked, so that may be luck.")


def price_of_reuse(summary: StudySummary, state: HoldoutState) -> PriceOfReuse | None:
    """Return a holdout's first and best score, with a correction and a bound for the best.

    Return None before the second look. The bound is dropped if it does not cover all looks, or if
    the holdout is used up and its models were not all on record before the first look.
    """
    rules, total = summary.rules, summary.views(state).looks
    best, scored = state.best_look(rules), state.scored(rules)
    if contests.has_only_contest_looks(summary, state):
        if not (picked := contests.winner(summary, state)):
            return None
        return PriceOfReuse(
            first=scored[0][1],
            look=picked.look.number,
            score=picked.score,
            corrected=picked.corrected,
            bound=picked.bound,
            text=contests.account(summary, state) or "",
        )
    if total < 2 or best is None:
        return None
    score = next(value for look, value in scored if look is best)
    corrected = bound = None
    if (correction := state.correction(rules)) and correction.best == best.seq:
        # With one look's predictions there is nothing to measure the choice by.
        if correction.compared > 1:
            corrected = score - rules.oriented(correction.optimism)
        bound = correction.bound if correction.looks == total else None
    fixed = summary.fixed_beforehand(state)
    if not fixed and total >= USED_UP:
        bound = None
    text = (
        f"The first {rules.metric} was {number(scored[0][1])}, and the best was {number(score)}, "
        f"at look {best.number}"
    )
    if corrected is not None:
        text += f". Corrected for picking the best, that is {number(corrected)}"
    if unscored := total - len(scored):
        looks = counted(unscored, "look")
        if state.questions:
            text += f". That leaves out {looks} on other questions or without that score"
        else:
            text += f". That leaves out {looks} whose scores are not recorded here"
    sentences = [text + ".", *_caveats(rules, total, bound, fixed)]
    if state.questions:
        sentences[1:] = ["No correction allows for prompts that were written after reading scores."]
    return PriceOfReuse(scored[0][1], best.number, score, corrected, bound, " ".join(sentences))


def best_of(summary: StudySummary) -> tuple[int | None, float | None]:
    """Return how many scores the estimate was picked from, and the score corrected for that.

    Both are None unless the estimate leads because it is the best score.
    """
    estimate = summary.estimate
    if not estimate:
        return None, None
    if picked := contests.of_estimate(summary):
        return picked.among, picked.corrected
    own = [each.look for each in summary.scored if summary.same_model(each.look, estimate.look)]
    tuned = estimate.basis == "selected" and len(own) > 1 and only_observed(own)
    if estimate.basis != "best score" and not tuned:
        return None, None
    count = sum(each.holdout is estimate.holdout for each in summary.scored)
    price = price_of_reuse(summary, estimate.holdout)
    if count < 2 or not price or price.look != estimate.look.number:
        return None, None
    return count, price.corrected


def _caveats(rules: ScoringRules, looks: int, bound: float | None, fixed: bool) -> list[str]:
    """Return the sentences that follow the price of reuse.

    `fixed` says whether every scored model was on record before the first look.
    """
    sentences = []
    if bound is not None:
        direction = "lower" if rules.greater_is_better else "upper"
        condition = "" if fixed else ", if no model was shaped by an earlier look"
        sentences.append(f"The 95% {direction} bound is {number(bound)}{condition}.")
    if fixed:
        return [*sentences, "Every scored model was on record before the first look."]
    sentences.append(
        "Not every scored model was on record before the first look, so a test score may have "
        "shaped some of them. No correction can allow for that."
    )
    if looks >= USED_UP:
        sentences.append("The set is used up: no correction or bound can vouch for these numbers.")
    elif looks > _MOST_ADAPTIVE_LOOKS and bound is not None:
        sentences.append("After so many looks, the bound may not hold.")
    return sentences
