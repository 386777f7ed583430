"""The stages that run each kind of queue: a Python task, a webhook's origin, or standard output."""

import asyncio
import sys
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import uvloop

from betimes.app import App
from betimes.execution import executor
from betimes.execution.outcome import Attempt, Rules
from betimes.model.errors import InvalidJob
from betimes.model.job import rfc3339
from betimes.model.times import to_datetime
from betimes.monitor.tallies import Tallies
from betimes.pipeline.runtime.loops import Loop, LoopThread
from betimes.pipeline.stage import Stage, batch_stage
from betimes.store import Claim
from betimes.store.rules.routes import Kind, Route
from betimes.tasks import on_failure
from betimes.tasks.task import BaseTask, BatchTask, PipelineTask, Task
from betimes.webhooks.delivery import Origin, Sender

DELIVERIES_PER_ORIGIN = 32
MAX_ALONE = 4

Gate = Callable[[Attempt], Claim]


@dataclass(frozen=True)
class Handler:
    stages: Callable[[Gate], list[Stage]]
    """Given the gate that each attempt must pass before it starts."""
    rules: Rules = field(default_factory=Rules)
    loop: Loop | None = None
    close: Callable[[], None] | None = None
    is_pipeline: bool = False
    grows_to: int | None = None
    """If set, its one stage gets more workers as jobs need them, up to this many."""


class Handlers:
    def __init__(
        self,
        app: App,
        only: Collection[str],
        prints: bool,
        report: Callable[[BaseException], None],
        loop: Loop | None = None,
    ) -> None:
        """Async tasks run on `loop`, else on one of their own."""
        self._app = app
        self._given_loop = loop
        self.tallies = Tallies()
        self.tasks = _chosen(app, only)
        self._report = report
        self._loops: dict[str, LoopThread] = {}
        self._sender: Sender | None = None
        self._closing: list[Future[None]] = []
        self.standing = {task.target.queue for task in self.tasks}
        """The queues whose stages stay open. The others come and go with their jobs."""
        if prints:
            self.standing.add(Kind.PRINT)
        aliases = [
            (kind + name, kind + task.name, task.spec.rate)
            for task in self.tasks
            for name in task.names
            for kind in (Kind.TASK, Kind.ISOLATED)
        ]
        self.homes = {queue: home for queue, home, _ in aliases}
        """Jobs stored under an alias share the stages of their task's own queue."""
        self.rates = {queue: rate for queue, _, rate in aliases if rate is not None}
        webhooks = () if only else (Kind.URL, Kind.FORWARD)
        self.serves = {*self.standing, *self.homes, *webhooks}

    def slow_starters(self) -> list[str]:
        """The queues to open before any job is due, because a process or a setup takes a while."""
        return [
            task.target.queue
            for task in self.tasks
            if isinstance(task, PipelineTask) or task.spec.mode == "process"
        ]

    def open(self, queue: str) -> Handler:
        name = Route.of(queue).name
        if Route.of(queue).kind is Kind.TASK:
            return self._task(self._app.tasks[name])
        if Route.of(queue).kind is Kind.ISOLATED:
            return _alone(self._app.tasks[name])
        if queue == Kind.PRINT:
            return Handler(lambda gate: [Stage("map", "print", _print, gate=gate)])
        return self._webhook(name, is_trusted=Route.of(queue).kind is Kind.FORWARD)

    def refresh(self) -> None:
        """Call before claiming webhooks, so that they are signed and judged by today's settings."""
        if self._sender is not None:
            self._sender.refresh()

    def close(self) -> None:
        wait(self._closing, timeout=1)
        for loop in self._loops.values():
            loop.stop(timeout=1)

    def _task(self, task: BaseTask[...]) -> Handler:
        if isinstance(task, PipelineTask):
            stages = partial(self._pipeline_stages, task)
        else:
            assert isinstance(task, Task | BatchTask)
            stages = partial(_task_stages, task)
        # Async tasks share a loop, because they share pools and clients that are bound to one.
        is_async = any(stage.mode == "async" for stage in stages(lambda attempt: attempt.claim))
        loop = (
            (self._given_loop or self._loop("betimes-tasks", asyncio.new_event_loop))
            if is_async
            else None
        )
        is_pipeline = isinstance(task, PipelineTask)
        rules = Rules.of(task, names_stages=is_pipeline)
        return Handler(stages, rules, loop, is_pipeline=is_pipeline)

    def _pipeline_stages(self, task: PipelineTask[Any], gate: Gate) -> list[Stage]:
        first, *rest = (
            replace(stage, function=partial(executor.with_app, self._app, stage.function))
            if stage.mode == "process" and self._app.client.is_redirected
            else stage
            for stage in task.pipeline.stages
        )
        return [replace(first, gate=lambda attempt: executor.rebuild(task, gate(attempt))), *rest]

    def _webhook(self, address: str, is_trusted: bool) -> Handler:
        self._sender = self._sender or Sender(self._app.client.store, self.tallies.count_delivery)
        origin = Origin(self._sender, address, is_trusted=is_trusted)
        loop = self._loop("betimes-webhooks", uvloop.new_event_loop)

        def close() -> None:
            self._closing = [closing for closing in self._closing if not closing.done()]
            self._closing.append(asyncio.run_coroutine_threadsafe(origin.close(), loop.loop))

        stage = Stage("map", "webhook", origin.deliver, "async", workers=1)
        return Handler(
            lambda gate: [replace(stage, gate=gate)],
            loop=loop,
            close=close,
            grows_to=DELIVERIES_PER_ORIGIN,
        )

    def _loop(self, name: str, new_loop: Callable[[], asyncio.AbstractEventLoop]) -> Loop:
        if name not in self._loops:
            self._loops[name] = LoopThread(name, self._report, new_loop)
        return self._loops[name]


def _chosen(app: App, only: Collection[str]) -> list[BaseTask[...]]:
    if unknown := [name for name in only if app.task_for(name) is None]:
        raise InvalidJob(f"only: no task is named {unknown[0]}; there are: {', '.join(app.tasks)}")
    names = {name + suffix for name in only for suffix in ("", on_failure.SUFFIX)}
    return [task for task in app.tasks.values() if not only or not names.isdisjoint(task.names)]


def _task_stages(task: Task[..., Any] | BatchTask[Any, Any], gate: Gate) -> list[Stage]:
    settings = task.spec
    function: Callable[[Any], Any]
    if settings.mode == "process":
        function = partial(executor.apart, partial(executor.call, task))
    else:
        function = (
            partial(executor.acall, task) if settings.mode == "async" else executor.caller(task)
        )
    stage = Stage(
        "map", task.name, function, settings.mode, settings.workers, timeout=settings.timeout
    )
    if not isinstance(task, BatchTask):
        return [replace(stage, gate=gate)]
    return [
        batch_stage("batch", task.size, task.within),
        replace(stage, buffer=1, gate=lambda attempts: [gate(each) for each in attempts]),
    ]


def _alone(task: BaseTask[...]) -> Handler:
    settings = task.spec
    stage = Stage(
        "map",
        task.name,
        partial(executor.apart, partial(executor.call_alone, task)),
        "process",
        min(settings.workers, MAX_ALONE),
        timeout=settings.timeout if settings.mode == "process" else None,
    )
    return Handler(lambda gate: [replace(stage, gate=gate)], Rules.of(task))


def _print(claim: Claim) -> None:
    line = {
        "id": claim.id,
        "task": claim.task,
        "key": claim.key,
        "payload": msgspec.Raw(claim.payload),
        "due_at": rfc3339(to_datetime(claim.due_at)),
        "attempt": claim.attempt,
    }
    sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
    sys.stdout.buffer.flush()
