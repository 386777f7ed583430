"""Counting the jobs in a store, without making a large store slow to look at."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from betimes.model.errors import StoreError
from betimes.monitor.tallies import Period
from betimes.store import Store
from betimes.store.rules import routes
from betimes.store.stats import DUE, CountBucket

QUICK_SECONDS = 0.02
"""A count that takes longer than this is cached."""

FEW_JOBS = 10_000
"""With no more jobs than this, a slow count is the machine's fault and the next will be quick."""

PAUSE_FACTOR = 20
"""How many times as long as a count took to wait before the next."""

KEEP_FRESH_SECONDS = 90.0
"""How long after the last request counts are still made. It is longer than a scrape's interval."""


@dataclass
class QueueCounts:
    """The jobs of a task, or of a webhook's origin."""

    by_state: Counter[str] = field(default_factory=Counter)
    """Scheduled jobs that are due are also counted under "due"."""
    oldest: CountBucket | None = None
    """The bucket that holds its most overdue job."""
    first_in_line: int | None = None
    """The earliest due time of the jobs that do not wait for their turn in a lane."""
    running_since: int | None = None
    """When the first of its running jobs began."""


@dataclass
class RetryCounts:
    """A queue's jobs that have had an error and have not ended."""

    waiting: int = 0
    running: int = 0
    most_errors: int = 0
    next_at: int | None = None
    errors: Counter[str] = field(default_factory=Counter)
    """How the errors of the waiting jobs begin. Of very many jobs, only the oldest are read."""


@dataclass
class JobCounts:
    at: int
    queues: dict[str, QueueCounts]
    coming: Counter[int]
    """How many waiting jobs fall due in each bar of the period's chart."""
    retrying: dict[str, RetryCounts]
    """By queue."""

    def overdue(self, queue: QueueCounts) -> int:
        return self.at - queue.oldest.first_at if queue.oldest else 0


class CountCache:
    """Counts a small store for each request, and a large one on a thread in the background."""

    def __init__(self, store: Store, period: Period) -> None:
        self._store = store
        self._period = period
        self._lock = threading.Lock()
        self._cached: JobCounts | None = None
        """Set only while a thread keeps it fresh."""
        self._asked_at = 0.0

    def latest(self) -> JobCounts:
        with self._lock:
            self._asked_at = time.monotonic()
            if cached := self._cached:
                return cached
            counts, took = self._count()
            if (
                took > QUICK_SECONDS
                and sum(queue.by_state.total() for queue in counts.queues.values()) > FEW_JOBS
            ):
                self._cached = counts
                threading.Thread(
                    target=self._keep_fresh, args=(took,), name="betimes-counts", daemon=True
                ).start()
            return counts

    def _keep_fresh(self, took: float) -> None:
        try:
            # After a store error the cache is dropped, so the next request reports that error.
            with suppress(StoreError):
                while (
                    took > QUICK_SECONDS and time.monotonic() - self._asked_at < KEEP_FRESH_SECONDS
                ):
                    time.sleep(min(max(PAUSE_FACTOR * took, 1), KEEP_FRESH_SECONDS))
                    self._cached, took = self._count()
        finally:
            self._cached = None

    def _count(self) -> tuple[JobCounts, float]:
        began, now = time.monotonic(), self._store.now()
        counts = JobCounts(now, defaultdict(QueueCounts), Counter(), self._retrying())
        for bucket in self._store.stats.census(now, self._period.step, self._period.bars):
            queue = counts.queues[routes.home(bucket.queue)]
            is_waiting = bucket.state in ("scheduled", "behind")
            queue.by_state["scheduled" if is_waiting else bucket.state] += bucket.count
            if is_waiting:
                counts.coming[bucket.bar] += bucket.count
            if bucket.state == "running":
                queue.running_since = min(bucket.first_at, queue.running_since or bucket.first_at)
            if bucket.bar == DUE:
                queue.by_state["due"] += bucket.count
                queue.oldest = min(bucket, queue.oldest or bucket, key=lambda each: each.first_at)
                if bucket.state == "scheduled":
                    queue.first_in_line = min(bucket.first_at, queue.first_in_line or now)
        counts.queues = dict(counts.queues)
        return counts, time.monotonic() - began

    def _retrying(self) -> dict[str, RetryCounts]:
        found: dict[str, RetryCounts] = {}
        for retries in self._store.stats.retries():
            total = found.setdefault(routes.home(retries.queue), RetryCounts())
            total.waiting += retries.waiting
            total.running += retries.running
            total.most_errors = max(total.most_errors, retries.most_errors)
            total.next_at = min(filter(None, (total.next_at, retries.next_at)), default=None)
        for queue, start, jobs in self._store.stats.errors() if found else ():
            if (home := routes.home(queue)) in found:
                found[home].errors[start] += jobs
        return found
