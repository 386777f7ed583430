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
        self.has_watched = False
        """Whether the jobs of workers that had exited before this one began have been freed."""
        self.interval = seconds / HEARTBEATS_PER_LEASE
        self._store = store
        self._monotonic = store.clock.monotonic
        self._seconds = seconds
        self._serves = serves
        self._wake = wake
        self._is_marked_stopping = False
        self._valid_until = float("-inf")
        self._watched_at = self._monotonic()
        self._silent_seconds: dict[tuple[int, int], float] = {}

    def covers(self, worker: int) -> bool:
        """Whether claims made under this worker id surely still stand."""
        # In this order: `renew` changes the id before it extends the time.
        return self._monotonic() < self._valid_until and worker == self.worker

    def renew(self) -> None:
        while True:
            began = self._monotonic()
            peers = self._store.heartbeat(self.worker)
            if any(peer.id == self.worker for peer in peers):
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
        self._watch([peer for peer in peers if peer.id != self.worker])
        if not self.has_watched:
            self.has_watched = True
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

    def _watch(self, peers: list[WorkerRecord]) -> None:
        now = self._monotonic()
        # A long gap means that this worker was itself paused or locked out, and so may the others
        # have been. It counts for no more than an ordinary gap.
        gap = min(now - self._watched_at, 2 * self.interval)
        self._watched_at = now
        self._silent_seconds = {
            (peer.id, peer.beats): self._silent_seconds.get((peer.id, peer.beats), -gap) + gap
            for peer in peers
        }
        for peer in peers:
            is_lost = (
                peer.exited or self._silent_seconds[peer.id, peer.beats] >= peer.lease / SECOND
            )
            if is_lost and (freed := self._store.evict(peer)):
                how = "has stopped" if peer.is_stopping else "is gone"
                log.warning("worker %d %s; its %d jobs will run again", peer.id, how, freed)
