"""Functions, values and errors on their way between processes."""

import io
import marshal
import pickle
import socket
import struct
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from betimes.pipeline.stage import Stage

_LENGTH = struct.Struct("!Q")


class RemoteTraceback(Exception):
    """The cause of an error from another process. Its text is the traceback there."""


class Spoilt(NamedTuple):
    """Stands in a list of results for one that could not be pickled."""

    error: tuple[bytes, str, str]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle drops a function's file name, which would leave its tracebacks unreadable.
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
    )


def pack(value: object, what: str) -> bytes:
    try:
        with io.BytesIO() as buffer:
            _Pickler(buffer).dump(value)
            return buffer.getvalue()
    except Exception as error:
        raise pickle.PicklingError(f"{what} cannot be sent between processes: {error}") from error


def unpack(data: bytes | bytearray, what: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise pickle.UnpicklingError(f"{what} cannot be rebuilt: {error!r}") from error


def remote_function(stage: Stage) -> Callable[..., Any]:
    """A filter's verdict comes back as a bool, because a match object, say, cannot be pickled."""
    function = stage.function
    return (lambda *arguments: bool(function(*arguments))) if stage.kind == "filter" else function


def pack_error(error: BaseException) -> tuple[bytes, str, str]:
    try:
        data = pack(error, "the error")
    except pickle.PicklingError:
        data = b""
    summary = "".join(traceback.format_exception_only(error)).strip()
    return data, summary, "".join(traceback.format_exception(error)).rstrip()


def unpack_error(packed: tuple[bytes, str, str]) -> BaseException:
    """The error itself if it survives pickling, else a RuntimeError that says the same."""
    data, summary, trace = packed
    try:
        error: BaseException = pickle.loads(data)
    except Exception:
        error = RuntimeError(summary)
    error.__cause__ = RemoteTraceback(f"\n{trace}")
    return error


def send(link: socket.socket, data: bytes) -> None:
    if len(data) < 65_536:
        link.sendall(_LENGTH.pack(len(data)) + data)
    else:
        link.sendall(_LENGTH.pack(len(data)))
        link.sendall(data)


def receive(link: socket.socket) -> bytearray:
    """The next message, or EOFError if the other end has gone, even in the middle of one."""
    return _read(link, _LENGTH.unpack(_read(link, _LENGTH.size))[0])


def _read(link: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := link.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return data
