"""The store in one SQLite file."""

from betimes.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
