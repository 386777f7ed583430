"""What runs inside a worker process.

The parent sends the function, then lists of items, and last an empty list. Each reply is
`(kind, results, error, returned)`. A list gets any number of PARTIAL replies and then one FINAL.
`returned` counts items, from the end of the list, that this process will not run.
"""

import atexit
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

from betimes.pipeline import forks
from betimes.pipeline.awaiter import Awaiter
from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.process.environment import ModuleFinder
from betimes.pipeline.backends.process.log_relay import LogSender
from betimes.pipeline.signals import Halted, working

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

PARTIAL, FINAL = range(2)

SLOW_CHUNK_SECONDS = 0.03
"""A list that takes this long has a slow item in it, so the rest go back for other workers."""

SETUP_GRACE_SECONDS = 0.3
"""A setup that is interrupted may not close what it has opened, so it gets this long to finish."""


class Child:
    def __init__(self, connection: socket.socket, logs: LogSender) -> None:
        self._connection = connection
        self._logs = logs
        self._pid = forks.pid
        self._stack = ExitStack()
        self._awaiter = Awaiter(self._stack)
        self._lock = threading.Lock()
        self._todo: deque[Any] = deque()
        # So a fork that returns from the function finds no further item.
        os.register_at_fork(after_in_child=self._todo.clear)
        self._results: list[Any] = []
        self._began_at = 0.0
        self._has_list = threading.Event()
        self._is_interruptible = True
        self._is_opening = self._is_in_grace = False

    def main(self) -> None:
        _handle_stop_signals({signal.SIGINT: self._interrupt, signal.SIGTERM: lambda *_: None})
        threading.Thread(target=self._watch_for_slow_items, daemon=True).start()
        error = None
        is_unclean = False
        try:
            with self._stack:
                try:
                    # Two `try` blocks, so that even an interrupt in the `finally` is caught before
                    # it can be thrown into the setup.
                    try:
                        self._serve()
                    finally:
                        self._is_interruptible = False
                except BaseException as failure:
                    forks.end_if_forked(self._pid, failure)
                    error = failure
        except BaseException as failure:
            failure.add_note("in the clean-up of a worker process")
            error, is_unclean = failure, True
        forks.end_if_forked(self._pid, error)
        # The reply to a failed start, or to the empty list. A parent that has halted reads none.
        try:
            self._reply(FINAL, [], error)
        except OSError:
            if is_unclean:
                traceback.print_exception(error)
        # An interpreter that is exiting would print a traceback for these signals, or die of them.
        for number in (signal.SIGINT, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)

    def _interrupt(self, number: int, _: object) -> None:
        if self._is_opening and number == signal.SIGINT:
            if not self._is_in_grace:
                self._is_in_grace = True
                signal.signal(signal.SIGALRM, self._interrupt)
                signal.setitimer(signal.ITIMER_REAL, SETUP_GRACE_SECONDS)
        elif self._is_interruptible:
            self._is_interruptible = False
            raise Halted

    def _serve(self) -> None:
        worker, is_flat, packed, files, logging = pickle.loads(
            serialization.receive(self._connection)
        )
        working.set(worker)
        sys.meta_path.append(ModuleFinder(files))
        self._logs.set_levels(logging)
        function, setup = serialization.unpack(packed, "the stage's function")
        self._logs.after_imports(logging)
        self._is_opening = setup is not None
        function = self._awaiter.bind(function, setup)
        self._is_opening = False
        forks.end_if_forked(self._pid)
        self._reply(FINAL, [])
        while True:
            data = serialization.receive(self._connection)
            try:
                items = serialization.unpack(data, "the item")
            except pickle.UnpicklingError as error:
                self._reply(FINAL, [], error, returned=-1)
                continue
            if not items:
                return
            del data
            self._flat_map(function, items.pop()) if is_flat else self._map(function, items)
            forks.flush_output()

    def _map(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        todo, results = self._todo, self._results
        with self._lock:
            self._began_at = time.monotonic()
            todo.extend(items)
        if len(items) > 1:
            self._has_list.set()
        items.clear()
        error = None
        try:
            while True:
                try:
                    item = todo.popleft()
                except IndexError:
                    break
                result = function(item)
                if type(result) is CoroutineType:
                    result = self._awaiter.result(result)
                results.append(result)
        except Halted:
            raise
        except BaseException as failure:
            error = failure
        forks.end_if_forked(self._pid, error)
        self._has_list.clear()
        with self._lock:
            self._send_results(FINAL, error)

    def _flat_map(self, function: Callable[[Any], Any], item: Any) -> None:
        error = None
        try:
            for output in self._awaiter.outputs(function(item)):
                forks.end_if_forked(self._pid)
                reply = serialization.pack((PARTIAL, [output], None, 0), "a result")
                serialization.send(self._connection, reply)
        except Halted:
            raise
        except BaseException as failure:
            error = failure
        forks.end_if_forked(self._pid, error)
        self._reply(FINAL, [], error)

    def _watch_for_slow_items(self) -> None:
        with suppress(OSError):
            while self._has_list.wait():
                time.sleep(SLOW_CHUNK_SECONDS / 2)
                with self._lock:
                    is_slow = time.monotonic() - self._began_at > SLOW_CHUNK_SECONDS
                    if is_slow and self._has_list.is_set() and (self._todo or self._results):
                        self._send_results(PARTIAL, None)

    def _send_results(self, kind: int, error: BaseException | None) -> None:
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
        serialization.send(self._connection, data)


def _checked(result: object) -> object:
    """A result that can be pickled, or the error that takes its place."""
    try:
        serialization.pack(result, "a result")
    except pickle.PicklingError as error:
        return serialization.Unpicklable(serialization.pack_error(error))
    return result


def _handle_stop_signals(handlers: dict[int, Callable[[int, Any], None]]) -> None:
    """Install handlers for this process alone. Its subprocesses and forks get the defaults."""
    for number, handler in handlers.items():
        signal.signal(number, handler)
    signal.siginterrupt(signal.SIGTERM, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    forking = threading.local()

    def block() -> None:
        # Or a signal sent just after the fork would still reach our handler, and be lost.
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore_defaults() -> None:
        for number, handler in handlers.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_defaults)


def _end_with_parent(lifeline: int) -> None:
    """The parent never writes to this pipe, so the read returns only when the parent has gone."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _adopt(file: int) -> socket.socket:
    """If the function's own children kept a socket open, this process's death would go unseen."""
    connection = socket.socket(fileno=file)
    connection.setblocking(True)
    connection.set_inheritable(False)
    os.register_at_fork(after_in_child=connection.close)
    atexit.register(connection.close)
    return connection


def main(connection: int, logs: int, lifeline: int) -> None:
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    Child(_adopt(connection), LogSender(_adopt(logs))).main()
