"""Queue names. A job's queue says how it is delivered, which is fixed when it is accepted."""

from collections.abc import Container

from betimes.store.protocol import Store

TASK = "task:"
"""Followed by the name of a Python task."""

ALONE = "alone:"
"""Followed by a task's name: its jobs that have been in `INTERRUPTIONS` crashes of a worker.

Any of them may be the cause, so each runs in a process of its own.
"""

INTERRUPTIONS = 2

URL = "url:"
"""Followed by the origin of a URL that a caller chose. These sort after all other queues."""

FORWARD = "forward:"
"""Followed by the origin of a URL that the operator chose, with `--forward`."""

PRINT = "print:"
"""The one queue of `--forward -`."""


def is_served(queue: str, served: Container[str]) -> bool:
    """Whether a queue is among `served`, where a bare prefix stands for all queues of its kind."""
    return queue in served or queue[: queue.index(":") + 1] in served


def is_webhook(queue: str) -> bool:
    return queue.startswith((URL, FORWARD))


def home(queue: str) -> str:
    """The queue in which a job began."""
    return TASK + queue.removeprefix(ALONE) if queue.startswith(ALONE) else queue


def served_by_workers(store: Store) -> set[str]:
    return {queue for peer in store.peers() if not peer.exited for queue in peer.serves}


def unserved(store: Store, until: int) -> list[str]:
    """The queues that have a job due by `until`, and no live worker that can run it."""
    served = served_by_workers(store)
    return [queue for queue in store.heads(until) if not is_served(queue, served)]


def describe(queue: str) -> str:
    name = queue.partition(":")[2]
    if queue.startswith((TASK, ALONE)):
        return f"task {name}"
    return "--forward -" if queue == PRINT else f"webhooks to {name}"
