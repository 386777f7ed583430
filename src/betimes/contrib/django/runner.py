"""Django's tasks as those of an app, and running one."""

import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import msgspec
from django.db import transaction
from django.utils import timezone

from betimes.app import App
from betimes.contrib.django import databases
from betimes.contrib.django.framework import base, normalize_json, signals
from betimes.contrib.django.results import amend, result_of, task_error
from betimes.execution.context import current_job
from betimes.model.retries import Fail
from betimes.operations import queries
from betimes.tasks.options import TaskOptions


def register(app: App, name: str, declared: Any, database: str, given: Mapping[str, Any]) -> None:
    def handler(**call: Any) -> object:
        return _run(app, declared)

    def atomic() -> Any:
        databases.drop_stale(checks=True)
        return transaction.atomic(database)

    # Django's own backends try a task once, and let nobody else enqueue it.
    options: dict[str, Any] = {"attempts": 1, "http": False, **given, "name": name}
    if options.get("transactional") is True:
        options["transactional"] = atomic
    task = app.task(**cast(TaskOptions, options))(handler)
    if rate := task.spec.rate:
        # Each queue has a task of its own, named PATH@QUEUE, and they all draw on one rate.
        shared = msgspec.structs.replace(rate, task=name.partition("@")[0])
        task.spec = replace(task.spec, rate=shared)


def _run(app: App, declared: Any) -> object:
    # A transactional task reads this in its own transaction: the pool may have no other connection.
    record = queries.get(app.client, current_job().id)
    result, sender = result_of(declared, record), type(declared.get_backend())
    context = [base.TaskContext(task_result=result)] if declared.takes_context else []
    databases.drop_stale(checks=True)
    try:
        signals.task_started.send(sender, task_result=result)
        value = normalize_json(declared.call(*context, *result.args, **result.kwargs))
    except BaseException as error:
        if record.attempt >= record.attempts or isinstance(error, Fail):
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            result.errors.append(task_error(path, traceback.format_exc()))
            _finish(sender, result, "FAILED", None)
        raise
    else:
        _finish(sender, result, "SUCCESSFUL", value)
        return value
    finally:
        databases.drop_stale(checks=False)


def _finish(sender: type, result: Any, status: str, value: object) -> None:
    status = base.TaskResultStatus[status]
    amend(result, status=status, finished_at=timezone.now(), _return_value=value)
    # A receiver's error is logged, and is not the task's.
    signals.task_finished.send_robust(sender, task_result=result)
