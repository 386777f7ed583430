"""The JSON that a job carries, and its limits."""

import json
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from betimes.model.errors import InvalidJob, TooLarge

MAX_BYTES = 1 << 20
MAX_DEPTH = 64

T = TypeVar("T")

_ANY: msgspec.json.Decoder[Any] = msgspec.json.Decoder()


def encode(field: str, value: object) -> str:
    """Write a Python value as JSON that is within the limits."""
    try:
        data = msgspec.json.encode(value)
    except RecursionError:
        raise _too_deep(field) from None
    except Exception as error:
        raise InvalidJob(f"{field} cannot be stored as JSON: {error}") from None
    if len(data) > MAX_DEPTH:
        _check_limits(field, data)
    try:
        return data.decode()
    except UnicodeError as error:
        raise InvalidJob(f"{field} is not valid JSON: {error}") from None


def encode_checked(field: str, value: object) -> str:
    """As `encode`, and read it back, because a `msgspec.Raw` is written whatever it holds."""
    decode(field, text := encode(field, value), _ANY)
    return text


def compact(field: str, raw: msgspec.Raw) -> str:
    """Check JSON that a caller wrote, and put it on one line. Its numbers keep every digit."""
    try:
        data = msgspec.json.format(raw, indent=-1)
    except RecursionError:
        raise _too_deep(field) from None
    _check_limits(field, data)
    decode(field, data, _ANY)
    return data.decode()


def decode(field: str, data: bytes | str | msgspec.Raw, decoder: msgspec.json.Decoder[T]) -> T:
    """Read JSON, with an error that says where it is wrong."""
    try:
        return decoder.decode(data)
    except RecursionError:
        raise _too_deep(field) from None
    except msgspec.ValidationError as error:
        raise InvalidJob(f"{field}: {explain(error)}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidJob(f"{field} is not valid JSON: {_locate(data) or error}") from None


def explain(error: Exception) -> str:
    """msgspec's message, without the notation that users have not met."""
    text = str(error).replace("`$.", "`").replace("`$[", "`[").removeprefix("Object ")
    return text if len(text) <= 300 else f"{text[:200]}...{text[-97:]}"


def _check_limits(field: str, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise TooLarge(f"{field} is {len(data):,} bytes of JSON; the limit is 1 MiB")
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        level = [decode(field, data, _ANY)]
        for _ in range(MAX_DEPTH):
            level = [child for value in level for _, child in _children(value)]
        if any(isinstance(value, dict | list) for value in level):
            raise _too_deep(field)


def _too_deep(field: str) -> InvalidJob:
    return InvalidJob(f"{field} is nested too deep; the limit is {MAX_DEPTH} levels")


def _children(value: object) -> Iterator[tuple[object, Any]]:
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value) if isinstance(value, list) else iter(())


def _locate(data: bytes | str | msgspec.Raw) -> str | None:
    """Name a field that holds what other JSON writers allow. msgspec gives only a byte offset."""

    def search(value: object, path: list[object]) -> str | None:
        if isinstance(value, str) and value.encode(errors="replace").decode() != value:
            fault = "a lone surrogate"
        elif isinstance(value, float) and not math.isfinite(value):
            fault = "NaN or Infinity"
        else:
            faults = (search(child, [*path, name]) for name, child in _children(value))
            return next(filter(None, faults), None)
        return f"`{ascii('.'.join(map(str, path)))[1:-1][:100]}` holds {fault}"

    try:
        return search(json.loads(data if isinstance(data, str) else bytes(data)), [])
    except (ValueError, RecursionError):
        return None
