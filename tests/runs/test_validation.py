"""A validation set: rows beside the training rows, on which checkpoints are ranked for free."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import holdout_guard as hg
from tests.cases import findings, fitted, people, seal, tree


def ids(rows):
    return set(rows[0].index)


def test_the_validation_set_is_apart_from_training_and_test_rows(either_backend):
    study = seal(validation_size=0.1)
    train, validation, test = ids(study.train), ids(study.validation), study.test.features().index
    assert (len(train), len(validation), len(test)) == (350, 50, 100)
    assert len(train | validation | set(test)) == 500
    assert list(study.validation[0]) == ["a", "b", "c"]


def test_the_size_is_kept_and_can_change_without_moving_the_test_set():
    test = set(seal().test.features().index)
    first = ids(seal(validation_size=0.1).validation)
    assert ids(seal().validation) == ids(hg.load("s").validation) == first
    larger = seal(validation_size=100)
    assert first < ids(larger.validation)
    assert set(larger.test.features().index) == test
    with pytest.raises(hg.BadInput, match="no validation set"):
        _ = seal(validation_size=0).validation


def test_an_edit_to_the_data_keeps_the_validation_rows():
    first = ids(seal(validation_size=0.1).validation)
    shuffled = people().sample(frac=1, random_state=1).assign(d=1.0)
    assert ids(seal(shuffled).validation) == first


def test_groups_stay_on_one_side_of_the_validation_set():
    study = seal(people().assign(g=np.arange(500) // 5), groups="g", validation_size=0.2)
    assert not {id_ // 5 for id_ in ids(study.train)} & {id_ // 5 for id_ in ids(study.validation)}


@pytest.mark.parametrize("key", ["id", None])
def test_no_holdout_is_drawn_from_supplied_validation_rows(key, either_backend):
    given = people(80, seed=1, first_id=1000)
    for _ in range(2):
        study = seal(validation_data=given, key=key, secret_split=True)
        assert sorted(study.validation[0].a) == sorted(given.a)
        assert (len(study.train[1]), study.test.rows) == (400, 100)


def test_validation_arguments_that_cannot_work_are_refused():
    other = people(80, seed=1, first_id=1000)
    with pytest.raises(hg.BadInput, match="same rows as test_data"):
        seal(validation_data=other, test_data=other)
    with pytest.raises(hg.BadInput, match="not both"):
        seal(validation_data=other, validation_size=0.1)
    with pytest.raises(hg.BadInput, match="leaves none"):
        seal(validation_size=0.9)


def test_runs_rank_by_their_best_checkpoint_and_cost_no_look(either_backend):
    study = seal(validation_size=0.2)
    X, y = study.validation
    with study.run("learner") as run:
        for epoch, wrong in enumerate([40, 10, 25]):
            run.log(step=10 * epoch, loss=1.0)
            predictions = y.where(np.arange(100) >= wrong, 1 - y)
            assert run.validate(predictions)["accuracy"] == pytest.approx(1 - wrong / 100)
    model = fitted(study)
    scores = study.run("tree").validate(model)
    assert scores["accuracy"] == pytest.approx(accuracy_score(y, model.predict(X)))
    assert [each.name for each in study.runs] == ["learner", "tree"]
    assert (study.best().name, study.best().cv["accuracy"].mean) == ("learner", 0.9)
    assert study.test.looks == 0
    curves = study._backend.runs().runs[run.id].curves
    assert curves["validation_accuracy"] == {0: 0.6, 10: 0.9, 20: 0.75}


def test_a_look_is_checked_against_the_validation_score_of_its_model():
    study = seal(validation_size=0.2)
    score = study.run("tree").validate(fitted(study))["accuracy"]
    study.test.evaluate(fitted(study))
    assert study._backend.summary().estimate.scores.cv.cv_score == score
    assert not {"no-cv", "cv-test-gap"} & set(findings(study))


def test_the_optimism_allows_for_every_checkpoint():
    study, random = seal(validation_size=0.2), np.random.default_rng(0)
    with study.run("noise") as run:
        best = max(run.validate(random.integers(2, size=100))["accuracy"] for _ in range(40))
        study.test.score(random.integers(2, size=100))
    check = study._backend.summary().estimate.scores.cv
    assert check.cv_score == best > 0.58
    assert best - check.optimism == pytest.approx(0.5, abs=0.06)


def test_a_model_that_saw_the_validation_rows_is_not_ranked():
    everything = seal().train
    study = seal(validation_size=0.2)
    with pytest.warns(hg.GuardWarning, match="seen the validation rows"):
        study.run("leaky").validate(tree(None).fit(*everything))
    study.run("sound").validate(fitted(study))
    assert study.best().name == "sound"


def test_a_refit_learns_from_the_validation_rows_too():
    study = seal(validation_size=0.2)
    study.test.evaluate(fitted(study))
    assert study.refit(tree()).tree_.n_node_samples[0] == 500


def test_runs_of_one_name_are_listed_with_the_parameters_that_differ(guard):
    study = seal(validation_size=0.2)
    for name, seed in (("net", 0), ("net", 1), ("other", 2)):
        with study.run(name, params={"seed": seed, "rate": 0.1}) as run:
            run.validate(proba=np.random.default_rng(seed).random(100))
    listed = guard("runs").stdout.split()
    assert sorted(word for word in listed if "=" in word) == ["seed=0", "seed=1"]


def test_reports_say_validation_with_its_rows(guard):
    study, random = seal(validation_size=0.2), np.random.default_rng(0)
    with study.run("noise") as run:
        for _ in range(20):
            run.validate(proba=random.random(100))
        before = guard("report").stdout
        study.test.score(proba=random.random(100))
    assert "Corrected for having been chosen" in before
    for text in (before, guard("report").stdout):
        assert "ranked by validation accuracy" in text
        assert not {"CV", "CV?", "fold", "folds"} & set(text.split())
    assert "best of 20 checkpoints" in text
    assert "Validation on 100 rows" in guard("show", "noise").stdout
    page = study.report().to_html()
    assert "300 training rows, 100 validation rows" in page
    assert "Agrees with validation?" in page
    assert "on 100 validation rows" in page


@pytest.mark.parametrize(("extra", "is_leak"), [("validation", False), ("test", True)])
def test_a_fit_on_sealed_rows_is_told_from_one_on_the_validation_rows(extra, is_leak):
    study = seal(validation_size=0.3)
    more = study.validation[0] if extra == "validation" else study.test.features()
    rows = people().loc[[*study.train[0].index, *more.index]]
    study.test.evaluate(tree().fit(rows[["a", "b", "c"]], rows.y))
    assert ("trained-on-holdout" in findings(study)) == is_leak
    assert "extra-rows" not in findings(study)


def test_comparisons_and_advice_name_the_validation_set(either_backend):
    study = seal(validation_size=0.2)
    with pytest.raises(hg.BadInput, match="Validate a model first"):
        study.best()
    for depth in (1, 4):
        study.run(f"depth {depth}").validate(fitted(study, depth))
    comparison = study.compare("depth 1", "depth 4")
    assert comparison.source == "validation"
    assert "On the validation set" in str(comparison)


def test_a_validated_run_is_not_paired_with_a_cross_validated_one():
    study = seal(validation_size=0.2)
    study.run("validated").validate(fitted(study))
    study.run("folded").cross_validate(tree(2))
    with pytest.raises(hg.BadInput, match="same validation set"):
        study.compare("validated", "folded")


def test_the_trail_shows_a_look_beside_its_validation_score(guard):
    study = seal(validation_size=0.2)
    study.run("tree").validate(model := fitted(study))
    study.test.evaluate(model, run="tree")
    assert "its validation" in guard("audit").output


def test_runs_are_told_apart_on_a_validation_set_with_groups(either_backend):
    study = seal(people().assign(g=np.arange(500) // 2), groups="g", validation_size=0.3)
    y = study.validation[1].to_numpy()
    study.run("right").validate(y)
    study.run("half").validate(np.where(np.arange(len(y)) % 2, y, 1 - y))
    comparison = study.compare("right", "half")
    assert comparison.better == "a"
    assert comparison.interval[0] < comparison.difference < comparison.interval[1]


def test_the_interval_of_a_difference_in_totals_is_that_of_all_validation_rows():
    hits = hg.Metric("hits", lambda y, predicted: (y == predicted).sum(), greater_is_better=True)
    study = seal(metric=hits, validation_size=100)
    y = study.validation[1].to_numpy()
    study.run("55").validate(np.where(np.arange(100) < 55, y, 1 - y))
    study.run("45").validate(np.where(np.arange(100) < 55, 1 - y, y))
    comparison = study.compare("55", "45")
    assert comparison.difference == 10
    assert comparison.better is None  # Each row adds 1 or -1, so the standard error is 10.
    assert comparison.interval == pytest.approx((-10, 30), abs=4)
