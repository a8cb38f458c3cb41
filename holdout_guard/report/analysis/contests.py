"""What a report says of ladders and entries, whose best score is picked from many on purpose."""

import math
from dataclasses import dataclass

from holdout_guard.errors import Step
from holdout_guard.ledger.history import HoldoutState, Look
from holdout_guard.ledger.policy import looks_left
from holdout_guard.ledger.stamp import kept_to_ladder
from holdout_guard.report.model.report_data import LadderData
from holdout_guard.report.summary import StudySummary
from holdout_guard.text import counted, number


@dataclass(frozen=True)
class Selection:
    """A score that was picked as the best of a ladder's queries or of several entries."""

    look: Look
    score: float
    on_ladder: bool
    bound: float | None
    """A 95% lower bound that allows for the picking, if one holds."""
    among: int | None = None
    """How many entries it is the best of."""
    corrected: float | None = None

    @property
    def caveat(self) -> str:
        """The sentences that must follow the score."""
        sentences = []
        if self.on_ladder:
            sentences.append("It is a selection score, with no ordinary interval.")
        if self.among:
            correction = ""
            if self.corrected is not None:
                correction = f"; corrected for that, {number(self.corrected)}"
            sentences.append(f"It is the best of {self.among:,} entries{correction}.")
        if self.bound is not None:
            sentences.append(f"The 95% lower bound is {number(self.bound)}.")
        return " ".join(sentences)


def has_only_contest_looks(summary: StudySummary, state: HoldoutState) -> bool:
    """Return True if every look at the holdout was a ladder query or the scoring of entries."""
    only_entries = state.entries_look and summary.views(state).looks == 1
    return bool(only_entries) or kept_to_ladder(summary.history, state)


def selection(summary: StudySummary, state: HoldoutState, look: Look) -> Selection | None:
    """Return a look's score with its correction and bound, if a ladder or entries picked it.

    Return None for any other look, for a look without a score, and for a single entry outside a
    ladder. The bound is dropped if anyone saw more of the holdout than the contest showed.
    """
    rules, shown = summary.rules, look.scores(summary.rules)
    score = shown.metrics.get(rules.metric, math.nan) if shown else math.nan
    if not math.isfinite(score) or not (state.is_ladder_query(look) or look.event.entries):
        return None
    on_ladder, bound_holds = (
        any(map(state.is_ladder_query, state.looks)),
        has_only_contest_looks(summary, state),
    )
    if state.is_ladder_query(look):
        under_these_rules = (
            each for each in reversed(state.ladder_scored) if each.rules.scores_like(rules)
        )
        bound = next((each.bounds.get(look.seq) for each in under_these_rules), None)
        return Selection(look, score, on_ladder, bound if bound_holds else None)
    result = state.entries_scored
    if not result or not result.rules.scores_like(rules):
        return None
    had_labels = summary.views(state).looked_with_labels
    bound = result.bound if bound_holds and not had_labels else None
    if len(look.event.entries) == 1:
        return Selection(look, score, on_ladder, bound) if on_ladder else None
    corrected = None if result.optimism is None else score - rules.oriented(result.optimism)
    return Selection(look, score, on_ladder, bound, len(look.event.entries), corrected)


def of_estimate(summary: StudySummary) -> Selection | None:
    """Return the `selection` of the estimate's look."""
    estimate = summary.estimate
    return selection(summary, estimate.holdout, estimate.look) if estimate else None


def passes(summary: StudySummary, state: HoldoutState) -> list[Look]:
    """Return the queries of a closed ladder that improved and were not withdrawn, best first."""
    scored = sorted(state.scored(summary.rules), key=lambda pair: -summary.rules.oriented(pair[1]))
    return [look for look, _ in scored if look.improved and not summary.withdrawn(look)]


def best_so_far(summary: StudySummary, state: HoldoutState) -> Selection | None:
    """Return the best pass of a closed ladder."""
    return next((selection(summary, state, look) for look in passes(summary, state)), None)


def winner(summary: StudySummary, state: HoldoutState) -> Selection | None:
    """Return the best of several entries, or else the ladder's best pass."""
    look = state.entries_look
    return (selection(summary, state, look) if look else None) or best_so_far(summary, state)


def title(state: HoldoutState) -> str:
    """Return the heading of the report's section on a holdout's ladder and entries."""
    parts = []
    if state.step:
        parts.append("ladder")
    if state.entries:
        parts.append("entries")
    return f"The {' and the '.join(parts)} of the {state.spec.title}"


def account(summary: StudySummary, state: HoldoutState) -> str | None:
    """Describe the state of a holdout's ladder and entries. Return None if it has neither."""
    parts = [_of_ladder(summary, state)] if state.step else []
    parts += [_of_entries(summary, state)] if state.entries else []
    return " ".join(parts) or None


def ladder_data(summary: StudySummary, state: HoldoutState) -> LadderData | None:
    """Return the counts and the best score of a holdout's ladder, or None if it is no ladder."""
    if state.step is None:
        return None
    best = best_so_far(summary, state)
    return LadderData(
        looks=sum(map(state.is_ladder_query, state.looks)),
        passes=sum(bool(look.improved) for look in state.looks),
        step=state.step,
        selection_score=best.score if best else None,
        lower_bound=best.bound if best else None,
    )


def remark(look: Look) -> str | None:
    """Return a ladder's answer, or the number of entries that a look scored, in a few words."""
    if look.event.entries:
        return _entries(len(look.event.entries))
    return {True: "improved", False: "not improved", None: None}[look.improved]


def next_step(summary: StudySummary) -> str | None:
    """Return advice for the first ladder or set of entries whose scores are still to come."""
    for name, state in summary.holdouts.items():
        close, where = Step("close", name).in_python(), state.spec.title
        if _was_cut_short(summary, state):
            return f"The closing of the {where} has left scores out. Repeat it: {close}"
        if (
            state.hides_scores
            and (left := looks_left(summary.history, state))
            and not state.entries
        ):
            if state.count or not summary.estimate:
                return (
                    f"Climb the ladder of the {where}, which has {counted(left, 'look')} left: "
                    f"{Step('score', name).in_python()}. For its scores, close it: {close}"
                )
        elif state.awaits_closing:
            when = "When all entries are in, close" if state.entries else "For its scores, close"
            return f"{when} the {where}: {close}"
    return None


def _was_cut_short(summary: StudySummary, state: HoldoutState) -> bool:
    """Return True if closing stopped before it recorded the scores, and can be repeated."""
    ladder_queries = [look for look in state.looks if state.is_ladder_query(look)]
    scores_missing = (state.entries and not state.entries_scored) or (
        ladder_queries and not state.ladder_scored
    )
    return (
        bool(state.is_disclosed and scores_missing)
        and state.parts[-1].labels not in summary.history.purged
    )


def _of_ladder(summary: StudySummary, state: HoldoutState) -> str:
    """Describe a ladder's use so far and, once it is closed, its best score and bound."""
    ladder = ladder_data(summary, state)
    assert ladder is not None
    passed = f"{ladder.passes:,} pass{'' if ladder.passes == 1 else 'es'}"
    text = (
        f"The ladder has had {counted(ladder.looks, 'look')} of "
        f"{state.sealed_policy.budget:,}, with {passed} at a step of {ladder.step:.3g}."
    )
    if state.hides_scores:
        return f"{text} It shows no score until it is closed."
    if not (best := best_so_far(summary, state)):
        return text
    text += (
        f" Its selection score is {summary.rules.metric} {number(best.score)}, from look "
        f"{best.look.number} by {best.look.who}. That was picked, so it has no ordinary interval."
    )
    if best.bound is not None:
        text += f" The 95% lower bound is {number(best.bound)}, whatever the looks taught."
    elif kept_to_ladder(summary.history, state):
        text += " This metric, or dependent or weighted rows, allow no bound."
    else:
        text += " More than its answers was seen, so no bound holds."
    return text


def _of_entries(summary: StudySummary, state: HoldoutState) -> str:
    """Say how many entries are waiting or, once they are scored, which one won."""
    count, look, rules = len(state.standing), state.entries_look, summary.rules
    if look is None:
        waits = "waits" if count == 1 else "wait"
        return f"{_entries(count)} {waits} for the closing, which scores all in one look."
    shown, first = look.scores(rules), state.entry_of(look)
    if not shown or not first:
        return f"Closing it took one look for {_entries(count)}, which left no score."
    picked, score = selection(summary, state, look), number(shown.metrics[rules.metric])
    text = (
        f"Closing it scored {_entries(count)} in one look. "
        f"The entry from {first.who} has {rules.metric} {score}."
    )
    # The caveat of the estimate's look stands beside the estimate.
    is_the_estimate = summary.estimate is not None and summary.estimate.look.seq == look.seq
    return f"{text} {picked.caveat}" if picked and not is_the_estimate else text


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"
