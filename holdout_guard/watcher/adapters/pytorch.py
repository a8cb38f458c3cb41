"""The adapter for hand-written PyTorch loops.

An evaluation is a whole pass of a `DataLoader` with forward calls and no optimizer step, or one
forward call on a whole tensor. Lightning's and Hugging Face's adapters take
their rows from the passes that are followed here.
"""

import shutil
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import networks
from holdout_guard.watcher.patches import Adapter, Call, Patches, Reader, is_inside, listeners
from holdout_guard.watcher.variables import is_called_held_out, numbers_in

_MOST_CELLS = 2**24
"""How many values of a table's features are kept, to find its rows in a split."""
_MOST_SOURCES, _FEWEST_ROWS = 16, 5


@dataclass(eq=False)
class LoaderSource:
    """The rows that a loader draws: a data set, or those of its rows that a sampler lists."""

    dataset: Any
    indices: Any
    is_trained_on: bool = False
    rows: obs.Rows | None = None


@dataclass(eq=False)
class Pass:
    """One iteration over a `DataLoader`."""

    loader: Any
    source: LoaderSource
    numbers_before: frozenset[float]
    modules: dict[int, Any] = field(default_factory=dict)
    """The modules that the script called, without those that they called in turn."""
    batch_rows: int = 0
    is_labelled: bool = False
    _count: int = 0
    _key: int = 0
    _X: list[Any] = field(default_factory=list)
    _y: list[Any] = field(default_factory=list)
    _fault: Exception | None = None

    def add(self, batch: Any) -> None:
        """Take note of a batch. A fault is kept for `rows`, where the watch can handle it."""
        try:
            self._add(batch)
        except Exception as error:
            self._fault = error

    def _add(self, batch: Any) -> None:
        if isinstance(batch, Mapping):
            fields, y = list(batch.values()), batch.get("labels", batch.get("label"))
        elif isinstance(batch, list | tuple):
            fields, y = list(batch), batch[1] if len(batch) == 2 else None
        else:  # A batch of graphs, for example.
            fields, y = [getattr(batch, "x", None), getattr(batch, "y", None)], None
        self.is_labelled = sum(each is not None for each in fields) > 1
        tensors = [each for each in fields if hasattr(each, "numel") and each.ndim and len(each)]
        X = max(tensors, key=lambda each: each.numel(), default=None)
        self.batch_rows = 1 if X is None else len(X)
        if self.source.rows or self.source.is_trained_on:
            return
        self._count += len(y) if y is not None and hasattr(y, "numel") else self.batch_rows
        if X is not None:
            self._key += networks.content_key(X)
            if X.ndim == 2 and self._count * X.shape[1] <= _MOST_CELLS:
                self._X.append(networks.as_array(X).copy())
        if y is not None and hasattr(y, "numel") and y.ndim in (1, 2) and y[0].numel() < 100:
            self._y.append(networks.as_array(y).copy())

    def rows(self, *objects: Any) -> obs.Rows:
        """Return the rows of this pass. `objects` are further ones by which the script has them."""
        if self._fault:
            raise self._fault
        source = self.source
        if source.rows is None:
            key = self._key or id(source.dataset)
            source.rows = obs.Rows(key, self._count, self._joined(self._X), self._joined(self._y))
        known, tensors = source.rows, getattr(source.dataset, "tensors", ())
        whole = [source.dataset, *tensors] if source.indices is None else []
        objects = (*objects, self.loader, *whole)
        names = [name for each in objects for name in networks.split_names(each)]
        return obs.Rows(known.key, known.count, known.X, known.y, objects, names)

    def _joined(self, batches: list[Any]) -> Any:
        """Return the batches as one array, or None if they are not all there or differ in width."""
        if sum(map(len, batches)) != self._count or len({b.shape[1:] for b in batches}) != 1:
            return None
        return sys.modules["numpy"].concatenate(batches)


class Loops(threading.local):
    """The passes that are under way in one thread."""

    def __init__(self) -> None:
        self.is_paused = False
        """Set while a framework runs that reports its own evaluations."""
        self._depth = 0
        self._passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        """By their iterators, the one that gave the latest batch last."""
        self._sources: deque[LoaderSource] = deque(maxlen=_MOST_SOURCES)
        self._collected: list[Pass] | None = None
        self._called: weakref.WeakSet[Any] = weakref.WeakSet()
        self._checked: weakref.WeakKeyDictionary[Any, weakref.WeakSet[Any]]
        self._checked = weakref.WeakKeyDictionary()
        """For each optimizer, the modules of which it is known whether it updates them."""

    def run_collecting(self, call: Call) -> Any:
        """Run a framework's evaluation, and keep the passes that it made in `call.details`."""
        call.details = self._collected = []
        try:
            return call.run()
        finally:
            self._collected = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Follow no loop within this block."""
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def begin(self, iterate: Callable[[Any], Any], loader: Any) -> Any:
        """Stand in for `DataLoader.__iter__`."""
        iterator = iterate(loader)
        if listeners and not self.is_paused and (self._collected is not None or not is_inside()):
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]
            source = self._source_of(loader)
            before = frozenset[float]() if source.is_trained_on else numbers_in(frames)
            self._passes[iterator] = new = Pass(loader, source, before)
            if self._collected is not None:
                self._collected.append(new)
        return iterator

    def advance(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        """Stand in for the iterator's `__next__`, and report an evaluation at its end."""
        if (current := self._passes.pop(iterator, None)) is None:
            return take(iterator)
        self._depth += 1  # A data set's transforms are modules too.
        try:
            batch = take(iterator)
        except StopIteration:
            batch = current
        finally:
            self._depth -= 1
        if batch is current:
            if current.modules and current.is_labelled and not current.source.is_trained_on:
                self._report("evaluation", lambda _: _evaluation(current))
            raise StopIteration
        self._passes[iterator] = current
        current.add(batch)
        return batch

    def forward(self, call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `Module.__call__`."""
        torch = sys.modules["torch"]
        if torch.compiler.is_compiling() or self._depth or self.is_paused:
            return call(module, *args, **kwargs)
        self._depth += 1
        try:
            result = call(module, *args, **kwargs)
        finally:
            self._depth -= 1
        # A loss has no weights, and Keras's models have an adapter of their own.
        has_weights = next(torch.nn.Module.parameters(module), None) is not None
        if not has_weights or hasattr(type(module), "trainable_weights"):
            return result
        self._called.add(module)
        if current := self._current():
            current.modules[id(module)] = module
        X = args[0] if args else None
        if isinstance(X, torch.Tensor) and not X.is_nested and X.ndim > 1:
            in_batch = current and (
                current.batch_rows == len(X) or not current.source.is_trained_on
            )
            infers = not (module.training and torch.is_grad_enabled()) and len(X) >= _FEWEST_ROWS
            if not in_batch and (infers or is_called_held_out(X, sys._getframe(2))):
                self._report("forward", lambda _: _prediction(module, X))
        return result

    def step(self, optimizer: Any, *_: Any) -> None:
        """Note an optimizer's step: the current pass trains, and so do the modules it updates."""
        if current := self._current():
            current.source.is_trained_on = True
        checked = self._checked.setdefault(optimizer, weakref.WeakSet())
        for module in [each for each in self._called if each not in checked]:
            checked.add(module)
            updated = {id(each) for group in optimizer.param_groups for each in group["params"]}
            if any(
                id(each) in updated for each in sys.modules["torch"].nn.Module.parameters(module)
            ):
                networks.announce("step", partial(_training, module))
        self._called.clear()

    def _report(self, name: str, read: Reader) -> None:
        """Announce an evaluation, and have the next step announce that training goes on."""
        self._checked.clear()
        networks.announce(name, read)

    def _current(self) -> Pass | None:
        return next(reversed(list(self._passes.values())), None)

    def _source_of(self, loader: Any) -> LoaderSource:
        indices = getattr(loader.sampler, "indices", None)
        for source in self._sources:
            if source.dataset is loader.dataset and source.indices is indices:
                return source
        self._sources.append(source := LoaderSource(loader.dataset, indices))
        return source


loops = Loops()


def network_of(*modules: Any) -> obs.Network:
    """Describe the network that these modules make up together."""
    parameters = sys.modules["torch"].nn.Module.parameters  # A script may override the method.
    weights = (each for module in modules for each in parameters(module))
    return networks.network_of(type(modules[0]).__name__, weights)


def _training(module: Any, _: Call) -> Iterator[obs.Observation]:
    yield obs.Training(network_of(module))


def _evaluation(done: Pass) -> Iterator[obs.Observation]:
    modules = list(done.modules.values())
    parts = [network_of(each).architecture for each in modules] if len(modules) > 1 else []
    yield obs.NetworkEvaluation(
        network_of(*modules), done.rows(), numbers_before=done.numbers_before, parts=parts
    )


def _prediction(module: Any, X: Any) -> Iterator[obs.Observation]:
    features = networks.as_array(X) if X.ndim == 2 else None
    rows = obs.Rows(networks.content_key(X), len(X), features, objects=[X])
    yield obs.NetworkEvaluation(network_of(module), rows, is_scored=False)


def _patch(patches: Patches, torch: ModuleType) -> None:
    if not networks.is_first_process():
        return
    from torch.optim.optimizer import register_optimizer_step_post_hook

    loading = torch.utils.data.dataloader
    networks.wrap(patches, loading.DataLoader, "__iter__", loops.begin)
    networks.wrap(patches, loading._BaseDataLoaderIter, "__next__", loops.advance)
    networks.wrap(patches, torch.nn.Module, "__call__", loops.forward)
    patches.callback(register_optimizer_step_post_hook(loops.step).remove)
    patches.callback(Loops.__init__, loops)
    saving = dict.fromkeys(("state_dict", "__getstate__"), networks.checkpoint)
    patches.methods(torch.nn.Module, saving)
    patches.function(torch, "save", networks.checkpoint)
    patches.function(shutil, "copyfile", networks.checkpoint)


ADAPTER: Adapter = {"torch": _patch}
