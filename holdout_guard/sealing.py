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
    """Split the data, seal its test set in the ledger, and return the study.

    Leave this call at the top of your script. Each time it runs, the ledger recognises the rows and
    returns the same split with the same count of looks, even after you shuffle the rows or add
    features. An argument that you leave out keeps its earlier value.

    You can change the task, metric, positive class, costs, goal and policy until the first look.
    After it, a value that was used earlier is ignored, and a new one raises `SealConflict`.
    docs/reference/sealing.md has the rules for splits and for data that changes.

    Args:
        name: The study's name, by which `load` and the `guard` commands find it.
        data: All your rows: a pandas or polars frame, a NumPy array, a sparse matrix, a Series, a
            list of texts, or the path of a table file. The ledger keeps an encrypted copy, and
            hands rows back in the type that you gave. It can also be a folder with a subfolder for
            each class, a Hugging Face `Dataset` or `DatasetDict`, or a map-style PyTorch data set.
            Such data stays where it is, and keeps any train, validation and test splits that it
            has: see docs/reference/data-sets.md.
        target: The labels to predict: a column's name, or one value for each row. The column is
            removed from the features. For several labels or outputs, give a list of columns, a
            frame or a 2-D array. A folder or a data set has its own labels, and usually needs none.
        files: The column with the path of each row's file, such as an image. The files are sealed
            along with the table, and stay where they are.
        key: What identifies a row, such as a customer's id: a column's name, or one value for each
            row. It is removed from the features, and becomes the pandas index. Give one if you have
            one, since the ledger then recognises rows however you edit their features.
        groups: What ties rows together, such as a patient's id: a column's name, or one value for
            each row. No group is divided between the training rows and a holdout, or between folds.
            The column stays among the features. For a folder, give a regular expression that finds
            the group in each file's path.
        time: When each row happened: a column's name, or one value for each row. The training rows
            are then the earliest, the test set follows, and the reserve is last. Folds follow time
            too. The column stays among the features.
        weights: How much each row counts in every score, like scikit-learn's `sample_weight`: a
            column's name, or one value for each row. The column is removed from the features.
            Fitting is weighted only if you pass `Study.weights` to your model.
        test_size: The size of the test set: a fraction of all rows, rounded up, or a number of
            rows. The default is 0.2.
        reserve_size: The size of the reserve, in the same form. The reserve is a second test set
            that allows one look, at the very end. Ask for it at the first seal. By default there is
            none.
        test_data: A test set that you have already, with its labels: a frame, a path or `(X, y)`.
            No test rows are then drawn from `data`.
        reserve_data: A reserve that you have already, in the same forms as `test_data`.
        validation_size: The size of a validation set, for choosing models without cross-validation:
            a fraction of all rows, or a number of rows. They are taken from the training rows, so a
            change moves no holdout. 0 removes the validation set. By default there is none.
        validation_data: A validation set that you have already, in the same forms as `test_data`.
        seed: The seed of the split and of the default folds. The default is 0. To change it later,
            you need `resplit`.
        secret_split: True draws a split that nobody can repeat from the data, for a study that you
            serve to others. `seed` then sets only the folds. Back up the ledger, since nothing else
            can restore the split.
        group_duplicates: Whether identical rows stay on one side of the split. True keeps all of
            them together, and False none. By default, rows are kept together unless they could be
            identical by chance.
        policy: How many looks the test set allows. `"once"`, the default, allows one. `"counted"`
            allows `max_looks`, or any number, and warns from the second on. `"ladder"` allows
            `max_looks`, and tells each look only whether it improved, until `Holdout.close` shows
            the scores.
        max_looks: The total number of looks to allow. Without `policy`, it implies `"counted"`. A
            ladder needs it.
        step: On a ladder, the margin by which a look must beat its author's best to count as
            improved. For a score from 0 to 1, the default is 0.5 divided by the square root of the
            number of test rows. Any other metric needs a value.
        task: `"binary"`, `"multiclass"`, `"regression"`, `"multilabel"`, `"multioutput"`, or
            `"freeform"` for answers such as free text. By default the labels decide, but they never
            lead to `"freeform"`.
        metric: The main score, which ranks the runs and leads the report: a name from
            docs/reference/metrics.md, a scikit-learn scorer or its name, or a `Metric`. The default
            is `accuracy` for classes, `rmse` for regression, and `mean_cost` if you give `costs`.
        positive: The positive class of a binary task, for precision and recall. The default is 1,
            True, "yes" or the like, and otherwise the rarer class.
        costs: What each mistake costs: `{"fp": 5, "fn": 20}` for false positives and false
            negatives, or `{(actual, predicted): cost}` for any classes. A pair that you leave out
            costs 0.
        goal: The score that is good enough to deploy. The report says whether the model meets it.
        period: A name for this round of retraining, such as `"2026-11"`. With each new name, the
            rows that are new since the last period become the test set, whose count starts at zero.
            Holdouts that were viewed join the training rows.
        train_on_new: True adds new rows to the training rows even though the test set has no look
            left. By default such rows are kept unseen, since a row that was trained on can never be
            tested on.
        resplit: Your reason for drawing a new split. It goes on the record, and the new test set's
            stamp still counts the earlier looks.
        unrelated: Your reason why this is not the data of an existing study that it resembles. Give
            it when an error asks for it. It goes on the record, and the stamp names the
            resemblance.
        ledger: Where the ledger is: a file, a project's folder, or a `sqlite:///` or
            `postgresql://` URL. The default is the environment variable `GUARD_LEDGER`, or else the
            nearest `.guard/ledger.db` from the working folder upward. If there is none, it is made
            at the project's root.

    Returns:
        The `Study`, with its training rows in `Study.train` and its test set in `Study.test`.

    Raises:
        SealConflict: The data or an argument disagrees with what the ledger has sealed.
        BadInput: The data or an argument cannot be used.
        LedgerError: The ledger cannot be opened or written.
        NotAllowed: `ledger` is the URL of a server, where only the owner can seal.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> wine = hg.seal("wine", load_wine(as_frame=True).frame, "target", test_size=0.25)
        >>> wine
        <Study 'wine', multiclass, 133 training rows. Test set never viewed.>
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
    """Open a study as it was last sealed, without needing its data.

    A Hugging Face or PyTorch data set lives only in the process that sealed it. To get such rows in
    another script, call `seal` again.

    Args:
        name: The study's name. You can leave it out if the ledger has only one study.
        metric: The `Metric` or the scorer object that the study was sealed with, if any. The ledger
            stores no code, so scoring needs it again. Reading a report does not.
        ledger: Where the ledger is, as for `seal`. It can also be the URL of `guard serve`, with
            your token in the environment variable `GUARD_TOKEN`.

    Returns:
        The `Study`, with its runs and its count of looks.

    Raises:
        LedgerError: There is no ledger, or it cannot be read.
        BadInput: The ledger has no study of this name, or it has several and you named none.
        SealConflict: The study is scored by another metric than `metric`.
        NotAllowed: The server does not know your token.

    Examples:
        >>> hg.load("cancer")
        <Study 'cancer', binary, 300 training rows. Test set never viewed.>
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
