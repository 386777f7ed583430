"""The one path by which a front changes the store.

An operation checks its arguments and returns a `Write`. The front passes that to `run`, or to
`run_once` if the request has an idempotency key. New jobs go through `add_each` instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.store import (
    Accepted,
    CallerConnection,
    IdempotentAdd,
    IdempotentCall,
    JobStore,
    NewJob,
    Record,
    StoredResponse,
    Transaction,
    apply,
)
from betimes.store.idempotency import UNDER_WAY

T = TypeVar("T")

Addition = tuple[Sequence[NewJob], IdempotentCall[list[Accepted]] | None]
"""Jobs to store together, and the idempotency key of their request if it has one."""


class Write(Protocol[T]):
    def run(self, store: JobStore, caller: CallerConnection | None, /) -> T: ...

    def run_once(self, store: JobStore, call: IdempotentCall[T], /) -> StoredResponse: ...


@dataclass(frozen=True)
class InOneTransaction(Generic[T]):
    """The usual `Write`: a function of a transaction."""

    action: Callable[[Transaction], T]

    def run(self, store: JobStore, caller: CallerConnection | None) -> T:
        with store.transaction(caller) as tx:
            return self.action(tx)

    def run_once(self, store: JobStore, call: IdempotentCall[T]) -> StoredResponse:
        with store.transaction() as tx:
            return apply.at_most_once(tx, call, lambda: self.action(tx))


def run(client: Client, write: Write[T], caller: CallerConnection | None = None) -> T:
    """Make a change, as part of the caller's transaction if there is one."""
    if caller is None:
        _refuse_deadlock(client)
    return write.run(client.store, caller)


def run_once(client: Client, write: Write[T], call: IdempotentCall[T]) -> StoredResponse:
    """Make a change unless its key has been used, and return the response stored under that key."""
    return write.run_once(client.store, call)


def finished_response(client: Client, key: str) -> StoredResponse | None:
    response = client.store.stored_response(key)
    return response if response and response.status != UNDER_WAY else None


def add_each(
    client: Client, additions: Sequence[Addition], *, alone: bool
) -> Sequence[list[Accepted] | StoredResponse | Exception]:
    """Store each addition whole, or give its error in its place.

    They share a commit with other callers, and one that meets a locked key is `Contended`. With
    `alone` they have a transaction of their own, which waits for the key.
    """
    requests = [jobs if call is None else IdempotentAdd(jobs, call) for jobs, call in additions]
    commits = client.commits
    return commits.add_each_unbatched(requests) if alone else commits.add_each(requests)


def add_in(client: Client, job: NewJob, connection: Connection) -> Record:
    """Store one job in the caller's transaction, and return all its stored fields."""
    caller = client.caller_connection(connection, writes=True)
    return client.commits.add_unbatched([job], caller)[0].record


@contextmanager
def transaction(client: Client, *, read_only: bool) -> Iterator[Connection]:
    """A driver's connection to the store's database, for the user's own tables."""
    store = client.store
    with ExitStack() as stack:
        if not read_only:
            _refuse_deadlock(client)
            stack.enter_context(store.wait_to_write(leaves_gap=False))
        yield stack.enter_context(store.connect("read" if read_only else "synced"))


def _refuse_deadlock(client: Client) -> None:
    """Call before a write that does not join a transactional handler's transaction."""
    if client.store.has_one_writer and client.caller_connection(None, writes=False):
        raise RuntimeError(
            "this needs a transaction of its own, and the handler's has SQLite's one write lock, "
            "so it would wait for itself; call it before the handler's first write"
        )
