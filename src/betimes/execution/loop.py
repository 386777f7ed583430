"""The event loop that async tasks share, because their clients and pools are bound to one."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from betimes.pipeline.runtime.loops import Loop, LoopThread
from betimes.pipeline.runtime.waiters import ThreadWaiter

T = TypeVar("T")

log = logging.getLogger("betimes")


class TaskLoop:
    """The given loop, or else one on a thread that starts when it is first needed."""

    def __init__(
        self,
        given: Loop | None = None,
        on_error: Callable[[BaseException], None] = lambda error: log.error("%r", error),
        name: str = "betimes-tasks",
        new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
    ) -> None:
        self._given = given
        self._own: LoopThread | None = None
        self._start = partial(LoopThread, name, on_error, new_loop)
        self._lock = threading.Lock()

    def get(self) -> Loop:
        if self._given is not None:
            return self._given
        with self._lock:
            self._own = self._own or self._start()
            return self._own

    def wait_for(self, work: Awaitable[T]) -> T:
        """From another thread: await something on the loop, in the calling thread's context."""

        result: T = self.get().run(work, ThreadWaiter(), lambda: False)
        return result

    def close(self) -> None:
        if self._own is not None:
            self._own.stop(timeout=1)
