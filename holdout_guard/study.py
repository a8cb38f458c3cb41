"""`Study`, which hands out the training rows, the runs and the holdouts of one problem."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.given_rows import gather_fresh
from holdout_guard.data.sources import containers
from holdout_guard.data.splitter import Splitter
from holdout_guard.errors import (
    Argument,
    BadInput,
    Either,
    LedgerError,
    checked_text,
    suggest,
    warn,
)
from holdout_guard.holdout import Holdout, free_of_charge
from holdout_guard.integrations import model_inputs, models, pipelines
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.runs import rank
from holdout_guard.model_selection.run_recorder import RunRecorder, Session
from holdout_guard.report.analysis.assembly import report_data
from holdout_guard.report.analysis.comparisons import of_event
from holdout_guard.report.model.comparison import Comparison
from holdout_guard.report.views.export import Report
from holdout_guard.run import Run, reference_to, start_run
from holdout_guard.service import commands
from holdout_guard.service.backend import Backend, RefitRequest
from holdout_guard.text import counted


class Study:
    """One prediction problem: its training rows, its runs and its holdouts."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._session = backend, Session(backend)
        self._holdouts: dict[str, Holdout] = {}

    def __repr__(self) -> str:
        sealed = self._backend.sealed
        rows = counted(sealed.version.training_rows, "training row")
        facts = "imported" if sealed.tracker else f"{sealed.rules.task}, {rows}"
        return f"<Study {self.name!r}, {facts}. {self.test.stamp}>"

    def _repr_html_(self) -> str:
        from holdout_guard.report.formats.html import study_card  # Only notebooks need Jinja.

        return study_card(report_data(self._backend.summary()))

    @property
    def name(self) -> str:
        """The name that the study was sealed under."""
        return self._backend.name

    @property
    def train(self) -> tuple[Any, Any]:
        """A copy of the training rows as (X, y), in the containers that they came in."""
        return _labelled_copy(self._backend.training_set().rows)

    @property
    def validation(self) -> tuple[Any, Any]:
        """A copy of the validation rows as (X, y). None of them is in `train`."""
        return _labelled_copy(self._backend.training_set().required_validation())

    @property
    def groups(self) -> Any:
        """The training rows' groups, or None."""
        groups = self._backend.training_set().rows.groups
        return None if groups is None else containers.copy(groups)

    @property
    def weights(self) -> Any:
        """The training rows' weights as an array, or None."""
        weights = self._backend.training_set().rows.weights
        return None if weights is None else weights.copy()

    def cv(self, n_splits: int = 5) -> Splitter:
        """Return a scikit-learn splitter that respects classes, groups and time.

        It gives the same folds at every call.
        """
        return self._backend.training_set().splitter(n_splits)

    def validation_split(self, size: float = 0.2) -> tuple[Any, Any, Any, Any]:
        """Split the training rows into X_fit, X_val, y_fit, y_val, as for early stopping.

        `size` is the fraction or the number of rows to validate on.
        """
        training = self._backend.training_set()
        fit, held = map(training.rows.take, training.validation_split(size))
        X_fit, X_val = (rows.native_features(labelled=True) for rows in (fit, held))
        return X_fit, X_val, fit.y, held.y

    def run(
        self, name: str | None = None, *, params: Mapping[str, Any] | None = None, tags: Any = None
    ) -> Run:
        """Start the record of one model. Use it in `with`, or without.

        Args:
            name: The run's name. Several runs may share one.
            params: The model's parameters.
            tags: A word, a list of words, or a dict, by which runs can be filtered.
        """
        return start_run(self._session, name, params, tags)

    @property
    def runs(self) -> list[Run]:
        """The runs on this split, oldest first. A repeated run is listed once."""
        self._session.catch_up()
        listed = self._backend.runs().listed(self._session.split)
        return [Run(RunRecorder(self._session, record)) for record in listed]

    def best(self, metric: str | None = None) -> Run:
        """Return the run with the best cross-validation score.

        The runs that were made through this object compete or, if none has scores, all on this
        split.

        Args:
            metric: The metric to rank by. The default is the study's.

        Raises:
            BadInput: If no finished run can be ranked.
        """
        session, metric = self._session, None if metric is None else checked_text("metric", metric)
        session.catch_up()
        book, rules = self._backend.runs(), self._backend.rules()
        own = book.made_by(session.id)
        candidates = own if any(run.cv for run in own) else book.listed(session.split)
        ranking = rank(candidates, rules, metric, self._backend.sealed.version.features)
        if ranking.warning:
            raise BadInput(*ranking.warning)
        method = "validation" if any(run.checkpoints for run in candidates) else "CV"
        if ranking.winner is None and (scored := [run for run in ranking.unranked if run.cv]):
            last = scored[-1]
            raise BadInput(
                f'No finished run of "{self.name}" has finite {method} scores for {ranking.metric} '
                f'that can be ranked. "{last.name}" is left out: {ranking.why_not[last.id]}.'
            )
        if ranking.winner is None and self._backend.summary().method == "validation":
            raise BadInput(
                f'No finished run of "{self.name}" has validation scores for {ranking.metric}. '
                "Validate a model first: study.run().validate(model)"
            )
        if ranking.winner is None:
            raise BadInput(
                f'No finished run of "{self.name}" has finite CV scores for {ranking.metric}. '
                "Cross-validate a model first: study.run().cross_validate(model)"
            )
        if metric is None and ranking.metric != rules.metric:
            warn(
                f"No run has {method} scores for {rules.metric}, so they are ranked by "
                f"{ranking.metric}."
            )
        # A halving search's early candidates are under other names on purpose.
        others = [
            r
            for r in ranking.unranked
            if r.cv and ranking.metric not in {n.partition("@")[0] for n in r.cv}
        ]
        if others:
            passed = counted(len(others), "run")
            warn(f"best() passes over {passed} without {method} {ranking.metric}.")
        return Run(RunRecorder(session, ranking.winner))

    def choose(self, run: Run | int | str) -> None:
        """Say that the report is about this run's model. That is no look."""
        self._backend.execute(commands.ChooseRun(self._id_of(run)))

    def compare(self, a: Run | int | str, b: Run | int | str) -> Comparison:
        """Return the score of `a` less that of `b`, on a holdout that scored both or else by CV.

        Each run is a `Run`, an id or a name. This is no look. It goes on the record, and into the
        report.
        """
        compared = self._backend.execute(commands.CompareRuns(self._id_of(a), self._id_of(b)))
        return of_event(self._backend.summary(), compared)

    def _id_of(self, run: Run | int | str) -> int:
        """Return the id of a run that is given as a `Run`, an id or a name."""
        self._session.catch_up()
        reference = None if run is None else reference_to(self._session, run)
        book = self._backend.runs()
        found = None if reference is None else book.find(self._session.split, reference)
        if found is None:
            names = dict.fromkeys(each.name for each in book.listed(self._session.split))
            raise BadInput(f'"{self.name}" has no run {run!r}. {suggest(run, names)}')
        return found.id

    @property
    def test(self) -> Holdout:
        """The test set."""
        return self.holdout("test")

    @property
    def reserve(self) -> Holdout:
        """The holdout for the very end: one look, with a reason, after the test set."""
        return self.holdout("reserve")

    def holdout(self, name: str) -> Holdout:
        """Return the holdout of this name: "test", "reserve", or one that `add_holdout` sealed."""
        name = checked_text("A holdout's name", name)
        if name not in self._holdouts:
            known = self._backend.holdouts()
            if name == "reserve" and name not in known:
                raise BadInput(
                    f'"{self.name}" has no reserve. ',
                    Argument("reserve_size", ""),
                    " sets one aside at the first seal; for new data, use ",
                    Either("study.add_holdout()", "guard add"),
                    ".",
                )
            if name not in known:
                raise BadInput(f'"{self.name}" has no holdout {name!r}. {suggest(name, known)}')
            self._holdouts[name] = Holdout(self._session, name)
        return self._holdouts[name]

    def add_holdout(
        self,
        name: str,
        data: Any,
        target: Any = None,
        *,
        policy: str | None = None,
        max_looks: int | None = None,
        step: float | None = None,
        unrelated: str | None = None,
    ) -> Holdout:
        """Seal new data as a holdout of its own, and return it.

        Args:
            name: The holdout's name.
            data: A frame with the study's columns, a file's path, or X.
            target: The labels, if `data` is X, or the name of their column.
            policy: As in `seal`. So are `max_looks`, `step` and `unrelated`.

        Raises:
            LeakError: If the study has had some of these rows.
        """
        budget = PolicyRequest.checked(policy, max_looks, step, sealed=True)
        name, backend = checked_text(Argument("name"), name), self._backend
        if name in ("test", "reserve"):
            raise BadInput(f'"{name}" is the name of a holdout that sealing draws. Choose another.')
        rows = gather_fresh(backend.sealed, backend.training_set().rows, data, target)
        backend.execute(
            commands.AddHoldout(name, rows, budget, checked_reason("unrelated", unrelated))
        )
        return self.holdout(name)

    def refit(
        self,
        estimator: Any,
        *,
        params: Mapping[str, Any] | Callable[[Any, Any], Mapping[str, Any]] | None = None,
        run: Run | int | str | None = None,
        holdouts: Iterable[Holdout | str] | Holdout | str | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Return a clone of the estimator, fitted on the training rows and the viewed holdouts.

        Those holdouts are then retired. A repeated call fits on the same holdouts as the first,
        unless `holdouts` names more.

        Args:
            estimator: One that was scored in a look. That look's estimate carries over.
            params: The arguments to `fit`, or a function of (X, y) that gives them.
            run: The run that the estimator belongs to.
            holdouts: The holdouts to fit on, by name or as objects.
            transform: A function that prepares the features, as in `Holdout.evaluate`.
        """
        several = isinstance(holdouts, Iterable) and not isinstance(holdouts, str)
        given: Any = holdouts if several else [holdouts]
        if holdouts is None:
            given = []
        names = tuple(self.holdout(h.name if isinstance(h, Holdout) else h).name for h in given)
        reference = None if run is None else reference_to(self._session, run)
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise BadInput(f"refit() takes an estimator, not {type(estimator).__name__}.")
        backend, final = self._backend, clone(pipelines.best_estimator(estimator), safe=False)
        with free_of_charge(backend, "test", "refit"):
            # On the training rows first, to know the model's columns before any holdout is touched.
            sample = model_inputs.transformed(self.train[0], transform)
            inputs = model_inputs.inputs_of(sample, model_inputs.preparation(transform))
            tried = _fit_params(params, sample, self.train[1])
            model = models.identify(estimator)
            request = RefitRequest(model, inputs, reference, names, tuple(tried))
            planned, X = backend.execute(commands.PlanRefit(request))
            X = model_inputs.transformed(X, transform)
            weight_params = []
            if not callable(params):
                weight_params = _weight_params(tried, self.weights)
                others = {name: value for name, value in tried.items() if name not in weight_params}
                _refuse_per_row_params(others, containers.length(sample), containers.length(X))
        labels = backend.execute(commands.BeginRefit(planned))
        try:
            given = _fit_params(params, X, labels.y) | dict.fromkeys(weight_params, labels.weights)
            final.fit(X, labels.y, **given)
        except BaseException as error:
            if labels.refit is not None:
                backend.execute(commands.FailRefit(labels.refit, type(error).__name__))
            raise
        return final

    def archive(self, *, reason: str) -> None:
        """Take the study out of `guard status` and `guard check`. Its looks still count."""
        self._backend.execute(commands.ArchiveStudy(checked_text(Argument("reason"), reason)))

    def report(self) -> Report:
        """Return the stamped report. Reading it is not an access."""
        with suppress(LedgerError):
            self._session.catch_up()
        return Report(self._backend.summary())


def _labelled_copy(rows: RowSet) -> tuple[Any, Any]:
    """Return rows as (X, y), which the user may change."""
    X = rows.native_features(labelled=True)
    return X if rows.is_by_reference else containers.copy(X), containers.copy(rows.y)


def _fit_params(params: Any, X: Any, y: Any) -> dict[str, Any]:
    """Return the arguments to `fit` for these rows. `params` is a dict, a function or None."""
    made = params(X, y) if callable(params) else {} if params is None else params
    if not isinstance(made, Mapping):
        raise BadInput("params must be a dict for fit, or a function of (X, y) that gives one.")
    return dict(made)


def _refuse_per_row_params(params: Mapping[str, Any], training_rows: int, final_rows: int) -> None:
    """Raise `BadInput` for an argument to `fit` that covers the training rows alone."""
    for name, value in params.items():
        if hasattr(value, "__len__") and len(value) == training_rows != final_rows:
            raise BadInput(
                f"{name} has a value for each training row, but the final model has the "
                "holdouts' rows too. Pass params=lambda X, y: {...}."
            )


def _weight_params(params: Mapping[str, Any], weights: Any) -> list[str]:
    """Return the names of the `fit` arguments that hold the study's weights.

    The refit replaces those by the weights of all its rows.
    """
    named = (name for name in params if name.endswith("sample_weight") and weights is not None)
    return [name for name in named if np.array_equal(params[name], weights)]


def checked_reason(argument: str, given: Any) -> str | None:
    """Return an optional argument that gives a reason, checked as text."""
    named = Either(f"{argument}, a reason,", f"--{argument}, a reason,")
    return None if given is None else checked_text(named, given)
