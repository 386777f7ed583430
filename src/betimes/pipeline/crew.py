"""The workers of one stage: starting them, retiring them, and adding up their time."""

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import count
from typing import TYPE_CHECKING

from betimes.pipeline.batching import BatchWorker
from betimes.pipeline.bells import ThreadBell, drive
from betimes.pipeline.report import Meter, StageReport, summarise
from betimes.pipeline.worker import Post, Worker

if TYPE_CHECKING:
    from betimes.pipeline.loops import Loop


class Crew:
    def __init__(
        self,
        post: Post,
        loop: "Loop | None",
        patience: Callable[[], float],
        on_end: Callable[[], None],
    ) -> None:
        self.post = post
        self.threads: list[threading.Thread] = []
        self.has_ended = False
        self._loop = loop if post.stage.mode == "async" else None
        self._on_end = on_end
        self._hire, self._close = _recruiter(post, loop, patience)
        self._context = contextvars.copy_context()
        self._lock = threading.RLock()
        self._workers: list[Worker] = []
        self._former = Meter()
        self._is_over = False
        self._began_at = time.perf_counter()
        self._ended_at: float | None = None

    def resize(self, size: int) -> None:
        with self._lock:
            if self._is_over:
                return
            self.post.workers = size
            self.post.inbox.fit(size)
            staying = [worker for worker in self._workers if not worker.is_leaving]
            for worker in staying[size:]:
                worker.retire()
            self.threads = [thread for thread in self.threads if thread.is_alive()]
            taken = {worker.number for worker in self._workers}
            free = (number for number in count() if number not in taken)
            for _ in range(size - len(staying)):
                self._start(self._hire(next(free)))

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

    def is_staffed(self) -> bool:
        """Whether an item put in now need not wait for a process to start or a setup to open."""
        stage = self.post.stage
        with self._lock:
            is_quick = stage.mode != "process" and stage.setup is None
            return is_quick or any(worker.has_opened for worker in self._workers)

    def report(self) -> StageReport:
        with self._lock:
            meters = [self._former, *(worker.meter for worker in self._workers)]
            return summarise(self.post.stage.name, self.post.workers, meters)

    def lifetime(self) -> float:
        return (self._ended_at or time.perf_counter()) - self._began_at

    def _start(self, worker: Worker) -> None:
        async def main() -> None:
            try:
                await worker.main()
            finally:
                self._part_with(worker)

        context = self._context.copy()
        if self._loop is not None:
            self._loop.spawn(main, context)
        else:
            # A daemon, because a function that never returns must not keep the process alive.
            thread = threading.Thread(
                target=lambda: context.run(drive, main()),
                name=f"betimes-{self.post.stage.name}-{worker.number}",
                daemon=True,
            )
            thread.start()
            self.threads.append(thread)
        self._workers.append(worker)

    def _part_with(self, worker: Worker) -> None:
        with self._lock:
            self._workers.remove(worker)
            self._former.absorb(worker.meter)
            if self.post.stage.workers == "auto" and self.post.inbox.is_spent():
                for latecomer in self._workers:
                    if worker.has_opened and not latecomer.has_opened:
                        latecomer.halt()
            if self._workers:
                return
            self._is_over = True
        self._ended_at = time.perf_counter()
        try:
            self._close()
        except BaseException as error:
            self.post.fail(error, f"in the clean-up of stage {self.post.stage.name!r}")
        self.post.outlet.close()
        self.has_ended = True
        self._on_end()


def _recruiter(
    post: Post, loop: "Loop | None", patience: Callable[[], float]
) -> tuple[Callable[[int], Worker], Callable[[], None]]:
    """How to make the stage's workers, and what to do after the last. Imports only that kind."""
    stage = post.stage
    if isinstance(stage.mode, Executor):
        from betimes.pipeline.executors import Errand, ExecutorWorker

        errand = Errand(stage, stage.mode)
        return (lambda number: ExecutorWorker(post, number, errand, patience)), errand.close
    if stage.mode == "process":
        from betimes.pipeline import parcels
        from betimes.pipeline.processes import ProcessWorker

        packed = parcels.pack((parcels.remote_function(stage), stage.setup), "the function")
        return (lambda number: ProcessWorker(post, number, packed, patience)), _nothing
    if stage.mode == "async":
        from betimes.pipeline.coroutines import CoroutineWorker

        assert loop is not None
        return (lambda number: CoroutineWorker(post, number, loop)), _nothing
    kind = BatchWorker if stage.kind == "batch" else Worker
    return (lambda number: kind(post, number, ThreadBell())), _nothing


def _nothing() -> None:
    pass
