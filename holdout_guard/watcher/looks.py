"""Groups a script's scores into looks: one for each model and threshold."""

import math
import weakref
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import labels
from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.data.lookup import Positions, equal, labels_of
from holdout_guard.errors import BadInput
from holdout_guard.integrations import model_inputs
from holdout_guard.ledger import parameters
from holdout_guard.ledger.history import Look
from holdout_guard.ledger.records import Model, ScoringRules
from holdout_guard.metrics.predictions import HALF_PRECISION, Predictions, RowPredictions
from holdout_guard.metrics.tasks import task_of
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.watched.observed import HoldoutRows, LabelMapping
from holdout_guard.watcher.fitted_models import Fitted, Output

_SPARE_ROWS, _LEAST_WEIGHT = 5, 0.005
"""What it takes to believe that a prediction is a weighted blend of others.

There must be 5 more distinct rows than members, or any weights would fit. A weight below 0.005 is
rounding noise.
"""


@dataclass(frozen=True, eq=False)
class ObservedScore:
    """One score in the script: the true labels, and the predictions they were compared with."""

    y_true: NDArray[Any]
    shown: NDArray[Any]
    """The predictions that the metric was given."""
    output: Output
    """The model's output that `shown` is, or was derived from."""
    rows: Positions
    """The position of each scored row in its table, or -1."""
    request: LookRequest
    time: int
    """The number of the script's call."""
    metric: str | None = None
    unseen: bool = False
    """Whether no metric was seen, so that it counts only if the model gets no other look."""
    on_target: bool = True
    """False if `shown` may be on another scale than `y_true`, so that it gives no numbers."""
    placeholder: str | None = None
    """Stands for predictions that were never handed out, such as those for an `eval_set`."""
    stops_training: bool = False
    """Whether it is the score of an `eval_set` on which the fit stops early."""

    @property
    def subject(self) -> str:
        """A digest that is equal for scores of the same rows with the same form of the labels."""
        return parameters.digest(self.rows.tobytes(), row_fingerprints(self.y_true).tobytes())

    def blended_from(self, rivals: Sequence["ObservedScore"]) -> Sequence["ObservedScore"]:
        """Return those of the `rivals` of which these predictions are a blend, or else nothing.

        A blend is their sum, their mean, the argmax of their sum, or a sum with positive weights.
        The weights are fitted on the first 1,000 values, and must then reproduce all of them.
        """
        shown, parts = self.shown, np.stack([each.shown for each in rivals], axis=-1)
        if len(rivals) < 2 or shown.dtype.kind not in "biuf":
            return []
        if parts.ndim == 3 and shown.ndim == 1:
            if equal(parts.sum(axis=-1).argmax(axis=1), shown):
                return rivals
            parts = parts[:, -1]
        if parts.shape[:-1] != shown.shape or not np.isfinite(parts.sum() + shown.sum()):
            return []
        if any(np.allclose(total, shown) for total in (parts.sum(axis=-1), parts.mean(axis=-1))):
            return rivals
        parts, shown = parts.reshape(-1, len(rivals)), shown.ravel()
        # Among few distinct rows, some weights would give any numbers.
        if len(np.unique(parts[:1000], axis=0)) < len(rivals) + _SPARE_ROWS:
            return []
        weights = np.linalg.lstsq(parts[:1000].astype(float), shown[:1000], rcond=None)[0]
        members = [each for each, w in zip(rivals, weights, strict=True) if w > _LEAST_WEIGHT]
        # With negative weights, enough linear models would add up to any other.
        mixed = len(members) > 1 and weights.min() > -_LEAST_WEIGHT
        return members if mixed and np.allclose(parts @ weights, shown) else []

    def submission(self, held: HoldoutRows, rules: ScoringRules) -> ModelPredictions:
        """Return the predictions in the study's row order and label encoding.

        If they cover only some of the holdout's rows, or cannot be encoded, a digest stands for
        them. The look then counts, but has no numbers.
        """
        order, ids = self._rows_in(held)
        of_labels = self._are_labels(rules)
        predictions = None
        if np.array_equal(ids, held.row_ids) and not self.placeholder:
            back = held.label_mapping(self.y_true[order], rules)
            with suppress(BadInput):
                predictions = back and self._predictions(order, back, rules, of_labels)
        predicted = RowPredictions(held.row_ids, predictions) if predictions else None
        if predicted is not None and self.on_target:
            return self._submission(predicted, of_labels)
        return replace(self.as_digest(held, rules), presumed=predicted)

    def as_digest(self, held: HoldoutRows, rules: ScoringRules) -> ModelPredictions:
        """Return a submission in which a digest of the script's own values stands for them."""
        order, ids = self._rows_in(held)
        shown = self.placeholder or row_fingerprints(self.shown[order]).tobytes()
        digest = parameters.digest(ids.tobytes(), shown)
        nothing = RowPredictions(ids[:0], Predictions(ids[:0]))
        return self._submission(nothing, self._are_labels(rules), digest)

    def _rows_in(self, held: HoldoutRows) -> tuple[Positions, NDArray[np.int64]]:
        """Return the positions and ids of the scored rows that the holdout has, in its order."""
        places = held.at(self.rows)
        inside = np.flatnonzero(places >= 0)
        order = inside[np.argsort(places[inside], kind="stable")]
        return order, held.row_ids[places[order]]

    def _submission(
        self, predicted: RowPredictions, of_labels: bool, digest: str | None = None
    ) -> ModelPredictions:
        fitted, forms = self.output.fitted, self.output.forms
        inputs = model_inputs.inputs_of(forms[0], None) if forms else None
        return ModelPredictions(
            predicted,
            model=fitted.model,
            params=fitted.params,
            inputs=inputs,
            rows_seen=fitted.rows_seen,
            labels_implied=not of_labels,
            digest=digest,
        )

    def _are_labels(self, rules: ScoringRules) -> bool:
        """Return whether `shown` has labels or amounts, not probabilities or decision values."""
        shown, classes = labels_of(self.shown), self.output.fitted.classes
        if shown is None or not rules.classes or shown.dtype.kind != "f":
            return shown is not None
        # A tree's probabilities can all be 0 or 1.
        if self.output.kind == "probabilities" and self.output.gave(self.shown, None, exactly=True):
            return False
        known = {*pd.unique(self.y_true).tolist(), *(() if classes is None else classes.tolist())}
        return bool((shown % 1 == 0).all()) or set(shown.tolist()) <= known

    def _predictions(
        self, order: Positions, back: LabelMapping, rules: ScoringRules, of_labels: bool
    ) -> Predictions | None:
        """Return `shown` as the study's metrics take it, or None if that cannot be done.

        `order` picks the holdout's rows in its order, and `back` maps the script's labels to the
        study's.
        """
        rows, output = len(order), self.output
        if of_labels:
            shown = np.asarray(labels_of(self.shown))[order]
            if not rules.classes and labels.numbers(shown) is None:
                return None
            values = task_of(rules).parse(back(shown), rows)
            return Predictions(values) if np.isfinite(values).all() else None
        if not rules.classes:
            return None
        own = output.kind in ("probabilities", "decision values")
        numbers = output.values if own and len(output.values) == len(self.shown) else self.shown
        classes = output.fitted.classes if own else None
        classes = back(np.unique(self.y_true) if classes is None else classes)
        if output.kind == "decision values":
            if numbers.ndim != 1 or len(classes) != 2:
                return None
            second = task_of(rules).parse(classes, 2)[1]
            decision_values = numbers[order].astype(np.float64) * (1 if second == 1 else -1)
            return Predictions(
                (decision_values > 0).astype(np.int64), decision_values=decision_values
            )
        if labels.numbers(numbers.ravel()) is None:
            return None
        if numbers.ndim == 1:
            numbers = np.column_stack([1 - numbers, numbers])
        proba = task_of(rules).parse_proba(numbers[order], rows, classes)
        return Predictions(proba.argmax(axis=1), proba)


@dataclass(frozen=True)
class ChoiceEvidence:
    """Something that a script did with a scored model, which may show that it chose that model."""

    fitted: Fitted
    kind: str
    """One of "save", "refit" and "predict"."""
    time: int
    output: weakref.ref[Output] | None = None
    """For "predict", the predictions. If they are scored later, they are no evidence after all."""


@dataclass(frozen=True)
class ValidationScore:
    """A model's score on rows that it had not learnt."""

    model: Model
    time: int
    metric: str
    oriented_score: float
    """The score, signed so that greater is better. NaN if that cannot be told."""


@dataclass(eq=False)
class _TakenLook:
    """A look that this execution took or replayed."""

    look: int
    predictions: Predictions | None
    owners: frozenset[object]
    """The keys of its model, as in `Output.owners`."""
    open_to_labels: bool
    """Whether only probabilities were scored so far, so that the next labels join this look."""
    editable: bool
    """Whether it is an observed look, to which further predictions may be added."""
    digest: str | None = None
    """The digest that it was taken with in place of predictions, if any."""
    metrics: list[str] = field(default_factory=list)
    """The names of the metrics that the script computed."""
    first_probability: float = field(init=False)
    """The first of the predictions' probabilities, or NaN. It rules out most repeats at once."""

    def __post_init__(self) -> None:
        self.first_probability = _first_probability(self.predictions)

    def lacks_part_of(self, submission: ModelPredictions) -> bool:
        """Return whether the submission has a kind of prediction that this look can still take."""
        old, new = self.predictions, submission.predicted.predictions
        return (
            old is None
            or (not submission.labels_implied and self.open_to_labels)
            or (new.proba is not None and old.proba is None)
            or (new.decision_values is not None and old.decision_values is None)
        )


@dataclass(eq=False)
class _ModelLooks:
    """The looks that one fitted model has taken."""

    looks: list[_TakenLook] = field(default_factory=list)
    time: int = 0
    """The number of the call in which it was first scored."""
    subjects: set[str] = field(default_factory=set)


class LookCounter:
    """Counts one holdout's looks in one execution of a script."""

    def __init__(self, held: HoldoutRows, since: datetime) -> None:
        self._held, self._since = held, since
        view = held.view()
        self._rules = view.rules
        without_numbers = (
            look.event.query_digest
            for look in view.state.looks
            if look.event.kind == "observed" and look.submission is None
        )
        self._earlier_digests = {*without_numbers, *view.views.repeatable}
        """The digests of earlier executions' looks whose predictions this ledger lacks."""
        self.on_other_scale = False
        """Whether the script scored a number on another scale than the study has it on."""
        self._openings: int | None = None
        self._looks: list[_TakenLook] = []
        self._seen: dict[Fitted, _ModelLooks] = {}
        self._digests: dict[str, _TakenLook] = {}
        self._last_pass: _TakenLook | None = None
        """The look of the network's weights that last went over the holdout."""

    def count(
        self, held: HoldoutRows, scoring: ObservedScore, unscored: Sequence[ObservedScore]
    ) -> None:
        """Record a score as a new look, unless it is part of one that was taken before.

        `unscored` has the same model's predictions that were waiting for a metric.
        """
        submission, output = scoring.submission(held, self._rules), scoring.output
        seen = self._seen.setdefault(output.fitted, _ModelLooks(time=scoring.time))
        if scoring.metric and not (self._rules.classes or submission.digest):
            self.on_other_scale |= not held.has_labels(scoring.y_true, scoring.rows)
        subject = scoring.subject if not submission.labels_implied else None
        if submission.digest:
            # Scoring a model on a subgroup is part of its look. Another threshold there is not.
            taken = self._digests.get(submission.digest)
            if taken is None and seen.looks and subject not in seen.subjects:
                taken = seen.looks[0]
        else:
            taken = self._joined(submission, output, seen)
            if not (taken or seen.looks) and (earlier := self._resumed(held, [*unscored, scoring])):
                seen.looks.append(earlier)
                taken = self._joined(submission, output, seen)
        is_known = taken is not None
        taken = taken or self._new(submission, output, scoring.request)
        if scoring.placeholder and not scoring.unseen:
            if is_known and taken is not self._last_pass and taken.digest == submission.digest:
                self._replay(taken, replace(scoring.request, submission=submission))
            self._last_pass = taken
        taken.open_to_labels &= submission.labels_implied
        if scoring.metric and scoring.metric not in taken.metrics:
            taken.metrics.append(scoring.metric)
        if taken not in seen.looks:
            seen.looks.append(taken)
        if subject:
            seen.subjects.add(subject)
        if submission.digest:
            self._digests[submission.digest] = taken

    def has_seen(self, fitted: Fitted) -> bool:
        """Return whether this fitted model was scored on the holdout."""
        return fitted in self._seen

    def close(
        self, choice_evidence: Sequence[ChoiceEvidence], tried: Sequence[ValidationScore]
    ) -> None:
        """Record the script's most used metric and its chosen model, and then score its looks."""
        task = task_of(self._rules)
        asked = Counter(
            name
            for taken in self._looks
            for name in taken.metrics
            if name in task.known_metrics and taken.predictions
            if task.metric(name).can_score(taken.predictions)
        )
        if asked:
            self._held.set_primary_metric([name for name, _ in asked.most_common()])
        chosen = self._chosen(choice_evidence, tried)
        self._held.record_choices(chosen)
        metric = task_of(self._held.view().rules).metric()
        scorable = [t for t in self._looks if t.predictions and metric.can_score(t.predictions)]
        self._held.score([each.look for each in scorable], leading=list(chosen))

    def _chosen(
        self, choice_evidence: Sequence[ChoiceEvidence], tried: Sequence[ValidationScore]
    ) -> dict[int, str]:
        """Return the looks whose models the script singled out, with the evidence, the latest last.

        A model is singled out if it was saved, refitted or used more often than the least used one.
        What is done with every model, such as saving each, singles out none.
        """
        scored = {fitted: seen for fitted, seen in self._seen.items() if seen.looks}
        later = [
            s for s in choice_evidence if s.fitted in scored and s.time > scored[s.fitted].time
        ]
        models = {seen.looks[0].look for fitted, seen in scored.items() if fitted.model}
        first_look = min((seen.time for seen in scored.values()), default=0)
        validated = [trial for trial in tried if trial.time < first_look]
        chosen: dict[int, str] = {}
        uses = Counter((sign.kind, scored[sign.fitted].looks[0].look) for sign in later)
        usual = {kind: min((uses[kind, look] for look in models), default=0) for kind, _ in uses}
        for sign in later:
            look = scored[sign.fitted].looks[0].look
            if len(models) == 1 or uses[sign.kind, look] > usual[sign.kind]:
                chosen.pop(look, None)
                won = _may_have_won(sign.fitted.model, validated)
                chosen[look] = "validation" if won else sign.kind
        return chosen

    def _resumed(self, held: HoldoutRows, scorings: Sequence[ObservedScore]) -> _TakenLook | None:
        """Replay the earlier look that has only a digest of any of these predictions, if one has.

        A script that scored by hand may since have been edited to call a metric.
        """
        for scoring in scorings if self._earlier_digests else ():
            submission = scoring.as_digest(held, self._rules)
            if submission.digest in self._earlier_digests:
                return self._new(submission, scoring.output, scoring.request)
        return None

    def _joined(
        self, submission: ModelPredictions, output: Output, seen: _ModelLooks
    ) -> _TakenLook | None:
        """Return this execution's look that the predictions repeat or complete, or None."""
        return self._repeated(submission, output, seen) or self._completed(submission, output, seen)

    def _repeated(
        self, submission: ModelPredictions, output: Output, seen: _ModelLooks
    ) -> _TakenLook | None:
        """Return the same model's earlier look that showed these predictions, or None."""
        owners, scale = output.owners, self._held.prediction_scale
        first = _first_probability(submission.predicted.predictions)
        alike = (
            taken
            for taken in self._looks
            # This is the quick test, since each look is compared with all before it.
            if not abs(taken.first_probability - first) > HALF_PRECISION
            if not (owners and taken.owners) or owners & taken.owners
        )
        for taken in (*seen.looks, *alike):
            if taken.predictions and _shown_by(submission, taken.predictions, scale):
                taken.owners = taken.owners or owners
                return taken
        return None

    def _completed(
        self, submission: ModelPredictions, output: Output, seen: _ModelLooks
    ) -> _TakenLook | None:
        """Add the predictions to a look that lacks their kind and return it, or else return None.

        A model's labels, probabilities and decision values are one look, though scored in separate
        calls. That also holds for a copy of the model, or the same fit made again, if the labels
        are equal.
        """
        new = submission.predicted.predictions
        copied = (
            taken
            for taken in self._looks
            if taken.predictions and taken.lacks_part_of(submission)
            if output.owners & taken.owners
            if np.array_equal(taken.predictions.values, new.values)
        )
        for taken in (*seen.looks, *copied):
            if not taken.lacks_part_of(submission):
                continue
            old = taken.predictions
            if old is None:
                whole = new
            elif not submission.labels_implied and taken.open_to_labels:
                whole = replace(old, values=new.values)
            elif new.proba is not None and old.proba is None:
                whole = replace(old, proba=new.proba)
            else:
                whole = replace(old, decision_values=new.decision_values)
            if taken.editable:
                kept = replace(submission.predicted, predictions=whole)
                request = LookRequest(
                    "observed",
                    "",
                    submission=replace(submission, predicted=kept),
                    completes=taken.look,
                )
                self._held.look(request)
            taken.predictions, taken.first_probability = whole, _first_probability(whole)
            return taken
        return None

    def _new(
        self, submission: ModelPredictions, output: Output, request: LookRequest
    ) -> _TakenLook:
        """Take a look, or replay one of an earlier execution."""
        others = {taken.look for taken in self._looks}
        looks = self._held.view().state.looks if self._openings != self._held.openings else ()
        last, self._openings = looks[-1] if looks else None, self._held.openings
        if last and last.seq not in others and self._just_opened(last):
            # The first score of rows that `open` handed out is part of that look.
            seq, new, editable, digest = last.seq, True, False, None
            predictions = None if submission.digest else submission.predicted.predictions
        else:
            request = replace(request, submission=submission, distinct_from=others)
            look = self._held.look(request)
            seq, new, digest = look.seq, not look.replay, submission.digest
            editable = look.view.state.look(seq).event.kind == "observed"
            kept = self._held.predictions(look)
            kept = kept if submission.digest else kept and kept.on(submission.predicted.rows)
            predictions = kept.predictions if kept else None
        is_open = new or predictions is None
        taken = _TakenLook(
            seq,
            predictions,
            output.owners,
            open_to_labels=is_open,
            editable=editable,
            digest=digest,
        )
        self._looks.append(taken)
        return taken

    def _replay(self, taken: _TakenLook, request: LookRequest) -> None:
        """Record that the script went back to earlier weights, so that the report is about them."""
        others = {each.look for each in self._looks if each is not taken}
        self._held.look(replace(request, distinct_from=others))

    def _just_opened(self, look: Look) -> bool:
        """Return whether a look is an `open` during this watch that has no score yet."""
        unused = look.event.kind == "opened" and not look.submission and not look.scored
        return unused and look.at is not None and datetime.fromisoformat(look.at) >= self._since


def _may_have_won(model: Model | None, trials: Sequence[ValidationScore]) -> bool:
    """Return whether a model may have won on validation: by some metric, no rival always beat it.

    A model without rivals has won nothing.
    """
    oriented_scores: dict[str, dict[Model, list[float]]] = {}
    for trial in trials:
        oriented_scores.setdefault(trial.metric, {}).setdefault(trial.model, []).append(
            trial.oriented_score
        )
    return len({trial.model for trial in trials}) > 1 and any(
        not any(np.min(theirs) > np.max(by_model[model]) for theirs in by_model.values())
        for by_model in oriented_scores.values()
        if model in by_model
    )


def _first_probability(predictions: Predictions | None) -> float:
    if predictions is None or predictions.proba is None:
        return math.nan
    return float(predictions.proba.item(0))


def _shown_by(submission: ModelPredictions, known: Predictions, scale: float) -> bool:
    """Return whether the `known` predictions already show everything in the submission."""
    asked = submission.predicted.predictions
    return known.covers(
        replace(asked, values=known.values) if submission.labels_implied else asked, scale, 1
    )
