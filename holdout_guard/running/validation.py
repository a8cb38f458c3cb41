"""Cross-validates an estimator, keeping what scikit-learn drops: the out-of-fold predictions."""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection
from sklearn.utils.parallel import Parallel, delayed

from holdout_guard import events as ev
from holdout_guard import parameters
from holdout_guard.data import containers, labels
from holdout_guard.data.fingerprints import row_fingerprints
from holdout_guard.data.splitter import Fold
from holdout_guard.errors import BadInput
from holdout_guard.evaluation import estimators
from holdout_guard.evaluation.metrics import measure, summary
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.evaluation.residuals import residual_bands
from holdout_guard.evaluation.thresholds import trade_off
from holdout_guard.handle import Handle
from holdout_guard.ledger import chain, vault
from holdout_guard.problem import NEED_PROBABILITIES, NEED_RANKING, Problem
from holdout_guard.records import Folds, OutOfFold
from holdout_guard.running.logged import fold_scores
from holdout_guard.running.scoring import Wanted
from holdout_guard.stored import Kept


@dataclass(frozen=True, eq=False)
class Job:
    """A cross-validation whose arguments are checked, before anything is fitted."""

    handle: Handle
    problem: Problem
    estimator: Any
    X: Any
    y: Any
    truth: NDArray[Any]
    units: NDArray[np.int64] | None
    folds: list[Fold]
    identity: Folds
    wanted: dict[str, Wanted]

    def run(
        self, name: str, n_jobs: int | None, params: Any
    ) -> tuple[ev.CvRecorded, list[vault.Encrypted]]:
        fit = delayed(_fit_fold)
        tasks = (
            fit(self.estimator, self.X, self.y, f, self.problem, self.wanted, params)
            for f in self.folds
        )
        done = list(
            _with_progress(Parallel(n_jobs, return_as="generator")(tasks), name, len(self.folds))
        )
        scores = {
            metric: fold_scores(
                self.handle,
                self.problem,
                metric,
                [fold.scores[metric] for fold in done],
                wanted.higher_is_better,
                [fold.training[metric] for fold in done],
            )
            for metric, wanted in self.wanted.items()
            if all(metric in fold.scores for fold in done)
        }
        blobs = self._out_of_fold([fold.predictions for fold in done])
        prints, train = row_fingerprints(self.X), self.handle.train.X
        data = parameters.digest(prints.tobytes(), self.truth.tobytes())
        as_sealed = self.X is train or np.array_equal(prints, row_fingerprints(train))
        recorded = ev.CvRecorded(
            scores,
            estimators.identify(self.estimator),
            estimators.params_of(self.estimator),
            data,
            estimators.inputs_of(self.X, None if as_sealed else data),
            self.identity,
            *(blob.digest for blob in blobs),
        )
        return recorded, blobs

    def _out_of_fold(self, pieces: list[Predictions]) -> list[vault.Encrypted]:
        """The predictions, and what they show when pooled."""
        rows = np.concatenate([held for _, held in self.folds])
        arrays = {name: [vars(piece)[name] for piece in pieces] for name in vars(pieces[0])}
        whole = {
            name: np.concatenate(a) for name, a in arrays.items() if all(x is not None for x in a)
        }
        units = None if self.units is None else self.units[rows]
        kept = Kept(rows, Predictions(**whole), truth=self.truth[rows], units=units)
        once = kept.first_of_each_row()
        if not np.isfinite(once.predictions.values).all():
            return [kept.encrypted()]
        problem, truth = self.problem, self.truth[once.rows]
        thresholds = trade_off(problem, truth, once.predictions)
        scores = summary(problem, problem.usual_metrics, truth, once.predictions)
        residuals = residual_bands(problem, truth, once.predictions.values)
        shown = chain.encode(OutOfFold(scores, problem.positive, thresholds, residuals))
        return [kept.encrypted(), vault.encrypt(shown.encode())]


@dataclass(frozen=True, eq=False)
class _Fitted:
    predictions: Predictions
    scores: dict[str, float]
    training: dict[str, float]


def _fit_fold(
    estimator: Any,
    X: Any,
    y: Any,
    fold: Fold,
    problem: Problem,
    wanted: dict[str, Wanted],
    params: Any,
) -> _Fitted:
    """scikit-learn clones, slices and fits, and calls the scorer: on validation rows first."""
    built_in = {name: each.built_in for name, each in wanted.items() if each.built_in}
    ranked = bool({*built_in.values()} & (NEED_PROBABILITIES | NEED_RANKING))
    calls: list[tuple[Predictions, dict[str, float]]] = []

    def scorer(fitted: Any, X_part: Any, y_part: Any) -> float:
        predictions = estimators.predict(fitted, X_part, problem, with_scores=ranked or not calls)
        if not predictions.supports(problem.metric) and problem.metric in built_in:
            raise BadInput(f"{problem.metric} needs probabilities, and this estimator gives none.")
        values = dict.fromkeys(built_in.values(), math.nan)
        if np.isfinite(predictions.values).all():
            values = measure(
                problem, values, labels.truth_of(containers.as_array(y_part), problem), predictions
            )
        scores = {name: values[metric] for name, metric in built_in.items() if metric in values}
        for name, each in wanted.items():
            if each.scorer:
                value = float(each.scorer(fitted, X_part, y_part))
                scores[name] = value if each.higher_is_better else -value
        calls.append((predictions, scores))
        return 0.0

    model_selection.cross_validate(
        estimator,
        X,
        y,
        cv=[fold],
        scoring=scorer,
        params=params,
        return_train_score=True,
        error_score="raise",
    )
    (predictions, scores), (_, training) = calls
    return _Fitted(predictions, scores, training)


def _with_progress(folds: Iterable[_Fitted], name: str, total: int) -> Iterator[_Fitted]:
    if not (sys.stderr and sys.stderr.isatty()):
        return iter(folds)
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return iter(track(folds, escape(name), total, console=Console(stderr=True), transient=True))
