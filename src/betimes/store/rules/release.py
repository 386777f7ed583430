"""How far `release(shift=True)` moves each timer that was under a hold."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from betimes.store.records import ALL_TASKS, Record


@dataclass(frozen=True)
class Release:
    """A release of `tasks` at the instant `now`. `held` has when each hold began, by its task."""

    held: Mapping[str, int]
    tasks: Set[str]
    now: int

    def shift(self, record: Record) -> Record:
        """A job with its new times, or the same object if it does not move."""
        by = self.now - self._held_since(record)
        if by <= 0 or self.tasks.isdisjoint((ALL_TASKS, record.task)):
            return record
        due_at = record.due_at + (0 if record.attempt else by)
        return replace(record, due_at=due_at, run_at=record.run_at + by, set_at=self.now)

    def shift_lane(self, lane: Iterable[Record]) -> Iterator[tuple[Record, Record]]:
        """Each job that moves, before and after. None passes a job that was ahead of it."""
        ahead: Record | None = None
        for record in sorted(lane, key=attrgetter("due_at", "id")):
            moved = self.shift(record)
            # A job that is between retries has the turn whatever its time.
            if not record.keeps_turn:
                ahead = moved = moved if ahead is None else self._behind(ahead, moved)
            if moved is not record:
                yield record, moved

    def _behind(self, ahead: Record, record: Record) -> Record:
        # Move `record` just far enough to stay behind `ahead`. Jobs with equal times go by id.
        if (by := ahead.due_at + (ahead.id > record.id) - record.due_at) <= 0:
            return record
        # If its own task is still held, this move counts towards that task's later release.
        set_at = min(self._held_since(record) + by, self.now)
        return replace(record, due_at=record.due_at + by, run_at=record.run_at + by, set_at=set_at)

    def _held_since(self, record: Record) -> int:
        since = min(self.held.get(name, self.now) for name in (ALL_TASKS, record.task))
        return max(since, record.set_at or record.created_at)
