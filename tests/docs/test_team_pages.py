"""The pages for teams work with real clones, a real server and a real database."""

import re
import secrets
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

import holdout_guard as hg
from holdout_guard.cli import main
from tests.docs.pages import Reader, read
from tests.processes import started_python

PAGES_ADDRESS = "http://127.0.0.1:8600"


@dataclass
class ServerReader(Reader):
    """A reader who runs `guard serve` in a terminal of its own, on a free port."""

    servers: ExitStack = field(default_factory=ExitStack)
    address: str = PAGES_ADDRESS

    def _outputs(self, block):
        if block.text.startswith("# As the owner\n"):
            self.monkeypatch.delenv("GUARD_LEDGER")
            self.monkeypatch.delenv("GUARD_TOKEN")
        return super()._outputs(block)

    def run_command(self, line):
        if line == "guard serve":
            command = started_python("-m", "holdout_guard", "serve", "--port", "0")
            printed = self.servers.enter_context(command).first_line()
            self.address = printed.removeprefix("Serving at ")
            return printed.replace(self.address, PAGES_ADDRESS) + "\n"
        if redirected := re.fullmatch(r"guard (.*) > (\S+)", line):
            # A shell would do the same, but would spend seconds on starting Python.
            result = CliRunner().invoke(main, shlex.split(redirected[1]), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            Path(redirected[2]).write_text(result.stdout, encoding="utf-8")
            return result.stderr
        return super().run_command(line.replace(PAGES_ADDRESS, self.address))


@pytest.fixture
def server_reader(monkeypatch):
    with ExitStack() as servers:
        yield ServerReader(monkeypatch, servers=servers)


def test_clones_share_a_count_and_a_repeated_look_changes_no_committed_file(
    reader, project, monkeypatch
):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "analyst")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "analyst@example.com")
    reader.follow(read("how-to/team-on-git.md"))
    for clone in ("third", "runner"):
        status = ["git", "status", "--porcelain", ".guard"]
        assert subprocess.check_output(status, cwd=project / clone, text=True) == ""


def test_a_modellers_look_is_recorded_under_the_tokens_name(server_reader, guard):
    server_reader.follow(read("how-to/serve.md"))
    assert hg.load().test.looks == 1
    assert "analyst" in guard("board").stdout


def test_a_contest_scores_all_entries_in_one_look(server_reader):
    server_reader.follow(read("how-to/run-a-contest.md"))
    study = hg.load()
    assert (study.test.looks, study.reserve.looks) == (3, 1)


def test_an_agents_night_passes_the_check(server_reader, guard):
    server_reader.follow(read("how-to/limit-an-agent.md"))
    assert "passes" in guard("check").stdout


def test_a_member_takes_the_look_in_the_owners_database(reader, server, guard):
    role, password = f"member_{secrets.token_hex(4)}", secrets.token_hex(8)
    schema = server.sql("SELECT current_schema()")[0][0]
    member = sa.make_url(server.location).set(username=role, password=password)
    page = read("how-to/postgresql.md")
    for on_page, here in {
        "postgresql://owner@db.example.com/guard": server.location,
        "postgresql://guard_member@db.example.com/guard": member.render_as_string(False),
        "guard_member": role,
        "SCHEMA public": f"SCHEMA {schema}",
        "PASSWORD '...'": f"PASSWORD '{password}'",
    }.items():
        page = page.replace(on_page, here)
    try:
        reader.follow(page)
        assert hg.load(ledger=server.location).test.looks == 1
        assert "Verified" in guard("verify", "--ledger", "backup.db").stdout
    finally:
        server.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
