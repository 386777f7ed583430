"""The project's tasks as an app, for the processes that `manage.py betimes` starts."""

import os

import django

django.setup()

from betimes.contrib.django.discovery import app_for  # noqa: E402
from betimes.contrib.django.framework import task_backends  # noqa: E402

app = app_for(
    task_backends[os.environ.get("BETIMES_DJANGO_BACKEND", "default")],
    list(filter(None, os.environ.get("BETIMES_DJANGO_QUEUES", "").split(","))),
)
