"""Holding and releasing, as Python, HTTP and the command line all do it."""

from collections.abc import Mapping

from betimes import offers
from betimes.errors import InvalidJob, shown
from betimes.options import check_name
from betimes.store import Filter, Store, holds
from betimes.store.records import MAX_ID
from betimes.task import Definition


def names_for(store: Store, tasks: Mapping[str, Definition[...]], task: str | None) -> list[str]:
    """The names that a hold on a task covers. A misspelt one must not pass for a hold."""
    if task is None:
        return [holds.EVERYTHING]
    check_name("task", task)
    settings = store.settings()
    meanings = {name: offer.target.task for name, offer in offers.announced(settings).items()}
    meanings |= {name: each.name for each in tasks.values() for name in each.names}
    if task in meanings:
        return sorted(name for name in meanings if meanings[name] == meanings[task])
    if task in holds.read(settings) or store.page(Filter(task=task), MAX_ID, 1)[0]:
        return [task]
    known = ", ".join(sorted(set(meanings.values()))) or "none"
    raise InvalidJob(f"task {shown(task)} is unknown, and no job has it; the tasks are: {known}")
