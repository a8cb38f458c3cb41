"""Runs the page on teams that have only git, with real clones of a real repository."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.processes import run_python

PAGE = (Path(__file__).parents[2] / "docs/how-to/team-on-git.md").read_text(encoding="utf-8")
FAILURES = ("HoldoutSpent", "FAIL")
"""A command whose output on the page starts with one of these is expected to fail."""


def run(command, folder, **variables):
    """Run a line of the page as the person after whom the clone's folder is named."""
    who = folder.name
    identity = {f"GIT_{role}_NAME": who for role in ("AUTHOR", "COMMITTER")}
    identity |= {f"GIT_{role}_EMAIL": f"{who}@example.com" for role in ("AUTHOR", "COMMITTER")}
    own = {"GUARD_AUTHOR": who, "GUARD_STATE_DIR": f"{folder}-state"}
    environment = os.environ | identity | own | variables
    if command.startswith("python "):
        return run_python(*shlex.split(command)[1:], cwd=folder, env=environment, check=False)
    command = re.sub(r"^guard ", lambda _: f'"{sys.executable}" -m holdout_guard ', command)
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


def test_three_clones_and_a_job_go_as_the_page_says(tmp_path):
    subprocess.run(["git", "init", "--bare", "-b", "main", tmp_path / "origin"], check=True)
    for name in ("first", "second", "third", "runner"):
        subprocess.run(["git", "clone", tmp_path / "origin", tmp_path / name], check=True)
    (tmp_path / "first/train.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])

    blocks = re.findall(r"```console\n# (\w+)\n(.*?)```", PAGE, re.S)
    assert [name for name, _ in blocks] == ["first", "second", "third", "runner", "first"]
    for name, block in blocks:
        variables = {}
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
            if command.startswith("export "):
                variables.update([command.removeprefix("export ").split("=")])
                continue
            done = run(command, tmp_path / name, **variables)
            output = " ".join((done.stdout + done.stderr).split())
            assert shown.strip() in output, (name, command, output)
            assert bool(done.returncode) == shown.startswith(FAILURES), (name, command, output)
    for name in ("third", "runner"):
        assert run("git status --porcelain", tmp_path / name).stdout == ""
