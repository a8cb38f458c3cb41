"""The metrics that ask whether probabilities can be taken at their word."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from holdout_guard.ledger.records import Interval, ReliabilityBin, ScoringRules
from holdout_guard.metrics import probabilities
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.row_means import RowMean
from holdout_guard.metrics.uncertainty.resampling import Clusters, Floats, Scorer, divide

_INNER_EDGES = np.linspace(0, 1, 11)[1:-1]
"""Ten bins of equal width. A probability on an edge is in the lower bin, as in scikit-learn."""


@dataclass(frozen=True)
class BrierScore(RowMean):
    """The squared error of the probabilities: summed over the classes, and halved for two."""

    def under(self, rules: ScoringRules) -> Self:
        return replace(self, rules=rules, bounds=(0.0, 1.0 if len(rules.classes) == 2 else 2.0))

    def row_scores(self, y_true: EncodedLabels, predictions: Predictions) -> Floats:
        assert predictions.proba is not None

        def squared_errors(block: Floats, classes: EncodedLabels) -> Floats:
            errors = block.copy()
            errors[np.arange(len(classes)), classes] -= 1
            return np.asarray((errors**2).sum(axis=1))

        sums = probabilities.by_row(squared_errors, predictions.proba, y_true)
        return np.asarray(sums * self.bounds[1] / 2)


@dataclass(frozen=True)
class CalibrationError(BaseMetric):
    """The expected calibration error: the mean gap between probability and frequency, by bin."""

    def compute(self, y_true: EncodedLabels, predictions: Predictions) -> Any:
        return self.weighted(y_true, predictions)(np.ones((len(y_true), 1)))[0]

    def weighted(self, y_true: EncodedLabels, predictions: Predictions) -> Scorer:
        stated, happened, bins = _binned(self.rules, y_true, predictions)
        shape = len(_INNER_EDGES) + 1, len(y_true)
        gaps = sparse.csr_array((happened - stated, (bins, np.arange(len(y_true)))), shape=shape)
        return lambda weights: divide(np.abs(gaps @ weights).sum(axis=0), weights.sum(axis=0))

    def checked_interval(
        self, y_true: EncodedLabels, predictions: Predictions, clusters: Clusters
    ) -> Interval | None:
        """Return None. Noise alone gives a sample an error above 0, so no bootstrap would cover."""
        return None

    @property
    def has_constant_baseline(self) -> bool:
        """False: the class frequencies are perfectly calibrated, and of no use."""
        return False

    def discordant_rows(self, y_true: EncodedLabels, one: Predictions, other: Predictions) -> int:
        return probabilities.differing_rows(one.proba, other.proba)


def reliability(
    rules: ScoringRules, y_true: EncodedLabels, predictions: Predictions
) -> tuple[ReliabilityBin, ...]:
    """Return the points of a reliability plot: one for each bin that has rows, if any."""
    if predictions.proba is None:
        return ()
    stated, happened, bins = _binned(rules, y_true, predictions)
    weights = predictions.relative_weights
    in_bins = (bins == each for each in np.unique(bins[weights > 0]))
    return tuple(
        ReliabilityBin(
            predicted=float(np.average(stated[rows], weights=weights[rows])),
            observed=float(np.average(happened[rows], weights=weights[rows])),
            rows=int(rows.sum()),
        )
        for rows in in_bins
    )


def _binned(
    rules: ScoringRules, y_true: EncodedLabels, predictions: Predictions
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Return each row's probability of an event, whether the event happened, and the row's bin.

    The event is the positive class or, with more than two classes, the likeliest one.
    """
    assert predictions.proba is not None
    if rules.positive is None:
        named = probabilities.by_row(lambda block: block.argmax(axis=1), predictions.proba)
    else:
        named = np.full(len(y_true), rules.positive)
    stated = predictions.proba[np.arange(len(y_true)), named]
    return stated, (y_true == named).astype(np.float64), np.searchsorted(_INNER_EDGES, stated)
