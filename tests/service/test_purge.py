"""A purge destroys old data and no count. A copy without data still verifies reports."""

from pathlib import Path

import pandas as pd
import pytest
from sqlalchemy.exc import DBAPIError

import holdout_guard as hg
from holdout_guard.ledger.storage import blobs
from holdout_guard.ledger.storage.store import Ledger
from tests.cases import people, tree
from tests.stores import Store

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
ROWS = people().assign(id=lambda frame: "person-" + frame.id.astype(str) + ";")


def script(rows, name="s", **options):
    study = hg.seal(name, rows, "y", **{"key": "id"} | options)
    study.run("tree").cross_validate(tree(2), cv=2)
    study.test.evaluate(tree(2).fit(*study.train))
    return study


def closed(rows, **options):
    study = hg.seal("s", rows, "y", key="id", **options)
    study.test.close(reason="error analysis")
    return study


def contents(store):
    """All that the ledger's keys still open."""
    ledger, stored = Ledger.open(store.location), store.sql("SELECT DISTINCT digest FROM blobs")
    with ledger.database.reading() as sql:
        return b"".join(blobs.decrypt(blobs.require(sql, ledger.place, d)) for (d,) in stored)


def test_a_person_is_erased_and_the_record_stays(store, guard):
    person = script(ROWS).test.features().index[-1]
    without = ROWS[ROWS.id != person]
    stamp = script(without).test.stamp
    guard("report", "-o", "report.html")
    assert person.encode() in contents(store)
    query = "SELECT secret FROM blob_keys UNION SELECT data FROM blobs"
    before = set(store.sql(query))
    guard("purge", code=1)  # Nobody answered.
    assert set(store.sql(query)) == before
    assert "1 version of its data" in guard("purge", "--yes").output
    assert person.encode() not in contents(store)
    destroyed = before - set(store.sql(query))
    assert len(destroyed) == 6  # The test set's layout, columns and labels, and their keys.
    files = b"".join(file.read_bytes() for file in Path(".guard").iterdir())
    assert not any(value[:32] in files or value[-32:] in files for (value,) in destroyed)
    for table in ("blobs", "blob_keys", "events"):
        with pytest.raises(DBAPIError, match="append-only"):
            store.sql(f"DELETE FROM {table}")
    guard("verify", "report.html")
    assert "purge. Stored rows" in guard("audit").output
    assert "Nothing to purge" in guard("purge").output
    assert script(without).test.stamp == stamp
    added = people(30, seed=3, first_id=900).astype({"id": str})
    grown = hg.seal("s", pd.concat([ROWS, added]), "y", train_on_new=True)
    assert person not in grown.train[0].index
    assert "900" in grown.train[0].index


@pytest.mark.parametrize("key", ["id", None])
def test_an_archived_study_is_emptied_and_its_looks_follow_its_rows(key, guard):
    rows = people(3000) if key else people(3000).drop(columns="id")
    script(rows, key=key).archive(reason="done")
    size = Path(".guard/ledger.db").stat().st_size
    assert "(archived)" in guard("purge", "--yes").output
    assert Path(".guard/ledger.db").stat().st_size < size
    guard("report", "s", "-o", "report.html")
    guard("verify", "report.html")
    with pytest.raises(hg.LedgerError, match="purged"):
        _ = hg.load("s").train
    for _ in range(2):
        assert script(rows, "again", key=key).test.stamp == "Test set viewed once."
    fewer = hg.seal("again", rows[20:], "y", key=key)
    with pytest.raises(hg.HoldoutSpent):
        fewer.test.score([0] * fewer.test.rows)


def test_purged_rows_never_pass_for_new(guard):
    script(ROWS[:150], period="a")
    study = script(ROWS[60:], period="b")
    guard("purge", "--yes")
    with pytest.raises(hg.SealConflict, match="no new row"):
        hg.seal("s", ROWS, "y", period="c")
    with pytest.raises(hg.LeakError):
        study.add_holdout("new", ROWS[:60])
    assert len(study.report().to_dict()["periods"]) == 2


def test_looks_go_on_after_the_rows_of_earlier_ones_are_purged(guard):
    script(ROWS, policy="counted")
    study = hg.seal("s", ROWS.assign(more=ROWS.a**2), "y")
    guard("purge", "--yes")
    assert "twice" in study.test.score([0] * study.test.rows).stamp
    assert "viewed twice" in script(ROWS).test.stamp
    guard("report", "-o", "report.html")
    guard("verify", "report.html")


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_new_best_look_is_set_against_those_whose_rows_were_purged(weights, guard):
    rows = ROWS.assign(w=ROWS.index % 3 + 1.0)
    study = hg.seal("s", rows, "y", key="id", weights=weights, policy="counted")
    study.run("none").log_cv([0.4, 0.5])
    study.test.score([0] * study.test.rows, run="none")
    study = script(rows.assign(more=rows.a**2), weights=weights)
    study = hg.seal("s", rows.assign(other=rows.b**2), "y", weights=weights)
    guard("purge", "--yes")
    study = hg.load()
    study.test.score(rows.set_index("id").y[study.test.features().index])
    best = study.report().to_dict()["holdouts"][0]["best"]
    assert (best["look"], best["corrected"]) == (3, pytest.approx(1))
    assert study.compare("none", "tree").source == "cv"


def test_a_copy_without_data_verifies_a_report(store, guard):
    script(ROWS)
    guard("report", "-o", "report.html")
    guard("copy", "--no-data", "evidence.db")
    assert b"person-" not in contents(Store("evidence.db"))
    assert len(Store("evidence.db").sql("SELECT * FROM blobs")) == 1  # The out-of-fold figures.
    for command in ("report", "audit", "check"):
        assert guard(command, "--ledger", "evidence.db").stdout == guard(command).stdout
    assert "holds no data" in guard("verify", "report.html", "--ledger", "evidence.db").output
    with pytest.raises(hg.LedgerError, match="without data"):
        _ = hg.load(ledger="evidence.db").train


def test_rows_that_were_erased_by_hand_do_not_verify(store, guard):
    script(ROWS)
    store.drop_triggers()
    store.sql("DELETE FROM blobs WHERE digest IN (SELECT digest FROM blob_keys WHERE needs_permit)")
    store.sql("UPDATE blob_keys SET secret = :none WHERE needs_permit", none=b"")
    assert "erased" in guard("verify", code=1).output


@pytest.mark.parametrize("seed", [0, 7])
def test_a_watch_counts_on_after_a_study_was_purged(seed, guard):
    Path("train.py").write_text(
        "from sklearn.model_selection import train_test_split\n"
        "from tests.cases import people, tree\n"
        "import sys\n"
        "X = people(seed=int(sys.argv[1])).drop(columns='id')\n"
        "y = X.pop('y')\n"
        "X_fit, X_test, y_fit, y_test = train_test_split(X, y, random_state=0)\n"
        "tree(2).fit(X_fit, y_fit).score(X_test, y_test)\n"
    )
    script(people().drop(columns="id"), key=None).archive(reason="done")
    guard("purge", "--yes")
    for _ in range(2):
        assert "could not record" not in guard("watch", "train.py", seed).output
        assert f"viewed at least {'once' if seed else 'twice'}" in hg.load().test.stamp
    hg.load().archive(reason="done")
    guard("purge", "--yes")
    assert "could not record" not in guard("watch", "train.py", seed).output
    assert f"viewed at least {'once' if seed else 'twice'}" in hg.load().test.stamp


@pytest.mark.parametrize("spend", [script, closed])
def test_rows_that_were_seen_before_a_purge_are_in_no_later_test_set(spend, guard):
    spend(ROWS[:200], period="a").archive(reason="done")
    guard("purge", "--yes")
    stamp = hg.seal("s", ROWS[:200], "y", key="id", period="a").test.stamp
    assert ("viewed once" if spend is script else "handed out") in stamp
    study = hg.seal("s", ROWS[:260], "y", key="id", period="b")
    assert set(study.test.features().index) == set(ROWS.id[200:260])


def test_a_purge_keeps_the_period_that_another_study_has_yet_to_reach(guard):
    script(ROWS[:200], period="a")
    script(ROWS[:200], "other", period="a")
    script(ROWS[:260], period="b").archive(reason="done")
    guard("purge", "--yes")
    study = hg.seal("other", ROWS[:260], "y", key="id", period="b")
    assert (study.test.rows, study.test.stamp) == (60, "Test set viewed once.")


def test_fresh_data_of_an_ended_period_says_so():
    study = script(ROWS[:200], period="a")
    study.add_holdout("external", ROWS[400:]).evaluate(tree(2).fit(*study.train))
    with pytest.raises(hg.HoldoutSpent, match="period that has ended"):
        script(ROWS[:260], period="b").add_holdout("external", ROWS[400:])
