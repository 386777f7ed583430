"""How a worker waits.

A worker is written once, as a coroutine. On an event loop its waiter suspends it. On a thread its
waiter blocks instead, so the coroutine never suspends and `drive` runs it in a single step.
"""

import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Waiter(Protocol):
    """A wake-up is remembered until the next wait. Waits may end early, so callers check again."""

    def wake(self) -> None:
        """Safe from any thread."""

    async def wait(self, timeout: float | None = None) -> None: ...


class ThreadWaiter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def wake(self) -> None:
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
    waiter: Waiter,
    waiters: list[Waiter],
    is_ready: Callable[[], object],
    timeout: float | None = None,
) -> None:
    """Wait once among `waiters`, unless `is_ready`.

    Nothing is locked. The waiter joins the list and then looks; a waker changes the state and then
    looks at the list. So at least one of them sees the other.
    """
    waiters.append(waiter)
    has_waited = False
    try:
        if not is_ready():
            has_waited = True
            await waiter.wait(timeout)
    finally:
        try:
            waiters.remove(waiter)
        except ValueError:
            # A waker chose this waiter, which did not wait, so pass the wake-up to another.
            if not has_waited:
                wake_one(waiters)


def wake_one(waiters: list[Waiter]) -> None:
    try:
        waiter = waiters.pop()
    except IndexError:
        return
    waiter.wake()


def wake_all(waiters: list[Waiter]) -> None:
    # Over a copy: a woken waiter may join again at once, and must not take another's wake-up.
    for waiter in waiters[:]:
        with suppress(ValueError):
            waiters.remove(waiter)
        waiter.wake()
