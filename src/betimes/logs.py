"""Where a service's log goes, as text or as lines of JSON."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

_HERITAGE = "BETIMES_PARENT_LOGGING"
_STANDARD = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})


class JsonFormatter(logging.Formatter):
    """Whatever a call gives as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        line = {name: value for name, value in vars(record).items() if name not in _STANDARD} | {
            "time": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str, skipkeys=True)


def start_logging(level: str, form: str) -> None:
    """Log to standard error, unless the app has already set logging up in its own way."""
    os.environ[_HERITAGE] = f"{level} {form}"
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("betimes")
    log.setLevel(level.upper())
    # `dictConfig` switches off every logger that it does not name.
    log.disabled = False
    if form == "json":
        logging.captureWarnings(True)
        for handler in (*logging.root.handlers, *log.handlers):
            if getattr(handler, "stream", None) in (sys.stderr, sys.stdout):
                handler.setFormatter(JsonFormatter())


def log_as_parent() -> None:
    """In the process of a stage or a handler, if a service started it."""
    if heritage := os.environ.get(_HERITAGE):
        start_logging(*heritage.split())
