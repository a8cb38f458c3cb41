"""Temporarily intercepts a library's calls, and passes the script's own to the open watch.

This module imports no library itself, so a script may first set its threads or its environment.
"""

import functools
import inspect
import operator
import os
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import ModuleSpec
from itertools import takewhile
from pathlib import Path
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from holdout_guard.watcher.observations import Observation

Reader = Callable[["Call"], Iterable[Observation]]
"""An adapter's function that says what a finished call did."""
Adapter = Mapping[str, Callable[["Patches", ModuleType], None]]
"""For each module of a library, by name, the function that patches it once it is imported."""

_PACKAGE = __name__.partition(".")[0]
LAUNCHERS = (__name__.rpartition(".")[0], f"{_PACKAGE}.cli", f"{_PACKAGE}.__main__")
"""The guard's modules that run a script. A call from any other is the guard's own."""


@dataclass(eq=False)
class Call:
    """One call of a patched function or method."""

    read: Reader
    """The adapter's function that describes this call once it has finished."""
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    instance: Any = None
    runner: Callable[["Call"], Any] | None = None
    """Runs the call in place of `run`, for an adapter that needs more than the call's result."""
    result: Any = None
    details: Any = None
    """Whatever `runner` found out, for `read` to use."""
    first_inner: dict[Reader, "Call"] = field(default_factory=dict)
    """For each reader, the first patched function that was called from within this call."""
    frame: FrameType | None = field(default=None, repr=False)

    def run(self) -> Any:
        """Call the original function, and return its result."""
        return self.function(*self.args, **self.kwargs)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were given, by name. XGBoost takes keyword-only ones by position."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            return {}
        named = takewhile(lambda p: p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD), parameters)
        return {p.name: value for p, value in zip(named, self.args, strict=False)} | self.kwargs

    def leading(self, count: int) -> list[Any]:
        """Return the first arguments, given by position or by name. Omitted ones are None."""
        if len(self.args) >= count:
            return list(self.args[:count])
        names = list(inspect.signature(self.function).parameters)[len(self.args) : count]
        return [*self.args, *map(self.kwargs.get, names), *[None] * count][:count]

    @property
    def script_frames(self) -> list[FrameType]:
        """The frames of the script's own code that led to this call, the innermost first."""
        frames = (frame for frame, _ in traceback.walk_stack(self.frame))
        return [frame for frame in frames if _module(frame).partition(".")[0] not in _libraries]

    @property
    def lines(self) -> Hashable:
        """The lines of the script that led to this call."""
        return tuple((frame.f_code, frame.f_lineno) for frame in self.script_frames)

    @property
    def is_direct(self) -> bool:
        """Whether the script made this call itself, and no library on its behalf."""
        caller = self.frame.f_back if self.frame else None
        return caller is not None and _module(caller).partition(".")[0] not in _libraries

    @property
    def place(self) -> str:
        """The call's name with the script's file and line, as in "score at train.py:12"."""
        for frame in self.script_frames:
            return f"{self.name} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        return self.name


listeners: list[Callable[[Call], Any]] = []
"""One callback for each open watch. Only the last, which is the innermost watch, gets calls."""
_libraries = {_PACKAGE, "accelerate", "copy", "tqdm"}
"""The packages whose frames lie between the script's line and a patched call."""
_outermost: dict[threading.Thread | None, Call] = {}
"""For each thread, the watched call that is running. Calls within it are the library's own."""

if hasattr(os, "register_at_fork"):
    # A child would keep its own account, and could inherit a lock that is held.
    os.register_at_fork(after_in_child=listeners.clear)


def is_inside() -> bool:
    """Return whether this thread is within a watched call, or in a pool that one started."""
    thread = threading.current_thread()
    return thread in _outermost or getattr(thread, "_parent", None) in _outermost


def dispatch(call: Call) -> Any:
    """Run a patched call and return its result. The watch sees it only if the script made it."""
    thread = threading.current_thread()
    if not listeners or is_inside():
        outer = _outermost.get(thread)
        if outer and call.instance is None:
            outer.first_inner.setdefault(call.read, call)
        return call.run()
    call.frame = sys._getframe(1)
    try:
        _outermost[thread] = call
        return call.run() if _is_the_guards(call.frame) else listeners[-1](call)
    finally:
        call.frame = None
        _outermost.pop(thread, None)


def each_item(call: Call, describe: Callable[[Any], Iterable[Observation]]) -> Iterator[Any]:
    """Run a call that returns an iterator, and have the watch see each item as a call."""

    def items(source: Iterator[Any]) -> Iterator[Any]:
        while True:
            item = Call(lambda done: describe(done.result), call.name, next, (source,), {})
            try:
                yield dispatch(item)
            except StopIteration:
                return

    return items(iter(call.run()))


def _is_the_guards(frame: FrameType | None) -> bool:
    """Return whether Holdout Guard made this call, as `evaluate` does, which records itself."""
    while frame:
        module = _module(frame)
        if module.startswith(f"{_PACKAGE}.") and not module.startswith(LAUNCHERS):
            return True
        frame = frame.f_back
    return False


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class Patches(ExitStack):
    """Patches the watched modules, whether imported already or later. Closing it undoes that."""

    method_types: tuple[type, ...] = (FunctionType,)
    """The types of class attributes that count as methods. An adapter may add descriptors."""

    def apply(self, adapters: Iterable[Adapter]) -> None:
        """Patch the adapters' modules that are imported, and install a finder for the others."""
        self._patchers = {name: patch for adapter in adapters for name, patch in adapter.items()}
        _libraries.update(name.partition(".")[0] for name in self._patchers)
        for name, patch in self._patchers.items():
            if module := sys.modules.get(name):
                patch(self, module)
        sys.meta_path.insert(0, self)
        self.callback(sys.meta_path.remove, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a watched module through the other finders, and have it patched once it is loaded.

        This is the interface of `sys.meta_path`. It returns None for any other module.
        """
        if name not in self._patchers:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader

        def load(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._patchers[name](self, module)

        loader.exec_module = load
        return spec

    def hook(
        self, function: Callable[..., Any], read: Reader, run: Callable[[Call], Any] | None = None
    ) -> Callable[..., Any]:
        """Return a wrapper that dispatches a function's calls. The adapter installs the wrapper."""

        @functools.wraps(function)
        def hook(*args: Any, **kwargs: Any) -> Any:
            return dispatch(Call(read, function.__name__, function, args, kwargs, runner=run))

        return hook

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute until the watch ends."""
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def function(self, package: ModuleType, name: str, read: Reader) -> None:
        """Replace a package's function, also where it is defined, so that it can be pickled."""
        original = getattr(package, name)
        hook = self.hook(original, read)
        for owner in dict.fromkeys((package, sys.modules[original.__module__])):
            self.replace(owner, name, hook)

    def methods(
        self, cls: type, readers: Mapping[str, Reader], run: Callable[[Call], Any] | None = None
    ) -> None:
        """Patch the methods of these names that a class has or inherits."""
        for owner in cls.__mro__:
            for name in readers.keys() & vars(owner).keys():
                method = vars(owner)[name]
                usual = isinstance(method, self.method_types)
                if usual and not getattr(method, "__isabstractmethod__", False):
                    setattr(owner, name, hooked := _Method(name, method, readers[name], run))
                    self.callback(hooked.remove_from, owner)

    def subclasses(
        self, base: Any, readers: Mapping[str, Reader], run: Callable[[Call], Any] | None = None
    ) -> None:
        """Patch the methods of every subclass, also of those that are yet to be defined."""
        waiting = [base]
        while waiting:
            self.methods(member := waiting.pop(), readers, run)
            waiting += type.__subclasses__(member)
        own = vars(base).get("__init_subclass__")

        def on_subclass(cls: Any, /, **kwargs: Any) -> None:
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
            self.methods(cls, readers, run)

        base.__init_subclass__ = classmethod(on_subclass)
        self.callback(_restore, base, "__init_subclass__", own)


class _Method:
    """A descriptor that replaces a method, and intercepts only the script's calls on an instance.

    Access through the class, or from within a watched call, gives the original method.
    """

    def __init__(
        self, name: str, original: Any, read: Reader, run: Callable[[Call], Any] | None
    ) -> None:
        self._name, self._original = name, original

        def hook(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            bound = original.__get__(instance, type(instance))
            return dispatch(Call(read, name, bound, args, kwargs, instance, run))

        self._hook = functools.wraps(original if callable(original) else original.__wrapped__)(hook)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        found = self._original.__get__(instance, owner)
        # A pool's own threads pickle the models that they send to its workers.
        sent = (
            self._name == "__getstate__" and threading.current_thread() != threading.main_thread()
        )
        return (
            found if instance is None or sent or is_inside() else MethodType(self._hook, instance)
        )

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # joblib sends a script's own classes to its workers whole, and they go without the hook.
        return operator.getitem, ([self._original], 0)

    def remove_from(self, owner: type) -> None:
        """Put the original method back, unless something else has replaced this one meanwhile."""
        if vars(owner).get(self._name) is self:
            setattr(owner, self._name, self._original)


def _restore(owner: type, name: str, original: Any) -> None:
    """Put a class's attribute back, or delete it if the class had none of its own."""
    if original is None:
        delattr(owner, name)
    else:
        setattr(owner, name, original)
