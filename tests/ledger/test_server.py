"""What is particular to a ledger on PostgreSQL."""

import pickle
import re
import secrets
import socket
import sys
import traceback
from pathlib import Path

import pytest
import sqlalchemy as sa

import holdout_guard as hg
from tests.cases import fitted, quietly, seal, tree
from tests.stores import TABLES, Store, in_new_schema

MANUAL = Path(__file__).parents[2] / "docs/how-to/postgresql.md"
PASSWORD = "hunter2-horse"


@pytest.fixture
def member(server):
    """The URL of a role that has the manual's grants, on a ledger that its owner made."""
    seal(ledger=server.location)
    role, schema = f"member_{secrets.token_hex(4)}", server.sql("SELECT current_schema()")[0][0]
    grants = re.search(r"(CREATE ROLE.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    server.sql(
        grants.replace("guard_member", role).replace("public", schema).replace("...", PASSWORD)
    )
    url = sa.make_url(server.location).set(username=role, password=PASSWORD)
    yield url.render_as_string(hide_password=False)
    server.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_member_can_do_all_the_work_and_rewrite_nothing(member, guard):
    study = seal(ledger=member, max_looks=2)
    study.run("tree").cross_validate(tree(), cv=2)
    assert "viewed once" in study.test.evaluate(fitted(study)).stamp
    study.refit(tree())
    assert "Verified" in guard("verify", "--ledger", member).stdout
    attempts = ["UPDATE {} SET {} = ''", "DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}"]
    attempts += ["ALTER TABLE {} DISABLE TRIGGER USER"]
    for table, column in zip(TABLES, ("kind", "digest", "digest"), strict=True):
        for attempt in attempts:
            with pytest.raises(sa.exc.ProgrammingError, match=r"permission denied|must be owner"):
                Store(member).sql(attempt.format(table, column))


def test_a_role_without_the_grants_is_told_what_it_lacks(member, server):
    study = hg.load(ledger=member)
    server.sql(f"REVOKE INSERT ON events FROM {sa.make_url(member).username}")
    with pytest.raises(hg.LedgerError, match="needs SELECT and INSERT"):
        study.test.evaluate(fitted(study))
    assert study.test.looks == 0


def test_only_the_owner_may_purge(member, server, guard):
    hg.load(ledger=member).archive(reason="done")
    assert "who alone may purge" in guard("purge", "--yes", "--ledger", member, code=2).output
    assert len(hg.load("s", ledger=member).train[1])
    guard("purge", "--yes", "--ledger", server.location)
    guard("verify", "--ledger", member)


def test_the_password_is_in_no_output_and_no_record(member, server, guard, tmp_path):
    study = seal(ledger=member)
    study.test.evaluate(fitted(study))
    seen = [repr(study), repr(pickle.loads(pickle.dumps(study))._backend.address)]
    for command in (["report"], ["audit"], ["verify"], ["status"], ["copy", "copy.db"]):
        seen.append(guard(*command, "--ledger", member).output)
    seen.append(guard("copy", member, "--ledger", "copy.db", code=2).output)
    seen.append(str(server.sql("SELECT * FROM events")))
    seen += [file.read_text() for file in tmp_path.rglob("*.jsonl")]
    assert not [text for text in seen if PASSWORD in text]


def test_nor_is_it_in_any_error(guard, project, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        for address, cause in [
            (f"postgresql://me:{PASSWORD}@{host}/db", "refused"),
            (f"postgres://me@{host}/db?password={PASSWORD}", "refused"),
            (f"postgresql://me:a@{PASSWORD}@{host}/db", "%40"),
            (f"postgresql://me:a@{host}?x={PASSWORD}@{host}/db", "%40"),
            (f"postgresql://me@{host}/db?PASSWORD={PASSWORD}", "invalid connection option"),
            (f"postgresql://me:{PASSWORD}@127.0.0.1/db?port=x", "cannot be read"),
            (f"postgresql://me:ref@{host}/db", "refused"),  # Masking it would give it away.
            (f"postgresql://me:{PASSWORD}/db", "cannot be read"),
            (f"postgresql:/me:{PASSWORD}@{host}/db", "cannot be read"),
            (f"host=127.0.0.1 password={PASSWORD}", "cannot be read"),
            (f"mysql://me:{PASSWORD}@{host}/db", "cannot be kept in mysql"),
        ]:
            with pytest.raises(hg.GuardError, match=cause) as raised:
                seal(ledger=address)
            assert PASSWORD not in "".join(traceback.format_exception(raised.value))
            assert PASSWORD not in guard("report", "--ledger", address, code=2).output
        monkeypatch.setitem(sys.modules, "psycopg", None)
        with pytest.raises(hg.LedgerError, match=r"\[postgres\]"):
            seal(ledger=f"postgresql://{host}/db")
    assert [path.name for path in project.iterdir()] == ["pyproject.toml"]


def test_two_machines_share_one_count(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GUARD_LEDGER", server.location)
    here = seal()
    here.test.evaluate(fitted(here))
    # The split, the look and its score.
    assert len(Path(".guard/witness.jsonl").read_text().splitlines()) == 3
    (tmp_path / "there").mkdir()
    monkeypatch.chdir(tmp_path / "there")
    monkeypatch.setenv("GUARD_STATE_DIR", str(tmp_path / "their state"))
    there = seal()
    assert there.test.evaluate(fitted(there)).replay
    with pytest.raises(hg.HoldoutSpent):
        there.test.evaluate(fitted(there, 1))
    there.test.allow_reuse(reason="agreed")
    with quietly():
        assert "viewed twice" in here.test.evaluate(fitted(here, 1)).stamp


def test_an_empty_foreign_or_newer_database_is_left_untouched(server, guard):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    assert "no ledger" in guard("report", "--ledger", server.location, code=2).stderr
    server.sql("CREATE TABLE trials (id int)")
    with pytest.raises(hg.LedgerError, match="not a Holdout Guard ledger"):
        seal(ledger=server.location)
    assert server.sql(tables) == [("trials",)]
    server.sql("DROP TABLE trials")
    seal(ledger=server.location)
    server.sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(hg.LedgerError, match="newer version"):
        seal(ledger=server.location)


def test_an_empty_schema_earlier_on_the_search_path_does_not_hide_the_ledger(server):
    """As when a member has a schema of their own name, and the ledger is in `public`."""
    receipt = seal(ledger=server.location).report().to_dict()["receipt"]
    with in_new_schema(server.location.partition("?")[0]) as own:
        both = f"{own.location}%2C{server.sql('SELECT current_schema()')[0][0]}"
        assert seal(ledger=both).report().to_dict()["receipt"] == receipt
        assert hg.load(ledger=both).name == "s"


def test_each_mistake_is_told_its_own_remedy(server):
    url = sa.make_url(server.location)
    for wrong, name, remedy in [
        (url.set(database="guard_absent"), "s", "Create the database"),
        (url.set(query={"options": "-csearch_path=guard_absent"}), "s", "Create the schema"),
        (url, "a\0b", "study's name"),
        (url, secrets.token_hex(4000), "study's name"),
    ]:
        with pytest.raises(hg.LedgerError, match=remedy):
            seal(name=name, ledger=wrong.render_as_string(hide_password=False))


def test_the_demo_on_a_server_leaves_no_witness_in_the_project(server, guard, project):
    guard("demo", "--ledger", server.location)
    assert [path.name for path in project.iterdir()] == ["pyproject.toml"]


def test_nor_in_a_url_that_is_given_in_the_wrong_place(guard):
    seal()
    for url in (f"postgresql://me:{PASSWORD}@host/db", f"postgresql://host/db?password={PASSWORD}"):
        for command in (["verify"], ["report"], ["status"], ["report", "-o"], ["import"]):
            assert PASSWORD not in guard(*command, url, code=2).output
