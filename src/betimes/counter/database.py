"""The counter's tables, in the store's own database, behind one dialect of SQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from betimes import App, StoreError
from betimes.counter.errors import CounterError
from betimes.migrations import Migrations

MIGRATIONS = Migrations(
    Path(__file__).parent / "migrations", "{counter}migrations", "{has_migrations}", CounterError
)
_SUBJECT = "the counter's tables are at version"

# `pairs` reads a JSON object as rows of `key` and `value`, and `object` makes one of rows. With
# them a batch is one statement, whatever its size.
_SQLITE = {
    "counter": "betimes_counter_",
    "index": "betimes_counter_",
    "new_id": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "clustered": "WITHOUT ROWID",
    "pairs": "json_each(?)",
    "object": "json_group_object",
    "locked": "",
    "has_migrations": "SELECT 1 FROM sqlite_master WHERE name = 'betimes_counter_migrations'",
    "lock_migrations": "SELECT 1",
    "replicate_imports": "SELECT 1",
}
_POSTGRESQL = {
    "counter": "betimes.counter_",
    "index": "counter_",
    "new_id": "integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "clustered": "",
    "pairs": "json_each_text(CAST(? AS json))",
    "object": "json_object_agg",
    "locked": "FOR UPDATE",
    "has_migrations": "SELECT 1 WHERE to_regclass('betimes.counter_migrations') IS NOT NULL",
    "lock_migrations": "SELECT pg_advisory_xact_lock(1113944163, 0)",
    "replicate_imports": "ALTER TABLE betimes.counter_imports REPLICA IDENTITY FULL",
}


class Db:
    """A connection in a transaction."""

    def __init__(self, connection: Any) -> None:
        self.is_sqlite = isinstance(connection, sqlite3.Connection)
        self._connection = connection

    def rows(self, sql: str, *values: object) -> list[Any]:
        cursor = self._connection.execute(_in_dialect(sql, self.is_sqlite), values)
        return list(cursor.fetchall()) if cursor.description else []

    def batches(self, sql: str, size: int) -> Iterator[list[dict[str, Any]]]:
        cursor = self._connection.execute(_in_dialect(sql, self.is_sqlite))
        names = [name for name, *_ in cursor.description]
        while rows := cursor.fetchmany(size):
            yield [dict(zip(names, row, strict=True)) for row in rows]

    def change(self, sql: str, *values: object) -> int:
        return int(self._connection.execute(_in_dialect(sql, self.is_sqlite), values).rowcount)


class Database:
    def __init__(self, app: App) -> None:
        self.app = app
        self._is_ready = False

    def exists(self) -> bool:
        return self._version() > 0

    def prepare(self) -> None:
        """Make the tables, or bring them up to date."""
        if not self._is_ready and self._version() < MIGRATIONS.latest:
            with self._transaction(read_only=False) as db:
                db.rows("{lock_migrations}")
                MIGRATIONS.migrate(db.rows, _SUBJECT)
        self._is_ready = True

    def read(self) -> AbstractContextManager[Db]:
        self.prepare()
        return self._transaction(read_only=True)

    def write(self) -> AbstractContextManager[Db]:
        self.prepare()
        return self._transaction(read_only=False)

    def _version(self) -> int:
        with self._transaction(read_only=True) as db:
            return MIGRATIONS.version(db.rows, _SUBJECT)

    @contextmanager
    def _transaction(self, *, read_only: bool) -> Iterator[Db]:
        """The driver's errors, such as a full disk or a lost server, become the store's."""
        drivers: tuple[type[Exception], ...] = ()
        try:
            with self.app.transaction(read_only=read_only) as connection:
                drivers = (connection.Error,)
                yield Db(connection)
        except drivers as error:
            reason = " ".join(str(error).split())
            raise StoreError(f"cannot use the counter's tables: {reason}") from None


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@lru_cache(maxsize=256)
def _in_dialect(sql: str, is_sqlite: bool) -> str:
    return sql.format_map(_SQLITE) if is_sqlite else sql.format_map(_POSTGRESQL).replace("?", "%s")
