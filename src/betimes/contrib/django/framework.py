"""Django's tasks framework, or its backport, under one set of names."""

from importlib import import_module

import django
from django.conf import settings

_IS_BACKPORT = django.VERSION < (6,) or "django_tasks" in settings.INSTALLED_APPS
_PACKAGE = "django_tasks" if _IS_BACKPORT else "django.tasks"

task_backends = import_module(_PACKAGE).task_backends
base = import_module(f"{_PACKAGE}.base")
exceptions = import_module(f"{_PACKAGE}.exceptions")
signals = import_module(f"{_PACKAGE}.signals")
BaseTaskBackend = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
normalize_json = import_module(
    "django_tasks.utils" if _IS_BACKPORT else "django.utils.json"
).normalize_json
