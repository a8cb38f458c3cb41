"""One prediction problem: its training rows, its runs and its holdouts."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from holdout_guard import policy as policies
from holdout_guard import run as runs
from holdout_guard.data import containers, splits
from holdout_guard.data.splitter import Splitter
from holdout_guard.errors import BadInput, LedgerError, suggest, warn
from holdout_guard.handle import Handle
from holdout_guard.holdout import Holdout
from holdout_guard.looking import refitting
from holdout_guard.phrases import counted
from holdout_guard.ranking import distinct, rank
from holdout_guard.report import notebook
from holdout_guard.report.formats import Report
from holdout_guard.report.model import ReportModel
from holdout_guard.run import Run
from holdout_guard.running.recorder import Recorder
from holdout_guard.sealing import fresh


class Study:
    """Made by `seal` or `load`."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._holdouts: dict[str, Holdout] = {}

    def __repr__(self) -> str:
        sealed = self._handle.sealed
        rows = counted(sealed.edition.train.rows, "training row")
        facts = "imported" if sealed.tracker else f"{sealed.problem.task}, {rows}"
        return f"<Study {self.name!r}, {facts}. {self.test.stamp}>"

    def _repr_html_(self) -> str:
        return notebook.study(ReportModel.read(self._handle.ledger, self.name))

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def train(self) -> tuple[Any, Any]:
        """A copy of the training rows as (X, y), in the containers that they came in."""
        return self._copy(self._handle.train.X), self._copy(self._handle.train.y)

    @property
    def groups(self) -> Any:
        """The training rows' groups, or None."""
        groups = self._handle.train.groups
        return None if groups is None else self._copy(groups)

    def cv(self, n_splits: int = 5) -> Splitter:
        """A scikit-learn splitter that respects classes, groups and time, and repeats its folds."""
        return Splitter(self._handle.structure, n_splits, self._handle.sealed.split.plan.seed)

    def validation_split(self, size: float = 0.2) -> tuple[Any, Any, Any, Any]:
        """X_fit, X_val, y_fit, y_val from the training rows, for early stopping."""
        train, known = self._handle.train, self._handle.structure
        count = splits.row_count(splits.checked_size("size", size), known.rows)
        if not 0 < count < known.rows:
            raise BadInput(
                f"size={size!r} leaves one side of the {known.rows} training rows empty."
            )
        seed = self._handle.sealed.split.plan.seed
        order = np.argsort(splits.lots(np.arange(known.rows), seed))
        drawn = [None if v is None else v[order] for v in (known.strata, known.units, known.time)]
        sides = splits.draw([count], known.rows, seed, *drawn)
        fit, held = (train.take(np.sort(order[sides == s])) for s in (splits.TRAIN, splits.TEST))
        return fit.X, held.X, fit.y, held.y

    def run(
        self, name: str | None = None, *, params: Mapping[str, Any] | None = None, tags: Any = None
    ) -> Run:
        """Start the record of one model. Use it in `with`, or without."""
        return runs.start(self._handle, name, params, tags)

    @property
    def runs(self) -> list[Run]:
        """The runs on this split, oldest first. A repeated run is listed once."""
        handle = self._handle
        handle.catch_up()
        return [
            Run(Recorder(handle, record))
            for record in handle.ledger.runs(self.name).listed(handle.split)
        ]

    def best(self, metric: str | None = None) -> Run:
        """The CV winner among the runs made through this object, or if there are none, all."""
        handle, metric = self._handle, None if metric is None else policies.text("metric", metric)
        handle.catch_up()
        book, problem = handle.ledger.runs(self.name), handle.problem(handle.ledger.history())
        own = distinct([run for run in book.runs.values() if run.started.session == handle.session])
        ranking = rank(
            own if any(run.cv for run in own) else book.listed(handle.split), problem, metric
        )
        if ranking.winner is None:
            raise BadInput(
                f'No finished run of "{self.name}" has finite CV scores for {ranking.metric}. '
                "Cross-validate a model first: study.run().cross_validate(model)"
            )
        if metric is None and ranking.metric != problem.metric:
            warn(
                f"No run has CV scores for {problem.metric}, so they are ranked by "
                f"{ranking.metric}."
            )
        # A halving search's early candidates are under other names on purpose.
        others = [
            r
            for r in ranking.unranked
            if r.cv and ranking.metric not in {n.partition("@")[0] for n in r.cv}
        ]
        if others:
            warn(f"best() passes over {counted(len(others), 'run')} without CV {ranking.metric}.")
        return Run(Recorder(handle, ranking.winner))

    @property
    def test(self) -> Holdout:
        return self.holdout("test")

    @property
    def reserve(self) -> Holdout:
        """The holdout for the very end: one look, with a reason, after the test set."""
        return self.holdout("reserve")

    def holdout(self, name: str) -> Holdout:
        if name not in self._holdouts:
            known = self._handle.holdouts(self._handle.ledger.history())
            if name == "reserve" and name not in known:
                raise BadInput(
                    f'"{self.name}" has no reserve. reserve_size= sets one aside at the first '
                    "seal; for new data, use study.add_holdout()."
                )
            if name not in known:
                raise BadInput(f'"{self.name}" has no holdout {name!r}. {suggest(name, known)}')
            self._holdouts[name] = Holdout(self._handle, name)
        return self._holdouts[name]

    def add_holdout(
        self,
        name: str,
        data: Any,
        target: Any = None,
        *,
        policy: str = "once",
        max_looks: int | None = None,
    ) -> Holdout:
        """Seal new data: a frame with the study's columns, a path, or X with `target` as y."""
        # As in `seal`, max_looks implies "counted".
        request = policies.policy_request(None if policy == "once" else policy, max_looks)
        fresh.add(self._handle, policies.text("name", name), data, target, request)
        return self.holdout(name)

    def refit(
        self,
        estimator: Any,
        *,
        run: Run | int | str | None = None,
        holdouts: Iterable[Holdout | str] | Holdout | str | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> Any:
        """A clone fitted on the training rows and the viewed holdouts, which are then retired.

        The estimator must have been scored in a look, whose estimate carries over. A repeated
        call fits on the same holdouts as the first, unless `holdouts` names more.
        """
        several = isinstance(holdouts, Iterable) and not isinstance(holdouts, str)
        given: Any = holdouts if several else [holdouts] * (holdouts is not None)
        names = [self.holdout(h.name if isinstance(h, Holdout) else h).name for h in given]
        reference = None if run is None else runs.reference_to(self._handle, run)
        return refitting.refit(self._handle, estimator, reference, names, transform)

    def report(self) -> Report:
        """The stamped report. Reading it is not an access."""
        with suppress(LedgerError):
            self._handle.catch_up()
        return Report(ReportModel.read(self._handle.ledger, self.name))

    def _copy(self, values: Any) -> Any:
        return containers.take(values, np.arange(containers.length(values)))
