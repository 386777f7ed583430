"""Making and migrating the store's tables. A migration is the body of a PL/pgSQL block.

Nodes of the release before go on running while a cluster is upgraded, so a migration only adds.
"""

import time
from pathlib import Path

from betimes.migrations import Migrations
from betimes.model.errors import StoreError
from betimes.store.creation import log_creation
from betimes.store.postgres import locks
from betimes.store.postgres.connection import Connection, Rows
from betimes.store.postgres.sql import Sql

OLDEST_SERVER = 13
MAX_MIGRATION_SECONDS = 3_600

# Not `to_regclass`, after which a transaction goes on believing that there is no such schema.
_EXISTS = """
SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = 'betimes' AND relname = 'migrations'
"""

MIGRATIONS = Migrations(
    Path(__file__).parent / "migrations", "betimes.migrations", _EXISTS, StoreError
)

_SERVER = """
SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')
"""

_BEGIN = [
    Sql("BEGIN ISOLATION LEVEL READ COMMITTED")(),
    Sql("SET LOCAL statement_timeout = 0")(),
    Sql("SET LOCAL idle_in_transaction_session_timeout = '3 s'")(),
    locks.whole(locks.SCHEMA),
    # A statement that waits for a table, as behind pg_dump, holds up all that come after it.
    Sql("SET LOCAL lock_timeout = '1 s'")(),
]

# An administrator may have made the schema for a user who has no right to make one.
_CREATE_SCHEMA = """
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'betimes') THEN
    CREATE SCHEMA betimes;
END IF;
"""


def prepare(connection: Connection, where: str, deadline: float) -> bool:
    """Make or migrate the store, and return whether there was a need."""
    if version(connection, where, deadline) == MIGRATIONS.latest:
        return False
    connection.exchange(_BEGIN, deadline := time.monotonic() + MAX_MIGRATION_SECONDS)
    script = MIGRATIONS.script(done := version(connection, where, deadline))
    # Sent with its commit, so that a client that freezes cannot keep the tables locked.
    block = Sql(f"DO $all$ BEGIN {_CREATE_SCHEMA} {script} END $all$")()
    connection.exchange([block, Sql("COMMIT")()], deadline)
    if not done:
        log_creation(where)
    return True


def version(connection: Connection, where: str, deadline: float) -> int:
    def execute(sql: str) -> Rows:
        return connection.exchange([Sql(sql)()], deadline)[0]

    [(server, encoding)] = execute(_SERVER)
    if server < OLDEST_SERVER:
        raise StoreError(f"{where} is PostgreSQL {server}; {OLDEST_SERVER} or later is needed")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{where} is in the encoding {encoding}, which cannot hold all text; "
            "use a database made with ENCODING 'UTF8'"
        )
    return MIGRATIONS.version(execute, f"{where} has schema version")
