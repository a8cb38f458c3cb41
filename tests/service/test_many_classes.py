"""Looks with large tables of probabilities, which are read in blocks and never copied whole."""

import http.client
import logging
import time
import tracemalloc

import numpy as np
import pytest
from scipy import special

import holdout_guard as hg
from holdout_guard.client import messages
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics import probabilities
from holdout_guard.server import large_requests
from holdout_guard.service.recording import query_digests
from tests.servers import Browser

pytestmark = pytest.mark.filterwarnings("ignore::holdout_guard.GuardWarning")
ROWS, CLASSES = 900, 30


def sealed(rows=ROWS, classes=CLASSES, **options):
    """A study whose first feature is near its label."""
    random = np.random.default_rng(0)
    y = random.permutation(2 * rows) % classes
    X = np.c_[y + random.normal(size=len(y)), random.normal(size=len(y))]
    return hg.seal("s", X, y, test_size=rows, task="multiclass", policy="counted", **options)


def guess(X, shift=0.0, dtype=np.float32, classes=CLASSES):
    closeness = np.exp(-np.abs(X[:, :1] + shift - np.arange(classes)))
    return (closeness / closeness.sum(axis=1, keepdims=True)).astype(dtype)


@pytest.fixture
def all_tables_are_large(monkeypatch):
    monkeypatch.setattr(probabilities, "LARGE_CELLS", 0)
    monkeypatch.setattr(probabilities, "_BLOCK_CELLS", 5000)


@pytest.mark.parametrize(
    ("metric", "dtype"),
    [("accuracy", np.float32), ("log_loss", np.float16), ("brier_score", np.float64)],
)
def test_a_large_table_gives_the_figures_of_a_small_one(metric, dtype, request, monkeypatch):
    def record(folder):
        monkeypatch.setenv("GUARD_STATE_DIR", f"{folder}/state")
        ledger = f"{folder}/ledger.db"
        study = sealed(metric=metric, key=np.arange(2 * ROWS)[::-1], ledger=ledger)
        X, more = study.test.features(), ["calibration_error", "roc_auc_ovr"]
        results = [
            study.test.score(proba=guess(X, 0.3, dtype), metrics=more),
            study.test.evaluate(lambda X: guess(X, 0, dtype), outputs="probabilities"),
            study.test.score_repeats(proba=[guess(X, shift, dtype) for shift in (0.1, 0.2)]),
            hg.load(ledger=ledger).test.score(proba=guess(X, 0.3, dtype)),
        ]
        (state,) = Ledger.open(ledger).history().holdouts.values()
        digests = [look.event.query_digest for look in state.looks]
        correction = state.correction(state.looks[0].scored[0].rules)
        shown = [(r.metrics, r.interval, r.replay) for r in results]
        return shown, digests, correction.optimism

    small = record("small")
    request.getfixturevalue("all_tables_are_large")
    assert record("large") == small
    assert [replay for *_, replay in small[0]] == [False, False, False, True]


def test_a_look_that_was_stored_as_a_plain_array_is_replayed(request):
    study = sealed()
    proba = guess(study.test.features())
    first = study.test.score(proba=proba)
    request.getfixturevalue("all_tables_are_large")
    again = hg.load().test.score(proba=proba)
    assert (again.replay, again.metrics) == (True, first.metrics)


def test_a_reused_buffer_changes_no_look(all_tables_are_large, store):
    study = sealed(metric="log_loss")
    X = study.test.features()
    buffer = guess(X)
    first = study.test.score(proba=buffer)

    def model(shift):
        def predict(X):
            buffer[:] = guess(X, shift)
            return buffer

        return predict

    assert study.test.evaluate_repeats([model(1), model(2)], outputs="probabilities").std > 0
    again = study.test.score(proba=guess(X))
    assert (again.replay, again.score) == (True, first.score)


def test_looks_need_little_more_memory_than_one_table():
    study = sealed(10_000, 600, metric="log_loss")
    tables = [guess(study.test.features(), shift, classes=600) for shift in (0, 0.5)]
    study.test.score(proba=tables[0])
    tracemalloc.start()
    try:
        replays = [study.test.score(proba=proba).replay for proba in tables[::-1]]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert replays == [False, True]
    assert peak < 2.5 * tables[0].nbytes


@pytest.mark.parametrize("source", ["array", "network"])
def test_logits_give_the_score_of_their_probabilities_without_a_further_table(source):
    study = sealed(10_000, 600, metric="log_loss")
    X = study.test.features()
    logits = -np.abs(X[:, :1] - np.arange(600)).astype(np.float32) / 50
    tensor = pytest.importorskip("torch").from_numpy(logits) if source == "network" else None
    study.test.score(proba=guess(X, classes=600))
    tracemalloc.start()
    try:
        if tensor is None:
            result = study.test.score(logits=logits)
        else:
            result = study.test.evaluate(lambda X: tensor, outputs="logits")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * logits.nbytes  # The stored probabilities take twice the logits' bytes.
    with study.test.open(reason="to check the score") as opened:
        proba = special.softmax(logits.astype(np.float64), axis=1)
        expected = -np.log(proba[np.arange(len(proba)), opened.y]).mean()
    assert result.score == pytest.approx(expected, rel=1e-13)


def test_the_signs_of_a_sketch_are_those_that_witness_files_rest_on():
    numbers = np.random.default_rng(0).normal(size=300_002)
    signs = np.random.RandomState(0).randint(2, size=(4, len(numbers) + 1), dtype=np.int8) * 2 - 1
    blocks = (block[None] for block in np.array_split(numbers, 7))
    sums = query_digests._signed_sums(blocks, len(numbers) + 1)
    assert sums == pytest.approx(signs[:, 1:] @ numbers / np.sqrt(len(numbers) + 1), abs=1e-12)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_served_look_with_attached_tables_is_the_owners_look(served, is_large, request):
    if is_large:
        request.getfixturevalue("all_tables_are_large")
    owner, ada = sealed(metric="log_loss"), served.load("ada")
    results = []
    for study in (ada, owner):
        X = study.test.features()
        repeats = [guess(X, 0.1), guess(X, 0.2, np.float64)]
        results += [study.test.score(proba=guess(X)), study.test.score_repeats(proba=repeats)]
    assert [result.replay for result in results] == [False, False, True, True]
    assert results[0].score == pytest.approx(results[2].score, abs=0.01)


def test_attached_tables_past_a_limit_or_cut_short_are_refused(served, monkeypatch):
    owner, ada = sealed(), Browser(served.url, served.token("ada"))

    def send(body=None, length=None):
        headers = {"Content-Type": messages.WITH_TABLES}
        headers |= {"Content-Length": str(length)} if length else {}
        return ada.request("POST", "api/looks", headers, body=body)

    def body(offset):
        table = f'{{"dtype": "<f4", "columns": {CLASSES}, "offset": {offset}}}'
        message = f'{{"predictions": {{"values": {[0] * ROWS}, "proba": {table}}}}}\n'
        return message.encode() + bytes(offset) + np.full((ROWS, CLASSES), 1 / 30, "<f4").tobytes()

    assert send(length=messages.MOST_BYTES_WITH_TABLES + 1).status == 413
    one_row_more = body(0) + body(0)[-4 * CLASSES :]
    assert [send(each).status for each in (body(0)[:-4], body(4), one_row_more)] == [400] * 3
    with monkeypatch.context() as patch:
        patch.setattr(large_requests, "MOST_WAITING_BYTES", 1000)
        assert send(length=2000).status == 429
        patch.setattr(messages, "MOST_BYTES_WITH_TABLES", 1000)
        study = served.load("ada")
        with pytest.raises(hg.BadInput, match="a server takes at most 1,000"):
            study.test.score(proba=guess(study.test.features()))
    assert owner.test.looks == 0
    assert send(body(0)).status == 200


@pytest.mark.parametrize("media_type", [messages.WITH_TABLES, "application/json"])
def test_an_upload_that_is_broken_off_is_logged_as_bad_input(served, media_type, caplog):
    sealed()
    headers = {
        "Authorization": f"Bearer {served.token('ada')}",
        "Content-Type": media_type,
        "Content-Length": "1000",
    }
    with caplog.at_level(logging.INFO, large_requests.log.name):
        connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
        connection.request("POST", "/api/looks", b"{", headers)
        connection.close()
        deadline = time.monotonic() + 30
        while "POST /api/looks" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.02)
    assert "POST /api/looks 400" in caplog.text
