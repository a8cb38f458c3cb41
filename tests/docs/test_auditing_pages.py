"""The pages on reports, audits and LLM evaluations that need more than an empty project."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from tests.docs.pages import DOCS, read, section


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Keeps Inspect away from the network and from the user's own folders."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for variable in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "harness"))


@pytest.fixture
def inbox(reader, guard, monkeypatch, tmp_path):
    """Moves to another machine with what a sender passed on, and returns their fingerprint."""
    monkeypatch.setenv("GUARD_AUTHOR", "analyst")
    reader.follow(read("how-to/share-a-report.md"))
    guard("copy", "--no-data", "evidence.db")
    fingerprint = guard("key").stdout.strip()
    folder = tmp_path / "inbox"
    folder.mkdir()
    for name in ("report.html", "model.pkl", "evidence.db", "evidence.witness.jsonl"):
        shutil.copy(name, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / "the reader's state"))
    return fingerprint


def test_a_report_is_checked_on_another_machine(reader, inbox):
    reader.follow(re.sub(r"[0-9a-f]{64}", inbox, read("how-to/verify-a-report.md")))


def test_a_report_that_fails_gives_a_message_that_the_page_explains(inbox, guard):
    explained = section(read("how-to/verify-a-report.md"), "What can go wrong")
    report = Path("report.html").read_text(encoding="utf-8")
    cases = [
        ("was changed afterwards", report + "Sent from my phone", [], 1),
        ("its signature is damaged", report.replace('{"payload":"e', '{"payload":"f'), [], 1),
        ("That is not the key that you named", report, ["--key", "0" * 64], 1),
        ("The report has no signature", report.partition("<!-- Holdout Guard sig")[0], [], 1),
        ("has no receipt", "%PDF-1.7", [], 2),
    ]
    for message, text, flags, code in cases:
        Path("sent.html").write_text(text, encoding="utf-8")
        assert message in " ".join(guard("verify", "sent.html", *flags, code=code).output.split())
        assert f'"{message}"' in explained


def test_a_folder_of_logs_is_audited(reader):
    runpy.run_path(str(DOCS / "examples/inspect_logs.py"))
    reader.follow(read("how-to/audit-llm-logs.md"))


@pytest.mark.filterwarnings("ignore")  # Inspect warns of its own deprecations and open files.
@pytest.mark.parametrize("page", ["tutorials/prompt.md", "how-to/limit-llm-evaluations.md"])
def test_a_page_that_runs_inspect_prints_what_it_says(page, reader, offline):
    reader.follow(read(page))
