"""What an executor stage runs inside the executor.

An executor keeps no state for a worker. So each setup is entered on a thread of ours, which runs
items for the executor's tasks, and leaves the setup when told to or when it has long been idle.
"""

import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from contextvars import Context
from typing import Any, NamedTuple

from betimes.pipeline import forks
from betimes.pipeline.awaiter import Awaiter
from betimes.pipeline.backends import serialization
from betimes.pipeline.signals import CurrentWorker, working

IDLE_SECONDS = 60.0

RunItem = Callable[[Callable[[Any], Any], Awaiter], Any]
"""Runs one item, given the function with its setup's value bound."""


class Answer(NamedTuple):
    host: str
    result: Any = None
    error: Any = None
    is_setup: bool = False
    """Whether the error came from the setup."""


class _SetupFailed(Exception):
    """Its cause is the setup's error."""


_lock = threading.Lock()
_setup_threads: dict[str, list["_SetupThread"]] = {}


class _SetupThread:
    def __init__(self, binding_id: str, worker: CurrentWorker, code: tuple[Any, Any]) -> None:
        self.is_free = False
        self._error: BaseException | None = None
        self._binding_id = binding_id
        self._calls: queue.SimpleQueue[tuple[RunItem, Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(worker, *code), daemon=True)
        self._thread.start()

    def submit(self, run_item: RunItem) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((run_item, future))
        return future

    def close(self) -> BaseException | None:
        self._calls.put(None)
        self._thread.join()
        return self._error

    def _run(self, worker: CurrentWorker, function: Any, setup: Callable[[], Any]) -> None:
        working.set(worker)
        bound = None
        try:
            with ExitStack() as stack:
                awaiter = Awaiter(stack)
                while call := self._next():
                    run_item, future = call
                    try:
                        bound = bound or _bind(awaiter, function, setup)
                        outcome = run_item(bound, awaiter)
                    except BaseException as error:
                        self.is_free = True
                        future.set_exception(error)
                    else:
                        self.is_free = True
                        future.set_result(outcome)
        except BaseException as error:
            self._error = error

    def _next(self) -> tuple[RunItem, Future[Any]] | None:
        while True:
            try:
                return self._calls.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                with _lock:
                    if self.is_free and self in (
                        threads := _setup_threads.get(self._binding_id, [])
                    ):
                        threads.remove(self)
                        if not threads:
                            del _setup_threads[self._binding_id]
                        return None


def _bind(awaiter: Awaiter, function: Any, setup: Callable[[], Any]) -> Any:
    try:
        return forks.call(lambda: awaiter.bind(function, setup))
    except BaseException as error:
        raise _SetupFailed from error


def run(
    binding_id: str, code: Any, is_flat: bool, worker: CurrentWorker, item: Any, packs: bool, _: str
) -> Answer:
    def run_item(function: Callable[[Any], Any], awaiter: Awaiter) -> Any:
        working.set(worker)
        if is_flat:
            return forks.call(lambda: list(awaiter.outputs(function(item))))
        return forks.call(lambda: awaiter.result(function(item)))

    try:
        if packs:
            code = serialization.unpack(code, "the function")
            item = serialization.unpack(item, "the item")
        if code[1] is None:
            with ExitStack() as stack:
                result = Context().run(run_item, code[0], Awaiter(stack))
        else:
            result = _run_in_setup(binding_id, worker, code, run_item)
        return Answer(_host(), serialization.pack(result, "a result") if packs else result)
    except _SetupFailed as failure:
        return _error_answer(failure.__cause__ or failure, packs)._replace(is_setup=True)
    except BaseException as error:
        return _error_answer(error, packs)


def _error_answer(error: BaseException, packs: bool) -> Answer:
    return Answer(_host(), error=serialization.pack_error(error) if packs else error)


def _run_in_setup(
    binding_id: str, worker: CurrentWorker, code: tuple[Any, Any], run_item: RunItem
) -> Any:
    with _lock:
        threads = _setup_threads.setdefault(binding_id, [])
        thread = next((each for each in threads if each.is_free), None)
        if thread is None:
            threads.append(thread := _SetupThread(binding_id, worker, code))
        thread.is_free = False
        future = thread.submit(run_item)
    return future.result()


def close(binding_id: str, packs: bool, _: str) -> Answer:
    with _lock:
        threads = _setup_threads.pop(binding_id, [])
    errors = [error for thread in threads if (error := thread.close())]
    # While this host is kept busy, the executor gives the other `close` tasks to other hosts.
    time.sleep(0.01)
    return _error_answer(errors[0], packs) if errors else Answer(_host())


def _host() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
