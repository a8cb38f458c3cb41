"""Words the reasons for which a watch could not count a script's looks."""

from collections.abc import Iterable

from holdout_guard.ledger.events import SetLooks, WatchEnded
from holdout_guard.text import counted


def doubt_message(outcome: WatchEnded) -> str:
    """Say why the last watch could not count, and what to do about it."""
    if outcome.doubt == "no-score-seen":
        return (
            "A watched script trained or ran a model, and no score on its test rows was seen, so "
            "the count may be too low. Score with a call that the watch follows, such as "
            "model.score() or a metric of sklearn.metrics, or seal the data."
        )
    if outcome.sets and all(each.for_validation for each in outcome.sets):
        return (
            f"A watched script scored only validation rows: {listing(outcome.sets)}. For an "
            "estimate, hold out a test set too. If these rows are the test set, say so: "
            "guard watch --test NAME"
        )
    return (
        f"A watched script scored {listing(outcome.sets)}, and it is not known which rows are the "
        "test set. Name its variable, file or split: guard watch --test NAME"
    )


def listing(sets: Iterable[SetLooks]) -> str:
    """Return the sets with their sizes and counts, as in "X_val (120 rows, at least 3 looks)"."""
    return "; ".join(
        f"{each.name or 'a set'} ({counted(each.rows, 'row') + ', ' if each.rows else ''}"
        f"at least {counted(each.looks, 'look')})"
        for each in sets
    )
