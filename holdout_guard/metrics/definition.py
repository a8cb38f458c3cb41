"""`hg.Metric`, a user's definition of a metric, and scikit-learn's scorers in that form."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from holdout_guard.errors import BadInput, checked_text
from holdout_guard.ledger.metric_names import known_direction, recorded_name, suggests_loss
from holdout_guard.ledger.records import MetricSpec
from holdout_guard.metrics.builtin import BUILT_IN


def is_made_scorer(given: Any) -> bool:
    """Return whether this is what scikit-learn's `make_scorer` returns.

    Such a scorer's attributes are private to scikit-learn. They are read without a default, so that
    a change in scikit-learn raises an error.
    """
    return isinstance(given, _made_scorer_type())


@cache
def _made_scorer_type() -> type:
    from sklearn.metrics import get_scorer

    return type(get_scorer("accuracy"))


@dataclass(frozen=True)
class Metric:
    """A metric of your own, for the `metric` of `seal` or the `metrics` of `Holdout.evaluate`.

    It gets an interval and ranks runs, like a built-in metric. A scikit-learn scorer needs no
    `Metric`. docs/reference/metrics.md lists the built-in ones.

    The ledger stores a hash of the function's code, and never the code. So pass the metric to
    `load` again in a later process. After the first look, sealing with an edited function raises
    `SealConflict`.

    Args:
        name: What results and reports call the metric. It must not be a built-in metric's name.
        function: Takes `(y_true, y_pred)` as NumPy arrays, and returns one number. It is called on
            some thousands of resamples to find the interval. If the study has weights, it must also
            take `sample_weight`.
        greater_is_better: True for a score such as a profit, and False for a loss.
        needs: What `y_pred` holds: `"predictions"`, or `"proba"` for probabilities. Those are the
            positive class's or, with more than two classes, one column for each class in sorted
            order.
        per_row: True if the function scores one row at a time, from its label and its prediction.
            The metric is then the mean, and each row is scored only once, which suits a slow or
            paid judge. If the function has a parameter `row`, it also gets that row's features, as
            a dict for a frame.
        bounds: The lowest and highest possible value, such as `(0, 1)`, with None for an open end.
            Bounds give a more reliable interval. A value outside them is an error.
        version: A text or number that identifies the function in place of its code. Give one if the
            function is slow, paid or random, uses an API client, reads a file, or lives in an
            installed package. Change it whenever the function's meaning changes.

    Raises:
        BadInput: The name is a built-in metric's, or another argument cannot be used.

    Examples:
        >>> def mean_profit(y_true, y_pred):
        ...     return (y_pred * (10 * y_true - 8)).mean()
        >>> profit = hg.Metric("profit", mean_profit, greater_is_better=True)
        >>> round(study.test.evaluate(model, metrics=[profit]).metrics["profit"], 2)
        0.58
    """

    name: str
    function: Callable[..., Any]
    _: KW_ONLY
    greater_is_better: bool
    needs: Literal["predictions", "proba"] = "predictions"
    per_row: bool = False
    bounds: tuple[float | None, float | None] | None = None
    version: str | int | None = None

    def __post_init__(self) -> None:
        checked_text("A metric's name", self.name)
        if self.name in BUILT_IN or recorded_name(self.name) != self.name:
            raise BadInput(
                f"{self.name!r} is a built-in metric's name. Give your metric another name."
            )
        if not callable(self.function) or is_made_scorer(self.function):
            raise BadInput(
                f"The function of {self.name} must take (y_true, y_pred). A scorer needs no "
                "Metric: pass it as it is."
            )
        for flag in ("greater_is_better", "per_row"):
            if not isinstance(getattr(self, flag), bool):
                raise BadInput(f"{flag} must be True or False, not {getattr(self, flag)!r}.")
        if self.needs not in ("predictions", "proba"):
            raise BadInput(f'needs must be "predictions" or "proba", not {self.needs!r}.')
        if not isinstance(self.version, str | int | None):
            raise BadInput(f'version must be a text such as "2", not {self.version!r}.')
        _checked_bounds(self.bounds)


@dataclass(frozen=True)
class ScorerFunction:
    """The function within a scikit-learn scorer, without the scorer's sign."""

    scorer: Any
    known_as: str | None = None
    """The scorer's name, if it was given as one. It then follows the study's positive class."""

    @classmethod
    def named(cls, name: str) -> "ScorerFunction":
        """Return the function of one of scikit-learn's named scorers, such as "neg_log_loss"."""
        from sklearn.metrics import get_scorer

        return cls(get_scorer(name), name)

    def __call__(self, y_true: Any, y_pred: Any, **options: Any) -> Any:
        return self.scorer._score_func(y_true, y_pred, **self.scorer._kwargs | options)

    @property
    def needs(self) -> Literal["predictions", "ranking", "proba"]:
        """What the scorer asks of a model: predicted labels, a ranking or probabilities."""
        methods = self.scorer._response_method
        if "decision_function" in methods:
            return "ranking"
        return "proba" if "predict_proba" in methods else "predictions"

    @property
    def is_for_regression(self) -> bool:
        """Whether the function is one of scikit-learn's regression metrics."""
        from sklearn.metrics import r2_score

        return inspect.getmodule(self.scorer._score_func) is inspect.getmodule(r2_score)

    def accepts(self, parameter: str) -> bool:
        """Return True if the function has this parameter, and the scorer does not set it."""
        unset = parameter not in self.scorer._kwargs
        return unset and parameter in _parameters(self.scorer._score_func)


def as_metric(given: Any) -> Metric | str:
    """Convert a scorer, or a scorer's name, into a `Metric`.

    A `Metric`, a built-in name and an unknown name are returned as they are, and the task checks
    the name later. Raise `BadInput` for anything else.
    """
    if isinstance(given, Metric):
        return given
    if isinstance(given, str):
        from sklearn.metrics import get_scorer_names

        names = [name for name in (given, f"neg_{given}") if name in get_scorer_names()]
        if not names or recorded_name(given) in BUILT_IN:
            return given
        return _of_scorer(recorded_name(given), ScorerFunction.named(names[0]))
    if not is_made_scorer(given):
        raise BadInput(
            f"A metric must be a metric's name, a scorer or a Metric, not {type(given).__name__}. "
            'Wrap a function: hg.Metric("name", function, greater_is_better=True).'
        )
    function = getattr(given._score_func, "__name__", "score").replace("<lambda>", "score")
    name = recorded_name(function)
    return _of_scorer(f"{name}_scorer" if name in BUILT_IN else name, ScorerFunction(given))


def is_from_scikit_learn(function: Any) -> bool:
    """Return whether a function is one of `sklearn.metrics`, also within a scorer or a `partial`.

    Its options must be single values, or `labels`. An array such as `sample_weight` can pick out
    rows, and so could score another model.
    """
    options: dict[str, Any] = {}
    if isinstance(function, ScorerFunction):
        function, options = function.scorer._score_func, function.scorer._kwargs
    if isinstance(function, partial) and not function.args:
        function, options = function.func, function.keywords | options
    values = (value for name, value in options.items() if name != "labels")
    if not all(value is None or np.isscalar(value) for value in values):
        return False
    # A wrapper can copy the name of a function, so the function itself is looked up.
    module = getattr(function, "__module__", None) or ""
    return module.startswith("sklearn.metrics.") and function is getattr(
        sys.modules.get(module), getattr(function, "__name__", ""), None
    )


def require_direction(metric: Metric) -> None:
    """Refuse a scorer with `make_scorer`'s default direction whose name suggests a loss."""
    by_default = isinstance(metric.function, ScorerFunction) and metric.greater_is_better
    if by_default and known_direction(metric.name) is None and suggests_loss(metric.name):
        raise BadInput(
            f"The name {metric.name} suggests a loss, but its scorer has make_scorer's default, "
            "that greater is better. Give make_scorer greater_is_better=False. If greater is "
            f'better, pass hg.Metric("{metric.name}", function, greater_is_better=True).'
        )


def require_weighable(metric: Metric) -> None:
    """Raise `BadInput` if a function of all rows has no parameter `sample_weight`."""
    function = metric.function
    plain = function.scorer._score_func if isinstance(function, ScorerFunction) else function
    if not metric.per_row and "sample_weight" not in _parameters(plain):
        raise BadInput(
            f"The study has weights, so the function of {metric.name} needs a parameter "
            "sample_weight=None."
        )


def spec_of(metric: Metric) -> MetricSpec:
    """Return the ledger's record of a metric, without the identity that `probe.probed` adds."""
    scorer = metric.function if isinstance(metric.function, ScorerFunction) else None
    return MetricSpec(
        metric.greater_is_better,
        scorer.needs if scorer else metric.needs,
        _checked_bounds(metric.bounds),
        metric.per_row,
        metric.per_row and "row" in _parameters(metric.function),
        None if metric.version is None else str(metric.version),
        scorer.known_as if scorer else None,
    )


def _of_scorer(name: str, function: ScorerFunction) -> Metric:
    """Wrap a scorer's function in a `Metric`, with its direction and any known bounds."""
    # greater_is_better=True is make_scorer's default, so the name of a well-known loss overrides
    # it.
    greater = function.scorer._sign > 0 and known_direction(name) is not False
    bounds = (0, None) if function.known_as and not greater else None
    return Metric(name, function, greater_is_better=greater, bounds=bounds)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's parameters, or none if it has no signature."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Some functions written in C do not tell.
        return []


def _checked_bounds(bounds: Any) -> tuple[float, float]:
    """Return the bounds as floats, with infinity for None. Raise `BadInput` if they are invalid."""
    ends = (None, None) if bounds is None else bounds
    pair = isinstance(ends, tuple | list) and len(ends) == 2
    if pair and all(end is None or isinstance(end, Real) for end in ends):
        least = -math.inf if ends[0] is None else float(ends[0])
        most = math.inf if ends[1] is None else float(ends[1])
        if least < most:
            return least, most
    raise BadInput(f"bounds must be (least, most), as in (0, 1), not {bounds!r}.")
