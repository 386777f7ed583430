"""Betimes inside your own ASGI application: its API and dashboard, and a worker."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Collection, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from starlette.types import Receive, Scope, Send

from betimes.app import App
from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.model.pool_limits import DEFAULT_THREADS, PoolLimits, parse_memory
from betimes.model.times import Duration, duration
from betimes.monitor.liveness import Liveness
from betimes.operations.requests import http_router
from betimes.pipeline.runtime.loops import running_loop
from betimes.server import Server
from betimes.server.problems import problem
from betimes.tasks.registry import announce
from betimes.webhooks import addresses
from betimes.worker import Worker
from betimes.worker.worker import DEFAULT_LEASE_SECONDS

__all__ = ["Api", "run_worker"]

log = logging.getLogger("betimes")

_workers: WeakKeyDictionary[App, Liveness] = WeakKeyDictionary()


class Api:
    """The HTTP API, the dashboard and the metrics: `site.mount("/jobs", Api(app))`.

    It needs a `token`, by default `BETIMES_TOKEN`. In its place, `local_only` admits only programs
    on this machine, which is safe only with no proxy in front. `allow_hosts` are the private
    addresses that the webhooks accepted here may reach.
    """

    def __init__(
        self,
        app: App,
        *,
        token: str | None = None,
        local_only: bool = False,
        allow_hosts: Sequence[str] = (),
    ) -> None:
        self._token = token or os.environ.get("BETIMES_TOKEN") or None
        if self._token is None and not local_only:
            raise ValueError(
                "Api needs a token: pass token= or set BETIMES_TOKEN. With no proxy in front, "
                "local_only=True admits this machine's programs instead"
            )
        if isinstance(allow_hosts, str):
            raise TypeError(f"allow_hosts takes a list, as in allow_hosts=[{allow_hosts!r}]")
        for host in allow_hosts:
            addresses.parse_rule(host)
        self._app = app
        self._allow_hosts = list(allow_hosts)
        self._server: Server | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"}) if scope["type"] == "websocket" else None
        try:
            self._server = self._server or await asyncio.to_thread(self._start)
        except StoreError as error:
            log.error("%s", error)
            # The caller has not been authenticated, so the reply omits the store's address.
            return await problem(StoreError("the store is unavailable"))(scope, receive, send)
        prefix = scope.get("root_path", "").rstrip("/")
        path = scope["path"]
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix) or "/"
        await self._server(
            {**scope, "path": path, "root_path": "", "prefix": prefix}, receive, send
        )

    def _start(self) -> Server:
        """Called at the first request, when the app has all its tasks and may open its store."""
        app = self._app
        router = http_router(app.client, app.tasks.values(), self._allow_hosts)
        return Server(app, router, self._token, lambda: _workers.get(app))


@asynccontextmanager
async def run_worker(
    app: App,
    *,
    only: Collection[str] = (),
    grace: Duration = 30,
    threads: int = DEFAULT_THREADS,
    processes: int | None = None,
    max_jobs: int | None = None,
    max_memory: int | str | None = None,
) -> AsyncIterator[None]:
    """Run the app's jobs during the block, such as a lifespan. Async tasks run on the block's loop.

    `only` names the tasks to run. At the end, running jobs have `grace` to finish. The other
    options are those of `betimes worker`.
    """
    seconds = duration("grace", grace) / SECOND
    limits = PoolLimits(threads, processes, max_jobs, parse_memory(max_memory))
    await asyncio.to_thread(announce, app.client.store, app.tasks.values())
    liveness = Liveness(DEFAULT_LEASE_SECONDS)
    worker = Worker(app, only=only, liveness=liveness, loop=running_loop(), limits=limits)
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()

    def work() -> None:
        try:
            worker.run()
        except BaseException as error:
            log.exception("the worker has failed, and runs no more jobs")
            ended.set_exception(error)
        else:
            ended.set_result(None)

    threading.Thread(target=work, name="betimes-worker", daemon=True).start()
    _workers[app] = liveness
    try:
        yield
    finally:
        _workers.pop(app, None)
        worker.stop(seconds)
        await asyncio.wrap_future(ended)
