"""Awaiting from plain code.

A decorator can hide an `async def` behind a plain function. Nothing but a call shows whether that
function returns the coroutine or runs it itself, so the stage looks at what each call returns.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack
from contextvars import copy_context
from types import CoroutineType
from typing import Any

from betimes.pipeline import forks


class Awaiter:
    def __init__(
        self, stack: ExitStack | AsyncExitStack, run: Callable[[Awaitable[Any]], Any] | None = None
    ) -> None:
        """`run` blocks for an awaitable's result. By default, a loop on this thread gives it."""
        self._stack = stack
        self._run = run or self._run_here
        self._runner: Any = None

    def bind(self, function: Callable[..., Any], setup: Callable[[], Any] | None) -> Any:
        """Enter the setup until the stack closes, and give the function its value."""
        if setup is None:
            return function
        manager = setup()
        if hasattr(manager, "__aenter__") and not hasattr(manager, "__enter__"):
            resource = self._run(manager.__aenter__())
            self._stack.callback(lambda: self._run(manager.__aexit__(None, None, None)))
        else:
            resource = self._stack.enter_context(manager)
        return lambda item: function(item, resource)

    def result(self, returned: Any) -> Any:
        return self._run(awaited(returned)) if type(returned) is CoroutineType else returned

    def outputs(self, returned: Any) -> Iterable[Any]:
        """The results of a `flat_map`."""
        outputs: Iterable[Any] = self.result(returned)
        is_async = isinstance(outputs, AsyncIterable) and not hasattr(outputs, "__iter__")
        return self._iterate(outputs) if is_async else outputs

    def _iterate(self, iterable: Any) -> Iterator[Any]:
        outputs, end = aiter(iterable), object()
        try:
            while (output := self._run(anext(outputs, end))) is not end:
                yield output
        finally:
            if hasattr(outputs, "aclose"):
                self._run(outputs.aclose())

    def _run_here(self, work: Awaitable[Any]) -> Any:
        if self._runner is None:
            import asyncio

            self._runner = self._stack.enter_context(asyncio.Runner())
        return unwrap(self._runner.run(caught(work), context=copy_context()))


async def awaited(work: Awaitable[Any]) -> Any:
    """The result of `work`. If that is a coroutine, because an `await` was left out, its result."""
    result = await work
    while type(result) is CoroutineType:
        result = await result
    return result


async def caught(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """The body of a task. It returns its error, since a `SystemExit` would stop the whole loop."""
    pid, result, failure = forks.pid, None, None
    try:
        result = await work
    except BaseException as error:
        failure = error
    forks.end_if_forked(pid, failure)
    return result, failure


def unwrap(outcome: tuple[Any, BaseException | None]) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result
