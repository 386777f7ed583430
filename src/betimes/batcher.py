"""Runs coroutines' blocking work on a thread, in batches. It knows nothing of jobs or stores."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class AsyncBatcher(Generic[T, R]):
    """`work` gets a batch of items, and gives a result or an error for each.

    Each event loop runs one batch at a time. The items that arrive meanwhile form the next, up to
    `max_batch` of them.
    """

    def __init__(
        self, work: Callable[[list[T]], Sequence[R | Exception]], max_batch: int | None = None
    ) -> None:
        self._work = work
        self._max_batch = max_batch
        self._waiting: dict[asyncio.AbstractEventLoop, list[tuple[T, asyncio.Future[R]]]] = {}
        self._drains: set[asyncio.Task[None]] = set()

    def submit(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting[loop] = []
            drain = loop.create_task(self._drain(loop))
            self._drains.add(drain)
            drain.add_done_callback(self._on_drained)
        future: asyncio.Future[R] = loop.create_future()
        self._waiting[loop].append((item, future))
        return future

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self._waiting[loop]
        while items := [item for item, _ in waiting[: self._max_batch]]:
            results = await loop.run_in_executor(None, self._work, items)
            for (_, future), result in zip(waiting, results, strict=False):
                if future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            del waiting[: len(items)]
        del self._waiting[loop]

    def _on_drained(self, drain: asyncio.Task[None]) -> None:
        """If the task was cancelled or `work` raised, pass that on to everyone who still waits."""
        self._drains.remove(drain)
        if drain.cancelled() or drain.exception():
            for _, future in self._waiting.pop(drain.get_loop()):
                if drain.cancelled():
                    future.cancel()
                elif not future.done():
                    future.set_exception(drain.exception() or RuntimeError())
