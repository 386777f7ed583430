"""Where a service's log goes, as text or as lines of JSON."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

TEXT_FORMAT = "%(asctime)s %(levelname)s %(message)s"

_STANDARD_FIELDS = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})
_LIBRARY_FOLDERS = (f"{os.path.dirname(os.__file__)}/", "/site-packages/", "/dist-packages/")


class JsonFormatter(logging.Formatter):
    """Whatever a call gives as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        import json  # Here, because every worker process imports this module as it starts.

        line = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        line |= {
            "time": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = record.exc_text or self.formatException(record.exc_info)
        return json.dumps(line, default=str, skipkeys=True)


def start_logging(level: str, form: str, app: str | None = None) -> None:
    """Log to standard error from `level` up, unless the app has set logging up in its own way.

    `app` is the service's `MODULE:APP`. Its package is no library, wherever it is installed.
    """
    if not logging.root.handlers:
        logging.basicConfig(format=TEXT_FORMAT)
        if logging.root.level == logging.WARNING:
            logging.root.setLevel(level.upper())
            package = (app or "").partition(":")[0].partition(".")[0]
            logging.root.handlers[0].addFilter(partial(_is_wanted, package))
    log.setLevel(level.upper())
    # `dictConfig` switches off every logger that it does not name.
    log.disabled = False
    if form == "json":
        use_json()


def _is_wanted(package: str, record: logging.LogRecord) -> bool:
    """A library's debug records are shown only if one of its loggers has been given a level."""
    if record.levelno >= logging.INFO or record.name.partition(".")[0] == package:
        return True
    logger = logging.getLogger(record.name)
    while logger.parent is not None:
        if logger.level:
            return True
        logger = logger.parent
    return not any(folder in record.pathname for folder in _LIBRARY_FOLDERS)


def use_json() -> None:
    logging.captureWarnings(True)
    for handler in (*logging.root.handlers, *log.handlers):
        if getattr(handler, "stream", None) in (sys.stderr, sys.stdout):
            handler.setFormatter(JsonFormatter())


def handle_safely(handle: Callable[[logging.LogRecord], object], record: logging.LogRecord) -> None:
    """Print the error of an application's handler or filter, which must not stop our thread."""
    try:
        handle(record)
    except Exception:
        with suppress(Exception):
            traceback.print_exc()


log = logging.getLogger("betimes")
log.handle = partial(handle_safely, log.handle)  # type: ignore[method-assign]
