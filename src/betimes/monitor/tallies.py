"""Counts of attempts and their lateness: gathered in a worker, summed in the store, read back."""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from betimes.model.clock import SECOND
from betimes.store import Outcome
from betimes.store.rules.routes import Route
from betimes.store.stats import Tally

# Ten to a decade, from 10 microseconds to nine days. Stored tallies are named by these, so changing
# them takes a migration.
BOUNDS: tuple[int, ...] = tuple(
    tenths * 10**power for power in range(11) for tenths in (10, 13, 16, 20, 25, 32, 40, 50, 63, 80)
)
BUCKETS = (*(f"late:{bound}" for bound in BOUNDS), "late:more")
LATENESS = "lateness"
OUTCOMES = ("done", "retry", "failed")
WEBHOOK = "webhook:"
"""The prefix of the tallies of deliveries. The result follows, as in "webhook:2xx"."""


class Period(NamedTuple):
    """How far the charts reach, back and ahead."""

    name: str
    step: int
    bars: int

    def slots(self, now: int) -> range:
        last = now - now % self.step
        return range(last - (self.bars - 1) * self.step, last + 1, self.step)


PERIODS = {
    "10m": Period("10 minutes", 10 * SECOND, 60),
    "1h": Period("hour", 60 * SECOND, 60),
    "24h": Period("24 hours", 1_800 * SECOND, 48),
}


def label(queue: str) -> str:
    """A queue's label in metrics. Webhooks share one, since callers could make any number."""
    route = Route.of(queue)
    return route.name if route.is_task else "(webhook)"


class Tallies:
    """What one worker has not yet reported. Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._amounts: Counter[tuple[str, str]] = Counter()

    def count(self, queue: str, outcomes: Sequence[Outcome]) -> None:
        late = [end.started_at - end.claim.run_at for end in outcomes if end.kind == "done"]
        amounts = {"done": len(late)}
        if len(late) < len(outcomes):
            erred = [end for end in outcomes if end.kind in OUTCOMES[1:]]
            late += [end.started_at - end.claim.run_at for end in erred]
            amounts |= Counter(end.kind for end in erred)
        late.sort()
        amounts[LATENESS] = sum(late)
        start = 0
        while start < len(late):
            bucket = bisect_right(BOUNDS, late[start] - 1)
            end = bisect_right(late, BOUNDS[bucket]) if bucket < len(BOUNDS) else len(late)
            amounts[BUCKETS[bucket]], start = end - start, end
        task = label(queue)
        self.add({(task, name): amount for name, amount in amounts.items() if amount})

    def count_delivery(self, result: str) -> None:
        with self._lock:
            self._amounts["", WEBHOOK + result] += 1

    def add(self, amounts: Mapping[tuple[str, str], int]) -> None:
        with self._lock:
            for key, amount in amounts.items():
                self._amounts[key] += amount

    def take(self) -> Counter[tuple[str, str]]:
        with self._lock:
            taken, self._amounts = self._amounts, Counter()
        return taken


def as_rows(amounts: Mapping[tuple[str, str], int], now: int) -> list[Tally]:
    """The rows to add: each task's all-time totals, and all tasks' sums in each period's slot."""
    together: Counter[str] = Counter()
    for (_, name), amount in amounts.items():
        together[name] += amount
    return [Tally(0, 0, *key, float(amount)) for key, amount in amounts.items()] + [
        Tally(period.step, period.slots(now)[-1], "", name, float(amount))
        for period in PERIODS.values()
        for name, amount in together.items()
    ]


def sums(tallies: Iterable[Tally]) -> Counter[str]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total[tally.name] += round(tally.amount)
    return total


def percentile(amounts: Counter[str], percent: float) -> float | None:
    """A percentile of lateness, in microseconds, interpolated within its bucket."""
    up_to = list(accumulate(amounts.get(name, 0) for name in BUCKETS))
    if not (rank := up_to[-1] * percent / 100):
        return None
    bucket = next(number for number, count in enumerate(up_to) if count >= rank)
    if bucket == len(BOUNDS):
        return BOUNDS[-1]
    low, below = (BOUNDS[bucket - 1], up_to[bucket - 1]) if bucket else (0, 0)
    return low + (BOUNDS[bucket] - low) * (rank - below) / (up_to[bucket] - below)
