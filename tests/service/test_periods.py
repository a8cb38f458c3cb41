"""Periods: new rows get a count of their own, and old rows never do."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import holdout_guard as hg

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/monthly.py"
ONCE, NEVER = "Test set viewed once.", "Test set never viewed."


def table(rows):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    return pd.DataFrame({"id": range(400), "t": range(400), "a": a, "b": b, "y": a + noise})[:rows]


def seal(rows, period, **more):
    return hg.seal("s", table(rows), "y", **{"key": "id", "period": period} | more)


def look(study, holdout="test", alpha=1):
    return study.holdout(holdout).evaluate(Ridge(alpha).fit(*study.train))


def receipt():
    return hg.load().report().to_dict()["receipt"]


@pytest.mark.parametrize("roles", [{}, {"time": "t"}, {"key": None}])
def test_the_new_rows_are_the_test_set(roles, store):
    look(seal(100, "a", **roles))
    study = seal(140, "b", **roles)
    assert sorted(study.test.features()["t"]) == list(range(100, 140))
    assert (len(study.train[1]), study.test.stamp) == (100, NEVER)
    assert look(study).stamp == ONCE
    report = study.report().to_dict()
    assert [(p["name"], p["stamp"]) for p in report["periods"]] == [("a", ONCE), ("b", ONCE)]
    assert not [f for f in report["findings"] if f["severity"] != "note"]


def test_the_advice_is_the_next_period_since_an_added_holdout_would_take_its_rows():
    study = seal(100, "a", goal=0.01)
    look(study)
    with pytest.raises(hg.HoldoutSpent) as refusal:
        look(study, alpha=50)
    for advice in (str(refusal.value), study.report().to_dict()["next_step"]):
        assert "seal the next period" in advice
        assert "add_holdout" not in advice
    assert look(seal(140, "b", goal=0.01), alpha=50).stamp == ONCE


def test_no_period_resets_a_count():
    look(seal(100, "a"))
    with pytest.raises(hg.SealConflict, match="no new row"):
        seal(100, "b")
    look(hg.seal("s", table(140)[50:], "y", period="b"))
    rekeyed = pd.concat([table(140)[50:], table(140)[50:].assign(id=range(500, 590))])
    for old_rows in (table(140), rekeyed):
        with pytest.raises(hg.SealConflict, match="no new row"):
            hg.seal("s", old_rows, "y", period="c")
    assert "re-split once, with 2 earlier looks" in seal(140, "b", resplit="why").test.stamp


def test_an_earlier_period_replays_and_gets_no_later_row():
    look(seal(100, None, policy="counted"))
    look(seal(140, "b"))
    seal(180, "c")
    before = receipt()
    first, second = seal(100, None), seal(180, "b")
    assert (receipt(), len(second.train[1]), hg.load().test.rows) == (before, 100, 40)
    assert look(first).replay
    for call in (lambda: look(second, alpha=50), lambda: second.test.allow_reuse(reason="why")):
        with pytest.raises(hg.HoldoutSpent, match="has ended"):
            call()
    assert len(seal(200, "c").train[1]) == 140


def test_unviewed_holdouts_stay_sealed():
    first = seal(100, "a", reserve_size=10)
    first.add_holdout("seen", table(120)[100:])
    first.add_holdout("unseen", table(140)[120:])
    look(first, "seen")
    study = seal(180, "b", reserve_size=10)
    assert set(study.train[0].index) == {*first.train[0].index, *range(100, 120)}
    sizes = {h["name"]: h["rows"] for h in study.report().to_dict()["holdouts"]}
    assert sizes == {"test": 60, "reserve": 10, "unseen": 20}
    assert study.report().to_dict()["estimate"] is None
    first.test.declare(looks=1, reason="I peeked")
    assert "viewed once" in study.test.stamp


def test_a_part_of_the_new_rows():
    look(seal(100, "a", time="t"))
    study = seal(200, "b", test_size=0.25)
    assert list(study.test.features().index) == list(range(175, 200))
    look(study)
    ready = hg.seal("s", table(220), "y", test_data=table(250)[220:], period="c")
    assert (len(ready.train[1]), ready.test.rows) == (220, 30)


def test_witnesses_keep_each_look_with_its_period():
    months = {"a": 300, "b": 320, "c": 340}
    for period, rows in months.items():
        look(seal(rows, period))
    shutil.move(".guard/ledger.db", "lost.db")
    for period, rows in months.items():
        study = seal(rows, period)
        assert study.test.stamp.startswith("Test set viewed once. That includes 1 earlier look")
        assert look(study).stamp == ONCE
    assert seal(360, "d").test.stamp == NEVER
    Path(".guard/ledger.db").unlink()
    assert "never" not in seal(340, "c").test.stamp
    assert seal(350, "e").test.stamp == NEVER


def test_a_look_that_only_a_witness_knows_ends_with_its_period():
    seal(300, "a")
    look(seal(300, "a", ledger="other.db"))
    assert "viewed once" in seal(300, "a").test.stamp
    study = seal(320, "b")
    assert (study.test.rows, study.test.stamp) == (20, NEVER)


def test_in_the_terminal(guard):
    for period, rows in (("a", 100), ("b", 130)):
        table(rows).to_csv("s.csv", index=False)
        guard("seal", "s.csv", "--target", "y", "--key", "id", "--period", period)
        look(hg.load())
    assert len(pd.read_csv("s.train.csv")) == 100
    assert "period b" in guard("status").output
    assert "set of the period a" in guard("audit").output
    for name in ("r.html", "r.md", "r.txt", "r.json"):
        guard("report", "-o", name)
        guard("verify", name)
    Path("r.md").write_text(Path("r.md").read_text().replace("**a:**", "**z:**"))
    guard("verify", "r.md", code=1)


def test_one_script_for_each_month_of_a_year(data_dir, guard, monkeypatch):
    months = [f"2012-{month:02}" for month in range(1, 13)]
    for month in (*months, months[4], months[-1]):
        monkeypatch.setattr(sys, "argv", ["", str(data_dir / "bike_day.csv"), month])
        runpy.run_path(str(EXAMPLE))
    periods = json.loads(guard("report", "--format", "json").output)["periods"]
    assert [(period["name"], period["stamp"]) for period in periods] == [(m, ONCE) for m in months]
    assert hg.load().test.rows == 31
    assert "The rmse of each period" in hg.load().report().to_html()
    guard("check")
