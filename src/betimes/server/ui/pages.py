"""The dashboard's routes. Its links are relative, so it works under any prefix."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from betimes.app import App
from betimes.bulk import check_filter, sweep
from betimes.errors import BetimesError, InvalidJob, WrongState, shown
from betimes.job import STATES
from betimes.jobs import check_ref, not_found
from betimes.monitor.census import Census
from betimes.monitor.tallies import PERIODS
from betimes.server.problems import problem
from betimes.server.ui import actions, overview, words
from betimes.server.ui.sessions import ReceiptSessions
from betimes.store import changes
from betimes.store.records import MAX_ID
from betimes.times import span
from betimes.web.access import Access, read_form
from betimes.web.look import STYLE, Templates, static

HERE = Path(__file__).parent
PAGE = 50
MOST_SHOWN = 50_000
"""Characters of a payload or a result."""

_FIELDS = {"key": "key_prefix", "lane": "lane", "task": "task", "state": "state"}
_OWN_PAGE = re.compile(r"(/jobs(/\d+)?)?(\?[!-~]*)?", re.ASCII)

View = Callable[[Request, Mapping[str, str]], Response]


class Dashboard:
    """With no token, whoever mounts this must let only local callers reach it."""

    def __init__(self, app: App, token: str | None, censuses: Mapping[str, Census]) -> None:
        self._client = app.client
        self._store = app.client.store
        self._censuses = censuses
        sessions = ReceiptSessions(self._store)
        self._access = Access(token, sessions, "betimes", None) if token else None
        self._templates = Templates(
            HERE / "templates", span=span, moment=words.moment, address=words.address
        )

    def application(self) -> Starlette:
        routes = [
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
        application = Starlette(routes=routes, exception_handlers=handlers)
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
            if visitor and is_post and not visitor.has_meant(given.get("proof", "")):
                raise HTTPException(403, "That form was not this page's, so nothing was changed.")
            return await asyncio.to_thread(view, request, given)

        return endpoint

    def _ask_to_sign_in(self, request: Request) -> Response:
        page = request.scope["path"].removeprefix("/ui")
        if page == "/sign-out":
            # The form was sent twice, and its first copy has ended the session.
            return _onward(request, "")
        query = request.scope["query_string"].decode("latin-1")
        return self._page(request, "sign_in.html", 401, next=page + f"?{query}" * bool(query))

    async def _sign_in(self, request: Request) -> Response:
        form = await read_form(request)
        page = form.get("next", "")
        response = _onward(request, page if _OWN_PAGE.fullmatch(page) else "")
        if self._access and request.method == "POST":
            if not self._access.is_token(form.get("token", "")):
                return self._page(request, "sign_in.html", 401, next=page, is_wrong=True)
            await asyncio.to_thread(self._access.sign_in, request, response)
        return response

    def _sign_out(self, request: Request, form: Mapping[str, str]) -> Response:
        response = _onward(request, "")
        if self._access:
            self._access.sign_out(request, response)
        return response

    def _overview(self, request: Request, query: Mapping[str, str]) -> Response:
        if (name := query.get("period", next(iter(PERIODS)))) not in PERIODS:
            raise InvalidJob(f"period must be one of {', '.join(PERIODS)}, not {shown(name)}")
        facts = overview.facts(self._store, PERIODS[name], self._censuses[name])
        return self._page(request, "overview.html", periods=PERIODS, period=PERIODS[name], **facts)

    def _list(self, request: Request, query: Mapping[str, str]) -> Response:
        search = _search(query)
        where = check_filter(**{_FIELDS[name]: value for name, value in search.items()})
        before = _number("before", query["before"]) if "before" in query else MAX_ID
        records, has_more = self._store.page(where, before, PAGE)
        return self._page(
            request,
            "jobs.html",
            search=search,
            states=STATES,
            records=records,
            is_first=before == MAX_ID,
            older=urlencode(search | {"before": records[-1].id}) if has_more else None,
            retried=_number("retried", query["retried"]) if "retried" in query else None,
        )

    def _retry_all(self, request: Request, form: Mapping[str, str]) -> Response:
        search = _search(form)
        where = {_FIELDS[name]: value for name, value in search.items()}
        count = sweep("retry", where, self._client.stamp()).run(self._store)
        return _onward(request, f"/jobs?{urlencode(search | {'retried': count})}")

    def _job(self, request: Request, given: Mapping[str, str]) -> Response:
        id = check_ref(_number("a job's id", request.path_params["id"]))
        status, refusal = 200, None
        if request.method == "POST":
            action = given.get("action", "")
            try:
                control = actions.control(action, given.get("when", ""), self._store.now())
                changes.change(self._store, id, control)
                return _onward(request, f"/jobs/{id}?did={action}")
            except (InvalidJob, WrongState) as error:
                status, refusal = problem(error).status, str(error)
        if (record := self._store.get(id)) is None:
            raise not_found(id)
        return self._page(
            request,
            "job.html",
            status,
            job=record,
            payload=_indented(record.payload),
            result=record.result and _indented(record.result),
            offered=actions.offered(record.state),
            did=actions.DONE.get(given.get("did", "")),
            refusal=refusal,
        )

    def _problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._page(request, "problem.html", error.status_code, reason=error.detail)
        assert isinstance(error, BetimesError)
        return self._page(request, "problem.html", problem(error).status, reason=str(error))

    def _page(self, request: Request, name: str, status: int = 200, /, **facts: Any) -> Response:
        return self._templates.page(
            name,
            status,
            ui=_home(request),
            path=request.scope["path"],
            now=self._store.clock.now(),
            proof=request.scope.get("proof"),
            **facts,
        )


def _home(request: Request) -> str:
    return "../" * (str(request.scope["path"]).count("/") - 1) + "ui"


def _onward(request: Request, page: str) -> Response:
    return RedirectResponse(_home(request) + page, 303)


def _search(given: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name in _FIELDS if (value := given.get(name))}


def _number(name: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII):
        raise InvalidJob(f"{name} must be a number, not {shown(text)}")
    return int(text)


def _indented(json: str) -> str:
    # Indenting a long text that is deeply nested would make it many times as long.
    text = json if len(json) > MOST_SHOWN else msgspec.json.format(json)
    if (more := len(text) - MOST_SHOWN) > 0:
        return f"{text[:MOST_SHOWN]}\n\N{HORIZONTAL ELLIPSIS} and {more:,} more characters"
    return text
