"""An app's way to its store: found when first needed, and shared by concurrent enqueues."""

import os
from functools import cached_property
from pathlib import Path

from betimes.clock import Clock
from betimes.store import GroupCommit, Store, open_store


class Client:
    def __init__(self, db: str | os.PathLike[str] | None, clock: Clock) -> None:
        self._db = None if db is None else os.fspath(db)
        self._clock = clock
        self.is_redirected = False
        # A relative path keeps its meaning if the program changes folder later.
        self._folder = Path.cwd()

    @cached_property
    def commits(self) -> GroupCommit:
        location = self._db
        if location is None:
            location = os.environ.get("BETIMES_DB") or "betimes.db"
        return GroupCommit(open_store(location, self._folder, self._clock))

    @property
    def store(self) -> Store:
        return self.commits.store

    def stamp(self) -> int:
        """The time of a call, for a `NewJob`. The store puts it on its own clock."""
        return self._clock.now()

    def now(self) -> int:
        """The store's time, for use just after an operation."""
        return self.commits.store.clock.now()

    def redirect(self, db: str) -> None:
        """Use another store than the app names, as `--db` asks."""
        self.close()
        self.__dict__.pop("commits", None)
        self._db = db
        self.is_redirected = True
        self._folder = Path.cwd()

    def close(self) -> None:
        if "commits" in self.__dict__:
            self.store.close()
