"""`seal` and `load`."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from holdout_guard import events as ev
from holdout_guard import policy as policies
from holdout_guard.data.splits import RESERVE, TEST, TRAIN, checked_size
from holdout_guard.errors import BadInput, SealConflict, warn
from holdout_guard.handle import Handle
from holdout_guard.history import History
from holdout_guard.ledger.location import Location, locate
from holdout_guard.ledger.place import Place
from holdout_guard.ledger.store import Ledger, Writer
from holdout_guard.looking.access import record_exposure
from holdout_guard.phrases import counted, title
from holdout_guard.records import Columns
from holdout_guard.sealing.intake import take_in
from holdout_guard.sealing.plans import Wanted
from holdout_guard.sealing.proposal import Proposal, Proposer
from holdout_guard.sealing.rules import Rules
from holdout_guard.study import Study


def seal(
    name: str,
    data: Any,
    target: Any,
    *,
    key: Any = None,
    groups: Any = None,
    time: Any = None,
    test_size: float | None = None,
    reserve_size: float | None = None,
    test_data: Any = None,
    reserve_data: Any = None,
    seed: int | None = None,
    group_duplicates: bool | None = None,
    policy: str | None = None,
    max_looks: int | None = None,
    task: str | None = None,
    metric: str | None = None,
    positive: Any = None,
    costs: Mapping[Any, float] | None = None,
    goal: float | None = None,
    resplit: str | None = None,
    ledger: Location = None,
) -> Study:
    """Split the data, seal its holdouts in the ledger, and return the study.

    Call it at every start of a script: the ledger recognises the rows, and gives the same split
    with the same counts. An argument that is left out keeps its earlier value.

    Args:
        name: The study's name.
        data: A pandas or polars frame, a NumPy array, a sparse matrix, a list, or a file's path.
        target: The labels: a column's name, or one value a row. So are the next three.
        key: What identifies a row. It leaves the features and becomes the pandas index.
        groups: Rows with the same value stay on one side, in folds too.
        time: The test set comes after the training rows, and the reserve last.
        test_size: A share or a number of rows. The default is 0.2.
        reserve_size: The same for a reserve, to be opened once at the very end.
        test_data: A test set that exists already: a frame, a path, or (X, y).
        reserve_data: The same for the reserve.
        seed: For the split and the default folds. The default is 0.
        group_duplicates: Keep identical rows on one side.
        policy: "once", the default, or "counted".
        max_looks: The total that "counted" allows. It implies that policy.
        task: "binary", "multiclass" or "regression". The default follows from the labels.
        metric: What ranks the runs. The default is accuracy, rmse, or with costs mean_cost.
        positive: The positive class of a binary task.
        costs: {"fp": 5, "fn": 20}, or {(actual, predicted): cost}.
        goal: The score that is good enough to deploy.
        resplit: A reason to draw a new split, which goes on the record.
        ledger: A path or a database URL. The default is GUARD_LEDGER, or the project's.
    """
    name = policies.text("name", name)
    request = policies.policy_request(policy, max_looks)
    rules = Rules(task, metric, positive, costs, goal)
    wanted = Wanted(
        _checked_seed(seed),
        checked_size("test_size", test_size),
        checked_size("reserve_size", reserve_size),
        None if group_duplicates is None else bool(group_duplicates),
        test_data is not None,
        reserve_data is not None,
        None if resplit is None else policies.text("resplit, a reason,", resplit),
    )
    holdouts = {TEST: test_data, RESERVE: reserve_data}
    sources = {TRAIN: data} | {side: rows for side, rows in holdouts.items() if rows is not None}
    jobs = {"target": target, "key": key, "groups": groups, "time": time}

    def propose(book: Ledger, history: History) -> Proposal:
        seals = history.seals.get(name)
        if seals and seals[-1].tracker:
            raise SealConflict(f'"{name}" is an imported study. Seal rows under another name.')
        intake = take_in(sources, jobs, seals[-1].edition.columns if seals else Columns())
        return Proposer(book, history, name, intake, wanted, rules).propose()

    handle, history, proposal = commit(locate(ledger), name, propose, request)
    for remark in (*proposal.remarks, *proposal.edition.notes):
        warn(remark)
    _warn_of_missing_looks(handle, history)
    return Study(handle)


def load(name: str | None = None, *, ledger: Location = None) -> Study:
    """A study as it was last sealed. A ledger's sole study needs no name."""
    book = Ledger.open(ledger)
    history = book.history()
    name = history.study_name(name)
    handle = Handle(book, name, history.seals[name][-1])
    _warn_of_missing_looks(handle, history)
    return Study(handle)


def commit(
    place: Place,
    name: str,
    propose: Callable[[Ledger, History], Proposal],
    request: policies.PolicyRequest,
) -> tuple[Handle, History, Proposal]:
    """Record a proposal. No ledger is made until there is one to record."""
    while True:
        found = Ledger.find(place)
        history = found.history() if found else History()
        proposal = propose(found or Ledger(place), history)
        book = found or Ledger.create(place)
        with book.write(name) as writer:
            # The proposal was made outside the lock, so another process may have come first.
            if _grounds(writer.history()) == _grounds(history):
                _record(writer, name, proposal, request)
                history = writer.history()
                break
    return Handle(book, name, history.seals[name][-1]), history, proposal


def _checked_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise BadInput(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return int(seed)


def _grounds(history: History) -> object:
    """All that a proposal rests on."""
    seals = {name: len(seals) for name, seals in history.seals.items()}
    return seals, {id_: (h.count > 0, len(h.additions)) for id_, h in history.holdouts.items()}


def _record(writer: Writer, name: str, proposal: Proposal, request: policies.PolicyRequest) -> None:
    sealed = ev.Sealed(proposal.split, proposal.edition, proposal.problem)
    if sealed not in writer.history().seals.get(name, ())[-1:]:
        writer.put(*proposal.blobs)
        writer.append(sealed)
    history = writer.history()
    test = history.holdouts[sealed.split.holdouts[0].id]
    if policy := request.change_for(test):
        writer.append(ev.PolicySet(test.spec.id, policy))
    if sealed.split.plan.reason is not None:
        # The other study's sealed rows are among these training rows.
        record_exposure(writer, name, sealed, ("test", "reserve"))
    writer.hear_witnesses()


def _warn_of_missing_looks(handle: Handle, history: History) -> None:
    for state in handle.holdouts(history).values():
        if missing := history.missing_count(state):
            warn(
                f'The {title(state.spec)} of "{handle.name}" had '
                f"{counted(missing, 'earlier look')} "
                "that this ledger lacks, as a witness file tells: the ledger was deleted, cloned "
                "or restored, or another one holds this data. Every stamp includes them."
            )
