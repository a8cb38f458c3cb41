"""The interface through which Holdout Guard uses a model, whichever library it comes from."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Model
from holdout_guard.metrics.tasks import Task

OutputKind = Literal["labels", "probabilities", "logits", "unknown"]
ModelKind = Literal["classifier", "regressor"]


@dataclass(frozen=True, eq=False)
class ModelOutput:
    """What a model gave for some rows, in the rows' order and not yet checked or encoded."""

    kind: OutputKind
    """What `values` are. "labels" also stands for predicted amounts and answers.

    "unknown" is for a network's numbers, which are probabilities or logits as the user will say.
    """
    values: Any
    """Probabilities and logits have a column for each class, or one for the second of two."""
    classes: Any = None
    """The class of each column. None stands for the study's classes in sorted order."""
    probabilities: Any = None
    """The probabilities behind the labels, for a model that gives both."""
    decision_values: Any = None
    """A binary model's decision function. Higher values speak for the last of `classes`."""
    precision: Any = None
    """The dtype in which logits become probabilities. None stands for that of `values`."""


@dataclass(frozen=True)
class ExactRows:
    """The number of rows that a model was fitted on."""

    rows: int


@dataclass(frozen=True)
class TotalWeight:
    """The sum of the fitted rows' weights, which is their number only if they had no weights."""

    total: float


@dataclass(frozen=True)
class EstimatedRows:
    """An estimate of the number of fitted rows, for a model that samples or weighs them."""

    candidates: tuple[float, ...]
    """The count is near one of these. There are several if the model hides how it was fitted."""
    tolerance: float = 0.0

    def allows(self, rows: int) -> bool:
        """Return whether the model may have been fitted on this many rows."""
        return any(abs(rows - candidate) <= self.tolerance for candidate in self.candidates)


RowCount = ExactRows | TotalWeight | EstimatedRows


class Framework(ABC):
    """Uses the models of one library. `registry.INTEGRATIONS` lists the implementations.

    A subclass must define `handles` and `predict`. No method may change the model.
    """

    @abstractmethod
    def handles(self, model: Any) -> bool:
        """Return whether this object is one of the library's models."""

    @abstractmethod
    def predict(self, model: Any, X: Any, task: Task, *, with_scores: bool) -> ModelOutput:
        """Return the model's output for each row of X, and say what kind of output it is.

        If `with_scores` is false only the labels are used, so extra calls may be skipped.
        """

    def identify(self, model: Any) -> Model:
        """Return the model's name, with a digest of its settings if those can be read.

        A model without a digest is taken for a new one at each look.
        """
        if inspect.isroutine(model):
            return Model(model.__name__.strip("<>"))
        name = type(model).__name__
        if hasattr(model, "get_params"):
            settings: dict[str, Any] | None = parameters.store_settings(model)
        else:
            settings = _constructor_arguments(model)
        if settings is None:
            return Model(name)
        return Model(name, parameters.digest(name, sorted(settings.items())))

    def params(self, model: Any) -> dict[str, Any]:
        """Return the parameters to show with the model's run, in their stored form."""
        if hasattr(model, "get_params"):
            return parameters.store_all("get_params()", model.get_params())
        return _constructor_arguments(model) or {}

    def kind(self, model: Any) -> ModelKind | None:
        """Return whether the model predicts classes or amounts, or None if it does not say."""
        if hasattr(model, "classes_") or hasattr(model, "predict_proba"):
            return "classifier"
        return None

    def output_classes(self, model: Any, class_names: Sequence[str]) -> list[int] | None:
        """Return the label of each output, given the data's names for the labels 0, 1 and so on.

        None means that the model shows no numbering other than the data's.
        """
        return None

    def rows_fitted(self, model: Any) -> list[RowCount]:
        """Return what the model and its components record of how many rows they were fitted on."""
        return []


def _constructor_arguments(model: Any) -> dict[str, Any] | None:
    """Return the arguments that an object was made with, or None if they cannot be trusted.

    The object must keep each in an attribute of the same name, as a number, a text or None.
    """
    try:
        values = {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}
    except (AttributeError, TypeError, ValueError):
        return None
    if not all(isinstance(value, int | float | str | None) for value in values.values()):
        return None
    return parameters.store_all("parameters", values)
