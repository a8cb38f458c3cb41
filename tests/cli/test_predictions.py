"""Files of predictions. Expected scores are worked out from the source."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import holdout_guard as hg
from tests.cases import people

FRAME = people(100).assign(id=lambda f: f.id.map("{:04}".format))


def sealed(guard, labels=(0, 1), *flags):
    """The test set as `guard features` writes it, with the true labels and a model's answers."""
    frame = FRAME.assign(y=np.array(labels)[FRAME.y]).round(6)
    frame.to_csv("rows.csv", index=False)
    guard("seal", "rows.csv", "--target", "y", *flags)
    guard("features", "-o", "features.csv")
    rows = pd.read_csv("features.csv", dtype={"id": str})
    chance = 1 / (1 + np.exp(-rows.a))
    truth = frame.set_index("id").y[rows.id].to_numpy()
    return rows.assign(truth=truth, q=chance, y=np.array(labels)[(chance > 0.5) * 1])


def score(guard, content, *flags):
    Path("p.csv").write_text(content, encoding="utf-8")
    return json.loads(guard("score", "p.csv", "--format", "json", *flags).stdout)


def csv(frame, **how):
    return frame.to_csv(**{"index": False} | how)


def shuffled(rows):
    return rows.sample(frac=1, random_state=1)


def test_every_form_of_the_same_labels_is_one_look(guard):
    rows = sealed(guard, (0, 1), "--key", "id")
    pairs = shuffled(rows[["id", "y"]])
    forms = [
        csv(pairs),
        csv(pairs, header=False),
        csv(pairs, index=True),
        csv(pairs[["y", "id"]], sep=";", header=["Y", "ID"]),
        csv(pairs, header=["Kennung", "Vorhersage"]),
        csv(pairs.astype({"id": int, "y": float})),
        csv(pairs.astype({"y": float}), sep=";", decimal=","),
        csv(pairs.astype({"y": bool})),
        csv(shuffled(rows.drop(columns=["truth", "q"]))),
        pairs.to_json(orient="records", lines=True),
        csv(rows.y),
        csv(rows.y, header=False),
        csv(rows.y.rename(0)),
        csv(rows.y.rename("a")),
        csv(rows.y.rename(0), index=True),
        csv(rows.y, index=True, header=False),
        csv(rows.y.set_axis(rows.index + 1).rename("x"), index=True, quoting=2),
        "\n".join(f"{label:.18e}" for label in rows.y),
    ]
    results = [score(guard, form) for form in forms]
    assert {r["score"] for r in results} == {metrics.accuracy_score(rows.truth, rows.y)}
    assert [r["replay"] for r in results] == [False] + [True] * (len(forms) - 1)
    assert hg.load().test.looks == 1


def test_every_form_of_the_same_probabilities_is_one_look(guard):
    rows = sealed(guard, ("No", "Yes"), "--key", "id").assign(r=lambda f: 1 - f.q)
    mixed = shuffled(rows)
    forms = [
        csv(mixed[["id", "q"]], header=["id", "y"]),
        csv(mixed[["id", "y", "q"]], header=["id", "prediction", "probability"]),
        csv(mixed[["id", "q", "r"]], header=["id", "yes", "no"]),
        csv(mixed[["id", "y", "r", "q"]], header=["id", ".pred_class", ".pred_No", ".pred_Yes"]),
        csv(mixed[["id", "r"]], header=["id", "P(No)"]),
        csv(rows[["r", "q"]], header=["0", "1"]),
        csv(rows[["r", "q"]], header=False, sep=" "),
        csv(rows.q, header=False),
        csv(rows.q.rename(0)),
        csv(rows.q, sep=";", decimal=",", header=False),
        csv(rows.q, sep=";", decimal=","),
    ]
    results = [score(guard, form) for form in forms]
    truth = rows.truth == "Yes"
    for result in results:
        assert result["score"] == metrics.accuracy_score(rows.truth, rows.y)
        assert result["metrics"]["log_loss"] == pytest.approx(metrics.log_loss(truth, rows.q))
    assert score(guard, '"x"\n' + csv(rows.y, index=True, header=False, sep=" ", quoting=1))[
        "replay"
    ]
    for labels in (" " + rows.y.str.lower(), (rows.y == "Yes") * 1):
        assert score(guard, csv(labels))["replay"]
    assert hg.load().test.looks == 1


def test_probabilities_that_fit_the_other_class_are_not_guessed(guard):
    hg.seal("s", FRAME.assign(y=["bad", "good", "good", "good"] * 25), "y")
    Path("p.csv").write_text("p\n" + "0.7\n" * 20)
    assert "prob_bad or prob_good" in guard("score", "p.csv", code=2).stderr
    assert score(guard, "prob_good\n" + "0.7\n" * 20)["score"] == 0.75
    assert score(guard, "p\n" + "0.3\n" * 20)["replay"]


def test_many_classes_go_by_the_names_of_their_columns(guard):
    kinds = np.array(["a b", "c", "d"])[np.digitize(FRAME.a, [-0.5, 0.5])]
    study = hg.seal("s", FRAME.assign(y=kinds), "y", key="id")
    X = study.test.features()
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], len(X))
    frame = pd.DataFrame(chances, X.index, ["prob_a.b", "prob_c", "prob_d"]).iloc[::-1, ::-1]
    expected = metrics.log_loss(kinds[X.index.astype(int)], chances)
    assert score(guard, frame.to_csv())["metrics"]["log_loss"] == pytest.approx(expected)


def test_numbers_are_scored_in_order_or_by_the_index_of_features(guard):
    study = hg.seal("s", FRAME.drop(columns="y"), "a")
    guesses = study.test.features().b * 1000
    expected = metrics.root_mean_squared_error(FRAME.a[guesses.index], guesses)
    for form in (
        csv(guesses.rename("a"), sep=";", decimal=","),
        shuffled(guesses.rename("a")).to_csv(),
    ):
        assert score(guard, form)["score"] == pytest.approx(expected)


def test_a_faulty_file_is_named_and_recorded_and_spends_no_look(guard):
    rows = sealed(guard, (1, 2), "--key", "id")
    pairs = rows[["id", "y"]]
    faults = {
        csv(pairs[1:]): f"1 key missing ('{rows.id[0]}')",
        csv(pairs) + "9999,1\n": "1 key extra, and not in the holdout ('9999')",
        csv(pairs.iloc[[0, 0, *range(2, 20)]]): "1 key repeated",
        csv(pairs.assign(y=pairs.y - 1)): "unknown label",
        csv(pairs.assign(y=[None, *pairs.y[1:]])): "missing or unknown label in 1 of 20",
        csv(pairs.assign(y=True)): "unknown label in 20 of 20",
        csv(pairs.y[1:]): "19 predictions, and the holdout has 20 rows",
        csv(pairs.y, header=False) + "1\n": "21 predictions",
        csv(pairs.assign(y=rows.q * 2)): "not a probability",
        csv(pairs.assign(proba=["high", *rows.q[1:]])): "row 1 of the data has 'high'",
        csv(pairs.assign(prediction=1)): "--column",
        "y\n" + csv(pairs, header=False): "its header has one name",
        csv(pairs.assign(id="x" + pairs.id), header=["who", "y"]): "not those of 'id'",
        csv(rows[["id", "q"]], header=["id", "X1"]): "Name the column prob_1 or prob_2",
        csv(shuffled(pairs.y), index=True): "looks like keys",
        csv(shuffled(rows[["a", "b", "y"]])): "not in the order of guard features",
        Path("features.csv").read_text(): "no column of predictions",
        csv(pairs.id.rename("key")): "no column of predictions",
    }
    for content, message in faults.items():
        Path("p.csv").write_text(content)
        refusal = guard("score", "p.csv", code=2)
        assert message in refusal.stderr
        assert refusal.stderr.count("No look was spent.") == 1
        assert refusal.stdout == ""
    assert hg.load().test.looks == 0
    expected = metrics.accuracy_score(rows.truth, rows.y)
    assert score(guard, csv(pairs.assign(prediction=1)), "--column", "y")["score"] == expected


def test_labels_that_differ_only_in_case_are_not_guessed(guard):
    study = hg.seal("s", FRAME.assign(y=["ab", "AB", "NA", "None"] * 25), "y")
    Path("p.csv").write_text("Ab\n" * 21)
    assert "unknown label" in guard("score", "p.csv", "--header-row", 1, code=2).stderr
    assert score(guard, "NA\nNone\n" * 10)["score"] == study.test.score(["NA", "None"] * 10).score
    assert study.test.looks == 1
