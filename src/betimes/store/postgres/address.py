"""A database URL: read once, and shown only without its password."""

from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from betimes.model.errors import StoreError
from betimes.store.postgres.dialer import Dialer

CONNECT_TIMEOUT_SECONDS = 3


class Address:
    def __init__(self, url: str) -> None:
        given = _parse(url)
        self._options: dict[str, Any] = {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "fallback_application_name": "betimes",
            **given,
            "client_encoding": "UTF8",
        }
        user, host, port, name = (given.get(n, "") for n in ("user", "host", "port", "dbname"))
        if "/" in host or "," in host:
            place = f"/{name}?host={host}{port and f'&port={port}'}"
        else:
            place = f"{f'[{host}]' if ':' in host else host}{port and f':{port}'}/{name}"
        self.shown = f"postgresql://{user and f'{user}@'}{place}"
        if "," in host:
            self._options.setdefault("target_session_attrs", "read-write")
        self._dialer = Dialer()

    def connect(
        self, defaults: Mapping[str, object] = {}, **settings: Any
    ) -> psycopg.Connection[Any]:
        """`defaults` are libpq's options, which the URL overrides. `settings` are psycopg's."""
        return self._dialer.connect({**defaults, **self._options}, settings)


def _parse(url: str) -> dict[str, Any]:
    rest = url.partition("://")[2]
    authority, _, path = rest.partition("/")
    # With a bare @ or / in it, or no ? before it, a password would be shown as a host or a name.
    is_unsafe = authority.count("@") > 1 or "@" in path or "password=" in rest.split("?")[0].lower()
    if rest and rest.isprintable() and not is_unsafe:
        try:
            return conninfo_to_dict(f"postgresql://{rest}")
        except (psycopg.ProgrammingError, UnicodeError):
            pass  # Its message quotes the URL, so it must not even become this error's context.
    raise StoreError(
        "the database URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, "
        "with any of @ / % & = and space inside a part percent-encoded, as in %40 for @"
    )
