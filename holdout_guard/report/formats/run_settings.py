"""The parameters that tell the runs of a ranking apart, as text."""

import re
from collections import defaultdict
from collections.abc import Sequence

from holdout_guard.ledger import parameters
from holdout_guard.report.model.report_data import RunData
from holdout_guard.text import shortened

_MOST_PARAMETERS, _LONGEST = 4, 48
_DESCRIBED = re.compile(r"\w#[0-9a-f]{8}")
"""How a nested estimator is stored: its class, and a digest of its parameters."""


def varied_within_names(runs: Sequence[RunData]) -> dict[int, str]:
    """Return, by run id, the parameters in which the run differs from others of its name."""
    by_name: dict[str, list[RunData]] = defaultdict(list)
    for run in runs:
        by_name[run.name].append(run)
    settings: dict[int, str] = {}
    for namesakes in by_name.values():
        settings |= varied_parameters(namesakes)
    return settings


def varied_parameters(runs: Sequence[RunData]) -> dict[int, str]:
    """Return, by run id, a line with the parameters in which the run differs from similar runs.

    Runs are similar if they have the same model and the same parameter names.
    """
    kinds = {run.id: (run.model, frozenset(run.params)) for run in runs}
    seen: dict[tuple[object, str], set[str]] = defaultdict(set)
    for run in runs:
        for name, value in run.params.items():
            seen[kinds[run.id], name].add(repr(value))
    return {
        run.id: _settings({k: v for k, v in run.params.items() if len(seen[kinds[run.id], k]) > 1})
        for run in runs
    }


def _settings(params: dict[str, object]) -> str:
    """Return up to four parameters as text, without their pipeline prefixes if that is clear."""
    # Leave out nested estimators: their own parameters, which are listed too, say more.
    informative = {k: v for k, v in params.items() if not _DESCRIBED.search(repr(v))} or params
    short_names = {name.rpartition("__")[2]: value for name, value in informative.items()}
    texts = [
        _setting(*pair)
        for pair in (short_names if len(short_names) == len(informative) else informative).items()
    ]
    more = len(texts) - _MOST_PARAMETERS
    return ", ".join(texts[:_MOST_PARAMETERS]) + (f" and {more} more" if more > 0 else "")


def _setting(name: str, stored: object) -> str:
    value = parameters.restore(stored)
    text = repr(float(f"{value:.4g}") if isinstance(value, float) else value)
    return f"{shortened(name, _LONGEST)}={shortened(text, _LONGEST)}"
