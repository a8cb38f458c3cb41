"""Remembers the script's fitted models and their outputs, to find the model behind a score."""

import math
import weakref
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.lookup import Positions, Sample, array_of, equal, follows, rows_of
from holdout_guard.data.sources import containers
from holdout_guard.data.sources.column_view import spread, view_of
from holdout_guard.integrations import models, pipelines
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model, Use
from holdout_guard.watcher.observations import Description, OutputKind, Predicts
from holdout_guard.watcher.script_splits import KnownRows

T = TypeVar("T")

_MOST_OUTPUTS, _FEWEST_OUTPUTS, _MOST_CELLS = 1024, 8, 2**25
"""How many outputs are remembered: 1,024, or only 8 while they hold over `_MOST_CELLS` values."""
_MOST_FEATURES = 16
"""How many distinct feature tables of recent fits are kept alive."""
_MOST_DERIVED, _MOST_UNKNOWN = 32, 4
"""How many recent outputs a score may be derived from, as by a threshold.

The second limit is for outputs of unwatched models. Older outputs must match exactly.
"""


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows that a model learnt from, with their positions in each table that had them then."""

    sample: Sample
    use: Use
    found: dict[KnownRows, Positions]
    predicts: Predicts = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """One fit of one estimator. `model` is None for predictions whose maker was not seen."""

    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    classes: NDArray[Any] | None = None
    training: tuple[TrainingRows, ...] = ()
    rows_seen: int | None = None
    """The number of fitted rows that the model reports, if its fit was not watched."""
    out_of_fold: bool = False
    steps: tuple[Model, ...] = ()
    """A pipeline's steps, or else the model alone."""


@dataclass(frozen=True, eq=False)
class Output:
    """What a fitted model gave for some rows."""

    fitted: Fitted
    kind: OutputKind
    values: NDArray[Any]
    returned: Any = None
    forms: tuple[Any, ...] = ()
    """The features that it was made from: as the model got them, then before any transformer."""
    transformers: tuple[Model, ...] = ()
    """The transformers that the features went through before the model got them."""

    @cached_property
    def features(self) -> bytes:
        """A digest of the first rows of the features, which differs between two preparations."""
        return _quick_digest(self.forms[-1]) if self.forms else b""

    @cached_property
    def owners(self) -> frozenset[object]:
        """Keys that identify the model behind this output. Outputs that share a key share a model.

        One key includes the transformers and one leaves them out, so that a pipeline matches its
        steps applied by hand. The set is empty if the model is unknown.
        """
        if self.fitted.model is None:
            return frozenset()
        given = _quick_digest(self.forms[0]) if self.transformers else self.features
        steps = self.fitted.steps
        return frozenset({((*self.transformers, *steps), self.features), (steps, given)})

    def gave(self, shown: NDArray[Any], rows: Positions | None, *, exactly: bool) -> bool:
        """Return whether `shown` came from this output, or from its `rows` if those are given.

        With `exactly`, `shown` must equal the values, one of their first 100 columns, or their
        argmax. Otherwise it may also be derived from one of those, as by a threshold.
        """
        values = self.values if rows is None else self.values[rows]
        if len(values) != len(shown):
            return False
        if equal(values, shown):
            return True
        if exactly and values.ndim == 1:
            return False
        if shown.ndim == 2:
            return not exactly and values.ndim == 1 and follows(values, shown.argmax(axis=1))
        columns = [values] if values.ndim == 1 else [*values.T[:100], values.argmax(axis=1)]
        if any(equal(column, shown) for column in columns):
            return True
        return not exactly and any(follows(column, shown) for column in columns)


def _quick_digest(features: Any) -> bytes:
    """Return a digest of the first 8 rows of the features, in up to 4,096 columns."""
    if (X := rows_of(features)) is None:
        return b""
    view = view_of(containers.take(X, np.arange(min(8, containers.length(X)))))
    return view.digest(spread(view.width, 4096)).tobytes()


class ByObject(Generic[T]):
    """A mapping keyed by the identity of the script's objects, which it does not keep alive.

    An object that allows no weak reference is not stored.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, key: Any) -> T | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry and entry[0]() is key else None

    def set(self, key: Any, value: T) -> None:
        entries, place = self._entries, id(key)
        if type(key).__weakrefoffset__:
            entries[place] = weakref.ref(key, lambda _: entries.pop(place, None)), value


def identify(estimator: Any, description: Description | None) -> Model:
    """Return the model's name and digest, from the adapter's description if there is one."""
    if description is None:
        return models.identify(estimator)
    name = description[0]
    return Model(name, parameters.digest(name, sorted(_stored(description).items())))


def _stored(description: Description) -> dict[str, Any]:
    return parameters.store_all("params", description[1])


def _plain_settings(estimator: Any) -> list[dict[str, Any]]:
    """Return each step's public numbers and strings, which are quicker to read than its digest."""
    return [
        {
            name: value
            for name, value in getattr(step, "__dict__", {}).items()
            if name == name.strip("_") and isinstance(value, str | int | float | np.generic)
        }
        for step in pipelines.steps(estimator)
    ]


class Models:
    """The script's models, their recent outputs, and what its transformers made from what."""

    def __init__(self) -> None:
        self._training: ByObject[tuple[TrainingRows, ...]] = ByObject()
        self._fitted: ByObject[Fitted | None] = ByObject()
        self._settings: ByObject[list[dict[str, Any]]] = ByObject()
        self._sources: ByObject[tuple[Any, tuple[Model, ...]]] = ByObject()
        self._descriptions: ByObject[Description] = ByObject()
        self._outputs: deque[tuple[Output, int]] = deque()
        self._cells = 0
        self._features: deque[tuple[Any, dict[TrainingRows, Sample]]] = deque(maxlen=_MOST_FEATURES)

    def fit(self, estimator: Any, training: tuple[TrainingRows, ...], *, incremental: bool) -> None:
        """Remember the rows that an estimator was fitted on.

        After an incremental fit, one earlier batch with held-out rows is kept too, as proof of the
        leak.
        """
        chosen = pipelines.best_estimator(estimator)
        kept = [
            each
            for each in (self._training.get(chosen) or () if incremental else ())
            if any(table.held[rows[rows >= 0]].any() for table, rows in each.found.items())
        ]
        self._training.set(chosen, (*kept[:1], *training))
        self.changed(estimator)
        if (last := pipelines.steps(chosen)[-1]) is not chosen:
            # A pipeline's last step stands for the pipeline that fitted it.
            self._fitted.set(last, self.fitted(chosen))

    def describe(self, estimator: Any, description: Description) -> None:
        """Remember the name and parameters of a model that cannot list them itself."""
        self._descriptions.set(estimator, description)

    def known(self, estimator: Any) -> Fitted | None:
        """Return the estimator's current fit, or None if it has not been used since it changed."""
        return self._fitted.get(pipelines.best_estimator(estimator))

    def changed(self, estimator: Any) -> None:
        """Forget what was known of an estimator's parameters and state."""
        self._fitted.set(pipelines.best_estimator(estimator), None)

    def fitted(self, estimator: Any) -> Fitted:
        """Return the estimator's current fit. It is the same object until the estimator changes."""
        chosen = pipelines.best_estimator(estimator)
        fitted, settings = self._fitted.get(chosen), _plain_settings(chosen)
        # A script may assign to a parameter, as in `knn.n_neighbors = k`, and no call shows that.
        was_assigned_to = self._settings.get(chosen) not in (None, settings)
        self._settings.set(chosen, settings)
        if fitted and was_assigned_to:
            is_same = fitted.model == identify(chosen, self._descriptions.get(chosen))
            fitted = fitted if is_same else None
        if fitted is None:
            training = self._training.get(chosen)
            description = self._descriptions.get(chosen)
            model, steps = identify(chosen, description), pipelines.steps(chosen)
            fitted = Fitted(
                model,
                _stored(description) if description else models.params_of(chosen),
                array_of(getattr(chosen, "classes_", None)),
                training or (),
                None if training else models.rows_seen(chosen),
                steps=(model,) if steps[0] is chosen else tuple(map(models.identify, steps)),
            )
            self._fitted.set(chosen, fitted)
        return fitted

    def transformed(self, transformer: Any, X: Any, result: Any) -> None:
        """Remember what a transformer's result was made from."""
        source, before = self._sources.get(X) or (X, ())
        if result is not source and result is not X:
            steps = map(models.identify, pipelines.steps(transformer))
            self._sources.set(result, (source, (*before, *steps)))

    def forms(self, X: Any) -> tuple[Any, ...]:
        """Return X, followed by the features that transformers made it from, if there are any."""
        known = self._sources.get(X)
        return (X,) if known is None else (X, known[0])

    def output(self, model: Any, kind: OutputKind, values: Any, returned: Any, X: Any) -> Output:
        """Return the record of what a model gave for X. `keep` remembers it."""
        _, transformers = self._sources.get(X) or (X, ())
        return Output(self.fitted(model), kind, values, returned, self.forms(X), transformers)

    def keep(self, output: Output) -> Output:
        """Remember an output. The oldest are forgotten once they take much memory."""
        last = self._outputs[0][0].forms if self._outputs else ()
        new = [X for X in output.forms if not any(X is each for each in last)]
        cells = output.values.size + sum(
            getattr(X, "nnz", None) or math.prod(getattr(X, "shape", ())) for X in new
        )
        self._outputs.appendleft((output, cells))
        self._cells += cells
        while len(self._outputs) > (
            _FEWEST_OUTPUTS if self._cells > _MOST_CELLS else _MOST_OUTPUTS
        ):
            self._cells -= self._outputs.pop()[1]
        return output

    def returned(self, given: Any, shown: NDArray[Any]) -> Output | None:
        """Return the remembered output that is the object `given`, or of which that is a view."""
        base = getattr(given, "base", None) if isinstance(given, np.ndarray) else None
        for output, _ in self._outputs:
            same = output.returned is given or (base is not None and output.returned is base)
            if (
                same
                and len(output.values) == len(shown)
                and output.gave(shown, None, exactly=False)
            ):
                return output
        return None

    def has_given(self, values: NDArray[Any], latest: Output) -> bool:
        """Return whether these values are, or derive from, any output other than `latest`."""
        earlier = (o for o, _ in self._outputs if o is not latest)
        return any(o.gave(values, None, exactly=False) for o in earlier)

    def was_fitted_on(self, labels: NDArray[Any]) -> bool:
        """Return whether a recent fit had these labels, in any encoding."""
        known = (each.labels for _, fits in self._features for each in fits.values())
        return any(y is not None and len(y) == len(labels) and follows(y, labels) for y in known)

    def keep_features(self, trained: TrainingRows, sample: Sample) -> None:
        """Remember a fit's features. A loop may make new ones for each, so old ones are dropped."""
        if not self._features or self._features[-1][0] is not sample.forms[0]:
            self._features.append((sample.forms[0], {}))
        self._features[-1][1][trained] = sample

    def training_sample(self, fitted: Fitted) -> Sample | None:
        """Return the labelled rows that a model was fitted on, or None if they were dropped."""
        known = (fits.get(each) for each in fitted.training[:1] for _, fits in self._features)
        return next(filter(None, known), None)

    def trace(self, shown: NDArray[Any], length: int, rows: Positions | None) -> Output | None:
        """Return the latest output with `length` rows that `shown` came from, or None.

        If `rows` is given, `shown` covers only those rows of the output.
        """
        outputs = [output for output, _ in self._outputs if len(output.values) == length]
        for age, output in enumerate(outputs):
            recent = age < (_MOST_DERIVED if output.fitted.model else _MOST_UNKNOWN)
            if output.gave(shown, rows, exactly=not recent):
                return output
        if rows is None and shown.dtype.kind == "f":
            # Another library's model may show its labels first, and its probabilities later.
            numbers = Output(Fitted(), "other", shown)
            for output in islice((o for o in outputs if not o.fitted.model), _MOST_UNKNOWN):
                if numbers.gave(output.values, None, exactly=False):
                    return output
        return None
