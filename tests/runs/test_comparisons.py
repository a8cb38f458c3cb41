"""`Study.compare`: where it takes its rows from, its figures, and that it is no look."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import holdout_guard as hg
from tests.cases import people, quietly, seal, standing, tree

pytestmark = pytest.mark.usefixtures("either_backend")


def two_runs(study):
    X = study.train[0]
    study.run("linear").cross_validate(LogisticRegression(), scoring=[])
    study.run("stump").cross_validate(tree(1), X[["a", "c"]], scoring=[])


def look(study, name, wrong, test):
    """Score predictions that are wrong on these rows alone."""
    said = test.y.to_numpy().copy()
    said[wrong] ^= 1
    with quietly():
        return study.test.score(said, run=name)


def ready_made(test):
    return seal(people(100), test_data=test, max_looks=3)


def test_out_of_fold_rows_are_paired_with_twice_their_variance():
    study = seal()
    two_runs(study)
    X, y = study.train
    linear = cross_val_predict(LogisticRegression(), X, y, cv=study.cv()) == y
    d = linear * 1 - (cross_val_predict(tree(1), X[["a", "c"]], y, cv=study.cv()) == y)
    found = study.compare("linear", study.runs[1])
    assert (found.source, found.better, found.stamp) == ("cv", "a", None)
    assert found.difference == pytest.approx(d.mean())
    arm = 1.96 * np.sqrt(2 * d.var() / len(d))
    assert found.interval == pytest.approx((d.mean() - arm, d.mean() + arm), abs=0.06 * arm)
    assert (found.columns, found.params["max_depth"]) == ({"a": ["b"], "b": []}, (None, 1))
    assert study.compare("stump", "linear").better == "b"
    assert study.test.looks == 0


def test_fold_scores_alone_get_the_corrected_t_interval_in_the_terminal(guard):
    study, a, b = seal(), [0.8, 0.82, 0.79, 0.85, 0.81], [0.78, 0.83, 0.75, 0.8, 0.8]
    guard("log-cv", "a", *a, "--param", "depth=3")
    guard("log-cv", "b", *b, "--param", "depth=4")
    found, d = json.loads(guard("compare", "a", "b", "--format", "json").stdout), np.subtract(a, b)
    limits = stats.t.interval(0.95, 4, d.mean(), d.std(ddof=1) * np.sqrt(1 / 5 + 1 / 4))
    assert found["interval"] == pytest.approx(list(limits))
    assert (found["better"], found["params"]) == (None, {"depth": [3, 4]})
    assert "not told apart" in guard("compare", "a", "b").stdout
    assert study.report().to_dict()["comparisons"] == [found]


@pytest.mark.owner
def test_a_holdout_that_scored_both_is_used_and_no_look_is_spent(guard):
    test = people(200, seed=1, first_id=100)
    study = ready_made(test)
    good, bad = look(study, "good", slice(5), test), look(study, "bad", slice(3, 40), test)
    before, found = standing(study), study.compare("good", "bad")
    assert (found.source, found.better, found.stamp) == ("test", "a", study.test.stamp)
    assert found.difference == pytest.approx(good.score - bad.score)
    assert 0 < found.interval[0] < found.difference < found.interval[1]
    assert (study.compare("good", "bad"), standing(study)) == (found, before)
    events = json.loads(guard("audit", "--format", "json").stdout)["events"]
    assert [each["holdout"] for each in events if each["kind"] == "comparison"] == ["test"]
    look(study, "close", slice(9), test)
    assert study.compare("good", "close").better is None


def test_a_holdout_is_not_used_for_a_score_that_no_look_showed():
    test = people(200, seed=1, first_id=100)
    study = ready_made(test)
    two_runs(study)
    look(study, "linear", slice(5), test)
    assert study.compare("linear", "stump").source == "cv"
    with quietly():
        study = ready_made(test.assign(y=test.y ^ (test.id < 102)))
    look(study, "stump", slice(50), test)
    assert study.compare("linear", "stump").source == "cv"


def test_runs_that_cannot_be_paired_are_refused():
    study = seal()
    study.run("three").log_cv([0.7, 0.8, 0.9])
    study.run("two").log_cv([0.7, 0.8])
    study.run("empty")
    for other, message in (
        ("two", "different folds"),
        ("empty", "no CV metric in common"),
        ("three", "Name two different runs"),
        ("tow", "Did you mean 'two'"),
    ):
        with pytest.raises(hg.BadInput, match=message):
            study.compare("three", other)


@pytest.mark.parametrize("ending", ["txt", "md", "html", "json"])
def test_every_report_shows_a_comparison_and_verify_holds_it(ending, guard, project):
    study, file = seal(), project / f"report.{ending}"
    study.run("<a>").log_cv([0.9, 0.91, 0.93])
    study.run("b").log_cv([0.7, 0.72, 0.71])
    low = study.compare("<a>", "b").interval[0]
    guard("report", "-o", file)
    guard("verify", file)
    text = file.read_text()
    assert ending != "html" or "<a>" not in text
    file.write_text(text.replace(str(low) if ending == "json" else f"{low:.3f}", "0.199"))
    guard("verify", file, code=1)


def test_unlike_models_are_named_in_place_of_their_parameters():
    study = seal()
    two_runs(study)
    study.run("deeper").cross_validate(tree(2), scoring=[])
    unlike, alike = (str(study.compare(name, "stump")) for name in ("linear", "deeper"))
    assert "Models: LogisticRegression against DecisionTreeClassifier." in unlike
    assert "Parameters" not in unlike
    assert "Parameters: max_depth 2 against 1." in alike
