"""A pool's places, and which task gets one that is free.

A place is the right to run one attempt at a time. Its holder takes the same task's next job with
no lock, for as long as no other task is waiting for a place.
"""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from betimes.store import Claim

if TYPE_CHECKING:
    from betimes.worker.pools.task_queue import TaskQueue


class Pool:
    """Subclasses say what runs in a place."""

    def __init__(self, size: int, *, is_shared: bool = False) -> None:
        self.size = size
        self.is_shared = is_shared
        self.reserved = max(size // 4, 1) if is_shared and size > 1 else 0
        """These last free places go only to tasks that have nothing running."""
        self.running = 0
        self.waiting: dict[TaskQueue, None] = {}
        """The queues that have work for a place, longest waiting first."""
        self.is_closed = False
        self._lock = threading.RLock()

    def offer(self, queue: "TaskQueue") -> None:
        """Call after adding to a queue."""
        with self._lock:
            self.waiting[queue] = None
            self._assign()

    def release(self, queue: "TaskQueue") -> None:
        """Give up a place that ran a job of this queue."""
        with self._lock:
            self._count(queue, -1)
            self.offer(queue)

    def has_free_place(self, queue: "TaskQueue") -> bool:
        kept = self.reserved if queue.running else 0
        return queue.running < queue.limit and self.size - self.running > kept

    def is_starting(self, queue: "TaskQueue") -> bool:
        """Whether a queue should wait for the processes that it has begun to start."""
        return False

    def warm_up(self, queue: "TaskQueue") -> bool:
        """Get ready for a queue's next job. Returns False while it would wait for a new process."""
        return True

    @property
    def has_processes(self) -> bool:
        return False

    def close(self) -> None:
        """Start nothing more, and let each thread or process end once it is idle."""
        self.is_closed = True

    def interrupt(self) -> None:
        """Close, and cut short the jobs that can be."""
        self.close()

    def join(self, deadline: float) -> None:
        """After `interrupt`: wait for what it has ended, until a time of `time.monotonic`."""

    def _start(self, queue: "TaskQueue", claims: Sequence[Claim]) -> None:
        """Run these in a place, then more from the queue, then call `release`. Under the lock."""
        raise NotImplementedError

    def _assign(self) -> None:
        while self.waiting and not self.is_closed:
            priorities = {}
            for queue in list(self.waiting):
                if queue.running >= queue.limit or (priority := queue.next_priority()) is None:
                    del self.waiting[queue]
                elif self.has_free_place(queue):
                    priorities[queue] = (-priority, queue.running)
            if not priorities:
                return
            queue = min(priorities, key=priorities.__getitem__)
            self.waiting[queue] = self.waiting.pop(queue)
            # Counted first, so that no job is ever seen as neither waiting nor running.
            self._count(queue, 1)
            try:
                if claims := queue.take():
                    self._start(queue, claims)
                    continue
            except RuntimeError as error:
                # The system has refused another thread.
                queue.error = error
            self._count(queue, -1)

    def _count(self, queue: "TaskQueue", change: int) -> None:
        queue.busy_seconds -= change * time.monotonic()
        queue.running += change
        self.running += change

    def busy_seconds(self, queue: "TaskQueue") -> float:
        """The time for which a queue has held places, added up."""
        with self._lock:
            return queue.busy_seconds + queue.running * time.monotonic()
