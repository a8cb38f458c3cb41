"""A client's connection to `guard serve`, with its copy of the events that its token may read."""

import ipaddress
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from holdout_guard import errors
from holdout_guard.client import messages
from holdout_guard.errors import BadInput, Either, GuardError, LedgerError, NotAllowed, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Blob, Record
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.storage import codec
from holdout_guard.ledger.storage.location import Location, served_at
from holdout_guard.report.model.report_format import Format
from holdout_guard.report.verify.saved import SavedReport
from holdout_guard.report.verify.verification import Verified
from holdout_guard.text import counted

T = TypeVar("T")
_ERRORS = {kind.__name__: kind for kind in GuardError.__subclasses__()}
_TIMEOUT = urllib3.Timeout(connect=15, read=3600)  # A study's own metric may be slow.
# A request that was sent is repeated only if it is one that changes nothing the second time.
_RETRY_IF_UNSENT = urllib3.Retry(
    6, connect=4, read=0, other=0, backoff_factor=0.3, raise_on_status=False
)
# A proxy's Retry-After may ask for hours. The pauses here add up to 18.6 s, which outlasts the
# 10 s for which `guard serve` turns a busy client away.
_RETRY_IF_UNSENT = _RETRY_IF_UNSENT.new(
    allowed_methods=None, status_forcelist=[429], respect_retry_after_header=False
)
_RETRY_ALWAYS = _RETRY_IF_UNSENT.new(read=4, status_forcelist=[429, 502, 504])


class Connection:
    """One token's requests to one server. Threads may share it, and workers get their own.

    A pickle has no token. Once unpickled, the connection uses the one in GUARD_TOKEN.
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, self._token = url, token
        self._pools: dict[int, urllib3.PoolManager] = {}
        self._cache: tuple[str, RedactedView | None] = ("", None)
        """The cursor after the events that were fetched so far, and those events."""
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[type["Connection"], tuple[str]]:
        return Connection, (self.url,)

    @classmethod
    def to(cls, location: Location) -> "Connection | None":
        """Return a connection with the token in GUARD_TOKEN, or None if the location is no URL."""
        if (url := served_at(location)) is None:
            return None
        token, parts = _token_for(url), urlsplit(url)
        if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            warn(
                f"Your token goes to {parts.hostname} in the clear, so others on the network "
                "can read it. Ask the server's owner for an https:// address."
            )
        return cls(url, token)

    def redacted_view(self) -> RedactedView:
        """Return all that the token may read now. Only new events are fetched."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            cursor, known = self._cache
            answer = self.get("events", messages.Cursor(cursor), messages.Events)
            if known is None or answer.from_start:
                known = RedactedView(
                    answer.who,
                    answer.role == "modeller",
                    answer.studies,
                    self._figures,
                    self._signed_report,
                )
            entries = [self._log_record(listed) for listed in answer.events]
            now = replace(known, studies=answer.studies).after(entries, answer.receipt)
            self._cache = answer.cursor, now
            return now

    def get(self, route: str, query: Record, answer: type[T]) -> T:
        """Send a GET with this query, and return the decoded answer. It is retried on failure."""
        given = {name: value for name, value in query.as_dict().items() if value is not None}
        return self._request("GET", f"{route}?{urlencode(given)}", None, answer, _RETRY_ALWAYS)

    def post(
        self,
        route: str,
        body: Record,
        answer: type[T],
        *,
        repeatable: bool = False,
        tables: Sequence[messages.RawTable] = (),
    ) -> T:
        """Send a POST with this body, and return the decoded answer.

        `repeatable` says that a second arrival changes nothing, so a lost answer may be retried.
        `tables` are those that the body names as attached.
        """
        # Predictions are finite, and too many for the strict encoder.
        plain = isinstance(body, messages.LookMessage)
        content = msgspec.json.encode(body) if plain else codec.encode(body).encode()
        _require_within(messages.MOST_BYTES, len(content))
        whole = messages.BodyWithTables(content, tables) if tables else content
        _require_within(messages.MOST_BYTES_WITH_TABLES, len(whole))
        return self._request(
            "POST", route, whole, answer, _RETRY_ALWAYS if repeatable else _RETRY_IF_UNSENT
        )

    def check_chain(self) -> None:
        """Raise if the server finds that the chain of events was edited."""
        self.get("chain", Record(), bytes)

    def verify(self, receipt: codec.Receipt | None, saved: SavedReport | None) -> Verified:
        """Have the server verify its ledger, and a receipt or a saved report if one is given."""
        claim = messages.Claim(str(receipt) if receipt else None, saved)
        return self.post("verifications", claim, Verified, repeatable=True)

    def signing_key(self) -> str:
        """Return the fingerprint of the key with which the server signs reports."""
        return self.get("signing-key", Record(), messages.SigningKey).fingerprint

    def refuse(self, call: str, study: str | None = None, holdout: str = "test") -> NoReturn:
        """Have the server record that this call was tried, and raise its refusal."""
        self.post("refusals", messages.Attempt(study, holdout, call=call), bytes)
        raise self._not_our_server("it did not refuse")

    def _request(
        self,
        method: str,
        route: str,
        body: bytes | messages.BodyWithTables | None,
        answer: type[T],
        retries: urllib3.Retry,
    ) -> T:
        """Send a request, and decode its answer as the type `answer`. `bytes` is not decoded.

        Raises:
            GuardError: The one that the server raised, or a `LedgerError` if it cannot be reached.
        """
        # No socket crosses a fork. No redirect is followed, so the token goes nowhere else.
        pool = self._pools.get(os.getpid()) or urllib3.PoolManager(maxsize=8, timeout=_TIMEOUT)
        self._pools[os.getpid()] = pool
        self._token = self._token or _token_for(self.url)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        if isinstance(body, messages.BodyWithTables):
            headers |= {"Content-Type": messages.WITH_TABLES, "Content-Length": str(len(body))}
        try:
            response = pool.urlopen(
                method,
                f"{self.url}/api/{route}",
                redirect=False,
                body=body,
                headers=headers,
                retries=retries,
            )
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            cause = re.sub(r"^(<.*?>|\w+\(host.*?\)): ", "", str(reason))
            if isinstance(reason, urllib3.exceptions.SSLError):
                raise LedgerError(
                    f"HTTPS to {self.url} failed: {cause.rstrip('.')}. Check that the server uses "
                    "HTTPS. If its certificate is its own, name that file in SSL_CERT_FILE."
                ) from None
            raise LedgerError(
                f"The server at {self.url} did not answer: {cause.rstrip('.')}. Repeat the call "
                "when it is back: the same predictions never cost a second look."
            ) from None
        try:
            if response.status != 200:
                raise as_error(codec.decode(messages.Problem, response.data))
            content: Any = response.data
            return content if answer is bytes else codec.decode(answer, content)
        except (msgspec.DecodeError, UnicodeDecodeError):
            status = f"HTTP {response.status} {response.reason}"
            if response.status in (429, 502, 503, 504):
                raise LedgerError(
                    f"The server at {self.url} is down or busy: a proxy answered {status}. Repeat "
                    "the call when it is back: the same predictions never cost a second look."
                ) from None
            raise self._not_our_server(status) from None

    def _not_our_server(self, detail: str) -> LedgerError:
        """Return the error for an answer that `guard serve` would not have given."""
        return LedgerError(
            f"The answer from {self.url} is not that of `guard serve` ({detail}). Check the "
            "address, and any proxy in front of the server."
        )

    def _figures(self, blob: Blob) -> bytes:
        """Download the blob of a run's out-of-fold figures."""
        return self.get("figures", messages.Figures(blob), bytes)

    def _signed_report(self, study: str, format_: Format, receipt: str) -> str:
        """Download a study's report as it was at the receipt, signed by the server."""
        query = messages.ReportRequest(study, format=format_, receipt=receipt)
        return self.get("report", query, bytes).decode()

    def _log_record(self, listed: messages.Listed) -> ev.LogRecord:
        """Decode a listed event. A kind that is unknown here means that the server is newer."""
        try:
            event = codec.decode(ev.KINDS[listed.kind], bytes(listed.event))
        except (KeyError, msgspec.DecodeError):
            raise LedgerError(
                f"The server at {self.url} has a newer version of Holdout Guard than this "
                "machine has. Upgrade Holdout Guard here."
            ) from None
        return ev.LogRecord(
            listed.seq, listed.at, listed.study, listed.run, listed.origin, event, ""
        )


def _require_within(limit: int, size: int) -> None:
    """Raise `BadInput` for a request that has more bytes than a server takes."""
    if size > limit:
        raise BadInput(
            f"The request has {counted(size, 'byte')}, and a server takes at most {limit:,}. "
            "It was not sent. Send less, such as shorter answers or no probabilities, or ask "
            "the ledger's owner to make this call."
        )


def _token_for(url: str) -> str:
    """Return the token in GUARD_TOKEN. Raise `NotAllowed` if it is missing or malformed."""
    token = os.environ.get("GUARD_TOKEN", "").strip()
    if not token:
        raise NotAllowed(
            f"The server at {url} needs a token from its owner in GUARD_TOKEN. The owner makes "
            "one with `guard token add NAME`."
        )
    if not re.fullmatch(r"[\w-]+", token, re.ASCII):
        raise NotAllowed(
            "GUARD_TOKEN has characters that no token has, such as quotes or spaces. Set it to the "
            "token alone, which begins with hg_."
        )
    return token


def require_owner(location: Location, call: str, study: str | None = None) -> None:
    """If the location is a server's URL, have it record the call, and raise `NotAllowed`."""
    if connection := Connection.to(location):
        connection.refuse(call, study)


def is_loopback(host: str) -> bool:
    """Return True if the host is this machine, so that no traffic leaves it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def as_error(problem: messages.Problem) -> GuardError:
    """Rebuild the error that a server reported."""
    return _ERRORS.get(problem.error, LedgerError)(Either(problem.message, problem.in_terminal))


def as_problem(
    error: GuardError | errors.GuardWarning, study: str | None = None
) -> messages.Problem:
    """Turn an error or a warning into the message that a server sends."""
    kind = next((name for name, known in _ERRORS.items() if isinstance(error, known)), "warning")
    return messages.Problem(kind, str(error), errors.in_terminal(error, study))
