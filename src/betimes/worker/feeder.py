"""One queue's stage in this worker, and how many jobs to claim for it."""

import time
from collections.abc import Callable, Sequence

from betimes.clock import MILLISECOND, SECOND
from betimes.pipeline import Pool
from betimes.pipeline.stage import withdraw
from betimes.store import Claim, Outcome, Want

LEAD = 25 * MILLISECOND
"""A claim is made at least this long before its job is due, which hides the store's latency."""

WINDOW = 40 * MILLISECOND
"""A claim takes the jobs that should start within this long."""

PATIENCE = 100 * MILLISECOND
"""A due job that has not started this long after its claim goes back to the store."""

MOST_CLAIMS = 1_500


class Feeder:
    """Used by the claim loop alone. A claimed job cannot be cancelled, so it claims sparingly."""

    def __init__(
        self, queue: str, pool: Pool, workers: int, on_close: Callable[[], None] | None = None
    ) -> None:
        self.queue = queue
        self.pool = pool
        self.is_starved = False
        """Whether jobs are waiting in the store until one of this queue's jobs ends."""
        self.held = 0
        """Jobs that are claimed and whose outcomes have not been collected."""
        self.active_at = time.monotonic()
        self._workers = workers
        self._on_close = on_close
        self._pace: float | None = None
        self._ended_at = self.active_at

    def want(self, head: int, now: int, ahead: int) -> Want | None:
        """What to claim, given the queue's first due time and the claims not yet due."""
        capacity = self._workers
        busy = self.held - ahead
        is_stuck = busy >= capacity and time.monotonic() - self._ended_at > WINDOW / SECOND
        if self._pace is not None and not is_stuck:
            capacity += min(int(self._workers * WINDOW / self._pace), MOST_CLAIMS)
        # A job that is due goes before those that are not, so they do not count against it.
        want = Want(self.queue, capacity - busy, capacity - self.held)
        return want if (want.limit if head <= now else want.ahead) > 0 else None

    def took(self, claims: Sequence[Claim]) -> None:
        if claims:
            self.active_at = time.monotonic()
            self.held += len(claims)

    def collected(self, outcomes: Sequence[Outcome]) -> None:
        self.held -= len(outcomes)
        spans = [end.finished_at - end.started_at for end in outcomes if end.kind != "unstarted"]
        if spans:
            self.active_at = self._ended_at = time.monotonic()
            mean = max(sum(spans) / len(spans), 1)
            weight = min(0.2 * len(spans), 0.8)
            self._pace = mean if self._pace is None else weight * mean + (1 - weight) * self._pace

    def overdue(self, now: int) -> list[Claim]:
        """Take back the jobs that busy workers have kept waiting, so that others may run them."""
        try:
            first: Claim = self.pool.waiting[0]
        except IndexError:
            return []
        if abs(now - first.ready_at) < PATIENCE:
            return []
        self._pace = None
        return withdraw(self.pool)

    def close(self) -> None:
        self.pool.close()
        if self._on_close is not None:
            self._on_close()
