"""Making and migrating the store's tables."""

from pathlib import Path

from betimes.migrations import Migrations
from betimes.model.errors import StoreError
from betimes.store.caller_connection import Executor
from betimes.store.creation import log_creation

# A table, because `PRAGMA user_version` belongs to the application that may share the file.
_EXISTS = "SELECT 1 FROM sqlite_master WHERE name = 'betimes_migrations'"

MIGRATIONS = Migrations(
    Path(__file__).parent / "migrations", "betimes_migrations", _EXISTS, StoreError
)


def version(db: Executor, path: Path) -> int:
    return MIGRATIONS.version(lambda sql: db.execute(sql).fetchall(), f"{path} has schema version")


def is_current(db: Executor, path: Path) -> bool:
    return version(db, path) == MIGRATIONS.latest


def migrate(db: Executor, path: Path) -> None:
    """Bring the schema up to date, inside the caller's write transaction."""
    if not MIGRATIONS.migrate(lambda sql: db.execute(sql).fetchall(), f"{path} has schema version"):
        log_creation(path)
