"""A user's policy arguments, and what they change on a holdout that already has a policy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from holdout_guard.errors import (
    Argument,
    BadInput,
    Message,
    SealConflict,
    Step,
    checked_choice,
    checked_looks,
)
from holdout_guard.ledger.exposure import describe, views
from holdout_guard.ledger.policy.base import Policy
from holdout_guard.ledger.policy.budgets import Counted, Once
from holdout_guard.ledger.policy.registry import POLICIES, policy_names, policy_of
from holdout_guard.ledger.records import PolicySpec

if TYPE_CHECKING:
    from holdout_guard.ledger.history import History, HoldoutState


@dataclass(frozen=True)
class PolicyRequest:
    """The `policy`, `max_looks` and `step` arguments, any of which may be left out."""

    name: str | None = None
    max_looks: int | None = None
    step: float | None = None

    @classmethod
    def checked(
        cls, name: Any, max_looks: Any, step: Any = None, *, sealed: bool = False
    ) -> PolicyRequest:
        """Return the request for a user's arguments, or raise `BadInput`.

        Unless the rows are `sealed`, a policy that needs unseen labels is not on offer.
        """
        total = None if max_looks is None else checked_looks("max_looks", max_looks)
        name = checked_choice("policy", name, policy_names(sealed=sealed))
        if step is not None and (
            isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < math.inf
        ):
            raise BadInput(Argument("step"), f" must be a number above 0, not {step!r}.")
        if name is not None and total is not None:
            POLICIES[name].check_max_looks(total)
        return cls(name, total, None if step is None else float(step))

    @property
    def given(self) -> bool:
        """Whether the user gave any of the three arguments."""
        return self != PolicyRequest()

    @property
    def policy(self) -> PolicySpec:
        """The policy for a new holdout. `max_looks` alone implies "counted"."""
        default = Once if self.max_looks is None else Counted
        chosen = default if self.name is None else POLICIES[self.name]
        return chosen.spec_for(self.max_looks, self.step)

    def change_for(self, history: History, state: HoldoutState) -> PolicySpec | None:
        """Return the policy to record for an existing holdout, or None if it stays as it is.

        Before the first look, the latest request wins. After it, a request for a policy that the
        holdout has had is ignored, so that earlier scripts can run again.

        Raises:
            SealConflict: The request is for a new policy, and it is too late for that.
        """
        change = self._change_by_own_looks(state)
        if change is not None and state.sealed_policy.spec.chosen:
            _require_no_larger_budget(history, state, change)
        return change

    def _change_by_own_looks(self, state: HoldoutState) -> PolicySpec | None:
        current = state.sealed_policy
        if current.remembers_arguments and self.name in (None, current.name):
            max_looks, step = (
                self.max_looks or current.spec.max_looks,
                self.step or current.spec.step,
            )
            return PolicyRequest(current.name, max_looks, step)._change_for(state)
        wanted = policy_of(self.policy)
        labels_were_seen = state.closings or state.overrides or state.spec.watched
        if wanted.needs_unseen_labels and labels_were_seen:
            if wanted.spec in state.policies:
                return None
            raise SealConflict(
                f"the {state.spec.title} cannot become a {wanted.name}: it was closed, opened to "
                "reuse, or drawn by a watched script, so its labels may have been seen. Seal new "
                "rows with that policy instead."
            )
        return self._change_for(state)

    def _change_for(self, state: HoldoutState) -> PolicySpec | None:
        current = state.sealed_policy
        if not current.spec.chosen:
            return self.policy if self.given else None
        if self._is_met_by(current.spec):
            return None
        was_used = state.count or (state.closings and current.needs_unseen_labels)
        if not was_used:
            return self.policy
        earlier = (*state.policies, state.policy.spec)
        if any(spec.chosen and self._is_met_by(spec) for spec in earlier):
            return None
        wanted = policy_of(self.policy)
        ending: Message = (".",)
        if not state.hides_scores and not wanted.needs_unseen_labels:
            ending = (", or allow more looks on the record: ", Step("allow_reuse", state.spec.name))
        raise SealConflict(
            f"the {state.spec.title} was viewed under the policy {state.policy.describe()}, so it "
            f"cannot become {wanted.describe()}. Leave out the new policy",
            *ending,
        )

    def _is_met_by(self, spec: PolicySpec) -> bool:
        """Return whether a policy agrees with every argument that was given."""
        if self.max_looks is not None:
            return spec == self.policy
        return self.name in (None, spec.name)


def _require_no_larger_budget(history: History, state: HoldoutState, wanted: PolicySpec) -> None:
    """Raise `SealConflict` if a policy would renew a budget that another study or clone has used.

    The rows may have any budget up to the largest one under which they were viewed. Witness files
    of earlier releases name no author and no policy, so their looks set no limit.
    """
    viewed = views(history, state)
    looks = [each for each in viewed.indirect if each.looks and each.spends_budget and each.who]
    if not viewed.spent or not looks:
        return
    holdouts = [history.holdouts.get(each.rows, state) for each in looks]
    policy = max((each.policy for each in (state, *holdouts)), key=_looks_allowed)
    if _looks_allowed(policy_of(wanted)) > _looks_allowed(policy):
        raise SealConflict(
            f"the rows of the {state.spec.title} were viewed under the policy "
            f"{policy.describe()}: {describe(looks[-1])}. So the policy cannot become "
            f"{policy_of(wanted).describe()}. Leave out the new policy, and allow more looks on "
            "the record: ",
            Step("allow_reuse", state.spec.name),
        )


def _looks_allowed(policy: Policy) -> float:
    return math.inf if policy.budget is None else policy.budget
