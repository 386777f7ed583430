"""`on_failure`: a job's failure is reported by a job, which survives crashes as any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from betimes.errors import InvalidJob, shown
from betimes.job import Job
from betimes.options import DEFAULT_ATTEMPTS, MAX_NAME, Options
from betimes.pipeline.stage import is_async
from betimes.signatures import as_written, signature
from betimes.store import NewJob, queues
from betimes.task import Definition, Settings, Task
from betimes.task_options import DEFAULT_THREADS

SUFFIX = ".on_failure"


def with_hook(settings: Settings, hook: Any) -> tuple[Settings, Task[..., Any] | None]:
    """A task's settings with its `on_failure`, and the task that this adds to the app, if any."""
    if hook is None:
        return settings, None
    if isinstance(hook, Definition):
        return replace(settings, on_failure=_reporter(settings, hook)), None
    try:
        signature(hook).bind(None)
    except (TypeError, ValueError):
        raise InvalidJob(f"on_failure must be a function of the job, not {shown(hook)}") from None
    task = Task(_hook_settings(settings, hook), _typed(hook))
    return replace(settings, on_failure=_reporter(settings, task)), task


def _hook_settings(parent: Settings, hook: Any) -> Settings:
    name = parent.target.task[: MAX_NAME - len(SUFFIX)] + SUFFIX
    if parent.transactional and is_async(hook):
        raise InvalidJob("the on_failure of a transactional task is one too: make it a plain def")
    target = msgspec.structs.replace(
        parent.target, queue=queues.TASK + name, task=name, attempts=DEFAULT_ATTEMPTS
    )
    return Settings(
        parent.app,
        parent.client,
        target,
        parent.backoff,
        http=False,
        mode="async" if is_async(hook) else "thread",
        workers=DEFAULT_THREADS,
        aliases=tuple(alias + SUFFIX for alias in parent.aliases),
        transactional=parent.transactional,
    )


def _typed(hook: Any) -> Callable[[Job], Any]:
    def on_failure(job: Job) -> Any:
        return hook(job)

    return on_failure


def _reporter(parent: Settings, hook: Definition[...]) -> Callable[[Job], NewJob]:
    parameters = signature(hook.handler).parameters if isinstance(hook, Task) else {}
    if hook.client is not parent.client or [
        as_written(each) in (Job, "Job", "betimes.Job") for each in parameters.values()
    ] != [True]:
        raise InvalidJob(f"to be on_failure, {hook.name} must be this app's, and take one Job")
    [parameter] = parameters

    def report(job: Job) -> NewJob:
        payload = msgspec.json.encode({parameter: job}).decode()
        return Options().new_job(hook.target, payload, hook.client.stamp())

    return report
