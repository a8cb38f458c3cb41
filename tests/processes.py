"""Python programs in processes of their own, which start with the libraries already imported.

A new interpreter spends three seconds on importing scikit-learn, pandas and the package. These
processes are forked from a server that has done so once, and has never opened a ledger. A test of
what a process imports, or of how an interpreter starts or ends, needs `subprocess` instead.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

_PRELOADED = ["holdout_guard.sealing", "holdout_guard.cli", "sklearn.linear_model", "sklearn.tree"]

if sys.platform == "linux":
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(_PRELOADED)
else:  # Windows cannot fork, and macOS's system libraries do not survive it.
    _CONTEXT = multiprocessing.get_context("spawn")


def run_python(*arguments, cwd=None, env=None, check=True):
    """Run `python ARGUMENTS` to its end, and return a `CompletedProcess` with its output as text.

    The arguments are a script, `-m MODULE` or `-c CODE`, and then the program's own. With `check`,
    an exit code other than 0 fails the test.
    """
    with started_python(*arguments, cwd=cwd, env=env) as program:
        program.wait()
        done = subprocess.CompletedProcess(
            arguments, program.exit_code, program.stdout, program.stderr
        )
    assert done.returncode == 0 or not check, done.stderr
    return done


@contextmanager
def started_python(*arguments, cwd=None, env=None):
    """Start `python ARGUMENTS` as `run_python` does, and kill it at the end of the block."""
    with tempfile.TemporaryDirectory() as folder:
        program = Program(arguments, cwd or Path.cwd(), env or os.environ, Path(folder))
        try:
            yield program
        finally:
            program.kill()


class Program:
    """A program that was started, and what it has printed so far."""

    def __init__(self, arguments, cwd, env, output_folder):
        self._stdout, self._stderr = output_folder / "stdout", output_folder / "stderr"
        self._stdout.touch()
        self._stderr.touch()
        self._process = _CONTEXT.Process(
            target=_act_as_python,
            args=(list(map(str, arguments)), cwd, dict(env), self._stdout, self._stderr),
        )
        self._process.start()

    @property
    def stdout(self):
        return self._stdout.read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._stderr.read_text(encoding="utf-8")

    @property
    def exit_code(self):
        return self._process.exitcode

    def first_line(self):
        """Wait until the program has printed a line, and return it."""
        while self.exit_code is None and "\n" not in self.stdout:
            self._process.join(0.01)
        assert "\n" in self.stdout, self.stderr
        return self.stdout.partition("\n")[0]

    def wait(self):
        self._process.join()

    def kill(self):
        self._process.kill()
        self.wait()


def _act_as_python(arguments, cwd, env, stdout, stderr):
    """In the new process, take on the caller's surroundings and run the program."""
    gc.freeze()  # Or the first full collection copies all of the server's memory.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream, path in ((sys.stdout, stdout), (sys.stderr, stderr)):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    try:
        _run_as_main(*arguments)
    finally:
        atexit._run_exitfuncs()  # `multiprocessing` ends a process without them.


def _run_as_main(first, *others):
    if first == "-c":
        sys.argv = ["-c", *others[1:]]
        sys.path.insert(0, "")
        main = sys.modules["__main__"] = ModuleType("__main__")
        exec(others[0], vars(main))
    elif first == "-m":
        sys.argv = list(others)
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(others[0], run_name="__main__", alter_sys=True)
    else:
        script = Path(first).absolute()
        sys.argv = [first, *others]
        sys.path.insert(0, str(script.parent))
        runpy.run_path(str(script), run_name="__main__")
