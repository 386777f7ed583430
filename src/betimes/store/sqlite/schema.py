"""Numbered migrations. A released one never changes; a change of schema is a new file."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from betimes.model.errors import StoreError
from betimes.store.caller_connection import Executor
from betimes.store.creation import log_creation

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))


def is_current(db: Executor, path: Path) -> bool:
    return version(db, path) == len(MIGRATIONS)


def migrate(db: Executor, path: Path) -> None:
    """Bring the schema up to date, inside the caller's write transaction."""
    done = version(db, path)
    db.execute("CREATE TABLE IF NOT EXISTS betimes_migrations (version INTEGER PRIMARY KEY)")
    for number, migration in enumerate(MIGRATIONS[done:], done + 1):
        for statement in _statements(migration.read_text(encoding="utf-8")):
            db.execute(statement)
        db.execute("INSERT INTO betimes_migrations VALUES (?)", (number,))
    if not done:
        log_creation(path)


def version(db: Executor, path: Path) -> int:
    # Not `PRAGMA user_version`, which belongs to the application that may share the file.
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'betimes_migrations'").fetchall():
        return 0
    [(latest,)] = db.execute("SELECT coalesce(max(version), 0) FROM betimes_migrations")
    if latest > len(MIGRATIONS):
        raise StoreError(
            f"{path} has schema version {latest}, and this release of Betimes knows only up to "
            f"{len(MIGRATIONS)}; upgrade Betimes"
        )
    return int(latest)


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit, and so could leave a migration half done.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
