"""One worker process, as its parent sees it."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import Any

from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.process.child import FINAL, STOP_SIGNALS
from betimes.pipeline.backends.process.environment import Environment, existing_folder
from betimes.pipeline.backends.process.log_relay import LogSettings, receive_logs
from betimes.pipeline.signals import CurrentWorker

Reply = tuple[list[Any], BaseException | None, int]
"""Results, the error that stopped the next item, and how many items are given back."""

_REPEAT_INTERRUPT_SECONDS = 0.4
"""Python sleeps through a signal that comes just before a sleep, so an interrupt is repeated."""

_LAST_LOGS_SECONDS = 2.0
"""How long a slow log handler may take over the records of a process that has ended."""

_START = """
import gc, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
files, sys.path[:] = sys.argv[1:4], dict.fromkeys(sys.argv[4:] + sys.path)
del sys.argv[1:]
gc.disable()
from betimes.pipeline.backends.process.child import main
gc.freeze()
gc.enable()
main(*map(int, files))
"""
"""The child's program. Its imports leave no garbage, so a collection would only slow its start."""


class Died(Exception):
    """The process has gone. The message says how."""


class Process:
    """Spawned afresh, so it inherits no thread or lock, and the main script is not run again.

    It leads a process group, which is killed unless `close` ends it. It ignores SIGTERM: when to
    stop is for its parent to say.
    """

    def __init__(self, exit_timeout: Callable[[], float], environment: Environment) -> None:
        """`exit_timeout` gives the seconds that the process has to clean up once told to end."""
        self._exit_timeout = exit_timeout
        self._environment = environment
        self._lock = threading.Lock()
        self.is_ended = self._is_interrupted = self._has_closed = False
        with _no_forks, ExitStack() as ours, ExitStack() as theirs:
            _fill_standard_files()
            self._connection, their_connection = _socket_pair(ours, theirs)
            self._logs, their_logs = _socket_pair(ours, theirs)
            self._lifeline = os.pipe()
            for end in self._lifeline:
                ours.callback(os.close, end)
            self._process = self._spawn([their_connection, their_logs, self._lifeline[0]])
            self._files = ours.pop_all()
            _live.add(self)
        self._arm_lifeline(True)
        self._log_reader = threading.Thread(
            target=copy_context().run,
            args=(receive_logs, self._logs),
            name="betimes-logs",
            daemon=True,
        )
        try:
            self._log_reader.start()
        except BaseException:
            self.end(at_once=True)
            raise

    def _spawn(self, files: list[int]) -> "subprocess.Popen[bytes]":
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        # The child inherits the mask, so these signals wait until it is ready for them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return subprocess.Popen(
                [
                    sys.executable,
                    *flags,
                    "-P",
                    "-c",
                    _START,
                    *map(str, files),
                    *self._environment.path,
                ],
                stdin=subprocess.DEVNULL,
                cwd=existing_folder(self._environment.folder),
                env=self._environment.variables,
                pass_fds=files,
                process_group=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _arm_lifeline(self, is_armed: bool) -> None:
        """Have Linux kill the child's group when the pipe closes, as it does if this process dies.

        That needs nothing of the child, which may be stuck in C code, or gone before its own
        subprocesses. Whichever end closes first, the signal comes through the other.
        """
        if sys.platform == "linux":
            for end in self._lifeline:
                with suppress(OSError):  # Some sandboxes refuse. The child watches the pipe too.
                    fcntl.fcntl(end, fcntl.F_SETOWN, -self.pid)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC if is_armed else 0)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)

    @property
    def pid(self) -> int:
        return self._process.pid

    def load(self, packed: bytes, worker: CurrentWorker, *, is_flat: bool = False) -> None:
        """Give it a function and its setup, packed as a pair. Raises their error, or `Died`."""
        start = (worker, is_flat, packed, self._environment.module_files, LogSettings.now())
        [(_, error, _)] = self.ask(pickle.dumps(start))
        if error is not None:
            self.end()
            raise error

    def call(self, item: Any, timeout: float | None = None) -> Any:
        """Run the function on one item. Raises its error, `TimeoutError` or `Died`."""
        [result] = self.outputs(serialization.pack([item], "the item"), timeout)
        return result

    def outputs(self, data: bytes, timeout: float | None) -> Iterator[Any]:
        """As `call`, for a packed list of one item, whose function may give many results."""
        failure = None
        for results, failure, _ in self.ask(data, timeout):
            for result in results:
                if type(result) is serialization.Unpicklable:
                    failure = serialization.unpack_error(result.error)
                else:
                    yield result
        if failure is not None:
            raise failure

    def close(self) -> None:
        """Let it leave its setup and exit. Raises the setup's error, or `Died`."""
        try:
            [(_, error, _)] = self.ask(pickle.dumps([]))
            self._has_closed = True
        finally:
            self.end()
        if error is not None:
            raise error

    def ask(self, data: bytes, timeout: float | None = None) -> Iterator[Reply]:
        """Send a message, and give the replies to it. `timeout` bounds the wait for each."""
        try:
            self._connection.settimeout(timeout)
            serialization.send(self._connection, data)
            del data
            kind = None
            while kind != FINAL:
                message = serialization.receive(self._connection)
                kind, results, error, returned = serialization.unpack(message, "a result")
                del message
                yield results, error and serialization.unpack_error(error), returned
        except TimeoutError:
            self.end(at_once=True)
            raise TimeoutError(f"killed after its timeout of {timeout:g} s") from None
        except pickle.UnpicklingError:
            # More replies may follow, and must not be taken for those to the next message.
            self.end(at_once=True)
            raise
        except (EOFError, OSError):
            status = self.end()
            how = f"signal {-status}" if status < 0 else f"status {status}"
            name = f" ({signal.strsignal(-status)})" if status < 0 else ""
            raise Died(f"{how}{name}") from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def interrupt(self) -> None:
        """From any thread: make the process clean up and exit, and end the wait for it."""
        with self._lock, suppress(OSError):
            if not self.is_ended:
                self._is_interrupted = True
                # Before the signal, so that the child prints an error in its clean-up instead of
                # sending it to a parent that no longer reads.
                self._connection.shutdown(socket.SHUT_RDWR)
                self._process.send_signal(signal.SIGINT)

    def end(self, *, at_once: bool = False) -> int:
        """Give the process a while to exit by itself, then kill it. Return its status."""
        if not self.is_ended:
            self._wait(0 if at_once else self._exit_timeout())
        with self._lock:
            is_first, self.is_ended = not self.is_ended, True
            if is_first:
                if self._is_interrupted or not self._has_closed or self._process.returncode != 0:
                    with suppress(OSError):
                        os.killpg(self.pid, signal.SIGKILL)
                self._arm_lifeline(False)
        status = self._process.wait()
        if is_first:
            if self._log_reader.is_alive():
                self._log_reader.join(_LAST_LOGS_SECONDS)
            with _no_forks:
                self._release()
        return status

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive() and (left := deadline - time.monotonic()) > 0:
            try:
                self._process.wait(min(left, _REPEAT_INTERRUPT_SECONDS))
            except subprocess.TimeoutExpired:
                if self._is_interrupted:
                    self._process.send_signal(signal.SIGINT)

    def _release(self) -> None:
        self.is_ended = True
        self._files.close()
        _live.remove(self)


def _socket_pair(ours: ExitStack, theirs: ExitStack) -> tuple[socket.socket, int]:
    near, far = socket.socketpair()
    for stack, end in ((ours, near), (theirs, far)):
        # The application may have called `socket.setdefaulttimeout`.
        stack.enter_context(end).setblocking(True)
    return near, far.fileno()


def _fill_standard_files() -> None:
    """If the application has closed file 0, 1 or 2, a socket with that number would get prints."""
    while (file := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(file, True)
    os.close(file)


def _disown_all() -> None:
    """A fork of the parent must neither stop the parent's processes nor keep them alive."""
    _no_forks.release()
    for process in list(_live):
        process._lock = threading.Lock()
        process._release()
        process.is_alive()  # Finds no such child, so `Popen` does not warn that it still runs.


_live: set[Process] = set()
_no_forks = threading.Lock()
"""Held while a process's files are opened or closed, so that a fork can find all of them."""
os.register_at_fork(
    before=_no_forks.acquire, after_in_parent=_no_forks.release, after_in_child=_disown_all
)
