"""The command itself: many clients at once, several servers, kills, and HTTPS."""

import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from urllib3.exceptions import HTTPError

import holdout_guard as hg
from tests.cases import guesses, people, seal
from tests.processes import started_python
from tests.servers import Browser, guard_serve, self_signed_certificate, source_of


@contextmanager
def killable_server():
    """As `guard_serve`, but with the libraries already imported."""
    with started_python("-m", "holdout_guard", "serve", "--port", 0) as program:
        yield program, program.first_line().removeprefix("Serving at ")


def look(client, predictions, route="looks", **more):
    return client.post(route, predictions={"values": predictions.tolist()}, **more)


def test_thirty_tokens_at_once_get_exactly_their_quotas_and_then_a_private_board(
    store, served, guard
):
    frame = people(1000)
    owner = seal(frame, reserve_size=0.2, policy="counted")
    names = [f"student-{n:02}" for n in range(30)]
    tokens = [served.token(name, max_looks=5) for name in names]
    truth = source_of(served.load(names[0]).reserve.features(), frame).y.to_numpy()
    noise = np.random.default_rng(0).random((30, len(truth)))
    entries = np.where(noise < 0.25, 1 - truth, truth)
    tries = [guesses(owner.test, seed) for seed in range(30 * 6)]
    with killable_server() as (_, second):
        urls = [served.url, second]
        with ThreadPoolExecutor(len(tries)) as pool:
            clients = (Browser(urls[n // 30 % 2], tokens[n % 30]) for n in range(len(tries)))
            statuses = np.array([a.status for a in pool.map(look, clients, tries)]).reshape(6, 30)
        for token, entry in zip(tokens, entries, strict=True):
            assert look(Browser(second, token), entry, "entries", holdout="reserve").json()["new"]
    assert np.sort(statuses, axis=0).T.tolist() == [[200] * 5 + [409]] * 30
    public = json.loads(guard("board", "--format", "json").stdout)
    assert {row["who"]: row["looks"] for row in public} == dict.fromkeys(names, 5)
    owner.reserve.close(reason="the deadline")
    served.act_as(names[0])
    private = json.loads(guard("board", "--holdout", "reserve", "--format", "json").stdout)
    scores = dict(zip(names, (entries == truth).mean(axis=1), strict=True))
    assert {row["who"]: row["score"] for row in private} == pytest.approx(scores)
    estimate = hg.load().report().to_dict()["estimate"]
    assert (estimate["score"], estimate["best_of"]) == (max(scores.values()), 30)
    assert abs(estimate["corrected"] - 0.75) < abs(estimate["score"] - 0.75)
    assert (owner.test.looks, owner.reserve.looks) == (150, 1)


def test_a_killed_server_loses_no_look_that_it_answered_and_counts_none_twice(store, served, guard):
    frame, chance = people(), random.Random(0)
    owner, token = seal(frame, policy="counted"), served.token("ada")
    truth = source_of(served.load("ada").test.features(), frame).y.to_numpy()
    answered = []

    def look_on(url):
        """The next look, which is the one that a kill cut short if there is one."""
        predictions = guesses(owner.test, len(answered))
        answered.append(look(Browser(url, token), predictions).json())
        assert answered[-1]["score"] == pytest.approx((predictions == truth).mean())
        assert answered[-1]["looks"] == len(answered)

    for _ in range(int(os.environ.get("GUARD_TEST_KILLS", 2))):
        with killable_server() as (process, url):
            look_on(url)
            (killer := threading.Timer(chance.uniform(0, 0.3), process.kill)).start()
            with suppress(HTTPError):
                while True:
                    look_on(url)
            killer.join()
        assert owner.test.looks - len(answered) in (0, 1)
    look_on(served.url)
    assert owner.test.looks == len(answered)
    guard("verify")


def test_the_client_repeats_a_look_whose_answer_was_lost(served, monkeypatch):
    from urllib3.connection import HTTPConnection

    seal()
    test, answer, lost = served.load("ada").test, HTTPConnection.getresponse, []
    predictions = guesses(test, 0)

    def losing_the_first_score(connection):
        response = answer(connection)
        if not lost and response._request_url.endswith("looks"):
            lost.append(response.close())
            raise ConnectionResetError
        return response

    monkeypatch.setattr(HTTPConnection, "getresponse", losing_the_first_score)
    assert (test.score(predictions).stamp, len(lost)) == ("Test set viewed once.", 1)


def test_https_is_served_and_an_unknown_certificate_is_not_trusted(served, project, monkeypatch):
    file = self_signed_certificate(project)
    seal()
    monkeypatch.setenv("GUARD_TOKEN", served.token("ada"))
    with guard_serve("--certificate", file) as (_, url):
        assert url.startswith("https://127.0.0.1:")
        with pytest.raises(hg.LedgerError, match="certificate"):
            hg.load(ledger=url)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert hg.load(ledger=url).test.rows == 100


def test_a_server_that_cannot_start_says_why(served, guard, project):
    assert "There is no ledger" in guard("serve", code=2).stderr
    seal(people().sort_values("y"))
    taken = guard("serve", "--port", served.url.rpartition(":")[2], code=2).stderr
    assert "Cannot listen" in taken
    assert "sorted by their labels" in guard("serve", "--show-keys", code=2).stderr
    assert "certificate" in guard("serve", "--certificate", "none.pem", code=2).stderr
    assert "MODULE:NAME" in guard("serve", "--metric", "accuracy", code=2).stderr
