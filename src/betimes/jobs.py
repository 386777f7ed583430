"""Looking jobs up and changing them: `app.jobs` and `app.ajobs`."""

import asyncio
import builtins
import functools
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from betimes.client import Client
from betimes.clock import SECOND
from betimes.errors import InvalidJob, JobNotFound, shown
from betimes.job import STATES, Job, Ref, State
from betimes.options import check_integer, check_name
from betimes.store import Control, Filter, Record, Store, controls
from betimes.times import Duration, duration, instant

P = ParamSpec("P")
R = TypeVar("R")

MAX_ID = 2**63 - 1
MAX_PAGE = 1_000


class Jobs:
    """The jobs in an app's store. A `ref` is a job's id (int) or its key (str).

    A key refers to the job that holds it, else its newest unfinished job, else its newest job.
    Every method that takes a ref raises `JobNotFound` if there is no such job.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, ref: Ref) -> Job:
        """The job as it is now."""
        return self._found(ref, self._client.store.get(check_ref(ref)))

    def list(
        self,
        *,
        key: str | None = None,
        key_prefix: str | None = None,
        task: str | None = None,
        state: State | None = None,
        limit: int | None = None,
        cursor: int | None = None,
    ) -> builtins.list[Job]:
        """The jobs that match, newest first. To page, pass the last job's id as `cursor`."""
        where = check_filter(key, key_prefix, task, state)
        wanted = MAX_ID if limit is None else check_integer("limit", limit, 1, MAX_ID)
        found: builtins.list[Job] = []
        while True:
            page, cursor = read_page(
                self._client, where, min(wanted - len(found), MAX_PAGE), cursor
            )
            found += page
            if cursor is None or len(found) == wanted:
                return found

    def count(
        self,
        *,
        key: str | None = None,
        key_prefix: str | None = None,
        task: str | None = None,
        state: State | None = None,
    ) -> int:
        """How many jobs match."""
        return self._client.store.count(check_filter(key, key_prefix, task, state))

    def wait(self, ref: Ref, timeout: Duration | None = None) -> Job:
        """Return the job once it is done, failed or cancelled, or raise TimeoutError."""
        pauses = _pauses(ref, timeout)
        job = self.get(ref)
        while job.finished_at is None:
            time.sleep(next(pauses))
            job = self.get(job.id)
        return job

    def cancel(self, ref: Ref) -> Job:
        """Make sure that no further attempt begins, or raise `TooLate`.

        The returned job's `remaining` is the time that was left.
        """
        return self._change(ref, controls.cancel)

    def reschedule(
        self,
        ref: Ref,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        shift: Duration | None = None,
    ) -> Job:
        """Move a waiting job to `delay` from now, to `at`, or by `shift`; or raise `TooLate`.

        A negative shift brings it forward, at most to now. A paused job stays paused, with a new
        remainder.
        """
        return self._change(ref, rescheduling(self._client.store, delay, at, shift))

    def pause(self, ref: Ref) -> Job:
        """Freeze a scheduled job's countdown, or raise `TooLate`."""
        return self._change(ref, controls.pause)

    def resume(self, ref: Ref) -> Job:
        """Continue a paused job's countdown."""
        return self._change(ref, controls.resume)

    def retry(self, ref: Ref) -> Job:
        """Run a failed job again now, with all its attempts."""
        return self._change(ref, controls.retry)

    def delete(self, ref: Ref) -> Job:
        """Remove a job for good, and return it as it was. A running one raises `TooLate`."""
        return self._change(ref, controls.delete)

    def _change(self, ref: Ref, control: Control) -> Job:
        return self._found(ref, self._client.store.change(check_ref(ref), control))

    def _found(self, ref: Ref, record: Record | None) -> Job:
        if record is None:
            raise not_found(ref)
        return record.job(self._client.now())


def _in_thread(
    method: Callable[Concatenate[Jobs, P], R],
) -> Callable[Concatenate["AsyncJobs", P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: "AsyncJobs", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self._jobs, *args, **kwargs)

    return call


class AsyncJobs:
    """The methods of `Jobs`, to be awaited."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    get = _in_thread(Jobs.get)
    list = _in_thread(Jobs.list)
    count = _in_thread(Jobs.count)
    cancel = _in_thread(Jobs.cancel)
    reschedule = _in_thread(Jobs.reschedule)
    pause = _in_thread(Jobs.pause)
    resume = _in_thread(Jobs.resume)
    retry = _in_thread(Jobs.retry)
    delete = _in_thread(Jobs.delete)

    async def wait(self, ref: Ref, timeout: Duration | None = None) -> Job:
        """Return the job once it is done, failed or cancelled, or raise TimeoutError."""
        pauses = _pauses(ref, timeout)
        job = await self.get(ref)
        while job.finished_at is None:
            await asyncio.sleep(next(pauses))
            job = await self.get(job.id)
        return job


def rescheduling(
    store: Store, delay: Duration | None, at: datetime | None, shift: Duration | None
) -> Control:
    if sum(option is not None for option in (delay, at, shift)) != 1:
        raise InvalidJob("reschedule needs exactly one of delay, at and shift")
    if shift is not None:
        return controls.shift(duration("shift", shift, signed=True))
    now = store.now()
    return controls.move(instant(at, now) if delay is None else now + duration("delay", delay), now)


def check_filter(
    key: str | None, key_prefix: str | None, task: str | None, state: State | None
) -> Filter:
    for field, name in (("key", key), ("key_prefix", key_prefix), ("task", task)):
        if name is not None:
            check_name(field, name)
    if state is not None and state not in STATES:
        raise InvalidJob(f"state must be one of {', '.join(STATES)}, not {shown(state)}")
    return Filter(key, key_prefix, task, state)


def read_page(
    client: Client, where: Filter, limit: int, cursor: int | None
) -> tuple[list[Job], int | None]:
    """One page of bounded size, and the cursor of the next if there is one."""
    check_integer("limit", limit, 1, MAX_PAGE)
    before = MAX_ID if cursor is None else check_integer("cursor", cursor, 1, MAX_ID)
    records, more = client.store.page(where, before, limit)
    now = client.now()
    return [record.job(now) for record in records], records[-1].id if more else None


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


def _pauses(ref: Ref, timeout: Duration | None) -> Iterator[float]:
    """The sleeps between looks at a job: short at first, since most waits are."""
    seconds = float("inf") if timeout is None else duration("timeout", timeout) / SECOND
    deadline = time.monotonic() + seconds
    pause = 0.001
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, 0.05)
    raise TimeoutError(f"job {shown(ref)} did not finish within {seconds:g} s")
