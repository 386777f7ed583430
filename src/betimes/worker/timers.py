"""Jobs that were claimed ahead, held in memory until their instant."""

import heapq
import threading
from collections import Counter
from collections.abc import Callable, Sequence

from betimes.clock import SECOND
from betimes.store import Claim
from betimes.worker.feeder import WINDOW, Feeder


class Timers:
    """On a thread, because a thread's timed wait is ten times finer than an event loop's."""

    def __init__(self, now: Callable[[], int], report: Callable[[BaseException], None]) -> None:
        self.held: Counter[Feeder] = Counter()
        self._now = now
        self._heap: list[tuple[int, int, int, Claim, Feeder]] = []
        self._changed = threading.Condition(threading.Lock())
        self._stopped = False
        self._thread = threading.Thread(
            target=self._run, args=(report,), name="betimes-timers", daemon=True
        )
        self._thread.start()

    def hold(self, claims: Sequence[Claim], feeder: Feeder) -> None:
        with self._changed:
            first = self._heap[0] if self._heap else None
            for claim in claims:
                heapq.heappush(self._heap, (claim.run_at, claim.id, claim.number, claim, feeder))
            self.held[feeder] += len(claims)
            if self._heap[0] is not first:
                self._changed.notify()

    def stop(self) -> None:
        """Pass everything on at once. What is not yet due then comes back unstarted."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self, report: Callable[[BaseException], None]) -> None:
        try:
            with self._changed:
                while not self._stopped:
                    self._changed.wait(self._release(self._now()))
                self._release(float("inf"))
        except BaseException as error:
            report(error)

    def _release(self, now: float) -> float | None:
        """Pass on what is due, and return the seconds until the next."""
        heap = self._heap
        due: dict[Feeder, list[Claim]] = {}
        # A job further off than any claim reaches means that the clock has stepped back. It is
        # passed on too, and its attempt hands it back to the store.
        while heap and not 0 < heap[0][0] - now <= 2 * WINDOW:
            *_, claim, feeder = heapq.heappop(heap)
            due.setdefault(feeder, []).append(claim)
        for feeder, claims in due.items():
            feeder.put(sorted(claims, key=lambda claim: -claim.priority))
            self.held[feeder] -= len(claims)
            if not self.held[feeder]:
                del self.held[feeder]
        return min(heap[0][0] - self._now(), WINDOW) / SECOND if heap else None
