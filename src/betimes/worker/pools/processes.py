"""Places that are processes. A thread looks after each."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from betimes.store import Claim
from betimes.worker.pools.child import ChildProcess
from betimes.worker.pools.task_queue import TaskQueue
from betimes.worker.pools.threads import PoolThread, ThreadPool

IDLE_SECONDS = 300.0


class ProcessPool(ThreadPool):
    def __init__(
        self,
        name: str,
        size: int,
        new_child: Callable[[], ChildProcess],
        on_ready: Callable[[], None],
        *,
        is_shared: bool = False,
    ) -> None:
        super().__init__(name, size, is_shared=is_shared)
        self.on_ready = on_ready
        self.starting: dict[PoolThread, TaskQueue] = {}
        """The members whose processes are starting, and the queue that each is for."""
        self._new_child = new_child

    def is_starting(self, queue: TaskQueue) -> bool:
        starting = list(self.starting.values())
        is_full = len(self._threads) >= self.size
        return not self.idle and (queue in starting or (is_full and bool(starting)))

    def warm_up(self, queue: TaskQueue) -> bool:
        with self._lock, suppress(RuntimeError):
            if self.idle:
                # That starts its idle time again.
                self.idle[-1].waiter.wake()
            elif self.is_starting(queue):
                return False
            elif self.has_free_place(queue) and len(self._threads) < self.size:
                self.starting[self._spawn(None)] = queue
                return False
        return True

    @property
    def has_processes(self) -> bool:
        return bool(self._threads)

    def interrupt(self) -> None:
        with self._lock:
            self.close()
            for member in self._threads:
                member.interrupt()

    def join(self, deadline: float) -> None:
        for thread in list(self._threads.values()):
            thread.join(deadline - time.monotonic())

    def _new_member(self) -> PoolThread:
        return _ProcessThread(self, self._new_child())


class _ProcessThread(PoolThread):
    def __init__(self, pool: ProcessPool, child: ChildProcess) -> None:
        super().__init__()
        self._pool = pool
        self._child = child

    def runner(self, queue: TaskQueue) -> Callable[[Sequence[Claim]], None]:
        return partial(self._run, queue)

    def _run(self, queue: TaskQueue, claims: Sequence[Claim]) -> None:
        self.after_release()
        if self._child.is_ready:
            queue.run(claims, self._child)
            if self._child.is_ready or self._pool.is_closed:
                return
        else:
            # Starting takes long, and meanwhile another process or worker may be free for them.
            queue.put_back(claims)
            if self._pool.idle:
                self._pool.offer(queue)
        self._pool.starting[self] = queue
        try:
            self._child.start()
        except Exception as error:
            queue.error = error

    def after_release(self) -> None:
        # No sooner, or the next claim would find no idle process and start another.
        if self._pool.starting.pop(self, None):
            self._pool.on_ready()

    def idle_seconds(self) -> float:
        return IDLE_SECONDS

    def open(self) -> None:
        # The first job will try again, and report what is wrong.
        with suppress(Exception):
            self._child.start()

    def interrupt(self) -> None:
        self._child.interrupt()

    def close(self) -> None:
        self._child.end()
