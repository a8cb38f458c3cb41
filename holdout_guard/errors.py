"""The errors and the warning that Holdout Guard raises, and the hints that they carry.

A message is a sequence of texts and hints. A hint names an argument or a next step as data, so
that Python can show a call where the terminal shows a command.
"""

import difflib
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from holdout_guard.text import as_argument, escaped

MOST_LOOKS = 1_000_000
MOST_CHARACTERS = 10_000
"""The longest name or reason that is accepted."""
_MOST_CHOICES_LISTED = 12
_ADVISED_COMMAND = re.compile(
    r"(?:(?<=[Rr]un )|(?<=: ))guard [a-z][a-z-]*|\bguard [a-z][a-z-]*(?= --| FILE| with --)"
)
"""A command that follows "run" or a colon, or has arguments. Other mentions only name it."""
_collected: ContextVar[list["GuardWarning"] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Argument:
    """An argument of the failed call: `test_size=0.2` in Python, `--test-size 0.2` as a flag."""

    name: str
    value: str | int | float | None = None
    """None names the argument alone, and "" one whose value the user has to fill in."""

    def in_python(self) -> str:
        """Return the argument as it is written in a call."""
        if self.value is None:
            return self.name
        if self.value == "":
            return f"{self.name}="
        shown = _quoted(self.value) if isinstance(self.value, str) else self.value
        return f"{self.name}={shown}"

    def in_terminal(self, study: str | None) -> str:
        """Return the argument as a command's flag."""
        flag = self.name.replace("_", "-")
        if isinstance(self.value, bool):
            return f"--{flag}" if self.value else f"--no-{flag}"
        if self.value in (None, ""):
            return f"--{flag}"
        if not isinstance(self.value, str):
            return f"--{flag} {self.value}"
        # A shell would expand the $ of a column's name, for example, inside double quotes.
        is_plain = re.fullmatch(r"[\w .-]+", self.value)
        return f"--{flag} {_quoted(self.value) if is_plain else as_argument(self.value)}"


@dataclass(frozen=True)
class Step:
    """Something to do next with one of the study's holdouts."""

    action: Literal["score", "allow_reuse", "add_holdout", "next_period", "close"]
    holdout: str = "test"

    def in_python(self) -> str:
        """Return the call that takes this step, or its description if it is no single call."""
        if self.action == "next_period":
            return "seal the next period when it has rows, and score its test set"
        if self.action == "add_holdout":
            return f"study.add_holdout({_quoted(self.holdout)}, new_rows).evaluate(model)"
        drawn = self.holdout in ("test", "reserve")
        target = f"study.{self.holdout}" if drawn else f"study.holdout({_quoted(self.holdout)})"
        if self.action != "score":
            return f'{target}.{self.action}(reason="...")'
        reason = ', reason="..."' if self.holdout == "reserve" else ""
        return f"{target}.evaluate(model{reason})"

    def in_terminal(self, study: str | None) -> str:
        """Return the command that takes this step, for the study that the user named."""
        if self.action == "next_period":
            return "guard seal with the next --period when it has rows, then guard score"
        if self.action == "add_holdout":
            name = as_argument(self.holdout)
            return (
                f"guard add FILE --name {name}{flags_for(study)}, then guard features and guard "
                f"score with --holdout {name}"
            )
        command = {"allow_reuse": "reuse", "close": "close", "score": "score FILE"}[self.action]
        needs_reason = self.action != "score" or self.holdout == "reserve"
        reason = ' --reason "..."' if needs_reason else ""
        return f"guard {command}{flags_for(study, self.holdout)}{reason}"


@dataclass(frozen=True)
class Either:
    """Advice that is worded separately for Python and for the terminal."""

    python: str
    terminal: str

    def in_python(self) -> str:
        return self.python

    def in_terminal(self, study: str | None) -> str:
        return self.terminal


Hint = Argument | Step | Either
Message = tuple[str | Hint, ...]
SEAL = Either("holdout_guard.seal()", "guard seal")


class _WithHints(Exception):
    """An exception made of texts and hints. `str()` gives the wording for Python."""

    def __init__(self, *message: str | Hint) -> None:
        self._message: Message = message
        super().__init__("".join(p.in_python() if isinstance(p, Hint) else str(p) for p in message))


class GuardError(_WithHints):
    """The base class of every error that Holdout Guard raises.

    An exception from your own model is not wrapped in it, and is raised as it is.

    Examples:
        >>> try:
        ...     hg.load("no such study")
        ... except hg.GuardError as error:
        ...     print(type(error).__name__)
        BadInput
    """


class HoldoutSpent(GuardError):
    """The holdout allows no further look. Nothing was shown, and the refusal is on the record.

    The holdout has used up its looks, or was retired by `Holdout.close` or `Study.refit`. It is
    also raised when a server token has used up its quota, or an open ladder rules the call out. The
    message lists the ways on, and docs/how-to/holdout-spent.md explains them.

    Examples:
        >>> result = study.test.evaluate(model)
        >>> study.test.evaluate(tree)
        Traceback (most recent call last):
        holdout_guard.errors.HoldoutSpent: ...
    """


class ReserveLocked(GuardError):
    """The reserve cannot be used yet, or cannot be used in this way.

    Score a model on the test set before you use the reserve. The reserve allows one look, so it
    also refuses `Holdout.allow_reuse`.

    Examples:
        >>> study.reserve.evaluate(model, reason="the final model")
        Traceback (most recent call last):
        holdout_guard.errors.ReserveLocked: ...
    """


class SealConflict(GuardError):
    """The call disagrees with what the ledger has sealed.

    For example, it asks for another split, changes the metric after a look, or has data whose
    sealed rows cannot be recognised. docs/how-to/changed-data.md shows the ways on.

    Examples:
        >>> hg.seal("cancer", frame, "target", seed=1)
        Traceback (most recent call last):
        holdout_guard.errors.SealConflict: ...
    """


class LeakError(GuardError):
    """The call would fit a model on sealed rows, or test it on rows that are not new.

    Fit and cross-validate on `Study.train` instead of the whole data. Give `Study.add_holdout` only
    rows that the study has never had.

    Examples:
        >>> X, y = frame.drop(columns="target"), frame["target"]
        >>> study.run().cross_validate(GaussianNB(), X, y)
        Traceback (most recent call last):
        holdout_guard.errors.LeakError: ...
    """


class NotAllowed(GuardError):
    """A server does not know your token, or the token's role forbids the call.

    Check the environment variable `GUARD_TOKEN`, or ask the server's owner to make the call.
    docs/reference/server.md lists what each role may do.

    Examples:
        >>> try:
        ...     closed = study.test.close(reason="error analysis")
        ... except hg.NotAllowed:
        ...     print("On a server, only the owner can close a holdout.")
    """


class BadInput(GuardError, ValueError):
    """An argument or the data cannot be used. It is also a `ValueError`.

    Correct the input and repeat the call. No look was spent, unless the message says that your own
    metric failed during one.

    Examples:
        >>> study.test.score([0, 1])
        Traceback (most recent call last):
        holdout_guard.errors.BadInput: ...
        >>> study.test.looks
        0
    """


class ScoringFailed(BadInput):
    """The study's own metric failed on a look that is counted. Its message may quote labels."""


class LedgerError(GuardError):
    """The ledger cannot be used.

    It is missing, damaged, locked, not writable, from a newer release or not a ledger at all, or
    its server does not answer. This error is also raised if memory runs out during a seal or a
    look, and is then a `MemoryError` too.

    Examples:
        >>> hg.load(ledger="missing.db")
        Traceback (most recent call last):
        holdout_guard.errors.LedgerError: ...
    """


class OutOfMemory(LedgerError, MemoryError):
    """The rows or predictions do not fit in the memory that the process may use."""


class GuardWarning(_WithHints, UserWarning):
    """The category of every warning from Holdout Guard. It is a `UserWarning`.

    The call has gone through, but something affects what its numbers mean: for example, a holdout
    was viewed again, or rows were kept out of training.

    Examples:
        >>> import warnings
        >>> result = study.test.evaluate(tree)
        >>> study.test.allow_reuse(reason="a bug in the features")
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = study.test.evaluate(model)
        >>> caught[0].category.__name__
        'GuardWarning'
    """


def in_terminal(problem: GuardError | GuardWarning, study: str | None = None) -> str:
    """Return the message with commands and flags as hints. `study` is the one the user named."""
    return "".join(p if isinstance(p, str) else p.in_terminal(study) for p in problem._message)


def add_to(error: GuardError, *more: str | Hint) -> None:
    """Append texts or hints to the message of an error that was caught and will be raised again."""
    _WithHints.__init__(error, *error._message, *more)


def flags_for(study: str | None, holdout: str = "test") -> str:
    """Return the `--study` and `--holdout` flags that a suggested command needs, if any."""
    named = {"study": study, "holdout": None if holdout == "test" else holdout}
    return "".join(f" --{flag} {as_argument(name)}" for flag, name in named.items() if name)


def with_ledger(advice: str, ledger: str | os.PathLike[str] | None) -> str:
    """Return the text with the user's `--ledger` added to each command that it advises.

    A URL that may hold a password or a token is never repeated. The word URL stands for it.
    """
    if ledger is None:
        return advice
    location = os.fspath(ledger)
    may_be_secret = re.search(r":.*[@?#]|password", location, re.IGNORECASE | re.DOTALL)
    flag = f" --ledger {'URL' if may_be_secret else as_argument(location)}"
    return _ADVISED_COMMAND.sub(lambda command: command[0] + flag, advice)


@contextmanager
def collecting_warnings() -> Iterator[list[GuardWarning]]:
    """Collect this thread's warnings in a list, instead of showing them.

    The standard `warnings.catch_warnings` is global, and would mix up a server's requests.
    """
    previous = _collected.set(found := list[GuardWarning]())
    try:
        yield found
    finally:
        _collected.reset(previous)


@contextmanager
def explaining_lack_of_memory(work: str, advice: str) -> Iterator[None]:
    """Turn a bare `MemoryError` into an error that says what was being done, and how to go on."""
    try:
        yield
    except OutOfMemory:
        raise
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # Their variables hold the memory.
        raise OutOfMemory(f"There is not enough memory to {work}. {advice}") from None


def warn(*message: str | Hint) -> None:
    """Issue a `GuardWarning` that points at the first calling line outside this package."""
    if (collected := _collected.get()) is not None:
        collected.append(GuardWarning(*message))
        return
    package = Path(__file__).parent
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(GuardWarning(*message), stacklevel=level)


def suggest(wrong: object, choices: Iterable[object]) -> str:
    """Return a sentence that offers the choice nearest to `wrong`, or else lists the choices."""
    options = list(choices)
    folded = {str(option).casefold(): option for option in options}
    if near := difflib.get_close_matches(str(wrong).casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    if not options:
        return "There are none yet."
    listed, others = options[:_MOST_CHOICES_LISTED], options[_MOST_CHOICES_LISTED:]
    more = f" and {len(others)} more" if others else ""
    return f"Choose from {', '.join(map(repr, listed))}{more}."


def checked_text(argument: str | Hint, value: Any) -> str:
    """Return a name or a reason, with any undecodable bytes escaped so that it can be stored.

    Raises:
        BadInput: If the value is not text, is blank, or is too long. `argument` names it.
    """
    if not isinstance(value, str) or not value.strip():
        given = repr(value) if value is None or isinstance(value, str) else type(value).__name__
        raise BadInput(argument, f" must be text that is not empty, not {given}.")
    if len(value) > MOST_CHARACTERS:
        limit = f" has {len(value):,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it."
        raise BadInput(argument, limit)
    return escaped(value)


def checked_choice(argument: str, value: Any, choices: Collection[str]) -> str | None:
    """Return the value if it is None or one of the choices. Raise `BadInput` otherwise."""
    if value is None or (isinstance(value, str) and value in choices):
        return value
    *others, last = map(_quoted, choices)
    given = repr(value[:100]) if isinstance(value, str) else type(value).__name__
    raise BadInput(Argument(argument), f" must be {', '.join(others)} or {last}, not {given}.")


def checked_looks(argument: str, value: Any) -> int:
    """Return a number of looks as an int. Raise `BadInput` unless it is from 1 to `MOST_LOOKS`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not 1 <= value <= MOST_LOOKS:
        rule = f" must be a whole number from 1 to {MOST_LOOKS:,}, not {value!r}."
        raise BadInput(Argument(argument), rule)
    return int(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
