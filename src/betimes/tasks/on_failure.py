"""`on_failure`: a job's failure is reported by a job, which survives crashes as any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from betimes.client.job_options import DEFAULT_ATTEMPTS, MAX_NAME, Options
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import Job
from betimes.pipeline.stage import is_async
from betimes.store import NewJob
from betimes.store.rules.routes import Kind
from betimes.tasks.signatures import as_written, signature
from betimes.tasks.task import BaseTask, Task, TaskSpec

SUFFIX = ".on_failure"


def with_hook(spec: TaskSpec, hook: Any) -> tuple[TaskSpec, Task[..., Any] | None]:
    """A task's spec with its `on_failure`, and the task that this adds to the app, if any."""
    if hook is None:
        return spec, None
    if isinstance(hook, BaseTask):
        return replace(spec, on_failure=_follow_up(spec, hook)), None
    try:
        signature(hook).bind(None)
    except (TypeError, ValueError):
        raise InvalidJob(f"on_failure must be a function of the job, not {shown(hook)}") from None
    task = Task(_hook_spec(spec, hook), _typed(hook))
    return replace(spec, on_failure=_follow_up(spec, task)), task


def _hook_spec(parent: TaskSpec, hook: Any) -> TaskSpec:
    name = parent.target.task[: MAX_NAME - len(SUFFIX)] + SUFFIX
    if parent.transactional and is_async(hook):
        raise InvalidJob("the on_failure of a transactional task is one too: make it a plain def")
    target = msgspec.structs.replace(
        parent.target, queue=Kind.TASK.queue(name), task=name, attempts=DEFAULT_ATTEMPTS
    )
    return TaskSpec(
        parent.app,
        parent.client,
        target,
        parent.backoff,
        http=False,
        mode="async" if is_async(hook) else "thread",
        aliases=tuple(alias + SUFFIX for alias in parent.aliases),
        transactional=parent.transactional,
    )


def _typed(hook: Any) -> Callable[[Job], Any]:
    def on_failure(job: Job) -> Any:
        return hook(job)

    return on_failure


def _follow_up(parent: TaskSpec, hook: BaseTask[...]) -> Callable[[Job], list[NewJob]]:
    parameters = signature(hook.handler).parameters if isinstance(hook, Task) else {}
    if hook.client is not parent.client or [
        as_written(each) in (Job, "Job", "betimes.Job") for each in parameters.values()
    ] != [True]:
        raise InvalidJob(f"to be on_failure, {hook.name} must be this app's, and take one Job")
    [parameter] = parameters

    def report(job: Job) -> list[NewJob]:
        payload = msgspec.json.encode({parameter: job}).decode()
        return [Options().new_job(hook.target, payload, hook.client.stamp())]

    return report
