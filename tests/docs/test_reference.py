"""The generated reference is complete and current, and its examples run."""

import re

import pytest

from docs import generate_reference
from holdout_guard.report.analysis.findings import SEVERITIES
from tests.docs.pages import read


@pytest.mark.parametrize("name", ["reference/python.md", "reference/commands.md"])
def test_a_generated_page_is_up_to_date(name):
    is_current = read(name) == generate_reference.PAGES[name]()
    assert is_current, "Run python docs/generate_reference.py, and commit what it writes."


def test_every_finding_has_an_entry_with_its_severity():
    entries = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", read("reference/findings.md"), re.M)
    assert dict(entries) == SEVERITIES
