"""Telling a transient database failure from a mistake, in the error of any driver or ORM."""

import re
import sqlite3
from collections.abc import Iterator
from typing import Literal

Trouble = Literal["conflict", "outage", "idle"]
"""Why a database ended a transaction: a conflict with another, an outage, or being idle."""

_SQLSTATES: dict[Trouble, tuple[str, ...]] = {
    "conflict": ("40001", "40P01"),
    # Lost connections, a full disk or server, shutdowns, and I/O errors.
    "outage": ("08", "53", "57P", "58"),
    "idle": ("25P03",),
}

# Errors with no code. psycopg raises the last when a COMMIT gets an error and a closed connection.
_CONNECTION_ERRORS = ("OperationalError", "InterfaceError", "InternalError")

_SQLITE_OUTAGES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

# libpq gives no code for a failed connection, only the words of the server or of PgBouncer.
_LOGIN_REFUSAL = re.compile(
    r'(role|database) ".*?" does not exist|authentication failed|no password supplied'
    r"|no pg_hba.conf entry|pg_hba.conf rejects|not permitted to log in|permission denied (for|to)"
    r"|no such (user|database)|invalid \S+ value|invalid value for parameter"
)


def is_transient(error: BaseException) -> bool:
    """Whether one of the engine's own statements, which failed so, may succeed if tried again."""
    if isinstance(error, sqlite3.Error):
        locks = (sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
        return sqlite_code(error) in _SQLITE_OUTAGES + locks
    # Also any rollback, a time-out, a lock that was not free, and a standby's refusal to write.
    prefixes = (*_SQLSTATES["outage"], "40", "57", "55P03", "25")
    return code.startswith(prefixes) if (code := _sqlstate(error)) else not _is_login_refusal(error)


def sqlite_code(error: BaseException | None) -> int:
    """SQLite's primary result code, or 0 for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_login_refusal(error: BaseException) -> bool:
    return _sqlstate(error) is None and bool(_LOGIN_REFUSAL.search(str(error)))


def trouble_in(error: BaseException) -> tuple[Trouble, BaseException] | None:
    """The transient failure that led to a handler's error, if any, and the driver's own error."""
    for cause in reversed(list(_chain(error))):
        code = _sqlstate(cause)
        for trouble, prefixes in _SQLSTATES.items():
            if code is not None and code.startswith(prefixes):
                return trouble, cause
        if _is_outage_without_code(cause):
            return "outage", cause
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _sqlstate(error: BaseException) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def _is_outage_without_code(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return sqlite_code(error) in _SQLITE_OUTAGES
    is_of_connection = any(
        kind.__module__.startswith("psycopg") and kind.__name__ in _CONNECTION_ERRORS
        for kind in type(error).__mro__
    )
    return is_of_connection and _sqlstate(error) is None and not _is_login_refusal(error)
