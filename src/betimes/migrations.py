"""Numbered SQL migrations, for any set of tables. It knows nothing of jobs or stores.

A file's name begins with the version that it leads to. A released file never changes.
"""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Execute = Callable[[str], Sequence[Any]]
"""Runs one statement, and returns its rows."""


class Migrations:
    """`table` records the applied versions. The query `exists` has a row once that table does."""

    def __init__(self, folder: Path, table: str, exists: str, error: type[Exception]) -> None:
        self.files = {int(path.name[:4]): path for path in sorted(folder.glob("[0-9]*.sql"))}
        self._table = table
        self._exists = exists
        self._error = error

    @property
    def latest(self) -> int:
        return max(self.files)

    def version(self, execute: Execute, subject: str) -> int:
        """The stored version, or 0. A refusal begins with `subject`, and then that number."""
        if not execute(self._exists):
            return 0
        [(stored,)] = execute(f"SELECT coalesce(max(version), 0) FROM {self._table}")
        if stored > self.latest:
            raise self._error(
                f"{subject} {stored}, and this release of Betimes knows only up to {self.latest}; "
                "upgrade Betimes"
            )
        if 0 < stored < min(self.files):
            raise self._error(
                f"{subject} {stored}, from before the first release of Betimes, which has "
                f"{min(self.files)}; open it once with that release, or start a new store"
            )
        return int(stored)

    def script(self, done: int) -> str:
        """The SQL that leads from version `done` to the latest, and records that."""
        parts = [f"CREATE TABLE IF NOT EXISTS {self._table} (version integer PRIMARY KEY);"]
        for number in range(done + 1, self.latest + 1):
            # The first file may stand for several versions. Earlier releases look for each row.
            if number in self.files:
                parts.append(self.files[number].read_text(encoding="utf-8"))
            parts.append(f"INSERT INTO {self._table} VALUES ({number});")
        return "\n".join(parts)

    def migrate(self, execute: Execute, subject: str) -> int:
        """Call in a transaction that keeps other migrators out. Returns the version it found."""
        # Statement by statement, because SQLite's `executescript` would commit first.
        statement = ""
        for line in self.script(done := self.version(execute, subject)).splitlines(keepends=True):
            if sqlite3.complete_statement(statement := statement + line):
                execute(statement)
                statement = ""
        return done
