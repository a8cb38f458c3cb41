"""Finds what is recorded with each event: the author, host, script, commit and process."""

import functools
import getpass
import os
import platform
import subprocess
import sys
import sysconfig
import time
from collections import deque
from pathlib import Path

from holdout_guard import __version__
from holdout_guard.ledger.records import Origin
from holdout_guard.ledger.storage.location import Place

_LIBRARIES = (
    *("numpy", "scipy", "pandas", "polars", "sklearn"),
    *("xgboost", "lightgbm", "catboost", "torch", "tensorflow", "jax"),
)
_BURST = 20
"""How many events in quick succession each run `git status`, before its answer is cached."""
_asked: dict[object, deque[tuple[float, tuple[str | None, bool | None]]]] = {}


def current_origin(ledger: Place) -> Origin:
    """Return the author, host, script and git commit to record with a new event."""
    script = _script()
    # A launcher such as pytest or ipython says nothing of where the user's code is.
    own_script = script and script.is_file() and not _is_installed(script)
    commit, dirty = _recent_git_state(script.parent if script and own_script else None, ledger)
    name = os.fsencode(script).decode(errors="backslashreplace") if script else None
    return Origin(_author(), platform.node(), name, commit, dirty)


def library_versions() -> dict[str, str]:
    """Return the versions of Python, this package, and the well-known libraries now imported."""
    versions = {"python": platform.python_version(), "holdout-guard": __version__}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions["scikit-learn" if name == "sklearn" else name] = str(version)
    return versions


@functools.cache
def process_start(pid: int) -> float:
    """Return when a process started, in a form that a step of the system clock does not change."""
    import psutil

    # Linux keeps the time since the boot, and psutil adds a boot time that moves with the clock.
    booted = psutil.boot_time() if psutil.LINUX else 0.0
    return psutil.Process(pid).create_time() - booted


def has_ended(host: str, pid: int, started: float) -> bool:
    """Return True if a process is known to have ended. For another host, return False.

    `started` is the result of `process_start`. If the process with this id started more than five
    seconds from then, the id was reused, and the original process has ended.
    """
    import psutil

    if host != platform.node():
        return False
    try:
        booted, process = psutil.boot_time(), psutil.Process(pid)
        # Another start time, by the clock and since the boot, means that the id was reused.
        created = process.create_time()
        reused = min(abs(created - started), abs(created - booted - started)) > 5
        return reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


@functools.cache
def _is_installed(script: Path) -> bool:
    """Return whether a file is in a folder of installed programs, and so not the user's script."""
    return any(script.is_relative_to(sysconfig.get_path(name)) for name in ("scripts", "purelib"))


def _author() -> str:
    try:
        return os.environ.get("GUARD_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _script() -> Path | None:
    """Return the path of the running script or notebook, if there is one."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    if "ipykernel" in sys.modules and not file:
        file = os.environ.get("JPY_SESSION_NAME")
    return Path(file) if file else None


def _recent_git_state(folder: Path | None, ledger: Place) -> tuple[str | None, bool | None]:
    """Return the result of `_git_state`, which may be up to a second old during a burst of events.

    Running git for each of thousands of events would take longer than the work that they record. So
    once `_BURST` calls have run it in about as many seconds, it runs at most once a second.
    """
    asked = _asked.setdefault((folder, ledger), deque(maxlen=_BURST))
    now = time.monotonic()
    if len(asked) < _BURST or now - asked[-1][0] > 1 or now - asked[0][0] > _BURST + 1:
        asked.append((now, _git_state(folder, ledger)))
    return asked[-1][1]


def _git_state(folder: Path | None, ledger: Place) -> tuple[str | None, bool | None]:
    """Return the commit and whether the working tree has changes, or Nones if git cannot say."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uall"]
    try:
        start = (folder or Path()).resolve()
        around = (start, *start.parents)
        if "GIT_DIR" not in os.environ and not any((each / ".git").exists() for each in around):
            return None, None
        done = subprocess.run(
            command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None, None
    if done.returncode:
        return None, None
    lines = done.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), None)
    # The files that running the guard leaves behind say nothing about the code.
    own = (
        ".guard/",
        "__pycache__/",
        "witness.jsonl",
        *([ledger.name] if isinstance(ledger, Path) else []),
    )
    dirty = any(line[0] != "#" and not any(name in line for name in own) for line in lines)
    return (None if commit == "(initial)" else commit), dirty
