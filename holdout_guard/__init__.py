"""Holdout Guard seals a test set, and counts every look at it.

Start with `seal`, which returns a `Study`. Try models on its training rows, with one `Run` for
each. Then score the chosen model once with `Holdout.evaluate`, and share `Study.report`.

A holdout is a set of sealed rows: the test set, the reserve for the very end, or data that was
added later. A look is any call that shows something new about a holdout's labels. The stamp is the
sentence beside every score that says how many looks there were. The ledger is the database that
holds the rows and the record. docs/reference/glossary.md has the other terms.

The names that are described here are public, and keep working in later releases. Every submodule is
private. `Study`, `Run`, `Holdout`, `Result` and `Report` are exported for type annotations: you get
them from other calls, and never construct them.

Examples:
    Every example starts from these lines, in an empty folder:

    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> import holdout_guard as hg
    >>> data = load_breast_cancer(as_frame=True).frame[["mean radius", "mean texture", "target"]]
    >>> frame, new_rows = data[:500], data[500:]
    >>> study = hg.seal("cancer", frame, "target", reserve_size=0.1, validation_size=0.1)
    >>> model = GaussianNB().fit(*study.train)
    >>> tree = DecisionTreeClassifier(max_depth=1, random_state=0).fit(*study.train)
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
