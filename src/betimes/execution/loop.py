"""The event loop that async tasks share, because their clients and pools are bound to one."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from betimes.pipeline.runtime.loops import Loop, LoopThread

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

        async def guarded() -> tuple[Any, BaseException | None]:
            # Caught inside the task, since asyncio treats some exceptions as fatal to the loop.
            try:
                return await work, None
            except BaseException as error:
                return None, error

        result: T
        result, error = asyncio.run_coroutine_threadsafe(guarded(), self.get().loop).result()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        if self._own is not None:
            self._own.stop(timeout=1)
