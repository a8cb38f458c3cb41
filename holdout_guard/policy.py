"""The rules that say whether a holdout may be looked at, and the words of each refusal."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from holdout_guard.errors import BadInput, GuardError, HoldoutSpent, ReserveLocked, SealConflict
from holdout_guard.history import HoldoutState, Look
from holdout_guard.phrases import accessor, counted, moment, title
from holdout_guard.records import Model, Policy


@dataclass(frozen=True)
class Refusal:
    rule: str
    error: GuardError


def looks_left(state: HoldoutState) -> int | None:
    """None where there is no limit."""
    if state.retired:
        return 0
    budget = state.policy.budget
    return None if budget is None else max(0, budget - state.count)


def planned_budget(state: HoldoutState, looks: int) -> int | None:
    """The budget that bounds may divide by: set before the first look, and still kept."""
    budget = state.first_budget
    return budget if budget == state.policy.budget and budget and looks <= budget else None


def locked(study: str, state: HoldoutState, holdouts: dict[str, HoldoutState]) -> Refusal | None:
    if state.spec.role != "reserve" or holdouts["test"].count:
        return None
    message = (
        f'the reserve of "{study}" is for the very end, and the test set was never viewed. '
        "Use that first: study.test.evaluate(model)"
    )
    return Refusal("locked", ReserveLocked(message))


def spent(
    study: str,
    state: HoldoutState,
    holdouts: dict[str, HoldoutState],
    run_name: Callable[[Look], str | None],
    *,
    model: Model | None = None,
    opening: bool = False,
) -> Refusal | None:
    """Why the holdout allows no further look, if it does not."""
    if looks_left(state) != 0:
        return None
    last, budget = state.looks[-1], state.policy.budget
    when = moment(last.at) + (f' for run "{name}"' if (name := run_name(last)) else "")
    if state.retired:
        fact = "is retired: the final model was refitted on its rows"
        fact += ", and only a new reason reopens it" if state.overrides else ""
    elif budget == state.count == 1:
        fact = f"allows one look, taken {when}"
    else:
        fact = f"allows {counted(budget or 0, 'look')} and has had {state.count}, the last {when}"
    lines = [f'the {title(state.spec)} of "{study}" {fact}.']
    if opening:
        lines.append(
            "Every open() is a new look. evaluate() and score() replay the same predictions for "
            "free, so a script that uses them can be run again."
        )
    elif model and model.digest and any(look.event.model == model for look in state.looks):
        lines.append(
            "The same estimator was scored before, with other predictions or another request. "
            "Likely causes: it has no random_state, or the columns, dtypes or target changed."
        )
    lines += ["For a new honest number, best first:", *_ways_on(state, holdouts.get("reserve"))]
    return Refusal("retired" if state.retired else "spent", HoldoutSpent("\n".join(lines)))


def _ways_on(state: HoldoutState, reserve: HoldoutState | None) -> list[str]:
    if reserve is None:
        second = "this study has none; seal(..., reserve_size=0.1) sets one aside"
    elif reserve.count:
        second = "it is spent"
    else:
        rows = counted(reserve.spec.rows, "row")
        second = f'study.reserve.evaluate(model, reason="...")   ({rows}, once only)'
    third = f'{accessor(state.spec)}.allow_reuse(reason="...")'
    if state.spec.role == "reserve":
        third = 'not the reserve; study.test.allow_reuse(reason="...")'
    return [
        '  1. Score new data:     study.add_holdout("new", new_rows).evaluate(model)',
        f"  2. Open the reserve:   {second}",
        f"  3. Reuse, and say so:  {third}",
    ]


@dataclass(frozen=True)
class PolicyRequest:
    """The `policy` and `max_looks` arguments, either of which may be left out."""

    name: str | None = None
    max_looks: int | None = None

    def __post_init__(self) -> None:
        if self.name not in (None, "once", "counted"):
            raise BadInput(f'policy must be "once" or "counted", not {self.name!r}.')
        if self.name == "once" and self.max_looks not in (None, 1):
            raise BadInput(
                f'policy="once" allows one look, but max_looks is {self.max_looks}. '
                "Leave out one of the two."
            )

    @property
    def given(self) -> bool:
        return self.name is not None or self.max_looks is not None

    @property
    def policy(self) -> Policy:
        if self.name == "once" or (self.name is None and self.max_looks is None):
            return Policy("once")
        return Policy("counted", self.max_looks)

    def change_for(self, state: HoldoutState) -> Policy | None:
        """The policy to record. Until the first look the latest wins; then none may be new."""
        if not state.policies[-1].chosen:
            return self.policy if self.given else None
        if self._met_by(state.policies[-1]):
            return None
        if not state.count:
            return self.policy
        if any(self._met_by(had) for had in (*state.policies, state.policy) if had.chosen):
            return None
        raise SealConflict(
            f"the {title(state.spec)} was viewed under the policy {describe(state.policy)}, so "
            f"it cannot become {describe(self.policy)}. Leave the argument out, or allow more "
            f'looks on the record: {accessor(state.spec)}.allow_reuse(reason="...")'
        )

    def _met_by(self, policy: Policy) -> bool:
        if self.max_looks is not None:
            return policy == self.policy
        return self.name in (None, policy.name)


def describe(policy: Policy) -> str:
    if not policy.chosen:
        return "counted (observed)"
    return policy.name + (f" (at most {policy.max_looks})" if policy.max_looks else "")


def look_count(argument: str, value: Any) -> int:
    """An argument that counts looks, checked."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= 10**6:
        raise BadInput(f"{argument} must be a whole number from 1 to 1,000,000, not {value!r}.")
    return int(value)


def policy_request(policy: str | None, max_looks: Any) -> PolicyRequest:
    return PolicyRequest(policy, None if max_looks is None else look_count("max_looks", max_looks))


def text(argument: str, value: Any) -> str:
    """An argument that goes on the record as a name or a reason, checked."""
    if not isinstance(value, str) or not value.strip():
        given = repr(value) if value is None or isinstance(value, str) else type(value).__name__
        raise BadInput(f"{argument} must be text that is not empty, not {given}.")
    return value.encode(errors="backslashreplace").decode()
