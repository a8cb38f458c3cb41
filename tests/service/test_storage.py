"""What versions of the data and predictions take up, and that all comes back as it was."""

import hashlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import holdout_guard as hg
from holdout_guard.data.sources import serialization
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from tests.cases import fitted, guesses, people, seal
from tests.service.test_purge import contents

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 12))).add_prefix("x")
Y = (TABLE.x0 > 0).to_numpy() * 1


def stored_bytes(store):
    return store.sql("SELECT sum(length(data)) FROM blobs")[0][0]


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, pl.from_pandas])
def test_a_further_feature_takes_the_room_of_one_column(form, store):
    sizes = []
    for width in (10, 11, 12):
        study = hg.seal("s", form(TABLE.iloc[:, :width]), Y, key=np.arange(6000))
        sizes.append(stored_bytes(store))
    assert max(np.diff(sizes)) < TABLE.x0.nbytes + 8000
    both = np.concatenate([hg.load().train[0], study.test.features()])
    assert sorted(both.tolist()) == sorted(TABLE.to_numpy().tolist())


@pytest.mark.parametrize("rows", [100, 6000])  # Its columns share a bundle, or have one each.
def test_a_purge_destroys_a_dropped_column_and_a_blanked_cell_and_no_other(rows, store, guard):
    frame = TABLE[:rows].assign(y=Y[:rows], id=range(rows))
    seal(frame, policy="counted").test.evaluate(lambda X: (X.x0 > 0) * 1)
    seal(frame := frame.assign(note=[f"note {n};" for n in range(rows)]))
    frame = frame.drop(columns="x5").assign(note=frame.note.replace("note 7;", ""))
    before = seal(frame).train[0]
    erased = [b"note 7;", *(value.tobytes() for value in TABLE.x5[:50].to_numpy())]
    held = contents(store)
    assert all(value in held for value in erased)
    guard("purge", "--yes")
    held = contents(store)
    assert not any(value in held for value in erased)
    guard("verify")
    guard("copy", "whole.db")
    guard("copy", "--no-data", "bare.db")
    for ledger in (None, "whole.db"):
        pd.testing.assert_frame_equal(hg.load(ledger=ledger).train[0], before)
    guard("verify", "--ledger", "bare.db")
    with pytest.raises(hg.LedgerError, match="without data"):
        hg.load(ledger="bare.db").test.features()
    # The first look's labels are still stored, but not its rows.
    assert "viewed twice" in hg.load().test.evaluate(lambda X: (X.x1 > 0) * 1).stamp
    again = seal(frame.assign(x5=TABLE.x5[:rows])).train[0]
    assert again.x5.tolist() == TABLE.x5[again.index].tolist()


def test_verify_misses_no_column(store, guard):
    hg.seal("s", TABLE, Y)
    column = Ledger.open(None).history().seals["s"][0].version.train.chunks[3]
    store.drop_triggers()
    store.sql("UPDATE blobs SET data = substr(data, 2) WHERE digest = :digest", digest=column)
    assert "do not match their hash" in guard("verify", code=1).output


def test_rows_are_known_by_the_bytes_that_released_ledgers_have():
    frame = pd.DataFrame(np.arange(60).reshape(5, 12)).astype({1: "f4", 2: bool, 3: "M8[s]"})
    packed = serialization.pack({"X": frame, "y": np.arange(6.0).reshape(3, 2).T})
    assert hashlib.sha256(packed).hexdigest()[:16] == "214eecbc6a6bbc51"


@pytest.mark.parametrize(
    "model", [LogisticRegression(), GaussianNB(), RandomForestClassifier(7, max_depth=3)], ids=str
)
def test_out_of_fold_predictions_take_under_12_bytes_a_row(model, store):
    study = seal(people(5000))
    before = stored_bytes(store)
    study.run().cross_validate(model)
    assert stored_bytes(store) - before < 12 * 4000


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_predictions_come_back_bit_for_bit(rows):
    random = np.random.default_rng(0)
    proba = random.choice([np.nan, np.inf, -0.0, 0, 1, 1e-300, 0.3, 0.7, -5], (rows, 2))
    ids = random.integers(-(2**63), 2**63 - 1, rows)
    own = Predictions(ids.astype("i2"), proba, proba[:, 0].astype("f4"), ids.astype(str))
    packed = RowPredictions(ids, own, Predictions(proba > 0), np.c_[ids, ids, ids]).pack()
    back = RowPredictions.unpack(packed)
    pairs = [
        (ids, back.rows),
        (proba > 0, back.baseline.values),
        (np.c_[ids, ids, ids], back.y_true),
    ]
    for name in ("values", "proba", "decision_values", "answers"):
        pairs.append((getattr(own, name), getattr(back.predictions, name)))
    for old, new in pairs:
        assert (old.dtype, old.shape, old.tobytes()) == (new.dtype, new.shape, new.tobytes())


def test_a_further_look_and_a_run_take_few_transactions(monkeypatch):
    study, made = seal(policy="counted"), []
    kind = type(study._backend.records().database)
    writing, reading = kind.writing, kind.reading
    predictions = guesses(study.test, 0)
    study.test.evaluate(fitted(study))
    for seed in range(1, 11):  # Until the optimism is no longer estimated anew for each look.
        study.test.score(guesses(study.test, seed))
    monkeypatch.setattr(kind, "writing", lambda self: made.append(True) or writing(self))
    monkeypatch.setattr(kind, "reading", lambda self: made.append(False) or reading(self))
    study.test.score(predictions)
    # The last read of each is the check for errors that clones must be told of.
    assert made == [False, False, True, False, False, True, False]
    made.clear()
    study.run().log_cv([0.5, 0.6])
    assert made == [True, False, True, False]


def test_decision_values_keep_the_name_that_released_ledgers_store():
    given = Predictions(np.array([0, 1]), decision_values=np.array([-1.5, 2.0]))
    packed = RowPredictions(np.arange(2), given, baseline=given).pack()
    assert {"margin", "baseline_margin"} <= set(serialization.unpack(packed))
    read = RowPredictions.unpack(packed)
    assert read.predictions.decision_values.tolist() == [-1.5, 2.0]
    assert read.baseline.decision_values.tolist() == [-1.5, 2.0]
