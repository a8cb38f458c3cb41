"""Whether a model was fitted on more than the training rows."""

import numpy as np

from holdout_guard.handle import Handle
from holdout_guard.looking.access import View
from holdout_guard.looking.attempt import Attempt


def excess_rows(handle: Handle, view: View, attempt: Attempt) -> int | None:
    """Rows beyond the training rows that neither a refit nor resampling explains."""
    seals = [s for s in view.history.seals[handle.name] if s.split.id == handle.split]
    sizes, seen = {sealed.edition.train.rows for sealed in seals}, attempt.rows_seen
    if seen in sizes:
        return None
    for refit in (each.event for each in view.history.refits):
        added = sum(part.rows for part in refit.parts.values())
        if view.state.spec.id not in refit.parts:
            if seen and seen - added in sizes:
                return None
        elif (
            seen is None
            and view.part in refit.parts.values()
            and (refit.model, refit.inputs) == (attempt.model, attempt.inputs)
        ):
            # As it was before the refit, this model would have replayed its look.
            return added
    train = handle.sealed.edition.train.rows
    everything = max(sizes) + sum(state.spec.rows for state in view.holdouts.values())
    # More rows than the study ever had can only have been made up, by resampling or augmenting.
    if seen is None or not train < seen <= everything:
        return None
    if view.problem.task != "regression" and seen != everything:
        counts = np.bincount(handle.train_truth)
        if seen == counts.max() * np.count_nonzero(counts):
            return None
    return seen - train
