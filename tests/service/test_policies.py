import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import holdout_guard as hg
from tests.cases import findings, fitted, guesses, holdout_of, people, quietly, seal, standing, tree


def test_counted_warns_from_the_second_look_and_stops_at_its_total():
    study = seal(max_looks=2)
    assert study.test.score(guesses(study.test, 0)).stamp == "Test set viewed once."
    with pytest.warns(hg.GuardWarning, match="viewed twice, so the score is slightly optimistic"):
        study.test.score(guesses(study.test, 1))
    with pytest.raises(hg.HoldoutSpent, match="allows 2 looks"):
        study.test.score(guesses(study.test, 2))
    assert "viewed twice" in study.test.score(guesses(study.test, 0)).stamp


def test_the_stamp_says_slightly_only_of_a_few_looks():
    study = seal(policy="counted")
    with quietly():
        stamps = [study.test.score(guesses(study.test, seed)).stamp for seed in range(10)]
    assert ["slightly optimistic" in stamp for stamp in stamps] == [False, True, True] + [False] * 7
    assert "viewed 10 times" in stamps[-1]
    assert "validation set" in stamps[-1]


def test_reuse_never_lowers_a_budget_and_stays_in_the_stamp():
    study = seal(max_looks=3)
    study.test.allow_reuse(reason="fewer", max_looks=1)
    assert holdout_of(study)["max_looks"] == 3
    study.test.allow_reuse(reason="more")
    study.test.allow_reuse(reason="fewer again", max_looks=2)
    assert holdout_of(seal(max_looks=3))["max_looks"] is None
    assert study.test.stamp == "Test set never viewed. Reuse was allowed."


def test_declared_looks_count_beyond_the_policy():
    study = seal()
    study.test.declare(looks=3, reason="in an old notebook")
    assert "viewed 3 times" in study.test.stamp
    assert [look["number"] for look in study.report().to_dict()["looks"]] == [1, 2, 3]
    assert findings(study)["budget-exceeded"] == "error"
    with pytest.raises(hg.HoldoutSpent):
        study.test.evaluate(fitted(study))


def test_the_reserve_is_locked_then_needs_a_reason_and_has_no_override():
    study = seal(reserve_size=0.2, policy="counted")
    model = fitted(study)
    with pytest.raises(hg.ReserveLocked, match="never viewed"):
        study.reserve.evaluate(model, reason="early")
    with pytest.raises(hg.ReserveLocked):
        study.reserve.open(reason="early")
    study.test.evaluate(model)
    with pytest.raises(hg.BadInput, match="needs a reason"):
        study.reserve.evaluate(model)
    assert study.reserve.evaluate(model, reason="last").stamp == "Reserve viewed once."
    with pytest.raises(hg.ReserveLocked, match="cannot be reused"):
        study.reserve.allow_reuse(reason="please")
    with pytest.raises(hg.HoldoutSpent):
        study.reserve.evaluate(fitted(study, 1), reason="again")
    assert holdout_of(study, "reserve")["refusals"] == 4


def test_a_missing_holdout_is_bad_input():
    with pytest.raises(hg.BadInput, match="has no reserve"):
        _ = seal().reserve
    with pytest.raises(hg.BadInput, match="Did you mean 'test'"):
        seal().holdout("tset")


def test_new_data_is_a_holdout_with_a_count_of_its_own():
    study, new = seal(), people(120, 1, 1000)
    model = fitted(study)
    study.test.evaluate(model)
    result = study.add_holdout("spring", new).evaluate(model)
    assert result.score == model.score(new[["a", "b", "c"]], new.y)
    assert result.stamp == 'Fresh holdout "spring" viewed once.'
    assert study.report().to_dict()["estimate"]["holdout"] == "spring"
    assert (
        hg.load().add_holdout("spring", new.sample(frac=1, random_state=0)).evaluate(model).replay
    )
    with pytest.raises(hg.SealConflict, match="other rows"):
        study.add_holdout("spring", people(120, 2, 2000))
    with pytest.raises(hg.LeakError):
        study.add_holdout("summer", new)


@pytest.mark.parametrize("key", ["id", None])
def test_a_fresh_holdout_follows_its_rows_to_new_features(key):
    def prepared(frame, more):
        frame = frame if key else frame.drop(columns="id")
        return frame.assign(d=frame.a * frame.b) if more else frame

    for more in (False, True):
        study = seal(prepared(people(), more), key=key)
        spring = study.add_holdout("spring", prepared(people(80, 1, 1000), more))
        assert spring.looks == more
        spring.score(guesses(spring, 0))
    assert "d" in spring.features()


@pytest.mark.parametrize("new_ids", [False, True])
def test_rows_that_the_study_has_are_no_new_data(new_ids):
    old = people()[:3].assign(id=lambda f: f.id + 5000 * new_ids)
    with pytest.raises(hg.LeakError, match="already has 3 of these 53 rows"):
        seal().add_holdout("spring", pd.concat([people(50, 1, 1000), old]))


def test_chance_twins_are_new_data():
    X = np.random.default_rng(0).integers(2, size=(600, 4))
    study = hg.seal("s", X[:500, :3], X[:500, 3])
    assert study.add_holdout("spring", X[500:, :3], X[500:, 3], max_looks=2).rows == 100
    assert holdout_of(study, "spring")["policy"] == "counted"


def test_new_data_may_have_a_class_that_training_lacks():
    study = seal(people().assign(y=lambda f: f.id % 3))
    result = study.add_holdout("spring", people(40, 1, 1000).assign(y=lambda f: f.id % 4)).evaluate(
        fitted(study)
    )
    assert result.confusion.labels == (0, 1, 2, 3)
    assert result.confusion.matrix[3][3] == 0


def test_refit_uses_the_viewed_holdouts_and_retires_them():
    study = seal(reserve_size=0.1, policy="counted")
    model = KNeighborsClassifier().fit(*study.train)
    first = study.test.evaluate(model)
    final = study.refit(KNeighborsClassifier(n_jobs=1))
    assert (final.n_samples_fit_, model.n_samples_fit_) == (450, 350)
    assert study.test.evaluate(model).replay
    with pytest.raises(hg.HoldoutSpent, match="retired"):
        study.test.evaluate(final)
    assert study.report().to_dict()["estimate"]["score"] == first.score
    with pytest.raises(hg.LeakError, match="never viewed"):
        study.refit(model, holdouts=["reserve"])
    study.reserve.evaluate(final, reason="the deployed model")
    assert "trained-on-holdout" not in findings(study)
    assert study.refit(model).n_samples_fit_ == 450
    assert study.refit(model, holdouts=[study.reserve]).n_samples_fit_ == 500


def test_refit_pairs_every_row_with_its_label():
    study = seal()
    study.test.evaluate(fitted(study, None), transform=lambda X: X)
    frame = people()
    assert (
        study.refit(tree(None), transform=lambda X: X).score(frame[["a", "b", "c"]], frame.y) == 1
    )


def test_refit_needs_a_look_to_carry_over():
    study = seal()
    study.test.score(guesses(study.test, 0), run="outside")
    with pytest.raises(hg.BadInput, match="would have no estimate"):
        study.refit(tree())
    assert study.refit(tree(), run="outside").tree_.n_node_samples[0] == 500


def test_the_estimate_is_the_refitted_models_until_another_is_put_forward():
    study = seal(policy="counted")

    def leading():
        return study.report().to_dict()["estimate"]["run"]

    with quietly():
        for depth in (1, 2):
            study.test.evaluate(fitted(study, depth), run=f"depth {depth}")
        study.test.evaluate(fitted(study, 1))
        assert leading() == "depth 2"
        study.refit(tree(1))
        assert leading() == "depth 1"
        study.test.allow_reuse(reason="one more")
        study.test.evaluate(fitted(study, 3), run="depth 3")
        assert leading() == "depth 1"
        study.choose("depth 3")
        study.refit(tree(1))
    assert (leading(), holdout_of(study)["retired"]) == ("depth 3", False)


def test_a_script_with_every_kind_of_step_changes_nothing_when_run_again(guard):
    def script():
        study = seal(reserve_size=0.2)
        for depth in (1, 3):
            with study.run(f"depth {depth}") as run:
                run.cross_validate(tree(depth))
        with study.run("final"):
            study.test.evaluate(fitted(study))
        study.test.allow_reuse(reason="compare", max_looks=2)
        study.test.score(guesses(study.test, 0))
        guard("declare", "--looks", 2, "--reason", "a plot")
        study.refit(tree())
        study.reserve.evaluate(fitted(study), reason="last")
        study.add_holdout("spring", people(120, 1, 1000)).evaluate(fitted(study))
        return standing(study)

    with quietly():
        first = script()
    assert script() == first


def test_viewed_rows_with_a_transformed_column_are_no_new_data():
    old, new = (people(200, seed).drop(columns="id") for seed in (0, 1))
    seal(old, key=None).add_holdout("first", new)
    study = seal(old.assign(a=np.exp(old.a)), key=None)
    with pytest.raises(hg.LeakError, match="already has many"):
        study.add_holdout("second", new.assign(a=np.exp(new.a)))


def test_the_refitted_model_scored_on_its_own_rows_is_an_error():
    study = seal()
    study.test.evaluate(LogisticRegression().fit(*study.train))
    final = study.refit(LogisticRegression())
    study.test.allow_reuse(reason="check the final model")
    with quietly():
        study.test.evaluate(final)
    assert findings(study)["trained-on-holdout"] == "error"


def test_refit_carries_the_estimate_of_the_same_columns_and_transform():
    study = seal(policy="counted")
    X, y = study.train
    transforms = [lambda X: X[["a"]], lambda X: X[["a"]].abs()]
    with quietly():
        scores = [study.test.evaluate(tree().fit(t(X), y), transform=t).score for t in transforms]
    with pytest.raises(hg.BadInput, match="on these columns"):
        study.refit(tree())
    study.refit(tree(), transform=transforms[0])
    assert study.report().to_dict()["estimate"]["score"] == scores[0] != scores[1]


class Rule:
    def __init__(self, cut):
        self.cut = cut

    def fit(self, X, y):
        if self.cut < 0:
            raise MemoryError
        self.rows = len(X)

    def predict(self, X):
        return (X.a > self.cut) * 1


def test_a_plain_object_is_known_by_its_arguments():
    study = seal()
    study.test.evaluate(Rule(0))
    with pytest.raises(hg.BadInput, match="no estimate"):
        study.refit(Rule(1))
    assert study.refit(Rule(0)).rows == 500


def test_a_refit_that_fails_retires_nothing():
    study = seal()
    study.test.evaluate(Rule(-1))
    with pytest.raises(MemoryError):
        study.refit(Rule(-1))
    assert not holdout_of(study)["retired"]
    assert not study.report().to_dict()["estimate"]["refitted"]


def test_unseeded_folds_change_no_finding_when_the_script_runs_again():
    def script():
        study = seal()
        study.run("tree").cross_validate(tree(), cv=KFold(5, shuffle=True))
        study.test.evaluate(fitted(study))
        study.refit(tree(), run=study.best())
        return findings(study).keys() - {"overfit"}

    assert script() == script()


def test_refit_needs_the_transform_of_its_look():
    study = seal()
    study.test.evaluate(fitted(study), transform=lambda X: X * 2)
    with pytest.raises(hg.BadInput, match="is transform= the same"):
        study.refit(tree())


def test_the_refitted_estimator_on_new_features_is_another_model():
    study = seal()
    study.test.evaluate(LogisticRegression().fit(*study.train))
    study.refit(LogisticRegression())
    study.test.allow_reuse(reason="a new feature")
    study = seal(people().assign(d=lambda f: f.a**2))
    with quietly():
        study.test.evaluate(LogisticRegression().fit(*study.train))
    assert "trained-on-holdout" not in findings(study)


def test_a_later_week_of_the_same_customers_is_new_data():
    def week(number):
        now = people(seed=number, first_id=1000 * number)
        return people(seed=9).assign(id=now.id, spend=now.a, y=now.y)

    assert seal(week(0)).add_holdout("next", week(1)).rows == 500
    assert seal(week(2), name="later").test.looks == 0


def test_the_same_features_with_other_labels_are_new_data():
    first = people().drop(columns="id").assign(y=people(seed=1).a)
    assert (
        hg.seal("s", first, "y").add_holdout("next", first.assign(y=people(seed=2).a)).rows == 500
    )
