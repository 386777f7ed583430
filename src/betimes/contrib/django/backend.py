"""The backend. It keeps jobs in the project's own database, as part of its transactions."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from betimes.app import App
from betimes.contrib.django import databases, framework, runner, sharing
from betimes.contrib.django.results import Call, result_of
from betimes.operations import queries, writes

# The least of Django's priorities for each of the levels 1 to 9. Its default, 0, is level 5.
PRIORITIES = (-99, -49, -19, -9, 0, 1, 10, 50, 100)
OPTIONS = ("DATABASE", "IMPORTS", "DEFAULTS", "TASKS")
_OF_SCHEDULE = ("cron", "tz", "missed")

# Django makes a backend for each thread, and they share these.
_apps: dict[tuple[str, str], App] = {}
_registering = threading.Lock()


class BetimesBackend(framework.BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - set(OPTIONS):
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has no option {min(unknown)!r}; they are {', '.join(OPTIONS)}"
            )
        self.database: str = self.options.get("DATABASE", DEFAULT_DB_ALIAS)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        at = task.run_after
        if at is not None and timezone.is_naive(at):
            at = timezone.make_aware(at)
        values = framework.normalize_json([args, kwargs])
        call = Call(values[0], values[1], task.priority, task.queue_name, at is not None)
        level = bisect_right(PRIORITIES, task.priority)
        with self._app() as app, transaction.atomic(self.database):
            with _registering:
                name = self.add_to(app, task, task.queue_name)
            enqueuer = app.tasks[name].using(at=at, priority=level)
            new = enqueuer.prepare(**msgspec.structs.asdict(call)).new_job()
            record = writes.add_in(app.client, new, self._connection())
        result = result_of(task, record)
        framework.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        record = None
        if re.fullmatch(r"\d{1,18}", str(result_id), re.ASCII):
            with self._app() as app:
                record = queries.find(app.client, int(result_id), self._connection())
        # A webhook is no Django task, and the name that its sender chose must not be imported.
        task = _declared(record.task.partition("@")[0]) if record and not record.url else None
        if record is None or task is None:
            raise framework.exceptions.TaskResultDoesNotExist(result_id)
        return result_of(task.using(backend=self.alias), record)

    def check(self, **kwargs: Any) -> Iterator[Any]:
        if not apps.is_installed("betimes.contrib.django"):
            yield checks.Error('Add "betimes.contrib.django" to INSTALLED_APPS.', id="betimes.E001")

    def add_to(self, app: App, task: Any, queue: str) -> str:
        """Make a task one of the app's, for one queue, and return its name there."""
        # With no QUEUES setting a worker cannot know the queues' names, so all share one task.
        is_apart = self.queues and queue != framework.base.DEFAULT_TASK_QUEUE_NAME
        name = f"{task.module_path}@{queue}" if is_apart else str(task.module_path)
        if name not in app.tasks:
            own = self.options.get("TASKS", {}).get(task.module_path, {})
            options = self.options.get("DEFAULTS", {}) | own
            if queue != task.queue_name:
                # Only its own queue gets the schedule, or it would run once for each queue.
                options = {n: value for n, value in options.items() if n not in _OF_SCHEDULE}
            suffix = name.removeprefix(task.module_path)
            # A bare string is left for the task's own check to refuse.
            if not isinstance(aliases := options.get("aliases", ()), str):
                options["aliases"] = [alias + suffix for alias in aliases]
            runner.register(app, name, task, self.database, options)
        return name

    def _connection(self) -> Any:
        sharing.before_direct_use(connection := connections[self.database])
        return connection

    @contextmanager
    def _app(self) -> Iterator[App]:
        address = databases.address(self.database)
        app = _apps.get((self.alias, address)) or _apps.setdefault(
            (self.alias, address), App(address)
        )
        try:
            yield app
        finally:
            # All goes through Django's connection. An idle one of the app's would only cost the
            # server a process, and keep a test's database from being dropped.
            if connections[self.database].vendor == "postgresql":
                app.close()


def backends() -> list[BetimesBackend]:
    return [each for each in framework.task_backends.all() if isinstance(each, BetimesBackend)]


def _declared(path: str) -> Any:
    try:
        task = import_string(path)
    except ImportError:
        return None
    return task if isinstance(task, framework.base.Task) else None
