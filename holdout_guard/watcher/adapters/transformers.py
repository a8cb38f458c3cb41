"""The adapter for Hugging Face's `Trainer`. Every evaluation passes through `evaluation_loop`."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from holdout_guard.watcher import observations as obs
from holdout_guard.watcher.adapters import networks
from holdout_guard.watcher.adapters.pytorch import loops, network_of
from holdout_guard.watcher.patches import Adapter, Call, Patches

_given: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
"""For each trainer, the data set that it last made a loader of. The loader has only a copy."""


def _loader(make: Callable[..., Any], trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make the loader for an evaluation, and remember the script's own data set."""
    _given[trainer] = next(iter((*args, *kwargs.values())), None)
    return make(trainer, *args, **kwargs)


def _evaluation(call: Call) -> Iterator[obs.Observation]:
    """Describe an evaluation, unless its rows have no labels."""
    trainer, prefix = call.args[0], call.arguments.get("metric_key_prefix", "eval")
    has_labels = call.result.label_ids is not None or f"{prefix}_loss" in call.result.metrics
    if not call.details or not has_labels:
        return
    given = _given.get(trainer)
    dataset = trainer.eval_dataset if given is None else given
    if isinstance(given, str):
        dataset = trainer.eval_dataset[given]
    if dataset is trainer.train_dataset or call.details[0].source.is_trained_on:
        return
    rows = call.details[0].rows(dataset)
    if isinstance(given, str):
        rows = replace(rows, names=[*rows.names, given])
    # `Dataset.train_test_split` files its second part under "test", but leaves its `split` alone.
    may_be_drawn = hasattr(dataset, "train_test_split") and "test" not in rows.names
    yield obs.NetworkEvaluation(
        network_of(trainer.model),
        replace(rows, is_loosely_test=may_be_drawn),
        used_for="validation" if trainer.is_in_train else None,
        by_framework=True,
    )
    settings = trainer.args
    keeps_best = settings.load_best_model_at_end or settings.save_strategy == "best"
    metric = (settings.metric_for_best_model or "loss").removeprefix("eval_")
    if trainer.is_in_train and keeps_best and f"eval_{metric}".startswith(f"{prefix}_"):
        yield obs.CheckpointChoice(rows.key)


def _patch(patches: Patches, module: ModuleType) -> None:
    if networks.is_first_process():
        trainer = module.Trainer
        hook = patches.hook(trainer.evaluation_loop, _evaluation, loops.run_collecting)
        patches.replace(trainer, "evaluation_loop", hook)
        for name in ("get_eval_dataloader", "get_test_dataloader"):
            networks.wrap(patches, trainer, name, _loader)


ADAPTER: Adapter = {"transformers.trainer": _patch}
