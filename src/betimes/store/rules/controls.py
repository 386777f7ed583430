"""Controls such as cancel and pause, as pure functions that a store applies to a locked record."""

from collections.abc import Callable

from msgspec.structs import replace

from betimes.model.errors import InvalidJob, TooLate, WrongState
from betimes.model.job import State
from betimes.model.times import MAX_DELAY
from betimes.store.records import Record

CHANGES = ("state", "holds_key", "due_at", "run_at", "frozen", "attempt", "started_at",
           "finished_at", "keeps_turn", "set_at")  # fmt: skip
"""The fields of a record that a control can change."""

Control = Callable[[Record, int], Record | None]
"""From a record and the time to the changed record, or None to delete it."""

APPLIES_TO: dict[str, tuple[State, ...]] = {
    "cancel": ("scheduled", "paused"),
    "reschedule": ("scheduled", "paused"),
    "pause": ("scheduled",),
    "resume": ("paused",),
    "retry": ("failed",),
    "delete": ("scheduled", "paused", "done", "failed", "cancelled"),
}


def cancel(record: Record, now: int) -> Record:
    _require("cancel", record, now)
    return replace(
        record, state="cancelled", holds_key=False, frozen=record.remaining(now), finished_at=now
    )


def pause(record: Record, now: int) -> Record:
    _require("pause", record, now)
    return replace(record, state="paused", frozen=record.countdown(now), keeps_turn=False)


def resume(record: Record, now: int) -> Record:
    _require("resume", record, now)
    run_at = now + record.countdown(now)
    due_at = record.due_at + (0 if record.attempt else run_at - record.run_at)
    return replace(record, state="scheduled", frozen=None, run_at=run_at, due_at=due_at, set_at=now)


def retry(record: Record, now: int) -> Record:
    _require("retry", record, now)
    return replace(
        record,
        state="scheduled",
        run_at=now,
        attempt=0,
        started_at=None,
        finished_at=None,
        keeps_turn=False,
        set_at=now,
    )


def delete(record: Record, now: int) -> None:
    if record.state == "running":
        raise TooLate(f"too late to delete job {record.id}: it is running", record.job(now))


def move(due_at: int, asked_at: int) -> Control:
    def control(record: Record, now: int) -> Record:
        _require("reschedule", record, now)
        if record.state == "paused":
            return replace(record, frozen=due_at - asked_at)
        return replace(record, due_at=due_at, run_at=due_at, set_at=asked_at)

    return control


def shift(by: int) -> Control:
    def control(record: Record, now: int) -> Record:
        _require("reschedule", record, now)
        if record.remaining(now) + by > MAX_DELAY:
            raise InvalidJob(f"shift would put job {record.id} over 100 years from now")
        # Speeding up an overdue job must not cost it its place in the queue.
        left = max(record.countdown(now) + by, min(record.countdown(now), 0))
        if record.state == "paused":
            return replace(record, frozen=left)
        return replace(record, due_at=now + left, run_at=now + left)

    return control


def _require(verb: str, record: Record, now: int) -> None:
    if record.state in (states := APPLIES_TO[verb]):
        return
    if "scheduled" in states and record.state in ("running", "done", "failed"):
        raise TooLate(f"too late to {verb} job {record.id}: it is {record.state}", record.job(now))
    raise WrongState(
        f"cannot {verb} job {record.id}: it is {record.state}, not {' or '.join(states)}",
        record.job(now),
    )
