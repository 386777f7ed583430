"""Locks on names that may have no row yet. They last until the transaction ends.

To avoid deadlocks, lock stored responses, then settings, then keys, then rows. Read what a lock
guards in a later statement, since a statement sees only what was committed before it began.
"""

import zlib
from collections.abc import Collection

from betimes.store.postgres.sql import Call, Sql, numbers, texts

# Advisory locks share one space with the application's, so these start from an unlikely number.
SCHEMA, SETTINGS, RESPONSES, LANES, TALLIES = range(0x42657430, 0x4265743A, 2)

MAX_LOCKS = 256
"""The server has room for a few thousand locks in all, so beyond this one lock covers the kind."""

SHORT_TIMEOUT = Sql("SET LOCAL lock_timeout = '25 ms'")()
"""For work that others are queued behind, since a caller's transaction may keep a lock for long."""
NO_TIMEOUT = Sql("SET LOCAL lock_timeout = 0")()

_WHOLE = Sql("SELECT pg_advisory_xact_lock($kind::int, 0)")

_EACH = Sql("""
SELECT count(pg_advisory_xact_lock($kind::int + 1, name))
FROM unnest($names::int[]) AS name
WHERE (SELECT pg_advisory_xact_lock_shared($kind::int, 0)::text) IS NOT NULL
""")

_INSERT_KEYS = Sql("INSERT INTO betimes.key_locks SELECT unnest($keys::text[])")
_DELETE_KEYS = Sql("DELETE FROM betimes.key_locks WHERE key = ANY($keys::text[])")


def whole(kind: int) -> Call:
    return _WHOLE(kind=kind)


def each(kind: int, names: Collection[str]) -> Call:
    if len(names) > MAX_LOCKS:
        return whole(kind)
    hashes = sorted({zlib.crc32(name.encode()) >> 1 for name in names})
    return _EACH(kind=kind, names=numbers(hashes))


def keys(names: Collection[str]) -> list[Call]:
    """Lock job keys. A unique index makes others wait for an insert, even once it is deleted."""
    ordered = texts(sorted(set(names)))
    return [_INSERT_KEYS(keys=ordered), _DELETE_KEYS(keys=ordered)] if names else []


UNSEEN_KEY = Sql("SELECT betimes.unseen_key($keys::text[])")

# `age` counts back from one transaction id, so a difference of ages is a difference of ids.
PRUNE_KEY_USES = Sql("""
WITH oldest AS (
    SELECT (own::text::bigint + age(own::xid) - greatest_age)::text::xid8
    FROM pg_snapshot_xmin(pg_current_snapshot()) AS own,
        (SELECT max(age(backend_xmin)) FROM pg_stat_get_activity(NULL)) AS sessions(greatest_age)
), deleted AS (
    DELETE FROM betimes.key_uses WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM betimes.key_uses WHERE used_by < (TABLE oldest)
        ORDER BY used_by LIMIT $limit::int FOR UPDATE SKIP LOCKED
    )) RETURNING 1
)
SELECT 0, count(*) = $limit::int FROM deleted
""")
