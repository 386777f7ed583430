"""Matches the source's pages with the destination's rows.

The destination is the only record of progress. A position in the source would not do: it says
nothing of pages that were added, changed or removed behind it.

The matching is done in a temporary SQLite file, so that memory does not grow with the pages, and
so that no two databases need to agree on how text sorts.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from betimes.pagestats.errors import PagestatsError
from betimes.pagestats.page import Entry
from betimes.pagestats.sources import Source

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE listed (key TEXT PRIMARY KEY, ref) WITHOUT ROWID;
CREATE TABLE stored (key TEXT, id, fingerprint TEXT);
CREATE INDEX stored_key ON stored (key);
"""


class Worklist:
    def __init__(self, source: Source, scratch: sqlite3.Connection) -> None:
        self._source = source
        self._scratch = scratch
        self.total = 0
        self.has_text_ids = False
        for key, ref in source.listing():
            added = scratch.execute("INSERT OR IGNORE INTO listed VALUES (?, ?)", (key, ref))
            if source.has_ids and not added.rowcount:
                raise PagestatsError(f"{source.name} has the id {ref!r} twice; ids must be unique")
            self.total += added.rowcount
            self.has_text_ids |= isinstance(ref, str)
        if not self.total:
            # More likely a typo or an unmounted disk than a wish to delete every row.
            wanted = "rows" if source.has_ids else ".html or .htm files"
            raise PagestatsError(f"{source.name} has no {wanted}")

    def compare(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Take the id, url and fingerprint of each row that the destination has."""
        has_ids = self._source.has_ids
        keyed = ((str(id) if has_ids else url, id, fingerprint) for id, url, fingerprint in rows)
        self._scratch.executemany("INSERT INTO stored VALUES (?, ?, ?)", keyed)

    def gone(self) -> Iterator[list[int | str]]:
        """The ids of the rows whose pages are no longer listed, a few at a time."""
        rows = self._scratch.execute(
            "SELECT stored.id FROM stored LEFT JOIN listed USING (key) WHERE listed.key IS NULL"
        )
        while some := rows.fetchmany(500):
            yield [id for (id,) in some]

    def entries(self) -> Iterator[Entry]:
        (highest,) = self._scratch.execute("SELECT coalesce(max(id), 0) FROM stored").fetchone()
        rows = self._scratch.execute(
            "SELECT key, ref, id, fingerprint FROM listed LEFT JOIN stored USING (key) "
            "ORDER BY listed.key"
        )
        for key, ref, id, fingerprint in rows:
            if id is not None:
                yield Entry(ref, id, True, fingerprint)
            elif self._source.has_ids:
                yield Entry(ref, key if self.has_text_ids else ref, False, None)
            else:
                highest += 1
                yield Entry(ref, highest, False, None)


@contextmanager
def open_worklist(source: Source) -> Iterator[Worklist]:
    # With no name, SQLite unlinks the file as it opens it, so even kill -9 leaves nothing behind.
    # The pipeline reads `entries` on a thread of its own, while this one waits for it.
    with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
        try:
            scratch.executescript(_SCHEMA)
            yield Worklist(source, scratch)
        except sqlite3.OperationalError as error:
            raise PagestatsError(
                f"cannot keep the list of pages in a temporary file: {error}; "
                "set TMPDIR to a folder with room"
            ) from None
