"""The routes for a browser: the pages that only read, signing in and out, and errors as pages."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from holdout_guard.client import messages
from holdout_guard.client.connection import as_problem
from holdout_guard.data import file_export
from holdout_guard.data.files.table import FileColumn
from holdout_guard.errors import BadInput, GuardError
from holdout_guard.ledger.records import TokenRole
from holdout_guard.report.analysis.assembly import report_data
from holdout_guard.report.analysis.board import board
from holdout_guard.report.formats import html
from holdout_guard.report.summary import StudySummary
from holdout_guard.report.views import run_pages
from holdout_guard.server import cookies, trail_pages, uploads
from holdout_guard.server.gate import Gate, TurnedAway, limited_to, require_role
from holdout_guard.server.own_work import own_work
from holdout_guard.server.rendering import PageRequest, download, link, render
from holdout_guard.service import tokens
from holdout_guard.service.commands import ANY_ROLE, MODELLER

_MOST_RUNS = 500
_SMALL_FORM = 4096
_KEPT_FOR_GOING_BACK = "private, max-age=0"
"""The Cache-Control of an answer to a form. Under no-store, Back to it shows a browser's error."""


def _studies(page_request: PageRequest) -> Response:
    """List the token's current studies or its archived ones, each with its estimate."""
    view, wants_archived = page_request.view, "archived" in page_request.fields
    archived = [name for name in view.studies if name in view.history().archived]
    listed = []
    for name in archived if wants_archived else view.history().studies:
        summary = StudySummary.read(view, name)
        listed.append((summary, report_data(summary), own_work(page_request, summary)))
    content = page_request.fragment(
        "studies.html", listed=listed, archived=len(archived), wants_archived=wants_archived
    )
    return HTMLResponse(content)


def _mine(page_request: PageRequest) -> Response:
    """Show the modeller's own looks and standing entries."""
    work = own_work(page_request, page_request.summary)
    return page_request.page("mine.html", "mine", work=work, entry=page_request.fields.get("entry"))


def _report(page_request: PageRequest) -> Response:
    summary = page_request.summary
    navigation = page_request.fragment("navigation.html", summary=summary, tab="report")
    trail_link = functools.partial(link, "trail", summary.name)
    return HTMLResponse(html.page(report_data(summary), Markup(navigation), trail_link))


def _saved_report(page_request: PageRequest) -> Response:
    """Return the report as a file to download, signed by the server."""
    study = page_request.summary.name
    content = page_request.context.signed_report(messages.ReportRequest(study, format="html"))
    return download(content.encode(), study, "report.html", "text/html")


def _runs(page_request: PageRequest) -> Response:
    return page_request.page("ranking.html", "runs", most=_MOST_RUNS)


def _run(page_request: PageRequest) -> Response:
    runs = {str(id_): run for id_, run in page_request.summary.book.runs.items()}
    if (run := runs.get(page_request.fields.get("id", ""))) is None:
        raise BadInput('The study has no such run. Choose one on the page "Runs".')
    return page_request.page(
        "blocks.html", "runs", blocks=run_pages.run_blocks(page_request.summary, run)
    )


def _board(page_request: PageRequest) -> Response:
    boards = [board(page_request.summary, name) for name in page_request.summary.holdouts]
    return page_request.page("boards.html", "board", boards=boards)


def _training_file(page_request: PageRequest) -> Response:
    rows = page_request.context.training_rows(page_request.subject)
    _, sealed = page_request.context.latest_seal(page_request.subject)
    columns = file_export.labelled_columns(rows, sealed.version.columns)
    return _download_table(page_request, columns, "train.csv")


def _features_file(page_request: PageRequest) -> Response:
    rows = page_request.context.features(page_request.subject)
    _, sealed = page_request.context.latest_seal(page_request.subject)
    columns = file_export.columns_of(rows, sealed.version.columns.key)
    return _download_table(page_request, columns, f"{page_request.subject.holdout}-features.csv")


def _download_table(
    page_request: PageRequest, columns: dict[str, FileColumn], name: str
) -> Response:
    content = file_export.content_for(Path("rows.csv"), columns)
    return download(content, page_request.summary.name, name)


PAGES: dict[tuple[str, str], tuple[tuple[TokenRole, ...], Callable[[PageRequest], Response]]] = {
    ("GET", ""): (ANY_ROLE, _studies),
    ("GET", "report"): (ANY_ROLE, _report),
    ("GET", "report.html"): (ANY_ROLE, _saved_report),
    ("GET", "runs"): (ANY_ROLE, _runs),
    ("GET", "run"): (ANY_ROLE, _run),
    ("GET", "trail"): (ANY_ROLE, trail_pages.page),
    ("GET", "trail.csv"): (ANY_ROLE, trail_pages.file),
    ("GET", "board"): (ANY_ROLE, _board),
    ("GET", "mine"): (MODELLER, _mine),
    ("GET", "data"): (MODELLER, uploads.form),
    ("GET", "train.csv"): (MODELLER, _training_file),
    ("GET", "features.csv"): (MODELLER, _features_file),
    ("POST", "check"): (MODELLER, uploads.check),
    ("POST", "confirm"): (MODELLER, uploads.confirm),
    ("GET", "result"): (MODELLER, uploads.result),
}


def add_routes(app: FastAPI, gate: Gate) -> None:
    """Add every page of `PAGES` to the app, and the routes to sign in and out."""
    ledger = gate.server_state.ledger
    app.state.cookie_name = cookies.name_for(ledger.history().ledger)
    for method, name in PAGES:
        endpoint = _endpoint(gate, method, name)
        app.add_api_route(f"/{name}", endpoint, methods=[method], include_in_schema=False)

    @app.get("/sign-in", include_in_schema=False)
    async def sign_in_form(request: Request) -> Response:
        return _sign_in_page(request)

    @app.post("/sign-in", include_in_schema=False)
    async def sign_in(request: Request) -> Response:
        try:
            gate.count_stranger(request)
            secret = str((await _verified_form(request, _SMALL_FORM)).get("token", "")).strip()
            context = await gate.admit(request, secret)
        except Exception as error:
            return _kept_for_going_back(request, _sign_in_page(request, *gate.refusal(error)))
        onward = RedirectResponse(_own_page(request.query_params.get("next", "")), 303)
        return cookies.put(cookies.for_token(context.token, secret), request, onward)

    @app.post("/sign-out", include_in_schema=False)
    async def sign_out(request: Request) -> Response:
        try:
            if cookies.of(request) or cookies.is_foreign_form(request):
                await _verified_form(request, _SMALL_FORM)
            history = await run_in_threadpool(ledger.history)
            if session := cookies.session_in(cookies.of(request), history):
                await run_in_threadpool(tokens.end_session, ledger, session.who, session.id)
        except Exception as error:
            return _problem_page(request, *gate.refusal(error))
        # The browser's cache has the answers to forms, with the predictions that were uploaded.
        onward = RedirectResponse("sign-in", 303, {"Clear-Site-Data": '"cache"'})
        return cookies.put(cookies.for_stranger(), request, onward)


def no_such_page(request: Request, status: int, headers: dict[str, str]) -> Response:
    """Return the page for an address that has no page."""
    problem = as_problem(BadInput("There is no page at this address."))
    return _problem_page(request, status, problem, headers)


def _endpoint(gate: Gate, method: str, name: str) -> Callable[[Request], Any]:
    """Return a page's endpoint. A browser that has not signed in is sent to do so."""
    roles, respond = PAGES[method, name]

    def answer(page_request: PageRequest) -> Response:
        require_role(page_request.context, roles, name, page_request.subject)
        return respond(page_request)

    async def endpoint(request: Request) -> Response:
        secret = ""
        try:
            history = await run_in_threadpool(gate.server_state.ledger.history)
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            # A program may fetch files with its token. A browser sends no such header unasked.
            if method != "GET" or scheme.lower() != "bearer":
                session = cookies.session_in(cookies.of(request), history)
                secret = session.secret if session else ""
            context = await gate.admit(request, secret)
            fields, upload = dict(request.query_params), b""
            if method == "POST":
                form = await _verified_form(request, messages.MOST_BYTES)
                fields |= {key: value for key, value in form.items() if isinstance(value, str)}
                if isinstance(file := form.get("file"), UploadFile):
                    upload = await file.read()
                await form.close()
            subject = messages.Subject(fields.get("study"), fields.get("holdout") or "test")
            page_request = PageRequest(context, subject, fields, upload, cookies.of(request))
            return _kept_for_going_back(request, await run_in_threadpool(answer, page_request))
        except Exception as error:
            if isinstance(error, TurnedAway) and error.status == 401 and not secret:
                return _to_sign_in(request, name)
            return _problem_page(request, *gate.refusal(error))

    return endpoint


def _to_sign_in(request: Request, page: str) -> Response:
    """Redirect to the sign-in page, which then leads back to this page.

    A form cannot be sent again, so after an upload it leads to the upload page, and says why.
    """
    query = {"unsent": "yes"} if request.method == "POST" else {}
    page = "data" if request.method == "POST" else page
    if page or request.url.query:
        query["next"] = _own_page(f"{page}?{request.url.query}")
    return RedirectResponse(f"sign-in?{urlencode(query)}".removesuffix("?"), 303)


def _own_page(address: str) -> str:
    """Return a relative address if it is that of one of the pages, and else the first page's."""
    page, _, query = address.removeprefix("./").partition("?")
    if ("GET", page) not in PAGES:
        return "./"
    return f"{page or './'}?{urlencode(parse_qsl(query))}".removesuffix("?")


async def _verified_form(request: Request, most: int) -> FormData:
    """Read a form of at most `most` bytes. Raise `NotAllowed` unless it has our CSRF key."""
    try:
        form = await limited_to(most, request).form(max_files=1, max_fields=20, max_part_size=most)
    except HTTPException:
        raise BadInput("That form cannot be read. Load the page again.") from None
    try:
        cookies.require_own_form(request, str(form.get("form_key", "")))
    except GuardError:
        await form.close()
        raise
    return form


def _sign_in_page(
    request: Request,
    status: int = 200,
    problem: messages.Problem | None = None,
    headers: dict[str, str] | None = None,
) -> Response:
    """Return the sign-in form, with the problem of the last attempt if there was one."""
    cookie = cookies.of(request) or cookies.for_stranger()
    page = render(
        "sign_in.html",
        form_key=cookies.form_key(cookie),
        problem=problem,
        next=_own_page(request.query_params.get("next", "")),
        unsent="unsent" in request.query_params,
    )
    response = HTMLResponse(page, status, headers)
    # A foreign form arrives without the browser's cookie, which must not be replaced.
    if cookies.of(request) or cookies.is_foreign_form(request):
        return response
    return cookies.put(cookie, request, response)


def _problem_page(
    request: Request, status: int, problem: messages.Problem, headers: dict[str, str]
) -> Response:
    """Return the page for a refusal or an error, with a link to where the user can go on."""
    path = request.scope["raw_path"].decode("latin-1")
    is_upload = ("POST", path.removeprefix("/")) in PAGES
    page = render(
        "problem.html",
        problem=problem,
        status=status,
        root="../" * (path.count("/") - 1) or "./",
        study_of_upload=request.query_params.get("study") if is_upload else None,
    )
    return _kept_for_going_back(request, HTMLResponse(page, status, headers))


def _kept_for_going_back(request: Request, response: Response) -> Response:
    """Let the browser keep the answer to a form, so that Back can show it without sending again."""
    if request.method == "POST":
        response.headers["Cache-Control"] = _KEPT_FOR_GOING_BACK
    return response
