"""Jobs that were claimed ahead, held in memory until their instant."""

import heapq
import threading
from collections import Counter
from collections.abc import Callable, Container, Sequence

from betimes.model.clock import MILLISECOND, SECOND
from betimes.store import Claim
from betimes.worker.prefetch import CLAIM_WINDOW
from betimes.worker.queue_runner import QueueRunner

MIN_IDLE_BEFORE_SPIN = 2 * MILLISECOND
"""Only a timer that follows this long a wait goes early, which bounds the processor's spinning."""


class Timers:
    """On a thread, because a thread's timed wait is ten times finer than an event loop's."""

    def __init__(
        self,
        now: Callable[[], int],
        on_error: Callable[[BaseException], None],
        refuse: Callable[[Sequence[Claim]], Container[int]] = lambda _: (),
        early: int = 0,
    ) -> None:
        """`refuse` gives the ids of those jobs that, their time come, must go back to the store.

        After an idle spell, jobs are passed on `early`, and the executor spins until they are due.
        """
        self._early = early
        self._released_at = 0
        self.held: Counter[QueueRunner] = Counter()
        self._now = now
        self._refuse = refuse
        self._heap: list[tuple[int, int, int, Claim, QueueRunner]] = []
        self._changed = threading.Condition(threading.Lock())
        self._stopped = False
        self._thread = threading.Thread(
            target=self._run, args=(on_error,), name="betimes-timers", daemon=True
        )
        self._thread.start()

    def hold(self, claims: Sequence[Claim], runner: QueueRunner) -> None:
        if not claims:
            return
        with self._changed:
            first = self._heap[0] if self._heap else None
            for claim in claims:
                heapq.heappush(self._heap, (claim.run_at, claim.id, claim.number, claim, runner))
            self.held[runner] += len(claims)
            if self._heap[0] is not first:
                self._changed.notify()

    def stop(self) -> None:
        """Pass everything on at once. What is not yet due then comes back unstarted."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self, on_error: Callable[[BaseException], None]) -> None:
        try:
            while True:
                with self._changed:
                    while not (due := self._take_due()) and not self._stopped:
                        self._changed.wait(self._seconds_to_next())
                if not due:
                    return
                self._release(due)
        except BaseException as error:
            on_error(error)

    def _take_due(self) -> dict[QueueRunner, list[Claim]]:
        heap, now = self._heap, self._now()
        soon = now + self._lead()
        due: dict[QueueRunner, list[Claim]] = {}
        # A job further off than any claim reaches means that the clock has stepped back. It is
        # passed on too, and its executor hands it back to the store.
        while heap and (self._stopped or not soon < heap[0][0] <= now + 2 * CLAIM_WINDOW):
            self._released_at, _, _, claim, runner = heapq.heappop(heap)
            due.setdefault(runner, []).append(claim)
        return due

    def _lead(self) -> int:
        was_idle = self._heap and abs(self._heap[0][0] - self._released_at) >= MIN_IDLE_BEFORE_SPIN
        return self._early if was_idle else 0

    def _seconds_to_next(self) -> float | None:
        if not self._heap:
            return None
        return min(self._heap[0][0] - self._lead() - self._now(), CLAIM_WINDOW) / SECOND

    def _release(self, due: dict[QueueRunner, list[Claim]]) -> None:
        refused = self._refuse([claim for claims in due.values() for claim in claims])
        for runner, claims in due.items():
            claims.sort(key=lambda claim: -claim.priority)
            runner.queue.put([claim for claim in claims if claim.id not in refused])
            runner.executor.hand_back([claim for claim in claims if claim.id in refused])
            with self._changed:
                self.held[runner] -= len(claims)
                if not self.held[runner]:
                    del self.held[runner]
