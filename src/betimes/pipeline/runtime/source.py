"""Pulling a run's inputs from an iterable."""

import contextvars
import signal
import threading
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeVar

from betimes.pipeline import forks
from betimes.pipeline.checkpoint import Tracker
from betimes.pipeline.report import BUSY, OFF
from betimes.pipeline.runtime.actor import Actor
from betimes.pipeline.runtime.run import Run
from betimes.pipeline.runtime.waiters import ThreadWaiter, Waiter, drive, park
from betimes.pipeline.signals import Halted, Stop

T = TypeVar("T")

Inputs = Iterable[T] | AsyncIterable[T]

_BLOCKED_SECONDS = 0.5
"""How long a source may stay blocked after the run is over, before it is interrupted or left."""


class Source(Actor):
    """Reads an iterable into a run, until either ends."""

    def __init__(self, run: Run, inputs: Inputs[Any], tracker: Tracker | None) -> None:
        self.is_async = not isinstance(inputs, Iterable) and isinstance(inputs, AsyncIterable)
        super().__init__(run.need_loop().waiter() if self.is_async else ThreadWaiter())
        self.meter = run.source
        self.has_ended = False
        self._run = run
        self._inputs: Any = inputs
        self._tracker = tracker
        self._thread: threading.Thread | None = None
        self._cancel: Any = None
        self._is_reading = False
        run.endpoints.append(self)

    def start(self) -> None:
        """Read in the background."""
        context = contextvars.copy_context()
        if self.is_async:
            self._run.need_loop().spawn(self._main, context)
        else:
            self._thread = threading.Thread(
                target=lambda: context.run(drive, self._main()), name="betimes-source", daemon=True
            )
            self._thread.start()

    def read_here(self) -> None:
        """Read on the calling thread, to which a database cursor may be bound."""
        with self._interruptible():
            drive(self._main())

    def halt(self) -> None:
        super().halt()
        if self.is_async:
            self._run.need_loop().call(self._interrupt)

    def _interrupt(self) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel is not None and self._is_reading:
            cancel()

    async def close(self, waiter: Waiter) -> None:
        """Wait a moment for a source that is in the background. One that is blocked is left."""
        if self._thread is not None or self.is_async:
            for _ in range(10):
                if not self.has_ended:
                    await park(
                        waiter, self._run.waiters, lambda: self.has_ended, _BLOCKED_SECONDS / 10
                    )
        if self.has_ended and self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    async def _main(self) -> None:
        run, inputs = self._run, self._inputs
        self._inputs = None
        self.meter.switch(BUSY)
        try:
            try:
                self._is_reading = True
                await (self._pull_async(inputs) if self.is_async else self._pull(inputs))
            finally:
                self._is_reading = False
                if isinstance(inputs, GeneratorType):
                    inputs.close()
                elif isinstance(inputs, AsyncGeneratorType):
                    await inputs.aclose()
        except (Halted, Stop):
            pass
        except BaseException as error:
            forks.end_if_forked(run.pid, error)
            if isinstance(error, KeyboardInterrupt) and self._thread is None and not self.is_async:
                raise
            if not self.is_halted:
                # As in a plain loop, the inputs that came before an error are still finished.
                place = f"in the source, after {self.meter.items:,} inputs"
                run.fail(error, place, halts=not isinstance(error, Exception))
        finally:
            forks.end_if_forked(run.pid)
            self.meter.switch(OFF)
            run.stop()
            self.has_ended = True
            run.wake()

    async def _pull(self, inputs: Iterable[Any]) -> None:
        inbox, tracker, meter = self._run.inbox, self._tracker, self.meter
        put = inbox.put
        for item in inputs:
            if inbox.is_closed or self.is_halted:
                return
            meter.items += 1
            if put(None if tracker is None else tracker.ticket(item), item):
                del item
                await self._wait_for_room()

    async def _pull_async(self, inputs: AsyncIterable[Any]) -> None:
        inbox, tracker = self._run.inbox, self._tracker
        self._cancel = self._run.need_loop().canceller()
        if self.is_halted:
            return
        async for item in inputs:
            if inbox.is_closed or self.is_halted:
                return
            self.meter.items += 1
            if inbox.put(None if tracker is None else tracker.ticket(item), item):
                await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        forks.end_if_forked(self._run.pid)
        await self.wait_for_room(self._run.inbox)
        if self._run.inbox.is_closed:
            raise Halted

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Break the main thread out of a source that stays blocked after the run is over."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGURG) is not signal.SIG_DFL:
            yield
            return

        def interrupt(*_: object) -> None:
            if self._is_reading and (self.is_halted or self._run.has_ended()):
                self._is_reading = False
                raise Halted

        def watch() -> None:
            run, waiter = self._run, ThreadWaiter()
            while not (is_over.is_set() or run.is_halted or run.has_ended()):
                drive(
                    park(
                        waiter,
                        run.waiters,
                        lambda: is_over.is_set() or run.is_halted,
                        _BLOCKED_SECONDS,
                    )
                )
            if not is_over.wait(_BLOCKED_SECONDS):
                signal.pthread_kill(main, signal.SIGURG)

        main, is_over = threading.get_ident(), threading.Event()
        watcher = threading.Thread(target=watch, name="betimes-source", daemon=True)
        signal.signal(signal.SIGURG, interrupt)
        try:
            watcher.start()
            yield
        finally:
            is_over.set()
            self._run.wake()
            watcher.join()
            signal.signal(signal.SIGURG, signal.SIG_DFL)
