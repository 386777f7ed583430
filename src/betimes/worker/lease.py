"""A worker's lease on its claims, and the recovery of other workers' jobs.

No wall clock takes part. A worker counts heartbeats in the store, and another evicts it only after
watching that count stand still for a whole lease.
"""

import logging
from collections.abc import Callable, Sequence

from betimes.model.clock import SECOND
from betimes.store import Store, WorkerRecord

log = logging.getLogger("betimes")

HEARTBEATS_PER_LEASE = 10


class Lease:
    """`renew` runs on one thread; any thread may ask what the lease covers."""

    def __init__(
        self, store: Store, seconds: float, serves: Sequence[str], wake: Callable[[], None]
    ) -> None:
        self.worker = 0
        self.has_checked_others = False
        """Whether the jobs of workers that had exited before this one began have been freed."""
        self.interval = seconds / HEARTBEATS_PER_LEASE
        self._store = store
        self._monotonic = store.clock.monotonic
        self._seconds = seconds
        self._serves = serves
        self._wake = wake
        self._is_marked_stopping = False
        self._valid_until = float("-inf")
        self._checked_at = self._monotonic()
        self._silent_seconds: dict[tuple[int, int], float] = {}

    def covers(self, worker: int) -> bool:
        """Whether claims made under this worker id surely still stand."""
        # In this order: `renew` changes the id before it extends the time.
        return self._monotonic() < self._valid_until and worker == self.worker

    def renew(self) -> None:
        while True:
            began = self._monotonic()
            records = self._store.heartbeat(self.worker)
            if any(record.id == self.worker for record in records):
                break
            if self.worker:
                log.warning("this worker lost its lease, and its jobs have gone to other workers")
                self.release()
            self.worker = self._store.join(round(self._seconds * SECOND), self._serves, self._wake)
        had_lapsed = not self.covers(self.worker)
        # Others count the lease from this heartbeat or later. The margin allows for clock drift.
        self._valid_until = began + 0.8 * self._seconds
        if had_lapsed:
            self._wake()
        self._evict_lost([record for record in records if record.id != self.worker])
        if not self.has_checked_others:
            self.has_checked_others = True
            self._wake()

    def mark_stopping(self) -> None:
        """From now on, the end of this process does not count as a crash against its jobs."""
        if not self._is_marked_stopping:
            self._store.mark_stopping(self.worker)
            self._is_marked_stopping = True

    def release(self) -> int:
        """Give up the lease, and return how many jobs were still held under it."""
        self._valid_until = float("-inf")
        held = self._store.leave(self.worker) if self.worker else 0
        self.worker = 0
        return held

    def _evict_lost(self, others: list[WorkerRecord]) -> None:
        now = self._monotonic()
        # A long gap means that this worker was itself paused or locked out, and so may the others
        # have been. It counts for no more than an ordinary gap.
        gap = min(now - self._checked_at, 2 * self.interval)
        self._checked_at = now
        self._silent_seconds = {
            (other.id, other.beats): self._silent_seconds.get((other.id, other.beats), -gap) + gap
            for other in others
        }
        for other in others:
            is_lost = (
                other.exited or self._silent_seconds[other.id, other.beats] >= other.lease / SECOND
            )
            if is_lost and (freed := self._store.evict(other)):
                how = "has stopped" if other.is_stopping else "is gone"
                log.warning("worker %d %s; its %d jobs will run again", other.id, how, freed)
