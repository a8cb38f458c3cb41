"""The errors and the warning that Holdout Guard raises."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType


class GuardError(Exception):
    """The base of every error that Holdout Guard raises."""


class HoldoutSpent(GuardError):
    """The holdout's policy allows no further look."""


class ReserveLocked(GuardError):
    """The reserve cannot be used in this way, or not yet."""


class SealConflict(GuardError):
    """The call disagrees with what the ledger has sealed under this name."""


class LeakError(GuardError):
    """The call would mix sealed rows with rows that a model learns from."""


class BadInput(GuardError, ValueError):
    """An argument or the data cannot be used. Nothing was spent."""


class LedgerError(GuardError):
    """The ledger is missing, damaged, foreign or cannot be written."""


class GuardWarning(UserWarning):
    """The work goes on, but something bears on what its numbers mean."""


def warn(message: str) -> None:
    """Issue a `GuardWarning` that points at the caller's own line."""
    package = Path(__file__).parent
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GuardWarning, stacklevel=level)


def suggest(wrong: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or else lists the first few."""
    options = list(choices)
    folded = {str(option).casefold(): option for option in options}
    if near := difflib.get_close_matches(str(wrong).casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    if not options:
        return "There are none yet."
    more = f" and {len(options) - 12} more" if len(options) > 12 else ""
    return f"Choose from {', '.join(map(repr, options[:12]))}{more}."
