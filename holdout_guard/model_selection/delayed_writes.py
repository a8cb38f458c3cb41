"""Makes the writes that wait for a shared commit, from a background thread, once they are due.

The thread exists only while a write waits. Before the process forks, all waiting writes are made.
"""

import functools
import os
import threading
import time
from collections.abc import Callable

Write = Callable[[], None]
"""Makes a waiting write and cancels it. It must be harmless when nothing waits, and never raise."""

_SECONDS_BETWEEN_CHECKS = 0.1


class _WriteSchedule:
    """The waiting writes of one process."""

    def __init__(self) -> None:
        self._due: dict[Write, float] = {}
        self._has_thread = False
        self._lock = threading.RLock()
        self.writing = threading.RLock()
        """Held by the thread while it writes, and by a fork."""

    def add(self, write: Write, due: float) -> None:
        with self._lock:
            self._due[write] = min(due, self._due.get(write, due))
            if not self._has_thread:
                self._has_thread = self._start_thread()

    def remove(self, write: Write) -> None:
        with self._lock:
            self._due.pop(write, None)

    def write_due(self, now: float) -> None:
        with self._lock:
            writes = [write for write, due in self._due.items() if due <= now]
        for write in writes:
            write()

    def _start_thread(self) -> bool:
        """Start the thread, and return whether Python allowed that. It refuses while it exits."""
        try:
            threading.Thread(target=self._work, name="holdout-guard-writes", daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _work(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
            with self.writing:
                self.write_due(time.monotonic())
            with self._lock:
                if not self._due:
                    self._has_thread = False
                    return


_schedules: dict[int, _WriteSchedule] = {}
"""By process id, since a forked child inherits neither the thread nor the duty to write."""


def _own_schedule() -> _WriteSchedule:
    pid = os.getpid()
    return _schedules.get(pid) or _schedules.setdefault(pid, _WriteSchedule())


def schedule(write: Write, due: float) -> None:
    """Have `write` called when `time.monotonic()` reaches `due`, or earlier if it waits already."""
    _install_fork_hooks()
    _own_schedule().add(write, due)


def cancel(write: Write) -> None:
    """Take a write off the schedule, if it is there."""
    _own_schedule().remove(write)


def write_all() -> None:
    """Make every waiting write of this process now."""
    _own_schedule().write_due(float("inf"))


@functools.cache
def _install_fork_hooks() -> None:
    """Keep forks and the thread's writes apart. A child would inherit SQLite's locks for ever."""

    def before_fork() -> None:
        _own_schedule().writing.acquire()
        write_all()  # The child needs the ids of the runs that it inherits.

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=before_fork,
            after_in_parent=lambda: _own_schedule().writing.release(),
            after_in_child=_schedules.clear,
        )
