"""Tells the runs and looks that were imported before from the new ones."""

import math
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from holdout_guard.history import Look
from holdout_guard.importers import scores
from holdout_guard.importers.past import PastRun
from holdout_guard.importers.scores import PastLook
from holdout_guard.ranking import RunRecord


def with_ids(
    runs: list[PastRun],
    uses: Mapping[str, str],
    known: Mapping[str, RunRecord],
    taken: Mapping[int | None, list[Look]],
) -> list[PastRun]:
    """A row without an id is the known run that it agrees with, wherever it now stands."""
    free: dict[str, dict[str, RunRecord]] = defaultdict(dict)
    for id_, record in sorted(known.items(), key=lambda each: not taken[each[1].id]):
        free[record.started.name][id_] = record
    identified = list(runs)
    looks = {place: scores.looks_of(run, uses) for place, run in enumerate(runs) if not run.id}
    # Rows with a look go first, so that one without cannot claim their run.
    for place in sorted(looks, key=lambda place: not looks[place]):
        run, cv = runs[place], scores.cv_of(runs[place], uses)
        alike = (
            id_
            for id_, record in free[run.name].items()
            if all(_agree(a.metrics, shown(b)) for a in looks[place] for b in taken[record.id])
            and _agree(run.params, record.params)
            and _agree(*({k: s.mean for k, s in each.items()} for each in (cv, record.cv)))
        )
        id_ = next(alike, None) or secrets.token_hex(16)
        free[run.name].pop(id_, None)
        identified[place] = replace(run, id=id_)
    return identified


def new_looks(
    logged: list[PastLook], known: list[Look]
) -> tuple[list[PastLook], dict[int, dict[str, float]]]:
    """The looks that the ledger lacks, and the known ones that have gained a metric."""
    by_value: dict[tuple[str, str], list[Look]] = defaultdict(list)
    for look in known:
        for pair in _pairs(shown(look)):
            by_value[pair].append(look)
    free = {look.seq: look for look in known}
    matched: list[tuple[PastLook, Look | None]] = []
    for past in logged:
        alike = (look for pair in _pairs(past.metrics) for look in by_value[pair])
        same = (look for look in alike if look.seq in free and _agree(past.metrics, shown(look)))
        matched.append((past, free.pop(found.seq) if (found := next(same, None)) else None))
    new, fuller = [], {}
    for past, found in matched:
        # With no metric in common, nothing shows that it is another look.
        found = found or next(
            (look for look in free.values() if _agree(past.metrics, shown(look))), None
        )
        if found is None:
            new.append(past)
            continue
        free.pop(found.seq, None)
        if past.metrics.keys() - shown(found).keys():
            fuller[found.seq] = past.metrics | shown(found)
    return new, fuller


def shown(look: Look) -> dict[str, float]:
    return look.scored[-1].scores.metrics if look.scored else {}


def _pairs(metrics: dict[str, float]) -> list[tuple[str, str]]:
    return [(name, f"{value:.9g}") for name, value in metrics.items()]


def _agree(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """On all that both have, within what an export's rounding changes."""
    pairs = ((one[name], other[name]) for name in one.keys() & other.keys())
    return all(str(a) == str(b) or _close(a, b) for a, b in pairs)


def _close(one: Any, other: Any) -> bool:
    try:
        return math.isclose(float(one), float(other), rel_tol=1e-6)
    except (TypeError, ValueError):
        return False
