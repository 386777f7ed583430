"""How a worker waits.

A worker is written once, as a coroutine. On an event loop its bell suspends it. On a thread its
bell blocks instead, so the coroutine never suspends and `drive` runs it in a single step.
"""

import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Bell(Protocol):
    """A ring is remembered until the next wait. Waits may end early, so callers check again."""

    def ring(self) -> None:
        """Safe from any thread."""

    async def wait(self, timeout: float | None = None) -> None: ...


class ThreadBell:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        if self._lock.locked():
            with suppress(RuntimeError):
                self._lock.release()

    def block(self, timeout: float | None = None) -> None:
        self._lock.acquire(timeout=-1 if timeout is None else max(timeout, 0))

    async def wait(self, timeout: float | None = None) -> None:
        self.block(timeout)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a thread's worker tried to await; only an async stage can")


async def park(
    bell: Bell, waiters: list[Bell], is_ready: Callable[[], object], timeout: float | None = None
) -> None:
    """Wait once among `waiters`, unless `is_ready`.

    Nothing is locked. The waiter joins the list and then looks; a waker changes the state and then
    looks at the list. So at least one of them sees the other.
    """
    waiters.append(bell)
    has_waited = False
    try:
        if not is_ready():
            has_waited = True
            await bell.wait(timeout)
    finally:
        try:
            waiters.remove(bell)
        except ValueError:
            # This ring was for work that a sleeping neighbour must now take.
            if not has_waited:
                ring_one(waiters)


def ring_one(waiters: list[Bell]) -> None:
    try:
        bell = waiters.pop()
    except IndexError:
        return
    bell.ring()


def ring_all(waiters: list[Bell]) -> None:
    # From a copy: one that is rung may join again at once, and must not take another's ring.
    for bell in waiters[:]:
        with suppress(ValueError):
            waiters.remove(bell)
        bell.ring()
