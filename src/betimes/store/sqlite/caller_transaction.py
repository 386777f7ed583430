"""Working through a connection that is not the engine's. It never takes the engine's lock."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from betimes.model.errors import StoreBusy
from betimes.store.caller_connection import (
    MANUAL_COMMIT,
    CallerConnection,
    not_in_transaction,
    wrong_database,
)
from betimes.store.sqlite import schema
from betimes.store.sqlite.database import Database
from betimes.store.sqlite.handler_connection import CommitBlocker, HandlerConnection
from betimes.store.transient_errors import sqlite_code

# Takes the write lock. Being an UPDATE, it also makes the sqlite3 module begin a transaction.
_LOCK = "UPDATE betimes_last_id SET id = id WHERE 0"


@contextmanager
def read(database: Database, caller: CallerConnection) -> Iterator[CallerConnection]:
    """The caller's connection, once it is known to lead to the store."""
    try:
        if not caller.is_guarded:
            _check(database, caller)
        yield caller
    except Exception as error:
        # An ORM wraps the driver's error.
        code = sqlite_code(error.__cause__) or sqlite_code(error)
        if code != sqlite3.SQLITE_BUSY or isinstance(error, StoreBusy):
            raise
        raise StoreBusy(
            f"the connection could not get the write lock of {database.path}; roll back and try "
            "again, and begin a transaction that reads before it writes with BEGIN IMMEDIATE"
        ) from error


@contextmanager
def write(database: Database, caller: CallerConnection) -> Iterator[CallerConnection]:
    """All of the block or none of it. On a connection that is in no transaction, it commits."""
    with read(database, caller):
        database.guard_log()
        caller.execute(_LOCK)
        with _savepoint(caller):
            caller.execute(_LOCK)
            yield caller


@contextmanager
def guard(database: Database, caller: CallerConnection) -> Iterator[None]:
    # Locking first makes the handler's reads part of the transaction.
    with read(database, caller):
        caller.execute(_LOCK)
    driver = caller.driver
    if not driver.in_transaction:
        raise not_in_transaction()
    caller.execute("SAVEPOINT betimes_job")
    is_lent = isinstance(driver, HandlerConnection)
    blocker = driver.blocker if is_lent else CommitBlocker(driver)
    blocker.is_on, blocker.was_hit = True, False
    try:
        yield
    finally:
        blocker.is_on = False
        if not is_lent:
            with suppress(sqlite3.ProgrammingError):
                driver.set_authorizer(None)
        if blocker.was_hit:
            raise RuntimeError(MANUAL_COMMIT)
    try:
        driver.execute("RELEASE betimes_job")
    except sqlite3.Error:
        raise RuntimeError(MANUAL_COMMIT) from None


def _check(database: Database, caller: CallerConnection) -> None:
    if caller.dialect != "sqlite":
        raise wrong_database(f"a {caller.dialect} database", str(database.path))
    _, _, file = caller.execute("PRAGMA database_list").fetchall()[0]
    if os.path.realpath(os.fsdecode(file)) != str(database.path):
        raise wrong_database(os.fsdecode(file) or "a database in memory", str(database.path))
    if not database.is_up_to_date() and not schema.is_current(caller, database.path):
        # The caller may hold the write lock, so only its own connection can migrate.
        with _savepoint(caller):
            schema.migrate(caller, database.path)


@contextmanager
def _savepoint(caller: CallerConnection) -> Iterator[None]:
    caller.execute("SAVEPOINT betimes")
    try:
        yield
    except BaseException:
        # A full disk may have ended the whole transaction.
        with suppress(Exception):
            caller.execute("ROLLBACK TO betimes")
            caller.execute("RELEASE betimes")
        raise
    caller.execute("RELEASE betimes")
