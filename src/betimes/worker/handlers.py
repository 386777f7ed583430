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

from betimes import calls, failures
from betimes.app import App
from betimes.errors import InvalidJob
from betimes.job import rfc3339
from betimes.monitor.tallies import Tallies
from betimes.pipeline.loops import Loop, LoopThread
from betimes.pipeline.stage import Stage, batch_stage
from betimes.store import Claim, queues
from betimes.task import BatchTask, Definition, PipelineTask, Task
from betimes.times import to_datetime
from betimes.webhooks.delivery import Origin, Sender
from betimes.worker.attempt import Attempt, Rules

DELIVERIES_PER_ORIGIN = 32
MOST_ALONE = 4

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
            self.standing.add(queues.PRINT)
        routes = [
            (kind + name, kind + task.name, task.settings.rate)
            for task in self.tasks
            for name in task.names
            for kind in (queues.TASK, queues.ALONE)
        ]
        self.homes = {queue: home for queue, home, _ in routes}
        """Jobs stored under an alias share the stages of their task's own queue."""
        self.rates = {queue: rate for queue, _, rate in routes if rate is not None}
        webhooks = () if only else (queues.URL, queues.FORWARD)
        self.serves = {*self.standing, *self.homes, *webhooks}

    def slow_starters(self) -> list[str]:
        """The queues to open before any job is due, because a process or a setup takes a while."""
        return [
            task.target.queue
            for task in self.tasks
            if isinstance(task, PipelineTask) or task.settings.mode == "process"
        ]

    def open(self, queue: str) -> Handler:
        name = queue.partition(":")[2]
        if queue.startswith(queues.TASK):
            return self._task(self._app.tasks[name])
        if queue.startswith(queues.ALONE):
            return _alone(self._app.tasks[name])
        if queue == queues.PRINT:
            return Handler(lambda gate: [Stage("map", "print", _print, gate=gate)])
        return self._webhook(name, is_trusted=queue.startswith(queues.FORWARD))

    def refresh(self) -> None:
        """Call before claiming webhooks, so that they are signed and judged by today's settings."""
        if self._sender is not None:
            self._sender.refresh()

    def close(self) -> None:
        wait(self._closing, timeout=1)
        for loop in self._loops.values():
            loop.stop(timeout=1)

    def _task(self, task: Definition[...]) -> Handler:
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
            replace(stage, function=partial(calls.with_app, self._app, stage.function))
            if stage.mode == "process" and self._app.client.is_redirected
            else stage
            for stage in task.pipeline.stages
        )
        return [replace(first, gate=lambda attempt: calls.rebuild(task, gate(attempt))), *rest]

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


def _chosen(app: App, only: Collection[str]) -> list[Definition[...]]:
    if unknown := [name for name in only if app.task_for(name) is None]:
        raise InvalidJob(f"only: no task is named {unknown[0]}; there are: {', '.join(app.tasks)}")
    names = {name + suffix for name in only for suffix in ("", failures.SUFFIX)}
    return [task for task in app.tasks.values() if not only or not names.isdisjoint(task.names)]


def _task_stages(task: Task[..., Any] | BatchTask[Any, Any], gate: Gate) -> list[Stage]:
    settings = task.settings
    function: Callable[[Any], Any]
    if settings.mode == "process":
        function = partial(calls.apart, partial(calls.call, task))
    else:
        function = partial(calls.acall, task) if settings.mode == "async" else calls.caller(task)
    stage = Stage(
        "map", task.name, function, settings.mode, settings.workers, timeout=settings.timeout
    )
    if not isinstance(task, BatchTask):
        return [replace(stage, gate=gate)]
    return [
        batch_stage("batch", task.size, task.within),
        replace(stage, buffer=1, gate=lambda attempts: [gate(each) for each in attempts]),
    ]


def _alone(task: Definition[...]) -> Handler:
    settings = task.settings
    stage = Stage(
        "map",
        task.name,
        partial(calls.apart, partial(calls.call_alone, task)),
        "process",
        min(settings.workers, MOST_ALONE),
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
