"""The far side of an executor stage.

An executor has no notion of a worker's own state. So each setup is entered on a thread of ours,
which the executor's tasks borrow, and which leaves the setup when told to or when left idle.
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

Act = Callable[[Callable[[Any], Any], Awaiter], Any]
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
_sessions: dict[str, list["_Session"]] = {}


class _Session:
    def __init__(self, errand: str, worker: CurrentWorker, code: tuple[Any, Any]) -> None:
        self.is_free = False
        self._error: BaseException | None = None
        self._errand = errand
        self._calls: queue.SimpleQueue[tuple[Act, Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(worker, *code), daemon=True)
        self._thread.start()

    def submit(self, act: Act) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((act, future))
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
                    act, future = call
                    try:
                        bound = bound or _bind(awaiter, function, setup)
                        outcome = act(bound, awaiter)
                    except BaseException as error:
                        self.is_free = True
                        future.set_exception(error)
                    else:
                        self.is_free = True
                        future.set_result(outcome)
        except BaseException as error:
            self._error = error

    def _next(self) -> tuple[Act, Future[Any]] | None:
        while True:
            try:
                return self._calls.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                with _lock:
                    if self.is_free and self in (sessions := _sessions.get(self._errand, [])):
                        sessions.remove(self)
                        if not sessions:
                            del _sessions[self._errand]
                        return None


def _bind(awaiter: Awaiter, function: Any, setup: Callable[[], Any]) -> Any:
    try:
        return forks.call(lambda: awaiter.bind(function, setup))
    except BaseException as error:
        raise _SetupFailed from error


def run(
    errand: str, code: Any, is_flat: bool, worker: CurrentWorker, item: Any, packs: bool, _: str
) -> Answer:
    def act(function: Callable[[Any], Any], awaiter: Awaiter) -> Any:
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
                result = Context().run(act, code[0], Awaiter(stack))
        else:
            result = _borrow(errand, worker, code, act)
        return Answer(_host(), serialization.pack(result, "a result") if packs else result)
    except _SetupFailed as failure:
        return _refusal(failure.__cause__ or failure, packs)._replace(is_setup=True)
    except BaseException as error:
        return _refusal(error, packs)


def _refusal(error: BaseException, packs: bool) -> Answer:
    return Answer(_host(), error=serialization.pack_error(error) if packs else error)


def _borrow(errand: str, worker: CurrentWorker, code: tuple[Any, Any], act: Act) -> Any:
    with _lock:
        sessions = _sessions.setdefault(errand, [])
        session = next((each for each in sessions if each.is_free), None)
        if session is None:
            sessions.append(session := _Session(errand, worker, code))
        session.is_free = False
        future = session.submit(act)
    return future.result()


def close(errand: str, packs: bool, _: str) -> Answer:
    with _lock:
        sessions = _sessions.pop(errand, [])
    errors = [error for session in sessions if (error := session.close())]
    # Staying a moment sends the other tasks of this round to other hosts.
    time.sleep(0.01)
    return _refusal(errors[0], packs) if errors else Answer(_host())


def _host() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
