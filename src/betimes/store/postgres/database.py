"""Transactions that end in bounded time, whatever becomes of the server or of this process.

Nothing is set for a whole session, and nothing is prepared behind a pooler, so PgBouncer works.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

import psycopg

from betimes.model.clock import Clock
from betimes.model.errors import Contended, StoreBusy, StoreError
from betimes.store.caller_connection import Endpoint
from betimes.store.postgres import schema
from betimes.store.postgres.address import Address
from betimes.store.postgres.clock import DatabaseClock
from betimes.store.postgres.connection import Connection, Rows
from betimes.store.postgres.handler_connection import HandlerConnection
from betimes.store.postgres.pool import Pool
from betimes.store.postgres.sql import FORCE_SYNC, TAG, Call, Sql
from betimes.store.transient_errors import is_transient

T = TypeVar("T")

TIMEOUT_SECONDS = 5.0
"""The limit for a round trip. The server's is 1 s less, so that its own error arrives first.

It ends a silent client 2 s sooner, so that whoever waits for that client's locks gets them in time.
"""

CALLER_CONNECTIONS = 8
WORKER_CONNECTIONS = 5
"""A worker's own connections. They are apart, so that busy handlers cannot starve a heartbeat."""
HANDLER_CONNECTIONS = 32

Plans = Literal["kept", "indexed", "free"]
"""Planning is most of a routine statement's cost, so its plan is kept, whatever the values.

A search is planned for its values: held to the indexes, or free to scan.
"""

_BEGIN = Sql("BEGIN ISOLATION LEVEL READ COMMITTED")()
_COMMIT = Sql("COMMIT")()
_ROLLBACK = Sql("ROLLBACK")()
_NOW = Sql("SELECT betimes.now()")()

# A queue's size swings faster than its statistics follow, so plans are held to the indexes.
_SETTINGS = Sql(f"""
SELECT set_config('statement_timeout', $statement, true),
    set_config('idle_in_transaction_session_timeout', $idle, true),
    set_config('enable_seqscan', $scans, true),
    set_config('enable_bitmapscan', $scans, true),
    set_config('plan_cache_mode', $caching, true),
    set_config('jit', 'off', true), {FORCE_SYNC}
""")

SLOW_SESSIONS = f"""
betimes.own_sessions()
WHERE starts_with(query, '{TAG}') AND query_start < clock_timestamp() - interval '3 s'
"""

_STALLED_COMMITS = Sql(f"SELECT count(*) FROM {SLOW_SESSIONS} AND wait_event = 'SyncRep'")()


class EngineTransaction:
    def __init__(
        self,
        connection: Connection,
        clock: DatabaseClock,
        deadline: float,
        timeout: float,
        plans: Plans,
        before_commit: Callable[["EngineTransaction"], None],
    ) -> None:
        self.now = 0
        """The database's time at the end of the last round trip."""
        self.is_in_doubt = False
        self._connection = connection
        self._clock = clock
        self._before_commit = before_commit
        self._first_deadline = deadline
        self._timeout = timeout
        statement, idle = round((timeout - 1) * 1000), round((timeout - 2) * 1000)
        self._prepares = plans == "kept" and not connection.is_pooled(deadline)
        caching = "force_generic_plan" if self._prepares else "force_custom_plan"
        settings = _SETTINGS(statement=statement, idle=idle, scans=plans == "free", caching=caching)
        self._opening = [_BEGIN, settings, *connection.expire_plans()]

    def send(self, *calls: Call) -> list[Rows]:
        """Run statements in one round trip, and return the rows of each."""
        opening, self._opening = self._opening, []
        deadline = self._first_deadline if opening else time.monotonic() + self._timeout
        sent_at = self._clock.monotonic()
        *results, [(reading,)] = self._connection.exchange(
            [*opening, *calls, _NOW], deadline, prepares=self._prepares
        )
        self.now = self._clock.note(reading, sent_at, self._clock.monotonic())
        return results[len(opening) :]

    def read(self, *calls: Call) -> list[Rows]:
        """As `send`, and end a transaction that has changed nothing."""
        return self.send(*calls, _COMMIT)[:-1]

    def commit(self, *calls: Call) -> list[Rows]:
        """As `send`, and commit in the same round trip."""
        self._before_commit(self)
        self.is_in_doubt = True
        return self.read(*calls)


class Database:
    def __init__(self, address: Address, clock: Clock) -> None:
        self.address = address
        self.time = DatabaseClock(clock)
        self.is_ready = False
        self.identity: tuple[str, ...] = ()
        """The database's name and its server's start time. A caller's connection must match."""
        self._may_be_stalled = True
        """Whether commits may be waiting for a synchronous standby. Until asked, they may."""
        self._caller_pool = Pool(partial(Connection, address), CALLER_CONNECTIONS)
        self._worker_pool = Pool(partial(Connection, address), WORKER_CONNECTIONS)
        self._handler_pool = Pool(partial(HandlerConnection, address), HANDLER_CONNECTIONS)

    @contextmanager
    def transaction(
        self, *, for_worker: bool = False, timeout: float = TIMEOUT_SECONDS, plans: Plans = "kept"
    ) -> Iterator[EngineTransaction]:
        """Unless the block commits, it is rolled back."""
        deadline = time.monotonic() + timeout
        pool, transaction = self._worker_pool if for_worker else self._caller_pool, None
        try:
            with pool.borrow(deadline) as connection:
                if not self.is_ready:
                    if schema.prepare(connection, self.address.shown, deadline):
                        deadline = time.monotonic() + timeout
                    self.is_ready = True
                transaction = EngineTransaction(
                    connection, self.time, deadline, timeout, plans, self._check_standby
                )
                try:
                    yield transaction
                finally:
                    if connection.is_usable and connection.is_in_transaction:
                        with suppress(psycopg.Error, TimeoutError):
                            connection.exchange([_ROLLBACK], time.monotonic() + 1)
        except (psycopg.Error, TimeoutError) as error:
            self._may_be_stalled |= isinstance(error, TimeoutError)
            failure = self._translate(error, bool(transaction and transaction.is_in_doubt))
        else:
            return
        # Raised outside `except`, so as not to chain psycopg's error, which holds the password.
        raise failure

    @contextmanager
    def lend(self) -> Iterator[psycopg.Connection[Any]]:
        """A handler's transaction. Errors in the block are raised as they are."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with ExitStack() as stack:
            try:
                lent = stack.enter_context(self._handler_pool.borrow(deadline))
            except (psycopg.Error, TimeoutError) as error:
                failure = self._translate(error, is_in_doubt=False)
            else:
                try:
                    yield lent.driver
                except BaseException:
                    with suppress(psycopg.Error):
                        lent.end(commits=False)
                    raise
                return lent.end(commits=True)
        raise failure

    def run(self, *calls: Call, for_worker: bool = False) -> list[Rows]:
        """A whole transaction in one round trip."""
        with self.transaction(for_worker=for_worker) as transaction:
            return transaction.commit(*calls)

    def read(
        self,
        call: Call,
        *,
        for_worker: bool = False,
        timeout: float = TIMEOUT_SECONDS,
        plans: Plans = "kept",
    ) -> Rows:
        with self.transaction(for_worker=for_worker, timeout=timeout, plans=plans) as transaction:
            return transaction.read(call)[0]

    def hint(self, call: Call) -> None:
        """Run a statement that may fail or be lost, and for which nobody should wait long."""
        with suppress(StoreError):
            self._use(lambda connection, deadline: connection.exchange([call], deadline), timeout=1)

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Unlike all else, this never migrates."""
        where = self.address.shown
        return self._use(lambda connection, deadline: schema.version(connection, where, deadline))

    def is_connected_to(self, endpoint: Endpoint) -> bool:
        """Whether the store's URL leads to this host, port and database."""
        return self._use(lambda connection, _: connection.is_connected_to(endpoint))

    def close(self) -> None:
        self._caller_pool.close()
        self._worker_pool.close()
        self._handler_pool.close()

    def _use(self, act: Callable[[Connection, float], T], timeout: float = TIMEOUT_SECONDS) -> T:
        """Call `act` with a connection and a deadline, in no transaction and with no migration."""
        try:
            with self._caller_pool.borrow(deadline := time.monotonic() + timeout) as connection:
                return act(connection, deadline)
        except (psycopg.Error, TimeoutError) as error:
            failure = self._translate(error, is_in_doubt=False)
        raise failure

    def _check_standby(self, transaction: EngineTransaction) -> None:
        """Refuse to commit while earlier commits are stuck waiting for a synchronous standby.

        Each keeps its session after its client gives up, so more would use up the connections.
        Ending those sessions would make their changes visible with no standby having them.
        """
        if self._may_be_stalled:
            [[(stalled,)]] = transaction.send(_STALLED_COMMITS)
            if stalled:
                raise StoreBusy(
                    f"the store {self.address.shown} is unavailable: its commits are waiting for a "
                    "synchronous standby; nothing was changed, so try again"
                )
            self._may_be_stalled = False

    def _translate(self, error: psycopg.Error | TimeoutError, is_in_doubt: bool) -> StoreError:
        where = self.address.shown
        if isinstance(error, TimeoutError):
            code, reason = "08", "it did not answer in time"
        else:
            code = error.sqlstate or "08"
            reason = " ".join((error.diag.message_primary or str(error)).split())
        if not is_transient(error):
            return StoreError(f"cannot use the store {where}: {reason}")
        if code == "55P03":
            return Contended(f"the store {where} is busy: {reason}")
        if code == "57014":
            reason += ". If it waits for your own open transaction, pass that as connection="
        doubt = "; the change may or may not have been made"
        return StoreBusy(
            f"the store {where} is unavailable: {reason}"
            + doubt * (is_in_doubt and code.startswith(("08", "57P", "58")))
        )
