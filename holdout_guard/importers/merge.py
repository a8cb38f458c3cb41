"""Runs an import: reads a source, works out what each study lacks, and has that recorded."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from holdout_guard.client.connection import require_owner
from holdout_guard.data.files.options import Options
from holdout_guard.data.harnesses.log_files import EvaluationLogs
from holdout_guard.errors import BadInput, checked_text, suggest, warn
from holdout_guard.importers import directions, metric_names, scores, sources
from holdout_guard.importers.evaluations import ImportedLogs, import_logs
from holdout_guard.importers.fold_runs import with_folds_joined
from holdout_guard.importers.known_runs import new_looks, shown, with_ids
from holdout_guard.importers.past_runs import PastRun, Point, Source
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.history import History, Look
from holdout_guard.ledger.metric_names import known_direction
from holdout_guard.ledger.policy import Counted
from holdout_guard.ledger.records import (
    FoldScores,
    HoldoutSpec,
    PolicySpec,
    Provenance,
    Tracker,
)
from holdout_guard.ledger.runs import RunBook, RunRecord
from holdout_guard.ledger.storage.location import Location, locate
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.service.imports import ImportedRun, ImportedStudy, record_import
from holdout_guard.text import as_argument

_PREFERRED_METRICS = ("accuracy", "rmse", "roc_auc", "f1", "r2", "mae")
_MOST_POINTS = 1000


@dataclass(frozen=True)
class ImportRequest:
    """One experiment of a source, and the study that it goes to."""

    source: Source
    experiment: str
    study: str | None
    """The name that the user gave the study, or None to name it after the experiment."""
    decided: Mapping[str, str]
    """The use that the user gave each pattern of metric names in this import."""
    greater_is_better: Mapping[str, bool]
    """The directions that the user gave, by name. An empty name is the metric that ranks."""

    @property
    def name(self) -> str:
        return self.study or self.experiment

    @property
    def runs(self) -> list[PastRun]:
        return self.source.experiments[self.experiment]


@dataclass(frozen=True)
class Addition(ImportedStudy):
    """What an import adds to a study, with all that its user is told."""

    request: ImportRequest
    uses: dict[str, str]
    """For each logged name: "test", "cv", "neither" or "ambiguous"."""
    looks_before: int
    undirected: list[str]
    """The metrics that would rank its runs or its looks, if their direction were known."""

    @property
    def new_runs(self) -> int:
        return sum(run.id is None for run in self.runs)

    @property
    def new_looks(self) -> int:
        return sum(len(run.looks) for run in self.runs)


def import_runs(
    given: str,
    options: Options,
    experiment: str | None,
    study: str | None,
    patterns_by_use: Mapping[str, Sequence[str]],
    location: Location,
    *,
    greater_is_better: Mapping[str, bool],
    dry_run: bool,
) -> tuple[list[Addition], ImportedLogs | None]:
    """Import the runs and the evaluation logs at a path, and return what each added, or would add.

    `patterns_by_use` has the user's patterns of metric names for "test", "cv" and "neither". Raise
    `BadInput`, before anything is written, if a pattern matches no name or a study's name is taken.
    """
    require_owner(location, "import")
    decided, place = _uses_by_pattern(patterns_by_use), locate(location)
    study = None if study is None else checked_text("--study", study)
    ledger = Ledger.find(place)
    history = ledger.history() if ledger else History()
    earlier = {
        pattern: use
        for imported in history.imports.values()
        for pattern, use in imported.tracker.decided.items()
        if pattern not in decided
    }
    source, logs = sources.read(given, options, earlier | decided)
    if source and logs:
        source, logs = _chosen_of_both(source, logs, experiment, study)
    # An option that names a metric of the evaluations is theirs. The others are for the runs.
    scored = {name for each in logs.evaluations for name in each.metrics} if logs else set()
    theirs = scored if source else {*decided, *greater_is_better}
    requests = []
    if source:
        own_uses = {name: use for name, use in decided.items() if name not in theirs}
        own_directions = {n: greater for n, greater in greater_is_better.items() if n not in theirs}
        requests = [
            ImportRequest(source, each, study, own_uses, own_directions)
            for each in _experiments_to_import(source, experiment, study)
        ]
    # Every study is planned before any is written, so that a refusal leaves no half.
    planned = _checked_plans(requests, history, ledger) if requests else []
    imported = None
    if logs:
        imported = import_logs(
            logs,
            place,
            task=experiment,
            study=study,
            metric_uses={name: use for name, use in decided.items() if name in theirs},
            greater_is_better={
                n: greater for n, greater in greater_is_better.items() if n in theirs
            },
            dry_run=dry_run,
            reserved={request.name for request in requests},
        )
    if not dry_run:
        planned = [record_import(place, each.name, partial(_plan, each)) for each in requests]
    return planned, imported


def _chosen_of_both(
    source: Source, logs: EvaluationLogs, experiment: str | None, study: str | None
) -> tuple[Source | None, EvaluationLogs | None]:
    """Return what to import from a folder that has both training logs and evaluation logs."""
    tasks = {each.task for each in logs.evaluations}
    if not tasks:
        for file, cause in logs.skipped.items():
            warn(f"Cannot read {file}: {cause}.")
        return source, None
    known = [*source.experiments, *sorted(tasks)]
    if experiment is None:
        if study is not None:
            raise BadInput(
                f"--study names one study, so give --experiment too. {suggest('', known)}"
            )
        return source, logs
    if experiment not in known:
        raise BadInput(f"No experiment {experiment!r} has runs. {suggest(experiment, known)}")
    return (source, None) if experiment in source.experiments else (None, logs)


def _checked_plans(
    requests: list[ImportRequest], history: History, ledger: Ledger | None
) -> list[Addition]:
    """Plan the experiments of one source. Raise `BadInput` if an option names no metric."""
    source, decided = requests[0].source, requests[0].decided
    logged = {name for request in requests for past in request.runs for name in past.metrics}
    logged.update(source.settings)
    for pattern in decided:
        if not any(metric_names.fits(name, pattern) for name in logged):
            raise BadInput(f"No metric is named {pattern!r}. {suggest(pattern, sorted(logged))}")
    planned = [_plan(r, history, ledger.runs(r.name) if ledger else RunBook()) for r in requests]
    directions.require_named(requests[0].greater_is_better, [each.uses for each in planned])
    for each in planned:
        _warn_of_direction(each)
    return planned


def _warn_of_direction(addition: Addition) -> None:
    """Warn of each metric that ranks nothing, and say how to give its direction."""
    for metric in addition.undirected:
        warn(
            f'Nothing says whether a greater {metric!r} is better, so "{addition.request.name}" '
            f"names no best by it. Import again with --lower-is-better {as_argument(metric)} or "
            f"--greater-is-better {as_argument(metric)}."
        )


def _uses_by_pattern(patterns_by_use: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the use of each pattern. Whole names come last, so that they override wildcards."""
    decided: dict[str, str] = {}
    for use, patterns in patterns_by_use.items():
        for pattern in patterns:
            if decided.setdefault(pattern, use) != use:
                raise BadInput(f"{pattern!r} is given as two kinds of metric. Give it once.")
    # A whole name goes before a pattern that covers it.
    return dict(sorted(decided.items(), key=lambda item: "*" not in item[0]))


def _experiments_to_import(source: Source, experiment: str | None, study: str | None) -> list[str]:
    """Return the named experiment, or else all. Raise `BadInput` if the options do not fit them."""
    known = list(source.experiments)
    if experiment is not None and experiment not in known:
        raise BadInput(f"No experiment {experiment!r} has runs. {suggest(experiment, known)}")
    if experiment is None and study is not None and len(known) > 1:
        raise BadInput(f"--study names one study, so give --experiment too. {suggest('', known)}")
    return known if experiment is None else [experiment]


def _plan(request: ImportRequest, history: History, book: RunBook) -> Addition:
    """Return what the ledger lacks of one experiment, without writing anything."""
    before = history.imports.get(request.name)
    earlier = before.tracker if before else Tracker("", "")
    looks_by_run: dict[int | None, list[Look]] = defaultdict(list)
    test_set = history.holdouts[before.test_set.id] if before else None
    for look in test_set.looks if test_set else ():
        looks_by_run[look.event.run].append(look)

    # Decide which logged names are test scores, CV scores or neither. Later patterns win.
    decided = {k: v for k, v in earlier.decided.items() if k not in request.decided}
    decided.update(request.decided)
    logged = {name for run in request.runs for name in run.metrics}
    uses = metric_names.classify(logged, decided, request.source.doubtful)
    uncounted = {name for name, use in uses.items() if use == "ambiguous"}
    uncounted.update(name for name in earlier.uncounted if name not in uses)

    # Match the source's runs and looks with those of earlier imports.
    known = {run.started.provenance.id: run for run in book.runs.values() if run.started.provenance}
    records = with_folds_joined(request.runs, [scores.cv_of(past, uses) for past in request.runs])
    cv_scores = [record.scores for record in records]
    same_source = earlier.location == request.source.location
    runs = with_ids(request.runs, uses, cv_scores, known, looks_by_run, same_source=same_source)
    _check_name(request, history, related=same_source or any(past.id in known for past in runs))
    added = [
        new_looks(own, looks_by_run[known[past.id].id] if past.id in known else [])
        for past, own in zip(runs, scores.own_looks(request.runs, uses), strict=True)
    ]

    # Choose the primary metric, and find the directions.
    tested = [look.metrics for looks, _ in added for look in looks]
    tested += [shown(look) for looks in looks_by_run.values() for look in looks]
    tested += [metrics for _, added_metrics in added for metrics in added_metrics.values()]
    validated = [run.cv for run in known.values()] + cv_scores
    metric = _primary_metric(tested, validated, before, request.decided)
    in_cv = Counter(name for each in validated for name in each)
    ranking = [metric] if metric in in_cv or not in_cv else [metric, in_cv.most_common(1)[0][0]]
    stated = earlier.greater_is_better | directions.stated(request.greater_is_better, uses, ranking)
    greater = directions.of_scikit_learn(uses) | stated
    unknown = [name for name in ranking if name not in greater and known_direction(name) is None]

    source = request.source
    tracker = Tracker(source.kind, source.location, decided, tuple(sorted(uncounted)), stated)
    id_ = before.id if before else secrets.token_hex(6)
    spec = before.test_set if before else _new_test_set(id_)
    updates = []
    for past, record, (looks, added_metrics) in zip(runs, records, added, strict=True):
        run, provenance = known.get(past.id), Provenance(past.id, past.at, past.origin)
        events = list(_run_events(past, provenance, run, _new_cv(record, run, greater), id_))
        updates.append(
            ImportedRun(provenance, run.id if run else None, events, looks, added_metrics)
        )
    return Addition(
        study=ev.Imported(id_, spec, tracker, metric, greater.get(metric)),
        runs=updates,
        request=request,
        uses=uses,
        looks_before=test_set.count if test_set else 0,
        undirected=unknown if tested or in_cv else [],
    )


def _new_cv(
    record: ev.CvRecorded, known: RunRecord | None, greater: Mapping[str, bool]
) -> ev.CvRecorded:
    """Return the record with the stated directions, less the scores that the ledger has."""
    new = {}
    for name, each in record.scores.items():
        if name in greater:
            each = each.replace(greater_is_better=greater[name], direction_stated=True)
        recorded = known and name in known.cv and (known.cv[name], known.source_of(name).flaw)
        if repr(recorded) != repr((each, record.flaw)):
            new[name] = each
    return record.replace(scores=new)


def _run_events(
    past: PastRun,
    source: Provenance,
    known: RunRecord | None,
    cv: ev.CvRecorded,
    split: str,
) -> Iterator[ev.Event]:
    """Yield the events of a run that the ledger lacks: its start, parameters, scores and end."""
    params = parameters.store_all("params", past.params)
    if known is None:
        tags = parameters.store_all("tags", past.tags)
        yield ev.RunStarted(past.name, split, params, tags, provenance=source)
    elif new := {name: value for name, value in params.items() if name not in known.params}:
        yield ev.ParamsLogged(new)
    if cv.scores:
        yield cv
    yield from _new_points(past.curve, known)
    if past.status not in ("running", known and known.status):
        yield ev.RunEnded(past.status)


def _new_points(curve: list[Point], known: RunRecord | None) -> Iterator[ev.StepLogged]:
    """Yield the points of a curve that the ledger lacks. A long curve is thinned out evenly."""
    by_metric: dict[str, dict[int, float]] = defaultdict(dict)
    for step, metrics in curve:
        for name, value in metrics.items():
            by_metric[name][step] = value
    recorded = known.curves if known else {}
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for name, values in by_metric.items():
        points = list(values.items())
        # A power of two keeps to the points that an earlier import of a shorter log took.
        stride = 2 ** (len(points) // _MOST_POINTS).bit_length()
        for step, value in (*points[::stride], points[-1]):
            if recorded.get(name, {}).get(step) != value:
                by_step[step][name] = value
    for step in sorted(by_step):
        yield ev.StepLogged(step, by_step[step])


def _check_name(request: ImportRequest, history: History, *, related: bool) -> None:
    """Raise `BadInput` if the study's name is that of sealed rows or of unrelated imported runs."""
    if request.name not in history.seals:
        return
    if (before := history.imports.get(request.name)) is None:
        raise BadInput(
            f'"{request.name}" is a sealed study of this ledger. Import under another name with '
            "--study. If these runs used its test set, also count their looks with `guard declare`."
        )
    if not (request.study or related):
        raise BadInput(
            f'"{request.name}" was imported from {before.tracker.location}, and has none of these '
            f'runs. If they used the same test set, add them with --study "{request.name}"; if '
            "not, give --study another name."
        )


def _primary_metric(
    tested: list[dict[str, float]],
    validated: list[dict[str, FoldScores]],
    before: ev.Imported | None,
    decided: Mapping[str, str],
) -> str:
    """Return the test metric that the user named, else the earlier one, else the commonest.

    Of equally common metrics, one that also has CV scores wins, and then one of
    `_PREFERRED_METRICS`.
    """
    counts = Counter(name for each in tested for name in each)
    in_cv = Counter(name for each in validated for name in each)
    choices = counts or in_cv
    named = (metric_names.parse(name).metric for name, use in decided.items() if use == "test")
    for metric in (*named, *([before.metric] if before else [])):
        if metric in choices:
            return metric

    def preference(name: str) -> tuple[int, bool, int]:
        return choices[name], name in in_cv, -(*_PREFERRED_METRICS, name).index(name)

    return max(sorted(choices), key=preference, default="score")


def _new_test_set(study_id: str) -> HoldoutSpec:
    """Return the holdout that stands for the other tool's test set, whose size is unknown."""
    fingerprint = parameters.digest(study_id)[:16]
    return HoldoutSpec(
        secrets.token_hex(6), "test", "test", PolicySpec(Counted.name), 0, fingerprint
    )
