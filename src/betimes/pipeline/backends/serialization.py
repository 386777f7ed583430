"""Functions, values and errors on their way between processes."""

import functools
import io
import marshal
import pickle
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter, call, itemgetter
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle

PackedError = tuple[bytes, str, str]
"""An error's pickle, its last line and its traceback."""

_PACKAGE = __file__.rsplit("/", 3)[0] + "/"
_LENGTH = struct.Struct("!Q")
_CachedFunction = type(functools.cache(int))


class RemoteTraceback(Exception):
    """The cause of an error from another process. Its text is the traceback there."""


class Unpicklable(NamedTuple):
    """Stands in a list of results for one that could not be pickled."""

    error: PackedError


class Call:
    """Is unpickled as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
        {
            # cloudpickle drops a function's file name, which would leave its tracebacks unreadable.
            CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
            _CachedFunction: lambda function: _reduce_cached(function),
            # Up to Python 3.11 it holds a lock.
            functools.cached_property: lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
            # `functools.singledispatch` keeps its cache in one.
            WeakKeyDictionary: lambda mapping: (WeakKeyDictionary, (dict(mapping),)),
        }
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


def _reduce_cached(function: Any) -> Any:
    """A cached function goes by name if it can be imported, and else with an empty cache."""
    with suppress(AttributeError, KeyError):
        found = attrgetter(function.__qualname__)(sys.modules[function.__module__])
        if found is function and function.__module__ != "__main__":
            return function.__qualname__
    cache = Call(functools.lru_cache, *itemgetter("maxsize", "typed")(function.cache_parameters()))
    return call, (cache, function.__wrapped__)


def _without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    return copy


def pack(value: object, what: str, pickler: Callable[[io.BytesIO], Pickler] = Pickler) -> bytes:
    try:
        with io.BytesIO() as buffer:
            pickler(buffer).dump(value)
            return buffer.getvalue()
    except Exception as error:
        raise pickle.PicklingError(f"{what} cannot be sent between processes: {error}") from error


def unpack(data: bytes | bytearray, what: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        advice = "; move that from the main script to a module" * ("'__main__'" in str(error))
        raise pickle.UnpicklingError(f"{what} cannot be rebuilt: {error!r}{advice}") from error


def pack_error(error: BaseException) -> PackedError:
    data = b""
    # Pickle calls an exception's class with its `args`, which fails or garbles if it has its own
    # `__init__`. Then it is rebuilt field by field.
    for form in (error, Call(_from_fields, type(error), error.args, vars(error))):
        with suppress(Exception):
            packed = pack(form, "the error")
            if str(pickle.loads(packed)) == str(error) or form is not error:
                data = packed
                break
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if _PACKAGE not in frame.filename]
    summary = "".join(report.format_exception_only()).strip()
    return data, summary, "".join(report.format()).rstrip()


def _from_fields(kind: type[BaseException], args: tuple[Any, ...], fields: Any) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


def unpack_error(packed: PackedError) -> BaseException:
    """The error itself if it survives pickling, else a RuntimeError that says the same."""
    data, summary, trace = packed
    try:
        error: BaseException = pickle.loads(data)
    except Exception:
        error = RuntimeError(summary)
    error.__cause__ = RemoteTraceback(f"\n{trace}")
    return error


def send(connection: socket.socket, data: bytes) -> None:
    if len(data) < 65_536:
        connection.sendall(_LENGTH.pack(len(data)) + data)
    else:
        connection.sendall(_LENGTH.pack(len(data)))
        connection.sendall(data)


def receive(connection: socket.socket) -> bytearray:
    """The next message, or EOFError if the other end has gone, even in the middle of one."""
    return _read(connection, _LENGTH.unpack(_read(connection, _LENGTH.size))[0])


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return data
