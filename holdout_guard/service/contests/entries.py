"""Entries: predictions that show nothing until their holdout is closed, which scores them all."""

import math

import numpy as np

from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import BadInput, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters, policy
from holdout_guard.ledger.history import Entry, Look
from holdout_guard.ledger.records import RankedEntry, Scores, StoredPredictions
from holdout_guard.ledger.storage.blobs import encrypt
from holdout_guard.ledger.storage.writer import Writer
from holdout_guard.metrics.analysis import differences, selection
from holdout_guard.metrics.custom import MetricFailure
from holdout_guard.metrics.predictions import RowPredictions
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.contests import ladder
from holdout_guard.service.contests.answer_key import AnswerKey
from holdout_guard.service.fitted_rows import check_fit
from holdout_guard.service.recording.look_events import LookEvents
from holdout_guard.service.recording.query_digests import checksum_of, rounded_digest
from holdout_guard.service.scoring import LookScorer
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy


def submit(study: SealedStudy, holdout: str, request: LookRequest) -> bool:
    """Commit the author's entry, and return False if the same entry stands already.

    Raises:
        HoldoutSpent: The holdout is closed, retired or of an ended period.
    """
    assert request.submission is not None
    scale = study.training.prediction_scale
    fit = check_fit(study, study.view(holdout), request.submission)
    with study.write() as writer:
        view = study.view(holdout, writer.history())
        own = [entry for entry in view.state.entries if entry.who == writer.who]
        refusal = policy.takes_no_entry(study.name, view.state)
        # The standing entry may be repeated after the closing, so that a script can run again.
        for entry in own[-1:]:
            if _repeats(study, writer, entry, request.submission.predicted) and (
                refusal or _stands(writer, view, entry, request)
            ):
                return False
        if refusal:
            writer.append(ev.Refused(view.id, request.call, refusal.rule))
        else:
            events = LookEvents(study, view, writer, scale, fit)
            stored, run = events.store(request.submission), events.run_for(request)
            writer.append(ev.Entered(view.id, view.part, stored, view.rules, run))
    if refusal:
        raise refusal.error
    if policy.looks_left(view.history, view.state) == 0 and not view.state.hides_scores:
        warn(
            f"The {view.state.spec.title} has no look left, so closing it will score the entries "
            "in a look beyond its policy. The stamp will count that look."
        )
    return True


def _repeats(study: SealedStudy, writer: Writer, entry: Entry, asked: RowPredictions) -> bool:
    """Return whether an entry has the same predictions as `asked`, up to floating-point noise."""
    known = study.predictions(entry.event.submission.blob, writer).on(asked.rows)
    scale, positive = study.training.prediction_scale, entry.event.rules.positive
    if known is None:
        return False
    return known.covers(asked, scale, positive) and asked.covers(known, scale, positive)


def _stands(writer: Writer, view: HoldoutView, entry: Entry, request: LookRequest) -> bool:
    """Return whether an entry was made under the present rules, and for any run now named."""
    if not entry.event.rules.scores_like(view.rules):
        return False
    runs = writer.runs(entry.study).runs
    run = runs.get(entry.event.run or 0)
    named = runs.get(request.run) if isinstance(request.run, int) else None
    if named and run:
        return (named.name, named.configuration) == (run.name, run.configuration)
    return request.run is None or bool(run and run.is_called(str(request.run)))


def record_look(
    study: SealedStudy, writer: Writer, view: HoldoutView, rows: RowSet, reason: str
) -> None:
    """Append the one look that scores all standing entries, if this closing is the first.

    Raises:
        BadInput: An entry cannot be scored, since the rows or the rules have changed.
    """
    standing = list(view.state.standing.values())
    if view.state.closings or not standing:
        return
    ids, scale = np.asarray(rows.ids), study.training.prediction_scale
    metric, digests = study.training.task.under(view.rules).metric(), []
    for entry in standing:
        predicted = study.predictions(entry.event.submission.blob, writer).on(ids)
        then, now = entry.event.rules, view.rules
        alike = (then.task, then.target_scale) == (now.task, now.target_scale)
        if not (predicted and alike and metric.can_score(predicted.predictions)):
            change = "rules" if predicted else "rows"
            raise BadInput(
                f"The entry of {entry.who} cannot be scored: the {change} have changed since it "
                f"was made. Have it submitted again, or seal the earlier {change}. Nothing was "
                "closed."
            )
        digests.append(rounded_digest(ModelPredictions(predicted), scale))
    writer.record_witnessed_looks()
    digest = parameters.digest("entries", *sorted(digests))
    seqs = tuple(sorted(entry.seq for entry in standing))
    writer.append(
        ev.Looked(view.id, "scored", reason, part=view.part, query_digest=digest, entries=seqs)
    )


def is_due(view: HoldoutView) -> bool:
    """Return whether any standing entry still lacks its score."""
    known = view.state.entries_scored
    if known and not known.rules.scores_like(view.rules):
        return False
    return len(view.state.standing) > (len(known.placings) if known else 0)


def score(study: SealedStudy, view: HoldoutView) -> HoldoutView:
    """Record the missing scores of a closed holdout's entries, and return the updated holdout.

    The winner's predictions and scores become those of the closing's look. An entry on which the
    metric fails is left out with a warning, and the next closing tries it again.
    """
    look = view.state.entries_look
    if look is None or not is_due(view):
        return view
    assert look.event.part is not None
    key, found = AnswerKey(study, view, look.event.part, look.seq), dict[Entry, Scores]()
    for entry in sorted(view.state.standing.values(), key=lambda entry: entry.seq):
        try:
            found[entry] = key.scores(entry.event.submission.blob)
        except MetricFailure as error:
            warn(f"The entry of {entry.who} has no score. {error} Close again to try once more.")
    values = {
        entry: scores.metrics.get(key.metric.name, math.nan) for entry, scores in found.items()
    }
    ranked = [entry for entry in found if math.isfinite(values[entry])]
    ranked.sort(key=lambda entry: -view.rules.oriented(values[entry]))
    rest = tuple(RankedEntry(entry.seq, found[entry]) for entry in found if entry not in ranked)
    result = ev.EntriesScored(view.id, look.seq, view.rules, ())
    if ranked:
        result = _contest(study, view, key, look, {entry: found[entry] for entry in ranked})
    with study.write() as writer:
        known = writer.history().holdouts[view.id].entries_scored
        if not known or len(known.placings) < len(found):
            if ranked:
                stored = _on_closed_rows(study, writer, key, ranked[0].event.submission)
                writer.append(ev.Submitted(view.id, look.seq, stored))
                writer.append(ev.Scored(view.id, look.seq, view.rules, result.placings[0].scores))
            writer.append(result.replace(placings=result.placings + rest))
        return study.view(view.name, writer.history())


def _contest(
    study: SealedStudy,
    view: HoldoutView,
    key: AnswerKey,
    look: Look,
    ranked: dict[Entry, Scores],
) -> ev.EntriesScored:
    """Return the result for entries that are `ranked` best first.

    It has each entry's scores, whether a paired test can tell it from the winner, and the winner's
    optimism and lower bound. Entries that followed a ladder's answers get no interval and no test.
    """
    metric, y_true, clusters, state = key.metric, key.y_true, key.clusters, view.state
    winner, count = next(iter(ranked)), len(ranked)
    blob = winner.event.submission.blob
    if any(map(state.is_ladder_query, state.looks)):
        # The ladder's answers shaped the entries, and only its own bound allows for that.
        ranks = [RankedEntry(entry.seq, scores) for entry, scores in ranked.items()]
        level = ladder.level_of(state, look)
    else:
        scorer = LookScorer(study, view)
        lead, ranks = key.paired(blob)[1], []
        for entry, scores in ranked.items():
            own, like = key.paired(entry.event.submission.blob)[1], None
            if entry is winner:
                scores = scorer.with_checks(
                    scores, look.won_by(entry), RowPredictions(key.ids, own)
                )
                scores = _one_of(count, scores)
            else:
                interval, needs = metric.interval_or_needs(y_true, own, clusters)
                scores = scores.replace(interval=interval, interval_needs=needs)
                like = not differences.differ_on_holdout(
                    metric, y_true, lead, own, clusters, look=1, budget=count - 1
                )
            ranks.append(RankedEntry(entry.seq, scores, like))
        budget = policy.planned_budget(state, view.total_looks)
        level = selection.look_level(scorer.number_of(look), budget)
    rivals = [key.paired(entry.event.submission.blob)[1] for entry in ranked]
    corrected = selection.corrected(metric, y_true, rivals, clusters)
    optimism, bound = corrected.optimism if corrected else None, key.bound(blob, level / count)
    return ev.EntriesScored(view.id, look.seq, view.rules, tuple(ranks), optimism, bound)


def _one_of(count: int, scores: Scores) -> Scores:
    """Return the winner's scores, with the baseline test's level divided among `count` entries."""
    if (check := scores.baseline) is None:
        return scores
    level = check.level / count
    beats = check.beats and check.p_value <= level
    return scores.replace(baseline=check.replace(level=level, beats=beats))


def _on_closed_rows(
    study: SealedStudy, writer: Writer, key: AnswerKey, stored: StoredPredictions
) -> StoredPredictions:
    """Return an entry's predictions for exactly the closed rows, in the order of those rows."""
    given = study.predictions(stored.blob, writer)
    if np.array_equal(given.rows, key.ids):
        return stored
    predicted = given.on(key.ids)
    assert predicted is not None
    blob = encrypt(predicted.pack())
    writer.put(blob)
    return StoredPredictions(blob.digest, checksum_of(predicted))
