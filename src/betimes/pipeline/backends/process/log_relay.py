"""A worker process's log records, sent to its parent's handlers.

A module that adds a handler as it is imported does so in both processes. The child's own handler
takes the record, since its filters may need the function's context. The record names the handlers
that have had it, and the parent leaves out their counterparts, so that nothing is written twice.
"""

import logging
import pickle
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from betimes import logs
from betimes.pipeline.backends import serialization

HandlerKey = tuple[str, str]
"""A handler's logger, and its file or else its class."""


class LogSettings(NamedTuple):
    """The part of the parent's logging that decides which records the child makes."""

    loggers: dict[str, tuple[int, bool]]
    """Each logger's level, and whether it is disabled."""
    disabled_up_to: int
    has_root_handler: bool
    is_json: bool

    @staticmethod
    def now() -> "LogSettings":
        root, handlers = logging.root, (*logging.root.handlers, *logs.log.handlers)
        loggers = {
            each.name: (each.level, each.disabled)
            for each in (root, *root.manager.loggerDict.copy().values())
            if isinstance(each, logging.Logger)
        }
        is_json = any(isinstance(each.formatter, logs.JsonFormatter) for each in handlers)
        return LogSettings(loggers, root.manager.disable, bool(root.handlers), is_json)


class LogSender(logging.StreamHandler):  # type: ignore[type-arg]
    """The child's end. Where the parent cannot be reached, as in a fork, it prints the record."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(logs.TEXT_FORMAT))
        self._connection = connection
        # A mere handler would miss loggers that do not propagate, and `dictConfig` would remove it.
        logging.Logger.callHandlers = lambda logger, record: self._dispatch(logger, record)  # type: ignore[method-assign, assignment]

    def apply(self, settings: LogSettings) -> None:
        for name, (level, is_disabled) in settings.loggers.items():
            if level or name == "root" or name in logging.root.manager.loggerDict:
                logger = logging.getLogger(name)
                logger.level, logger.disabled = level, is_disabled
        logging.disable(settings.disabled_up_to)
        if settings.has_root_handler and not logging.root.handlers:
            # So that `basicConfig` does nothing here, as it would do nothing in the parent.
            logging.root.addHandler(self)
        if settings.is_json:
            logs.use_json()

    def _dispatch(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        done = []
        for key, handler in _handlers(logger, record):
            if handler is not self:
                handler.handle(record)
                done.append(key)
        try:
            self._send(pickle.dumps((_fields(record), done)))
        except OSError:
            if not done:
                self.handle(record)
        except Exception:
            self.handleError(record)

    def _send(self, data: bytes) -> None:
        assert self.lock is not None
        with self.lock:
            try:
                serialization.send(self._connection, data)
            except BaseException:
                # Half a message may have gone, so the parent could read no further one.
                self._connection.close()
                raise


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = vars(record) | {"args": (), "exc_info": None}
    # A dictionary is kept whole for the formatters of structured logs.
    if record.args or type(record.msg) is not dict:
        fields["msg"] = record.getMessage()
    fields = {name: _portable(value) for name, value in fields.items()}
    if record.exc_info and (error := record.exc_info[1]) is not None:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        fields["exc_info"] = serialization.Call(_exc_info, serialization.pack_error(error))
    return fields


def _exc_info(packed: serialization.PackedError) -> tuple[Any, ...]:
    error = serialization.unpack_error(packed)
    return type(error), error, None


def _portable(value: object) -> object:
    """A value of `extra` arrives as itself if it survives pickling, and else as its text."""
    if type(value) in (str, int, float, bool, type(None)) or (type(value) is tuple and not value):
        return value
    try:
        return serialization.Call(_restore, serialization.pack(value, "a field"), str(value))
    except pickle.PicklingError:
        return str(value)


def _restore(data: bytes, text: str) -> object:
    try:
        return pickle.loads(data)
    except Exception:
        return text


def receive_logs(connection: socket.socket) -> None:
    """The parent's end. Returns when the child has gone."""
    with suppress(EOFError, OSError):
        while True:
            fields, done = pickle.loads(serialization.receive(connection))
            logs.handle_safely(partial(_deliver, done), logging.makeLogRecord(fields))


def _deliver(done: list[HandlerKey], record: logging.LogRecord) -> None:
    logger = logging.getLogger(record.name)
    if logger.disabled or record.levelno <= logger.manager.disable or not logger.filter(record):
        return
    if not done and not logger.hasHandlers():
        logger.callHandlers(record)  # Python's last resort prints warnings.
    for key, handler in _handlers(logger, record):
        if key not in done:
            logs.handle_safely(handler.handle, record)


def _handlers(
    logger: logging.Logger | None, record: logging.LogRecord
) -> Iterator[tuple[HandlerKey, logging.Handler]]:
    while logger is not None:
        for handler in logger.handlers:
            if record.levelno >= handler.level:
                destination = getattr(handler, "baseFilename", type(handler).__name__)
                yield (logger.name, destination), handler
        logger = logger.parent if logger.propagate else None
