"""Guesses, from the number of rows that a model was fitted on, whether it learnt held-out rows.

A framework reports the number (see `integrations/`), and this module compares it with the sizes
that the study knows. The result is only evidence for a finding. It never changes a count or
refuses a look, so it is worked out before the ledger's write lock is taken.
"""

from dataclasses import dataclass

import numpy as np

from holdout_guard.service.backend import ModelPredictions
from holdout_guard.service.sealed_study import HoldoutView, SealedStudy

_SMALLEST_REPEATED_CLASS = 10
"""The size of a smaller class divides too many numbers by chance to explain a row count."""


@dataclass(frozen=True)
class FitCheck:
    """What the row counts of a model and of its baseline suggest."""

    excess_rows: int | None = None
    """The rows that the model learnt beyond the training rows, if nothing explains them."""
    baseline_excess_rows: int | None = None
    unchecked: bool = False
    """True if there is a model, but the number of rows that it was fitted on is unknown."""


def check_fit(
    study: SealedStudy, view: HoldoutView, predictions: ModelPredictions | None
) -> FitCheck:
    """Compare the rows that a model and its baseline were fitted on with the study's sizes."""
    if predictions is None or (predictions.model is None and not any(predictions.baseline_seen)):
        return FitCheck()
    sizes, version = _KnownSizes(study, view), study.sealed.version
    rows = sizes.as_rows(predictions.rows_seen, predictions.weight_seen)
    return FitCheck(
        excess_rows=sizes.added_by_refit(predictions) if rows is None else sizes.excess(rows),
        baseline_excess_rows=sizes.excess(sizes.as_rows(*predictions.baseline_seen)),
        unchecked=(
            predictions.model is not None
            and predictions.rows_seen is None
            and predictions.weight_seen not in (version.training_rows, version.train.rows)
        ),
    )


class _KnownSizes:
    """The numbers of rows that a model of this study may have been fitted on."""

    def __init__(self, study: SealedStudy, view: HoldoutView) -> None:
        self._study, self._view = study, view
        seals = [seal for seal in view.history.seals[study.name] if seal.split.id == study.split]
        self._training_sizes = {
            rows for seal in seals for rows in (seal.version.training_rows, seal.version.train.rows)
        }
        """The size of the training set in each version, without and with any validation set."""
        self._whole_sizes = set(self._training_sizes)
        """Those sizes, plus any combination of whole holdouts."""
        for state in view.holdouts.values():
            holdout_size = study.part(state).rows
            self._whole_sizes |= {size + holdout_size for size in self._whole_sizes}
        held_out = sum(state.spec.rows for state in view.holdouts.values())
        self._all_rows = max(self._training_sizes) + held_out

    def as_rows(self, rows: int | None, weight: float | None) -> int | None:
        """Return the number of fitted rows, or None if it is unknown.

        A total of sample weights is taken for a number of rows only if it equals the training
        set plus whole holdouts, which real weights are unlikely to do by chance.
        """
        if weight is not None and weight in self._whole_sizes:
            return max(rows or 0, int(weight))
        return rows

    def excess(self, rows: int | None) -> int | None:
        """Return by how many rows a fit exceeds the training set, or None if that is explained.

        A count is explained by another version of the training set, by a recorded refit on other
        holdouts, or by oversampled classes. A count above all of the study's rows can only come
        from resampling or augmentation, so it is no evidence either.
        """
        training_size = self._study.sealed.version.training_rows
        if rows is None or not training_size < rows <= self._all_rows:
            return None
        if rows in self._training_sizes or self._is_refit_on_other_holdouts(rows):
            return None
        return None if self._is_oversampled(rows) else rows - training_size

    def added_by_refit(self, predictions: ModelPredictions) -> int | None:
        """Return the rows that a recorded refit on this holdout added to this model, if any did.

        This serves models that report no row count. Had the model not been refitted, it would
        have replayed its earlier look, so a new look means that it is the refitted one.
        """
        for record in self._view.history.refits:
            refit = record.event
            if self._view.id not in refit.parts or self._view.part not in refit.parts.values():
                continue
            model = predictions.model
            if model is not None:
                model = self._study.ledger.runs(self._study.name).before_fitting(model)
            if (refit.model, refit.inputs) == (model, predictions.inputs):
                return sum(partition.rows for partition in refit.parts.values())
        return None

    def _is_refit_on_other_holdouts(self, rows: int) -> bool:
        """Return whether a recorded refit that left this holdout out had this many rows."""
        for record in self._view.history.refits:
            added = sum(partition.rows for partition in record.event.parts.values())
            if self._view.id not in record.event.parts and rows - added in self._training_sizes:
                return True
        return False

    def _is_oversampled(self, rows: int) -> bool:
        """Return whether repeating one class, or balancing all classes, gives this many rows.

        A count that equals the training set plus whole holdouts is never explained this way.
        """
        strata = self._study.training.structure.strata
        if strata is None or rows in self._whole_sizes or rows == self._all_rows:
            return False
        class_sizes = np.unique(strata, return_counts=True)[1]
        added = rows - self._study.sealed.version.training_rows
        repeatable = class_sizes[class_sizes >= _SMALLEST_REPEATED_CLASS]
        balanced_size = class_sizes.max() * len(class_sizes)
        return bool((added % repeatable == 0).any() or rows == balanced_size)
