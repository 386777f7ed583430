"""The SQL for receipts."""

from collections.abc import Iterator, Sequence
from itertools import starmap

import msgspec

from betimes.store.caller_connection import Executor
from betimes.store.idempotency import StoredResponse
from betimes.store.records import PAGE_BYTES, WRITE_BYTES, Pruned
from betimes.store.sqlite.batches import as_json, execute_rows

_COLUMNS = ", ".join(StoredResponse.__struct_fields__)
_ALL = f"SELECT {_COLUMNS} FROM betimes_receipts"

_PRUNE = f"""
DELETE FROM betimes_receipts WHERE rowid IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS used FROM (
            SELECT rowid AS id, length(body) AS size FROM betimes_receipts
            WHERE expires_at <= ? LIMIT ?
        )
    ) WHERE used < {WRITE_BYTES}
)
"""

_HAS_EXPIRED = "SELECT 1 FROM betimes_receipts WHERE expires_at <= ? LIMIT 1"


def by_keys(db: Executor, keys: Sequence[str]) -> dict[str, StoredResponse]:
    if not keys:
        return {}
    wanted = as_json(keys)
    rows = db.execute(f"{_ALL} WHERE key IN (SELECT value FROM json_each(?))", (wanted,))
    return {response.key: response for response in starmap(StoredResponse, rows)}


def batches(db: Executor) -> Iterator[list[StoredResponse]]:
    """All receipts, in lists of bounded size."""
    batch, size = [], 0
    for response in starmap(StoredResponse, db.execute(_ALL)):
        batch.append(response)
        if (size := size + len(response.body) + 300) > PAGE_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def put(db: Executor, responses: Sequence[StoredResponse]) -> None:
    rows = [msgspec.structs.astuple(response) for response in responses]
    execute_rows(db, f"REPLACE INTO betimes_receipts ({_COLUMNS}) VALUES {{rows}}", rows)


def prune(db: Executor, now: int, limit: int) -> Pruned:
    count = db.execute(_PRUNE, (now, limit)).rowcount
    return Pruned(count, bool(count and db.execute(_HAS_EXPIRED, (now,)).fetchall()))
