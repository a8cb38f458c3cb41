"""The routes under /api, and their OpenAPI description."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.concurrency import run_in_threadpool

from holdout_guard.client import messages
from holdout_guard.client.connection import as_problem
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.sources import serialization
from holdout_guard.errors import BadInput, collecting_warnings
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Record, TokenRole
from holdout_guard.ledger.runs import RunRecord
from holdout_guard.ledger.storage import codec
from holdout_guard.report.verify.verification import Verified
from holdout_guard.server.context import RequestContext
from holdout_guard.server.gate import Gate, limited_to, log, require_role
from holdout_guard.server.large_requests import LargeRequests
from holdout_guard.service import commands
from holdout_guard.service.commands import ANY_ROLE, TOKEN_ROLES
from holdout_guard.text import printable

_REFERENCE = "#/components/schemas/{name}"


@dataclass(frozen=True)
class Route:
    """One route: who may call it, its message and answer, and what handles it.

    A GET takes its message as the query, and a POST as JSON.
    """

    method: Literal["GET", "POST"]
    name: str
    roles: tuple[TokenRole, ...]
    message: type[Record]
    answer: type | None
    handle: Callable[[RequestContext, Any], Any]
    summary: str


def _packed(rows: RowSet) -> bytes:
    """Serialise rows as MessagePack."""
    return bytes(serialization.pack(rows.as_document()))


ROUTES = (
    Route(
        "GET",
        "events",
        ANY_ROLE,
        messages.Cursor,
        messages.Events,
        RequestContext.events,
        "The events that the token may read, from which a client makes every report",
    ),
    Route(
        "GET",
        "figures",
        ANY_ROLE,
        messages.Figures,
        bytes,
        lambda context, message: context.figures(message.blob),
        "A run's out-of-fold figures",
    ),
    Route(
        "GET",
        "chain",
        ANY_ROLE,
        Record,
        None,
        lambda context, _: context.check_chain(),
        "Fails if the chain of events was edited",
    ),
    Route(
        "GET",
        "report",
        ANY_ROLE,
        messages.ReportRequest,
        bytes,
        lambda context, message: context.signed_report(message).encode(),
        "A study's report as the token may read it, signed by the server",
    ),
    Route(
        "GET",
        "signing-key",
        ANY_ROLE,
        Record,
        messages.SigningKey,
        lambda context, _: context.signing_key(),
        "The fingerprint of the key that signs the server's reports",
    ),
    Route(
        "POST",
        "verifications",
        ANY_ROLE,
        messages.Claim,
        Verified,
        RequestContext.verify,
        "Verify the ledger, a receipt or a saved report",
    ),
    Route(
        "POST",
        "refusals",
        TOKEN_ROLES[commands.RecordRoleRefusal],
        messages.Attempt,
        None,
        lambda context, message: context.refuse(message.call, message),
        "Record a call that is the owner's alone. It always fails.",
    ),
    Route(
        "GET",
        "training-rows",
        TOKEN_ROLES[commands.ReadFeatures],
        messages.Subject,
        bytes,
        lambda context, message: _packed(context.training_rows(message)),
        "The training rows with their labels, as MessagePack",
    ),
    Route(
        "GET",
        "features",
        TOKEN_ROLES[commands.ReadFeatures],
        messages.Subject,
        bytes,
        lambda context, message: _packed(context.features(message)),
        "A holdout's rows without their labels, as MessagePack",
    ),
    Route(
        "POST",
        "files",
        TOKEN_ROLES[commands.ReadFeatures],
        messages.Files,
        bytes,
        lambda context, message: msgspec.msgpack.encode(context.files(message)),
        "The content of the rows' files, or of the first few, as a MessagePack list",
    ),
    Route(
        "POST",
        "looks",
        TOKEN_ROLES[commands.TakeLook],
        messages.LookMessage,
        messages.Feedback,
        RequestContext.look,
        "Score predictions: a look, or a free replay",
    ),
    Route(
        "POST",
        "entries",
        TOKEN_ROLES[commands.SubmitEntry],
        messages.LookMessage,
        messages.EntryFeedback,
        RequestContext.submit,
        "Enter predictions, to be scored when the holdout is closed",
    ),
    Route(
        "POST",
        "failures",
        TOKEN_ROLES[commands.RecordFailure],
        messages.Attempt,
        None,
        RequestContext.record_failure,
        "Record that a call failed before it could look",
    ),
    Route(
        "POST",
        "runs",
        TOKEN_ROLES[commands.StartRun],
        messages.RunStart,
        RunRecord,
        RequestContext.start_run,
        "Start a run",
    ),
    Route(
        "POST",
        "run-events",
        TOKEN_ROLES[commands.UpdateRun],
        messages.RunStep,
        RunRecord,
        RequestContext.update_run,
        "Add an event to one's own run",
    ),
    Route(
        "POST",
        "choices",
        TOKEN_ROLES[commands.ChooseRun],
        messages.Runs,
        None,
        RequestContext.choose,
        "Say which run the report is about",
    ),
    Route(
        "POST",
        "comparisons",
        TOKEN_ROLES[commands.CompareRuns],
        messages.Runs,
        ev.Compared,
        RequestContext.compare,
        "Compare two runs by cross-validation, or on a closed holdout",
    ),
)


def add_routes(app: FastAPI, gate: Gate) -> None:
    """Add every route of `ROUTES` to the app, with its OpenAPI description."""
    large_requests = LargeRequests()
    for route in ROUTES:
        app.add_api_route(
            f"/api/{route.name}",
            _endpoint(gate, large_requests, route),
            methods=[route.method],
            name=route.name,
            summary=route.summary,
            description=f"For: {' and '.join(f'{role}s' for role in route.roles)}.",
        )
    app.openapi = functools.cache(lambda: _openapi_document(app))  # type: ignore[method-assign]


def as_response(status: int, problem: messages.Problem, headers: dict[str, str]) -> Response:
    """Return a refusal or an error as a JSON response."""
    return Response(codec.encode(problem), status, headers, "application/json")


def _endpoint(gate: Gate, large_requests: LargeRequests, route: Route) -> Callable[[Request], Any]:
    """Return the route's endpoint, which checks the token before it reads the body."""

    async def endpoint(request: Request) -> Response:
        try:
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            context = await gate.admit(request, secret if scheme.lower() == "bearer" else "")
            if _has_tables(route, context, request):
                async with large_requests.received(request) as (body, context.tables):
                    return await run_in_threadpool(_answer, route, context, {}, body)
            body = await limited_to(messages.MOST_BYTES, request).body()
            return await run_in_threadpool(
                _answer, route, context, dict(request.query_params), body
            )
        except Exception as error:
            return as_response(*gate.refusal(error))

    return endpoint


def _has_tables(route: Route, context: RequestContext, request: Request) -> bool:
    """Return whether this is a look or an entry with attached tables that the token may send."""
    is_allowed = route.message is messages.LookMessage and context.token.role in route.roles
    return is_allowed and request.headers.get("content-type") == messages.WITH_TABLES


def _answer(route: Route, context: RequestContext, query: dict[str, str], body: bytes) -> Response:
    """Decode the message, check the role, handle the request, and encode the answer.

    A forbidden role is refused on the record even if its message is malformed.
    """
    try:
        if route.method == "GET":
            message = msgspec.convert(query, route.message, strict=False)
        else:
            message = codec.decode(route.message, body)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        require_role(context, route.roles, route.name, messages.Subject())
        raise BadInput(f"The request is not as /openapi.json describes it: {error}.") from None
    subject = message if isinstance(message, messages.Subject) else messages.Subject()
    require_role(context, route.roles, getattr(message, "call", route.name), subject)
    with collecting_warnings() as warned:
        answer = route.handle(context, message)
    for warning in warned:
        log.warning("%s", printable(str(warning)))
    if isinstance(answer, bytes):
        return Response(answer, media_type="application/octet-stream")
    if isinstance(answer, messages.Feedback | messages.EntryFeedback):
        answer = answer.replace(warnings=tuple(map(as_problem, warned)))
    content = (
        msgspec.json.encode(answer) if isinstance(answer, messages.Events) else codec.encode(answer)
    )
    return Response(content, media_type="application/json")


def _openapi_document(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's description, with the schemas of the messages, which FastAPI cannot see."""
    answers = (route.answer for route in ROUTES if route.answer not in (None, bytes))
    kinds = list(dict.fromkeys((messages.Problem, *(route.message for route in ROUTES), *answers)))
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    as_json = {
        k: {"application/json": {"schema": r}} for k, r in zip(kinds, references, strict=True)
    }
    as_json |= {None: {}, bytes: {"application/octet-stream": {}}}
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document["components"] = {"schemas": schemas, "securitySchemes": schemes}
    for route in ROUTES:
        operation = document["paths"][f"/api/{route.name}"][route.method.lower()]
        operation["security"] = [{"token": []}]
        operation["responses"] = {
            "200": {"description": "Done", "content": as_json[route.answer]},
            "default": {"description": "Refused or failed", "content": as_json[messages.Problem]},
        }
        if route.method == "POST":
            operation["requestBody"] = {"required": True, "content": as_json[route.message]}
        else:
            own = schemas[route.message.__name__]
            operation["parameters"] = [
                {"name": name, "in": "query", "required": name in own["required"], "schema": schema}
                for name, schema in own["properties"].items()
            ]
    return document
