"""Calling a task for a claimed job, in the worker or in a process of its own."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Callable
from contextvars import Context
from dataclasses import replace
from typing import Any

import msgspec

from betimes.client.handler_transaction import HandlerTransaction
from betimes.execution.context import running
from betimes.model import payloads
from betimes.model.errors import InvalidJob
from betimes.model.retries import Fail
from betimes.pipeline.pipeline import Pipeline
from betimes.pipeline.runtime.loops import within
from betimes.pipeline.stage import Stage
from betimes.store import Claim
from betimes.tasks.task import BaseTask, BatchTask, PipelineTask, Task

log = logging.getLogger("betimes")


Runnable = Task[..., Any] | BatchTask[Any, Any]


def rebuild(task: BaseTask[...], claim: Claim) -> Any:
    try:
        return task.arguments.rebuild(claim.payload)
    except InvalidJob as error:
        raise _misfit(error) from None


def _misfit(error: InvalidJob) -> Fail:
    return Fail(f"the job does not fit its handler: {error}")


def caller(task: Runnable) -> Callable[[Any], Any]:
    """A function that runs one job, or one batch, where it sees no other's context variables."""
    if isinstance(task, BatchTask) or task.spec.transactional:
        return lambda work: Context().run(_call, task, work)
    handler, arguments_of, enter = task.handler, task.arguments.rebuild, running.set

    def call(claim: Claim) -> Any:
        # `_call`, flattened: beside a cheap handler, each further call here shows in the rate.
        try:
            arguments = arguments_of(claim.payload)
        except InvalidJob as error:
            raise _misfit(error) from None
        run = Context().run
        run(enter, claim)
        return run(handler, **arguments)

    return call


async def acall(task: Runnable, work: Claim | list[Claim]) -> Any:
    async def guarded() -> tuple[Any, BaseException | None]:
        # Caught inside the task, since asyncio treats some exceptions as fatal to the loop.
        try:
            return await _call(task, work), None
        except BaseException as error:
            return None, error

    result, error = await asyncio.create_task(guarded(), context=Context())
    if error is not None:
        raise error
    return result


def call(task: Runnable, work: Claim | list[Claim]) -> Any:
    """As `caller`, in a form that can be sent to another process."""
    return Context().run(_call, task, work)


def _call(task: Runnable, work: Any) -> Any:
    if not (option := task.spec.transactional):
        return _invoke(task, work)
    claims = work if isinstance(work, list) else [work]
    transaction = HandlerTransaction(
        task.client.store, option if callable(option) else None, claims
    )
    return transaction.run(lambda: _as_json(claims[0], _invoke(task, work)))


def _invoke(task: Runnable, work: Any) -> Any:
    if isinstance(task, BatchTask):
        result = task.handler([rebuild(task, claim) for claim in work])
        return result if inspect.isawaitable(result) else None
    running.set(work)
    return task.handler(**rebuild(task, work))


def apart(function: Callable[[Claim], Any], claim: Claim) -> msgspec.Raw | None:
    """In another process a result becomes JSON at once, so it need not be picklable."""
    text = _as_json(claim, function(claim))
    return None if text is None else msgspec.Raw(text)


def _as_json(claim: Claim, result: object) -> str | None:
    if inspect.iscoroutine(result):
        raise TypeError("the function returned a coroutine that nothing awaits")
    return stored(claim, result)


def stored(claim: Claim, result: object) -> str | None:
    try:
        return None if result is None else payloads.encode_checked("its result", result)
    except InvalidJob as error:
        log.warning("job %d %s: %s; it is stored as null", claim.id, claim.task, error)
        return None


def call_alone(task: BaseTask[...], claim: Claim) -> Any:
    """Run a job of any kind from start to end, on the calling thread."""
    if isinstance(task, PipelineTask):
        results = Pipeline.of(map(_plainly, task.pipeline.stages)).stream([rebuild(task, claim)])
        last = next(iter(deque(results, maxlen=1)), None)
        return last if task.has_result else None
    assert isinstance(task, Task | BatchTask)
    work = [claim] if isinstance(task, BatchTask) else claim
    if task.spec.mode == "async":
        result = asyncio.run(within(task.spec.timeout, acall(task, work)))
    else:
        result = call(task, work)
    return None if isinstance(task, BatchTask) else result


def _plainly(stage: Stage) -> Stage:
    """For one input in a process of its own, further processes and workers only add start-up."""
    is_needless = stage.mode == "process" and stage.timeout is None
    return replace(stage, workers=1, mode="thread" if is_needless else stage.mode)


def with_app(app: object, function: Any, *arguments: Any) -> Any:
    """Carries an app along with a stage's function, so that its store goes to the process too."""
    return function(*arguments)
