"""A job as users see it."""

from datetime import datetime
from typing import Any, Literal, get_args

import msgspec

State = Literal["scheduled", "paused", "running", "done", "failed", "cancelled"]
IfExists = Literal["error", "keep", "replace", "once"]
Ref = int | str
"""A job's id, or its key."""

STATES: tuple[State, ...] = get_args(State)


class Job(msgspec.Struct, frozen=True, gc=False):
    """A snapshot of one job. Call `app.jobs.get(job.id)` for a newer one.

    `remaining` is the seconds until the next attempt; for a paused or cancelled job, the seconds
    that were left. `attempt` counts the attempts begun, out of `attempts`. `payload` and `result`
    are plain JSON values.
    """

    id: int
    task: str
    url: str | None
    key: str | None
    lane: str | None
    priority: int
    state: State
    payload: Any
    due_at: datetime
    remaining: float
    attempt: int
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    result: Any
    error: str | None


def for_json(job: Job) -> object:
    """What msgspec must encode for the job's times to come out as `rfc3339` writes them."""
    # msgspec writes the same text, and far faster, except that it drops a fraction of zero.
    for moment in (job.due_at, job.created_at, job.started_at, job.finished_at):
        if moment is not None and not moment.microsecond:
            return {
                name: rfc3339(value) if isinstance(value, datetime) else value
                for name, value in msgspec.structs.asdict(job).items()
            }
    return job


def rfc3339(moment: datetime) -> str:
    """Write a UTC time at a fixed width, so that texts sort as their times do."""
    return moment.isoformat("T", "microseconds")[:-6] + "Z"
