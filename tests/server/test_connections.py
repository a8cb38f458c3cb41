"""Browser sessions among other sites and servers, and what a client hears of an outage."""

import http.server
import threading
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

import holdout_guard as hg
from holdout_guard.ledger.storage import database
from holdout_guard.server import gate
from tests.cases import seal
from tests.servers import Browser, Served


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("wait", ["3600", "Fri, 31 Dec 2100 23:59:59 GMT", "soon"])
def test_a_proxy_cannot_put_the_client_to_sleep(status, wait, monkeypatch):
    class Maintenance(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Retry-After", wait)
            self.end_headers()

    slept = []
    monkeypatch.setenv("GUARD_TOKEN", "hg_token")
    monkeypatch.setattr(time, "sleep", slept.append)
    with http.server.HTTPServer(("127.0.0.1", 0), Maintenance) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(hg.LedgerError, match=f"down or busy.*{status}"):
                hg.load(ledger=f"http://127.0.0.1:{proxy.server_port}")
        finally:
            proxy.shutdown()
    assert (gate.WINDOW if status == 429 else 0) <= sum(slept) < 20


def test_a_link_or_a_form_on_another_site_leaves_the_session_alone(served):
    seal()
    browser, foreign = Browser(served.url), {"Sec-Fetch-Site": "cross-site"}
    cookie = browser.send("sign-in", token=served.token("ada")).headers["set-cookie"]
    assert "SameSite=lax" in cookie  # So a browser sends it along with a link.
    assert browser.request("GET", "", foreign).status == 200
    for form in ("sign-in", "sign-out"):  # A browser sends no cookie along with these.
        answer = Browser(served.url).request("POST", form, foreign, fields={"token": "x"})
        assert (answer.status, "set-cookie" in answer.headers) == (403, False)


def test_signing_out_holds_on_another_server_and_leaves_a_report_current(
    store, served, project, monkeypatch, guard
):
    seal()
    browser, other = Browser(served.url).sign_in(served.token("ada")), Served(project, monkeypatch)
    guard("report", "-o", "report.html")
    copy = {"Cookie": browser.cookie}
    try:
        assert Browser(other.url).request("GET", "", copy).status == 200
        assert browser.send("sign-out").status == 303
        assert Browser(other.url).request("GET", "", copy).status == 303
    finally:
        other.stop()
    guard("verify", "report.html")


def test_two_servers_on_one_host_keep_their_own_sessions(served, project, monkeypatch):
    other, jar = Served(project / "other", monkeypatch), {}
    try:
        for each in (served, other):
            seal(ledger=each.ledger)
            name, _, value = Browser(each.url).sign_in(each.token("ada")).cookie.partition("=")
            jar[name] = value
        both = {"Cookie": "; ".join(f"{name}={value}" for name, value in jar.items())}
        statuses = [Browser(each.url).request("GET", "", both).status for each in (served, other)]
        assert statuses == [200, 200]
    finally:
        other.stop()


def test_an_outage_of_the_database_is_explained_in_the_log_alone(
    server, served, monkeypatch, caplog
):
    monkeypatch.setenv("GUARD_LEDGER", server.location)
    seal()
    url, token = served.url, served.token("ada")
    # The database is gone, as far as the server can tell: its socket's folder is empty.
    gone = f"postgresql+psycopg://keeper@/vault?host={Path.cwd()}"
    monkeypatch.setattr(database._Postgres, "_connect", lambda _: sa.create_engine(gone).connect())
    for path in ("api/events", "report"):
        answer = Browser(url, token).get(path)
        assert answer.status == 503
        assert b"cannot use its ledger" in answer.data
        assert Path.cwd().name.encode() + b"/" not in answer.data
    assert str(Path.cwd()) in caplog.text
