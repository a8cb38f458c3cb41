"""The examples of docs/how-to/compare-models.md, each run twice from the top."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

from tests.cases import standing

PAGE = (Path(__file__).parents[2] / "docs/how-to/compare-models.md").read_text(encoding="utf-8")
BANK, WEIGHTED = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def run_twice(example):
    """The example's variables, and its test rows with their labels."""
    names = {}
    exec(example, names)
    before = standing(names["study"])
    exec(example, names)
    study = names["study"]
    assert (standing(study), study.test.looks) == (before, 1)
    return names, names["frame"].loc[study.test.features().index]


def test_a_challenger_a_baseline_and_slices_by_profit_take_one_clean_look(data_dir, guard):
    shutil.copy(data_dir / "bank.csv", "bank.csv")
    names, test = run_twice(BANK)
    gains = np.where(test.y == "yes", 72, -8)
    for model in ("challenger", "production"):
        test[model] = gains * (names[model].predict(test[names["X"].columns]) == "yes")
    report = names["study"].report().to_dict()
    estimate = report["estimate"]
    assert estimate["score"] == pytest.approx(test.challenger.mean())
    assert estimate["baseline"]["score"] == pytest.approx(test.production.mean())
    right = {
        (by, value): rows.challenger.mean() if len(rows) >= 30 else None
        for by in ("marital", "education")
        for value, rows in test.groupby(by)
    }
    assert {(s["by"], s["value"]): s["score"] for s in estimate["slices"]} == pytest.approx(right)
    assert [(each["source"], each["better"]) for each in report["comparisons"]] == [("cv", "a")]
    guard("check", "--strict")


def test_the_weighted_regression_agrees_with_scikit_learn():
    names, test = run_twice(WEIGHTED)
    said = names["model"].predict(test.drop(columns=["target", "people"]))
    rmse = root_mean_squared_error(test.target, said, sample_weight=test.people)
    assert names["study"].report().to_dict()["estimate"]["score"] == pytest.approx(rmse)
