"""Looking through webhook origins a page at a time, since callers can name any number of them.

Each round of the claim loop sees all other queues and one page, so no task waits for the rest. It
also remembers the origins that are busy or nearly due, so that they need not wait for their page.
"""

import time

from betimes.model.clock import SECOND
from betimes.store import Store
from betimes.store.rules.routes import Kind

PAGE = 200

MEMORY_SECONDS = 1.0
"""How long an origin is remembered. At most a page of them are."""

PAUSE_FACTOR = 2
"""After a scan of several pages, origins are left alone for this many times as long as it took."""


class OriginScan:
    """The pages form a ring, and a scan goes one page more than once round it.

    So each page comes first in some scan, and gets the room that was freed since the last one.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._after: str = Kind.URL
        self._pages = self._position = self._scanned = 0
        """How many pages the ring has, how many precede the cursor, and how many this scan read."""
        self._began_at = self._paused_until = 0.0
        self._again_at = float("inf")
        """The earliest time at which a round of this scan wanted the next round to begin."""
        self._active: dict[str, tuple[int, float]] = {}
        """For each remembered origin, its due time and when it was noted, oldest first."""

    def next_due(self, until: int) -> dict[str, int]:
        due_times = self._next_page(until)
        if self._pages <= 1:
            return due_times
        now, oldest = self._store.clock.now(), time.monotonic() - MEMORY_SECONDS
        for queue, due_at in due_times.items():
            if now < due_at <= until:
                self._remember(queue, due_at)
        return {
            queue: due_at for queue, (due_at, at) in self._active.items() if at > oldest
        } | due_times

    def note_claim(self, queue: str, due_at: int, *, got_any: bool) -> None:
        self._active.pop(queue, None)
        if got_any and self._pages > 1:
            self._remember(queue, due_at)

    def pause(self, wanted: int) -> int:
        """The microseconds until the next round, given what the round just ended has asked for."""
        now = time.monotonic()
        self._again_at = min(self._again_at, now + wanted / SECOND)
        if self._scanned:
            return 0
        if self._pages <= 1:
            return wanted
        return min(wanted, round((max(self._again_at, self._paused_until) - now) * SECOND))

    def _remember(self, queue: str, due_at: int) -> None:
        if queue > Kind.URL:
            self._active.pop(queue, None)
            self._active[queue] = (due_at, time.monotonic())
            if len(self._active) > PAGE:
                del self._active[next(iter(self._active))]

    def _next_page(self, until: int) -> dict[str, int]:
        if not self._scanned:
            if (now := time.monotonic()) < self._paused_until:
                self._again_at = self._paused_until
                return self._store.next_due_page(until, Kind.URL, 0)
            self._began_at, self._again_at = now, float("inf")
        due_times = self._store.next_due_page(until, self._after, PAGE)
        self._advance([queue for queue in due_times if queue > Kind.URL])
        return due_times

    def _advance(self, origins: list[str]) -> None:
        self._position, self._scanned = self._position + 1, self._scanned + 1
        if len(origins) == PAGE:
            self._after, self._pages = max(origins), max(self._pages, self._position + 1)
        else:
            self._after, self._pages, self._position = Kind.URL, self._position, 0
        if self._pages == 1:
            self._scanned = 0
        elif self._scanned > self._pages:
            now = time.monotonic()
            self._scanned, self._paused_until = 0, now + PAUSE_FACTOR * (now - self._began_at)
