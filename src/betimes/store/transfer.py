"""Moving a SQLite store to PostgreSQL. At no moment, even after a crash, do both take jobs."""

import time
from collections.abc import Callable

from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.store.bulk_update import pages
from betimes.store.filters import Filter
from betimes.store.postgres import PostgresStore
from betimes.store.postgres import transfer as postgres_transfer
from betimes.store.protocol import WorkerStore
from betimes.store.sqlite import SqliteStore, idempotency, jobs
from betimes.store.sqlite import transfer as sqlite_transfer

STEP_TIMEOUT_SECONDS = 120.0


def move(
    source: SqliteStore, destination: PostgresStore, carry: Callable[[], object] = lambda: None
) -> int | None:
    """Return how many jobs moved, or None if that was done before. Safe to repeat.

    `carry` copies other tables. It runs once the source is read-only, and before any job arrives.
    """
    if not source.version():
        raise StoreError(f"there is no store at {source.location}")
    settings = source.settings()
    successor = settings.pop(sqlite_transfer.SETTING, None)
    if settings["store_id"] == destination.settings()["store_id"]:
        if successor is None:
            raise StoreError(
                f"{destination.location} was filled from another copy of {source.location}; "
                "move into an empty store"
            )
        return None
    if successor not in (None, destination.location):
        raise StoreError(
            f"{source.location} was moved to {successor}; `betimes backup` makes a usable copy"
        )
    _evict_dead_workers(source)
    _evict_dead_workers(destination)
    with destination.database.transaction(
        timeout=STEP_TIMEOUT_SECONDS, plans="free"
    ) as transaction:
        if not postgres_transfer.reserve(transaction, settings["store_id"], destination.location):
            return None
        if successor is None:
            _close_to_changes(source, destination.location)
        try:
            carry()
            settings = {k: v for k, v in source.settings().items() if k != sqlite_transfer.SETTING}
            with source.database.read() as db:
                responses, next_id = idempotency.read_all(db), jobs.next_id(db)
                postgres_transfer.fill(transaction, pages(source), responses, settings, next_id)
        except BaseException:
            if not transaction.is_in_doubt:
                with source.database.write(synced=True) as db:
                    sqlite_transfer.allow_changes(db)
            raise
    return source.count(Filter())


def _evict_dead_workers(store: WorkerStore) -> None:
    """Put back the jobs of workers that are gone, and refuse to go on if any is alive."""
    began = time.monotonic()
    first = {record.id: record.beats for record in store.workers()}
    while records := store.workers():
        for record in records:
            if record.beats != first.get(record.id) and not record.exited:
                raise _in_use(store)
            if record.exited or time.monotonic() - began >= record.lease / SECOND:
                store.evict(record)
        time.sleep(0.05)


def _close_to_changes(source: SqliteStore, successor: str) -> None:
    with source.database.write(synced=True) as db:
        if source.workers():
            raise _in_use(source)
        sqlite_transfer.forbid_changes(db, successor)


def _in_use(store: WorkerStore) -> StoreError:
    return StoreError(f"a worker is running on {store.location}; stop it first")
