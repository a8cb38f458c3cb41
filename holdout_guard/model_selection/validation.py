"""Scores one checkpoint on the study's validation set. That is free, and ranks its run."""

from collections.abc import Callable

import numpy as np

from holdout_guard.errors import warn
from holdout_guard.integrations.model_predictions import PredictionsBuilder
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Folds
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.model_selection.cross_validation import CrossValidationPlan
from holdout_guard.service.backend import Backend, ModelPredictions
from holdout_guard.service.training_set import TrainingSet


def validate(
    backend: Backend, build: Callable[[PredictionsBuilder], ModelPredictions]
) -> tuple[ev.CvRecorded, list[Encrypted]]:
    """Score what `build` predicts for the validation rows. Return the record and its blobs.

    The record is that of a cross-validation whose one fold is the validation set.
    """
    training, version = backend.training_set(), backend.sealed.version
    rows, task = training.required_validation(), training.task.under(backend.rules())
    task.require_function()
    positions = np.arange(len(rows))
    # The user's model may change the rows, so it gets a copy.
    given = build(PredictionsBuilder(training, task, rows.take(positions), version.columns))
    digest = parameters.digest(np.sort(np.asarray(rows.ids)).astype("<i8").tobytes())[:16]
    identity = Folds(
        digest, "validation set", len(rows), len(rows) / len(training.rows), is_validation_set=True
    )
    recorded, blobs = CrossValidationPlan.of_given_on(
        backend,
        TrainingSet(rows, task, training.plan),
        task,
        given.predicted.predictions,
        [(positions[:0], positions)],
        identity,
    )
    all_rows = sum(part.rows for part in version.parts)
    flaw = None
    if given.rows_seen in (version.train.rows, all_rows):
        flaw = "its model saw the validation rows"
        warn(
            f"The model was fitted on {given.rows_seen} rows, and study.train has "
            f"{len(training.rows)}. It seems to have seen the validation rows, so it is not "
            "ranked. Fit it on study.train alone."
        )
    recorded = recorded.replace(
        checkpoint=given.model, params=given.params, inputs=given.inputs, flaw=flaw
    )
    return recorded, blobs
