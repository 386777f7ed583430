"""A job as users see it."""

from datetime import datetime
from typing import Any, Literal, get_args

import msgspec

State = Literal["scheduled", "paused", "running", "done", "failed", "cancelled"]
IfExists = Literal["error", "keep", "replace", "once"]
Ref = int | str
"""A job's id, or its key."""

STATES: tuple[State, ...] = get_args(State)


class Job(msgspec.Struct, frozen=True):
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

    def as_json(self) -> dict[str, Any]:
        """The job as the HTTP API shows it: a dict of plain JSON values."""
        fields = msgspec.structs.asdict(self)
        for name in ("due_at", "created_at", "started_at", "finished_at"):
            if fields[name] is not None:
                fields[name] = rfc3339(fields[name])
        return fields


def rfc3339(moment: datetime) -> str:
    """Write a UTC time at a fixed width, so that texts sort as their times do."""
    return moment.isoformat("T", "microseconds")[:-6] + "Z"
