"""The kinds of connection that `connection=` takes. No library is imported until it is met."""

import asyncio
import sqlite3
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from betimes.model.errors import InvalidJob
from betimes.store.caller_connection import CallerConnection, Endpoint, Result, Values

R = TypeVar("R")

Connection = Any
"""A `sqlite3` or psycopg connection, a SQLAlchemy session or connection, or a Django connection."""


def caller_connection_of(connection: Connection) -> CallerConnection:
    if isinstance(connection, CallerConnection):
        return connection
    if isinstance(connection, sqlite3.Connection):
        return _sqlite(connection)
    if _is(connection, "psycopg", "Connection"):
        return _dbapi("postgresql", connection, lambda: _psycopg_cursor("Cursor", connection))
    if _is(connection, "psycopg2.extensions", "connection"):
        plain = sys.modules["psycopg2.extensions"].cursor
        return _dbapi("postgresql", connection, lambda: connection.cursor(cursor_factory=plain))
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        return _sqlalchemy(connection.connection())
    if _is(connection, "sqlalchemy", "Connection"):
        return _sqlalchemy(connection)
    if _is(connection, "django.db.backends.base.base", "BaseDatabaseWrapper") or _is(
        connection, "django.utils.connection", "ConnectionProxy"
    ):
        return _django(connection)
    if is_async(connection):
        raise InvalidJob("an async connection needs the awaiting forms: aenqueue or app.ajobs")
    raise InvalidJob(
        "connection must be a sqlite3 or psycopg connection, a SQLAlchemy session or connection, "
        f"or a Django connection, not {type(connection).__module__}.{type(connection).__name__}"
    )


def of_transaction(manager: object, value: Any) -> Connection:
    """The connection of a transaction, given its context manager and what entering it gave."""
    if is_django_atomic(manager):
        return sys.modules["django.db.transaction"].get_connection(vars(manager)["using"])
    if _is(value, "sqlalchemy.orm", "SessionTransaction"):
        return value.session
    if _is(value, "sqlalchemy", "Transaction") or _is(value, "psycopg", "Transaction"):
        return value.connection
    return value


def is_django_atomic(manager: object) -> bool:
    return _is(manager, "django.db.transaction", "Atomic")


def is_async(connection: Connection) -> bool:
    return _is(connection, "psycopg", "AsyncConnection") or _is(
        connection,
        "sqlalchemy.ext.asyncio",
        "AsyncSession",
        "async_scoped_session",
        "AsyncConnection",
    )


async def run_through(connection: Connection, operation: Callable[[CallerConnection], R]) -> R:
    """Run blocking code whose statements the event loop awaits on an async connection."""
    loop = asyncio.get_running_loop()
    caller, execute = await _async_driver(connection)

    def run(sql: str, values: Values) -> Result:
        return asyncio.run_coroutine_threadsafe(execute(sql, values), loop).result()

    # Not a shared pool: its threads could all be waiting for a lock whose holder needs one.
    thread = ThreadPoolExecutor(1, "betimes-caller")
    outcome = loop.run_in_executor(thread, operation, replace(caller, run=run, driver=None))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(outcome)
    finally:
        # A caller who is cancelled may still commit, so it gets all of the change or none.
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])


async def _async_driver(
    connection: Connection,
) -> tuple[CallerConnection, Callable[[str, Values], Coroutine[Any, Any, Result]]]:
    """A description of the connection, and the function that runs its statements."""
    if _is(connection, "psycopg", "AsyncConnection"):

        async def execute(sql: str, values: Values) -> Result:
            async with _psycopg_cursor("AsyncCursor", connection) as cursor:
                await cursor.execute(sql, values)
                return Result(await cursor.fetchall() if cursor.description else [], 0)

        return _dbapi("postgresql", connection, connection.cursor), execute
    if not _is(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        connection = await connection.connection()
    caller = _sqlalchemy(connection.sync_connection)

    async def delegate(sql: str, values: Values) -> Result:
        result: Result = await connection.run_sync(lambda _: caller.run(sql, values))
        return result

    return caller, delegate


def _is(value: object, module: str, *names: str) -> bool:
    home = sys.modules.get(module)
    return home is not None and issubclass(type(value), tuple(getattr(home, n) for n in names))


def _dbapi(dialect: str, driver: Any, new_cursor: Callable[[], Any]) -> CallerConnection:
    def run(sql: str, values: Values) -> Result:
        with closing(new_cursor()) as cursor:
            cursor.execute(sql, values)
            return Result(cursor.fetchall() if cursor.description else [], cursor.rowcount)

    return CallerConnection(dialect, run, driver, endpoint=partial(_endpoint, driver))


def _endpoint(driver: Any) -> Endpoint:
    return driver.info.host, driver.info.port, driver.info.dbname


def _sqlite(connection: sqlite3.Connection) -> CallerConnection:
    def new_cursor() -> sqlite3.Cursor:
        cursor = sqlite3.Cursor(connection)
        cursor.row_factory = None
        return cursor

    return _dbapi("sqlite", connection, new_cursor)


def _psycopg_cursor(kind: str, connection: Connection) -> Any:
    psycopg = sys.modules["psycopg"]
    return getattr(psycopg, kind)(connection, row_factory=psycopg.rows.tuple_row)


def _sqlalchemy(connection: Connection) -> CallerConnection:
    # Through SQLAlchemy and not its driver, because it begins its transactions lazily.
    def run(sql: str, values: Values) -> Result:
        result = connection.exec_driver_sql(sql, tuple(values) if type(values) is list else values)
        return Result(result.fetchall() if result.returns_rows else [], result.rowcount)

    def endpoint() -> Endpoint:
        if hasattr(driver, "info"):
            return _endpoint(driver)
        url = connection.engine.url
        return url.host or "", url.port or 5432, url.database or ""

    dialect, driver = connection.dialect, connection.connection.driver_connection
    is_numbered = dialect.paramstyle == "numeric_dollar"
    return CallerConnection(dialect.name, run, driver, is_numbered, endpoint=endpoint)


def _django(connection: Connection) -> CallerConnection:
    connection.validate_thread_sharing()
    connection.validate_no_broken_transaction()
    if connection.vendor not in ("sqlite", "postgresql"):
        raise InvalidJob(f"the connection leads to {connection.vendor}, where no store can be")
    connection.ensure_connection()
    raw = caller_connection_of(connection.connection)

    def run(sql: str, values: Values) -> Result:
        with connection.wrap_database_errors:
            return raw.run(sql, values)

    return replace(raw, run=run)
