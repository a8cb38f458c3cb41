"""Holds a study to its own metric: the function that a process supplies must be the sealed one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import Argument, SealConflict
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import MetricSpec, ScoringRules, StoredRows
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics import probe
from holdout_guard.metrics.custom import CustomMetric
from holdout_guard.metrics.definition import Metric
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service import stored_rows

Rows = Callable[[StoredRows], RowSet | None]
"""Reads training rows. On a server's client it returns None for those of an earlier seal."""


def identity_of(metric: Callable[[Any, Any], Any] | CustomMetric) -> str:
    """Return a hash that tells a metric in `metrics=` from an edited one of the same name."""
    if isinstance(metric, CustomMetric):
        return metric.spec.metric_hash
    return parameters.code_digest(metric)


def rows_in(ledger: Ledger) -> Rows:
    """Return a reader of this ledger's training rows."""
    return partial(stored_rows.training_rows, ledger)


def require_same(rows_of: Rows, rules: ScoringRules, metric: Metric) -> None:
    """Raise `SealConflict` unless the metric is the one that the rules describe."""
    spec = rules.custom
    if metric.name != rules.metric:
        raise SealConflict(
            Argument("metric"),
            f" is {metric.name}, but the study is scored by {rules.metric}. Pass the metric that "
            "the study was sealed with.",
        )
    if spec is None or not is_same(rows_of, rules, metric, spec):
        known = "its code, with the constants and functions that it uses"
        if spec and spec.probe:
            known = "its values on a sample of training rows"
        if spec and spec.version is not None:
            known = f"its version, {spec.version!r}"
        raise SealConflict(
            f"This {metric.name} is not the one that the study was sealed with. A metric is "
            f"recognised by its direction, its bounds and {known}. Pass the original metric. "
            "Sealing again changes the metric, but only before the first look."
        )


def is_same(rows_of: Rows, rules: ScoringRules, metric: Metric, spec: MetricSpec) -> bool:
    """Return whether a metric matches a recorded spec: by its definition, and by any probe."""
    task, part = task_of(rules), spec.probed_on
    if not probe.has_same_definition(task.custom(metric), spec):
        return False
    if part is None or (rows := rows_of(part)) is None:
        return True
    # Probe on the rows that were probed then, with today's label encoding.
    then = task_of(rules.replace(classes=part.classes))
    today = task_of(rules.replace(classes=rules.classes[: len(part.classes)]))
    return probe.is_same(today.custom(metric), spec, today, then.encode(rows.targets), rows.X)
