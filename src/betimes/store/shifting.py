"""`release(shift=True)`: giving timers back the time for which they were held."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from betimes.store import holds, sweeps
from betimes.store.filters import Filter
from betimes.store.protocol import Store
from betimes.store.records import CRON_LANE, SHIFTED_AT, Record

Shift = Callable[[Record], Record]
"""Gives a job with its new times, or the same object if it does not move."""


def give_back_time(store: Store, tasks: Collection[str]) -> int:
    """Move each timer on by as long as it has been held, and count the jobs that moved.

    A timer then counts from this instant, so doing it again, as after a crash, adds only the time
    in between.
    """
    held = holds.read(store.settings())
    if not (released := {task for task in tasks if task in held}):
        return 0
    # From here a lane's new jobs count from this instant at the earliest, so they stay behind.
    with store.edit() as edit:
        edit.put_setting(SHIFTED_AT, str(now := edit.now))
    store.await_lane_additions()

    def shift(record: Record) -> Record:
        since = min(held.get(holds.EVERYTHING, now), held.get(record.task, now))
        by = now - max(since, record.set_at or record.created_at)
        if by <= 0 or released.isdisjoint((holds.EVERYTHING, record.task)):
            return record
        due_at = record.due_at + (0 if record.attempt else by)
        return replace(record, due_at=due_at, run_at=record.run_at + by, set_at=now)

    def outside_lanes(record: Record, _: int) -> Record:
        return shift(record) if record.lane is None else record

    return _shift_lanes(store, shift) + sum(
        sweeps.Sweep(Filter(task=task or None), ("scheduled",), lambda _: outside_lanes).run(store)
        for task in released
    )


def in_order(lane: Sequence[Record], shift: Shift) -> Iterator[tuple[Record, Record]]:
    """Each job of a lane that moves, before and after. None passes a job that was ahead of it."""
    ahead: Record | None = None
    for record in sorted(lane, key=attrgetter("due_at", "id")):
        moved = shift(record)
        # Jobs with equal times go by id. One that is between retries has the turn in any case.
        if ahead is not None and not record.keeps_turn:
            push = ahead.due_at + (ahead.id > record.id) - moved.due_at
            if push > 0:
                moved = replace(moved, due_at=moved.due_at + push, run_at=moved.run_at + push)
        if moved is not record:
            yield record, moved
        ahead = ahead if record.keeps_turn else moved


def _shift_lanes(store: Store, shift: Shift) -> int:
    count, after = 0, ""
    while records := store.lane_jobs(after, sweeps.BATCH):
        moves: list[tuple[Record, Record]] = []
        for name, lane in groupby(sorted(records, key=attrgetter("lane")), attrgetter("lane")):
            # A tick belongs to its time of day.
            if not (after := name).startswith(CRON_LANE):
                moves += in_order(list(lane), shift)
        # Last first, so that the order holds after each transaction, should this be cut short.
        moves.reverse()
        start = 0
        while batch := moves[start : start + sweeps.BATCH]:
            with store.edit() as edit:
                ids = [before.id for before, _ in batch]
                fit = edit.count_that_fit(ids)
                # A job that somebody has changed meanwhile keeps the time that they gave it.
                present = set(edit.get_many(ids[:fit]))
                edit.update(moved := [new for old, new in batch[:fit] if old in present])
            start, count = start + fit, count + len(moved)
            time.sleep(sweeps.REST)
    return count
