"""Tasks, and the calls that turn into jobs."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Generic, ParamSpec, TypeVar

import msgspec

from betimes.arguments import Arguments
from betimes.client import Client
from betimes.job import IfExists, Job
from betimes.options import DEFAULT_PRIORITY, Options, Target, check_options
from betimes.retries import Backoff
from betimes.store import NewJob
from betimes.times import Duration

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

DEFAULT_THREADS = 8
DEFAULT_COROUTINES = 64


class PreparedJob(msgspec.Struct, frozen=True):
    """A checked call that is not yet stored. Pass these to `App.enqueue_many`."""

    client: Client
    target: Target
    options: Options
    payload: str

    def new_job(self) -> NewJob:
        return self.options.new_job(self.target, self.payload, self.client.now())


class Enqueuer(Generic[P]):
    """A task with job options set, as `Task.using` returns it. It can be used many times."""

    def __init__(self, task: "Task[P, object]", options: Options) -> None:
        self._task = task
        self._options = options

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PreparedJob:
        """Check a call now, to store it later with `App.enqueue_many`."""
        task = self._task
        payload = task.arguments.from_call(args, kwargs)
        return PreparedJob(task.client, task.target, self._options, payload)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Store a job with these arguments. When this returns, the job is on disk."""
        client = self._task.client
        (accepted,) = client.commits.add([self.prepare(*args, **kwargs).new_job()])
        return accepted.record.job(client.now())

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """As `enqueue`, without blocking the event loop."""
        client = self._task.client
        (accepted,) = await client.commits.aadd([self.prepare(*args, **kwargs).new_job()])
        return accepted.record.job(client.now())


class Task(Enqueuer[P], Generic[P, R_co]):
    """A function that jobs run, made by `@app.task`. Calling it runs it here and now."""

    def __init__(
        self,
        client: Client,
        handler: Callable[P, R_co],
        target: Target,
        workers: int | None,
        backoff: Backoff,
        http: bool,
    ) -> None:
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            raise TypeError(f"{target.task} is a generator, so calling it would run nothing")
        super().__init__(self, Options())
        functools.update_wrapper(self, handler, updated=())
        self.client = client
        self.handler = handler
        self.target = target
        self.name = target.task
        self.is_async = inspect.iscoroutinefunction(handler)
        self.workers = workers or (DEFAULT_COROUTINES if self.is_async else DEFAULT_THREADS)
        self.backoff = backoff
        self.http = http
        # A bad signature is refused here, unless it names a class that is defined further down.
        with suppress(NameError):
            _ = self.arguments

    @functools.cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.name, self.handler)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.handler(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def using(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        if_exists: IfExists = "error",
        priority: int = DEFAULT_PRIORITY,
        attempts: int | None = None,
    ) -> Enqueuer[P]:
        """Set job options: `build.using(delay=90, key="v7:farm").enqueue(7, "farm")`.

        `delay` counts from the enqueue; `at` needs a time zone. `key` is your own name for the
        job. If a waiting job holds it, `if_exists` raises `KeyHeld` ("error"), returns that job
        ("keep") or cancels it ("replace"); "once" returns any retained job with the key.
        Among this task's due jobs, a higher `priority` (0 to 9) starts first.
        """
        now = self.client.now()
        return Enqueuer(self, check_options(now, delay, at, key, if_exists, priority, attempts))
