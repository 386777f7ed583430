"""Holding and releasing, as Python, HTTP and the command line all do it."""

from collections.abc import Iterable, Mapping

from betimes.client.job_options import check_name
from betimes.model.errors import InvalidJob, shown
from betimes.store import Filter, Store, holds
from betimes.store.records import MAX_ID
from betimes.tasks import registry
from betimes.tasks.task import BaseTask


def names_for(store: Store, tasks: Mapping[str, BaseTask[...]], task: str | None) -> list[str]:
    """The names that a hold on a task covers. A misspelt one must not pass for a hold."""
    if task is None:
        return [holds.EVERYTHING]
    check_name("task", task)
    settings = store.settings()
    # The code may be older or newer than what workers have announced, so both count.
    meanings = [(name, offer.target.task) for name, offer in registry.announced(settings).items()]
    meanings += [(name, each.name) for each in tasks.values() for name in each.names]
    if any(task == name for name, _ in meanings):
        names = {task}
        while more := {n for pair in meanings if names.intersection(pair) for n in pair} - names:
            names |= more
        return sorted(names)
    if task in holds.read(settings) or store.page(Filter(task=task), MAX_ID, 1)[0]:
        return [task]
    known = ", ".join(sorted({meaning for _, meaning in meanings})) or "none"
    raise InvalidJob(f"task {shown(task)} is unknown, and no job has it; the tasks are: {known}")


def extend_to_aliases(store: Store, tasks: Iterable[BaseTask[...]]) -> None:
    """Make a hold on any name of a task cover them all. Call before the first claim."""
    held = holds.read(store.settings()).keys()
    for task in tasks:
        if not held.isdisjoint(task.names) and not held >= set(task.names):
            with store.transaction() as tx:
                holds.extend(tx, task.names)
