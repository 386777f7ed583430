"""A stage on an event loop."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from betimes.pipeline.stage import Emit, Report, Stage


class EventLoop:
    """An asyncio loop on a thread of its own."""

    def __init__(self, name: str, report: Report) -> None:
        self.loop = asyncio.new_event_loop()
        # Name look-ups run here, and a few that hang must not hold up the rest.
        self.loop.set_default_executor(ThreadPoolExecutor(256, f"{name}-blocking"))
        self._stopping = False
        self._thread = threading.Thread(target=self._run, args=(report,), name=name, daemon=True)
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Cancel what is still running, and wait up to `timeout` for it to unwind."""
        self._stopping = True
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(timeout)

    def _run(self, report: Report) -> None:
        try:
            self.loop.run_forever()
            if not self._stopping:
                raise RuntimeError("a coroutine stopped the event loop that it shares")
            if tasks := asyncio.all_tasks(self.loop):
                for task in tasks:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait(tasks))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()
        except BaseException as error:
            report(error)


class CoroutinePool:
    """Each item is a task of its own, so none inherits another's context or cancellation."""

    def __init__(
        self, stage: Stage, emit: Emit, report: Report, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.waiting: deque[Any] = deque()
        self._stage = stage
        self._emit = emit
        self._report = report
        self._loop = loop
        self._running: set[asyncio.Task[Any]] = set()

    def put(self, items: Sequence[Any]) -> None:
        self.waiting.extend(items)
        self._loop.call_soon_threadsafe(self._start_workers)

    def close(self) -> None:
        """Nothing to do: a task ends with its item."""

    def _start_workers(self) -> None:
        while len(self._running) < self._stage.workers:
            try:
                item = self.waiting.popleft()
            except IndexError:
                return
            task = self._loop.create_task(self._stage.function(item), context=contextvars.Context())
            self._running.add(task)
            task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        try:
            self._emit(task.result())
        except BaseException as error:
            self._report(error)
        self._start_workers()
