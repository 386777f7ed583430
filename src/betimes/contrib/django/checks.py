"""What `manage.py check` finds: settings that would break the site, or stop or mislead a worker."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.utils.module_loading import import_string

from betimes.app import App
from betimes.contrib.django import databases, framework, runner, sharing
from betimes.contrib.django.backend import BetimesBackend, backends
from betimes.model.errors import BetimesError, shown
from betimes.tasks.signatures import signature

_REFUSALS = (BetimesError, TypeError, ValueError)


def check_backends(**_: object) -> list[Any]:
    found = []
    for backend in backends():
        where = f"TASKS[{backend.alias!r}]"
        if (fault := _database_fault(backend.database)) is not None:
            found.append(checks.Error(fault, obj=where, id="betimes.E002"))
            continue
        found += _conflicts(backend.database, where)
        if faults := list(_shape_faults(backend.options)) or list(_option_faults(backend)):
            found += [checks.Error(fault, obj=where, id="betimes.E004") for fault in faults]
        else:
            found += _transactions_elsewhere(backend, where)
    return found


def _database_fault(alias: str) -> str | None:
    if alias not in connections:
        return f"DATABASE is {alias!r}, which is not in DATABASES."
    # A test run's database may be in memory, which matters only if a test enqueues.
    if connections[alias].vendor != "sqlite":
        try:
            App(databases.address(alias)).db  # noqa: B018
        except (ImproperlyConfigured, BetimesError) as error:
            return str(error)
    return None


def _conflicts(store: str, where: str) -> Iterator[Any]:
    for connection in connections.all():
        if sharing.is_shared(connection, store) and (conflict := sharing.conflict(connection)):
            yield checks.Error(
                f"The SQLite database {connection.alias!r} cannot hold jobs as it is set up. A "
                "worker's writes would fail the site's transactions unless those take the write "
                f"lock before they read, and {conflict.reason}.",
                hint="Choose one:\n"
                f"\t1. {conflict.remedy}\n"
                "\t2. Keep jobs in a SQLite file of their own: add it to DATABASES, name its alias "
                "as DATABASE in the backend's OPTIONS, and enqueue in transaction.on_commit(). "
                f"A task that writes to {connection.alias!r} still contends there, as a second "
                "request would.\n"
                "\t3. Use PostgreSQL.",
                obj=where,
                id="betimes.E003",
            )


def _shape_faults(options: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(imports := options.get("IMPORTS", ()), list | tuple | set):
        yield f"IMPORTS must be a list of modules, not {shown(imports)}."
    tasks = options.get("TASKS", {})
    tables = {"DEFAULTS": options.get("DEFAULTS", {}), "TASKS": tasks}
    if isinstance(tasks, Mapping):
        tables |= {f"The options of {path}": own for path, own in tasks.items()}
    for name, table in tables.items():
        if not isinstance(table, Mapping):
            yield f"{name} must be a dict, not {shown(table)}."


def _option_faults(backend: BetimesBackend) -> Iterator[str]:
    """Register tasks as a worker would. Only the modules that the options name are imported."""
    for module in backend.options.get("IMPORTS", ()):
        try:
            import_module(module)
        except ImportError as error:
            yield f"IMPORTS names {module!r}, which cannot be imported: {error}."
    defaults = backend.options.get("DEFAULTS", {})
    if "aliases" in defaults:
        yield "DEFAULTS cannot have aliases, which belong to one task."
        return
    app = App()
    try:
        runner.register(app, "DEFAULTS", None, backend.database, defaults)
    except _REFUSALS as error:
        yield f"In DEFAULTS: {error}."
        return
    for path, own in backend.options.get("TASKS", {}).items():
        if (fault := _task_fault(backend, app, path, defaults | own)) is not None:
            yield f"In TASKS[{path!r}]: {fault}."


def _task_fault(backend: BetimesBackend, app: App, path: str, options: Any) -> str | None:
    try:
        task = import_string(path)
    except ImportError as error:
        return f"there is no task at this path: {error}"
    if not isinstance(task, framework.base.Task):
        return "this is not a task; decorate it with @task"
    if task.module_path != path:
        return f"name the task where it is defined, as {task.module_path!r}"
    try:
        backend.add_to(app, task, task.queue_name)
        if "cron" in options:
            _check_takes_nothing(task.func, task.takes_context)
    except _REFUSALS as error:
        return str(error)
    return None


def _check_takes_nothing(function: Callable[..., object], takes_context: bool) -> None:
    try:
        signature(function).bind(*[None] * takes_context)
    except TypeError as error:
        raise TypeError(f"cron calls it with no arguments: {error}") from None


def _transactions_elsewhere(backend: BetimesBackend, where: str) -> Iterator[Any]:
    tables = [backend.options.get("DEFAULTS", {}), *backend.options.get("TASKS", {}).values()]
    if (
        backend.database != DEFAULT_DB_ALIAS
        and any(table.get("transactional") is True for table in tables)
        and all(router.db_for_write(model) != backend.database for model in apps.get_models())
    ):
        yield checks.Warning(
            f"A transactional task runs in a transaction of {backend.database!r}, where no model "
            "is kept, so its writes to other databases may happen more than once.",
            hint="Keep jobs in the database that the task writes to, or drop transactional.",
            obj=where,
            id="betimes.W001",
        )
