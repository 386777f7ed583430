"""Pushing inputs into a run."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from betimes.pipeline.checkpoint import Tracker
from betimes.pipeline.report import BLOCKED, BUSY, OFF, Report
from betimes.pipeline.runtime.run import Run
from betimes.pipeline.runtime.session import Session
from betimes.pipeline.runtime.stage_worker import current_stage
from betimes.pipeline.runtime.waiters import ThreadWaiter, Waiter, drive, park
from betimes.pipeline.signals import Stop

if TYPE_CHECKING:
    from betimes.pipeline.runtime.loops import Loop

T = TypeVar("T")


class Feed(Generic[T]):
    """The open end of a pipeline, from `Pipeline.open`. Any thread or stage may use it."""

    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run = run
        self._tracker = tracker
        self._states = [pool.state for pool in run.pools]
        self._is_left = False
        run.source.switch(BUSY)

    @property
    def report(self) -> Report:
        """The run so far."""
        return self._run.report()

    def put(self, item: T) -> None:
        """Add an input, and wait if the first stage's queue is full.

        Raises the run's error if it has failed, and `Stop` if its input has ended.
        """
        self._check_may_block()
        if self._add(item):
            drive(self._wait_for_room(ThreadWaiter(), self._check_may_block))

    async def aput(self, item: T) -> None:
        """As `put`, without blocking the event loop."""
        if self._add(item):
            from betimes.pipeline.runtime.loops import running_loop

            await self._wait_for_room(running_loop().waiter(), lambda: None)

    def join(self) -> None:
        """Wait until every input is finished, with those that stages have put meanwhile."""
        while not (self._tracker.is_idle() or self._run.is_halted or self._run.has_ended()):
            self._check_may_block()
            time.sleep(0.005)
        if self._run.error is not None:
            raise self._run.error

    def stop(self) -> None:
        """End the input. What has been put is still finished."""
        self._run.stop()

    def _is_inside(self) -> bool:
        return current_stage.get(None) in self._states

    def _check_may_block(self) -> None:
        if threading.get_ident() == self._run.needed_thread and not self._is_inside():
            raise RuntimeError("this would block the loop that the stages run on; use feed.aput")

    def _add(self, item: T) -> bool:
        run = self._run
        with run.input_lock:
            if run.error is not None:
                raise run.error
            if self._is_left and self._is_inside():
                raise RuntimeError("a stage put an input too late; end the block with feed.join()")
            if run.inbox.is_closed or run.is_halted:
                raise Stop("the pipeline's input has ended")
            run.source.items += 1
            is_full = run.inbox.put(self._tracker.ticket(item), item)
        # A stage that feeds its own pipeline must not wait for room that only it can make.
        return is_full and not self._is_inside()

    async def _wait_for_room(self, waiter: Waiter, check: Callable[[], None]) -> None:
        run = self._run

        def is_free() -> bool:
            check()
            return run.is_halted or not run.inbox.is_full(None)

        run.source.switch(BLOCKED)
        while not is_free():
            await park(waiter, run.inbox.putters, is_free)
        run.source.switch(BUSY)


class Opening(Generic[T]):
    """What `Pipeline.open` returns, for `with` or `async with`. Leaving it finishes the inputs."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __enter__(self) -> Feed[T]:
        return self._enter(None)

    def __exit__(self, _: object, cause: BaseException | None, __: object) -> bool:
        return drive(self._exit(ThreadWaiter(), cause))

    async def __aenter__(self) -> Feed[T]:
        from betimes.pipeline.runtime.loops import running_loop

        return self._enter(running_loop())

    async def __aexit__(self, _: object, cause: BaseException | None, __: object) -> bool:
        return await self._exit(self._session.run.need_loop().waiter(), cause)

    def _enter(self, loop: "Loop | None") -> Feed[T]:
        self._session.begin(loop)
        self._session.start()
        assert self._session.tracker is not None
        self._feed: Feed[T] = Feed(self._session.run, self._session.tracker)
        return self._feed

    async def _exit(self, waiter: Waiter, cause: BaseException | None) -> bool:
        session = self._session
        session.run.source.switch(OFF)
        self._feed._is_left = not session.run.inbox.is_closed
        is_stop = isinstance(cause, Stop)
        try:
            # What `put` has accepted is finished even if the block failed, short of a Ctrl-C.
            if cause is None or isinstance(cause, Exception):
                session.run.stop()
                await session.run.wait(waiter)
        except BaseException as interruption:
            await session.end(waiter, interruption)
            raise
        await session.end(waiter, None if is_stop else cause)
        return is_stop
