"""Receives looks with attached tables, so that many at once need no more memory than one."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from holdout_guard.client import messages
from holdout_guard.errors import BadInput, LedgerError
from holdout_guard.server.gate import TurnedAway, limited_to, log

MOST_WAITING_BYTES = 4 * messages.MOST_BYTES_WITH_TABLES
"""How much of the temporary folder the bodies of all waiting requests may fill."""
_SILENCE = 60
"""The seconds after which a client that has stopped sending is given up on."""


class LargeRequests:
    """Lets bodies wait in temporary files, and hands them out one at a time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting_bytes = 0

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[tuple[bytes, bytes]]:
        """Yield a request's message and the bytes of its tables, once it is this request's turn.

        Raises:
            TurnedAway: If the request is too large, or there is no room for it just now.
        """
        request = limited_to(messages.MOST_BYTES_WITH_TABLES, request)
        size = int(request.headers.get("content-length", messages.MOST_BYTES_WITH_TABLES))
        if self._waiting_bytes + size > MOST_WAITING_BYTES:
            busy = LedgerError("The server is busy with other large looks. Repeat the call later.")
            raise TurnedAway(429, busy)
        self._waiting_bytes += size
        try:
            with tempfile.TemporaryFile() as file:
                await _save(request, file)
                async with self._turn:
                    yield await run_in_threadpool(_message_and_tables, file)
        finally:
            self._waiting_bytes -= size


async def _save(request: Request, file: IO[bytes]) -> None:
    """Write a request's body to a file as it arrives."""
    parts = request.stream()
    try:
        while part := await asyncio.wait_for(anext(parts), _SILENCE):
            file.write(part)
        file.flush()
    except TimeoutError:
        raise TurnedAway(
            408,
            BadInput(
                f"The request stalled: nothing more arrived for {_SILENCE} s. Repeat the call."
            ),
        ) from None
    except OSError as error:
        log.error("Cannot write to %s: %s", tempfile.gettempdir(), error.strerror)
        raise LedgerError(
            "The server has no room for these probabilities in its temporary folder. Tell the "
            "ledger's owner. No look was spent."
        ) from None


def _message_and_tables(file: IO[bytes]) -> tuple[bytes, bytes]:
    size = file.tell()
    file.seek(0)
    message = file.readline(messages.MOST_BYTES + 1)
    if len(message.removesuffix(b"\n")) > messages.MOST_BYTES:
        raise BadInput(
            f"The request must begin with its message: one line of at most {messages.MOST_BYTES:,} "
            "bytes."
        )
    return message, file.read(size - len(message))
