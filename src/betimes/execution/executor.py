"""One attempt, wherever it runs: check that it may start, make the call, and emit its outcomes."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from betimes.execution.outcome import Rules, Unstarted, outcome_of
from betimes.model.clock import MILLISECOND, SECOND, Clock
from betimes.model.errors import StoreBusy
from betimes.store import Claim, Outcome

Call = Callable[[Sequence[Claim]], str | None]
"""Does the work of one job or one batch. It returns the result as JSON, or raises."""
AsyncCall = Callable[[Sequence[Claim]], Awaitable[str | None]]

MAX_EARLY = 7 * MILLISECOND // 10
"""A timer may arrive this early, which is about the time that it takes to wake two threads."""

_MAX_REMEMBERED = 100_000


class Executor:
    """For one queue. Any number of threads and coroutines may use it at once."""

    def __init__(
        self,
        rules: Rules,
        clock: Clock,
        has_lease: Callable[[int], bool],
        emit: Callable[[Outcome], None],
    ) -> None:
        self.rules = rules
        self.is_interrupted = False
        """Set when a worker cuts its jobs short. The errors that this causes are not recorded."""
        self._time_ns = clock.time_ns
        self._has_lease = has_lease
        self._emit = emit
        self._store_errors: Counter[int] = Counter()

    def run(self, call: Call, claims: Sequence[Claim]) -> bool:
        """Returns False, with no outcome, if a batch has failed. Then run each job by itself."""
        started_at = 0
        try:
            started_at = self.start(claims)
            result = call(claims)
        except BaseException as error:
            return self.fail(claims, started_at, error, is_shared=len(claims) > 1)
        return self.succeed(claims, started_at, result)

    async def arun(self, call: AsyncCall, claims: Sequence[Claim]) -> bool:
        """As `run`, on an event loop."""
        started_at = 0
        try:
            started_at = self.start(claims)
            result = await call(claims)
        except BaseException as error:
            return self.fail(claims, started_at, error, is_shared=len(claims) > 1)
        return self.succeed(claims, started_at, result)

    def start(self, claims: Sequence[Claim]) -> int:
        """The last check before a handler. Returns the time, or raises `Unstarted`."""
        now = self._time_ns() // 1_000
        for claim in claims:
            if now < claim.run_at:
                now = self._spin_until(claim.run_at)
            if now < claim.run_at or not self._has_lease(claim.worker):
                raise Unstarted
        return now

    def succeed(self, claims: Sequence[Claim], started_at: int, result: str | None) -> bool:
        now = self._time_ns() // 1_000
        for claim in claims:
            self._emit(outcome_of(self.rules, claim, started_at, now, result))
        return True

    def fail(
        self, claims: Sequence[Claim], started_at: int, error: BaseException, *, is_shared: bool
    ) -> bool:
        """`is_shared` says that other jobs were in the call that failed, and may be to blame."""
        if self.is_interrupted:
            return True
        if is_shared and not isinstance(error, Unstarted):
            return False
        now = self._time_ns() // 1_000
        for claim in claims:
            count = self._count_store_error(claim) if isinstance(error, StoreBusy) else 0
            self._emit(outcome_of(self.rules, claim, started_at or now, now, None, error, count))
        return True

    def hand_back(self, claims: Sequence[Claim]) -> None:
        """In place of running them."""
        for claim in claims:
            self._emit(Outcome(claim, "unstarted"))

    def _spin_until(self, moment: int) -> int:
        """For no longer than a timer can be early, since the clock may have stepped back."""
        deadline = time.perf_counter() + 2 * MAX_EARLY / SECOND
        while 0 < moment - (now := self._time_ns() // 1_000) <= MAX_EARLY:
            if time.perf_counter() > deadline:
                return self._time_ns() // 1_000
        return now

    def _count_store_error(self, claim: Claim) -> int:
        if len(self._store_errors) > _MAX_REMEMBERED:
            self._store_errors.clear()
        self._store_errors[claim.id] += 1
        return self._store_errors[claim.id]
