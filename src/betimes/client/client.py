"""An app's store, opened when first needed, and the ways of adding jobs to it."""

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from betimes.client.attempt import current_attempt
from betimes.client.connections import Connection, caller_connection_of, is_async, run_through
from betimes.client.handler_transaction import HandlerTransaction
from betimes.model.clock import Clock
from betimes.model.job import Job
from betimes.store import Accepted, CallerConnection, GroupCommit, NewJob, Store, open_store

R = TypeVar("R")


class Client:
    def __init__(self, db: str | os.PathLike[str] | None, clock: Clock) -> None:
        self._db = None if db is None else os.fspath(db)
        self._clock = self._caller_clock = clock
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
        return self._caller_clock.time_ns() // 1_000

    def now(self) -> int:
        """The store's time, for use just after an operation."""
        return self.commits.store.clock.now()

    def caller_connection(self, connection: Connection, *, writes: bool) -> CallerConnection | None:
        """The transaction that an operation joins: the caller's, else a transactional handler's."""
        if connection is not None:
            return caller_connection_of(connection)
        if (transaction := self._handler_transaction()) is None:
            return None
        return transaction.open() if writes else transaction.caller

    def add(self, jobs: Sequence[NewJob], connection: Connection) -> list[Job]:
        caller = self.caller_connection(connection, writes=True)
        return self._jobs(
            self.commits.add_unbatched(jobs, caller) if caller else self.commits.add(jobs)
        )

    async def aadd(self, jobs: Sequence[NewJob], connection: Connection) -> list[Job]:
        if connection is None and self._handler_transaction() is None:
            return self._jobs(await self.commits.aadd(jobs))
        return await self.awaiting(partial(self.add, jobs), connection)

    async def awaiting(self, operation: Callable[[Connection], R], connection: Connection) -> R:
        """Run a blocking operation for a coroutine. A sync connection must stay on its thread."""
        if is_async(connection):
            return await run_through(connection, operation)
        if connection is None and self._handler_transaction() is None:
            return await asyncio.to_thread(operation, None)
        return operation(connection)

    def set_test_clock(self, clock: Clock | None) -> None:
        """Follow a test's clock, or with None the app's own again."""
        self._caller_clock = clock or self._clock
        self.store.set_test_clock(clock)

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

    def _handler_transaction(self) -> HandlerTransaction | None:
        attempt = current_attempt.get()
        if attempt is None or (transaction := attempt.transaction) is None or transaction.is_over:
            return None
        return transaction if transaction.store.address == self.store.address else None

    def _jobs(self, accepted: list[Accepted]) -> list[Job]:
        now = self.now()
        return [each.record.job(now) for each in accepted]
