"""Follows the evaluations of neural networks. Each set of weights on a set of rows is one look."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from holdout_guard.data.lookup import Sample
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model
from holdout_guard.service.backend import LookRequest
from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.backlog import Learning
from holdout_guard.watcher.conditions import deciding_scores
from holdout_guard.watcher.fitted_models import Fitted, Output, TrainingRows
from holdout_guard.watcher.looks import ObservedScore
from holdout_guard.watcher.patches import Call
from holdout_guard.watcher.set_names import SetNames
from holdout_guard.watcher.tables import Found, Tables
from holdout_guard.watcher.variables import numbers_in, roles_of

_MOST_RECENT = 8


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

    @property
    def is_called_test(self) -> bool:
        """Whether the script's names or its call say that the rows are the test set."""
        return self.seen.used_for == "test" or roles_of(self.names) == {"test"}


class Networks:
    """What a script did with its networks."""

    def __init__(self, tables: Tables, names: SetNames) -> None:
        self._tables, self._names = tables, names
        self._fitted: dict[str, Fitted] = {}
        self._training: dict[Hashable, tuple[TrainingRows, ...]] = {}
        """For each architecture that was trained, its latest rows if they are known."""
        self._trained_at: dict[Hashable, int] = {}
        """For each architecture, the number of the call in which it was last seen in training."""
        self._trained_on: set[Hashable] = set()
        self._untrained: list[NetworkPass] = []
        """Passes of networks that were not trained so far. They may be feature extraction."""
        self.recent: deque[NetworkPass] = deque(maxlen=_MOST_RECENT)

    def trained(self, seen: obs.Training, time: int) -> None:
        """Remember a training, and count the earlier evaluations of that architecture."""
        network, training = seen.network, tuple[TrainingRows, ...]()
        if seen.rows:
            self._trained_on.add(seen.rows.key)
            sample = Sample.of(seen.rows.y, seen.rows.X)
            if sample.labels is not None:
                found = self._tables.learn(Learning("fit", _model(network), sample, time))
                training = (TrainingRows(sample.without_features(), "fit", found),)
        self._training[network.architecture] = training
        self._trained_at[network.architecture] = time
        for earlier in self._untrained[:]:
            if self._was_trained(earlier.seen):
                self._untrained.remove(earlier)
                self.count(earlier)

    def evaluated(self, seen: obs.NetworkEvaluation, call: Call, time: int) -> None:
        """Count an evaluation. Bare predictions count if the script has their rows' labels."""
        rows, network, frames = seen.rows, seen.network, call.script_frames
        training = self._training.get(network.architecture, ())
        fitted = self._fitted.setdefault(
            network.weights, Fitted(_model(network), {}, None, training)
        )
        sample = Sample.of(rows.y, rows.X)
        names = {*self._names.of(frames, rows.objects, sample), *rows.names}
        found, is_look = self._find(sample, fitted), seen.is_scored
        if not is_look and not found and roles_of(names) & {"test", "validation"}:
            labelled = self._names.labels_for(frames, rows.count, None, names)
            if labelled:
                found, is_look = self._tables.find(Sample.of(labelled[1])), True
        before = numbers_in(frames) if seen.numbers_before is None else seen.numbers_before
        request = LookRequest("observed", call.name, call.place)
        self.recent.append(new := NetworkPass(seen, fitted, found, names, before, request, time))
        if not is_look and not found:
            return
        if self._was_trained(seen) or (self._tables.ledger.enforcing and not self._training):
            self.count(new)
        else:
            self._untrained.append(new)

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
        elif rows.key not in self._trained_on and roles_of(done.names) != {"training"}:
            scored = self._tables.sets.get(rows.key, rows.count)
            scored.note(weights, done.names, done.seen.used_for)
            ledger, model = self._tables.ledger, done.fitted.model
            scored.add(lambda: ledger.unlisted(rows.count).look(done.request, model, weights))
            self._tables.sets.record_if_test(scored, eagerly=ledger.enforcing)

    def latest(self, rows: int) -> NetworkPass | None:
        """Return the last pass over this many rows, which a metric's predictions are taken from."""
        return next((each for each in reversed(self.recent) if each.seen.rows.count == rows), None)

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
            rows = done.seen.rows.count
            scored.add(lambda: self._tables.ledger.unlisted(rows).record_selection(model))

    def checkpointed(self, call: Call) -> None:
        """Record a selection if a checkpoint was saved because a score beat a record.

        Only an evaluation of the latest weights can have given the score, and only if they were not
        trained since. Of those it is the last before which the script did not yet have the score.
        """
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

    def finish(self) -> None:
        """Count the passes of a script that trained nothing, and so only evaluates."""
        if not self._training:
            for each in self._untrained:
                self.count(each)

    def _was_trained(self, seen: obs.NetworkEvaluation) -> bool:
        architectures = (seen.network.architecture, *seen.parts)
        return seen.by_framework or any(each in self._training for each in architectures)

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
