"""Puts the server together, and runs it on uvicorn."""

import logging
import socket
import ssl
from collections.abc import Callable, Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from holdout_guard import __version__
from holdout_guard.client.connection import as_problem, is_loopback
from holdout_guard.errors import BadInput, warn
from holdout_guard.ledger.storage.location import Location
from holdout_guard.metrics.definition import Metric
from holdout_guard.metrics.rules import RulesRequest
from holdout_guard.server import api, pages
from holdout_guard.server.context import ServerState
from holdout_guard.server.gate import Gate, log

_HEADERS = [
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; "
        b"frame-ancestors 'none'; base-uri 'none'",
    ),
]


def application(server_state: ServerState) -> ASGIApp:
    """Return the ASGI app with the API, the pages and the security headers."""
    # FastAPI's own pages of documentation load scripts from other hosts.
    app = FastAPI(
        title="Holdout Guard",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )

    @app.get("/health", summary="Whether the server is up. It needs no token.")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            return pages.no_such_page(request, error.status_code, dict(error.headers or {}))
        cause = "The server has no such route. Check its address."
        if error.status_code == 405:
            cause = "That route takes another HTTP method. /openapi.json says which."
        problem = as_problem(BadInput(cause))
        return api.as_response(error.status_code, problem, dict(error.headers or {}))

    gate = Gate(server_state)
    api.add_routes(app, gate)
    pages.add_routes(app, gate)
    return _with_headers_and_log(app)


def serve(
    location: Location,
    host: str,
    port: int,
    metrics: Sequence[object],
    certificate: tuple[Path, Path | None] | None,
    announce: Callable[[str], None],
    *,
    show_keys: bool = False,
    allowed_features: Sequence[str] = (),
) -> None:
    """Serve a ledger until the process is told to stop.

    `certificate` is a PEM file with an optional key file, for HTTPS. `announce` gets the URL once
    the port is open. `metrics` are the studies' own metrics.
    """
    server_state = ServerState(
        location,
        list(map(_own_metric, metrics)),
        show_keys=show_keys,
        allowed_features=allowed_features,
    )
    for caution in server_state.cautions():
        warn(caution)
    if not certificate and not is_loopback(host):
        warn(
            "Tokens will travel in the clear, so others on the network can read them. Give "
            "--certificate, or put a proxy with HTTPS in front."
        )
    config = uvicorn.Config(
        application(server_state),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        ssl_certfile=certificate and str(certificate[0]),
        ssl_keyfile=str(certificate[1]) if certificate and certificate[1] else None,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise BadInput(
            f"The certificate or its key cannot be used: {error.strerror}. Give --certificate "
            "a PEM file, and add --private-key if the key is in a separate file."
        ) from None
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    with _listening(host, port) as listener:
        name = f"[{host}]" if ":" in host else host
        announce(f"{'https' if certificate else 'http'}://{name}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _own_metric(given: object) -> Metric:
    """Return the object that `--metric` named as a `Metric`. A built-in name is refused."""
    if metric := RulesRequest(metric=given).own_metric:
        return metric
    raise BadInput(
        "--metric takes a study's own metric, as MODULE:NAME. For a built-in metric, leave "
        "--metric out."
    )


def _listening(host: str, port: int) -> socket.socket:
    """Return a socket that listens on this host and port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port, "
            "or a --host that is an address of this machine."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms.
    return listener


def _with_headers_and_log(app: ASGIApp) -> ASGIApp:
    """Wrap the app, to add the security headers to every response and log each request."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
                # The route's own path: the request's may hold a token that was pasted by mistake.
                path = getattr(scope.get("route"), "path", "-")
                who = scope.get("state", {}).get("who", "-")
                log.info("%s %s %s %s", who, scope["method"], path, message["status"])
            await send(message)

        await app(scope, receive, sending)

    return wrapped
