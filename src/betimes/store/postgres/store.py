"""The store protocol on PostgreSQL: one transaction for each operation, and every one synced."""

import itertools
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from betimes.model.clock import Clock
from betimes.model.errors import Contended
from betimes.model.job import Ref
from betimes.store import holds
from betimes.store.caller_connection import CallerConnection
from betimes.store.filters import Filter, Search
from betimes.store.idempotency import StoredResponse
from betimes.store.postgres import (
    claims,
    handler_connection,
    idempotency,
    jobs,
    lanes,
    locks,
    next_due,
    presence,
    replaced,
    searches,
    workers,
)
from betimes.store.postgres.address import Address
from betimes.store.postgres.caller_transaction import CallerTransaction, guard
from betimes.store.postgres.connection import Rows
from betimes.store.postgres.database import TIMEOUT_SECONDS, Database, EngineTransaction, Plans
from betimes.store.postgres.notifier import AT_COMMIT, Listener, Notifier
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.postgres.stats import PostgresStats
from betimes.store.postgres.transaction import PostgresTransaction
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
from betimes.store.rules.admission import Answer, Request, jobs_of
from betimes.store.rules.batches import in_parts
from betimes.store.rules.rates import Rate
from betimes.store.rules.routes import Kind
from betimes.store.stats import Stats

SEARCH_TIMEOUT_SECONDS = 12.0

_SETTINGS = Sql("SELECT name, value FROM betimes.settings")()

_claim_numbers = itertools.count(time.time_ns() // 1_000)
"""They start from the time, so they differ even if a failover gives two workers the same id."""


class PostgresStore:
    has_one_writer = False

    def __init__(self, url: str, clock: Clock) -> None:
        self.database = Database(Address(url), clock)
        self.clock = self.database.time.clock
        self.address = url
        self.location = self.database.address.shown
        self.stats: Stats = PostgresStats(self.database)
        self._notifier = Notifier(self.database)
        self._joined: dict[int, tuple[Listener, str]] = {}
        self._claims_in_doubt: list[tuple[int, int]] = []
        """The worker and number of each claim whose answer was lost, for `heartbeat` to undo."""

    @property
    def has_connected(self) -> bool:
        return self.database.is_ready

    def now(self, caller: CallerConnection | None = None) -> int:
        if caller is not None:
            return CallerTransaction(self.database, caller).now
        with self.database.transaction() as transaction:
            transaction.read()
        return transaction.now

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        new = jobs_of(requests)
        has_keys = any(job.key is not None for job in new)
        timeout = TIMEOUT_SECONDS + len(new) / 10_000
        try:
            with self._writing(timeout, waits_for_locks=not has_keys) as tx:
                return tx.add(requests)
        except Contended as error:
            if not has_keys:
                raise
            reason = str(error)
        # A key is locked. Requests that name no key need not fail for that.
        is_plain = [all(job.key is None for job in jobs_of([each])) for each in requests]
        plain = list(itertools.compress(requests, is_plain))
        answers = iter(self.add(plain) if plain else ())
        return [next(answers) if each else Contended(reason) for each in is_plain]

    @contextmanager
    def transaction(
        self, caller: CallerConnection | None = None, while_waiting: WhileWaiting = None
    ) -> Iterator[Transaction]:
        # A connection that is in no transaction has none to join.
        if caller is None or not (caller_tx := CallerTransaction(self.database, caller)).is_open:
            with self._writing(TIMEOUT_SECONDS, waits_for_locks=True) as tx:
                yield tx
        else:
            yield (tx := PostgresTransaction(self.database, caller_tx))
            caller_tx.send(*tx.pending, *[AT_COMMIT] * tx.wakes)

    def get(self, ref: Ref, caller: CallerConnection | None = None) -> Record | None:
        call = jobs.by_ref(ref).read()
        rows = self.database.read(call) if caller is None else self._search(call, caller)
        return Record(*rows[0]) if rows else None

    def page(
        self, where: Filter, before: int, limit: int, caller: CallerConnection | None = None
    ) -> tuple[list[Record], bool]:
        rows = self._search(searches.page(where, before, limit), caller)
        return [Record(*row[:-1]) for row in rows], bool(rows and rows[-1][-1])

    def count(self, where: Filter, caller: CallerConnection | None = None) -> int:
        [(total,)] = self._search(searches.count(where), caller)
        return int(total)

    def find(self, search: Search, caller: CallerConnection | None = None) -> list[tuple[str, int]]:
        return self._search(searches.find(search), caller, plans="indexed")

    def lane_jobs(self, after: str, limit: int) -> list[Record]:
        rows = self._search(lanes.SCHEDULED_AFTER(after=after, limit=limit), None, plans="indexed")
        return list(itertools.starmap(Record, rows))

    def await_lane_additions(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        waited_for = set(self.database.read(lanes.OPEN_ADDITIONS, plans="free"))
        while waited_for:
            if time.monotonic() > deadline:
                raise Contended(
                    "a transaction that has added a job to a lane is still open; try again when it "
                    "has ended"
                )
            time.sleep(0.005)
            waited_for &= set(self.database.read(lanes.OPEN_ADDITIONS, plans="free"))

    def stored_response(self, key: str) -> StoredResponse | None:
        rows = self.database.read(idempotency.by_keys([key]))
        return StoredResponse(*rows[0]) if rows else None

    def wait_to_write(self, *, leaves_gap: bool = True) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def connect(self, use: Use) -> Iterator[Any]:
        # Migrate first. Not for a handler, whose claim did so, and whose pooler may be full.
        if use != "write" and not self.has_connected:
            self.now()
        with self.database.lend() as connection, handler_connection.used_for(use, connection):
            yield connection

    def guard(self, caller: CallerConnection, worker: int) -> AbstractContextManager[None]:
        return guard(self.database, caller, worker)

    def next_due(self, until: int) -> dict[str, int]:
        found = self.next_due_page(until, Kind.URL, MAX_QUEUES)
        return {queue: due_at for queue, due_at in found.items() if due_at <= until}

    def next_due_page(self, until: int, after: str, limit: int) -> dict[str, int]:
        due_by = next_due.DUE_BY(until=until, after=after, limit=limit)
        with self.database.transaction(for_worker=True) as transaction:
            found = transaction.read(due_by, next_due.HOLDS_AND_BACKLOGS)
        rows, [(held, has_hints, has_replaced)] = found
        if has_hints or has_replaced:
            cancels = replaced.CANCEL_WAITING * has_replaced
            *_, [(soonest, has_more)], rows = self._run(*cancels, *lanes.pass_turns(), due_by)
            self._wake_for(0 if has_more else soonest)
        return holds.unheld(dict(rows), held)

    def top_priorities(self, queues: Sequence[str], until: int) -> dict[str, int]:
        call = next_due.TOP_PRIORITIES(queues=texts(queues), until=until)
        return dict(self.database.read(call, for_worker=True))

    def is_held(self, queue: str, until: int) -> bool:
        call = next_due.FIRST_UNHELD(queue=queue, until=until)
        return not self.database.read(call, for_worker=True)

    def claim(self, worker: int, requests: Sequence[ClaimRequest], until: int) -> list[list[Claim]]:
        with self._claiming(worker) as (transaction, number, now):
            calls = [claims.take(worker, number, request, now, until) for request in requests]
            found = zip(transaction.commit(*calls), requests, strict=True)
            return [claims.taken(rows, request, now) for rows, request in found]

    def claim_at_rate(
        self, worker: int, request: ClaimRequest, until: int, rate: Rate
    ) -> tuple[list[Claim], int]:
        with self._claiming(worker) as (transaction, number, now):
            task, until = rate.task, max(until, now)
            _, found = transaction.send(claims.NOTE_RATE(task=task), claims.LOCK_RATE(task=task))
            if not found:
                return [], 0
            request = rate.narrow(request, found[0][0], now, until)
            [rows] = transaction.send(claims.take(worker, number, request, now, until))
            last = rate.space(taken := claims.taken(rows, request, now), found[0][0], until)
            transaction.commit(claims.SET_RATE(task=task, last=last))
        return taken, last + rate.gap

    def overtaken(self, claims: Sequence[Claim]) -> set[int]:
        return {id for (id,) in self.database.read(lanes.overtaken(claims), for_worker=True)}

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        stood = 0
        # Large results go in several transactions, or one might never finish within its time-out.
        for part in in_parts(outcomes, lambda each: len(each.result or each.error or "")):
            try:
                stood += self._complete(part, returns_keys=True)
            except Contended:
                stood += self._complete(part, returns_keys=False)
        return stood

    def _complete(self, outcomes: Sequence[Outcome], *, returns_keys: bool) -> int:
        with self.database.transaction(for_worker=True) as transaction:
            tx = PostgresTransaction(self.database, transaction)
            stood = tx.complete(outcomes, commit=transaction.commit, returns_keys=returns_keys)
        if tx.wakes:
            self._notifier.notify()
        return stood

    def claimed_by(self, worker: int) -> set[int]:
        [(ids,)] = self.database.read(workers.CLAIMED(worker=worker))
        return set(ids)

    def put_back(self, worker: int, ids: Collection[int]) -> int:
        call = workers.PUT_BACK_SOME(worker=worker, ids=numbers(ids))
        freed, *_ = self._run(call, *replaced.CANCEL_WAITING)
        self._wake_for(0 if freed else None)
        return len(freed)

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        name = str(uuid.uuid4())
        presence.announce(name)
        try:
            call = workers.JOIN(lease=lease, presence=name, serves=texts(serves))
            [[(worker,)]] = self._run(call)
        except BaseException:
            presence.remove(name)
            raise
        self._joined[worker] = (Listener(self.database.address, wake), name)
        return int(worker)

    def heartbeat(self, worker: int) -> list[WorkerRecord]:
        in_doubt = self._claims_in_doubt[:]
        undoing = [
            statement(worker=claimant, number=number)
            for claimant, number in in_doubt
            for statement in (workers.VOID, workers.PUT_BACK_VOID)
        ]
        beat = workers.BEAT(worker=worker, presence=self._presence(worker))
        *_, is_registered, rows = self._run(*undoing, beat, workers.ALL)
        del self._claims_in_doubt[: len(in_doubt)]
        return [record for record in _worker_records(rows) if is_registered or record.id != worker]

    def workers(self) -> list[WorkerRecord]:
        return _worker_records(self.database.read(workers.ALL))

    def mark_stopping(self, worker: int) -> None:
        call = workers.MARK_STOPPING(worker=worker, presence=self._presence(worker))
        self.database.run(call, for_worker=True)

    def evict(self, record: WorkerRecord) -> int | None:
        removed, _, freed, *_ = self._run(
            workers.EVICT(worker=record.id, beats=record.beats),
            workers.END_HANDLERS(worker=record.id),
            (workers.PUT_BACK if record.is_stopping else workers.INTERRUPT)(worker=record.id),
            *replaced.CANCEL_WAITING,
        )
        if not removed:
            return None
        presence.remove(removed[0][0])
        self._notifier.notify()
        return len(freed)

    def leave(self, worker: int) -> int:
        _, freed, *_ = self._run(
            workers.LEAVE(worker=worker, presence=self._presence(worker)),
            workers.PUT_BACK(worker=worker),
            *replaced.CANCEL_WAITING,
        )
        if worker in self._joined:
            listener, name = self._joined.pop(worker)
            listener.stop()
            presence.remove(name)
        if freed:
            self._notifier.notify()
        return len(freed)

    def prune(self, limit: int) -> Pruned:
        _, _, *tables = self._run(
            workers.END_STUCK_SESSIONS,
            replaced.FORGET_FINISHED,
            jobs.PRUNE(limit=limit),
            idempotency.PRUNE(limit=limit),
            locks.PRUNE_KEY_USES(limit=limit),
        )
        return Pruned.of_all(*(Pruned(*row) for [row] in tables))

    def version(self) -> int:
        return self.database.version()

    def settings(self) -> dict[str, str]:
        return dict(self.database.read(_SETTINGS))

    def set_test_clock(self, clock: Clock | None) -> None:
        self.database.time.test_clock = clock

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def _writing(self, timeout: float, *, waits_for_locks: bool) -> Iterator[PostgresTransaction]:
        with self.database.transaction(timeout=timeout) as transaction:
            tx = PostgresTransaction(self.database, transaction, waits_for_locks=waits_for_locks)
            yield tx
            transaction.commit(*tx.pending)
        if tx.wakes:
            self._notifier.notify()

    @contextmanager
    def _claiming(self, worker: int) -> Iterator[tuple[EngineTransaction, int, int]]:
        """A transaction, the number of its claims, and the time."""
        number = next(_claim_numbers)
        try:
            with self.database.transaction(for_worker=True) as transaction:
                yield transaction, number, self.clock.now()
        except BaseException:
            # It may have been committed, or may yet be, and nobody else frees a live worker's jobs.
            self._claims_in_doubt.append((worker, number))
            raise

    def _run(self, *calls: Call) -> list[Rows]:
        """A whole transaction on one of the worker's connections."""
        return self.database.run(*calls, for_worker=True)

    def _presence(self, worker: int) -> str | None:
        return self._joined[worker][1] if worker in self._joined else None

    def _search(
        self, call: Call, caller: CallerConnection | None, *, plans: Plans = "free"
    ) -> Rows:
        if caller is None:
            return self.database.read(call, timeout=SEARCH_TIMEOUT_SECONDS, plans=plans)
        return CallerTransaction(self.database, caller).send(call)[0]

    def _wake_for(self, run_at: int | None) -> None:
        if run_at is not None and run_at < self.clock.now() + WAKE_WITHIN:
            self._notifier.notify()


def _worker_records(rows: Rows) -> list[WorkerRecord]:
    return [
        WorkerRecord(id, beats, lease, serves, presence.has_exited(name))
        for id, beats, lease, serves, name in rows
    ]
