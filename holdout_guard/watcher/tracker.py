"""Follows a script's observations: which model learnt from which rows, and what was scored."""

import sys
import weakref
from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.data.lookup import Positions, Sample, array_of, equal, labels_of
from holdout_guard.errors import HoldoutSpent
from holdout_guard.integrations import models
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.metric_names import known_direction
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.records import Model, Use
from holdout_guard.ledger.storage.location import Place
from holdout_guard.service.backend import LookRequest
from holdout_guard.service.watched.observed import ObservedLedger, SealedTable
from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.backlog import Learning
from holdout_guard.watcher.fitted_models import (
    ByObject,
    Fitted,
    Models,
    Output,
    TrainingRows,
    identify,
)
from holdout_guard.watcher.inferred_splits import (
    FEWEST_ROWS,
    HeldOutSet,
    HeldOutSets,
)
from holdout_guard.watcher.looks import ChoiceEvidence, ObservedScore, ValidationScore
from holdout_guard.watcher.networks import Networks
from holdout_guard.watcher.patches import Call
from holdout_guard.watcher.preprocessing import FirstRows
from holdout_guard.watcher.scored_sets import ScoredSets
from holdout_guard.watcher.script_splits import KnownRows, ScriptSplit, split_arguments
from holdout_guard.watcher.set_names import SetNames
from holdout_guard.watcher.tables import Found, Tables
from holdout_guard.watcher.variables import roles_of, scopes

_MOST_CHOICE_EVIDENCE = 1024


class ScriptTracker:
    """The state of one watch. It knows no library: adapters say what each call did."""

    def __init__(
        self, name: str, request: PolicyRequest, place: Place, since: datetime, test: str | None
    ) -> None:
        self.ledger = ObservedLedger(name, request, place)
        self.sets, self._names = ScoredSets(test), SetNames(test)
        self.tables, self._models = Tables(self.ledger, since, self.sets), Models()
        self._networks = Networks(self.tables, self._names)
        self.candidates = HeldOutSets()
        self._bare_scores: list[tuple[Hashable, set[str], ObservedScore]] = []
        """Scores of which only the labels are known, each with its lines and its labels' names."""
        self._queries: dict[Fitted, str] = {}
        self.outcome = ev.WatchEnded()
        self.found_excess_late = False
        """Whether looks that were recognised only at the end exceed the policy."""
        self.text_rows: list[int] = []
        """The size of each loader that was not counted, although its strings may be labels."""
        self._has_trained = False
        self._last_fit_was_a_fold = False
        self._has_study = False
        """Whether the script had a `Study` of its own while it trained a network."""
        self.choice_evidence: deque[ChoiceEvidence] = deque(maxlen=_MOST_CHOICE_EVIDENCE)
        self.tried: list[ValidationScore] = []
        self._scored: weakref.WeakSet[Fitted] = weakref.WeakSet()
        self._last_scored: dict[Model | None, Fitted] = {}
        self._fitted_transformers: ByObject[Learning] = ByObject()
        self._time, self._has_fitted = 0, False

    @np.errstate(all="ignore")
    def follow(self, call: Call) -> None:
        """Update the state with each observation that the adapter makes of a finished call."""
        self._time += 1
        for seen in call.read(call):
            match seen:
                case obs.TrainTestSplit():
                    X, y, *_ = split_arguments(arrays := list(seen.arrays))
                    self.tables.add_split(arrays, self._sample(X, y), seen.train, seen.test)
                case obs.Fold():
                    self._networks.folds.begin(seen.rows)
                case obs.Fit():
                    self._fit(seen, call)
                case obs.CrossValidation():
                    self._cross_validation(seen)
                case obs.Preprocess():
                    self._preprocess(seen)
                case obs.Transform():
                    self._transform(seen)
                case obs.Reconfigure():
                    self._models.changed(seen.model)
                case obs.Predict():
                    self._predict(seen, call)
                case obs.ModelScore():
                    self._model_score(seen, call)
                case obs.Score():
                    self._score(seen, call)
                case obs.Training():
                    self._has_trained, self._last_fit_was_a_fold = True, False
                    self._has_study |= _has_own_study(call)
                    self._networks.trained(seen, self._time)
                case obs.NetworkEvaluation():
                    self._networks.evaluated(seen, call, self._time)
                case obs.TextPass():
                    self._networks.passed_over_text(seen.evaluation, call)
                case obs.Checkpoint():
                    self._networks.checkpointed(call)
                case obs.CheckpointChoice():
                    self._networks.selected(seen.key)
                case obs.Save() if fitted := self._models.known(seen.model):
                    self.choice_evidence.append(ChoiceEvidence(fitted, "save", self._time))

    @np.errstate(all="ignore")
    def finish(self) -> None:
        """Decide which set is the test set, and record all that waited for the end."""
        self._networks.finish(has_trained=self._has_trained)
        for done in self._networks.drop_folds():
            self.candidates.fold_loops.add(done.lines)
            self._last_fit_was_a_fold |= self._networks.followed_last_training(done)
        wholes = self.candidates.wholes()
        for key in [key for key in self.sets.by_key if isinstance(key, HeldOutSet)]:
            if key not in wholes:
                del self.sets.by_key[key]
        self._place_bare_scores(wholes)
        self.sets.note_kept({each.fitted for each in self.choice_evidence})
        # The user has said which rows are a sealed study's test set.
        is_sealed = self.ledger.has_sealed or self._has_study
        tests = [] if is_sealed else self.sets.test_sets()
        try:
            for scored in tests or ():
                scored.record()
        except HoldoutSpent:
            tests = None  # Unnamed, it was not held to the policy, and its looks do not fit it.
            self.found_excess_late = True
        self.tables.finish(with_unviewed=tests is not None and not self.ledger.has_unlisted)
        # Cross-validation says nothing of what became of a model that was fitted beside it.
        saw_score = self.sets.by_key or self._last_fit_was_a_fold
        texts = self._networks.uncounted_text_rows(has_trained=self._has_trained)
        self.text_rows = [] if is_sealed else [rows for rows, _ in texts]
        may_have_missed_test = any(
            not tests or "test" in roles_of(names) or self.sets.requested in names
            for _, names in texts
        )
        if tests is None:
            listed = tuple(each.listed() for each in self.sets.by_key.values())
            self.outcome = ev.WatchEnded("test-set-unknown", listed)
        elif not is_sealed and (may_have_missed_test or (self._has_trained and not saw_score)):
            self.outcome = ev.WatchEnded("no-score-seen")
        self.ledger.record_outcome(self.outcome, tests[0].listed() if tests else None)

    def _place_bare_scores(self, candidates: list[HeldOutSet]) -> None:
        """Add each score of an unseen model to the set with its labels, which may be a new one.

        A line that scores several sets is a loop over folds or subgroups. Labels with no telling
        name may be training labels, so they count only beside another set and if no fit was seen.
        """
        keys = [row_fingerprints(each.y_true).tobytes() for _, _, each in self._bare_scores]
        keys_at: dict[Hashable, set[bytes]] = {}
        for (lines, _, _), key in zip(self._bare_scores, keys, strict=True):
            keys_at.setdefault(lines, set()).add(key)
        for (lines, names, scoring), key in zip(self._bare_scores, keys, strict=True):
            y_true, fitted, roles = scoring.y_true, scoring.output.fitted, roles_of(names)
            is_named = self.sets.requested in names or roles in ({"test"}, {"validation"})
            may_be_held = names and not roles and self.sets.by_key and not self._has_trained
            if known := next((each for each in candidates if equal(each.scored.y, y_true)), None):
                known.scorings.append((lines, scoring))
                self.sets.by_key[known].note(fitted, names)
            elif (is_named or may_be_held) and len(keys_at[lines]) == 1:
                scored = self.sets.get(key, len(y_true))
                scored.note(fitted, names)
                scored.add(partial(self._count_bare_score, scoring))

    def _count_bare_score(self, scoring: ObservedScore) -> None:
        """Record a look without numbers. All forms of one model's predictions ask the same."""
        query = parameters.digest(row_fingerprints(scoring.output.values).tobytes())
        query = self._queries.setdefault(scoring.output.fitted, query)
        self.ledger.unlisted(len(scoring.y_true)).look(scoring.request, None, query)

    def _fit(self, seen: obs.Fit, call: Call) -> None:
        """Remember a fit's rows. Each `eval_set` counts as a score with unseen predictions."""
        sample = self._sample(seen.X, seen.y)
        if seen.y is None:
            # Clustering all rows is no fault, unless the model is then scored on the test set.
            training: tuple[TrainingRows, ...] = (TrainingRows(sample, "fit", {}),)
        else:
            training = self._learn(seen, "cv" if seen.is_search else "fit", sample)
        self._has_fitted = True
        if seen.y is not None:
            self._has_trained, self._last_fit_was_a_fold = True, False
        if seen.description:
            self._models.describe(seen.model, seen.description)
        self._models.fit(seen.model, training, incremental=seen.incremental)
        for X, y in seen.eval_sets:
            scored = self._sample(X, y)
            if sample.labels is not None and scored.labels is not None:
                output = self._models.output(seen.model, "other", scored.labels[:0], None, X)
                labels = row_fingerprints(sample.labels).tobytes()
                way = f"{output.fitted.model}{' stopped early' * seen.stopped_early}"
                placeholder = parameters.digest(way, labels, output.features)
                scoring = self._scoring(scored, np.full((scored.rows, 2), np.nan), output, call)
                scoring = replace(
                    scoring, unseen=True, placeholder=placeholder, stops_training=seen.stopped_early
                )
                self._place(self.tables.find(scored), scored, scoring, call, y)

    def _cross_validation(self, seen: obs.CrossValidation) -> None:
        """Remember a cross-validation's rows and its out-of-fold predictions, which are no look."""
        sample = self._sample(seen.X, seen.y)
        if sample.labels is None:
            return
        training = self._learn(seen, "cv", sample)
        if (values := array_of(seen.out_of_fold)) is not None:
            fitted = Fitted(models.identify(seen.model), training=training, out_of_fold=True)
            self._models.keep(Output(fitted, "labels", values, seen.out_of_fold, sample.forms))

    def _learn(
        self, seen: obs.Fit | obs.CrossValidation, use: Use, sample: Sample
    ) -> tuple[TrainingRows, ...]:
        """Assign a fit or a cross-validation to the tables with its rows, and return the rows.

        Refitting a scored model on more rows than before is evidence that the script chose it.
        """
        model = identify(seen.model, seen.description)
        # Within `study.run` the script keeps the record itself, with `log_cv`.
        runs = None if _is_within_own_run() else seen.runs
        works = [Learning(use, model, sample, self._time, runs, seen.predicts)]
        if isinstance(seen, obs.CrossValidation) or seen.stopped_early:
            samples = (self._sample(X, y) for X, y in seen.eval_sets)
            works += [Learning("eval_set", model, each, self._time) for each in samples]
        training = tuple(
            TrainingRows(w.sample.without_features(), w.use, self.tables.learn(w), seen.predicts)
            for w in works
        )
        if sample.forms and sample.labels is not None:
            self._models.keep_features(training[0], sample)
        scored = self._last_scored.get(model) if use == "fit" else None
        if scored and scored.training and scored.training[0].sample.rows < sample.rows:
            self.choice_evidence.append(ChoiceEvidence(scored, "refit", self._time))
        return training

    def _preprocess(self, seen: obs.Preprocess) -> None:
        """Remember a transformer's fit, so that a fit on held-out rows can be found."""
        sample, model = self._sample(seen.X, None), models.identify(seen.transformer)
        first_rows = [FirstRows(X) for X in sample.forms]
        size = Sample(sample.rows, None, None)
        work = Learning("preprocessing", model, size, self._time, first_rows=first_rows)
        self._fitted_transformers.set(seen.transformer, work)
        self.tables.prepare(work)

    def _transform(self, seen: obs.Transform) -> None:
        """Remember what a transformer's result was made from.

        Up to four forms of its fitted rows are kept, since the script may split any of them later.
        """
        self._models.transformed(seen.transformer, seen.X, seen.result)
        work, made = self._fitted_transformers.get(seen.transformer), Sample.of(None, seen.result)
        if work and made.forms and made.rows == work.sample.rows and len(work.first_rows) < 4:
            work.first_rows.append(FirstRows(made.forms[0]))

    def _predict(self, seen: obs.Predict, call: Call) -> None:
        """Remember a model's predictions, and treat those for held-out rows as a possible look.

        The script may score them with its own code, out of sight. Predictions for other rows by a
        model that was already scored are evidence that the script chose it.
        """
        if (values := array_of(seen.result)) is None:
            return
        output = self._models.output(seen.model, seen.kind, values, seen.result, seen.X)
        if seen.stage and (whole := output.fitted.model):
            model = Model(whole.name, parameters.digest(whole.digest, seen.stage))
            params = output.fitted.params | parameters.store_all("params", {"stage": seen.stage})
            output = replace(output, fitted=replace(output.fitted, model=model, params=params))
        fitted, sample = output.fitted, self._sample(seen.X, None)
        trained = fitted.training[0] if fitted.training else None
        if len(values) > 1:
            self._models.keep(output)
        # A model whose fit was not seen, in a script that fits others, is an ensemble's member.
        own = trained.sample.labels is not None if trained else not self._has_fitted
        if not own or not call.is_direct or sample.rows != len(values):
            return
        if found := self.tables.find_predicted(sample, fitted):
            table, rows = found
            assert table.labels is not None
            scoring = self._scoring(
                replace(sample, labels=table.labels[rows]), values, output, call
            )
            # An inferred split's labels may have come from a variable, and so are not certain.
            is_certain = not table.inferred and _has_labels(table, trained)
            scoring = replace(scoring, unseen=True, on_target=is_certain)
            self._place(found, sample, scoring, call)
        elif labelled := self._labels_in_script(output, call):
            sample = replace(sample, labels=labelled[1])
            scoring = replace(
                self._scoring(sample, values, output, call), unseen=True, on_target=False
            )
            self._place(self.tables.find(sample), sample, scoring, call, source=labelled[0])
        elif fitted in self._scored and not (trained and trained.sample.rows == len(values)):
            self.choice_evidence.append(
                ChoiceEvidence(fitted, "predict", self._time, weakref.ref(output))
            )

    def _labels_in_script(self, output: Output, call: Call) -> tuple[str, Any] | None:
        """Return the name and values of the script's variable with these predictions' true labels.

        Return None if no variable fits, or if the rows have no name and may be a known split's.
        """
        train = self._models.training_sample(output.fitted)
        if not train or train.forms[0] is output.forms[0] or len(output.values) < FEWEST_ROWS:
            return None
        frames = call.script_frames
        names = self._names.of(frames, output.forms, Sample.of(None))
        if output.fitted.training[0].found and not roles_of(names):
            return None
        found = self._names.labels_for(frames, len(output.values), train.target, names)
        # A script may keep its predictions for unlabelled rows under such a name.
        is_own = found and self._models.has_given(found[1], output) and not self._is_known(found[1])
        return None if is_own else found

    def _is_known(self, labels: Any) -> bool:
        """Return whether a set has these labels, which a perfect model's predictions also equal."""
        sets = (key for key in self.sets.by_key if isinstance(key, HeldOutSet))
        return any(equal(each.scored.y, labels) for each in sets)

    def _model_score(self, seen: obs.ModelScore, call: Call) -> None:
        """Handle a call that predicts and scores at once, such as `model.score(X, y)`."""
        sample, shown = self._sample(seen.X, seen.y), array_of(seen.predicted)
        if sample.labels is None:
            return
        if shown is not None and len(shown) == sample.rows:
            output = self._models.keep(
                self._models.output(seen.model, "other", shown, None, seen.X)
            )
        else:
            # No predictions were seen, so the number itself tells this score from others.
            shown = np.full((sample.rows, 2), np.nan)
            shown[:, 0] = seen.value if isinstance(seen.value, float | np.floating) else np.nan
            output = self._models.output(seen.model, "other", shown, None, seen.X)
        found = self.tables.find(sample) or self.tables.find_target(sample, output.fitted)
        scoring = self._scoring(sample, shown, output, call, seen.metric)
        self._place(found, sample, scoring, call, seen.y)

    def _score(self, seen: obs.Score, call: Call) -> None:
        """Handle a metric's call: find which argument has the labels, their rows, and the model.

        Both orders of the arguments are tried, first against the known targets and then against the
        columns of a split that has no target yet. A score whose rows no table has may be on a test
        set that no split showed.
        """
        first, second = seen.y, seen.predicted
        pairs = []
        # Scripts often pass the predictions first.
        for y, given in ((first, second), (second, first)) if first is not second else ():
            shown, y_true = array_of(given), labels_of(y)
            if shown is not None and y_true is not None and len(shown) == len(y_true):
                pairs.append((y, shown, self._models.returned(given, shown)))
        if len(pairs) == 2 and pairs[1][2] and not pairs[0][2]:
            pairs.reverse()
        unplaced, both_predicted = [], sum(bool(pair[2]) for pair in pairs) == 2
        for new_target in (False, True):
            for y, shown, output in pairs:
                output = output or self._models.trace(shown, len(shown), None)
                sample = Sample.of(y, *(output.forms if output else ()))
                fitted = output.fitted if output else None
                found = (
                    self.tables.find_target(sample, fitted)
                    if new_target
                    else self.tables.find(sample)
                )
                if found:
                    output = self._kept(shown, output or self._trace_part(shown, *found))
                    scoring = self._scoring(sample, shown, output, call, seen.metric)
                    self._place(found, sample, scoring, call, y)
                    return
                if output and output.fitted.training and not both_predicted:
                    unplaced.append((y, sample, shown, output))
        if pairs and (done := self._networks.source_of(pairs[0][1])) and not unplaced:
            names = self._names.of(call.script_frames, [first, second], Sample.of(first))
            self._networks.count(replace(done, names=done.names or names))
        elif unplaced:
            y, sample, shown, output = unplaced[0]
            scoring = self._scoring(sample, shown, output, call, seen.metric)
            self._place(None, sample, scoring, call, y)
        elif pairs and not self._networks.recent and not both_predicted:
            self._keep_bare_score(pairs, call, seen.metric)

    def _keep_bare_score(
        self, pairs: list[tuple[Any, Any, Output | None]], call: Call, metric: str | None
    ) -> None:
        """Keep a score whose model and features are unknown, if its labels can identify a set."""
        y, shown, output = pairs[0]
        sample = Sample.of(y)
        if not sample.telling or sample.labels is None or self._models.was_fitted_on(sample.labels):
            return
        output = self._kept(shown, output or self._models.trace(shown, len(shown), None))
        if not output.fitted.out_of_fold:
            names = self._names.of(call.script_frames, [y], sample)
            scoring = self._scoring(sample, shown, output, call, metric)
            self._bare_scores.append((call.lines, names, scoring))

    def _scoring(
        self, sample: Sample, shown: Any, output: Output, call: Call, metric: str | None = None
    ) -> ObservedScore:
        """Return a score whose rows have no positions yet."""
        assert sample.labels is not None
        request, rows = LookRequest("observed", call.name, call.place), np.full(sample.rows, -1)
        return ObservedScore(sample.labels, shown, output, rows, request, self._time, metric)

    def _place(
        self,
        found: Found | None,
        sample: Sample,
        scoring: ObservedScore,
        call: Call,
        y: Any = None,
        source: str | None = None,
    ) -> None:
        """Count a score on the table that has its rows, or else keep it as a possible test set's.

        `y` is the script's own object with the labels. If no metric was given any, `source` names
        the script's variable that they came from.
        """
        objects = [y, *scoring.output.forms]
        names = partial(self._names.of, call.script_frames, objects, sample)
        fitted = scoring.output.fitted
        if fitted.out_of_fold:
            return
        self._scored.add(fitted)
        self._last_scored[fitted.model] = fitted
        # Predictions that are scored were not made for use.
        for sign in [s for s in self.choice_evidence if s.output and s.output() is scoring.output]:
            self.choice_evidence.remove(sign)
        earlier = found is not None and isinstance(found[0], SealedTable) and found[0].watched
        candidate = self._candidate(sample, scoring, call, source) if earlier or not found else None
        new = candidate or (found and self.tables.are_new_to(fitted, *found))
        if new and fitted.model and not scoring.unseen:
            self.tried.append(
                ValidationScore(fitted.model, scoring.time, *_oriented_score(scoring.metric, call))
            )
        if candidate:
            if candidate not in self.sets.by_key:
                self.sets.get(candidate, sample.rows).add(partial(self._adopt, candidate))
            scored = self.sets.by_key[candidate]
            is_eval_set = bool(scoring.placeholder)
            scored.note(fitted, names(), "validation" if is_eval_set else None)
            scored.chose_model |= scoring.stops_training
            if not scoring.unseen:
                scored.note_threshold(fitted, scoring.shown)
            # An earlier execution may have shown that this is the test set.
            known = found and bool(found[0].held[found[1]].all()) and found[0].is_part(found[1])
            is_due = known or (self.ledger.enforcing and len(self.candidates.models(candidate)) > 1)
            if is_due and self.sets.may_be_test(scored):
                scored.record()
        elif found and not source:
            self.tables.score(found[0], replace(scoring, rows=found[1]), names)

    def _candidate(
        self, sample: Sample, scoring: ObservedScore, call: Call, source: str | None
    ) -> HeldOutSet | None:
        """Keep a score on rows of no known table, and return the set of those rows.

        Return None if the rows may be training rows, a fold, or a known table's rows in another
        form.
        """
        fitted = scoring.output.fitted
        if (train := self._models.training_sample(fitted)) is None:
            return None
        if not self.tables.could_be_outside(fitted.training[0], train, sample):
            return None
        candidate = self.candidates.add(train, sample, scoring, call.lines, source)
        self._last_fit_was_a_fold |= call.lines in self.candidates.fold_loops
        return candidate

    def _adopt(self, candidate: HeldOutSet) -> None:
        """Make an inferred test set one of the script's splits, and count its scores so far."""
        if not candidate.adopted and (split := candidate.split()):
            candidate.adopted, scorings = True, self.candidates.scorings(candidate)
            self.tables.adopt(split, self.sets.by_key[candidate], scorings)

    def _trace_part(self, shown: Any, table: KnownRows, rows: Positions) -> Output | None:
        """Return the output for a whole split that `shown` is a subgroup or a resample of."""
        for order in (order for order in table.orders if not np.array_equal(order, rows)):
            places = np.full(len(table), -1)
            places[order] = np.arange(len(order))
            within = (rows >= 0).all() and (places[rows] >= 0).all()
            if within and (output := self._models.trace(shown, len(order), places[rows])):
                return output
        return None

    def _kept(self, shown: Any, output: Output | None) -> Output:
        """Return the output behind `shown`, or a new one if no watched model made it."""
        if output is None or (output.fitted.model is None and len(output.values) == len(shown)):
            maker = output or self._networks.source_of(shown)
            fitted = maker.fitted if maker else Fitted()
            return self._models.keep(Output(fitted, "other", shown))
        return output

    def _sample(self, X: Any, y: Any) -> Sample:
        """Return X and y as a sample, with the form that X had before any transformer."""
        return Sample.of(y, *self._models.forms(X))


def _has_own_study(call: Call) -> bool:
    """Return whether a variable of the script is a `Study`. Without the import, none can be."""
    if "holdout_guard.study" not in sys.modules:
        return False
    from holdout_guard.study import Study

    values = (each for scope in scopes(call.script_frames) for _, each in scope)
    return any(issubclass(type(each), Study) for each in values)


def _is_within_own_run() -> bool:
    """Return whether the script is within `with study.run(...)`, which takes that import."""
    if "holdout_guard.run" not in sys.modules:
        return False
    from holdout_guard.run import is_enclosed

    return is_enclosed()


def _oriented_score(metric: str | None, call: Call) -> tuple[str, float]:
    """Return the name of a call's metric, and its result signed so that greater is better.

    The result is NaN if the direction is unknown or the call gave no single number.
    """
    name = metric or call.name
    greater = call.name == "score" or known_direction(name)
    if greater is None or not isinstance(call.result, float | np.floating):
        return name, np.nan
    return name, float(call.result if greater else -call.result)


def _has_labels(table: ScriptSplit, trained: TrainingRows | None) -> bool:
    """Return whether a model learnt the table's labels as they are, not recoded or rescaled."""
    if trained is None or (rows := trained.found.get(table)) is None:
        return False
    own, given = table.labels, trained.sample.labels
    return own is not None and given is not None and equal(own[rows[rows >= 0]], given[rows >= 0])
