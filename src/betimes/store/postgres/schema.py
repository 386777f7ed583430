"""Numbered migrations. A released one never changes; a change of schema is a new file.

Nodes of the release before go on running while a cluster is upgraded, so a migration only adds.
"""

import time
from pathlib import Path

from betimes.model.errors import StoreError
from betimes.store.creation import log_creation
from betimes.store.postgres import locks
from betimes.store.postgres.connection import Connection
from betimes.store.postgres.sql import Sql

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))
OLDEST_SERVER = 13
MAX_MIGRATION_SECONDS = 3_600

EXISTS = """EXISTS (
    SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'betimes' AND relname = 'migrations'
)"""
"""Not `to_regclass`, after which a transaction goes on believing that there is no such schema."""

_FACTS = Sql(f"""
SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
    {EXISTS}
""")()

VERSION = Sql("SELECT coalesce(max(version), 0) FROM betimes.migrations")()

# An administrator may have made the schema for a user who has no right to make one.
_FOUNDATION = """
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'betimes') THEN
    CREATE SCHEMA betimes;
END IF;
CREATE TABLE IF NOT EXISTS betimes.migrations (version integer PRIMARY KEY);
"""


def prepare(connection: Connection, where: str, deadline: float) -> bool:
    """Make or migrate the store, and return whether there was a need."""
    if (before := version(connection, where, deadline)) == len(MIGRATIONS):
        return False
    steps = [
        f"""
        IF NOT EXISTS (SELECT FROM betimes.migrations WHERE version = {number}) THEN
            {migration.read_text(encoding="utf-8")}
            INSERT INTO betimes.migrations VALUES ({number});
        END IF;
        """
        for number, migration in enumerate(MIGRATIONS, 1)
    ]
    calls = [
        Sql("BEGIN ISOLATION LEVEL READ COMMITTED")(),
        Sql("SET LOCAL statement_timeout = 0")(),
        locks.whole(locks.SCHEMA),
        # A statement that waits for a table, as behind pg_dump, holds up all that come after it.
        Sql("SET LOCAL lock_timeout = '1 s'")(),
        Sql(f"DO $all$ BEGIN {_FOUNDATION} {''.join(steps)} END $all$")(),
        Sql("COMMIT")(),
    ]
    connection.exchange(calls, time.monotonic() + MAX_MIGRATION_SECONDS)
    if not before:
        log_creation(where)
    return True


def version(connection: Connection, where: str, deadline: float) -> int:
    [[(server, encoding, exists)]] = connection.exchange([_FACTS], deadline)
    if server < OLDEST_SERVER:
        raise StoreError(f"{where} is PostgreSQL {server}; {OLDEST_SERVER} or later is needed")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{where} is in the encoding {encoding}, which cannot hold all text; "
            "use a database made with ENCODING 'UTF8'"
        )
    if not exists:
        return 0
    [[(latest,)]] = connection.exchange([VERSION], deadline)
    if latest > len(MIGRATIONS):
        raise StoreError(
            f"{where} has schema version {latest}, and this release of Betimes knows only up to "
            f"{len(MIGRATIONS)}; upgrade Betimes"
        )
    return int(latest)
