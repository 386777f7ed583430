"""Reading jobs. A read is part of the caller's transaction, or of a transactional handler's."""

from typing import Any

from msgspec.structs import replace

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.client.job_options import check_integer, check_name
from betimes.model.errors import InvalidJob, JobNotFound, shown
from betimes.model.job import STATES, Ref
from betimes.store import Filter, Record
from betimes.store.filters import FullFilter, Search
from betimes.store.records import MAX_ID
from betimes.store.rules import routes
from betimes.store.rules.routes import Kind, Route
from betimes.store.serving import unserved
from betimes.store.stats import Matches

MAX_PAGE = 1_000

RETRYING = "retrying"
SEARCH_STATES = (STATES[0], RETRYING, *STATES[1:])


def now(client: Client, connection: Connection = None) -> int:
    """The store's time, read afresh."""
    return client.store.now(client.caller_connection(connection, writes=False))


def find(client: Client, ref: Ref, connection: Connection = None) -> Record | None:
    return client.store.get(ref, client.caller_connection(connection, writes=False))


def get(client: Client, ref: Ref, connection: Connection = None) -> Record:
    if (record := find(client, check_ref(ref), connection)) is None:
        raise not_found(ref)
    return record


def page(
    client: Client, where: Filter, limit: int, cursor: int | None, connection: Connection = None
) -> tuple[list[Record], int | None]:
    """One page of bounded size, newest first, and the cursor of the next if there is one."""
    check_integer("limit", limit, 1, MAX_PAGE)
    before = MAX_ID if cursor is None else check_integer("cursor", cursor, 1, MAX_ID)
    caller = client.caller_connection(connection, writes=False)
    records, has_more = client.store.page(where, before, limit, caller)
    return records, records[-1].id if has_more else None


def count(client: Client, where: Filter, connection: Connection = None) -> int:
    return client.store.count(where, client.caller_connection(connection, writes=False))


def count_up_to(client: Client, where: FullFilter, limit: int) -> Matches:
    return client.store.stats.matches(where, limit)


def oldest(client: Client, where: Filter, connection: Connection = None) -> Record | None:
    """The first that was added of the scheduled and running jobs that match."""
    search = Search(where, ("scheduled", "running"), MAX_ID, "", 0, 1)
    while found := client.store.find(search, client.caller_connection(connection, writes=False)):
        if record := find(client, found[0][1], connection):
            return record
    return None


def unserved_queues(client: Client) -> list[str]:
    """In words, each queue that has waiting jobs and no live worker to run them."""
    return [routes.describe(queue) for queue in unserved(client.store, MAX_ID)]


def check_ref(ref: Ref) -> Ref:
    if isinstance(ref, str):
        return check_name("key", ref)
    if not isinstance(ref, int) or isinstance(ref, bool):
        raise InvalidJob(f"a job is named by its id (int) or its key (str), not {shown(ref)}")
    if not 0 < ref <= MAX_ID:
        raise not_found(ref)
    return ref


def not_found(ref: Ref) -> JobNotFound:
    if isinstance(ref, int):
        return JobNotFound(f"no job has the id {shown(ref)}")
    return JobNotFound(f"no job has the key {shown(ref)}{'; an id is an int' * ref.isdigit()}")


def check_filter(**fields: Any) -> Filter:
    where = Filter(**fields)
    for field in ("key", "key_prefix", "task", "lane"):
        if (name := getattr(where, field)) is not None:
            check_name(field, name)
    if where.state is not None and where.state not in STATES:
        raise InvalidJob(f"state must be one of {', '.join(STATES)}, not {shown(where.state)}")
    return where


def check_search(
    key: str | None = None,
    lane: str | None = None,
    task: str | None = None,
    state: str | None = None,
    queue: str | None = None,
    error: str | None = None,
) -> FullFilter:
    """A filter that can also choose a queue and retrying jobs. `key` and `error` are prefixes."""
    if state not in (None, *SEARCH_STATES):
        raise InvalidJob(f"state must be one of {', '.join(SEARCH_STATES)}, not {shown(state)}")
    for name, text in (("queue", queue), ("error", error)):
        if text and "\0" in text:
            raise InvalidJob(f"{name} must not hold NUL: {shown(text)}")
    queues: tuple[str, ...] | None = None
    if queue is not None:
        route, queues = _check_queue(queue), (queue,)
        if route.kind is Kind.TASK:
            # Naming the task narrows nothing, but the stores have an index of tasks.
            task, queues = task or route.name, routes.task_queues(route.name)
    is_retrying = state == RETRYING
    where = check_filter(
        key_prefix=key, lane=lane, task=task, state="scheduled" if is_retrying else state
    )
    return replace(FullFilter.of(where), queues=queues, is_retrying=is_retrying, error_prefix=error)


def _check_queue(queue: str) -> Route:
    try:
        return Route.of(queue)
    except ValueError:
        raise InvalidJob(
            f"queue must start with one of {' '.join(Kind)}, not {shown(queue)}"
        ) from None
