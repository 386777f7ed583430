"""A handler's arguments: checked against its annotations, stored by name, and rebuilt."""

import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol, Self

import msgspec
from msgspec.structs import asdict

from betimes.model import payloads
from betimes.model.errors import InvalidJob
from betimes.tasks import json_types, signatures

_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_JOB_OPTIONS = frozenset(
    {"delay", "at", "key", "if_exists", "lane", "priority", "attempts", "connection"}
)
_SEQUENCES = (
    msgspec.inspect.CollectionType,
    msgspec.inspect.TupleType,
)


class Codec(Protocol):
    """From a caller's values to a job's payload, and from that to what the handler takes."""

    def takes(self, name: str) -> bool: ...

    def from_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str: ...

    def from_text(self, values: Mapping[str, str | list[str]]) -> str: ...

    def check(self, payload: str) -> None:
        """Refuse JSON that does not fit."""

    def rebuild(self, payload: str) -> Any: ...


class Arguments:
    """The codec for one handler. For `may_import`, see `signatures.type_of`."""

    def __init__(self, task: str, handler: Callable[..., object], *, may_import: bool) -> None:
        self._label = f"payload of {task}"
        self._positional: list[str] = []
        self._types: dict[str, Any] = {}
        self._extra: msgspec.json.Decoder[Any] | None = None
        fields: list[tuple[str, Any] | tuple[str, Any, Any]] = []
        for name, parameter in signatures.signature(handler).parameters.items():
            label = f"{task}: `{name}`"
            kind = signatures.type_of(label, parameter, handler, may_import=may_import)
            decoder = json_types.decoder(label, kind)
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

    def takes(self, name: str) -> bool:
        return name in self._types

    def check(self, payload: str) -> None:
        values = self.rebuild(payload)
        if payload.count("{") > 1:
            json_types.refuse_unread(self._label, msgspec.json.decode(payload), values)

    def from_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """The payload for a Python call. Defaults are left out: the running code supplies them."""
        if len(args) > len(self._positional):
            raise InvalidJob(
                f"{self._label}: {len(args)} positional arguments given, but the handler takes "
                f"({', '.join(self._positional)})"
            )
        # Any keyword makes `zip` several times slower to call.
        values = dict(zip(self._positional, args), **kwargs)  # noqa: B905
        if len(values) < len(args) + len(kwargs):
            twice = next(name for name in self._positional if name in kwargs)
            raise InvalidJob(f"{self._label}: `{twice}` is given twice")
        for name in _JOB_OPTIONS.intersection(kwargs) if kwargs else ():
            if name not in self._types and self._extra is None:
                raise InvalidJob(
                    f"{name} is an option of the job: write .using({name}=...).enqueue()"
                )
        try:
            payload = payloads.encode(self._label, values)
        except InvalidJob:
            for name, value in values.items():
                payloads.encode(f"{self._label}: `{name}`", value)
            raise
        if (rebuilt := self.rebuild(payload)) != values:
            for name, value in values.items():
                json_types.refuse_changed(f"{self._label}: `{name}`", value, rebuilt[name])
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
        except Exception as error:
            raise json_types.misfit(self._label, error) from None
        if len(typed) > len(given):
            typed = {name: typed[name] for name in given}
        payload = payloads.encode(self._label, typed)
        # The text "nan" makes a float that JSON writes as null, which the full check refuses.
        return self.from_call((), typed) if "null" in payload else payload

    def rebuild(self, payload: str) -> dict[str, Any]:
        """The keyword arguments for the handler, or InvalidJob if the payload does not fit it."""
        try:
            values = asdict(self._decoder.decode(payload))
        except Exception as error:
            raise json_types.misfit(self._label, error) from None
        if self._extra is not None:
            for name, raw in _RAW_FIELDS.decode(payload).items():
                if name not in values:
                    values[name] = payloads.decode(f"{self._label}: `{name}`", raw, self._extra)
        return values


class Item:
    """The codec for a batch task or a pipeline, where the payload is the one item itself."""

    def __init__(self, task: str, kind: Any) -> None:
        self._label = f"item of {task}"
        self._decoder = json_types.decoder(self._label, kind)

    @classmethod
    def of_batch(cls, task: str, handler: Callable[..., object], *, may_import: bool) -> Self:
        try:
            signatures.signature(handler).bind([])
        except TypeError:
            raise TypeError(f"{task}: a batch handler takes one list of items") from None
        return cls.of_stage(task, handler, 1, may_import=may_import)

    @classmethod
    def of_stage(
        cls,
        task: str,
        function: Callable[..., object] | None,
        lists: int | None,
        *,
        may_import: bool,
    ) -> Self:
        """Typed by a function's first parameter, which holds the items `lists` deep."""
        kind: Any = Any
        # Many built-in functions have no signature.
        with suppress(ValueError, StopIteration):
            if function is not None:
                first = next(iter(signatures.signature(function).parameters.values()))
                label = f"{task}: `{first.name}`"
                kind = signatures.type_of(label, first, function, may_import=may_import)
        for _ in range(lists or 0):
            kind = next(iter(typing.get_args(kind)), Any)
        return cls(task, kind)

    def takes(self, name: str) -> bool:
        info = msgspec.inspect.type_info(self._decoder.type)
        return any(field.name == name for field in getattr(info, "fields", ()))

    def from_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        if len(args) != 1 or kwargs:
            raise InvalidJob(f"each job is one {self._label}: pass it as the only argument")
        payload = payloads.encode(self._label, args[0])
        json_types.refuse_changed(self._label, args[0], self.rebuild(payload))
        return payload

    def from_text(self, values: Mapping[str, str | list[str]]) -> str:
        try:
            item = msgspec.convert(values, self._decoder.type, strict=False)
        except Exception as error:
            raise json_types.misfit(self._label, error) from None
        json_types.refuse_unread(self._label, values, item)
        return self.from_call((item,), {})

    def check(self, payload: str) -> None:
        json_types.refuse_unread(self._label, msgspec.json.decode(payload), self.rebuild(payload))

    def rebuild(self, payload: str) -> Any:
        try:
            return self._decoder.decode(payload)
        except Exception as error:
            raise json_types.misfit(self._label, error) from None


def _default(value: object) -> Any:
    # As a factory, because a struct refuses mutable defaults that a function allows.
    return msgspec.field(default_factory=lambda: value)


def _takes_list(kind: Any) -> bool:
    info = msgspec.inspect.type_info(kind)
    choices = info.types if isinstance(info, msgspec.inspect.UnionType) else (info,)
    return any(isinstance(choice, _SEQUENCES) for choice in choices)
