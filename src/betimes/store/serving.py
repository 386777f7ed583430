"""Which queues have a live worker."""

from betimes.store.protocol import WorkerStore
from betimes.store.rules.routes import is_served


def served_by_workers(store: WorkerStore) -> set[str]:
    return {queue for worker in store.workers() if not worker.exited for queue in worker.serves}


def unserved(store: WorkerStore, until: int) -> list[str]:
    """The queues that have a job due by `until`, and no live worker that can run it."""
    served = served_by_workers(store)
    return [queue for queue in store.next_due(until) if not is_served(queue, served)]
