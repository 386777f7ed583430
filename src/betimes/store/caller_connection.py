"""The connection that a caller passes as `connection=`, in one form for every driver and ORM."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from betimes.model.errors import InvalidJob, StoreError

Values = Sequence[object] | Mapping[str, object]

Endpoint = tuple[str, int, str]
"""A host, a port and a database's name."""

MANUAL_COMMIT = (
    "a transactional handler must not commit or roll back; return to commit with the job's "
    "completion, or raise to roll back"
)


@dataclass(frozen=True, slots=True)
class Result:
    """A statement's rows, with as much of a `sqlite3.Cursor` as the stores use."""

    rows: list[Any]
    rowcount: int

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def fetchall(self) -> list[Any]:
        return self.rows

    def close(self) -> None:
        pass


@dataclass(slots=True)
class CallerConnection:
    dialect: str
    run: Callable[[str, Values], Result]
    driver: Any = None
    """The driver's own connection, unless it is an async one."""
    is_numbered: bool = False
    """Whether a PostgreSQL driver marks parameters as `$1`, rather than `%s`."""
    is_guarded: bool = False
    """Whether this is a handler's transaction, and so known to be open and on the store."""
    endpoint: Callable[[], Endpoint] | None = None
    """Gives the address that a PostgreSQL connection was opened to."""

    def execute(self, sql: str, values: Values = (), /) -> Result:
        return self.run(sql, values)


Executor = CallerConnection | sqlite3.Connection


def wrong_database(there: str, store: str) -> InvalidJob:
    return InvalidJob(
        f"the connection leads to {there}, but the store is {store}; one transaction needs one "
        "database, so give App the same as the connection's"
    )


def not_in_transaction() -> InvalidJob:
    return InvalidJob("transactional gave a connection that commits each statement by itself")


def rolled_back() -> StoreError:
    return StoreError(
        "the transaction was rolled back, by an error that the block caught or by hand, so it is "
        "not stored; to go on after an error, put the statement in a savepoint"
    )
