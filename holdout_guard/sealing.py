"""`seal` and `load`, the two ways to open a study."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from holdout_guard.client.backend import RemoteBackend
from holdout_guard.client.connection import Connection, require_owner
from holdout_guard.data.sources import folder, ready_made
from holdout_guard.data.splits import RESERVE, TEST, TRAIN, VALIDATION, checked_size
from holdout_guard.errors import (
    Argument,
    BadInput,
    SealConflict,
    checked_text,
    warn,
)
from holdout_guard.ledger.metric_names import recorded_name
from holdout_guard.ledger.policy import PolicyRequest
from holdout_guard.ledger.storage.location import Location
from holdout_guard.metrics.definition import Metric
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.service.backend import Backend
from holdout_guard.service.local import LocalBackend
from holdout_guard.service.seal.commit import SealRequest
from holdout_guard.service.seal.split_request import SplitRequest
from holdout_guard.study import Study, checked_reason


def seal(
    name: str,
    data: Any,
    target: Any = None,
    *,
    files: Any = None,
    key: Any = None,
    groups: Any = None,
    time: Any = None,
    weights: Any = None,
    test_size: float | None = None,
    reserve_size: float | None = None,
    test_data: Any = None,
    reserve_data: Any = None,
    validation_size: float | None = None,
    validation_data: Any = None,
    seed: int | None = None,
    secret_split: bool | None = None,
    group_duplicates: bool | None = None,
    policy: str | None = None,
    max_looks: int | None = None,
    step: float | None = None,
    task: str | None = None,
    metric: str | Metric | Any = None,
    positive: Any = None,
    costs: Mapping[Any, float] | None = None,
    goal: float | None = None,
    period: str | None = None,
    train_on_new: bool = False,
    resplit: str | None = None,
    unrelated: str | None = None,
    ledger: Location = None,
) -> Study:
    """Split the data, seal its holdouts in the ledger, and return the study.

    Call it at every start of a script: the ledger recognises the rows, and gives the same split
    with the same counts. An argument that is left out keeps its earlier value.

    Args:
        name: The study's name.
        data: A pandas or polars frame, a NumPy array, a sparse matrix, a list, or a file's path.
            Or, sealed by reference: a folder with a folder for each class, a Hugging Face `Dataset`
            or `DatasetDict`, or a map-style PyTorch data set. Splits that it has are kept.
        target: The labels: a column's name, or one value a row. So are `key`, `groups`, `time`
            and `weights`. Data that is sealed by reference has its own labels.
        files: The column that has the path of each row's file, which is sealed by reference.
        key: What identifies a row. It leaves the features and becomes the pandas index.
        groups: Rows with the same value stay in one partition, in folds too. For a folder, a
            regular expression that finds the group in each file's path.
        time: The test set comes after the training rows, and the reserve last.
        weights: What each row counts for in every score. The column leaves the features.
        test_size: A fraction or a number of rows. The default is 0.2.
        reserve_size: The same for a reserve, to be opened once at the very end.
        test_data: A test set that exists already: a frame, a path, or (X, y).
        reserve_data: The same for the reserve.
        validation_size: A fraction or a number of rows to choose models with, which are taken
            from the training rows. 0 removes the validation set.
        validation_data: A validation set that exists already, in the form of `test_data`.
        seed: For the split and the default folds. The default is 0.
        secret_split: Draw a split that nobody can repeat, as a study that is served needs.
        group_duplicates: True keeps all identical rows in one partition, and False none. The
            default keeps together those that chance cannot explain.
        policy: "once", the default, "counted", or "ladder", which shows no score until the close.
        max_looks: The total of looks. A ladder needs it, and alone it implies "counted".
        step: By how much a look at a ladder must beat its author's best. The default, for a score
            from 0 to 1, is 0.5 over the root of the rows.
        task: "binary", "multiclass", "regression", "multilabel", "multioutput" or "freeform".
            The default follows from the labels, and is never "freeform".
        metric: What ranks the runs: a name, a scikit-learn scorer or a `Metric`. The default is
            accuracy, rmse, or with costs mean_cost.
        positive: The positive class of a binary task.
        costs: {"fp": 5, "fn": 20}, or {(actual, predicted): cost}.
        goal: The score that is good enough to deploy.
        period: A name, such as "2026-11". A new one tests on the rows that are new since the last.
        train_on_new: Train on new rows even though the test set's budget is spent. By default
            they are then kept unseen, for a later test set.
        resplit: A reason to draw a new split, which goes on the record.
        unrelated: Why this is not the data of a study that it resembles. It goes on the record.
        ledger: A path or a database URL. The default is GUARD_LEDGER, or the project's.

    Raises:
        SealConflict: If the data or an argument disagrees with what the ledger has sealed.
        BadInput: If the data or an argument cannot be used.
    """
    name = checked_text(Argument("name"), name)
    require_owner(ledger, "seal", name)
    budget = PolicyRequest.checked(policy, max_looks, step, sealed=True)
    given = {"validation": (validation_data, validation_size), "test": (test_data, test_size)}
    parts = ready_made.unpack(data, target, given)
    data, validation_data, test_data = parts["train"], parts["validation"], parts["test"]
    rules = RulesRequest(task, metric, positive, costs, goal)
    split = SplitRequest(
        _checked_seed(seed),
        checked_size("test_size", test_size),
        checked_size("reserve_size", reserve_size),
        _checked_flag("group_duplicates", group_duplicates),
        test_data is not None,
        reserve_data is not None,
        checked_reason("resplit", resplit),
        None if period is None else checked_text(Argument("period"), period),
        _checked_flag("secret_split", secret_split),
        train_on_new=bool(_checked_flag("train_on_new", train_on_new)),
    )
    holdouts = {VALIDATION: validation_data, TEST: test_data, RESERVE: reserve_data}
    sources = {TRAIN: data} | {code: rows for code, rows in holdouts.items() if rows is not None}
    roles = {"target": target, "key": key, "groups": groups, "time": time, "weights": weights}
    roles |= {"files": files, "groups": folder.pattern_as_text(groups)}
    request = SealRequest(
        name,
        sources,
        roles,
        split,
        rules,
        budget,
        checked_reason("unrelated", unrelated),
        checked_size("validation_size", validation_size),
    )
    return _open_study(LocalBackend.from_sealing(ledger, request))


def load(name: str | None = None, *, metric: Metric | Any = None, ledger: Location = None) -> Study:
    """Return a study as it was last sealed.

    Args:
        name: The study's name. A ledger's sole study needs none.
        metric: The study's own `Metric` or scorer, which scoring needs and reading does not.
        ledger: A path, a database URL, or the URL of `guard serve`, whose token is taken from
            GUARD_TOKEN. The default is GUARD_LEDGER, or the project's.

    Raises:
        LedgerError: If there is no ledger.
        BadInput: If the ledger has no such study.
        SealConflict: If the study is scored by another metric.
    """
    name = None if name is None else checked_text(Argument("name"), name)
    own_metric, server = RulesRequest(metric=metric).own_metric, Connection.to(ledger)
    backend: Backend = (
        RemoteBackend.load(server, name, own_metric)
        if server
        else LocalBackend.load(ledger, name, own_metric)
    )
    if isinstance(metric, str) and recorded_name(metric) != (own := backend.rules().metric):
        raise SealConflict(Argument("metric"), f" is {metric}, but the study is scored by {own}.")
    return _open_study(backend)


def _open_study(backend: Backend) -> Study:
    """Return the backend's study, after any warnings that its owner must see."""
    if isinstance(backend, LocalBackend):
        for message in backend.warnings():
            warn(*message)
    return Study(backend)


def _checked_flag(argument: str, value: Any) -> bool | None:
    """Return an optional argument as a bool. Raise `BadInput` for other types."""
    if not isinstance(value, Integral | np.bool_ | None):
        raise BadInput(f"{argument} must be True or False, not {type(value).__name__}.")
    return None if value is None else bool(value)


def _checked_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise BadInput(
            Argument("seed"), f" must be a whole number from 0 to 2**32 - 1, not {seed!r}."
        )
    return int(seed)
