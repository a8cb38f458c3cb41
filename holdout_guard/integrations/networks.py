"""What the frameworks for neural networks share: batches, outputs and a checkpoint's identity."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.integrations.framework import ModelOutput, OutputKind
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model
from holdout_guard.metrics import probabilities
from holdout_guard.metrics.tasks import Multiclass, Task
from holdout_guard.progress import with_progress

BATCH_ROWS = 32
"""The rows in a batch of images, texts or other large rows. It is small enough for any device."""
_MOST_BATCH_ROWS, _BATCH_NUMBERS = 1024, 2**15


def batch_ranges(rows: int, size: int = BATCH_ROWS) -> Iterator[range]:
    """Yield the positions of each batch's rows, while a terminal shows the progress."""
    starts = range(0, rows, size)
    batches = (range(start, min(start + size, rows)) for start in starts)
    return with_progress(batches, "Predicting", len(starts))


def batch_size_for(array: Any) -> int:
    """Return how many rows of an array or a tensor go into a batch: more if they are narrow."""
    width = max(1, int(np.prod(array.shape[1:])))
    return min(_MOST_BATCH_ROWS, max(BATCH_ROWS, _BATCH_NUMBERS // width))


def is_lazy(X: Any) -> bool:
    """Return whether X gives its rows one at a time, as a torch or Hugging Face data set does."""
    return not (hasattr(X, "__array__") or hasattr(X, "toarray") or isinstance(X, list | tuple))


def numbers_in(X: Any, what: str) -> NDArray[Any]:
    """Return X as an array of numbers, or raise `BadInput`. `what` names the kind of model."""
    values = np.asarray(containers.untensored(containers.as_dense(X)))
    if values.dtype.kind not in "biuf":
        raise needs_numbers(what)
    return values


def needs_numbers(what: str) -> BadInput:
    """Return the error for rows that a network cannot take, such as texts or paths."""
    return BadInput(
        f"{what} takes numbers, and X holds other values. Pass transform= with a function that "
        "turns X into numbers."
    )


def network_output(values: Any, kind: OutputKind, task: Task, classes: Any = None) -> ModelOutput:
    """Return a network's output. `kind` says what its numbers are, in a task with classes."""
    if values.dtype.kind != "f":
        is_one_hot = isinstance(task, Multiclass) and values.ndim == 2 and values.shape[1] > 1
        return ModelOutput("probabilities" if is_one_hot else "labels", values)
    table = values.reshape(len(values), -1)
    if not probabilities.is_large(table.shape):
        table = table.astype(np.float64)
    may_be_classes = task.rules.task_origin == "guessed" and table.shape[1] > 1
    if isinstance(task, Multiclass) or task.name == "multilabel" or may_be_classes:
        return ModelOutput(kind, table, classes, precision=np.float64)
    return ModelOutput("labels", values)


def checkpoint_identity(name: str, configuration: Any, weights: Iterable[NDArray[Any]]) -> Model:
    """Return a network's identity. Two checkpoints of one configuration are two models."""
    digest = xxhash.xxh3_128()
    for array in weights:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return Model(name, parameters.digest(name, configuration, digest.hexdigest()), has_weights=True)
