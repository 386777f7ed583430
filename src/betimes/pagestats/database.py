"""Connections to SQLite, PostgreSQL and MySQL, whose errors are one line with no password."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from betimes.pagestats.errors import PagestatsError

_DRIVERS = {
    "sqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_LOOKS_LIKE_URL = re.compile(r"://|^[\w+]+:/|:.*@|password\s*=", re.IGNORECASE)
# The parameters that say which database is meant. Any other might be a secret.
_PLACE = ("host", "port", "unix_socket", "dbname", "service")


class Database:
    def __init__(self, location: str, role: str) -> None:
        """`role` is the argument that gave the location, for messages."""
        url = _parse(location, role)
        self.kind = url.get_backend_name()
        self.file = url.database if self.kind == "sqlite" else None
        self.name = self.file or _public_name(url)
        try:
            self._engine = _engine(url)
        except ImportError as error:
            raise PagestatsError(
                f"cannot load the driver for {self.name} ({_one_line(error)}); "
                "run: pip install 'betimes[pagestats]'"
            ) from None
        except (sa.exc.ArgumentError, ValueError):
            raise PagestatsError(f"the URL in {role} has a parameter with a bad value") from None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self._errors("connect to"):
            try:
                connection = self._engine.connect()
            except (TypeError, ValueError, OSError) as error:
                # PyMySQL takes a URL's parameters as keyword arguments, and fails as Python does.
                raise PagestatsError(f"cannot connect to {self.name}: {_one_line(error)}") from None
        with connection:
            yield connection

    @contextmanager
    def reading(self, connection: sa.Connection) -> Iterator[None]:
        with self._errors("read"), connection.begin():
            yield

    @contextmanager
    def writing(self, connection: sa.Connection) -> Iterator[None]:
        with self._errors("write to"), connection.begin():
            if self.kind == "sqlite":
                # A transaction that has read first cannot wait for the write lock.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise PagestatsError(f"cannot {action} {self.name}: {_one_line(error.orig)}") from None


def column_names(connection: sa.Connection, table: sa.TableClause) -> list[str]:
    nothing = sa.select(sa.text("*")).select_from(table).where(sa.false())
    with connection.execute(nothing) as result:
        return list(result.keys())


def storable(text: str | None) -> str | None:
    """Text that every database accepts: no NUL, and bytes that were not UTF-8 as `\\xff`."""
    if text is None:
        return None
    raw = text.replace("\0", "\ufffd").encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace")


def _parse(location: str, role: str) -> sa.URL:
    if os.path.exists(location) or not _LOOKS_LIKE_URL.search(location):
        return _sqlite(location, role)
    # None of these messages quotes the URL: in a malformed one, the password could be anywhere.
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise PagestatsError(
            f"{role} is not a valid URL; write it like postgresql://user:password@host:5432/name"
        ) from None
    driver = _DRIVERS.get(url.get_backend_name().lower())
    if driver is None:
        raise PagestatsError(
            f"{role} must start with sqlite://, postgresql:// or mysql://, not {url.drivername}://"
        )
    if driver == "sqlite":
        if url.host or url.username:
            raise PagestatsError(f"{role} needs three slashes, as in sqlite:///pages.db")
        return _sqlite(url.database or "", role)
    if location.count("@") > 1:
        raise PagestatsError(f"{role} has more than one @; in a name or password, write it as %40")
    if "password=" in location.partition("?")[0].lower():
        raise PagestatsError(f"{role} needs a ? before its first parameter")
    if driver.startswith("mysql") and not url.database:
        raise PagestatsError(f"{role} names no database; write it like mysql://user@host/name")
    return url.set(drivername=driver)


def _sqlite(path: str, role: str) -> sa.URL:
    if path in ("", ":memory:"):
        raise PagestatsError(f"{role} names no file")
    return sa.URL.create("sqlite", database=os.path.realpath(path))


def _public_name(url: sa.URL) -> str:
    place = {name: url.query[name] for name in _PLACE if name in url.query}
    public = sa.URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database)
    return public.set(query=place).render_as_string()


def _engine(url: sa.URL) -> sa.Engine:
    # Each worker keeps one connection for the whole run, so there is nothing to pool.
    options: dict[str, Any] = {"poolclass": sa.NullPool, "hide_parameters": True}
    if url.drivername == "sqlite":
        engine = sa.create_engine(url, connect_args={"timeout": 60}, **options)
        sa.event.listen(engine, "connect", _read_any_text)
        return engine
    charset = {"charset": "utf8mb4"} if "mysql" in url.drivername else {"client_encoding": "utf8"}
    url = url.set(query={"connect_timeout": "10", **url.query, **charset})
    # At MySQL's default level, writers lock the gaps between ids and deadlock each other.
    return sa.create_engine(url, isolation_level="READ COMMITTED", **options)


def _read_any_text(connection: sqlite3.Connection, _: object) -> None:
    # SQLite stores whatever it was given, such as a file name that is not UTF-8.
    connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")


def _one_line(error: BaseException | None) -> str:
    # PyMySQL's errors are (number, message).
    message = error.args[-1] if error and error.args else error
    return str(message).strip().partition("\n")[0]
