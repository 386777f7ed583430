"""The JSON that a job carries, and its limits."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from betimes.errors import InvalidJob, TooLarge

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
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidJob(f"{field} cannot be stored as JSON: {error}") from None
    _check_limits(field, data)
    return data.decode()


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
        if place := _place_of_lone_surrogate(data):
            raise InvalidJob(f"{field}: `{place}` holds a lone surrogate") from None
        raise InvalidJob(f"{field} is not valid JSON: {error}") from None


def explain(error: msgspec.ValidationError) -> str:
    """msgspec's message, without the notation that users have not met."""
    text = str(error).replace("`$.", "`").replace("`$[", "`[").removeprefix("Object ")
    return text if len(text) <= 300 else f"{text[:200]}...{text[-97:]}"


def _check_limits(field: str, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise TooLarge(f"{field} is {len(data):,} bytes of JSON; the limit is 1 MiB")
    if len(data) > MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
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


def _place_of_lone_surrogate(data: bytes | str | msgspec.Raw) -> str | None:
    """msgspec calls such text malformed and names no field; the standard parser lets us look."""

    def search(value: object) -> list[object] | None:
        if isinstance(value, str):
            return None if value.encode(errors="replace").decode() == value else []
        for name, child in _children(value):
            if (path := search(child)) is not None:
                return [name, *path]
        return None

    try:
        path = search(json.loads(data if isinstance(data, str) else bytes(data)))
    except (ValueError, RecursionError):
        return None
    return ascii(".".join(map(str, path)))[1:-1][:100] if path else None
