"""One process's connections to a file: who is using each, and closing them safely."""

import concurrent.futures.thread  # noqa: F401 (for the order of fork hooks; see the end)
import os
import sqlite3
import threading
import time
import weakref
from contextlib import suppress

from betimes.store.sqlite.locks import FileLock
from betimes.store.sqlite.wal_guard import WalGuard

READERS = 4
FORK_WAIT_SECONDS = 5.0


class PooledConnection:
    """A connection that is opened on demand, and the mutex of whoever is using it."""

    def __init__(self, kind: type[sqlite3.Connection] = sqlite3.Connection) -> None:
        self.kind = kind
        self.mutex = threading.Lock()
        self.db: sqlite3.Connection | None = None
        self.pid = self.inode = 0
        self.synced: bool | None = None
        """Whether this writer's commits are set to be synced. None until it is prepared."""
        self.checkpoint_pages: int | None = None

    def close(self) -> None:
        if self.db is not None and self.pid == os.getpid():
            self.db.close()
            self.db = self.synced = self.checkpoint_pages = None


class Pool:
    def __init__(self, lock: FileLock, guard: WalGuard, handler: type[sqlite3.Connection]) -> None:
        self.writer = PooledConnection()
        self.handler = PooledConnection(handler)
        """For transactional handlers. They take its mutex, and then the writer's."""
        self.handler_thread: int | None = None
        self.readers = [PooledConnection() for _ in range(READERS)]
        self.all = [self.handler, self.writer, *self.readers]
        self.is_disowned = False
        self._lock = lock
        self._guard = guard
        weakref.finalize(self, _close_idle, self.all, lock, guard)
        _living.add(weakref.ref(self, _living.discard))

    def shut(self, timeout: float | None = None) -> bool:
        """Wait for this process's transactions, close everything, and keep it so until `reopen`.

        Returns False, having done nothing, if they take longer than `timeout`.
        """
        if not _acquire_all(self.all, timeout):
            return False
        _close(self.all, self._lock, self._guard)
        return True

    def reopen(self) -> None:
        for pooled in self.all:
            pooled.mutex.release()

    def disown(self) -> None:
        """Call in a child that was forked while this was open, so that using it raises at once."""
        self.is_disowned = True
        self._lock.close()
        self._guard.disown()
        for pooled in self.all:
            pooled.mutex = threading.Lock()


def _acquire_all(connections: list[PooledConnection], timeout: float | None) -> bool:
    began = time.monotonic()
    for position, pooled in enumerate(connections):
        left = -1 if timeout is None else max(began + timeout - time.monotonic(), 0)
        if not pooled.mutex.acquire(timeout=left):
            for held in connections[:position]:
                held.mutex.release()
            return False
    return True


def _close(connections: list[PooledConnection], lock: FileLock, guard: WalGuard) -> None:
    guard.stop()
    # Closing checkpoints only on the file's last connection. If the lock is taken this is not the
    # last, so there is no need to wait for it. A file that was only read gets no lock file.
    if os.path.exists(lock.path) and any(
        pooled.db is not None and pooled.pid == os.getpid() for pooled in connections
    ):
        with suppress(OSError):
            lock.acquire(deadline=0)
    for pooled in connections:
        pooled.close()
    lock.close()


def _close_idle(connections: list[PooledConnection], lock: FileLock, guard: WalGuard) -> None:
    # At exit a daemon thread may still be inside a transaction; SQLite recovers from that.
    if _acquire_all(connections, timeout=0):
        _close(connections, lock, guard)
        for pooled in connections:
            pooled.mutex.release()


# SQLite tracks its file locks per process, and a child inherits that record but not the locks.
# Even a new connection in the child would trust it, and could lose commits. So connections close
# before a fork, and each side opens its own afterwards.
_living: set[weakref.ref[Pool]] = set()
_forking = threading.local()


def _pools() -> list[Pool]:
    """In the same order for every thread, so that two forks do not wait for each other."""
    return sorted(filter(None, [ref() for ref in _living.copy()]), key=id)


def _before_fork() -> None:
    # A transaction may be waiting for this very fork: it is this thread's own, or its handler has
    # asked another thread to fork. That store stays open, and the child cannot use it.
    _forking.shut = [
        pool
        for pool in _pools()
        if pool.handler_thread != threading.get_ident() and pool.shut(FORK_WAIT_SECONDS)
    ]


def _after_fork() -> None:
    while _forking.shut:
        _forking.shut.pop().reopen()


def _after_fork_in_child() -> None:
    for pool in _pools():
        if pool not in _forking.shut:
            pool.disown()
    _after_fork()


# Hooks that were registered earlier run later. Those of `logging` and `concurrent.futures.thread`
# take locks, which must not be held while this one waits for a handler.
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
