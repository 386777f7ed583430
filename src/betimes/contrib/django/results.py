"""A job as Django's `TaskResult`."""

import builtins
import re
from datetime import datetime
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone

from betimes.contrib.django.framework import base
from betimes.model.times import to_datetime
from betimes.store.records import Record

_STATUSES = {
    "scheduled": "READY",
    "paused": "READY",
    "running": "RUNNING",
    "done": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",
}
_CLASS = re.compile(r"^([\w.<>]+)(?::|$)", re.M)


class Call(msgspec.Struct):
    """A job's payload. A job that `cron` added has only the defaults."""

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    priority: int = 0
    queue_name: str | None = None
    is_deferred: bool = False


def result_of(declared: Any, record: Record) -> Any:
    """`declared` is the task, with its backend."""
    call = msgspec.json.decode(record.payload, type=Call)
    failures = record.failed_attempts()
    errors = [_error(failure.error or "") for failure in failures]
    if record.state == "cancelled":
        errors.append(task_error("concurrent.futures.CancelledError", "The job was cancelled."))
    result = base.TaskResult(
        task=declared.using(
            priority=call.priority,
            queue_name=call.queue_name,
            run_after=_moment(record.due_at) if call.is_deferred else None,
        ),
        id=str(record.id),
        status=base.TaskResultStatus[_STATUSES[record.state]],
        enqueued_at=_moment(record.created_at),
        started_at=_moment(failures[0].started_at if failures else record.started_at),
        last_attempted_at=_moment(record.started_at),
        finished_at=_moment(record.finished_at),
        args=call.args,
        kwargs=call.kwargs,
        backend=declared.backend,
        errors=errors,
        worker_ids=["betimes"] * record.attempt,
    )
    return amend(result, _return_value=msgspec.json.decode(record.result or "null"))


def amend(result: Any, **fields: object) -> Any:
    # A TaskResult is frozen, and Django's own backends change it in this way.
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def task_error(class_path: str, traceback: str) -> Any:
    return base.TaskError(exception_class_path=class_path, traceback=traceback)


def _error(text: str) -> Any:
    summary, mark, trace = text.partition("\n\nTraceback (most recent")
    # A long traceback has lost its start, and `Fail` or `Retry` leaves only a reason.
    found = _CLASS.search(summary) if mark or '\n  File "' in text else None
    if found is None:
        return task_error("betimes.Fail", text)
    path = f"builtins.{found[1]}" if hasattr(builtins, found[1]) else found[1]
    return task_error(path, (mark + trace).lstrip() or text)


def _moment(micros: int | None) -> datetime | None:
    if micros is None:
        return None
    return to_datetime(micros) if settings.USE_TZ else timezone.make_naive(to_datetime(micros))
