"""The pages on metrics, comparisons, slices and weights, against computations here."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score, root_mean_squared_error
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import holdout_guard as hg
from tests.cases import quietly, standing
from tests.docs.pages import blocks, read, section

METRICS = read("reference/metrics.md")
PROMPTS = section(METRICS, "Prompts and free text")
EXAMPLES = {
    **{
        name: read(f"how-to/{name}")
        for name in ("own-metric.md", "compare-models.md", "slices.md", "weights.md")
    },
    **{
        heading: section(METRICS, heading)
        for heading in re.findall(r"^## (.*)", METRICS, re.M)
        if blocks(section(METRICS, heading))
    },
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_takes_one_clean_look_however_often_it_runs(name, reader, guard):
    before = standing(reader.follow(EXAMPLES[name])["study"])
    study = reader.follow(EXAMPLES[name])["study"]
    assert (standing(study), study.test.looks) == (before, 1)
    guard("check", "--strict")
    guard("report", "-o", "report.html")
    guard("verify", "report.html")


def test_the_weighted_regression_agrees_with_scikit_learn(reader):
    names = reader.follow(EXAMPLES["weights.md"])
    test = names["frame"].loc[names["study"].test.features().index]
    predicted = names["model"].predict(test.drop(columns=["target", "people"]))
    rmse = root_mean_squared_error(test.target, predicted, sample_weight=test.people)
    assert names["study"].report().to_dict()["estimate"]["score"] == pytest.approx(rmse)


def test_a_challenger_a_baseline_and_slices_by_profit_take_one_clean_look(data_dir, guard):
    def profit(y_true, y_pred):
        return np.mean((y_pred == "yes") * np.where(y_true == "yes", 72, -8))

    def caller(*columns):
        encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(columns)))
        model = make_pipeline(encoder, LogisticRegression())
        return FixedThresholdClassifier(model, threshold=8 / 80)

    frame = pd.read_csv(data_dir / "bank.csv", sep=";").drop(columns="duration")
    study = hg.seal("bank", frame, "y", metric=hg.Metric("profit", profit, greater_is_better=True))
    models = {
        "challenger": caller("job", "housing", "loan", "contact", "month", "poutcome"),
        "production": caller("job", "housing"),
    }
    test = frame.loc[study.test.features().index]
    gains = np.where(test.y == "yes", 72, -8)
    for name, model in models.items():
        study.run(name).cross_validate(model)
        test[name] = gains * (model.fit(*study.train).predict(study.test.features()) == "yes")
    study.compare("challenger", "production")
    columns = ["marital", "education"]
    study.test.evaluate(models["challenger"], baseline=models["production"], by=columns)

    report = study.report().to_dict()
    estimate = report["estimate"]
    assert estimate["score"] == pytest.approx(test.challenger.mean())
    assert estimate["baseline"]["score"] == pytest.approx(test.production.mean())
    right = {
        (by, value): rows.challenger.mean() if len(rows) >= 30 else None
        for by in columns
        for value, rows in test.groupby(by)
    }
    assert {(s["by"], s["value"]): s["score"] for s in estimate["slices"]} == pytest.approx(right)
    assert [(each["source"], each["better"]) for each in report["comparisons"]] == [("cv", "a")]
    guard("check", "--strict")


def test_the_ndcg_recipe_agrees_with_scikit_learn(reader):
    names = reader.follow(EXAMPLES["Rankings"])
    X, documents = names["study"].test.features(), [f"doc{n}" for n in range(10)]
    grades = [[g.get(d, 0) for d in documents] for g in names["queries"].grades[X.index]]
    grades = [[*row, *[0] * 3] for row in grades]  # Three more fill the ten places.
    order = [[*ranking, "x", "y", "z"] for ranking in names["search"](X)]
    scores = [[-o.index(d) if d in o else -99 for d in (*documents, *"xyz")] for o in order]
    expected = ndcg_score(grades, scores, k=10)
    assert names["study"].test.evaluate(names["search"]).score == pytest.approx(expected)


def test_fifteen_prompts_on_the_test_set_get_a_corrected_score_and_a_bound(reader):
    reader.run_python(blocks(PROMPTS)[0].text.rpartition("print(")[0])
    names = reader.names
    ask, options = names["ask"], {"metric": names["judge"], "max_looks": 15}
    study = hg.seal("qa", "questions.jsonl", "answer", **options)
    X = study.test.features()
    with quietly():
        scores = [study.test.score(ask(p, X), run=f"prompt {p}").score for p in range(15)]
    assert scores == pytest.approx([np.mean(["It is" in a for a in ask(p, X)]) for p in range(15)])
    assert study.test.looks == 15
    assert hg.load().compare("prompt 0", "prompt 1").difference == pytest.approx(
        scores[0] - scores[1]
    )
    reuse = study.report().to_dict()["holdouts"][0]["best"]
    hits = round(max(scores) * 120)
    assert reuse["lower_bound"] == pytest.approx(stats.beta.ppf(0.05 / 15, hits, 121 - hits))
    assert reuse["lower_bound"] < reuse["corrected"] < max(scores)


def test_prompts_from_the_terminal(guard, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "scoring", raising=False)
    Path("scoring.py").write_text(
        "import holdout_guard as hg\n"
        "judge = hg.Metric('judge', lambda accepted, given: given in accepted, version='1',\n"
        "                  greater_is_better=True, per_row=True, bounds=(0, 1))\n"
    )
    rows = pd.DataFrame({"id": range(100), "q": [f"question {n}" for n in range(100)]})
    rows["answer"] = [[f"secret {n}", str(n)] for n in range(100)]
    rows.to_json("questions.jsonl", orient="records", lines=True)
    for _ in range(2):
        for line in re.findall(r"`guard (.*)`", PROMPTS):
            if found := re.match(r"score (\w+)-answers", line):
                ids = pd.read_json(f"{found[1]}.jsonl", lines=True).id[::-1]
                given = pd.DataFrame({"id": ids, "prediction": [str(n | 1) for n in ids]})
                given.to_json(f"{found[1]}-answers.jsonl", orient="records", lines=True)
            shown = guard(*line.split()).stdout
    assert f"judge {(ids % 2).mean():.3f}" in shown
    assert (hg.load().test.looks, len(hg.load().runs)) == (1, 1)
    assert "--metric MODULE:NAME" in guard("score", "test-answers.jsonl", code=2).stderr
    given.to_csv("answers.csv", index=False)
    assert "no look was spent" in guard("score", "answers.csv", "--metric", "scoring:judge").stderr
