"""The adapter for Keras. Every evaluation passes through `Model.evaluate`, also within `fit`."""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from types import ModuleType
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import networks
from holdout_guard.watcher.adapters.pytorch import loops
from holdout_guard.watcher.patches import Adapter, Call, Patches

_fitting: ContextVar[dict[str, Any]] = ContextVar("fitting")
"""The arguments of the `fit` that is running."""
_trained_hashes: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()
"""For each model, the hashes of the rows that it was last fitted on."""


def _fit(fit: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run `fit`, and report its training and any checkpoint that its callbacks chose."""
    given = dict(zip(list(inspect.signature(fit).parameters)[1:], args, strict=False)) | kwargs
    networks.announce("fit", lambda _: _training(model, given))
    token = _fitting.set(given)
    try:
        with loops.paused():
            return fit(model, *args, **kwargs)
    finally:
        _fitting.reset(token)
        networks.announce("fit", lambda _: _selection(given))


def _training(model: Any, given: dict[str, Any]) -> Iterator[obs.Observation]:
    first = _first_array(given.get("x"))
    hashes = [] if first is None else networks.row_hashes(first[: networks.MOST_ROWS_HASHED])
    _trained_hashes[model] = set(hashes)
    yield obs.Training(_network(model), _rows(given.get("x"), given.get("y")))


def _selection(given: dict[str, Any]) -> Iterator[obs.Observation]:
    """Describe a callback that kept the best weights by `validation_data`, or stopped by it."""
    callbacks, data = sys.modules["keras"].callbacks, given.get("validation_data")
    for each in given.get("callbacks") or ():
        keeps = isinstance(each, callbacks.ModelCheckpoint) and each.save_best_only
        stops = isinstance(each, callbacks.EarlyStopping) and (
            each.restore_best_weights or each.stopped_epoch
        )
        if data is not None and (keeps or stops) and each.monitor.startswith("val_"):
            yield obs.CheckpointChoice(
                _rows(data[0] if isinstance(data, list | tuple) else data).key
            )


def _evaluate(call: Call) -> Iterator[obs.Observation]:
    """Describe `evaluate`. The rows of `validation_split` are training rows, and no look."""
    is_in_fit = call.kwargs.get("_use_cached_eval_dataset")
    if not is_in_fit or _fitting.get({}).get("validation_data") is not None:
        yield obs.NetworkEvaluation(
            _network(call.instance),
            _rows(*call.leading(2), model=call.instance),
            used_for="validation" if is_in_fit else None,
            by_framework=True,
        )


def _predict(call: Call) -> Iterator[obs.Observation]:
    rows = _rows(call.leading(1)[0], model=call.instance)
    if not rows.count:
        rows = replace(rows, count=len(call.result))
    if rows.count > 1:
        models = [each for each in call.instance.layers if hasattr(each, "layers")]
        parts = [_architecture(each) for each in models]
        predicted = networks.predictions_in(call.result)
        yield obs.NetworkEvaluation(
            _network(call.instance), rows, is_scored=False, parts=parts, predicted=predicted
        )


def _network(model: Any) -> obs.Network:
    to_numpy = sys.modules["keras"].ops.convert_to_numpy
    weights = [
        each.value if hasattr(each.value, "detach") else to_numpy(each) for each in model.weights
    ]
    network = networks.network_of(type(model).__name__, weights)
    return replace(network, architecture=_architecture(model), label=model.name)


def _architecture(model: Any) -> tuple[str, ...]:
    """Return the classes of a model's layers. One that `fit` is yet to build has no weights."""
    return tuple(type(layer).__name__ for layer in model.layers)


def _inputs(x: Any) -> Sequence[Any]:
    return list(x.values()) if isinstance(x, dict) else x if isinstance(x, list | tuple) else [x]


def _first_array(x: Any) -> Any:
    """Return a model's first input as an array, or None if it is sparse, or a data set."""
    first = _inputs(x)[0]
    is_dense = hasattr(first, "shape") and not hasattr(first, "tocsr")
    return networks.as_array(first) if is_dense else None


def _rows(x: Any, y: Any = None, *, model: Any = None) -> obs.Rows:
    """Describe arrays by their content, and a data set or a generator by its identity."""
    inputs, first = _inputs(x), _first_array(x)
    objects = [x, y, getattr(x, "dataset", None)]
    if first is None:
        names = [name for each in objects for name in networks.split_names(each)]
        count = getattr(x, "samples", 0) if y is None else len(y)
        return obs.Rows(id(x), count if isinstance(count, int) else 0, None, y, objects, names)
    X = inputs[0] if first.ndim == 2 and len(inputs) == 1 else None
    hashes = networks.row_hashes(first)
    # With several inputs, the first alone does not tell one row from another.
    trained = _trained_hashes.get(model) if model is not None and len(inputs) == 1 else None
    were_trained_on = networks.lie_within(hashes, len(first), trained or set())
    return obs.Rows(sum(hashes), len(first), X, y, objects, were_trained_on=were_trained_on)


def _patch(patches: Patches, keras: ModuleType) -> None:
    if networks.is_first_process():
        networks.wrap(patches, keras.Model, "fit", _fit)
        saving = dict.fromkeys(("save", "save_weights", "get_weights"), networks.checkpoint)
        patches.methods(keras.Model, {"evaluate": _evaluate, "predict": _predict, **saving})


ADAPTER: Adapter = {"keras": _patch}
