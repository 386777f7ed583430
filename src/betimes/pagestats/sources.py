"""Where pages are listed: a folder or a table. `rows` is the stage of that name."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote_from_bytes
from uuid import UUID

import sqlalchemy as sa

from betimes.pagestats.database import Database, column_names, storable
from betimes.pagestats.errors import PagestatsError
from betimes.pagestats.page import Entry, Page

MAX_ID_LENGTH = 255
_SUFFIXES = (b".html", b".htm", b".html.gz", b".htm.gz")
_COLUMNS = ("id", "title", "url", "path")


class Source(Protocol):
    name: str
    """Tells this source from any other, and holds no password."""
    root: str
    has_ids: bool
    """Whether a page's row is known by its id. If not it is known by its url."""

    def listing(self) -> Iterator[tuple[str, int | str | bytes]]:
        """For each page, what its row is known by, and the `ref` of its entry."""

    def connect(self) -> AbstractContextManager[Any]: ...

    def rows(self, entries: list[Entry], connection: Any) -> list[Page]: ...


def open_source(location: str, table: str | None, root: str | None) -> Source:
    if os.path.isdir(location):
        if table or root:
            raise PagestatsError("--table and --root are for a database, but SOURCE is a folder")
        return Folder(location)
    database = Database(location, "SOURCE")
    if database.file is not None and not os.path.isfile(database.file):
        raise PagestatsError(f"there is no folder or SQLite file at {database.file}")
    if not table or not root:
        raise PagestatsError(
            f"{database.name} is not a folder; a database needs --table, "
            "and --root for the folder that holds its pages"
        )
    if not os.path.isdir(root):
        raise PagestatsError(f"--root must be a folder, and {root} is not")
    return Table(database, table, root)


class Folder:
    has_ids = False

    def __init__(self, path: str) -> None:
        self.name = self.root = os.path.realpath(path)
        self._base = Path(self.root).as_uri().removesuffix("/") + "/"

    def listing(self) -> Iterator[tuple[str, bytes]]:
        root = os.fsencode(self.root)
        folders = [b""]
        while folders:
            folder = folders.pop()
            try:
                # Unlike os.walk, this never holds all of a folder's files in memory.
                with os.scandir(os.path.join(root, folder)) as children:
                    for child in children:
                        path = folder + child.name
                        if child.is_dir(follow_symlinks=False):
                            folders.append(path + b"/")
                        elif path.lower().endswith(_SUFFIXES):
                            yield self._url(path), path
            except OSError as error:
                if not folder:
                    raise PagestatsError(f"cannot list {self.root}: {error.strerror}") from None
                # It gets a row, so that the pages in it are not left out without a word.
                yield self._url(folder), folder

    def connect(self) -> AbstractContextManager[None]:
        return nullcontext()

    def rows(self, entries: list[Entry], connection: None) -> list[Page]:
        pages = []
        for entry in entries:
            assert isinstance(entry.ref, bytes)
            error = "unreadable: cannot list this folder" if entry.ref.endswith(b"/") else None
            pages.append(Page(entry, _text(entry.ref), self._url(entry.ref), error=error))
        return pages

    def _url(self, path: bytes) -> str:
        return self._base + quote_from_bytes(path)


class Table:
    has_ids = True

    def __init__(self, database: Database, table: str, root: str) -> None:
        self.root = os.path.realpath(root)
        self.name = f"table {table} of {database.name}"
        self._database = database
        schema, _, name = table.rpartition(".")
        with database.connect() as connection, database.reading(connection):
            found = column_names(connection, sa.table(name, schema=schema or None))
        spelled = {column.lower(): column for column in found}
        if missing := [column for column in _COLUMNS if column not in spelled]:
            raise PagestatsError(
                f"{self.name} has no column {', '.join(missing)}; "
                "it needs id, title, url and path, which a view can supply"
            )
        columns: list[sa.ColumnClause[Any]] = [sa.column(spelled[column]) for column in _COLUMNS]
        self._table = sa.table(name, *columns, schema=schema or None)
        self._id = columns[0]

    def listing(self) -> Iterator[tuple[str, int | str]]:
        query = sa.select(self._id).execution_options(yield_per=5000)
        with (
            self.connect() as connection,
            self._database.reading(connection),
            connection.execute(query) as result,
        ):
            for value in result.scalars():
                id = self._checked(value)
                yield str(id), id

    def connect(self) -> AbstractContextManager[sa.Connection]:
        return self._database.connect()

    def rows(self, entries: list[Entry], connection: sa.Connection) -> list[Page]:
        # Bound with no type, so that the server reads a string as a UUID where the column is one.
        query = sa.select(self._table).where(self._id.in_(sa.bindparam("ids", expanding=True)))
        with self._database.reading(connection):
            rows = connection.execute(query, {"ids": [entry.ref for entry in entries]}).all()
        found: dict[object, list[str | None]] = {
            self._checked(id): [_text(path), _text(url), _text(title)]
            for id, title, url, path in rows
        }
        pages = []
        for entry in entries:
            if entry.ref in found:
                path, url, title = found[entry.ref]
                pages.append(Page(entry, path, storable(url), storable(title)))
            else:
                pages.append(Page(entry, error="missing: the row was deleted during the run"))
        return pages

    def _checked(self, id: object) -> int | str:
        if isinstance(id, Decimal | float) and math.isfinite(id) and id == int(id):
            id = int(id)
        if isinstance(id, int) and -(1 << 63) <= id < 1 << 63:
            return id
        if isinstance(id, int | UUID):
            return str(id)
        if isinstance(id, str) and len(id) <= MAX_ID_LENGTH and storable(id) == id:
            return id
        raise PagestatsError(
            f"{self.name} has the id {'NULL' if id is None else ascii(id)[:60]}; an id must be "
            f"an integer, a UUID, or text of up to {MAX_ID_LENGTH} characters"
        )


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if value is None else str(value)
