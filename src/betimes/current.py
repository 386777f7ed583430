"""What a handler can learn about the job that it is running."""

from contextvars import ContextVar
from datetime import datetime

import msgspec

from betimes.store import Claim
from betimes.times import to_datetime

running: ContextVar[Claim] = ContextVar("betimes.running")


class CurrentJob(msgspec.Struct, frozen=True):
    """The running job. `attempt` starts at 1, and `due_at` is the same on every attempt."""

    id: int
    key: str | None
    lane: str | None
    due_at: datetime
    attempt: int


def current_job() -> CurrentJob:
    """The job that this handler is running. Raises RuntimeError anywhere else."""
    claim = running.get(None)
    if claim is None:
        raise RuntimeError("current_job() works only in a handler that a worker is running")
    return CurrentJob(claim.id, claim.key, None, to_datetime(claim.due_at), claim.attempt)
