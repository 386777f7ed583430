"""`release(shift=True)`: giving timers back the time for which they were held."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from betimes.store import bulk_update, holds
from betimes.store.filters import Filter
from betimes.store.protocol import JobStore
from betimes.store.records import CRON_LANE, SHIFTED_AT, Record


@dataclass(frozen=True)
class Release:
    """The arithmetic of one release, at the instant `now`."""

    held: Mapping[str, int]
    tasks: Set[str]
    now: int

    def shift(self, record: Record) -> Record:
        """A job with its new times, or the same object if it does not move."""
        by = self.now - self._held_since(record)
        if by <= 0 or self.tasks.isdisjoint((holds.EVERYTHING, record.task)):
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
        # Jobs with equal times go by id.
        if (by := ahead.due_at + (ahead.id > record.id) - record.due_at) <= 0:
            return record
        # If its own task is still held, this counts towards what that release will give back.
        set_at = min(self._held_since(record) + by, self.now)
        return replace(record, due_at=record.due_at + by, run_at=record.run_at + by, set_at=set_at)

    def _held_since(self, record: Record) -> int:
        since = min(self.held.get(name, self.now) for name in (holds.EVERYTHING, record.task))
        return max(since, record.set_at or record.created_at)


def give_back_time(store: JobStore, tasks: Collection[str]) -> int:
    """Move each timer on by as long as it has been held, and count the jobs that moved.

    A timer then counts from this instant, so doing it again, as after a crash, adds only the time
    in between.
    """
    held = holds.read(store.settings())
    if not (released := {task for task in tasks if task in held}):
        return 0
    # From here a lane's new jobs count from this instant at the earliest, so they stay behind.
    with store.transaction() as tx:
        # Read first, for its lock: of two releases, the later instant must be the one that stays.
        tx.setting(SHIFTED_AT)
        tx.put_setting(SHIFTED_AT, str(now := tx.now))
    store.await_lane_additions()

    release = Release(held, released, now)

    def outside_lanes(record: Record, _: int) -> Record:
        return release.shift(record) if record.lane is None else record

    return _shift_lanes(store, release) + sum(
        bulk_update.BulkUpdate(
            Filter(task=task or None), ("scheduled",), lambda _: outside_lanes
        ).run(store)
        for task in released
    )


def _shift_lanes(store: JobStore, release: Release) -> int:
    count, after = 0, ""
    moved: set[int] = set()
    while records := store.lane_jobs(after, bulk_update.BATCH):
        moves: list[tuple[Record, Record]] = []
        for name, lane in groupby(sorted(records, key=attrgetter("lane")), attrgetter("lane")):
            # A tick belongs to its time of day.
            if not name.startswith(CRON_LANE):
                moves += release.shift_lane(lane)
        # Last first, so that the order holds after each transaction, should this be cut short.
        if _move(store, moves[::-1], moved):
            count, after = count + len(moved), name
            moved.clear()
    return count + len(moved)


def _move(store: JobStore, moves: list[tuple[Record, Record]], moved: set[int]) -> bool:
    """Give up if a job has got another time since it was read, as from a second release.

    To pass over it could leave it ahead of jobs that it was behind, so its lane must be read again.
    """
    start = 0
    while batch := moves[start : start + bulk_update.BATCH]:
        with store.transaction() as tx:
            ids = [old.id for old, _ in batch]
            fit = tx.count_that_fit(ids)
            waiting = {job.id: job for job in tx.get_many(ids[:fit]) if job.state == "scheduled"}
            batch = [(old, new) for old, new in batch[:fit] if old.id in waiting]
            if any(waiting[old.id] != old for old, _ in batch):
                return False
            tx.update([new for _, new in batch])
        moved.update(waiting)
        start += fit
        time.sleep(bulk_update.PAUSE_SECONDS)
    return True
