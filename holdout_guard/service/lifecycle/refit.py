"""Provides the rows for the final model: the training rows and the viewed holdouts.

The holdouts are then retired, and the final model carries the estimate of an earlier look.
"""

from typing import Any

import numpy as np

from holdout_guard.data import dataset, labels
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput, LeakError, Step, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.policy import Refusal
from holdout_guard.ledger.records import Inputs, Model, StoredRows
from holdout_guard.ledger.runs import RunBook
from holdout_guard.service import stored_rows
from holdout_guard.service.backend import RefitLabels, RefitRequest
from holdout_guard.service.sealed_study import SealedStudy

LookOrReplay = ev.Looked | ev.Replayed


def plan(study: SealedStudy, request: RefitRequest) -> tuple[ev.Refitted, Any]:
    """Return the refit event to record, and the features of all its rows. No label is read.

    Raises:
        LeakError: A named holdout was never viewed, or its policy rules out fitting on it.
        BadInput: No look has scored this model, so it would have no estimate.
    """
    history, train = study.ledger.history(), study.training.with_validation
    holdouts = study.holdouts(history)
    for name in request.holdouts:
        if not holdouts[name].count:
            error = LeakError(
                f'The {holdouts[name].spec.title} of "{study.name}" was never viewed, and fitting '
                "on it would waste it. Score the model first: ",
                Step("score", name),
            )
            raise study.refuse(name, Refusal("unviewed", error), "refit", None)
    asked = tuple(sorted({holdouts[name].spec.id for name in request.holdouts}))
    book = study.ledger.runs(study.name)
    model = book.before_fitting(request.model)
    event = _event(study, history, model, request, asked)
    for name, state in holdouts.items():
        use = "fitting on its rows"
        refusal = state.sealed_policy.admit_use(study.name, state, use, LeakError)
        if refusal and state.spec.id in event.parts:
            raise study.refuse(name, refusal, "refit", None)
    _warn_if_estimate_fails(study, history, book, event, request.fit_params)
    pieces = [
        dataset.conform(f'the holdout "{name}"', study.features(study.view(name, history)), train.X)
        for name, state in holdouts.items()
        if state.spec.id in event.parts
    ]
    features = [RowSet(rows.X, references=rows.references) for rows in (train, *pieces)]
    return event, dataset.join(features).native_features()


def begin(study: SealedStudy, event: ev.Refitted) -> RefitLabels:
    """Commit the refit, unless it is on record, and return the labels of all its rows."""
    with study.write() as writer:
        history = writer.history()
        same = [refit.seq for refit in history.refits if refit.event == event]
        # A script that is run again repeats its choices, and so must repeat a refit after them.
        last_choice = max((choice.last_seq for choice in history.choices), default=0)
        known = bool(same) and same[-1] > last_choice
        seq = same[-1] if known else writer.append(event).seq
    ys = [
        _in_training_encoding(study, stored_rows.labels_after_commit(study.ledger, part, seq), part)
        for part in event.parts.values()
    ]
    train, weights = study.training.with_validation, None
    if train.weights is not None:
        parts = [stored_rows.features(study.ledger, part) for part in event.parts.values()]
        weights = dataset.join([train, *parts]).weights
    return RefitLabels(containers.concatenate([train.y, *ys]), None if known else seq, weights)


def _warn_if_estimate_fails(
    study: SealedStudy, history: History, book: RunBook, event: ev.Refitted, given: tuple[str, ...]
) -> None:
    """Warn if the scored run was withdrawn, or had arguments to `fit` that are not `given` now."""
    looks = (look for state in study.holdouts(history).values() for look in state.looks)
    look = next(look for look in looks if look.seq == event.look).event
    own = book.cross_validated(look)
    runs = [own] if own else book.candidates_for(study.split, event.model, event.inputs)
    for run in runs:
        if run.withdrawal:
            warn(
                f"The run {run.name!r} was withdrawn, so the final model has no sound estimate. "
                "Refit the model of another run."
            )
        if lost := sorted(run.fit_params.keys() - set(given)):
            warn(
                f"The run {run.name!r} was fitted with {', '.join(lost)}, and the final model is "
                "not, so the estimate may not hold for it. Pass a function that returns those "
                "arguments to fit, as in params=lambda X, y: {...}."
            )


def _event(
    study: SealedStudy,
    history: History,
    model: Model,
    request: RefitRequest,
    asked: tuple[str, ...],
) -> ev.Refitted:
    """Return the refit event. A repeated refit keeps the look and the holdouts of the first."""
    holdouts = {state.spec.id: state for state in study.holdouts(history).values()}
    # A replay counts: its model gave the very predictions that the look scored.
    scored: list[tuple[int, LookOrReplay]] = [
        (look.seq, each)
        for h in holdouts.values()
        for look in h.looks
        for each in list[LookOrReplay]((look.event, *look.replays))
    ]
    inputs, run = request.inputs, request.run
    if run is None:
        looks = _fitted_alike(study, scored, _of_model(study, scored, model, inputs), request)
    else:
        looks = _of_run(study, scored, run)
    ids, look = [id_ for id_, state in holdouts.items() if state.count], max(looks)
    for earlier in (refit.event for refit in reversed(history.refits)):
        if (earlier.model, earlier.asked) == (model, asked) and earlier.look in looks:
            ids, look = [id_ for id_ in earlier.parts if id_ in holdouts], earlier.look
    parts = {id_: study.part(holdouts[id_]) for id_ in ids}
    return ev.Refitted(study.sealed.split.lineage, model, inputs, look, asked, parts)


def _of_model(
    study: SealedStudy, scored: list[tuple[int, LookOrReplay]], model: Model, inputs: Inputs
) -> list[int]:
    """Return the looks that scored this model on the same features, or else on similar ones.

    Raises:
        BadInput: There is no such look.
    """
    alike = [(seq, each.inputs) for seq, each in scored if model.digest and each.model == model]
    looks = [seq for seq, given in alike if given and all(given.likeness(inputs))]
    if not looks:
        other = " on these columns, prepared in this way (is transform= the same?)" if alike else ""
        raise _no_estimate(study, f"a {model.name} with these parameters{other}")
    return [seq for seq, given in alike if given == inputs] or looks


def _fitted_alike(
    study: SealedStudy,
    scored: list[tuple[int, LookOrReplay]],
    looks: list[int],
    request: RefitRequest,
) -> list[int]:
    """Drop the looks whose run had other arguments to `fit`, unless no look would be left."""
    book = study.ledger.runs(study.name)
    runs = {
        seq: run
        for seq, each in scored
        if seq in looks and (run := book.runs.get(each.run or 0)) and run.cv
        if run.fit_params.keys() == set(request.fit_params)
    }
    if any(run.fit_params != runs[max(runs)].fit_params for run in runs.values()):
        warn(
            "Several scored runs differ only in their arguments to fit. The estimate is that of "
            f"the last, {runs[max(runs)].name!r}. Pass run= to say which is meant."
        )
    others = {seq for seq, each in scored if (run := book.runs.get(each.run or 0)) and run.cv}
    return [seq for seq in looks if seq in runs or seq not in others] or looks


def _of_run(
    study: SealedStudy, scored: list[tuple[int, LookOrReplay]], run: int | str
) -> list[int]:
    """Return the looks of the named run and of its repeats. Raise `BadInput` if there are none."""
    book = study.ledger.runs(study.name)
    named = {each.configuration for each in book.runs.values() if run in (each.id, each.name)}
    looks = [
        seq
        for seq, each in scored
        if each.run and each.run in book.runs and book.runs[each.run].configuration in named
    ]
    if not looks:
        raise _no_estimate(study, f"the run {run!r}")
    return looks


def _no_estimate(study: SealedStudy, subject: str) -> BadInput:
    return BadInput(
        f'No holdout of "{study.name}" has scored {subject}, so the refitted model would have no '
        "estimate. Evaluate the model first. If you have, pass run= with the name of the run that "
        "was scored."
    )


def _in_training_encoding(study: SealedStudy, rows: RowSet, part: StoredRows) -> Any:
    """Return a holdout's labels in the training rows' label encoding, which may have changed."""
    training, y = study.training, rows.y
    classes = training.task.rules.classes
    if classes and part.classes != classes[: len(part.classes)]:
        codes = labels.encode(rows.labels, part.classes)
        y = np.where(codes < 0, rows.labels, training.task.decode(codes))
    return containers.like(training.rows.y, y)
