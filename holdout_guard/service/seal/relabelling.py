"""Follows a target whose classes are spelt anew, or whose numbers are on another scale."""

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.data.dataset import RowSet, outputs_of
from holdout_guard.ledger.records import ScoringRules
from holdout_guard.metrics.tasks import target_scale, task_of
from holdout_guard.service.seal import data_versions
from holdout_guard.service.seal.identify import Recognised


def rules_for_todays_labels(recognised: Recognised, rows: RowSet) -> ScoringRules:
    """Return the earlier rules, with the classes as spelt today, or on today's scale."""
    before, match, found = recognised.sealed.rules, recognised.match, recognised.match.found
    if before.classes:
        return before.replace(classes=tuple(match.recoding.get(c, c) for c in before.classes))
    if recognised.purged or before.outputs != outputs_of(rows):
        return before
    old = _numbers(recognised.known.rows.take(match.source[found]), before)
    new = _numbers(rows, before)
    if old is None or new is None or 2 * data_versions.differing(old, new[found]) <= found.sum():
        return before
    # Not corrections but another scale, on which earlier scores say nothing.
    return before.replace(target_scale=target_scale(new))


def _numbers(rows: RowSet, rules: ScoringRules) -> NDArray[np.float64] | None:
    """Return a number for each row's target, unless it is not made of numbers."""
    if not rules.outputs:
        return labels.numbers(rows.labels)
    task = task_of(rules)
    return task.as_numbers(task.encode(rows.targets))
