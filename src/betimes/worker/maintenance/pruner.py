"""Deleting the jobs that are past their `retain`."""

from betimes.store import Store

PRUNE_BATCH = 500


def prune(store: Store) -> float:
    # A short pause between batches lets claims and enqueues have the store.
    return 0.002 if store.prune(PRUNE_BATCH).has_more else 2
