"""Cross-validates an estimator, keeping what scikit-learn drops: the out-of-fold predictions."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from sklearn import get_config, model_selection
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from holdout_guard.data.dataset import RowSet
from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.data.lookup import under_known_names
from holdout_guard.data.sources import containers
from holdout_guard.data.splitter import Fold, Splitter, with_groups
from holdout_guard.errors import BadInput, LeakError, warn
from holdout_guard.integrations import model_inputs, models, pipelines
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.metric_names import known_direction, recorded_name
from holdout_guard.ledger.records import Folds, FoldScores, Model
from holdout_guard.ledger.storage import codec
from holdout_guard.ledger.storage.blobs import Encrypted, encrypt
from holdout_guard.metrics.custom import RowMetric
from holdout_guard.metrics.metric import EncodedLabels
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.metrics.tasks import Binary, Task
from holdout_guard.metrics.uncertainty.resampling import Floats
from holdout_guard.model_selection import folds as cv_folds
from holdout_guard.model_selection import scorers
from holdout_guard.model_selection.cv_import import CvReader, is_search
from holdout_guard.model_selection.resampled_rows import omission_flaw, resampling_flaw
from holdout_guard.progress import with_progress
from holdout_guard.service import commands
from holdout_guard.service.backend import Backend
from holdout_guard.service.training_set import TrainingSet

_BATCHES = 64
"""The rows' scores are kept as this many sums, by which runs can be paired without the data."""


@dataclass(frozen=True)
class _RequestedScores:
    """The checked `scoring` argument, by the names that the scores are recorded under."""

    names: list[str]
    built_in: dict[str, str]
    """The metrics that are worked out here, from one set of predictions."""
    scorers: dict[str, Any]
    """The others, which scikit-learn calls, so that each gets the metadata that it requests."""
    of_positive_class: set[str] = field(default_factory=set)
    """The scorers that were told the study's positive class."""


@dataclass(frozen=True, eq=False)
class CrossValidationPlan:
    """A cross-validation with checked arguments and fixed folds, before anything is fitted."""

    backend: Backend
    training: TrainingSet
    task: Task
    estimator: Any
    X: Any
    y: Any
    y_true: EncodedLabels
    clusters: NDArray[np.int64] | None
    folds: list[Fold]
    identity: Folds
    scoring: _RequestedScores
    flaw: str | None
    """Why the scores will not be comparable with other runs', if there is a reason."""
    positions: NDArray[Any] | None
    """Which training row each row of X is, if that is known."""

    @classmethod
    def prepare(
        cls,
        backend: Backend,
        estimator: Any,
        X: Any,
        y: Any,
        cv: Any,
        scoring: Any,
        groups: Any,
    ) -> "CrossValidationPlan":
        """Check the arguments of `Run.cross_validate`, and return the plan with its folds.

        Raise `LeakError` if X has sealed rows, and `BadInput` for any other wrong argument.
        """
        if isinstance(estimator, type) or not all(
            hasattr(estimator, m) for m in ("fit", "predict", "get_params")
        ):
            raise BadInput(
                "cross_validate() takes a scikit-learn estimator that predicts, not "
                f"{type(estimator).__name__}. For other models, work out the fold scores and "
                "pass them to log_cv()."
            )
        training = backend.training_set()
        task = training.task.under(backend.rules())
        task.require_function()
        train, primary = training.rows, task.metric()
        if X is not None:
            X = containers.checked("X", X)
            _refuse_sealed_rows(backend, X)
        X = containers.checked("X", train.native_features()) if X is None else X
        y = None if y is None else containers.checked("y", y)
        y_true = None if y is None else _encoded_labels(y, containers.length(X), task, training)
        positions = training.structure.positions(X, y)
        if train.weights is not None and positions is None:
            raise BadInput(
                "The study has weights, and X could not be matched to the rows that they belong "
                "to. X must keep the training rows' order or index."
            )
        if y_true is None:
            if positions is None:
                raise BadInput(
                    f"The {containers.length(X)} rows of X could not be matched to the "
                    f"{len(train)} training rows by their order or their index, so their labels "
                    "are unknown. Keep the order or the index, or pass y too."
                )
            y, y_true = containers.take(train.y, positions), training.y_true[positions]
        if isinstance(primary, RowMetric) and primary.spec.takes_row and positions is None:
            raise BadInput(
                f"{primary.name} needs each row's features, so X must keep the training rows' "
                "order or index."
            )
        if cv is None or isinstance(cv, int | np.integer):
            count = cv_folds.DEFAULT_FOLDS if cv is None else int(cv)
            cv = training.splitter(count)
        structure = None if positions is None else training.structure.of(X, y)
        if groups is None and structure and positions is not None:
            groups = (
                structure.clusters
                if train.groups is None
                else containers.take(train.groups, positions)
            )
        elif groups is not None and isinstance(cv, Splitter):
            cv = with_groups(cv, X, y, groups)
        folds = cv_folds.folds_from(cv, X, y, groups)
        if structure:
            cv_folds.warn_if_leaky(folds, structure)
        single_rows = all(len(held) == 1 for _, held in folds)
        if single_rows and not primary.is_row_mean:
            warn(
                f"Each fold has one row, so the mean of the folds' {primary.name} is not the "
                f"{primary.name} of all rows. `guard show` gives that, from the pooled predictions."
            )
        wanted = _scoring(scoring, estimator, task, single_rows=single_rows)
        clusters = structure.clusters if structure else None
        identity = cv_folds.identity(cv, folds, positions)
        flaw = _frozen_flaw(estimator, backend)
        if flaw is None and X is not train.X:
            flaw = resampling_flaw(training, X, y_true, folds, positions)
        flaw = flaw or omission_flaw(
            training, len(y_true), folds, positions, drawn_by_splitter=hasattr(cv, "split")
        )
        return cls(
            backend=backend,
            training=training,
            task=task,
            estimator=estimator,
            X=X,
            y=y,
            y_true=y_true,
            clusters=clusters,
            folds=folds,
            identity=identity,
            scoring=wanted,
            flaw=flaw,
            positions=positions,
        )

    @classmethod
    def of_given(
        cls, backend: Backend, task: Task, predictions: Predictions
    ) -> tuple[ev.CvRecorded, list[Encrypted]]:
        """Score the user's predictions for all training rows on the study's default folds.

        Return the record, and the blobs that it refers to.
        """
        training = backend.training_set()
        cv = training.splitter(cv_folds.DEFAULT_FOLDS)
        folds = cv_folds.folds_from(cv, training.rows.X, training.rows.y, None)
        identity = cv_folds.identity(cv, folds, np.arange(len(training.rows)))
        return cls.of_given_on(backend, training, task, predictions, folds, identity)

    @classmethod
    def of_given_on(
        cls,
        backend: Backend,
        training: TrainingSet,
        task: Task,
        predictions: Predictions,
        folds: list[Fold],
        identity: Folds,
    ) -> tuple[ev.CvRecorded, list[Encrypted]]:
        """Score predictions for the rows of `training` on these folds, as `of_given` does."""
        X, y, y_true = training.rows.X, training.rows.y, training.y_true
        positions = np.arange(len(training.rows))
        scoring = _scoring(None, None, task, single_rows=False)
        plan = cls(
            backend=backend,
            training=training,
            task=task,
            estimator=None,
            X=X,
            y=y,
            y_true=y_true,
            clusters=training.structure.clusters,
            folds=folds,
            identity=identity,
            scoring=scoring,
            flaw=None,
            positions=positions,
        )
        predictions = predictions.weighted_by(training.rows.weights)
        pieces = [(y_true[held], predictions.take(held)) for _, held in folds]
        names = _measured_in_folds(task, scoring).values()
        done = [_FoldResult(own, task.measure(names, part, own), {}, None) for part, own in pieces]
        scores, blobs = plan._results(CvReader(training, task), done)
        shown = blobs[1].digest if blobs[1:] else None
        return ev.CvRecorded(
            scores, folds=identity, predictions=blobs[0].digest, out_of_fold=shown
        ), blobs

    @property
    def weights(self) -> Floats | None:
        """The weight of each row of X, or None if the study has no weights."""
        weights = self.training.rows.weights
        return None if weights is None else weights[self.positions]

    def run(
        self, name: str, n_jobs: int | None, params: Any
    ) -> tuple[ev.CvRecorded, list[Encrypted]]:
        """Fit and score every fold. Return the record, and the blobs that it refers to."""
        if not isinstance(n_jobs, int | np.integer | None) or n_jobs == 0:
            raise BadInput("n_jobs must be a number of processes, or -1 for all cores.")
        if not isinstance(params, Mapping | None):
            raise BadInput(f"params must be a dict for fit, not {type(params).__name__}.")
        fit = delayed(_fit_fold)
        tasks = (
            fit(self.estimator, self.X, self.y, self.weights, f, self.task, self.scoring, params)
            for f in self.folds
        )
        done = list(
            with_progress(Parallel(n_jobs, return_as="generator")(tasks), name, len(self.folds))
        )
        reader = CvReader(self.training, self.task)
        scores, blobs = self._results(reader, done)
        fingerprints, train = row_fingerprints(self.X), self.training.rows.X
        data = parameters.digest(fingerprints.tobytes(), self.y_true.tobytes())
        as_sealed = self.X is train or np.array_equal(fingerprints, row_fingerprints(train))
        model = models.identify(self.estimator)
        # An array of the study's width is taken to be its columns.
        whole = containers.row_shape(self.X) == (len(containers.column_names(train)),)
        names = containers.column_names(train if as_sealed or whole else self.X) or None
        recorded = ev.CvRecorded(
            scores,
            model,
            models.params_of(self.estimator),
            data,
            model_inputs.inputs_of(self.X, None if as_sealed else data),
            self.identity,
            blobs[0].digest,
            blobs[1].digest if blobs[1:] else None,
            fitted_as=None
            if done[0].model == model or is_search(self.estimator)
            else done[0].model,
            fit_params=_digests(params or {}),
            columns=reader.columns_of(self.estimator, names),
            flaw=self.flaw,
        )
        return recorded, blobs

    def _results(
        self, reader: CvReader, done: list["_FoldResult"]
    ) -> tuple[dict[str, FoldScores], list[Encrypted]]:
        """Return the folds' scores by metric, and the blobs to store with them.

        The first blob has the out-of-fold predictions. If those are finite, a second has their
        figures.
        """
        kept, primary = self._pooled([fold.predictions for fold in done]), self.task.metric()
        if isinstance(primary, RowMetric):
            kept = self._with_row_scores(kept)
            ends = np.cumsum([len(held) for _, held in self.folds])[:-1]
            for fold, own in zip(done, np.split(np.arange(len(kept.rows)), ends), strict=True):
                y_true = self.y_true[kept.rows[own]]
                fold.scores[primary.name] = primary.value(y_true, kept.predictions.take(own))
        scores, once = self._scores(reader, done), kept.first_of_each_row()
        blobs = [encrypt(kept.pack())]
        if once.predictions.is_finite:
            figures = Task.out_of_fold if once.predictions.repeats else type(self.task).out_of_fold
            # A task's own figures, such as thresholds, would be those of a single repeat.
            shown = figures(self.task, self.y_true[once.rows], once.predictions)
            blobs.append(encrypt(codec.encode(shown).encode()))
            scores[primary.name] = scores[primary.name].replace(batches=self._batches(once))
        return scores, blobs

    def _with_row_scores(self, kept: RowPredictions) -> RowPredictions:
        """Return the pooled predictions with each row's score by the user's per-row metric.

        The backend computes and keeps the scores, so that a slow or paid metric is called once.
        """
        if self.positions is None:
            rows = RowSet(None, ids=np.full(len(kept.rows), -1))
        else:
            rows = self.training.rows.take(self.positions[kept.rows])

        def scored(predictions: Predictions) -> Predictions:
            command = commands.ScoreTrainingRows(rows, self.y_true[kept.rows], predictions)
            return replace(predictions, row_scores=self.backend.execute(command))

        return replace(kept, predictions=kept.predictions.map_repeats(scored))

    def _scores(self, reader: CvReader, done: list["_FoldResult"]) -> dict[str, FoldScores]:
        """Return the record of each requested metric that every fold has a score for."""
        primary, scores = self.task.metric(), {}
        for name in self.scoring.names:
            if not all(name in fold.scores for fold in done):
                continue
            held = np.array([fold.scores[name] for fold in done])
            trained = np.array([fold.training[name] for fold in done if name in fold.training])
            greater: bool | None
            if name in self.scoring.built_in:
                greater = self.task.metric(self.scoring.built_in[name]).greater_is_better
            elif (facts := scorers.facts_of(self.scoring.scorers[name], self.task)).negated:
                greater, held, trained = False, -held, -trained
            elif known_direction(name) is False and (held <= 0).all():
                greater = True  # The scorer turned the sign of a well-known loss itself.
            else:
                greater = facts.direction(name)
            if name == f"{primary.name}_scorer":
                if np.allclose(held, [fold.scores[primary.name] for fold in done], equal_nan=True):
                    continue
                scorers.warn_of_renaming(name, self.task)
            scores[name] = reader.fold_scores(name, held.tolist(), greater, trained.tolist())
            if name in self.scoring.of_positive_class:
                scores[name] = scores[name].replace(basis=self.task.rules.bases["positive"])
        return scores

    def _pooled(self, pieces: list[Predictions]) -> RowPredictions:
        """Return the folds' out-of-fold predictions joined, with their rows and labels."""
        rows = np.concatenate([held for _, held in self.folds])
        clusters = None if self.clusters is None else self.clusters[rows]
        return RowPredictions(
            rows, Predictions.concatenate(pieces), y_true=self.y_true[rows], clusters=clusters
        )

    def _batches(self, once: RowPredictions) -> tuple[float, ...]:
        """Return the rows' scores summed in `_BATCHES` fixed random batches.

        Return nothing if the metric has no score for a row, or the rows are unknown, dependent or
        too few.
        """
        structure = self.training.structure
        scores = self.task.metric().mean_row_scores(self.y_true[once.rows], once.predictions)
        dependent = structure.clusters is not None or structure.time is not None
        if scores is None or self.positions is None or dependent or len(scores) < _BATCHES:
            return ()
        scores = scores * once.predictions.relative_weights
        # NumPy keeps this generator's stream the same in every version.
        batch = np.random.RandomState(0).permutation(len(scores)) % _BATCHES
        sums = np.bincount(batch, scores[np.argsort(self.positions[once.rows], kind="stable")])
        return tuple(float(f"{total:.7g}") for total in sums)


@dataclass(frozen=True, eq=False)
class _FoldResult:
    """What one fold gave: predictions and scores on its validation rows, and training scores."""

    predictions: Predictions
    scores: dict[str, float]
    training: dict[str, float]
    model: Model | None


def with_routed_groups(estimator: Any, scoring: Any, groups: Any, params: Any) -> tuple[Any, Any]:
    """Return the groups for the splitter, and the parameters for the estimator and the scorers.

    Under metadata routing, scikit-learn takes the groups in `params`.
    """
    routed = get_config()["enable_metadata_routing"]
    if not (routed and isinstance(params, Mapping) and "groups" in params):
        return groups, params
    if groups is not None:
        raise BadInput(
            "The groups are given twice. Under metadata routing, keep those in params, and leave "
            "out groups=."
        )
    each_scorer = scoring.values() if isinstance(scoring, Mapping) else [scoring]
    calls = [(estimator, "fit"), *((scorer, "score") for scorer in each_scorer)]
    requested = any(get_routing_for_object(who).consumes(call, ["groups"]) for who, call in calls)
    return params["groups"], {k: v for k, v in params.items() if requested or k != "groups"}


def _measured_in_folds(task: Task, scoring: _RequestedScores) -> dict[str, str]:
    """Return the built-in metrics that each fold computes, by the names to record.

    A user's per-row metric is left out: it is called later, and never on the fitted rows.
    """
    metrics = scoring.built_in.items()
    return {name: own for name, own in metrics if not isinstance(task.metric(own), RowMetric)}


def _fit_fold(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Floats | None,
    fold: Fold,
    task: Task,
    scoring: _RequestedScores,
    params: Any,
) -> _FoldResult:
    """Fit and score one fold through scikit-learn's `cross_validate`.

    The predictions are captured by a scorer, which scikit-learn calls first on the validation rows
    and then on the fitted rows.
    """
    built_in = _measured_in_folds(task, scoring)
    ranked = any(task.metric(name).needs != "predictions" for name in built_in.values())
    primary = task.metric()
    calls: list[tuple[Predictions, dict[str, float], Model]] = []

    def scorer(fitted: Any, X_rows: Any, y_rows: Any) -> float:
        predictions = models.predict(fitted, X_rows, task, with_scores=ranked or not calls)
        if weights is not None:
            predictions = predictions.weighted_by(weights[fold[0] if calls else fold[1]])
        if not primary.can_score(predictions) and (primary.name in built_in or not calls):
            raise BadInput(
                f"{primary.name} needs probabilities, and this estimator gives none. Use an "
                "estimator with predict_proba."
            )
        values = dict.fromkeys(built_in.values(), math.nan)
        if predictions.is_finite:
            values = task.measure(values, task.encode(containers.as_array(y_rows)), predictions)
        scores = {name: values[metric] for name, metric in built_in.items() if metric in values}
        calls.append((predictions, scores, models.identify(fitted)))
        return 0.0

    # The scorer must run in this process, and Dask's backend sends even a single job away.
    stays = joblib.parallel.get_active_backend()[0].effective_n_jobs(1) == 1
    with nullcontext() if stays else joblib.parallel_config("threading"), _one_number_each():
        results = model_selection.cross_validate(
            estimator,
            X,
            y,
            cv=[fold],
            scoring={"": scorer}
            | {
                name: _with_weights(name, each, weights, fold)
                for name, each in scoring.scorers.items()
            },
            n_jobs=1,
            params=params,
            return_train_score=True,
            error_score="raise",
        )
    (predictions, scores, model), (_, training, _) = calls
    for name in scoring.scorers:
        scores[name], training[name] = (
            results[f"{split}_{name}"][0] for split in ("test", "train")
        )
    return _FoldResult(predictions, scores, training, model)


@contextmanager
def _one_number_each() -> Iterator[None]:
    """Turn scikit-learn's error for a scorer that returns several numbers into `BadInput`."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("scoring must return a number"):
            raise BadInput(
                "Each scorer must give one number. For several, pass scoring={name: scorer}."
            ) from error
        raise


def _with_weights(name: str, scorer: Any, weights: Floats | None, fold: Fold) -> Any:
    """Wrap a scorer so that it gets the weights of the validation rows, then of the fitted rows."""
    if weights is None:
        return scorer
    splits = iter(reversed(fold))

    def weighted(fitted: Any, X_rows: Any, y_rows: Any) -> Any:
        try:
            return scorer(fitted, X_rows, y_rows, sample_weight=weights[next(splits)])
        except TypeError as error:
            raise BadInput(
                f"The study has weights, and the scorer {name} failed when given sample_weight. "
                "Give its function a parameter sample_weight=None."
            ) from error

    return weighted


def _scoring(scoring: Any, estimator: Any, task: Task, *, single_rows: bool) -> _RequestedScores:
    """Check the `scoring` argument, and return what to compute, the primary metric included."""
    if scoring is None:
        usual = task.usual_metrics
        scoring = [name for name in usual if not single_rows or task.metric(name).is_row_mean]
    if not isinstance(scoring, Mapping):
        items = scoring if isinstance(scoring, list | tuple | set) else [scoring]
        scoring = {i if isinstance(i, str) else scorers.facts_of(i, task).name: i for i in items}
    primary = task.rules.metric
    wanted = _RequestedScores([primary], {primary: primary}, {})
    for given, item in scoring.items():
        name, own = (
            recorded_name(str(given)),
            recorded_name(item) if isinstance(item, str) else None,
        )
        if name == primary:
            if own == primary:
                continue
            name = f"{primary}_scorer"
        wanted.names.append(name)
        if own is not None and own in task.known_metrics:
            wanted.built_in[name] = own
        elif own is not None and (item not in get_scorer_names() or Binary.offers(own)):
            raise task.unknown_metric(item)
        elif own is not None and (scorer := scorers.for_positive_class(item, task)):
            wanted.scorers[name] = scorer
            wanted.of_positive_class.add(name)
        else:
            wanted.scorers[name] = _checked_scorer(estimator, item)
    return wanted


def _checked_scorer(estimator: Any, item: Any) -> Any:
    """Return the scikit-learn scorer for one item of `scoring`, or raise `BadInput`."""
    try:
        return check_scoring(estimator, item)
    except (TypeError, ValueError):
        raise BadInput(
            "scoring takes metrics' names and scorers, which are functions of (estimator, X, y). "
            "Wrap a function of (y_true, y_pred) in sklearn.metrics.make_scorer."
        ) from None


def _digests(params: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each argument to `fit`, equal for equal numbers in any container.

    Sample weights that are all 1 are left out, since they change nothing.
    """
    digests = {}
    for name, value in params.items():
        plain = parameters.store(value)
        with suppress(TypeError, ValueError):
            if (numbers := np.asarray(value, dtype=np.float64)).ndim == 1:
                if name.endswith("sample_weight") and (numbers == 1).all():
                    continue
                plain = numbers.tobytes()
        digests[name] = parameters.digest(plain)
    return digests


def _frozen_flaw(estimator: Any, backend: Backend) -> str | None:
    """Warn and return a reason not to rank the run, if a frozen model saw the validation rows.

    That is assumed if it was fitted on as many rows as the training set or the whole data has.
    """
    version = backend.sealed.version
    ours = (
        version.training_rows,
        version.train.rows,
        version.train.rows + sum(p.rows for p in version.holdouts.values()),
    )
    for part in pipelines.frozen_components(estimator):
        seen = models.rows_seen(part) if hasattr(part, "predict") else None
        fact = f"The frozen {models.identify(part).name} is not fitted anew in each fold"
        if seen in ours:
            warn(
                f"{fact}, and was fitted on {seen} rows, as many as this study has. It has seen "
                "the rows that it is scored on, so this run is not ranked. Cross-validate the "
                "model without freezing it."
            )
            return "a frozen model saw the validation rows"
        if seen is None and hasattr(part, "predict"):
            warn(f"{fact}. If it was fitted on the training rows, these scores are too good.")
    return None


def _encoded_labels(y: Any, rows: int, task: Task, training: TrainingSet) -> EncodedLabels:
    """Return the user's y encoded. Raise `BadInput` unless it fits X and is the study's target."""
    values = containers.as_array(y)
    if values.shape != (rows, *training.rows.targets.shape[1:]):
        raise BadInput(
            f"X has {rows} rows, but y has the shape {values.shape}. Pass one label for each row "
            "of X."
        )
    y_true = task.encode(values)
    task.check_derived(y_true, training.y_true)
    return y_true


def _refuse_sealed_rows(backend: Backend, X: Any) -> None:
    """Raise `LeakError` if X has rows of the test set or the reserve, also under other names."""
    renamed = under_known_names(backend.training_set().rows.X, X)
    count = max(map(backend.count_sealed, (X, *renamed)))
    if count:
        raise LeakError(
            f'X holds {count} sealed rows of "{backend.name}". Nothing was fitted. '
            "Cross-validate on study.train, or on features made from it."
        )
