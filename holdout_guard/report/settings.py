"""The parameters that tell a run from others of its kind, in a line."""

from collections import defaultdict

from holdout_guard import parameters
from holdout_guard.phrases import shortened
from holdout_guard.ranking import RunRecord

_MOST_PARAMETERS, _LONGEST = 4, 40


def varied_parameters(runs: list[RunRecord]) -> dict[int, str]:
    """By run id. Runs are of a kind if they have the same model and the same parameter names."""
    kinds = {run.id: (run.model and run.model.name, frozenset(run.params)) for run in runs}
    seen: dict[tuple[object, str], set[str]] = defaultdict(set)
    for run in runs:
        for name, value in run.params.items():
            seen[kinds[run.id], name].add(repr(value))
    return {
        run.id: _line({k: v for k, v in run.params.items() if len(seen[kinds[run.id], k]) > 1})
        for run in runs
    }


def _line(params: dict[str, object]) -> str:
    texts = [_setting(name, parameters.restore(value)) for name, value in params.items()]
    more = len(texts) - _MOST_PARAMETERS
    return ", ".join(texts[:_MOST_PARAMETERS]) + f" and {more} more" * (more > 0)


def _setting(name: str, value: object) -> str:
    text = repr(float(f"{value:.4g}") if isinstance(value, float) else value)
    # The end of a nested name says most.
    name = name if len(name) <= _LONGEST else ".." + name[2 - _LONGEST :]
    return f"{name}={shortened(text, _LONGEST)}"
