"""The adapter for hand-written PyTorch loops.

An evaluation is a pass over a `DataLoader` with forward calls that leaves the weights as they are,
or one forward call on a whole tensor. Lightning's and Hugging Face's adapters take their rows from
the passes that are followed here.
"""

import shutil
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import networks
from holdout_guard.watcher.adapters.loader_passes import LoaderSource, Pass
from holdout_guard.watcher.patches import Adapter, Call, Patches, Reader, is_inside, listeners
from holdout_guard.watcher.variables import is_called_held_out, numbers_in

_MOST_SOURCES, _FEWEST_ROWS = 16, 5


class Loops(threading.local):
    """The passes that are under way in one thread."""

    def __init__(self) -> None:
        self.is_paused = False
        """Set while a framework runs that reports its own evaluations."""
        self._depth = 0
        self._passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        """By their iterators, the one that gave the latest batch last."""
        self._sources: deque[LoaderSource] = deque(maxlen=_MOST_SOURCES)
        self._trained_source: LoaderSource | None = None
        """The rows of the last step that came from a loader."""
        self._input: Any = None
        """The last tensor from no loader that a network got in training mode, until a step."""
        self._trained_tensor: Any = None
        """The tensor of the last step, if it came from no loader."""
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
            self._passes[iterator] = new = Pass(loader, source, before, self._trained_source)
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
            self._finish(current)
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
            self._note_call(current, module)
            if current.may_be_look and not (module.training and torch.is_grad_enabled()):
                current.add_output(result)
        X = args[0] if args else None
        if isinstance(X, torch.Tensor) and not X.is_nested and X.ndim > 1:
            in_batch = current and (
                current.batch_rows == len(X) or not current.source.is_trained_on
            )
            infers = not (module.training and torch.is_grad_enabled()) and len(X) >= _FEWEST_ROWS
            if not in_batch and (infers or is_called_held_out(X, sys._getframe(2))):
                self._report("forward", lambda _: self._prediction(module, X, result))
            elif not current and not infers:
                self._input = X
        return result

    def step(self, optimizer: Any, *_: Any) -> None:
        """Note an optimizer's step: the current pass trains, and so do the modules it updates."""
        if current := self._current():
            self._note_training(current)
        self._trained_tensor, self._input = self._input, None
        checked = self._checked.setdefault(optimizer, weakref.WeakSet())
        for module in [each for each in self._called if each not in checked]:
            checked.add(module)
            updated = {id(each) for group in optimizer.param_groups for each in group["params"]}
            if any(
                id(each) in updated for each in sys.modules["torch"].nn.Module.parameters(module)
            ):
                networks.announce("step", partial(_training, module))
        self._called.clear()

    def _note_call(self, current: Pass, module: Any) -> None:
        """Note that a pass calls a module. From its second batch on, it may be a look."""
        learns = sys.modules["torch"].is_grad_enabled()
        if id(module) not in current.modules:
            current.modules[id(module)] = module
            if learns and module.training:
                networks.announce("forward", partial(_note_first_weights, current, module))
        has_begun = current.batches > 1 and not learns and not current.was_announced
        if has_begun and current.may_be_look and isinstance(current.loader.sampler, Sized):
            current.was_announced = True
            self._report("evaluation", lambda _: _evaluation(current, is_under_way=True))

    def _note_training(self, current: Pass) -> None:
        current.source.is_trained_on, self._trained_source = True, current.source
        current.first_weights.clear()

    def _finish(self, done: Pass) -> None:
        """Report a pass that has reached its end, as an evaluation or as training by hand."""
        done.source.was_finished = True
        if done.first_weights:
            networks.announce("step", lambda _: self._training_by_hand(done))
        if done.modules and done.may_be_look:
            self._report("evaluation", lambda _: _evaluation(done))
        elif done.modules and done.may_have_text_labels:
            self._report("evaluation", lambda _: [_text_pass(done)])

    def _training_by_hand(self, done: Pass) -> Iterator[obs.Observation]:
        """Describe the modules whose weights changed during a pass with no optimizer step."""
        for key, before in list(done.first_weights.items()):
            if (network := network_of(done.modules[key])).weights != before:
                self._note_training(done)
                yield obs.Training(network)

    def _prediction(self, module: Any, X: Any, result: Any) -> Iterator[obs.Observation]:
        hashes = networks.row_hashes(X)
        if self._trained_tensor is not None:
            trained = set(networks.row_hashes(self._trained_tensor))
        else:
            trained = self._trained_source.hashes if self._trained_source else set()
        features = networks.as_array(X) if X.ndim == 2 else None
        were_trained_on = networks.lie_within(hashes, len(X), trained)
        rows = obs.Rows(sum(hashes), len(X), features, objects=[X], were_trained_on=were_trained_on)
        predicted = networks.predictions_in(result)
        yield obs.NetworkEvaluation(network_of(module), rows, is_scored=False, predicted=predicted)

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


def _note_first_weights(current: Pass, module: Any, _: Call) -> list[obs.Observation]:
    """Remember a module's weights. It runs as a reader, so that a fault cannot reach the script."""
    current.first_weights[id(module)] = network_of(module).weights
    return []


def _evaluation(done: Pass, *, is_under_way: bool = False) -> Iterator[obs.NetworkEvaluation]:
    modules = list(done.modules.values())
    parts = [network_of(each).architecture for each in modules] if len(modules) > 1 else []
    yield obs.NetworkEvaluation(
        network_of(*modules),
        done.expected_rows() if is_under_way else done.rows(),
        numbers_before=done.numbers_before,
        parts=parts,
        predicted=None if is_under_way else done.predicted(),
        is_under_way=is_under_way,
    )


def _text_pass(done: Pass) -> obs.TextPass:
    return obs.TextPass(next(_evaluation(done)))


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
