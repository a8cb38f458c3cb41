"""Refuses a look in a CI job if the look's record would vanish with the runner."""

from pathlib import Path

from holdout_guard.errors import Argument, HoldoutSpent, Message, Step
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.policy import LookCall, Refusal
from holdout_guard.ledger.policy.refusals import repeats_a_look_from_elsewhere
from holdout_guard.ledger.storage.ci_job import current_ci_job
from holdout_guard.ledger.storage.location import Place
from holdout_guard.ledger.storage.store import Reader
from holdout_guard.ledger.storage.witness.log import lines_in
from holdout_guard.ledger.storage.witness.paths import files
from holdout_guard.ledger.storage.witness.relevance import LineMatcher


def refusal_on_runner(place: Place, reader: Reader, call: LookCall) -> Refusal | None:
    """Return a refusal if this job made the ledger's file, and the study was sealed elsewhere."""
    job, state = current_ci_job(), call.state
    if job is None or not isinstance(place, Path) or state.overrides:
        return None
    created = reader.entries_of_kind(ev.Created)[0].event
    assert isinstance(created, ev.Created)
    if created.ci_job != job or not _was_sealed_elsewhere(place, call):
        return None
    if repeats_a_look_from_elsewhere(call):
        return None
    reuse: Message = ()
    if state.spec.role != "reserve" and not state.hides_scores:
        reuse = (" Or allow the look, and say why: ", Step("allow_reuse", state.spec.name))
    error = HoldoutSpent(
        f'the {state.spec.title} of "{call.study}" takes no new look in this CI job: the job made '
        "the ledger, so the record of the look would vanish with it. Take the look on your own "
        "machine and commit the folder .guard, or give CI the team's ledger with ",
        *(Argument("ledger", ""), " or GUARD_LEDGER.", *reuse),
    )
    return Refusal("runner", error)


def _was_sealed_elsewhere(place: Path, call: LookCall) -> bool:
    """Return whether the project's witness file has another ledger's line about this study."""
    history, lines = call.history, lines_in(files(place).project)
    others = (line for line in lines if line.ledger != history.ledger)
    matched = (state for state, _ in LineMatcher(history, lines).matches(others))
    return any(state.lineage == call.state.lineage for state in matched)
