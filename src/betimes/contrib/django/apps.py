"""The Django application."""

from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created


class BetimesConfig(AppConfig):
    name = "betimes.contrib.django"
    label = "betimes"

    def ready(self) -> None:
        connection_created.connect(_write_first)


def _write_first(connection: Any, **_: object) -> None:
    """On SQLite, a transaction that reads and then writes fails if a worker wrote in between."""
    from betimes.contrib.django.backend import backends

    is_unset = connection.vendor == "sqlite" and connection.transaction_mode is None
    if is_unset and any(backend.database == connection.alias for backend in backends()):
        connection.transaction_mode = "IMMEDIATE"
