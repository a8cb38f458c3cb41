"""Which repeated calls are free: declarations, further metrics, and rounded probabilities."""

import shutil
from functools import partial, wraps

import numpy as np
import pytest
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB

import holdout_guard as hg
from tests.cases import guesses, people, quietly, seal
from tests.processes import run_python


def test_every_declaration_of_a_process_counts_and_a_second_run_adds_none():
    test = seal().test
    for _ in range(5):
        hg.load().test.declare(looks=1, reason="read the errors")
    assert test.looks == 5
    script = "import holdout_guard as hg\n"
    script += "for _ in range(6): hg.load().test.declare(looks=1, reason='read the errors')"
    run_python("-c", script)
    assert test.looks == 6


def test_a_repeated_declare_command_says_that_it_added_nothing(guard):
    test = seal().test
    assert guard("declare", "--looks", 2, "--reason", "plots").stderr == ""
    assert "another reason" in guard("declare", "--looks", 2, "--reason", "plots").stderr
    assert test.looks == 2


def scored_model():
    """Return a test set, the model that took its only look, and its labels and features."""
    study = seal()
    model = GaussianNB().fit(*study.train)
    study.test.evaluate(model)
    X = study.test.features()
    return study.test, model, people().y[X.index], X


def test_a_further_metric_of_scored_probabilities_is_free():
    test, model, y, X = scored_model()
    result = test.evaluate(model, metrics=["neg_brier_score", "jaccard"])
    assert (result.replay, test.looks) == (True, 1)
    brier = metrics.brier_score_loss(y, model.predict_proba(X)[:, 1])
    assert result.metrics["brier_score"] == pytest.approx(brier)
    assert result.metrics["jaccard"] == pytest.approx(metrics.jaccard_score(y, model.predict(X)))


def test_scikit_learns_metrics_are_free_in_any_form_and_under_a_reused_name():
    test, model, y, X = scored_model()
    kappa, f2 = metrics.cohen_kappa_score, partial(metrics.fbeta_score, beta=2)
    for given, function in [
        (kappa, kappa),
        (f2, f2),
        (hg.Metric("kappa", kappa, greater_is_better=True), kappa),
        (metrics.make_scorer(metrics.fbeta_score, beta=2), f2),
    ]:
        result = test.evaluate(model, metrics={"m": given})
        assert result.replay
        assert result.metrics["m"] == pytest.approx(function(y, model.predict(X)))


def test_a_metric_that_can_pick_out_rows_takes_a_look():
    test, model, _, X = scored_model()
    weighted = partial(metrics.accuracy_score, sample_weight=(X.b > 0).to_numpy() * 1.0)
    disguised = wraps(metrics.accuracy_score)(lambda y, p: float(y[0]))
    test.evaluate(model, metrics={"m": metrics.accuracy_score})
    for function in (weighted, disguised):
        with pytest.raises(hg.HoldoutSpent):
            test.evaluate(model, metrics={"m": function})


def test_a_further_metric_is_free_in_another_ledger():
    test = seal().test
    test.score(guesses(test, 0))
    shutil.rmtree(".guard")
    with quietly():
        test = seal().test
        result = test.score(guesses(test, 0), metrics=["jaccard"])
    assert "viewed once" in result.stamp


@pytest.mark.parametrize("ledger", ["same", "deleted"])
@pytest.mark.parametrize("sharpness", [0.1, 2, 12])
def test_probabilities_in_half_precision_count_once(ledger, sharpness):
    test = seal().test
    proba = 1 / (1 + np.exp(-sharpness * test.features().a.to_numpy()))
    labels = (proba > 0.5) * 1
    first = test.score(labels, proba=proba)
    if ledger == "deleted":
        shutil.rmtree(".guard")
    with quietly():
        again = seal().test.score(labels, proba=proba.astype("float16").astype(float))
    assert "viewed once" in again.stamp
    assert again.score == first.score
    assert ledger == "deleted" or (again.replay and again.metrics == first.metrics)


def beside_other_training_rows(edit):
    """Score a test set under one study, and return it, edited, under another."""
    rows = people(100, seed=5, first_id=5000)
    first = seal(people(300), "first", test_data=rows).test
    first.score((first.features().a > 0) * 1)
    return seal(edit(people(300, seed=1, first_id=1000)), "second", test_data=edit(rows)).test


def test_the_same_predictions_count_once_in_any_order_of_the_rows():
    test = beside_other_training_rows(lambda rows: rows.sample(frac=1, random_state=0))
    in_the_first_order = (people(100, seed=5).a > 0).to_numpy() * 1
    with pytest.raises(hg.HoldoutSpent):
        test.score(in_the_first_order)
    assert "viewed once" in test.score((test.features().a > 0) * 1).stamp


@pytest.mark.parametrize("repeated_first", [False, True])
def test_a_column_that_is_new_under_another_study_is_no_free_slice(repeated_first):
    test = beside_other_training_rows(lambda rows: rows.assign(rival=rows.b > 0)[::-1])
    said = (test.features().a > 0) * 1
    if repeated_first:
        test.score(said)
    with pytest.raises(hg.HoldoutSpent):
        test.score(said, by="rival")
    assert "viewed once" in test.score(said, by="a").stamp
    test.allow_reuse(reason="a new slice")
    with quietly():
        assert "viewed twice" in test.score(said, by="rival").stamp
    assert test.score(said, by="rival").replay
