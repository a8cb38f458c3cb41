"""Converts parameters to JSON values that are the same in every process, and back."""

import functools
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from types import CellType, CodeType, GeneratorType
from typing import Any

from holdout_guard.errors import BadInput
from holdout_guard.text import escaped

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST_LIST = 100
_MOST_CHARACTERS = 1_000_000


def store_all(argument: str, values: Any) -> dict[str, Any]:
    """Return a user's dict of parameters in its stored form.

    Raises:
        BadInput: `values` is no dict, or is too large. The message calls it `argument`.
    """
    if not isinstance(values, Mapping):
        raise BadInput(f"{argument} must be a dict, not {type(values).__name__}.")
    stored = {escaped(str(name)): store(value) for name, value in values.items()}
    if (size := len(str(stored))) > _MOST_CHARACTERS:
        raise BadInput(
            f"{argument} has {size:,} characters, and the limit is {_MOST_CHARACTERS:,}. Keep "
            "large values in a file, and give its name."
        )
    return stored


def store(value: Any, depth: int = 0) -> Any:
    """Return a value as JSON. Tuples, dicts and non-finite floats are tagged for `restore`.

    Any other object becomes a description. A list of over 100 items becomes a digest, and a value
    nested over 20 deep becomes its type's name.
    """
    if depth > 20:
        return type(value).__name__
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, str | PurePath):
        return escaped(str(value))
    if isinstance(value, Mapping):
        pairs = [[store(k, depth + 1), store(v, depth + 1)] for k, v in value.items()]
        return _short(pairs) or {"dict": pairs}
    if isinstance(value, list | tuple | set | frozenset):
        items = [store(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            items.sort(key=repr)
        return _short(items) or ({"tuple": items} if isinstance(value, tuple) else items)
    return _describe(value, depth)


def restore(stored: Any) -> Any:
    """Return the value that `store` was given, with objects left as their descriptions."""
    match stored:
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(map(restore, items))
        case {"dict": pairs}:
            return {_hashable(restore(key)): restore(value) for key, value in pairs}
        case list():
            return [restore(item) for item in stored]
    return stored


def plain(stored: Any) -> Any:
    """Return a stored value as untagged, strict JSON. NaN and the infinities become None."""
    match stored:
        case {"float": _}:
            return None
        case {"tuple": items} | list(items):
            return [plain(item) for item in items]
        case {"dict": pairs}:
            return {str(restore(key)): plain(value) for key, value in pairs}
    return stored


def digest(*values: object) -> str:
    """Return a short hash of plain values, which is the same in every process.

    A generator stands for the bytes that it yields.
    """
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, GeneratorType):
            own = hashlib.sha256()
            for piece in value:
                own.update(piece)
        else:
            own = hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode())
        hashed.update(own.digest())
    return hashed.hexdigest()[:32]


def code_digest(function: Any) -> str:
    """Return a hash of a function's description and, if it is written in Python, of its code."""
    code = getattr(function, "__code__", None)
    return digest(store(function), _code(code) if code else None)


def _hashable(key: Any) -> Any:
    return tuple(key) if isinstance(key, list) else key


def _short(items: list[Any]) -> str | None:
    """Return a digest that stands for a list which is too long to store, or else None."""
    if len(items) <= _LONGEST_LIST:
        return None
    return f"<{len(items)} values {digest(items)[:12]}>"


def _describe(value: Any, depth: int) -> str:
    """Return text for an object that omits its address, and differs if it would act differently."""
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "get_params"):
        settings = sorted(store_settings(value, depth + 1).items())
        return f"{type(value).__name__}#{digest(settings)[:8]}"
    if isinstance(value, functools.partial):
        bound = store([value.args, value.keywords], depth + 1)
        return f"{store(value.func, depth + 1)}#{digest(bound)[:8]}"
    if getattr(value, "__name__", None) == "<lambda>" or getattr(value, "__closure__", None):
        variables = [_contents(cell) for cell in value.__closure__ or ()]
        variables += [value.__globals__.get(name) for name in value.__code__.co_names]
        cells = [store(variable, depth + 1) for variable in variables if _is_setting(variable)]
        defaults = store(value.__defaults__, depth + 1)
        return f"{value.__name__}#{digest(_code(value.__code__), defaults, cells)[:8]}"
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    if hasattr(value, "shape"):
        return f"<{type(value).__name__} {value.shape}>"
    described = _ADDRESS.sub("", repr(value))
    return described if len(described) <= 200 else f"{described[:180]}#{digest(described)[:8]}"


def store_settings(estimator: Any, depth: int = 0) -> dict[str, Any]:
    """Return an estimator's own parameters in stored form, less those that change no prediction."""
    ignored = ("n_jobs", "verbose", "memory")
    settings = estimator.get_params(deep=False)
    return {name: store(v, depth) for name, v in settings.items() if name not in ignored}


def _code(code: CodeType) -> tuple[object, ...]:
    constants = [_code(c) if isinstance(c, CodeType) else store(c) for c in code.co_consts]
    return (code.co_code, code.co_names, constants)


def _contents(cell: CellType) -> Any:
    """Return the value of a closure's variable, or None if it is not assigned yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_setting(variable: Any) -> bool:
    """Return whether a variable that a function uses is part of that function's identity.

    Constants and lists of names are. Other objects may change while the function stays the same.
    """
    names = isinstance(variable, list) and all(isinstance(item, str) for item in variable)
    return isinstance(variable, int | float | str | tuple) or (names and bool(variable))
