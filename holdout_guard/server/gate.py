"""The checks on every request: its token, role, rate and size. Also how errors become responses."""

import logging
import math
import time
import traceback
from collections import Counter
from collections.abc import Collection

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from holdout_guard.client import messages
from holdout_guard.client.connection import as_problem
from holdout_guard.errors import BadInput, GuardError, LedgerError, NotAllowed
from holdout_guard.ledger.records import TokenRole
from holdout_guard.ledger.storage.database import Unavailable
from holdout_guard.server.context import RequestContext, ServerState

log = logging.getLogger("holdout_guard.server")
WINDOW, MOST_REQUESTS, MOST_WITHOUT_TOKEN = 10, 1000, 100
"""The rate limit: its window in seconds, and the requests in it for a token and for an address."""
_STATUS = {NotAllowed: 403, BadInput: 400, LedgerError: 503}


class TurnedAway(Exception):
    """A request that is refused before it is handled, with its HTTP status."""

    def __init__(self, status: int, error: GuardError, headers: dict[str, str] | None = None):
        self.status, self.error, self.headers = status, error, headers or {}


class Gate:
    """Admits requests to one ledger. Only the event loop uses it, so it needs no lock."""

    def __init__(self, server_state: ServerState) -> None:
        self.server_state = server_state
        self._window, self._requests = 0.0, Counter[tuple[str, str]]()

    async def admit(self, request: Request, secret: str) -> RequestContext:
        """Return the context of the token with this secret. Call it before reading the body.

        Raises:
            TurnedAway: If the token is unknown or revoked, or over its rate limit.
        """
        try:
            context = await run_in_threadpool(self.server_state.admit, secret)
        except NotAllowed as error:
            self.count_stranger(request)
            raise TurnedAway(401, error, {"WWW-Authenticate": "Bearer"}) from None
        request.state.who = context.token.name
        self._count(("token", context.token.name), MOST_REQUESTS)
        return context

    def count_stranger(self, request: Request) -> None:
        """Count a request without a valid token against the rate limit of its address."""
        self._count(("address", request.client.host if request.client else ""), MOST_WITHOUT_TOKEN)

    def refusal(self, error: Exception) -> tuple[int, messages.Problem, dict[str, str]]:
        """Return the status, the problem and the headers for a request that ended in this error.

        The ledger's location and the text of an unexpected error never reach the client.
        """
        if isinstance(error, TurnedAway):
            return error.status, as_problem(error.error), error.headers
        if not isinstance(error, GuardError):
            # Its message may quote a label, so the log has only where it was raised.
            log.error(
                "%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            error = LedgerError("The server failed. Repeat the call, or tell the ledger's owner.")
            return 500, as_problem(error), {}
        if isinstance(error, Unavailable):
            log.error("%s", error)
            error = LedgerError(
                "The server cannot use its ledger just now. Repeat the call later, or tell the "
                "ledger's owner, whose log has the cause."
            )
        elif (place := str(self.server_state.ledger.place)) in str(error):
            log.error("%s", error)
            error = type(error)(str(error).replace(place, "the server"))
        status = next((s for kind, s in _STATUS.items() if isinstance(error, kind)), 409)
        return status, as_problem(error), {}

    def _count(self, key: tuple[str, str], most: int) -> None:
        """Count a request in the current window, and raise `TurnedAway` beyond `most`."""
        if (now := time.monotonic()) >= self._window + WINDOW:
            self._window, self._requests = now, Counter()
        self._requests[key] += 1
        if self._requests[key] > most:
            wait = math.ceil(self._window + WINDOW - now)
            error = LedgerError(
                f"The server takes at most {most:,} requests in {WINDOW} s from one client. "
                f"Wait for {wait} s, and repeat the call."
            )
            raise TurnedAway(429, error, {"Retry-After": str(wait)})


def require_role(
    context: RequestContext, roles: Collection[TokenRole], call: str, subject: messages.Subject
) -> None:
    """Record and raise a refusal, unless the token has one of these roles."""
    if context.token.role not in roles:
        context.refuse(call, subject)


def limited_to(most: int, request: Request) -> Request:
    """Wrap a request so that a body of over `most` bytes is refused, as declared or as read.

    A body that the client breaks off is bad input too, and no fault of the server's.
    """
    explanation = (
        f"A request may have {most:,} bytes, and this one has more. Send less, such as only the "
        "ids and the predictions."
    )
    too_large = TurnedAway(413, BadInput(explanation))
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise BadInput(
                "The connection was closed before the whole request had arrived. Send it again."
            )
        if (received := received + len(message.get("body", b""))) > most:
            raise too_large
        return message

    return Request(request.scope, receive)
