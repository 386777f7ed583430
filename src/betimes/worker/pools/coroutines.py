"""Places on an event loop. Each attempt is an asyncio task, with a context of its own."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial

from betimes.pipeline.runtime.loops import Loop
from betimes.store import Claim
from betimes.worker.pools.pool import Pool
from betimes.worker.pools.task_queue import TaskQueue


class CoroutinePool(Pool):
    def __init__(self, size: int, loop: Loop, on_close: Callable[[], None] | None = None) -> None:
        super().__init__(size)
        self._loop = loop
        self._on_close = on_close
        self._tasks: set[asyncio.Task[None]] = set()

    def interrupt(self) -> None:
        self.close()
        if self.running:
            self._loop.call(lambda: [task.cancel() for task in self._tasks])

    def join(self, deadline: float) -> None:
        while self.running and time.monotonic() < deadline:
            time.sleep(0.005)
        if self._on_close is not None:
            self._on_close()

    def _start(self, queue: TaskQueue, claims: Sequence[Claim]) -> None:
        self._loop.call(partial(self._spawn, queue, claims))

    def _spawn(self, queue: TaskQueue, claims: Sequence[Claim]) -> None:
        if not claims or self.is_closed:
            queue.executor.hand_back(claims)
            return self.release(queue)
        unstarted = [claims]

        async def run() -> None:
            await queue.arun(unstarted.pop())

        def go_on(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if unstarted:
                # Other code on the loop has cancelled the task before its first step.
                queue.executor.hand_back(claims)
            elif not task.cancelled() and (error := task.exception()):
                queue.error = error
            self._spawn(queue, queue.take())

        task = self._loop.loop.create_task(run(), context=Context())
        self._tasks.add(task)
        task.add_done_callback(go_on)
