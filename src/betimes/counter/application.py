"""The counter's ASGI application: the pixel, in front of the router for everything else."""

from collections.abc import Sequence

from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from betimes.counter import agents
from betimes.counter.collector import Collector
from betimes.counter.jobs import CounterJobs
from betimes.counter.pages import Pages
from betimes.web.uploads import STALLED, Uploads

# One transparent pixel.
GIF = bytes.fromhex(
    "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
)
NEVER_CACHED = {"cache-control": "no-store, private, max-age=0", "expires": "0"}

_HEADERS = {
    "content-type": "image/gif",
    "content-length": str(len(GIF)),
    "cross-origin-resource-policy": "cross-origin",
    **NEVER_CACHED,
}
_START = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(name.encode(), value.encode()) for name, value in _HEADERS.items()],
}
_BODY = {"type": "http.response.body", "body": GIF}


class CounterApplication:
    def __init__(
        self, jobs: CounterJobs, token: str, trusted: Sequence[str] = (), mmdb: str | None = None
    ) -> None:
        agents.parser()
        self._collector = Collector(jobs, trusted, mmdb)
        self._pages = Uploads(
            Pages(jobs, self._collector.proxies, token).application(),
            PlainTextResponse(STALLED, 408, {"connection": "close"}),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/hit.gif" or scope["method"] not in ("GET", "HEAD"):
            return await self._pages(scope, receive, send)
        if refusal := await self._collector.collect(scope):
            status, reason = refusal
            return await PlainTextResponse(reason, status, NEVER_CACHED)(scope, receive, send)
        await send(_START)
        await send(_BODY)
