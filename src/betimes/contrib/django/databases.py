"""One of Django's databases as a store."""

import os
import re
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections, reset_queries

_PARTS = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}


def address(alias: str) -> str:
    """Not cached, because a test run changes the database's name."""
    connection = connections[alias]
    if connection.vendor == "sqlite":
        if (file := sqlite_file(alias)) is None:
            raise ImproperlyConfigured(
                f"the database {alias!r} is in memory, where no worker can share it; in tests, "
                "use the immediate or the dummy backend, or give the database a TEST NAME"
            )
        return file
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Betimes keeps jobs in SQLite or PostgreSQL, and the database {alias!r} is "
            f"{connection.vendor}; name another as DATABASE in the backend's OPTIONS"
        )
    return _url(connection.settings_dict)


def sqlite_file(alias: str) -> str | None:
    """None for any other kind of database, one in memory, or an alias that does not exist."""
    if alias not in connections or (connection := connections[alias]).vendor != "sqlite":
        return None
    if connection.is_in_memory_db():
        return None
    name = str(connection.settings_dict["NAME"])
    return os.path.abspath(unquote(urlsplit(name).path) if name.startswith("file:") else name)


def _url(given: dict[str, Any]) -> str:
    try:
        from psycopg.pq import Conninfo
    except ImportError as error:
        raise ImproperlyConfigured(
            f"Betimes needs psycopg 3 for PostgreSQL ({error}); "
            "run: pip install 'betimes[postgres]'"
        ) from None
    # The other OPTIONS are Django's or the driver's, and libpq would refuse them.
    known = {option.keyword.decode() for option in Conninfo.parse(b"")}
    options = {
        n: value for n, value in given["OPTIONS"].items() if n in known and value is not None
    }
    options |= {name: given[part] for part, name in _PARTS.items() if given[part]}
    if role := given["OPTIONS"].get("assume_role"):
        # The server splits this setting at each space that has no backslash before it.
        escaped = re.sub(r"[\s\\]", r"\\\g<0>", role, flags=re.ASCII)
        options["options"] = f"{options.get('options', '')} -c role={escaped}"
    name = quote(given["NAME"] or "", safe="")
    return f"postgresql:///{name}?{urlencode(options, quote_via=quote)}"


class _OpenConnections(list[Any]):
    """One thread's. Django would leave them to the garbage collector when the thread ends."""

    def __del__(self) -> None:
        for connection in self:
            # Django refuses if this is not their thread, as in a forked child.
            with suppress(Error):
                connection.close()


_thread = threading.local()


def drop_stale(*, checks: bool) -> None:
    """Close old connections, as Django does around a request. `checks` also pings the others."""
    reset_queries()
    own = vars(_thread).setdefault("connections", _OpenConnections())
    own[:] = connections.all(initialized_only=True)
    for connection in own:
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            if checks and connection.connection is not None and not connection.is_usable():
                connection.close()
