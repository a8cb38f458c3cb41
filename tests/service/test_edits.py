"""After one look, the data is edited and sealed again. The split and the count must hold."""

import io
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets

import holdout_guard as hg
from tests.cases import findings, fitted, guesses, people, quietly, seal


def source():
    frame = people(300).assign(n=lambda f: f.id % 7, kind=lambda f: f.id % 3)
    frame.loc[frame.id % 11 == 0, "c"] = np.nan
    return frame


EDITS = {
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "sorted": lambda f: f.sort_values("a"),
    "columns reordered": lambda f: f[f.columns[::-1]],
    "int to float": lambda f: f.astype({"n": float, "id": float}),
    "float32": lambda f: f.astype({"a": "float32", "b": "float32"}),
    "category": lambda f: f.astype({"kind": "category"}),
    "csv round trip": lambda f: pd.read_csv(io.StringIO(f.to_csv(index=False))),
    "feature added": lambda f: f.assign(ab=f.a * f.b),
    "feature dropped": lambda f: f.drop(columns="n"),
    "feature imputed": lambda f: f.fillna({"c": 0.0}),
    "rescaled": lambda f: f.assign(**{c: f[c] * 3 - 1 for c in "abc"}),
    "labels recoded": lambda f: f.assign(y=f.y.map({0: "stay", 1: "leave"})),
    "labels swapped": lambda f: f.assign(y=1 - f.y),
    "rows dropped": lambda f: f[f.id % 40 > 0],
    "rows appended": lambda f: pd.concat([f, people(20, 1, 1000).assign(n=1, kind=1)]),
}


def sealed(frame, keyed, name="s"):
    """The ids ride along as the index, which recognition never reads."""
    if keyed:
        return hg.seal(name, frame, "y", key="id", train_on_new=True)
    return hg.seal(name, frame.set_index("id"), "y", train_on_new=True)


def viewed_once(study):
    study.test.score(np.resize(np.asarray(study.train[1]), study.test.rows))
    return list(study.train[0].index), list(study.test.features().index)


def assert_spent(study):
    assert study.test.looks == 1
    assert "viewed once" in study.test.stamp
    with pytest.raises(hg.HoldoutSpent):
        study.test.score(np.resize(np.asarray(study.train[1])[::-1], study.test.rows))


def assert_same_split(study, frame, train, test):
    present = set(frame.id)
    assert list(study.test.features().index) == [id_ for id_ in test if id_ in present]
    new = [id_ for id_ in frame.id if id_ >= 1000]
    kept = [id_ for id_ in train if id_ in present]
    assert list(study.train[0].index[: len(kept)]) == kept
    assert sorted(study.train[0].index[len(kept) :]) == sorted(new)


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_keeps_the_split_and_the_count(edit, keyed):
    train, test = viewed_once(sealed(source(), keyed))
    frame = EDITS[edit](source())
    study = sealed(frame, keyed)
    assert_same_split(study, frame, train, test)
    assert_spent(study)


@pytest.mark.parametrize("seed", range(6))
def test_with_a_key_every_mix_of_edits_works(seed):
    train, test = viewed_once(sealed(source(), True))
    random = np.random.default_rng(seed)
    frame = EDITS["rows appended"](source())
    for name in [name for name in EDITS if name not in ("rows appended", "labels swapped")]:
        frame = EDITS[name](frame) if random.random() < 0.6 else frame
    study = sealed(frame, True)
    assert_same_split(study, frame, train, test)
    assert_spent(study)


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("form", ["polars", "numpy"])
def test_another_container_keeps_the_split_and_the_count(form, keyed):
    study = sealed(source(), keyed)
    viewed_once(study)
    before = study.test.features().a.tolist()
    frame = source().sample(frac=1, random_state=0)
    X = frame.drop(columns=["id", "y"])
    X = pl.from_pandas(X) if form == "polars" else X.to_numpy()
    study = hg.seal("s", X, frame.y.to_numpy(), key=frame.id.to_numpy() if keyed else None)
    assert np.asarray(study.test.features())[:, 0].tolist() == before
    assert_spent(study)


def shuffled_within_classes(frame):
    return frame.sample(frac=1, random_state=0).sort_values("y", kind="stable")


def rescaled(frame):
    features = frame.columns.drop(["id", "y"])
    return frame.assign(
        **{c: (frame[c] - frame[c].mean()) / (frame[c].std() or 1) for c in features}
    )


def bundled(name):
    data = getattr(datasets, f"load_{name}")(as_frame=True)
    return data.data.assign(id=np.arange(len(data.data)) - 5000, y=data.target)


@pytest.mark.parametrize(
    ("frame", "edit"),
    [
        (bundled("iris"), rescaled),
        (bundled("iris"), lambda f: rescaled(shuffled_within_classes(f))),
        (bundled("digits"), lambda f: rescaled(EDITS["shuffled"](f))),
        (
            people(1000).assign(y=lambda f: (f.id % 50 == 0) * 1),
            lambda f: rescaled(EDITS["shuffled"](f)),
        ),
    ],
    ids=["iris", "iris within classes", "digits", "2% positives"],
)
def test_cases_that_fool_a_simple_matcher(frame, edit):
    _, test = viewed_once(sealed(frame, False))
    study = sealed(edit(frame), False)
    by_id = frame.set_index("id")
    assert (
        by_id.loc[study.test.features().index].to_numpy().tolist()
        == by_id.loc[test].to_numpy().tolist()
    )
    assert len(study.train[0]) + len(test) == len(frame)
    assert_spent(study)


@pytest.mark.parametrize(
    "edit",
    [
        lambda f: EDITS["rows appended"](EDITS["rows dropped"](f)),
        lambda f: rescaled(EDITS["rows dropped"](f)),
        lambda f: EDITS["shuffled"](f[["id", "y"]].assign(p=f.a + f.b, q=f.a - f.b)),
    ],
    ids=["dropped and appended", "rescaled and dropped", "every feature replaced"],
)
def test_what_cannot_be_recognised_is_withheld_or_a_conflict(edit):
    _, test = viewed_once(sealed(source(), False))
    try:
        with quietly():
            study = sealed(edit(source()), False)
    except hg.SealConflict as conflict:
        outcome = "key=" in str(conflict)
    else:
        outcome = not set(study.train[0].index) & set(test)
    assert outcome
    assert hg.load().test.looks == 1


@pytest.mark.parametrize("name", ["s", "other"])
def test_gaps_filled_in_every_column_and_then_rescaled_keep_the_split(name):
    frame = bundled("iris")
    frame.iloc[[3, 77], :4] = np.nan
    train, test = viewed_once(sealed(frame, False))
    with quietly():
        study = sealed(rescaled(frame.fillna(frame.median())), False, name)
    assert_same_split(study, frame, train, test)
    assert_spent(study)


def test_a_key_may_be_named_later():
    test = hg.seal("s", source(), "y").test.features().id
    frame = EDITS["shuffled"](source()[["id", "y"]].assign(other=1.5))
    assert list(seal(frame).test.features().index) == list(test)


def test_row_numbers_that_moved_are_no_key():
    frame = people().sort_values("y").assign(id=range(500))
    seal(frame)
    for moved in (EDITS["shuffled"](frame), shuffled_within_classes(frame)):
        with pytest.raises(hg.SealConflict, match="still belongs to the same row"):
            seal(moved.assign(id=range(500)))


@pytest.mark.parametrize("keyed", [True, False])
def test_dropped_sealed_rows_are_named_and_go_back_to_the_holdout(keyed):
    study = sealed(people(), keyed)
    model = fitted(study)
    first = study.test.evaluate(model)
    gone = study.test.features().index[:8]
    study = sealed(people().drop(gone), keyed)
    assert "92 of 100 sealed rows" in study.test.stamp
    assert findings(study)["holdout-changed"] == "warning"
    again = study.test.evaluate(model)
    assert (again.replay, again.score) == (True, first.score)
    study = sealed(people().assign(d=1.0), keyed)
    assert study.test.rows == 100
    assert not study.train[0].index.isin(gone).any()


def test_relabelled_sealed_rows_are_named():
    changed = seal().test.features().index[:3]
    frame = people().assign(y=lambda f: f.y.mask(f.id.isin(changed), 1 - f.y))
    assert "3 of 100 sealed rows changed label" in seal(frame).test.stamp
    assert "3 of 100" in seal(frame.assign(d=1)).test.stamp
    assert seal(people().assign(e=1)).test.stamp == "Test set never viewed."


def test_the_same_model_replays_after_the_labels_are_recoded():
    first = seal().test.evaluate(fitted(seal()))
    study = seal(EDITS["labels recoded"](people()))
    again = study.test.evaluate(fitted(study))
    assert (again.replay, again.metrics) == (True, first.metrics)
    assert study.report().to_dict()["positive"] == "leave"


def test_scores_on_another_scale_of_the_target_are_not_ranked_together():
    frame = people().assign(y=lambda f: np.exp(f.a))
    seal(frame).run("prices").log_cv([2.0, 3.0])
    study = seal(frame.assign(y=np.log(frame.y)))
    study.run("logs").log_cv([5.0, 6.0])
    assert hg.load().best().name == "logs"
    assert study.test.stamp == "Test set never viewed."


@pytest.mark.parametrize("job", ["groups", "time"])
def test_new_rows_of_a_sealed_group_or_time_are_withheld(job):
    frame = people().assign(g=lambda f: f.id // 10)
    study = seal(frame, **{job: "g"})
    trained, held = study.train[0].g.iloc[0], study.test.features().g.iloc[0]
    new = people(2, 1, 1000).assign(g=[trained, held])
    with pytest.warns(hg.GuardWarning, match=r"1 new row withheld.*add_holdout"):
        index = seal(pd.concat([frame, new])).train[0].index
    assert (1000 in index, 1001 in index) == (True, False)


@pytest.mark.parametrize("keyed", [True, False])
def test_rows_of_a_fresh_holdout_never_join_the_training_rows(keyed):
    new, newer = people(50, 1, 1000), people(10, 2, 2000)
    sealed(people(), keyed).add_holdout("spring", new if keyed else new.set_index("id"))
    with pytest.warns(hg.GuardWarning, match="50 rows withheld"):
        index = sealed(pd.concat([people(), new, newer]), keyed).train[0].index
    assert (index.isin(new.id).sum(), index.isin(newer.id).sum()) == (0, 10)


def test_a_study_object_keeps_its_columns_whatever_is_sealed_meanwhile():
    study = seal()
    seal(people().drop(columns="c").assign(d=1))
    assert list(study.test.features()) == list(study.train[0]) == ["a", "b", "c"]
    assert list(hg.load().test.features()) == ["a", "b", "d"]


def test_sealing_again_does_not_grow_the_ledger(project):
    seal()
    before = (project / ".guard/ledger.db").read_bytes()
    seal()
    assert (project / ".guard/ledger.db").read_bytes() == before


def test_a_script_in_a_subfolder_finds_the_ledger(project, monkeypatch):
    viewed_once(seal())
    (project / "notebooks").mkdir()
    monkeypatch.chdir(project / "notebooks")
    assert_spent(seal())


def test_ready_made_sides_cannot_be_swapped_but_twins_may_be_shuffled():
    frame = people(200).drop(columns="id")
    train, test = frame[:150], pd.concat([frame[150:], frame[:5]])
    study = hg.seal("s", train, "y", test_data=test)
    study.test.score(guesses(study.test, 0))
    before = study.test.features()
    for seeds in itertools.product(range(2), repeat=2):
        mixed = [
            f.sample(frac=1, random_state=s) for f, s in zip((train, test), seeds, strict=True)
        ]
        assert hg.seal("s", mixed[0], "y", test_data=mixed[1]).test.features().equals(before)
    assert hg.seal("s", train, "y").test.features().equals(before)
    with pytest.raises(hg.SealConflict, match="another side"):
        hg.seal("s", frame[50:], "y", test_data=frame[:50])


def test_one_doubtful_row_is_spoken_of_in_the_singular():
    frame = people().drop(columns="id")
    hg.seal("s", frame, "y")
    edited = frame.copy()
    edited.loc[7, ["a", "b", "c"]] += 0.5
    with pytest.warns(hg.GuardWarning, match="1 row withheld, since it could be a sealed row"):
        hg.seal("s", edited.drop(range(8, 40)).reset_index(drop=True), "y")
