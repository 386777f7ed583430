"""A worker process's log records, sent to its parent's handlers.

A module that adds a handler or a filter as it is imported does so in both processes. The child's
own takes the record, since a filter may need the function's context. The record names those that
have had it, and the parent leaves out their counterparts, so that nothing is written twice.
"""

import logging
import pickle
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from betimes import logs
from betimes.pipeline.backends import serialization

HandlerKey = tuple[str, str]
"""A handler's logger, and its file, its standard stream or else its class."""


class LogSettings(NamedTuple):
    """The part of the parent's logging that decides which records the child makes."""

    loggers: dict[str, tuple[int, bool]]
    """Each logger's level, and whether it is disabled."""
    disabled_up_to: int
    root_handlers: list[HandlerKey]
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
        keys = [_key(root, handler) for handler in root.handlers]
        return LogSettings(loggers, root.manager.disable, keys, is_json)


class LogSender(logging.StreamHandler):  # type: ignore[type-arg]
    """The child's end. Where the parent cannot be reached, as in a fork, it prints the record."""

    installed: "LogSender | None" = None

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(logs.TEXT_FORMAT))
        self._connection = connection
        LogSender.installed = self
        # A mere handler would miss loggers that do not propagate, and `dictConfig` would remove it.
        logging.Logger.callHandlers = lambda logger, record: self.dispatch(logger, record, [])  # type: ignore[method-assign, assignment]

    def set_levels(self, settings: LogSettings) -> None:
        for name, (level, is_disabled) in settings.loggers.items():
            if level or name == "root" or name in logging.root.manager.loggerDict:
                logger = logging.getLogger(name)
                logger.level, logger.disabled = level, is_disabled
        logging.disable(settings.disabled_up_to)

    def after_imports(self, settings: LogSettings) -> None:
        """Undo what the imports have set up here but the parent has since changed, or never had."""
        self.set_levels(settings)
        root = logging.root
        root.handlers = [
            each for each in root.handlers if _key(root, each) in settings.root_handlers
        ]
        if settings.root_handlers and not root.handlers:
            # So that `basicConfig` does nothing here, as it would do nothing in the parent.
            root.addHandler(self)
        if settings.is_json:
            logs.use_json()

    def dispatch(
        self, logger: logging.Logger, record: logging.LogRecord, done: list[HandlerKey]
    ) -> None:
        for key, handler in list(_handlers(logger, record, done)):
            if handler is not self:
                handler.handle(record)
                done.append(key)
        try:
            self._send(pickle.dumps((_fields(record), done, bool(logger.filters))))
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
    fields = vars(record) | {"args": None, "exc_info": None}
    # A dictionary is kept whole for the formatters of structured logs.
    if record.args or type(record.msg) is not dict:
        fields["msg"] = record.getMessage()
    fields = {name: _portable(value) for name, value in fields.items()} | {"args": ()}
    if record.exc_info and (error := record.exc_info[1]) is not None:
        fields["exc_text"] = record.exc_text or logging.Formatter().formatException(record.exc_info)
        fields["exc_info"] = serialization.Call(_exc_info, serialization.pack_error(error))
    return fields


def _exc_info(packed: serialization.PackedError) -> tuple[Any, ...]:
    error = serialization.unpack_error(packed)
    return type(error), error, None


def _portable(value: object) -> object:
    """A value of `extra` arrives as itself if it survives pickling, and else as its text."""
    if type(value) in (str, int, float, bool, type(None)):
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
            fields, done, is_filtered = pickle.loads(serialization.receive(connection))
            logs.handle_safely(partial(_deliver, done, is_filtered), logging.makeLogRecord(fields))


def _deliver(done: list[HandlerKey], is_filtered: bool, record: logging.LogRecord) -> None:
    logger = logging.getLogger(record.name)
    is_off = logger.disabled or record.levelno <= logger.manager.disable
    if is_off or not (is_filtered or logger.filter(record)):
        return
    if LogSender.installed is not None:
        # This parent is a worker process itself.
        return LogSender.installed.dispatch(logger, record, done)
    if not done and not logger.hasHandlers():
        logger.callHandlers(record)  # Python's last resort prints warnings.
    for _, handler in _handlers(logger, record, done):
        logs.handle_safely(handler.handle, record)


def _handlers(
    logger: logging.Logger | None, record: logging.LogRecord, done: list[HandlerKey]
) -> Iterator[tuple[HandlerKey, logging.Handler]]:
    """The handlers that have yet to get a record."""
    while logger is not None:
        for handler in logger.handlers:
            if record.levelno >= handler.level and (key := _key(logger, handler)) not in done:
                yield key, handler
        logger = logger.parent if logger.propagate else None


def _key(logger: logging.Logger, handler: logging.Handler) -> HandlerKey:
    stream = getattr(handler, "stream", handler)
    for name in ("stdout", "stderr"):
        if stream in (getattr(sys, name), getattr(sys, f"__{name}__")):
            return logger.name, name
    return logger.name, getattr(handler, "baseFilename", type(handler).__name__)
