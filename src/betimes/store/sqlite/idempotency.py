"""The SQL for stored responses."""

from collections.abc import Collection, Iterator, Sequence
from itertools import starmap

import msgspec

from betimes.store.caller_connection import Executor
from betimes.store.idempotency import StoredResponse
from betimes.store.records import WRITE_BYTES, Pruned
from betimes.store.sqlite.sql import as_json, execute_rows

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


def by_keys(db: Executor, keys: Collection[str]) -> dict[str, StoredResponse]:
    if not keys:
        return {}
    rows = db.execute(f"{_ALL} WHERE key IN (SELECT value FROM json_each(?))", (as_json(keys),))
    return {response.key: response for response in starmap(StoredResponse, rows)}


def read_all(db: Executor) -> Iterator[StoredResponse]:
    return starmap(StoredResponse, db.execute(_ALL))


def put(db: Executor, responses: Sequence[StoredResponse]) -> None:
    rows = [msgspec.structs.astuple(response) for response in responses]
    execute_rows(db, f"REPLACE INTO betimes_receipts ({_COLUMNS}) VALUES {{rows}}", rows)


def prune(db: Executor, now: int, limit: int) -> Pruned:
    count = db.execute(_PRUNE, (now, limit)).rowcount
    return Pruned(count, bool(count and db.execute(_HAS_EXPIRED, (now,)).fetchall()))
