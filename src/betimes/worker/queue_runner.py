"""One queue's stages in this worker, and how many jobs to claim for them."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter

from betimes.execution.outcome import Attempt, Umpire
from betimes.model.clock import MILLISECOND, SECOND, Clock
from betimes.pipeline.runtime.run import Run
from betimes.store import Claim, ClaimRequest, Outcome
from betimes.worker.lease import Lease
from betimes.worker.stages import Handler

LEAD = 25 * MILLISECOND
"""A claim is made at least this long before its job is due, which hides the store's latency."""

WINDOW = 40 * MILLISECOND
"""A claim takes the jobs that should start within this long."""

PATIENCE = 100 * MILLISECOND
"""A job that waits this long for a free worker goes back to the store.

The time that its claim took does not count, or on a slow store every job would go back for ever.
"""

MAX_CLAIMS = 1_500


class QueueRunner:
    """Used by the claim loop. A claimed job cannot be cancelled, so it claims sparingly."""

    def __init__(
        self, handler: Handler, lease: Lease, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self.handler = handler
        self.held: set[Claim] = set()
        """The claims whose outcomes have not been collected."""
        self.ended: deque[Outcome] = deque()
        self.is_starved = False
        """Whether jobs are waiting in the store until one of this queue's jobs ends."""
        self.is_watched = False
        """Whether the claim loop will come back for outcomes soon, without being woken."""
        self.active_at = self._ended_at = time.monotonic()
        self._now = clock.now
        self._wake = wake
        self._pace: float | None = None
        self._is_stalled = False
        self._low_water = 0
        self._umpire = Umpire(handler.rules, lease.covers, clock, self._emit, self._rerun)
        self.run = Run(handler.stages(self._umpire.start), loop=handler.loop, stands_alone=True)
        self._first = _FirstStage(self.run) if handler.is_pipeline else None
        if self._first is not None:
            self.run.inbox.on_hunger = lambda: wake() if self.is_starved else None
        self.run.start()

    @property
    def is_hungry(self) -> bool:
        """Whether it is starved, and has so few jobs queued that a claim is worth its cost."""
        return self.is_starved and len(self.run.inbox.entries) <= self._low_water

    @property
    def has_news(self) -> bool:
        """Whether `collect` may find anything."""
        return bool(self.held and (self.ended or self.run.inbox.entries or self.run.is_halted))

    def want(self, queue: str, head: int, now: int, ahead: int) -> ClaimRequest | None:
        """What to claim, given the queue's first due time and the claims not yet due."""
        if self.run.is_halted or not self.run.pools[0].is_staffed():
            return None
        if self._is_stalled and not self.run.inbox.takers:
            return None
        capacity = slots = self._slots()
        busy = len(self.held) - ahead
        is_stuck = busy >= slots and time.monotonic() - self._ended_at > WINDOW / SECOND
        if self._pace is not None and not is_stuck:
            capacity += min(int(slots * WINDOW / self._pace), MAX_CLAIMS)
        self._low_water = (capacity - slots) // 2 or MAX_CLAIMS
        if head <= now and not self.is_hungry:
            return None
        if self._first is not None:
            capacity = min(capacity, busy + self._first.appetite())
        # A job that is due goes before those that are not, so they do not count against it.
        want = ClaimRequest(queue, capacity - busy, capacity - len(self.held))
        return want if (want.limit if head <= now else want.ahead) > 0 else None

    def took(self, claims: Sequence[Claim]) -> None:
        if claims:
            self.active_at = time.monotonic()
            self.held.update(claims)
            pool = self.run.pools[0]
            if pool.state.workers < (needed := min(len(self.held), self.handler.grows_to or 0)):
                pool.resize(needed)

    def put(self, claims: Sequence[Claim]) -> None:
        """Start claims that are due. Safe from the timers' thread."""
        attempts = list(map(Attempt, claims, repeat(self._umpire), repeat(self._now())))
        self.run.inbox.put_many(list(zip(attempts, attempts, strict=True)))

    def hand_back(self, claims: Sequence[Claim]) -> None:
        """In place of `put`."""
        for claim in claims:
            self._emit(Outcome(claim, "unstarted"))

    def collect(self, now: int, *, is_stopping: bool) -> list[Outcome]:
        """The outcomes so far, with the jobs that must go back to the store unstarted."""
        has_broken = self.run.is_halted and self.run.has_ended()
        outcomes = [self.ended.popleft() for _ in range(len(self.ended))]
        sample = outcomes[:: len(outcomes) // 100 + 1]
        spans = [end.finished_at - end.started_at for end in sample if end.kind != "unstarted"]
        if spans:
            self._note_pace(spans)
        outcomes += [Outcome(claim, "unstarted") for claim in self._withdraw(now, is_stopping)]
        self.held.difference_update(map(attrgetter("claim"), outcomes))
        if has_broken:
            outcomes += [Outcome(claim, "unstarted") for claim in self.held]
            self.held.clear()
        return outcomes

    def _emit(self, outcome: Outcome) -> None:
        self.ended.append(outcome)
        if not self.is_watched or outcome.claim.lane is not None or self.is_hungry:
            self.is_watched = True
            self._wake()

    def _rerun(self, attempt: Attempt) -> bool:
        with self.run.admitting:
            if self.run.inbox.is_closed:
                return False
            self.run.inbox.give_back([(attempt, attempt)])
        return True

    def _slots(self) -> int:
        """How many jobs it takes to keep every worker of every stage busy."""
        slots, size = 0, 1
        for pool in self.run.pools:
            size *= pool.state.stage.size
            slots += size * pool.state.workers
        return self.handler.grows_to or slots

    def _note_pace(self, spans: list[int]) -> None:
        self.active_at = self._ended_at = time.monotonic()
        self._is_stalled = False
        mean = max(sum(spans) / len(spans), 1)
        weight = min(0.2 * len(spans), 0.8)
        self._pace = mean if self._pace is None else weight * mean + (1 - weight) * self._pace

    def _withdraw(self, now: int, is_stopping: bool) -> list[Claim]:
        """Take back the jobs that busy workers have kept waiting, so that others may run them."""
        inbox = self.run.inbox
        with suppress(IndexError):
            first: Attempt = inbox.entries[0][0]
            if is_stopping or abs(now - first.queued_at) >= PATIENCE:
                self._pace, self._is_stalled = None, True
                entries = inbox.withdraw()
                # A job whose batch failed has started, and only this worker knows to run it alone.
                inbox.give_back(
                    [entry for entry in entries if entry[0].unbatched and not is_stopping]
                )
                return [each.claim for each, _ in entries if is_stopping or not each.unbatched]
        return []


class _FirstStage:
    """A pipeline may have room for many jobs further on, but they start only at this pace."""

    def __init__(self, run: Run) -> None:
        self._inbox = run.inbox
        self._crew = run.pools[0]
        self._seen = (0, 0.0)
        self._items = self._seconds = 0.0

    def appetite(self) -> int:
        """How many more jobs it would start within the window."""
        row = self._crew.report()
        items, seconds = row.items - self._seen[0], row.busy + row.blocked - self._seen[1]
        if items:
            self._seen = (row.items, row.busy + row.blocked)
            self._items = 0.7 * self._items + items
            self._seconds, seconds = 0.7 * self._seconds + seconds, 0
        soon = row.workers * WINDOW / SECOND * self._items / (self._seconds + seconds or 1)
        if (rate := self._crew.state.stage.rate) is not None:
            soon = min(soon, rate * WINDOW / SECOND)
        return int(soon) + (len(self._inbox.takers) or -len(self._inbox.entries))
