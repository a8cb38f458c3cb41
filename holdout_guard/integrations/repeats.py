"""Joins the predictions of several seeds or samples of one configuration, for a single look."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from holdout_guard.errors import BadInput
from holdout_guard.integrations.model_predictions import PredictionsBuilder
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.predictions import MOST_REPEATS, checked_repeats
from holdout_guard.service.backend import ModelPredictions


def of_models(
    builder: PredictionsBuilder,
    models: Any,
    transform: Any,
    metrics: Any,
    baseline: Any,
    outputs: Any,
) -> ModelPredictions:
    """Return the fitted models' predictions as repeats. The rest is as in `builder.of_model`."""
    first, *others = _listed("models", models)
    # A model or a transform may change the rows, so each gets a copy.
    repeats = [
        builder.with_own_rows().of_model(
            first, transform, metrics, baseline, outputs, is_last=False
        )
    ]
    repeats += [
        builder.with_own_rows().of_model(model, transform, metrics, None, outputs, is_last=False)
        for model in others
    ]
    return joined(repeats)


def of_predictions(
    builder: PredictionsBuilder,
    predictions: Any,
    proba: Any,
    logits: Any,
    metrics: Any,
    baseline: Any,
) -> ModelPredictions:
    """Return the user's predictions as repeats. Each of the three is None, or has one a repeat."""
    given = {"predictions": predictions, "proba": proba, "logits": logits}
    lists = {name: _listed(name, each) for name, each in given.items() if each is not None}
    if not lists:
        raise BadInput("There is nothing to score. Pass predictions, proba= or logits=.")
    if len(lengths := {len(each) for each in lists.values()}) > 1:
        raise BadInput(f"{' and '.join(lists)} must have the same number of repeats.")
    repeats: list[ModelPredictions] = []
    for number in range(lengths.pop()):
        own = {name: each[number] for name, each in lists.items()}
        rival = None if repeats else baseline
        repeats.append(
            builder.of_predictions(
                own.get("predictions"), own.get("proba"), metrics, rival, own.get("logits")
            )
        )
    return joined(repeats)


def joined(repeats: Sequence[ModelPredictions]) -> ModelPredictions:
    """Return the repeats as one submission, with the first one's baseline and metrics."""
    first = repeats[0]
    predictions = checked_repeats([each.predicted.predictions for each in repeats])
    shared_params = {
        name: value
        for name, value in first.params.items()
        if all(each.params.get(name) == value for each in repeats)
    }
    return replace(
        first,
        predicted=replace(first.predicted, predictions=predictions),
        model=_joint_identity([each.model for each in repeats if each.model]),
        params=shared_params,
        rows_seen=max((each.rows_seen for each in repeats if each.rows_seen), default=None),
        weight_seen=max((each.weight_seen for each in repeats if each.weight_seen), default=None),
    )


def _joint_identity(models: list[Model]) -> Model | None:
    """Return the identity of these models together, which does not depend on their order."""
    if not models:
        return None
    if len(names := sorted({model.name for model in models})) > 1:
        raise BadInput(
            f"Repeats are seeds of one configuration, and these are {' and '.join(names)}. Choose "
            "between models by validation or cross-validation."
        )
    digests = sorted(model.digest for model in models if model.digest)
    if len(digests) < len(models):
        return Model(names[0])
    has_weights = all(model.has_weights for model in models)
    if len(set(digests)) == 1 and not has_weights:
        return models[0]  # An estimator without a seed of its own, which was fitted several times
    return Model(names[0], parameters.digest(*digests), has_weights)


def _listed(argument: str, given: Any) -> list[Any]:
    """Return a list or a tuple with an item for each repeat, or raise `BadInput`.

    An array is refused, since nothing shows which of its axes has the repeats.
    """
    if not isinstance(given, list | tuple):
        raise BadInput(
            f"{argument} must be a list with an item for each repeat, not {type(given).__name__}."
        )
    if not 2 <= len(given) <= MOST_REPEATS:
        raise BadInput(f"{argument} must have from 2 to {MOST_REPEATS} repeats, not {len(given)}.")
    return list(given)
