"""One of Django's databases as a store."""

import os
from urllib.parse import quote, urlencode

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, reset_queries

_PARTS = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
_NOT_LIBPQ = {
    "assume_role",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


def address(alias: str) -> str:
    """Ask each time, because a test run changes the database's name."""
    connection = connections[alias]
    given = connection.settings_dict
    if connection.vendor == "sqlite":
        if connection.is_in_memory_db():
            raise ImproperlyConfigured(
                f"the database {alias!r} is in memory, where no worker can share it; in tests, "
                "use the immediate or the dummy backend, or give the database a TEST NAME"
            )
        return os.path.abspath(str(given["NAME"]))
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Betimes keeps jobs in SQLite or PostgreSQL, and the database {alias!r} is "
            f"{connection.vendor}; name another as DATABASE in the backend's OPTIONS"
        )
    options = {name: value for name, value in given["OPTIONS"].items() if name not in _NOT_LIBPQ}
    options |= {name: given[part] for part, name in _PARTS.items() if given[part]}
    if role := given["OPTIONS"].get("assume_role"):
        options["options"] = f"{options.get('options', '')} -c role={role}"
    return f"postgresql:///{quote(given['NAME'], safe='')}?{urlencode(options, quote_via=quote)}"


def drop_stale(*, checks: bool) -> None:
    """As Django does around a request. A worker may idle for long, so it also `checks` the rest."""
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            if checks and connection.connection is not None and not connection.is_usable():
                connection.close()
