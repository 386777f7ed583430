"""A function's parameters and their types, which may be imported only for type checkers."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any


class UnknownType(TypeError):
    """An annotation names something that does not exist while the program runs."""


def signature(function: Callable[..., object]) -> inspect.Signature:
    """As `inspect.signature`, which from Python 3.14 fails on a name that is not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def as_written(parameter: inspect.Parameter) -> object:
    """A parameter's annotation: the type itself, or its text if it has not been evaluated."""
    return getattr(parameter.annotation, "__forward_arg__", parameter.annotation)


def type_of(
    label: str, parameter: inspect.Parameter, function: Callable[..., object], *, may_import: bool
) -> Any:
    """Evaluate one annotation. The others, such as the return type, are left alone.

    With `may_import`, a name that the module imports under `if TYPE_CHECKING:` is imported now.
    """
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    names, imported = _globals(function), dict[str, Any]()
    while True:
        try:
            return typing.get_type_hints(holder, names, imported, include_extras=True)["value"]
        except NameError as error:
            missing = error.name or ""
            is_new = may_import and missing not in imported
            if not is_new or not (statements := list(_imports_of(missing, names))):
                raise unknown(label, error) from None
        scope = {"__name__": names["__name__"], "__package__": names.get("__package__")}
        try:
            exec(compile(ast.Module(statements, []), "<TYPE_CHECKING>", "exec"), scope)
        except ImportError as error:
            raise unknown(label, error) from None
        imported[missing] = scope[missing]


def unknown(label: str, cause: Exception) -> UnknownType:
    return UnknownType(
        f"{label} needs its type at run time, to check and rebuild the value, but: {cause}. "
        "Define or import it at the top of its module, outside `if TYPE_CHECKING:`"
    )


def _globals(function: Callable[..., object]) -> dict[str, Any]:
    inner = inspect.unwrap(getattr(function, "func", function))
    # A class, or an instance that can be called, has no globals of its own.
    return getattr(inner, "__globals__", getattr(inspect.getmodule(inner), "__dict__", {}))


def _imports_of(name: str, names: dict[str, Any]) -> Iterator[ast.stmt]:
    """The imports under a module's `if TYPE_CHECKING:` that bind one name, and no other."""
    source = ""
    # A module may have been made in a REPL, or shipped without its source.
    with suppress(KeyError, OSError, TypeError):
        source = inspect.getsource(sys.modules[names["__name__"]])
    for block in ast.parse(source).body:
        if isinstance(block, ast.If) and ast.unparse(block.test).split(".")[-1] == "TYPE_CHECKING":
            for statement in block.body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    statement.names = [
                        each
                        for each in statement.names
                        if (each.asname or each.name.partition(".")[0]) == name
                    ]
                    if statement.names:
                        yield statement
