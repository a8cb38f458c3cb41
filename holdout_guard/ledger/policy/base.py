"""The interface of a policy, with the behaviour that most policies share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from holdout_guard.errors import Argument, BadInput, GuardError
from holdout_guard.ledger.policy import refusals
from holdout_guard.ledger.policy.refusals import Refusal
from holdout_guard.ledger.records import LookKind, Model, PolicySpec, ScoringRules

if TYPE_CHECKING:
    from holdout_guard.ledger.history import History, HoldoutState, Look

Reveals = Literal["scores", "improvement"]
"""What a look shows: all its scores, or only whether it beat its author's best so far."""
MetricBounds = Callable[[], tuple[float, float]]
"""Returns the lowest and the highest value that the study's metric can take."""


@dataclass(frozen=True)
class LookCall:
    """What a policy may know about a call that asks for a look. It holds no labels."""

    study: str
    history: History
    state: HoldoutState
    holdouts: dict[str, HoldoutState]
    """All of the study's holdouts by name, so that a refusal can suggest another."""
    rules: ScoringRules
    kind: LookKind
    name: str
    """The method that the user called, such as "evaluate" or "open"."""
    model: Model | None
    gives_predictions: bool
    """True if the call hands in predictions to be scored, and reports no score of its own."""
    extras: tuple[str, ...]
    """The arguments that ask for more than the primary score: "by", "metrics" or "baseline"."""
    run_name: Callable[[Look], str | None]
    """Returns the name of an earlier look's run, for a refusal's message."""
    metric_bounds: MetricBounds
    query: Callable[[], str]
    """Returns the query digest that the look would be recorded with."""
    hides_other_studies: bool
    """True if the caller's token is for some studies only, so that a refusal names no other."""


@dataclass(frozen=True)
class Policy:
    """The rules for one holdout: which looks it admits, and what each look reveals.

    A policy holds only its stored arguments, `spec`. It is given the holdout's state with each
    question. By default it admits `max_looks` looks, and each reveals all its scores.
    """

    spec: PolicySpec

    name: ClassVar[str]
    """The value of `policy=` that selects it. The name is stored in the ledger."""
    needs_unseen_labels: ClassVar[bool] = False
    """True if the policy is void once someone has had the labels, as a watched script has."""
    remembers_arguments: ClassVar[bool] = False
    """True if a later seal may leave out `max_looks` or `step`, which then keep their values."""

    # Choosing the policy

    @classmethod
    def check_max_looks(cls, max_looks: int) -> None:
        """Raise `BadInput` if the policy cannot have this total of looks."""

    @classmethod
    def spec_for(cls, max_looks: int | None, step: float | None) -> PolicySpec:
        """Return the record to store for a user's arguments, or raise `BadInput`."""
        if step is not None:
            raise BadInput(
                *(Argument("step"), " is for ", Argument("policy", "ladder")),
                ". Choose that policy, or leave out the step.",
            )
        return PolicySpec(cls.name, max_looks)

    def metric_error(self, metric: str, bounds: MetricBounds) -> BadInput | None:
        """Return the error to raise if the policy's arguments do not suit the study's metric."""
        return None

    # Admitting a look

    @property
    def budget(self) -> int | None:
        """How many looks the policy allows in all, or None for no limit."""
        return self.spec.max_looks

    def admit_call(self, call: LookCall) -> Refusal | None:
        """Return a refusal if the call is ruled out even as a replay, or None to admit it."""
        return None

    def admit_look(self, call: LookCall) -> Refusal | None:
        """Return a refusal if the call may not take a new look, or None to admit it."""
        return refusals.spent(call)

    def admit_use(
        self, study: str, state: HoldoutState, use: str, error: type[GuardError]
    ) -> Refusal | None:
        """Return a refusal if another use of the labels is ruled out, or None to admit it.

        `use` names it for the message, such as "reuse", and `error` is the class to raise.
        """
        return None

    def replay_candidates(self, state: HoldoutState, author: str) -> list[Look]:
        """Return the earlier looks that this author may replay, the preferred ones first."""
        return state.looks

    # What a look reveals

    def reveals(self, state: HoldoutState) -> Reveals:
        """Return what a look that is taken now shows to its author."""
        return "scores"

    def revealed_improvement_only(self, state: HoldoutState, look: Look) -> bool:
        """Return whether an earlier look showed only whether it improved, when it was taken."""
        return False

    def step(self, state: HoldoutState) -> float | None:
        """Return the gain that counts as an improvement, or None if looks are not judged."""
        return None

    # Describing itself

    def describe(self) -> str:
        """Return the policy in a few words, such as "counted (at most 5)"."""
        if not self.spec.chosen:
            return f"{self.name} (observed)"
        if self.spec.max_looks:
            return f"{self.name} (at most {self.spec.max_looks})"
        return self.name
