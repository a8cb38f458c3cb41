import re
from pathlib import Path

import pytest

import holdout_guard as hg
from holdout_guard.cli import main
from holdout_guard.report.analysis.findings import SEVERITIES

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_readmes_example_prints_what_it_says_however_often_it_runs(capsys):
    example = re.search(r"```python\n(.*?)```", page("README.md"), re.DOTALL)[1]
    for _ in range(2):
        exec(example, {})
        assert f"# {capsys.readouterr().out}" == example.splitlines(keepends=True)[-1]


def test_every_finding_has_an_entry_with_its_severity():
    entries = re.findall(
        r"^\| `([a-z-]+)` \| (\w+) \|", page("docs/reference/findings.md"), re.MULTILINE
    )
    assert dict(entries) == SEVERITIES


def test_every_command_and_flag_has_an_entry():
    lines = page("docs/reference/commands.md").splitlines()
    for name, command in main.commands.items():
        (entry,) = [
            line for line in lines if line.startswith((f"| `guard {name} ", f"| `guard {name}`"))
        ]
        entry = entry.replace(
            "[READING]", page("docs/reference/commands.md").partition("READING stands")[2]
        )
        flags = [p.opts[0] for p in command.params if p.opts[0].startswith("-")]
        assert [flag for flag in flags if flag not in entry] == ["--ledger"]


@pytest.mark.parametrize("name", hg.__all__)
def test_every_public_name_has_an_entry(name):
    value, reference = getattr(hg, name), page("docs/reference/python.md")
    members = [m for m in vars(value) if not m.startswith("_")] if isinstance(value, type) else []
    assert [m for m in (name, *members) if not re.search(rf"[`.]{m}[`(]", reference)] == []
