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

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))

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
    "begun": "SELECT 1 FROM sqlite_master WHERE name = 'betimes_counter_migrations'",
    "alone": "SELECT 1",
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
    "begun": "SELECT 1 WHERE to_regclass('betimes.counter_migrations') IS NOT NULL",
    "alone": "SELECT pg_advisory_xact_lock(1113944163, 0)",
    "replicate_imports": "ALTER TABLE betimes.counter_imports REPLICA IDENTITY FULL",
}


class Db:
    """A connection in a transaction."""

    def __init__(self, connection: Any) -> None:
        self.is_sqlite = isinstance(connection, sqlite3.Connection)
        self._connection = connection

    def rows(self, sql: str, *values: object) -> list[Any]:
        cursor = self._connection.execute(_spell(sql, self.is_sqlite), values)
        return list(cursor.fetchall()) if cursor.description else []

    def batches(self, sql: str, size: int) -> Iterator[list[dict[str, Any]]]:
        cursor = self._connection.execute(_spell(sql, self.is_sqlite))
        names = [name for name, *_ in cursor.description]
        while rows := cursor.fetchmany(size):
            yield [dict(zip(names, row, strict=True)) for row in rows]

    def change(self, sql: str, *values: object) -> int:
        return int(self._connection.execute(_spell(sql, self.is_sqlite), values).rowcount)


class Database:
    def __init__(self, app: App) -> None:
        self.app = app
        self._is_ready = False

    def exists(self) -> bool:
        return self._version() > 0

    def prepare(self) -> None:
        """Make the tables, or bring them up to date."""
        if not self._is_ready and self._version() < len(MIGRATIONS):
            with self._transaction(read_only=False) as db:
                _migrate(db)
        self._is_ready = True

    def read(self) -> AbstractContextManager[Db]:
        self.prepare()
        return self._transaction(read_only=True)

    def write(self) -> AbstractContextManager[Db]:
        self.prepare()
        return self._transaction(read_only=False)

    def _version(self) -> int:
        with self._transaction(read_only=True) as db:
            return _version(db)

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
def _spell(sql: str, is_sqlite: bool) -> str:
    return sql.format_map(_SQLITE) if is_sqlite else sql.format_map(_POSTGRESQL).replace("?", "%s")


def _version(db: Db) -> int:
    if not db.rows("{begun}"):
        return 0
    [(latest,)] = db.rows("SELECT coalesce(max(version), 0) FROM {counter}migrations")
    if latest > len(MIGRATIONS):
        raise CounterError(
            f"the counter's tables are at version {latest}, and this release of Betimes knows "
            f"only up to {len(MIGRATIONS)}; upgrade Betimes"
        )
    return int(latest)


def _migrate(db: Db) -> None:
    db.rows("{alone}")
    db.change("CREATE TABLE IF NOT EXISTS {counter}migrations (version integer PRIMARY KEY)")
    done = _version(db)
    for number, migration in enumerate(MIGRATIONS[done:], done + 1):
        for statement in migration.read_text(encoding="utf-8").split(";\n")[:-1]:
            db.change(statement)
        db.change("INSERT INTO {counter}migrations VALUES (?)", number)
