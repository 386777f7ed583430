"""What a supervisor and its children tell each other."""

import logging
from typing import Literal

import msgspec

Role = Literal["http", "worker"]


class StartError(Exception):
    """Something that the operator must put right. Its message is all that they need."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    roles: list[Role]
    app: str | None
    db: str | None
    grace: float
    lease: float
    log_level: str
    host: str = ""
    port: int = 0
    token: str | None = None
    forward: str | None = None
    allow_hosts: list[str] = []
    only: list[str] = []
    drain: bool = False
    asgi: str | None = None


class Report(msgspec.Struct, frozen=True):
    """A child's one message: that it is ready, or why it cannot start."""

    store: str = ""
    tasks: list[str] = []
    error: str | None = None


def start_logging(level: str) -> None:
    """Log to standard error, unless the app has already set logging up in its own way."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("betimes")
    log.setLevel(level.upper())
    # `dictConfig` switches off every logger that it does not name.
    log.disabled = False
