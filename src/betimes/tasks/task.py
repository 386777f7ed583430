"""Tasks, and the calls that turn into jobs."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.client.handler_transaction import Opener
from betimes.client.job_options import DEFAULT_PRIORITY, Options, Target, check_options
from betimes.model.job import IfExists, Job
from betimes.model.retries import Backoff
from betimes.model.times import Duration
from betimes.pipeline.pipeline import Pipeline
from betimes.pipeline.stage import Mode
from betimes.store import NewJob, Rate
from betimes.tasks import pickling
from betimes.tasks.arguments import Arguments, Codec, Item
from betimes.tasks.cron import Schedule
from betimes.tasks.signatures import UnknownType

P = ParamSpec("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class TaskSpec:
    """A task's checked options, and the app that it belongs to."""

    app: object
    client: Client
    target: Target
    backoff: Backoff
    http: bool
    mode: Mode = "thread"
    workers: int | None = None
    """None if it uses the worker's shared pools."""
    timeout: float | None = None
    aliases: tuple[str, ...] = ()
    rate: Rate | None = None
    transactional: bool | Opener = False
    schedule: Schedule | None = None
    on_failure: Callable[[Job], list[NewJob]] | None = None
    """Makes the job that reports a failure."""


class PreparedJob(msgspec.Struct, frozen=True, gc=False):
    """A checked call that is not yet stored. Pass these to `App.enqueue_many`."""

    client: Client
    target: Target
    options: Options
    payload: str
    connection: Connection = None

    def new_job(self) -> NewJob:
        return self.options.new_job(self.target, self.payload, self.client.stamp())


class Enqueuer(Generic[P]):
    """A task with job options set, as `Task.using` returns it. It can be used many times."""

    def __init__(
        self, task: "BaseTask[P]", options: Options, connection: Connection = None
    ) -> None:
        self._task = task
        self._connection = connection
        self._options = options

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PreparedJob:
        """Check a call now, to store it later with `App.enqueue_many`."""
        task = self._task
        payload = task.arguments.from_call(args, kwargs)
        return PreparedJob(task.client, task.target, self._options, payload, self._connection)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Store a job with these arguments. It is on disk when this returns, unless it has joined
        a transaction.
        """
        jobs = [self.prepare(*args, **kwargs).new_job()]
        return self._task.client.add(jobs, self._connection)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """As `enqueue`, without blocking the event loop."""
        jobs = [self.prepare(*args, **kwargs).new_job()]
        return (await self._task.client.aadd(jobs, self._connection))[0]


class BaseTask(Enqueuer[P]):
    """What every kind of task has."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(self, Options())
        self.spec = spec
        self.client = spec.client
        self.target = spec.target
        self.name = spec.target.task
        self.names = (self.name, *spec.aliases)
        # A bad signature is refused here. But a type that is defined further down, or imported
        # only for type checkers, is looked for at first use, when the module has finished loading.
        with suppress(UnknownType):
            self.arguments = self._codec(may_import=False)

    @functools.cached_property
    def arguments(self) -> Codec:
        return self._codec(may_import=True)

    def _codec(self, *, may_import: bool) -> Codec:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.load_task, (self.spec.app, self.name)

    def using(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        if_exists: IfExists = "error",
        lane: str | None = None,
        priority: int = DEFAULT_PRIORITY,
        attempts: int | None = None,
        connection: Connection = None,
    ) -> Enqueuer[P]:
        """Set job options: `build.using(delay=90, key="v7:farm").enqueue(7, "farm")`.

        `delay` counts from the enqueue; `at` needs a time zone. `key` is your own name for the
        job. If a waiting job holds it, `if_exists` raises `KeyHeld` ("error"), returns that job
        ("keep") or cancels it ("replace"); "once" returns any retained job with the key.
        Among this task's due jobs, a higher `priority` (0 to 9) starts first. The jobs of a `lane`
        run one at a time, in order of due time. With `connection`, the job is stored in your
        transaction, and exists only if that commits.
        """
        now = self.client.stamp()
        options = check_options(now, delay, at, key, if_exists, priority, attempts, lane)
        return Enqueuer(self, options, connection)


class Task(BaseTask[P], Generic[P, R_co]):
    """A function that jobs run, made by `@app.task`. Calling it runs it here and now."""

    def __init__(self, spec: TaskSpec, handler: Callable[P, R_co]) -> None:
        self.handler = handler
        _wrap(self, handler)
        super().__init__(spec)

    def _codec(self, *, may_import: bool) -> Codec:
        return Arguments(self.name, self.handler, may_import=may_import)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.handler(*args, **kwargs)


class BatchTask(BaseTask[[T]], Generic[T, R_co]):
    """A function of a list, made by `@app.task(batch=...)`. Each job is one item of the list."""

    def __init__(
        self, spec: TaskSpec, handler: Callable[[list[T]], R_co], size: int, within: Duration
    ) -> None:
        self.handler = handler
        self.size = size
        self.within = within
        _wrap(self, handler)
        super().__init__(spec)

    def _codec(self, *, may_import: bool) -> Codec:
        return Item.of_batch(self.name, self.handler, may_import=may_import)

    def __call__(self, items: list[T], /) -> R_co:
        return self.handler(items)


class PipelineTask(BaseTask[[T]]):
    """A pipeline whose inputs are jobs, made by `app.pipeline`."""

    def __init__(self, spec: TaskSpec, pipeline: Pipeline[T, Any]) -> None:
        self.pipeline = pipeline
        super().__init__(spec)

    def _codec(self, *, may_import: bool) -> Codec:
        stages = self.pipeline.stages
        lists = next((n for n, stage in enumerate(stages) if stage.kind != "batch"), None)
        function = None if lists is None else stages[lists].function
        return Item.of_stage(self.name, function, lists, may_import=may_import)


def _wrap(task: BaseTask[...], handler: Callable[..., object]) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError(f"{handler.__name__} is a generator, so calling it would run nothing")
    functools.update_wrapper(task, handler, updated=())  # type: ignore[arg-type]
