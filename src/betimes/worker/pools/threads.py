"""Places that are threads. They start on demand, and end when long idle."""

import threading
import time
from collections.abc import Callable, Sequence

from betimes.pipeline.runtime.waiters import ThreadWaiter
from betimes.store import Claim
from betimes.worker.pools.pool import Pool
from betimes.worker.pools.task_queue import TaskQueue

IDLE_SECONDS = 60.0

SLICE_SECONDS = 0.002
"""While others wait, a thread keeps its place for this long, or quick jobs would fight for the
pool's lock.
"""


class PoolThread:
    def __init__(self) -> None:
        self.waiter = ThreadWaiter()
        self.work: tuple[TaskQueue, Sequence[Claim]] | None = None

    def runner(self, queue: TaskQueue) -> Callable[[Sequence[Claim]], None]:
        return queue.run

    def idle_seconds(self) -> float:
        return IDLE_SECONDS

    def open(self) -> None:
        """Get ready for work that is soon to come."""

    def after_release(self) -> None:
        pass

    def interrupt(self) -> None:
        """From another thread."""

    def close(self) -> None:
        pass


class ThreadPool(Pool):
    def __init__(self, name: str, size: int, *, is_shared: bool = False) -> None:
        super().__init__(size, is_shared=is_shared)
        self.idle: list[PoolThread] = []
        """The last is used first, so that the others can end."""
        self._name = f"betimes-{name}"
        self._threads: dict[PoolThread, threading.Thread] = {}

    def close(self) -> None:
        with self._lock:
            super().close()
            for member in self.idle:
                member.waiter.wake()

    def _new_member(self) -> PoolThread:
        return PoolThread()

    def _start(self, queue: TaskQueue, claims: Sequence[Claim]) -> None:
        if self.idle:
            member = self.idle.pop()
            member.work = (queue, claims)
            member.waiter.wake()
        else:
            self._spawn((queue, claims))

    def _spawn(self, work: tuple[TaskQueue, Sequence[Claim]] | None) -> PoolThread:
        member = self._new_member()
        member.work = work
        # A daemon, because a handler that never returns must not keep the process alive.
        thread = threading.Thread(target=self._main, args=(member,), name=self._name, daemon=True)
        thread.start()
        self._threads[member] = thread
        return member

    def _main(self, member: PoolThread) -> None:
        try:
            if member.work is None:
                member.open()
                with self._lock:
                    self.idle.append(member)
                    self._assign()
                member.after_release()
            while work := self._wait_for_work(member):
                try:
                    self._hold_place(member, *work)
                except BaseException as error:
                    work[0].error = error
                with self._lock:
                    self.idle.append(member)
                    self.release(work[0])
                member.after_release()
        finally:
            member.close()
            with self._lock:
                del self._threads[member]

    def _wait_for_work(self, member: PoolThread) -> tuple[TaskQueue, Sequence[Claim]] | None:
        while member.work is None:
            deadline = time.monotonic() + (seconds := member.idle_seconds())
            if not self.is_closed:
                member.waiter.block(seconds)
            if member.work is None and (self.is_closed or time.monotonic() >= deadline):
                with self._lock:
                    if member.work is None:
                        self.idle.remove(member)
                        return None
        work, member.work = member.work, None
        return work

    def _hold_place(self, member: PoolThread, queue: TaskQueue, claims: Sequence[Claim]) -> None:
        run, take, others = member.runner(queue), queue.take, self.waiting
        slice_ends = time.monotonic() + SLICE_SECONDS
        while claims:
            run(claims)
            if others and time.monotonic() > slice_ends:
                return
            claims = take()
