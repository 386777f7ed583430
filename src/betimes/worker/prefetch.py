"""How many jobs to claim, as pure code. A claimed job cannot be cancelled, so it is few."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from betimes.model.clock import MILLISECOND, SECOND

CLAIM_LEAD = 25 * MILLISECOND
"""A claim is made at least this long before its job is due, which hides the store's latency."""

CLAIM_WINDOW = 40 * MILLISECOND
"""A claim takes the jobs that should start within this long."""

MAX_QUEUE_WAIT = 100 * MILLISECOND
"""A job that waits this long for a free place goes back to the store.

The time that its claim took does not count, or on a slow store every job would go back for ever.
"""

MAX_CLAIMS = 1_500


def mean_duration(before: float | None, durations: Sequence[int]) -> float:
    """A moving mean of how long a queue's jobs take, in which more new samples weigh more."""
    mean = max(sum(durations) / len(durations), 1)
    weight = min(0.2 * len(durations), 0.8)
    return mean if before is None else weight * mean + (1 - weight) * before


def prefetch(slots: int, busy: int, duration: float | None, since_last_end: float) -> int:
    """How many jobs to hold beyond the `slots` that can run at once.

    That is as many as would start within the window. It is none while their duration is unknown,
    and none if every slot is busy and no job has ended for a whole window.
    """
    if duration is None or (busy >= slots and since_last_end > CLAIM_WINDOW):
        return 0
    return min(int(slots * CLAIM_WINDOW / duration), MAX_CLAIMS)


class Demand(NamedTuple):
    """A task that has jobs due, in a pool that it shares."""

    priority: int
    running: int
    limit: int


def share_places(free: int, reserved: int, demands: Sequence[Demand]) -> list[int]:
    """For each demand, the places to claim for. Among equals, the earlier demand goes first.

    A free place goes to the higher priority, then to the task with the fewest running. The last
    `reserved` go only to tasks with nothing running. A task gets 0 if it must let its places fall
    free for another that has a better right to them.
    """
    places = [demand.running for demand in demands]
    heap = [(-d.priority, d.running, n) for n, d in enumerate(demands) if d.running < d.limit]
    heapq.heapify(heap)
    while heap and free > 0:
        rank, count, n = heapq.heappop(heap)
        if count == 0 or free > reserved:
            places[n], free = count + 1, free - 1
            if places[n] < demands[n].limit:
                heapq.heappush(heap, (rank, places[n], n))
    pairs = list(zip(demands, places, strict=True))
    # Of the tasks that got no new place, the one with the best right to another's. At equal
    # priority it needs to have none, or at least two fewer.
    best = min(
        ((-d.priority, n and n + 1) for d, n in pairs if n == d.running < d.limit), default=None
    )
    return [
        0 if n == d.running and best is not None and best < (-d.priority, n) else n
        for d, n in pairs
    ]


class FirstStagePace:
    """A pipeline may have room for many jobs further on, but its first stage sets the pace."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate or float("inf")
        self._seen = (0, 0.0)
        self._items = self._seconds = 0.0

    def starts_soon(self, workers: int, total_items: int, total_seconds: float) -> int:
        """How many jobs the stage would start within the window, given its totals so far."""
        items, seconds = total_items - self._seen[0], total_seconds - self._seen[1]
        if items:
            self._seen = (total_items, total_seconds)
            self._items = 0.7 * self._items + items
            self._seconds, seconds = 0.7 * self._seconds + seconds, 0
        per_second = workers * self._items / (self._seconds + seconds or 1)
        return int(min(per_second, self._rate) * CLAIM_WINDOW / SECOND)
