"""The data source for a map-style PyTorch data set. It never imports torch itself."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from holdout_guard.data.sources import containers
from holdout_guard.data.sources.hugging_face import LABEL_NAMES, as_matrix
from holdout_guard.data.sources.protocol import DataSource, Manifest, SourceRequest
from holdout_guard.errors import Argument, BadInput
from holdout_guard.progress import with_progress

_ITEMS_READ_TWICE = 64


class TorchSource(DataSource):
    """A data set whose items are (x, y), or dicts with a label. A row's id is its position."""

    kind = "torch"

    def __init__(self, dataset: Any, request: SourceRequest) -> None:
        self._dataset, self._request = dataset, request
        self._target = request.roles.target

    @classmethod
    def open(cls, data: Any, request: SourceRequest) -> Self | None:
        library = sys.modules.get("torch.utils.data")
        if library is None or containers.is_container(data):
            return None
        if isinstance(data, library.DataLoader):
            raise BadInput(f"{request.argument} is a DataLoader. Pass its .dataset.")
        is_sized = hasattr(data, "__len__") and hasattr(data, "__getitem__")
        if isinstance(data, library.IterableDataset) or (
            isinstance(data, library.Dataset) and not is_sized
        ):
            raise BadInput(
                f"{request.argument} is a streaming data set, whose rows cannot be read again by "
                "position. Pass a data set with __len__ and __getitem__."
            )
        # PyTorch's loaders take any object with those two methods, of whatever class.
        is_other = isinstance(data, str | bytes | Mapping) or hasattr(data, "__array__")
        return cls(data, request) if is_sized and not is_other and _is_dataset(data) else None

    def manifest(self) -> Manifest:
        positions, hashes, labels = range(len(self._dataset)), [], []
        for position in with_progress(positions, "Hashing rows", len(positions)):
            features, label = self._item(position)
            hashes.append(_hash(features))
            labels.append(np.asarray(containers.untensored(label)).tolist())
        probed = positions[:: max(1, len(positions) // _ITEMS_READ_TWICE)]
        if self.hashes(probed) != [hashes[position] for position in probed]:
            raise BadInput(
                f"The items of {self._request.argument} change each time that they are read, so "
                "they could not be recognised again. Seal the data set without random "
                "augmentation, and augment the training rows afterwards."
            )
        matrix = None if self._request.freeform else as_matrix(labels)
        return Manifest(ids=positions, hashes=hashes, labels=labels if matrix is None else matrix)

    def hashes(self, ids: Sequence[Any]) -> list[str | None]:
        size = len(self._dataset)
        return [
            _hash(self._item(position)[0]) if position < size else None
            for position in with_progress(ids, "Checking rows", len(ids))
        ]

    def take(self, ids: Sequence[Any], *, labelled: bool) -> Any:
        subset = sys.modules["torch.utils.data"].Subset
        taken = subset(self._dataset, list(ids))
        # The outer subset's indices count from 0, since the source's own may follow the classes.
        return taken if labelled else subset(_Unlabelled(taken, self._target), range(len(ids)))

    @classmethod
    def concatenate(cls, pieces: Sequence[Any]) -> Any:
        return sys.modules["torch.utils.data"].ConcatDataset(pieces)

    def _item(self, position: int) -> tuple[Any, Any]:
        """Return an item's features and its label."""
        try:
            item = self._dataset[position]
        except OSError as error:
            raise BadInput(
                f"Cannot read item {position} of {self._request.argument}: {error}."
            ) from error
        return _features_and_label(item, self._target)


class _Unlabelled:
    """A data set's items without their labels."""

    def __init__(self, dataset: Any, target: Any) -> None:
        self._dataset, self._target = dataset, target

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: int) -> Any:
        return _features_and_label(self._dataset[position], self._target)[0]


def _is_dataset(data: Any) -> bool:
    """Return whether an object is a `Dataset`, or else has a pair or a dict as its first item."""
    if isinstance(data, sys.modules["torch.utils.data"].Dataset):
        return True
    try:
        return isinstance(data[0], tuple | list | Mapping)
    except (LookupError, TypeError):
        return False


def _features_and_label(item: Any, target: Any) -> tuple[Any, Any]:
    """Take an item apart. `target` is the label's key in a dict, or its position in a tuple."""
    if isinstance(item, Mapping):
        names = [name for name in (LABEL_NAMES if target is None else [target]) if name in item]
        if len(names) == 1:
            return {name: item[name] for name in item if name != names[0]}, item[names[0]]
        raise BadInput(
            f"The data set's items have the keys {list(item)}. Pass the key that holds the label "
            "as the ",
            *(Argument("target"), "."),
        )
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise BadInput("The data set's items must be pairs (x, y), or dicts with a label.")
    if len(item) == 2 and not isinstance(target, int):
        return item[0], item[1]
    if not isinstance(target, int) or not -len(item) <= target < len(item):
        raise BadInput(
            f"The data set's items have {len(item)} parts. Give the label's position among them, "
            "counted from 0, as the ",
            *(Argument("target"), "."),
        )
    features = list(item)
    label = features.pop(target)
    return features[0] if len(features) == 1 else tuple(features), label


def _hash(features: Any) -> str:
    digest = hashlib.sha256()
    _add(digest, features)
    return digest.hexdigest()


def _add(digest: Any, value: Any) -> None:
    """Add a tensor, an image, a number, a text or a collection of those to a hash."""
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda pair: str(pair[0]))
    if isinstance(value, tuple | list):
        digest.update(f"{len(value)} parts".encode())
        for part in value:
            _add(digest, part)
        return
    is_text = value is None or hasattr(value, "__fspath__")
    array = np.asarray(str(value) if is_text else containers.untensored(value))
    if array.dtype.kind == "O":
        raise BadInput(
            f"The data set's items hold a {type(value).__name__}, which cannot be hashed. They may "
            "hold tensors, arrays, images, numbers and texts."
        )
    digest.update(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.tobytes())
