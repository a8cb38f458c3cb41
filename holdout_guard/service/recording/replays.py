"""Finds the earlier look that a call repeats, by comparing predictions or scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from holdout_guard.ledger.history import Look
from holdout_guard.ledger.storage.writer import Writer
from holdout_guard.metrics.predictions import TOLERANCE, RowPredictions
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.recording import query_digests
from holdout_guard.service.recording.kinds import KINDS
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy


@dataclass(frozen=True)
class ReplayFinder:
    """Searches one holdout's looks, within an open transaction. It reads no labels."""

    study: SealedStudy
    view: HoldoutView
    writer: Writer
    scale: float
    """The standard deviation of a regression target, which sets the tolerance. 0 for classes."""

    def repeated_look(self, request: LookRequest) -> Look | None:
        """Return the first look that showed all that the request asks for, if there is one."""
        rule, submission, state = KINDS[request.kind].repeats, request.submission, self.view.state
        if rule == "never":
            return None
        if rule == "if declared":
            digest = query_digests.declaration_digest(request)
            return _first(look for look in state.looks if look.event.query_digest == digest)
        candidates = state.sealed_policy.replay_candidates(state, self.writer.who)
        looks = [look for look in candidates if look.seq not in request.distinct_from]
        if self.study.token:  # A look that the token knows already costs none of its quota.
            looks.sort(key=lambda look: not look.is_known_to(self.writer.who))
        if submission is None:
            return _first(look for look in looks if self._showed_scores(look, request.reported))
        if rule == "if shown by this model":
            looks.sort(key=lambda look: look.event.model != submission.model)
        if submission.digest:  # The predictions could not be kept, so their digest stands in.
            chain = query_digests.digest_chain(self.view, submission, self.scale)
            same = _first(look for look in looks if look.event.query_digest in chain)
            if same or (presumed := submission.as_presumed()) is None:
                return same
            as_if_scored = replace(request, submission=presumed)
            return self.repeated_look(as_if_scored) or self.partly_observed_look(as_if_scored)
        checksum = query_digests.checksum_of(submission.predicted)
        same = _first(look for look in looks if self._showed(look, submission, checksum))
        return same or _first(look for look in looks if self._had_weights(look, submission))

    def partly_observed_look(self, request: LookRequest) -> Look | None:
        """Return the observed look in which the same model showed a part of these predictions.

        A watched script scores a model's labels and its probabilities in separate calls. Together
        they are one look, so the second call completes the first.
        """
        submission = request.submission
        if not submission or not submission.model or not submission.model.digest:
            return None
        asked = submission.predicted
        if submission.digest or submission.own_metrics or asked.baseline:
            return None
        for look in self.view.state.looks:
            if look.event.kind == "observed" and look.event.model == submission.model:
                known = self._predictions_of(look, asked)
                if known and asked.covers(known, self.scale, self.view.rules.positive):
                    return None if look.seq in request.distinct_from else look
        return None

    def _showed(self, look: Look, submission: ModelPredictions, checksum: float) -> bool:
        """Return whether a look had the submission's predictions and own metrics, or more."""
        stored, rows, asked = look.submission, look.event.part, submission.predicted
        if not stored or not rows:
            return False
        if not set(submission.own_metrics) <= set(stored.custom_metrics):
            return False
        if stored.blob in self.view.history.purged:
            digest = look.event.query_digest
            return query_digests.is_digest_of(digest, self.view, submission, self.scale)
        slack = TOLERANCE * self.scale + 1e-9 * (1 + abs(checksum))
        has_comparable_checksum = rows.rows == len(asked.rows) and not submission.labels_implied
        if has_comparable_checksum and abs(stored.checksum - checksum) > slack:
            return False
        known = self._predictions_of(look, asked)
        if known is None:
            return False
        if submission.labels_implied:  # The script gave no labels, so only its numbers must agree.
            implied = replace(asked.predictions, values=known.predictions.values)
            asked = replace(asked, predictions=implied)
        return known.covers(asked, self.scale, self.view.rules.positive)

    def _had_weights(self, look: Look, submission: ModelPredictions) -> bool:
        """Return whether a look scored the same weights, and its outputs differ by noise alone.

        Weights do not fix a model's code or its `transform`, so the outputs must be close too.
        """
        model, stored, asked = submission.model, look.submission, submission.predicted
        if not (model and model.has_weights and stored and look.event.model == model):
            return False
        if look.event.inputs != submission.inputs:
            return False
        if not set(submission.own_metrics) <= set(stored.custom_metrics):
            return False
        known = self._predictions_of(look, asked)
        if known is None or not known.predictions.is_within_noise(asked.predictions, self.scale):
            return False
        rest = replace(asked, predictions=known.predictions)
        return known.covers(rest, self.scale, self.view.rules.positive)

    def _showed_scores(self, look: Look, reported: dict[str, float] | None) -> bool:
        """Return whether a look had each of the reported scores.

        A bare `open` reports none. It may show anything, so it never repeats a look.
        """
        if reported is None:
            return False
        shown = look.scores(self.view.rules)
        known = shown.metrics if shown else {}
        return all(
            name in known and math.isclose(value, known[name], rel_tol=1e-9)
            for name, value in reported.items()
        )

    def _predictions_of(self, look: Look, asked: RowPredictions) -> RowPredictions | None:
        """Return a look's predictions for the rows of `asked`, or None if it lacks any of them."""
        if look.submission is None or look.submission.blob in self.view.history.purged:
            return None
        return self.study.predictions(look.submission.blob, self.writer).on(asked.rows)


def _first(looks: Iterable[Look]) -> Look | None:
    return next(iter(looks), None)
