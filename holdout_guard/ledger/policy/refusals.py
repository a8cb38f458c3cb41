"""The refusals that hold under every policy: a spent budget, a locked reserve, an ended period."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from holdout_guard.errors import Argument, GuardError, HoldoutSpent, Message, ReserveLocked, Step
from holdout_guard.ledger.exposure import views, where
from holdout_guard.ledger.records import Exposure
from holdout_guard.text import counted, moment

if TYPE_CHECKING:
    from holdout_guard.ledger.history import History, HoldoutState
    from holdout_guard.ledger.policy.base import LookCall


@dataclass(frozen=True)
class Refusal:
    """A refused call: the rule's name, which the audit trail records, and the error to raise."""

    rule: str
    error: GuardError


def looks_left(history: History, state: HoldoutState) -> int | None:
    """Return how many more looks the holdout allows, or None if there is no limit."""
    seen = views(history, state)
    if state.retired or state.ended_in or (seen.closing_elsewhere and not state.overrides):
        return 0
    budget = state.policy.budget
    return None if budget is None else max(0, budget - seen.spent)


def planned_budget(state: HoldoutState, looks: int) -> int | None:
    """Return the budget over which a significance level may be divided evenly, or None.

    That is valid only if the budget was set before the first look, has not changed since, and
    covers all `looks`.
    """
    budget = state.first_budget
    return budget if budget == state.policy.budget and budget and looks <= budget else None


def locked(
    study: str, history: History, state: HoldoutState, holdouts: dict[str, HoldoutState]
) -> Refusal | None:
    """Return a refusal if the holdout is a reserve whose test set was never viewed or closed."""
    if state.spec.role != "reserve" or state.closings:
        return None
    test = views(history, holdouts["test"])
    if test.spent or test.direct.via("close") or test.closing_elsewhere:
        return None
    fact = f'the reserve of "{study}" is for the very end, and the test set was never viewed. '
    return Refusal("locked", ReserveLocked(fact, "Score the test set first: ", Step("score")))


def spent(call: LookCall) -> Refusal | None:
    """Return a refusal that says why the holdout has no look left, or None to admit the call."""
    history, state = call.history, call.state
    if looks_left(history, state) != 0:
        return None
    if state.ended_in:
        return ended(call.study, state)
    if not state.retired and repeats_a_look_from_elsewhere(call):
        return None

    seen = views(history, state)
    hint: tuple[str, ...] = ()
    if state.retired and state.closings:
        closing = _circumstances(call, seen.direct.via("close")[-1])
        rule, fact = "closed", f"was closed, and its labels were handed out. That was {closing}"
    elif state.retired:
        rule, fact = "retired", "is retired: the final model was refitted on its rows"
        if state.overrides:
            fact += ". To reuse it once more, give a reason that you have not given before"
        hint = _why_no_replay(call)
    elif seen.closing_elsewhere and not state.overrides:
        closing = _circumstances(call, seen.closing_elsewhere)
        rule, fact = "closed", f"was closed, and its labels were handed out. That was {closing}"
    else:
        rule, fact, hint = "spent", _how_spent(call), _why_no_replay(call)
    lines = (f'the {state.spec.title} of "{call.study}" {fact}.', *hint)
    return Refusal(rule, HoldoutSpent("\n".join(lines), *_ways_on(history, state, call.holdouts)))


def repeats_a_look_from_elsewhere(call: LookCall) -> bool:
    """Return whether the budget has already paid for this very query, in another clone or study."""
    repeatable = views(call.history, call.state).repeatable
    earlier = repeatable.get(call.query()) if repeatable else None
    if earlier is None or not earlier.spends_budget or earlier.fraction != 1:
        return False
    # A ladder's answer was only whether the look improved, so its score would be news.
    return earlier.revealed != "bit" or call.state.hides_scores


def _how_spent(call: LookCall) -> str:
    """Say what the budget is, and who took the last of the looks that spent it."""
    seen, budget = views(call.history, call.state), call.state.policy.budget or 0
    looks = [each for each in seen.exposures if each.looks and each.spends_budget]
    last = _circumstances(call, max(reversed(looks), key=lambda each: each.at or ""))
    if any(each.fraction != 1 for each in looks):
        return (
            f"allows {counted(budget, 'look')}, and its rows have had {seen.spent} on average as "
            f"part of other holdouts or this one. The last look was taken {last}"
        )
    if budget == seen.spent == 1:
        return f"allows one look, taken {last}"
    return f"allows {counted(budget, 'look')} and has had {seen.spent}, the last {last}"


def _circumstances(call: LookCall, exposure: Exposure) -> str:
    """Say when, by whom, where and for which run an exposure happened."""
    if exposure.looks and exposure.seq is not None and exposure.rows in call.history.holdouts:
        look = call.history.holdouts[exposure.rows].look(exposure.seq)
        exposure = exposure.replace(at=look.at, run=call.run_name(look))
    if call.hides_other_studies and exposure.rows != call.state.id:
        exposure = exposure.replace(study=None, run=None, script=None, host=None)
    words = (
        moment(exposure.at) if exposure.at else "at an unknown time",
        exposure.who and f"by {exposure.who}",
        where(exposure, call.study),
        exposure.run and f'for run "{exposure.run}"',
    )
    return " ".join(filter(None, words))


def _why_no_replay(call: LookCall) -> tuple[str, ...]:
    """Return a hint for a call that its author may have expected to be a replay."""
    if call.name == "open":
        return (
            "Every open() is a new look. With evaluate() and score(), scoring the same "
            "predictions again is free, so a script that uses them can be run again.",
        )
    model = call.model
    if model and model.digest and any(look.event.model == model for look in call.state.looks):
        return (
            "The same estimator was scored before, but this call is not an exact repeat, so it "
            "would be a new look. Likely causes: the estimator has no random_state, or the "
            "columns, dtypes or target changed. A new or edited custom metric, baseline or slice "
            "column also takes a look.",
        )
    return ()


def ended(study: str, state: HoldoutState) -> Refusal:
    """Return the refusal for a holdout of an earlier period, which no reason reopens."""
    error = HoldoutSpent(
        f'the {state.spec.title} of "{study}" is from a period that has ended, so later models '
        "may have learnt from its rows. Seal with the latest ",
        *(Argument("period"), ", and score its test set."),
    )
    return Refusal("period-ended", error)


def takes_no_entry(study: str, state: HoldoutState) -> Refusal | None:
    """Return a refusal for a new entry if the holdout is closed, retired or of an ended period."""
    if state.ended_in:
        return ended(study, state)
    if not state.closings and not state.retired:
        return None
    rule, fact = ("closed", "was closed") if state.closings else ("retired", "is retired")
    error = HoldoutSpent(
        f'the {state.spec.title} of "{study}" {fact}, so it takes no more entries.'
    )
    return Refusal(rule, error)


def step_to_new_data(holdouts: dict[str, HoldoutState]) -> Step:
    """Return the step that gives a study new rows to score.

    A study with periods gets them from its next period. A holdout added by hand would use up the
    rows that this period needs as its test set.
    """
    if any(state.period for state in holdouts.values()):
        return Step("next_period")
    names = ("new", *(f"new-{number}" for number in range(2, len(holdouts) + 2)))
    return Step("add_holdout", next(name for name in names if name not in holdouts))


def _ways_on(history: History, state: HoldoutState, holdouts: dict[str, HoldoutState]) -> Message:
    """List the steps that would give a further score. One that would be refused is left out."""
    if state.hides_scores:
        return (
            "\nIt is a ladder, which hides its scores until it is closed. To see its scores, "
            "close it: ",
            Step("close", state.spec.name),
        )
    if state.questions:
        reuse = Step("allow_reuse", state.spec.name)
        return ("\nEvaluate on new questions. Or reuse these, and say so: ", reuse)
    ways: list[Message] = [("Score new data:     ", step_to_new_data(holdouts))]
    reserve = holdouts.get("reserve")
    if reserve and looks_left(history, reserve) != 0 and not locked("", history, reserve, holdouts):
        size = f"   ({counted(reserve.spec.rows, 'row')}, once only)"
        ways.append(("Open the reserve:   ", Step("score", "reserve"), size))
    if state.spec.role != "reserve":
        ways.append(("Reuse, and say so:  ", Step("allow_reuse", state.spec.name)))
    elif not holdouts["test"].hides_scores:
        ways.append(("Reuse the test set, and say so:  ", Step("allow_reuse")))
    lines = (part for n, way in enumerate(ways, start=1) for part in (f"\n  {n}. ", *way))
    return ("\nFor a new honest number, best first:", *lines)
