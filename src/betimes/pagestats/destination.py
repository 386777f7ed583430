"""The `write` stage, and the guards that keep one table to one source and one run."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from betimes.pagestats.database import Database, column_names, storable
from betimes.pagestats.errors import PagestatsError
from betimes.pagestats.page import Page
from betimes.pagestats.schema import OWNER, as_row, page_stats


class Destination:
    def __init__(self, database: Database, has_text_ids: bool) -> None:
        self._database = database
        self._has_text_ids = has_text_ids
        self._table = page_stats(has_text_ids)
        self._run = uuid.uuid4().hex
        self._max_statement: int | None = None
        self._counting = threading.Lock()
        self.measured = self.failed = self.removed = 0

    def claim(self, connection: sa.Connection, source: str, fresh: bool) -> None:
        """Make the tables if need be, and become the only run that can write to them."""
        with self._database.writing(connection):
            self._check_server(connection)
            self._table.create(connection, checkfirst=True)
            if not {*self._table.c.keys()} <= {*column_names(connection, self._table)}:
                raise PagestatsError(
                    f"{self._database.name} has a table page_stats that this command did not "
                    "make; rename it, or choose another --out"
                )
            OWNER.create(connection, checkfirst=True)
        with self._database.writing(connection):
            # This waits for an earlier run's last commit, even if that run is already dead.
            if not connection.execute(OWNER.update().values(run=self._run)).rowcount:
                connection.execute(OWNER.insert().values(id=1, run=self._run))
            is_retyped = self._stores_text_ids(connection) != self._has_text_ids
            if fresh:
                connection.execute(self._table.delete())
            elif connection.scalar(sa.select(self._table.c.id).limit(1)) is not None:
                self._check_source(connection, source, is_retyped)
            connection.execute(OWNER.update().values(source=storable(source)))
        if is_retyped:
            with self._as_owner(connection):
                self._table.drop(connection)
                self._table.create(connection)

    def stored(self, connection: sa.Connection) -> Iterator[tuple[Any, ...]]:
        columns = self._table.c
        query = sa.select(columns.id, columns.url, columns.fingerprint)
        with (
            self._database.reading(connection),
            connection.execute(query.execution_options(yield_per=1000)) as result,
        ):
            yield from map(tuple, result)

    def remove(self, ids: list[int | str], connection: sa.Connection) -> None:
        with self._as_owner(connection):
            connection.execute(self._table.delete().where(self._table.c.id.in_(ids)))
        self.removed += len(ids)

    def write(self, pages: list[Page], connection: sa.Connection) -> None:
        rows = [self._row(page) for page in pages]
        outdated = [page.entry.id for page in pages if page.entry.has_row]
        with self._as_owner(connection):
            if outdated:
                connection.execute(self._table.delete().where(self._table.c.id.in_(outdated)))
            connection.execute(self._table.insert(), rows)
        failed = sum(row["error"] is not None for row in rows)
        with self._counting:
            self.failed += failed
            self.measured += len(rows) - failed

    @contextmanager
    def _as_owner(self, connection: sa.Connection) -> Iterator[None]:
        """A transaction during which no other run can claim the table."""
        with self._database.writing(connection):
            if connection.scalar(sa.select(OWNER.c.run).with_for_update(read=True)) != self._run:
                raise PagestatsError(
                    f"a newer run has taken over page_stats in {self._database.name}"
                )
            yield

    def _check_server(self, connection: sa.Connection) -> None:
        if self._database.kind == "mysql":
            self._max_statement = connection.scalar(sa.text("SELECT @@max_allowed_packet"))
        elif self._database.kind == "postgresql":
            encoding = connection.scalar(sa.text("SHOW server_encoding"))
            if encoding != "UTF8":
                raise PagestatsError(
                    f"{self._database.name} has the encoding {encoding}, which cannot hold every "
                    "page's text; use a database made with ENCODING 'UTF8'"
                )

    def _stores_text_ids(self, connection: sa.Connection) -> bool:
        columns = sa.inspect(connection).get_columns(self._table.name)
        return any(each["name"] == "id" and isinstance(each["type"], sa.String) for each in columns)

    def _check_source(self, connection: sa.Connection, source: str, is_retyped: bool) -> None:
        earlier = connection.scalar(sa.select(OWNER.c.source))
        if earlier != storable(source):
            held = f"the pages of {earlier or 'an unknown source'}"
        elif is_retyped:
            held = "ids of another type than the source now has"
        else:
            return
        raise PagestatsError(
            f"page_stats in {self._database.name} holds {held}; "
            "choose another --out, or add --fresh to delete those rows"
        )

    def _row(self, page: Page) -> dict[str, Any]:
        row = as_row(page)
        # MySQL answers a statement over its limit by closing the connection.
        if self._max_statement and (size := _statement_size(row)) > self._max_statement:
            reason = (
                f"oversized: the row needs {size:,} bytes; "
                f"the server's max_allowed_packet is {self._max_statement:,}"
            )
            return as_row(replace(page, stats=None, error=reason))
        return row


def _statement_size(row: dict[str, Any]) -> int:
    """The most that a row's INSERT takes, with its quotes and backslashes escaped."""
    texts = [value for value in row.values() if isinstance(value, str)]
    data = "".join([*texts, json.dumps(row["tags"])]).encode()
    return 1024 + len(data) + len(data) - len(data.translate(None, b"'\"\\\n\r\x1a"))
