"""A run's event loop. Only a run that needs one imports this module, and with it asyncio."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from betimes.pipeline.awaiter import awaited, caught, unwrap
from betimes.pipeline.runtime.waiters import Waiter, drive

T = TypeVar("T")


class Loop:
    """An event loop that other threads can hand work to."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._tasks: set[asyncio.Task[None]] = set()
        self._iterations = 0
        self._is_counting = False

    def iteration(self) -> int:
        """On the loop: a number that changes whenever the loop has gone on to other work."""
        if not self._is_counting:
            self._is_counting = True
            self.loop.call_soon(self._count_iteration)
        return self._iterations

    def _count_iteration(self) -> None:
        self._iterations, self._is_counting = self._iterations + 1, False

    def call(self, function: Callable[[], object]) -> None:
        # A loop that has closed has already cancelled whatever this call was for.
        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(function)

    def spawn(
        self, main: Callable[[], Coroutine[Any, Any, None]], context: contextvars.Context
    ) -> None:
        def start() -> None:
            task = self.loop.create_task(main(), context=context)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self.call(start)

    def run(self, work: Awaitable[Any], waiter: Waiter, should_cancel: Callable[[], bool]) -> Any:
        """From another thread: block for a result. `should_cancel` is asked at each wake-up."""
        context = contextvars.copy_context()
        tasks: list[asyncio.Task[Any]] = []

        def start() -> None:
            tasks.append(self.loop.create_task(caught(work), context=context))
            tasks[0].add_done_callback(lambda _: waiter.wake())

        self.call(start)
        while not (tasks and tasks[0].done()):
            if should_cancel():
                # One iteration later, by when the task has begun and can unwind.
                self.call(lambda: self.loop.call_soon(tasks[0].cancel))
            drive(waiter.wait())
        return unwrap(tasks[0].result())

    def waiter(self) -> "LoopWaiter":
        return LoopWaiter(self.loop)

    def canceller(self) -> Callable[[], object]:
        """A function that cancels the calling task."""
        task = asyncio.current_task()
        assert task is not None
        return task.cancel


def running_loop() -> Loop:
    return Loop(asyncio.get_running_loop())


class LoopThread(Loop):
    """A loop on a thread of its own."""

    def __init__(
        self,
        name: str,
        report: Callable[[BaseException], None],
        new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
    ) -> None:
        super().__init__(new_loop())
        # DNS look-ups run in this pool, and a few that hang must not hold up the rest.
        self._blocking = ThreadPoolExecutor(256, f"{name}-blocking")
        self.loop.set_default_executor(self._blocking)
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, args=(report,), name=name, daemon=True)
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Cancel what is still running, and wait up to `timeout` for it to unwind."""

        def stop() -> None:
            self._is_stopping = True
            self.loop.stop()

        self.call(stop)
        self._thread.join(timeout)

    def _run(self, report: Callable[[BaseException], None]) -> None:
        try:
            while not self._is_stopping:
                # asyncio stops the loop when a task raises one of these. The error is not lost:
                # whoever awaits the task gets it too.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_forever()
            if tasks := asyncio.all_tasks(self.loop):
                for task in tasks:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait(tasks))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.close()
            self._blocking.shutdown()
        except BaseException as error:
            report(error)


class LoopWaiter:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._woken = asyncio.Event()

    def wake(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._woken.set()
        else:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._woken.set)

    async def wait(self, timeout: float | None = None) -> None:
        timer = None if timeout is None else self._loop.call_later(timeout, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            self._woken.clear()
            if timer is not None:
                timer.cancel()


async def let_others_run() -> None:
    await asyncio.sleep(0)


async def within(seconds: float | None, work: Awaitable[T]) -> T:
    if seconds is None:
        return await work
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return await work
    except TimeoutError as error:
        if limit.expired():
            raise TimeoutError(f"cancelled after its timeout of {seconds:g} s") from error.__cause__
        raise


async def outputs_of(made: Any, timeout: float | None) -> AsyncGenerator[Any, None]:
    """What an async `flat_map` gives: an async generator, or a coroutine that returns a list."""
    if not hasattr(made, "__aiter__"):
        made = await within(timeout, awaited(made))
    if not hasattr(made, "__aiter__"):
        for output in made:
            yield output
        return
    outputs = aiter(made)
    try:
        while True:
            try:
                output = await within(timeout, anext(outputs))
            except StopAsyncIteration:
                return
            yield output
    finally:
        if hasattr(outputs, "aclose"):
            await outputs.aclose()
