"""Prepares the features that a model is given, and describes them for the ledger."""

from typing import Any

from holdout_guard.data.sources import containers
from holdout_guard.errors import BadInput
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Inputs


def transformed(X: Any, transform: Any) -> Any:
    """Apply the user's `transform`, a function or a fitted transformer, and keep the rows' order.

    Raise `BadInput` if it is neither, or if it changes the number of rows.
    """
    if transform is None:
        return X
    function = getattr(transform, "transform", transform)
    if not callable(function) or containers.has_index(transform):
        raise BadInput(f"transform must be a function of X, not {type(transform).__name__}.")
    rows = containers.length(X)
    # The index is taken first, since the function may sort the frame in place.
    order = X.iloc[:, :0] if containers.has_index(X) and containers.is_frame(X) else X
    result = function(X)
    if hasattr(result, "dataset") and hasattr(result, "batch_sampler"):
        raise BadInput("transform returned a DataLoader, which may shuffle. Return its .dataset.")
    if not hasattr(result, "__len__") or containers.length(result) != rows:
        raise BadInput(
            f"transform must return one row for each of the {rows} rows that it is given."
        )
    return containers.in_order_of(order, result)


def preparation(transform: Any) -> str | None:
    """Return a text that distinguishes this `transform` from others, or None without one."""
    return None if transform is None else str(parameters.store(transform))


def inputs_of(X: Any, preparation: str | None) -> Inputs:
    """Return a record of the columns that a model was given, and of how they were prepared."""
    return Inputs(parameters.digest(sorted(containers.row_shape(X))), preparation)
