"""Identifies a user's model and gets its predictions, through the framework that handles it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.integrations.framework import (
    EstimatedRows,
    ExactRows,
    Framework,
    ModelOutput,
    TotalWeight,
)
from holdout_guard.integrations.registry import framework_of
from holdout_guard.ledger.records import Model
from holdout_guard.metrics import probabilities
from holdout_guard.metrics.predictions import Predictions
from holdout_guard.metrics.probabilities import Probabilities
from holdout_guard.metrics.tasks import Multiclass, Task
from holdout_guard.service import commands
from holdout_guard.service.backend import Backend


def is_model(given: Any) -> bool:
    """Return whether some framework can get predictions from this object."""
    return framework_of(given) is not None


def _framework(model: Any) -> Framework:
    """Return the model's framework. A transformer, which predicts nothing, is scikit-learn's."""
    from holdout_guard.integrations.scikit_learn import ScikitLearn

    return framework_of(model) or ScikitLearn()


def identify(model: Any) -> Model:
    """Return the model's name, with a digest of its class and settings if those can be read."""
    return _framework(model).identify(model)


def params_of(model: Any) -> dict[str, Any]:
    """Return the model's parameters in the form that the ledger stores."""
    return _framework(model).params(model)


def is_regressor(model: Any) -> bool:
    """Return whether the model says that it predicts amounts."""
    return _framework(model).kind(model) == "regressor"


def settle_task(backend: Backend, model: Any) -> None:
    """Let a classifier or a regressor settle a task that was guessed from whole-number labels."""
    if backend.sealed.rules.task_origin != "guessed" or isinstance(model, type):
        return
    kind = _framework(model).kind(model)
    if kind is not None and backend.rules().task_origin == "guessed":
        backend.execute(commands.SettleTask(classes=kind == "classifier"))


def rows_seen(model: Any) -> int | None:
    """Return the most rows that the model or any component is known to have been fitted on."""
    counts = _framework(model).rows_fitted(model)
    return max((count.rows for count in counts if isinstance(count, ExactRows)), default=0) or None


def weight_seen(model: Any, honest: Sequence[int], leaky: Sequence[int]) -> float | None:
    """Return the largest inexact count in the model: a total of weights, or an estimate.

    `honest` are the sizes of a fit without held-out rows, the training set's first, and `leaky`
    those of a fit with them. An estimate is used only if all the sizes it allows are of one kind.
    """
    totals: list[float] = []
    for count in _framework(model).rows_fitted(model):
        if isinstance(count, TotalWeight):
            totals.append(count.total)
        elif isinstance(count, EstimatedRows):
            may_be_honest = any(map(count.allows, honest))
            leaky_sizes = [rows for rows in leaky if count.allows(rows) and rows not in honest]
            if may_be_honest and not leaky_sizes:
                totals.append(float(honest[0]))
            elif leaky_sizes and not may_be_honest:
                totals.append(float(leaky_sizes[0]))
    return max(totals, default=None)


def predict(
    model: Any,
    X: Any,
    task: Task,
    *,
    with_scores: bool = True,
    outputs: Any = None,
    class_names: Sequence[str] = (),
    borrow: bool = False,
) -> Predictions:
    """Return the model's predictions for X, checked and encoded as the task's metrics take them.

    If `with_scores` is false, probabilities and decision values are left out. `outputs` is the
    user's word that the model gives "logits" or "probabilities", which overrules its framework's.
    `class_names` are the data's names for the labels 0, 1 and so on. With `borrow`, a large table
    of probabilities is not copied, so the model must not change it while the result is in use.
    """
    if not isinstance(outputs, str | None) or outputs not in (None, "logits", "probabilities"):
        raise BadInput(f'outputs must be "logits" or "probabilities", not {outputs!r}.')
    rows = containers.length(X)
    framework = _framework(model)
    classes = framework.output_classes(model, class_names) if class_names else None
    output = framework.predict(model, X, task, with_scores=with_scores)
    if classes is not None:
        output = replace(output, classes=classes)
    if outputs is not None:
        output = _as_stated(output, outputs)
    parse_proba = task.borrow_proba if borrow else task.parse_proba
    if output.kind == "labels":
        return _from_labels(output, rows, task, parse_proba)
    if output.kind == "unknown":
        raise BadInput(
            "Nothing shows whether this model's outputs are logits or probabilities. Say which, "
            'with outputs="logits" or outputs="probabilities".'
        )
    if task.name == "multilabel":
        threshold = 0 if output.kind == "logits" else 0.5
        return task.predictions((output.values > threshold).astype(np.int64), rows)
    if output.classes is None:
        output = replace(output, classes=_stated_classes(model, task))
    proba = parse_proba(_probability_table(output), rows, output.classes)
    assert isinstance(task, Multiclass)  # Any other task has refused the probabilities.
    codes = task.codes_in(output.classes)
    return Predictions(probabilities.likeliest(proba, codes), proba if with_scores else None)


def _stated_classes(model: Any, task: Task) -> list[Any] | None:
    """Return the class of each output column as `model.classes_` has it, or None for sorted order.

    Raises:
        BadInput: The classes are numerals, such as folders' names, which sort in two ways.
    """
    classes = task.rules.classes
    numerals = [each for each in classes if isinstance(each, str) and each.isdecimal()]
    if len(numerals) < len(classes) or sorted(numerals) == sorted(numerals, key=int):
        return None
    if (stated := getattr(model, "classes_", None)) is not None:
        return [str(each) for each in stated]
    raise BadInput(
        "The classes are numbers that are written as text, so the model's columns may be in the "
        "order of the text, with '10' before '2', or of the numbers. Say which, by setting "
        "model.classes_ = sorted(set(y)) or model.classes_ = sorted(set(y), key=int)."
    )


def _as_stated(output: ModelOutput, kind: Any) -> ModelOutput:
    """Return the output as being of the kind that the user stated."""
    are_numbers = containers.as_array(output.values).dtype.kind == "f"
    if output.kind == "labels" and (output.probabilities is not None or not are_numbers):
        raise BadInput(f"This model predicts labels, and no {kind}. Leave out outputs=.")
    return replace(output, kind=kind)


def _probability_table(output: ModelOutput) -> NDArray[Any] | probabilities.Softmax:
    """Return probabilities or logits as probabilities, with a column for each class."""
    values, are_logits = containers.as_array(output.values), output.kind == "logits"
    if values.ndim == 1 or values.shape[1:] == (1,):
        second_class = special.expit(values) if are_logits else values
        return np.column_stack([1 - second_class, second_class])
    if not are_logits:
        return values
    own_precision = values.dtype if values.dtype in (np.float16, np.float32) else np.float64
    return probabilities.Softmax(values, np.dtype(output.precision or own_precision))


def _from_labels(
    output: ModelOutput, rows: int, task: Task, parse_proba: Callable[..., Probabilities]
) -> Predictions:
    """Encode predicted labels, with any probabilities and decision values that came with them."""
    predictions = task.predictions(output.values, rows)
    if not isinstance(task, Multiclass):
        return predictions
    proba = decision_values = None
    if output.probabilities is not None:
        proba = parse_proba(output.probabilities, rows, output.classes)
    if output.decision_values is not None:
        numbers = containers.as_array(output.decision_values).astype(np.float64)
        if numbers.shape == (rows,) and np.isfinite(numbers).all():
            numbers = numbers if task.codes_in(output.classes)[-1] == 1 else -numbers
            # They add nothing if they rank the rows as the probabilities do.
            if proba is None or not _rank_alike(proba[:, 1], numbers):
                decision_values = numbers
    return Predictions(predictions.values, proba, decision_values)


def _rank_alike(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Return whether two arrays put the rows in the same order, with the same ties."""
    order = np.argsort(other)
    return np.array_equal(np.sign(np.diff(one[order])), np.sign(np.diff(other[order])))
