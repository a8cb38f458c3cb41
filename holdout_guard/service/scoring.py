"""Scores committed looks. Outside contests, this is the only path from labels to a number.

Everything that needs labels is computed here and stored, so that a report needs no data.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.errors import ScoringFailed, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.history import Look
from holdout_guard.ledger.policy import planned_budget
from holdout_guard.ledger.records import BaselineCheck, Blob, CvCheck, Origin, Scores
from holdout_guard.ledger.runs import RunRecord, rank
from holdout_guard.ledger.stamp import kept_to_ladder
from holdout_guard.ledger.storage.store import Reader
from holdout_guard.metrics.analysis import comparison, selection, slices
from holdout_guard.metrics.custom import CustomMetric, MetricFailure, RowMetric
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.metrics.tasks import Task
from holdout_guard.metrics.uncertainty.resampling import Clusters
from holdout_guard.report.cv_statistics import has_unknown_precision, winner_optimism
from holdout_guard.service import stored_rows
from holdout_guard.service.backend import MetricFunction, ModelPredictions
from holdout_guard.service.metric_identity import identity_of
from holdout_guard.service.row_scores import RowScores
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy
from holdout_guard.text import counted

_MOST_RIVALS = 200
"""How many of the best runs' out-of-fold predictions are read to estimate the winner's optimism."""
_RECOMPARE_AFTER = 1.1
"""The factor by which the number of looks must grow before their optimism is estimated again."""


@dataclass(frozen=True, eq=False)
class _Labels:
    """A holdout's labels, with the other facts about its rows that scoring needs."""

    task: Task
    """The study's task, extended by any classes that only this holdout has."""
    y_true: EncodedLabels
    clusters: Clusters
    duplicates: NDArray[np.bool_]
    """For each row, whether it duplicates a training row."""


class LookScorer:
    """Scores the looks at one holdout, for one call. `view` is updated as it records scores."""

    def __init__(self, study: SealedStudy, view: HoldoutView) -> None:
        self._study, self.view = study, view
        self._read: dict[Blob, _Labels] = {}
        self._row_scores: dict[tuple[str, str], RowScores] = {}
        self._held_back: list[ev.Event] | None = None
        self.receipt: str | None = None
        """The ledger's receipt after this scorer's last commit."""

    @contextmanager
    def committing_together(self) -> Iterator[None]:
        """Hold back the events that the block records, and commit them together at its end.

        They are committed even if the block raises. Show no score to the user before the block
        ends.
        """
        self._held_back = []
        try:
            yield
        finally:
            assumed = self.view
            self._commit_held_back()
        if assumed.state.looks != self.view.state.looks:  # Another process looked meanwhile.
            self.correct_for_reuse()

    def scores(self, seq: int, asked: ModelPredictions | None = None) -> Scores:
        """Return a look's scores, computing and recording any that are not on record yet.

        `asked` may name further metrics. A custom one that raises is left out, with a warning.

        Raises:
            ScoringFailed: The study's own metric failed. The look stays counted.
        """
        try:
            return self._with_reused_names(seq, asked) if asked else self._scores(seq, None)
        except MetricFailure as error:
            fact = str(error)
        # Raised out here, so that it does not carry the function's error, which may quote a label.
        raise ScoringFailed(
            f"{fact} The look is spent, and any row scores so far are kept. Repeat the call with "
            "the same predictions to finish it, which costs no further look."
        )

    def _with_reused_names(self, seq: int, asked: ModelPredictions) -> Scores:
        """Return a look's scores, with scikit-learn's metrics as this call defines them.

        A name on record may have stood for another function. The record keeps its first value.
        """
        look = self.view.state.look(seq)
        known, scores = look.scores(self.view.rules), self._scores(seq, asked)
        if not known or self.is_purged(look):
            return scores
        metrics = dict(scores.metrics)
        for name in (asked.custom_metrics.keys() - asked.own_metrics.keys()) & known.metrics.keys():
            try:
                metrics[name] = self._custom_value(asked.custom_metrics[name], look)
            except Exception as error:
                del metrics[name]
                warn(
                    f"The metric {name!r} raised {type(error).__name__}, and is left out of the "
                    "result."
                )
        return scores.replace(metrics=metrics)

    def _scores(self, seq: int, asked: ModelPredictions | None) -> Scores:
        view, look = self.view, self.view.state.look(seq)
        extra, custom = (asked.metrics, asked.custom_metrics) if asked else ((), {})
        known = look.scores(view.rules)
        if known and {*extra, *custom} <= known.metrics.keys():
            return known
        if known and self._lost_predictions(look):
            warn("The predictions of this look were purged, so it has only its recorded metrics.")
            return known
        assert look.submission is not None
        labels, predicted = self.labels(look), self.predicted(look)
        task, predictions = labels.task, labels.task.widened(predicted.predictions)
        scores = task.scores((*task.usual_metrics, *extra), labels.y_true, predictions)
        if known:
            scores = known.replace(metrics=scores.metrics | known.metrics)
        else:
            scores = self.with_checks(scores, look, predicted)
        failures = {}
        for name in [name for name in custom if name not in scores.metrics]:
            try:
                scores.metrics[name] = self._custom_value(custom[name], look)
            except Exception as error:
                failures[name] = f"The metric {name!r} raised {type(error).__name__} on the holdout"
                if isinstance(error, MetricFailure):
                    failures[name] = str(error).removesuffix(".")
        self._record(ev.Scored(view.id, seq, view.rules, scores))
        for fact in failures.values():
            warn(
                f"{fact}, and is left out. The look is counted. Mend the function and repeat the "
                "call, which costs no further look."
            )
        return scores

    def with_slices(self, seq: int, scores: Scores, columns: tuple[str, ...]) -> Scores:
        """Return a look's scores with slices by these columns added, and record any new ones.

        Earlier slices by other columns are kept. If rows were dropped since the look, its own rows
        are sliced, because the choice of the dropped rows could otherwise score another model.
        """
        look = self.view.state.look(seq)
        assert look.submission is not None
        assert look.event.part is not None
        if self.is_purged(look):
            return scores  # Such a look is replayed only for slices that it has recorded.
        labels, predicted = self.labels(look), self.predicted(look)
        metric, predictions = labels.task.metric(), labels.task.widened(predicted.predictions)
        has_all_rows = self.view.part.rows == look.event.part.rows
        part = self.view.part if has_all_rows else look.event.part
        rows = stored_rows.features(self._study.ledger, part)
        # The look may have had the rows in another order.
        in_look = pd.Index(predicted.rows).get_indexer(pd.Index(np.asarray(rows.ids)))
        found = {by: list(own) for by, own in groupby(scores.slices, key=lambda each: each.by)}
        for by in columns:
            parts = [(value, np.sort(in_look[at])) for value, at in slices.parts_of(rows.X, by)]
            found[by] = list(
                slices.scored(metric, labels.y_true, predictions, labels.clusters, by, parts)
            )
        sliced = slices.with_flags(list(chain(*found.values())))
        if sliced != scores.slices:
            recorded = (look.scores(self.view.rules) or scores).replace(slices=sliced)
            self._record(ev.Scored(self.view.id, seq, self.view.rules, recorded))
        return scores.replace(slices=sliced)

    def would_differ(self, seq: int, asked: ModelPredictions) -> bool:
        """Return whether a custom metric was edited since a look recorded a value under its name.

        A metric with a version is judged by that alone. Any other is run again, and counts as
        edited if it gives another value, unless it is random and its code is unchanged.
        """
        look = self.view.state.look(seq)
        known = shown.metrics if (shown := look.scores(self.view.rules)) else {}
        for name in known.keys() & asked.own_metrics.keys():
            assert look.submission is not None
            function = asked.custom_metrics[name]
            code = identity_of(function)
            edited = look.submission.custom_code.get(name, code) != code
            if isinstance(function, CustomMetric) and function.spec.version is not None:
                if edited:
                    return True
                continue
            value = partial(self._custom_value, function, look)
            same = partial(np.isclose, rtol=1e-9, atol=0, equal_nan=True)
            with suppress(Exception):  # A function that fails shows nothing new.
                # A random function gives another value each time, so only its code can tell.
                if not same(now := value(), known[name]) and (same(now, value()) or edited):
                    return True
        return False

    def primary_score(self, seq: int) -> float:
        """Return a look's value of the study's metric, and record nothing."""
        look = self.view.state.look(seq)
        assert look.submission is not None
        labels, predicted = self.labels(look), self.predicted(look)
        return labels.task.metric().value(labels.y_true, labels.task.widened(predicted.predictions))

    def correct_for_reuse(self) -> None:
        """Record the best look's optimism and lower bound after all looks so far, if they are new.

        Nothing is recorded before the second look, or for a ladder or entries, which have bounds of
        their own. The optimism is slow to estimate, so the last estimate is kept until the best
        look changes or the looks have grown by `_RECOMPARE_AFTER`.
        """
        rules, state, total = self.view.rules, self.view.state, self.view.total_looks
        best, last = state.best_look(rules), state.correction(rules)
        if total < 2 or not best or not best.submission:
            return
        if self.is_purged(best) or best.event.entries or kept_to_ladder(self.view.history, state):
            return
        scored = [look for look in state.looks if look.submission and look.scores(rules)]
        if last and (last.best != best.seq or len(scored) >= _RECOMPARE_AFTER * last.compared):
            last = None
        if last and last.looks == total:
            return
        labels = self.labels(best)
        metric = labels.task.metric()
        needs_proba = metric.needs != "predictions" or isinstance(metric, CustomMetric)
        read = partial(self.predicted, needs_proba=needs_proba)
        if last:
            compared, optimism = last.compared, last.optimism
        else:
            self._commit_held_back()  # This can take long, and a kill should not cost the scores.
            needs_rows = isinstance(metric, RowMetric)
            kept = (
                look
                for look in scored
                if not self._lost_predictions(look) and not (needs_rows and self.is_purged(look))
            )
            rows = read(best).rows

            def on_rows_of_best(look: Look) -> Predictions | None:
                rival = read(look).on(rows)
                return labels.task.widened(rival.predictions) if rival else None

            looks = [partial(on_rows_of_best, look) for look in kept]
            found = selection.corrected_by_reading(metric, labels.y_true, looks, labels.clusters)
            if found is None:
                return
            compared, optimism = len(scored), found.optimism
        bound = selection.bound(
            metric,
            labels.y_true,
            read(best).predictions,
            labels.clusters,
            look=self.number_of(best),
            budget=planned_budget(state, total),
        )
        self._record(ev.Corrected(self.view.id, rules, total, best.seq, compared, optimism, bound))

    def predicted(self, look: Look, *, needs_proba: bool = True) -> RowPredictions:
        """Return a look's predictions, with row scores if the study's metric scores row by row."""
        assert look.submission is not None
        stored = self._weighted(look, needs_proba=needs_proba)
        metric = self._study.training.task.under(self.view.rules).metric()
        if not isinstance(metric, RowMetric):
            return stored
        own = self._with_row_scores(metric, look, stored.predictions)
        rival = stored.baseline and self._with_row_scores(metric, look, stored.baseline)
        return replace(stored, predictions=own, baseline=rival)

    def _weighted(self, look: Look, *, needs_proba: bool = True) -> RowPredictions:
        """Return a look's predictions, with the weights that its rows had at the time, if any."""
        assert look.submission is not None
        assert look.event.part is not None
        stored = self._study.predictions(look.submission.blob, needs_proba=needs_proba)
        named = self.view.rules.weights
        if named is None:
            return stored
        # Another study of the same rows may have taken the look, with other weights or none.
        same_weights = all(each.rules.weights == named for each in look.scored[:1])
        uses_own_weights = same_weights and not self.is_purged(look)
        parts = (look.event.part, self.view.part) if uses_own_weights else (self.view.part,)
        versions = (stored_rows.features(self._study.ledger, part) for part in parts)
        rows = next(each for each in versions if each.weights is not None)
        weights = pd.Series(rows.weights, rows.ids).reindex(stored.rows, fill_value=0).to_numpy()
        rival = stored.baseline and stored.baseline.weighted_by(weights)
        return replace(stored, predictions=stored.predictions.weighted_by(weights), baseline=rival)

    def _with_row_scores(self, metric: RowMetric, look: Look, given: Predictions) -> Predictions:
        if given.repeats:
            return given.map_repeats(partial(self._with_row_scores, metric, look))
        assert look.event.part is not None
        labels, key = self.labels(look), (metric.name, metric.spec.metric_hash)
        if key not in self._row_scores:
            self._row_scores[key] = RowScores(self._study, metric)
        rows = stored_rows.features(self._study.ledger, look.event.part)
        found = self._row_scores[key].of(
            self.view.id, rows, labels.y_true, labels.task.widened(given)
        )
        return replace(given, row_scores=found)

    def _custom_value(self, metric: MetricFunction | CustomMetric, look: Look) -> float:
        """Return a look's value of a custom metric that the call passed in `metrics=`."""
        assert look.submission is not None
        labels, given = self.labels(look), self._weighted(look).predictions
        if not isinstance(metric, CustomMetric):
            return labels.task.apply(metric, labels.y_true, labels.task.widened(given))
        metric = replace(metric, rules=labels.task.rules, decode=labels.task.decode)
        if isinstance(metric, RowMetric):
            given = self._with_row_scores(metric, look, given)
        return metric.value(labels.y_true, labels.task.widened(given))

    def _lost_predictions(self, look: Look) -> bool:
        """Return whether a look's predictions were purged with its archived study."""
        return look.submission is not None and look.submission.blob in self.view.history.purged

    def is_purged(self, look: Look) -> bool:
        """Return whether a purge has destroyed the rows that a look was taken on."""
        return bool(look.event.part and look.event.part.features in self.view.history.purged)

    def _record(self, event: ev.Event) -> None:
        """Commit an event, or hold it back for `committing_together`. Either updates `view`."""
        if self._held_back is None:
            self._commit([event])
        else:
            self._held_back.append(event)
            history = self.view.history.after(
                [ev.LogRecord(0, "", None, None, Origin("", ""), event, "")]
            )
            self.view = self._study.view(self.view.name, history)

    def _commit_held_back(self) -> None:
        events, self._held_back = self._held_back, None
        if events:
            self._commit(events)

    def _commit(self, events: list[ev.Event]) -> None:
        with self._study.write() as writer:
            for event in events:
                writer.append(event)
            view, receipt = self._study.view(self.view.name, writer.history()), writer.receipt()
        self.view, self.receipt = view, receipt

    def labels(self, look: Look) -> _Labels:
        """Return the labels of the rows that a committed look was taken on."""
        part = look.event.part
        assert part is not None
        if part.features not in self._read:
            values = stored_rows.labels_after_commit(self._study.ledger, part, look.seq).targets
            task = self._study.training.task.under(self.view.rules)
            task, y_true = task.of_holdout(values, part.classes)
            self._read[part.features] = _Labels(task, y_true, *self._study.dependence(part))
        return self._read[part.features]

    def number_of(self, look: Look) -> int:
        """Return a look's position among all looks at this data, for choosing a significance level.

        Looks on other splits and declared looks are all counted as earlier, since they may have
        been.
        """
        state = self.view.state
        later = (e.event for e in state.looks if e.event.kind == "declared" and e.seq > look.seq)
        return look.number + sum(e.count for e in later) + self.view.total_looks - state.count

    def with_checks(self, scores: Scores, look: Look, predicted: RowPredictions) -> Scores:
        """Return the scores with their interval, and with the baseline, duplicate and CV checks."""
        labels = self.labels(look)
        y_true, predictions = labels.y_true, labels.task.widened(predicted.predictions)
        metric = labels.task.metric().remembering(y_true, predictions)
        advantage = self._against_baseline(look, metric, predictions, predicted.baseline)
        assert look.submission is not None
        if excess := look.submission.baseline_excess_rows:
            warn(
                f"The baseline was fitted on {counted(excess, 'row')} beyond the training rows, "
                "so it may have seen the holdout. The model is not compared with it. Fit the "
                "baseline on study.train alone."
            )
        elif advantage:
            check = (advantage.baseline_score, advantage.p_value, advantage.level, advantage.beats)
            scores = scores.replace(
                baseline=BaselineCheck(look.submission.baseline, *check, advantage.undecided)
            )
        if labels.duplicates.any():
            others = np.flatnonzero(~labels.duplicates)
            without = metric.score(y_true[others], predictions.take(others))
            scores = scores.replace(without_duplicates=without)
        interval, needs = metric.interval_or_needs(y_true, predictions, labels.clusters)
        return scores.replace(
            interval=interval, interval_needs=needs, cv=self._cv_check(look, labels, predictions)
        )

    def _against_baseline(
        self, look: Look, metric: BaseMetric, predictions: Predictions, baseline: Predictions | None
    ) -> comparison.Advantage | None:
        """Test a look's model against the user's baseline, or else against constant predictions.

        Returns None if there is nothing to compare with. A model must beat both the constant that
        is best on the training rows and the one that is best on the holdout.
        """
        labels, training = self.labels(look), self._study.training
        task, y_true = labels.task, labels.y_true

        def against(rival: Predictions | None) -> comparison.Advantage | None:
            if rival is None:
                return None
            return comparison.beats(
                metric,
                y_true,
                predictions,
                task.widened(rival).weighted_by(predictions.weights),
                labels.clusters,
                look=self.number_of(look),
                budget=planned_budget(self.view.state, self.view.total_looks),
                constant=baseline is None,
            )

        if baseline or self._study.sealed.version.two_scales:
            return against(baseline)
        constant = task.baseline_for(training.y_true, len(y_true), metric, training.rows.weights)
        found = against(constant)
        if not constant or not found or not found.beats:
            return found
        # The holdout may favour another constant than the training rows do. A model that merely
        # lies near that constant has learnt nothing from its features.
        if comparison.is_constant(predictions):
            return against(predictions)
        other = task.baseline_for(y_true, len(y_true), metric, predictions.weights)
        if other and metric.needs == "predictions" and (other.values == constant.values).all():
            return found
        harder = against(other)
        return harder if harder and not harder.beats else found

    def _cv_check(self, look: Look, labels: _Labels, predictions: Predictions) -> CvCheck | None:
        """Compare a look's score with the CV score of the same model, less the optimism of winning.

        Returns None if the model has no usable CV scores in this metric and under these rules.
        """
        metric = labels.task.metric().per_row  # Folds and holdouts differ in size.
        training = self._study.training
        with self._study.ledger.read_recorded() as reader:
            book = reader.runs(look.study)
            run = book.cross_validated(look.event)
            scores = run.cv.get(metric.name) if run else None
            if not run or not scores or not scores.finite or scores.basis != metric.basis:
                return None
            if has_unknown_precision(run, metric.name):
                return None
            if predictions.repeats and book.may_be_one_seed(run):
                return None
            ranking = rank(
                book.listed(run.started.split),
                metric.rules,
                metric.name,
                self._study.sealed.version.features,
            )
            rivals = ranking.candidates(run)
            checkpoint = run.checkpoint_of(look.event.model)
            if checkpoint and checkpoint.scores.get(metric.name, scores).mean != scores.mean:
                # This is not the run's best checkpoint, so no choice has flattered its score.
                rivals, scores = [checkpoint], checkpoint.scores[metric.name]
            kept = [_kept_predictions(reader, each, metric) for each in rivals[:_MOST_RIVALS]]
        own = kept[0]
        clusters = Clusters(own.clusters if own else None, training.rows.time is not None)
        optimism = _winners_optimism(metric, rivals, kept, clusters)
        folds = run.source_of(metric.name).folds
        gap = comparison.cv_gap(
            metric,
            cv_score=scores.mean - metric.sign * optimism,
            cv_rows=(folds and folds.rows) or len(training.rows),
            cv_y_true=own.y_true if own else None,
            cv_predictions=own.predictions if own else None,
            cv_clusters=clusters,
            y_true=labels.y_true,
            predictions=predictions,
            clusters=labels.clusters,
        )
        if gap is None:
            return None
        return CvCheck(metric.name, scores.mean, optimism, gap.gap, gap.threshold, gap.alarm)


def _winners_optimism(
    metric: BaseMetric,
    rivals: list[ev.CvRecorded],
    kept: list[RowPredictions | None],
    clusters: Clusters,
) -> float:
    """Estimate how much being picked as the best of `rivals` has added to the winner's CV score.

    Out-of-fold predictions are used if all runs `kept` them for the same labels, and otherwise the
    fold scores.
    """
    if len(rivals) < 2:
        return 0.0
    looks = [each.predictions for each in kept if each]
    encoded_labels = [each.y_true for each in kept if each and each.y_true is not None]
    whole = len(encoded_labels) == len(kept) and all(
        np.array_equal(each, encoded_labels[0]) for each in encoded_labels
    )
    if whole and (found := selection.corrected(metric, encoded_labels[0], looks, clusters)):
        return found.optimism
    scores = [rival.scores[metric.name] for rival in rivals]
    return winner_optimism([each.folds for each in scores], scores[0].greater_is_better)


def out_of_fold(reader: Reader, run: RunRecord, metric: BaseMetric) -> RowPredictions | None:
    """Return a run's out-of-fold predictions, or None if it has none for the present classes."""
    return _kept_predictions(reader, run.source_of(metric.name), metric)


def _kept_predictions(
    reader: Reader, scores: ev.CvRecorded, metric: BaseMetric
) -> RowPredictions | None:
    """Return the predictions behind these scores, or None as `out_of_fold` does."""
    blob = scores.predictions
    if blob is None or blob in reader.history().purged:
        return None
    kept = RowPredictions.unpack(reader.blob(blob)).first_of_each_row()
    proba = kept.predictions.proba
    return kept if proba is None or proba.shape[1] == len(metric.rules.classes) else None
