"""The pages on watching print what they say, and their advice works."""

import holdout_guard as hg
from tests.docs.pages import read, section


def test_the_limit_stays_with_a_watched_study(reader):
    reader.follow(read("how-to/watch-a-script.md"))
    refusal = reader.run_command("guard watch --study train deeper.py  # exits with 1")
    assert "HoldoutSpent" in refusal
    assert hg.load("train").test.looks == 3


def test_each_rule_gives_what_its_example_says(reader):
    page = read("reference/watching.md")
    reader.follow(page)
    assert "hg.seal(" in section(page, "Any other loop")  # The closing lines of a watch name it.
