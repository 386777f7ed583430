"""The SQL for stored responses."""

from collections.abc import Collection, Sequence

from betimes.store.idempotency import StoredResponse
from betimes.store.postgres.jobs import pruning
from betimes.store.postgres.sql import Call, Sql, blobs, numbers, texts

_COLUMNS = ", ".join(StoredResponse.__struct_fields__)

_BY_KEYS = Sql(f"SELECT {_COLUMNS} FROM betimes.receipts WHERE key = ANY($keys::text[])")

_INSERT = Sql(f"""
INSERT INTO betimes.receipts ({_COLUMNS}) SELECT * FROM unnest(
    $keys::text[], $digests::bytea[], $statuses::int[], $bodies::bytea[], $expiries::bigint[]
) ON CONFLICT (key) DO UPDATE
SET status = excluded.status, body = excluded.body, expires_at = excluded.expires_at
""")

PRUNE = pruning("receipts", "true", "expires_at", "octet_length(body)")


def by_keys(keys: Collection[str]) -> Call:
    return _BY_KEYS(keys=texts(keys))


def put(responses: Sequence[StoredResponse]) -> list[Call]:
    if not responses:
        return []
    call = _INSERT(
        keys=texts(each.key for each in responses),
        digests=blobs(each.digest for each in responses),
        statuses=numbers(each.status for each in responses),
        bodies=blobs(each.body for each in responses),
        expiries=numbers(each.expires_at for each in responses),
    )
    return [call]
