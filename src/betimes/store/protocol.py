"""What a store must do, by who calls it. The tests in `tests/store` hold every store to it.

Each operation is one transaction, is safe from any thread, and may raise `StoreError`. Those marked
*synced* return only when their commit is on disk. Losing any other to a power cut means at worst
that a job runs again. Given a `caller`, an operation is part of the transaction on that connection
instead, and refuses a connection to another database.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from betimes.model.clock import Clock
from betimes.model.job import Ref
from betimes.store.caller_connection import CallerConnection
from betimes.store.filters import Filter, Search
from betimes.store.idempotency import StoredResponse
from betimes.store.records import Claim, ClaimRequest, Outcome, Pruned, Record, WorkerRecord
from betimes.store.rules.admission import Answer, Request
from betimes.store.rules.rates import Rate
from betimes.store.stats import Stats

Use = Literal["read", "write", "synced"]
WhileWaiting = Callable[[], None] | None
"""Called now and then during a wait for a handler's lock. It can raise to give up."""


class Transaction(Protocol):
    """One write transaction. What it has read stays as it was, except for running jobs.

    Reading takes locks, so to avoid deadlocks read a stored response, then settings, then jobs.
    """

    @property
    def now(self) -> int: ...

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        """Store each request whole, or give its refusal in its place."""

    def get(self, ref: Ref) -> Record | None: ...

    def get_many(self, ids: Sequence[int]) -> list[Record]:
        """The jobs that still exist, as outlines: without their payloads, results and errors."""

    def count_that_fit(self, ids: Sequence[int]) -> int:
        """How many of these jobs, from the first, are small enough to change in one transaction."""

    def update(self, records: Sequence[Record]) -> None:
        """Write the fields that a control can change."""

    def delete(self, records: Sequence[Record]) -> None: ...

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        """As `WorkerStore.complete`."""

    def stored_response(self, key: str) -> StoredResponse | None: ...

    def put_stored_response(self, response: StoredResponse) -> None:
        """Add or replace the response for an idempotency key."""

    def setting(self, name: str) -> str | None: ...

    def put_setting(self, name: str, value: str | None) -> None:
        """Add or replace a value, or with None remove it."""


class BaseStore(Protocol):
    """What everyone needs: the time, the settings and a transaction."""

    clock: Clock
    """The store's time, estimated from the last operation. It never waits, and is never ahead."""
    location: str
    """Where the store is, in a form that is safe to show."""

    def now(self, caller: CallerConnection | None = None) -> int:
        """The store's time, read afresh."""

    def settings(self) -> dict[str, str]:
        """The store's named values. `store_id` is always among them."""

    def transaction(
        self, caller: CallerConnection | None = None, while_waiting: WhileWaiting = None
    ) -> AbstractContextManager[Transaction]:
        """It commits unless the block raises. *Synced.*"""


class JobStore(BaseStore, Protocol):
    """For those who add, find and control jobs."""

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        """As `Transaction.add`, but a locked key is `Contended` with no wait. *Synced.*"""

    def get(self, ref: Ref, caller: CallerConnection | None = None) -> Record | None: ...

    def page(
        self, where: Filter, before: int, limit: int, caller: CallerConnection | None = None
    ) -> tuple[list[Record], bool]:
        """Matching jobs with ids below `before`, newest first, and whether there are more.

        A page of large jobs is cut short of `limit`.
        """

    def count(self, where: Filter, caller: CallerConnection | None = None) -> int: ...

    def find(self, search: Search, caller: CallerConnection | None = None) -> list[tuple[str, int]]:
        """The next jobs of a search, each as the `key` and the `id` from which to go on."""

    def lane_jobs(self, after: str, limit: int) -> list[Record]:
        """Outlines of all scheduled jobs in the lanes whose names follow `after`, about `limit`."""

    def await_lane_additions(self) -> None:
        """Wait for the open transactions that have added a job to a lane."""

    def stored_response(self, key: str) -> StoredResponse | None: ...


class HandlerStore(BaseStore, Protocol):
    """For users' own SQL: transactional handlers, and `App.transaction`."""

    def wait_to_write(self, *, leaves_gap: bool = True) -> AbstractContextManager[None]:
        """Wait until a handler may begin to write. The block must last until it has committed."""

    def connect(self, use: Use) -> AbstractContextManager[Any]:
        """A driver's connection that commits unless the block raises. Writers `wait_to_write`."""

    def guard(self, caller: CallerConnection, worker: int) -> AbstractContextManager[None]:
        """Keep a transaction from committing during the block, and raise if it has ended."""


class WorkerStore(BaseStore, Protocol):
    """For workers: claiming and completing jobs, and the register of who is alive."""

    has_one_writer: bool
    """Whether only one write can run at a time, so that nothing is gained by making two at once."""

    def next_due(self, until: int) -> dict[str, int]:
        """For each queue that may have a job to claim by `until`, a time no later than its first.

        A job is not to be claimed while it is behind another in its lane, or under a hold.
        """

    def next_due_page(self, until: int, after: str, limit: int) -> dict[str, int]:
        """As `next_due`, but of the URL queues only the first `limit` whose names follow `after`.

        Those may include some whose first job is later than `until`.
        """

    def top_priorities(self, queues: Sequence[str], until: int) -> dict[str, int]:
        """For each of these queues that has a job due by `until`, the highest priority of those."""

    def is_held(self, queue: str, until: int) -> bool:
        """Whether every job of a queue that is due by `until` has a task that is under a hold."""

    def claim(self, worker: int, requests: Sequence[ClaimRequest], until: int) -> list[list[Claim]]:
        """For each request, take due jobs by priority, time and id, and then those due by `until`.

        A worker that is not registered gets nothing. If this raises, whatever it may have taken
        is put back by the worker's next `heartbeat`.
        """

    def claim_at_rate(
        self, worker: int, request: ClaimRequest, until: int, rate: Rate
    ) -> tuple[list[Claim], int]:
        """As `claim`, with `run_at` spaced out. Also gives when the rate allows the next start."""

    def overtaken(self, claims: Sequence[Claim]) -> set[int]:
        """The ids of those whose lane now has a waiting job that should go before them."""

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        """Record and count the outcomes whose claims still stand. `completion` adds follow-ups."""

    def claimed_by(self, worker: int) -> set[int]:
        """The ids of the jobs that are running in a worker."""

    def put_back(self, worker: int, ids: Collection[int]) -> int:
        """Free those of these jobs that a worker has, with no attempt spent, and count them."""

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        """Register a worker, and return its id, which is never reused.

        Until it leaves, `wake` is called from another thread when a job may be due sooner than
        `next_due` said. That is a hint: it may be spurious, or missing.
        """

    def heartbeat(self, worker: int) -> list[WorkerRecord]:
        """Count a heartbeat, and return all workers. An evicted one is not among them."""

    def workers(self) -> list[WorkerRecord]: ...

    def mark_stopping(self, worker: int) -> None:
        """Note that a worker was told to stop, so that its eviction counts as no interruption."""

    def evict(self, record: WorkerRecord) -> int | None:
        """Remove a lost worker, put its jobs back with no attempt spent, and count them.

        A task's job that has now been interrupted twice moves to the task's ISOLATED queue.
        Does nothing, and returns None, if the worker has had a heartbeat since `record` was read.
        """

    def leave(self, worker: int) -> int:
        """Remove a worker that joined through this object. Put back and count its jobs."""

    def prune(self, limit: int) -> Pruned:
        """Delete up to `limit` expired jobs, and as many stored responses; fewer if large."""


class AdminStore(BaseStore, Protocol):
    """For whoever opens, watches or tests a store."""

    address: str
    """What opens the same store from any folder. It may hold a password."""
    stats: Stats

    @property
    def has_connected(self) -> bool:
        """Whether this object has been used."""

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Every other operation migrates first."""

    def set_test_clock(self, clock: Clock | None) -> None:
        """Make this object take a test's clock for the store's, or with None its own again."""

    def close(self) -> None:
        """Close the connections. They open again on the next operation."""


class Store(JobStore, HandlerStore, WorkerStore, AdminStore, Protocol):
    """A whole store. A function should ask only for the part that it uses."""
