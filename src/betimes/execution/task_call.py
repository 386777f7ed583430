"""Calling a task's handler, in a context of its own and, if it asks, in its job's transaction."""

import inspect
from collections.abc import Sequence
from contextvars import Context
from functools import partial
from typing import Any

from betimes.client.attempt import Attempt, current_attempt
from betimes.client.handler_transaction import HandlerTransaction
from betimes.execution import pipelines
from betimes.execution.executor import Call
from betimes.execution.loop import TaskLoop
from betimes.execution.outcome import Rules, outcome_of
from betimes.execution.values import arguments_of, result_of, watch_for_dropped_calls
from betimes.pipeline import forks
from betimes.pipeline.awaiter import awaited, caught, unwrap
from betimes.pipeline.runtime.loops import within
from betimes.store import Claim
from betimes.tasks.task import BaseTask, BatchTask, PipelineTask, Task


class TaskCall:
    """`call` and `acall` are what an `Executor` runs."""

    def __init__(self, task: BaseTask[...], loop: TaskLoop) -> None:
        self._task = task
        self._loop = loop
        self._is_batch = isinstance(task, BatchTask)
        self._body: Call
        if isinstance(task, PipelineTask):
            self._body = partial(pipelines.run_one, task, loop)
            return
        assert isinstance(task, Task | BatchTask)
        self._handler: Any = task.handler
        watch_for_dropped_calls(task.names, task.handler)
        if task.spec.mode == "async":
            self._body = self._on_loop
        else:
            self._body = self._in_transaction if task.spec.transactional else self._directly

    def call(self, claims: Sequence[Claim]) -> str | None:
        """Run a task of any kind, and block until it ends."""
        return Context().run(self._body, claims)

    async def acall(self, claims: Sequence[Claim]) -> str | None:
        """Run an async task. Await this in an asyncio task that has an empty context."""
        current_attempt.set(attempt := Attempt(claims, self._is_batch))
        if inspect.isawaitable(value := self._invoke(attempt)):
            value = unwrap(await caught(within(self._task.spec.timeout, awaited(value))))
        return result_of(attempt, value)

    def _on_loop(self, claims: Sequence[Claim]) -> str | None:
        return self._loop.wait_for(self.acall(claims))

    def _directly(self, claims: Sequence[Claim]) -> str | None:
        current_attempt.set(attempt := Attempt(claims, self._is_batch))
        value = self._invoke(attempt)
        if value is None and not attempt.has_dropped_handler:
            return None
        if inspect.isawaitable(value):
            # A plain decorator around an `async def` gives its coroutine.
            value = self._loop.wait_for(awaited(value))
        return result_of(attempt, value)

    def _in_transaction(self, claims: Sequence[Claim]) -> None:
        task = self._task
        opener = task.spec.transactional if callable(task.spec.transactional) else None
        transaction = HandlerTransaction(task.client.store, opener, claims)
        current_attempt.set(attempt := Attempt(claims, self._is_batch, transaction))

        def handler() -> str | None:
            if inspect.iscoroutine(value := self._invoke(attempt)):
                value.close()
                raise TypeError(f"{task.name} must be a plain def to be transactional")
            return result_of(attempt, value)

        transaction.run(handler, partial(outcome_of, Rules.of(task)))

    def _invoke(self, attempt: Attempt) -> Any:
        pid = forks.pid
        try:
            if attempt.is_batch:
                value = self._handler([arguments_of(self._task, each) for each in attempt.claims])
            else:
                value = self._handler(**arguments_of(self._task, attempt.claims[0]))
        except BaseException as error:
            forks.end_if_forked(pid, error)
            raise
        if forks.pid != pid:
            forks.end_forked_child(None)
        return value
