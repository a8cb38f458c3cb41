"""Holdout Guard: an experiment ledger that seals a test set and counts every look at it.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from holdout_guard.errors import (
    BadInput,
    GuardError,
    GuardWarning,
    HoldoutSpent,
    LeakError,
    LedgerError,
    NotAllowed,
    ReserveLocked,
    SealConflict,
)

if TYPE_CHECKING:
    from holdout_guard.holdout import Holdout
    from holdout_guard.metrics.definition import Metric
    from holdout_guard.report.views.export import Report
    from holdout_guard.result import Result
    from holdout_guard.run import Run
    from holdout_guard.sealing import load, seal
    from holdout_guard.study import Study
    from holdout_guard.watcher.session import watch

__version__ = "0.3.0"
__all__ = [
    "BadInput",
    "GuardError",
    "GuardWarning",
    "Holdout",
    "HoldoutSpent",
    "LeakError",
    "LedgerError",
    "Metric",
    "NotAllowed",
    "Report",
    "ReserveLocked",
    "Result",
    "Run",
    "SealConflict",
    "Study",
    "load",
    "seal",
    "watch",
]

# Imported on first use, since scikit-learn takes seconds that `guard report` need not wait.
_MODULES = {
    "Holdout": "holdout",
    "Metric": "metrics.definition",
    "Report": "report.views.export",
    "Result": "result",
    "Run": "run",
    "Study": "study",
    "load": "sealing",
    "seal": "sealing",
    "watch": "watcher.session",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
