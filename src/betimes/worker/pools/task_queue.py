"""One queue's claimed jobs that wait for a place in a pool, and running them once they have one."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from betimes.execution.executor import Executor
from betimes.monitor.status import StageLoad
from betimes.store import Claim
from betimes.tasks.task import BaseTask
from betimes.worker.pools.child import ChildProcess
from betimes.worker.pools.isolation import Isolation
from betimes.worker.pools.pool import Pool

log = logging.getLogger("betimes")


class TaskQueue:
    """Any thread may put and take. `call` is for `Executor.arun` in a pool of coroutines."""

    batch_size = 1
    batch_wait = 0.0

    def __init__(
        self,
        executor: Executor,
        call: Any,
        pool: Pool,
        limit: int,
        task: BaseTask[...] | None = None,
        isolation: Isolation | None = None,
    ) -> None:
        self.executor = executor
        self.pool = pool
        self.limit = min(limit, pool.size - pool.reserved)
        self.error: BaseException | None = None
        """Why a thread or a process could not be started."""
        self.running = 0
        self.busy_seconds = 0.0
        """This and `running` are the pool's to change."""
        self._call = call
        self._task = task
        self._isolation = isolation
        self._claims: deque[Claim] = deque()

    # For the claim loop

    def put(self, claims: Sequence[Claim]) -> None:
        self._claims.extend(claims)
        self.pool.offer(self)

    @property
    def waiting(self) -> int:
        return len(self._claims)

    def first_waiting(self) -> Claim | None:
        try:
            return self._claims[0]
        except IndexError:
            return None

    def withdraw(self, *, is_stopping: bool) -> list[Claim]:
        return _empty(self._claims)

    @property
    def is_ready(self) -> bool:
        return self.error is None and not self.pool.is_starting(self)

    @property
    def has_free_place(self) -> bool:
        return self.pool.has_free_place(self)

    @property
    def has_ended(self) -> bool:
        return not self.running and not (self.pool.is_closed and self.pool.has_processes)

    def slots(self, places: int | None) -> int:
        return self.batch_size * (self.limit if places is None else places)

    def appetite(self) -> int | None:
        return None

    def totals(self, ended: int) -> list[StageLoad]:
        pool = self.pool
        free = pool.size - pool.running
        places = min(self.limit, self.running + max(free - pool.reserved, 0)) or min(free, 1)
        name = self._task.name if self._task else ""
        return [StageLoad(name, places, self.waiting, pool.busy_seconds(self), 0, ended)]

    def stop(self) -> None:
        if not self.pool.is_shared:
            self.pool.close()

    def interrupt(self) -> None:
        if not self.pool.is_shared:
            self.pool.interrupt()

    def close(self, deadline: float) -> None:
        if not self.pool.is_shared:
            self.pool.join(deadline)

    # For the pool

    def next_priority(self) -> int | None:
        """Of what `take` would give."""
        first = self.first_waiting()
        return None if first is None or self.error is not None else first.priority

    def take(self) -> Sequence[Claim]:
        try:
            return () if self.error is not None else (self._claims.popleft(),)
        except IndexError:
            return ()

    def put_back(self, claims: Sequence[Claim]) -> None:
        """Undo a `take`."""
        self._claims.extendleft(reversed(claims))

    def run(self, claims: Sequence[Claim], child: ChildProcess | None = None) -> None:
        if child is not None:
            assert self._task is not None
            is_over = self.executor.run(partial(child.call, self._task, self.executor), claims)
            child.end_if_over_limits()
        elif claims[0].is_isolated and self._needs_process(claims[0]):
            return self._run_isolated(claims)
        else:
            is_over = self.executor.run(self._call, claims)
        if not is_over:
            self._split(claims)

    async def arun(self, claims: Sequence[Claim]) -> None:
        if claims[0].is_isolated and self._needs_process(claims[0]):
            await asyncio.to_thread(self._run_isolated, claims)
        elif not await self.executor.arun(self._call, claims):
            self._split(claims)

    def _needs_process(self, claim: Claim) -> bool:
        return self._isolation is not None and self._isolation.needs_process(claim)

    def _run_isolated(self, claims: Sequence[Claim]) -> None:
        assert self._isolation is not None
        log.warning(
            "job %d %s has been in %d crashes or freezes, so it runs in a process of its own",
            *(claims[0].id, claims[0].task, claims[0].interruptions),
        )
        with self._isolation.child() as child:
            self.executor.hand_back(claims) if child is None else self.run(claims, child)

    def _split(self, claims: Sequence[Claim]) -> None:
        """Have each job of a batch that failed run by itself."""
        raise NotImplementedError


class BatchQueue(TaskQueue):
    """A batch is ready when it is full, or when its first job has waited `batch_wait` seconds."""

    def __init__(self, size: int, wait: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.batch_size, self.batch_wait = size, wait
        self._singles: deque[Claim] = deque()
        self._lock = threading.Lock()
        self._ready_at = 0.0
        self._timer: threading.Timer | None = None

    def put(self, claims: Sequence[Claim]) -> None:
        self._singles.extend([claim for claim in claims if claim.is_isolated])
        with self._lock:
            if not self._claims:
                self._ready_at = time.monotonic() + self.batch_wait
            self._claims.extend([claim for claim in claims if not claim.is_isolated])
        self.pool.offer(self)
        self._set_timer()

    def withdraw(self, *, is_stopping: bool) -> list[Claim]:
        # The jobs of a failed batch stay, since only this worker knows to run them one by one.
        return _empty(self._claims) + (_empty(self._singles) if is_stopping else [])

    def interrupt(self) -> None:
        if (timer := self._timer) is not None:
            timer.cancel()
        super().interrupt()

    def next_priority(self) -> int | None:
        with suppress(IndexError):
            return None if self.error is not None else self._singles[0].priority
        return super().next_priority() if self._has_batch() else None

    def take(self) -> Sequence[Claim]:
        if self.error is not None:
            return ()
        with suppress(IndexError):
            return (self._singles.popleft(),)
        batch: list[Claim] = []
        with self._lock, suppress(IndexError):
            if self._has_batch():
                self._ready_at = time.monotonic() + self.batch_wait
                while len(batch) < self.batch_size:
                    batch.append(self._claims.popleft())
        return batch

    def put_back(self, claims: Sequence[Claim]) -> None:
        if len(claims) == 1:
            return self._singles.appendleft(claims[0])
        with self._lock:
            self._ready_at = 0
            super().put_back(claims)

    def _split(self, claims: Sequence[Claim]) -> None:
        self._singles.extend(claims)
        self.pool.offer(self)

    def _has_batch(self) -> bool:
        count = len(self._claims)
        return count >= self.batch_size or (count > 0 and time.monotonic() >= self._ready_at)

    def _set_timer(self) -> None:
        """While jobs wait, a timer offers them to the pool each time that their wait may end."""
        with self._lock:
            if self._timer is None and self._claims and self.batch_wait and self.error is None:
                left = self._ready_at - time.monotonic()
                self._timer = threading.Timer(left if left > 0 else self.batch_wait, self._expire)
                self._timer.daemon = True
                self._timer.start()

    def _expire(self) -> None:
        self._timer = None
        self.pool.offer(self)
        self._set_timer()


def _empty(claims: deque[Claim]) -> list[Claim]:
    """From the back, so that a job which is taken meanwhile overtakes none of the rest."""
    taken = []
    with suppress(IndexError):
        while True:
            taken.append(claims.pop())
    return taken[::-1]
