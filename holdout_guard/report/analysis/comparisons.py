"""Reads the comparisons of runs that a study has on record."""

from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.runs import direction_of
from holdout_guard.report.model.comparison import Comparison
from holdout_guard.report.summary import StudySummary

_MOST_LISTED = 20


def of_event(summary: StudySummary, event: ev.Compared) -> Comparison:
    """Return the comparison that an event records, with the holdout's present stamp."""
    a, b, found = summary.book.runs[event.a], summary.book.runs[event.b], event.difference
    state = summary.history.holdouts[event.holdout] if event.holdout else None
    greater = direction_of(found.metric, summary.book.listed(a.started.split), event.rules)
    pairs = {name: (a.params.get(name), b.params.get(name)) for name in a.params | b.params}
    columns = None
    if a.columns is not None and b.columns is not None:
        shared = set(a.columns) & set(b.columns)
        columns = {
            "a": [name for name in a.columns if name not in shared],
            "b": [name for name in b.columns if name not in shared],
        }
    better = None
    if found.told_apart and greater is not None:
        better = "a" if (found.value > 0) == greater else "b"
    method = "validation" if a.checkpoints and b.checkpoints else "cv"
    models = None
    if a.model and b.model and a.model.name != b.model.name:
        models = (a.model.name, b.model.name)
    return Comparison(
        a=a.name,
        b=b.name,
        metric=found.metric,
        difference=found.value,
        interval=found.interval,
        better=better,
        source=state.spec.name if state else method,
        stamp=summary.stamp(state) if state else None,
        params={
            name: (parameters.restore(one), parameters.restore(other))
            for name, (one, other) in pairs.items()
            if one != other
        },
        columns=columns,
        interval_needs=found.interval_needs,
        models=models,
    )


def on_record(summary: StudySummary) -> list[Comparison]:
    """Return the latest 20 comparisons of the current split's runs under the present rules.

    A pair of runs appears once for CV and once for each holdout on which it was compared.
    """
    runs, split = summary.book.runs, summary.sealed.split.id
    latest = {
        (event.a, event.b, event.holdout): event
        for event in summary.history.comparisons
        if event.a in runs
        and runs[event.a].started.split == split
        and event.rules.scores_like(summary.rules)
    }
    return [of_event(summary, event) for event in list(latest.values())[-_MOST_LISTED:]]
