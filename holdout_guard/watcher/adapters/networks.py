"""What the adapters of deep-learning frameworks share. It imports NumPy only within functions."""

import functools
import hashlib
import math
import os
import zlib
from collections.abc import Callable, Iterable, Set
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.patches import Call, Patches, Reader, dispatch

_WEIGHTS_SAMPLED, _COLUMNS_SAMPLED = 4096, 64
_LEAST_DISTINCT = 0.9
MOST_PREDICTIONS = 2**22
"""How many values of one evaluation's output are kept."""
MOST_ROWS_HASHED = 2**18
"""How many training rows are remembered, to know them when they are scored."""


def is_first_process() -> bool:
    """Return False in the further processes of a distributed run, of which only one records."""
    return all(os.environ.get(name, "0") in ("0", "-1") for name in ("RANK", "LOCAL_RANK"))


def announce(name: str, read: Reader) -> None:
    """Pass observations to the watch that belong to no single call of the script's."""
    dispatch(Call(read, name, lambda: None, (), {}))


def wrap(patches: Patches, cls: type, name: str, around: Callable[..., Any]) -> None:
    """Replace a method by `around`, which is given the original and then the arguments.

    Unlike `Patches.methods`, this leaves the calls within the method visible to the watch.
    """
    owner = next(each for each in cls.__mro__ if name in vars(each))
    original = vars(owner)[name]

    @functools.wraps(original)
    def hook(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    patches.replace(owner, name, hook)


def checkpoint(_: Call) -> Iterable[obs.Observation]:
    """Describe a call that saves or copies a network's weights."""
    return [obs.Checkpoint()]


def network_of(name: str, weights: Iterable[Any]) -> obs.Network:
    """Describe a network by its tensors, of each of which up to 8,192 spread values are hashed."""
    tensors = list({id(each): each for each in weights}.values())
    digests = []
    for tensor in tensors:
        flat = tensor.reshape(-1)
        sampled = as_array(flat[:: max(1, len(flat) // _WEIGHTS_SAMPLED)])
        digests.append(hashlib.sha256(sampled.tobytes()).digest())
    architecture = tuple(sorted(tuple(each.shape) for each in tensors))
    return obs.Network(name, architecture, hashlib.sha256(b"".join(sorted(digests))).hexdigest())


def row_hashes(features: Any) -> list[int]:
    """Return a hash of each row of an array. Their sum is a key for the rows in any order."""
    flat = features.reshape(len(features), -1)
    sampled = as_array(flat[:, :: max(1, flat.shape[1] // _COLUMNS_SAMPLED) | 1])
    if sampled.dtype.kind == "O":
        sampled = sampled.astype(str)
    return [zlib.crc32(row.tobytes()) for row in sampled]


def lie_within(hashes: Iterable[int], count: int, trained: Set[int]) -> bool:
    """Return whether the `count` rows with these hashes are all among the training rows.

    Rows that often repeat each other would repeat training rows by chance, so they show nothing.
    """
    distinct = set(hashes)
    return len(distinct) > _LEAST_DISTINCT * count and distinct <= trained


def as_array(tensor: Any) -> Any:
    """Return any framework's tensor as a NumPy array."""
    import numpy as np

    if hasattr(tensor, "detach"):
        # NumPy has no bfloat16.
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    return np.asarray(tensor)


def predictions_in(result: Any) -> Any:
    """Return a copy of a network's output as an array, or None unless it is a vector or a table."""
    is_table = getattr(result, "ndim", 0) in (1, 2) and math.prod(result.shape) <= MOST_PREDICTIONS
    return as_array(result).copy() if is_table else None


def is_loosely_test(dataset: Any) -> bool:
    """Return whether a data set says `train=False`, but is no published one that can be downloaded.

    In a script's own class, that flag often just turns augmentation off.
    """
    return getattr(dataset, "train", None) is False and not hasattr(dataset, "download")


def split_names(dataset: Any) -> list[str]:
    """Return the name that a data set has for its split, as in `split="test"` or `train=False`."""
    if getattr(dataset, "train", None) is False:
        return ["test"]
    split = getattr(dataset, "split", None)
    # Both parts of Hugging Face's `train_test_split` keep the name "train".
    return [] if split is None or callable(split) or str(split) == "train" else [str(split)]
