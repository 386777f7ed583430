"""What a worker serves, and what runs each kind of queue: a task, an origin or standard output."""

import asyncio
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from functools import partial

import msgspec
import uvloop

from betimes.app import App
from betimes.execution.executor import Executor
from betimes.execution.loop import TaskLoop
from betimes.execution.outcome import Rules
from betimes.execution.task_call import TaskCall
from betimes.execution.values import encode_result
from betimes.model.clock import SECOND
from betimes.model.errors import InvalidJob
from betimes.model.job import rfc3339
from betimes.model.pool_limits import PoolLimits
from betimes.model.times import duration, to_datetime
from betimes.monitor.tallies import Tallies
from betimes.pipeline.backends.process.environment import Environment
from betimes.pipeline.cpus import usable_cpus
from betimes.pipeline.runtime.loops import Loop
from betimes.store import Claim
from betimes.store.rules.routes import Kind, Route, task_queues
from betimes.tasks import on_failure
from betimes.tasks.task import BaseTask, BatchTask, PipelineTask
from betimes.webhooks.delivery import Origin, Sender
from betimes.worker.pipeline_queue import PipelineQueue
from betimes.worker.pools.child import ChildProcess
from betimes.worker.pools.coroutines import CoroutinePool
from betimes.worker.pools.isolation import MAX_PER_TASK, Isolation
from betimes.worker.pools.pool import Pool
from betimes.worker.pools.processes import ProcessPool
from betimes.worker.pools.task_queue import BatchQueue, TaskQueue
from betimes.worker.pools.threads import ThreadPool
from betimes.worker.queue_runner import LocalQueue, OpenQueue

THREADS_PER_TASK = 8
COROUTINES_PER_TASK = 64
DELIVERIES_PER_ORIGIN = 32


class Backends:
    def __init__(
        self,
        app: App,
        only: Collection[str],
        prints: bool,
        limits: PoolLimits,
        host_loop: Loop | None,
        wake: Callable[[], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        """With a `host_loop`, the worker is embedded in an application, whose loop that is."""
        self._app = app
        self._wake = wake
        self.tasks = _chosen(app, only)
        self.tallies = Tallies()
        tasks = {queue: t for t in self.tasks for name in t.names for queue in task_queues(name)}
        self.homes = {queue: _home(queue, task) for queue, task in tasks.items()}
        """For each queue of a task, the one whose runner takes its jobs."""
        self.rates = {queue: task.spec.rate for queue, task in tasks.items() if task.spec.rate}
        self.process_tasks = [task for task in self.tasks if task.spec.mode == "process"]
        self.serves = {*self.homes, *[Kind.PRINT] * prints, *[Kind.URL, Kind.FORWARD] * (not only)}
        self.environment = Environment.now()
        self.is_embedded = host_loop is not None
        self._cpus = usable_cpus()
        self._new_child = partial(ChildProcess, app, limits, self.environment)
        self.isolation = Isolation(self._new_child, is_embedded=self.is_embedded)
        self._threads = ThreadPool("pool", limits.threads, is_shared=True)
        self._processes = ProcessPool(
            "process", limits.processes or 2 * self._cpus, self._new_child, wake, is_shared=True
        )
        self.shared_pools = (self._threads, self._processes)
        self._task_loop = TaskLoop(host_loop, on_error)
        self._webhook_loop = TaskLoop(None, on_error, "betimes-webhooks", uvloop.new_event_loop)
        self._sender: Sender | None = None
        self._closing: list[Future[None]] = []

    def of(self, queue: str) -> tuple[Rules, OpenQueue]:
        route = Route.of(queue)
        if route.is_task:
            task = self._app.tasks[route.name]
            return Rules.of(task), partial(self._task_queue, task, route.kind)
        return Rules(), partial(self._origin_queue, route) if route.is_webhook else _print_queue

    def refresh_webhooks(self) -> None:
        """Call before claiming webhooks, so that they are signed and judged by today's settings."""
        if self._sender is not None:
            self._sender.refresh()

    def close(self) -> None:
        wait(self._closing, timeout=1)
        self._task_loop.close()
        self._webhook_loop.close()

    def _task_queue(
        self, task: BaseTask[...], kind: Kind, executor: Executor, on_idle: Callable[[], None]
    ) -> LocalQueue:
        if isinstance(task, PipelineTask) and kind is Kind.TASK:
            return PipelineQueue(executor, task, self._task_loop, self.environment, on_idle)
        task_call, (pool, limit) = TaskCall(task, self._task_loop), self._pool_for(task)
        call = task_call.acall if task.spec.mode == "async" else task_call.call
        arguments = (executor, call, pool, limit, task, self.isolation)
        if isinstance(task, BatchTask):
            return BatchQueue(task.size, duration("within", task.within) / SECOND, *arguments)
        return TaskQueue(*arguments)

    def _pool_for(self, task: BaseTask[...]) -> tuple[Pool, int]:
        """A task's pool, and how many places it may use there."""
        mode, own = task.spec.mode, task.spec.workers
        if isinstance(task, PipelineTask):
            return self._threads, MAX_PER_TASK
        if mode == "async":
            size = own or COROUTINES_PER_TASK
            return CoroutinePool(size, self._task_loop.get()), size
        if mode == "process":
            if own is None:
                return self._processes, self._cpus
            return ProcessPool(task.name, own, self._new_child, self._wake), own
        return (
            (self._threads, THREADS_PER_TASK) if own is None else (ThreadPool(task.name, own), own)
        )

    def _origin_queue(self, route: Route, executor: Executor, _: object) -> LocalQueue:
        self._sender = self._sender or Sender(self._app.client.store, self.tallies.count_delivery)
        origin = Origin(self._sender, route.name, is_trusted=route.kind is Kind.FORWARD)
        loop = self._webhook_loop.get()

        async def deliver(claims: Sequence[Claim]) -> str | None:
            return encode_result(claims[0], await origin.deliver(claims[0]))

        def close() -> None:
            self._closing = [closing for closing in self._closing if not closing.done()]
            self._closing.append(asyncio.run_coroutine_threadsafe(origin.close(), loop.loop))

        pool = CoroutinePool(DELIVERIES_PER_ORIGIN, loop, close)
        return TaskQueue(executor, deliver, pool, pool.size)


def _home(queue: str, task: BaseTask[...]) -> str:
    # A pipeline's isolated jobs do not go through its shared stages.
    kind = Route.of(queue).kind if isinstance(task, PipelineTask) else Kind.TASK
    return kind.queue(task.name)


def _chosen(app: App, only: Collection[str]) -> list[BaseTask[...]]:
    if unknown := [name for name in only if app.task_for(name) is None]:
        raise InvalidJob(f"only: no task is named {unknown[0]}; there are: {', '.join(app.tasks)}")
    names = {name + suffix for name in only for suffix in ("", on_failure.SUFFIX)}
    return [task for task in app.tasks.values() if not only or not names.isdisjoint(task.names)]


def _print_queue(executor: Executor, _: object) -> LocalQueue:
    return TaskQueue(executor, _print, ThreadPool("print", 1), 1)


def _print(claims: Sequence[Claim]) -> None:
    [claim] = claims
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
