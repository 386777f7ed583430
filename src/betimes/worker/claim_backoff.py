"""Why a queue is not claimed from yet although it has a job due: a rate, or others' locks."""

from betimes.model.clock import MILLISECOND
from betimes.store import Rate
from betimes.worker.prefetch import CLAIM_LEAD, CLAIM_WINDOW

FIRST_BACKOFF = 2 * MILLISECOND
MAX_BACKOFF = 16 * MILLISECOND
"""Shorter than the lead, so that the queue's other timers are still on time."""


class ClaimBackoff:
    def __init__(self) -> None:
        self._next_starts: dict[str, int] = {}
        self._backoffs: dict[str, tuple[int, int, int]] = {}
        """For a queue whose last claim got nothing: its due time, when that was, and the wait."""

    def start(self, rate: Rate | None, due_at: int, now: int) -> int:
        """When a queue's first job may start, as far as this worker knows."""
        if rate is None:
            return due_at
        known = self._next_starts.get(rate.task, 0)
        has_stepped_back = known > now + rate.gap + 2 * CLAIM_WINDOW
        return due_at if has_stepped_back else max(due_at, known)

    def claim_at(self, queue: str, due_at: int, start: int, now: int) -> int:
        seen, began, backoff = self._backoffs.get(queue, (None, 0, 0))
        return max(start - CLAIM_LEAD, began + backoff if seen == due_at and began <= now else 0)

    def note_rate(self, rate: Rate, next_start: int) -> None:
        self._next_starts[rate.task] = next_start

    def note_claim(self, queue: str, due_at: int, now: int, *, got_any: bool) -> None:
        seen, _, backoff = self._backoffs.pop(queue, (None, 0, 0))
        if not got_any:
            backoff = min(2 * backoff, MAX_BACKOFF) if seen == due_at else FIRST_BACKOFF
            self._backoffs[queue] = (due_at, now, backoff)

    def keep_only(self, due_times: dict[str, int]) -> None:
        for queue in self._backoffs.keys() - due_times.keys():
            del self._backoffs[queue]
