"""One queue's jobs in this worker, from their claim until their outcomes are collected."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from betimes.execution.executor import Executor
from betimes.execution.outcome import Rules
from betimes.model.clock import SECOND, Clock
from betimes.monitor.status import StageLoad
from betimes.store import Claim, ClaimRequest, Outcome
from betimes.worker.prefetch import MAX_CLAIMS, MAX_QUEUE_WAIT, mean_duration, prefetch


class LocalQueue(Protocol):
    """Where claimed jobs wait and run: in a pool, or in a pipeline's stages."""

    batch_size: int
    batch_wait: float
    """The seconds for which a job may rightly wait for others."""

    def put(self, claims: Sequence[Claim]) -> None:
        """Start jobs that are due, as soon as there is room. Safe from any thread."""

    @property
    def waiting(self) -> int: ...

    def first_waiting(self) -> Claim | None: ...

    def withdraw(self, *, is_stopping: bool) -> list[Claim]:
        """Take back the jobs that have not started."""

    @property
    def error(self) -> BaseException | None:
        """What keeps it from running any job, through no fault of theirs."""

    @property
    def is_ready(self) -> bool:
        """False while a new job would wait for a process to start or a setup to open."""

    @property
    def has_free_place(self) -> bool: ...

    @property
    def has_ended(self) -> bool:
        """After `stop` or an error: whether nothing is running."""

    def slots(self, places: int | None) -> int:
        """How many jobs it takes to keep it busy, with so many places or with all that it may."""

    def appetite(self) -> int | None:
        """How many more jobs it would soon start, if that may be fewer than it has room for."""

    def totals(self, ended: int) -> list[StageLoad]:
        """With seconds and counts since it opened, in place of means."""

    def stop(self) -> None:
        """No more jobs will be put."""

    def interrupt(self) -> None:
        """Cancel its coroutines and end its processes. Threads cannot be stopped."""

    def close(self, deadline: float) -> None:
        """After `interrupt`: wait for it, until a time of `time.monotonic`."""


OpenQueue = Callable[[Executor, Callable[[], None]], LocalQueue]
"""Also takes a function to call when the queue has run out of jobs."""


class QueueRunner:
    """Used by the claim loop. Only `queue.put` and the executor are for other threads."""

    def __init__(
        self,
        clock: Clock,
        has_lease: Callable[[int], bool],
        wake: Callable[[], None],
        rules: Rules,
        open_queue: OpenQueue,
    ) -> None:
        self.held: dict[Claim, int] = {}
        """The claims whose outcomes have not been collected, and when each arrived."""
        self.outcomes: deque[Outcome] = deque()
        self.has_backlog = False
        """Whether due jobs are waiting in the store until one of this queue's jobs ends."""
        self.is_polled = False
        """Whether the claim loop will come back for outcomes soon, without being woken."""
        self.ended_count = 0
        self.opened_at = self.ended_at = time.monotonic()
        self.claimed_at = 0.0
        self._wake = wake
        self._duration: float | None = None
        self._is_stalled = False
        self._low_water = 0
        self.executor = Executor(rules, clock, has_lease, self._emit)
        self.queue = open_queue(self.executor, lambda: wake() if self.has_backlog else None)

    @property
    def needs_refill(self) -> bool:
        """Whether it has a backlog, and so few jobs queued that a claim is worth its cost."""
        return self.has_backlog and self.queue.waiting <= self._low_water

    def request(
        self, queue: str, places: int | None, ahead: int, *, is_due: bool
    ) -> ClaimRequest | None:
        """What to claim. `ahead` counts the claims that it holds and that are not yet due."""
        if places == 0 or not self.queue.is_ready:
            return None
        if self._is_stalled and not self.queue.has_free_place:
            return None
        slots, busy = self.queue.slots(places), len(self.held) - ahead
        extra = prefetch(slots, busy, self._duration, (time.monotonic() - self.ended_at) * SECOND)
        # A batch that is not yet full is waiting for more.
        self._low_water = max(extra // 2 or MAX_CLAIMS, self.queue.batch_size - 1)
        if is_due and not self.needs_refill:
            return None
        capacity = slots + extra
        if (appetite := self.queue.appetite()) is not None:
            capacity = min(capacity, busy + appetite)
        # A job that is due goes before those that are not, so they do not count against it.
        request = ClaimRequest(queue, capacity - busy, capacity - len(self.held))
        return request if (request.limit if is_due else request.ahead) > 0 else None

    def hold(self, claims: Sequence[Claim], now: int) -> None:
        self.claimed_at = time.monotonic()
        self.held.update(dict.fromkeys(claims, now))

    def collect(self, now: int, *, is_stopping: bool) -> list[Outcome]:
        """The outcomes so far, with the jobs that must go back to the store unstarted."""
        has_broken = self.queue.error is not None and self.queue.has_ended
        outcomes = [self.outcomes.popleft() for _ in range(len(self.outcomes))]
        sample = outcomes[:: len(outcomes) // 100 + 1]
        if durations := [o.finished_at - o.started_at for o in sample if o.kind != "unstarted"]:
            self.ended_at, self._is_stalled = time.monotonic(), False
            self.ended_count += len(outcomes)
            self._duration = mean_duration(self._duration, durations)
        if is_stopping or self._has_waited_too_long(now):
            self._duration, self._is_stalled = None, True
            withdrawn = self.queue.withdraw(is_stopping=is_stopping)
            outcomes += [Outcome(claim, "unstarted") for claim in withdrawn]
        for outcome in outcomes:
            self.held.pop(outcome.claim, None)
        if has_broken:
            outcomes += [Outcome(claim, "unstarted") for claim in self.held]
            self.held.clear()
        return outcomes

    def _has_waited_too_long(self, now: int) -> bool:
        if (first := self.queue.first_waiting()) is None:
            return False
        waited = abs(now - max(self.held.get(first, 0), first.run_at))
        return waited >= MAX_QUEUE_WAIT + self.queue.batch_wait * SECOND

    def _emit(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if not self.is_polled or outcome.claim.lane is not None or self.needs_refill:
            self.is_polled = True
            self._wake()
