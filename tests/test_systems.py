"""What differs on Windows and macOS, as far as it can be simulated."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from holdout_guard.cli import main
from holdout_guard.errors import Step
from holdout_guard.ledger.storage.database import Database, sqlite_uri


def test_a_network_path_has_its_server_in_the_path():
    uri = sqlite_uri(PureWindowsPath(r"\\server\share\a b.db"), "rw")
    assert uri == "file:////server/share/a%20b.db?mode=rw"
    assert sqlite_uri(PureWindowsPath(r"C:\a.db"), "ro") == "file:///C:/a.db?mode=ro"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a folder that stands for a server")
def test_sqlite_opens_such_a_uri(tmp_path):
    on_a_server = PureWindowsPath("/" + (tmp_path / "l.db").as_posix())
    with closing(sqlite3.connect(sqlite_uri(on_a_server, "rwc"), uri=True)) as database:
        database.execute("CREATE TABLE t (x)")
    assert (tmp_path / "l.db").exists()


def test_a_commit_asks_the_drive_to_flush():
    with Database.at(Path("l.db").resolve(), create=True).writing() as sql:
        assert (sql.scalar("PRAGMA fullfsync"), sql.scalar("PRAGMA synchronous")) == (1, 3)


@pytest.mark.parametrize(("system", "quoted"), [("linux", "'my study'"), ("win32", '"my study"')])
def test_a_hint_is_quoted_for_the_systems_shell(system, quoted, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    assert Step("score").in_terminal("my study") == f"guard score FILE --study {quoted}"


def test_stars_in_arguments_are_left_to_the_command(monkeypatch):
    seen = {}
    monkeypatch.setattr("click.Command.main", lambda _, **options: seen.update(options))
    main()
    assert seen == {"windows_expand_args": False}
