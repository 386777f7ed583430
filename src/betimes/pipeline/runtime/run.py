"""One run of a pipeline: it owns the queues and the stages' workers, and gets their errors."""

import atexit
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from betimes.logs import log
from betimes.pipeline import forks
from betimes.pipeline.report import Meter, Report, StageReport, summarise
from betimes.pipeline.runtime.actor import Actor
from betimes.pipeline.runtime.autoscale import Balancer, first_size
from betimes.pipeline.runtime.channel import Channel, Outlet, Sink
from betimes.pipeline.runtime.ordering import OrderedChannel, Sequencer
from betimes.pipeline.runtime.stage_pool import StagePool
from betimes.pipeline.runtime.stage_worker import StageState
from betimes.pipeline.runtime.waiters import ThreadWaiter, Waiter, drive, park, wake_all
from betimes.pipeline.stage import Stage

if TYPE_CHECKING:
    from betimes.pipeline.runtime.loops import Loop, LoopThread

SHUTDOWN_SECONDS = 5.0
"""How long a run that is cut short waits for its workers' present items and their clean-up."""

CTRL_C_SECONDS = 1.0

Watcher = Callable[["Run", bool], object]
"""Called a few times a second on the run's own thread, and with True once at the end."""


class Run:
    def __init__(
        self,
        stages: Sequence[Stage],
        *,
        loop: "Loop | None" = None,
        ordered: bool = False,
        streams: bool = False,
        isolates_errors: bool = False,
        watchers: Sequence[Watcher] = (),
    ) -> None:
        """With `isolates_errors`, an item's error goes to its ticket and the run goes on."""
        self.error: BaseException | None = None
        self.is_halted = False
        self.source = Meter()
        self.consumer = Meter() if streams else None
        self.outbox = Channel(stages[-1].buffer)
        self.pid = forks.pid
        """A fork has a copy of the run but none of its workers, and must leave it alone."""
        self.loop = loop
        self.needed_thread: int | None = None
        """The thread of the caller's event loop, once a stage depends on that loop."""
        self._callers_thread = None if loop is None else threading.get_ident()
        self.waiters: list[Waiter] = []
        """Woken when a stage ends or the run halts."""
        self.endpoints: list[Actor] = []
        """The source and the consumer, to be halted with the run."""
        self._shutdown_timeout = SHUTDOWN_SECONDS
        self.input_lock = threading.RLock()
        """Held to add an input and to end the input, so that none is added after the end."""
        self._own_loop: LoopThread | None = None
        self._watchers = list(watchers)
        self._watch: threading.Thread | None = None
        self._is_over = threading.Event()
        self._began_at = time.perf_counter()
        self._last_report: Report | None = None
        self.pools: list[StagePool] = []
        try:
            self._build(stages, self.outbox if streams else Sink(), ordered, isolates_errors)
        except BaseException:
            self._stop_loop()
            raise

    def _build(
        self, stages: Sequence[Stage], outlet: Outlet, ordered: bool, isolates_errors: bool
    ) -> None:
        for stage in reversed(stages):
            inbox = Channel(stage.buffer)
            if ordered and stage.workers != 1:
                inbox = OrderedChannel(stage.buffer)
                outlet = Sequencer(inbox, outlet)
            stop = None if isolates_errors else self.stop
            state = StageState(stage, inbox, outlet, self.fail, stop, self._loop_for_stage)
            try:
                pool = StagePool(state, lambda: 0.8 * self._shutdown_timeout, self.wake)
            except Exception as error:
                error.add_note(f"in stage {stage.name!r}")
                raise
            self.pools.insert(0, pool)
            outlet = inbox
        self.inbox = inbox

    def need_loop(self) -> "Loop":
        with self.input_lock:
            if self.loop is None:
                from betimes.pipeline.runtime.loops import LoopThread

                self.loop = self._own_loop = LoopThread(
                    "betimes-loop", lambda error: self.fail(error, "in the pipeline's event loop")
                )
            return self.loop

    def _loop_for_stage(self) -> "Loop":
        if self.needed_thread != self._callers_thread:
            self.needed_thread = self._callers_thread
            # A `feed.put` may be blocking that thread already, and must now raise.
            for pool in self.pools[:1]:
                wake_all(pool.state.inbox.putters)
        return self.need_loop()

    def start(self) -> None:
        _live.add(self)
        for pool in self.pools:
            pool.resize(first_size(pool.state.stage, [each.state.stage for each in self.pools]))
        is_auto = any(pool.state.stage.workers == "auto" for pool in self.pools)
        if is_auto or self._watchers:
            balancer = Balancer(self.pools) if is_auto else None
            watch = threading.Thread(
                target=self._run_watchers, args=(balancer,), name="betimes-watch", daemon=True
            )
            watch.start()
            self._watch = watch

    def stop(self) -> None:
        """End the input, and let what is inside drain."""
        with self.input_lock:
            self.inbox.close()

    def fail(self, error: BaseException, place: str, *, halts: bool = True) -> None:
        error = _raisable(error)
        with self.input_lock:
            if self.error is None:
                self.error = error
                error.add_note(place)
            elif error is not self.error and ("clean-up" in place or not self.is_halted):
                self.error.add_note(f"and then {error!r} {place}")
        self.halt() if halts else self.stop()

    def halt(self, timeout: float = SHUTDOWN_SECONDS) -> None:
        """Abandon the items in the stages. `close` then waits up to `timeout` for the workers."""
        self._shutdown_timeout = max(min(self._shutdown_timeout, timeout), 0.01)
        self.is_halted = True
        for endpoint in self.endpoints:
            endpoint.halt()
        for pool in self.pools:
            pool.halt()
        wake_all(self.inbox.putters)
        self.wake()

    def has_ended(self) -> bool:
        return all(pool.has_ended for pool in self.pools)

    async def wait(self, waiter: Waiter) -> None:
        """Until every stage has ended, or the run has halted."""
        while not (self.has_ended() or self.is_halted):
            await park(waiter, self.waiters, lambda: self.has_ended() or self.is_halted)

    async def close(self, waiter: Waiter) -> None:
        """Halt the workers, wait for them up to the shutdown timeout, and free what is left."""
        if self._is_over.is_set() or sys.is_finalizing():
            return
        self.halt()
        began = time.monotonic()
        try:
            while (
                not self.has_ended()
                and (left := began + self._shutdown_timeout - time.monotonic()) > 0
            ):
                await park(waiter, self.waiters, self.has_ended, left)
        finally:
            self._free()

    def _free(self) -> None:
        self._is_over.set()
        _live.discard(self)
        if stuck := [pool.state.stage.name for pool in self.pools if not pool.has_ended]:
            log.warning("left stage %s running an item that could not be stopped", ", ".join(stuck))
        threads = [thread for pool in self.pools if pool.has_ended for thread in pool.threads]
        for thread in (*threads, self._watch):
            if thread is not None and thread is not threading.current_thread():
                thread.join(self._shutdown_timeout)
        self._stop_loop()
        self._last_report = self.report()
        for channel in (self.outbox, *(pool.state.inbox for pool in self.pools)):
            channel.entries.clear()
        for watcher in self._watchers:
            try:
                watcher(self, True)
            except Exception as error:
                self.fail(error, "in the clean-up of the run")

    def report(self) -> Report:
        if self._last_report is not None:
            return self._last_report
        source = summarise("source", 1, [self.source])
        consumer = summarise("consumer", 1, [self.consumer]) if self.consumer else None
        stages = [pool.report() for pool in self.pools]
        # Busy seconds for each worker that the stage had, on average.
        loads: dict[StageReport, float] = {
            row: row.busy / (row.total or 1) * pool.lifetime()
            for row, pool in zip(stages, self.pools, strict=True)
        }
        loads |= {row: row.busy for row in (source, consumer) if row}
        bottleneck = max(loads, key=loads.__getitem__).name
        seconds = time.perf_counter() - self._began_at
        return Report(seconds, source, tuple(stages), consumer, bottleneck)

    def _run_watchers(self, balancer: Balancer | None) -> None:
        watched_at = 0.0
        pause = 0.02
        try:
            while not self._is_over.wait(pause):
                pause = 0.025 if balancer is not None and balancer.adjust() else 0.2
                if time.monotonic() - watched_at >= 0.19:
                    watched_at = time.monotonic()
                    for watcher in self._watchers:
                        watcher(self, False)
        except BaseException as error:
            self.fail(error, "while watching the run")

    def wake(self) -> None:
        wake_all(self.waiters)

    def _stop_loop(self) -> None:
        if self._own_loop is not None:
            self._own_loop.stop(CTRL_C_SECONDS / 2)


def _raisable(error: BaseException) -> BaseException:
    """Some exceptions would pass for a normal end or a cancellation when they reach the caller."""
    is_cancel = type(error).__name__ == "CancelledError" and not isinstance(error, Exception)
    if not (is_cancel or isinstance(error, StopIteration | StopAsyncIteration | GeneratorExit)):
        return error
    wrapper = RuntimeError(f"{type(error).__name__} was raised")
    wrapper.__cause__ = error
    return wrapper


_live: weakref.WeakSet[Run] = weakref.WeakSet()


@atexit.register
def _close_streams_left_open() -> None:
    runs = [run for run in _live if run.pid == forks.pid]
    for run in runs:
        run.halt(CTRL_C_SECONDS)
    for run in runs:
        drive(run.close(ThreadWaiter()))
