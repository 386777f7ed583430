"""The app: a set of tasks, and the store that holds their jobs."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar, overload

from betimes.client import Client
from betimes.clock import Clock
from betimes.errors import InvalidJob, shown
from betimes.job import Job
from betimes.jobs import AsyncJobs, Jobs
from betimes.options import (
    DEFAULT_ATTEMPTS,
    DEFAULT_RETAIN,
    MAX_ATTEMPTS,
    Target,
    check_integer,
    check_name,
)
from betimes.retries import backoff_from
from betimes.store import Accepted, NewJob, queues
from betimes.task import PreparedJob, Task
from betimes.times import Duration, duration, to_datetime

P = ParamSpec("P")
R = TypeVar("R")

MAX_WORKERS = 10_000


class App:
    """A set of tasks and their store.

    `db` is the path of a SQLite file: by default `BETIMES_DB`, else `./betimes.db`. Nothing is
    opened until it is needed, and an app is safe to share among threads and to fork.
    """

    def __init__(
        self, db: str | os.PathLike[str] | None = None, *, clock: Clock | None = None
    ) -> None:
        self.client = Client(db, clock or Clock())
        self._tasks: dict[str, Task[..., Any]] = {}
        self.tasks: Mapping[str, Task[..., Any]] = MappingProxyType(self._tasks)
        self.jobs = Jobs(self.client)
        self.ajobs = AsyncJobs(self.jobs)

    @overload
    def task(self, handler: Callable[P, R], /) -> Task[P, R]: ...

    @overload
    def task(
        self,
        /,
        *,
        name: str | None = ...,
        workers: int | None = ...,
        attempts: int = ...,
        backoff: Duration | Callable[[int], Duration] = ...,
        retain: Duration = ...,
        http: bool = ...,
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...

    def task(
        self,
        handler: Callable[P, R] | None = None,
        /,
        *,
        name: str | None = None,
        workers: int | None = None,
        attempts: int = DEFAULT_ATTEMPTS,
        backoff: Duration | Callable[[int], Duration] = 1,
        retain: Duration = timedelta(microseconds=DEFAULT_RETAIN),
        http: bool = True,
    ) -> Task[P, R] | Callable[[Callable[P, R]], Task[P, R]]:
        """Make a `def` or `async def` function a task. Use as `@app.task` or `@app.task(...)`.

        `name` is what stored jobs call it: by default the function's. `workers` is how many of its
        jobs one worker process runs at once: 8 threads, or 64 coroutines. A job fails after
        `attempts` errors. `backoff` is the first wait between them, which doubles up to an hour,
        or a function from the failed attempt's number to the wait. Done and cancelled jobs are
        kept for `retain`. With `http=False` it cannot be enqueued over HTTP.
        """

        def register(handler: Callable[P, R]) -> Task[P, R]:
            if not callable(handler):
                raise TypeError(f"app.task takes a function, not {shown(handler)}; use name=")
            called = check_name("name", getattr(handler, "__name__", "") if name is None else name)
            if called in self._tasks:
                raise ValueError(f"a task named {called!r} exists; give this one another name=")
            if workers is not None:
                check_integer("workers", workers, 1, MAX_WORKERS)
            target = Target(
                queues.TASK + called,
                called,
                attempts=check_integer("attempts", attempts, 1, MAX_ATTEMPTS),
                retain=duration("retain", retain),
            )
            task = Task(self.client, handler, target, workers, backoff_from(backoff), http)
            self._tasks[called] = task
            return task

        return register if handler is None else register(handler)

    def enqueue_many(self, prepared: Iterable[PreparedJob]) -> list[Job]:
        """Store the results of `task.prepare(...)` in one commit: all of them, or none."""
        return self._jobs(self.client.commits.add(self._new_jobs(prepared)))

    async def aenqueue_many(self, prepared: Iterable[PreparedJob]) -> list[Job]:
        """As `enqueue_many`, without blocking the event loop on the commit."""
        return self._jobs(await self.client.commits.aadd(self._new_jobs(prepared)))

    def now(self) -> datetime:
        """The time by the store's clock, in UTC."""
        return to_datetime(self.client.now())

    def close(self) -> None:
        """Close the store's connections. They open again if the app is used again."""
        self.client.close()

    def _new_jobs(self, prepared: Iterable[PreparedJob]) -> list[NewJob]:
        # The caller's iterable runs to its end first, so never while the store is locked.
        jobs = []
        for item in prepared:
            if not isinstance(item, PreparedJob):
                raise InvalidJob(f"enqueue_many takes task.prepare(...) results: {shown(item)}")
            if item.client is not self.client:
                raise InvalidJob(f"task {item.target.task!r} belongs to another App")
            jobs.append(item.new_job())
        return jobs

    def _jobs(self, accepted: list[Accepted]) -> list[Job]:
        now = self.client.now()
        return [each.record.job(now) for each in accepted]
