"""The store protocol on SQLite: one transaction for each operation."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from sqlite3 import Connection

import msgspec

from betimes.model.clock import Clock
from betimes.model.errors import StoreError
from betimes.model.job import Ref
from betimes.store.caller_connection import CallerConnection, Executor
from betimes.store.filters import Filter, Search
from betimes.store.idempotency import StoredResponse
from betimes.store.protocol import Transaction, Use, WhileWaiting
from betimes.store.records import (
    MAX_QUEUES,
    WAKE_WITHIN,
    Claim,
    ClaimRequest,
    Outcome,
    Pruned,
    Record,
    WorkerRecord,
)
from betimes.store.rules.admission import Answer, Request
from betimes.store.rules.rates import Rate
from betimes.store.rules.routes import Kind
from betimes.store.sqlite import (
    backup,
    caller_transaction,
    claims,
    idempotency,
    jobs,
    lanes,
    next_due,
    replaced,
    schema,
    searches,
    workers,
)
from betimes.store.sqlite.database import Database
from betimes.store.sqlite.notifier import Notifier
from betimes.store.sqlite.sql import as_json, query_json
from betimes.store.sqlite.stats import SqliteStats
from betimes.store.sqlite.transaction import SqliteTransaction
from betimes.store.stats import Stats

_SETTINGS = "SELECT json_group_object(name, value) FROM betimes_settings"


class SqliteStore:
    has_one_writer = True

    def __init__(self, path: Path, clock: Clock) -> None:
        # The lock file is named from the real path, so every route to the store shares it.
        path = Path(os.path.realpath(path))
        self.clock = self._own_clock = clock
        self.address = self.location = str(path)
        self.database = Database(path)
        self.stats: Stats = SqliteStats(self.database)
        self._notifier = Notifier(path)

    @property
    def has_connected(self) -> bool:
        return self.database.is_ready

    def now(self, caller: CallerConnection | None = None) -> int:
        return self.clock.now()

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        with self.transaction() as tx:
            return tx.add(requests)

    @contextmanager
    def transaction(
        self, caller: CallerConnection | None = None, while_waiting: WhileWaiting = None
    ) -> Iterator[Transaction]:
        if while_waiting is not None and not self.database.is_up_to_date():
            while_waiting = None
        writing: AbstractContextManager[Executor]
        if caller is None:
            writing = self.database.write(synced=True, while_waiting=while_waiting)
        else:
            if while_waiting is not None:
                with self._reading(caller):
                    while_waiting()
            writing = caller_transaction.write(self.database, caller)
        with writing as db:
            yield (tx := SqliteTransaction(db, self.clock.now()))
        self._wake_for(tx.soonest, is_early=caller is not None)

    def get(self, ref: Ref, caller: CallerConnection | None = None) -> Record | None:
        with self._reading(caller) as db:
            return jobs.get(db, ref)

    def page(
        self, where: Filter, before: int, limit: int, caller: CallerConnection | None = None
    ) -> tuple[list[Record], bool]:
        with self._reading(caller) as db:
            return searches.page(db, where, before, limit)

    def count(self, where: Filter, caller: CallerConnection | None = None) -> int:
        with self._reading(caller) as db:
            return searches.count(db, where)

    def find(self, search: Search, caller: CallerConnection | None = None) -> list[tuple[str, int]]:
        with self._reading(caller) as db:
            return searches.find(db, search)

    def lane_jobs(self, after: str, limit: int) -> list[Record]:
        with self.database.read() as db:
            return jobs.outlines(db, lanes.scheduled_after(db, after, limit))

    def await_lane_additions(self) -> None:
        """Nothing to wait for: a transaction that adds jobs has the write lock until it ends."""

    def stored_response(self, key: str) -> StoredResponse | None:
        with self.database.read() as db:
            return idempotency.by_keys(db, [key]).get(key)

    def wait_to_write(self, *, leaves_gap: bool = True) -> AbstractContextManager[None]:
        return self.database.wait_to_write(leaves_gap)

    def connect(self, use: Use) -> AbstractContextManager[Connection]:
        return (
            self.database.snapshot()
            if use == "read"
            else self.database.lend(synced=use == "synced")
        )

    def guard(self, caller: CallerConnection, worker: int) -> AbstractContextManager[None]:
        return caller_transaction.guard(self.database, caller)

    def next_due(self, until: int) -> dict[str, int]:
        return self.next_due_page(until, Kind.URL, MAX_QUEUES)

    def next_due_page(self, until: int, after: str, limit: int) -> dict[str, int]:
        with self.database.read() as db:
            return next_due.due_by(db, until, after, limit)

    def top_priorities(self, queues: Sequence[str], until: int) -> dict[str, int]:
        with self.database.read() as db:
            return next_due.top_priorities(db, queues, until)

    def is_held(self, queue: str, until: int) -> bool:
        with self.database.read() as db:
            return next_due.is_held(db, queue, until)

    def claim(self, worker: int, requests: Sequence[ClaimRequest], until: int) -> list[list[Claim]]:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            return [claims.take(db, worker, request, now, until) for request in requests]

    def claim_at_rate(
        self, worker: int, request: ClaimRequest, until: int, rate: Rate
    ) -> tuple[list[Claim], int]:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            return claims.take_at_rate(db, worker, request, now, max(until, now), rate)

    def overtaken(self, claims: Sequence[Claim]) -> set[int]:
        with self.database.read() as db:
            return lanes.overtaken(db, claims)

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        with self.database.write(synced=False) as db:
            stood = (tx := SqliteTransaction(db, self.clock.now())).complete(outcomes)
        self._wake_for(tx.soonest)
        return stood

    def claimed_by(self, worker: int) -> set[int]:
        with self.database.read() as db:
            return query_json(db, set[int], workers.CLAIMED, (worker,))

    def put_back(self, worker: int, ids: Collection[int]) -> int:
        with self.database.write(synced=False) as db:
            freed, soonest = workers.put_back(db, worker, self.clock.now(), ids)
        self._wake_for(soonest)
        return freed

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        with self.database.write(synced=False) as db:
            values = (lease, as_json(serves), schema.MIGRATIONS.latest)
            worker = db.execute(workers.JOIN, values).lastrowid
            assert worker is not None
            # Before the commit, so that nobody sees this worker while its pipe has no reader.
            self._notifier.remove(worker)
            self._notifier.listen(worker, wake)
        return worker

    def heartbeat(self, worker: int) -> list[WorkerRecord]:
        with self.database.write(synced=False) as db:
            db.execute(workers.BEAT, (worker,))
            return self._worker_records(db)

    def workers(self) -> list[WorkerRecord]:
        with self.database.read() as db:
            return self._worker_records(db)

    def mark_stopping(self, worker: int) -> None:
        with self.database.write(synced=False) as db:
            db.execute(workers.MARK_STOPPING, (worker,))

    def evict(self, record: WorkerRecord) -> int | None:
        with self.database.write(synced=False) as db:
            if not db.execute(workers.EVICT, (record.id, record.beats)).rowcount:
                return None
            if not record.is_stopping:
                db.execute(workers.INTERRUPT, (record.id,))
            freed, soonest = workers.put_back(db, record.id, self.clock.now())
        self._notifier.remove(record.id)
        self._wake_for(soonest)
        return freed

    def leave(self, worker: int) -> int:
        with self.database.write(synced=False) as db:
            db.execute(workers.LEAVE, (worker,))
            freed, soonest = workers.put_back(db, worker, self.clock.now())
        self._notifier.remove(worker)
        self._wake_for(soonest)
        return freed

    def prune(self, limit: int) -> Pruned:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            replaced.forget_finished(db)
            return Pruned.of_all(jobs.prune(db, now, limit), idempotency.prune(db, now, limit))

    def version(self) -> int:
        return self.database.version()

    def settings(self) -> dict[str, str]:
        with self.database.read() as db:
            return query_json(db, dict[str, str], _SETTINGS)

    def set_test_clock(self, clock: Clock | None) -> None:
        self.clock = clock or self._own_clock

    def backup(self, destination: Path) -> None:
        """Write a consistent copy to a new file, while others go on using the store.

        An older store is not migrated first, so that its copy still opens in its own release.
        """
        if not self.version():
            raise StoreError(f"there is no store at {self.location}")
        with self.database.read_as_is() as db:
            backup.copy_to(db, destination)

    def close(self) -> None:
        self.database.close()

    def _reading(self, caller: CallerConnection | None) -> AbstractContextManager[Executor]:
        return caller_transaction.read(self.database, caller) if caller else self.database.read()

    def _worker_records(self, db: Connection) -> list[WorkerRecord]:
        has_exited = self._notifier.has_exited
        return [
            WorkerRecord(id, beats, lease, msgspec.json.decode(serves), has_exited(id))
            for id, beats, lease, serves in db.execute(workers.ALL).fetchall()
        ]

    def _wake_for(self, run_at: int | None, *, is_early: bool = False) -> None:
        if run_at is not None and run_at < self.clock.now() + WAKE_WITHIN:
            self._notifier.notify(is_early=is_early)
