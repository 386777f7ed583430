"""What a handler can learn about the job that it is running."""

from datetime import datetime

import msgspec

from betimes.client.attempt import current_attempt
from betimes.client.connections import Connection
from betimes.model.times import to_datetime


class CurrentJob(msgspec.Struct, frozen=True):
    """The running job. `attempt` starts at 1, and `due_at` is the same on every attempt."""

    id: int
    key: str | None
    lane: str | None
    due_at: datetime
    attempt: int


def current_job() -> CurrentJob:
    """The job that this handler is running. Raises RuntimeError anywhere else."""
    if (attempt := current_attempt.get()) is None or attempt.is_batch:
        raise RuntimeError("current_job() works only in a handler that a worker is running")
    [claim] = attempt.claims
    return CurrentJob(claim.id, claim.key, claim.lane, to_datetime(claim.due_at), claim.attempt)


def current_connection() -> Connection:
    """The connection whose writes commit with this job's completion, and so happen exactly once.

    The first call opens the transaction, so do slow work before it. It is a `sqlite3` or psycopg
    connection, or the session or connection of the task's own `transactional` function.
    """
    if (attempt := current_attempt.get()) is None or attempt.transaction is None:
        raise RuntimeError("current_connection() works only in a job of a transactional task")
    return attempt.transaction.connection()
