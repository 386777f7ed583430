"""The Python front of the operations on jobs: `app.jobs` and `app.ajobs`."""

import asyncio
import builtins
import functools
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.client.job_options import check_integer
from betimes.model.clock import SECOND
from betimes.model.errors import shown
from betimes.model.job import Job, Ref, State
from betimes.model.times import Duration, duration
from betimes.operations import controls, queries, writes
from betimes.operations.controls import NO_TIMING, Timing, Where
from betimes.operations.queries import MAX_PAGE, check_filter
from betimes.store.records import MAX_ID, Record

P = ParamSpec("P")
R = TypeVar("R")


class Jobs:
    """The jobs in an app's store. A `ref` is a job's id (int) or its key (str).

    A key refers to the job that holds it, else its newest unfinished job, else its newest job.
    Every method that takes a ref raises `JobNotFound` if there is no such job. With `connection`,
    a method is part of your transaction, which its refusals leave usable.

    Each control has an `_all` form. It changes every job that matches `task`, `lane`, `key_prefix`
    and `state` and to which the control applies, as of one instant, and returns their number.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, ref: Ref, *, connection: Connection = None) -> Job:
        """The job as it is now."""
        return self._job(queries.get(self._client, ref, connection))

    def list(
        self,
        *,
        key: str | None = None,
        key_prefix: str | None = None,
        lane: str | None = None,
        task: str | None = None,
        state: State | None = None,
        limit: int | None = None,
        cursor: int | None = None,
        connection: Connection = None,
    ) -> builtins.list[Job]:
        """The jobs that match, newest first. To page, pass the last job's id as `cursor`."""
        where = check_filter(key=key, key_prefix=key_prefix, lane=lane, task=task, state=state)
        wanted = MAX_ID if limit is None else check_integer("limit", limit, 1, MAX_ID)
        found: builtins.list[Job] = []
        while True:
            size = min(wanted - len(found), MAX_PAGE)
            records, cursor = queries.page(self._client, where, size, cursor, connection)
            now = self._client.now()
            found += [record.job(now) for record in records]
            if cursor is None or len(found) == wanted:
                return found

    def count(
        self,
        *,
        key: str | None = None,
        key_prefix: str | None = None,
        lane: str | None = None,
        task: str | None = None,
        state: State | None = None,
        connection: Connection = None,
    ) -> int:
        """How many jobs match."""
        where = check_filter(key=key, key_prefix=key_prefix, lane=lane, task=task, state=state)
        return queries.count(self._client, where, connection)

    def oldest(
        self, *, task: str | None = None, lane: str | None = None, connection: Connection = None
    ) -> Job | None:
        """The first that was added of the scheduled and running jobs that match, if any."""
        record = queries.oldest(self._client, check_filter(task=task, lane=lane), connection)
        return None if record is None else self._job(record)

    def wait(self, ref: Ref, timeout: Duration | None = None) -> Job:
        """Return the job once it is done, failed or cancelled, or raise TimeoutError."""
        pauses = _pauses(ref, timeout)
        job = self.get(ref)
        while job.finished_at is None:
            time.sleep(next(pauses))
            job = self.get(job.id)
        return job

    def cancel(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Make sure that no further attempt begins, or raise `TooLate`.

        The returned job's `remaining` is the time that was left.
        """
        return self._on_one("cancel", ref, connection)

    def reschedule(
        self,
        ref: Ref,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        shift: Duration | None = None,
        connection: Connection = None,
    ) -> Job:
        """Move a waiting job to `delay` from now, to `at`, or by `shift`; or raise `TooLate`.

        A negative shift brings it forward, at most to now. A paused job stays paused, with a new
        remainder.
        """
        return self._on_one("reschedule", ref, connection, Timing(delay, at, shift))

    def pause(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Freeze a scheduled job's countdown, or raise `TooLate`."""
        return self._on_one("pause", ref, connection)

    def resume(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Continue a paused job's countdown."""
        return self._on_one("resume", ref, connection)

    def retry(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Run a failed job again now, with all its attempts."""
        return self._on_one("retry", ref, connection)

    def delete(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Remove a job for good, and return it as it was. A running one raises `TooLate`."""
        return self._on_one("delete", ref, connection)

    def cancel_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Cancel the waiting jobs that match. It needs at least one field to match."""
        return self._on_all("cancel", where, connection)

    def reschedule_all(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        shift: Duration | None = None,
        connection: Connection = None,
        **where: Unpack[Where],
    ) -> int:
        """Move the waiting jobs that match."""
        return self._on_all("reschedule", where, connection, Timing(delay, at, shift))

    def pause_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Freeze the countdowns of the scheduled jobs that match."""
        return self._on_all("pause", where, connection)

    def resume_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Continue the countdowns of the paused jobs that match."""
        return self._on_all("resume", where, connection)

    def retry_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Run the failed jobs that match again."""
        return self._on_all("retry", where, connection)

    def delete_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Remove the jobs that match, except running ones. It needs at least one field."""
        return self._on_all("delete", where, connection)

    def _on_one(
        self, verb: str, ref: Ref, connection: Connection, timing: Timing = NO_TIMING
    ) -> Job:
        write = controls.on_one(self._client, verb, ref, timing, connection)
        return self._job(self._run(write, connection))

    def _on_all(
        self, verb: str, where: Where, connection: Connection, timing: Timing = NO_TIMING
    ) -> int:
        return self._run(controls.on_all(self._client, verb, where, timing), connection)

    def _run(self, write: writes.Write[R], connection: Connection) -> R:
        caller = self._client.caller_connection(connection, writes=True)
        return writes.run(self._client, write, caller)

    def _job(self, record: Record) -> Job:
        return record.job(self._client.now())


def _awaiting(
    method: Callable[Concatenate[Jobs, P], R],
) -> Callable[Concatenate["AsyncJobs", P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: "AsyncJobs", /, *args: P.args, **kwargs: P.kwargs) -> R:
        def run(connection: Connection) -> R:
            kwargs["connection"] = connection
            return method(self._jobs, *args, **kwargs)

        return await self._jobs._client.awaiting(run, kwargs.get("connection"))

    return call


class AsyncJobs:
    """The methods of `Jobs`, to be awaited."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    get = _awaiting(Jobs.get)
    list = _awaiting(Jobs.list)
    count = _awaiting(Jobs.count)
    oldest = _awaiting(Jobs.oldest)
    cancel = _awaiting(Jobs.cancel)
    reschedule = _awaiting(Jobs.reschedule)
    pause = _awaiting(Jobs.pause)
    resume = _awaiting(Jobs.resume)
    retry = _awaiting(Jobs.retry)
    delete = _awaiting(Jobs.delete)
    cancel_all = _awaiting(Jobs.cancel_all)
    reschedule_all = _awaiting(Jobs.reschedule_all)
    pause_all = _awaiting(Jobs.pause_all)
    resume_all = _awaiting(Jobs.resume_all)
    retry_all = _awaiting(Jobs.retry_all)
    delete_all = _awaiting(Jobs.delete_all)

    async def wait(self, ref: Ref, timeout: Duration | None = None) -> Job:
        """Return the job once it is done, failed or cancelled, or raise TimeoutError."""
        pauses = _pauses(ref, timeout)
        job = await self.get(ref)
        while job.finished_at is None:
            await asyncio.sleep(next(pauses))
            job = await self.get(job.id)
        return job


def _pauses(ref: Ref, timeout: Duration | None) -> Iterator[float]:
    """The sleeps between polls of a job: short at first, since most waits are."""
    seconds = float("inf") if timeout is None else duration("timeout", timeout) / SECOND
    deadline = time.monotonic() + seconds
    pause = 0.001
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, 0.05)
    raise TimeoutError(f"job {shown(ref)} did not finish within {seconds:g} s")
