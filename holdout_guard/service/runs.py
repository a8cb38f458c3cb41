"""Writes the events of runs: each one once, and also into a ledger that was restored meanwhile."""

from holdout_guard.errors import BadInput
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import History
from holdout_guard.ledger.runs import RunRecord, run_after
from holdout_guard.ledger.storage.writer import Writer
from holdout_guard.service.backend import RunUpdate
from holdout_guard.service.sealed_study import SealedStudy


def start(study: SealedStudy, started: ev.RunStarted) -> RunRecord:
    """Record a new run, and return it."""
    with study.write() as writer:
        study.require_seal(writer.history())
        return _begin(writer, started)


def update(study: SealedStudy, change: RunUpdate) -> RunRecord:
    """Record one more event of a run, and return the run that the event went to.

    A commit may succeed although its answer is lost. If the same update is then tried again,
    its idempotency key leads to the first attempt's event, and nothing is written twice.
    """
    key = change.idempotency_key
    with study.write(change.run.origin) as writer:
        attempt = study.unconfirmed_updates.get(key)
        if attempt and writer.has_entry(attempt[0].seq, attempt[0].hash):
            run = attempt[1]
        else:
            run = _append(study, writer, change)
            if writer.appended:
                study.unconfirmed_updates[key] = writer.appended[-1], run
    study.unconfirmed_updates.pop(key, None)
    return run


def choose(study: SealedStudy, run_id: int) -> None:
    """Record that the report is about this run, unless that is the current choice.

    Raises:
        BadInput: If the run was withdrawn, or is from an earlier split.
    """
    with study.write() as writer:
        history, book = writer.history(), writer.runs(study.name)
        first = book.first_of(run_id)
        if first.withdrawal:
            was_chosen = any(choice.event.run == first.id for choice in history.choices)
            if was_chosen and not book.runs[run_id].withdrawn_itself:
                return  # A script is run again that chose the run, and then withdrew it.
            raise BadInput(
                f'The run "{first.name}" was withdrawn, so it cannot be chosen. Choose another run.'
            )
        if first.started.split != study.split:
            raise BadInput(
                f'The run "{first.name}" is from an earlier split of the data, so its scores are '
                "for other rows. Run it again on the current split."
            )
        chosen = ev.Chosen(first.id)
        if not _is_current_choice(study, history, chosen):
            writer.append(chosen)


def _is_current_choice(study: SealedStudy, history: History, chosen: ev.Chosen) -> bool:
    """Return True if this is the latest choice, and no look, replay or refit came after it."""
    if not history.choices or history.choices[-1].event != chosen:
        return False
    looks = (look for state in study.holdouts(history).values() for look in state.looks)
    event_numbers = [max(look.seq, look.last_replay) for look in looks]
    event_numbers += [refit.seq for refit in history.refits]
    return history.choices[-1].last_seq >= max(event_numbers, default=0)


def _append(study: SealedStudy, writer: Writer, change: RunUpdate) -> RunRecord:
    """Append the update's event with all that goes with it, and return the run afterwards."""
    study.require_seal(writer.history())
    run = change.run if writer.has(change.run) else _write_whole(writer, change.run)
    if change.event is None:
        return run
    if change.next_params is not None:
        if run.status == "running":
            writer.append(ev.RunEnded("finished"), run.id)
        run = _begin(writer, run.started.replace(params=change.next_params))
    writer.put(*change.blobs)
    run = run_after(run, writer.append(change.event, run.id))
    for rank, scores in enumerate(change.siblings, start=2):
        started = run.started.replace(name=f"{run.name}/{rank}")
        writer.append_run(started, scores, ev.RunEnded("finished"))
    if isinstance(change.event, ev.RunWithdrawn):
        for candidate in writer.runs(study.name).other_candidates(run):
            if not candidate.withdrawn_itself:
                writer.append(change.event, candidate.id)
    if change.finishes and run.status == "running":
        run = run_after(run, writer.append(ev.RunEnded("finished"), run.id))
    return run


def _begin(writer: Writer, started: ev.RunStarted) -> RunRecord:
    return run_after(None, writer.append(started, writer.next_run_id()))


def _write_whole(writer: Writer, known: RunRecord) -> RunRecord:
    """Write a run that the ledger lacks: its start has waited, or an older copy was restored.

    Such a copy lacks the run's blobs, so the scores are written without out-of-fold predictions.
    """
    run = _begin(writer, known.started.replace(params=known.params))
    for scores in known.checkpoints or known.recorded:
        without_blobs = scores.replace(predictions=None, out_of_fold=None)
        run = run_after(run, writer.append(without_blobs, run.id))
    for event in (*known.steps, *map(ev.Noted, known.notes)):
        run = run_after(run, writer.append(event, run.id))
    if known.status != "running":
        run = run_after(run, writer.append(ev.RunEnded(known.status, known.error), run.id))
    return run
