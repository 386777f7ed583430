"""Cutting off requests whose body stops coming, so that they do not hold memory for ever."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from starlette.types import ASGIApp, Message, Receive, Scope, Send

TICK_SECONDS = 1.0

STALL_TICKS = 30
"""How long a caller may send nothing."""

SMALL_BYTES = 65_536
LEAST_BYTES_PER_TICK = 500
"""The least average speed of a body over `SMALL_BYTES`. Without it, a byte now and then would keep
megabytes in memory."""

STALLED = f"the request's body came too slowly, or stopped for {STALL_TICKS} s; send it again"


class Uploads:
    """Runs an application, and answers with `reply` in its place if the request's body stalls.

    One timer watches all uploads, because a timer for each would slow every request. Time is
    counted in ticks of that timer, so a blocked event loop is not held against the callers.
    """

    def __init__(self, application: ASGIApp, reply: ASGIApp) -> None:
        self._application = application
        self._reply = reply
        self._waiting = WeakKeyDictionary[asyncio.AbstractEventLoop, set[_Upload]]()
        """For each loop on which the timer runs, the uploads that are waiting for their caller."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        task = asyncio.current_task()
        assert task is not None
        upload = _Upload(self, task, receive)
        try:
            await self._application(scope, upload.receive, send)
        except asyncio.CancelledError:
            if not upload.is_cut_off or task.uncancel():
                raise
            await self._reply(scope, receive, send)

    def watched(self, loop: asyncio.AbstractEventLoop) -> "set[_Upload]":
        if (waiting := self._waiting.get(loop)) is None:
            waiting = self._waiting[loop] = set()
            loop.call_later(TICK_SECONDS, self._tick, loop)
        return waiting

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (waiting := self._waiting[loop]):
            del self._waiting[loop]
            return
        for upload in waiting:
            upload.tick()
        loop.call_later(TICK_SECONDS, self._tick, loop)


class _Upload:
    __slots__ = ("_receive", "_size", "_task", "_ticks_left", "_uploads", "is_cut_off")

    def __init__(self, uploads: Uploads, task: asyncio.Task[Any], receive: Receive) -> None:
        self._uploads = uploads
        self._task = task
        self._receive = receive
        self._size = 0
        self._ticks_left: float = STALL_TICKS
        self.is_cut_off = False

    async def receive(self) -> Message:
        waiting = self._uploads.watched(self._task.get_loop())
        waiting.add(self)
        try:
            message = await self._receive()
        finally:
            waiting.discard(self)
        if message.get("more_body"):
            self._credit(len(message.get("body", b"")))
        else:
            # A later call only waits for the caller to hang up, which may take any time.
            self._ticks_left = float("inf")
        return message

    def tick(self) -> None:
        self._ticks_left -= 1
        if self._ticks_left < 0 and not self.is_cut_off:
            self.is_cut_off = True
            self._task.cancel()

    def _credit(self, count: int) -> None:
        self._size += count
        earned = STALL_TICKS if self._size <= SMALL_BYTES else count / LEAST_BYTES_PER_TICK
        self._ticks_left = min(self._ticks_left + earned, STALL_TICKS)
