"""The `watch` context manager, which starts a watch and keeps its faults from the script."""

import gc
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from holdout_guard.errors import (
    Argument,
    BadInput,
    GuardError,
    GuardWarning,
    HoldoutSpent,
    Message,
    ReserveLocked,
    checked_text,
    warn,
    with_ledger,
)
from holdout_guard.integrations.registry import watch_adapters
from holdout_guard.ledger import policy as policies
from holdout_guard.ledger.storage.location import Location, Place, locate
from holdout_guard.text import as_argument, counted, printable
from holdout_guard.watcher.harnesses import HarnessRuns
from holdout_guard.watcher.patches import Call, Patches, listeners

if TYPE_CHECKING:
    from holdout_guard.watcher.tracker import ScriptTracker

STOPPED = "Holdout Guard stopped this call, since it enforces a policy."
"""A note on every error that the watch raises into the script."""
_RECIPE = (
    'To count scores that a watch cannot see, follow "Any other loop" in '
    "docs/reference/watching.md."
)
_open: list["_Watch"] = []


@contextmanager
def watch(
    name: str,
    *,
    test: str | None = None,
    policy: str | None = None,
    max_looks: int | None = None,
    ledger: Location = None,
) -> Iterator[None]:
    """Count the looks of code that was written without Holdout Guard, in a `with` block.

    The block's splits, cross-validations and test scores are recorded as a study. When the block
    ends, the stamp is printed to standard error. docs/reference/watching.md lists the libraries and
    calls that are followed. To watch a whole script, use `guard watch`.

    By default the code is only observed. If you give a policy, or the rows belong to a study that
    has one, a call that would exceed it raises before it returns its score. So does a call that
    cannot be recorded.

    Args:
        name: The name of the study to record into.
        test: Which rows are the test set, if the code scores several sets: the name of a variable
            (`"X_final"`), a file (`"holdout.csv"`) or a split (`"test"`).
        policy: `"once"` stops the code at its second look. `"counted"` stops it after `max_looks`
            looks.
        max_looks: The total number of looks to allow. It implies `policy="counted"`.
        ledger: Where the ledger is, as for `seal`.

    Returns:
        A context manager, which gives no value.

    Raises:
        HoldoutSpent: A call in the block would exceed the policy.
        BadInput: An argument cannot be used. It is also raised when the block ends, if there is a
            policy and `test` named no set that was scored, since nothing was then limited.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from sklearn.model_selection import train_test_split
        >>> X, y = load_wine(return_X_y=True)
        >>> with hg.watch("wine"):
        ...     X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        ...     accuracy = GaussianNB().fit(X_train, y_train).score(X_test, y_test)
        >>> hg.load("wine").test.looks
        1
    """
    name, request = checked_text("name", name), policies.PolicyRequest.checked(policy, max_looks)
    outer = _open[-1] if _open else None
    if outer:
        outer.deferred = True
    current = _Watch(
        name,
        outer.request if outer and not request.given else request,
        outer.place if outer and ledger is None else locate(ledger),
        (outer.test if outer else None) if test is None else checked_text("test", test),
        outer.named_ledger if outer and ledger is None else ledger,
    )
    clean_exit = None
    try:
        with Patches() as patches, current.harness_runs.counting():
            if not outer:
                patches.apply(watch_adapters())
            _open.append(current)
            listeners.append(current)
            try:
                yield
            except SystemExit as error:
                if error.code not in (0, None):
                    raise
                clean_exit = error
            finally:
                _open.remove(current)
                with suppress(ValueError):
                    listeners.remove(current)
    finally:
        current.close()
    current.check_enforced()
    if clean_exit:
        raise clean_exit


class _Watch:
    """One open watch. It receives the script's calls, and creates the tracker at the first one."""

    def __init__(
        self,
        name: str,
        request: policies.PolicyRequest,
        place: Place,
        test: str | None,
        named_ledger: Location,
    ) -> None:
        self.name, self.request, self.place, self.test = name, request, place, test
        self.named_ledger = named_ledger
        """The ledger as the user gave it, which the commands in the closing lines repeat."""
        self.harness_runs = HarnessRuns(name, request, place)
        self.deferred = False
        """Whether a watch within this one took over for a while."""
        self._tracker: ScriptTracker | None = None
        self._since = datetime.now(UTC)
        self._lock = threading.RLock()
        self._warned_of: set[Message] = set()
        self._faulty = False

    def __call__(self, call: Call) -> Any:
        """Run one of the script's calls, have the tracker follow it, and return its result.

        The call itself runs outside `_catching_faults`, so its errors and warnings reach the
        script.
        """
        call.result = call.runner(call) if call.runner else call.run()
        with self._catching_faults(call):
            if self._tracker is None:
                with _garbage_collection_paused():
                    from holdout_guard.watcher.tracker import ScriptTracker

                self._tracker = ScriptTracker(
                    self.name, self.request, self.place, self._since, self.test
                )
            self._tracker.follow(call)
        return call.result

    def close(self) -> None:
        """Record what is left, and print the closing lines."""
        lines: list[str] = []
        if tracker := self._tracker:
            with self._catching_faults(None):
                tracker.finish()
            for counter in tracker.tables.counters.values():
                with self._catching_faults(None):
                    counter.close(tracker.choice_evidence, tracker.tried)
            with self._catching_faults(None):
                tracker.tables.report_on_kept([each.fitted for each in tracker.choice_evidence])
                lines = _closing_lines(tracker)
        lines += self.harness_runs.lines
        if self._faulty:
            lines.append(
                "The watch could not record everything, so a count may be too low. Fix the cause "
                "that the warning above gives, and watch the script again."
            )
        elif not lines and not self.deferred:
            lines.append(
                f'The watch of "{self.name}" saw no split and no score on held-out rows, so '
                f"nothing was counted. That does not show that there was no look. {_RECIPE}"
            )
        _print_lines([with_ledger(line, self.named_ledger) for line in lines])

    def check_enforced(self) -> None:
        """Raise `BadInput` if a policy could not be enforced, because `test` named no set."""
        tracker = self._tracker
        sets = list(tracker.sets.by_key.values()) if tracker else []
        has_policy = self.request.given or bool(tracker and sets and tracker.ledger.enforcing)
        # A sealed study, a harness and an inner watch each enforce the policy without that name.
        needs_name = not (
            self.deferred or self.harness_runs.lines or (tracker and tracker.ledger.has_sealed)
        )
        is_unmatched = self.test and not any(self.test in each.names for each in sets)
        if has_policy and needs_name and is_unmatched:
            raise BadInput(
                "The limit on looks was not enforced, because ",
                Argument("test", self.test),
                " names no set that the script scored. Correct the name, and watch again.",
            )

    @contextmanager
    def _catching_faults(self, call: Call | None) -> Iterator[None]:
        """Turn an error of the watcher into a warning, and give each distinct warning once.

        The error is raised into the script instead if a policy is enforced or it refuses a look.
        `call` is None once the script has ended, when there is nothing left to stop.
        """
        remarks: list[Message] = []
        try:
            with self._lock, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield
            remarks = [w.message._message for w in caught if isinstance(w.message, GuardWarning)]
        except Exception as error:
            enforcing = self._tracker.ledger.enforcing if self._tracker else self.request.given
            if call and (enforcing or isinstance(error, HoldoutSpent | ReserveLocked)):
                error.add_note(STOPPED)
                raise
            self._faulty = True
            cause = error._message if isinstance(error, GuardError) else (str(error),)
            remarks = [(f"The watch could not record everything. {type(error).__name__}: ", *cause)]
        for remark in remarks:
            if remark not in self._warned_of:
                self._warned_of.add(remark)
                try:
                    warn(*remark)
                except GuardWarning as raised:  # The script turns warnings into errors.
                    _print_lines([str(raised)])


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pause the collector, which a large import would set off again and again for no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _closing_lines(tracker: "ScriptTracker") -> list[str]:
    """Return each study's stamps and serious findings, then notes on how the script was read.

    The list is empty if no split was seen.
    """
    from holdout_guard.report.analysis.findings import findings

    lines, tables = [], tracker.tables
    for name, summary in tracker.ledger.summaries().items():
        lines += [f'Study "{name}": {summary.stamp(state)}' for state in summary.holdouts.values()]
        grave = (f"{f.code} ({f.severity})" for f in findings(summary) if f.severity != "note")
        if codes := ", ".join(dict.fromkeys(grave)):
            lines.append(f"Findings: {codes}.")
        lines.append(f"For the report, run: guard report {as_argument(name)}")
    if tracker.outcome.doubt:
        lines += _doubt_lines(tracker)
    elif lines and not tables.counters and not tracker.ledger.has_unlisted:
        lines.append(f"No look was seen this time, but a watch can miss some. {_RECIPE}")
    return lines + _reading_lines(tracker)


def _doubt_lines(tracker: "ScriptTracker") -> list[str]:
    """Say why the watch could not count the script's looks, and what to do about it."""
    from holdout_guard.report.analysis.watches import doubt_message, listing

    outcome, requested = tracker.outcome, tracker.sets.requested
    if outcome.doubt == "no-score-seen":
        return [doubt_message(outcome), _RECIPE]
    scored = listing(outcome.sets)
    if tracker.found_excess_late:
        return [
            f"The script scored {scored}, which takes the study over its limit on looks. The watch "
            "could tell that only at the end, so it neither refused nor recorded the excess. To "
            'record it, run guard reuse --reason "..." and watch the script again.'
        ]
    if requested and not any(requested in each.names for each in tracker.sets.by_key.values()):
        return [
            f'You named "{requested}" as the test set, but no set that was scored has that name. '
            f"The script scored {scored}. Watch it again with the right name. Until then its "
            "looks may be neither recorded nor limited."
        ]
    return [
        doubt_message(outcome),
        "--test goes before the script's name. In hg.watch, pass test=.",
    ]


def _reading_lines(tracker: "ScriptTracker") -> list[str]:
    """Say what the watch took the script's sets and scores for, where that could surprise."""
    from holdout_guard.report.analysis.watches import listing

    lines, tables = [], tracker.tables
    if any(counter.on_other_scale for counter in tables.counters.values()):
        lines.append(
            "The script scored its target on another scale than the one that it split, so the "
            "report's score differs from the script's. To report the script's scale, transform "
            "the target before the split. That takes another look."
        )
    lines += [
        f"A network went over a DataLoader of {counted(rows, 'row')} that came with strings, which "
        "were taken for ids. If they are labels, those looks are missing from the count. Record "
        "them with guard declare."
        for rows in tracker.text_rows
    ]
    sets = tracker.sets.by_key.values()
    others = [each.listed() for each in sets if not each.is_recorded]
    if not tracker.outcome.doubt and (others or any(each.role != "test" for each in sets)):
        if tests := [each.listed() for each in sets if each.is_recorded]:
            lines.append(
                f"Taken for the test set: {listing(tests)}. To name another, put --test NAME "
                "before the script's name, or pass test= to hg.watch."
            )
        if others:
            lines.append(f"Not counted as looks at the test set: {listing(others)}.")
    if any(table.two_scales for table in tables.splits):
        lines.append(
            "The training labels seem to be on another scale than the test labels, so no baseline "
            "is given. To get one, transform the target with TransformedTargetRegressor."
        )
    if tracker.candidates.fold_loops:
        lines.append("A loop that scores fold after fold is cross-validation, and is not counted.")
        if not tables.splits and not sets:
            lines.append(
                "No split was seen beside that loop, so nothing was counted. If its last fold is "
                "the test set, score that one outside the loop."
            )
    if not sets and tables.splits and all(table.labels is None for table in tables.splits):
        lines.append(
            "The script's split has no target with one label for each row, so the watch cannot "
            "count its looks. To count them, seal the data with hg.seal, which also takes several "
            "targets."
        )
    return lines


def _print_lines(lines: list[str]) -> None:
    """Print lines to standard error, each after "guard: "."""
    # The script may have closed either stream. Its output comes first where the two are merged.
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write("".join(f"guard: {printable(line)}\n" for line in lines))
