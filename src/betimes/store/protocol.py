"""What a store must do. The tests in `tests/store` hold every store to it."""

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


class Transaction(Protocol):
    """One write transaction. What it has read stays as it was, except for running jobs.

    Read in this order: a receipt, settings, jobs.
    """

    @property
    def now(self) -> int: ...

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        """Store each request whole, or give its refusal in its place."""

    def get(self, ref: Ref) -> Record | None: ...

    def get_many(self, ids: Sequence[int]) -> list[Record]:
        """The jobs that still exist, without their payloads, results and errors."""

    def count_that_fit(self, ids: Sequence[int]) -> int:
        """How many of these jobs, from the first, are small enough to change in one transaction."""

    def update(self, records: Sequence[Record]) -> None:
        """Write the fields that a control can change."""

    def delete(self, records: Sequence[Record]) -> None: ...

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        """As `Store.settle`, for jobs that are done or have failed."""

    def receipt(self, key: str) -> StoredResponse | None: ...

    def put_response(self, receipt: StoredResponse) -> None:
        """Add or replace a receipt."""

    def setting(self, name: str) -> str | None: ...

    def put_setting(self, name: str, value: str | None) -> None:
        """Add or replace a value, or with None remove it."""


class Store(Protocol):
    """Each operation is one transaction, safe from any thread, and may raise `StoreError`.

    Those marked *synced* return only when their commit is on disk. Losing any of the others to a
    power cut means at worst that a job runs again. Given a `caller`, an operation is part of the
    caller's transaction instead, and refuses a link to another store.
    """

    clock: Clock
    """The store's time as of the last operation, run on. It never waits, and is never ahead."""
    address: str
    """What opens the same store from any folder. It may hold a password."""
    location: str
    """Where the store is, in a form that is safe to show."""
    stats: Stats
    has_one_writer: bool
    """Whether all writes take turns, so that nothing is gained by making two at once."""

    @property
    def has_connected(self) -> bool:
        """Whether this object has been used."""

    # For callers

    def now(self, caller: CallerConnection | None = None) -> int:
        """The store's time, read afresh."""

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        """As `Transaction.add`, but a locked key is `Contended` with no wait. *Synced.*"""

    def transaction(
        self, caller: CallerConnection | None = None, meanwhile: Callable[[], None] | None = None
    ) -> AbstractContextManager[Transaction]:
        """It commits unless the block raises. *Synced.*

        If it may have to wait for a handler, it calls `meanwhile`, which can raise to give up.
        """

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
        """All scheduled jobs of the next lanes by name, as `Transaction.get_many` gives them.

        It takes whole lanes, until it has about `limit` jobs.
        """

    def await_lane_additions(self) -> None:
        """Wait for the open transactions that have added a job to a lane."""

    def receipt(self, key: str) -> StoredResponse | None: ...

    # For transactional handlers

    def wait_to_write(self, *, leaves_gap: bool = True) -> AbstractContextManager[None]:
        """Wait until a handler may begin to write. The block must last until it has committed."""

    def connect(self, use: Use) -> AbstractContextManager[Any]:
        """A driver's connection, whose transaction commits unless the block raises.

        To write, take a turn first.
        """

    def guard(self, caller: CallerConnection, worker: int) -> AbstractContextManager[None]:
        """Keep a transaction from committing during the block, and raise if it has ended."""

    # For workers

    def next_due(self, until: int) -> dict[str, int]:
        """For each queue that may have a job to claim by `until`, a time no later than its first.

        A job is not to be claimed while it is behind another in its lane, or under a hold.
        """

    def next_due_page(self, until: int, after: str, limit: int) -> dict[str, int]:
        """As `heads`, but of the URL queues only the first `limit` whose names follow `after`.

        Those may include some whose first job is later than `until`.
        """

    def top_priorities(self, queues: Sequence[str], until: int) -> dict[str, int]:
        """For each of these queues that has a job due by `until`, the highest priority of those."""

    def is_held(self, queue: str, until: int) -> bool:
        """Whether every job of a queue that is due by `until` has a task that is under a hold."""

    def claim(self, worker: int, wants: Sequence[ClaimRequest], until: int) -> list[list[Claim]]:
        """For each want, take due jobs by priority, time and id, and then those due by `until`.

        A worker that is not registered gets nothing. If this raises, whatever it may have taken
        is put back by the worker's next `beat`.
        """

    def claim_at_rate(
        self, worker: int, want: ClaimRequest, until: int, rate: Rate
    ) -> tuple[list[Claim], int]:
        """As `claim`, with `run_at` spaced out. Also gives when the rate allows the next start."""

    def overtaken(self, claims: Sequence[Claim]) -> set[int]:
        """The ids of those whose lane now has a waiting job that should go before them."""

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        """Record the outcomes whose claims still stand, and return how many did."""

    def claimed_by(self, worker: int) -> set[int]:
        """The ids of the jobs that are running in a worker."""

    def put_back(self, worker: int, ids: Collection[int]) -> int:
        """Free those of these jobs that a worker has, with no attempt spent, and count them."""

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        """Register a worker, and return its id, which is never reused.

        Until it leaves, `wake` is called from another thread when a job may be due sooner than
        `heads` said. That is a hint: it may be spurious, or missing.
        """

    def heartbeat(self, worker: int) -> list[WorkerRecord]:
        """Count a heartbeat, and return all workers. An evicted one is not among them."""

    def workers(self) -> list[WorkerRecord]: ...

    def evict(self, peer: WorkerRecord) -> int | None:
        """Remove a lost worker, put its jobs back with no attempt spent, and count them.

        A task's job that has now been interrupted twice moves to the task's ALONE queue.
        Does nothing, and returns None, if it has beaten since `peer` was read.
        """

    def leave(self, worker: int) -> int:
        """Remove a worker that joined through this object. Put back and count its jobs."""

    def prune(self, limit: int) -> Pruned:
        """Delete up to `limit` done and cancelled jobs past their `retain`, and as many receipts.

        It takes fewer if they are large.
        """

    # For operators and tests

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Every other operation migrates first."""

    def settings(self) -> dict[str, str]:
        """The store's named values. `store_id` is always among them."""

    def set_test_clock(self, clock: Clock | None) -> None:
        """Make this object take a test's clock for the store's, or with None its own again."""

    def close(self) -> None:
        """Close the connections. They open again on the next operation."""
