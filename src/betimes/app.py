"""The app: a set of tasks, and the store that holds their jobs."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.client.job_options import check_integer
from betimes.model.clock import Clock
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import Job
from betimes.model.times import Duration, duration, to_datetime
from betimes.operations import admin, holds, queries, writes
from betimes.operations.jobs import AsyncJobs, Jobs
from betimes.pipeline.pipeline import Pipeline
from betimes.store.records import NewJob
from betimes.tasks import pickling
from betimes.tasks.on_failure import with_hook
from betimes.tasks.options import PipelineOptions, TaskOptions, pipeline_spec, task_spec
from betimes.tasks.task import BaseTask, BatchTask, PipelineTask, PreparedJob, Task

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
D = TypeVar("D", bound=BaseTask[...])

DEFAULT_WITHIN_SECONDS = 0.05
MAX_BATCH = 100_000


class App:
    """A set of tasks and their store.

    `db` is the path of a SQLite file or a `postgresql://` URL: by default `BETIMES_DB`, else
    `./betimes.db`. Nothing is opened until it is needed, and an app is safe to share among threads
    and to fork.
    """

    def __init__(
        self, db: str | os.PathLike[str] | None = None, *, clock: Clock | None = None
    ) -> None:
        self.client = Client(db, clock or Clock())
        self._tasks: dict[str, BaseTask[...]] = {}
        self._by_any_name: dict[str, BaseTask[...]] = {}
        self._task_modules: dict[str, None] = {}
        """What a new process must import to get every task, in order."""
        self.tasks: Mapping[str, BaseTask[...]] = MappingProxyType(self._tasks)
        self.jobs = Jobs(self.client)
        self.ajobs = AsyncJobs(self.jobs)

    @overload
    def task(self, handler: Callable[P, R], /) -> Task[P, R]: ...

    @overload
    def task(
        self, /, *, batch: int, within: Duration = ..., **options: Unpack[TaskOptions]
    ) -> Callable[[Callable[[list[T]], R]], BatchTask[T, R]]: ...

    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...

    def task(
        self,
        handler: Any = None,
        /,
        *,
        batch: int | None = None,
        within: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Make a `def` or `async def` function a task. Use as `@app.task` or `@app.task(...)`.

        - `name`: what stored jobs call it. By default the function's.
        - `mode="process"`: run it in processes, not on threads.
        - `workers`: it gets this many threads, coroutines or processes of its own. By default it
          uses up to 8 of the worker's shared threads, 64 coroutines, or a shared process for each
          CPU.
        - `attempts`: a job fails after this many errors. `backoff` is the first wait between them,
          which doubles up to an hour, or a function from the failed attempt's number to the wait.
        - `timeout`: cancels an async attempt after this long. A plain `def` with a timeout runs in
          a process, which is killed.
        - `retain`: how long done and cancelled jobs are kept.
        - `batch`: the handler takes a list of up to this many items, each of which is a job. The
          first waits at most `within` for the others.
        - `http=False`: it cannot be enqueued over HTTP.
        - `rate`: at most this many of its jobs start each second, on all workers together.
        - `transactional`: what it writes through `current_connection()` commits with its
          completion. True, or a function such as `Session.begin` for your ORM's transaction.
        - `cron`: run it on a schedule such as "0 3 * * *" or "@daily", in the zone `tz`. Of ticks
          that were `missed`, it runs the "latest", runs "all", or is to "skip" them.
        - `aliases`: its earlier names, which waiting jobs may still have.
        - `on_failure`: a function or task that is given each job that fails for good.
        """

        def register(handler: Any) -> BaseTask[...]:
            if not callable(handler):
                raise TypeError(f"app.task takes a function, not {shown(handler)}; use name=")
            spec = task_spec(self, self.client, handler, options)
            spec, hook = with_hook(spec, options.get("on_failure"))
            if batch is not None:
                if spec.schedule is not None:
                    raise InvalidJob("a task cannot have both cron and batch")
                wait = DEFAULT_WITHIN_SECONDS if within is None else within
                duration("within", wait)
                size = check_integer("batch", batch, 1, MAX_BATCH)
                return self._add(BatchTask(spec, handler, size, wait), hook)
            if within is not None:
                raise InvalidJob("within needs batch")
            return self._add(Task(spec, handler), hook)

        return register if handler is None else register(handler)

    def pipeline(
        self, name: str, pipeline: Pipeline[T, Any], **options: Unpack[PipelineOptions]
    ) -> PipelineTask[T]:
        """Put a pipeline behind durable jobs: each job is one input, enqueued as a task's would be.

        A job is done when everything made from it has left the last stage. An error fails its
        attempt, and the retry starts at the first stage. The options are those of `task`.
        """
        spec = pipeline_spec(self, self.client, name, pipeline, options)
        spec, hook = with_hook(spec, options.get("on_failure"))
        return self._add(PipelineTask(spec, pipeline), hook)

    def _add(self, task: D, hook: BaseTask[...] | None) -> D:
        added: list[BaseTask[...]] = [task] if hook is None else [task, hook]
        for name in (name for each in added for name in each.names):
            if name in self._by_any_name:
                raise ValueError(f"a task named {name!r} exists; give this one another name")
        for each in added:
            self._tasks[each.name] = each
            self._by_any_name |= dict.fromkeys(each.names, each)
        if module := pickling.importing_module():
            self._task_modules[module] = None
        return task

    def task_for(self, name: str) -> BaseTask[...] | None:
        """The task that runs jobs stored under a name: its own, or one of its aliases."""
        return self._by_any_name.get(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.load_app, (*pickling.find(self), self.db, list(self._task_modules))

    def enqueue_many(
        self, prepared: Iterable[PreparedJob], *, connection: Connection = None
    ) -> list[Job]:
        """Store the results of `task.prepare(...)` in one commit: all of them, or none."""
        return self.client.add(*self._new_jobs(prepared, connection))

    async def aenqueue_many(
        self, prepared: Iterable[PreparedJob], *, connection: Connection = None
    ) -> list[Job]:
        """As `enqueue_many`, without blocking the event loop on the commit."""
        return await self.client.aadd(*self._new_jobs(prepared, connection))

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[Connection]:
        """A `sqlite3` or psycopg connection to the store's database, for tables of your own.

        The block is one transaction, which is on disk when it ends. Pass the connection as
        `connection=` to add jobs in it. A `read_only` one never waits for a writer. If the block
        ends normally although its transaction was rolled back, this raises `StoreError`.
        """
        return writes.transaction(self.client, read_only=read_only)

    def hold(self, task: str | None = None) -> None:
        """Start no more jobs, or none of one task, until `release`. Jobs can still be added."""
        writes.run(self.client, holds.hold(self.client, self.tasks.values(), task))

    def release(self, task: str | None = None, *, shift: bool = False) -> int:
        """End the hold that `hold` made with the same `task`.

        With `shift`, each timer first gets back the time for which it was held. Returns how many
        were moved.
        """
        return writes.run(self.client, holds.release(self.client, self.tasks.values(), task, shift))

    def holds(self) -> dict[str | None, datetime]:
        """When each hold in force began, by its task. A hold on everything is under None."""
        return {task: to_datetime(since) for task, since in holds.in_force(self.client).items()}

    @property
    def db(self) -> str:
        """Where the store is: a file's full path, or a URL, which may hold a password."""
        return admin.address(self.client)

    def now(self) -> datetime:
        """The time by the store's clock, in UTC."""
        return to_datetime(queries.now(self.client))

    def close(self) -> None:
        """Close the store's connections. They open again if the app is used again."""
        self.client.close()

    def _new_jobs(
        self, prepared: Iterable[PreparedJob], connection: Connection
    ) -> tuple[list[NewJob], Connection]:
        # The caller's iterable runs to its end first, so never while the store is locked.
        jobs = []
        for item in prepared:
            if not isinstance(item, PreparedJob):
                raise InvalidJob(f"enqueue_many takes task.prepare(...) results: {shown(item)}")
            if item.client is not self.client:
                raise InvalidJob(f"task {item.target.task!r} belongs to another App")
            if item.connection is not None and item.connection is not connection:
                if connection is not None:
                    raise InvalidJob("the jobs of one enqueue_many must share one connection")
                connection = item.connection
            jobs.append(item.new_job())
        return jobs, connection
