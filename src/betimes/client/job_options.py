"""The options of one job. Python, HTTP and the command line all have them checked here."""

import re
from datetime import datetime
from typing import get_args

import msgspec

from betimes.model.clock import DAY
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import IfExists
from betimes.model.times import Duration, duration, instant
from betimes.store import NewJob

DEFAULT_ATTEMPTS = 20
DEFAULT_PRIORITY = 5
DEFAULT_RETAIN = DAY
MAX_ATTEMPTS = 1_000_000
MAX_NAME = 512

_IF_EXISTS = get_args(IfExists)
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Target(msgspec.Struct, frozen=True, gc=False):
    """Where a job goes, and the defaults that hold there."""

    queue: str
    task: str
    url: str | None = None
    attempts: int = DEFAULT_ATTEMPTS
    retain: int = DEFAULT_RETAIN
    allowed_hosts: str | None = None


class Options(msgspec.Struct, frozen=True, gc=False):
    delay: int = 0
    at: int | None = None
    key: str | None = None
    if_exists: IfExists = "error"
    priority: int = DEFAULT_PRIORITY
    attempts: int | None = None
    lane: str | None = None

    def new_job(self, target: Target, payload: str, now: int) -> NewJob:
        return NewJob(
            target.queue,
            target.task,
            target.url,
            self.key,
            self.if_exists,
            self.priority,
            now + self.delay if self.at is None else self.at,
            self.attempts or target.attempts,
            target.retain,
            now,
            payload,
            self.at is None,
            self.lane,
            target.allowed_hosts,
        )


def check_options(
    now: int,
    delay: Duration | None,
    at: datetime | None,
    key: str | None,
    if_exists: IfExists,
    priority: int,
    attempts: int | None,
    lane: str | None,
) -> Options:
    if delay is not None and at is not None:
        raise InvalidJob("give delay or at, not both")
    if if_exists not in _IF_EXISTS:
        raise InvalidJob(
            f"if_exists must be one of {', '.join(_IF_EXISTS)}, not {shown(if_exists)}"
        )
    if key is None and if_exists != "error":
        raise InvalidJob(f"if_exists={if_exists!r} needs a key")
    return Options(
        0 if delay is None else duration("delay", delay),
        None if at is None else instant(at, now),
        None if key is None else check_name("key", key),
        if_exists,
        check_integer("priority", priority, 0, 9),
        None if attempts is None else check_integer("attempts", attempts, 1, MAX_ATTEMPTS),
        None if lane is None else check_name("lane", lane),
    )


def check_name(field: str, value: object) -> str:
    """A name is one line of text, so every store, log and terminal can carry it as it is."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME:
        raise InvalidJob(f"{field} must be text of 1 to {MAX_NAME} characters, not {shown(value)}")
    if _NOT_TEXT.search(value):
        raise InvalidJob(
            f"{field} must not hold NUL, a control character or a lone surrogate: {shown(value)}"
        )
    return value


def check_integer(field: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidJob(f"{field} must be an integer from {low} to {high:,}, not {shown(value)}")
    return value
