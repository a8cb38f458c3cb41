"""Works out from its batches which rows a pass over a PyTorch `DataLoader` had."""

import re
import sys
from collections.abc import Hashable, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import networks

_MOST_CELLS = 2**24
"""How many values of a table's features are kept, to find its rows in a split."""
_NOT_LABELS = ("attention_mask", "token_type_ids", "position_ids", "id", "idx", "index")
"""The keys of a batch that only go with its features."""
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,4}$")


@dataclass(eq=False)
class LoaderSource:
    """The rows that a loader draws: a data set, or those of its rows that a sampler lists."""

    dataset: Any
    indices: Any
    is_trained_on: bool = False
    rows: obs.Rows | None = None
    hashes: set[int] = field(default_factory=set)
    """The hashes of its first rows. They are added to until a pass has reached the end."""
    was_finished: bool = False

    @cached_property
    def key(self) -> Hashable:
        """Equal for all sources that are the whole of one official split, and otherwise unique."""
        is_official = self._is_whole and not networks.is_loosely_test(self.dataset)
        names = networks.split_names(self.dataset) if is_official else []
        return (type(self.dataset), len(self.dataset), *names) if names else object()

    def includes(self, other: "LoaderSource", count: int) -> bool:
        """Return whether this source has all `count` rows of another.

        Augmentation changes the values, so two whole data sets that say `train=True` count too.
        """
        pair = (self, other)
        is_official = all(each._is_whole and _says_train(each.dataset) for each in pair)
        if is_official and len({(type(each.dataset), len(each.dataset)) for each in pair}) == 1:
            return True
        return networks.lie_within(other.hashes, count, self.hashes)

    @property
    def _is_whole(self) -> bool:
        return self.indices is None and isinstance(self.dataset, Sized)


def _is_text(values: Any) -> bool:
    """Return whether a field of a batch has strings, such as the names of the rows' files."""
    return isinstance(values, list | tuple) and bool(values) and isinstance(values[0], str)


def _says_train(dataset: Any) -> bool:
    return getattr(dataset, "train", None) is True


@dataclass(eq=False)
class Pass:
    """One iteration over a `DataLoader`."""

    loader: Any
    source: LoaderSource
    numbers_before: frozenset[float]
    trained_before: LoaderSource | None
    """The rows that were last trained on when it began."""
    modules: dict[int, Any] = field(default_factory=dict)
    """The modules that the script called, without those that they called in turn."""
    batches: int = 0
    batch_rows: int = 0
    was_announced: bool = False
    """Whether the watch was told that it is under way."""
    first_weights: dict[int, str] = field(default_factory=dict)
    """For each module that ran in training mode, a digest of its weights after the first batch."""
    is_labelled: bool = False
    _count: int = 0
    _key: int = 0
    _X: list[Any] = field(default_factory=list)
    _y: list[Any] = field(default_factory=list)
    _fault: Exception | None = None
    _outputs: dict[int, Any] = field(default_factory=dict)
    """For each batch's number, the output of the last module that the script called on it."""
    _output_cells: int = 0
    _texts: dict[int, set[str]] = field(default_factory=dict)
    """The distinct strings of each field beside the features, by the field's position."""
    _text_rows: int = 0

    @property
    def may_be_look(self) -> bool:
        """Whether its batches have labels, and its rows have not been trained on."""
        return self.is_labelled and not self.source.is_trained_on

    @property
    def may_have_text_labels(self) -> bool:
        """Whether its batches have no labels but strings, which could be labels as well as ids."""
        has_text = any(not all(map(_FILE_NAME.search, each)) for each in self._texts.values())
        return has_text and not self.is_labelled and not self.source.is_trained_on

    def add_output(self, result: Any) -> None:
        """Keep a module's output for this batch, by which a later metric's pass is recognised."""
        try:
            if isinstance(result, Mapping):
                result = result.get("logits")
            elif isinstance(result, tuple) and result:
                result = result[0]
            has_room = self._output_cells <= networks.MOST_PREDICTIONS
            if has_room and (output := networks.predictions_in(result)) is not None:
                self._outputs[self.batches] = output
                self._output_cells += output.size
        except Exception:  # Some tensors cannot be read, such as those within `torch.vmap`.
            self._outputs.clear()

    def predicted(self) -> Any:
        """Return the outputs for all rows as one array, or None if some were not seen."""
        count = self.source.rows.count if self.source.rows else 0
        return _joined(list(self._outputs.values()), count)

    def add(self, batch: Any) -> None:
        """Take note of a batch. A fault is kept for `rows`, where the watch can handle it."""
        self.batches += 1
        try:
            self._add(batch)
        except Exception as error:
            self._fault = error

    def _add(self, batch: Any) -> None:
        if isinstance(batch, Mapping):
            fields = [value for name, value in batch.items() if name not in _NOT_LABELS]
            y = batch.get("labels", batch.get("label"))
        elif isinstance(batch, list | tuple):
            fields, y = list(batch), batch[1] if len(batch) == 2 else None
        else:  # A batch of graphs, for example.
            fields, y = [getattr(batch, "x", None), getattr(batch, "y", None)], None
        # The features come first, unless a key says which field has the labels.
        labels = [y] if y is not None and len(fields) > 1 else fields[1:]
        self.is_labelled = any(each is not None and not _is_text(each) for each in labels)
        if not self.is_labelled and not self.source.is_trained_on:
            self._add_texts(labels)
        tensors = [each for each in fields if hasattr(each, "numel") and each.ndim and len(each)]
        X = max(tensors, key=lambda each: each.numel(), default=None)
        self.batch_rows = 1 if X is None else len(X)
        source = self.source
        is_new = not (source.rows or source.is_trained_on)
        lacks_hashes = not source.was_finished and len(source.hashes) < networks.MOST_ROWS_HASHED
        hashes = networks.row_hashes(X) if X is not None and (is_new or lacks_hashes) else []
        if lacks_hashes:
            source.hashes.update(hashes)
        if not is_new:
            return
        self._count += len(y) if y is not None and hasattr(y, "numel") else self.batch_rows
        if X is not None:
            self._key += sum(hashes)
            if X.ndim == 2 and self._count * X.shape[1] <= _MOST_CELLS:
                self._X.append(networks.as_array(X).copy())
        if y is not None and hasattr(y, "numel") and y.ndim in (1, 2) and y[0].numel() < 100:
            self._y.append(networks.as_array(y).copy())

    def _add_texts(self, fields: list[Any]) -> None:
        """Take strings for labels if each stands for two rows or more on average, as no id does."""
        texts = {place: each for place, each in enumerate(fields) if _is_text(each)}
        if texts and self._text_rows < networks.MOST_ROWS_HASHED:
            self._text_rows += max(map(len, texts.values()))
            for place, each in texts.items():
                self._texts.setdefault(place, set()).update(map(str, each))
        self.is_labelled = any(
            1 < len(each) <= self._text_rows / 2 for each in self._texts.values()
        )

    def rows(self, *objects: Any) -> obs.Rows:
        """Return the rows of this pass. `objects` are further ones by which the script has them."""
        if self._fault:
            raise self._fault
        source = self.source
        if source.rows is None:
            key = self._key or id(source.dataset)
            X, y = _joined(self._X, self._count), _joined(self._y, self._count)
            source.rows = obs.Rows(key, self._count, X, y)
        trained = self.trained_before
        were_trained_on = trained is not None and trained.includes(source, source.rows.count)
        return replace(self._named(source.rows, objects), were_trained_on=were_trained_on)

    def expected_rows(self) -> obs.Rows:
        """Return the rows that this pass is going over, as far as they are known before its end."""
        return self._named(self.source.rows or obs.Rows(self.source.key, len(self.loader.sampler)))

    def _named(self, known: obs.Rows, objects: tuple[Any, ...] = ()) -> obs.Rows:
        source, tensors = self.source, getattr(self.source.dataset, "tensors", ())
        whole = [source.dataset, *tensors] if source.indices is None else []
        objects = (*objects, self.loader, *whole)
        names = [name for each in objects for name in networks.split_names(each)]
        is_loose = networks.is_loosely_test(source.dataset)
        return replace(
            known, objects=objects, names=names, is_loosely_test=is_loose, source_key=source.key
        )


def _joined(batches: list[Any], rows: int) -> Any:
    """Return the batches as one array, or None if they are not all there or differ in width."""
    if sum(map(len, batches)) != rows or len({b.shape[1:] for b in batches}) != 1:
        return None
    return sys.modules["numpy"].concatenate(batches)
