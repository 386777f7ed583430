"""A handler's arguments: checked against its annotations, stored by name, and rebuilt."""

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict

from betimes import payloads
from betimes.errors import InvalidJob, shown

_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SEQUENCES = (
    msgspec.inspect.CollectionType,
    msgspec.inspect.TupleType,
)


class Arguments:
    """The codec for one handler. Raises NameError while an annotation is not yet defined."""

    def __init__(self, task: str, handler: Callable[..., object]) -> None:
        self._label = f"payload of {task}"
        self._positional: list[str] = []
        self._types: dict[str, Any] = {}
        self._extra: msgspec.json.Decoder[Any] | None = None
        fields: list[tuple[str, Any] | tuple[str, Any, Any]] = []
        for name, parameter in inspect.signature(handler).parameters.items():
            kind = _resolve(parameter.annotation, handler)
            try:
                decoder = msgspec.json.Decoder(kind)
            except TypeError as error:
                raise TypeError(f"{task}: `{name}` has no JSON form: {error}") from None
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"{task}: arguments are stored by name, so `{name}` needs one")
            if parameter.kind is parameter.VAR_KEYWORD:
                self._extra = decoder
                continue
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                self._positional.append(name)
            self._types[name] = kind
            if parameter.default is parameter.empty:
                fields.append((name, kind))
            else:
                fields.append((name, kind, _default(parameter.default)))
        self._shape = msgspec.defstruct(
            "Arguments", fields, kw_only=True, forbid_unknown_fields=self._extra is None
        )
        self._decoder = msgspec.json.Decoder(self._shape)
        self._lists = {name for name, kind in self._types.items() if _takes_list(kind)}

    def from_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """The payload for a Python call. Defaults are left out: the running code supplies them."""
        if len(args) > len(self._positional):
            raise InvalidJob(
                f"{self._label}: {len(args)} positional arguments given, but the handler takes "
                f"({', '.join(self._positional)})"
            )
        values = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(values) < len(args) + len(kwargs):
            twice = next(name for name in self._positional if name in kwargs)
            raise InvalidJob(f"{self._label}: `{twice}` is given twice")
        try:
            payload = payloads.encode(self._label, values)
        except InvalidJob:
            for name, value in values.items():
                payloads.encode(f"{self._label}: `{name}`", value)
            raise
        rebuilt = self.rebuild(payload)
        for name, value in values.items():
            if not _survives(value, rebuilt[name]):
                raise InvalidJob(
                    f"{self._label}: `{name}` is {shown(value)}, but the handler would get "
                    f"{shown(rebuilt[name])}; pass a JSON value, or annotate its exact type"
                )
        return payload

    def from_text(self, values: Mapping[str, str | list[str]]) -> str:
        """The payload for a query string, in which every value is text."""
        given = dict(values)
        for name in self._lists:
            if isinstance(value := given.get(name), str):
                given[name] = [value]
        try:
            typed = asdict(msgspec.convert(given, self._shape, strict=False))
            if self._extra is not None:
                typed |= {
                    name: msgspec.convert(value, self._extra.type, strict=False)
                    for name, value in given.items()
                    if name not in typed
                }
        except msgspec.ValidationError as error:
            raise InvalidJob(f"{self._label}: {payloads.explain(error)}") from None
        if len(typed) > len(given):
            typed = {name: typed[name] for name in given}
        payload = payloads.encode(self._label, typed)
        # The text "nan" makes a float that JSON writes as null, which the full check refuses.
        return self.from_call((), typed) if "null" in payload else payload

    def rebuild(self, payload: str) -> dict[str, Any]:
        """The keyword arguments for the handler, or InvalidJob if the payload does not fit it."""
        try:
            values = asdict(self._decoder.decode(payload))
        except msgspec.DecodeError as error:
            raise InvalidJob(f"{self._label}: {payloads.explain(error)}") from None
        if self._extra is not None:
            for name, raw in _RAW_FIELDS.decode(payload).items():
                if name not in values:
                    values[name] = payloads.decode(f"{self._label}: `{name}`", raw, self._extra)
        return values


def _resolve(annotation: object, handler: Callable[..., object]) -> Any:
    """Evaluate one annotation. The others, such as the return type, may be unimportable."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    names = getattr(inspect.unwrap(handler), "__globals__", {})
    return typing.get_type_hints(holder, names, include_extras=True)["value"]


def _default(value: object) -> Any:
    # As a factory, because a struct refuses mutable defaults that a function allows.
    return msgspec.field(default_factory=lambda: value)


def _takes_list(kind: Any) -> bool:
    info = msgspec.inspect.type_info(kind)
    choices = info.types if isinstance(info, msgspec.inspect.UnionType) else (info,)
    return any(isinstance(choice, _SEQUENCES) for choice in choices)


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
