"""Carrying coroutines' blocking work to a thread, as much at a time as has gathered."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class AsyncBatcher(Generic[T, R]):
    """`work` gets a batch of items, and gives a result or an error for each. One runs at a time."""

    def __init__(self, work: Callable[[list[T]], Sequence[R | Exception]]) -> None:
        self._work = work
        self._waiting: dict[asyncio.AbstractEventLoop, list[tuple[T, asyncio.Future[R]]]] = {}
        self._crossings: set[asyncio.Task[None]] = set()

    def carry(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            self._waiting[loop] = []
            crossing = loop.create_task(self._cross(loop))
            self._crossings.add(crossing)
            crossing.add_done_callback(self._end)
        future: asyncio.Future[R] = loop.create_future()
        self._waiting[loop].append((item, future))
        return future

    async def _cross(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self._waiting[loop]
        while items := [item for item, _ in waiting]:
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

    def _end(self, crossing: asyncio.Task[None]) -> None:
        """If a crossing was cut short, nobody may be left waiting for it."""
        self._crossings.remove(crossing)
        if crossing.cancelled() or crossing.exception():
            for _, future in self._waiting.pop(crossing.get_loop()):
                if crossing.cancelled():
                    future.cancel()
                elif not future.done():
                    future.set_exception(crossing.exception() or RuntimeError())
