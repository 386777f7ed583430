"""The connection that transactional handlers are lent, and what keeps them from committing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from betimes.store.caller_connection import rolled_back


class CommitBlocker:
    """Refuses COMMIT in every form, `with connection:` and `executescript` among them."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.is_on = self.was_hit = False
        connection.set_authorizer(self._authorize)

    def _authorize(self, action: int, verb: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_TRANSACTION and verb == "COMMIT" and self.is_on:
            self.was_hit = True
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK


class HandlerConnection(sqlite3.Connection):
    """It keeps one blocker for good, because setting one makes SQLite recompile every statement."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A handler cannot set these two itself, because its transaction is already open.
        self.execute("PRAGMA foreign_keys = ON")
        # After a rollback by hand, a write then opens a transaction instead of committing.
        self.isolation_level = "IMMEDIATE"
        self.blocker = CommitBlocker(self)


@contextmanager
def raise_if_rolled_back(db: sqlite3.Connection) -> Iterator[None]:
    """Some errors roll a transaction back silently. A temporary row's absence shows that."""
    db.execute("CREATE TEMP TABLE IF NOT EXISTS betimes_mark (id)")
    db.execute("INSERT INTO temp.betimes_mark VALUES (1)")
    yield
    db.execute("CREATE TEMP TABLE IF NOT EXISTS betimes_mark (id)")
    if not db.execute("DELETE FROM temp.betimes_mark").rowcount:
        raise rolled_back()
