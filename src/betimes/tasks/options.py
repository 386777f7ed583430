"""The options of `app.task` and `app.pipeline`, checked where the task is defined."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import Any, Literal, TypedDict

from betimes.client.client import Client
from betimes.client.handler_transaction import Opener
from betimes.client.job_options import (
    DEFAULT_ATTEMPTS,
    DEFAULT_RETAIN,
    MAX_ATTEMPTS,
    Target,
    check_integer,
    check_name,
)
from betimes.model.clock import SECOND
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import Job
from betimes.model.retries import backoff_from
from betimes.model.times import MAX_DELAY, Duration, duration
from betimes.pipeline.pipeline import Pipeline
from betimes.pipeline.stage import MAX_WORKERS, Mode, check_mode, is_async, positive
from betimes.store import Rate
from betimes.store.rules.routes import Kind
from betimes.tasks.cron import Missed, Schedule, check_schedule
from betimes.tasks.signatures import signature
from betimes.tasks.task import TaskSpec


class PipelineOptions(TypedDict, total=False):
    attempts: int
    backoff: Duration | Callable[[int], Duration]
    retain: Duration
    http: bool
    aliases: Sequence[str]
    rate: float
    on_failure: Callable[[Job], object]


class TaskOptions(PipelineOptions, total=False):
    name: str
    mode: Literal["thread", "async", "process"]
    workers: int
    timeout: Duration
    transactional: bool | Opener
    cron: str
    tz: str | tzinfo
    missed: Missed


def task_spec(app: object, client: Client, handler: Any, options: TaskOptions) -> TaskSpec:
    if unknown := options.keys() - TaskOptions.__optional_keys__:
        raise TypeError(f"a task has no option {min(unknown)!r}")
    name = check_name("name", options.get("name", getattr(handler, "__name__", "")))
    mode: Mode | None = options.get("mode")
    timeout, workers = options.get("timeout"), options.get("workers")
    if mode is None and timeout is not None:
        # A thread cannot be stopped.
        mode = "async" if is_async(handler) or is_async(inspect.unwrap(handler)) else "process"
    mode = check_mode(name, handler, mode, timeout)
    if not isinstance(mode, str):
        raise InvalidJob("a task's mode cannot be an executor; a stage of app.pipeline can")
    return replace(
        _common_spec(app, client, name, options),
        mode=mode,
        workers=None if workers is None else check_integer("workers", workers, 1, MAX_WORKERS),
        timeout=positive("timeout", timeout),
        transactional=_transactional(name, mode, options.get("transactional", False)),
        schedule=_schedule(name, handler, options, client.stamp()),
    )


def pipeline_spec(
    app: object, client: Client, name: str, pipeline: Pipeline[Any, Any], options: PipelineOptions
) -> TaskSpec:
    if unknown := options.keys() - PipelineOptions.__optional_keys__:
        raise TypeError(f"a durable pipeline has no option {min(unknown)!r}")
    if not isinstance(pipeline, Pipeline) or not pipeline.stages:
        raise TypeError(f"app.pipeline takes a Pipeline with stages, not {shown(pipeline)}")
    for stage in pipeline.stages:
        if stage.kind == "batch" and stage.within is None:
            raise InvalidJob(f"stage {stage.name!r} needs within, or its jobs could wait for ever")
    return _common_spec(app, client, check_name("name", name), options)


def _common_spec(app: object, client: Client, name: str, options: PipelineOptions) -> TaskSpec:
    target = Target(
        Kind.TASK.queue(name),
        name,
        attempts=check_integer(
            "attempts", options.get("attempts", DEFAULT_ATTEMPTS), 1, MAX_ATTEMPTS
        ),
        retain=duration("retain", options["retain"]) if "retain" in options else DEFAULT_RETAIN,
    )
    backoff = backoff_from(options.get("backoff", 1))
    aliases = options.get("aliases", ())
    if isinstance(aliases, str):
        raise InvalidJob(f"aliases takes a list of names: write aliases=[{aliases!r}]")
    rate = positive("rate", options.get("rate"))
    return TaskSpec(
        app,
        client,
        target,
        backoff,
        options.get("http", True),
        aliases=tuple(check_name("an alias", alias) for alias in aliases),
        rate=None if rate is None else Rate(name, math.ceil(min(SECOND / rate, MAX_DELAY))),
    )


def _transactional(name: str, mode: Mode, option: bool | Opener) -> bool | Opener:
    if not isinstance(option, bool) and not callable(option):
        raise InvalidJob(
            "transactional must be True or a function that begins a transaction, such as "
            f"Session.begin, not {shown(option)}"
        )
    if option and mode == "async":
        raise InvalidJob(f"{name} must be a plain def to be transactional")
    return option


def _schedule(name: str, handler: Any, options: TaskOptions, now: int) -> Schedule | None:
    if "cron" not in options:
        if stray := options.keys() & {"tz", "missed"}:
            raise InvalidJob(f"{min(stray)} needs cron")
        return None
    try:
        signature(handler).bind()
    except TypeError as error:
        raise InvalidJob(f"cron calls {name} with no arguments: {error}") from None
    tz, missed = options.get("tz", "UTC"), options.get("missed", "latest")
    return check_schedule(options["cron"], tz, missed, now)
