"""`release(shift=True)`: giving timers back the time for which they were held."""

import time
from collections.abc import Collection
from itertools import groupby
from operator import attrgetter

from betimes.store import bulk_update, holds
from betimes.store.filters import Filter
from betimes.store.protocol import JobStore
from betimes.store.records import CRON_LANE, SHIFTED_AT, Record
from betimes.store.rules.release import Release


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
        # Reading takes the settings' lock, so of two releases the later one writes last.
        tx.setting(SHIFTED_AT)
        tx.put_setting(SHIFTED_AT, str(now := tx.now))
    store.await_lane_additions()

    release = Release(held, released, now)

    def outside_lanes(record: Record, _: int) -> Record:
        return release.shift(record) if record.lane is None else record

    count = _shift_lanes(store, release)
    for where in (Filter(task=task or None) for task in released):
        count += bulk_update.BulkUpdate(where, ("scheduled",), lambda _: outside_lanes).run(store)
    return count


def _shift_lanes(store: JobStore, release: Release) -> int:
    count, after = 0, ""
    moved: set[int] = set()
    while records := store.lane_jobs(after, bulk_update.BATCH):
        moves: list[tuple[Record, Record]] = []
        for name, lane in groupby(sorted(records, key=attrgetter("lane")), attrgetter("lane")):
            # Cron ticks are never shifted, because each belongs to its time of day.
            if not name.startswith(CRON_LANE):
                moves += release.shift_lane(lane)
        # Last first, so that the order holds after each transaction, should this be cut short.
        if _move(store, moves[::-1], moved):
            count, after = count + len(moved), name
            moved.clear()
    return count + len(moved)


def _move(store: JobStore, moves: list[tuple[Record, Record]], moved: set[int]) -> bool:
    """Apply moves, and return False if a job has changed since it was read, as by another release.

    Skipping that job could put it ahead of jobs that it was behind, so its lane must be read again.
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
