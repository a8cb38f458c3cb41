"""Long texts and large arrays are handled in pieces, with the results that whole ones give."""

import io

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

import holdout_guard as hg
from holdout_guard.data import fingerprints
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.files import delimited, texts
from holdout_guard.data.sources import containers, long_texts, serialization
from holdout_guard.service import column_chunks

ODD = ["", None, "7", "1.50", "NA", "2024-01-31", "é" * 300, "1" * 300, "same" * 90, "same" * 90]


def documents(count=700):
    random = np.random.default_rng(0)
    return [" ".join(map(str, random.integers(999, size=60))) + "." for _ in range(count)]


@pytest.mark.parametrize("extra", [[], ["a\0b", "a\0c"]])
@pytest.mark.parametrize(
    "frame_of",
    [
        lambda cells: pd.DataFrame({"text": pd.Series(cells, dtype=object)}),
        lambda cells: pd.DataFrame({"text": pd.Series(cells, dtype="string[pyarrow]")}),
        lambda cells: pl.DataFrame({"text": cells}),
    ],
)
def test_long_texts_have_the_fingerprints_of_any_texts(frame_of, extra, monkeypatch):
    X = frame_of(documents() + ODD + extra)
    rows = RowSet(X, np.random.default_rng(1).integers(2, size=len(X)))

    def found():
        by_row = fingerprints.row_fingerprints(X).tolist()
        return by_row, fingerprints.fingerprints_of("s", "y", rows)

    assert long_texts.are_long_texts(X["text"])
    in_batches = found()
    monkeypatch.setattr(long_texts, "is_in_arrow", lambda _: False)
    monkeypatch.setattr(long_texts, "_FEWEST_ROWS", 10**9)
    assert found() == in_batches


@pytest.mark.parametrize("count", [0, 15, 16, 17, 2**16 - 1, 2**16, 300_000])
def test_pieces_add_up_to_plain_messagepack(count):
    cells, array = list(map(str, range(count))), np.asfortranarray(np.ones((count, 2)).cumsum(0))
    np.save(saved := io.BytesIO(), np.ascontiguousarray(array))
    plain = {"a": ["list", cells], "b": ["ndarray", ["npy", saved.getvalue()]]}
    assert serialization.pack({"a": cells, "b": array}) == msgspec.msgpack.encode(plain)


@pytest.mark.parametrize("rows", [[], [5], [0, 1, 2], [650, 3, 3, 120, -1], list(range(0, 700, 7))])
def test_rows_of_much_text_are_taken_as_pandas_takes_them(rows, monkeypatch):
    kinds = pd.Categorical(["a", "b"] * 350)
    frame = pd.DataFrame({"text": pd.Series(documents(), dtype="string"), "kind": kinds, "n": 1})
    monkeypatch.setattr(containers, "_STRETCH", 64)
    monkeypatch.setattr(containers, "_MUCH_TEXT_BYTES", 0)
    for data in (frame, frame.text, frame.set_index(["kind", "n"])):
        taken = containers.take(data, np.array(rows, np.intp))
        packed = serialization.pack({"X": taken})
        assert packed == serialization.pack({"X": data.take(rows)})
        assert serialization.unpack(packed)["X"].equals(taken)


def test_a_file_of_many_blocks_gives_the_rows_of_a_small_one(monkeypatch):
    cells = [*documents(), " padded ", "e\u0301", "", "NA", "two\nlines"]
    pd.DataFrame({"text": cells, "y": np.arange(len(cells)) % 2}).to_csv("texts.csv", index=False)
    whole = hg.seal("s", "texts.csv", "y")
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(texts, "_BATCH_BYTES", 3000)
    in_blocks = hg.seal("s", "texts.csv", "y")
    assert in_blocks._session.backend.sealed == whole._session.backend.sealed


def test_a_seal_that_runs_out_of_memory_says_so_and_writes_nothing(monkeypatch, project):
    def fail(_):
        raise MemoryError

    data = documents(), np.arange(700) % 2
    with monkeypatch.context() as patch:
        patch.setattr(column_chunks, "encrypt_pieces", fail)
        with pytest.raises(hg.LedgerError, match="not enough memory to seal") as caught:
            hg.seal("s", *data)
    assert isinstance(caught.value, MemoryError)
    assert not (project / ".guard/ledger.db").exists()
    assert hg.seal("s", *data).test.rows == 140
