"""The options of `app.task` and `app.pipeline`, checked where the task is defined."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypedDict

from betimes.client import Client
from betimes.errors import InvalidJob, shown
from betimes.options import (
    DEFAULT_ATTEMPTS,
    DEFAULT_RETAIN,
    MAX_ATTEMPTS,
    Target,
    check_integer,
    check_name,
)
from betimes.pipeline.cpus import usable_cpus
from betimes.pipeline.pipeline import Pipeline
from betimes.pipeline.stage import MAX_WORKERS, check_mode, positive
from betimes.retries import backoff_from
from betimes.store import queues
from betimes.task import Settings
from betimes.times import Duration, duration

DEFAULT_THREADS = 8
DEFAULT_COROUTINES = 64


class JobOptions(TypedDict, total=False):
    attempts: int
    backoff: Duration | Callable[[int], Duration]
    retain: Duration
    http: bool


class TaskOptions(JobOptions, total=False):
    name: str
    mode: Literal["thread", "async", "process"]
    workers: int
    timeout: Duration


def task_settings(app: object, client: Client, handler: object, options: TaskOptions) -> Settings:
    if unknown := options.keys() - TaskOptions.__optional_keys__:
        raise TypeError(f"a task has no option {min(unknown)!r}")
    name = check_name("name", options.get("name", getattr(handler, "__name__", "")))
    mode = check_mode(name, handler, options.get("mode"), options.get("timeout"))
    if not isinstance(mode, str):
        raise InvalidJob("a task's mode cannot be an executor; a stage of app.pipeline can")
    usual = {"thread": DEFAULT_THREADS, "async": DEFAULT_COROUTINES}.get(mode) or usable_cpus()
    return replace(
        _settings(app, client, name, options),
        mode=mode,
        workers=check_integer("workers", options.get("workers", usual), 1, MAX_WORKERS),
        timeout=positive("timeout", options.get("timeout")),
    )


def pipeline_settings(
    app: object, client: Client, name: str, pipeline: Pipeline[Any, Any], options: JobOptions
) -> Settings:
    if unknown := options.keys() - JobOptions.__optional_keys__:
        raise TypeError(f"a durable pipeline has no option {min(unknown)!r}")
    if not isinstance(pipeline, Pipeline) or not pipeline.stages:
        raise TypeError(f"app.pipeline takes a Pipeline with stages, not {shown(pipeline)}")
    for stage in pipeline.stages:
        if stage.kind == "batch" and stage.within is None:
            raise InvalidJob(f"stage {stage.name!r} needs within, or its jobs could wait for ever")
    return replace(_settings(app, client, check_name("name", name), options), workers=MAX_WORKERS)


def _settings(app: object, client: Client, name: str, options: JobOptions) -> Settings:
    target = Target(
        queues.TASK + name,
        name,
        attempts=check_integer(
            "attempts", options.get("attempts", DEFAULT_ATTEMPTS), 1, MAX_ATTEMPTS
        ),
        retain=duration("retain", options["retain"]) if "retain" in options else DEFAULT_RETAIN,
    )
    backoff = backoff_from(options.get("backoff", 1))
    return Settings(app, client, target, backoff, options.get("http", True))
