import numpy as np
import pandas as pd
import pytest

import holdout_guard as hg
from tests.cases import findings, fitted, people, quietly, seal


def sides(study):
    return study.train[0], study.test.features(), study.reserve.features()


def test_sizes_are_shares_of_all_rows_and_classes_keep_their_shares():
    frame = people(891)
    parts = sides(seal(frame, reserve_size=0.1))
    assert list(map(len, parts)) == [622, 179, 90]
    assert sorted(pd.concat(parts).index) == list(frame.id)
    for part in parts:
        assert abs(frame.y[part.index].sum() - frame.y.mean() * len(part)) <= 1


def test_a_size_may_be_a_row_count():
    assert seal(test_size=np.int64(37)).test.rows == 37


def test_the_default_split_is_the_same_on_every_machine():
    plain = hg.seal("s", np.arange(20), np.arange(20) % 2)
    assert plain.test.features().tolist() == [2, 9, 12, 17]


def test_with_a_key_a_shuffled_source_draws_the_same_split():
    first = seal(ledger="one.db").test.features().index
    again = seal(people().sample(frac=1, random_state=1), ledger="two.db").test.features().index
    assert sorted(first) == sorted(again)


def test_groups_stay_whole_in_the_split_the_folds_and_the_validation_split():
    study = seal(people().assign(g=lambda f: f.id % 50), groups="g", reserve_size=0.1)
    train, test, reserve = (set(part.g) for part in sides(study))
    assert (len(train), len(test), len(reserve), len(train | test | reserve)) == (35, 10, 5, 50)
    X, y = study.train
    assert study.groups.equals(X.g)
    for fit, held in study.cv().split(X, y):
        assert not set(X.g.iloc[fit]) & set(X.g.iloc[held])
    X_fit, X_val, y_fit, y_val = study.validation_split()
    assert not set(X_fit.g) & set(X_val.g)
    assert (len(X_fit), len(X_val), len(y_fit), len(y_val)) == (280, 70, 280, 70)
    for fit, held in study.cv(3).split(X_fit, y_fit):
        assert not set(X_fit.g.iloc[fit]) & set(X_fit.g.iloc[held])


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", None])
def test_time_puts_the_test_set_after_training_and_the_reserve_last(spelling):
    frame = people().assign(t=lambda f: f.id // 7).sample(frac=1, random_state=0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.t, unit="D")
    frame["day"] = days.dt.strftime(spelling) if spelling else days
    study = seal(frame, time="day", reserve_size=0.1)
    train, test, reserve = sides(study)
    assert train.t.is_monotonic_increasing
    assert train.t.max() < test.t.min() <= test.t.max() < reserve.t.min()
    for fit, held in study.cv().split(train):
        assert train.t.iloc[fit].max() < train.t.iloc[held].min()
    X_fit, X_val, *_ = study.validation_split()
    assert X_fit.t.max() < X_val.t.min()


def test_groups_that_reach_into_the_test_sets_time_lose_those_rows():
    frame = people().assign(g=lambda f: f.id // 5, t=lambda f: f.id // 5 + f.id % 5)
    with pytest.warns(hg.GuardWarning, match="10 rows withheld"):
        study = seal(frame, groups="g", time="t")
    train, test = study.train[0], study.test.features()
    assert train.t.max() < test.t.min()
    assert not set(train.g) & set(test.g)


def test_a_ready_made_split_is_kept_with_each_sides_dtypes():
    train, test = people(300), people(100, 1, 300).astype({"c": "float32"})
    study = seal(train, test_data=test[test.columns[::-1]], reserve_size=40)
    assert list(study.test.features().index) == list(test.id)
    assert study.test.features().dtypes.to_dict() == {
        "a": "float64",
        "b": "float64",
        "c": "float32",
    }
    assert (len(study.train[0]), study.reserve.rows) == (260, 40)


def test_a_ready_made_split_is_checked_for_shared_groups_and_the_future():
    frame = people().assign(g=lambda f: f.id % 20, t=lambda f: -f.id)
    study = seal(frame[:400], test_data=frame[400:], groups="g", time="t")
    assert findings(study) == {"groups-across-split": "error", "future-in-training": "error"}


def test_a_class_with_one_member_stays_in_training():
    frame = people().assign(y=lambda f: np.where(f.id == 7, "rare", f.y.astype(str)))
    with pytest.warns(hg.GuardWarning, match=r"one member only.*'rare'"):
        study = seal(frame)
    assert "rare" in set(study.train[1])
    assert len(study.run().cross_validate(fitted(study))["accuracy"].folds) == 5
    assert study.test.evaluate(fitted(study)).confusion.labels == ("0", "1", "rare")


def test_a_repeated_index_is_ordinary():
    frame = people().set_axis(np.arange(500) % 7)
    study = hg.seal("s", frame, "y")
    X = study.test.features()
    result = study.test.score(pd.Series(fitted(study).predict(X), index=X.index))
    assert result.score > 0.6


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([0, 1], {}, ("binary", "accuracy", 1)),
        ([True, True, False], {}, ("binary", "accuracy", True)),
        (["Yes", "Yes", "No"], {}, ("binary", "accuracy", "Yes")),
        ([1, 1, 2], {}, ("binary", "accuracy", 2)),
        (["ham", "spam", "spam"], {}, ("binary", "accuracy", "ham")),
        (["ham", "spam", "spam"], {"positive": "spam"}, ("binary", "accuracy", "spam")),
        ([0, 1], {"costs": {"fp": 1, "fn": 5}}, ("binary", "mean_cost", 1)),
        ([3, 4, 5], {}, ("multiclass", "accuracy", None)),
        ([3, 4, 5], {"metric": "neg_mean_absolute_error"}, ("regression", "mae", None)),
        (range(30), {}, ("regression", "rmse", None)),
        (range(30), {"task": "multiclass"}, ("multiclass", "accuracy", None)),
        ([0.5, 1.5, 2.0], {}, ("regression", "rmse", None)),
    ],
)
def test_task_metric_and_positive_class_follow_from_the_labels(labels, options, expected):
    report = seal(people(300).assign(y=np.resize(list(labels), 300)), **options).report().to_dict()
    assert (report["task"], report["metric"], report["positive"]) == expected


SECRET = "Wilhelmina"
FRAME = people(100).assign(who=SECRET)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "Y"}, "Did you mean 'y'"),
        ({"key": "ID"}, "Did you mean 'id'"),
        ({"target": [0, 1] * 10}, "20 values, but the data has 100 rows"),
        ({"target": [None, *[0, 1, 1] * 33]}, "label is missing in 1 of the 100"),
        ({"target": [" ", *["a", "b", "b"] * 33]}, "label is missing in 1 of the 100"),
        ({"groups": [None, *range(99)]}, "The group is missing in 1 of the 100"),
        ({"target": np.ones((100, 2))}, "one value a row"),
        ({"target": np.ones(100)}, "same value in every row"),
        ({"target": [1, "a"] * 50}, "mixes text and numbers"),
        ({"target": [np.inf, *range(99)]}, "finite numbers"),
        ({"target": FRAME.y[::-1]}, "index in another order"),
        ({"key": "who"}, "repeats it in 99 rows"),
        ({"groups": "y"}, "the target"),
        ({"groups": "who"}, "1 group, too few"),
        ({"time": "who"}, "not numbers or dates"),
        ({"time": ["01/02/2020", "02/01/2020"] * 50}, "day-first or month-first"),
        ({"time": np.ones(100)}, "1 distinct instant"),
        ({"test_size": 0}, "the test set empty"),
        ({"test_size": 100}, "the training rows empty"),
        ({"test_size": 0.6, "reserve_size": 0.4}, "the training rows empty"),
        ({"test_size": 1.5}, "share below 1"),
        ({"test_size": 0.2, "test_data": FRAME}, "not both"),
        ({"test_data": FRAME.drop(columns="a")}, r"lacks \['a'\]"),
        ({"test_data": FRAME.assign(y=FRAME.y.astype(str))}, "spelt differently"),
        ({"test_data": FRAME, "key": "id"}, "repeats it in 100 rows"),
        ({"data": FRAME[:0]}, "no rows"),
        ({"data": {"y": [0, 1]}}, "not dict"),
        ({"data": "absent.csv"}, "Cannot read absent.csv"),
        ({"data": FRAME.to_numpy()}, "no named columns"),
        ({"name": ""}, "name must be text"),
        ({"seed": -1}, "seed must be"),
        ({"policy": "twice"}, '"once", "counted" or "ladder"'),
        ({"policy": "once", "max_looks": 3}, "allows one look"),
        ({"max_looks": 0}, "from 1"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": "mean_cost"}, "needs costs"),
        ({"task": "regresion"}, "Did you mean 'regression'"),
        ({"positive": "1"}, "not a class"),
        ({"costs": {"fp": 1}}, "costs must be"),
        ({"goal": 80}, "between 0 and 1"),
        ({"resplit": True}, "a reason"),
        ({"ledger": ":memory:"}, "would forget"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing_behind(arguments, message, project):
    with pytest.raises(hg.BadInput, match=message) as raised:
        hg.seal(**{"name": "s", "data": FRAME, "target": "y"} | arguments)
    assert SECRET not in str(raised.value)
    assert not (project / ".guard").exists()


def test_labels_in_another_letter_case_are_bad_input_in_a_ready_made_test_set():
    frame = people().assign(y=lambda f: f.y.map({0: "no", 1: "yes"}))
    with pytest.raises(hg.BadInput, match="spelt differently"):
        seal(frame[:400], test_data=frame[400:].replace({"yes": "Yes."}))


def test_a_column_that_looks_like_a_date_gets_one_hint():
    frame = people().assign(day=pd.date_range("2020", periods=500))
    with pytest.warns(hg.GuardWarning, match='time="day"'):
        seal(frame)
    seal(frame)
    with pytest.raises(hg.SealConflict, match="after the training rows in time"):
        seal(frame, time="day")


def test_duplicates_across_the_split_are_found_and_can_be_kept_together():
    frame = people().drop(columns="id").assign(d=people(seed=1).a, e=people(seed=1).b)
    frame = pd.concat([frame, frame[:150]])
    study = hg.seal("s", frame, "y", group_duplicates=False)
    X, _ = study.train
    test = study.test.features()
    twins = test.index.isin(X.index)
    model = fitted(study, None)
    study.test.evaluate(model)
    others = (model.predict(test) == people().y[test.index])[~twins].mean()
    (message,) = [f["message"] for f in study.report().to_dict()["findings"] if "dupl" in f["code"]]
    assert f"{twins.sum()} of the 130 rows" in message
    assert f"Without them accuracy is {others:.3f}" in message
    assert study.test.looks == 1

    with quietly():
        study = hg.seal("s", frame, "y", group_duplicates=True, resplit="duplicates")
    X, y = study.train
    assert not study.test.features().index.isin(X.index).any()
    assert all(not X.index[held].isin(X.index[fit]).any() for fit, held in study.cv().split(X, y))
    assert "duplicates-across-split" not in findings(study)


def test_a_glance_at_a_seeded_sample_does_not_show_the_test_set():
    frame = people().assign(y=lambda f: f.a)
    sealed = hg.seal("s", frame, "y").test.features().index
    assert frame.sample(100, random_state=0).index.isin(sealed).sum() < 35


def test_with_a_key_a_few_dropped_rows_hardly_change_a_new_draw():
    first = seal(ledger="one.db").test.features().index
    assert seal(people()[5:], ledger="two.db").test.features().index.isin(first).mean() > 0.95


def test_a_row_number_does_not_hide_duplicates():
    frame = people().drop(columns="id").assign(d=people(seed=1).a, e=people(seed=1).b)
    frame = pd.concat([frame, frame[:150]]).assign(n=range(650))
    study = hg.seal("s", frame, "y", group_duplicates=False)
    assert "duplicates-across-split" in findings(study)
