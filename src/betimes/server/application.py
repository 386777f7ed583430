"""The ASGI application: it checks access, then tries the routes that accept jobs, then the rest."""

import asyncio
import logging
from collections.abc import Callable

from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from betimes.app import App
from betimes.model.errors import BetimesError, InvalidJob
from betimes.monitor.liveness import Liveness
from betimes.monitor.overview import Monitor
from betimes.operations import writes
from betimes.operations.requests import JobRouter
from betimes.server import access, openapi
from betimes.server.accept import Acceptor
from betimes.server.control_routes import control_routes
from betimes.server.health import health_routes
from betimes.server.idempotency import idempotency_key_of
from betimes.server.problems import Refusal, problem
from betimes.server.read_routes import read_routes
from betimes.server.replies import read_body
from betimes.server.ui import Dashboard
from betimes.web.uploads import STALLED, Uploads

log = logging.getLogger("betimes")


class Server:
    """`liveness` is that of the worker which runs beside this server, if one does."""

    def __init__(
        self,
        app: App,
        router: JobRouter,
        token: str | None,
        liveness: Callable[[], Liveness | None],
    ) -> None:
        self._token = token.encode() if token else None
        self._client = app.client
        self._acceptor = Acceptor(app.client, router)
        monitor = Monitor(app.client)
        self._dashboard = Dashboard(app.client, token, monitor).application()
        stalled = problem(Refusal(408, "timeout", STALLED, connection="close"))
        self._uploads = Uploads(self._answer, stalled)
        self._routes = [
            *control_routes(app),
            *read_routes(app),
            *health_routes(app.client, monitor, liveness, openapi.describe()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only a POST's body is ever read.
        answer = self._uploads if scope["method"] == "POST" else self._answer
        try:
            await answer(scope, receive, send)
        except (BetimesError, Refusal) as error:
            await problem(error)(scope, receive, send)
        except ClientDisconnect:
            await problem(Refusal(400, "invalid", "the body was cut off"))(scope, receive, send)
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["path"])
            fault = Refusal(500, "internal", "Betimes failed; the server's log has the cause")
            await problem(fault)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        method, path = scope["method"], scope["path"]
        if self._token is None:
            access.check_local((scope.get("client") or ("",))[0], headers)
        is_bare = path == "/" and method == "GET" and not scope["query_string"]
        if is_bare or path == "/ui" or path.startswith("/ui/"):
            return await self._dashboard(scope, receive, send)
        if self._token is not None and path != "/healthz":
            access.check_token(self._token, headers)
        if method not in ("POST", "DELETE") and path != "/":
            return await self._route(scope, receive, send)
        body = await read_body(headers, receive) if method == "POST" else b""
        key = idempotency_key_of(scope, headers, body)
        try:
            if path == "/" and method in ("GET", "POST"):
                reply = await self._acceptor.short_form(scope["query_string"], body, headers, key)
            elif path == "/v1/jobs" and method == "POST":
                if scope["query_string"]:
                    raise Refusal(400, "invalid", "a job's fields go in the body, not in the query")
                reply = await self._acceptor.json(body, key)
            else:
                state = {"body": body, "idempotency_key": key}
                return await self._route({**scope, "state": state}, receive, send)
        except InvalidJob:
            # Another node, or this one before a deploy, may have found the request valid.
            if key is None:
                raise
            stored = await asyncio.to_thread(writes.finished_response, self._client, key.key)
            if stored is None:
                raise
            reply = key.reply(stored)
        await reply(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = {"/": {"GET", "POST"}, "/v1/jobs": {"POST"}}.get(scope["path"], set())
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                return await route.handle({**scope, **found}, receive, send)
            if match is Match.PARTIAL:
                allowed |= route.methods or set()
                break
        if allowed:
            methods = ", ".join(sorted(allowed))
            raise Refusal(405, "method_not_allowed", f"this path takes {methods}", allow=methods)
        raise Refusal(404, "not_found", "no such path; /openapi.json lists the paths")
