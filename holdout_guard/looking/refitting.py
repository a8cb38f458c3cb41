"""Fits the final model on the training rows and the viewed holdouts, which retires them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from holdout_guard import events as ev
from holdout_guard import stored
from holdout_guard.data import containers, dataset, labels
from holdout_guard.data.dataset import Dataset
from holdout_guard.errors import BadInput, LeakError
from holdout_guard.evaluation import estimators
from holdout_guard.handle import Handle
from holdout_guard.history import History, Look
from holdout_guard.looking.access import Access
from holdout_guard.looking.attempt import preparation, transformed
from holdout_guard.phrases import accessor, title
from holdout_guard.policy import Refusal
from holdout_guard.records import Inputs, Model, Part

Scoring = ev.Looked | ev.Replayed


def refit(
    handle: Handle, estimator: Any, run: int | str | None, names: Iterable[str], transform: Any
) -> Any:
    if not hasattr(estimator, "fit") or isinstance(estimator, type):
        raise BadInput(f"refit() takes an estimator, not {type(estimator).__name__}.")
    final = clone(estimators.chosen(estimator), safe=False)
    history = handle.ledger.history()
    holdouts = handle.holdouts(history)
    for name in names:
        if not holdouts[name].count:
            spec = holdouts[name].spec
            message = (
                f'The {title(spec)} of "{handle.name}" was never viewed, and fitting on it would '
                f"waste it. Score the model first: {accessor(spec)}.evaluate(model, reason=...)"
            )
            raise Access(handle, name).refuse(Refusal("unviewed", LeakError(message)), "refit")
    asked = tuple(sorted({holdouts[name].spec.id for name in names}))
    with Access(handle, "test").free_of_charge("refit"):
        # On the training rows first, to know the model's columns before any holdout is touched.
        sample = transformed(
            containers.take(handle.train.X, np.arange(len(handle.train))), transform
        )
        inputs = estimators.inputs_of(sample, preparation(transform))
        event = _event(handle, history, estimators.identify(estimator), inputs, run, asked)
        accesses = [
            Access(handle, name) for name, h in holdouts.items() if h.spec.id in event.parts
        ]
        pieces = [
            dataset.conform(f'the holdout "{a.name}"', a.features(a.view()), handle.train.X).X
            for a in accesses
        ]
        X = transformed(containers.concatenate([handle.train.X, *pieces]), transform)
    with handle.write() as writer:
        same = [refit.seq for refit in writer.history().refits if refit.event == event]
        seq = same[0] if same else writer.append(event).seq
    permit = handle.ledger.permit(seq)
    ys = [
        _respelt(handle, stored.labelled(handle.ledger, p, permit), p) for p in event.parts.values()
    ]
    try:
        final.fit(X, containers.concatenate([handle.train.y, *ys]))
    except BaseException as error:
        if not same:
            with handle.write() as writer:
                writer.append(ev.RefitFailed(seq, type(error).__name__))
        raise
    return final


def _event(
    handle: Handle,
    history: History,
    model: Model,
    inputs: Inputs,
    run: int | str | None,
    asked: tuple[str, ...],
) -> ev.Refitted:
    """The refit to record. A repeated one keeps the look and the holdouts of its first time."""
    holdouts = {state.spec.id: state for state in handle.holdouts(history).values()}
    # A replay counts: its model gave the very predictions that the look scored.
    scored: list[tuple[int, Scoring]] = [
        (look.seq, each) for h in holdouts.values() for look in h.looks for each in _scorings(look)
    ]
    looks = (
        _of_model(handle, scored, model, inputs) if run is None else _of_run(handle, scored, run)
    )
    ids, look = [id_ for id_, state in holdouts.items() if state.count], max(looks)
    for earlier in (refit.event for refit in reversed(history.refits)):
        if (earlier.model, earlier.asked) == (model, asked) and earlier.look in looks:
            ids, look = [id_ for id_ in earlier.parts if id_ in holdouts], earlier.look
    parts = {id_: handle.part(holdouts[id_]) for id_ in ids}
    return ev.Refitted(handle.sealed.split.family, model, inputs, look, asked, parts)


def _scorings(look: Look) -> list[Scoring]:
    return [look.event, *look.replays]


def _of_model(
    handle: Handle, scored: list[tuple[int, Scoring]], model: Model, inputs: Inputs
) -> list[int]:
    alike = [(seq, each.inputs) for seq, each in scored if model.digest and each.model == model]
    looks = [seq for seq, given in alike if given and all(given.likeness(inputs))]
    if not looks:
        other = " on these columns, prepared in this way (is transform= the same?)" if alike else ""
        raise _no_estimate(handle, f"a {model.name} with these parameters{other}")
    return [seq for seq, given in alike if given == inputs] or looks


def _of_run(handle: Handle, scored: list[tuple[int, Scoring]], run: int | str) -> list[int]:
    book = handle.ledger.runs(handle.name)
    named = {each.idea for each in book.runs.values() if run in (each.id, each.name)}
    looks = [
        seq
        for seq, each in scored
        if each.run and each.run in book.runs and book.runs[each.run].idea in named
    ]
    if not looks:
        raise _no_estimate(handle, f"the run {run!r}")
    return looks


def _no_estimate(handle: Handle, subject: str) -> BadInput:
    return BadInput(
        f'No holdout of "{handle.name}" has scored {subject}, so the refitted model would have no '
        "estimate. Evaluate it first, or name the look's run with run=."
    )


def _respelt(handle: Handle, rows: Dataset, part: Part) -> Any:
    """A holdout's labels as the training rows have theirs, which may have been recoded since."""
    problem, y = handle.sealed.problem, rows.y
    if part.classes != problem.classes[: len(part.classes)] and problem.classes:
        codes = labels.truth_of(rows.labels, replace(problem, classes=part.classes))
        y = np.where(codes < 0, rows.labels, labels.decode(codes, problem))
    return containers.like(handle.train.y, y)
