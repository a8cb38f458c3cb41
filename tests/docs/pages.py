"""Reads the pages of the manual, and follows their examples as a reader would.

"Writing the manual" in docs/contributing.md says what each kind of block means.
"""

import contextlib
import doctest
import io
import os
import re
import shlex
import subprocess
import sys
import tomllib
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from click.testing import CliRunner

import holdout_guard as hg
from holdout_guard.cli import main
from tests.processes import run_python

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_FENCE = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
_SHELL_SYNTAX = re.compile(r"[|&;<>$*`]")


@dataclass(frozen=True)
class Block:
    language: str
    title: str
    """The name of the file that the reader is to save the block as, if any."""
    text: str
    output: str | None
    """What the page says that it prints: the text block that comes next, if one does."""


def read(name):
    """Return the text of a page, by its path within docs/."""
    return (DOCS / name).read_text(encoding="utf-8")


def section(page, heading):
    """Return the part of a page under one of its second-level headings."""
    return re.search(rf"^## {re.escape(heading)}\n.*?(?=^## |\Z)", page, re.DOTALL | re.M)[0]


def blocks(page):
    """Return a page's fenced blocks, each with the output that is shown directly below it."""
    fences, found = list(_FENCE.finditer(page)), []
    for fence, following in zip(fences, [*fences[1:], None], strict=False):
        is_output = following and following[1] == "text" and not following[2]
        is_next = is_output and not page[fence.end() : following.start()].strip()
        found.append(Block(fence[1], fence[2] or "", fence[3], following[3] if is_next else None))
    return found


def assert_shows(shown, printed):
    """Check printed text against the page's, in which ... stands for anything."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    is_same = doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_same, f"The page shows:\n{shown}\nBut this was printed:\n{printed}"


@dataclass
class Reader:
    """Someone who follows pages in the current folder."""

    monkeypatch: pytest.MonkeyPatch
    names: dict = field(default_factory=dict)
    """The variables that the Python blocks of the latest page have defined."""

    def follow(self, page, *, compare=True):
        """Run a page's blocks in order, and return the variables that they define."""
        for libraries in re.findall(r"^<!-- needs: (.*?) -->", page, re.MULTILINE):
            for library in libraries.split(", "):
                pytest.importorskip(library)
        self.names = {"__name__": "__main__"}
        for block in blocks(page):
            if block.title:
                Path(block.title).parent.mkdir(parents=True, exist_ok=True)
                Path(block.title).write_text(block.text, encoding="utf-8")
                continue
            for printed, shown in self._outputs(block):
                if compare and shown is None:
                    assert "GuardWarning" not in printed, f"The page hides a warning:\n{printed}"
                elif compare:
                    assert_shows(shown, printed)
        return self.names

    def _outputs(self, block):
        """Run a block, and yield each thing that it prints with the page's version of it."""
        text = block.text.replace("\\\n", " ")
        if block.language == "python":
            yield self.run_python(block.text), block.output
        elif block.language == "sh":
            yield "".join(map(self.run_command, text.splitlines())), block.output
        elif block.language == "console":
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, _, shown = step.partition("\n")
                yield self.run_command(command), shown if shown.strip() else None
        else:
            assert block.language == "text", f"A {block.language!r} block needs a title."

    def run_python(self, code):
        """Run code, and return what it prints, with the warnings of Holdout Guard among it."""
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), warnings.catch_warnings():
            warnings.simplefilter("always", hg.GuardWarning)
            warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
            exec(code, self.names)
        return printed.getvalue()

    def run_command(self, line):
        """Run a line of a shell, hold it to its exit code, and return all that it prints."""
        words = shlex.split(line, comments=True)
        if not words:
            return ""
        code, printed = 0, ""
        if words[:2] == ["pip", "install"]:
            _assert_extras_exist(line)
        elif words[0] == "cd":
            self.monkeypatch.chdir(words[1])
        elif words[0] == "export":
            for name, _, _ in (word.partition("=") for word in words[1:] if "=" in word):
                done = _in_shell(f'{line}\nprintf %s "${name}"')
                self.monkeypatch.setenv(name, done.stdout)
        elif _SHELL_SYNTAX.search(line) or words[0] not in ("guard", "python"):
            done = _in_shell(line)
            code, printed = done.returncode, done.stdout
        elif words[0] == "guard" and "watch" not in words:
            result = CliRunner().invoke(main, words[1:], prog_name="guard", catch_exceptions=False)
            code, printed = result.exit_code, result.output
        else:
            module = ["-m", "holdout_guard"] if words[0] == "guard" else []
            done = run_python(*module, *words[1:], check=False)
            code, printed = done.returncode, done.stdout + done.stderr
        expected = re.search(r"# exits with (\d+)", line)
        assert code == (int(expected[1]) if expected else 0), f"{line}\n{printed}"
        return printed


def _in_shell(line):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        ["bash", "-c", line],
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _assert_extras_exist(line):
    """Check an installation without running it, since the tests have what they need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"(?:\.|holdout-guard)\[(.*?)\]", line):
        assert set(extras.split(",")) <= set(project["optional-dependencies"]), line
