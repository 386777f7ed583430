"""One worker process, as its parent sees it."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.process.child import FINAL
from betimes.pipeline.signals import CurrentWorker

Reply = tuple[list[Any], BaseException | None, int]
"""Results, the error that stopped the next item, and how many items are given back."""

_REMINDER = 0.4
"""How often an interrupt is repeated. Python sleeps through one that comes just before a sleep."""

_START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
link, lifeline, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from betimes.pipeline.backends.process.child import main
main(int(link), int(lifeline))
"""


class Died(Exception):
    """The process has gone. The message says how."""


class Process:
    """Spawned afresh, so it inherits no thread or lock, and the main script is not run again."""

    def __init__(self, patience: Callable[[], float]) -> None:
        self._patience = patience
        self._link, theirs = socket.socketpair()
        their_lifeline, self._lifeline = os.pipe()
        self._lock = threading.Lock()
        self._began_at = time.monotonic()
        self.is_ended = self._is_interrupted = False
        try:
            shared = [theirs.fileno(), their_lifeline]
            # In its own group: Ctrl-C is the parent's to handle, and a kill takes its children.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, [*shared, *sys.path])],
                stdin=subprocess.DEVNULL,
                pass_fds=shared,
                process_group=0,
            )
        except BaseException:
            self._release()
            raise
        finally:
            theirs.close()
            os.close(their_lifeline)

    @property
    def pid(self) -> int:
        return self._process.pid

    def load(self, packed: bytes, worker: CurrentWorker, *, is_flat: bool = False) -> None:
        """Give it a function and its setup, packed as a pair. Raises their error, or `Died`."""
        [(_, error, _)] = self.ask(pickle.dumps((worker, is_flat, packed)))
        if error is not None:
            self.end()
            raise error

    def call(self, item: Any, timeout: float | None = None) -> Any:
        """Run the function on one item. Raises its error, `TimeoutError` or `Died`."""
        [(results, error, _)] = self.ask(serialization.pack([item], "the item"), timeout)
        if error is not None:
            raise error
        return results[0]

    def close(self) -> None:
        """Let it leave its setup and exit. Raises the setup's error, or `Died`."""
        try:
            [(_, error, _)] = self.ask(pickle.dumps([]))
        finally:
            self.end()
        if error is not None:
            raise error

    def ask(self, data: bytes, timeout: float | None = None) -> Iterator[Reply]:
        """Send a message, and give the replies to it. `timeout` bounds the wait for each."""
        try:
            self._link.settimeout(timeout)
            serialization.send(self._link, data)
            del data
            kind = None
            while kind != FINAL:
                message = serialization.receive(self._link)
                kind, results, error, returned = serialization.unpack(message, "a result")
                del message
                yield (
                    results,
                    None if error is None else serialization.unpack_error(error),
                    returned,
                )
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
                # An interpreter that is only just starting would print a traceback.
                is_new = time.monotonic() - self._began_at < 0.02
                self._is_interrupted = True
                # First, so that the process prints a clean-up's error that nobody would read.
                self._link.shutdown(socket.SHUT_RDWR)
                self._process.send_signal(signal.SIGKILL if is_new else signal.SIGINT)

    def end(self, *, at_once: bool = False) -> int:
        """Give the process a while to exit by itself, then kill it. Return its status."""
        if not self.is_ended:
            self._wait(0 if at_once else self._patience())
            with self._lock:
                self.is_ended = True
                if self._process.returncode != 0:
                    with suppress(OSError):
                        os.killpg(self._process.pid, signal.SIGKILL)
                self._release()
        return self._process.wait()

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive() and (left := deadline - time.monotonic()) > 0:
            try:
                self._process.wait(min(left, _REMINDER))
            except subprocess.TimeoutExpired:
                if self._is_interrupted:
                    self._process.send_signal(signal.SIGINT)

    def _release(self) -> None:
        self._link.close()
        os.close(self._lifeline)
