"""The dashboard's routes. Its links are relative, so it works under any prefix."""

import asyncio
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from betimes.client.client import Client
from betimes.model.clock import SECOND
from betimes.model.errors import BetimesError, InvalidJob, shown
from betimes.model.job import Ref
from betimes.model.times import span
from betimes.model.urls import masked, masked_error
from betimes.monitor.overview import Monitor, describe_queue
from betimes.monitor.tallies import PERIODS
from betimes.operations import controls, queries, writes
from betimes.operations.sessions import DashboardSessions
from betimes.server.problems import problem
from betimes.server.ui import actions, forms, graphs, listing, retries, words
from betimes.store.idempotency import IdempotentCall
from betimes.store.records import MAX_ID, Record
from betimes.web.access import Access, read_form
from betimes.web.rendering import STYLE, Templates, static

HERE = Path(__file__).parent
PAGE_SIZE = 50
MAX_COUNTED = 10_000
NOTICE_LIFETIME = 15 * SECOND
MAX_SHOWN = 50_000
"""Characters of a payload or a result."""

# Browsers keep scripts and styles for an hour, so their addresses change when they do.
_ASSETS_VERSION = zlib.crc32(
    b"".join(map(Path.read_bytes, [STYLE, *sorted((HERE / "static").iterdir())]))
)
_OWN_PAGE = re.compile(r"(/jobs(/\d+)?)?(\?[!-~]*)?", re.ASCII)

View = Callable[[Request, Mapping[str, str]], Response]


class Dashboard:
    """With no token, whoever mounts this must let only local callers reach it."""

    def __init__(self, client: Client, token: str | None, monitor: Monitor) -> None:
        self._client = client
        self._monitor = monitor
        self._access = Access(token, DashboardSessions(client), "betimes", None) if token else None
        self._templates = Templates(
            HERE / "templates",
            span=span,
            moment=words.moment,
            shortened=words.shortened,
            masked=masked,
            masked_error=masked_error,
            described=describe_queue,
            query=listing.query,
            fields=listing.fields,
        )

    def application(self) -> Starlette:
        pages = [
            Route("/", lambda _: RedirectResponse("ui", 302)),
            Route("/ui/", lambda _: RedirectResponse("../ui", 302)),
            Route("/ui/style.css", static(STYLE)),
            Route("/ui/dashboard.css", static(HERE / "static/dashboard.css")),
            Route("/ui/live.js", static(HERE / "static/live.js")),
            Route("/ui/sign-in", self._sign_in, methods=["GET", "POST"]),
            Route("/ui/sign-out", self._guarded(self._sign_out), methods=["POST"]),
            Route("/ui", self._guarded(self._overview)),
            Route("/ui/jobs", self._guarded(self._list)),
            Route("/ui/retry", self._guarded(self._retry_all), methods=["POST"]),
            Route("/ui/jobs/{id}", self._guarded(self._job), methods=["GET", "POST"]),
        ]
        handlers = dict.fromkeys((HTTPException, BetimesError), self._problem)
        application = Starlette(routes=pages, exception_handlers=handlers)
        application.router.redirect_slashes = False
        return application

    def _guarded(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            access, is_post = self._access, request.method == "POST"
            visitor = await asyncio.to_thread(access.visitor, request) if access else None
            if visitor and not visitor.is_admitted:
                return self._ask_to_sign_in(request)
            request.scope["proof"] = visitor.proofs[0] if visitor and visitor.proofs else None
            given = await read_form(request) if is_post else request.query_params
            if visitor and is_post and not visitor.has_proof(given.get("proof", "")):
                raise HTTPException(403, "That form was not this page's, so nothing was changed.")
            return await asyncio.to_thread(view, request, given)

        return endpoint

    def _ask_to_sign_in(self, request: Request) -> Response:
        page = request.scope["path"].removeprefix("/ui")
        if page == "/sign-out":
            # The form was sent twice, and its first copy has ended the session.
            return _redirect(request, "")
        query = request.scope["query_string"].decode("latin-1")
        return self._page(request, "sign_in.html", 401, next=page + f"?{query}" * bool(query))

    async def _sign_in(self, request: Request) -> Response:
        form = await read_form(request)
        page = form.get("next", "")
        response = _redirect(request, page if _OWN_PAGE.fullmatch(page) else "")
        if self._access and request.method == "POST":
            if not self._access.is_token(form.get("token", "")):
                return self._page(request, "sign_in.html", 401, next=page, is_wrong=True)
            await asyncio.to_thread(self._access.sign_in, request, response)
        return response

    def _sign_out(self, request: Request, form: Mapping[str, str]) -> Response:
        response = _redirect(request, "")
        if self._access:
            self._access.sign_out(request, response)
        return response

    def _overview(self, request: Request, query: Mapping[str, str]) -> Response:
        if (name := query.get("period", next(iter(PERIODS)))) not in PERIODS:
            raise InvalidJob(f"period must be one of {', '.join(PERIODS)}, not {shown(name)}")
        overview = self._monitor.overview(period := PERIODS[name])
        return self._page(
            request,
            "overview.html",
            periods=PERIODS,
            period=period,
            retry_groups=retries.groups(overview.counts),
            **overview._asdict(),
            **graphs.past(period, overview.tallies, self._client.now()),
            **graphs.coming(period, overview.counts),
        )

    def _list(self, request: Request, query: Mapping[str, str]) -> Response:
        search = listing.read(query)
        where = queries.check_search(**search)
        before = _number("before", query["before"]) if "before" in query else MAX_ID
        records, cursor = queries.page(self._client, where, PAGE_SIZE, max(before, 1))
        # A full count may take seconds, so it is made only when asked for, and is not redrawn.
        most = MAX_ID if "count" in query else MAX_COUNTED
        can_retry = records and controls.can_retry_all(where)
        id = listing.id_in(search)
        return self._page(
            request,
            "jobs.html",
            search=search,
            states=queries.SEARCH_STATES,
            by_id=queries.find(self._client, id) if id else None,
            records=records,
            is_first=before == MAX_ID,
            has_more=cursor is not None,
            matches=queries.count_up_to(self._client, where, most) if can_retry else None,
            most=most,
            is_live=most == MAX_COUNTED,
            changed=self._recently_changed(query),
        )

    def _recently_changed(self, query: Mapping[str, str]) -> tuple[int, int] | None:
        """How many jobs a "Retry all" changed, and when, if that was only just now."""
        if "changed" not in query:
            return None
        count, at = _number("changed", query["changed"]), _number("at", query.get("at", ""))
        return (count, at) if abs(self._client.now() - at) < NOTICE_LIFETIME else None

    def _retry_all(self, request: Request, form: Mapping[str, str]) -> Response:
        search = listing.read(form)
        erred_by = _number("erred_by", form.get("erred_by", ""))
        write = controls.retry_all(queries.check_search(**search), erred_by)
        call: IdempotentCall[int] = forms.idempotent_call(
            request, form, search, lambda count, now: f"changed={count}&at={now}"
        )
        answer = writes.run_once(self._client, write, call).body.decode()
        return _redirect(request, f"/jobs?{listing.query(search)}&{answer}")

    def _job(self, request: Request, given: Mapping[str, str]) -> Response:
        id = queries.check_ref(_number("a job's id", request.path_params["id"]))
        status, refusal = 200, None
        if request.method == "POST":
            status, answer = self._control(request, given, id)
            if status == 200:
                return _redirect(request, f"/jobs/{id}?{answer}")
            refusal = answer
        record = queries.get(self._client, id)
        version = actions.version(record)
        return self._page(
            request,
            "job.html",
            status,
            job=record,
            payload=_indented(record.payload),
            result=record.result and _indented(record.result),
            offered=actions.offered(record.state),
            version=version,
            did=actions.NOTICES.get(given.get("did", ""))
            if given.get("version") == version
            else None,
            refusal=refusal,
            when=given.get("when", "") if refusal else "",
        )

    def _control(self, request: Request, form: Mapping[str, str], id: Ref) -> tuple[int, str]:
        """Press a button. Returns 200 and the query of the page to go to, or else a refusal."""
        action, when = form.get("action", ""), form.get("when", "")
        try:
            write = controls.on_one(self._client, action, id, actions.read(action, when.strip()))
        except InvalidJob as error:
            return problem(error).status, str(error)

        def answer(record: Record, now: int) -> str:
            return f"did={action}&version={actions.version(record)}"

        call = forms.idempotent_call(request, form, [action, when], answer)
        stored = writes.run_once(self._client, write, call)
        return stored.status, stored.body.decode()

    def _problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._page(request, "problem.html", error.status_code, reason=error.detail)
        assert isinstance(error, BetimesError)
        return self._page(request, "problem.html", problem(error).status, reason=str(error))

    def _page(self, request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
        return self._templates.page(
            name,
            status,
            ui=_home(request),
            path=request.scope["path"],
            now=self._client.now(),
            proof=request.scope.get("proof"),
            once=forms.new_id(),
            assets_version=_ASSETS_VERSION,
            **values,
        )


def _home(request: Request) -> str:
    return "../" * (str(request.scope["path"]).count("/") - 1) + "ui"


def _redirect(request: Request, page: str) -> Response:
    return RedirectResponse(_home(request) + page, 303)


def _number(name: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII):
        raise InvalidJob(f"{name} must be a number, not {shown(text)}")
    return int(text)


def _indented(json: str) -> str:
    # Indenting a long text that is deeply nested would make it many times as long.
    text = json if len(json) > MAX_SHOWN else msgspec.json.format(json)
    if (more := len(text) - MAX_SHOWN) > 0:
        return f"{text[:MAX_SHOWN]}\n\N{HORIZONTAL ELLIPSIS} and {more:,} more characters"
    return text
