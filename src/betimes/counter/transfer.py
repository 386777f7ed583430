"""Copying the counter's tables from a SQLite store that is moving to PostgreSQL."""

from betimes.counter.database import Database, Db, as_json
from betimes.counter.errors import CounterError

TABLES = ("sites", "rollups", "salts", "visitors", "imports", "settings")
BATCH_ROWS = 500

_IS_OCCUPIED = """
SELECT 1 FROM {counter}sites
WHERE NOT EXISTS (SELECT 1 FROM {counter}settings WHERE name = 'copy_of' AND value = ?)
"""
_LAST_SITE = "SELECT seq FROM sqlite_sequence WHERE name = '{counter}sites'"
_SET_LAST_SITE = "SELECT setval(pg_get_serial_sequence('{counter}sites', 'id'), ?)"


def copy(source: Database, destination: Database, origin: str) -> None:
    """All or nothing. It replaces a copy of the same `origin` that a failed move left."""
    if not source.exists():
        return
    with source.read() as old, destination.write() as new:
        if new.rows(_IS_OCCUPIED, origin):
            raise CounterError("the destination counts sites of its own; move into an empty store")
        for table in TABLES:
            _copy_table(old, new, "{counter}" + table)
        new.change("INSERT INTO {counter}settings VALUES ('copy_of', ?)", origin)
        for (last,) in old.rows(_LAST_SITE):
            new.rows(_SET_LAST_SITE, last)


def _copy_table(old: Db, new: Db, table: str) -> None:
    new.change(f"DELETE FROM {table}")
    rows = f"SELECT * FROM json_populate_recordset(CAST(NULL AS {table}), CAST(? AS json))"
    for batch in old.batches(f"SELECT * FROM {table}", BATCH_ROWS):
        new.change(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE {rows}", as_json(batch))
