"""Holds: while a setting names a task, or no task at all, its jobs are not claimed."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from betimes.store import queues
from betimes.store.filters import Filter
from betimes.store.protocol import Edit, Store
from betimes.store.records import CRON_LANE, Record
from betimes.store.sweeps import Sweep

PREFIX = "hold:"
EVERYTHING = ""


def read(settings: Mapping[str, str]) -> dict[str, int]:
    """When each hold began, by its task."""
    return {
        name.removeprefix(PREFIX): int(since)
        for name, since in settings.items()
        if name.startswith(PREFIX)
    }


def unheld(heads: dict[str, int], held: Collection[str]) -> dict[str, int]:
    """Leave out the queues that are held as a whole. A webhook's queue has many tasks."""
    if EVERYTHING in held:
        return {}
    closed = {kind + task for task in held for kind in (queues.TASK, queues.ALONE)}
    return {queue: at for queue, at in heads.items() if queue not in closed} if closed else heads


def place(edit: Edit, tasks: Collection[str]) -> int:
    """Return when the hold began. One that is in force already keeps its time."""
    since = {task: edit.setting(PREFIX + task) or str(edit.now) for task in tasks}
    for task in tasks:
        edit.put_setting(PREFIX + task, since[task])
    return min(map(int, since.values()))


def lift(edit: Edit, tasks: Collection[str]) -> None:
    for task in tasks:
        edit.put_setting(PREFIX + task, None)


def give_back_time(store: Store, tasks: Collection[str]) -> int:
    """Move each timer on by as long as it has been held, and count them.

    A timer then counts from this instant, so doing it again, as after a crash, adds only the time
    in between.
    """
    held = read(store.settings())

    def control(record: Record, now: int) -> Record:
        since = min(held.get(EVERYTHING, now), held.get(record.task, now))
        by = now - max(since, record.set_at or record.created_at)
        # A tick belongs to its time of day.
        if by <= 0 or (record.lane or "").startswith(CRON_LANE):
            return record
        due_at = record.due_at + (0 if record.attempt else by)
        return replace(record, due_at=due_at, run_at=record.run_at + by, set_at=now)

    return sum(
        Sweep(Filter(task=task or None), ("scheduled",), lambda _: control).run(store)
        for task in tasks
        if task in held
    )
