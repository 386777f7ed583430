"""Why a queue is not claimed from yet although it has a job due: a rate, or others' locks."""

from betimes.model.clock import MILLISECOND
from betimes.store import Rate
from betimes.worker.queue_runner import LEAD, WINDOW

FIRST_BACKOFF = 2 * MILLISECOND
MAX_BACKOFF = 16 * MILLISECOND
"""Shorter than the lead, so that the queue's other timers are still on time."""


class ClaimBackoff:
    def __init__(self) -> None:
        self._next_starts: dict[str, int] = {}
        self._rests: dict[str, tuple[int, int, int]] = {}
        """For a queue whose last claim got nothing: its head then, when that was, and the rest."""

    def start(self, rate: Rate | None, head: int, now: int) -> int:
        """When a queue's first job may start, as far as this worker knows."""
        if rate is None:
            return head
        known = self._next_starts.get(rate.task, 0)
        has_stepped_back = known > now + rate.gap + 2 * WINDOW
        return head if has_stepped_back else max(head, known)

    def claim_at(self, queue: str, head: int, start: int, now: int) -> int:
        seen, began, rest = self._rests.get(queue, (None, 0, 0))
        return max(start - LEAD, began + rest if seen == head and began <= now else 0)

    def note_rate(self, rate: Rate, next_start: int) -> None:
        self._next_starts[rate.task] = next_start

    def note_claim(self, queue: str, head: int, now: int, *, got_any: bool) -> None:
        seen, _, rest = self._rests.pop(queue, (None, 0, 0))
        if not got_any:
            rest = min(2 * rest, MAX_BACKOFF) if seen == head else FIRST_BACKOFF
            self._rests[queue] = (head, now, rest)

    def keep_only(self, heads: dict[str, int]) -> None:
        for queue in self._rests.keys() - heads.keys():
            del self._rests[queue]
