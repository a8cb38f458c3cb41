"""Several seeds of one configuration are one look, which gives their mean and spread."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

import holdout_guard as hg
from tests.cases import fitted, guesses, people, quietly, right_on, seal


def seeds(study):
    return [ExtraTreesClassifier(3, random_state=seed).fit(*study.train) for seed in range(3)]


def test_three_seeds_are_one_look_with_their_mean_and_standard_deviation():
    study = seal()
    models, X = seeds(study), study.test.features()
    y = people().y[X.index]
    result = study.test.evaluate_repeats(
        models, run="trees", metrics={"f": lambda *a: f1_score(*a)}
    )
    scores = [accuracy_score(y, model.predict(X)) for model in models]
    assert (result.score, result.std) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    areas = [roc_auc_score(y, model.predict_proba(X)[:, 1]) for model in models]
    assert result.metrics["roc_auc"] == pytest.approx(np.mean(areas))
    assert result.metrics["f"] == pytest.approx(result.metrics["f1"])
    assert (result.repeats, result.confusion, study.test.looks) == (3, None, 1)
    assert "mean of 3 repeats, standard deviation" in str(result)
    assert "mean of 3 repeats" in study.report().to_html()
    assert study.test.close(reason="done").predictions is None


def test_the_repeats_replay_in_any_order_but_no_part_of_them_does(either_backend):
    study = seal()
    models = seeds(study)
    first = study.test.evaluate_repeats(models)
    again = hg.load("s").test.evaluate_repeats(models[::-1])
    assert (again.replay, again.score, again.repeats) == (True, first.score, 3)
    assert (again.std is None) == (either_backend == "served")
    for part in (models[:2], [*models, models[0]]):
        with pytest.raises(hg.HoldoutSpent):
            study.test.evaluate_repeats(part)
    for model in models:
        with pytest.raises(hg.HoldoutSpent):
            study.test.evaluate(model)


def test_the_interval_widens_with_the_spread_of_the_repeats():
    test = seal(max_looks=3).test
    with quietly():
        alone = test.score(right_on(test, 80))
        alike = test.score_repeats([right_on(test, 80, skip=skip) for skip in range(3)])
        unlike = test.score_repeats([right_on(test, hits) for hits in (75, 80, 85)])
    assert alike.interval == pytest.approx(alone.interval)
    margin = 4.302653 * 0.05 / np.sqrt(3)
    assert unlike.interval[0] == pytest.approx(
        0.8 - np.hypot(0.8 - alone.interval[0], margin), 0.01
    )


def test_results_lists_the_recorded_looks_for_free(either_backend):
    study = seal(max_looks=2)
    assert study.test.results == []
    with quietly():
        shown = [study.test.evaluate(fitted(study)), study.test.evaluate_repeats(seeds(study))]
    recorded = hg.load("s").test.results
    assert [(r.score, r.std, r.repeats) for r in recorded] == [
        (r.score, r.std, r.repeats) for r in shown
    ]
    assert study.test.looks == 2


def test_a_run_scores_repeats_on_the_training_rows(either_backend):
    study = seal()
    y = study.train[1]
    cv = study.run("prompt").score_repeats([y, 1 - y, y, y])
    assert cv["accuracy"].folds == [0.75] * 5


def test_a_metric_of_each_row_is_averaged_over_the_repeats():
    judge = hg.Metric(
        "judge", lambda a, b: float(a == b), greater_is_better=True, per_row=True, bounds=(0, 1)
    )
    study = seal(metric=judge)
    y = study.train[1]
    assert study.run("prompt").score_repeats([y, 1 - y])["judge"].mean == 0.5
    result = study.test.score_repeats([right_on(study.test, hits) for hits in (60, 70, 80)])
    assert (result.score, result.std) == pytest.approx((0.7, 0.1))


def test_repeats_that_cannot_be_averaged_spend_no_look():
    study = seal()
    test, labels = study.test, guesses(study.test, 0)
    for call, message in [
        (lambda: test.score_repeats([labels]), "from 2 to 100"),
        (lambda: test.score_repeats(np.array([labels, labels])), "must be a list"),
        (lambda: test.score_repeats([labels] * 2, proba=[labels] * 3), "same number"),
        (lambda: test.score_repeats([labels] * 2, proba=[labels, None]), "all repeats or none"),
        (lambda: test.evaluate_repeats([fitted(study), *seeds(study)]), "one configuration"),
    ]:
        with pytest.raises(hg.BadInput, match=message):
            call()
    assert test.looks == 0


@pytest.mark.parametrize("method", ["validate", "cross_validate"])
def test_the_mean_of_seeds_is_not_compared_with_the_last_seed(method):
    study = seal(validation_size=0.2) if method == "validate" else seal()
    models = seeds(study)
    for model in models:
        getattr(study.run("trees"), method)(model)
    study.test.evaluate_repeats(models, run="trees")
    text = " ".join(str(study.report()).split())
    assert "The estimate is the mean of 3 repeats, but the run's" in text
    assert "would be within chance" not in text


def test_the_mean_of_seeds_is_compared_with_one_cross_validation_of_their_model():
    study = seal()
    study.run("trees").cross_validate(ExtraTreesClassifier(3, random_state=0))
    study.test.evaluate_repeats(seeds(study), run="trees")
    assert "than the CV score of" in " ".join(str(study.report()).split())


def test_seeds_that_were_validated_are_not_advised_to_be_validated():
    study = seal(validation_size=0.2)
    models = [SGDClassifier(random_state=seed) for seed in (0, 1)]
    for model in models:
        study.run("sgd").validate(model.fit(*study.train))
    study.test.evaluate_repeats(models, run="sgd")
    assert "every repeat was fitted on study.train alone" in " ".join(str(study.report()).split())
