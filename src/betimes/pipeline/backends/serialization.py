"""Functions, values and errors on their way between processes."""

import io
import marshal
import pickle
import socket
import struct
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType, CoroutineType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from betimes.pipeline.stage import Stage

_PACKAGE = f"{Path(__file__).parents[2]}/"
_LENGTH = struct.Struct("!Q")


class RemoteTraceback(Exception):
    """The cause of an error from another process. Its text is the traceback there."""


class Unpicklable(NamedTuple):
    """Stands in a list of results for one that could not be pickled."""

    error: tuple[bytes, str, str]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle drops a function's file name, which would leave its tracebacks unreadable.
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}
    )

    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except NameError:
            # From Python 3.14, cloudpickle's reading of a function's annotations evaluates them,
            # and they may name what is imported only for type checkers.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_without_annotations(value))


def _without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    return copy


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
        advice = "; move that from the main script to a module" * ("'__main__'" in str(error))
        raise pickle.UnpicklingError(f"{what} cannot be rebuilt: {error!r}{advice}") from error


def remote_function(stage: Stage) -> Callable[..., Any]:
    """A filter's verdict comes back as a bool, because a match object, say, cannot be pickled."""
    function = stage.function

    def verdict(*arguments: Any) -> object:
        result = function(*arguments)
        return result if type(result) is CoroutineType else bool(result)

    return verdict if stage.kind == "filter" else function


def pack_error(error: BaseException) -> tuple[bytes, str, str]:
    data = b""
    # Pickle calls an exception's class with its `args`, which fails or garbles if it has its own
    # `__init__`. Then it is rebuilt field by field.
    for form in (error, _Fields(error)):
        with suppress(Exception):
            packed = pack(form, "the error")
            if str(pickle.loads(packed)) == str(error) or form is not error:
                data = packed
                break
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if _PACKAGE not in frame.filename]
    summary = "".join(report.format_exception_only()).strip()
    return data, summary, "".join(report.format()).rstrip()


class _Fields:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (type(self._error), self._error.args, vars(self._error))


def _from_fields(kind: type[BaseException], args: tuple[Any, ...], fields: Any) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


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
