"""PyTorch modules. The registry loads this file only after the user has imported torch."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.integrations import networks
from holdout_guard.integrations.framework import Framework, ModelOutput, OutputKind
from holdout_guard.integrations.torch_outputs import OutputTracer
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.tasks import Task

_WHAT = "A PyTorch module"


class PyTorch(Framework):
    """A `torch.nn.Module`. One with a `predict` method of its own is used through that instead."""

    def handles(self, model: Any) -> bool:
        return isinstance(model, torch.nn.Module) and not hasattr(model, "predict")

    def predict(self, model: Any, X: Any, task: Task, *, with_scores: bool) -> ModelOutput:
        module = _uncompiled(model)
        values, kind = run_in_batches(module, batches_of(X), self.forward_of(module))
        return networks.network_output(values, kind, task)

    def forward_of(self, module: Any) -> Callable[..., Any]:
        """Return the function that gives the module's output for a batch."""
        forward: Callable[..., Any] = module
        return forward

    def identify(self, model: Any) -> Model:
        module = _uncompiled(model)
        layers = [
            (name, type(layer).__name__, _settings_of(layer))
            for name, layer in module.named_modules()
        ]
        tensors = (value for value in module.state_dict().values() if torch.is_tensor(value))
        return networks.checkpoint_identity(type(module).__name__, layers, map(_bytes_of, tensors))


def batches_of(X: Any) -> Iterator[Any]:
    """Yield X in batches, each a tensor or a dict of tensors. A data set is read batch by batch."""
    if networks.is_lazy(X) or (isinstance(X, list | tuple) and isinstance(X[0], Mapping)):
        for rows in networks.batch_ranges(len(X)):
            items = [_without_label(X[row]) for row in rows]
            yield torch.utils.data.default_collate(items)
        return
    values = X if torch.is_tensor(X) else networks.numbers_in(X, _WHAT)
    for rows in networks.batch_ranges(len(values), networks.batch_size_for(values)):
        batch = values[rows.start : rows.stop]
        yield batch.clone() if torch.is_tensor(batch) else torch.tensor(np.ascontiguousarray(batch))


def _without_label(item: Any) -> Any:
    """Return the x of an item (x, y) or (x,), with its lists of numbers as tensors."""
    item = item[0] if isinstance(item, tuple) else item
    if isinstance(item, Mapping):
        return {name: _as_tensor(value) for name, value in item.items()}
    return _as_tensor(item)


def _as_tensor(value: Any) -> Any:
    """Return numbers as a tensor, and text as it is. Raise `BadInput` for anything else."""
    if torch.is_tensor(value) or isinstance(value, str):
        return value
    if not isinstance(value, np.ndarray | np.number | list | tuple | int | float):
        raise networks.needs_numbers(_WHAT)
    return torch.tensor(networks.numbers_in(value, _WHAT))


def run_in_batches(
    module: Any, batches: Iterable[Any], forward: Callable[..., Any]
) -> tuple[NDArray[Any], OutputKind]:
    """Run a module without gradients and in evaluation mode. Return its output and kind."""
    pieces: list[NDArray[Any]] = []
    kind: OutputKind = "unknown"
    tracer = OutputTracer()
    with in_evaluation_mode(module), torch.no_grad():
        for batch in batches:
            with nullcontext() if pieces else tracer:
                returned = _call(module, forward, batch)
            has_logits = isinstance(returned, Mapping) and "logits" in returned
            output = returned["logits"] if has_logits else returned
            if not torch.is_tensor(output):
                raise BadInput(
                    "The module must return one tensor. Pass a function of X that calls the "
                    "module and returns the tensor to score."
                )
            if not pieces:
                kind = "logits" if has_logits else tracer.kind_of(output)
            values = np.atleast_1d(containers.untensored(output))
            if pieces and values.ndim < pieces[0].ndim:
                values = values[None]  # squeeze() has dropped the axis of a last, single row.
            pieces.append(values)
    return np.concatenate(pieces), kind


def _call(module: Any, forward: Callable[..., Any], batch: Any) -> Any:
    """Call `forward` on a batch. A dict's columns go to the arguments that have their names."""
    if not isinstance(batch, Mapping):
        return forward(_on_device_of(module, batch))
    names = inspect.signature(getattr(forward, "forward", forward)).parameters
    if named := {name: value for name, value in batch.items() if name in names}:
        return forward(**{name: _on_device_of(module, value) for name, value in named.items()})
    if len(batch) != 1:
        raise BadInput(
            f"The rows have the columns {list(batch)}, and the module's forward takes "
            f"{list(names)}. Make its input from X with transform=."
        )
    return forward(_on_device_of(module, *batch.values()))


def _on_device_of(module: Any, inputs: Any) -> Any:
    """Return a tensor with the device and the type of the module's weights.

    Integers stay integers if the module has an embedding, which needs them as indices.
    """
    if not torch.is_tensor(inputs):
        raise networks.needs_numbers(_WHAT)
    weight = next(module.parameters(), None)
    if weight is None:
        return inputs
    embedding = torch.nn.Embedding | torch.nn.EmbeddingBag
    embeds = any(isinstance(layer, embedding) for layer in module.modules())
    keeps_type = embeds and not inputs.is_floating_point()
    return inputs.to(weight.device, inputs.dtype if keeps_type else weight.dtype)


@contextmanager
def in_evaluation_mode(module: Any) -> Iterator[None]:
    """Put the module in evaluation mode, and afterwards restore each layer's own mode."""
    was_training = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in was_training.items():
            layer.training = training


def _uncompiled(module: Any) -> Any:
    """Return the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def _settings_of(layer: Any) -> list[tuple[str, Any]]:
    """Return a layer's public attributes that are numbers or texts, such as a dropout rate."""
    return sorted(
        (name, value)
        for name, value in vars(layer).items()
        if isinstance(value, int | float | str) and name != "training" and not name.startswith("_")
    )


def _bytes_of(tensor: torch.Tensor) -> NDArray[np.uint8]:
    """Return a tensor's content, which is the same on every device."""
    plain = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return plain.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
