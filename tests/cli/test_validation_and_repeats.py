"""Validation sets, repeats and artifacts in the terminal."""

import json
import re

import pandas as pd
import pytest

from tests.cases import people


@pytest.mark.parametrize("flag", ["--validation-size=80", "--validation-data=given.csv"])
def test_a_run_is_ranked_on_the_validation_rows_and_its_seeds_are_one_look(guard, flag):
    people().to_csv("d.csv", index=False)
    people(80, seed=1, first_id=1000).to_csv("given.csv", index=False)
    sealed = guard("seal", "d.csv", "--target", "y", "--key", "id", flag)
    guard("features", "--validation", "-o", "val.csv")
    train, val = pd.read_csv("d.train.csv"), pd.read_csv("val.csv")
    assert f"{len(train)} training rows" in sealed.stdout
    assert (len(val), set(val.id) & set(train.id)) == (80, set())
    val[["id"]].assign(prediction=(val.a > 0) * 1).to_csv("p.csv", index=False)
    scored = guard("score", "p.csv", "--validation", "--run", "net", "--format", "json")
    assert json.loads(scored.stdout)["score"] == pytest.approx(((val.a > 0) == val.y).mean())

    guard("features", "-o", "test.csv")
    test, scores = pd.read_csv("test.csv"), []
    for name in "ab":
        test[["id"]].assign(prediction=(test[name] > 0) * 1).to_csv(f"{name}.csv", index=False)
        scores.append(((test[name] > 0) == people().y[test.id].to_numpy()).mean())
    assert "--repeats" in guard("score", "a.csv", "b.csv", code=2).stderr
    arguments = ("a.csv", "b.csv", "--repeats", "--run", "net", "--artifact", "p.csv")
    result = json.loads(guard("score", *arguments, "--format", "json").stdout)
    expected = pd.Series(scores)
    assert (result["score"], result["std"]) == pytest.approx((expected.mean(), expected.std()))
    assert "viewed once" in result["stamp"]


def test_the_advice_on_validation_rows_works_beside_another_study(guard):
    people().to_csv("first.csv", index=False)
    people(300, seed=1, first_id=1000).to_csv("second.csv", index=False)
    guard("seal", "first.csv", "--target", "y", "--key", "id")
    sealed = guard("seal", "second.csv", "--target", "y", "--key", "id", "--validation-size", 50)
    advice = re.search(r"To write them: guard (.*) FILE", sealed.stdout)[1]
    guard(*advice.split(), "val.csv")
    assert len(pd.read_csv("val.csv")) == 50
