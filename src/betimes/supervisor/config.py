"""What a supervisor and its children tell each other."""

from typing import Literal

import msgspec

from betimes.model.pool_limits import DEFAULT_THREADS

Role = Literal["http", "worker"]


class StartError(Exception):
    """Something that the operator must put right. Its message is all that they need."""


class ServiceConfig(msgspec.Struct, frozen=True, kw_only=True):
    roles: list[Role]
    app: str | None
    db: str | None
    grace: float
    lease: float
    log_level: str
    log_format: str
    host: str = ""
    port: int = 0
    token: str | None = None
    forward: str | None = None
    allow_hosts: list[str] = []
    only: list[str] = []
    drain: bool = False
    asgi: str | None = None
    threads: int = DEFAULT_THREADS
    processes: int | None = None
    max_jobs: int | None = None
    max_memory: int | None = None


class StartReport(msgspec.Struct, frozen=True):
    """A child's one message: that it is ready, or why it cannot start."""

    store: str = ""
    tasks: list[str] = []
    error: str | None = None
    store_address: str = ""
    """Unlike `store`, this may hold a password, so it is never shown."""
