"""A bounded set of connections, made on demand and made again after a loss."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar


class Pooled(Protocol):
    @property
    def is_usable(self) -> bool: ...

    @property
    def is_in_transaction(self) -> bool: ...

    def has_been_dropped(self) -> bool: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=Pooled)

# A forked child shares its parent's sockets, so it must neither use nor close them.
_inherited: list[Pooled] = []


class Pool(Generic[C]):
    def __init__(self, connect: Callable[[], C], size: int) -> None:
        self._connect = connect
        self._size = size
        self._start_empty()

    @contextmanager
    def borrow(self, deadline: float) -> Iterator[C]:
        if self._pid != os.getpid():
            _inherited.extend(self._idle)
            self._start_empty()
        free, idle = self._free, self._idle
        if not free.acquire(timeout=deadline - time.monotonic()):
            raise TimeoutError
        try:
            connection = self._take()
            try:
                yield connection
            finally:
                if connection.is_usable and not connection.is_in_transaction:
                    idle.append(connection)
                else:
                    connection.close()
        except TimeoutError:
            # The idle connections have probably gone silent too, and each would cost a time-out.
            self.close()
            raise
        finally:
            free.release()

    def close(self) -> None:
        _close(self._idle, self._pid)

    def _take(self) -> C:
        with suppress(IndexError):
            while (connection := self._idle.pop()).has_been_dropped():
                connection.close()
            return connection
        return self._connect()

    def _start_empty(self) -> None:
        self._idle: list[C] = []
        self._free = threading.Semaphore(self._size)
        self._pid = os.getpid()
        weakref.finalize(self, _close, self._idle, self._pid)


def _close(idle: list[C], pid: int) -> None:
    with suppress(IndexError):
        while pid == os.getpid():
            idle.pop().close()
