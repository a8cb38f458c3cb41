"""Slices of a look: their figures, what they hold back, and that they cost no look."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import holdout_guard as hg
from tests.cases import people, quietly, seal, standing

SIZES = {"north": 150, "south": 100, "east": 20, "<west>": 5, None: 35}


def regions(**options):
    """A study, its test rows, and predictions that do badly in the south."""
    train = people(100).assign(region="north", even=True)
    test = people(310, seed=1, first_id=100)
    test = test.assign(region=np.repeat(list(SIZES), list(SIZES.values())), even=test.id % 2 == 0)
    wrong = np.random.default_rng(0).random(310) < np.where(test.region == "south", 0.45, 0.1)
    return seal(train, test_data=test, **options), test.assign(said=test.y ^ wrong)


def test_slices_agree_with_scipy_and_small_ones_show_less():
    study, test = regions()
    result = study.test.score(test.said.to_numpy(), by="region")
    found = {"<west>" if each["pooled"] else each["value"]: each for each in result.slices}
    assert {value: each["rows"] for value, each in found.items()} == SIZES
    right = (test.y == test.said).groupby(test.region)
    for value in ("north", "south", "east"):
        limits = stats.binomtest(right.sum()[value], SIZES[value]).proportion_ci()
        assert found[value]["interval"] == pytest.approx(list(limits))
    assert found["south"]["score"] == pytest.approx(right.mean()["south"])
    assert [found["east"]["score"], found["<west>"]["score"], found["<west>"]["interval"]] == [
        None
    ] * 3
    assert [value for value, each in found.items() if each["flagged"]] == ["south"]
    assert "Worse than the other rows: region = south." in str(result)


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"metric": "f1"}, metrics.f1_score),
        ({"metric": "total_cost", "costs": {"fp": 1, "fn": 1}}, lambda y, p: (y != p).sum()),
    ],
)
def test_any_metric_is_sliced_and_a_large_slice_is_not_flagged_for_its_total(options, function):
    study, test = regions(**options)
    found = {e["value"]: e for e in study.test.score(test.said.to_numpy(), by="region").slices}
    south = test[test.region == "south"]
    assert found["south"]["score"] == pytest.approx(function(south.y, south.said))
    assert [value for value, each in found.items() if each["flagged"]] == ["south"]


def test_slices_that_are_asked_for_later_are_part_of_the_same_look(guard):
    study, test = regions()
    said = test.said.to_numpy()
    assert study.test.score(said).slices == []
    assert study.test.score(said, by="region").replay
    later = study.test.score(said, by=["even", "a"])
    assert [each["value"] for each in later.slices[:2]] == [False, True]
    assert [each["rows"] for each in later.slices[2:]] == [78, 77, 77, 78]
    before = standing(study)
    study.test.score(said, by="region")
    assert (standing(study), study.test.looks) == (before, 1)
    assert study.report().to_dict()["estimate"]["slices"][5:] == later.slices
    events = json.loads(guard("audit", "--format", "json").stdout)["events"]
    assert [(e["look"], e["detail"]) for e in events if e["kind"] == "slices"] == [
        (1, "By region, as part of look 1."),
        (1, "By even, a, as part of look 1."),
    ]


@pytest.mark.parametrize("column", ["added", "c"])
def test_a_slice_by_a_column_that_was_added_or_changed_since_is_another_look(column):
    said = np.ones(100, dtype=int)
    seal().test.score(said)
    test = seal(people().assign(**{column: lambda rows: (rows.a > 0) * 1.0})).test
    assert test.score(said, by="a").replay
    with pytest.raises(hg.HoldoutSpent):
        test.score(said, by=["a", column])
    test.allow_reuse(reason="a new slice", max_looks=2)
    with pytest.warns(hg.GuardWarning, match="twice"):
        found = test.score(said, by=column).slices
    assert [each["rows"] for each in found] == test.features().groupby(column).size().tolist()
    assert test.score(said, by=column).replay


def test_a_column_that_groups_the_rows_as_before_slices_for_free():
    frame, said = people().assign(half=lambda rows: rows.id < 250), np.ones(100, dtype=int)
    seal(frame).test.score(said)
    test = seal(frame.assign(half=frame.half.map({True: "low", False: "high"}))).test
    assert [each["value"] for each in test.score(said, by="half").slices] == ["high", "low"]


def test_dropping_rows_after_the_look_does_not_change_its_slices():
    frame = people().assign(half=lambda rows: rows.id < 250)
    first = seal(frame).test.score(np.ones(100, dtype=int), by="half")
    with quietly():
        test = seal(frame[frame.a > -1]).test
    assert test.rows < 100
    assert test.score(np.ones(test.rows, dtype=int), by="half").slices == first.slices


def test_recorded_slices_replay_after_a_purge(guard):
    frame, said = people().assign(half=lambda rows: rows.id < 250), np.ones(100, dtype=int)
    first = seal(frame).test.score(said, by="half")
    test = seal(frame.assign(rival=frame.a > 0)).test
    guard("purge", "--yes")
    assert test.score(said, by="half").slices == first.slices
    with pytest.raises(hg.HoldoutSpent):
        test.score(said, by="rival")


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("y", "no feature has that name"),
        ("regoin", "Did you mean 'region'"),
        (np.zeros(310), "the name of a column"),
        ("name", "310 values"),
    ],
)
def test_a_faulty_column_spends_no_look(by, message):
    frame = people(1550).assign(region="north", name=lambda rows: rows.id.map("n{}".format))
    study = seal(frame)
    with pytest.raises(hg.BadInput, match=f"{message}.*No look was spent"):
        study.test.score(np.zeros(310, dtype=int), by=by)
    assert study.test.looks == 0


@pytest.mark.parametrize("ending", ["txt", "md", "html", "json"])
def test_the_terminal_and_every_report_show_slices_and_verify_holds_them(ending, guard, project):
    study, test = regions()
    pd.DataFrame({"id": test.id, "y": test.said}).to_csv("said.csv", index=False)
    assert "south" in guard("score", "said.csv", "--by", "region", "--by", "even").stdout
    shown = json.loads(guard("score", "said.csv", "--by", "region", "--format", "json").stdout)
    assert shown["slices"] == study.report().to_dict()["estimate"]["slices"][:5]
    file = project / f"report.{ending}"
    guard("report", "-o", file)
    guard("verify", file)
    score, text = next(e["score"] for e in shown["slices"] if e["flagged"]), file.read_text()
    assert ending != "html" or "<west>" not in text
    file.write_text(text.replace(str(score) if ending == "json" else f"{score:.3f}", "0.999"))
    guard("verify", file, code=1)


def test_values_with_few_rows_are_pooled_and_named_nowhere(guard):
    study = seal(people(400).assign(name=[f"patient-{n}" for n in range(400)]))
    result = study.test.score(np.zeros(80, int), by="name")
    assert [(e["value"], e["rows"], e["pooled"]) for e in result.slices] == [(None, 80, True)]
    report = study.report()
    shown = [str(report), report.to_html(), json.dumps(report.to_dict()), guard("audit").stdout]
    assert "patient-" not in "".join(shown)
    assert "(rare values)" in shown[0]
