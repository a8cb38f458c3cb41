import csv
import io
import json
import re
import subprocess

import pytest

import holdout_guard as hg
from tests.cases import fitted, guesses, people, quietly, seal, tree
from tests.processes import run_python

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def story(monkeypatch):
    monkeypatch.setenv("GUARD_AUTHOR", "author")
    seal(reserve_size=50)
    study = seal(goal=0.7)
    study.run("tree").cross_validate(tree(), cv=2)
    study.test.features()
    with pytest.raises(hg.BadInput):
        study.test.score([1])
    first = study.test.evaluate(fitted(study), reason="final")
    study.test.evaluate(fitted(study))
    monkeypatch.setenv("GUARD_AUTHOR", "colleague")
    with pytest.raises(hg.HoldoutSpent):
        study.test.evaluate(fitted(study, 1), reason="one more")
    study.test.allow_reuse(reason="a bug", max_looks=4)
    study.test.declare(looks=2, reason="plots")
    study.reserve.evaluate(fitted(study), reason="the end")
    study.add_holdout("spring", people(60, seed=7, first_id=9000))
    study.refit(tree())
    return first


def events(guard, *more):
    return json.loads(guard("audit", "--format", "json", *more).stdout)["events"]


def test_every_step_is_listed_in_order_with_who_and_why(story, guard):
    found = events(guard)
    assert [(e["kind"], e["holdout"], e["look"], e["who"], e["reason"]) for e in found] == [
        ("seal", None, None, "author", None),
        ("rule-change", None, None, "author", None),
        ("run", None, None, "author", None),
        ("features", "test", None, "author", None),
        ("failed-access", "test", None, "author", None),
        ("look", "test", 1, "author", "final"),
        ("replay", "test", 1, "author", None),
        ("refusal", "test", None, "colleague", "one more"),
        ("rule-change", "test", None, "colleague", "a bug"),
        ("look", "test", 2, "colleague", "plots"),
        ("look", "reserve", 1, "colleague", "the end"),
        ("seal", "spring", None, "colleague", None),
        ("refit", None, None, "colleague", None),
    ]
    assert found[1]["detail"] == "goal from None to 0.7."
    assert (found[5]["run"], found[5]["score"], found[5]["metrics"]) == (
        "tree",
        story.score,
        story.metrics,
    )
    assert all(e["stamp"] for e in found if e["score"] is not None)
    assert "viewed 3 times" in found[5]["stamp"]


def test_the_formats_agree_and_an_audit_is_no_access(story, guard):
    found = events(guard)
    rows = list(csv.DictReader(io.StringIO(guard("audit", "--format", "csv").stdout)))
    assert rows == [{k: "" if e[k] is None else str(e[k]) for k in rows[0]} for e in found]
    text = guard("audit").stdout
    assert re.findall(r"^  (\d+)\. \d{4}-", text, re.MULTILINE) == [str(e["event"]) for e in found]
    assert re.search(rf"1 +scored +tree +{story.score:.3f} +0\.\d+ +author", text)
    assert text.index("Events") < text.index("\nTest set\n") < text.index("note test-reused")
    assert max(map(len, text.splitlines())) <= 80
    assert events(guard) == found


def test_filters(story, guard):
    every = events(guard)
    assert [e["kind"] for e in events(guard, "--holdout", "reserve")] == ["look"]
    assert events(guard, "--who", "Colleague") == every[7:]
    assert events(guard, "--since", every[5]["at"], "--who", "author") == every[5:7]
    assert events(guard, "--since", every[0]["at"][:10]) == every
    assert "No event matches" in guard("audit", "--since", "2999-01-01").stdout
    assert "Did you mean 'reserve'" in guard("audit", "--holdout", "reserv", code=2).stderr
    assert "2026-03-02" in guard("audit", "--since", "03/02/2026", code=2).stderr


def test_looks_under_another_name_and_on_an_earlier_split_are_listed(guard):
    seal(policy="counted")
    with quietly():
        other = seal(name="other")
        other.test.score(guesses(other.test, 0), run="guess")
        seal(resplit="unlucky")
    found = events(guard, "s")
    assert [(e["kind"], e["study"], e["run"], e["reason"]) for e in found][2:] == [
        ("seal", "other", None, None),
        ("look", "other", "guess", None),
        ("resplit", "s", None, "unlucky"),
        ("exposure", "s", None, None),
        ("exposure", "s", None, None),
    ]
    # The new training rows include old test rows, and the new test rows include old training rows.
    assert all("as training rows" in e["detail"] for e in found[-2:])
    assert "Test set of another split" in guard("audit", "s").stdout


def test_the_script_and_its_commit_are_given(guard, project):
    script = project / "train.py"
    script.write_text("import holdout_guard as hg\nhg.load().test.declare(looks=1, reason='r')")
    git = ["git", "-c", "user.name=user", "-c", "user.email=user@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    seal()
    run_python(script)
    look = events(guard)[-1]
    assert (look["script"], look["commit"], look["dirty"]) == (str(script), commit, False)
    assert commit[:12] in guard("audit").stdout


@pytest.mark.parametrize(
    "text", ["=1+1", " @SUM(A1)", "-2+3", "+x", "\x1b[2J\r\n[red]x[/red]\u202e"]
)
def test_names_and_reasons_stay_text(guard, monkeypatch, text):
    monkeypatch.setenv("GUARD_AUTHOR", text)
    study = seal(name=text)
    study.test.score(guesses(study.test, 0), run=text, reason=text)
    study.test.allow_reuse(reason=text)
    assert events(guard)[-2]["reason"] == text
    table = guard("audit", "--format", "csv").stdout
    for output in (table, guard("audit").stdout, guard("check").stdout):
        assert all(line.isprintable() for line in output.split("\n"))
    cells = [cell for row in csv.reader(io.StringIO(table)) for cell in row]
    assert not [cell for cell in cells if cell.strip().startswith(("=", "@", "-", "+"))]
