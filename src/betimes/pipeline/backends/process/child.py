"""The far side of a process stage.

The parent sends the function, then lists of items, and last an empty list. Each reply is
`(kind, results, error, returned)`. A list gets any number of PARTIAL replies and then one FINAL.
`returned` counts items, from the end of the list, that this process will not run.
"""

import fcntl
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import CoroutineType
from typing import Any

from betimes.logs import log_as_parent
from betimes.pipeline.backends import serialization
from betimes.pipeline.signals import Halted, working
from betimes.pipeline.stage import bind

PARTIAL, FINAL = range(2)

SLOW_CHUNK_SECONDS = 0.03
"""A list that takes this long has a slow item in it, so the rest go back for other workers."""

OPENING_GRACE = 0.3
"""A setup that is interrupted may not close what it has opened, so it gets this long to finish."""


class Child:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._todo: deque[Any] = deque()
        self._results: list[Any] = []
        self._began_at = 0.0
        self._has_list = threading.Event()
        self._is_interruptible = True
        self._is_opening = self._is_in_grace = False

    def main(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self._watch, daemon=True).start()
        error = None
        is_unclean = False
        try:
            with ExitStack() as stack:
                try:
                    # Inside the other, so that no interrupt, however late, is thrown into a setup.
                    try:
                        self._serve(stack)
                    finally:
                        self._is_interruptible = False
                except BaseException as failure:
                    error = failure
        except BaseException as failure:
            failure.add_note("in the clean-up of a worker process")
            error, is_unclean = failure, True
        # The answer to a failed start, or to the empty list. A parent that has halted is not there.
        try:
            self._reply(FINAL, [], error)
        except OSError:
            if is_unclean:
                traceback.print_exception(error)
        # An interpreter that is exiting would complain of these, or die of them.
        for number in (signal.SIGINT, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)

    def _interrupt(self, number: int, _: object) -> None:
        if self._is_opening and number == signal.SIGINT:
            if not self._is_in_grace:
                self._is_in_grace = True
                signal.signal(signal.SIGALRM, self._interrupt)
                signal.setitimer(signal.ITIMER_REAL, OPENING_GRACE)
        elif self._is_interruptible:
            self._is_interruptible = False
            raise Halted

    def _serve(self, stack: ExitStack) -> None:
        worker, is_flat, packed = pickle.loads(serialization.receive(self._link))
        working.set(worker)
        function, setup = serialization.unpack(packed, "the stage's function")
        # Only now, since the function's module may have set logging up in its own way.
        log_as_parent()
        if setup is not None:
            self._is_opening = True
            function = bind(function, stack.enter_context(setup()))
            self._is_opening = False
        self._reply(FINAL, [])
        while True:
            data = serialization.receive(self._link)
            try:
                items = serialization.unpack(data, "the item")
            except pickle.UnpicklingError as error:
                self._reply(FINAL, [], error, returned=-1)
                continue
            if not items:
                return
            del data
            self._spread(function, items.pop()) if is_flat else self._map(function, items)
            sys.stdout.flush()

    def _map(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        todo, results = self._todo, self._results
        with self._lock:
            self._began_at = time.monotonic()
            todo.extend(items)
        if len(items) > 1:
            self._has_list.set()
        items.clear()
        error = None
        while error is None:
            try:
                item = todo.popleft()
            except IndexError:
                break
            try:
                results.append(function(item))
            except Halted:
                raise
            except BaseException as failure:
                error = failure
        self._has_list.clear()
        with self._lock:
            self._hand_over(FINAL, error)

    def _spread(self, function: Callable[[Any], Any], item: Any) -> None:
        try:
            for output in function(item):
                serialization.send(
                    self._link, serialization.pack((PARTIAL, [output], None, 0), "a result")
                )
        except Halted:
            raise
        except BaseException as error:
            self._reply(FINAL, [], error)
        else:
            self._reply(FINAL, [])

    def _watch(self) -> None:
        with suppress(OSError):
            while self._has_list.wait():
                time.sleep(SLOW_CHUNK_SECONDS / 2)
                with self._lock:
                    is_slow = time.monotonic() - self._began_at > SLOW_CHUNK_SECONDS
                    if is_slow and self._has_list.is_set() and (self._todo or self._results):
                        self._hand_over(PARTIAL, None)

    def _hand_over(self, kind: int, error: BaseException | None) -> None:
        """Send the results so far, and give back the items not yet begun."""
        returned = 0
        with suppress(IndexError):
            while True:
                self._todo.pop()
                returned += 1
        results = self._results[:]
        del self._results[: len(results)]
        self._reply(kind, results, error, returned)

    def _reply(
        self, kind: int, results: list[Any], error: BaseException | None = None, returned: int = 0
    ) -> None:
        packed = None if error is None else serialization.pack_error(error)
        try:
            data = serialization.pack((kind, results, packed, returned), "a result")
        except pickle.PicklingError:
            data = serialization.pack(
                (kind, list(map(_checked, results)), packed, returned), "a result"
            )
        serialization.send(self._link, data)


def _checked(result: object) -> object:
    """A result that can be pickled, or the error that takes its place."""
    try:
        serialization.pack(result, "a result")
    except pickle.PicklingError as error:
        if type(result) is CoroutineType:
            result.close()
        return serialization.Unpicklable(serialization.pack_error(error))
    return result


def _end_with_parent(lifeline: int) -> None:
    """The parent never writes to this pipe, so it stirs only when the parent has gone."""
    # On Linux SIGIO ends the process, even while C code holds the GIL. The thread serves elsewhere.
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def main(link_fd: int, lifeline: int) -> None:
    link = socket.socket(fileno=link_fd)
    # If the function's own children kept the link open, this process's death would go unnoticed.
    link.set_inheritable(False)
    os.register_at_fork(after_in_child=link.close)
    _end_with_parent(lifeline)
    Child(link).main()
