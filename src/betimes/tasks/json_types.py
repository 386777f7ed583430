"""Whether values fit their annotations, and come through JSON as they were given."""

from typing import Any

import msgspec

from betimes.model import payloads
from betimes.model.errors import InvalidJob, shown
from betimes.tasks import signatures


def decoder(label: str, kind: Any) -> msgspec.json.Decoder[Any]:
    """A decoder for an annotation, or TypeError if no JSON value could ever fit it."""
    try:
        msgspec.json.schema(kind, schema_hook=_no_schema)
        return msgspec.json.Decoder(kind)
    except (TypeError, _Unsupported) as error:
        raise TypeError(f"{label} has no JSON form: {error}") from None
    except NameError as error:
        # From the annotation of a class's field.
        raise signatures.unknown(label, error) from None


class _Unsupported(Exception):
    pass


def _no_schema(kind: type) -> dict[str, Any]:
    if kind is object:
        return {"title": "anything"}
    raise _Unsupported(f"{kind.__name__} is not supported; use a dataclass or a plain type")


def misfit(label: str, error: Exception) -> InvalidJob:
    """The error for whatever building a value raised. A class's own checks may raise anything."""
    is_ours = isinstance(error, msgspec.DecodeError)
    return InvalidJob(f"{label}: {payloads.explain(error) if is_ours else shown(error)}")


def refuse_changed(label: str, given: object, rebuilt: object) -> None:
    if not _survives(given, rebuilt):
        raise InvalidJob(
            f"{label} is {shown(given)}, but the handler would get {shown(rebuilt)}; "
            "pass a JSON value, or annotate its exact type"
        )


def refuse_unread(label: str, given: Any, rebuilt: Any) -> None:
    """msgspec drops a dataclass's unknown fields, so a misspelt one would leave its default."""
    if isinstance(given, list) and isinstance(rebuilt, list | tuple):
        for pair in zip(given, rebuilt, strict=False):
            refuse_unread(label, *pair)
    elif isinstance(given, dict) and hasattr(rebuilt, "__dataclass_fields__"):
        for name, value in given.items():
            if name not in rebuilt.__dataclass_fields__:
                raise InvalidJob(f"{label}: {type(rebuilt).__name__} has no field {shown(name)}")
            refuse_unread(label, value, getattr(rebuilt, name, None))
    elif isinstance(given, dict) and isinstance(rebuilt, dict):
        for name, value in given.items():
            refuse_unread(label, value, rebuilt.get(name))


def _survives(given: Any, rebuilt: Any) -> bool:
    """Whether JSON brings a value back as it was, but for tuples that become lists."""
    if given == rebuilt:
        return True
    if isinstance(given, list | tuple) and isinstance(rebuilt, list | tuple):
        return len(given) == len(rebuilt) and all(map(_survives, given, rebuilt))
    if isinstance(given, dict) and isinstance(rebuilt, dict):
        return given.keys() == rebuilt.keys() and all(
            _survives(value, rebuilt[name]) for name, value in given.items()
        )
    # A class may have no equality of its own, so compare what it holds.
    if type(given) is not type(rebuilt):
        return False
    plain = msgspec.to_builtins(given)
    if type(plain) is type(given):
        return False
    return _survives(plain, msgspec.to_builtins(rebuilt))
