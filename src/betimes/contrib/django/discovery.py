"""Finding a project's tasks, since a worker takes only the jobs whose code it has loaded."""

import re
import sys
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from betimes.app import App
from betimes.contrib.django import databases
from betimes.contrib.django.backend import BetimesBackend
from betimes.contrib.django.framework import base

_USES_TASKS = re.compile(rb"^ *(from|import) django[._]tasks\b", re.M)
_NOT_FOR_WORKERS = re.compile(r"tests?(_\w+)?|migrations")


def app_for(backend: BetimesBackend, queues: Collection[str]) -> App:
    """The tasks of the given queues, or with none of them all."""
    autodiscover_modules("tasks")
    urls = getattr(settings, "ROOT_URLCONF", None)
    named = [path.rpartition(".")[0] for path in backend.options.get("TASKS", {})]
    for module in filter(
        None, (urls, *backend.options.get("IMPORTS", ()), *named, *_own_modules())
    ):
        import_module(module)
    app = App(databases.address(backend.database))
    for task in _loaded():
        for queue in queues or backend.queues or [task.queue_name]:
            is_possible = not backend.queues or task.queue_name in backend.queues
            own_queue = task.queue_name if is_possible else queue
            backend.add_to(app, task.using(backend=backend.alias, queue_name=own_queue), queue)
    return app


def _own_modules() -> Iterator[str]:
    """The modules of the project's own applications that import the tasks framework."""
    for config in apps.get_app_configs():
        if {"site-packages", "dist-packages"}.isdisjoint((folder := Path(config.path)).parts):
            for file in sorted(folder.rglob("*.py")):
                parts = file.relative_to(folder).with_suffix("").parts
                is_module = all(
                    p.isidentifier() and not _NOT_FOR_WORKERS.fullmatch(p) for p in parts
                )
                if is_module and _USES_TASKS.search(file.read_bytes()):
                    yield ".".join([config.name, *parts]).removesuffix(".__init__")


def _loaded() -> list[Any]:
    found: dict[str, Any] = {}
    for name, module in list(sys.modules.items()):
        for value in list(getattr(module, "__dict__", {}).values()):
            # Not `isinstance`, which would evaluate every lazy object.
            if issubclass(type(value), base.Task) and value.func.__module__ == name:
                found.setdefault(value.module_path, value)
    return list(found.values())
