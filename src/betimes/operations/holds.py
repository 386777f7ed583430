"""Holding and releasing: while a hold is in force, its jobs are not started."""

from collections.abc import Iterable
from dataclasses import dataclass

from betimes.client.client import Client
from betimes.client.job_options import check_name
from betimes.model.errors import InvalidJob, shown
from betimes.operations.writes import InOneTransaction, Write
from betimes.store import (
    BaseStore,
    CallerConnection,
    Filter,
    IdempotentCall,
    JobStore,
    StoredResponse,
    Transaction,
    holds,
)
from betimes.store.records import MAX_ID
from betimes.store.shifting import give_back_time
from betimes.tasks import registry
from betimes.tasks.task import BaseTask


def hold(client: Client, tasks: Iterable[BaseTask[...]], task: str | None) -> Write[int]:
    """Hold one task, or with None everything. Its result is when the hold began."""
    names = _names_for(client.store, tasks, task)
    return InOneTransaction(lambda tx: holds.place(tx, names))


def release(
    client: Client, tasks: Iterable[BaseTask[...]], task: str | None, shift: bool
) -> Write[int]:
    """Its result is the number of timers shifted. Those commit in transactions of their own."""
    return _Release(_names_for(client.store, tasks, task), shift)


def in_force(client: Client) -> dict[str | None, int]:
    """When each hold began, by its task. A hold on everything is under None."""
    held = holds.read(client.store.settings())
    return {task or None: since for task, since in sorted(held.items())}


@dataclass(frozen=True)
class _Release:
    names: list[str]
    shift: bool

    def run(self, store: JobStore, caller: CallerConnection | None) -> int:
        return self._after_shifting(store).run(store, caller)

    def run_once(self, store: JobStore, call: IdempotentCall[int]) -> StoredResponse:
        # A late copy of the request must not shift the timers of a hold that was placed since.
        return store.stored_response(call.key) or self._after_shifting(store).run_once(store, call)

    def _after_shifting(self, store: JobStore) -> Write[int]:
        """Shift the timers now, and return the write that ends the hold."""
        count = give_back_time(store, self.names) if self.shift else 0

        def lift(tx: Transaction) -> int:
            holds.lift(tx, self.names)
            return count

        return InOneTransaction(lift)


def _names_for(store: JobStore, tasks: Iterable[BaseTask[...]], task: str | None) -> list[str]:
    """A task's name and aliases. An unknown name is refused, as a hold on it would stop nothing."""
    if task is None:
        return [holds.EVERYTHING]
    check_name("task", task)
    settings = store.settings()
    # The code may be older or newer than what workers have announced, so both count.
    aliases = [(name, each.target.task) for name, each in registry.announced(settings).items()]
    aliases += [(name, each.name) for each in tasks for name in each.names]
    if any(task == name for name, _ in aliases):
        names = {task}
        while more := {n for pair in aliases if names.intersection(pair) for n in pair} - names:
            names |= more
        return sorted(names)
    if task in holds.read(settings) or store.page(Filter(task=task), MAX_ID, 1)[0]:
        return [task]
    known = ", ".join(sorted({own_name for _, own_name in aliases})) or "none"
    raise InvalidJob(f"task {shown(task)} is unknown, and no job has it; the tasks are: {known}")


def extend_to_aliases(store: BaseStore, tasks: Iterable[BaseTask[...]]) -> None:
    """Make a hold on any name of a task cover them all. Call before the first claim."""
    held = holds.read(store.settings()).keys()
    for task in tasks:
        if not held.isdisjoint(task.names) and not held >= set(task.names):
            with store.transaction() as tx:
                holds.extend(tx, task.names)
