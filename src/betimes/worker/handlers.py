"""What runs each kind of queue: a Python task, a webhook's origin, or standard output."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import msgspec

from betimes.app import App
from betimes.errors import InvalidJob
from betimes.job import rfc3339
from betimes.pipeline import EventLoop
from betimes.pipeline.stage import Report
from betimes.retries import DEFAULT_BACKOFF, Backoff, Fail
from betimes.store import Claim, queues
from betimes.task import Task
from betimes.times import to_datetime
from betimes.webhooks.delivery import Origin, Sender

DELIVERIES_PER_ORIGIN = 32


@dataclass(frozen=True)
class Handler:
    call: Callable[[Claim], Any]
    workers: int
    backoff: Backoff = DEFAULT_BACKOFF
    loop: asyncio.AbstractEventLoop | None = None
    """Where `call` is awaited, if it is async."""
    close: Callable[[], None] | None = None
    """Set for handlers that come and go with their queue's jobs."""


class Handlers:
    def __init__(self, app: App, prints: bool, report: Report) -> None:
        self._app = app
        self._tasks = {task.target.queue: task for task in app.tasks.values()}
        self._report = report
        self._loops: dict[str, EventLoop] = {}
        self._sender: Sender | None = None
        self._closing: list[Future[None]] = []
        self.serves = {*self._tasks, queues.URL, queues.FORWARD}
        if prints:
            self.serves.add(queues.PRINT)

    def open(self, queue: str) -> Handler:
        if task := self._tasks.get(queue):
            # Async tasks share a loop, because they share pools and clients that are bound to one.
            loop = self._loop("betimes-tasks") if task.is_async else None
            return Handler(_caller(task), task.workers, task.backoff, loop)
        if queue == queues.PRINT:
            return Handler(_print, workers=1)
        return self._webhook(queue)

    def refresh(self) -> None:
        """Call before claiming webhooks, so that they are signed and judged by today's settings."""
        if self._sender is not None:
            self._sender.refresh()

    def close(self) -> None:
        wait(self._closing, timeout=1)
        for loop in self._loops.values():
            loop.stop(timeout=1)

    def _webhook(self, queue: str) -> Handler:
        self._sender = self._sender or Sender(self._app.client.store)
        is_trusted = queue.startswith(queues.FORWARD)
        origin = Origin(self._sender, queue.partition(":")[2], is_trusted=is_trusted)
        loop = self._loop("betimes-webhooks")

        def close() -> None:
            self._closing = [closing for closing in self._closing if not closing.done()]
            self._closing.append(asyncio.run_coroutine_threadsafe(origin.close(), loop))

        return Handler(origin.deliver, DELIVERIES_PER_ORIGIN, loop=loop, close=close)

    def _loop(self, name: str) -> asyncio.AbstractEventLoop:
        if name not in self._loops:
            self._loops[name] = EventLoop(name, self._report)
        return self._loops[name].loop


def _caller(task: Task[..., Any]) -> Callable[[Claim], Any]:
    handler, rebuild = task.handler, task.arguments.rebuild

    def call(claim: Claim) -> Any:
        try:
            arguments = rebuild(claim.payload)
        except InvalidJob as error:
            raise Fail(f"the job does not fit its handler: {error}") from None
        return handler(**arguments)

    return call


def _print(claim: Claim) -> None:
    line = {
        "id": claim.id,
        "task": claim.task,
        "key": claim.key,
        "payload": msgspec.Raw(claim.payload),
        "due_at": rfc3339(to_datetime(claim.due_at)),
        "attempt": claim.attempt,
    }
    sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
    sys.stdout.buffer.flush()
