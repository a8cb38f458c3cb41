"""Policies: which looks a holdout admits, and what each look reveals.

`base.Policy` is the interface. To add a policy, write a subclass and list it in
`registry.POLICIES`. No code outside this package tests a policy's name.
"""

from holdout_guard.ledger.policy.base import LookCall, Policy
from holdout_guard.ledger.policy.budgets import Counted, Once
from holdout_guard.ledger.policy.ladder import Ladder
from holdout_guard.ledger.policy.refusals import (
    Refusal,
    ended,
    locked,
    looks_left,
    planned_budget,
    step_to_new_data,
    takes_no_entry,
)
from holdout_guard.ledger.policy.registry import POLICIES, policy_names, policy_of
from holdout_guard.ledger.policy.request import PolicyRequest

__all__ = [
    "POLICIES",
    "Counted",
    "Ladder",
    "LookCall",
    "Once",
    "Policy",
    "PolicyRequest",
    "Refusal",
    "ended",
    "locked",
    "looks_left",
    "planned_budget",
    "policy_names",
    "policy_of",
    "step_to_new_data",
    "takes_no_entry",
]
