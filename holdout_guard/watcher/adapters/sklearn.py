"""The adapter for scikit-learn, and for every library whose models are its estimators.

It is loaded before the script starts, so it imports scikit-learn only once the script has.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from types import FunctionType, ModuleType
from typing import Any

from holdout_guard.errors import warn
from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import boosters
from holdout_guard.watcher.patches import Adapter, Call, Patches, Reader, each_item

_TRUE_LABELS = ("y_true", "y1", "labels_true")
"""The first parameters by which a metric is told from the rest of `sklearn.metrics`."""
_OUTPUTS: dict[str, obs.OutputKind] = {
    "predict": "labels",
    "predict_proba": "probabilities",
    "decision_function": "decision values",
    "predict_log_proba": "other",
    "score_samples": "other",
}
_METRICS = {
    **{f"{name}_score": name for name in ("accuracy", "balanced_accuracy", "r2", "roc_auc")},
    **{f"{name}_score": name for name in ("f1", "precision", "recall", "average_precision")},
    **{name: name for name in ("log_loss", "matthews_corrcoef")},
    "roc_curve": "roc_auc",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
}
# These learn nothing from the rows, or only which values exist.
_HARMLESS = {
    *("LabelEncoder", "LabelBinarizer", "MultiLabelBinarizer", "OneHotEncoder", "OrdinalEncoder"),
    *("FunctionTransformer", "PolynomialFeatures", "Normalizer", "Binarizer"),
    *("HashingVectorizer", "FeatureHasher", "DictVectorizer"),
}


def _split_with_positions(call: Call) -> Any:
    """Run `train_test_split`, and keep the positions of both splits in `call.details`.

    Row numbers are split as one more array, which changes neither the draw nor the random state.
    """
    try:
        lengths = {a.shape[0] if hasattr(a, "shape") else len(a) for a in call.args}
    except (IndexError, TypeError):
        lengths = set()
    if len(lengths) != 1:
        return call.run()  # The arguments are wrong, and scikit-learn's own error says how.
    row_numbers = sys.modules["numpy"].arange(lengths.pop())
    *parts, train, test = call.function(*call.args, row_numbers, **call.kwargs)
    call.details = train, test
    return parts


def _split(call: Call) -> Iterator[obs.Observation]:
    """Describe a `train_test_split`, unless its positions could not be found."""
    if call.details:
        yield obs.TrainTestSplit(call.args, *call.details)


def _run_splitter(call: Call) -> Any:
    """Run a splitter's `split`. If it draws one split only, that is a train and test split."""
    given = call.arguments
    if getattr(call.instance, "n_splits", None) != 1:
        return call.run()
    # A frame's y may be any column to stratify by, so a fit has to show the target.
    arrays = [given["X"]] if hasattr(given["X"], "columns") else [given["X"], given.get("y")]
    return each_item(call, lambda item: [obs.TrainTestSplit(arrays, *item)])


def _run_folds(call: Call) -> Any:
    """Run a cross-validator's `split`, and describe each fold as the script takes it."""
    return each_item(call, lambda item: [obs.Fold(item[1])])


def _run_stages(call: Call) -> Any:
    """Run `staged_predict` or a relative, and describe each stage's predictions as they come."""
    kind, X = _OUTPUTS[call.name.removeprefix("staged_")], call.leading(1)[0]
    stages = count(1)
    return each_item(call, lambda item: [obs.Predict(call.instance, X, item, kind, next(stages))])


def _nothing(_: Call) -> list[obs.Observation]:
    return []


def _fit(call: Call) -> Iterator[obs.Observation]:
    """Describe `fit` or one of its variants, for a model or a transformer."""
    from holdout_guard.integrations import pipelines
    from holdout_guard.model_selection.cv_import import is_search
    from holdout_guard.watcher.adapters import sklearn_runs

    estimator, (X, y) = call.instance, call.leading(2)
    if y is not None and (hasattr(estimator, "predict") or is_search(estimator)):
        eval_sets, last = list(_eval_sets(call.arguments)), pipelines.steps(estimator)[-1]
        yield obs.Fit(
            estimator,
            X,
            y,
            _predicts(estimator),
            eval_sets,
            stopped_early=bool(eval_sets) and boosters.stopped_early(last),
            incremental=call.name == "partial_fit",
            is_search=hasattr(estimator, "cv_results_"),
            runs=sklearn_runs.of_search(estimator, X, y, call.kwargs.get("groups")),
        )
    else:
        yield obs.Reconfigure(estimator)
        if hasattr(estimator, "predict") or hasattr(estimator, "fit_predict"):
            yield obs.Fit(estimator, X, None)
        if hasattr(estimator, "transform") and not _is_harmless(estimator):
            yield obs.Preprocess(estimator, X)
    if y is not None and hasattr(estimator, "predict") and hasattr(estimator, "get_support"):
        yield obs.Preprocess(estimator, X)  # It selects features, whatever else it can do.
    if call.name == "fit_transform":
        yield obs.Transform(estimator, X, call.result)
    elif call.name == "fit_predict":
        yield obs.Predict(estimator, X, call.result, "labels")


def _cross_validation(call: Call) -> Iterator[obs.Observation]:
    """Describe `cross_validate` or a relative. Only those that return scores become runs."""
    from holdout_guard.watcher.adapters import sklearn_runs

    given = call.arguments
    scored = call.name in ("cross_val_score", "cross_validate") and given.get("y") is not None
    yield obs.CrossValidation(
        given["estimator"],
        given["X"],
        given.get("y"),
        _predicts(given["estimator"]),
        list(_eval_sets(given.get("params") or {})),
        runs=sklearn_runs.of_validation(given, call.result) if scored else None,
        out_of_fold=call.result if call.name == "cross_val_predict" else None,
    )


def _predict(call: Call) -> Iterator[obs.Observation]:
    yield obs.Predict(call.instance, call.leading(1)[0], call.result, _OUTPUTS[call.name])


def _transform(call: Call) -> Iterator[obs.Observation]:
    yield obs.Transform(call.instance, call.leading(1)[0], call.result)


def _set_params(call: Call) -> Iterator[obs.Observation]:
    yield obs.Reconfigure(call.instance)


def _metric(call: Call) -> Iterator[obs.Observation]:
    """Describe a call to a function of `sklearn.metrics`."""
    y, predicted = call.leading(2)
    yield obs.Score(y, predicted, _metric_name(call))


def _metric_name(call: Call) -> str | None:
    """Return Holdout Guard's name for a metric, or None if its options change what it measures."""
    name, options = _METRICS.get(call.name), call.kwargs
    changed = any(options.get(key) is not None for key in ("sample_weight", "max_fpr", "labels"))
    if changed or options.get("pos_label", 1) != 1 or not options.get("normalize", True):
        return None
    if name in ("roc_auc", "average_precision"):  # Two classes have nothing to average.
        return f"{name}_{options['multi_class']}" if "multi_class" in options else name
    average = options.get("average", "binary")
    return f"{name}_{average}" if name and average != "binary" else name


def _save(call: Call) -> Iterator[obs.Observation]:
    yield obs.Save(call.instance)


def _score(call: Call) -> Iterator[obs.Observation]:
    """Describe `score` or `permutation_importance`.

    They return no predictions, so those are taken from the first metric that they called.
    """
    model, X, y = call.leading(3) if call.instance is None else (call.instance, *call.leading(2))
    inner = call.first_inner.get(_metric)
    predicted = inner.leading(2)[1] if inner else None
    metric = _metric_name(inner) if inner and call.instance is not None else None
    yield obs.ModelScore(model, X, y, call.result, predicted, metric)


def _predicts(estimator: Any) -> obs.Predicts:
    """Return whether an estimator predicts classes or numbers, or None if its tags do not say."""
    from sklearn.base import is_classifier, is_regressor

    if not hasattr(estimator, "__sklearn_tags__"):
        return None
    if is_regressor(estimator):
        return "numbers"
    return "classes" if is_classifier(estimator) else None


def _is_harmless(transformer: Any) -> bool:
    """Return whether fitting a transformer on all rows leaks nothing, also in its components."""
    inner = getattr(transformer, "transformers", None) or getattr(transformer, "steps", None)
    if isinstance(inner, list):
        return all(
            each[1] is None or isinstance(each[1], str) or _is_harmless(each[1]) for each in inner
        )
    return type(transformer).__name__ in _HARMLESS


def _eval_sets(settings: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield X and y of each early-stopping set among `fit`'s arguments, under any library's name.

    In a pipeline, the argument's name follows that of a step, as in `model__eval_set`.
    """
    named = {name.rpartition("__")[2]: value for name, value in settings.items()}
    sets = named.get("eval_set")
    if isinstance(sets, list | tuple) and sets:
        for pair in sets if isinstance(sets[0], list | tuple) else [sets]:
            yield pair[0], pair[1]
    for features, target in (("eval_X", "eval_y"), ("X_val", "y_val")):
        X, y = named.get(features), named.get(target)
        if X is not None and y is not None:
            yield from zip(X, y, strict=True) if isinstance(X, tuple) else [(X, y)]


def _patch_estimators(patches: Patches, base: ModuleType) -> None:
    """Patch the methods of every estimator class, also of those that are defined later."""
    from sklearn.utils.metaestimators import available_if

    # Such a method exists on some instances only, and hasattr must go on saying so.
    patches.method_types += (type(available_if(bool)(_fit)),)
    readers: dict[str, Reader] = {
        **dict.fromkeys(("fit", "partial_fit", "fit_transform", "fit_predict"), _fit),
        **dict.fromkeys(_OUTPUTS, _predict),
        "transform": _transform,
        "score": _score,
        "set_params": _set_params,
        "__getstate__": _save,
        "save_model": _save,
    }
    patches.subclasses(base.BaseEstimator, readers)
    stages = ("staged_predict", "staged_predict_proba", "staged_decision_function")
    patches.subclasses(base.BaseEstimator, dict.fromkeys(stages, _nothing), _run_stages)
    # A new transformer's methods are wrapped for `set_output` after the first hook has run.
    patches.subclasses(base.TransformerMixin, readers)


def _patch_function(
    patches: Patches, public: FunctionType, read: Reader, run: Callable[[Call], Any] | None = None
) -> None:
    """Put a hook inside the wrapper that checks a public function's parameters.

    The function is not replaced, so names that were imported earlier see it, and pickles do not.
    """
    inner: Any = getattr(public, "__wrapped__", None)
    cell = next((c for c in public.__closure__ or () if c.cell_contents is inner), None)
    if cell is None or inner is None:
        warn(
            f"{public.__name__} cannot be watched in this version of scikit-learn, so a count may "
            "be too low. Upgrade Holdout Guard, or record the missed looks with `guard declare`."
        )
    else:
        patches.replace(cell, "cell_contents", patches.hook(inner, read, run))


def _patch_metrics(patches: Patches, metrics: ModuleType) -> None:
    """Patch each function of `sklearn.metrics` whose first parameter is the true labels."""
    for member in map(vars(metrics).get, metrics.__all__):
        parameters = inspect.signature(member).parameters if inspect.isfunction(member) else ()
        if isinstance(member, FunctionType) and next(iter(parameters), None) in _TRUE_LABELS:
            _patch_function(patches, member, _metric)


def _patch_model_selection(patches: Patches, module: ModuleType) -> None:
    _patch_function(patches, module.train_test_split, _split, _split_with_positions)
    patches.subclasses(module.BaseShuffleSplit, {"split": _nothing}, _run_splitter)
    # The other cross-validators' `split` goes through their base class's.
    for cross_validator in (module.BaseCrossValidator, module.TimeSeriesSplit):
        patches.methods(cross_validator, {"split": _nothing}, _run_folds)
    for name in (
        *("cross_val_score", "cross_validate", "cross_val_predict"),
        *("learning_curve", "validation_curve", "permutation_test_score"),
    ):
        _patch_function(patches, getattr(module, name), _cross_validation)


ADAPTER: Adapter = {
    "sklearn.base": _patch_estimators,
    "sklearn.metrics": _patch_metrics,
    "sklearn.model_selection": _patch_model_selection,
    "sklearn.calibration": lambda p, module: _patch_function(p, module.calibration_curve, _metric),
    "sklearn.inspection": lambda p, module: _patch_function(
        p, module.permutation_importance, _score
    ),
}
