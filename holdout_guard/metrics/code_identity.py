"""Identifies a user's function by its code and the constants that it reads, without calling it.

Comments, docstrings, layout and the names of local variables do not count. The user's own helper
functions, classes and modules are followed. Installed libraries are known by name alone, so that
upgrading one changes no identity.
"""

import dataclasses
import datetime
import dis
import enum
import functools
import inspect
import logging
import numbers
import re
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from holdout_guard.ledger.parameters import digest
from holdout_guard.ledger.records import CodeIdentity
from holdout_guard.metrics import outer_variables
from holdout_guard.metrics.definition import ScorerFunction, is_made_scorer

_PLAIN = (str, bytes, numbers.Number, PurePath, enum.Enum, range, slice, re.Pattern, np.dtype)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_LAYOUT_ONLY = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_GENERATED_MEMBERS = ("member_descriptor", "_tuplegetter", "_abc_data")
"""The types of what Python adds to a class for slots, named tuples and abstract classes."""


class Opaque(Exception):
    """The function's code does not show its behaviour. The message says what the function does."""


def of(function: Any) -> CodeIdentity:
    """Return the function's identity, or raise `Opaque`."""
    reader = _Reader()
    constants = digest(reader.describe(function))
    return CodeIdentity(constants, digest(reader.instructions), sys.implementation.cache_tag)


class _Reader:
    """Describes a value in plain terms, and collects the bytecode of the functions within it."""

    def __init__(self) -> None:
        self.instructions: list[object] = []
        self._enclosing: list[int] = []

    def describe(self, value: Any) -> object:
        """Return a nested description of the value to be hashed, or raise `Opaque`."""
        if id(value) in self._enclosing:
            return "itself"
        self._enclosing.append(id(value))
        try:
            if (data := self._data(value)) is None:
                return self._object(value)
            behaviour = self._container_behaviour(value)
            return data if behaviour is None else (data, behaviour)
        finally:
            self._enclosing.pop()

    def _data(self, value: Any) -> object:
        """Describe plain data or a container. Return None for anything else."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or value is Ellipsis or isinstance(value, _PLAIN + _TIMES):
            return repr(value)
        if isinstance(value, pd.DataFrame):
            return "frame", self.describe([value.index, list(value.items())])
        if isinstance(value, pd.Series):
            return "series", self.describe([value.index, value.to_numpy()])
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return value.shape, digest(value.astype("<f8").tobytes())
        if isinstance(value, np.ndarray | pd.Index):
            return "array", self.describe(value.tolist())
        if isinstance(value, Mapping):
            return "mapping", sorted(repr(self.describe(pair)) for pair in value.items())
        if isinstance(value, set | frozenset):
            return "set", sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, list | tuple):
            return "list", [self.describe(item) for item in value]
        return None

    def _container_behaviour(self, value: Any) -> object:
        """Describe what a container has besides its items, such as field names, or return None."""
        if isinstance(value, tuple | list | Mapping) and _is_users(type(value)):
            return self.describe([type(value), getattr(value, "__dict__", None)])
        if isinstance(value, defaultdict):
            return self.describe(value.default_factory)
        return None

    def _object(self, value: Any) -> object:
        """Describe a function, class, module or instance. Raise `Opaque` for a library's object."""
        if isinstance(value, ScorerFunction):
            return self.describe(value.scorer)
        if is_made_scorer(value):
            return self.describe([value._score_func, value._kwargs])
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, property | functools.cached_property):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, ModuleType | logging.Logger):
            return value.__name__ if isinstance(value, ModuleType) else "logger"
        if isinstance(value, FunctionType) and not _is_installed(value.__globals__.get("__name__")):
            return self._function(value)
        if wrapped := getattr(value, "pyfunc", None) or getattr(value, "__wrapped__", None):
            return self.describe(wrapped)
        if isinstance(value, type) and not _is_installed(value.__module__):
            members = {n: m for n, m in vars(value).items() if _is_behaviour(n, m)}
            return self.describe([value.__bases__, members, _dataclass_fields(value)])
        if callable(value) and hasattr(value, "__name__"):
            owner = getattr(value, "__self__", None)  # As of `COSTS.get`.
            return value.__name__, None if isinstance(owner, ModuleType) else self.describe(owner)
        if isinstance(value, SimpleNamespace | Namespace) or _is_users(type(value)):
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            return self.describe([type(value), getattr(value, "__dict__", slots)])
        raise Opaque(f"uses an object of the class {type(value).__name__}")

    def _function(self, function: FunctionType) -> object:
        """Record a function's bytecode. Describe its names, literals, variables and defaults."""
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in _steps(code)]
        self.instructions.append(steps)
        variables = {
            name: function.__globals__[name]
            for operation, name in steps
            if operation == "LOAD_GLOBAL" and name in function.__globals__
        }
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # The variable has no value yet.
                variables[name] = cell.cell_contents
        try:
            read = outer_variables.parts_read(variables, steps, _is_users)
        except outer_variables.ReadsOwnState as error:
            raise Opaque(f"both changes and reads the variable {error}") from None
        names = sorted({name for code in codes for name in code.co_names})
        for path, value in list(read.items()):
            if isinstance(value, ModuleType) and _is_users(value):
                read[path] = {n: vars(value)[n] for n in names if n in vars(value)}
        literals = sorted(
            {value for operation, value in steps if operation == "LITERAL"} - {"None"}
        )
        defaults = [function.__defaults__, function.__kwdefaults__]
        return names, literals, self.describe([read, defaults])


def _is_installed(module_name: str | None) -> bool:
    """Return True if a module belongs to Python or an installed package, and not to the user."""
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if file and {"site-packages", "dist-packages"} & set(PurePath(file).parts):
        return True
    return (module_name or "").partition(".")[0] in sys.stdlib_module_names


def _is_users(owner: type | ModuleType) -> bool:
    """Return True if a class or a module is the user's own."""
    return not _is_installed(owner.__name__ if isinstance(owner, ModuleType) else owner.__module__)


def _is_behaviour(name: str, member: Any) -> bool:
    """Return True if the class's author wrote this member, and Python did not add it."""
    if not (name.startswith("__") and name.endswith("__")):
        return type(member).__name__ not in _GENERATED_MEMBERS
    function = inspect.unwrap(member)
    if not isinstance(function, FunctionType) or name.startswith("__annotate"):
        return name == "__call__"
    module = function.__globals__.get("__name__", "")
    for_dataclass = function.__code__.co_qualname.startswith("__create_fn__")
    return not (for_dataclass or module.startswith("namedtuple_") or _is_installed(module))


def _dataclass_fields(class_: type) -> list[object]:
    """Return a dataclass's field names and defaults, which stand for its generated methods."""
    if not dataclasses.is_dataclass(class_):
        return []
    return [
        [each for each in (f.name, f.default, f.default_factory) if each is not dataclasses.MISSING]
        for f in dataclasses.fields(class_)
    ]


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code object, and those of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield each instruction as (operation, argument), independent of the source's formatting."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT_ONLY]
    for each in kept:
        if each.opcode in dis.hasconst:
            constant = code.co_consts[each.arg or 0]
            if not isinstance(constant, CodeType):
                yield "LITERAL", str(_Reader().describe(constant))
        elif each.opname == "LOAD_SMALL_INT":
            yield "LITERAL", repr(each.argval)
        elif each.opcode in dis.hasjrel:
            yield each.opname, sum(other.offset < each.argval for other in kept)
        elif each.opcode in dis.haslocal and "DEREF" not in each.opname:
            yield each.opname, each.arg
        else:
            # Python picks LOAD_METHOD or LOAD_ATTR for `module.f()` by whether the same file
            # imports the module, which must not change the identity.
            yield each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), each.argval
