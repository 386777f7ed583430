"""Holds. While the setting `hold:TASK` exists, TASK's jobs are not claimed. `hold:` stops all."""

from collections.abc import Collection, Mapping

from betimes.store.protocol import Transaction
from betimes.store.records import ALL_TASKS
from betimes.store.rules.routes import task_queues

PREFIX = "hold:"
EVERYTHING = ALL_TASKS


def read(settings: Mapping[str, str]) -> dict[str, int]:
    """When each hold began, by its task."""
    return {
        name.removeprefix(PREFIX): int(since)
        for name, since in settings.items()
        if name.startswith(PREFIX)
    }


def unheld(due: dict[str, int], held: Collection[str]) -> dict[str, int]:
    """Leave out the queues that are held as a whole. A webhook's queue has many tasks."""
    if EVERYTHING in held:
        return {}
    closed = {queue for task in held for queue in task_queues(task)}
    return {queue: at for queue, at in due.items() if queue not in closed} if closed else due


def place(tx: Transaction, tasks: Collection[str]) -> int:
    """Return when the hold began. One that is in force already keeps its time."""
    since = {task: tx.setting(PREFIX + task) or str(tx.now) for task in tasks}
    for task in tasks:
        tx.put_setting(PREFIX + task, since[task])
    return min(map(int, since.values()))


def extend(tx: Transaction, names: Collection[str]) -> None:
    """If any of these names is held, hold the others too, as from the same time."""
    times = [since for name in names if (since := tx.setting(PREFIX + name))]
    for name in names if times else ():
        tx.put_setting(PREFIX + name, min(times, key=int))


def lift(tx: Transaction, tasks: Collection[str]) -> None:
    for task in tasks:
        tx.put_setting(PREFIX + task, None)
