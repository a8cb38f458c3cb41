"""A seal knows its rows in every study of the ledger, and unrelated tables stay unrelated."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import holdout_guard as hg
from holdout_guard.data.sources import serialization
from holdout_guard.ledger.storage.blobs import encrypt
from holdout_guard.service import row_index, stored_rows

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
NEVER = "Test set never viewed."
with_and_without_a_key = pytest.mark.parametrize("key", ["id", None])


def table(count, seed, key="id"):
    """Rows whose index is their id, so that they can be followed with and without a key."""
    random = np.random.default_rng(seed)
    ids = seed * 10_000 + np.arange(count)
    frame = pd.DataFrame(random.normal(size=(count, 4)), columns=list("abcd"), index=ids)
    frame["y"] = (frame.a + random.normal(size=count) > 0) * 1
    return frame.assign(id=ids) if key else frame


def guess(holdout, seed=0):
    return holdout.score(np.random.default_rng(seed).integers(0, 2, holdout.rows))


def trained(study):
    return set(study.train[0].index)


def sealed(study):
    return set(study.test.features().index)


@with_and_without_a_key
def test_a_test_set_keeps_its_looks_beside_other_training_rows(key):
    options = {"test_data": table(200, 0, key), "key": key}
    first = hg.seal("a", table(800, 1, key), "y", policy="counted", **options)
    for seed in range(3):
        guess(first.test, seed)
    second = hg.seal("b", table(800, 2, key), "y", **options)
    assert "3 times" in second.test.stamp
    assert len(trained(second)) == 800
    with pytest.raises(hg.HoldoutSpent):
        guess(second.test, 3)


def test_another_study_cannot_give_viewed_rows_a_larger_budget():
    options = {"test_data": table(200, 0), "key": "id"}
    guess(hg.seal("a", table(800, 1), "y", max_looks=2, **options).test)
    with pytest.raises(hg.SealConflict, match="viewed under the policy counted"):
        hg.seal("b", table(800, 2), "y", policy="counted", **options)
    test = hg.seal("b", table(800, 2), "y", max_looks=2, **options).test
    assert "twice" in guess(test, 1).stamp
    test.allow_reuse(reason="one more idea")
    assert "3 times" in guess(test, 2).stamp


def test_a_clone_cannot_give_viewed_rows_a_larger_budget():
    guess(hg.seal("a", table(800, 1), "y", key="id").test)
    Path(".guard/ledger.db").unlink()
    with pytest.raises(hg.SealConflict, match="viewed under the policy once"):
        hg.seal("a", table(800, 1), "y", key="id", policy="counted")


def test_a_look_without_an_author_does_not_lift_the_limit_of_the_others(project):
    test = hg.seal("a", table(800, 1), "y", key="id", max_looks=2).test
    guess(test, 0)
    guess(test, 1)
    Path(".guard/ledger.db").unlink()
    for file in (Path(".guard/witness.jsonl"), project.parent / "state/witness.jsonl"):
        lines = [json.loads(line) for line in file.read_text().splitlines()]
        first_look = next(line["token"] for line in lines if "token" in line)
        for line in lines:
            if line.get("token") == first_look:
                del line["who"]
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(hg.SealConflict, match="viewed under the policy counted"):
        hg.seal("a", table(800, 1), "y", key="id", max_looks=5)


def test_a_keyed_test_set_keeps_its_looks_with_rescaled_features():
    guess(hg.seal("a", table(800, 1), "y", test_data=table(200, 0), key="id").test)
    train, test = (t.assign(a=t.a * 2, b=t.b + 1) for t in (table(800, 2), table(200, 0)))
    assert "viewed once" in hg.seal("b", train, "y", test_data=test, key="id").test.stamp


def test_a_test_set_of_few_distinct_values_keeps_its_looks():
    test, first, second = ((table(n, s, None) > 0) * 1 for n, s in ((200, 0), (800, 1), (700, 2)))
    guess(hg.seal("a", first, "y", test_data=test).test)
    assert "viewed once" in hg.seal("b", second, "y", test_data=test).test.stamp


@with_and_without_a_key
@pytest.mark.parametrize("count", [200, 3])
def test_a_second_study_hands_out_no_sealed_row(key, count):
    test = table(200, 0, key)
    first = hg.seal("a", table(800, 1, key), "y", test_data=test, key=key)
    with pytest.warns(hg.GuardWarning, match=f'{count} rows withheld: the study "a" has sealed'):
        second = hg.seal("b", pd.concat([table(800, 2, key), test[:count]]), "y", key=key)
    assert (trained(second) | sealed(second)).isdisjoint(test.index)
    assert first.test.stamp == second.test.stamp == NEVER


@with_and_without_a_key
@pytest.mark.parametrize("edit", [lambda f: f.assign(e=f.a * f.b), lambda f: f.assign(a=f.a * 3)])
def test_another_studys_rows_stay_out_of_training_after_an_edit(key, edit):
    test = table(200, 0, key)
    hg.seal("a", table(800, 1, key), "y", test_data=test, key=key)
    rows = pd.concat([table(800, 2, key), test])
    before = trained(hg.seal("b", rows, "y", key=key))
    assert trained(hg.seal("b", edit(rows), "y", key=key)) == before


@with_and_without_a_key
def test_a_second_study_seals_no_row_that_the_first_trains_on(key):
    first = hg.seal("a", table(800, 1, key), "y", key=key)
    rows = pd.concat([table(800, 2, key), table(800, 1, key)[:200]])
    second = hg.seal("b", rows, "y", key=key)
    assert sealed(second).isdisjoint(trained(first))
    assert trained(second).isdisjoint(sealed(first))
    assert second.test.stamp == NEVER


def test_a_test_set_of_another_studys_training_rows_says_so():
    hg.seal("a", table(800, 1), "y", test_data=table(200, 0), key="id")
    second = hg.seal("b", table(800, 2), "y", test_data=table(800, 1)[:100], key="id")
    assert "100 of its 100 rows were handed out" in second.test.stamp


def test_a_fresh_holdout_keeps_the_looks_of_another_study():
    guess(hg.seal("a", table(800, 1), "y", test_data=table(200, 0), key="id").test)
    fresh = hg.seal("b", table(800, 2), "y", key="id").add_holdout("external", table(200, 0))
    assert "viewed once" in fresh.stamp


def test_a_resplit_hands_out_no_row_that_another_study_still_has_sealed():
    first = hg.seal("a", table(500, 1), "y", key="id")
    second = hg.seal("b", table(500, 1), "y", key="id", resplit="another question")
    assert sealed(second) != sealed(first)
    assert trained(second).isdisjoint(sealed(first))


def test_row_numbers_as_keys_link_no_studies():
    first, second = (table(500, seed).assign(id=range(500)) for seed in (1, 2))
    guess(hg.seal("a", first, "y", key="id").test)
    study = hg.seal("b", second, "y", key="id")
    assert (len(trained(study)), study.test.stamp) == (400, NEVER)


@pytest.mark.parametrize("shuffled", [False, True])
def test_cleaned_data_under_a_new_name_is_asked_about(shuffled):
    random = np.random.default_rng(0)
    raw = pd.DataFrame(
        {
            "age": random.integers(18, 80, 600),
            "visits": random.poisson(3, 600),
            "sex": random.choice(["f", "m"], 600),
            "fare": random.integers(5, 60, 600),
            "y": random.integers(2, size=600),
        }
    )
    hg.seal("raw", raw, "y")
    kept = raw[raw.visits < 7]
    kept = kept.sample(frac=1, random_state=0) if shuffled else kept
    X = pd.get_dummies(kept.drop(columns="y"), dtype=float)
    clean = ((X - X.mean()) / X.std()).add_suffix("_z").assign(y=kept.y).reset_index(drop=True)
    with pytest.raises(hg.SealConflict, match=r"key=.*unrelated="):
        hg.seal("clean", clean, "y")
    assert '"raw"' in hg.seal("clean", clean, "y", unrelated="another clinic").test.stamp


def merged_tombstone(ledger, purged):
    """The tombstone that release 0.2.0 wrote, which does not say where a row was."""
    found = {name: [np.zeros(0, np.uint64)] for name in ("content", "keys", "sealed_keys")}
    for part, is_holdout in purged:
        hashes = row_index.RowHashes.of(stored_rows.features(ledger, part))
        found["content"].append(hashes.content)
        if hashes.keys is not None:
            found["sealed_keys" if is_holdout else "keys"].append(hashes.keys)
    return encrypt(serialization.pack({k: np.unique(np.concatenate(v)) for k, v in found.items()}))


@with_and_without_a_key
@pytest.mark.parametrize("case", ["same", "shuffled", "new name", "earlier release"])
def test_a_purge_changes_neither_the_sealed_rows_nor_the_budget(key, case, guard, monkeypatch):
    rows = table(300, 1, key)
    study = hg.seal("s", rows, "y", key=key)
    before, score = list(study.test.features().index), guess(study.test).score
    study.archive(reason="done")
    if case == "earlier release":
        monkeypatch.setattr(row_index, "tombstone_for", merged_tombstone)
    guard("purge", "--yes")
    rows = rows.sample(frac=1, random_state=0) if case == "shuffled" else rows
    study = hg.seal("t" if case == "new name" else "s", rows, "y", key=key)
    assert list(study.test.features().index) == before
    with pytest.raises(hg.HoldoutSpent):
        guess(study.test, 1)
    again = guess(study.test)
    assert (again.replay, again.score, again.stamp) == (True, score, "Test set viewed once.")


@with_and_without_a_key
def test_new_rows_are_kept_unseen_once_the_budget_is_spent(key):
    old, new = table(400, 1, key), table(100, 2, key)
    grown = pd.concat([old, new])
    guess(hg.seal("s", old, "y", key=key).test)
    for _ in range(2):
        ways_on = r"100 new rows kept unseen.*period=.*add_holdout.*train_on_new=True"
        with pytest.warns(hg.GuardWarning, match=ways_on):
            assert trained(hg.seal("s", grown, "y", key=key)).isdisjoint(new.index)
    assert sealed(hg.seal("s", grown, "y", key=key, period="next")) == set(new.index)


def test_new_rows_train_while_there_is_budget_or_on_request(guard):
    guess(hg.seal("s", table(400, 1), "y", key="id", max_looks=2).test)
    study = hg.seal("s", table(400, 1), "y")
    grown = pd.concat([table(400, 1), table(50, 2)])
    assert len(trained(hg.seal("s", grown, "y"))) == 370
    guess(study.test, 1)
    grown = pd.concat([grown, table(50, 3)])
    assert len(trained(hg.seal("s", grown, "y"))) == 370
    assert len(trained(hg.seal("s", grown, "y", train_on_new=True))) == 420
    pd.concat([grown, table(50, 4)]).to_csv("s.csv", index=False)
    assert "--train-on-new" in guard("seal", "s.csv", "--target", "y").output
    assert "470 training rows" in guard("seal", "s.csv", "--target", "y", "--train-on-new").output


def test_a_shuffled_index_with_distinct_labels_is_no_evidence():
    houses = table(1500, 0, None)
    hg.seal("houses", houses.assign(y=houses.a * 9000), "y")
    questions = pd.DataFrame({"q": [f"Why {n}?" for n in range(200)]})
    questions = questions.assign(a=[f"Since {n}" for n in range(200)]).sample(200, random_state=0)
    assert hg.seal("questions", questions, "a", task="freeform").test.stamp == NEVER


def test_once_contradicts_a_budget_of_five():
    study = hg.seal("s", table(100, 1), "y", key="id")
    with pytest.raises(hg.BadInput, match="max_looks"):
        study.add_holdout("new", table(50, 2), policy="once", max_looks=5)
    assert study.add_holdout("new", table(50, 2), max_looks=5).rows == 50


def unrelated_table(seed):
    """A table of mixed columns. Half have common column names, and a third a shuffled index."""
    random = np.random.default_rng(seed)
    count = int(random.choice([120, 150, 200]))
    columns = [
        random.normal(size=count),
        random.integers(18, 80, count),
        random.poisson(3, count),
        random.choice(list("nsew"), count),
    ]
    suffix = "" if seed % 2 else f"_{seed}"
    frame = pd.DataFrame({f"x{n}{suffix}": values for n, values in enumerate(columns)})
    signal = columns[0] + random.normal(size=count)
    frame["y"] = [signal > 0, signal > 1, signal, signal > 0][seed // 2 % 4] * 1
    return frame.sample(frac=1, random_state=seed) if seed % 3 == 0 else frame


def test_200_pairs_of_unrelated_tables_raise_at_most_two_questions(monkeypatch):
    """Each of 21 tables is compared in full with all earlier ones, which makes 210 pairs."""
    monkeypatch.setattr("holdout_guard.service.seal.identify._ALWAYS_COMPARED", 100)
    questions = 0
    for seed in range(21):
        rows = unrelated_table(seed)
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                study = hg.seal(f"s{seed}", rows, "y")
            except hg.SealConflict:
                questions += 1
                study = hg.seal(f"s{seed}", rows, "y", unrelated="generated apart")
        assert not [each for each in warned if "the study" in str(each.message)]
        assert len(study.train[1]) + study.test.rows == len(rows)
    assert questions <= 2
