"""Where jobs are kept: the protocols, and the rules that every store shares."""

import os
import re
from pathlib import Path

from betimes.model.clock import Clock
from betimes.model.errors import StoreError
from betimes.store.caller_connection import CallerConnection
from betimes.store.filters import Filter
from betimes.store.group_commit import GroupCommit
from betimes.store.idempotency import IdempotentCall, StoredResponse
from betimes.store.protocol import (
    AdminStore,
    BaseStore,
    HandlerStore,
    JobStore,
    Store,
    Transaction,
    WorkerStore,
)
from betimes.store.records import (
    Accepted,
    Claim,
    ClaimRequest,
    NewJob,
    Outcome,
    Record,
    WorkerRecord,
)
from betimes.store.rules.admission import IdempotentAdd
from betimes.store.rules.controls import Control
from betimes.store.rules.rates import Rate
from betimes.store.sqlite import SqliteStore
from betimes.store.stats import Stats

__all__ = [
    "Accepted",
    "AdminStore",
    "BaseStore",
    "CallerConnection",
    "Claim",
    "ClaimRequest",
    "Control",
    "Filter",
    "GroupCommit",
    "HandlerStore",
    "IdempotentAdd",
    "IdempotentCall",
    "JobStore",
    "NewJob",
    "Outcome",
    "Rate",
    "Record",
    "Stats",
    "Store",
    "StoredResponse",
    "Transaction",
    "WorkerRecord",
    "WorkerStore",
    "open_store",
]


def open_store(location: str, folder: Path, clock: Clock) -> Store:
    """The store at a location, relative to `folder`. It connects when it is first used."""
    # Whatever is meant as a database's address may hold a password, so it stays out of messages.
    if re.match(r"\s*(postgres(ql)?(\+\w+)?:|(host|dbname|user|password)\s*=)", location, re.I):
        return _open_postgres(location.strip(), clock)
    if found := re.match(r"([^@]*?)://", location):
        raise StoreError(
            f"{found[1]}:// stores are not supported; give the path of a SQLite file, "
            "or a postgresql:// URL"
        )
    if location in ("", ":memory:"):
        raise StoreError(f"the store must be a file that workers can share, not {location!r}")
    return SqliteStore(folder / os.path.expanduser(location), clock)


def _open_postgres(url: str, clock: Clock) -> Store:
    try:
        from betimes.store.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(
            f"PostgreSQL needs a driver ({error}); run: pip install 'betimes[postgres]'"
        ) from None
    return PostgresStore(url, clock)
