"""Follows the evaluations of neural networks. Each set of weights on a set of rows is one look."""

import math
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.lookup import Sample
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model
from holdout_guard.service.backend import LookRequest
from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.backlog import Learning
from holdout_guard.watcher.conditions import deciding_scores
from holdout_guard.watcher.fitted_models import Fitted, Output, TrainingRows
from holdout_guard.watcher.inferred_splits import DrawnFolds
from holdout_guard.watcher.looks import ObservedScore
from holdout_guard.watcher.patches import Call
from holdout_guard.watcher.set_names import SetNames
from holdout_guard.watcher.tables import Found, Tables
from holdout_guard.watcher.variables import numbers_in, roles_of

_MOST_RECENT, _MOST_TRACEABLE, _MOST_OUTPUT_CELLS = 8, 1024, 2**24


@dataclass(frozen=True, eq=False)
class NetworkPass:
    """An evaluation, or predictions that a metric may yet score."""

    seen: obs.NetworkEvaluation
    fitted: Fitted
    found: Found | None
    names: set[str]
    numbers_before: frozenset[float]
    request: LookRequest
    time: int
    lines: Hashable
    """The lines of the script that led to it."""

    @property
    def is_called_test(self) -> bool:
        """Whether the script's names or its call say that the rows are the test set."""
        return self.seen.used_for == "test" or roles_of(self.names) == {"test"}

    def gave(self, shown: NDArray[Any]) -> bool:
        """Return whether these are its output, or the probabilities or classes that it implies."""
        if self.seen.predicted is None or shown.dtype.kind not in "biuf":
            return False
        if shown.ndim == 2 and shown.shape[1] == 1:
            shown = shown[:, 0]
        return any(
            each.shape == shown.shape and np.allclose(each, shown, rtol=1e-4, atol=1e-6)
            for each in self._usual_forms()
        )

    def may_have_given(self, shown: NDArray[Any]) -> bool:
        """Return whether these predictions derive from its output, or that was not seen."""
        if self.seen.predicted is None:
            return True
        outputs = (Output(self.fitted, "other", each) for each in self._usual_forms())
        return any(each.gave(shown, None, exactly=False) for each in outputs)

    def _usual_forms(self) -> Iterator[NDArray[Any]]:
        """Yield the output, and what scripts commonly make of it before they score it."""
        output = self.seen.predicted.astype(np.float64)
        if output.ndim == 1 or output.shape[1] == 1:
            output = output.ravel()
            are_probabilities = ((output >= 0) & (output <= 1)).all()
            yield from (output, output > (0.5 if are_probabilities else 0))
            yield 1 / (1 + np.exp(-output))
            return
        yield from (output.argmax(axis=1), output, output[:, -1])
        odds = np.exp(output - output.max(axis=1, keepdims=True))
        softmax = odds / odds.sum(axis=1, keepdims=True)
        yield from (softmax, softmax[:, -1])


class Networks:
    """What a script did with its networks."""

    def __init__(self, tables: Tables, names: SetNames) -> None:
        self._tables, self._names = tables, names
        self._fitted: dict[str, Fitted] = {}
        self._training: dict[tuple[Hashable, str], tuple[TrainingRows, ...]] = {}
        """For the architecture and label of each trained network, its latest rows if known."""
        self._trained_at: dict[Hashable, int] = {}
        """For each architecture, the number of the call in which it was last seen in training."""
        self._first_trained_at = math.inf
        self._trained_on: set[Hashable] = set()
        self._untrained: list[NetworkPass] = []
        """Passes of networks that were not trained so far. They may be feature extraction."""
        self._under_way: NetworkPass | None = None
        """A pass that has begun. It was left early if anything else comes before its end."""
        self._keys: dict[Hashable, Hashable] = {}
        """For each loader's source that a pass has finished, the key of its rows."""
        self._held_out: set[Hashable] = set()
        """The keys of the rows that a trained network was scored on, and had not learnt."""
        self._last_scored: dict[Hashable, NetworkPass] = {}
        """For the key of each set whose rows no table has, its latest pass."""
        self._layer_time = 0
        """The number of the last call in which a layer went on with the latest pass."""
        self._traceable: deque[NetworkPass] = deque()
        """The passes over a table's rows whose outputs are kept, for metrics that come later."""
        self._text_passes: dict[Hashable, tuple[obs.NetworkEvaluation, set[str]]] = {}
        """For the key of each loader's rows that may have text labels, a pass and their names."""
        self.folds = DrawnFolds()
        self.recent: deque[NetworkPass] = deque(maxlen=_MOST_RECENT)

    def trained(self, seen: obs.Training, time: int) -> None:
        """Remember a training, and count the earlier evaluations of that architecture."""
        self._count_left_early()
        network, training = seen.network, tuple[TrainingRows, ...]()
        if seen.rows:
            self._trained_on.add(seen.rows.key)
            sample = Sample.of(seen.rows.y, seen.rows.X)
            if sample.labels is not None:
                found = self._tables.learn(Learning("fit", _model(network), sample, time))
                training = (TrainingRows(sample.without_features(), "fit", found),)
        self._training[network.architecture, network.label] = training
        self._trained_at[network.architecture] = time
        self._first_trained_at = min(self._first_trained_at, time)
        for earlier in self._untrained[:]:
            if self._was_trained(earlier.seen):
                self._untrained.remove(earlier)
                self.count(earlier)

    def evaluated(self, seen: obs.NetworkEvaluation, call: Call, time: int) -> None:
        """Count an evaluation. Bare predictions count if the script has their rows' labels."""
        begun = self._under_way
        if begun and not seen.is_under_way and begun.seen.rows.source_key == seen.rows.source_key:
            self._under_way = None
            self.recent.remove(begun)
        self._count_left_early()
        seen = replace(seen, rows=replace(seen.rows, key=self._key_of(seen)))
        rows, network, frames = seen.rows, seen.network, call.script_frames
        training = self._training.get((network.architecture, network.label), ())
        fitted = self._fitted.setdefault(
            network.weights, Fitted(_model(network), {}, None, training)
        )
        sample = Sample.of(rows.y, rows.X)
        names = {*self._names.of(frames, rows.objects, sample), *rows.names}
        if rows.is_loosely_test and "validation" in roles_of(names):
            names.discard("test")
        found, is_look = self._find(sample, fitted), seen.is_scored
        if not is_look and not found and roles_of(names) & {"test", "validation"}:
            labelled = self._names.labels_for(frames, rows.count, None, names)
            if labelled:
                found, is_look = self._tables.find(Sample.of(labelled[1])), True
        before = numbers_in(frames) if seen.numbers_before is None else seen.numbers_before
        request = LookRequest("observed", call.name, call.place)
        new = NetworkPass(seen, fitted, found, names, before, request, time, call.lines)
        if not is_look and self._is_later_layer(new):
            self._layer_time = time
            return
        if seen.is_under_way and not self._counts_if_left_early(new):
            return
        self.recent.append(new)
        if found and seen.predicted is not None:
            self._keep_traceable(new)
        if seen.is_under_way:
            self._under_way = new
        elif is_look or found:
            self._count_once_trained(new)

    def count(self, done: NetworkPass) -> None:
        """Add a pass to the count of its rows, unless they are training rows."""
        rows, weights = done.seen.rows, done.seen.network.weights
        if done.found:
            table, positions = done.found
            shown = np.full((len(positions), 2), np.nan)
            output = Output(done.fitted, "other", shown)
            scoring = ObservedScore(shown[:, 0], shown, output, positions, done.request, done.time)
            scoring = replace(scoring, placeholder=weights)
            self._tables.score(table, scoring, lambda: done.names, done.seen.used_for)
        elif self._is_on_training_rows(done):
            # Before any training, they could not be told from held-out rows.
            earlier = self._tables.sets.by_key.get(rows.key)
            if earlier and not earlier.is_recorded and rows.key not in self._held_out:
                del self._tables.sets.by_key[rows.key]
        else:
            if self._first_trained_at < done.time:
                self._held_out.add(rows.key)
            scored = self._tables.sets.get(rows.key, rows.count)
            scored.note(weights, done.names, done.seen.used_for)
            ledger, model = self._tables.ledger, done.fitted.model
            scored.add(lambda: ledger.unlisted(scored.rows).look(done.request, model, weights))
            self._last_scored[rows.key] = done
            self.folds.note_score(rows.key, rows.count, done.lines)
            if self._tables.sets.requested or not self.folds.may_be_fold(rows.key):
                self._tables.sets.record_if_test(scored, eagerly=ledger.enforcing)

    def source_of(self, shown: NDArray[Any]) -> NetworkPass | None:
        """Return the pass that a metric's predictions come from, or None.

        Of the passes over as many rows, it is the last that gave them, or else the last that may
        have given them, or else the last.
        """
        known = sorted({*self.recent, *self._traceable}, key=lambda each: -each.time)
        passes = [each for each in known if each.seen.rows.count == len(shown)]
        likeliest_first = chain(
            (each for each in passes if each.gave(shown)),
            (each for each in passes if each.may_have_given(shown)),
            passes,
        )
        return next(likeliest_first, None)

    def passed_over_text(self, seen: obs.NetworkEvaluation, call: Call) -> None:
        """Remember a pass that is not counted, although its rows' strings may be labels."""
        rows = seen.rows
        names = {*self._names.of(call.script_frames, rows.objects, Sample.of(None)), *rows.names}
        if not rows.were_trained_on and roles_of(names) != {"training"}:
            self._text_passes[rows.key] = seen, names

    def uncounted_text_rows(self, *, has_trained: bool) -> list[tuple[int, set[str]]]:
        """Return the size and names of each loader that may have had text labels, and no look.

        Feature extraction is left out, and so are rows whose predictions a metric seems to have
        scored, since a test set of their size has looks.
        """
        counted = {each.rows for each in self._tables.sets.by_key.values() if each.is_recorded}
        return [
            (seen.rows.count, names)
            for seen, names in self._text_passes.values()
            if (self._was_trained(seen) or not has_trained) and seen.rows.count not in counted
        ]

    def selected(self, key: Hashable) -> None:
        """Record that the scores on the rows with this key chose a checkpoint."""
        done = next((each for each in reversed(self.recent) if each.seen.rows.key == key), None)
        if done is None:
            return
        model = _model(done.seen.network)
        if done.found:
            self._tables.select(*done.found, model)
        elif scored := self._tables.sets.by_key.get(key):
            scored.chose_model = True
            scored.add(lambda: self._tables.ledger.unlisted(scored.rows).record_selection(model))

    def checkpointed(self, call: Call) -> None:
        """Record a selection if a checkpoint was saved because a score beat a record.

        Only an evaluation of the latest weights can have given the score, and only if they were not
        trained since. Of those it is the last before which the script did not yet have the score.
        """
        self._count_left_early()
        current = [
            each
            for each in reversed(self.recent)
            if each.fitted is self.recent[-1].fitted and not self._was_trained_since(each)
            if roles_of(each.names) != {"training"}
        ]
        for score in deciding_scores(call.script_frames) if current else ():
            sources = [] if score.roles == {"training"} else current
            if score.roles == {"validation"}:
                sources = [each for each in current if not each.is_called_test] or current
            for each in sources:
                if score.numbers - each.numbers_before:
                    self.selected(each.seen.rows.key)
                    break

    def finish(self, *, has_trained: bool) -> None:
        """Count the passes of a script that trained nothing, and so only evaluates."""
        self._count_left_early()
        if not has_trained:
            for each in self._untrained:
                self.count(each)

    def drop_folds(self) -> list[NetworkPass]:
        """Forget the sets that proved to be folds, and return the last pass over each."""
        sets = self._tables.sets.by_key
        keys = [key for key in self.folds.fold_keys() if key in sets and not sets[key].is_recorded]
        for key in keys:
            del sets[key]
        return [self._last_scored[key] for key in keys]

    def followed_last_training(self, done: NetworkPass) -> bool:
        """Return whether no network was trained after this pass."""
        return done.time > max(self._trained_at.values(), default=0)

    def _keep_traceable(self, done: NetworkPass) -> None:
        """Keep a pass with its output, and forget the oldest ones that there is no room for."""
        kept = self._traceable
        kept.append(done)
        cells = sum(each.seen.predicted.size for each in kept)
        while cells > _MOST_OUTPUT_CELLS or len(kept) > _MOST_TRACEABLE:
            cells -= kept.popleft().seen.predicted.size

    def _is_later_layer(self, new: NetworkPass) -> bool:
        """Return whether a forward call goes on from a trained network's, as `head(body(X))` does.

        Its input has as many rows, but other values and no role, and nothing was seen in between.
        """
        if not self.recent or new.found or roles_of(new.names):
            return False
        last, rows = self.recent[-1], new.seen.rows
        is_next = new.time == max(last.time, self._layer_time) + 1 and not last.seen.is_scored
        is_derived = rows.count == last.seen.rows.count and rows.key != last.seen.rows.key
        is_other_module = new.fitted is not last.fitted
        return is_next and is_derived and is_other_module and self._was_trained(last.seen)

    def _key_of(self, seen: obs.NetworkEvaluation) -> Hashable:
        """Return one key for the whole passes over a loader's rows, and for those left early."""
        source, key = seen.rows.source_key, seen.rows.key
        if source in self._tables.sets.by_key:
            return source
        if seen.is_under_way:
            return self._keys.get(source, key)
        self._keys[source] = key
        return key

    def _count_once_trained(self, done: NetworkPass) -> None:
        if self._was_trained(done.seen) or (self._tables.ledger.enforcing and not self._training):
            self.count(done)
        else:
            self._untrained.append(done)

    def _counts_if_left_early(self, begun: NetworkPass) -> bool:
        """Return whether a pass is on rows that are called held out, and can be told from others.

        A table's rows cannot be recognised until some pass has seen them all.
        """
        tables = self._tables
        may_be_in_table = bool(tables.splits or tables.ledger.has_sealed)
        roles = roles_of(begun.names)
        is_named = bool(roles) and "training" not in roles
        is_named |= tables.sets.requested in begun.names
        return is_named and bool(begun.found or not may_be_in_table)

    def _count_left_early(self) -> None:
        begun, self._under_way = self._under_way, None
        if begun:
            self._count_once_trained(begun)

    def _is_on_training_rows(self, done: NetworkPass) -> bool:
        """Return whether a pass is on training rows.

        Rows that are named as the test set, or were held out before, count even once learnt.
        """
        rows = done.seen.rows
        if rows.key in self._trained_on or roles_of(done.names) == {"training"}:
            return True
        is_test = done.is_called_test or self._tables.sets.requested in done.names
        return rows.were_trained_on and not is_test and rows.key not in self._held_out

    def _was_trained(self, seen: obs.NetworkEvaluation) -> bool:
        architectures = (seen.network.architecture, *seen.parts)
        return seen.by_framework or any(each in self._trained_at for each in architectures)

    def _was_trained_since(self, done: NetworkPass) -> bool:
        architectures = (done.seen.network.architecture, *done.seen.parts)
        return any(self._trained_at.get(each, 0) > done.time for each in architectures)

    def _find(self, sample: Sample, fitted: Fitted) -> Found | None:
        """Return the table that has a pass's rows, with their positions."""
        if not sample.rows:
            return None
        if sample.labels is None:
            return self._tables.find_predicted(sample, fitted)
        tables = self._tables
        return tables.find(sample) or tables.find_target(sample, fitted) or tables.shuffled(sample)


def _model(network: obs.Network) -> Model:
    return Model(network.name, parameters.digest(network.name, network.architecture))
