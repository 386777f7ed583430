"""What a store must do. `tests/store/test_conformance.py` holds every store to it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from betimes.clock import Clock
from betimes.job import Ref
from betimes.store.admission import Answer, Request
from betimes.store.controls import Control
from betimes.store.receipts import Once, Receipt
from betimes.store.records import Claim, Filter, Outcome, Peer, Record, Want


class Store(Protocol):
    """Each operation is one transaction, safe from any thread, and may raise `StoreError`.

    Those marked *synced* return only when their commit is on disk. Losing any of the others to a
    power cut means at worst that a job runs again.
    """

    clock: Clock
    """The store's time as of the last operation, run on. It never waits, and is never ahead."""
    address: str
    """What opens the same store from any folder. It may hold a password."""
    location: str
    """Where the store is, in a form that is safe to show."""

    @property
    def has_connected(self) -> bool:
        """Whether this object has been used."""

    # For callers

    def now(self) -> int:
        """The store's time, read afresh."""

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        """Store each request whole, or give its refusal in its place. *Synced.*"""

    def get(self, ref: Ref) -> Record | None: ...

    def page(self, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
        """Matching jobs with ids below `before`, newest first, and whether there are more.

        A page of large jobs is cut short of `limit`.
        """

    def count(self, where: Filter) -> int: ...

    def change(self, ref: Ref, control: Control) -> Record | None:
        """Apply a control, and return the job as changed, or as it was if deleted. *Synced.*"""

    def change_once(self, ref: Ref, control: Control, once: Once[Record | None]) -> Receipt:
        """As `change`, unless the request has a receipt already. *Synced.*"""

    def receipt(self, key: str) -> Receipt | None: ...

    # For workers

    def heads(self, until: int) -> dict[str, int]:
        """For each queue that may have a job due by `until`, a time no later than its first."""

    def claim(self, worker: int, wants: Sequence[Want], until: int) -> list[list[Claim]]:
        """For each want, take due jobs by priority, time and id, and then those due by `until`.

        A worker that is not registered gets nothing. If this raises, whatever it may have taken
        is put back by the worker's next `beat`.
        """

    def settle(self, outcomes: Sequence[Outcome]) -> int:
        """Record the outcomes whose claims still stand, and return how many did."""

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        """Register a worker, and return its id, which is never reused.

        Until it leaves, `wake` is called from another thread when a job may be due sooner than
        `heads` said. That is a hint: it may be spurious, or missing.
        """

    def beat(self, worker: int) -> list[Peer]:
        """Count a heartbeat, and return all workers. An evicted one is not among them."""

    def peers(self) -> list[Peer]: ...

    def evict(self, peer: Peer) -> int | None:
        """Remove a lost worker, put its jobs back with no attempt spent, and count them.

        A task's job that has now been interrupted twice moves to the task's ALONE queue.
        Does nothing, and returns None, if it has beaten since `peer` was read.
        """

    def leave(self, worker: int) -> int:
        """Remove a worker that joined through this object. Put back and count its jobs."""

    def prune(self, limit: int) -> int:
        """Delete up to `limit` done and cancelled jobs past their `retain`, and as many receipts.

        Returns the larger of the two counts.
        """

    # For operators

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Every other operation migrates first."""

    def settings(self) -> dict[str, str]:
        """The store's named values. `store_id` is always among them."""

    def update_setting(self, name: str, update: Callable[[str | None], str]) -> str:
        """Replace a value by a function of it, and return the new one. *Synced.*"""

    def close(self) -> None:
        """Close the connections. They open again on the next operation."""
