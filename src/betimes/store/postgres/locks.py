"""Locks on names that may have no row yet. They last until the transaction ends."""

import zlib
from collections.abc import Collection

from betimes.store.postgres.sql import Call, Sql, numbers

# Advisory locks share one space with the application's, so these start from an unlikely number.
SCHEMA, SETTINGS, RECEIPTS, KEYS = range(0x42657430, 0x42657438, 2)

MOST_LOCKS = 256
"""The server has room for a few thousand locks in all, so beyond this one lock covers the kind."""

_WHOLE = Sql("SELECT pg_advisory_xact_lock($kind::int, 0)")

_EACH = Sql("""
SELECT count(pg_advisory_xact_lock($kind::int + 1, name))
FROM unnest($names::int[]) AS name
WHERE (SELECT pg_advisory_xact_lock_shared($kind::int, 0)::text) IS NOT NULL
""")


def whole(kind: int) -> Call:
    return _WHOLE(kind=kind)


def each(kind: int, names: Collection[str]) -> Call:
    """Take receipts, then keys, then rows. Only later statements see what the locks guard."""
    if len(names) > MOST_LOCKS:
        return whole(kind)
    hashes = sorted({zlib.crc32(name.encode()) >> 1 for name in names})
    return _EACH(kind=kind, names=numbers(hashes))
