"""Where a service's log goes, as text or as lines of JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from betimes.job import rfc3339

_STANDARD = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})


class JsonFormatter(logging.Formatter):
    """Whatever a call gives as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        line = {name: value for name, value in vars(record).items() if name not in _STANDARD} | {
            "time": rfc3339(datetime.fromtimestamp(record.created, UTC)),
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
