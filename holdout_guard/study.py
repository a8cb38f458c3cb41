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
    """One prediction problem, with its training rows, its runs and its sealed test set.

    `seal` and `load` return a study. Use `Study.train` and `Study.run` as often as you like to
    choose a model. Then score that model once on `Study.test`.

    Examples:
        >>> run = study.run("bayes")
        >>> scores = run.cross_validate(GaussianNB())
        >>> study.test.evaluate(model, run=run)
        accuracy 0.890 (95% interval 0.812 to 0.944, 100 rows). Test set viewed once.
    """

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
        """The name that the study was sealed under.

        Examples:
            >>> study.name
            'cancer'
        """
        return self._backend.name

    @property
    def train(self) -> tuple[Any, Any]:
        """The training rows as `(X, y)`, in the types that you sealed.

        You get a copy, which you may change. For a folder, `X` holds the files' paths.

        Examples:
            >>> X, y = study.train
            >>> X.shape
            (300, 2)
        """
        return _labelled_copy(self._backend.training_set().rows)

    @property
    def validation(self) -> tuple[Any, Any]:
        """A copy of the validation rows as `(X, y)`. None of them is in `Study.train`.

        Using them is not a look. To rank a run by them, call `Run.validate`.

        Raises:
            BadInput: The study was sealed without `validation_size` or `validation_data`.

        Examples:
            >>> X_val, y_val = study.validation
            >>> len(X_val)
            50
        """
        return _labelled_copy(self._backend.training_set().required_validation())

    @property
    def groups(self) -> Any:
        """The group of each training row, or None if the study was sealed without `groups`.

        Examples:
            >>> import pandas as pd
            >>> visits = pd.DataFrame({"patient": sorted([*range(50)] * 2), "ill": [0, 1] * 50})
            >>> clinic = hg.seal("clinic", visits, "ill", groups="patient")
            >>> len(set(clinic.groups))
            40
        """
        groups = self._backend.training_set().rows.groups
        return None if groups is None else containers.copy(groups)

    @property
    def weights(self) -> Any:
        """The training rows' weights as an array, or None if the study has no `weights`.

        Every score is weighted by them. To weight the fitting too, pass them to your model.

        Examples:
            >>> weighted = hg.seal("cancer", frame.assign(people=3), "target", weights="people")
            >>> fitted = GaussianNB().fit(*weighted.train, sample_weight=weighted.weights)
        """
        weights = self._backend.training_set().rows.weights
        return None if weights is None else weights.copy()

    def cv(self, n_splits: int = 5) -> Splitter:
        """Return cross-validation folds that respect the study's classes, groups and time.

        Pass the result as `cv=` to any scikit-learn function or search. The folds are the same at
        every call.

        Args:
            n_splits: The number of folds, at least 2.

        Returns:
            A `Splitter` for the training rows.

        Raises:
            BadInput: `n_splits` is not a whole number of at least 2.

        Examples:
            >>> from sklearn.model_selection import cross_val_score
            >>> len(cross_val_score(GaussianNB(), *study.train, cv=study.cv(3)))
            3
        """
        return self._backend.training_set().splitter(n_splits)

    def validation_split(self, size: float = 0.2) -> tuple[Any, Any, Any, Any]:
        """Split the training rows in two, to stop a model's training early without the test set.

        The split respects the study's classes, groups and time, and is the same at every call. It
        does not change `Study.train`.

        Args:
            size: How much to validate on: a fraction of the training rows, or a number of rows.

        Returns:
            `X_fit, X_val, y_fit, y_val`, in the order of scikit-learn's `train_test_split`.

        Raises:
            BadInput: `size` would leave one of the two parts empty.

        Examples:
            >>> X_fit, X_val, y_fit, y_val = study.validation_split(0.2)
            >>> len(X_fit), len(X_val)
            (240, 60)
        """
        training = self._backend.training_set()
        fit, held = map(training.rows.take, training.validation_split(size))
        X_fit, X_val = (rows.native_features(labelled=True) for rows in (fit, held))
        return X_fit, X_val, fit.y, held.y

    def run(
        self, name: str | None = None, *, params: Mapping[str, Any] | None = None, tags: Any = None
    ) -> Run:
        """Start the record of one model that you try.

        You can use the run directly, or in a `with` block. A look that you take inside the block
        belongs to the run, and an exception marks the run as failed.

        Args:
            name: The run's name. Several runs may share one. By default a run is named after its
                model.
            params: Settings to record, by name. An estimator's own parameters are recorded anyway.
            tags: A word, a list of words or a dict, by which `guard runs` can filter.

        Returns:
            A new `Run`, which has no scores yet.

        Raises:
            BadInput: The name is empty, or `params` or `tags` has another form.

        Examples:
            >>> with study.run("bayes", params={"features": "size"}, tags="first try") as run:
            ...     scores = run.cross_validate(GaussianNB())
            >>> run.status
            'finished'
        """
        return start_run(self._session, name, params, tags)

    @property
    def runs(self) -> list[Run]:
        """The runs on the study's current split, as a list of `Run`, oldest first.

        A run that was repeated with the same estimator, parameters, data, folds and scores is
        listed once. For a ranking, use `Report.runs_frame`.

        Examples:
            >>> scores = study.run("bayes").cross_validate(GaussianNB())
            >>> [run.name for run in study.runs]
            ['bayes']
        """
        self._session.catch_up()
        listed = self._backend.runs().listed(self._session.split)
        return [Run(RunRecorder(self._session, record)) for record in listed]

    def best(self, metric: str | None = None) -> Run:
        """Return the run with the best cross-validation or validation score. This is not a look.

        Only the runs that you made through this `Study` object compete, including those of its
        copies in parallel workers. If none of them has scores, all runs on this split compete.

        These runs never win:

        - A run that was withdrawn, interrupted or pruned.
        - A run that failed, unless it failed only because a look was refused.
        - A run whose score is NaN or infinite.
        - A run that used a column which the study no longer has.

        Args:
            metric: The name of the metric to rank by. The default is the study's.

        Returns:
            The winning `Run`. The ledger stores no models, so build yours again from `Run.name` or
            `Run.params`.

        Raises:
            BadInput: No run can be ranked, or it is unknown whether a greater value of the metric
                is better.

        Examples:
            >>> scores = study.run("bayes").cross_validate(model)
            >>> scores = study.run("tree").cross_validate(tree)
            >>> study.best().name
            'bayes'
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
        """Say which run's model the report is about. This is not a look.

        You need this only if several models were scored on a holdout, and the report leads with one
        that you do not mean to use. If no look has scored the chosen run, the report says so and
        leads with another.

        Args:
            run: A `Run`, its id or its name.

        Raises:
            BadInput: The study has no such run.

        Examples:
            >>> result = study.test.evaluate(model, run="bayes")
            >>> study.choose("bayes")
            >>> study.report().to_dict()["estimate"]["run"]
            'bayes'
        """
        self._backend.execute(commands.ChooseRun(self._id_of(run)))

    def compare(self, a: Run | int | str, b: Run | int | str) -> Comparison:
        """Find out whether one run is better than another. This is not a look.

        If one holdout has scored both runs, they are compared on its rows. Otherwise they are
        compared on the validation set, or by cross-validation. The comparison goes on the record,
        and the report lists the latest 20.

        Args:
            a: The first run: a `Run`, its id or its name.
            b: The second run, in the same forms.

        Returns:
            A `Comparison`, with the score of `a` minus that of `b` and a 95% interval.

        Raises:
            BadInput: The study has no such run, or the two were not scored by one metric on the
                same rows or folds.

        Examples:
            >>> scores = study.run("bayes").cross_validate(model)
            >>> scores = study.run("tree").cross_validate(tree)
            >>> round(study.compare("bayes", "tree").difference, 2)
            0.01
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
        """The test set, as a `Holdout`. Score your chosen model with `Holdout.evaluate`.

        Examples:
            >>> study.test
            <Holdout 'test', 100 rows. Test set never viewed.>
        """
        return self.holdout("test")

    @property
    def reserve(self) -> Holdout:
        """The reserve, as a `Holdout`: a second test set for the very end.

        The reserve is locked until the test set has been viewed. It then allows one look, which
        needs a reason, and can never be reused.

        Raises:
            BadInput: The study was sealed without `reserve_size` or `reserve_data`.

        Examples:
            >>> result = study.test.evaluate(tree)
            >>> study.reserve.evaluate(model, reason="the final model").stamp
            'Reserve viewed once.'
        """
        return self.holdout("reserve")

    def holdout(self, name: str) -> Holdout:
        """Return one of the study's holdouts by its name.

        Args:
            name: `"test"`, `"reserve"`, or a name that you gave to `Study.add_holdout`.

        Returns:
            The `Holdout`.

        Raises:
            BadInput: The study has no holdout of this name.

        Examples:
            >>> study.holdout("reserve").rows
            50
        """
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
        """Seal new data as a further test set, with its own count of looks.

        This is the best way to get an honest score after the test set has been used. Repeating the
        call with the same rows returns the same holdout.

        Args:
            name: A name for the new holdout, other than `"test"` and `"reserve"`.
            data: Rows that the study has never had: a frame or a file with the study's columns,
                labels included. Or the features alone, if you pass the labels as `target`.
            target: One label for each row, or the name of their column. The default is the study's
                target column.
            policy: How many looks this holdout allows: `"once"` (the default), `"counted"` or
                `"ladder"`, as for `seal`.
            max_looks: The total number of looks to allow. Without `policy`, it implies `"counted"`.
            step: On a ladder, the margin by which a look must improve, as for `seal`.
            unrelated: Your reason why these rows are new, although their keys or the data as a
                whole resemble known rows. Give it when an error asks for it. The stamp will say so.

        Returns:
            The new `Holdout`. `Study.holdout` returns it later.

        Raises:
            LeakError: The study has had some of these rows before.
            BadInput: The rows lack one of the study's columns, or an argument cannot be used.

        Examples:
            >>> spring = study.add_holdout("spring", new_rows)
            >>> spring.evaluate(model).stamp
            'Fresh holdout "spring" viewed once.'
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
        """Fit the final model for deployment, on the training rows and the viewed holdouts.

        More rows usually give a better model, so the validation rows are used too. A holdout that
        was never viewed stays sealed. The report keeps the score of the estimator's earlier look as
        its estimate for the final model.

        The final model has learnt from the holdouts that it was fitted on, so those are retired:
        they refuse new looks until `Holdout.allow_reuse`. If the fit fails, nothing is retired.

        Args:
            estimator: The estimator that you scored in a look, with the same class and parameters.
                It is cloned, and not changed.
            params: The arguments to `fit`, as a dict. If they depend on the rows, pass a function
                of `(X, y)` that returns the dict. A `sample_weight` that equals `Study.weights` is
                extended to the added rows.
            run: The run whose look scored this estimator: a `Run`, its id or its name. You need it
                if that look scored predictions instead of a model.
            holdouts: The holdouts to fit on, as names or `Holdout` objects. The default is all that
                were viewed. A repeated call uses the same ones as the first, unless you name more
                here.
            transform: The function that prepares the features, if you gave one to
                `Holdout.evaluate`.

        Returns:
            The fitted clone.

        Raises:
            LeakError: A holdout in `holdouts` was never viewed, or is a ladder that is still open.
            BadInput: No look has scored this estimator, or `params` does not suit the added rows.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> final = study.refit(model)
            >>> int(model.class_count_.sum()), int(final.class_count_.sum())
            (300, 450)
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
        """Put aside a study that was a mistake.

        `guard status` and `guard check` then skip it. Nothing is deleted. You can still open the
        study by its name, and its looks still count for any study of the same rows. Sealing changed
        rows or settings under its name brings it back.

        Args:
            reason: Why you archive it. This goes on the record.

        Raises:
            BadInput: The reason is empty.

        Examples:
            >>> study.archive(reason="the wrong target")
            >>> study.report().to_dict()["archived"]
            True
        """
        self._backend.execute(commands.ArchiveStudy(checked_text(Argument("reason"), reason)))

    def report(self) -> Report:
        """Return the study's report, with its test score, stamp, runs and looks.

        Reading a report is not a look, and is not recorded.

        Returns:
            A `Report`, which you can print or save in several formats.

        Examples:
            >>> result = study.test.evaluate(model)
            >>> study.report().to_dict()["estimate"]["stamp"]
            'Test set viewed once.'
        """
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
