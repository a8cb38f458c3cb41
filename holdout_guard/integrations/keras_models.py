"""Keras models, on any backend. The registry loads this file only after Keras was imported."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from holdout_guard.errors import BadInput
from holdout_guard.integrations import networks
from holdout_guard.integrations.framework import Framework, ModelOutput, OutputKind
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.tasks import Task

_WHAT = "A Keras model"


class Keras(Framework):
    """A `keras.Model` with one output."""

    def handles(self, model: Any) -> bool:
        return isinstance(model, sys.modules["keras"].Model)

    def predict(self, model: Any, X: Any, task: Task, *, with_scores: bool) -> ModelOutput:
        pieces = [model.predict_on_batch(batch) for batch in _batches_of(X)]
        if not isinstance(pieces[0], np.ndarray):
            raise BadInput(
                "The model must have one output. Pass a function of X that calls the model and "
                "returns the output to score."
            )
        return networks.network_output(np.concatenate(pieces), _output_kind(model), task)

    def identify(self, model: Any) -> Model:
        # Layers' names are left out, since Keras numbers them anew for each model of a process.
        layers = [(type(layer).__name__, _activation_of(layer)) for layer in model.layers]
        return networks.checkpoint_identity(type(model).__name__, layers, model.get_weights())

    def params(self, model: Any) -> dict[str, Any]:
        return {}


def _batches_of(X: Any) -> Iterator[Any]:
    """Yield X in batches, each an array or, for a data set of several columns, a dict of arrays."""
    if not networks.is_lazy(X):
        values = networks.numbers_in(X, _WHAT)
        for rows in networks.batch_ranges(len(values), networks.batch_size_for(values)):
            yield np.array(values[rows.start : rows.stop])
        return
    for rows in networks.batch_ranges(len(X)):
        items = [item[0] if isinstance(item, tuple) else item for item in (X[row] for row in rows)]
        if not isinstance(items[0], Mapping):
            yield networks.numbers_in(items, _WHAT)
            continue
        columns = {
            name: networks.numbers_in([item[name] for item in items], _WHAT) for name in items[0]
        }
        yield columns if len(columns) > 1 else columns.popitem()[1]


def _output_kind(model: Any) -> OutputKind:
    """Return what the model's last activation says of its output, or else what its loss says."""
    last = _last_layer(model)
    activation = _activation_of(last)
    if activation in ("softmax", "sigmoid"):
        return "probabilities"
    from_logits = getattr(getattr(model, "loss", None), "from_logits", None)
    if from_logits is not None:
        return "logits" if from_logits else "probabilities"
    is_linear = activation == "linear" and isinstance(last, sys.modules["keras"].layers.Dense)
    return "logits" if is_linear or activation == "log_softmax" else "unknown"


def _last_layer(model: Any) -> Any:
    """Return the layer that gives the model's output, or None if only its `call` could tell."""
    keras = sys.modules["keras"]
    if isinstance(model, keras.Sequential):
        return _last_layer(model.layers[-1])
    if isinstance(model, keras.Function):  # A model of the functional API
        return _last_layer(model.operations[-1])
    return None if isinstance(model, keras.Model) else model


def _activation_of(layer: Any) -> str | None:
    """Return the name of a layer's activation function, or None if it has none."""
    if isinstance(layer, sys.modules["keras"].layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", None)
