"""A SQLite file that the site shares with workers.

A worker writes at least once a second, and SQLite fails a transaction that reads, is overtaken by
such a write, and then writes. So the site's transactions must take the write lock before they read.
But `BEGIN IMMEDIATE` would fail every transaction that waits behind a slow one, even if it only
reads. Here the lock is taken at the first statement, from which point Django's default journal
keeps other writers out too, and a transaction that cannot get it still reads.
"""

import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from betimes.contrib.django import databases

# This takes the write lock and needs no table. It changes no data.
_LOCK = "PRAGMA incremental_vacuum(1)"


class Conflict(NamedTuple):
    """Why a site cannot share its file as it is set up, and the setting that would change that."""

    reason: str
    remedy: str


def conflict(connection: Any) -> Conflict | None:
    options = connection.settings_dict["OPTIONS"]
    if _locks_as_it_begins(connection):
        return None
    if connection.settings_dict["ATOMIC_REQUESTS"]:
        return Conflict(
            "with ATOMIC_REQUESTS, that would make every request wait for the slowest",
            "Turn ATOMIC_REQUESTS off, and use transaction.atomic() in the views that write.",
        )
    if options.get("transaction_mode"):
        return Conflict(
            "its transaction_mode is DEFERRED, which rules that out",
            "Remove transaction_mode from the database's OPTIONS.",
        )
    if re.search(r"journal_mode\W+wal", options.get("init_command", ""), re.I):
        return Conflict(
            "its init_command turns on WAL, so the site may count on writing while a slow "
            "transaction reads",
            'If every atomic() block is short, add "transaction_mode": "IMMEDIATE" to the '
            "database's OPTIONS.",
        )
    return None


def is_shared(connection: Any, store: str) -> bool:
    """Whether a connection leads to the SQLite file of the database alias `store`."""
    file = databases.sqlite_file(connection.alias)
    return file is not None and file == databases.sqlite_file(store)


def adapt(connection: Any) -> None:
    """Keep workers' writes from failing a connection's. Call it each time that one opens."""
    # An unfinished `iterator()` is a read too, even outside a transaction.
    connection.features.can_use_chunked_reads = False
    # In a conflict the site is left as it was, and the system check keeps workers from starting.
    if not (_locks_as_it_begins(connection) or conflict(connection) or _locker(connection)):
        # At the front, because Django's `execute_wrapper()` removes the last.
        connection.execute_wrappers.insert(0, _Locker())


def before_direct_use(connection: Any) -> None:
    """The store's statements bypass Django's cursors, and may be a transaction's first."""
    if locker := _locker(connection):
        locker.lock_if_due(connection)


class _Locker:
    """One of Django's execute wrappers."""

    def __init__(self) -> None:
        self._is_due = False

    def __call__(
        self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any
    ) -> Any:
        if sql == "BEGIN":
            self._is_due = True
        elif self._is_due and not sql.startswith("SAVEPOINT"):
            self.lock_if_due(context["connection"])
        return execute(sql, params, many, context)

    def lock_if_due(self, connection: Any) -> None:
        is_due, self._is_due = self._is_due, False
        if is_due and connection.in_atomic_block:
            # It has waited for the database's `timeout`. Reads need no lock, and a write will fail.
            with suppress(sqlite3.OperationalError):
                connection.connection.execute(_LOCK).fetchall()


def _locker(connection: Any) -> _Locker | None:
    return next((each for each in connection.execute_wrappers if isinstance(each, _Locker)), None)


def _locks_as_it_begins(connection: Any) -> bool:
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
    return mode.upper() in ("IMMEDIATE", "EXCLUSIVE")
