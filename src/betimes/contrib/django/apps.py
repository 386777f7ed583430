"""The Django application."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created


class BetimesConfig(AppConfig):
    name = "betimes.contrib.django"
    label = "betimes"

    def ready(self) -> None:
        from betimes.contrib.django.checks import check_backends

        # Not in the backend's `check`, which the backport calls only if it is in INSTALLED_APPS.
        checks.register(check_backends)
        connection_created.connect(_adapt)


def _adapt(connection: Any, **_: object) -> None:
    from betimes.contrib.django import sharing
    from betimes.contrib.django.backend import backends

    if any(sharing.is_shared(connection, backend.database) for backend in backends()):
        sharing.adapt(connection)
