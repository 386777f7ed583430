"""A clock for tests. It runs what falls due, inline and in order, with no worker and no sleep."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, timedelta

from betimes.app import App
from betimes.execution.executor import Executor
from betimes.execution.loop import TaskLoop
from betimes.execution.outcome import Rules
from betimes.execution.task_call import TaskCall
from betimes.model.clock import DAY, Clock
from betimes.model.errors import InvalidJob, StoreBusy, StoreError
from betimes.model.retries import Retry
from betimes.model.times import Duration, duration, instant, to_datetime
from betimes.operations.holds import extend_to_aliases
from betimes.store import Claim, ClaimRequest, Outcome, completion
from betimes.store.rules.routes import task_queues
from betimes.store.serving import served_by_workers
from betimes.tasks.task import BaseTask, BatchTask
from betimes.worker.maintenance.cron import CronScheduler
from betimes.worker.maintenance.pruner import PRUNE_BATCH

__all__ = ["VirtualClock", "clock"]


@contextmanager
def clock(
    app: App,
    start: datetime | None = None,
    *,
    db: str | os.PathLike[str] | None = None,
    raises: bool = True,
) -> Iterator["VirtualClock"]:
    """Stop the app's time, at `start` or now, until `advance` moves it.

    The jobs in the store really run, so use one that is only for tests: `db` puts one in place of
    the app's for the block. With `raises=False`, errors only retry and fail jobs, as in a worker.
    """
    with ExitStack() as stack:
        if db is not None:
            stack.callback(app.client.redirect, app.client.store.address)
            app.client.redirect(os.fspath(db))
        store = app.client.store
        if served_by_workers(store):
            raise StoreError(f"a worker is running on {store.location}; give the test its own db")
        now = store.now()
        yield VirtualClock(app, now if start is None else instant(start, now), raises, stack)


class VirtualClock:
    """Made by `clock`."""

    def __init__(self, app: App, start: int, raises: bool, stack: ExitStack) -> None:
        self._now = start
        self._raises = raises
        self._store = app.client.store
        self._clock = Clock(lambda: self._now * 1_000)
        self._app = app
        self._tasks: dict[str, BaseTask[...]] = {}
        self._executors: dict[str, Executor] = {}
        self._next_starts: dict[str, int] = {}
        self._outcomes: list[Outcome] = []
        stack.callback(app.client.set_test_clock, None)
        app.client.set_test_clock(self._clock)
        served = [queue for name in app.tasks for queue in task_queues(name)]
        self._worker = self._store.join(DAY, served, lambda: None)
        stack.callback(self._store.leave, self._worker)
        self._loop = stack.enter_context(closing(TaskLoop()))
        self._thread = stack.enter_context(ThreadPoolExecutor(1, "betimes-testing"))
        self._load_tasks()

    def _load_tasks(self) -> None:
        tasks, emit = self._app.tasks.values(), self._outcomes.append
        for task in tasks:
            self._tasks |= {queue: task for name in task.names for queue in task_queues(name)}
            self._executors[task.name] = Executor(Rules.of(task), self._clock, lambda _: True, emit)
        extend_to_aliases(self._store, tasks)
        self._cron = CronScheduler(self._app.client, tasks, poll_interval=DAY)
        self._cron.deploy()

    @property
    def now(self) -> datetime:
        """The time, which `app.now()` gives too."""
        return to_datetime(self._now)

    def advance(self, by: Duration = 0, /, **parts: float) -> None:
        """Move on by seconds, a timedelta, or parts of one such as `hours=1`.

        Each job runs with the clock at its own due time. If a handler raises, so does this, with
        the clock left there and the error recorded as a worker would.
        """
        self._run_until(self._now + duration("by", by) + duration("by", timedelta(**parts)))

    def advance_to(self, moment: datetime, /) -> None:
        """As `advance`, up to and including a moment."""
        if (until := instant(moment, self._now)) < self._now:
            raise InvalidJob(f"the clock is at {self.now.isoformat()}, and cannot go back")
        self._run_until(until)

    def jump(self, by: Duration = 0, /, **parts: float) -> None:
        """Move on and run nothing, as in an outage. The next `advance` catches up."""
        self._now += duration("by", by) + duration("by", timedelta(**parts))

    def _run_until(self, until: int) -> None:
        unclaimable = None
        self._prune()
        while True:
            # The test, or a handler, may have imported more of them.
            if len(self._executors) < len(self._app.tasks):
                self._load_tasks()
            tick = self._cron.step() if self._cron.has_schedules else None
            if tick is not None and tick <= self._now:
                continue
            starts = {
                queue: max(due_at, self._next_starts.get(self._tasks[queue].name, 0))
                for queue, due_at in self._store.next_due(until).items()
                if queue in self._tasks
            }
            if due := {queue: start for queue, start in starts.items() if start <= self._now}:
                if due == unclaimable:
                    raise StoreBusy("a job is due, but an open transaction has locked it")
                unclaimable = None if self._run_first(due) else due
            elif self._now == until:
                return
            else:
                self._now = min(until, tick or until, *starts.values())
                self._prune()

    def _run_first(self, due: dict[str, int]) -> bool:
        """Run the job that was due first, and added first. Returns False if none can be had."""
        first = min(due.values())
        tied = [queue for queue in due if due[queue] == first]
        requests = [ClaimRequest(queue, _size(self._tasks[queue]), 0) for queue in tied]
        taken = zip(self._store.claim(self._worker, requests, self._now), tied, strict=True)
        ranked = sorted((each for each in taken if each[0]), key=lambda each: each[0][0].id)
        if others := [Outcome(claim, "unstarted") for claims, _ in ranked[1:] for claim in claims]:
            self._store.complete(others)
        for claims, queue in ranked[:1]:
            task = self._tasks[queue]
            if rate := task.spec.rate:
                self._next_starts[task.name] = self._now + rate.gap * len(claims)
            if (errors := self._attempt(task, claims)) and self._raises:
                raise errors[0]
        return bool(ranked)

    def _attempt(self, task: BaseTask[...], claims: Sequence[Claim]) -> list[BaseException]:
        """Run one, record its outcomes, and return the errors that the test should hear of."""
        executor, errors = self._executors[task.name], []

        def call(claims: Sequence[Claim]) -> str | None:
            run = TaskCall(task, self._loop).call
            try:
                # In a worker no loop runs on a handler's thread, so it may use `asyncio.run`.
                is_in_loop = asyncio._get_running_loop() is not None
                return self._thread.submit(run, claims).result() if is_in_loop else run(claims)
            except BaseException as error:
                errors.append(error)
                raise

        if not executor.run(call, claims):
            return [error for claim in claims for error in self._attempt(task, [claim])]
        outcomes, self._outcomes[:] = self._outcomes[:], []
        if errors or not executor.rules.is_transactional:
            completion.complete(self._store, outcomes)
        # Ctrl-C, or pytest's own failure, is the test's business whatever `raises` says.
        ordinary = (Exception, SystemExit, asyncio.CancelledError)
        if errors and not isinstance(errors[0], ordinary):
            raise errors[0]
        is_asked_for = errors and isinstance(errors[0], Retry) and outcomes[0].kind == "retry"
        return [] if is_asked_for else errors

    def _prune(self) -> None:
        while self._store.prune(PRUNE_BATCH).has_more:
            pass


def _size(task: BaseTask[...]) -> int:
    return task.size if isinstance(task, BatchTask) else 1
