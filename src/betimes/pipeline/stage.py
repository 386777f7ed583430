"""One stage's description, checked where it is written."""

import inspect
import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from betimes.pipeline.backends.process.environment import Environment

Seconds = float | timedelta
Mode = Literal["thread", "async", "process"] | Executor
OnError = Literal["raise", "skip"] | Callable[[str, Any, Exception], object]
Kind = Literal["map", "flat_map", "filter", "batch"]

MAX_WORKERS = 10_000


class StageOptions(TypedDict, total=False):
    name: str
    workers: int | Literal["auto"]
    mode: Mode
    buffer: int
    attempts: int
    timeout: Seconds
    rate: float
    on_error: OnError


@dataclass(frozen=True)
class Stage:
    kind: Kind
    name: str
    function: Callable[..., Any]
    mode: Mode = "thread"
    workers: int | Literal["auto"] = 1
    setup: Callable[[], Any] | None = None
    buffer: int | None = None
    attempts: int = 1
    timeout: float | None = None
    rate: float | None = None
    on_error: OnError = "raise"
    size: int = 1
    within: float | None = None
    environment: "Environment | None" = None
    """What the stage's processes start with, if not what holds when the run begins."""
    gate: Callable[[Any], Any] | None = None
    """On a durable pipeline's first stage: turns an input into the item, just before the call.

    It runs in the caller's process, and its error goes straight to the input's ticket. If the item
    then has to wait for a new process it is called again, and an error counts as the function's.
    """


def function_stage(
    kind: Kind,
    name: str,
    function: Callable[..., Any],
    setup: Callable[[], Any] | None,
    options: StageOptions,
) -> Stage:
    if unknown := options.keys() - StageOptions.__optional_keys__:
        raise TypeError(f"{kind}() has no option {min(unknown)!r}")
    if not callable(function):
        raise TypeError(f"{kind}() takes a function, not {function!r}")
    if setup is not None and not callable(setup):
        raise TypeError("setup must be a function that returns a context manager")
    mode, timeout = options.get("mode"), options.get("timeout")
    if mode is None and timeout is not None and is_async(inspect.unwrap(function)):
        # A thread cannot have a timeout, so this decorator is taken to return the coroutine.
        mode = "async"
    mode = check_mode(name, function, mode, timeout)
    workers = options.get("workers", "auto" if isinstance(mode, Executor) else 1)
    on_error = options.get("on_error", "raise")
    if on_error not in ("raise", "skip") and (not callable(on_error) or is_async(on_error)):
        raise ValueError(f'on_error must be "raise", "skip" or a plain function, not {on_error!r}')
    buffer = options.get("buffer")
    return Stage(
        kind,
        name,
        function,
        mode,
        "auto" if workers == "auto" else count("workers", workers, MAX_WORKERS),
        setup,
        None if buffer is None else count("buffer", buffer),
        count("attempts", options.get("attempts", 1)),
        positive("timeout", timeout),
        positive("rate", options.get("rate")),
        on_error,
    )


def batch_stage(name: str, size: int, within: Seconds | None, buffer: int | None = None) -> Stage:
    return Stage(
        "batch",
        name,
        list,
        size=count("the batch's size", size),
        within=0.0 if within in (0, timedelta()) else positive("within", within),
        buffer=None if buffer is None else count("buffer", buffer),
    )


def check_mode(name: str, function: object, mode: Mode | None, timeout: Seconds | None) -> Mode:
    if mode is None:
        mode = "async" if is_async(function) else "thread"
    if not isinstance(mode, Executor) and mode not in ("thread", "async", "process"):
        raise ValueError(f'mode must be "thread", "async", "process" or an executor, not {mode!r}')
    if is_async(function) and mode != "async":
        raise ValueError(f"{name} is async, so it runs on an event loop; leave mode out")
    if timeout is not None and mode not in ("async", "process"):
        raise ValueError(
            f"{name} cannot have a timeout, because a thread or an executor cannot be stopped; "
            'use mode="process" or async def'
        )
    return mode


def is_async(function: object) -> bool:
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


def count(option: str, value: object, most: int = 2**31) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value <= most:
        raise ValueError(f"{option} must be an integer from 1 to {most:,}, not {value!r}")
    return value


def positive(option: str, value: object) -> float | None:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if number is None:
        return None
    if not isinstance(number, int | float) or not (math.isfinite(number) and 0 < number <= 1e9):
        raise ValueError(f"{option} must be a positive number, not {value!r}")
    return float(number)
