"""The ladder policy: until the holdout is closed, a look reveals only whether it improved.

`service/contests/ladder.py` works out the answers, since that takes the labels.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from holdout_guard.errors import Argument, BadInput, GuardError, HoldoutSpent, SealConflict, Step
from holdout_guard.ledger.policy.base import LookCall, MetricBounds, Policy, Reveals
from holdout_guard.ledger.policy.refusals import Refusal
from holdout_guard.ledger.records import PolicySpec

if TYPE_CHECKING:
    from holdout_guard.ledger.history import HoldoutState, Look


class Ladder(Policy):
    """Up to `max_looks` looks, each told only whether it beat its author's best by `step`."""

    name = "ladder"
    needs_unseen_labels = True
    remembers_arguments = True

    @classmethod
    def spec_for(cls, max_looks: int | None, step: float | None) -> PolicySpec:
        if max_looks is None:
            raise BadInput(
                *(Argument("policy", cls.name), " needs ", Argument("max_looks")),
                ", because a ladder limits overfitting only if the number of looks is fixed "
                "beforehand. Add it, as in ",
                Argument("max_looks", 100),
                ".",
            )
        return PolicySpec(cls.name, max_looks, step=step)

    def metric_error(self, metric: str, bounds: MetricBounds) -> BadInput | None:
        if self.spec.step or bounds() == (0, 1):
            return None
        return BadInput(
            f"A ladder's default step is for scores from 0 to 1, and {metric} is not such a "
            "score. Seal with ",
            Argument("step", ""),
            f" set to the gain in {metric} that counts as an improvement. About one standard "
            "error of the score is a good choice.",
        )

    def admit_call(self, call: LookCall) -> Refusal | None:
        """Refuse, while the ladder is open, any call that would show a number or the labels.

        Answers must also be comparable, so the scoring rules must be those of the first answer.
        """
        state = call.state
        if state.closings or call.kind in ("declared", "imported"):
            return None
        if call.kind == "opened":
            return self.admit_use(call.study, state, "open()", HoldoutSpent)
        if call.kind != "scored" or not call.gives_predictions:
            use = "a score that the script works out itself"
            return self.admit_use(call.study, state, use, HoldoutSpent)
        if call.extras:
            error = BadInput(
                f"The {state.spec.title} is a ladder, which shows no number until it is closed. ",
                *("Leave out ", Argument(call.extras[0]), ". No look was spent."),
            )
            return Refusal("ladder", error)
        if state.judged_by and not state.judged_by.scores_like(call.rules):
            conflict = SealConflict(
                f"The {state.spec.title} is a ladder whose first look was judged by "
                f'{state.judged_by.metric}, under other scoring rules than "{call.study}" has '
                "now, so a new look could not be compared with it. Seal with the earlier rules, "
                "or close the ladder: ",
                Step("close", state.spec.name),
            )
            return Refusal("ladder-rules", conflict)
        if unsuited := self.metric_error(call.rules.metric, call.metric_bounds):
            return Refusal("ladder-rules", unsuited)
        return None

    def admit_use(
        self, study: str, state: HoldoutState, use: str, error: type[GuardError]
    ) -> Refusal | None:
        if state.closings:
            return None
        fact = (
            f'the {state.spec.title} of "{study}" is a ladder, which answers only whether a look '
            f"improved, within a budget that was fixed before. That rules out {use} until it is "
        )
        return Refusal("ladder", error(fact, "closed: ", Step("close", state.spec.name)))

    def replay_candidates(self, state: HoldoutState, author: str) -> list[Look]:
        """Return the author's own looks, and after the closing those of others too.

        An answer is relative to its author's best, so it says nothing for another author.
        """
        own = [look for look in state.looks if look.who == author]
        if not state.closings:
            return own
        return own + [look for look in state.looks if look.who != author]

    def reveals(self, state: HoldoutState) -> Reveals:
        return "scores" if state.closings else "improvement"

    def revealed_improvement_only(self, state: HoldoutState, look: Look) -> bool:
        if look.event.kind != "scored" or look.event.entries:
            return False
        return look.seq < min(state.closings.values(), default=math.inf)

    def step(self, state: HoldoutState) -> float:
        """Return the user's step, or else the largest standard error of a score from 0 to 1."""
        return self.spec.step or 0.5 / math.sqrt(state.spec.rows)

    def describe(self) -> str:
        step = f", step {self.spec.step:g}" if self.spec.step else ""
        return f"{self.name} (at most {self.spec.max_looks}{step})"
