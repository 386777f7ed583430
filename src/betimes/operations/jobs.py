"""Looking jobs up and changing them: `app.jobs` and `app.ajobs`."""

import asyncio
import builtins
import functools
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.client.job_options import check_integer, check_name
from betimes.model.clock import SECOND
from betimes.model.errors import InvalidJob, JobNotFound, shown
from betimes.model.job import Job, Ref, State
from betimes.model.times import Duration, duration
from betimes.operations.filters import Where, check_filter, rescheduling, sweep
from betimes.store import CallerConnection, Control, Filter, Record, apply
from betimes.store.filters import Search
from betimes.store.records import MAX_ID
from betimes.store.rules import controls

P = ParamSpec("P")
R = TypeVar("R")

MAX_PAGE = 1_000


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
        caller = self._client.caller_connection(connection, writes=False)
        return self._found(ref, self._client.store.get(check_ref(ref), caller))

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
        caller = self._client.caller_connection(connection, writes=False)
        found: builtins.list[Job] = []
        while True:
            page, cursor = read_page(
                self._client, where, min(wanted - len(found), MAX_PAGE), cursor, caller
            )
            found += page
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
        return self._client.store.count(
            where, self._client.caller_connection(connection, writes=False)
        )

    def oldest(
        self, *, task: str | None = None, lane: str | None = None, connection: Connection = None
    ) -> Job | None:
        """The first that was added of the scheduled and running jobs that match, if any."""
        store, caller = self._client.store, self._client.caller_connection(connection, writes=False)
        search = Search(
            check_filter(task=task, lane=lane), ("scheduled", "running"), MAX_ID, "", 0, 1
        )
        while found := store.find(search, caller):
            if record := store.get(found[0][1], caller):
                return record.job(self._client.now())
        return None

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
        return self._change(ref, controls.cancel, connection)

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
        caller = self._client.caller_connection(connection, writes=False)
        now = 0 if shift is not None else self._client.store.now(caller)
        return self._change(ref, rescheduling(delay, at, shift, now), connection)

    def pause(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Freeze a scheduled job's countdown, or raise `TooLate`."""
        return self._change(ref, controls.pause, connection)

    def resume(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Continue a paused job's countdown."""
        return self._change(ref, controls.resume, connection)

    def retry(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Run a failed job again now, with all its attempts."""
        return self._change(ref, controls.retry, connection)

    def delete(self, ref: Ref, *, connection: Connection = None) -> Job:
        """Remove a job for good, and return it as it was. A running one raises `TooLate`."""
        return self._change(ref, controls.delete, connection)

    def cancel_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Cancel the waiting jobs that match. It needs at least one field to match."""
        return self._sweep("cancel", where, connection)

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
        return self._sweep("reschedule", where, connection, delay, at, shift)

    def pause_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Freeze the countdowns of the scheduled jobs that match."""
        return self._sweep("pause", where, connection)

    def resume_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Continue the countdowns of the paused jobs that match."""
        return self._sweep("resume", where, connection)

    def retry_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Run the failed jobs that match again."""
        return self._sweep("retry", where, connection)

    def delete_all(self, *, connection: Connection = None, **where: Unpack[Where]) -> int:
        """Remove the jobs that match, but for running ones. It needs at least one field."""
        return self._sweep("delete", where, connection)

    def _change(self, ref: Ref, control: Control, connection: Connection) -> Job:
        ref, caller = check_ref(ref), self._client.caller_connection(connection, writes=True)
        return self._found(ref, apply.change(self._client.store, ref, control, caller))

    def _sweep(self, verb: str, where: Where, connection: Connection, *timing: Any) -> int:
        checked = sweep(verb, where, self._client.stamp(), *timing)
        return checked.run(
            self._client.store, self._client.caller_connection(connection, writes=True)
        )

    def _found(self, ref: Ref, record: Record | None) -> Job:
        if record is None:
            raise not_found(ref)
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


def read_page(
    client: Client,
    where: Filter,
    limit: int,
    cursor: int | None,
    caller: CallerConnection | None = None,
) -> tuple[list[Job], int | None]:
    """One page of bounded size, and the cursor of the next if there is one."""
    check_integer("limit", limit, 1, MAX_PAGE)
    before = MAX_ID if cursor is None else check_integer("cursor", cursor, 1, MAX_ID)
    records, more = client.store.page(where, before, limit, caller)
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
