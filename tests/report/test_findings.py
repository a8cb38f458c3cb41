import numpy as np
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold

import holdout_guard as hg
from tests.cases import (
    findings,
    fitted,
    guesses,
    holdout_of,
    people,
    quietly,
    seal,
    tree,
    with_confusion,
)


def compared(**options):
    study = seal(**options)
    for depth in (1, 4):
        study.run(f"depth {depth}").cross_validate(tree(depth))
    return study


def right_on(study, count, start=0):
    """Predictions for the test set that are right on exactly `count` rows."""
    truth = people(1000).y[study.test.features().index].to_numpy()
    return np.where(np.roll(np.arange(len(truth)) < count, start), truth, 1 - truth)


def test_a_study_by_the_book_has_three_verdicts_and_no_finding():
    study = seal(goal=0.6)
    study.run("logistic").cross_validate(LogisticRegression())
    assert set(study.report().to_dict()["verdicts"].values()) == {None}
    study.test.evaluate(LogisticRegression().fit(*study.train))
    report = study.report().to_dict()
    assert report["verdicts"] == {
        "agrees_with_cv": True,
        "beats_baseline": True,
        "meets_goal": True,
        "goal_cleared": True,
    }
    assert (report["findings"], report["holdouts"][0]["best"]) == ([], None)


@pytest.mark.parametrize(
    ("goal", "verdict", "cleared", "words"),
    [
        (0.7, True, True, "Yes. The whole interval clears"),
        (0.78, True, False, "Not shown. The score clears"),
        (0.81, False, False, "Not shown. The score misses"),
        (0.9, False, False, "No. The whole interval misses"),
    ],
)
def test_the_goal_is_cleared_by_the_interval_or_by_the_point_alone(goal, verdict, cleared, words):
    study, predictions = with_confusion(80, 20, 20, 80, goal=goal)
    study.test.score(predictions)
    assert study.report().to_dict()["verdicts"]["meets_goal"] is verdict
    assert study.report().to_dict()["verdicts"]["goal_cleared"] is cleared
    assert words in study.report().to_markdown()


def test_a_goal_for_a_loss_is_met_from_below():
    study = seal(people().assign(y=lambda f: f.a + f.b**2), goal=5)
    study.test.evaluate(Ridge().fit(*study.train))
    assert study.report().to_dict()["verdicts"]["meets_goal"] is True


@pytest.mark.parametrize(("rival_right", "beats"), [(156, False), (155, True)])
def test_a_supplied_baseline_is_beaten_by_mcnemars_test(rival_right, beats):
    study = seal(people(1000))
    study.test.score(right_on(study, 160), baseline=right_on(study, rival_right))
    report = study.report().to_dict()
    assert report["verdicts"]["beats_baseline"] is beats
    assert report["estimate"]["baseline"]["score"] == rival_right / 200


def test_features_chosen_before_cv_open_a_gap():
    random = np.random.default_rng(0)
    study = hg.seal("noise", random.normal(size=(500, 1000)), np.arange(500) % 2)
    X, y = study.train
    chosen = SelectKBest(k=20).fit(X, y)
    with study.run("leaky") as run:
        run.cross_validate(LogisticRegression(), chosen.transform(X), y)
    study.test.evaluate(LogisticRegression().fit(chosen.transform(X), y), transform=chosen)
    assert study.report().to_dict()["verdicts"]["agrees_with_cv"] is False
    assert findings(study)["cv-test-gap"] == "warning"


def test_the_cv_check_prints_the_gap_that_would_have_triggered_it():
    study = seal(people(1000))
    study.run("logged").log_cv([0.82] * 5)
    study.test.score(right_on(study, 160), run="logged")
    pooled = (0.82 * 800 + 160) / 1000
    trigger = (1 / 800 + 1 / 200) / 2 + 1.645 * np.sqrt(pooled * (1 - pooled) * (2 / 800 + 1 / 200))
    assert (
        f"0.020 worse than the CV score of 0.820. A score up to {trigger:.3f} worse"
        in study.report().to_markdown()
    )


@pytest.mark.parametrize(("budget", "bound"), [(2, 0.7378), (5, 0.7260), (20, 0.7102)])
def test_the_bound_divides_alpha_by_the_budget(budget, bound):
    study = seal(people(1000), max_looks=budget)
    with quietly():
        study.test.score(right_on(study, 155, start=70))
        study.test.score(right_on(study, 160))
    best = holdout_of(study)["best"]
    assert (best["look"], best["first"], best["score"]) == (2, 0.775, 0.8)
    assert best["lower_bound"] == pytest.approx(bound, abs=5e-5)
    assert 0.775 < best["corrected"] < 0.8


def test_without_a_budget_the_bound_pays_for_the_looks_place_and_for_declared_looks():
    study = seal(people(1000))
    study.test.score(right_on(study, 150))
    study.test.allow_reuse(reason="more", max_looks=50)
    with quietly():
        study.test.score(right_on(study, 160))
    for place in (2, 7):
        expected = stats.beta.ppf(0.05 / (place * (place + 1)), 160, 41)
        assert holdout_of(study)["best"]["lower_bound"] == pytest.approx(expected)
        study.test.declare(looks=5, reason="before the ledger")


def test_a_loss_is_corrected_upwards_and_has_no_bound():
    frame = people().assign(y=lambda f: f.a + f.b)
    study = seal(frame, policy="counted")
    truth = frame.y[study.test.features().index].to_numpy()
    with quietly():
        for seed in range(5):
            study.test.score(truth + np.random.default_rng(seed).normal(size=100))
    best = holdout_of(study)["best"]
    assert best["corrected"] > best["score"]
    assert best["upper_bound"] is None


def test_the_best_on_the_test_set_that_lost_the_cv_is_an_error_until_the_reserve_redeems_it():
    study = seal(policy="counted", reserve_size=0.2)
    study.run("cv winner").log_cv([0.9, 0.9])
    study.run("test winner").log_cv([0.7, 0.7])
    with quietly():
        study.test.score(guesses(study.test, 0), run="cv winner")
        study.test.evaluate(fitted(study), run="test winner")
    assert "chosen-on-test" not in findings(study)
    study.choose("test winner")
    assert findings(study)["chosen-on-test"] == "error"
    assert findings(study)["test-reused"] == "warning"
    assert "Every scored model was on record" in study.report().to_markdown()
    study.reserve.evaluate(fitted(study), reason="clean", run="test winner")
    assert findings(study)["chosen-on-test"] == "note"
    assert set(findings(study).values()) == {"note"}


def test_the_cv_winner_is_not_chosen_on_the_test_set():
    study = compared(policy="counted")
    with quietly():
        scores = [study.test.evaluate(fitted(study, depth)).score for depth in (1, 4)]
    assert (scores[1] > scores[0], study.best().name) == (True, "depth 4")
    assert "chosen-on-test" not in findings(study)


def test_new_runs_after_a_look_are_named_and_repeats_are_not():
    study = compared()
    study.test.evaluate(fitted(study, 4))
    assert "changed-after-look" not in findings(compared())
    study.run("depth 5").cross_validate(tree(5))
    assert findings(study)["changed-after-look"] == "warning"
    study.test.allow_reuse(reason="a better idea")
    with quietly():
        study.test.evaluate(fitted(study, 5))
    assert findings(study)["reuse-allowed"] == "warning"
    assert "Not every scored model was on record" in study.report().to_markdown()
    assert "if no model was shaped by an earlier look" in study.report().to_markdown()


@pytest.mark.parametrize(
    ("model", "code", "remedy"),
    [
        (tree(None), "overfit", "simpler model"),
        (RidgeClassifier(alpha=1e9), "underfit", "flexible"),
    ],
)
def test_overfit_and_underfit_come_with_their_remedies(model, code, remedy):
    study = seal()
    study.run("m").cross_validate(model)
    assert findings(study) == {code: "note"}
    assert remedy in study.report().to_markdown()


def test_notes_on_the_method():
    study = compared(test_size=50)
    study.run("other folds").cross_validate(tree(2), cv=KFold(3))
    with study.test.open(reason="curious") as rows:
        rows.log(accuracy=0.8)
    notes = dict.fromkeys(("folds-differ", "small-holdout", "no-cv"), "note")
    assert findings(study) == notes | {"rows-handed-out": "warning"}
    assert study.report().to_dict()["cv_optimism"] is None


def test_the_ranking_marks_near_ties_and_gives_the_winners_optimism():
    study = seal()
    for alpha in (1e9, 3, 1, 0.3):
        study.run(f"alpha={alpha}").cross_validate(RidgeClassifier(alpha=alpha))
    report = study.report().to_dict()
    assert [run["like_winner"] for run in report["runs"]] == [None, True, True, False]
    assert 0 <= report["cv_optimism"] < 0.02
    assert report["estimate"] is None
    assert "with a CV score of" in study.report().to_markdown()


@pytest.mark.parametrize("run", [None, "sweep"])
def test_other_predictions_under_one_name_were_not_on_record_beforehand(run):
    study = seal(policy="counted")
    with quietly():
        for seed in range(2):
            study.test.score(guesses(study.test, seed), run=run)
    assert "Not every scored model was on record" in study.report().to_markdown()


def test_nameless_predictions_do_not_inherit_the_reserves_score():
    study = seal(policy="counted", reserve_size=0.2)
    study.test.score(guesses(study.test, 0))
    study.reserve.score(guesses(study.reserve, 1), reason="clean")
    with quietly():
        latest = study.test.score(guesses(study.test, 2))
    study.choose(3)
    estimate = study.report().to_dict()["estimate"]
    assert (estimate["holdout"], estimate["score"]) == ("test", latest.score)


def test_a_tie_on_the_test_set_is_still_a_choice_over_the_cv_winner():
    study = seal(people(1000), policy="counted")
    study.run("cv winner").log_cv([0.9, 0.9])
    with quietly():
        for run, right, start in (("cv winner", 150, 0), ("b", 160, 0), ("c", 160, 9)):
            study.test.score(right_on(study, right, start), run=run)
    study.choose("c")
    assert findings(study)["chosen-on-test"] == "error"


def test_one_scored_look_among_others_gets_no_corrected_score():
    study = seal(policy="counted")
    study.test.declare(looks=4, reason="elsewhere")
    with quietly():
        study.test.evaluate(fitted(study))
    assert holdout_of(study)["best"]["corrected"] is None
    assert "leaves out 4 looks" in study.report().to_markdown()
