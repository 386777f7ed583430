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

QUICK = 0.02
"""A count that takes no longer is made for each request. Slower ones are made ahead of time."""

FEW = 10_000
"""With no more jobs than this, a slow count is the machine's fault and the next will be quick."""

REST = 20
"""How many times as long as a count took to wait before the next."""

INTEREST = 90.0
"""How long after the last request counts are still made. It is longer than a scrape's interval."""


@dataclass
class Load:
    """The jobs of a task, or of a webhook's origin."""

    counts: Counter[str] = field(default_factory=Counter)
    """By state, with the scheduled ones that are due counted under "due" as well."""
    oldest: CountBucket | None = None
    """That of its piles of due jobs which has the earliest."""
    first_in_line: int | None = None
    """The earliest time of those that do not wait for their turn in a lane."""
    running_since: int | None = None
    """When the first of its running jobs began."""


@dataclass
class Retrying:
    """Those of a load's jobs that have erred and have not ended. See `Retries`."""

    waiting: int = 0
    running: int = 0
    most_errors: int = 0
    next_at: int | None = None
    errors: Counter[str] = field(default_factory=Counter)
    """How the errors of the waiting jobs begin. Of very many jobs, only the oldest are read."""


@dataclass
class Count:
    at: int
    loads: dict[str, Load]
    """By queue."""
    coming: Counter[int]
    """By bar."""
    retrying: dict[str, Retrying]
    """By queue."""

    def overdue(self, load: Load) -> int:
        return self.at - load.oldest.first_at if load.oldest else 0


class Census:
    def __init__(self, store: Store, period: Period) -> None:
        self._store = store
        self._period = period
        self._lock = threading.Lock()
        self._kept: Count | None = None
        """Set only while a thread keeps it fresh."""
        self._asked_at = 0.0

    def latest(self) -> Count:
        with self._lock:
            self._asked_at = time.monotonic()
            if kept := self._kept:
                return kept
            count, took = self._take()
            if took > QUICK and sum(load.counts.total() for load in count.loads.values()) > FEW:
                self._kept = count
                threading.Thread(
                    target=self._keep_fresh, args=(took,), name="betimes-census", daemon=True
                ).start()
            return count

    def _keep_fresh(self, took: float) -> None:
        try:
            # The next request meets a store's error for itself.
            with suppress(StoreError):
                while took > QUICK and time.monotonic() - self._asked_at < INTEREST:
                    time.sleep(min(max(REST * took, 1), INTEREST))
                    self._kept, took = self._take()
        finally:
            self._kept = None

    def _take(self) -> tuple[Count, float]:
        began, now = time.monotonic(), self._store.now()
        count = Count(now, defaultdict(Load), Counter(), self._retrying())
        for pile in self._store.stats.census(now, self._period.step, self._period.bars):
            load = count.loads[routes.home(pile.queue)]
            is_waiting = pile.state in ("scheduled", "behind")
            load.counts["scheduled" if is_waiting else pile.state] += pile.count
            if is_waiting:
                count.coming[pile.bar] += pile.count
            if pile.state == "running":
                load.running_since = min(pile.first_at, load.running_since or pile.first_at)
            if pile.bar == DUE:
                load.counts["due"] += pile.count
                load.oldest = min(pile, load.oldest or pile, key=lambda each: each.first_at)
                if pile.state == "scheduled":
                    load.first_in_line = min(pile.first_at, load.first_in_line or now)
        count.loads = dict(count.loads)
        return count, time.monotonic() - began

    def _retrying(self) -> dict[str, Retrying]:
        found: dict[str, Retrying] = {}
        for retries in self._store.stats.retries():
            total = found.setdefault(routes.home(retries.queue), Retrying())
            total.waiting += retries.waiting
            total.running += retries.running
            total.most_errors = max(total.most_errors, retries.most_errors)
            total.next_at = min(filter(None, (total.next_at, retries.next_at)), default=None)
        for queue, start, jobs in self._store.stats.errors() if found else ():
            if (home := routes.home(queue)) in found:
                found[home].errors[start] += jobs
        return found
