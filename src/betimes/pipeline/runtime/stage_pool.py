"""The workers of one stage: starting them, retiring them, and adding up their time."""

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import count

from betimes.pipeline.report import Meter, StageReport, summarise
from betimes.pipeline.runtime.batching import BatchWorker
from betimes.pipeline.runtime.stage_worker import StageState, StageWorker
from betimes.pipeline.runtime.waiters import ThreadWaiter, drive


class StagePool:
    def __init__(
        self,
        state: StageState,
        exit_timeout: Callable[[], float],
        on_end: Callable[[], None],
    ) -> None:
        self.state = state
        self.threads: list[threading.Thread] = []
        self.has_ended = False
        self._loop = state.need_loop() if state.stage.mode == "async" else None
        self._on_end = on_end
        self._new_worker, self._close = _worker_factory(state, exit_timeout)
        self._context = contextvars.copy_context()
        self._lock = threading.RLock()
        self._workers: list[StageWorker] = []
        self._ended_workers = Meter()
        self._is_over = False
        self._began_at = time.perf_counter()
        self._ended_at: float | None = None

    def resize(self, size: int) -> None:
        with self._lock:
            if self._is_over:
                return
            self.state.workers = size
            self.state.inbox.fit(size)
            staying = [worker for worker in self._workers if not worker.is_leaving]
            for worker in staying[size:]:
                worker.retire()
            self.threads = [thread for thread in self.threads if thread.is_alive()]
            taken = {worker.number for worker in self._workers}
            free = (number for number in count() if number not in taken)
            for _ in range(size - len(staying)):
                self._start(self._new_worker(next(free)))

    def halt(self) -> None:
        with self._lock:
            if not self._is_over and not self._workers:
                self.has_ended = True
            self._is_over = True
            for worker in self._workers:
                worker.halt()

    def is_settled(self) -> bool:
        """Whether every worker has finished its setup, and none is on its way out."""
        with self._lock:
            return all(not w.is_leaving and w.has_opened for w in self._workers)

    def has_ready_worker(self) -> bool:
        """Whether an item put in now need not wait for a process to start or a setup to open."""
        stage = self.state.stage
        with self._lock:
            is_quick = stage.mode != "process" and stage.setup is None
            return is_quick or any(worker.has_opened for worker in self._workers)

    def report(self) -> StageReport:
        with self._lock:
            meters = [self._ended_workers, *(worker.meter for worker in self._workers)]
            return summarise(self.state.stage.name, self.state.workers, meters)

    def lifetime(self) -> float:
        return (self._ended_at or time.perf_counter()) - self._began_at

    def _start(self, worker: StageWorker) -> None:
        async def main() -> None:
            try:
                await worker.main()
            finally:
                self._remove(worker)

        context = self._context.copy()
        if self._loop is not None:
            self._loop.spawn(main, context)
        else:
            # A daemon, because a function that never returns must not keep the process alive.
            thread = threading.Thread(
                target=lambda: context.run(drive, main()),
                name=f"betimes-{self.state.stage.name}-{worker.number}",
                daemon=True,
            )
            thread.start()
            self.threads.append(thread)
        self._workers.append(worker)

    def _remove(self, worker: StageWorker) -> None:
        with self._lock:
            self._workers.remove(worker)
            self._ended_workers.absorb(worker.meter)
            if self.state.stage.workers == "auto" and self.state.inbox.is_exhausted():
                # No item is left, so workers that are still starting would only delay the end.
                for starting in self._workers:
                    if worker.has_opened and not starting.has_opened:
                        starting.halt()
            if self._workers:
                return
            self._is_over = True
        self._ended_at = time.perf_counter()
        try:
            self._close()
        except BaseException as error:
            self.state.fail(error, f"in the clean-up of stage {self.state.stage.name!r}")
        self.state.outlet.close()
        self.has_ended = True
        self._on_end()


def _worker_factory(
    state: StageState, exit_timeout: Callable[[], float]
) -> tuple[Callable[[int], StageWorker], Callable[[], None]]:
    """How to make the stage's workers, and what to do after the last. Imports only that kind."""
    stage = state.stage
    if isinstance(stage.mode, Executor):
        from betimes.pipeline.backends.executor.worker import ExecutorBinding, ExecutorWorker

        binding = ExecutorBinding(stage, stage.mode)
        return (lambda number: ExecutorWorker(state, number, binding, exit_timeout)), binding.close
    if stage.mode == "process":
        from betimes.pipeline.backends.function import PackedFunction
        from betimes.pipeline.backends.process.environment import Environment
        from betimes.pipeline.backends.process.handle import Process
        from betimes.pipeline.backends.process.worker import ProcessWorker

        is_filter = stage.kind == "filter"
        packed = PackedFunction(stage.function, stage.setup, is_filter=is_filter, is_shared=False)
        spawn = partial(Process, exit_timeout, stage.environment or Environment.now())
        return (lambda number: ProcessWorker(state, number, packed, spawn)), _nothing
    if stage.mode == "async":
        from betimes.pipeline.backends.coroutine import CoroutineWorker

        return (lambda number: CoroutineWorker(state, number, state.need_loop())), _nothing
    kind = BatchWorker if stage.kind == "batch" else StageWorker
    return (lambda number: kind(state, number, ThreadWaiter())), _nothing


def _nothing() -> None:
    pass
