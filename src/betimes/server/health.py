"""The routes that describe the server: its health, its metrics and its API."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from betimes.client.client import Client
from betimes.model.errors import StoreError
from betimes.monitor.liveness import Liveness
from betimes.monitor.metrics import MEDIA_TYPE
from betimes.monitor.overview import Monitor
from betimes.operations import admin
from betimes.server.problems import Refusal
from betimes.server.replies import Reply


def health_routes(
    client: Client,
    monitor: Monitor,
    liveness: Callable[[], Liveness | None],
    description: dict[str, Any],
) -> list[Route]:
    async def health(request: Request) -> Reply:
        try:
            store_id = await asyncio.to_thread(admin.store_id, client)
        except StoreError:
            # This path needs no token, so it does not say where the store is.
            raise StoreError("the store is unavailable; other paths say why") from None
        if (worker := liveness()) and worker.has_stopped_claiming():
            detail = "this server's worker has not been able to look for jobs for a whole lease"
            raise Refusal(503, "worker_stuck", detail)
        return Reply({"status": "ok", "store": store_id})

    async def metrics(request: Request) -> Response:
        text = await asyncio.to_thread(monitor.metrics)
        return Response(text, 200, {"cache-control": "no-store"}, MEDIA_TYPE)

    async def openapi(request: Request) -> Reply:
        return Reply(description | {"servers": [{"url": request.scope.get("prefix") or "/"}]})

    return [Route("/healthz", health), Route("/metrics", metrics), Route("/openapi.json", openapi)]
